"""The servers that all clones share."""

import os
import shutil
from pathlib import Path

from . import StackError, cache, ports, say
from .emulators import LocalStack, Moto
from .kafka import Node
from .minio import Minio
from .process import Process
from .server import Server


def minio() -> Minio:
    return Minio(*_place("minio"))


def kafka() -> Node:
    return Node(*_place("kafka"), ports.configured("kafka-controller"))


def localstack() -> LocalStack:
    return LocalStack(*_place("localstack"))


def moto() -> Moto:
    return Moto(*_place("moto"))


SERVERS = {"minio": minio, "kafka": kafka, "localstack": localstack, "moto": moto}


def up(*names: str) -> None:
    """Starts those that are not running (by default Kafka and MinIO), and waits for all."""
    if unknown := set(names) - SERVERS.keys():
        raise StackError(f"no server is named {min(unknown)}: choose from {', '.join(SERVERS)}")
    servers: list[Server] = [SERVERS[name]() for name in names or ("kafka", "minio")]
    for server in servers:
        server.launch()
    for server in servers:
        server.wait()


def variables() -> dict[str, str]:
    return {"AWS_ENDPOINT_URL": minio().endpoint, "MILLRACE_BROKERS": kafka().address}


def down(delete_data: bool = False) -> None:
    """Stops each server that was started, on whichever port."""
    for name in SERVERS:
        for lock in sorted(_servers_folder().glob(f"{name}-*/{name}.lock")):
            with cache.lock(lock):
                process = Process(lock.parent)
                if process.pid:
                    say(f"Stopping {lock.parent.name}")
                process.stop()
                if delete_data and (lock.parent / "data").exists():
                    shutil.rmtree(lock.parent / "data")


def _servers_folder() -> Path:
    return Path(os.environ.get("STACK_SERVERS") or cache.root() / "servers").expanduser()


def _place(name: str) -> tuple[Path, int]:
    port = ports.configured(name)
    return _servers_folder() / f"{name}-{port}", port
