"""A background process that any later command can find, and tell from a stranger with its pid."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path


class Process:
    """Keeps its record and its log in `folder`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.log = folder / "log"
        self._record = folder / "process.json"

    @property
    def pid(self) -> int | None:
        """The pid, while it is still that of the process that was started."""
        try:
            record = json.loads(self._record.read_text())
        except FileNotFoundError:
            return None
        pid: int = record["pid"]
        birth = _birth(pid)
        return pid if birth is not None and birth == record["birth"] else None

    def spawn(self, command: Sequence[str | Path], env: Mapping[str, str]) -> None:
        """Starts it in a session of its own, holding none of our pipes."""
        with self.log.open("wb") as log:
            child = subprocess.Popen(
                command,
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        draft = self._record.with_suffix(".new")
        draft.write_text(json.dumps({"pid": child.pid, "birth": _birth(child.pid)}))
        draft.replace(self._record)
        threading.Thread(target=child.wait, daemon=True).start()

    def signal(self, number: int) -> None:
        """Signals it and its children."""
        if pid := self.pid:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(pid, number)

    def stop(self, grace: float = 15) -> None:
        """Asks it to end, and kills it after `grace` seconds, or at once if that is 0."""
        self.signal(signal.SIGTERM if grace else signal.SIGKILL)
        deadline = time.monotonic() + grace
        while self.pid:
            if time.monotonic() >= deadline:
                self.signal(signal.SIGKILL)
            time.sleep(0.02)
        self._record.unlink(missing_ok=True)

    def last_words(self) -> str:
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-20:])


def _birth(pid: int) -> str | None:
    """When a live process started. A later one with the same pid differs in this."""
    if sys.platform == "linux":
        try:
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError):
            return None
        state, threads, started = fields[0], int(fields[17]), int(fields[19])
        # A zombie's other threads may still hold its ports.
        if state == b"Z" and threads <= 1:
            return None
        return f"{Path('/proc/sys/kernel/random/boot_id').read_text().strip()} {started}"
    else:
        command = ["/bin/ps", "-o", "state=,lstart=", "-p", str(pid)]
        shown = subprocess.run(command, env={"TZ": "UTC"}, capture_output=True, text=True).stdout
        status, _, since = shown.strip().partition(" ")
        return since.strip() if status and not status.startswith("Z") else None
