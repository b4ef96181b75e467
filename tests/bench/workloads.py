"""A job's input, a fresh place for each run's output, and the count of what arrived there."""

import itertools
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass

from . import MB, BenchError, Settings, contenders, formats
from .contenders import Contender
from .lab import PARTITIONS, Lab, unique

OBJECT_SIZE = 16 * MB
DISTINCT_BACKLOG = 256 * MB
TIME_FOLDERS = "%Y-%m-%d/%H/"


@dataclass(frozen=True)
class Attempt:
    settings: Settings
    verify: Callable[[], int | None]
    """Fails unless every record arrived once. Returns the bytes stored in S3, if any."""


@dataclass(frozen=True)
class Workload:
    job: str
    size: int
    records: int
    attempt: Callable[[], AbstractContextManager[Attempt]]
    bare: Contender | None = None
    fetched: int = 0
    """Bytes that the job reads from S3."""


def _copies(lab: Lab, size: int) -> int:
    return lab.scaled(round(size / OBJECT_SIZE))


def _slices(lines: Sequence[bytes], size: int, most: int) -> list[Sequence[bytes]]:
    step = max(1, round(size * len(lines) / sum(map(len, lines))))
    return [lines[start : start + step] for start in range(0, len(lines), step)][:most]


def _files(lab: Lab, layout: str, count: int, size: int) -> list[formats.Sample]:
    distinct = [formats.sample(layout, each) for each in _slices(lab.lines(), size, count)]
    return list(itertools.islice(itertools.cycle(distinct), count))


def _named(files: Sequence[formats.Sample]) -> Iterator[tuple[str, bytes]]:
    return ((f"in/{number:07}{each.extension}", each.whole()) for number, each in enumerate(files))


@contextmanager
def fan_topic(lab: Lab) -> Iterator[str]:
    """With fan's own topics beside it, as after any first run."""
    with lab.topic() as topic:
        command = [str(lab.binaries / "millrace"), "fan", "--topic", topic]
        subprocess.run(command, env=lab.env, check=True, capture_output=True)
        yield topic


def _fanning(
    lab: Lab, bucket: str, records: int, settings: Settings
) -> Callable[[], AbstractContextManager[Attempt]]:
    @contextmanager
    def attempt() -> Iterator[Attempt]:
        with fan_topic(lab) as topic:
            where = {"source": f"s3://{bucket}/in/", "topic": topic}
            yield Attempt(where | settings, lambda: lab.expect_records(topic, records))

    return attempt


@contextmanager
def fan(
    lab: Lab,
    size: int,
    layout: str = "lines",
    key: str = "",
    kind: str = "events",
    one: bool = False,
) -> Iterator[Workload]:
    """Objects of 16 MB, or `one` of the whole size."""
    sample = formats.sample(layout, lab.lines(kind))
    copies = lab.scaled(round(size / sample.size))
    settings = {"format": layout.replace(",", "").split()[0]} | ({"key": key} if key else {})
    bare = contenders.bare(
        "produce", lab.corpus(kind, OBJECT_SIZE), copies, PARTITIONS, layout.partition(", ")[2]
    )
    with lab.bucket() as bucket:
        if one:
            lab.upload(bucket, f"in/all{sample.extension}", sample.parts(copies))
        else:
            lab.upload_many(bucket, _named([sample] * copies))
        records = sample.records * copies
        attempt = _fanning(lab, bucket, records, settings)
        yield Workload(
            "fan", sample.size * copies, records, attempt, bare, len(sample.body) * copies
        )


@contextmanager
def fan_small(lab: Lab, count: int, each: int) -> Iterator[Workload]:
    files = _files(lab, "lines", lab.scaled(count), each)
    size, records = sum(file.size for file in files), sum(file.records for file in files)
    with lab.bucket() as bucket:
        lab.upload_many(bucket, _named(files))
        yield Workload("fan", size, records, _fanning(lab, bucket, records, {}), fetched=size)


@contextmanager
def roll(
    lab: Lab,
    size: int,
    template: str = TIME_FOLDERS,
    kind: str = "events",
    partitions: int = PARTITIONS,
    **settings: str,
) -> Iterator[Workload]:
    # Sorting by a field brings repeated records together, where they would compress too well.
    size = _copies(lab, size) * OBJECT_SIZE
    distinct = min(size, DISTINCT_BACKLOG) if "%{" in template else OBJECT_SIZE
    file, copies = lab.corpus(kind, distinct), round(size / distinct)
    with lab.topic(partitions) as topic:
        records = lab.fill(topic, file, copies, partitions)

        @contextmanager
        def attempt() -> Iterator[Attempt]:
            with lab.bucket() as bucket:
                own = {"topic": topic, "to": f"s3://{bucket}/out/{template}", "name": unique()}
                own |= {name.replace("_", "-"): value for name, value in settings.items()}
                yield Attempt(own, lambda: lab.expect_objects(bucket, "out/", records))

        bare = contenders.bare("compress", file, copies)
        yield Workload("roll", file.stat().st_size * copies, records, attempt, bare)


@contextmanager
def bundle(
    lab: Lab, count: int, each: int, layout: str, manifests: bool = False
) -> Iterator[Workload]:
    files = _files(lab, layout, lab.scaled(count), each)
    size, records = sum(file.size for file in files), sum(file.records for file in files)

    @contextmanager
    def attempt() -> Iterator[Attempt]:
        def verify() -> int:
            if left := lab.listing(bucket, "in/"):
                raise BenchError(f"{len(left):,} inputs were not deleted")
            return lab.expect_objects(bucket, "out/", records)

        with lab.bucket() as bucket:
            lab.upload_many(bucket, _named(files))
            settings = {"source": f"s3://{bucket}/in/", "to": f"s3://{bucket}/out/"}
            if manifests:
                lab.upload_many(bucket, ((f"{key}.manifest", b"") for key, _ in _named(files)))
            else:
                settings["no-manifest"] = "true"
            yield Attempt(settings, verify)

    first = lab.folder / "input"
    first.write_bytes(files[0].whole())
    bare = contenders.bare("inflate", first, len(files)) if layout.endswith("gzip") else None
    yield Workload("bundle", size, records, attempt, bare, sum(len(file.body) for file in files))


@contextmanager
def split(
    lab: Lab, size: int, layout: str = "lines", local: bool = False, lines: int = 100_000
) -> Iterator[Workload]:
    sample, copies = formats.sample(layout, lab.lines()), _copies(lab, size)
    records, name = sample.records * copies, f"source{sample.extension}"
    with ExitStack() as stack:
        if local:
            path = lab.folder / name
            stack.callback(path.unlink)
            with path.open("wb") as out:
                out.writelines(sample.parts(copies))
            source = str(path)
        else:
            holder = stack.enter_context(lab.bucket())
            lab.upload(holder, name, sample.parts(copies))
            source = f"s3://{holder}/{name}"

        @contextmanager
        def attempt() -> Iterator[Attempt]:
            with lab.bucket() as bucket:
                settings = {"source": source, "lines": str(lines), "to": f"s3://{bucket}/out/"}
                settings["state"] = f"s3://{bucket}/_millrace/"
                yield Attempt(settings, lambda: lab.expect_objects(bucket, "out/", records))

        yield Workload(
            "split", sample.size * copies, records, attempt, fetched=len(sample.body) * copies
        )
