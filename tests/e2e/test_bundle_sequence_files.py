"""bundle on SequenceFiles that Hadoop writes, with Hadoop reading the result."""

import random
from contextlib import closing
from itertools import pairwise

import pytest

from support.hadoop import SYNC, Hadoop

CODECS = ["DefaultCodec", "GzipCodec", "SnappyCodec", "BZip2Codec"]
LAYOUTS = [("NONE", CODECS[0])] + [(how, codec) for how in ("RECORD", "BLOCK") for codec in CODECS]


@pytest.fixture(scope="module")
def hadoop(tmp_path_factory):
    with closing(Hadoop(tmp_path_factory.mktemp("hadoop"))) as oracle:
        yield oracle


def records(first, count):
    return [f"{n} {random.Random(n).randbytes(400).hex()}" for n in range(first, first + count)]


def bundle(millrace, bucket, *flags, **options):
    return millrace.json("bundle", bucket.url("in/"), "--to", bucket.url("out/"), *flags, **options)


@pytest.mark.parametrize(("layout", "codec"), LAYOUTS)
def test_hadoop_reads_a_bundle_whole_and_in_splits(millrace, bucket, hadoop, layout, codec):
    expected = []
    for index, count in enumerate([1, 0, 400, *[25] * 20]):
        own = records(len(expected), count)
        bucket.put(f"in/part-{index:02}", hadoop.write(own, layout, codec, key="LongWritable"))
        expected += own

    assert bundle(millrace, bucket, "--no-manifest")["records"] == len(expected)

    (key,) = bucket.keys("out/")
    data = bucket.get(key)
    assert hadoop.read(data) == expected
    edges = [0, len(data) // 3, len(data) * 2 // 3, len(data)]
    splits = [hadoop.read(data, start, end) for start, end in pairwise(edges)]
    assert all(splits)
    assert [record for split in splits for record in split] == expected
    assert bucket.keys("in/") == []


@pytest.mark.parametrize("layout", ["NONE", "RECORD", "BLOCK"])
def test_sync_entries_at_the_seams_lose_nothing_and_a_cut_file_stays(
    millrace, bucket, hadoop, layout
):
    for index, name in enumerate("abcd"):
        data = hadoop.write([SYNC, *records(index * 3, 3), SYNC], layout)
        bucket.put(f"in/{name}", data[:-30] if name == "b" else data)
        bucket.put(f"in/{name}.manifest", "")

    (left,) = bundle(millrace, bucket, status=3)["set_aside"]

    assert left["source"] == bucket.url("in/b")
    assert "cut short" in left["reason"]
    assert bucket.keys("in/") == ["in/b", "in/b.manifest"]
    (key,) = bucket.keys("out/")
    assert hadoop.read(bucket.get(key)) == records(0, 3) + records(6, 6)


def test_only_files_with_one_header_share_a_bundle(millrace, bucket, hadoop):
    kinds = [{}, {"key": "LongWritable"}, {"layout": "BLOCK"}, {"layout": "RECORD"}]
    for index in range(8):
        bucket.put(f"in/{index}.seq", hadoop.write([f"{index} v"], **kinds[index % 4]))

    bundle(millrace, bucket, "--no-manifest")

    assert all(key.endswith(".seq") for key in bucket.keys("out/"))
    found = sorted(hadoop.read(data) for data in bucket.objects("out/").values())
    assert found == [[f"{index} v", f"{index + 4} v"] for index in range(4)]


@pytest.mark.parametrize(("layout", "codec"), [it for it in LAYOUTS if it[1] != "BZip2Codec"])
def test_fan_delivers_an_announced_bundle(millrace, bucket, kafka, topic, hadoop, layout, codec):
    for index in range(2):
        bucket.put(f"in/{index}", hadoop.write(records(index * 40, 40), layout, codec))

    bundle(millrace, bucket, "--no-manifest", "--topic", topic)
    millrace("fan", "--topic", topic)

    delivered = [f"{it.key.decode()} {it.value.decode()}" for it in kafka.read(topic)]
    assert sorted(delivered) == sorted(records(0, 80))
