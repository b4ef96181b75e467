"""A peer's process, which stays up so that its start and warm-up can be left out.

For each run it reads a line of tab-separated `name=value` settings, and prints `ready`. On the next
line it does the work, and prints `done` and perhaps a number. On a third it clears up. Only the
time from `ready` to `done` is measured.
"""

import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from . import BenchError, Settings
from .usage import Usage, cpu_of, peak_of


class Driver:
    def __init__(self, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        self.answer = ""
        """What followed the last `done`."""
        self._log = tempfile.TemporaryFile("a+", errors="replace")  # noqa: SIM115
        self._process = subprocess.Popen(
            command,
            env=env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            text=True,
        )

    def run(self, settings: Settings) -> Usage:
        pid = self._process.pid
        self._tell("\t".join(map("=".join, settings.items())))
        self._hear("ready")
        cpu, started = cpu_of(pid), time.monotonic()
        self._tell("go")
        self.answer = self._hear("done")
        usage = Usage(cpu_of(pid) - cpu, time.monotonic() - started, peak_of(pid))
        self._tell("clear up")
        return usage

    def _tell(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)

    def _hear(self, word: str) -> str:
        for line in self._process.stdout or ():
            if line.startswith(word):
                return str(line.removeprefix(word).strip())
        self._log.seek(0)
        raise BenchError(f"a driver ended before it was {word}:\n{self._log.read()[-6000:]}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._log, self._process:
            self._process.kill()
