"""Writing and reading topics with a client that is not millrace's."""

import json
import time
from contextlib import closing, contextmanager
from dataclasses import dataclass, field

from confluent_kafka import (
    OFFSET_BEGINNING,
    Consumer,
    ConsumerGroupTopicPartitions,
    IsolationLevel,
    KafkaError,
    KafkaException,
    Producer,
    TopicPartition,
)
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic, OffsetSpec

from . import as_bytes, eventually, unique

TIMEOUT = 60


@dataclass
class Record:
    value: bytes | str | None
    key: bytes | str | None = None
    headers: list = field(default_factory=list)
    timestamp: int | None = None
    """Epoch milliseconds."""
    partition: int | None = None
    offset: int | None = None

    def json(self):
        return json.loads(self.value)


class Kafka:
    """`settings` are librdkafka properties for every client."""

    def __init__(self, brokers, settings=None):
        self.brokers = brokers
        self._settings = {"bootstrap.servers": brokers, "log_level": 3, **(settings or {})}
        self.admin = AdminClient(self._settings)

    def topics(self):
        return set(self.admin.list_topics(timeout=TIMEOUT).topics)

    def partitions(self, topic):
        found = self.admin.list_topics(topic, timeout=TIMEOUT).topics[topic]
        assert found.error is None, f"{topic}: {found.error}"
        return sorted(found.partitions)

    def create(self, topic, partitions=1, config=None):
        """Returns once each partition's leader answers."""
        new = NewTopic(topic, partitions, config=config or {})
        self.admin.create_topics([new])[topic].result(TIMEOUT)
        eventually(lambda: self._is_served(topic, partitions), f"the leaders of {topic}")
        return topic

    def grow(self, topic, partitions):
        self.admin.create_partitions([NewPartitions(topic, partitions)])[topic].result(TIMEOUT)
        eventually(lambda: self._is_served(topic, partitions), f"the leaders of {topic}")

    def group_offsets(self, group, topic):
        """The sum of the group's offsets on the topic."""
        asked = [ConsumerGroupTopicPartitions(group)]
        found = self.admin.list_consumer_group_offsets(asked)[group].result(TIMEOUT)
        return sum(each.offset for each in found.topic_partitions if each.topic == topic)

    def delete(self, *topics):
        if topics:
            for deletion in self.admin.delete_topics(list(topics)).values():
                deletion.result(TIMEOUT)
            eventually(lambda: self.topics().isdisjoint(topics), f"{topics} to go")

    def produce(self, topic, records, partition=None):
        """Writes `records`: bytes, text or `Record`s. Creates a missing topic, of one partition."""
        self._writer({"enable.idempotence": True}).produce(topic, records, partition)

    @contextmanager
    def transaction(self, commit=True):
        """Yields something with `produce`. The transaction is open until the block ends."""
        writer = self._writer({"transactional.id": unique(), "retry.backoff.ms": 10})
        writer.producer.init_transactions(TIMEOUT)
        writer.producer.begin_transaction()
        end = writer.producer.abort_transaction
        try:
            yield writer
            if commit:
                end = writer.producer.commit_transaction
        finally:
            end(TIMEOUT)
        for topic in writer.topics:
            self._settle(topic, 1.0)

    def read(self, topic, isolation="read_committed", settle=1.0):
        """All records up to the topic's end, by partition and then offset.

        A commit returns just before its records become visible, so this gives open transactions
        `settle` seconds to end.
        """
        partitions = self.partitions(topic)
        settings = {
            "group.id": unique(),
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "isolation.level": isolation,
            "fetch.wait.max.ms": 10,
            "fetch.queue.backoff.ms": 10,
        }
        if isolation == "read_committed":
            self._settle(topic, settle)
        with closing(Consumer(self._settings | settings)) as consumer:
            consumer.list_topics(topic, timeout=TIMEOUT)
            consumer.assign([TopicPartition(topic, each, OFFSET_BEGINNING) for each in partitions])
            records = list(_until_end(consumer, set(partitions)))
        return sorted(records, key=lambda record: record.partition)

    def values(self, topic):
        return [record.value for record in self.read(topic)]

    def ends(self, topic, partitions=None, committed=True):
        """`{partition: end offset}`; if `committed`, short of any open transaction."""
        asked = {
            TopicPartition(topic, each): OffsetSpec.latest()
            for each in partitions or self.partitions(topic)
        }
        level = IsolationLevel.READ_COMMITTED if committed else IsolationLevel.READ_UNCOMMITTED

        def ask():
            answers = self.admin.list_offsets(asked, isolation_level=level, request_timeout=TIMEOUT)
            try:
                return {at.partition: answer.result().offset for at, answer in answers.items()}
            except KafkaException:
                # A topic shows a moment before its leaders answer.
                self.admin.list_topics(topic, timeout=TIMEOUT)
                return None

        return eventually(ask, f"the leaders of {topic}")

    def _is_served(self, topic, partitions):
        return topic in self.topics() and self.ends(topic, range(partitions))

    def _settle(self, topic, seconds):
        written = self.ends(topic, committed=False)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            stable = self.ends(topic, list(written))
            if all(stable[partition] >= end for partition, end in written.items()):
                return
            time.sleep(0.02)

    def _writer(self, settings):
        return _Writer(
            self, Producer(self._settings | {"partitioner": "murmur2_random"} | settings)
        )


class _Writer:
    def __init__(self, kafka, producer):
        self._kafka = kafka
        self.producer = producer
        self.topics = set()

    def produce(self, topic, records, partition=None):
        if topic not in self._kafka.topics():
            self._kafka.create(topic)
        self.topics.add(topic)
        # Spares the client its one-second wait before it looks a new topic up.
        self.producer.list_topics(topic, timeout=TIMEOUT)
        failures = []

        def delivered(error, _message):
            if error:
                failures.append(error)

        for each in records:
            record = each if isinstance(each, Record) else Record(each)
            chosen = partition if record.partition is None else record.partition
            while True:
                try:
                    self.producer.produce(
                        topic,
                        as_bytes(record.value),
                        as_bytes(record.key),
                        partition=-1 if chosen is None else chosen,
                        timestamp=record.timestamp or 0,
                        headers=record.headers,
                        on_delivery=delivered,
                    )
                    break
                except BufferError:
                    self.producer.poll(0.05)
        assert self.producer.flush(TIMEOUT) == 0, f"records for {topic} were not delivered"
        assert not failures, failures[0]


def _until_end(consumer, waiting):
    deadline = time.monotonic() + TIMEOUT
    while waiting:
        assert time.monotonic() < deadline, f"partitions {waiting} never reached their end"
        for message in consumer.consume(10_000, 0.02):
            deadline = time.monotonic() + TIMEOUT
            if not (error := message.error()):
                yield Record(
                    message.value(),
                    message.key(),
                    message.headers() or [],
                    message.timestamp()[1],
                    message.partition(),
                    message.offset(),
                )
            elif error.code() == KafkaError._PARTITION_EOF:
                waiting.discard(message.partition())
            else:
                raise KafkaException(error)
