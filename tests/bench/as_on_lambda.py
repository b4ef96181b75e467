"""The functions with Lambda's network and share of a core."""

import os
import signal
import statistics
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from typing import Any

from confluent_kafka import Consumer, TopicPartition

from infra.local.lambda_runtime import Function

from . import BenchError, contenders, formats, price, workloads
from .lab import PARTITIONS, TIMEOUT, Lab, unique
from .network import BANDWIDTH, LambdaNetwork
from .race import Case, Prepare, judged
from .results import Outcome, Row, Verdict
from .usage import Usage, cpu_of

MEMORY_OF_A_CORE = 1769
MEMORIES = (256, 512, 1024, MEMORY_OF_A_CORE)
MEMORY = 512
"""The template's default."""
LANES = 4
ROUNDS = 7
RECORDS = 30
PATIENCE = 30
PERIOD = 0.02
"""Seconds over which a share of a core is averaged."""


@contextmanager
def throttled(function: Function, memory: int) -> Iterator[None]:
    """Stops the process whenever it has used up its share, as a cgroup's quota would."""
    share = memory / MEMORY_OF_A_CORE
    finished = threading.Event()

    def police() -> None:
        while not (pid := function.pid):
            if finished.wait(0.001):
                return
        credit, cpu, then = share * PERIOD, cpu_of(pid), time.monotonic()
        with suppress(OSError):
            while not finished.wait(PERIOD / 5):
                used, now = cpu_of(pid), time.monotonic()
                credit = min(credit + share * (now - then) - (used - cpu), share * PERIOD)
                cpu, then = used, now
                if credit < 0:
                    os.kill(pid, signal.SIGSTOP)
                    time.sleep(-credit / share)
                    os.kill(pid, signal.SIGCONT)

    thread = threading.Thread(target=police)
    thread.start()
    try:
        yield
    finally:
        finished.set()
        thread.join()


def _row(who: str, usage: Usage, network: LambdaNetwork, memory: int) -> Row:
    reads, writes = network.take_counts()
    figures = round(usage.cpu, 4), round(usage.seconds, 4), usage.peak
    return Row(who, "ours", 0, 0, *figures, reads=reads, writes=writes, memory=memory)


def throughput(name: str, prepare: Prepare, large: bool = True) -> Case:
    """One invocation at each memory size. The goals are for `large` objects."""

    def run(lab: Lab) -> Outcome:
        rows = []
        with prepare(lab) as work, LambdaNetwork(lab.env["AWS_ENDPOINT_URL"]) as network:
            for memory in MEMORIES if large else (MEMORY,):
                env = network.env | {"AWS_LAMBDA_FUNCTION_MEMORY_SIZE": str(memory)}
                with (
                    work.attempt() as attempt,
                    contenders.function(lab, work.job, attempt.settings, env) as function,
                ):
                    with throttled(function, memory):
                        row = _row(f"{memory} MB", contenders.invoke(function, {}), network, memory)
                    row.size, row.records, row.stored = (
                        work.size,
                        work.records,
                        attempt.verify() or 0,
                    )
                    rows.append(row)
        outcome = judged(rows, [])
        if large:
            usual = rows[MEMORIES.index(MEMORY)]
            cost = price.per_tb(usual)
            outcome.verdicts += [
                Verdict(
                    f"price at {usual.who}", cost, price.GOAL_PER_TB, at_most=True, unit=" $/TB"
                ),
                _overlap(rows, work.fetched),
            ]
        return outcome

    return Case(name, run)


def _overlap(rows: Sequence[Row], fetched: int) -> Verdict:
    """With all waiting hidden, a run takes only as long as its CPU or its bytes do."""

    def excess(row: Row) -> float:
        working = row.cpu * MEMORY_OF_A_CORE / row.memory
        return row.seconds / max(working, (fetched + row.stored) / BANDWIDTH)

    worst = max(rows, key=excess)
    return Verdict(f"time at {worst.who}, to its limit", excess(worst), 1.25, at_most=True)


def _median(rows: Sequence[Row]) -> Row:
    middle = statistics.median_low(row.seconds for row in rows)
    return next(row for row in rows if row.seconds == middle)


def _notification(lab: Lab, bucket: str, key: str) -> dict[str, Any]:
    body = formats.sample("lines", lab.lines()[:RECORDS]).whole()
    tag = lab.s3.put_object(Bucket=bucket, Key=key, Body=body)["ETag"].strip('"')
    subject = {"bucket": {"name": bucket}, "object": {"key": key, "size": len(body), "eTag": tag}}
    return {"Records": [{"eventSource": "aws:s3", "eventName": "ObjectCreated:Put", "s3": subject}]}


@contextmanager
def _watching(lab: Lab, topic: str, partitions: int) -> Iterator[Consumer]:
    settings = {"bootstrap.servers": lab.brokers, "group.id": unique(), "fetch.wait.max.ms": "100"}
    with closing(Consumer(settings | {"enable.auto.commit": "false"})) as consumer:
        consumer.list_topics(topic, timeout=TIMEOUT)
        consumer.assign([TopicPartition(topic, each, 0) for each in range(partitions)])
        yield consumer


def _mapping_event(pointers: Consumer) -> dict[str, Any]:
    """Waits for a pointer, as Lambda's event source mapping does."""
    pointer = pointers.poll(TIMEOUT)
    if pointer is None or pointer.error():
        raise BenchError("no pointer arrived")
    place = {"topic": pointer.topic(), "partition": pointer.partition(), "offset": pointer.offset()}
    return {"eventSource": "aws:kafka", "records": {"lane": [place]}}


def upload_to_record(lab: Lab) -> Outcome:
    """A 10 KB object through split and fan, cold and then warm."""
    rounds: list[list[Row]] = []
    with (
        lab.bucket() as bucket,
        workloads.fan_topic(lab) as topic,
        LambdaNetwork(lab.env["AWS_ENDPOINT_URL"]) as network,
        contenders.function(lab, "split", {"topic": topic}, network.env) as split,
        contenders.function(lab, "fan", {"topic": topic}, network.env) as fan,
        throttled(split, MEMORY),
        throttled(fan, MEMORY),
        _watching(lab, f"{topic}.pointers", LANES) as pointers,
        _watching(lab, topic, PARTITIONS) as records,
        ThreadPoolExecutor(1) as watcher,
    ):

        def await_records() -> float:
            """Returns when the first of an object's records came."""
            first, seen = records.poll(PATIENCE), time.monotonic()
            if first is None or len(records.consume(RECORDS - 1, PATIENCE)) < RECORDS - 1:
                raise BenchError("an object's records did not arrive")
            return seen

        for number in range(1 + ROUNDS):
            state = "warm" if number else "cold"
            seen = watcher.submit(await_records)
            event = _notification(lab, bucket, f"in/{number}.log")
            uploaded = time.monotonic()
            first = _row(f"split, {state}", contenders.invoke(split, event), network, MEMORY)
            usage = contenders.invoke(fan, _mapping_event(pointers))
            second = _row(f"fan, {state}", usage, network, MEMORY)
            both = (
                first.cpu + second.cpu,
                round(seen.result() - uploaded, 4),
                max(first.peak, second.peak),
            )
            requests = first.reads + second.reads, first.writes + second.writes
            whole = Row(
                f"upload to first record, {state}", "aside", 0, RECORDS, *both, 0, *requests
            )
            rounds.append([first, second, whole])
        lab.expect_records(topic, RECORDS * len(rounds))
    return judged([*rounds[0], *map(_median, zip(*rounds[1:], strict=True))], [])


def idle(lab: Lab) -> Outcome:
    """Warm invocations that find nothing to do."""
    rows = []
    with (
        lab.bucket() as bucket,
        workloads.fan_topic(lab) as topic,
        LambdaNetwork(lab.env["AWS_ENDPOINT_URL"]) as network,
    ):
        folders = f"s3://{bucket}/out/%Y-%m-%d/"
        for job, settings in {
            "fan": {"topic": topic},
            "roll": {"topic": topic, "to": folders, "interval": "5m"},
            "bundle": {"source": f"s3://{bucket}/in/", "to": folders},
        }.items():
            with (
                contenders.function(lab, job, settings, network.env) as function,
                throttled(function, MEMORY),
            ):
                runs = [
                    _row(f"{job}, idle", contenders.invoke(function, {}), network, MEMORY)
                    for _ in range(1 + ROUNDS)
                ]
            rows.append(_median(runs[1:]))
    return judged(rows, [])
