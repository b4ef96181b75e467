"""Runs of millrace that are started again whenever they end, as Lambda or a scheduler would."""

import random
import re
import signal
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path

from . import Failure

LOST_UPLOAD = "neither it nor its staged upload exists"
DISK_SIZE = "24m"
# Needs no privilege: the disk is mounted in namespaces of the run's own.
OWN_DISK = (
    *("unshare", "--user", "--map-root-user", "--mount", "sh", "-c"),
    f'mount -t tmpfs -o size={DISK_SIZE} tmpfs "$TMPDIR" && exec "$0" "$@"',
)


class Worker:
    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        env: Mapping[str, str],
        folder: Path,
        *,
        pause: float = 1,
        has_own_disk: bool = False,
        repair: Sequence[str | Path] = (),
    ) -> None:
        """`pause` is the longest wait between two runs. `repair` makes a lost upload again."""
        self.name = name
        self.log = folder / f"{name}.log"
        self.has_own_disk = has_own_disk
        self.statuses: Counter[int] = Counter()
        self.failure: Failure | None = None
        self.lost_uploads: set[str] = set()
        self._repair = repair
        self._disk = folder / f"{name}.tmp"
        self._disk.mkdir()
        self._command = [*OWN_DISK, *command] if has_own_disk else command
        # The name reaches the proxy in each request.
        own = {"AWS_SDK_UA_APP_ID": name, "MILLRACE_KAFKA_CLIENT_ID": name}
        self._env = {**env, **own, "TMPDIR": str(self._disk)}
        self._pause = pause
        self._process: subprocess.Popen[bytes] | None = None
        self._retired = threading.Event()
        self._thread = threading.Thread(target=self._repeat, daemon=True)

    def start(self) -> None:
        self._thread.start()

    def running(self) -> subprocess.Popen[bytes] | None:
        process = self._process
        return process if process and process.returncode is None else None

    def disk(self, process: subprocess.Popen[bytes]) -> Path:
        """The run's temporary folder, from outside."""
        return Path(f"/proc/{process.pid}/root{self._disk}")

    def retire(self) -> None:
        self._retired.set()
        while self._thread.is_alive():
            if process := self.running():
                process.kill()
            self._thread.join(0.1)

    def _repeat(self) -> None:
        with self.log.open("ab", buffering=0) as log:
            while not self._retired.wait(random.uniform(0, self._pause)):
                start = log.tell()
                # In our group, a frozen run would bring SIGHUP on all once our shell had ended.
                self._process = subprocess.Popen(
                    self._command,
                    env=self._env,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    process_group=0,
                )
                status = self._process.wait()
                self.statuses[status] += 1
                with self.log.open("rb") as written:
                    written.seek(start)
                    words = written.read().decode(errors="replace")
                log.write(f"{time.strftime('%T')} status {status}\n".encode())
                if self._repair and LOST_UPLOAD in words:
                    # MinIO destroys an upload if it is killed while it completes it.
                    self.lost_uploads.update(re.findall(r"(s3://\S+) was committed", words))
                    subprocess.run(self._repair, env=self._env, stdout=log, stderr=log)
                # Nothing else here removes what a proof rests on, or is at fault in the data.
                elif status not in (0, 1, -signal.SIGKILL) or "millrace repair" in words:
                    self.failure = Failure(f"{self.name} ended with {status}:\n{words[-2000:]}")
                    return
