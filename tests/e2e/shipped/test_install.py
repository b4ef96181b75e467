"""The two ways to install the command, each used outside the checkout."""

import os
import subprocess
from contextlib import closing

import pytest

from infra.local import ROOT, cargo
from support.command import Command


def from_the_archive(folder):
    archives = list((ROOT / "dist").glob("millrace-*.tar.gz"))
    assert len(archives) == 1, "run `make dist`"
    subprocess.run(["tar", "-xzf", archives[0], "-C", folder], check=True)
    (binary,) = folder.glob("millrace-*/millrace")
    return binary


def from_git(folder):
    """What is committed, built on the checkout's compiled dependencies."""
    commit = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=ROOT, text=True).strip()
    command = ["cargo", "install", "--locked", "--git", ROOT.as_uri(), "--rev", commit, "millrace"]
    env = os.environ | {"CARGO_TARGET_DIR": str(cargo.binaries("release").parent)}
    subprocess.run([*command, "--root", folder], cwd=folder, env=env, check=True)
    return folder / "bin/millrace"


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("install", [from_the_archive, from_git])
def test_it_takes_records_to_kafka_and_back(install, stack_env, bucket, topic, tmp_path):
    with closing(Command(install(tmp_path), stack_env, tmp_path)) as millrace:
        millrace("fan", bucket.put("in/a.log", "one\ntwo\n"), "--topic", topic)
        millrace(
            "roll", "--topic", topic, "--to", bucket.url("out/%Y/"), "--time-zone", "Asia/Tokyo"
        )
    assert bucket.lines("out/") == [b"one", b"two"]
