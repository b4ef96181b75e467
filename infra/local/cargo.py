"""What building the workspace needs, and where its binaries land."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from . import ROOT, StackError


def require_toolchain() -> None:
    compiler = (os.environ.get("CC") or "cc").split()[0]
    needed = {
        "cargo": "install Rust with rustup",
        compiler: "install a C compiler (build-essential, or Xcode's command line tools)",
        "cmake": "install it; librdkafka is built with it",
        "perl": "install it; OpenSSL is built with it",
        "make": "install it; OpenSSL is built with it",
    }
    missing = [
        f"{name} is missing: {cure}" for name, cure in needed.items() if not shutil.which(name)
    ]
    if missing:
        raise StackError("\n".join(missing))


def binaries(profile: str) -> Path:
    """The folder of the `debug` or `release` binaries, wherever cargo is set to put it."""
    command = ["cargo", "metadata", "--no-deps", "--format-version=1"]
    metadata = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    return Path(json.loads(metadata)["target_directory"], profile)
