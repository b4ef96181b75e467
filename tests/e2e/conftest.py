"""Fixtures for the end-to-end tests. Each server starts when a test first asks for it."""

import json
import os
import socket
from contextlib import closing
from pathlib import Path

import pytest

from infra.local import cargo, environment, stack
from infra.local.emulators import LocalStack, Moto
from support import aws, unique
from support.command import Command
from support.functions import Functions, Watched
from support.kafka import Kafka
from support.rolling import Roll
from support.slow import SlowStore


@pytest.fixture(scope="session")
def minio():
    """The stack's MinIO: `.endpoint`, and `.mc(...)` for users and policies."""
    return stack.minio().start()


@pytest.fixture(scope="session")
def kafka():
    """A client of the stack's broker."""
    return Kafka(stack.kafka().start().address)


@pytest.fixture(scope="session")
def localstack(tmp_path_factory):
    """Use as `aws.client("sqs", localstack.endpoint)`."""
    with LocalStack(tmp_path_factory.mktemp("localstack")) as server:
        yield server


@pytest.fixture(scope="session")
def moto(tmp_path_factory):
    """Use as `aws.client("glue", moto.endpoint)`."""
    with Moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


@pytest.fixture(scope="session")
def s3(minio):
    return aws.client("s3", minio.endpoint)


@pytest.fixture
def new_bucket(s3):
    """Makes buckets on MinIO that go when the test ends."""
    made = []

    def make():
        made.append(aws.Bucket(s3))
        return made[-1]

    yield make
    for each in made:
        each.destroy()


@pytest.fixture
def bucket(new_bucket):
    return new_bucket()


@pytest.fixture
def limited_user(minio, tmp_path):
    """Makes a MinIO user from policy statements, and returns the variables that sign in as it."""
    made = []

    def make(*statements):
        made.append(name := unique())
        allowed = [{"Effect": "Allow"} | statement for statement in statements]
        policy = tmp_path / f"{name}.json"
        policy.write_text(json.dumps({"Version": "2012-10-17", "Statement": allowed}))
        minio.mc("admin", "user", "add", "local", name, name)
        minio.mc("admin", "policy", "create", "local", name, policy)
        minio.mc("admin", "policy", "attach", "local", name, "--user", name)
        return {"AWS_ACCESS_KEY_ID": name, "AWS_SECRET_ACCESS_KEY": name}

    yield make
    for name in made:
        minio.mc("admin", "user", "remove", "local", name)
        minio.mc("admin", "policy", "remove", "local", name)


@pytest.fixture
def closed_port():
    """A loopback port that is ours, and refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def slow_store(minio):
    """The variables that send a run to MinIO through a slow link."""
    with SlowStore(minio.endpoint) as link:
        yield link.env


@pytest.fixture
def new_topic(kafka):
    """Names topics, and creates one if given `partitions`.

    When the test ends, every topic that begins with such a name goes.
    """
    names = []

    def name(partitions=None, config=None):
        names.append(unique())
        if partitions:
            kafka.create(names[-1], partitions, config)
        return names[-1]

    yield name
    kafka.delete(*(topic for topic in kafka.topics() if topic.startswith(tuple(names))))


@pytest.fixture
def topic(new_topic):
    """The name of a topic that does not exist yet."""
    return new_topic()


@pytest.fixture(scope="session")
def binary():
    """Finds a built binary by name, in `E2E_BINARIES` or else this checkout's debug build."""
    folder = Path(os.environ.get("E2E_BINARIES") or cargo.binaries("debug")).resolve()

    def find(name):
        assert (folder / name).exists(), f"no {name} in {folder}: run `cargo build --workspace`"
        return folder / name

    return find


@pytest.fixture
def stack_env(minio, kafka, new_bucket, new_topic):
    """The whole environment of a process on the stack.

    It depends on the buckets and topics so that processes end before those are removed.
    """
    return environment.isolated(stack.variables())


@pytest.fixture
def millrace(binary, stack_env, tmp_path):
    """`millrace(...)` runs the command, `.json(...)` gives its report, `.start(...)` detaches."""
    with closing(Command(binary("millrace"), stack_env, tmp_path)) as command:
        yield command


@pytest.fixture
def roll(millrace, bucket, topic):
    """`roll("path/", ...)` rolls `topic` to that path in `bucket`, and gives the report."""
    return Roll(millrace, bucket, topic)


@pytest.fixture
def functions(binary, stack_env):
    """`functions.invoke("fan", event, env, timeout)`, with a real deadline."""
    with closing(Functions(binary, stack_env)) as runner:
        yield runner


@pytest.fixture
def watched(binary, stack_env, tmp_path):
    """`watched.invoke("fan", event, env)`, through `cargo lambda watch`."""
    return Watched(binary, stack_env, tmp_path)


@pytest.fixture(scope="session", autouse=True)
def _no_real_account():
    """Keeps the user's AWS set-up from any client in this process, however pytest was started."""
    env = environment.isolated(stack.variables())
    os.environ.clear()
    os.environ.update(env)
