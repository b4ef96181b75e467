"""The split and fan functions."""

import json

from support import events
from support.fanning import etag, letters, numbered, pointer, text

KEY = "day=1/a b+c é%20.log"


def reply(invocation):
    assert not invocation.failed, f"{invocation.payload}\n{invocation.log}"
    return invocation.payload


def test_a_queue_batch_is_acknowledged_message_by_message(
    functions, millrace, bucket, kafka, topic
):
    bucket.put(KEY, "a\n")
    bucket.put("day=1/", "")
    notifications = (bucket.notification("day=1/"), bucket.notification(KEY))
    batch = events.sqs({"Event": "s3:TestEvent"}, *notifications, "not a notification")
    report = reply(functions.invoke("split", batch, {"MILLRACE_SPLIT_TOPIC": topic}))
    assert (report["objects"], report["batchItemFailures"]) == (1, [{"itemIdentifier": "3"}])
    millrace("fan", "--topic", topic)
    assert kafka.values(topic) == [b"a"]


def test_fan_takes_a_notification_in_any_wrapping(functions, bucket, kafka, topic):
    keys = [f"{number}/{KEY}" for number in range(5)]
    for key in keys:
        bucket.put(key, key)
    encoded = bucket.notification(keys[4])["Records"][0]["s3"]["object"]["key"]
    function = functions.start("fan", {"MILLRACE_FAN_TOPIC": topic})
    for event in (
        bucket.notification(keys[0]),
        {"Records": [{"Sns": events.sns(bucket.notification(keys[1]))}]},
        events.sqs(events.sns(bucket.notification(keys[2]))),
        events.event_bridge(bucket, keys[3], etag(bucket, keys[3])),
        events.sqs(events.event_bridge(bucket, encoded, etag(bucket, keys[4]))),
    ):
        assert reply(function.invoke(event, 60))["records"] == 1
    claims = bucket.keys("_millrace/fan/", hidden=True)
    assert reply(function.invoke(bucket.notification(*claims), 60))["objects"] == 0
    assert sorted(kafka.values(topic)) == [key.encode() for key in keys]


def test_a_retried_message_repeats_nothing(functions, millrace, bucket, kafka, topic, limited_user):
    bucket.put("in/a.log", "a1\na2\n")
    bucket.put("in/b.log", "b1\n")
    batch = events.sqs(bucket.notification("in/a.log", "in/b.log"), bucket.notification("in/a.log"))
    env = {
        "MILLRACE_SPLIT_TOPIC": topic,
        "MILLRACE_SPLIT_LINES": 1,
        "MILLRACE_SPLIT_TO": bucket.url("p/"),
    }
    without_b = limited_user(
        {"Action": ["s3:*"], "Resource": ["arn:aws:s3:::*"]},
        {
            "Effect": "Deny",
            "Action": ["s3:*"],
            "Resource": [f"arn:aws:s3:::{bucket.name}/in/b.log"],
        },
    )
    assert reply(functions.invoke("split", batch, env | without_b))["batchItemFailures"] == [
        {"itemIdentifier": "0"}
    ]
    assert reply(functions.invoke("split", batch, env))["batchItemFailures"] == []
    assert (
        reply(functions.invoke("split", bucket.notification(*bucket.keys("p/")), env))["objects"]
        == 0
    )
    millrace("fan", "--topic", topic)
    assert sorted(kafka.values(topic)) == [b"a1", b"a2", b"b1"]


def test_the_mapping_wakes_only_its_lanes(functions, bucket, kafka, topic):
    pointers, env = kafka.create(f"{topic}.pointers", 2), {"MILLRACE_FAN_TOPIC": topic}
    for lane in (0, 1):
        bucket.put(f"{lane}.jsonl", f"[{lane}]\n[\n")
        kafka.produce(pointers, [pointer(bucket, f"{lane}.jsonl")], partition=lane)
    woken = functions.invoke("fan", events.kafka_mapping(pointers, kafka.read(pointers)[1:]), env)
    assert (reply(woken)["dead_letters"], kafka.values(topic)) == (1, [b"[1]"])
    (metrics,) = (json.loads(line) for line in woken.log.splitlines() if "_aws" in line)
    assert (metrics["Records"], metrics["SetAside"]) == (1, 1)
    assert reply(functions.invoke("fan", {}, env))["records"] == 1
    assert len(letters(kafka, topic)) == 2


def test_fan_goes_on_across_deadlines(functions, millrace, bucket, kafka, new_topic, slow_store):
    topic, lines = new_topic(1), numbered(12_000, 4_000)
    millrace("split", bucket.put("big.log", text(lines)), "--topic", topic)
    slow = {**slow_store, "MILLRACE_FAN_TAKEOVER": "1s"}
    function = functions.start("fan", {"MILLRACE_FAN_TOPIC": topic, **slow})
    pointers, woken = f"{topic}.pointers", 0
    # As the mapping does: each record of the pointer topic is handed over until that succeeds.
    for _ in range(50):
        if not (new := kafka.read(pointers)[woken:]):
            break
        woken += 0 if function.invoke(events.kafka_mapping(pointers, new), 4).failed else len(new)
    assert set(kafka.values(pointers)[1:]) == {b'{"continue":true}'}
    assert kafka.values(topic) == lines


def test_split_goes_on_across_deadlines(functions, bucket):
    lines = numbered(1_200)
    bucket.put("big.log", text(lines))
    function = functions.start(
        "split", {"MILLRACE_SPLIT_LINES": 2, "MILLRACE_SPLIT_TO": bucket.url("p/")}
    )
    event = bucket.notification("big.log")
    assert function.invoke(event, 1.5).failed
    reply(function.invoke(event, 120))
    assert bucket.lines("p/") == lines


def test_commands_and_wrong_events(functions, bucket, kafka, topic):
    bucket.put("in/a.csv", b"name\ncaf\xe9\n")
    function = functions.start("fan", {"MILLRACE_FAN_TOPIC": topic})
    assert (
        reply(function.invoke({"command": "backfill", "source": bucket.url("in/")}, 60))[
            "dead_letters"
        ]
        == 1
    )
    assert reply(function.invoke({"command": "redrive", "encoding": "latin1"}, 60))["records"] == 1
    for event in (
        {"what": 1},
        {"command": "exec"},
        {"command": "backfill", "brokers": "127.0.0.1:1"},
    ):
        refused = function.invoke(event, 60)
        assert (refused.failed, refused.payload["errorType"]) == (True, "Usage")
    assert kafka.values(topic) == ['{"name":"café"}'.encode()]


def test_the_functions_work_under_cargo_lambda_watch(watched, bucket, topic):
    bucket.put("in/a.log", "a\nb\n")
    env = {f"MILLRACE_{job}_TOPIC": topic for job in ("SPLIT", "FAN", "ROLL")}
    env["MILLRACE_ROLL_TO"] = bucket.url("out/%Y-%m-%d/")
    assert reply(watched.invoke("split", bucket.notification("in/a.log"), env))["objects"] == 1
    assert reply(watched.invoke("fan", {}, env))["records"] == 2
    assert reply(watched.invoke("roll", {}, env))["records"] == 2
    assert bucket.lines("out/") == [b"a", b"b"]
