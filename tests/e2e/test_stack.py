"""The local stack and the harness themselves."""

import gzip
import ipaddress
import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import psutil
import pytest
import zstandard

from infra.local import ROOT, StackError, cache, environment, ports, stack
from infra.local.cargo_lambda import WatchApis
from infra.local.minio import Minio
from infra.local.process import Process
from support import aws, eventually, unique
from support.command import Command
from support.functions import Functions, Watched
from support.kafka import Record

ECHO = Path(__file__).with_name("support") / "echo-function"


@pytest.fixture
def local(tmp_path):
    """Runs the stack's command on servers of this test's own."""

    def run(*arguments, **variables):
        return subprocess.run(
            [sys.executable, "-m", "infra.local", *arguments],
            cwd=ROOT,
            env=os.environ | {"STACK_SERVERS": str(tmp_path / "servers")} | variables,
            capture_output=True,
            text=True,
        )

    yield run
    run("down")


def assert_loopback_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    listening = [each.laddr for each in sockets if each.status == psutil.CONN_LISTEN]
    assert server.port in [address.port for address in listening]
    assert all(ipaddress.ip_address(address.ip).is_loopback for address in listening), listening


def test_only_committed_records_are_read(kafka, topic):
    with kafka.transaction() as committed:
        committed.produce(topic, ["a", "b"])
    with kafka.transaction(commit=False) as aborted:
        aborted.produce(topic, ["never"])
    with kafka.transaction() as still_open:
        still_open.produce(topic, ["c"])
        assert [record.value for record in kafka.read(topic, settle=0)] == [b"a", b"b"]
    assert kafka.values(topic) == [b"a", b"b", b"c"]
    assert len(kafka.read(topic, "read_uncommitted")) == 4


def test_records_keep_their_parts(kafka, new_topic):
    topic = new_topic(partitions=3)
    assert kafka.read(topic) == []
    now = int(time.time() * 1000)
    record = Record(None, b"key", [("h", b"1")], now, partition=2, offset=0)
    kafka.produce(topic, [record])
    assert kafka.read(topic) == [record]


def test_a_bucket_is_read_as_hive_reads_it(bucket):
    bucket.put("out/1.gz", gzip.compress(b"a\n") + gzip.compress(b"b\r\n"))
    bucket.put("out/2.zst", zstandard.compress(b"c\n") + zstandard.compress(b"d"))
    bucket.put("out/_dead-letters/3", "hidden\n")
    assert bucket.lines() == [b"a", b"b\r", b"c", b"d"]
    assert bucket.lines("out/_dead-letters/") == [b"hidden"]


def test_minio_and_kafka_listen_on_loopback_only(minio, kafka):
    assert_loopback_only(minio)
    assert_loopback_only(stack.kafka())


def test_localstack_serves_queues_on_loopback_only(localstack):
    sqs = aws.client("sqs", localstack.endpoint)
    queue = sqs.create_queue(QueueName=unique())["QueueUrl"]
    sqs.send_message(QueueUrl=queue, MessageBody="hello")
    assert sqs.receive_message(QueueUrl=queue)["Messages"][0]["Body"] == "hello"
    assert_loopback_only(localstack)


def test_moto_serves_glue_on_loopback_only(moto):
    glue, name = aws.client("glue", moto.endpoint), unique()
    glue.create_database(DatabaseInput={"Name": name})
    assert glue.get_database(Name=name)["Database"]["Name"] == name
    assert_loopback_only(moto)


def test_cargo_lambda_listens_on_loopback_only(tmp_path):
    with WatchApis(tmp_path, "echo") as server:
        assert_loopback_only(server)


def test_a_private_minio_keeps_its_data_through_a_kill(tmp_path):
    with Minio(tmp_path) as server:
        bucket = aws.Bucket(aws.client("s3", server.endpoint))
        bucket.put("kept", "yes")
        server.kill()
        assert not ports.accepts(server.port)
        server.start()
        assert server.mc("cat", f"local/{bucket.name}/kept") == "yes"


def test_a_server_outlives_the_command_until_down(local):
    port = ports.free()
    with ThreadPoolExecutor() as pool:
        runs = list(pool.map(lambda _: local("up", "minio", STACK_MINIO_PORT=str(port)), range(2)))
    assert [run.returncode for run in runs] == [0, 0]
    assert sum("Starting minio" in run.stderr for run in runs) == 1
    assert ports.accepts(port)
    assert local("down").returncode == 0
    assert not ports.accepts(port)


def test_a_busy_port_is_named(local):
    with socket.create_server((ports.HOST, 0)) as holder:
        port = str(holder.getsockname()[1])
        run = local("up", "minio", STACK_MINIO_PORT=port)
    assert run.returncode == 1
    assert f"port {port}" in run.stderr
    assert "STACK_MINIO_PORT" in run.stderr


def test_missing_prerequisites_are_named(local, tmp_path):
    run = local("prerequisites", PATH=str(tmp_path), CC="")
    assert run.returncode == 1
    for name in ("cargo", "cc", "cmake", "perl", "make"):
        assert f"{name} is missing" in run.stderr


def test_a_server_that_cannot_start_shows_its_log(tmp_path):
    with pytest.raises(StackError, match=r"(?s)minio ended while starting.*credentials"):
        Minio(tmp_path, env={"MINIO_ROOT_PASSWORD": "short"}).start()


def test_a_pid_that_was_reused_is_left_alone(tmp_path):
    with subprocess.Popen(["sleep", "60"], start_new_session=True) as stranger:
        (tmp_path / "process.json").write_text(json.dumps({"pid": stranger.pid, "birth": "old"}))
        Process(tmp_path).stop()
        survived = stranger.poll() is None
        stranger.kill()
    assert survived


def test_an_install_happens_once_and_is_redone_if_interrupted(tmp_path, monkeypatch):
    monkeypatch.setenv("STACK_CACHE", str(tmp_path))
    found = []

    def interrupted(into):
        (into.folder / "half").touch()
        raise KeyboardInterrupt

    def install(into):
        found.append(list(into.folder.iterdir()))
        time.sleep(0.1)

    with pytest.raises(KeyboardInterrupt):
        cache.installed("tool", ["1"], interrupted)
    with ThreadPoolExecutor() as pool:
        folders = set(pool.map(lambda _: cache.installed("tool", ["1"], install), range(4)))
    assert found == [[]]
    assert len(folders) == 1
    assert cache.installed("tool", ["2"], install) not in folders


def test_env_prints_only_exports_and_overrides_the_users_account(minio, kafka):
    theirs = {"AWS_ENDPOINT_URL_S3": "http://127.0.0.1:1", "AWS_SESSION_TOKEN": "theirs"}
    command = [sys.executable, "-m", "infra.local", "env"]
    lines = subprocess.check_output(command, cwd=ROOT, env=os.environ | theirs, text=True)
    assert all(line.startswith("export ") for line in lines.splitlines())
    script = lines + 'echo "$AWS_ENDPOINT_URL_S3,$AWS_SESSION_TOKEN,$MILLRACE_BROKERS"'
    shown = subprocess.check_output(["sh", "-c", script], env=os.environ | theirs, text=True)
    assert shown == f"{minio.endpoint},,{kafka.brokers}\n"


def test_a_command_gives_its_status_and_report(tmp_path):
    with closing(Command("sh", environment.isolated(), tmp_path)) as sh:
        assert sh("-c", "cat; exit 3", stdin='{"records":2}', status=3).report == {"records": 2}
        with pytest.raises(AssertionError, match="the cause"):
            sh("-c", "echo $WHY >&2; exit 1", env={"WHY": "the cause"})
        running = sh.start("-c", "echo up; exec sleep 60")
        eventually(lambda: running.stdout == "up\n")
        assert running.kill().status == -signal.SIGKILL


def test_a_function_gets_a_real_deadline_and_is_killed_at_it():
    with closing(Functions(lambda _: ECHO, environment.isolated())) as functions:
        function = functions.start("echo", {"WORD": "hi"})
        before = time.time()
        reply = function.invoke({}, timeout=100)
        assert before + 99 < reply.payload["deadline"] <= time.time() + 100
        assert (reply.payload["word"], reply.log) == ("hi", "handling {}\n")
        warm = function.pid

        failure = function.invoke({"fail": "no"})
        assert (failure.failed, failure.payload["errorMessage"], function.pid) == (True, "no", warm)
        assert function.invoke({"sleep": 60}, timeout=0.2).timed_out
        assert not psutil.pid_exists(warm)
        assert function.invoke({"exit": 7}).payload["errorType"] == "Runtime.ExitError"
        assert not function.invoke({}).failed


def test_a_function_is_invoked_through_cargo_lambda(tmp_path):
    watched = Watched(lambda _: ECHO, environment.isolated(), tmp_path)
    assert watched.invoke("echo", {}, {"WORD": "hi"}).payload["word"] == "hi"
    failure = watched.invoke("echo", {"fail": "no"})
    assert (failure.failed, failure.payload["errorMessage"]) == (True, "no")
    with pytest.raises(AssertionError, match="ended"):
        watched.invoke("echo", {"exit": 1})
