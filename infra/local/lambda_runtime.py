"""Lambda's runtime API on loopback: runs one function binary, with a real deadline."""

import json
import queue
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Mapping
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

from .environment import REGION
from .ports import HOST


@dataclass(frozen=True)
class Invocation:
    payload: Any
    """What the function returned or, if it `failed`, `errorType` and `errorMessage`."""
    failed: bool
    seconds: float
    log: str

    @property
    def timed_out(self) -> bool:
        return self.failed and self.payload.get("errorType") == "Sandbox.Timedout"


def function_variables(name: str, runtime_api: str) -> dict[str, str]:
    return {
        "AWS_LAMBDA_RUNTIME_API": runtime_api,
        "AWS_LAMBDA_FUNCTION_NAME": name,
        "AWS_LAMBDA_FUNCTION_VERSION": "$LATEST",
        "AWS_LAMBDA_FUNCTION_MEMORY_SIZE": "1024",
    }


class Function:
    """One execution environment, as a context manager. `env` is the binary's whole environment.

    As on Lambda, the process starts with the first invocation, stays warm for the next, is killed
    at the deadline, and is replaced once it has ended.
    """

    def __init__(self, binary: Path, env: Mapping[str, str]) -> None:
        self._binary = binary
        self._env = env
        self._sandbox: _Sandbox | None = None

    @property
    def pid(self) -> int | None:
        return self._sandbox.process.pid if self._sandbox else None

    def invoke(self, event: Any, timeout: float = 60) -> Invocation:
        if self._sandbox is None or self._sandbox.process.poll() is not None:
            self.close()
            self._sandbox = _Sandbox(self._binary, self._env)
        sandbox = self._sandbox
        started = time.monotonic()
        sandbox.events.put(_Event(json.dumps(event).encode(), time.time() + timeout))
        payload, failed = sandbox.outcome(started + timeout)
        return Invocation(payload, failed, time.monotonic() - started, sandbox.new_output())

    def close(self) -> None:
        if self._sandbox:
            self._sandbox.close()
            self._sandbox = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


@dataclass(frozen=True)
class _Event:
    body: bytes
    deadline: float
    id: str = field(default_factory=lambda: str(uuid.uuid4()))


class _Sandbox(ThreadingHTTPServer):
    """A process with an API of its own, so that a dead one's request can take no later event."""

    def __init__(self, binary: Path, env: Mapping[str, str]) -> None:
        super().__init__((HOST, 0), _Handler)
        self.arn = f"arn:aws:lambda:{REGION}:000000000000:function:{binary.name}"
        self.events: queue.Queue[_Event | None] = queue.Queue()
        self.replies: queue.Queue[tuple[Any, bool]] = queue.Queue()
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self._shown = 0
        self.process = subprocess.Popen(
            [binary],
            env=function_variables(binary.name, f"{HOST}:{self.server_port}") | dict(env),
            stdin=subprocess.DEVNULL,
            stdout=self._log,
            stderr=self._log,
        )
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def handle_error(self, *_: object) -> None:
        """A process that is killed resets its connection, which is no news."""
        if not isinstance(sys.exception(), ConnectionError):
            raise

    def outcome(self, deadline: float) -> tuple[Any, bool]:
        while (left := deadline - time.monotonic()) > 0:
            status = self.process.poll()
            try:
                return self.replies.get(timeout=min(left, 0.05))
            except queue.Empty:
                if status is not None:
                    message = f"Runtime exited with status {status}"
                    return {"errorType": "Runtime.ExitError", "errorMessage": message}, True
        self._kill()
        return {"errorType": "Sandbox.Timedout", "errorMessage": "Task timed out"}, True

    def new_output(self) -> str:
        self._log.seek(self._shown)
        output = self._log.read()
        self._shown += len(output)
        return output.decode(errors="replace")

    def close(self) -> None:
        self._kill()
        self.events.put(None)
        self.shutdown()
        self.server_close()
        self._log.close()

    def _kill(self) -> None:
        self.process.kill()
        self.process.wait()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Sandbox

    def do_GET(self) -> None:
        """`/runtime/invocation/next`"""
        event = self.server.events.get()
        if event is None:
            self.close_connection = True
            return
        headers = {
            "Lambda-Runtime-Aws-Request-Id": event.id,
            "Lambda-Runtime-Deadline-Ms": str(int(event.deadline * 1000)),
            "Lambda-Runtime-Invoked-Function-Arn": self.server.arn,
        }
        self._reply(200, event.body, headers)

    def do_POST(self) -> None:
        """`/runtime/invocation/<id>/response`, `.../error` and `/runtime/init/error`"""
        body = self.rfile.read(int(self.headers["Content-Length"]))
        self._reply(202, b'{"status":"OK"}', {})
        self.server.replies.put((json.loads(body), self.path.endswith("/error")))

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are not worth showing."""

    def _reply(self, status: int, body: bytes, headers: Mapping[str, str]) -> None:
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
