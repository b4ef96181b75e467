"""`python -m tests.bench`, behind `make bench`."""

import argparse
import datetime
import os
import re
import signal
import sys
import time
from pathlib import Path

from infra.local import ROOT, StackError, say

from . import HERE, BenchError, chart, lab, page, results, suites, terminal
from .results import Results

PUBLISHED = HERE / "results.json"
PAGES = (ROOT / "docs/speed.md", ROOT / "README.md")


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="make bench ARGS=", description="See docs/speed.md.")
    add = top.add_argument
    known = ", ".join(suites.SUITES)
    add("cases", nargs="*", help=f"all, a suite ({known}), a job, or the start of suite/job/case")
    add("--list", action="store_true", help="name the cases and run none")
    add("--publish", action="store_true", help="keep the results, and rewrite the docs from them")
    add("--redraw", action="store_true", help="only rewrite the docs from the kept results")
    add("--scale", type=float, default=1, help="multiply every size and count")
    add("--runs", type=int, default=3, help="the most runs of a contender (3)")
    add("--who", default="", help="only the contenders whose names match this pattern")
    add("--binaries", type=Path, help="a folder of binaries to measure, in place of building them")
    return top


def chosen(wanted: list[str]) -> list[str]:
    def matches(word: str, name: str) -> bool:
        return word in ("all", name.split("/")[1]) or name.startswith(word)

    names = suites.cases()
    for word in wanted:
        if not any(matches(word, name) for name in names):
            raise BenchError(f"no case matches {word!r}: see `make bench ARGS='--list all'`")
    return [name for name in names if any(matches(word, name) for word in wanted or suites.DEFAULT)]


def machine() -> str:
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else os.uname().machine}"


def publish(fresh: Results) -> None:
    known = results.load(PUBLISHED) | fresh
    kept = {name: known[name] for name in suites.cases() if name in known}
    if not kept:
        raise BenchError("no results are kept yet: run some cases with --publish")
    results.save(PUBLISHED, kept)
    (ROOT / "docs/speed.svg").write_text(chart.svg(kept))
    for path in filter(Path.exists, PAGES):
        page.rewrite(path, kept)


def run(names: list[str], given: argparse.Namespace) -> int:
    if not given.binaries:
        lab.build()
    place = lab.Lab(given.scale, given.runs, given.who, given.binaries and given.binaries.resolve())
    cases, started = suites.cases(), time.monotonic()
    fresh: Results = {}
    for name in names:
        print(f"{name}  [{time.monotonic() - started:.0f} s]", flush=True)
        try:
            outcome = cases[name].run(place)
        except BenchError as error:
            print(f"  FAILED: {error}", flush=True)
            continue
        outcome.machine, outcome.date = machine(), datetime.date.today().isoformat()
        fresh[name] = outcome
        print(*terminal.lines(outcome), sep="\n", flush=True)
        if given.publish:
            publish({name: outcome})
    (place.folder / "speed.svg").write_text(chart.svg(fresh))
    verdicts = [each.met for outcome in fresh.values() for each in outcome.verdicts]
    failed = len(names) - len(fresh)
    say(f"{sum(verdicts)} of {len(verdicts)} goals met, and {failed} of {len(names)} cases failed.")
    say(f"It took {time.monotonic() - started:.0f} s. The chart is {place.folder / 'speed.svg'}")
    return 1 if failed else 0


def main() -> int:
    given = parser().parse_args()
    names = chosen(given.cases)
    if given.publish and (given.scale != 1 or given.who):
        raise BenchError("--publish takes whole cases only: leave out --scale and --who")
    if given.list:
        print(*names, sep="\n")
    elif given.redraw:
        publish({})
    else:
        return run(names, given)
    return 0


if __name__ == "__main__":
    # So that buckets and topics are deleted on the way out.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        sys.exit(main())
    except (BenchError, StackError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
