"""S3 to Kafka to S3."""

import gzip
import random
import subprocess
import sys
import time
from pathlib import Path

from support.fanning import numbered, text

ROOT = Path(__file__).parents[2]


def test_the_demo(binary, stack_env):
    env = stack_env | {"PATH": f"{binary('millrace').parent}:{stack_env['PATH']}"}
    command = [sys.executable, "-m", "infra.local.demo"]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("0 lost, 0 repeated") == 2
    assert done.stdout.count("_SUCCESS") >= 3


def test_a_real_file_comes_back_line_for_line(millrace, bucket, topic):
    content = (ROOT / "Cargo.lock").read_bytes()
    millrace("fan", bucket.put("in/Cargo.lock", content), "--topic", topic)
    millrace("roll", "--topic", topic, "--to", bucket.url("out/%Y-%m-%d/"))
    assert bucket.lines("out/") == [line for line in content.splitlines() if line]


def test_kills_at_random_moments_change_nothing(millrace, bucket, kafka, topic):
    dice, files = random.Random(2), [numbered(4_000, 100, label=f"f{n}") for n in range(12)]
    for number, lines in enumerate(files):
        bucket.put(f"in/{number}.log.gz", gzip.compress(text(lines), 1))
    fan = ("fan", bucket.url("in/"), "--topic", topic, "--takeover", "200ms")
    roll = ("roll", "--topic", topic, "--to", bucket.url("out/%Y/"), "--max-size", "200KiB")
    for job in (fan, roll):
        # Each run lives longer than the last, so the kills fall on every stage, on any machine.
        lifetime = 0.02
        while True:
            running = millrace.start(*job)
            time.sleep(lifetime)
            if running.kill().status == 0:
                break
            assert lifetime < 60, running.stderr
            lifetime *= dice.uniform(1.1, 1.4)
    for found in (kafka.values(topic), bucket.lines("out/")):
        assert len(found) == 48_000
        for number, lines in enumerate(files):
            assert [line for line in found if line.startswith(b"f%d-" % number)] == lines
