"""`python3 -m infra.local.startup [FOLDER]`: how soon each function asks for its first event."""

import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

from . import cargo, environment, ports, stack
from .lambda_runtime import function_variables

LIMIT_MS = 50
RUNS = 21


def measure(binary: Path) -> tuple[float, float]:
    """Milliseconds from starting the process to its request: on the clock, and on a core."""
    with socket.create_server((ports.HOST, 0)) as api:
        api.settimeout(30)
        variables = function_variables(binary.name, f"{ports.HOST}:{api.getsockname()[1]}")
        env = environment.isolated(stack.variables(), variables)
        started = time.perf_counter()
        with subprocess.Popen([binary], env=env) as process:
            try:
                with api.accept()[0] as connection:
                    connection.recv(1)
                    elapsed = time.perf_counter() - started
                    threads = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
                    on_core = sum(int(thread.read_text().split()[0]) for thread in threads)
                    process.kill()
            finally:
                process.kill()
    return elapsed * 1e3, on_core / 1e6


def main() -> None:
    folder = Path(sys.argv[1]).resolve() if sys.argv[1:] else cargo.binaries("release")
    slowest = 0.0
    for job in ("split", "fan", "roll", "bundle"):
        runs = [measure(folder / f"millrace-{job}") for _ in range(RUNS)]
        elapsed, on_core = map(statistics.median, zip(*runs, strict=True))
        print(f"millrace-{job:<7}{elapsed:6.1f} ms, {on_core:5.1f} ms of it on a core")
        slowest = max(slowest, elapsed)
    if slowest > LIMIT_MS:
        sys.exit(f"the limit is {LIMIT_MS} ms")


if __name__ == "__main__":
    main()
