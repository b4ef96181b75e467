"""The readers that do the counting: Kafka's Java consumer, and a plain reader of the bucket."""

import gzip
import subprocess
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import Any

import boto3
from botocore.config import Config

from infra.local import jvm, kafka
from infra.local.environment import ACCESS_KEY, REGION, SECRET_KEY

from . import Failure
from .records import Run, runs


def consume(brokers: str, topic: str) -> dict[int, list[Run]]:
    """What each partition holds."""
    options = ["-XX:+UseSerialGC", "-Dorg.slf4j.simpleLogger.defaultLogLevel=error"]
    source = Path(__file__).with_name("Consume.java")
    command = [str(jvm.java()), *options, "-cp", kafka.classpath(), str(source), brokers, topic]
    done = subprocess.run(command, capture_output=True, text=True, timeout=3600)
    if done.returncode != 0:
        raise Failure(f"the Java consumer failed:\n{done.stderr[-4000:]}")
    partitions = defaultdict(list)
    for line in done.stdout.splitlines():
        partition, *run = map(int, line.split())
        partitions[partition].append(Run(*run))
    return partitions


class Bucket:
    """Reached directly, not through the fault proxy."""

    name = "chaos"

    def __init__(self, endpoint: str) -> None:
        self._s3: Any = boto3.client(
            "s3",
            endpoint_url=endpoint,
            region_name=REGION,
            aws_access_key_id=ACCESS_KEY,
            aws_secret_access_key=SECRET_KEY,
            config=Config(proxies={}, s3={"addressing_style": "path"}, retries={"max_attempts": 0}),
        )
        self._s3.create_bucket(Bucket=self.name)

    def url(self, key: str) -> str:
        return f"s3://{self.name}/{key}"

    def put(self, key: str, body: bytes) -> None:
        self._s3.put_object(Bucket=self.name, Key=key, Body=body)

    def get(self, key: str) -> bytes:
        return bytes(self._s3.get_object(Bucket=self.name, Key=key)["Body"].read())

    def etags(self, prefix: str) -> dict[str, str]:
        pages = self._s3.get_paginator("list_objects_v2").paginate(Bucket=self.name, Prefix=prefix)
        return {entry["Key"]: entry["ETag"] for page in pages for entry in page.get("Contents", [])}


class Folder:
    """Reads each object below `prefix` as soon as it is visible, and holds it to that."""

    def __init__(self, bucket: Bucket, prefix: str) -> None:
        self.prefix = prefix
        self.records = 0
        self._bucket = bucket
        self._seen: dict[str, tuple[str, list[Run]]] = {}

    def look(self) -> None:
        listed = self._bucket.etags(self.prefix)
        for key, (etag, _) in self._seen.items():
            if listed.get(key) != etag:
                raise Failure(f"{key} was visible, and has been replaced or withdrawn")
        for key in listed.keys() - self._seen.keys():
            data = self._bucket.get(key)
            try:
                found = runs(gzip.decompress(data) if key.endswith(".gz") else data)
            except (Failure, EOFError, gzip.BadGzipFile) as flaw:
                raise Failure(f"{key} is damaged: {flaw}") from None
            self._seen[key] = (listed[key], found)
            self.records += sum(run.end - run.start for run in found)

    def streams(self, stream_of: Callable[[str], str]) -> list[list[Run]]:
        """The records of the keys that `stream_of` gives one name, in the keys' order."""
        streams: dict[str, list[Run]] = defaultdict(list)
        for key in sorted(self._seen):
            streams[stream_of(key)] += self._seen[key][1]
        return list(streams.values())
