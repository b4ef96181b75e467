"""roll under crashes, rivals, deadlines and limits, and the states in which it stops."""

import json
import random
import subprocess
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import NewPartitions

from support import eventually
from support.gate import Gate
from support.kafka import Record
from support.rolling import by_folder, markers

DECIDING = r"PUT \S*/_millrace/roll/"
PUBLISHING = r"POST \S*uploadId="


def events(count, keys=1, partitions=1, start=0):
    dice = random.Random(start)
    return [
        Record(
            json.dumps({"k": n % keys, "n": n, "pad": dice.randbytes(100).hex()}).encode(),
            partition=dice.randrange(partitions),
        )
        for n in range(start, start + count)
    ]


def assert_each_once(bucket, records):
    assert sorted(bucket.lines()) == sorted(record.value for record in records)


def staged(bucket):
    """Those below a folder named after the bucket: MinIO lists every bucket's."""
    uploads = bucket.s3.list_multipart_uploads(Bucket=bucket.name).get("Uploads", [])
    return [upload for upload in uploads if upload["Key"].startswith(bucket.name)]


def test_kill_9_at_any_moment_changes_nothing(roll, bucket, kafka, topic):
    records = events(20_000, keys=3, partitions=3)
    kafka.create(topic, 3)
    kafka.produce(topic, records)
    arguments = ["%{k}/", "--max-size", "20KB", "--buffer-memory", "50KB"]
    dice, seen = random.Random(2), {}
    for _ in range(8):
        running = roll.start(*arguments)
        eventually(lambda run=running, old=seen: len(bucket.keys()) > len(old) or not run.running)
        time.sleep(dice.uniform(0, 0.15))
        running.kill()
        now = bucket.objects()
        assert seen.items() <= now.items()
        seen = now
    roll(*arguments)
    assert seen.items() <= bucket.objects().items()
    assert_each_once(bucket, records)


def test_a_run_that_is_overtaken_before_its_commit_publishes_nothing(
    roll, minio, bucket, kafka, topic
):
    path = f"{bucket.name}/"
    kafka.create(topic)
    roll(path)
    kafka.produce(topic, ["a", "b"])
    with Gate(minio.endpoint, DECIDING) as gate:
        frozen = roll.start(path, env=gate.env)
        gate.wait()
        assert (bucket.keys(), len(staged(bucket))) == ([], 1)
        assert roll(path)["records"] == 2
        visible = bucket.objects()
        gate.open()
        assert frozen.wait().report["records"] == 0
    assert bucket.objects() == visible
    assert staged(bucket) == []


def test_the_next_run_publishes_what_a_dead_one_decided(roll, minio, bucket, kafka, topic):
    kafka.produce(topic, ['{"ts":0}'])
    with Gate(minio.endpoint, PUBLISHING) as gate:
        running = roll.start("%Y/", "--time-field", "ts", env=gate.env)
        gate.wait()
        running.kill()
    assert (bucket.keys(), markers(bucket)) == ([], [])
    roll("%Y/", "--time-field", "ts")
    assert (bucket.lines(), markers(bucket)) == ([b'{"ts":0}'], ["1970"])


def test_dying_in_the_middle_of_publishing_destroys_no_upload(roll, minio, bucket, kafka, topic):
    records = []
    for delay in (0.002, 0.01, 0.03):
        more = events(60, keys=60, start=len(records))
        kafka.produce(topic, more)
        records += more
        with Gate(minio.endpoint, PUBLISHING) as gate:
            running = roll.start("%{k}/", env=gate.env)
            gate.wait()
            time.sleep(0.1)
            gate.open()
            time.sleep(delay)
            running.kill()
        roll("%{k}/")
    assert_each_once(bucket, records)


def test_a_marker_waits_for_every_worker(roll, bucket, kafka, topic):
    kafka.create(topic, 2)
    kafka.produce(topic, [Record(f'{{"ts":{each}}}', partition=each) for each in (0, 1)])
    roll("%Y/", "--time-field", "ts", "--worker", "2/2")
    assert (bucket.lines(), markers(bucket)) == ([b'{"ts":1}'], [])
    roll("%Y/", "--time-field", "ts", "--worker", "1/2")
    assert (len(bucket.lines()), markers(bucket)) == (2, ["1970"])


def test_the_number_of_workers_may_change_while_they_run(roll, bucket, kafka, topic):
    def start(count):
        settings = ["--follow", "--interval", "300ms", "--max-size", "100KB"]
        return [
            roll.start("%{k}/", *settings, "--worker", f"{i + 1}/{count}") for i in range(count)
        ]

    kafka.create(topic, 6)
    records, workers = [], []
    for count in (2, 3):
        workers += start(count)
        for _ in range(3):
            more = events(2000, keys=2, partitions=6, start=len(records))
            kafka.produce(topic, more)
            records += more
    eventually(lambda: len(bucket.lines()) >= len(records))
    for worker in workers:
        worker.stop()
    assert_each_once(bucket, records)


def test_more_partitions_than_are_fetched_at_once(roll, bucket, kafka, topic):
    records = events(500, partitions=110)
    kafka.create(topic, 110)
    kafka.produce(topic, records)
    assert roll("out/")["objects"] == 1
    assert_each_once(bucket, records)


def test_a_partition_that_is_added_is_read_from_its_start(roll, bucket, kafka, topic):
    kafka.produce(topic, ["old"])
    roll("out/", "--from", "latest")
    kafka.admin.create_partitions([NewPartitions(topic, 2)])[topic].result()
    eventually(lambda: len(kafka.partitions(topic)) == 2)
    kafka.produce(topic, ["new"], partition=1)
    roll("out/", "--from", "latest")
    assert bucket.lines() == [b"new"]


def test_a_backlog_drains_across_deadlines(functions, bucket, kafka, topic):
    records = events(3000)
    kafka.produce(topic, records)
    env = {
        "MILLRACE_ROLL_TOPIC": topic,
        "MILLRACE_ROLL_TO": bucket.url("out/"),
        "MILLRACE_ROLL_MAX_SIZE": "4KB",
    }
    reports = []
    with functions.start("roll", env) as function:
        while not reports or reports[-1].get("unfinished"):
            invocation = function.invoke({}, timeout=3)
            assert not invocation.failed, invocation.log
            reports.append(invocation.payload)
    assert sum(report["records"] for report in reports) == len(records)
    assert bucket.lines() == [record.value for record in records]


def roll_under(limit, roll, millrace, path, *arguments):
    """Runs roll after the shell's `ulimit`, and returns what it logged."""
    script = f'trap "" XFSZ; ulimit {limit}; exec "$@"'
    command = ["sh", "-c", script, "sh", millrace.binary, *roll.arguments(path), *arguments]
    result = subprocess.run(command, env=millrace.env, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stderr


def test_more_paths_than_file_descriptors_or_open_files(roll, millrace, bucket, kafka, topic):
    records = events(400, keys=400)
    kafka.produce(topic, records)
    settings = ["--buffer-memory", "10KB", "--max-open-files", "150"]
    assert "--max-open-files" in roll_under("-n 100", roll, millrace, "%{k}/", *settings)
    assert len(by_folder(bucket)) == 400
    assert_each_once(bucket, records)


def test_a_disk_that_fills_up_makes_an_early_commit(roll, millrace, bucket, kafka, topic):
    records = events(10_000, keys=4)
    kafka.produce(topic, records)
    log = roll_under("-f 1000", roll, millrace, "%{k}/", "--buffer-memory", "200KB")
    assert "committing early" in log
    assert_each_once(bucket, records)


def test_a_buffer_folder_that_cannot_be_made_is_done_without(roll, bucket, kafka, topic, tmp_path):
    records = events(3000)
    kafka.produce(topic, records)
    (tmp_path / "file").touch()
    roll("out/", "--buffer-dir", "file/buffer", "--buffer-memory", "200KB")
    assert bucket.lines() == [record.value for record in records]


def test_spilling_keeps_each_path_in_one_object_and_in_order(roll, bucket, kafka, topic):
    records = events(20_000, keys=20)
    kafka.produce(topic, records)
    assert roll("%{k}/", "--buffer-memory", "100KB")["objects"] == 20
    assert by_folder(bucket) == {str(k): [each.value for each in records[k::20]] for k in range(20)}


def recreate_topic(bucket, kafka, topic):
    kafka.delete(topic)
    kafka.produce(topic, ["x", "y", "z"])


def expire_records(bucket, kafka, topic):
    kafka.produce(topic, ["x", "y", "z"])
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, 2)]).values():
        deletion.result()


def delete_state(bucket, kafka, topic):
    bucket.delete(f"_millrace/roll/{topic}/{topic}.json")


@pytest.mark.parametrize(
    ("harm", "complaint"),
    [
        (recreate_topic, "created again"),
        (expire_records, "offsets 1 to 1 of partition 0"),
        (delete_state, "no state at"),
    ],
)
def test_it_stops_when_its_position_is_lost(roll, bucket, kafka, topic, harm, complaint):
    kafka.produce(topic, ["a"])
    roll("out/")
    harm(bucket, kafka, topic)
    message = roll("out/", status=1)["error"]["message"]
    assert complaint in message
    assert f"millrace repair roll --topic {topic}" in message
    assert bucket.lines() == [b"a"]


def test_it_stops_when_a_committed_upload_is_gone(roll, minio, bucket, kafka, topic):
    kafka.produce(topic, ["a"])
    with Gate(minio.endpoint, PUBLISHING) as gate:
        running = roll.start("out/", env=gate.env)
        gate.wait()
        running.kill()
    state = json.loads(bucket.get(f"_millrace/roll/{topic}/{topic}.json"))
    [upload] = state["pending"]["uploads"]
    key = upload["location"].removeprefix(bucket.url())
    bucket.s3.abort_multipart_upload(Bucket=bucket.name, Key=key, UploadId=upload["upload_id"])
    assert "millrace repair roll" in roll("out/", status=1)["error"]["message"]
    assert bucket.keys() == []
