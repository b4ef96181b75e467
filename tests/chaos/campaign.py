"""Rival runs of every job, fed and struck in step, so that faults fall on all the records."""

import random
import threading
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from infra.local import environment
from infra.local.kafka import Cluster
from infra.local.minio import Minio
from infra.local.ports import HOST

from . import Failure, records, wire
from .faults import Faults
from .load import Load
from .proxy import Proxy, Traps
from .workers import Worker

FAULTS_AT_ONCE = 8
STALL_SECONDS = 300
BROKER = {
    # So that a killed broker is missed, and let back in, sooner.
    "broker.heartbeat.interval.ms": "1000",
    "broker.session.timeout.ms": "6000",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "2000",
}


@dataclass
class Goal:
    faults: int
    records: int
    is_short: bool
    """Leaves out a full disk, which needs user namespaces, and strikes one broker only."""


def run(binary: Path, folder: Path, dice: random.Random, goal: Goal) -> None:
    traps = Traps()
    with ExitStack() as stack:
        cluster = Cluster(folder, nodes=3, listeners={"PROXIED": "PLAINTEXT"}, properties=BROKER)
        brokers = []
        for node in cluster.nodes:
            proxy = stack.enter_context(Proxy(wire.Kafka(), node.ports["PROXIED"], traps))
            brokers.append(f"{HOST}:{proxy.port}")
            listeners = f"PLAINTEXT://{node.address},PROXIED://{brokers[-1]}"
            node.properties["advertised.listeners"] = listeners
        minio = stack.enter_context(Minio(folder / "minio"))
        stack.enter_context(cluster)
        store = stack.enter_context(Proxy(wire.S3(), minio.port, traps))
        env = environment.isolated(
            {
                "AWS_ENDPOINT_URL": f"http://{HOST}:{store.port}",
                "MILLRACE_BROKERS": ",".join(brokers),
            }
        )

        load = Load(minio.endpoint, dice)
        campaign = Campaign(load, goal, dice)
        workers = {worker.name: worker for worker in campaign.workers(binary, env, folder)}
        faults = Faults(dice, traps, workers, minio, cluster)
        with ExitStack() as working:
            for worker in workers.values():
                worker.start()
                working.callback(worker.retire)
            finished = campaign.play(faults, list(workers.values()))

        for name, count in campaign.struck.most_common():
            print(f"{count:8} {name}")
        ended = sum((worker.statuses for worker in workers.values()), Counter[int]())
        print(f"{campaign.struck.total():8} faults in {ended.total()} runs; {ended[1]} runs failed")
        print(f"Answers to late commits: {dict(sorted(faults.late_answers.items()))}")
        lost = {url for worker in workers.values() for url in worker.lost_uploads}
        print(f"Uploads that the store lost, and `repair --redo` made again: {len(lost)}")
        load.check(cluster.brokers())
        if not finished:
            raise Failure(f"nothing moved for {STALL_SECONDS} s")


class Campaign:
    def __init__(self, load: Load, goal: Goal, dice: random.Random) -> None:
        self.struck: Counter[str] = Counter()
        self._load, self._goal, self._dice = load, goal, dice
        self._source_size = min(goal.records // 40, records.MAX_SOURCE_SIZE // 2)
        self._over = threading.Event()

    def workers(self, binary: Path, env: dict[str, str], folder: Path) -> list[Worker]:
        load, own_disk = self._load, not self._goal.is_short
        fan = [*load.fan(), "--takeover", "1s"]
        roll = [*load.roll(), "--buffer-memory", "256KiB", "--level", "1", "--interval", "2s"]
        split = load.split(self._source_size // 2)
        bundle = [*load.bundle(), "--flush", "--max-files", "3", "--retry-after", "1s"]

        repairs = {"roll": load.roll(), "split": split, "bundle": load.bundle()}

        def worker(name: str, arguments: list[str], pause: float, disk: bool = False) -> Worker:
            job = repairs.get(arguments[0])
            repair = [str(binary), "repair", *job, "--redo"] if job else []
            command = [str(binary), *arguments]
            return Worker(name, command, env, folder, pause=pause, has_own_disk=disk, repair=repair)

        return [
            worker("fan-follow", [*fan, "--follow"], 1),
            worker("fan-once", fan, 8),
            worker("roll-all", [*roll, "--follow"], 1, own_disk),
            worker("roll-half", [*roll, "--follow", "--worker", "1/2"], 1, own_disk),
            worker("split-1", split, 8),
            worker("split-2", split, 8),
            worker("bundle-follow", [*bundle, "--follow", "--interval", "2s"], 1),
            worker("bundle-once", bundle, 4),
        ]

    def play(self, faults: Faults, workers: list[Worker]) -> bool:
        """False if the work stands still."""
        load, started = self._load, time.monotonic()
        with ThreadPoolExecutor(2) as pool:
            striking = pool.submit(self._strike, faults)
            tasks = [pool.submit(self._feed, striking), striking]
            try:
                progress, moved, told = (0, 0, 0), started, started
                while not (all(task.done() for task in tasks) and load.has_arrived()):
                    time.sleep(1)
                    load.look()
                    for task in filter(Future.done, tasks):
                        task.result()
                    for worker in workers:
                        if worker.failure:
                            raise worker.failure
                    now = time.monotonic()
                    latest = (load.rolled.records, load.bundles.records, self.struck.total())
                    if latest != progress:
                        progress, moved = latest, now
                    if now - moved > STALL_SECONDS:
                        return False
                    if now - told > 30:
                        told = now
                        figures = f"{latest[2]} faults, {latest[0]:,} records"
                        print(f"{now - started:6.0f} s: {figures}", flush=True)
            finally:
                self._over.set()
        print(f"{time.monotonic() - started:6.0f} s: all has arrived")
        return True

    def _feed(self, striking: Future[None]) -> None:
        """Stays a little ahead of the faults, and never far ahead of what has come through."""
        load, goal, size = self._load, self._goal, self._source_size
        fed_at = time.monotonic()
        while load.fed < goal.records or not striking.done():
            if self._over.wait(0.05):
                return
            share = min(1, self.struck.total() / goal.faults)
            is_due = load.fed < share * goal.records + 2 * size
            # A fault needs work to strike.
            is_idle = time.monotonic() - fed_at > 2
            if (is_due or is_idle) and load.fed - load.rolled.records < 32 * size:
                folder = "large" if self._dice.random() < 0.25 else "whole"
                load.feed(folder, self._dice.randint(1, 2 * size if is_due else size // 4))
                load.feed_bundle()
                load.feed_bundle()
                fed_at = time.monotonic()

    def _strike(self, faults: Faults) -> None:
        """Each kind gets its share of the faults, and no fault comes long before its records."""
        goal, shares = self._goal, faults.shares()
        if goal.is_short:
            del shares["temporary folder full"], shares["broker frozen"]
            del shares["other broker killed during a commit"]
        quotas = {name: max(1, share * goal.faults / 1000) for name, (_, share) in shares.items()}
        striking: dict[Future[bool], str] = {}
        with ThreadPoolExecutor(FAULTS_AT_ONCE) as pool:
            while not self._over.wait(self._dice.uniform(0, 0.2)):
                for done in list(filter(Future.done, striking)):
                    self.struck[striking.pop(done)] += done.result()
                begun = self.struck + Counter(striking.values())
                due = min(1, (self._load.rolled.records + 16 * self._source_size) / goal.records)
                owed = [name for name, quota in quotas.items() if begun[name] < quota * due]
                is_short_of_goal = due == 1 and begun.total() < goal.faults
                if not (owed or striking or is_short_of_goal) and due == 1:
                    return
                if (owed or is_short_of_goal) and len(striking) < FAULTS_AT_ONCE:
                    name = self._dice.choice(owed or ["reply dropped"])
                    striking[pool.submit(shares[name][0])] = name
