"""A loopback proxy that stops a run at a chosen request to the store."""

import re
import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Gate:
    """Holds each request whose first line matches `pattern`, until `open`. A context manager.

    Those still held when the block ends never reach the store.
    """

    def __init__(self, endpoint, pattern):
        url = urlsplit(endpoint)
        self._store = (url.hostname, url.port)
        self._pattern = re.compile(pattern.encode())
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._reached, self._decided = threading.Event(), threading.Event()
        self._is_open = False
        self.env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{self._listener.getsockname()[1]}"}

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._decided.set()
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def wait(self):
        assert self._reached.wait(60), f"no request matched {self._pattern.pattern}"

    def open(self):
        self._is_open = True
        self._decided.set()

    def _accept(self):
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                store = socket.create_connection(self._store)
                for ends in [(client, store), (store, client)]:
                    threading.Thread(target=self._copy, args=ends, daemon=True).start()

    def _copy(self, source, sink):
        with source, suppress(OSError):
            while (data := source.recv(65536)) and self._passes(data):
                sink.sendall(data)
            sink.shutdown(socket.SHUT_RDWR)

    def _passes(self, data):
        if not self._pattern.match(data):
            return True
        self._reached.set()
        self._decided.wait()
        return self._is_open
