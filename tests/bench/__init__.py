"""The benchmarks, run as `python -m tests.bench`. docs/speed.md has the method."""

from pathlib import Path

HERE = Path(__file__).resolve().parent
MB = 1_000_000
MIB = 1 << 20

Settings = dict[str, str]
"""millrace's settings by name. The peers are handed the same, and read those that they need."""


class BenchError(Exception):
    """A contender failed, or its records did not all arrive."""
