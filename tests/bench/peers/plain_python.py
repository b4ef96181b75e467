"""Each job as a careful person would write it on boto3 and confluent-kafka. It is a driver."""

import csv
import datetime
import functools
import gzip
import io
import itertools
import json
import re
import sys
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import boto3
import zstandard
from confluent_kafka import Consumer, Producer, TopicPartition

from .. import Settings, sequencefile

S3 = boto3.client("s3")
COMMIT_SECONDS = 5
CHUNK = 1 << 20
MAX_QUEUED = 50_000
loads = json.JSONDecoder().decode
dumps = json.JSONEncoder(separators=(",", ":"), ensure_ascii=False).encode

Text = bytes | str


def locate(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def keys_under(bucket: str, prefix: str) -> list[str]:
    pages = S3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
    return [entry["Key"] for page in pages for entry in page.get("Contents", [])]


def read(bucket: str, key: str) -> bytes:
    data: bytes = S3.get_object(Bucket=bucket, Key=key)["Body"].read()
    if key.endswith(".gz"):
        return gzip.decompress(data)
    return zstandard.decompress(data) if key.endswith(".zst") else data


def chunks(bucket: str, key: str) -> Iterator[bytes]:
    body = S3.get_object(Bucket=bucket, Key=key)["Body"]
    if key.endswith(".gz"):
        # The inputs are of one member, and this is quicker than `gzip`.
        return map(zlib.decompressobj(31).decompress, body.iter_chunks(CHUNK // 4))
    if key.endswith(".zst"):
        body = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
    return iter(functools.partial(body.read, CHUNK), b"")


def line_batches(bucket: str, key: str) -> Iterator[Iterator[bytes]]:
    rest = b""
    for chunk in chunks(bucket, key):
        # Much quicker than `splitlines`.
        found = chunk.split(b"\n")
        found[0] = rest + found[0]
        rest = found.pop()
        yield filter(None, found)
    yield filter(None, [rest])


def lines(bucket: str, key: str) -> Iterator[bytes]:
    return itertools.chain.from_iterable(line_batches(bucket, key))


def getter(field: str) -> Callable[[Any], Any]:
    outer, _, inner = field.partition(".")
    if inner:
        return lambda record: record[outer][inner]
    return (lambda record: record[outer]) if outer else (lambda _: None)


def log_events(text: str) -> Iterator[Any]:
    decoder, at = json.JSONDecoder(), 0
    while at < len(text):
        delivery, at = decoder.raw_decode(text, at)
        origin = {name: delivery[name] for name in ("owner", "logGroup", "logStream")}
        for event in delivery["logEvents"]:
            yield event | origin


def records(bucket: str, name: str, layout: str, field: str) -> Iterator[tuple[Text | None, Text]]:
    """Keys and values. JSON is parsed even without a key, to find malformed records."""
    key = getter(field)
    if layout == "lines":
        return ((key(loads(line.decode())), line) for line in lines(bucket, name))
    data = read(bucket, name)
    if layout == "sequencefile":
        return sequencefile.pairs(data)
    if layout == "json" and not data.startswith(b"["):
        return ((key(loads(line)), line) for line in data.decode().split("\n") if line)
    if layout in ("csv", "tsv"):
        rows = csv.reader(io.StringIO(data.decode()), delimiter="," if layout == "csv" else "\t")
        names = next(rows)
        parsed: Any = (dict(zip(names, row, strict=True)) for row in rows)
    elif layout == "cloudwatch":
        parsed = log_events(data.decode())
    else:
        parsed = json.loads(data)["Records"] if layout == "cloudtrail" else json.loads(data)
    return ((key(record), dumps(record)) for record in parsed)


def fan(settings: Settings) -> None:
    topic, (bucket, prefix) = settings["topic"], locate(settings["source"])
    producer = Producer(
        {
            "bootstrap.servers": settings["brokers"],
            "transactional.id": topic,
            "compression.codec": "lz4",
            "delivery.report.only.error": True,
            "partitioner": "murmur2_random",
            "socket.nagle.disable": True,
            # A shorter one makes librdkafka spin while it waits for the broker.
            "linger.ms": 1000,
            "batch.size": 1_000_000,
            "queue.buffering.max.messages": 0,
        }
    )
    partitions = len(producer.list_topics(topic).topics[topic].partitions)
    producer.init_transactions()
    producer.begin_transaction()
    produce, committed = producer.produce, time.monotonic()
    layout, field = settings["format"], settings.get("key", "")
    for number, name in enumerate(keys_under(bucket, prefix)):
        partition = number % partitions
        if layout == "lines" and not field:
            for batch in line_batches(bucket, name):
                for line in batch:
                    produce(topic, line, None, partition)
                # Here Python outruns the broker, and a long queue costs page faults.
                while len(producer) > MAX_QUEUED:
                    producer.poll(0.005)
        elif layout == "envelope":
            for each in map(loads, map(bytes.decode, lines(bucket, name))):
                headers = [(header["name"], header["value"]) for header in each["headers"]]
                place = each["key"], each["partition"]
                produce(topic, each["value"], *place, timestamp=each["timestamp"], headers=headers)
        else:
            for key, value in records(bucket, name, layout, field):
                produce(topic, value, key, partition if key is None else -1)
        if time.monotonic() - committed > COMMIT_SECONDS:
            producer.commit_transaction()
            producer.begin_transaction()
            committed = time.monotonic()
    producer.commit_transaction()


def messages(settings: Settings) -> Iterator[Any]:
    consumer = Consumer(
        {
            "bootstrap.servers": settings["brokers"],
            "group.id": settings["name"],
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
    )
    topic = settings["topic"]
    unfinished = len(consumer.list_topics(topic).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, each, 0) for each in range(unfinished)])
    while unfinished:
        for message in consumer.consume(10_000, 0.02):
            if message.error():
                unfinished -= 1
            else:
                yield message
    consumer.close()


def envelope(message: Any) -> bytes:
    key = message.key()
    fields = {
        "millrace_envelope": 1,
        "topic": message.topic(),
        "partition": message.partition(),
        "offset": message.offset(),
        "timestamp": message.timestamp()[1],
        "key": key and key.decode(),
        "value": message.value().decode(),
        "headers": message.headers() or [],
    }
    return dumps(fields).encode()


def roll(settings: Settings) -> None:
    """Holds the whole backlog in memory, which is quicker than any bounded buffer."""
    bucket, template = locate(settings["to"])
    field = next(iter(re.findall(r"%\{(\w+)\}", template)), "")
    time_field, wraps = settings.get("time-field"), settings.get("format") == "envelope"

    @functools.cache
    def folder(hour: int, value: object) -> str:
        return time.strftime(
            template.replace(f"%{{{field}}}", str(value)), time.gmtime(hour * 3600)
        )

    folders: defaultdict[str, list[bytes]] = defaultdict(list)
    for message in messages(settings):
        value = message.value()
        record = json.loads(value) if field or time_field else {}
        if time_field:
            hour = int(datetime.datetime.fromisoformat(record[time_field]).timestamp()) // 3600
        else:
            hour = message.timestamp()[1] // 3_600_000
        folders[folder(hour, record.get(field))].append(envelope(message) if wraps else value)

    def store(path: str) -> None:
        body, name = b"\n".join([*folders[path], b""]), "part.log"
        if (codec := settings.get("codec", "gzip")) == "gzip":
            body, name = zlib.compress(body, 6, wbits=31), "part.log.gz"
        elif codec == "zstd":
            body, name = zstandard.compress(body, 3), "part.log.zst"
        S3.put_object(Bucket=bucket, Key=path + name, Body=body)

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(store, folders))


def bundle(settings: Settings) -> None:
    bucket, prefix = locate(settings["source"])
    keys = keys_under(bucket, prefix)
    compressor, out = zlib.compressobj(6, wbits=31), io.BytesIO()
    with ThreadPoolExecutor(8) as pool:
        for text in pool.map(functools.partial(read, bucket), keys):
            out.write(compressor.compress(text))
    out.write(compressor.flush())
    S3.put_object(Bucket=bucket, Key=locate(settings["to"])[1] + "all.log.gz", Body=out.getvalue())
    for start in range(0, len(keys), 1000):
        doomed = [{"Key": key} for key in keys[start : start + 1000]]
        S3.delete_objects(Bucket=bucket, Delete={"Objects": doomed, "Quiet": True})


if __name__ == "__main__":
    job = {"fan": fan, "roll": roll, "bundle": bundle}[sys.argv[1]]
    for request in sys.stdin:
        print("ready", flush=True)
        sys.stdin.readline()
        job(dict(pair.split("=", 1) for pair in request.rstrip("\n").split("\t")))
        print("done", flush=True)
        sys.stdin.readline()
