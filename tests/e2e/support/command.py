"""Running the `millrace` command."""

import json
import re
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

from . import as_bytes, unique


@dataclass
class Result:
    status: int
    output: bytes
    stderr: str

    @property
    def stdout(self):
        return self.output.decode(errors="replace")

    @property
    def report(self):
        """What `--json` printed."""
        assert self.output, f"no report; {self}"
        return json.loads(self.output)

    def expect(self, status):
        assert status is None or self.status == status, f"expected status {status}; {self}"
        return self

    def __str__(self):
        return f"status {self.status}\nstdout: {self.stdout[-2000:]}\nstderr: {self.stderr[-4000:]}"


class Running:
    """A command in the background. Its output goes to files, so it never blocks on a pipe."""

    def __init__(self, command, env, folder, stdin):
        base = folder / unique("run")
        self._stdout, self._stderr = base.with_suffix(".out"), base.with_suffix(".err")
        base.write_bytes(as_bytes(stdin))
        with base.open() as source, self._stdout.open("w") as out, self._stderr.open("w") as err:
            self.process = subprocess.Popen(
                command, cwd=folder, env=env, stdin=source, stdout=out, stderr=err
            )
        self.pid = self.process.pid

    @property
    def running(self):
        return self.process.poll() is None

    @property
    def stdout(self):
        """What it has printed so far."""
        return self._stdout.read_text(errors="replace")

    @property
    def stderr(self):
        return self._stderr.read_text(errors="replace")

    @property
    def peak_memory(self):
        """Resident bytes so far; zero once it has ended."""
        found = re.search(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.pid}/status").read_text())
        return int(found[1]) << 10 if found else 0

    def signal(self, number):
        self.process.send_signal(number)

    def wait(self, status=0, timeout=120):
        """Its `Result`, whose exit status must be `status` unless that is None."""
        try:
            self.process.wait(timeout)
        except subprocess.TimeoutExpired:
            raise AssertionError(f"still running after {timeout} s; {self.kill()}") from None
        return Result(self.process.returncode, self._stdout.read_bytes(), self.stderr).expect(
            status
        )

    def stop(self, status=0):
        """Sends SIGTERM and waits."""
        self.signal(signal.SIGTERM)
        return self.wait(status)

    def kill(self):
        self.process.kill()
        return self.wait(status=None)


class Command:
    """Runs a binary in `folder`. In each method `env` adds variables; None removes one."""

    def __init__(self, binary, env, folder):
        self.binary = binary
        self.env = env
        self._folder = folder
        self._started = []

    def __call__(self, *arguments, status=0, timeout=120, **options):
        """Runs it to its end. The exit status must be `status`, unless that is None."""
        return self.start(*arguments, **options).wait(status, timeout)

    def json(self, subcommand, *arguments, **options):
        """Runs it with `--json`, and returns the report."""
        return self(subcommand, "--json", *arguments, **options).report

    def start(self, *arguments, env=None, stdin=b""):
        command = [self.binary, *map(str, arguments)]
        self._started.append(Running(command, merged(self.env, env), self._folder, stdin))
        return self._started[-1]

    def close(self):
        for running in self._started:
            running.kill()


def merged(base, changes):
    env = base | (changes or {})
    return {name: str(value) for name, value in env.items() if value is not None}
