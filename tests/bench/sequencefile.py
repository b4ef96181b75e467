"""Hadoop SequenceFiles of Text pairs with the default codec, to make inputs and count outputs."""

import io
import struct
import zlib
from collections.abc import Iterator, Sequence

TEXT = b"org.apache.hadoop.io.Text"
CODEC = b"org.apache.hadoop.io.compress.DefaultCodec"
SYNC_ESCAPE = b"\xff" * 4
BLOCK_RECORDS = 3000
"""About Hadoop's block of 1 MB."""
SYNC_RECORDS = 400
"""About Hadoop's 100 KB between the markers of a record-compressed file."""

Pair = tuple[bytes, bytes]


def _vint(number: int) -> bytes:
    if number < 128:
        return bytes([number])
    size = (number.bit_length() + 7) // 8
    return bytes([144 - size]) + number.to_bytes(size)


def _sized(data: bytes) -> bytes:
    return _vint(len(data)) + data


def header(blocks: bool, sync: bytes) -> bytes:
    return b"SEQ\x06" + _sized(TEXT) * 2 + bytes([1, blocks]) + _sized(CODEC) + bytes(4) + sync


def body(pairs: Sequence[Pair], blocks: bool, sync: bytes) -> bytes:
    out = bytearray()
    step = BLOCK_RECORDS if blocks else SYNC_RECORDS
    for start in range(0, len(pairs), step):
        keys = [_sized(key) for key, _ in pairs[start : start + step]]
        values = [_sized(value) for _, value in pairs[start : start + step]]
        out += SYNC_ESCAPE + sync
        if blocks:
            out += _vint(len(keys))
            for column in keys, values:
                out += _sized(zlib.compress(b"".join(_vint(len(each)) for each in column)))
                out += _sized(zlib.compress(b"".join(column)))
        else:
            for key, value in zip(keys, map(zlib.compress, values), strict=True):
                out += struct.pack(">ii", len(key) + len(value), len(key)) + key + value
    return bytes(out)


def _read_vint(stream: io.BytesIO) -> int:
    first = stream.read(1)[0]
    return first if first < 128 else int.from_bytes(stream.read(144 - first))


def _read_sized(stream: io.BytesIO) -> bytes:
    return stream.read(_read_vint(stream))


def _read_column(stream: io.BytesIO, count: int) -> list[bytes]:
    # Text carries its own length, so the column of lengths is not needed.
    _read_sized(stream)
    column = io.BytesIO(zlib.decompress(_read_sized(stream)))
    return [_read_sized(column) for _ in range(count)]


def pairs(data: bytes) -> Iterator[Pair]:
    stream = io.BytesIO(data)
    blocks = data.startswith(header(True, b""))
    stream.seek(len(header(blocks, b"")))
    sync = stream.read(16)
    while length := stream.read(4):
        if length != SYNC_ESCAPE:
            key_length = int.from_bytes(stream.read(4))
            key = stream.read(key_length)
            value = zlib.decompress(stream.read(int.from_bytes(length) - key_length))
            yield _read_sized(io.BytesIO(key)), _read_sized(io.BytesIO(value))
        elif stream.read(16) != sync:
            raise ValueError("a sync marker is not the header's")
        elif blocks:
            count = _read_vint(stream)
            yield from zip(_read_column(stream, count), _read_column(stream, count), strict=True)
