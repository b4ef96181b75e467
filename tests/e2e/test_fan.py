"""fan's protocol, through the command."""

import gzip
import json
import signal

import pytest

from support import eventually
from support.fanning import etag, letters, numbered, pointer, text


def test_a_backfill_delivers_once_and_then_only_what_is_new(millrace, bucket, kafka, topic):
    for number in range(100):
        bucket.put(f"in/{number:03}.log", text(numbered(3, label=number)))
    for skipped in ("in/_SUCCESS", "in/.hidden", "in/_tmp/a.log", "in-other/a.log"):
        bucket.put(skipped, "no\n")
    first = millrace.json("fan", bucket.url("in"), "--topic", topic)
    assert (first["objects"], first["records"], first["duplicates"]) == (100, 300, 0)

    bucket.put("in/000.log", "changed\n")
    second = millrace.json("fan", bucket.url("in/"), "--topic", topic)
    assert second == {"objects": 1, "records": 1, "bytes": 7, "duplicates": 99, "dead_letters": 0}
    records = kafka.read(topic)
    expected = [line for number in range(100) for line in numbered(3, label=number)]
    assert sorted(record.value for record in records) == sorted([*expected, b"changed"])
    assert {record.partition for record in records} == set(range(6))
    group = kafka.group_offsets(f"millrace.fan.{topic}", f"{topic}.pointers")
    assert group == sum(kafka.ends(f"{topic}.pointers").values())


def test_a_whole_bucket_leaves_out_its_own_state(millrace, bucket, kafka, topic):
    bucket.put("a.log", "a\n")
    for _ in range(2):
        millrace("fan", bucket.url(), "--topic", topic, "--state", bucket.url("state"))
    assert kafka.values(topic) == [b"a"]


def test_filters(millrace, bucket, kafka, topic):
    for key in ("a.log", "b.txt", "c.csv", "old/d.log"):
        bucket.put(f"in/{key}", key)
    filters = ("--include", "*.{log,txt}", "--exclude", "old/*")
    millrace("fan", bucket.url("in/"), "--topic", topic, *filters)
    assert sorted(kafka.values(topic)) == [b"a.log", b"b.txt"]


def test_a_replay_delivers_again_once_per_id(millrace, bucket, kafka, topic):
    url = bucket.put("a.log", "a\n")
    for replay in ([], ["--replay", "x"], ["--replay", "x"], ["--replay", "y"], []):
        millrace("fan", url, "--topic", topic, *replay)
    assert kafka.values(topic) == [b"a"] * 3


def test_a_new_topic_of_the_same_name_gets_everything(millrace, bucket, kafka, topic):
    url = bucket.put("a.log", "a\n")
    millrace("fan", url, "--topic", topic)
    kafka.delete(topic)
    millrace("fan", url, "--topic", topic)
    assert kafka.values(topic) == [b"a"]


def test_an_idle_run_creates_the_topics(millrace, kafka, topic):
    assert millrace.json("fan", "--topic", topic, "--lanes", 2)["records"] == 0
    names = [topic, f"{topic}.pointers", f"{topic}.cursors", f"{topic}.dead-letters"]
    assert [len(kafka.partitions(name)) for name in names] == [6, 2, 2, 1]


def test_pointers_from_any_client(millrace, bucket, kafka, topic):
    key = "a b+é.log"
    bucket.put(key, "a\nb\n")
    nested = json.dumps({"s3": {"bucket": bucket.name, "path": key}})
    pinned = pointer(bucket, key, etag=f'"{etag(bucket, key)}"')
    wrong_bucket = json.dumps({"bucket": f"{bucket.name}-not", "path": "a", "etag": "e"})
    pointers = [wrong_bucket, nested, pointer(bucket, key), pinned, pointer(bucket, "missing")]
    kafka.produce(f"{topic}.pointers", [*pointers, "not a pointer"])
    with kafka.transaction(commit=False) as aborted:
        aborted.produce(f"{topic}.pointers", [pointer(bucket, "aborted")])

    report = millrace.json("fan", "--topic", topic, status=3)
    assert kafka.values(topic) == [b"a", b"b"]
    assert (report["duplicates"], report["dead_letters"]) == (2, 3)
    sources = [f"s3://{bucket.name}-not/a", bucket.url("missing"), f"kafka://{topic}.pointers/0/5"]
    assert [letter["source"] for letter in letters(kafka, topic)] == sources
    assert millrace.json("fan", "--topic", topic)["dead_letters"] == 0


def test_impossible_objects_do_not_block_the_lane(millrace, bucket, kafka, topic):
    bucket.put("a.log", "a\n")
    strange = ["../a.log", "a//b", "/", "\x00", "x" * 1000, "a.log?versionId=1#"]
    pointers = [pointer(bucket, key + "x", **pin) for key in strange for pin in ({}, {"etag": "e"})]
    pointers += [pointer(bucket, "a.log", version="never"), pointer(bucket, "a.log")]
    kafka.produce(f"{topic}.pointers", pointers)
    assert millrace.json("fan", "--topic", topic, status=3)["dead_letters"] == len(pointers) - 1
    assert kafka.values(topic) == [b"a"]


def test_a_compacted_pointer_topic_stops_a_backfill(millrace, bucket, kafka, topic):
    kafka.create(f"{topic}.pointers", 1, {"cleanup.policy": "compact"})
    stopped = millrace("fan", bucket.put("a.log", "a\n"), "--topic", topic, status=1)
    assert "is compacted" in stopped.stderr


def test_a_pointers_settings_beat_the_runs(millrace, bucket, kafka, new_topic):
    topic, pointers = new_topic(1), new_topic(1)
    bucket.put("a", "1|x\n")
    bucket.put("b", "id\n2\n")
    own = pointer(bucket, "a", delimiter="|", columns=["id", "v"], key="v")
    kafka.produce(pointers, [own, pointer(bucket, "b")])
    millrace("fan", "--topic", topic, "--pointers", pointers, "--format", "csv", "--key", "id")
    found = [(record.key, record.json()) for record in kafka.read(topic)]
    assert found == [(b"x", {"id": "1", "v": "x"}), (b"2", {"id": "2"})]


def test_a_pointer_to_a_version_reads_that_version(millrace, bucket, kafka, topic):
    bucket.s3.put_bucket_versioning(
        Bucket=bucket.name, VersioningConfiguration={"Status": "Enabled"}
    )
    old = bucket.s3.put_object(Bucket=bucket.name, Key="a", Body=b"old\n")["VersionId"]
    bucket.put("a", "new\n")
    kafka.produce(f"{topic}.pointers", [pointer(bucket, "a", version=old)])
    millrace("fan", "--topic", topic)
    assert kafka.values(topic) == [b"old"]


def test_every_run_shares_the_recorded_state(millrace, new_bucket, kafka, topic):
    landing, state = new_bucket(), new_bucket()
    url = landing.put("a.log", "a\n")
    millrace("fan", url, "--topic", topic, "--state", state.url("s"))
    assert millrace.json("fan", url, "--topic", topic)["duplicates"] == 1
    refused = millrace("fan", url, "--topic", topic, "--state", landing.url("s"), status=2)
    assert state.url("s/") in refused.stderr
    assert landing.keys(hidden=True) == ["a.log"]


def test_lanes_can_be_added(millrace, bucket, kafka, topic):
    millrace("fan", bucket.put("in/a.log", "a\n"), "--topic", topic, "--lanes", 1)
    kafka.grow(f"{topic}.pointers", 9)
    for number in range(30):
        bucket.put(f"in/{number}.log", f"{number}\n")
    for lane in range(9):
        kafka.produce(f"{topic}.pointers", [pointer(bucket, f"in/{lane}.log")], partition=lane)
    assert millrace.json("fan", "--topic", topic)["records"] == 9
    assert millrace.json("fan", bucket.url("in/"), "--topic", topic)["records"] == 21
    assert len(set(kafka.values(topic))) == 31


def test_more_work_takes_more_lanes(millrace, bucket, kafka, new_topic):
    def lanes_taken(prefix, count, size):
        for number in range(count):
            bucket.put(f"{prefix}/{number}.log", (b"x" * 999 + b"\n") * size)
        topic = new_topic()
        millrace("split", bucket.url(f"{prefix}/"), "--topic", topic)
        lanes = {record.partition for record in kafka.read(f"{topic}.pointers")}
        assert millrace.json("fan", "--topic", topic)["records"] == count * size
        return len(lanes)

    assert lanes_taken("small", 20, 1) == 1
    assert lanes_taken("larger", 4, 5000) == 2


LARGE = numbered(12_000, 4_000)
QUICK = ("--takeover", "400ms", "--partitions", 1)


@pytest.fixture
def interrupt_inside(millrace, kafka, topic, slow_store):
    """Starts fan, and sends it `how` once it has committed a part of the object."""

    def interrupt(url, how):
        millrace("fan", "--topic", topic, *QUICK)
        small_queue = ("-X", "queue.buffering.max.messages=100", "-X", "linger.ms=20")
        running = millrace.start("fan", url, "--topic", topic, *QUICK, *small_queue, env=slow_store)
        eventually(lambda: kafka.ends(topic)[0] > 0, "a first commit")
        running.signal(how)
        return running

    return interrupt


@pytest.mark.parametrize("packed", [False, True], ids=["plain", "gzip"])
def test_a_killed_run_is_resumed_inside_its_object(
    millrace, bucket, kafka, topic, interrupt_inside, packed
):
    url = bucket.put("big.log", gzip.compress(text(LARGE), 0) if packed else text(LARGE))
    interrupt_inside(url, signal.SIGKILL).wait(status=None)
    report = millrace.json("fan", url, "--topic", topic, *QUICK)
    assert 0 < report["records"] < len(LARGE)
    assert kafka.values(topic) == LARGE


def test_a_frozen_run_that_wakes_adds_nothing(millrace, bucket, kafka, topic, interrupt_inside):
    url = bucket.put("big.log", text(LARGE))
    frozen = interrupt_inside(url, signal.SIGSTOP)
    millrace("fan", "--topic", topic, *QUICK)
    frozen.signal(signal.SIGCONT)
    frozen.wait()
    assert kafka.values(topic) == LARGE


def test_an_overwritten_object_is_never_mixed(millrace, bucket, kafka, topic, interrupt_inside):
    url = bucket.put("big.log", text(LARGE))
    stopped = interrupt_inside(url, signal.SIGTERM).wait(status=1)
    assert "run it again" in stopped.stderr
    bucket.put("big.log", text(LARGE).upper())
    millrace("fan", "--topic", topic, status=3)
    (letter,) = letters(kafka, topic)
    assert "overwritten" in letter["reason"]
    assert kafka.values(topic) == LARGE[: letter["after_record"]]


def test_runs_side_by_side_deliver_once(millrace, bucket, kafka, topic):
    for number in range(60):
        bucket.put(f"in/{number}.log", text(numbered(50, label=number)))
    runs = [millrace.start("fan", bucket.url("in/"), "--topic", topic, *QUICK) for _ in range(3)]
    for run in runs:
        run.wait()
    expected = [line for number in range(60) for line in numbered(50, label=number)]
    assert sorted(kafka.values(topic)) == sorted(expected)


def test_following_takes_pointers_and_new_objects(millrace, bucket, kafka, topic):
    bucket.put("in/a.log", "a\n")
    running = millrace.start("fan", bucket.url("in/"), "--topic", topic, "--follow", "--json")
    eventually(lambda: topic in kafka.topics() and sum(kafka.ends(topic).values()), "the backfill")
    bucket.put("in/b.log", "b\n")
    bucket.put("elsewhere.log", "c\n")
    kafka.produce(f"{topic}.pointers", [pointer(bucket, "elsewhere.log")])
    eventually(lambda: sorted(kafka.values(topic)) == [b"a", b"b", b"c"], "the new objects")
    report = running.stop().report
    assert (report["records"], report["duplicates"]) == (3, 0)


def fails_soon(millrace, *arguments, **options):
    return millrace(*arguments, status=1, timeout=30, **options).stderr


def test_wrong_surroundings_are_named(millrace, bucket, kafka, topic, closed_port):
    url = bucket.put("a.log", "a\n")
    missing = f"{bucket.name}-not"
    assert f"Create the bucket {missing}" in fails_soon(
        millrace, "fan", f"s3://{missing}/a", "--topic", topic
    )
    assert topic not in kafka.topics()
    nobody = f"127.0.0.1:{closed_port}"
    message = fails_soon(millrace, "fan", url, "--topic", topic, "--brokers", nobody)
    assert f"cannot reach the Kafka brokers at {nobody}" in message
    message = fails_soon(
        millrace, "fan", url, "--topic", topic, env={"AWS_ENDPOINT_URL": f"http://{nobody}"}
    )
    assert "AWS_ENDPOINT_URL" in message
    millrace("fan", url, "--topic", topic)
    assert kafka.values(topic) == [b"a"]


def test_a_denied_read_fails_the_run_and_loses_nothing(
    millrace, bucket, kafka, topic, limited_user
):
    url = bucket.put("in/a.log", "a\n")
    state_only = limited_user(
        {"Action": ["s3:ListBucket"], "Resource": [f"arn:aws:s3:::{bucket.name}"]},
        {"Action": ["s3:*"], "Resource": [f"arn:aws:s3:::{bucket.name}/_millrace/*"]},
    )
    message = fails_soon(millrace, "fan", bucket.url("in/"), "--topic", topic, env=state_only)
    assert url in message
    assert "Allow s3:GetObject" in message
    assert millrace.json("fan", "--topic", topic)["records"] == 1
    assert letters(kafka, topic) == []


def test_an_unwritable_state_announces_nothing(millrace, bucket, kafka, topic, limited_user):
    url = bucket.put("a.log", "a\n")
    reader = limited_user({"Action": ["s3:Get*", "s3:List*"], "Resource": ["arn:aws:s3:::*"]})
    assert "--state" in fails_soon(millrace, "fan", url, "--topic", topic, env=reader)
    assert kafka.values(f"{topic}.pointers") == []
