"""`make demo`: takes sample files through split, bundle, fan and roll, and counts what arrives."""

import gzip
import json
import os
import shlex
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import boto3
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, KafkaException, TopicPartition

DAYS = 3
LARGE_FILE, SPREADSHEET, SMALL_FILES = 50_000, 5_000, 200
ORDERS = LARGE_FILE + SPREADSHEET + SMALL_FILES


def order(number: int) -> dict[str, str]:
    """Orders are spread over days that have ended, so each day's folder can be marked complete."""
    midnight = datetime.now(UTC).replace(hour=0, minute=0, second=0, microsecond=0)
    time = midnight - timedelta(days=2 + number % DAYS) + timedelta(seconds=number)
    return {"id": str(number), "time": time.isoformat(), "total": f"{number * 37 % 9973 / 100:.2f}"}


def json_line(number: int) -> str:
    return json.dumps(order(number)) + "\n"


def write_samples(s3: Any, bucket: str, folder: Path) -> None:
    (folder / "orders.ndjson").write_text("".join(map(json_line, range(LARGE_FILE))))
    rows = [";".join(order(LARGE_FILE + number).values()) for number in range(SPREADSHEET)]
    saved_by_excel = "\r\n".join(["id;time;total", *rows]).encode("utf-8-sig")
    s3.put_object(Bucket=bucket, Key="landing/orders.csv.gz", Body=gzip.compress(saved_by_excel))
    for number in range(LARGE_FILE + SPREADSHEET, ORDERS):
        s3.put_object(Bucket=bucket, Key=f"small/{number}.json", Body=json_line(number))


def millrace(why: str, command: str, folder: Path) -> None:
    print(f"\n# {why}\n$ millrace {command}", flush=True)
    if subprocess.run(["millrace", *shlex.split(command)], cwd=folder).returncode != 0:
        sys.exit("The demo failed.")


def read_topic(topic: str) -> list[bytes]:
    consumer = Consumer(
        {
            "bootstrap.servers": os.environ["MILLRACE_BROKERS"],
            "group.id": topic,
            "isolation.level": "read_committed",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "fetch.wait.max.ms": 10,
        }
    )
    waiting = set(consumer.list_topics(topic, timeout=30).topics[topic].partitions)
    consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in waiting])
    values = []
    while waiting:
        message = consumer.poll(30)
        if message is None:
            sys.exit(f"Kafka sends nothing of {topic}.")
        elif (error := message.error()) is None:
            values.append(message.value() or b"")
        elif error.code() == KafkaError._PARTITION_EOF:
            waiting.discard(message.partition())
        else:
            raise KafkaException(error)
    consumer.close()
    return values


def read_archive(s3: Any, bucket: str) -> list[bytes]:
    lines = []
    for entry in s3.list_objects_v2(Bucket=bucket, Prefix="archive/")["Contents"]:
        key = entry["Key"]
        found = gzip.decompress(s3.get_object(Bucket=bucket, Key=key)["Body"].read()).splitlines()
        print(f"s3://{bucket}/{key}" + (f"  {len(found):,} records" if found else ""))
        day = key.split("/")[1].removeprefix("day=")
        if not all(json.loads(line)["time"].startswith(day) for line in found):
            sys.exit(f"{key} holds a record of another day.")
        lines += found
    return lines


def arrived_once(place: str, records: list[bytes]) -> bool:
    seen = Counter(json.loads(record)["id"] for record in records)
    lost = sum(str(number) not in seen for number in range(ORDERS))
    repeated = len(records) - (ORDERS - lost)
    print(f"{place}: {len(records):,} of {ORDERS:,} records, {lost} lost, {repeated} repeated")
    return lost == repeated == 0


def main() -> None:
    name = f"demo-{uuid.uuid4().hex[:6]}"
    url, topic = f"s3://{name}", f"--topic {name}"
    s3 = boto3.client("s3")
    s3.create_bucket(Bucket=name)
    fan = f"fan {url}/landing/ {topic}"
    roll = f"roll {topic} --to '{url}/archive/day=%Y-%m-%d/' --time-field time"
    steps = [
        (
            "Cut a large local file into pieces, and announce them",
            f"split orders.ndjson --lines 10000 --to {url}/pieces/ {topic}",
        ),
        (
            f"Merge {SMALL_FILES} small objects, and announce the bundle",
            f"bundle {url}/small/ --no-manifest --to {url}/bundles/ {topic}",
        ),
        ("Announce a gzipped CSV too, and deliver it all to Kafka", fan),
        ("Write the topic back to S3, a folder a day", roll),
        ("Running again repeats nothing", fan),
        ("Nor does this", roll),
    ]
    with tempfile.TemporaryDirectory() as folder:
        write_samples(s3, name, Path(folder))
        print(f"{ORDERS:,} sample orders, in a local file and in the bucket {name} on MinIO.")
        for why, command in steps:
            millrace(why, command, Path(folder))
    print()
    archived = read_archive(s3, name)
    print()
    if not arrived_once("Kafka", read_topic(name)) & arrived_once("S3", archived):
        sys.exit("The demo failed.")
    print('\nEvery record arrived once. To go on: eval "$(make -s env)". To stop: make down.')


if __name__ == "__main__":
    main()
