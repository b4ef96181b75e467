"""The goals. Where the command and the function both ran, the worse of the two is judged."""

from collections.abc import Callable, Iterator, Sequence

from . import MIB
from .results import Role, Row, Verdict

MEMORY_MIB = 128

Goal = Callable[[Sequence[Row]], Iterator[Verdict]]
"""Yields nothing if those whom it compares did not run."""


def having(role: Role, rows: Sequence[Row]) -> list[Row]:
    return [row for row in rows if row.role == role]


def _ratio(
    what: str, role: Role, figure: Callable[[Row], float], goal: float, only: str = ""
) -> Goal:
    def judge(rows: Sequence[Row]) -> Iterator[Verdict]:
        ours, others = having("ours", rows), [row for row in having(role, rows) if only in row.who]
        if ours and others:
            best = max(others, key=figure)
            yield Verdict(f"{what}, to {best.who}", min(map(figure, ours)) / figure(best), goal)

    return judge


def per_cpu(times: float, only: str = "") -> Goal:
    """Beside the best peer, or `only` that one."""
    return _ratio("per CPU", "peer", lambda row: row.per_cpu, times, only)


def by_clock(times: float = 1) -> Goal:
    return _ratio("by the clock", "peer", lambda row: row.per_second, times)


near_bare = _ratio("per CPU", "bare", lambda row: row.per_cpu, 0.75)


def as_small(rows: Sequence[Row]) -> Iterator[Verdict]:
    ours, peers = having("ours", rows), having("peer", rows)
    if ours and peers:
        best = min(peers, key=lambda row: row.stored)
        ratio = max(row.stored for row in ours) / best.stored
        yield Verdict(f"size, to {best.who}", ratio, 1.05, at_most=True)


def memory(rows: Sequence[Row]) -> Iterator[Verdict]:
    if ours := having("ours", rows):
        peak = max(row.peak for row in ours) / MIB
        yield Verdict("memory", peak, MEMORY_MIB, at_most=True, unit=" MiB")


def in_step(rows: Sequence[Row]) -> Iterator[Verdict]:
    """Of a run, and one on ten times as much."""
    if len(rows) == 2:
        small, large = rows
        yield Verdict("growth in CPU", large.cpu / small.cpu, 10, at_most=True)
        yield Verdict("growth in time", large.seconds / small.seconds, 10, at_most=True)
        # The peaks of two equal runs differ by about a tenth.
        yield Verdict("growth in memory", large.peak / small.peak, 1.1, at_most=True)
