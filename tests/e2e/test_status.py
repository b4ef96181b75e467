"""`millrace status`, and what else helps at the command line."""

import json
import re
import subprocess

import pytest

from support import eventually


@pytest.fixture
def config(tmp_path, bucket, topic):
    """A file that sets up fan, roll and bundle."""
    (tmp_path / "millrace.toml").write_text(f"""
        [fan]
        source = "{bucket.url("in/")}"
        topic = "{topic}"
        lanes = 1
        [roll]
        topic = "{topic}"
        to = "{bucket.url("out/%Y-%m-%d/")}"
        time-field = "ts"
        [bundle]
        source = "{bucket.url("small/")}"
        to = "{bucket.url("large/")}"
    """)
    return ["--config", "millrace.toml"]


def test_it_shows_each_configured_job_and_changes_nothing(millrace, config, bucket, kafka, topic):
    bucket.put("in/a.json", '{"ts":"2020-01-01T00:00:00Z"}\nbroken\n{"ts":"2999-01-01T00:00:00Z"}')
    millrace("fan", *config, status=3)
    millrace("roll", *config)
    bucket.put("small/x.log", "waits")
    kafka.produce(topic, ["one", "two"])
    kafka.produce(f"{topic}.pointers", [json.dumps({"bucket": bucket.name, "path": "in/a.json"})])
    before = bucket.objects(hidden=True), kafka.ends(f"{topic}.cursors")

    page = millrace("status", *config).stdout
    for line in [
        "fan: up to 1 pointer waiting",
        "dead letters  1: ",
        "roll: up to 2 records waiting",
        f"complete      {bucket.url('out/2020-01-01/')}",
        f"no _SUCCESS   {bucket.url('out/2999-01-01/')}",
        "bundle: 1 file waiting, 5 B",
    ]:
        assert line in page, page
    report = millrace.json("status", "--topic", topic)
    [found] = report["status"]["topics"]
    assert (report["dead_letters"], found["archives"][0]["backlog"]) == (1, 2)
    assert (bucket.objects(hidden=True), kafka.ends(f"{topic}.cursors")) == before


def test_it_shows_the_windows_that_are_complete(millrace, bucket, kafka, topic):
    kafka.create(topic)
    roll = ["roll", "--topic", topic, "--to", bucket.url("%Y%m%d%H%M%S/"), "--grace", "0s"]
    status = ["status", "--topic", topic]
    page = eventually(
        lambda: (
            millrace(*roll)
            and re.search(r"complete +(s3:\S+)", millrace(*status, "--to", bucket.url()).stdout)
        )
    )
    assert page[1].removeprefix(bucket.url()) + "_SUCCESS" in bucket.keys(hidden=True)
    assert "give its --to or --state" in millrace(*status).stdout


def test_a_stop_shows_with_its_repair(millrace, config, bucket, topic):
    bucket.put("in/a.json", '{"ts":0}')
    millrace("fan", *config)
    millrace("roll", *config)
    for key in bucket.keys("_millrace/", hidden=True):
        bucket.delete(key)
    page = millrace("status", *config).stdout
    assert "fan: STOPPED" in page
    assert re.findall(rf"`millrace repair (\w+) --topic {topic}", page) == ["fan", "roll"]
    stops = millrace.json("repair", *config)["stops"]
    assert [stop["job"] for stop in stops] == [f"fan to {topic}", f"roll of {topic}"]
    assert "name fan, split" in millrace("repair", *config, "--accept", status=2).stderr


def test_it_creates_no_topic(millrace, kafka, topic):
    assert "does not exist" in millrace("status", "--topic", topic, status=1).stderr
    assert "needs --topic" in millrace("status", status=2).stderr
    assert not any(name.startswith(topic) for name in kafka.topics())


def test_a_function_knows_its_topic(millrace, functions, bucket, topic):
    millrace("split", bucket.put("a.log", "a"), "--topic", topic, "--lanes", 1)
    reply = functions.invoke("split", {"command": "status"}, {"MILLRACE_SPLIT_TOPIC": topic})
    [found] = reply.payload["status"]["topics"]
    assert [lane["backlog"] for lane in found["fan"]["lanes"]] == [1]


def test_bash_completes_commands_and_flags(millrace):
    def complete(*words):
        script = 'eval "$("$0" completions bash)"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))'
        script += '; _millrace millrace "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
        return subprocess.check_output(["bash", "-c", script, millrace.binary, *words], text=True)

    assert complete("millrace", "rep") == "repair\n"
    assert complete("millrace", "roll", "--time-z") == "--time-zone\n"
    assert "zsh" in millrace("completions", "tcsh", status=2).stderr
