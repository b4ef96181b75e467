"""MinIO, the stack's S3."""

import subprocess
from pathlib import Path

from . import StackError, conda, environment, ports
from .environment import ACCESS_KEY, SECRET_KEY
from .server import Server

SERVER = "minio-server==2025.01.20.14.49.07"
CLIENT = "minio-client==2025.08.13.08.35.41"


class Minio(Server):
    name = "minio"

    def prepare(self) -> list[str | Path]:
        program = conda.environment("minio", SERVER) / "bin/minio"
        return [program, "server", "--address", self.address, "--certs-dir", "certs", "data"]

    def variables(self) -> dict[str, str]:
        return {
            "MINIO_ROOT_USER": ACCESS_KEY,
            "MINIO_ROOT_PASSWORD": SECRET_KEY,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
            "MINIO_SCANNER_SPEED": "slowest",
        }

    def is_ready(self) -> bool:
        return ports.answers(self.port, "/minio/health/cluster")

    def mc(self, *arguments: str | Path) -> str:
        """Runs MinIO's client, in which this server's alias is `local`, and returns its output."""
        program = conda.environment("mc", CLIENT) / "bin/mc"
        alias = {"MC_HOST_local": f"http://{ACCESS_KEY}:{SECRET_KEY}@{self.address}"}
        done = subprocess.run(
            [program, "--config-dir", self.folder / "mc", *arguments],
            env=environment.isolated(alias, {"MC_UPDATE": "off"}),
            capture_output=True,
            text=True,
        )
        if done.returncode != 0:
            raise StackError(f"mc failed: {done.stdout}{done.stderr}")
        return done.stdout
