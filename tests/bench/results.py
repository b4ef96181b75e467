"""What was measured, and the file that keeps it."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Literal

from . import MB

Role = Literal["ours", "peer", "bare", "aside"]
"""Goals compare ours with the peers or the bare calls. An aside is only shown."""


@dataclass
class Row:
    who: str
    role: Role
    size: int
    """Bytes of input, before compression."""
    records: int
    cpu: float
    seconds: float
    peak: int
    stored: int = 0
    """Bytes that it wrote to S3."""
    reads: int = 0
    writes: int = 0
    """S3 requests, by their two prices."""
    memory: int = 0
    """The function's memory setting in MB, where it ran as on Lambda."""

    @property
    def per_cpu(self) -> float:
        return self.size / MB / self.cpu

    @property
    def per_second(self) -> float:
        return self.size / MB / self.seconds


@dataclass
class Verdict:
    what: str
    measured: float
    goal: float
    at_most: bool = False
    unit: str = "x"

    @property
    def met(self) -> bool:
        return self.measured <= self.goal if self.at_most else self.measured >= self.goal


@dataclass
class Outcome:
    rows: list[Row]
    verdicts: list[Verdict] = field(default_factory=list)
    machine: str = ""
    date: str = ""


Results = dict[str, Outcome]
"""By `suite/job/case`."""


def load(path: Path) -> Results:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Outcome(
            [Row(**row) for row in each["rows"]],
            [Verdict(**verdict) for verdict in each["verdicts"]],
            each["machine"],
            each["date"],
        )
        for name, each in stored.items()
    }


def save(path: Path, results: Results) -> None:
    """A line for each case, so that a change shows which were measured again."""
    lines = (f"{json.dumps(name)}: {json.dumps(asdict(each))}" for name, each in results.items())
    path.write_text("{\n" + ",\n".join(lines) + "\n}\n")
