"""Running contenders on one workload."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace

from . import goals
from .contenders import COMMAND, Contender
from .goals import Goal
from .lab import Lab
from .results import Outcome, Row
from .usage import Usage
from .workloads import Workload

ENOUGH_SECONDS = 5
"""A contender whose runs have taken this long does not run again."""
MOST_WARM_UPS = 8

Prepare = Callable[[Lab], AbstractContextManager[Workload]]


@dataclass(frozen=True)
class Case:
    name: str
    """`job/what`"""
    run: Callable[[Lab], Outcome]


def measure(lab: Lab, work: Workload, contender: Contender) -> Row:
    """The least CPU and time, and the most memory, of a few runs."""
    runs: list[Usage] = []
    stored = 0
    with contender.start(lab, work.job) as run:
        warmed = 0.0
        for _ in range(MOST_WARM_UPS):
            if warmed < contender.warm_up:
                with work.attempt() as attempt:
                    warmed += run(attempt.settings).cpu
        while len(runs) < lab.runs and sum(each.seconds for each in runs) < ENOUGH_SECONDS:
            with work.attempt() as attempt:
                runs.append(run(attempt.settings))
                if contender.delivers:
                    stored = attempt.verify() or 0
    cpu, seconds = min(each.cpu for each in runs), min(each.seconds for each in runs)
    peak = max(each.peak for each in runs)
    figures = round(cpu, 4), round(seconds, 4), peak, stored
    return Row(contender.name, contender.role, work.size, work.records, *figures)


def rows(lab: Lab, prepare: Prepare, field: Iterable[Contender], bare: bool = False) -> list[Row]:
    with prepare(lab) as work:
        everyone = [*field, *([work.bare] if bare and work.bare else [])]
        chosen = [each for each in everyone if re.search(lab.only, each.name, re.IGNORECASE)]
        return [measure(lab, work, each) for each in chosen]


def judged(measured: list[Row], aims: Iterable[Goal]) -> Outcome:
    return Outcome(measured, [each for aim in (*aims, goals.memory) for each in aim(measured)])


def race(name: str, prepare: Prepare, field: Sequence[Contender], *aims: Goal) -> Case:
    """The bare calls run too, where a goal names them."""
    return Case(name, lambda lab: judged(rows(lab, prepare, field, goals.near_bare in aims), aims))


def growth(name: str, prepare: Callable[[int], Prepare]) -> Case:
    def run(lab: Lab) -> Outcome:
        measured = [
            replace(row, who=f"{row.who}, {times}x")
            for times in (1, 10)
            for row in rows(lab, prepare(times), [COMMAND])
        ]
        return judged(measured, [goals.in_step])

    return Case(name, run)
