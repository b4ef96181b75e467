"""Dead letters, and delivering what they name."""

import json

from support.fanning import letters, pointer


def test_a_new_encoding_mends_a_row_once(millrace, bucket, kafka, topic):
    url = bucket.put("b.csv", b"name\nok\ncaf\xe9\n")
    millrace("fan", url, "--topic", topic, status=3)
    assert "--encoding" in letters(kafka, topic)[0]["reason"]
    mend = ("redrive", "--topic", topic, "--encoding", "windows-1252")
    assert millrace.json(*mend)["records"] == 1
    assert millrace.json(*mend)["records"] == 0
    # Without its consumer group a redrive meets the letter again, and the claim stops it.
    kafka.admin.delete_consumer_groups([f"millrace.redrive.{topic}"])[
        f"millrace.redrive.{topic}"
    ].result()
    assert millrace.json(*mend)["duplicates"] == 1
    assert sorted(json.loads(value)["name"] for value in kafka.values(topic)) == ["café", "ok"]


def test_what_fails_again_can_be_redriven_again(millrace, bucket, kafka, topic):
    url = bucket.put("a.csv", "Sales report\n\nid,price\n1,2\n3,4\n")
    millrace("fan", url, "--topic", topic, "--key", "id", status=3)
    assert millrace.json("redrive", "--topic", topic, status=3)["dead_letters"] == 1
    millrace("redrive", "--topic", topic, "--skip-rows", 2)
    assert sorted(record.key for record in kafka.read(topic)) == [b"1", b"3"]


def test_too_many_bad_records_leave_the_rest_to_a_redrive(millrace, bucket, kafka, new_topic):
    topic = new_topic(1)
    lines = [b"ok" if number % 2 else b"long-%d" % number for number in range(10)]
    url = bucket.put("a.log", b"\n".join(lines))
    millrace(
        "fan", url, "--topic", topic, "--max-record-size", 3, "--max-dead-letters", 2, status=3
    )
    parts = [(it.get("record"), it.get("after_record")) for it in letters(kafka, topic)]
    assert parts == [(1, None), (3, None), (None, 4)]
    assert kafka.values(topic) == [b"ok"] * 2
    millrace("redrive", "--topic", topic, "--max-record-size", "1KB")
    assert sorted(kafka.values(topic)) == sorted(lines)


def test_a_new_format_mends_a_line(millrace, bucket, kafka, topic):
    millrace("fan", bucket.put("a.jsonl", '{"n":1}\n{"n":\n{"n":3}\n'), "--topic", topic, status=3)
    millrace("redrive", "--topic", topic, "--format", "lines")
    assert sorted(kafka.values(topic)) == [b'{"n":', b'{"n":1}', b'{"n":3}']


def test_settings_that_renumber_the_records_are_refused(millrace, bucket, kafka, topic):
    millrace("fan", bucket.put("a.csv", b"name\nok\ncaf\xe9\n"), "--topic", topic, status=3)
    refused = millrace("redrive", "--topic", topic, "--columns", "name", status=3)
    assert "other records" in refused.stderr
    millrace("redrive", "--topic", topic, "--encoding", "latin1")
    assert sorted(json.loads(value)["name"] for value in kafka.values(topic)) == ["café", "ok"]


def test_an_object_that_came_late_is_delivered_once(millrace, bucket, kafka, topic):
    kafka.produce(f"{topic}.pointers", [pointer(bucket, "late.log")] * 2 + ["not a pointer"])
    millrace("fan", "--topic", topic, status=3)
    url = bucket.put("late.log", "a\n")
    millrace("redrive", "--topic", topic)
    millrace("fan", url, "--topic", topic)
    assert kafka.values(topic) == [b"a"]
