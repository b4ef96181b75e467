"""What `sam build` made. `make check-lambda` builds it first."""

import re
import shlex
import subprocess

import pytest

from infra.local import ROOT, arm64
from support import events
from support.deployment import JOBS

LAMBDA_GLIBC = (2, 34)
PARTS_OF_GLIBC = ("libc.", "libm.", "libdl.", "libpthread.", "librt.", "ld-linux")


def built(job):
    path = ROOT / ".aws-sam/build" / job / "bootstrap"
    assert path.exists(), f"no {path}: run `make sam-build`"
    return path


@pytest.fixture
def binary(tmp_path):
    def find(name):
        command = [*arm64.runner(), str(built(name.removeprefix("millrace-").title()))]
        (tmp_path / name).write_text(f"#!/bin/sh\nexec {shlex.join(command)}\n")
        (tmp_path / name).chmod(0o755)
        return tmp_path / name

    return find


@pytest.mark.parametrize("job", JOBS)
def test_it_is_for_arm64_and_needs_only_lambdas_glibc(job):
    command = ["readelf", "--wide", "--file-header", "--dynamic", "--version-info", built(job)]
    facts = subprocess.check_output(command, text=True)
    assert "AArch64" in facts
    libraries = re.findall(r"\(NEEDED\).*\[(.+)\]", facts)
    assert libraries and all(name.startswith(PARTS_OF_GLIBC) for name in libraries), libraries
    versions = re.findall(r"GLIBC_(\d+)\.(\d+)", facts)
    assert max((int(major), int(minor)) for major, minor in versions) <= LAMBDA_GLIBC


def test_records_pass_through_all_four(functions, bucket, kafka, topic):
    def run(job, event, **settings):
        env = {f"MILLRACE_{job}_{name}".upper(): value for name, value in settings.items()}
        invocation = functions.invoke(job, event, env, timeout=240)
        assert not invocation.failed, f"{invocation.payload}\n{invocation.log}"

    records = [b'{"id":%d,"name":"caf\xc3\xa9"}' % number for number in range(3000)]
    bucket.put("in/a.ndjson", b"\n".join(records))
    notified = events.sqs(bucket.notification("in/a.ndjson"))
    run(
        "split", notified, topic=topic, lines=1000, codec="zstd", to=bucket.url("pieces/"), key="id"
    )
    run("fan", {}, topic=topic)
    assert sorted(kafka.values(topic)) == sorted(records)
    run("roll", {}, topic=topic, to=bucket.url("rolled/p%{@partition}/"))
    merging = {"no_manifest": "on", "recursive": "on", "flatten": "on"}
    run("bundle", {}, source=bucket.url("rolled/"), to=bucket.url("merged/"), **merging)
    assert len(bucket.keys("merged/")) == 1
    assert sorted(bucket.lines("merged/")) == sorted(records)
