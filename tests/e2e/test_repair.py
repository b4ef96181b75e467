"""Each state in which a job stops: its message, the command that it names, and the ways on."""

import json
from functools import partial

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource

from support import eventually
from support.kafka import Record
from support.repairing import Stop, lose_uploads

FROM_A_START = ["--from earliest", "--from latest", "--from TIME"]


@pytest.fixture
def stop(millrace, tmp_path):
    return partial(Stop, millrace, tmp_path)


def expire(kafka, topic, before):
    for deletion in kafka.admin.delete_records([TopicPartition(topic, 0, before)]).values():
        deletion.result()


def set_cleanup_policy(kafka, topic, policy):
    entry = ConfigEntry("cleanup.policy", policy, incremental_operation=AlterConfigOpType.SET)
    change = ConfigResource("topic", topic, incremental_configs=[entry])
    kafka.admin.incremental_alter_configs([change])[change].result()

    def current():
        asked = ConfigResource("topic", topic)
        return kafka.admin.describe_configs([asked])[asked].result()["cleanup.policy"].value

    eventually(lambda: current() == policy)


def delete_all(bucket, prefix):
    for key in bucket.keys(prefix, hidden=True):
        bucket.delete(key)


class TestRoll:
    @pytest.fixture
    def job(self, millrace, bucket, kafka, topic):
        """Has rolled `a`."""
        job = ["roll", "--topic", topic, "--to", bucket.url("out/")]
        kafka.produce(topic, ["a"])
        millrace(*job)
        return job

    @pytest.mark.parametrize(
        ("choice", "rolled"), [("earliest", b"axyz"), ("latest", b"az"), ("TIME", b"ayz")]
    )
    def test_a_topic_made_again(self, millrace, stop, job, bucket, kafka, topic, choice, rolled):
        kafka.delete(topic)
        kafka.create(topic, config={"retention.ms": "-1"})
        kafka.produce(topic, [Record("x", timestamp=4 * 10**8), Record("y")])
        stopped = stop(*job)
        assert stopped.choices == FROM_A_START
        stopped.choose(f"--from {choice}", time="2001-01-01T00:00:00Z")
        kafka.produce(topic, ["z"])
        millrace(*job)
        assert b"".join(bucket.lines()) == rolled

    def test_records_that_retention_took(self, millrace, stop, job, bucket, kafka, topic):
        kafka.produce(topic, ["x", "y"])
        expire(kafka, topic, 2)
        stopped = stop(*job, "--brokers", kafka.brokers, env={"MILLRACE_BROKERS": None})
        assert "offsets 1 to 1 of partition 0" in stopped.explanation
        stopped.choose("--from earliest")
        millrace(*job)
        assert bucket.lines() == [b"a", b"y"]

    def test_deleted_state(self, millrace, stop, job, bucket, kafka, topic):
        kafka.produce(topic, ["b"])
        delete_all(bucket, "_millrace/")
        stopped = stop(*job)
        assert stopped.choices == ["--from group", *FROM_A_START]
        assert bucket.keys("_millrace/", hidden=True) == []
        stopped.choose("--from group")
        millrace(*job)
        assert bucket.lines() == [b"a", b"b"]

    @pytest.mark.parametrize(("choice", "rolled"), [("--redo", b"abc"), ("--accept", b"ac")])
    def test_lost_uploads(self, millrace, stop, job, minio, bucket, kafka, topic, choice, rolled):
        kafka.produce(topic, ["b"])
        lose_uploads(millrace, minio, bucket, *job)
        stop(*job).choose(choice)
        kafka.produce(topic, ["c"])
        millrace(*job)
        assert b"".join(bucket.lines()) == rolled

    def test_a_choice_must_fit_a_stop(self, millrace, job, bucket, kafka, topic):
        before = bucket.objects(hidden=True)
        repair = ["repair", *job]
        assert "is not stopped" in millrace(*repair).stdout
        assert "not stopped" in millrace(*repair, "--from", "earliest", status=2).stderr
        kafka.delete(topic)
        kafka.create(topic)
        for wrong in (["--redo"], ["--skip", "0:1"], ["--accept", "--from", "latest"]):
            millrace(*repair, *wrong, status=2)
        assert bucket.objects(hidden=True) == before

    def test_a_function_finds_its_own_job(self, functions, job, bucket, kafka, topic):
        kafka.delete(topic)
        kafka.produce(topic, ["x"])
        env = {"MILLRACE_ROLL_TOPIC": topic, "MILLRACE_ROLL_TO": bucket.url("out/")}
        with functions.start("roll", env) as function:
            assert function.invoke({}).payload["errorType"] == "Stopped"
            [stopped] = function.invoke({"command": "repair"}).payload["stops"]
            assert [offer["choice"] for offer in stopped["choices"]] == FROM_A_START
            assert function.invoke({"command": "repair", "from": "earliest"}).payload["repaired"]
            assert function.invoke({}).payload["records"] == 1


@pytest.mark.parametrize(("choice", "bundled"), [("--redo", [b"a", b"b"]), ("--accept", [])])
def test_a_lost_bundle(millrace, stop, minio, bucket, choice, bundled):
    for name in "ab":
        bucket.put(f"it's $in/{name}.log", name)
    job = ["bundle", bucket.url("it's $in/"), "--to", bucket.url("out/"), "--no-manifest"]
    lose_uploads(millrace, minio, bucket, *job)
    stopped = stop(*job)
    assert "2 of its 2 inputs" in stopped.explanation
    assert len(bucket.keys()) == 2
    stopped.choose(choice)
    millrace(*job)
    assert (bucket.lines("out/"), bucket.keys("it's $in/")) == (bundled, [])


class TestSplit:
    @pytest.mark.parametrize(("choice", "delivered"), [("--redo", "123"), ("--accept", "")])
    def test_lost_pieces(self, millrace, stop, minio, bucket, kafka, topic, choice, delivered):
        bucket.put("in/a `b`, [c]/x.csv", "title\n1\n2\n3\n")
        job = ["split", bucket.url("in/"), "--to", bucket.url("out/"), "--topic", topic]
        job += ["--lines", 2, "--codec", "zstd", "--skip-rows", 1, "--columns", "n"]
        lose_uploads(millrace, minio, bucket, *job)
        stopped = stop(*job)
        bucket.put("in/later.csv", "title\n4\n")
        stopped.choose(choice)
        millrace("fan", "--topic", topic)
        assert "".join(record.json()["n"] for record in kafka.read(topic)) == delivered
        assert millrace.json(*job)["objects"] == 1

    @pytest.mark.parametrize(("choice", "lines"), [("--redo", b"123"), ("--accept", b"12")])
    def test_deleted_state(self, millrace, stop, bucket, tmp_path, choice, lines):
        (tmp_path / "in/day").mkdir(parents=True)
        (tmp_path / "in/day/x.log").write_text("1\n2\n3\n")
        job = ["split", "in", "--to", bucket.url("out/"), "--lines", 2]
        millrace(*job)
        bucket.delete(bucket.keys("out/")[-1])
        delete_all(bucket, "_millrace/")
        stop(*job).choose(choice)
        millrace(*job)
        assert b"".join(bucket.lines("out/")) == lines


class TestFan:
    @pytest.fixture
    def job(self, millrace, bucket, topic):
        """Has delivered `a`, and `b` is there."""
        job = ["fan", bucket.url("in/"), "--topic", topic, "--lanes", 1, "--partitions", 1]
        bucket.put("in/a.log", "a")
        millrace(*job)
        bucket.put("in/b.log", "b")
        return job

    @pytest.fixture
    def delivered(self, millrace, job, kafka, topic):
        """Runs the job, and gives all that the topic holds."""
        return lambda: millrace(*job) and b"".join(kafka.values(topic))

    @pytest.mark.parametrize(("part", "policy"), [("pointers", "compact"), ("cursors", "delete")])
    def test_a_changed_topic_setting(self, stop, job, delivered, kafka, topic, part, policy):
        set_cleanup_policy(kafka, f"{topic}.{part}", policy)
        stop(*job).choose("--accept")
        assert delivered() == b"ab"

    def test_deleted_claims(self, stop, job, delivered, bucket):
        delete_all(bucket, "_millrace/")
        stopped = stop(*job)
        assert "REPEATED" in stopped.explanation
        stopped.choose("--accept")
        assert delivered() == b"aab"

    def test_a_pointer_topic_made_again(self, stop, job, delivered, kafka, topic):
        kafka.delete(f"{topic}.pointers")
        stop(*job).choose("--from earliest")
        assert delivered() == b"ab"

    def test_pointers_deleted_unread(self, millrace, stop, job, delivered, bucket, kafka, topic):
        millrace("split", bucket.url("in/"), "--topic", topic)
        expire(kafka, f"{topic}.pointers", kafka.ends(f"{topic}.pointers")[0])
        stop("fan", "--topic", topic).choose("--from earliest")
        assert delivered() == b"ab"

    @pytest.mark.parametrize(("choice", "values"), [("group", b"ab"), ("earliest", b"aab")])
    def test_a_cursor_topic_made_again(self, stop, job, delivered, kafka, topic, choice, values):
        kafka.delete(f"{topic}.cursors")
        stop(*job).choose(f"--from {choice}")
        assert delivered() == values

    def test_cursors_lost_with_their_group(self, stop, job, delivered, bucket, kafka, topic):
        kafka.delete(f"{topic}.cursors")
        for deletion in kafka.admin.delete_consumer_groups([f"millrace.fan.{topic}"]).values():
            deletion.result()
        stopped = stop(*job)
        assert "claim from before" in stopped.explanation
        stopped.choose("--from latest")
        bucket.delete("in/b.log")
        bucket.put("in/c.log", "c")
        assert delivered() == b"ac"

    def test_a_log_that_ends_before_the_cursor(self, stop, job, delivered, kafka, topic):
        cursor = kafka.read(f"{topic}.cursors")[-1]
        ahead = json.dumps(cursor.json() | {"next": 1000})
        kafka.produce(f"{topic}.cursors", [Record(ahead, cursor.key)])
        stopped = stop("fan", "--topic", topic)
        assert stopped.choices == ["--from latest"]
        stopped.choose("--from latest")
        assert delivered() == b"ab"

    def test_a_lane_that_waits_at_a_pointer(self, millrace, stop, job, bucket, kafka, topic):
        envelope = {"millrace_envelope": 1, "partition": 5, "value": "far"}
        bucket.put("in/a2.log", json.dumps(envelope) + "\n")
        stopped = stop(*job)
        [skip] = stopped.choices
        stopped.choose(skip, status=3)
        millrace(*job)
        assert kafka.values(topic) == [b"a", b"b"]
        [letter] = kafka.read(f"{topic}.dead-letters")
        assert letter.json()["source"] == bucket.url("in/a2.log")
