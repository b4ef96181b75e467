"""listen, exec and tail: Flume's netcat source, exec source and logger."""

import json
import random
import re
import socket
import subprocess
import time
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pytest

from infra.local.kafka import Cluster
from support import eventually
from support.kafka import Kafka, Record

TOO_LONG = b"FAILED: Event exceeds the maximum length (512 chars, including newline)\n"
PAST_EVERY_TIMEOUT = 31


class Listener:
    def __init__(self, millrace, *arguments, **options):
        self.run = millrace.start("listen", "--port", 0, *arguments, **options)
        announced = re.compile(r"listening on 127\.0\.0\.1:(\d+)\n")
        self.port = int(eventually(lambda: announced.search(self.run.stderr))[1])

    def connect(self):
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def exchange(self, data):
        """Sends all, and only then reads the replies."""
        with self.connect() as client:
            client.sendall(data)
            client.shutdown(socket.SHUT_WR)
            return client.makefile("rb").read()


def event(body, headers=""):
    return f"Event: {{ headers:{{{headers}}} body: {body} }}"


def is_alive(pid):
    try:
        return ") Z " not in Path(f"/proc/{pid}/stat").read_text()
    except (FileNotFoundError, ProcessLookupError):
        return False


def test_what_is_typed_into_telnet_is_logged(millrace):
    listener = Listener(millrace, env={"MILLRACE_BROKERS": None})
    with listener.connect() as client:
        for word in (b"hello", b"world"):
            client.sendall(word + b"\r\n")
            assert client.recv(100) == b"OK\n"
        assert listener.run.stop().stdout.splitlines() == [
            event("68 65 6C 6C 6F 0D" + " " * 31 + "hello."),
            event("77 6F 72 6C 64 0D" + " " * 31 + "world."),
        ]


def test_a_csv_file_becomes_a_table_partitioned_by_day(millrace, bucket, kafka, topic, tmp_path):
    rows = [(str(n), chr(64 + n) * (5 + n % 6)) for n in range(1, 20)]
    (tmp_path / "rows.csv").write_text("".join(f"{id},{message}\n" for id, message in rows))
    millrace("exec", "--topic", topic, "--", "cat", "rows.csv")
    millrace("roll", "--topic", topic, "--to", bucket.url("test/day=%Y%m%d/"))
    for key in bucket.keys("test/"):
        (tmp_path / key).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / key).write_bytes(bucket.get(key))
    query = """SELECT id, message, day FROM read_csv(?, hive_partitioning = true, header = false,
               columns = {'id': 'VARCHAR', 'message': 'VARCHAR'}) ORDER BY id::INT"""
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        table = database.execute(query, [f"{tmp_path}/test/*/*"]).fetchall()
    times = [datetime.fromtimestamp(each.timestamp / 1000, UTC) for each in kafka.read(topic)]
    assert table == [(*row, int(f"{at:%Y%m%d}")) for row, at in zip(rows, times, strict=True)]


def test_a_line_that_got_ok_survives_a_kill(millrace, kafka, topic):
    listener = Listener(millrace, "--topic", topic)
    assert listener.exchange(b"a\r\n\n\xff\x00\nhalf") == b"OK\n" * 3
    assert "inside a line" in listener.run.kill().stderr
    assert kafka.values(topic) == [b"a\r", b"", b"\xff\x00"]


def test_clients_that_do_not_wait_keep_their_order(millrace, kafka, topic):
    listener = Listener(millrace, "--topic", topic, "--json")
    sent = {name: [b"%c%d" % (name, n) for n in range(30_000)] for name in b"abc"}
    clients = [listener.connect() for _ in sent]
    for client, lines in zip(clients, sent.values(), strict=True):
        client.sendall(b"\n".join(lines) + b"\n")
        client.shutdown(socket.SHUT_WR)
    for client in clients:
        with client:
            assert client.makefile("rb").read() == b"OK\n" * 30_000
    assert listener.run.stop().report["records"] == 90_000
    values = kafka.values(topic)
    assert {name: [each for each in values if each[0] == name] for name in sent} == sent


def test_a_client_that_reads_no_reply_holds_up_neither_its_lines_nor_the_end(millrace):
    listener = Listener(millrace, "--max-bytes", 1)
    with socket.socket() as client:
        client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        client.connect(("127.0.0.1", listener.port))
        client.sendall(b"\n" * 1_500_000 + b"z\n")
        eventually(lambda: listener.run.stdout.endswith("z }\n"))
        listener.run.stop()


@pytest.mark.parametrize(
    ("line", "fits"),
    [
        ("x" * 511, True),
        ("x" * 511 + "\r", False),
        ("é" * 511, True),
        ("😀" * 256, False),
        ("x" * 100_000, False),
    ],
    ids=["511", "512", "accents", "pairs", "huge"],
)
def test_a_line_that_is_too_long_ends_its_connection(millrace, line, fits):
    replies = Listener(millrace).exchange(f"first\n{line}\nlast\n".encode())
    assert replies == (b"OK\n" * 3 if fits else b"OK\n" + TOO_LONG)


def test_a_line_is_also_bounded_by_the_topic(millrace, kafka, new_topic):
    topic = new_topic(1, {"max.message.bytes": "2000"})
    listener = Listener(millrace, "--topic", topic, "--max-line-length", 9000, "--no-ack")
    fits = random.Random(1).randbytes(1872).replace(b"\n", b" ")
    replies = listener.exchange(fits + b"\n" + b"x" * 1873 + b"\n")
    assert replies == b"FAILED: Event exceeds what the topic takes (1872 bytes)\n"
    assert kafka.values(topic) == [fits]


def test_connections_are_bounded(millrace):
    listener = Listener(millrace, "--max-connections", 1)
    with listener.connect() as first:
        first.sendall(b"a\n")
        assert first.recv(100) == b"OK\n"
        with listener.connect() as second:
            assert second.recv(100) == b"FAILED: Too many connections (at most 1)\n"
    eventually(lambda: not is_refused(listener))


def is_refused(listener):
    try:
        return listener.exchange(b"b\n") != b"OK\n"
    except OSError:
        return True


def test_while_kafka_is_down_listen_says_so_and_exec_waits(millrace, tmp_path):
    with Cluster(tmp_path / "kafka") as cluster:
        env = {"MILLRACE_BROKERS": cluster.brokers()}
        listener = Listener(millrace, "--topic", "a", "-X", "message.timeout.ms=2000", env=env)
        script = "touch started; until [ -e go ]; do sleep 0.05; done; seq 3"
        # By its first line it is due to ask for the partitions again, as after five minutes.
        aged = "--topic", "b", "-X", "topic.metadata.refresh.interval.ms=1000"
        command = millrace.start("exec", *aged, "--", "sh", "-c", script, env=env)
        eventually((tmp_path / "started").exists)
        cluster.nodes[0].kill()
        time.sleep(1)
        (tmp_path / "go").touch()
        with listener.connect() as client:
            replies = client.makefile("rb")
            client.sendall(b"refused\n")
            assert replies.readline().startswith(b"FAILED: ")
            time.sleep(PAST_EVERY_TIMEOUT)
            assert command.running
            cluster.nodes[0].start()
            command.wait()
            eventually(lambda: client.sendall(b"taken\n") or replies.readline() == b"OK\n")
        kafka = Kafka(cluster.brokers())
        assert set(kafka.values("a")) == {b"taken"}
        assert kafka.values("b") == [b"1", b"2", b"3"]


def test_exec_ends_a_line_at_any_line_break(millrace, kafka, topic):
    script = r"printf '\357\273\277a\r'; sleep 0.2; printf '\nb\rc\n\nd'; echo noise >&2"
    result = millrace("exec", "--json", "--topic", topic, "--", "sh", "-c", script)
    assert (result.report["records"], result.stderr) == (5, "noise\n")
    assert kafka.values(topic) == [b"a", b"b", b"c", b"", b"d"]


def test_exec_finds_the_same_lines_wherever_reads_end(millrace, kafka, topic):
    dice = random.Random(3)
    data = bytes(dice.choices(b"ab\r\n", [8, 8, 1, 1], k=600_000))
    millrace("exec", "--topic", topic, "--", "dd", "bs=997", "status=none", stdin=data)
    assert kafka.values(topic) == data.splitlines()


def test_arguments_reach_the_command_as_they_are(millrace, kafka, topic):
    millrace("exec", "--topic", topic, "--", "printf", r"%s\n", "a, b", "$HOME;", "--json")
    assert kafka.values(topic) == [b"a, b", b"$HOME;", b"--json"]


def test_the_failure_of_the_command_shows(millrace, kafka, topic):
    result = millrace("exec", "--topic", topic, "--", "sh", "-c", "echo kept; exit 7", status=1)
    assert "exit status: 7" in result.stderr
    assert kafka.values(topic) == [b"kept"]
    assert "cannot run absent" in millrace("exec", "--restart", "--", "absent", status=1).stderr


def test_exec_sets_a_line_aside_that_no_record_can_hold(millrace, kafka, topic):
    data = b"a\n" + b"x" * 3_000_000 + b"\nb\n"
    report = millrace.json("exec", "--topic", topic, "--", "cat", stdin=data, status=3)
    assert [entry["record"] for entry in report["set_aside"]] == [2]
    assert kafka.values(topic) == [b"a", b"b"]


def test_exec_restarts_the_command(millrace):
    restart = ["--restart", "--restart-after", "50ms"]
    running = millrace.start("exec", *restart, "--", "sh", "-c", "echo a; false")
    eventually(lambda: running.stdout.count("Event") >= 3)
    running.stop()


def test_stopping_exec_ends_the_whole_pipeline_and_sends_no_half_line(millrace):
    script = r"sleep 600 & printf '%s\nhalf' $!; wait"
    running = millrace.start("exec", "--", "sh", "-c", script)
    sleeper = eventually(lambda: re.search(r"(\d+) }", running.stdout))[1]
    assert "half" not in running.stop(status=3).stdout
    eventually(lambda: not is_alive(sleeper))


def test_tail_prints_committed_records_as_the_logger_does(millrace, kafka, topic):
    long = "0123456789abcdefghijklmnopqrstuvwxyzABCD"
    first_row = "30 31 32 33 34 35 36 37 38 39 61 62 63 64 65 66 0123456789abcdef"
    with kafka.transaction(commit=False) as writer:
        writer.produce(topic, ["aborted"])
    kafka.produce(topic, [Record(long, headers=[("a", b"1"), ("b", b"\x1b[2J")]), ""])
    assert millrace("tail", "--topic", topic).stdout.splitlines() == [
        event(first_row, r"a=1, b=\u{1b}[2J"),
        "Event: { headers:{} body: }",
    ]
    assert millrace("tail", "--topic", topic, "--max-bytes", 64).stdout.splitlines()[1:3] == [
        "00000010 67 68 69 6A 6B 6C 6D 6E 6F 70 71 72 73 74 75 76 ghijklmnopqrstuv",
        "00000020 77 78 79 7A 41 42 43 44                         wxyzABCD }",
    ]


def test_tail_follows_as_envelopes(millrace, kafka, topic):
    kafka.create(topic, config={"retention.ms": "-1"})
    kafka.produce(topic, [Record("old", timestamp=1000), Record("new", "k", timestamp=9000)])
    since = ["--from", "1970-01-01T00:00:05Z"]
    running = millrace.start("tail", "--topic", topic, "--json", "--follow", *since)
    eventually(lambda: running.stdout)
    kafka.produce(topic, ["newer"])
    eventually(lambda: "newer" in running.stdout)
    time.sleep(0.3)
    envelopes = map(json.loads, running.stop().stdout.splitlines())
    assert [(each["key"], each["value"]) for each in envelopes] == [("k", "new"), (None, "newer")]


def test_tail_ends_quietly_at_a_closed_pipe(millrace, kafka, topic):
    assert "does not exist" in millrace("tail", "--topic", topic, status=1).stderr
    kafka.produce(topic, ["x"] * 20_000)
    script = f'set -o pipefail; "$0" tail --topic {topic} --follow | head -n 1'
    command = ["bash", "-c", script, millrace.binary]
    result = subprocess.run(command, env=millrace.env, capture_output=True, timeout=60)
    assert (result.returncode, result.stdout.count(b"\n"), result.stderr) == (0, 1, b"")
