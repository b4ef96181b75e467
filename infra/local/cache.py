"""The folder that all clones share, and installing into it once."""

import fcntl
import hashlib
import os
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import StackError, say


def root() -> Path:
    if chosen := os.environ.get("STACK_CACHE"):
        return Path(chosen).expanduser().resolve()
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "millrace"


def downloads(client: str) -> Path:
    return root() / "downloads" / client


@contextmanager
def lock(path: Path) -> Iterator[int]:
    """Holds a lock that the system releases however its holders end."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            say(f"Waiting for another command that is busy with {path.stem}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


@dataclass(frozen=True)
class Installation:
    """A folder that is being filled, under its lock."""

    name: str
    folder: Path
    lock: int

    def run(self, command: Sequence[str | Path], env: Mapping[str, str] | None = None) -> None:
        done = subprocess.run(
            command,
            cwd=self.folder,
            env={**os.environ, **(env or {})},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            # An installer that outlives us keeps the next one out of the folder.
            pass_fds=[self.lock],
            text=True,
            errors="replace",
        )
        if done.returncode != 0:
            shown = shlex.join(map(str, command))
            raise StackError(f"could not install {self.name}:\n$ {shown}\n{done.stdout[-3000:]}")


def installed(name: str, recipe: Sequence[str], install: Callable[[Installation], None]) -> Path:
    """The folder that `install` has filled. Each `recipe` (the versions) has its own.

    Environments cannot be moved, so they are built in place and marked when whole.
    """
    digest = hashlib.sha256("\n".join(recipe).encode()).hexdigest()[:12]
    folder = root() / "tools" / f"{name}-{digest}"
    whole = folder / ".installed"
    if whole.exists():
        return folder
    with lock(folder.parent / f"{folder.name}.lock") as held:
        if not whole.exists():
            say(f"Installing {name} into {folder}")
            if folder.exists():
                shutil.rmtree(folder)
            folder.mkdir()
            install(Installation(name, folder, held))
            whole.touch()
    return folder
