"""Every case, with its contenders and its goals."""

from collections.abc import Iterator, Sequence
from functools import partial

from . import MB, BenchError, as_on_lambda, usage
from . import contenders as who
from .contenders import COMMAND, OURS, PYTHON
from .goals import as_small, by_clock, near_bare, per_cpu
from .lab import Lab
from .network import LongListing
from .race import Case, growth, judged, race, rows
from .results import Outcome, Row
from .workloads import bundle, fan, fan_small, roll, split

GB = 1000 * MB
BY_TENANT = "date=%Y%m%d/tenant=%{tenant}/"
BY_SHOP = "shop=%{shop}/"

KEYS = {
    "lines": "user.id",
    "lines, gzip": "",
    "lines, zstd": "",
    "json": "user.id",
    "json array": "user.id",
    "csv": "user_id",
    "tsv": "user_id",
    "cloudtrail, gzip": "user.id",
    "cloudwatch, gzip": "id",
    "envelope": "",
    "sequencefile": "",
}
"""fan's formats, each with a field to key it by. The last two bring their own keys."""


def headline() -> Iterator[Case]:
    peers = [who.STREAMS_APP, who.JAVA_PRODUCER, PYTHON]
    yield race(
        "fan/lines", partial(fan, size=512 * MB), [*OURS, *peers], per_cpu(2), near_bare, by_clock()
    )

    peers = [who.FLINK_JOB, who.JAVA_CONSUMER, PYTHON, who.JAVA_CONSUMER_FAST]
    aims = per_cpu(3), near_bare, as_small, by_clock()
    yield race("roll/time folders", partial(roll, size=256 * MB), [*OURS, *peers], *aims)

    files = partial(bundle, count=256, each=MB)
    work = partial(files, layout="lines, gzip")
    yield race("bundle/gzip", work, [*OURS, who.RECOMPRESS], per_cpu(5), by_clock())
    work = partial(files, layout="sequencefile")
    yield race("bundle/SequenceFiles", work, [*OURS, who.HADOOP_COPY], per_cpu(5), by_clock())

    field = [*OURS, who.SPLIT_CURL, who.SPLIT_MC]
    yield race("split/plain", partial(split, size=512 * MB), field, per_cpu(1), by_clock())
    packed = partial(split, size=256 * MB, layout="lines, gzip")
    yield race("split/gzip", packed, field[:-1], per_cpu(3), as_small, by_clock())


def formats() -> Iterator[Case]:
    field = [*OURS, PYTHON]
    for layout, key in KEYS.items():
        work = partial(fan, size=128 * MB, layout=layout)
        floor = [near_bare] if layout == "lines, zstd" else []
        yield race(f"fan/{layout}", work, field, per_cpu(2), by_clock(), *floor)
        if key:
            yield race(
                f"fan/{layout}, keyed", partial(work, key=key), field, per_cpu(2), by_clock()
            )

    backlog = partial(roll, size=128 * MB)
    aims = per_cpu(3), as_small, by_clock()
    yield race("roll/1,000 values", partial(roll, size=256 * MB, template=BY_TENANT), field, *aims)
    yield race("roll/time field", partial(backlog, time_field="ts"), field, *aims)
    yield race("roll/envelope", partial(backlog, format="envelope"), field, *aims)
    yield race("roll/zstd", partial(backlog, codec="zstd"), field, as_small, by_clock())
    yield race("roll/none", partial(backlog, codec="none"), field, by_clock())

    files = partial(bundle, count=128, each=MB)
    for layout in "lines", "lines, zstd", "json, gzip", "csv, gzip":
        yield race(f"bundle/{layout}", partial(files, layout=layout), OURS)
    by_record = partial(files, layout="sequencefile by record")
    yield race(
        "bundle/SequenceFiles by record",
        by_record,
        [*OURS, who.HADOOP_COPY],
        per_cpu(5),
        by_clock(),
    )

    local = partial(split, size=256 * MB, local=True)
    yield race(
        "split/local file", local, [COMMAND, who.SPLIT_CURL, who.SPLIT_MC], per_cpu(1), by_clock()
    )
    for layout in "json", "csv", "lines, zstd":
        yield race(f"split/{layout}", partial(split, size=128 * MB, layout=layout), OURS)


def _small_objects(others: Sequence[who.Contender], lab: Lab) -> Outcome:
    measured = rows(lab, partial(fan_small, count=10_000, each=1000), OURS)
    # Their rate does not depend on the count, and all of them would take minutes.
    few = partial(fan_small, count=500, each=1000)
    measured += rows(lab, few, others)
    return judged(measured, [by_clock(5)])


def shapes() -> Iterator[Case]:
    for kind in "50 B", "1 KB", "100 KB", "access log":
        field = [COMMAND, who.JAVA_PRODUCER, PYTHON]
        work = partial(fan, size=256 * MB, kind=kind)
        yield race(f"fan/{kind}", work, field, per_cpu(2), near_bare, by_clock())
        field = [COMMAND, who.JAVA_CONSUMER, PYTHON]
        backlog = partial(roll, size=96 * MB, kind=kind)
        yield race(f"roll/{kind}", backlog, field, per_cpu(3), near_bare, as_small, by_clock())

    yield Case("fan/10,000 objects of 1 KB", partial(_small_objects, [who.UNSHARED]))
    java = [who.JAVA_EACH_CLAIMED, who.JAVA_EACH]
    yield Case("fan/10,000 objects of 1 KB, beside Java", partial(_small_objects, java))
    yield race(
        "fan/100,000 objects of one record", partial(fan_small, count=100_000, each=1), [COMMAND]
    )
    small = partial(bundle, count=10_000, each=4000, layout="lines, gzip")
    yield race(
        "bundle/10,000 inputs of 4 KB", small, [COMMAND, who.RECOMPRESS], per_cpu(5), by_clock()
    )

    yield growth("fan/ten times the size", lambda n: partial(fan, size=n * 256 * MB))
    yield growth("roll/ten times the size", lambda n: partial(roll, size=n * 128 * MB))
    yield growth("split/ten times the size", lambda n: partial(split, size=n * 128 * MB))
    files = partial(bundle, each=4000, layout="lines", manifests=True)
    yield growth("bundle/ten times the files", lambda n: partial(files, count=n * 1000))


def _long_listing(job: str, lab: Lab) -> Outcome:
    count = lab.scaled(1_000_000)
    with (
        lab.bucket() as bucket,
        lab.topic() as topic,
        LongListing(lab.env["AWS_ENDPOINT_URL"], count) as stub,
    ):
        # No object is read: split only announces them, and bundle finds no manifest.
        aim = {"topic": topic} if job == "split" else {"to": f"s3://{bucket}/out/"}
        arguments = who.arguments(job, {"source": f"s3://{bucket}/in/"} | aim)
        spent = usage.of_command([lab.binaries / "millrace", *arguments], lab.env | stub.env)
        if stub.listed != count:
            raise BenchError(f"{stub.listed:,} keys were listed, of {count:,}")
        if job == "split":
            lab.expect_records(f"{topic}.pointers", count, as_on_lambda.LANES)
    figures = round(spent.cpu, 4), round(spent.seconds, 4), spent.peak
    return judged([Row(COMMAND.name, "ours", 0, count, *figures)], [])


def memory() -> Iterator[Case]:
    for layout in KEYS:
        yield race(
            f"fan/5 GB object, {layout}",
            partial(fan, size=5 * GB, layout=layout, one=True),
            [COMMAND],
        )
    yield race("roll/5 GB backlog", partial(roll, size=5 * GB), [COMMAND])
    yield race("roll/10,000 paths", partial(roll, size=256 * MB, template=BY_SHOP), [COMMAND])
    yield race("roll/500 partitions", partial(roll, size=GB, partitions=500), [COMMAND])
    yield race("bundle/5 GB", partial(bundle, count=625, each=8 * MB, layout="lines"), [COMMAND])
    yield race("split/5 GB object", partial(split, size=5 * GB), [COMMAND])
    yield race("split/pieces of 14 MB", partial(split, size=GB, lines=47_000), [COMMAND])
    for job in "split", "bundle":
        yield Case(f"{job}/a million keys", partial(_long_listing, job))


def on_lambda() -> Iterator[Case]:
    throughput = as_on_lambda.throughput
    yield throughput("fan/one object", partial(fan, size=512 * MB, one=True))
    yield throughput(
        "fan/one object, gzip", partial(fan, size=512 * MB, layout="lines, gzip", one=True)
    )
    yield throughput(
        "fan/objects of 100 KB", partial(fan_small, count=2000, each=100_000), large=False
    )
    yield throughput("roll/time folders", partial(roll, size=384 * MB))
    yield throughput(
        "bundle/gzip, 8 MB each", partial(bundle, count=64, each=8 * MB, layout="lines, gzip")
    )
    yield throughput("split/plain", partial(split, size=256 * MB))


def invocations() -> Iterator[Case]:
    yield Case("fan/upload to first record", as_on_lambda.upload_to_record)
    yield Case("all/idle", as_on_lambda.idle)


SUITES = {
    "headline": headline,
    "formats": formats,
    "shapes": shapes,
    "memory": memory,
    "lambda": on_lambda,
    "invocations": invocations,
}
DEFAULT = ("headline", "formats")


def cases() -> dict[str, Case]:
    """By `suite/job/case`."""
    return {f"{suite}/{case.name}": case for suite, each in SUITES.items() for case in each()}
