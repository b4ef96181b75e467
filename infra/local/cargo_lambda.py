"""`cargo lambda watch`, on loopback."""

from pathlib import Path

from . import ports, pypi
from .server import Server


def watch_command(port: int) -> list[str]:
    program = str(pypi.environment("cargo-lambda") / "cargo-lambda")
    return [program, "lambda", "watch", "--invoke-address", ports.HOST, "--invoke-port", str(port)]


class WatchApis(Server):
    """Only its Lambda APIs: it builds nothing, and serves a binary that is started beside it."""

    name = "cargo-lambda"

    def __init__(self, folder: Path, function: str) -> None:
        super().__init__(folder)
        self.runtime_api = f"{self.endpoint}/.rt/{function}"
        self._function = function

    def prepare(self) -> list[str | Path]:
        # It serves only the binaries that a package names.
        (self.folder / "Cargo.toml").write_text(
            '[workspace]\n[package]\nname = "unused"\nedition = "2021"\n'
            f'[[bin]]\nname = "{self._function}"\npath = "unused.rs"\n'
        )
        return [*watch_command(self.port), "--only-lambda-apis"]

    def is_ready(self) -> bool:
        return ports.accepts(self.port)
