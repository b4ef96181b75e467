"""roll: where records go, and as what."""

import gzip
import json
import random
import re
import time
import zlib

import pytest

from support import eventually
from support.kafka import Record
from support.rolling import at, by_folder, markers

ID = r"\d{14}-\d{8}-[0-9a-f]{12}-\d{5}"


def test_each_record_is_written_once_however_often_it_runs(roll, bucket, kafka, topic):
    kafka.produce(topic, ["a", "b\n", "", b"\xff\x00"])
    report = roll("out/")
    assert (report["objects"], report["records"], report["bytes"]) == (1, 4, 8)
    assert roll("out/")["objects"] == 0
    kafka.produce(topic, ["c"])
    roll("out/")
    assert bucket.lines("out/") == [b"a", b"b", b"", b"\xff\x00", b"c"]
    assert all(re.fullmatch(rf"out/{ID}\.log\.gz", key) for key in bucket.keys("out/"))


def test_midnight_parts_the_days_and_a_late_record_is_marked_again(roll, bucket, kafka, topic):
    def run():
        return roll("%Y-%m-%d/", "--time-zone", "Asia/Singapore", env={"TZ": "America/Denver"})

    kafka.create(topic, config={"retention.ms": "-1"})
    before = Record("before", timestamp=at("2026-03-01T23:59:59.999+08:00"))
    kafka.produce(topic, [before, Record("after", timestamp=at("2026-03-02T00:00:00+08:00"))])
    run()
    assert by_folder(bucket) == {"2026-03-01": [b"before"], "2026-03-02": [b"after"]}
    assert markers(bucket) == ["2026-03-01", "2026-03-02"]
    assert bucket.get("2026-03-01/_SUCCESS") == b""

    bucket.delete("2026-03-01/_SUCCESS")
    bucket.delete("2026-03-02/_SUCCESS")
    kafka.produce(topic, [Record("late", timestamp=at("2026-03-01T12:00:00+08:00"))])
    assert run()["complete"] == [bucket.url("2026-03-01/")]
    assert by_folder(bucket)["2026-03-01"] == [b"before", b"late"]
    assert markers(bucket) == ["2026-03-01"]


def test_an_open_window_has_no_marker(roll, bucket, kafka, topic):
    kafka.produce(topic, ["now"])
    roll("%Y/", "--grace", "1m")
    assert bucket.lines() == [b"now"]
    assert markers(bucket) == []


def test_a_day_of_25_hours_is_one_object(roll, bucket, kafka, topic):
    times = ["2026-11-01T00:00:00-04:00", "2026-11-01T23:30:00-05:00"]
    kafka.produce(topic, [json.dumps({"ts": each}) for each in times])
    roll("%Y-%m-%d/", "--time-zone", "America/New_York", "--time-field", "ts")
    assert [key.split("/")[0] for key in bucket.keys("")] == ["2026-11-01"]


def test_times_out_of_order_make_no_more_objects(roll, bucket, kafka, topic):
    times = ["01:59:58", "02:00:01", "01:59:59", "02:00:02"]
    kafka.produce(topic, [json.dumps({"at": {"t": f"2026-01-05T{each}Z"}}) for each in times])
    assert roll("%Y%m%d/%H/%M%S", "--time-field", "at.t")["objects"] == 2
    assert [key[:16] for key in bucket.keys("")] == ["20260105/01/5958", "20260105/02/0001"]


def test_a_time_format_and_rounding(roll, bucket, kafka, topic):
    kafka.produce(topic, ['{"t":"05/Jan/2026:10:19:59 +0100"}'])
    time_format = "%d/%b/%Y:%H:%M:%S %z"
    roll("%Y%m%d/%H%M/", "--time-field", "t", "--time-format", time_format, "--round", "10m")
    assert markers(bucket) == ["20260105/0910"]


def test_a_value_comes_from_a_header_or_a_field_and_stays_in_its_folder(roll, bucket, kafka, topic):
    with_header = Record('{"k":"field"}', headers=[("k", b"header")])
    kafka.produce(topic, [with_header, '{"k":"../a/b"}', '{"k":7}', "{}", '{"k":"é +"}'])
    roll("t/k=%{k}/")
    values = ["..%2Fa%2Fb", "7", "__HIVE_DEFAULT_PARTITION__", "header", "é +"]
    assert list(by_folder(bucket)) == [f"t/k={value}" for value in values]


def test_a_records_own_topic_partition_and_key(roll, bucket, kafka, topic):
    kafka.create(topic, 2)
    kafka.produce(topic, [Record("a", key="_k", partition=1), Record("b", partition=0)])
    roll("%{@topic}/%{@partition}/%{@key}/")
    assert by_folder(bucket) == {f"{topic}/0/unknown": [b"b"], f"{topic}/1/%5Fk": [b"a"]}


def test_records_with_no_time_or_path_are_dead_letters(roll, bucket, kafka, topic):
    good, too_long = '{"ts":1767225600}', json.dumps({"ts": 1767225600, "k": "x" * 2000})
    kafka.produce(topic, [good, "{}", '{"ts":"soon"}', too_long, good])
    report = roll("t/day=%Y%m%d/%{k}/", "--time-field", "ts", status=3)
    assert (report["records"], report["dead_letters"]) == (2, 3)
    assert by_folder(bucket) == {"t/day=20260101/unknown": [good.encode()] * 2}
    letters = [json.loads(line) for line in bucket.lines("t/_dead-letters/")]
    assert [(letter["offset"], letter["value"]) for letter in letters] == [
        (1, "{}"),
        (2, '{"ts":"soon"}'),
        (3, too_long),
    ]
    assert letters[0]["reason"] == "ts is missing"
    assert roll("t/day=%Y%m%d/%{k}/", "--time-field", "ts")["dead_letters"] == 0


def test_only_committed_values_are_written(roll, bucket, kafka, topic):
    with kafka.transaction() as transaction:
        transaction.produce(topic, ["kept", Record(None, key="gone")])
    with kafka.transaction(commit=False) as transaction:
        transaction.produce(topic, ["aborted"])
    assert roll("out/")["tombstones"] == 1
    assert bucket.lines("out/") == [b"kept"]


def test_json_that_spans_lines_is_put_on_one(roll, bucket, kafka, topic):
    kafka.produce(topic, ['{\r\n  "a": 1.10,\r\n  "b": "x\\n y"\r\n}\r\n', "not\njson"])
    roll("out/")
    assert bucket.lines("out/") == [b'{"a": 1.10,"b": "x\\n y"}', b"not", b"json"]


@pytest.mark.parametrize(
    ("codec", "extension", "magic"),
    [
        ("gzip", ".json.gz", b"\x1f\x8b"),
        ("zstd", ".json.zst", b"\x28\xb5"),
        ("none", ".json", b"0 "),
    ],
)
def test_codecs(roll, bucket, kafka, topic, codec, extension, magic):
    lines = [f"{number} {'text ' * 100}".encode() for number in range(8000)]
    kafka.produce(topic, lines)
    roll("out/part.json", "--codec", codec)
    [key] = bucket.keys()
    assert key.endswith(extension)
    assert bucket.get(key).startswith(magic)
    assert bucket.lines() == lines
    if codec == "gzip":
        first_member = zlib.decompress(bucket.get(key), wbits=31)
        assert first_member == gzip.decompress(bucket.get(key))


def test_objects_are_cut_near_the_size_and_sort_in_order(roll, bucket, kafka, topic):
    dice = random.Random(1)
    lines = [dice.randbytes(150).hex().encode() for _ in range(12_000)]
    kafka.produce(topic, lines)
    roll("out/", "--max-size", "400KB")
    sizes = [len(bucket.get(key)) for key in bucket.keys("")]
    assert len(sizes) > 3
    assert all(380_000 < size < 420_000 for size in sizes[:-1])
    assert bucket.lines() == lines


def test_a_roll_waits_for_its_interval_or_its_size(roll, bucket, kafka, topic):
    kafka.produce(topic, ["first"])
    assert roll("out/", "--interval", "1h")["records"] == 1
    kafka.produce(topic, ["second"])
    assert roll("out/", "--interval", "1h")["records"] == 0
    assert roll("out/", "--interval", "1h", "--flush")["records"] == 1
    kafka.produce(topic, [random.Random(seed).randbytes(10_000) for seed in range(30)])
    assert roll("out/", "--interval", "1h", "--max-size", "400KB")["records"] == 0
    assert roll("out/", "--interval", "1h", "--max-size", "200KB")["records"] == 30
    kafka.produce(topic, ["last"])
    assert roll("out/", "--interval", "1ms")["records"] == 1


def test_a_windows_end_makes_a_roll_due_and_empty_windows_are_marked(roll, bucket, kafka, topic):
    def run():
        return roll("%s/", "--interval", "1h", "--grace", "0s")

    kafka.create(topic)
    run()
    kafka.produce(topic, ["one"])
    time.sleep(2.1)
    assert run()["records"] == 1
    seconds = [int(folder) for folder in markers(bucket)]
    assert len(seconds) >= 2
    assert seconds == list(range(seconds[0], seconds[-1] + 1))
    assert set(by_folder(bucket)) < set(markers(bucket))


def test_an_open_transaction_holds_the_marker_back(roll, bucket, kafka, topic):
    def run():
        return roll("%Y%m%d/", "--time-field", "ts")

    record = '{"ts":"2026-01-01T00:00:00Z"}'
    kafka.produce(topic, [record])
    with kafka.transaction() as transaction:
        transaction.produce(topic, [record])
        assert run()["records"] == 1
        assert markers(bucket) == []
    # A producer that always has one open must not hold it back for ever.
    with kafka.transaction() as transaction:
        transaction.produce(topic, ['{"ts":"2026-01-02T00:00:00Z"}'])
        assert run()["records"] == 1
        assert markers(bucket) == ["20260101"]


def test_following_shows_a_lone_record_and_stops_cleanly(roll, bucket, kafka, topic):
    kafka.produce(topic, ["first"])
    running = roll.start("out/", "--follow", "--interval", "1s")
    eventually(lambda: bucket.lines() == [b"first"])
    kafka.produce(topic, ["second"])
    eventually(lambda: bucket.lines() == [b"first", b"second"])
    assert running.stop().report["records"] == 2


def test_a_first_run_starts_where_it_is_told(roll, bucket, kafka, topic):
    kafka.create(topic, config={"retention.ms": "-1"})
    days = [Record(f"day {day}", timestamp=at(f"2026-01-0{day}T00:00:00Z")) for day in (1, 2)]
    kafka.produce(topic, days)
    for _ in range(2):
        roll("latest/", "--from", "latest", "--name", "latest")
        roll("time/", "--from", "2026-01-01T12:00:00Z", "--name", "time")
        kafka.produce(topic, ["new"])
    assert by_folder(bucket) == {"latest": [b"new"], "time": [b"day 2", b"new"]}


def test_a_changed_destination_needs_a_name_or_a_redirect(roll, bucket, kafka, topic):
    kafka.produce(topic, ["a"])
    roll("old/")
    kafka.produce(topic, ["b"])
    assert "--redirect" in roll("new/", status=2)["error"]["message"]
    roll("second/", "--name", "second")
    roll("new/", "--redirect")
    roll("new/")
    assert by_folder(bucket) == {"new": [b"b"], "old": [b"a"], "second": [b"a", b"b"]}


def test_a_list_or_a_pattern_of_topics(millrace, bucket, kafka, topic):
    for name in ["a", "b", "c", "c.pointers"]:
        kafka.produce(f"{topic}-{name}", [name])
    to = bucket.url("%{@topic}/")
    assert millrace.json("roll", "--topic", f"{topic}-a,{topic}-b", "--to", to)["records"] == 2
    assert millrace.json("roll", "--topic", f"^{topic}-.*", "--to", to)["records"] == 1
    assert by_folder(bucket) == {f"{topic}-{name}": [name.encode()] for name in "abc"}


def test_a_missing_topic_fails_and_holds_no_other_up(millrace, bucket, kafka, topic):
    kafka.produce(topic, ["a"])
    topics = f"{topic},{topic}-missing"
    result = millrace("roll", "--topic", topics, "--to", bucket.url("%{@topic}/"), status=1)
    assert f"{topic}-missing does not exist" in result.stderr
    assert bucket.lines() == [b"a"]


def test_a_missing_bucket_is_named(millrace, kafka, topic):
    kafka.produce(topic, ["a"])
    result = millrace("roll", "--topic", topic, "--to", f"s3://{topic}/", status=1)
    assert f"Create the bucket {topic}" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--to", "s3://b/%Y/%Q/"], "\n  s3://b/%Y/%Q/\n            ^^"),
        (["--time-zone", "Singapore/Asia"], "not a time zone"),
        (["--round", "90m"], "--round"),
        (["--worker", "0/2"], "from 1 to N"),
        (["--topic", "a,b"], "%{@topic}"),
        (["--to", "s3://b/x.gz", "--codec", "none"], "ends in .gz"),
        (["--time-field", "t", "--time-format", "yyyy-MM-dd"], "strptime"),
        (["--table", "db.t"], "name=value"),
        (["--from", "yesterday"], "--from"),
    ],
)
def test_wrong_settings_are_refused(millrace, arguments, complaint):
    env = {"MILLRACE_ROLL_TOPIC": "t", "MILLRACE_ROLL_TO": "s3://b/%Y/"}
    assert complaint in millrace("roll", *arguments, env=env, status=2).stderr


def test_the_function_rolls_on_a_schedule(functions, watched, bucket, kafka, topic):
    env = {"MILLRACE_ROLL_TOPIC": topic, "MILLRACE_ROLL_TO": bucket.url("out/")}
    scheduled = {"source": "aws.events", "detail-type": "Scheduled Event", "detail": {}}
    for runner, event in [(functions, scheduled), (watched, {})]:
        kafka.produce(topic, ["a"])
        assert runner.invoke("roll", event, env).payload["records"] == 1
    assert bucket.lines() == [b"a", b"a"]


def test_in_place_of_flumes_s3_sink(roll, bucket, kafka, topic):
    def event(body, key):
        headers = [("timestamp", b"1431068649123"), ("key", key), ("app", b"shop")]
        return Record(body, headers=headers)

    kafka.produce(topic, [event("one", b"a"), event("two", b"b"), event("three", b"a")])
    sink = ["--time-field", "timestamp", "--max-open-files", "5000", "--uploads", "5"]
    roll("date=%Y%m%d/key=%{key}/%{app}_name.json", *sink, "--interval", "30s")
    assert by_folder(bucket) == {
        "date=20150508/key=a": [b"one", b"three"],
        "date=20150508/key=b": [b"two"],
    }
    assert all(re.search(rf"/shop_name-{ID}\.json\.gz$", key) for key in bucket.keys(""))


def test_in_place_of_hekas_s3_output(millrace, bucket, kafka, topic, tmp_path):
    (tmp_path / "millrace.toml").write_text(f"""
        brokers = "{kafka.brokers}"
        [roll]
        topic = "{topic}"
        to = "{bucket.url("/error-logs/%Y-%m-%d/.gz")}"
        time-zone = "Asia/Singapore"
        interval = "1h"
        buffer-dir = "heka/buffer/s3"
        buffer-memory = 1000000
    """)
    kafka.create(topic, config={"retention.ms": "-1"})
    lines = [
        f"error {random.Random(number).randbytes(300).hex()}".encode() for number in range(20_000)
    ]
    kafka.produce(
        topic, [Record(line, timestamp=at("2015-05-18T23:59:59+08:00")) for line in lines]
    )
    millrace("roll", "--config", "millrace.toml", env={"MILLRACE_BROKERS": None})
    [key] = bucket.keys()
    assert re.fullmatch(rf"error-logs/2015-05-18/{ID}\.gz", key)
    assert bucket.lines() == lines
    assert list((tmp_path / "heka/buffer/s3").iterdir()) == []
