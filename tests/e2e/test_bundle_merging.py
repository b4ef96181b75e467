"""bundle: a bundle reads as its inputs did, and what cannot be merged stays."""

import gzip
import random
import subprocess
import zlib

import duckdb
import pytest
import zstandard

PACK = {"": bytes, ".gz": gzip.compress, ".zst": zstandard.compress}
STRATEGIES = [zlib.Z_DEFAULT_STRATEGY, zlib.Z_FIXED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE]
FLUSHES = [
    zlib.Z_NO_FLUSH,
    zlib.Z_PARTIAL_FLUSH,
    zlib.Z_SYNC_FLUSH,
    zlib.Z_FULL_FLUSH,
    zlib.Z_BLOCK,
]


@pytest.fixture
def merge(millrace, bucket):
    """Bundles these files, and returns the report."""

    def run(files, status=0):
        for name, body in files.items():
            bucket.put(f"in/{name}", body)
        arguments = bucket.url("in/"), "--to", bucket.url("out/"), "--no-manifest"
        return millrace.json("bundle", *arguments, status=status)

    return run


def bundles(bucket):
    """Each bundle's extensions and text."""
    return sorted((key.partition(".")[2], text) for key, text in bucket.objects("out/").items())


def one_member(data):
    """The text, on which GNU gzip and a reader of only one member must agree."""
    text = subprocess.run(["gzip", "-dc"], input=data, capture_output=True, check=True).stdout
    is_same = zlib.decompress(data, 31) == text
    assert is_same
    return text


def hex_lines(seed, size):
    return random.Random(seed).randbytes(size // 2).hex("\n", 40).encode() + b"\n"


@pytest.mark.parametrize("codec", PACK)
@pytest.mark.parametrize(
    ("extension", "texts", "expected"),
    [
        ("log", ["a", "b\n"], "a\nb\n"),
        ("log", ["\ufeffa\r\n", "", "\ufeffb"], "a\r\nb\n"),
        ("ndjson", ['{"n":1.10}', '\ufeff{"n":2}\n'], '{"n":1.10}\n{"n":2}\n'),
        ("json", ['[{"n":1},\n {"n":2}]', "[]", '{"n":3}'], '{"n":1}\n{"n":2}\n{"n":3}\n'),
        (
            "csv",
            ['id,note\n1,"a\nb"', "id,note\n", "\ufeffid,note\r\n2,c\n"],
            'id,note\n1,"a\nb"\n2,c\n',
        ),
    ],
)
def test_text_is_merged_without_seams(merge, bucket, codec, extension, texts, expected):
    merge({f"{n}.{extension}{codec}": PACK[codec](text.encode()) for n, text in enumerate(texts)})
    assert bundles(bucket) == [(extension + codec, expected.encode())]
    assert bucket.keys("in/") == []
    if codec == ".gz":
        assert one_member(bucket.get(*bucket.keys("out/"))) == expected.encode()


def test_each_kind_gets_its_own_bundle(merge, bucket):
    files = {"a.csv": "id\n1\n", "b.csv": "other\n3\n", "c.CSV": "id\n2", "d.json": "{}"}
    merge(files | {"e.log": "plain", "f.log": gzip.compress(b"packed"), "g.log": ""})
    assert bundles(bucket) == [
        ("csv", b"id\n1\n2\n"),
        ("csv", b"other\n3\n"),
        ("json", b"{}\n"),
        ("log", b"plain\n"),
        ("log.gz", b"packed\n"),
    ]
    assert bucket.keys("in/") == []


@pytest.mark.parametrize("seed", range(3))
def test_gzip_of_any_making_joins_into_one_member(merge, bucket, seed):
    dice = random.Random(seed)
    files, expected = {}, b""
    for number in range(80):
        data = text = b""
        for _member in range(dice.choice([1, 1, 3])):
            level, strategy = dice.randrange(10), dice.choice(STRATEGIES)
            packer = zlib.compressobj(
                level, wbits=31, memLevel=dice.randint(1, 9), strategy=strategy
            )
            for _stretch in range(dice.randrange(4)):
                size = dice.choice([0, 1, 30, 2000, 70_000])
                stretch = bytes(dice.choices(dice.choice([b"a", b"ab\n", range(32, 127)]), k=size))
                data += packer.compress(stretch) + packer.flush(dice.choice(FLUSHES))
                text += stretch
            data += packer.flush()
        files[f"{number:02}.log.gz"] = data
        expected += text if text.endswith(b"\n") or not text else text + b"\n"
    gnu = subprocess.run(["gzip", "-9"], input=b"last\n", capture_output=True, check=True).stdout

    merge(files | {"z.log.gz": gnu + bytes(500)})

    data = bucket.get(*bucket.keys("out/"))
    is_same = one_member(data) == expected + b"last\n"
    assert is_same
    # Compressing again would shrink what was stored at level 0.
    assert abs(len(data) - sum(map(len, files.values()))) < 40 * len(files)


def test_large_gzip_tables_lose_their_headers(merge, bucket):
    tables = [hex_lines(number, 400_000) for number in range(24)]
    merge({f"{n:02}.csv.gz": gzip.compress(b"id\n" + it, 1 + n % 9) for n, it in enumerate(tables)})
    is_same = one_member(bucket.get(*bucket.keys("out/"))) == b"id\n" + b"".join(tables)
    assert is_same


@pytest.mark.parametrize("codec", [".gz", ".zst"])
def test_a_large_input_that_fails_at_its_end_leaves_no_trace(merge, bucket, codec):
    large = hex_lines(1, 24 << 20)
    pack = {".gz": lambda text: gzip.compress(text, 1), ".zst": zstandard.compress}[codec]
    packed = pack(large)
    files = {"a": pack(b"a"), "b": packed[:-900], "c": packed, "d": pack(b"d")}
    report = merge({f"{name}.log{codec}": body for name, body in files.items()}, status=3)
    assert [it["source"] for it in report["set_aside"]] == [bucket.url(f"in/b.log{codec}")]
    is_same = bundles(bucket) == [(f"log{codec}", b"a\n" + large + b"d\n")]
    assert is_same
    assert bucket.keys("in/") == [f"in/b.log{codec}"]


def test_what_cannot_be_merged_stays_and_holds_up_nothing(merge, bucket, tmp_path):
    duckdb.sql(f"copy (select 1 as n) to '{tmp_path}/a.parquet'")
    wrong_sum = bytearray(gzip.compress(b"text\n"))
    wrong_sum[-6] ^= 1
    bad = {
        "a.parquet": ((tmp_path / "a.parquet").read_bytes(), "Parquet"),
        "b.bin": (random.Random(1).randbytes(5000), "neither text"),
        "c.log.gz": (bytes(wrong_sum), "corrupt"),
        "d.json": (b'{"n":1}\n{"n":', "record 2"),
        "e.csv": (b'id\n"1\n', "never closed"),
    }
    good = {"x.json": "{}", "y.csv": "id\n2\n"}

    report = merge({name: body for name, (body, _) in bad.items()} | good, status=3)

    reasons = {it["source"]: it["reason"] for it in report["set_aside"]}
    for name, (_, reason) in bad.items():
        assert reason in reasons[bucket.url(f"in/{name}")]
    left = {key: bucket.get(key) for key in bucket.keys("in/")}
    assert left == {f"in/{name}": body for name, (body, _) in bad.items()}
    assert bundles(bucket) == [("csv", b"id\n2\n"), ("json", b"{}\n")]
