"""The servers and tools that the demo, the tests and the benchmarks run on.

Needs neither Docker nor root. Apart from the demo, it imports only the standard library.
"""

import sys
from pathlib import Path

if sys.version_info < (3, 11):  # noqa: UP036
    sys.exit("millrace's local stack needs Python 3.11 or later: try `make PYTHON=python3.12 ...`")

ROOT = Path(__file__).resolve().parents[2]


class StackError(Exception):
    """A failure whose message tells the user what to do."""


def say(message: str) -> None:
    """Reports progress on standard error, which leaves standard output to `env`."""
    print(message, file=sys.stderr, flush=True)
