"""fan, roll and bundle with `--follow` under a light load: memory and descriptors stay flat."""

import random
import statistics
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import psutil

from infra.local import environment
from infra.local.kafka import Cluster
from infra.local.minio import Minio

from . import Failure
from .load import Load

FEED_SECONDS = 2
PERIODS = 6


class Usage(NamedTuple):
    memory_mib: float
    """Resident, less the program's own pages: their coming and going could hide a leak."""
    descriptors: float
    threads: float

    @classmethod
    def of(cls, process: psutil.Process) -> "Usage":
        memory = process.memory_info()
        return cls((memory.rss - memory.shared) / 2**20, process.num_fds(), process.num_threads())

    def outgrows(self, earlier: "Usage") -> bool:
        """The slack is for what a sample happens to catch: a producer, or a pooled connection."""
        return any(now > then * 1.1 + 4 for now, then in zip(self, earlier, strict=True))


def run(binary: Path, folder: Path, dice: random.Random, minutes: float) -> None:
    with ExitStack() as stack:
        minio = stack.enter_context(Minio(folder / "minio"))
        brokers = stack.enter_context(Cluster(folder)).brokers()
        env = environment.isolated(
            {"AWS_ENDPOINT_URL": minio.endpoint, "MILLRACE_BROKERS": brokers}
        )
        load = Load(minio.endpoint, dice)
        subprocess.run([binary, *load.fan()], env=env, check=True, capture_output=True)
        jobs = {}
        for arguments in (load.fan(), [*load.roll(), "--interval", "10s"], load.bundle()):
            log = stack.enter_context((folder / f"{arguments[0]}.log").open("w"))
            command = [str(binary), *arguments, "--follow"]
            job = subprocess.Popen(command, env=env, stdout=log, stderr=log)
            stack.callback(job.kill)
            jobs[arguments[0]] = job

        samples: dict[str, list[Usage]] = {name: [] for name in jobs}
        end = time.monotonic() + minutes * 60
        while time.monotonic() < end:
            load.feed("whole", dice.randint(1, 4000))
            load.feed_bundle()
            time.sleep(FEED_SECONDS * dice.uniform(0.5, 1.5))
            for name, job in jobs.items():
                if job.poll() is not None:
                    raise Failure(f"{name} ended with status {job.returncode}")
                samples[name].append(Usage.of(psutil.Process(job.pid)))

        while not load.has_arrived() and time.monotonic() < end + 120:
            time.sleep(1)
            load.look()
        for name, job in jobs.items():
            job.terminate()
            if job.wait(60) != 0:
                raise Failure(f"{name} answered SIGTERM with status {job.returncode}")
        grown = [name for name in jobs if _grows(name, samples[name])]
        load.check(brokers)
        if grown:
            raise Failure(f"still growing: {', '.join(grown)}")


def _grows(name: str, samples: list[Usage]) -> bool:
    """Prints the medians of each period. The first period is for warming up."""
    size = len(samples) // PERIODS
    periods = [samples[index * size : (index + 1) * size] for index in range(PERIODS)]
    medians = [Usage(*map(statistics.median, zip(*each, strict=True))) for each in periods]
    for index, field in enumerate(Usage._fields):
        figures = "".join(f"{median[index]:7.1f}" for median in medians)
        peak = max(sample[index] for sample in samples)
        print(f"{name:>8} {field:<13}{figures}   peak {peak:.1f}")
    return medians[-1].outgrows(medians[1])
