"""Results as text."""

from collections.abc import Iterator

from . import MB, MIB
from .results import Outcome, Row, Verdict


def figure(number: float) -> str:
    """To about three digits."""
    return f"{number:,.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def against_goal(verdict: Verdict) -> str:
    sign = "≤" if verdict.at_most else "≥"
    return f"{figure(verdict.measured)}{verdict.unit} ({sign} {verdict.goal:g})"


def _row(row: Row) -> str:
    if row.size:
        speed = f"{figure(row.per_cpu):>7} MB/CPU-s {figure(row.per_second):>7} MB/s"
    else:
        speed = f"{row.cpu * 1000:7,.0f} ms of CPU {row.seconds * 1000:8,.0f} ms"
    stored = f" {figure(row.stored / MB):>6} MB stored" if row.stored else ""
    requests = f" {row.reads:5} reads {row.writes:5} writes" if row.memory else ""
    return f"  {row.who:<31}{speed} {row.peak / MIB:6,.0f} MiB{stored}{requests}"


def lines(outcome: Outcome) -> Iterator[str]:
    yield from map(_row, outcome.rows)
    for verdict in outcome.verdicts:
        yield f"    {'met   ' if verdict.met else 'MISSED'} {verdict.what}: {against_goal(verdict)}"
