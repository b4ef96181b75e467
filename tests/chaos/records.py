"""Records that say where they belong, and the count of those that arrive.

A record is `SSSSS NNNNNNN`: the number of its source, and its own number there.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from . import Failure

WIDTH = 14
MAX_SOURCE_SIZE = 500_000
_BLANK = b"#####"
_numbered = b""


def lines(source: int, start: int, end: int) -> bytes:
    global _numbered
    numbered = _numbered
    if len(numbered) < end * WIDTH:
        size = min(2 * end, max(end, MAX_SOURCE_SIZE))
        _numbered = numbered = b"".join(b"%s %07d\n" % (_BLANK, n) for n in range(size))
    return numbered[start * WIDTH : end * WIDTH].replace(_BLANK, b"%05d" % source)


class Run(NamedTuple):
    """Records of one source that follow each other."""

    source: int
    start: int
    end: int


def runs(data: bytes) -> list[Run]:
    """Every byte is compared, but a run at a time: there are too many records for a loop."""
    found, at, count = [], 0, len(data) // WIDTH
    if len(data) % WIDTH:
        raise Failure(f"{len(data)} bytes are no whole number of records")
    while at < count:
        first = data[at * WIDTH : (at + 1) * WIDTH]
        if not (first[:5].isdigit() and first[6:13].isdigit()):
            raise Failure(f"{first!r} is no record")
        source, start = int(first[:5]), int(first[6:13])
        length = count - at
        while length and not _holds(data, at, Run(source, start, start + length)):
            length //= 2
        if not length:
            raise Failure(f"{first!r} is no record")
        found.append(Run(source, start, start + length))
        at += length
    return found


def _holds(data: bytes, at: int, run: Run) -> bool:
    last = b"%05d %07d\n" % (run.source, run.end - 1)
    return data.startswith(last, (at + run.end - run.start - 1) * WIDTH) and data.startswith(
        lines(*run), at * WIDTH
    )


@dataclass
class Count:
    records: int = 0
    lost: int = 0
    repeated: int = 0
    """Includes records that no source holds."""
    out_of_order: int = 0
    """How often a stream steps back within a source."""

    @property
    def is_exact(self) -> bool:
        return self.lost == self.repeated == self.out_of_order == 0

    def __str__(self) -> str:
        return (
            f"{self.records:,} records, {self.lost:,} lost, {self.repeated:,} repeated, "
            f"{self.out_of_order:,} out of order"
        )


def count(sizes: Mapping[int, int], streams: Iterable[Iterable[Run]]) -> Count:
    """`sizes` are the records in each source. A stream must have each source's in their order."""
    total = Count()
    by_source = defaultdict(list)
    for stream in streams:
        reached: dict[int, int] = {}
        for run in stream:
            total.records += run.end - run.start
            total.out_of_order += run.start < reached.get(run.source, 0)
            reached[run.source] = run.end
            by_source[run.source].append(run)
    distinct = 0
    for source, size in sizes.items():
        covered = 0
        for _, start, end in sorted(by_source[source]):
            distinct += max(0, min(end, size) - max(start, covered))
            covered = max(covered, end)
    total.lost = sum(sizes.values()) - distinct
    total.repeated = total.records - distinct
    return total
