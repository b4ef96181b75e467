"""As much of Kafka's protocol and of S3's as it takes to tell requests apart."""

import re
import struct
from typing import BinaryIO

from .proxy import Request


def _exactly(stream: BinaryIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) < size:
        raise EOFError
    return data


class Kafka:
    KINDS = {  # noqa: RUF012
        0: "Produce",
        1: "Fetch",
        2: "ListOffsets",
        22: "InitProducerId",
        24: "AddPartitionsToTxn",
        26: "EndTxn",
    }
    _TRANSACTIONAL_ID = re.compile(rb"millrace[.-]fan[!-~]*?\d")

    def read_request(self, stream: BinaryIO) -> Request | None:
        if not (size := stream.read(4)):
            return None
        frame = _exactly(stream, int.from_bytes(size))
        key, _version, _correlation, length = struct.unpack_from(">hhih", frame)
        sender = frame[10 : 10 + length].decode()
        found = self._TRANSACTIONAL_ID.search(frame, 10 + length, 100 + length)
        subject = found[0].decode() if found else ""
        return Request(self.KINDS.get(key, "other"), subject, sender, size + frame)

    def read_reply(self, stream: BinaryIO, request: Request) -> bytes:
        size = _exactly(stream, 4)
        return size + _exactly(stream, int.from_bytes(size))

    @staticmethod
    def is_commit(request: Request) -> bool:
        """In the versions of EndTxn that librdkafka speaks, the last byte says commit or abort."""
        return request.kind == "EndTxn" and request.data[-1] == 1

    @staticmethod
    def end_txn_error(reply: bytes) -> int:
        return int.from_bytes(reply[12:14], signed=True)


class S3:
    SLOW_DOWN = (
        b"HTTP/1.1 503 Slow Down\r\ncontent-length: 36\r\n\r\n<Error><Code>SlowDown</Code></Error>"
    )

    def read_request(self, stream: BinaryIO) -> Request | None:
        if not (head := self._head(stream)):
            return None
        method, target = head.decode().split()[:2]
        path, _, query = target.partition("?")
        sender = re.search(rb"\bapp/([\w-]+)", head)
        kind = self._kind(method, path, query, is_conditional=b"\r\nif-" in head.lower())
        data = head + self._body(stream, head)
        return Request(kind, path, sender[1].decode() if sender else "", data, method != "HEAD")

    def read_reply(self, stream: BinaryIO, request: Request) -> bytes:
        if not (head := self._head(stream)):
            raise EOFError
        return head + (self._body(stream, head) if request.expects_body else b"")

    @staticmethod
    def status(reply: bytes) -> int:
        return int(reply[9:12])

    @staticmethod
    def _kind(method: str, path: str, query: str, is_conditional: bool) -> str:
        if method == "PUT" and is_conditional:
            return "claim PUT" if "/fan/" in path else "state PUT"
        if "uploadId=" in query:
            return {"PUT": "UploadPart", "POST": "Complete"}.get(method, "other")
        if method == "POST":
            return "Delete" if query.startswith("delete") else "CreateUpload"
        if method == "GET":
            return "List" if "list-type" in query else "GET"
        return "other"

    @staticmethod
    def _head(stream: BinaryIO) -> bytes:
        lines = []
        while line := stream.readline():
            lines.append(line)
            if line == b"\r\n":
                return b"".join(lines)
        return b""

    @staticmethod
    def _body(stream: BinaryIO, head: bytes) -> bytes:
        if length := re.search(rb"(?im)^content-length: *(\d+)", head):
            return _exactly(stream, int(length[1]))
        chunks = []
        while re.search(rb"(?im)^transfer-encoding: *chunked", head):
            line = stream.readline()
            size = int(line or b"0", 16)
            chunks += [line, _exactly(stream, size + 2)]
            if size == 0:
                break
        return b"".join(chunks)
