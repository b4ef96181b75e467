"""The faults. Each returns whether it struck: one that found nothing to strike is not counted."""

import errno
import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from infra.local.kafka import Cluster, Node
from infra.local.minio import Minio

from . import Failure
from .proxy import Exchange, Request, Trap, Traps
from .wire import S3, Kafka
from .workers import Worker

Fault = Callable[[], bool]
Spring = Callable[[Exchange], bytes | None]

TRAP_SECONDS = 8
HOLD_SECONDS = 15
KAFKA_WRITES = ("EndTxn", "Produce", "InitProducerId", "AddPartitionsToTxn")
S3_WRITES = ("state PUT", "claim PUT", "Complete", "UploadPart", "CreateUpload", "Delete")
READS = ("Fetch", "ListOffsets", "GET", "List")
CRITICAL = (
    "EndTxn",
    "EndTxn",
    "state PUT",
    "state PUT",
    "Produce",
    "claim PUT",
    "Complete",
    "Delete",
)


def await_fencing(cluster: Cluster, dead: Node) -> None:
    """Until the cluster has missed it. One that restarts sooner can tear a transaction."""
    others = ",".join(node.address for node in cluster.nodes if node is not dead)
    admin = AdminClient({"bootstrap.servers": others, "log_level": 0})
    for _ in range(300):
        time.sleep(0.5)
        with suppress(KafkaException):
            if dead.node_id not in admin.list_topics(timeout=5).brokers:
                return
    raise Failure("the cluster did not miss a dead broker")


def await_replicas(cluster: Cluster) -> None:
    admin = AdminClient({"bootstrap.servers": cluster.brokers(), "log_level": 0})
    for _ in range(300):
        time.sleep(1)
        with suppress(KafkaException):
            topics = admin.list_topics(timeout=10).topics.values()
            if all(len(it.isrs) == 3 for topic in topics for it in topic.partitions.values()):
                return
    raise Failure("a broker did not catch up in five minutes")


class Faults:
    def __init__(
        self,
        dice: random.Random,
        traps: Traps,
        workers: Mapping[str, Worker],
        minio: Minio,
        cluster: Cluster,
    ) -> None:
        self.late_answers: Counter[str] = Counter()
        """What the servers said to commit requests that came late."""
        self._dice, self._traps, self._workers = dice, traps, workers
        self._minio, self._cluster = minio, cluster
        self._server_down = threading.Lock()

    def shares(self) -> dict[str, tuple[Fault, float]]:
        """Each fault, and how many of a thousand are to be of its kind."""
        coordinator, other_broker = (partial(self.kill_broker, each) for each in (True, False))
        return {
            "EndTxn delayed until after its retry": (self.late_end_txn, 130),
            "state PUT delayed until after its retry": (self.late_state_put, 130),
            "other write delayed until after its retry": (self.late_write, 90),
            "reply dropped": (self.drop_reply, 166),
            "request dropped": (self.drop_request, 60),
            "reply cut in half": (self.cut_reply, 50),
            "503 SlowDown": (self.slow_down, 40),
            "run killed": (partial(self.at_any_time, self.kill), 60),
            "run killed during a write": (partial(self.during_write, self.kill), 110),
            "run frozen": (partial(self.at_any_time, self.freeze), 40),
            "run frozen during a write": (partial(self.during_write, self.freeze), 70),
            "temporary folder full": (self.fill_disk, 22),
            "MinIO killed": (partial(self.alone, self.kill_minio), 12),
            "broker frozen": (partial(self.alone, self.freeze_broker), 4),
            "coordinator killed during a commit": (partial(self.alone, coordinator), 9),
            "other broker killed during a commit": (partial(self.alone, other_broker), 7),
        }

    def trap(self, matches: Callable[[Request], bool], spring: Spring, wait: float) -> bool:
        """Returns once the trap has done its work, or has waited in vain."""
        done = threading.Event()

        def spring_and_tell(exchange: Exchange) -> bytes | None:
            try:
                return spring(exchange)
            finally:
                done.set()

        trap = Trap(matches, spring_and_tell)
        self._traps.set(trap)
        return done.wait(wait) or (not self._traps.remove(trap) and done.wait())

    def on_any(self, kinds: tuple[str, ...], spring: Spring) -> bool:
        kind = self._dice.choice(kinds)
        return self.trap(lambda request: request.kind == kind, spring, TRAP_SECONDS)

    def drop_request(self) -> bool:
        return self.on_any(KAFKA_WRITES + S3_WRITES + READS, lambda _: None)

    def drop_reply(self) -> bool:
        def spring(exchange: Exchange) -> None:
            exchange.server.ask(exchange.request)

        return self.on_any(CRITICAL + KAFKA_WRITES + S3_WRITES, spring)

    def cut_reply(self) -> bool:
        def spring(exchange: Exchange) -> None:
            reply = exchange.server.ask(exchange.request)
            exchange.client.sendall(reply[: len(reply) // 2])

        return self.on_any(("GET", "GET", "Fetch", "List", "Complete"), spring)

    def slow_down(self) -> bool:
        return self.on_any((*S3_WRITES, "GET", "List"), lambda _: S3.SLOW_DOWN)

    def late_end_txn(self) -> bool:
        """It lands among the next transaction's records. If it took, it would commit them without
        their cursor."""
        reply = self.delay(Kafka.is_commit, until=("EndTxn", "Produce"))
        if reply:
            error = Kafka.end_txn_error(reply)
            answer = {0: "accepted", 47: "fenced", 90: "fenced"}.get(error, f"error {error}")
            self.late_answers[f"EndTxn {answer}"] += 1
        return bool(reply)

    def late_state_put(self) -> bool:
        """It lands after its retry, or after one or two newer states."""
        until = ("state PUT",) * self._dice.randint(1, 3)
        reply = self.delay(lambda request: request.kind == "state PUT", until)
        if reply:
            self.late_answers[f"state PUT {S3.status(reply)}"] += 1
        return bool(reply)

    def late_write(self) -> bool:
        kind = self._dice.choice(
            [*KAFKA_WRITES[1:], "claim PUT", "Complete", "UploadPart", "Delete"]
        )
        return bool(self.delay(lambda request: request.kind == kind, until=(kind,)))

    def delay(self, matches: Callable[[Request], bool], until: tuple[str, ...]) -> bytes | None:
        """Holds a request and hangs up on its sender. Delivers it once requests of the kinds in
        `until` have been answered, on its subject. Returns the reply, if the retry came first."""
        replies = []

        def hold(held: Exchange) -> None:
            steps, subject, passed = list(until), held.request.subject, threading.Event()
            delivered = threading.Event()

            def let_pass(exchange: Exchange) -> bytes:
                try:
                    reply = exchange.server.ask(exchange.request)
                    steps.pop(0)
                finally:
                    if steps:
                        self._traps.set(watch)
                if not steps:
                    passed.set()
                    delivered.wait(HOLD_SECONDS)
                return reply

            watch = Trap(lambda it: [it.kind] == steps[:1] and it.subject == subject, let_pass)
            self._traps.set(watch)
            held.hang_up()
            passed.wait(HOLD_SECONDS)
            self._traps.remove(watch)
            try:
                reply = held.server.ask(held.request)
                if len(steps) < len(until):
                    replies.append(reply)
            finally:
                delivered.set()

        self.trap(matches, hold, TRAP_SECONDS)
        return replies[0] if replies else None

    def at_any_time(self, strike: Callable[[Worker], bool]) -> bool:
        return strike(self._dice.choice(list(self._workers.values())))

    def during_write(self, strike: Callable[[Worker], bool]) -> bool:
        struck = []

        def spring(exchange: Exchange) -> bytes:
            exchange.server.send(exchange.request)
            struck.append(strike(self._workers[exchange.request.sender]))
            return exchange.server.receive(exchange.request)

        return self.on_any(CRITICAL, spring) and any(struck)

    def kill(self, worker: Worker) -> bool:
        if process := worker.running():
            process.kill()
        return process is not None

    def freeze(self, worker: Worker) -> bool:
        """For longer than `--takeover`, so that it wakes to find its work taken."""
        if process := worker.running():
            process.send_signal(signal.SIGSTOP)
            time.sleep(self._dice.uniform(2, 6))
            process.send_signal(signal.SIGCONT)
        return process is not None

    def fill_disk(self) -> bool:
        worker = self._dice.choice([each for each in self._workers.values() if each.has_own_disk])
        if not (process := worker.running()):
            return False
        # Until the run has mounted its disk, this is a folder of the machine's own.
        with suppress(FileNotFoundError, ProcessLookupError, PermissionError):
            ballast = worker.disk(process) / "ballast"
            if ballast.parent.stat().st_dev == worker.log.stat().st_dev:
                return False
            try:
                ballast.write_bytes(bytes(32 << 20))
            except OSError as error:
                if error.errno != errno.ENOSPC:
                    raise
                time.sleep(self._dice.uniform(2, 6))
                with suppress(OSError):
                    ballast.unlink()
                return True
        return False

    def alone(self, fault: Fault) -> bool:
        """One server is down at a time."""
        if not self._server_down.acquire(blocking=False):
            return False
        try:
            return fault()
        finally:
            self._server_down.release()

    def kill_minio(self) -> bool:
        self._minio.kill()
        self._minio.start()
        return True

    def freeze_broker(self) -> bool:
        """For longer than its session, so that it wakes believing that it still leads."""
        process = self._dice.choice(self._cluster.nodes).process
        process.signal(signal.SIGSTOP)
        time.sleep(10)
        process.signal(signal.SIGCONT)
        await_replicas(self._cluster)
        return True

    def kill_broker(self, coordinator: bool) -> bool:
        """A commit goes to the coordinator of its transaction."""
        nodes, victims = self._cluster.nodes, []

        def spring(exchange: Exchange) -> bytes:
            is_chosen = [(n.ports["PROXIED"] == exchange.server_port) == coordinator for n in nodes]
            victim = self._dice.choices(nodes, is_chosen)[0]
            victims.append(victim)
            exchange.server.send(exchange.request)
            time.sleep(self._dice.uniform(0, 0.01))
            victim.kill()
            return exchange.server.receive(exchange.request)

        if struck := self.trap(Kafka.is_commit, spring, TRAP_SECONDS):
            await_fencing(self._cluster, victims[0])
            victims[0].start()
            await_replicas(self._cluster)
        return struck
