"""bundle: what it chooses, and what it does once a bundle is visible."""

import json
import re
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from support import eventually

MOVE = ("--replace", "/flagged/", "--with", "/loaded/")


@pytest.fixture
def arguments(bucket):
    return "bundle", bucket.url("in/"), "--to", bucket.url("out/")


@pytest.fixture
def bundle(millrace, arguments):
    return lambda *flags, **options: millrace.json(*arguments, *flags, **options)


def ready(bucket, name, body=None, manifest=""):
    bucket.put(f"in/{name}", f"{name}\n" if body is None else body)
    bucket.put(f"in/{name}.manifest", manifest)


def contents(bucket):
    return list(bucket.objects("out/").values())


def test_a_file_waits_for_its_manifest(bundle, bucket):
    ready(bucket, "a")
    bucket.put("in/b", "b\n")
    report = bundle("--max-files", 2)
    assert (report["objects"], report["waiting"], report["without_manifest"]) == (0, 1, 1)
    assert bucket.keys(hidden=True) == ["in/a", "in/a.manifest", "in/b"]

    bucket.put("in/b.manifest", "")
    report = bundle("--max-files", 2)
    assert (report["objects"], report["records"], report["bytes"]) == (1, 2, 4)
    assert contents(bucket) == [b"a\nb\n"]
    assert bucket.keys("in/") == []


def test_names_that_sort_between_a_file_and_its_manifest_pair_too(bundle, bucket):
    names = ["a", "a\x01\r", "a b+é%20", "a&<", "a-1", "a.b", "a.b.c", "a.z"]
    for name in names:
        ready(bucket, name)
    bundle()
    assert bucket.lines("out/") == [name.encode() for name in names]
    assert bucket.keys("in/") == []


@pytest.mark.parametrize("threshold", [("--max-files", 2), ("--max-size", "3B")])
def test_the_rest_waits_below_a_threshold_until_it_is_flushed(bundle, bucket, threshold):
    for name in "abcde":
        ready(bucket, name)
    bundle(*threshold)
    assert contents(bucket) == [b"a\nb\n", b"c\nd\n"]
    bundle(*threshold, "--flush")
    assert contents(bucket) == [b"a\nb\n", b"c\nd\n", b"e\n"]


def test_age_makes_a_bundle_and_reports_a_file_without_a_manifest(bundle, bucket):
    bucket.put("in/orphan", "x")
    ready(bucket, "a")
    assert "long_without_manifest" not in bundle("--max-age", "1h")
    assert contents(bucket) == []
    time.sleep(1)
    assert bundle("--max-age", "1s")["long_without_manifest"] == [bucket.url("in/orphan")]
    assert contents(bucket) == [b"a\n"]


def test_hidden_ignored_and_nested_files_are_left_alone(bundle, bucket):
    left = ["in/", "in/.a", "in/_SUCCESS", "in/sub/a", "in/tmp-a", "in/x.manifest", "inner"]
    for key in [*left, "in/a"]:
        bucket.put(key, "" if key.endswith("/") else "a\n")
    bundle("--no-manifest", "--ignore-prefix", "tmp-")
    assert contents(bucket) == [b"a\n"]
    assert bucket.keys("in", hidden=True) == left


@pytest.mark.parametrize(
    ("to", "flags", "folders"),
    [
        ("out/%Y/", [], ["out/{year}/", "out/{year}/k=1/", "out/{year}/k=1/deep/"]),
        ("out/%{@dir}/%Y/", [], ["out/{year}/", "out/k=1/{year}/", "out/k=1/deep/{year}/"]),
        ("out/", ["--flatten"], ["out/"]),
    ],
)
def test_sub_folders_keep_their_own_bundles(millrace, bucket, to, flags, folders):
    names = ["a.log", "k=1/a.log", "k=1/deep/a.log", "k=1/z.log", "z.log"]
    for name in [*names, "_temporary/a.log"]:
        ready(bucket, name)
    millrace("bundle", bucket.url("in"), "--to", bucket.url(to), "--recursive", *flags)
    found = [re.fullmatch(r"(.*/)\d{14}-[^/]+\.log", key)[1] for key in bucket.keys("out/")]
    assert sorted(found) == sorted(it.format(year=datetime.now(UTC).year) for it in folders)
    assert sorted(bucket.lines("out/")) == [name.encode() for name in names]


@pytest.mark.parametrize(
    ("to", "flags", "message"),
    [
        ("in/", [], "would find the bundles"),
        ("in/out/%Y/", ["--recursive"], "would find the bundles"),
        ("out/", ["--replace", "/a/"], "go together"),
        ("out/", ["--no-manifest", *MOVE], "--no-manifest"),
        ("out/%{tenant}/", [], "--to"),
        ("out/", ["--max-files", "0"], "--max-files"),
    ],
)
def test_wrong_settings_are_refused(millrace, bucket, to, flags, message):
    ready(bucket, "a")
    result = millrace("bundle", bucket.url("in/"), "--to", bucket.url(to), *flags, status=2)
    assert message in result.stderr
    assert bucket.keys(hidden=True) == ["in/a", "in/a.manifest"]


def test_a_dry_run_shows_the_plan_and_changes_nothing(bundle, bucket):
    original = bucket.put("flagged/x", "x")
    ready(bucket, "a", manifest=f"1\t{original}\n")
    before = bucket.keys(hidden=True)
    (planned,) = bundle("--dry-run", *MOVE)["plan"]
    assert planned["first_inputs"] == [bucket.url("in/a")]
    assert planned["first_moves"] == [[original, bucket.url("loaded/x")]]
    assert bucket.keys(hidden=True) == before


def test_a_failed_input_rests_until_it_is_due_or_mended(bundle, bucket):
    ready(bucket, "a.json", '{"n":')
    bundle(status=3)
    assert bundle()["waiting_for_retry"] == 1
    bundle("--retry-after", "0s", status=3)
    bucket.put("in/a.json", '{"n":1}')
    bundle()
    assert contents(bucket) == [b'{"n":1}\n']


def test_named_files_are_moved_and_failures_are_reported(bundle, bucket, new_bucket):
    elsewhere = new_bucket()
    foreign = elsewhere.put("flagged/x", "theirs")
    for name in ["a b+é%20", "by-key", "clash", "copied"]:
        bucket.put(f"flagged/{name}", name, ContentType="text/x-own")
    bucket.put("loaded/clash", "other")
    bucket.put("loaded/copied", "copied")
    failing = [bucket.url("flagged/missing"), foreign, bucket.url("flagged/clash"), "flagged/../x"]
    paths = [bucket.url("flagged/a b+é%20"), "flagged/by-key", "flagged/copied", *failing]
    lines = [f"{number}\t{path}" for number, path in enumerate(paths)]
    ready(bucket, "a", manifest="\ufeff" + "\r\n".join([*lines, "", "no tab"]))

    report = bundle(*MOVE)

    assert contents(bucket) == [b"a\n"]
    assert bucket.keys("in/") == []
    assert {it["source"] for it in report["failed_moves"]} == {*failing, "no tab"}
    assert bucket.keys("flagged/") == ["flagged/clash"]
    assert bucket.objects("loaded/") == {
        "loaded/a b+é%20": "a b+é%20".encode(),
        "loaded/by-key": b"by-key",
        "loaded/clash": b"other",
        "loaded/copied": b"copied",
    }
    moved = bucket.s3.head_object(Bucket=bucket.name, Key="loaded/by-key")
    assert moved["ContentType"] == "text/x-own"
    assert elsewhere.keys() == ["flagged/x"]


def test_move_within_names_the_allowed_place(bundle, bucket, new_bucket):
    other = new_bucket()
    paths = [other.put("ok/flagged/x", "x"), other.put("okay/flagged/x", "x")]
    ready(bucket, "a", manifest="".join(f"1\t{path}\n" for path in paths))
    assert bundle(*MOVE, "--move-within", other.url("ok"))["not_moved"] == 1
    assert other.keys() == ["ok/loaded/x", "okay/flagged/x"]


def test_a_large_file_is_moved_in_parts(bundle, bucket):
    body = bytes(range(251)) * 1_080_000
    original = bucket.put("flagged/large", body, Metadata={"owner": "a"})
    ready(bucket, "a", manifest=f"1\t{original}\n")
    assert bundle(*MOVE)["moved"] == 1
    assert bucket.keys("flagged/") == []
    moved = bucket.s3.get_object(Bucket=bucket.name, Key="loaded/large")
    assert (moved["Metadata"], moved["ETag"][-3:]) == ({"owner": "a"}, '-2"')
    is_same = moved["Body"].read() == body
    assert is_same


def test_a_versioned_bucket_keeps_the_versions(bundle, bucket):
    enabled = {"Status": "Enabled"}
    bucket.s3.put_bucket_versioning(Bucket=bucket.name, VersioningConfiguration=enabled)
    bucket.put("in/a", "old\n")
    ready(bucket, "a")
    bundle()
    assert (contents(bucket), bucket.keys("in/")) == ([b"a\n"], [])
    assert len(bucket.s3.list_object_versions(Bucket=bucket.name, Prefix="in/")["Versions"]) == 3


def test_runs_that_overlap_and_die_bundle_each_input_once(millrace, arguments, bundle, bucket):
    names = [f"{number:04} é+" for number in range(600)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: ready(bucket, name), names))

    runs = [millrace.start(*arguments, "--max-files", 50) for _ in range(3)]
    eventually(lambda: bucket.keys("out/"), "the first bundle")
    runs[0].signal(signal.SIGSTOP)
    runs[1].kill()
    runs[2].wait()
    runs[0].signal(signal.SIGCONT)
    runs[0].wait()
    bundle()

    assert sorted(bucket.lines("out/")) == [name.encode() for name in names]
    assert bucket.keys("in/") == []


def test_follow_takes_files_as_they_come(millrace, arguments, bucket):
    running = millrace.start(*arguments, "--follow", "--interval", "100ms", "--json")
    for name in "ab":
        ready(bucket, name)
        eventually(lambda: not bucket.keys("in/"), "the input to go")
    assert running.stop().report["objects"] == 2
    assert contents(bucket) == [b"a\n", b"b\n"]


def test_an_announced_bundle_is_delivered_once(millrace, bundle, bucket, kafka, topic):
    ready(bucket, "a.csv", "id\n1\n")
    ready(bucket, "b.csv", "id\n2")
    bundle("--topic", topic)
    millrace("fan", "--topic", topic)
    millrace("fan", bucket.url("out/"), "--topic", topic)
    assert [json.loads(value) for value in kafka.values(topic)] == [{"id": "1"}, {"id": "2"}]


def test_the_function_runs_on_a_notification_and_on_a_schedule(functions, bucket):
    env = {"MILLRACE_BUNDLE_SOURCE": bucket.url("in/"), "MILLRACE_BUNDLE_TO": bucket.url("out/")}
    function = functions.start("bundle", env)
    ready(bucket, "a")
    assert function.invoke(bucket.notification("in/a.manifest")).payload["objects"] == 1

    ready(bucket, "b")
    ready(bucket, "c", b"PAR1\x15\x04\x15")
    invocation = function.invoke({"detail-type": "Scheduled Event"})
    assert not invocation.failed
    assert invocation.payload["left_in_place"] == 1
    assert contents(bucket) == [b"a\n", b"b\n"]
