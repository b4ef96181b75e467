"""fan, on the files that users land in a bucket."""

import gzip
import json
import struct

import pytest
import zstandard

from support import eventually
from support.fanning import letters, numbered, text

ARRAY = b'[\n  {"n": 1},\n  {"n": 2}\n]\n'
CLOUDWATCH = {
    "messageType": "DATA_MESSAGE",
    "logGroup": "g",
    "logStream": "s",
    "logEvents": [{"id": "1", "timestamp": 5, "message": "hi"}],
}
GOOD = {
    "members.log": (gzip.compress(b"a\nb") + gzip.compress(b"c\nd\n"), [b"a", b"bc", b"d"]),
    "twice.log": (zstandard.compress(gzip.compress(b"a\r\nb")), [b"a", b"b"]),
    "x.NDJSON": (b'\xef\xbb\xbf{"n":1}\r\n\r\n{"n":2}', [b'{"n":1}', b'{"n":2}']),
    "joined.json": (b'{"n":1}{"n":2}{"n":3}', [b'{"n":1}', b'{"n":2}', b'{"n":3}']),
    "array.json.gz": (gzip.compress(ARRAY), [b'{"n": 1}', b'{"n": 2}']),
    "quoted.csv": (
        b'id,note\r\n007,"two\nlines, one ""row"""\r\n',
        [b'{"id":"007","note":"two\\nlines, one \\"row\\""}'],
    ),
    "semicolons.csv": (b"id;price\n1;2,50\n", [b'{"id":"1","price":"2,50"}']),
    "excel.tsv": ("a\tb\r\né\t2\r\n".encode("utf-16"), ['{"a":"é","b":"2"}'.encode()]),
    "empty.log": (b"", []),
}


def by_source(kafka, topic):
    found = {}
    for record in kafka.read(topic):
        name = dict(record.headers)["millrace.source"].decode().rsplit("/", 1)[1]
        found.setdefault(name, []).append(record)
    return found


def test_each_kind_of_file_gives_its_records(millrace, bucket, kafka, topic):
    for name, (content, _) in GOOD.items():
        bucket.put(f"in/{name}", content)
    bucket.put("in/delivery", gzip.compress(json.dumps(CLOUDWATCH).encode()))
    report = millrace.json("fan", bucket.url("in/"), "--topic", topic, "--source-headers")

    found = by_source(kafka, topic)
    event = found.pop("delivery")[0].json()
    assert (event["logGroup"], event["logStream"], event["message"]) == ("g", "s", "hi")
    values = {name: [record.value for record in records] for name, records in found.items()}
    assert values == {name: records for name, (_, records) in GOOD.items() if records}
    numbers = [dict(record.headers)["millrace.record"] for record in found["joined.json"]]
    assert numbers == [b"1", b"2", b"3"]
    assert report["objects"] == len(GOOD) + 1


def test_numbers_keep_their_digits_in_value_and_key(millrace, bucket, kafka, topic):
    line = b'{"z":9007199254740993,"a":1.10,"e":1E400}'
    millrace("fan", bucket.put("a.json", line), "--topic", topic, "--key", "z")
    assert [(it.key, it.value) for it in kafka.read(topic)] == [(b"9007199254740993", line)]


def java_partition(key, partitions):
    """Kafka's default partitioner: MurmurHash2 with its seed."""
    factor, mask = 0x5BD1E995, 0xFFFFFFFF
    whole = len(key) // 4 * 4
    state = 0x9747B28C ^ len(key)
    for (word,) in struct.iter_unpack("<I", key[:whole]):
        word = word * factor & mask
        state = (state * factor & mask) ^ ((word ^ word >> 24) * factor & mask)
    if key[whole:]:
        state = (state ^ int.from_bytes(key[whole:], "little")) * factor & mask
    state = (state ^ state >> 13) * factor & mask
    return ((state ^ state >> 15) & 0x7FFFFFFF) % partitions


def test_keys_go_where_java_puts_them_and_keep_their_order(millrace, bucket, kafka, topic):
    keys = ["", "é", *(f"user-{n}" for n in range(40))]
    for version in range(30):
        rows = [json.dumps({"user": {"id": key}, "v": version}) for key in keys]
        bucket.put(f"in/{version:02}.jsonl", "\n".join(rows))
    millrace("fan", bucket.url("in/"), "--topic", topic, "--key", "user.id", "--partitions", 7)

    records = kafka.read(topic)
    assert all(record.partition == java_partition(record.key, 7) for record in records)
    for key in keys:
        assert [it.json()["v"] for it in records if it.key == key.encode()] == list(range(30))
    assert {record.partition for record in kafka.read(f"{topic}.pointers")} == {0}


def test_spread_uses_every_lane(millrace, bucket, kafka, topic):
    for number in range(30):
        bucket.put(f"in/{number}.json", '{"id":1}')
    millrace("fan", bucket.url("in/"), "--topic", topic, "--key", "id", "--spread")
    assert {record.partition for record in kafka.read(f"{topic}.pointers")} == {0, 1, 2, 3}
    assert len(kafka.read(topic)) == 30


def test_a_malformed_line_is_a_dead_letter_between_good_ones(millrace, bucket, kafka, topic):
    url = bucket.put("a.jsonl", '{"n":1}\n{"n":\n{"n":3}\n')
    report = millrace.json("fan", url, "--topic", topic, status=3)
    assert kafka.values(topic) == [b'{"n":1}', b'{"n":3}']
    assert [(it["source"], it["record"]) for it in letters(kafka, topic)] == [(url, 2)]
    assert (report["records"], report["dead_letters"]) == (2, 1)


def test_the_size_limit_is_what_the_topic_takes(millrace, bucket, kafka, new_topic):
    topic = new_topic(1, {"max.message.bytes": "2000000"})
    large = numbered(1, 1_900_000)[0]
    url = bucket.put("a.log", text([b"a", b"x" * 12_000_000, large, b"b"]))
    millrace("fan", url, "--topic", topic, status=3)
    assert kafka.values(topic) == [b"a", large, b"b"]
    assert [letter["record"] for letter in letters(kafka, topic)] == [2]


def test_a_topic_that_takes_little_gets_small_batches(millrace, bucket, kafka, new_topic):
    topic, lines = new_topic(1, {"max.message.bytes": "2000"}), numbered(300, 1700)
    millrace("fan", bucket.put("a.log", text(lines)), "--topic", topic)
    assert kafka.values(topic) == lines


@pytest.mark.parametrize("count", [1_000, 40_000], ids=["held back", "aborted"])
def test_a_cut_archive_delivers_nothing(millrace, bucket, kafka, topic, count):
    bucket.put("in/a.log", "a\n")
    bucket.put("in/b.log.gz", gzip.compress(text(numbered(count, 300)), 1)[:-900])
    bucket.put("in/c.log", "c\n")
    report = millrace.json("fan", bucket.url("in/"), "--topic", topic, "--lanes", 1, status=3)
    assert sorted(kafka.values(topic)) == [b"a", b"c"]
    assert [letter["source"] for letter in letters(kafka, topic)] == [bucket.url("in/b.log.gz")]
    assert (report["objects"], report["records"], report["dead_letters"]) == (2, 2, 1)


def test_a_large_cut_archive_says_how_far_it_got(millrace, bucket, kafka, topic):
    lines = numbered(4_000, 10_000)
    url = bucket.put("big.log.gz", gzip.compress(text(lines), 1)[:-900])
    millrace("fan", url, "--topic", topic, status=3)
    (letter,) = letters(kafka, topic)
    assert letter["after_record"] > 3_900
    assert f"delivered up to record {letter['after_record']}" in letter["reason"]
    assert kafka.values(topic) == lines[: letter["after_record"]]


def test_huge_lines_take_bounded_memory(millrace, bucket, kafka, topic):
    event = json.dumps({"eventVersion": "1.08", "eventName": "GetObject", "pad": "x" * 100_000})
    trail = '{"Records":[' + ",".join([event] * 2_000) + "]}"
    bucket.put(
        "in/1_CloudTrail_us-east-1_20270101T0000Z_a.json.gz", gzip.compress(trail.encode(), 1)
    )
    bucket.put("in/bomb.log.gz", gzip.compress(b"x" * 300_000_000, 1))
    running = millrace.start("fan", bucket.url("in/"), "--topic", topic, "--follow", "--json")
    group = f"millrace.fan.{topic}"
    eventually(lambda: kafka.group_offsets(group, f"{topic}.pointers") == 2, "both objects")
    assert 0 < running.peak_memory < 128 << 20
    report = running.stop(status=3).report
    assert (report["records"], report["dead_letters"]) == (2_000, 1)
    assert report["bytes"] == 2_000 * len(event)


def test_what_cannot_be_read_names_its_cause(millrace, bucket, kafka, topic):
    bucket.put("in/a.parquet", b"PAR1\x15\x04\x15\x00\n\x00\x00PAR1")
    bucket.put("in/b.csv", "Sales report\n\nid,price\n1,2\n3,4\n")
    millrace("fan", bucket.url("in/"), "--topic", topic, "--lanes", 1, status=3)
    parquet, title = (letter["reason"] for letter in letters(kafka, topic))
    assert "Parquet" in parquet
    assert "--skip-rows" in title
    assert kafka.values(topic) == []


def test_a_compacted_topic_takes_only_keyed_records(millrace, bucket, kafka, new_topic):
    topic = new_topic(1, {"cleanup.policy": "compact"})
    url = bucket.put("a.jsonl", '{"id":1}\n{}\n')
    millrace("fan", url, "--topic", topic, "--key", "id", status=3)
    assert kafka.values(topic) == [b'{"id":1}']
    assert [letter["record"] for letter in letters(kafka, topic)] == [2]


def test_a_dry_run_shows_records_and_touches_nothing(millrace, bucket, kafka, topic):
    bucket.put("in/a.csv", "id,name\n" + "".join(f"{n},\x1b[31m\n" for n in range(50)))
    arguments = (bucket.url("in/"), "--topic", topic, "--key", "id", "--dry-run")
    preview = millrace.json("fan", *arguments)["preview"]
    assert preview[0] == {"key": "0", "value": '{"id":"0","name":"\\u001b[31m"}'}
    assert len(preview) == 10
    assert "\x1b" not in millrace("fan", *arguments, "--format", "lines").stdout
    assert topic not in kafka.topics()
    assert bucket.keys(hidden=True) == ["in/a.csv"]
