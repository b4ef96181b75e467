"""LocalStack (S3 events, SQS, EventBridge, CloudFormation) and moto (Glue, Secrets Manager)."""

from pathlib import Path

from . import conda, ports, pypi
from .server import Server

# LocalStack installs on Python 3.11, but does not run there.
LOCALSTACK_PYTHON = "python==3.13.16"


class LocalStack(Server):
    name = "localstack"

    def prepare(self) -> list[str | Path]:
        python = conda.environment("python", LOCALSTACK_PYTHON) / "bin/python"
        launcher = Path(__file__).with_name("localstack_offline.py")
        return [pypi.environment("localstack", python) / "python", "-I", launcher]

    def variables(self) -> dict[str, str]:
        no_docker = self.folder / "none.sock"
        return {
            "AWS_ENDPOINT_URL": self.endpoint,
            # The default server listens on every address, whatever it is told.
            "GATEWAY_SERVER": "hypercorn",
            "GATEWAY_LISTEN": self.address,
            "LOCALSTACK_HOST": self.address,
            "DNS_ADDRESS": "0",
            "DISABLE_EVENTS": "1",
            "SKIP_SSL_CERT_DOWNLOAD": "1",
            "SKIP_INFRA_DOWNLOADS": "1",
            "SQS_ENDPOINT_STRATEGY": "off",
            "FILESYSTEM_ROOT": str(self.folder / "data"),
            "DOCKER_HOST": f"unix://{no_docker}",
            "DOCKER_SOCK": str(no_docker),
            "DOCKER_CMD": "false",
        }

    def is_ready(self) -> bool:
        return ports.answers(self.port, "/_localstack/health")


class Moto(Server):
    name = "moto"

    def prepare(self) -> list[str | Path]:
        return [pypi.environment("moto") / "moto_server", "-H", ports.HOST, "-p", str(self.port)]

    def is_ready(self) -> bool:
        return ports.answers(self.port, "/moto-api/")
