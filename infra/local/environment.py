"""The variables that point programs at the stack, and away from any real account."""

import os
from collections.abc import Mapping

from .ports import HOST

ACCESS_KEY = "testtest"
SECRET_KEY = "testtest"
REGION = "us-east-1"

AWS = {
    "AWS_ACCESS_KEY_ID": ACCESS_KEY,
    "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
    "AWS_REGION": REGION,
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
}


def isolated(*layers: Mapping[str, str], keep_settings: bool = False) -> dict[str, str]:
    """This process's environment with `layers` in place of the user's AWS set-up.

    The user's `MILLRACE_*` settings go too, unless `keep_settings`.
    """
    dropped = ("AWS_", "MINIO_") if keep_settings else ("AWS_", "MINIO_", "MILLRACE_")
    env = {
        name: value
        for name, value in os.environ.items()
        # AWS_LC_* are build options of the TLS library: without them cargo would rebuild it.
        if not name.startswith(dropped) or name.startswith("AWS_LC_")
    }
    env |= AWS | _bypass_proxy()
    env |= {
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "DO_NOT_TRACK": "1",
        "SAM_CLI_TELEMETRY": "0",
    }
    for layer in layers:
        env |= layer
    return env


def for_shell(stack: Mapping[str, str]) -> dict[str, str]:
    """What the user's shell must export, overriding what would beat the stack's variables."""
    exports = AWS | dict(stack) | _bypass_proxy()
    for name in os.environ:
        if name.startswith("AWS_ENDPOINT_URL_"):
            exports[name] = stack["AWS_ENDPOINT_URL"]
        elif name in ("AWS_SESSION_TOKEN", "AWS_SECURITY_TOKEN"):
            exports[name] = ""
        elif name == "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS":
            exports[name] = "false"
    return exports


def _bypass_proxy() -> dict[str, str]:
    if not any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        return {}
    listed = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or HOST
    hosts = listed if listed == "*" or HOST in listed.split(",") else f"{listed},{HOST}"
    return {"no_proxy": hosts, "NO_PROXY": hosts}
