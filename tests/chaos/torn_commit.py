"""Kafka alone, with no millrace: a coordinator that restarts too soon tears a transaction.

It comes back as the leader that it was, and acts on a decision to commit that no replica has. The
next leader then aborts the transaction on the partitions that the first has not reached.
"""

import signal
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic  # type: ignore[attr-defined]

from infra.local.kafka import Cluster

from . import Failure
from .faults import await_fencing

TOPIC = "torn"
TIMEOUT = 90
BROKER = {"transaction.state.log.num.partitions": "1", "broker.session.timeout.ms": "18000"}


def run(folder: Path) -> None:
    at_once, fenced = (committed(folder / str(wait), wait) for wait in (False, True))
    print(f"Of 3 partitions, {at_once} committed when the coordinator restarted at once,")
    print(f"and {fenced} when it restarted once the cluster had missed it.")
    if fenced not in (0, 3):
        raise Failure("waiting does not keep the transaction whole")


def committed(folder: Path, wait: bool) -> int:
    """On how many partitions a transaction commits, if its coordinator dies as it decides."""
    with Cluster(folder, nodes=3, properties=BROKER) as cluster:
        client: dict[str, Any] = {"bootstrap.servers": cluster.brokers(), "log_level": 0}
        admin = AdminClient(client)
        replicas = [[1, 2, 3], [2, 3, 1], [3, 1, 2]]
        admin.create_topics([NewTopic(TOPIC, 3, replica_assignment=replicas)])[TOPIC].result()
        states = admin.list_topics(timeout=TIMEOUT).topics["__transaction_state"]
        coordinator = cluster.nodes[states.partitions[0].leader - 1]
        others = [node.process for node in cluster.nodes if node is not coordinator]

        producer = Producer(client | {"transactional.id": "t"})
        producer.init_transactions(TIMEOUT)
        producer.begin_transaction()
        for partition in range(3):
            producer.produce(TOPIC, "x", partition=partition)
        producer.flush(TIMEOUT)
        for other in others:
            other.signal(signal.SIGSTOP)
        # Until the fetches that they have left waiting are answered.
        time.sleep(0.7)
        with suppress(KafkaException):
            producer.commit_transaction(0.3)
        coordinator.kill()
        del producer
        for other in others:
            other.signal(signal.SIGCONT)
        if wait:
            await_fencing(cluster, coordinator)
        coordinator.start()

        Producer(client | {"transactional.id": "t"}).init_transactions(TIMEOUT)
        with closing(Consumer(client | {"group.id": "t"})) as consumer:
            consumer.assign([TopicPartition(TOPIC, partition, 0) for partition in range(3)])
            return len(consumer.consume(3, timeout=8))
