"""Apache Kafka in KRaft mode: the stack's one node, or a private cluster."""

import socket
import struct
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from . import StackError, jvm, ports
from .ports import HOST
from .server import Server

VERSION = "4.1.1"
JARS = (f"org.apache.kafka:kafka_2.13:{VERSION}", "org.slf4j:slf4j-simple:1.7.36")
CLUSTER_ID = "bWlsbHJhY2UtbG9jYWwtMQ"

# The broker shares a few cores with what is being tested.
JAVA_OPTIONS = (
    "-Xms128m",
    "-Xmx1g",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:+ExitOnOutOfMemoryError",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
)
PROPERTIES = {
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "log.dirs": "data",
    "auto.create.topics.enable": "false",  # as on MSK
    "offsets.topic.num.partitions": "3",
    "transaction.state.log.num.partitions": "3",
    "group.initial.rebalance.delay.ms": "0",
    "num.network.threads": "2",
    "num.io.threads": "4",
    "background.threads": "2",
    "log.cleaner.dedupe.buffer.size": str(16 << 20),
    "log.segment.delete.delay.ms": "1000",
}


def classpath() -> str:
    """The broker's jars, which include the Java clients."""
    return jvm.classpath("kafka", *JARS)


class Node(Server):
    """One broker and controller. `address` is its plain-text listener."""

    name = "kafka"

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        controller_port: int | None = None,
        *,
        node_id: int = 1,
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, str] | None = None,
        java_options: Sequence[str] = (),
        format_options: Sequence[str] = (),
    ) -> None:
        """`listeners` adds listeners, as `{name: security protocol}`, on the ports in `self.ports`.

        `properties` beat the defaults, and may be changed until a start. `format_options` go to
        the storage tool (`--add-scram`, say).
        """
        super().__init__(folder, port)
        self.node_id = node_id
        self.properties = dict(properties or {})
        self.ports = {"PLAINTEXT": self.port, "CONTROLLER": controller_port or ports.free()}
        self.ports |= {name: ports.free() for name in listeners or {}}
        self.quorum = [self]
        self._protocols = {"PLAINTEXT": "PLAINTEXT", "CONTROLLER": "PLAINTEXT", **(listeners or {})}
        self._java_options = [*JAVA_OPTIONS, *java_options]
        self._format_options = format_options

    def listeners(self) -> dict[str, int]:
        return {
            "kafka" if name == "PLAINTEXT" else f"kafka-{name.lower()}": port
            for name, port in self.ports.items()
        }

    def prepare(self) -> list[str]:
        settings = PROPERTIES | self._topology() | self.properties
        lines = "".join(f"{name}={value}\n" for name, value in settings.items())
        (self.folder / "server.properties").write_text(lines)
        java = [str(jvm.java()), *self._java_options, "-cp", classpath()]
        if not (self.folder / "data/meta.properties").exists():
            command = [*java, "kafka.tools.StorageTool", "format", "--config", "server.properties"]
            command += ["--cluster-id", CLUSTER_ID, *self._format_options]
            done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
            if done.returncode != 0:
                raise StackError(f"could not format Kafka's storage:\n{done.stdout}{done.stderr}")
        return [*java, "kafka.Kafka", "server.properties"]

    def is_ready(self) -> bool:
        """Asking for the coordinators also creates their topics, so no client waits for that."""
        group, transaction = 0, 1
        return all([self._finds_coordinator(group), self._finds_coordinator(transaction)])

    def _topology(self) -> dict[str, str]:
        replicas = min(len(self.quorum), 3)
        in_sync = max(replicas - 1, 1)
        urls = {name: f"{name}://{HOST}:{port}" for name, port in self.ports.items()}
        return {
            "node.id": str(self.node_id),
            "controller.quorum.voters": ",".join(
                f"{node.node_id}@{HOST}:{node.ports['CONTROLLER']}" for node in self.quorum
            ),
            "listeners": ",".join(urls.values()),
            "advertised.listeners": ",".join(urls.values()),
            "listener.security.protocol.map": ",".join(map(":".join, self._protocols.items())),
            "default.replication.factor": str(replicas),
            "offsets.topic.replication.factor": str(replicas),
            "transaction.state.log.replication.factor": str(replicas),
            "min.insync.replicas": str(in_sync),
            "transaction.state.log.min.isr": str(in_sync),
        }

    def _finds_coordinator(self, key_type: int) -> bool:
        # FindCoordinator (10) version 1: correlation id 0, no client id, the key "x".
        request = struct.pack(">hhihh1sb", 10, 1, 0, -1, 1, b"x", key_type)
        try:
            with socket.create_connection((HOST, self.port), timeout=5) as connection:
                connection.sendall(struct.pack(">i", len(request)) + request)
                with connection.makefile("rb") as reply:
                    (size,) = struct.unpack(">i", reply.read(4))
                    _correlation, _throttle, error = struct.unpack_from(">iih", reply.read(size))
        except (OSError, struct.error):
            return False
        return bool(error == 0)


class Cluster:
    """Private nodes on free ports, as a context manager. The options are those of `Node`."""

    def __init__(
        self,
        folder: Path,
        nodes: int = 1,
        *,
        listeners: Mapping[str, str] | None = None,
        properties: Mapping[str, str] | None = None,
        java_options: Sequence[str] = (),
        format_options: Sequence[str] = (),
    ) -> None:
        self.nodes = [
            Node(
                folder / f"kafka-{node_id}",
                node_id=node_id,
                listeners=listeners,
                properties=properties,
                java_options=java_options,
                format_options=format_options,
            )
            for node_id in range(1, nodes + 1)
        ]
        for node in self.nodes:
            node.quorum = self.nodes

    def brokers(self, listener: str = "PLAINTEXT") -> str:
        return ",".join(f"{HOST}:{node.ports[listener]}" for node in self.nodes)

    def __enter__(self) -> Self:
        try:
            # No node is ready until most of them run.
            for node in self.nodes:
                node.launch()
            for node in self.nodes:
                node.wait()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:
            node.kill()
