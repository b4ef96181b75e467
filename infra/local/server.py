"""What all servers share: start unless running, wait until ready, stop."""

import time
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Self

from . import StackError, cache, environment, ports, say
from .process import Process

START_SECONDS = 180


class Server(ABC):
    """A server whose data and log are in `folder`. It outlives this command unless stopped.

    As a context manager it is private: started on entry, and killed on exit.
    """

    name: str

    def __init__(
        self, folder: Path, port: int | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        self.folder = folder.resolve()
        self.port = port or ports.free()
        self.address = f"{ports.HOST}:{self.port}"
        self.endpoint = f"http://{self.address}"
        self.process = Process(self.folder)
        self._extra_env = env or {}

    @abstractmethod
    def prepare(self) -> Sequence[str | Path]:
        """Installs and sets up what is missing, and returns the command to run."""

    @abstractmethod
    def is_ready(self) -> bool: ...

    def variables(self) -> dict[str, str]:
        return {}

    def listeners(self) -> dict[str, int]:
        return {self.name: self.port}

    def launch(self) -> None:
        """Starts it unless it is running, without waiting for it."""
        with cache.lock(self.folder / f"{self.name}.lock"):
            if self.process.pid:
                return
            for name, port in self.listeners().items():
                ports.require_free(name, port)
            command = self.prepare()
            say(f"Starting {self.name} on {self.address}")
            env = environment.isolated(self.variables(), self._extra_env)
            self.process.spawn(command, env)

    def wait(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.process.pid:
            if self.is_ready():
                return
            if time.monotonic() > deadline:
                raise self._failure(f"was not ready after {START_SECONDS} s (try `make down`)")
            time.sleep(0.1)
        raise self._failure("ended while starting")

    def start(self) -> Self:
        self.launch()
        self.wait()
        return self

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        """As `kill -9`. `start` brings it back with its data."""
        self.process.stop(grace=0)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.kill()
            raise

    def __exit__(self, *_: object) -> None:
        self.kill()

    def _failure(self, what: str) -> StackError:
        log = self.process.log
        return StackError(f"{self.name} {what}. The end of {log}:\n{self.process.last_words()}")
