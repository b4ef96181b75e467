"""What S3, Kafka and Lambda are documented to do, and the local servers never do by themselves."""

from contextlib import ExitStack

import pytest

from infra.local.kafka import Cluster
from support import events, eventually
from support.fanning import numbered, text
from support.kafka import Kafka
from tests.chaos import wire
from tests.chaos.faults import await_fencing, await_replicas
from tests.chaos.proxy import Proxy, Trap, Traps

QUICK_FAILOVER = {"broker.heartbeat.interval.ms": "500", "broker.session.timeout.ms": "2000"}


def http(status, body):
    return f"HTTP/1.1 {status} X\r\ncontent-length: {len(body)}\r\n\r\n{body}".encode()


@pytest.fixture
def answering(minio):
    """Gives the variables of a store that answers the first requests of one kind with `reply`."""
    with ExitStack() as stack:

        def start(kind, reply, times=1):
            traps = Traps()
            for _ in range(times):
                traps.set(Trap(lambda request: request.kind == kind, lambda _: reply))
            proxy = stack.enter_context(Proxy(wire.S3(), minio.port, traps))
            return {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}"}

        yield start


@pytest.mark.parametrize(
    ("status", "code"),
    [(400, "KMS.ThrottlingException"), (403, "RequestTimeTooSkewed"), (408, "Timeout")],
)
def test_a_refusal_that_passes_is_tried_again(
    answering, millrace, bucket, kafka, topic, status, code
):
    store = answering("claim PUT", http(status, f"<Error><Code>{code}</Code></Error>"))
    millrace("split", bucket.put("a.log", "a\n"), "--topic", topic)
    millrace("fan", "--topic", topic, env=store)
    assert kafka.values(topic) == [b"a"]


def test_a_burst_of_throttling_is_outlasted(minio, millrace, bucket):
    """Each file is refused three times, which is more in all than the SDK's default quota."""
    traps = Traps()
    for number in range(60):
        key = f"in/{number:02}.log"
        bucket.put(key, f"{number}\n")

        def is_its(request, key=key):
            return request.kind == "GET" and request.subject.endswith(key)

        for _ in range(3):
            traps.set(Trap(is_its, lambda _: wire.S3.SLOW_DOWN))
    with Proxy(wire.S3(), minio.port, traps) as proxy:
        store = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{proxy.port}"}
        millrace(
            "bundle", bucket.url("in/"), "--to", bucket.url("out/"), "--no-manifest", env=store
        )
    assert bucket.lines("out/") == [b"%d" % number for number in range(60)]


def test_part_of_a_listing_is_not_taken_for_all(answering, millrace, bucket, topic):
    page = "<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"
    store = answering("List", http(200, page), times=2)
    assert (
        "a part" in millrace("fan", bucket.url("in/"), "--topic", topic, env=store, status=1).stderr
    )


def test_a_directory_bucket_is_not_listed(millrace, bucket):
    source = "s3://fast--use1-az4--x-s3/in/"
    arguments = ("bundle", source, "--to", bucket.url("out/"), "--state", bucket.url("state/"))
    assert "directory bucket" in millrace(*arguments, status=2).stderr


def test_a_larger_message_size_can_be_set(millrace, bucket, kafka, topic):
    millrace("fan", bucket.put("a.log", "a\n"), "--topic", topic, "-X", "message.max.bytes=8000000")
    assert kafka.values(topic) == [b"a"]


def test_a_batch_that_rots_on_the_broker_is_not_archived(millrace, bucket, tmp_path):
    with Cluster(tmp_path) as cluster:
        Kafka(cluster.brokers()).produce("rot", ["sound record"])
        with next(tmp_path.glob("kafka-1/data/rot-0/*.log")).open("r+b") as segment:
            segment.seek(segment.read().index(b"sound"))
            segment.write(b"round")
        arguments = ("roll", "--topic", "rot", "--to", bucket.url("out/"))
        assert "CRC" in millrace(*arguments, "--brokers", cluster.brokers(), status=1).stderr
    assert bucket.lines("out/") == []


def test_a_notification_is_acknowledged_only_once_delivered(
    functions, bucket, kafka, new_topic, slow_store
):
    topic, lines = new_topic(1), numbered(12_000, 4_000)
    bucket.put("big.log", text(lines))
    slow = {**slow_store, "MILLRACE_FAN_TAKEOVER": "1s"}
    function = functions.start("fan", {"MILLRACE_FAN_TOPIC": topic, **slow})
    event = events.sqs(bucket.notification("big.log"))
    assert function.invoke(event, 4).failed
    assert any(not function.invoke(event, 4).failed for _ in range(50))
    assert kafka.values(topic) == lines


def test_a_run_outlives_an_outage_of_its_groups_coordinator(millrace, bucket, tmp_path):
    """librdkafka can use freed memory if it times such a request out, so we must not let it."""
    lone_coordinator = {
        "offsets.topic.num.partitions": "1",
        "offsets.topic.replication.factor": "1",
        "min.insync.replicas": "1",
    }
    with Cluster(tmp_path, nodes=3, properties=QUICK_FAILOVER | lone_coordinator) as cluster:
        kafka = Kafka(cluster.brokers())
        kafka.create("t")
        kafka.produce("t", ["before"])
        (coordinator,) = (
            node for node in cluster.nodes if (node.folder / "data/__consumer_offsets-0").exists()
        )
        settings = "--to", bucket.url("out/"), "--name", "n", "--brokers", cluster.brokers()
        running = millrace.start("roll", "--topic", "t", *settings, "--follow", "--interval", "1s")
        eventually(lambda: kafka.group_offsets("millrace.roll.n", "t") == 1, "the first position")
        coordinator.kill()
        kafka.produce("t", ["during"])
        eventually(lambda: "old position" in running.stderr or not running.running, "a timeout", 90)
        coordinator.start()
        kafka.produce("t", ["after"])
        eventually(lambda: not running.running or len(bucket.lines("out/")) == 3, "the last record")
        running.stop()
    assert bucket.lines("out/") == [b"before", b"during", b"after"]


def test_a_run_goes_on_whichever_broker_dies(millrace, bucket, tmp_path):
    """librdkafka takes one broker for the controller, and would wait minutes for that one."""
    with Cluster(tmp_path, nodes=3, properties=QUICK_FAILOVER) as cluster:
        Kafka(cluster.brokers()).produce("t", ["1"])
        settings = "--to", bucket.url("out/"), "--brokers", cluster.brokers()
        running = millrace.start("roll", "--topic", "t", *settings, "--follow", "--interval", "1s")
        eventually(lambda: bucket.lines("out/"), "record 1")
        for count, node in enumerate(cluster.nodes, 2):
            node.kill()
            await_fencing(cluster, node)
            Kafka(cluster.brokers()).produce("t", [str(count)])
            eventually(lambda count=count: len(bucket.lines("out/")) == count, f"record {count}")
            node.start()
            await_replicas(cluster)
        running.stop()
    assert bucket.lines("out/") == [b"1", b"2", b"3", b"4"]
