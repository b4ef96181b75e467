"""A proxy on loopback that lets a trap decide what becomes of a request."""

import select
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import BinaryIO, Protocol, Self

from infra.local import ports
from infra.local.ports import HOST


@dataclass
class Request:
    kind: str
    subject: str
    """What it is about: a transactional id, or a key."""
    sender: str
    """The worker's name."""
    data: bytes = field(repr=False)
    expects_body: bool = True


class Wire(Protocol):
    def read_request(self, stream: BinaryIO) -> Request | None: ...
    def read_reply(self, stream: BinaryIO, request: Request) -> bytes: ...


class Link:
    """A connection to a server, on which one request is answered at a time."""

    def __init__(self, wire: Wire, port: int) -> None:
        self._wire, self._port = wire, port
        self._connect()

    def _connect(self) -> None:
        self._socket = socket.create_connection((HOST, self._port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._stream = self._socket.makefile("rb")

    def send(self, request: Request) -> None:
        # MinIO hangs up after a 412 without saying so, and through us the client cannot see that.
        if select.select([self._socket], [], [], 0)[0]:
            self.__exit__()
            self._connect()
        self._socket.sendall(request.data)

    def receive(self, request: Request) -> bytes:
        return self._wire.read_reply(self._stream, request)

    def ask(self, request: Request) -> bytes:
        self.send(request)
        return self.receive(request)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stream.close()
        self._socket.close()


@dataclass
class Exchange:
    """A request that a trap has caught. Unless the trap returns a reply, the connection ends."""

    request: Request
    client: socket.socket
    server: Link
    server_port: int

    def hang_up(self) -> None:
        with suppress(OSError):
            self.client.shutdown(socket.SHUT_RDWR)


@dataclass(eq=False)
class Trap:
    matches: Callable[[Request], bool]
    spring: Callable[[Exchange], bytes | None]


class Traps:
    """Each springs once. All the proxies share them."""

    def __init__(self) -> None:
        self._set: list[Trap] = []
        self._lock = threading.Lock()

    def set(self, trap: Trap) -> None:
        with self._lock:
            self._set.insert(0, trap)

    def remove(self, trap: Trap) -> bool:
        """False if it has sprung."""
        with self._lock:
            if is_set := trap in self._set:
                self._set.remove(trap)
            return is_set

    def take(self, request: Request) -> Trap | None:
        with self._lock:
            if trap := next((trap for trap in self._set if trap.matches(request)), None):
                self._set.remove(trap)
            return trap


class Proxy:
    def __init__(self, wire: Wire, server_port: int, traps: Traps) -> None:
        self.port = ports.free()
        self._wire, self._server_port, self._traps = wire, server_port, traps
        self._listener = socket.create_server((HOST, self.port))

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client: socket.socket) -> None:
        client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with (
            suppress(OSError, EOFError),
            client,
            client.makefile("rb") as stream,
            Link(self._wire, self._server_port) as server,
        ):
            while request := self._wire.read_request(stream):
                if trap := self._traps.take(request):
                    reply = trap.spring(Exchange(request, client, server, self._server_port))
                else:
                    reply = server.ask(request)
                if reply is None:
                    return
                client.sendall(reply)
