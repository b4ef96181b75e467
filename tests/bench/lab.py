"""The servers, programs and scratch space of a run. All that it fills, it deletes."""

import functools
import gzip
import io
import os
import subprocess
import tarfile
import time
import uuid
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import boto3
import zstandard
from botocore.config import Config
from confluent_kafka import IsolationLevel, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec  # type: ignore[attr-defined]

from infra.local import ROOT, cargo, environment, stack

from . import MB, MIB, BenchError, corpus, sequencefile
from .driver import Driver

PARTITIONS = 6
PART_SIZE = 32 * MIB
TIMEOUT = 120
# Built together, they share millrace's features, and with them its compiled dependencies.
PACKAGES = ("", "-split", "-fan", "-bundle", "-roll", "-bare")


def unique() -> str:
    return f"bench-{uuid.uuid4().hex[:12]}"


def build() -> None:
    packages = [f"--package=millrace{suffix}" for suffix in PACKAGES]
    subprocess.run(["cargo", "build", "--release", "--locked", *packages], cwd=ROOT, check=True)


class Lab:
    def __init__(self, scale: float, runs: int, only: str, binaries: Path | None) -> None:
        """`scale` multiplies each size and count; `only` is a pattern of contenders' names."""
        self.scale, self.runs, self.only = scale, runs, only
        release = cargo.binaries("release")
        self.binaries = binaries or release
        self.folder = release.parent / "bench"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.env = environment.isolated(stack.variables(), {"PYTHONPATH": str(ROOT)})
        self.brokers = self.env["MILLRACE_BROKERS"]
        self.s3: Any = boto3.client(
            "s3",
            endpoint_url=self.env["AWS_ENDPOINT_URL"],
            region_name=environment.REGION,
            aws_access_key_id=environment.ACCESS_KEY,
            aws_secret_access_key=environment.SECRET_KEY,
            config=Config(proxies={}, read_timeout=900, s3={"addressing_style": "path"}),
        )
        self.s3.meta.events.register("before-sign.s3.DeleteBucket", _with_all_it_holds)
        self._admin = AdminClient({"bootstrap.servers": self.brokers, "log_level": 2})

    def scaled(self, amount: int) -> int:
        return max(1, round(amount * self.scale))

    def corpus(self, kind: str, size: int) -> Path:
        return corpus.file(self.folder, kind, size)

    def lines(self, kind: str = "events") -> list[bytes]:
        """16 MB of them: the text of one ordinary object."""
        return self.corpus(kind, 16 * MB).read_bytes().splitlines()

    def bare(self) -> Driver:
        return Driver([self.binaries / "millrace-bare"], self.env)

    @contextmanager
    def bucket(self) -> Iterator[str]:
        name = unique()
        self.s3.create_bucket(Bucket=name)
        try:
            yield name
        finally:
            self.s3.delete_bucket(Bucket=name)

    def upload(self, bucket: str, key: str, data: Iterable[bytes]) -> None:
        where = {"Bucket": bucket, "Key": key}
        where["UploadId"] = self.s3.create_multipart_upload(**where)["UploadId"]
        parts = []
        for number, body in enumerate(_gathered(data), 1):
            tag = self.s3.upload_part(**where, PartNumber=number, Body=body)["ETag"]
            parts.append({"PartNumber": number, "ETag": tag})
        self.s3.complete_multipart_upload(**where, MultipartUpload={"Parts": parts})

    def upload_many(self, bucket: str, objects: Iterable[tuple[str, bytes]]) -> None:
        """As archives that MinIO unpacks, which is much quicker than a request for each."""
        waiting = iter(objects)
        while True:
            archive = io.BytesIO()
            with tarfile.open(fileobj=archive, mode="w") as tar:
                for key, body in waiting:
                    entry = tarfile.TarInfo(key)
                    entry.size, entry.mtime = len(body), int(time.time())
                    tar.addfile(entry, io.BytesIO(body))
                    if archive.tell() > PART_SIZE:
                        break
                if not archive.tell():
                    return
            unpack = {"snowball-auto-extract": "true"}
            self.s3.put_object(Bucket=bucket, Key="a.tar", Body=archive.getvalue(), Metadata=unpack)

    def listing(self, bucket: str, prefix: str) -> dict[str, int]:
        """The size of each object, leaving out markers and state."""
        pages = self.s3.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=prefix)
        entries = (entry for page in pages for entry in page.get("Contents", []))
        return {entry["Key"]: entry["Size"] for entry in entries if "/_" not in entry["Key"]}

    def expect_objects(self, bucket: str, prefix: str, records: int) -> int:
        """Reads them all to count their records. Returns their stored size."""
        sizes = self.listing(bucket, prefix)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 8)) as pool:
            _expect(sum(pool.map(functools.partial(self._records_in, bucket), sizes)), records)
        return sum(sizes.values())

    def _records_in(self, bucket: str, key: str) -> int:
        body = self.s3.get_object(Bucket=bucket, Key=key)["Body"]
        if key.endswith(".seq"):
            return sum(1 for _ in sequencefile.pairs(body.read()))
        if key.endswith(".gz"):
            body = gzip.GzipFile(fileobj=io.BytesIO(body.read()))
        elif key.endswith(".zst"):
            body = zstandard.ZstdDecompressor().stream_reader(body, read_across_frames=True)
        lines: int = sum(chunk.count(b"\n") for chunk in iter(lambda: body.read(MIB), b""))
        return lines - (".csv" in key)

    @contextmanager
    def topic(self, partitions: int = PARTITIONS) -> Iterator[str]:
        """Topics whose names begin with this one's are deleted with it."""
        name = unique()
        try:
            # Envelopes bring their own timestamps, which retention must not mind.
            new = NewTopic(name, partitions, config={"retention.ms": "-1"})
            self._admin.create_topics([new])[name].result(TIMEOUT)
            self._settle(name, partitions)
            yield name
        finally:
            topics = self._admin.list_topics(timeout=TIMEOUT).topics
            if ours := [each for each in topics if each.startswith(name)]:
                for deletion in self._admin.delete_topics(ours).values():
                    deletion.result(TIMEOUT)

    def expect_records(self, topic: str, records: int, partitions: int = PARTITIONS) -> None:
        """Reads the topic, `read_committed`, to count them."""
        self._settle(topic, partitions)
        with self.bare() as bare:
            where = {"brokers": self.brokers, "topic": topic, "partitions": str(partitions)}
            bare.run({"task": "count", **where})
            _expect(int(bare.answer), records)

    def fill(self, topic: str, file: Path, copies: int, partitions: int = PARTITIONS) -> int:
        """Produces the file's lines, and returns how many records that made."""
        with self.bare() as bare:
            where = {"brokers": self.brokers, "topic": topic, "partitions": str(partitions)}
            bare.run({"task": "produce", "file": str(file), "copies": str(copies), **where})
        self._settle(topic, partitions)
        return int(bare.answer)

    def _settle(self, topic: str, partitions: int) -> None:
        """Waits until each partition has a leader, and no open transaction."""

        latest = OffsetSpec.latest()  # type: ignore[no-untyped-call]

        def ends(level: IsolationLevel) -> dict[int, int]:
            asked = {TopicPartition(topic, each): latest for each in range(partitions)}
            answers = self._admin.list_offsets(asked, isolation_level=level)
            return {place.partition: answer.result().offset for place, answer in answers.items()}

        deadline, trouble = time.monotonic() + TIMEOUT, "a transaction stays open"
        while time.monotonic() < deadline:
            try:
                if ends(IsolationLevel.READ_COMMITTED) == ends(IsolationLevel.READ_UNCOMMITTED):
                    return
            except KafkaException as error:
                # The client would go on asking the leader that it remembers.
                trouble = str(error)
                self._admin.list_topics(topic, timeout=TIMEOUT)
            time.sleep(0.02)
        raise BenchError(f"{topic}: {trouble}")


def _expect(arrived: int, sent: int) -> None:
    if arrived != sent:
        raise BenchError(f"{arrived:,} records arrived, of {sent:,}")


def _with_all_it_holds(request: Any, **_: object) -> None:
    request.headers["x-minio-force-delete"] = "true"


def _gathered(data: Iterable[bytes]) -> Iterator[bytes]:
    part = b""
    for piece in data:
        if len(part) >= PART_SIZE:
            yield part
            part = b""
        part += piece
    yield part
