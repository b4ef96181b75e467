"""Who does a job: millrace, its peers, and the bare library calls."""

import functools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from infra.local import conda, jvm, kafka, minio
from infra.local.lambda_runtime import Function

from . import HERE, BenchError, Settings, usage
from .driver import Driver
from .lab import Lab
from .results import Role
from .usage import Usage

LAMBDA_TIMEOUT = 900

Run = Callable[[Settings], Usage]


@dataclass(frozen=True)
class Contender:
    name: str
    role: Role
    start: Callable[[Lab, str], AbstractContextManager[Run]]
    """Takes the job's name."""
    warm_up: float = 0
    """CPU seconds of runs that do not count."""
    delivers: bool = True
    """Whether its output goes where the records can be counted."""


def arguments(job: str, settings: Settings) -> list[str]:
    flags = [f"--{name}={value}".removesuffix("=true") for name, value in settings.items()]
    return [job, *(flag.removeprefix("--source=") for flag in flags)]


def function(
    lab: Lab, job: str, settings: Settings, env: Mapping[str, str] = {}, binary: str = ""
) -> Function:
    variables = {
        f"millrace_{name if name == 'state' else f'{job}_{name}'}".upper().replace("-", "_"): value
        for name, value in settings.items()
    }
    return Function(lab.binaries / f"millrace-{binary or job}", lab.env | variables | dict(env))


def invoke(function: Function, event: Any) -> Usage:
    """The first invocation's figures include the start of the process."""
    before = usage.cpu_of(function.pid) if function.pid else 0
    invocation = function.invoke(event, LAMBDA_TIMEOUT)
    if invocation.failed or not function.pid:
        raise BenchError(f"a function failed: {invocation.payload}\n{invocation.log[-3000:]}")
    cpu = usage.cpu_of(function.pid) - before
    return Usage(cpu, invocation.seconds, usage.peak_of(function.pid))


@contextmanager
def _command(lab: Lab, job: str) -> Iterator[Run]:
    program = lab.binaries / "millrace"
    yield lambda settings: usage.of_command([program, *arguments(job, settings)], lab.env)


@contextmanager
def _function(lab: Lab, job: str, binary: str = "") -> Iterator[Run]:
    def run(settings: Settings) -> Usage:
        with function(lab, job, settings, binary=binary) as cold:
            return invoke(cold, {})

    yield run


def _driven(
    command: Callable[[Lab, str], list[str | Path]], **own: str
) -> Callable[[Lab, str], AbstractContextManager[Run]]:
    @contextmanager
    def start(lab: Lab, job: str) -> Iterator[Run]:
        with Driver(command(lab, job), lab.env) as driver:
            yield lambda settings: driver.run({"brokers": lab.brokers} | settings | own)

    return start


def _python(_: Lab, job: str) -> list[str | Path]:
    return [sys.executable, "-m", "tests.bench.peers.plain_python", job]


def _bare(lab: Lab, _: str) -> list[str | Path]:
    return [lab.binaries / "millrace-bare"]


AWS_SDK = ("software.amazon.awssdk:s3:2.34.0",)
QUIET = "org.slf4j:slf4j-nop:1.7.36"
STREAMS = (f"org.apache.kafka:kafka-streams:{kafka.VERSION}", QUIET)
HADOOP = tuple(f"org.apache.hadoop:hadoop-client-{part}:3.4.1" for part in ("api", "runtime"))
FLINK = (
    *(
        f"org.apache.flink:flink-{part}:2.0.0"
        for part in ("clients", "streaming-java", "connector-base", "connector-files")
    ),
    "org.apache.flink:flink-connector-kafka:4.0.1-2.0",
    "org.apache.flink:flink-s3-fs-hadoop:2.0.0",
    QUIET,
)
JARS = {"aws-s3": AWS_SDK, "kafka-streams": STREAMS, "hadoop": HADOOP, "flink": FLINK}
# The collector with the most throughput, and a heap that it seldom has to collect.
JAVA_OPTIONS = (
    "-XX:+UseParallelGC",
    "-Xms1g",
    "-Xmx2g",
    "-Djava.net.preferIPv4Stack=true",
    "--add-opens=java.base/java.lang=ALL-UNNAMED",
    "--add-opens=java.base/java.util=ALL-UNNAMED",
)


@functools.cache
def _compiled(folder: Path, main: str, jars: tuple[str, ...]) -> list[str | Path]:
    classes, sources = folder / "classes", HERE / "peers"
    path = os.pathsep.join([*(jvm.classpath(name, *JARS[name]) for name in jars), str(classes)])
    javac: list[str | Path] = [jvm.home() / "bin/javac", "-proc:none", "-nowarn", "-cp", path]
    subprocess.run(
        [*javac, "-sourcepath", sources, "-d", classes, sources / f"{main}.java"], check=True
    )
    return [jvm.java(), *JAVA_OPTIONS, "-cp", path, main]


def _java(name: str, role: Role, main: str, *jars: str, **own: str) -> Contender:
    start = _driven(lambda lab, _: _compiled(lab.folder, main, jars), **own)
    return Contender(name, role, start, warm_up=8)


def _gnu_split(client: str) -> Callable[[Lab, str], AbstractContextManager[Run]]:
    @contextmanager
    def start(lab: Lab, _: str) -> Iterator[Run]:
        def run(settings: Settings) -> Usage:
            script = ["bash", str(HERE / "peers/split.sh"), program]
            with tempfile.TemporaryDirectory(dir=lab.folder) as scratch:
                given = [settings["source"], settings["lines"], settings["to"], scratch]
                return usage.of_command([*script, *given], lab.env | {"MC_UPDATE": "off"})

        is_mc = client == "mc"
        program = str(conda.environment("mc", minio.CLIENT) / "bin/mc") if is_mc else client
        yield run

    return start


COMMAND = Contender("millrace", "ours", _command)
FUNCTION = Contender("millrace, function", "ours", _function)
OURS = (COMMAND, FUNCTION)

UNSHARED = Contender(
    "fan, a transaction an object", "peer", functools.partial(_function, binary="unshared")
)
PYTHON = Contender("Python", "peer", _driven(_python))
RECOMPRESS = Contender("Decompress and compress again", "peer", _driven(_python))
_PRODUCING = ("Producing", "kafka-streams", "aws-s3")
JAVA_PRODUCER = _java("Java producer", "peer", *_PRODUCING)
JAVA_EACH = _java("Java, a transaction an object, no claims", "aside", *_PRODUCING, each="true")
JAVA_EACH_CLAIMED = _java(
    "Java, a transaction an object", "peer", *_PRODUCING, each="true", claims="true"
)
STREAMS_APP = _java("Kafka Streams", "peer", "Streaming", "kafka-streams", "aws-s3")
JAVA_CONSUMER = _java("Java consumer", "peer", "Consuming", "kafka-streams", "aws-s3")
JAVA_CONSUMER_FAST = _java(
    "Java consumer, level 4", "aside", "Consuming", "kafka-streams", "aws-s3", level="4"
)
FLINK_JOB = _java("Flink", "peer", "Sinking", "flink")
HADOOP_COPY = _java("Hadoop", "peer", "Merging", "hadoop", "aws-s3")
SPLIT_CURL = Contender("GNU split and curl", "peer", _gnu_split("curl"))
SPLIT_MC = Contender("GNU split and mc", "peer", _gnu_split("mc"))


def bare(task: str, file: Path, copies: int, partitions: int = 0, codec: str = "") -> Contender:
    names = {"produce": "Bare producer", "compress": "Bare compressor", "inflate": "Bare inflate"}
    own = {"task": task, "file": str(file), "copies": str(copies), "partitions": str(partitions)}
    return Contender(
        names[task], "bare", _driven(_bare, undo=codec, **own), delivers=task == "produce"
    )
