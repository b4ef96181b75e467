"""Which loopback ports the servers use."""

import errno
import os
import random
import socket
import urllib.request

from . import StackError

HOST = "127.0.0.1"
DEFAULTS = {
    "minio": 19000,
    "kafka": 19092,
    "kafka-controller": 19093,
    "localstack": 14566,
    "moto": 19020,
    "watch": 9000,
}

_handed_out: set[int] = set()


def variable(name: str) -> str:
    return f"STACK_{name.upper().replace('-', '_')}_PORT"


def configured(name: str) -> int:
    text = os.environ.get(variable(name)) or str(DEFAULTS[name])
    if not text.isdecimal() or not 0 < int(text) < 65536:
        raise StackError(f"{variable(name)} must be a port number, not {text!r}")
    return int(text)


def free() -> int:
    """An unused port, below those that outgoing connections could take before it is bound."""
    while True:
        port = random.SystemRandom().randrange(20000, 32000)
        if port not in _handed_out and not _busy(port):
            _handed_out.add(port)
            return port


def require_free(name: str, port: int) -> None:
    if _busy(port):
        other = f", or set {variable(name)} to another port" if name in DEFAULTS else ""
        raise StackError(f"{name} needs port {port}, which is in use: stop what holds it{other}")


def accepts(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def answers(port: int, path: str) -> bool:
    """Whether an HTTP GET succeeds."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with direct.open(f"http://{HOST}:{port}{path}", timeout=5):
            return True
    except OSError:
        return False


def _busy(port: int) -> bool:
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind((HOST, port))
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise StackError(f"cannot listen on {HOST}:{port}: {error.strerror}") from error
            return True
    return False
