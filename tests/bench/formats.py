"""The same events as an object of each format."""

import csv
import functools
import gzip
import io
import json
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import zstandard

from . import sequencefile

EVENTS_PER_DELIVERY = 500
PARTITIONS = 6

_dumps = json.JSONEncoder(separators=(",", ":")).encode


@dataclass(frozen=True)
class Sample:
    """An object whose middle can be repeated, to make one of any size."""

    extension: str
    body: bytes
    size: int
    """The body's bytes before compression."""
    records: int
    head: bytes = b""
    between: bytes = b""
    tail: bytes = b""

    def parts(self, copies: int = 1) -> Iterator[bytes]:
        for copy in range(copies):
            yield self.between if copy else self.head
            yield self.body
        yield self.tail

    def whole(self) -> bytes:
        return b"".join(self.parts())


def sample(name: str, lines: Sequence[bytes]) -> Sample:
    """`name` is a format, and then perhaps `, gzip` or `, zstd`."""
    layout, _, codec = name.partition(", ")
    plain = _plain(layout, lines)
    if not codec:
        return plain
    pack = (
        zstandard.compress if codec == "zstd" else functools.partial(gzip.compress, compresslevel=6)
    )
    head, between, tail = (part and pack(part) for part in (plain.head, plain.between, plain.tail))
    extension = plain.extension + (".zst" if codec == "zstd" else ".gz")
    return Sample(extension, pack(plain.body), plain.size, plain.records, head, between, tail)


def _plain(layout: str, lines: Sequence[bytes]) -> Sample:
    def text(extension: str, body: bytes, *around: bytes) -> Sample:
        return Sample(extension, body, len(body), len(lines), *around)

    match layout:
        case "lines":
            return text(".log", b"\n".join([*lines, b""]))
        case "json":
            return text(".ndjson", b"\n".join([*lines, b""]))
        case "json array":
            return text(".json", b",\n".join(lines), b"[", b",\n", b"]\n")
        case "csv" | "tsv":
            header, _, rows = _table(lines, "," if layout == "csv" else "\t").partition(b"\n")
            return text(f".{layout}", rows, header + b"\n")
        case "cloudtrail":
            records = (b'{"eventVersion":"1.09",' + line[1:] for line in lines)
            return text(".json", b",".join(records), b'{"Records":[', b",", b"]}")
        case "cloudwatch":
            return text("", "".join(_deliveries(lines)).encode())
        case "envelope":
            return text(".jsonl", "".join(_envelopes(lines)).encode())
        case "sequencefile" | "sequencefile by record":
            blocks, sync = layout == "sequencefile", random.Random(lines[0]).randbytes(16)
            pairs = [(json.loads(line)["id"].encode(), line) for line in lines]
            size = sum(len(key) + len(value) for key, value in pairs)
            body = sequencefile.body(pairs, blocks, sync)
            return Sample(".seq", body, size, len(lines), sequencefile.header(blocks, sync))
    raise ValueError(f"{layout} is no format")


def _table(lines: Sequence[bytes], delimiter: str) -> bytes:
    rows = [json.loads(line) for line in lines]
    for row in rows:
        row |= {f"user_{name}": value for name, value in row.pop("user").items()}
        # Every tenth row has a cell that needs quotes.
        if row["shop"] % 10 == 0:
            row["note"] += ', "as agreed"'
    out = io.StringIO()
    writer = csv.DictWriter(out, list(rows[0]), delimiter=delimiter, lineterminator="\n")
    writer.writeheader()
    writer.writerows(rows)
    return out.getvalue().encode()


def _deliveries(lines: Sequence[bytes]) -> Iterator[str]:
    for start in range(0, len(lines), EVENTS_PER_DELIVERY):
        events = [
            {"id": f"{number:056}", "timestamp": 1798761600000 + number, "message": line.decode()}
            for number, line in enumerate(lines[start : start + EVENTS_PER_DELIVERY], start)
        ]
        origin = {"owner": "000000000000", "logGroup": "/shop/web", "logStream": f"web-{start}"}
        yield _dumps({"messageType": "DATA_MESSAGE", **origin, "logEvents": events})


def _envelopes(lines: Sequence[bytes]) -> Iterator[str]:
    for number, line in enumerate(lines):
        event = json.loads(line)
        envelope = {
            "millrace_envelope": 1,
            "topic": "events",
            "partition": number // 1000 % PARTITIONS,
            "offset": number,
            "timestamp": 1798761600000 + number,
            "key": event["user"]["id"],
            "value": line.decode(),
            "headers": [{"name": "trace", "value": event["id"]}],
        }
        yield _dumps(envelope) + "\n"
