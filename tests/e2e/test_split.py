"""split, through the command."""

import gzip
import json
import time
import zlib

import pytest

from support import eventually
from support.fanning import letters, numbered, text


def test_without_a_cut_it_only_announces(millrace, bucket, kafka, topic):
    bucket.put("in/a.txt", "id\n1\n")
    assert (
        millrace.json("split", bucket.url("in/"), "--topic", topic, "--format", "csv")["objects"]
        == 1
    )
    assert kafka.values(topic) == []
    millrace("fan", "--topic", topic)
    assert kafka.values(topic) == [b'{"id":"1"}']


def test_pieces_are_made_once_and_the_source_is_not_delivered_too(millrace, bucket, kafka, topic):
    lines = numbered(1050)
    bucket.put("in/day/big.log.gz", gzip.compress(text(lines)))
    split = (
        "split",
        bucket.url("in/"),
        "--lines",
        100,
        "--to",
        bucket.url("in/pieces"),
        "--topic",
        topic,
    )
    first = millrace.json(*split)
    assert (first["objects"], first["records"]) == (11, 1050)
    pieces = bucket.keys("in/pieces/")
    assert all(key.startswith("in/pieces/day/big-") and key.endswith(".log.gz") for key in pieces)
    # One member each: zlib stops after the first.
    assert [zlib.decompress(bucket.get(key), 31) for key in pieces] == [
        text(lines[start : start + 100]) for start in range(0, 1050, 100)
    ]
    assert millrace.json(*split)["objects"] == 0
    assert "other settings" in millrace(*split[:3], 50, *split[4:], status=2).stderr

    millrace("fan", bucket.url("in/"), "--topic", topic)
    assert bucket.keys("in/pieces/") == pieces
    assert kafka.values(topic) == lines


def test_a_source_that_fan_has_delivered_is_not_cut(millrace, bucket, topic):
    url = bucket.put("a.log", "a\nb\n")
    millrace("fan", url, "--topic", topic)
    report = millrace.json("split", url, "--lines", 1, "--to", bucket.url("p/"), "--topic", topic)
    assert (report["duplicates"], bucket.keys("p/")) == (1, [])


def test_each_csv_piece_has_the_header_and_whole_rows(millrace, bucket, tmp_path):
    rows = [b'%d,"two\nlines, one ""row"""\r\n' % number for number in range(3)]
    (tmp_path / "x.csv").write_bytes(b"id,note\r\n" + b"".join(rows))
    millrace("split", "x.csv", "--size", 1, "--to", bucket.url("p/"), "--codec", "zstd")
    pieces = bucket.objects("p/")
    assert list(pieces.values()) == [b"id,note\r\n" + row for row in rows]
    assert all(key.endswith(".csv.zst") for key in pieces)


def test_a_local_folder_goes_to_kafka_in_order(millrace, bucket, kafka, new_topic, tmp_path):
    topic = new_topic(1)
    (tmp_path / "data/sub").mkdir(parents=True)
    (tmp_path / "data/a.json").write_text(json.dumps([{"n": n} for n in range(5)], indent=1))
    (tmp_path / "data/sub/b.ndjson").write_text('{"n":5}\n{"n":6}')
    (tmp_path / "data/.DS_Store").write_text("no")
    split = ("split", "data", "--lines", 2, "--to", bucket.url("p/"), "--topic", topic)
    assert millrace.json(*split)["objects"] == 4
    (tmp_path / "data/c.ndjson").write_text('{"n":7}')
    assert millrace.json(*split)["objects"] == 1
    millrace("fan", "--topic", topic)
    assert [record.json()["n"] for record in kafka.read(topic)] == list(range(8))


def test_pieces_of_several_parts(millrace, bucket):
    content = text(numbered(2_500, 10_000))
    millrace("split", bucket.put("big.log", content), "--size", "11MiB", "--to", bucket.url("p/"))
    pieces = list(bucket.objects("p/").values())
    assert b"".join(pieces) == content
    assert [len(piece) >> 20 for piece in pieces] == [11, 11, 1]


def test_a_killed_split_resumes_and_fan_waits_for_it(millrace, bucket, kafka, topic):
    lines = numbered(450)
    url = bucket.put("big.log", text(lines))
    split = ("split", url, "--lines", 1, "--to", bucket.url("p/"), "--topic", topic)
    running = millrace.start(*split)
    eventually(lambda: bucket.keys("p/"), "the first pieces")
    running.kill()
    millrace("fan", url, "--topic", topic, status=3)
    assert "run split again" in letters(kafka, topic)[0]["reason"]

    assert millrace.json(*split)["objects"] < 450
    millrace("redrive", "--topic", topic)
    assert kafka.values(topic) == lines
    assert len(bucket.keys("p/")) == 450


def test_an_unreadable_source_is_set_aside_until_its_settings_are_mended(
    millrace, bucket, kafka, topic
):
    bucket.put("in/a.csv", "Sales report\n\nid,price\n1,2\n3,4\n")
    split = ("split", bucket.url("in/"), "--lines", 1, "--to", bucket.url("p/"), "--topic", topic)
    assert "--skip-rows" in millrace(*split, status=3).stderr
    assert [letter["source"] for letter in letters(kafka, topic)] == [bucket.url("in/a.csv")]
    millrace(*split, "--skip-rows", 2)
    millrace("fan", "--topic", topic)
    assert [record.json()["id"] for record in kafka.read(topic)] == ["1", "3"]


def test_pieces_of_a_few_parts_take_bounded_memory(millrace, bucket):
    url = bucket.put("big.log.gz", gzip.compress((b"x" * 999 + b"\n") * 30_000, 1) * 15)
    cut = "--size", "15MB", "--codec", "none", "--to", bucket.url("pieces/")
    running, peak = millrace.start("split", url, *cut, "--json"), 0
    while running.running:
        peak = max(peak, running.peak_memory)
        time.sleep(0.01)
    assert running.wait().report["objects"] == 30
    assert 0 < peak < 128 << 20


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["s3://b/k"], "--topic"),
        (["s3://b/k", "--lines", "5"], "--to"),
        (["s3://b/k", "--to", "s3://b/p/"], "--lines"),
        (["s3://b/in/", "--lines", "5", "--to", "s3://b/"], "holds the source"),
        (["s3://b/k", "--lines", "0", "--to", "s3://b/p/"], "--lines"),
    ],
)
def test_wrong_usage(millrace, arguments, named):
    assert named in millrace("split", *arguments, status=2).stderr
