"""`cargo lambda watch`, on loopback."""

from pathlib import Path

from . import ports, pypi
from .server import Server


def watch_command(port: int) -> list[str]:
    program = str(pypi.environment("cargo-lambda") / "cargo-lambda")
    return [program, "lambda", "watch", "--invoke-address", ports.HOST, "--invoke-port", str(port)]


class WatchApis(Server):
    """Only its Lambda APIs: it builds nothing, and serves binaries that are started beside it."""

    name = "cargo-lambda"

    def prepare(self) -> list[str | Path]:
        # It insists on a package, even with nothing to build.
        (self.folder / "Cargo.toml").write_text(
            '[workspace]\n[package]\nname = "unused"\nedition = "2021"\n'
            '[[bin]]\nname = "unused"\npath = "unused.rs"\n'
        )
        return [*watch_command(self.port), "--only-lambda-apis"]

    def is_ready(self) -> bool:
        return ports.accepts(self.port)

    def runtime_api(self, function: str) -> str:
        return f"{self.endpoint}/.rt/{function}"
