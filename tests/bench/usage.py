"""What a process spends, as Linux counts it."""

import re
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from . import HERE, BenchError


@dataclass(frozen=True)
class Usage:
    cpu: float
    """User and system seconds, on all threads."""
    seconds: float
    peak: int
    """Resident bytes."""


def cpu_of(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) names; /proc counts only in hundredths.
    return time.clock_gettime(~pid << 3 | 2)


def peak_of(pid: int) -> int:
    (kib,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(kib) * 1024


def of_command(command: Sequence[str | Path], env: Mapping[str, str]) -> Usage:
    """From start to exit, with its children."""
    timed = [sys.executable, "-IS", str(HERE / "timed.py"), *map(str, command)]
    done = subprocess.run(timed, env=env, capture_output=True, text=True, errors="replace")
    if done.returncode != 0:
        raise BenchError(f"{timed[3:]} ended with {done.returncode}:\n{done.stderr[-3000:]}")
    cpu, seconds, peak = done.stdout.split()
    return Usage(float(cpu), float(seconds), int(peak))
