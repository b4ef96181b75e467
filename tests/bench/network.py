"""What stands between a job and MinIO: Lambda's network, or a listing too long to store."""

import re
import socket
import socketserver
import threading
import time
from collections import Counter
from contextlib import suppress
from typing import Self
from urllib.parse import parse_qs, urlsplit

from infra.local.ports import HOST

from . import MB

LATENCY = 0.020
BANDWIDTH = 78 * MB
"""For both directions together."""
BURST = 0.02
"""Seconds of bandwidth that an idle link saves up, which makes up for late wake-ups."""
REQUEST = re.compile(rb"(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1\.1\r\n")


class Relay(socketserver.ThreadingTCPServer):
    """Passes bytes on unchanged. No S3 client pipelines, so a request begins a read."""

    daemon_threads = True
    request_queue_size = 512

    def __init__(self, endpoint: str) -> None:
        super().__init__((HOST, 0), _Connection)
        self.upstream = HOST, urlsplit(endpoint).port or 80
        self.env = {"AWS_ENDPOINT_URL": f"http://{HOST}:{self.server_address[1]}"}

    def answer(self, method: str, target: str) -> bytes | None:
        """Sees each request first, and may reply in the server's place."""
        return None

    def carry(self, size: int) -> None:
        """Sees each read, in either direction."""

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()


class _Connection(socketserver.BaseRequestHandler):
    server: Relay

    def handle(self) -> None:
        with socket.create_connection(self.server.upstream) as upstream:
            for end in upstream, self.request:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            replies = threading.Thread(
                target=self._pump, args=[upstream, self.request], daemon=True
            )
            replies.start()
            self._pump(self.request, upstream)
            replies.join()

    def _pump(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(256 << 10):
                request = REQUEST.match(data) if source is self.request else None
                if request and (reply := self.server.answer(*map(bytes.decode, request.groups()))):
                    source.sendall(reply)
                else:
                    self.server.carry(len(data))
                    sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


class LambdaNetwork(Relay):
    """Delays each request, caps the rate, and counts requests by their price."""

    def __init__(self, endpoint: str) -> None:
        super().__init__(endpoint)
        self._lock = threading.Lock()
        self._busy_until = 0.0
        self._requests: Counter[str] = Counter()

    def answer(self, method: str, target: str) -> None:
        costly = method in ("PUT", "POST") or "list-type=" in target
        # Deleting is free, also in batches.
        if method != "DELETE" and "?delete" not in target:
            with self._lock:
                self._requests["write" if costly else "read"] += 1
        time.sleep(LATENCY)

    def carry(self, size: int) -> None:
        with self._lock:
            now = time.monotonic()
            self._busy_until = max(self._busy_until, now - BURST) + size / BANDWIDTH
            wait = self._busy_until - now
        if wait > 0:
            time.sleep(wait)

    def take_counts(self) -> tuple[int, int]:
        """The reads and the writes since the last call."""
        with self._lock:
            return self._requests.pop("read", 0), self._requests.pop("write", 0)


class LongListing(Relay):
    """Lists `count` objects under `in/` that are not there."""

    PAGE = 1000

    def __init__(self, endpoint: str, count: int) -> None:
        super().__init__(endpoint)
        self._count = count
        self.listed = 0

    def answer(self, method: str, target: str) -> bytes | None:
        query = {name: values[0] for name, values in parse_qs(urlsplit(target).query).items()}
        if "list-type" not in query or query.get("prefix") != "in/":
            return None
        after = re.search(r"\d+", query.get("continuation-token") or query.get("start-after", ""))
        start = int(after[0]) + 1 if after else 0
        end = min(start + self.PAGE, self._count)
        self.listed = max(self.listed, end)
        now = time.strftime("%Y-%m-%dT%H:%M:%S.000Z", time.gmtime())
        entries = "".join(
            f"<Contents><Key>in/{number:09}.log</Key><LastModified>{now}</LastModified>"
            f"<ETag>&quot;{number:032x}&quot;</ETag><Size>4000</Size></Contents>"
            for number in range(start, end)
        )
        token = f"<NextContinuationToken>{end - 1}</NextContinuationToken>"
        more = f"<IsTruncated>true</IsTruncated>{token}"
        last = "<IsTruncated>false</IsTruncated>"
        body = (
            f"<ListBucketResult>{more if end < self._count else last}{entries}</ListBucketResult>"
        )
        return f"HTTP/1.1 200 OK\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
