"""The tables of the docs. Each stands between `<!-- bench:NAME -->` and `<!-- /bench -->`."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path

from . import MB, MIB, price
from .goals import having
from .results import Outcome, Results, Row, Verdict
from .terminal import against_goal, figure

MARKED = re.compile(r"(<!-- bench:(\w+) -->\n).*?(<!-- /bench -->)", re.DOTALL)

Table = Iterator[Sequence[str]]
"""The header, then the rows."""


def _cases(results: Results, suite: str) -> Iterator[tuple[str, Outcome]]:
    for name, outcome in results.items():
        if name.startswith(f"{suite}/"):
            yield ": ".join(name.split("/")[1:]), outcome


def _verdict(verdict: Verdict) -> str:
    text = against_goal(verdict)
    return text if verdict.met else f"**{text}, missed**"


def _named(verdicts: Iterable[Verdict]) -> str:
    return "; ".join(f"{each.what} {_verdict(each)}" for each in verdicts)


def _found(outcome: Outcome, what: str, bare: bool = False) -> str:
    matching = (each for each in outcome.verdicts if each.what.startswith(what))
    return next((_verdict(each) for each in matching if ("Bare" in each.what) == bare), "")


def _peak(rows: Iterable[Row]) -> str:
    return f"{max(row.peak for row in rows) / MIB:,.0f}"


def _ratios(results: Results) -> Table:
    yield "Job", "MB per CPU-second", "Best peer", "Times as fast"
    for name, outcome in _cases(results, "headline"):
        ours = min(row.per_cpu for row in having("ours", outcome.rows))
        peer = max(having("peer", outcome.rows), key=lambda row: row.per_cpu)
        yield (
            name,
            figure(ours),
            f"{peer.who}, {figure(peer.per_cpu)}",
            f"{ours / peer.per_cpu:.1f}",
        )


def _headline(results: Results) -> Table:
    yield "Job", "Who", "MB per CPU-second", "MB per second", "Peak MiB", "MB stored"
    for name, outcome in _cases(results, "headline"):
        for row in outcome.rows:
            job = name if row is outcome.rows[0] else ""
            stored = figure(row.stored / MB) if row.stored else ""
            yield job, row.who, figure(row.per_cpu), figure(row.per_second), _peak([row]), stored


def _goals(suite: str, results: Results) -> Table:
    yield (
        *("Case", "MB per CPU-second", "MB per second", "Peak MiB", "Best peer"),
        *("Per CPU", "By the clock", "Size", "To the bare calls"),
    )
    for name, outcome in _cases(results, suite):
        if _found(outcome, "growth"):
            continue
        ours = having("ours", outcome.rows)
        best = max(having("peer", outcome.rows), key=lambda row: row.per_cpu, default=None)
        yield (
            name,
            " / ".join(figure(row.per_cpu) for row in ours),
            figure(min(row.per_second for row in ours)),
            _peak(ours),
            f"{best.who}, {figure(best.per_cpu)}" if best else "",
            *(_found(outcome, what) for what in ("per CPU", "by the clock", "size")),
            _found(outcome, "per CPU", bare=True),
        )


def _growth(results: Results) -> Table:
    yield "Case", "CPU", "Time", "Memory"
    for name, outcome in _cases(results, "shapes"):
        if _found(outcome, "growth"):
            yield (
                name,
                *(_found(outcome, f"growth in {what}") for what in ("CPU", "time", "memory")),
            )


def _memory(results: Results) -> Table:
    yield "Case", "Peak"
    for name, outcome in _cases(results, "memory"):
        yield name, _found(outcome, "memory")


def _lambda(results: Results) -> Table:
    yield "Case", "Memory", "MB per second", "S3 reads", "S3 writes", "$ per TB", "Goals"
    for name, outcome in _cases(results, "lambda"):
        goals = _named(each for each in outcome.verdicts if each.what != "memory" or not each.met)
        for row in outcome.rows:
            case, verdicts = (name, goals) if row is outcome.rows[0] else ("", "")
            requests = f"{row.reads:,}", f"{row.writes:,}"
            yield (
                case,
                row.who,
                figure(row.per_second),
                *requests,
                figure(price.per_tb(row)),
                verdicts,
            )


def _invocations(results: Results) -> Table:
    yield "What", "Milliseconds", "Of CPU", "S3 reads", "S3 writes", "$ a month, every five minutes"
    for _, outcome in _cases(results, "invocations"):
        for row in outcome.rows:
            monthly = (
                figure(price.of_invocation(row) * price.SCHEDULED_PER_MONTH) if row.memory else ""
            )
            times = f"{row.seconds * 1000:,.0f}", f"{row.cpu * 1000:,.0f}"
            yield row.who, *times, str(row.reads), str(row.writes), monthly


def _markdown(table: Callable[[Results], Table], results: Results) -> str:
    header, *rows = table(results)
    return "".join(f"| {' | '.join(row)} |\n" for row in (header, ["---"] * len(header), *rows))


def _machine(results: Results) -> str:
    machines = " and ".join(sorted({each.machine for each in results.values()}))
    return f"Measured on {machines}; last on {max(each.date for each in results.values())}.\n"


TABLES: dict[str, Callable[[Results], Table]] = {
    "ratios": _ratios,
    "headline": _headline,
    "goals": partial(_goals, "headline"),
    "formats": partial(_goals, "formats"),
    "shapes": partial(_goals, "shapes"),
    "growth": _growth,
    "memory": _memory,
    "lambda": _lambda,
    "invocations": _invocations,
}


def rewrite(path: Path, results: Results) -> None:
    def fresh(found: re.Match[str]) -> str:
        text = _machine(results) if found[2] == "machine" else _markdown(TABLES[found[2]], results)
        return f"{found[1]}\n{text}\n{found[3]}"

    path.write_text(MARKED.sub(fresh, path.read_text()))
