"""What building for arm64, and running the result, needs on another processor."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from . import StackError, cache, conda

TARGET = "aarch64-unknown-linux-gnu"
RUST = "1.94.0"
LIBRARIES = Path("/usr/aarch64-linux-gnu")

# That Rust is one patch release older than the AWS SDK asks for, and SAM passes no flags on.
CARGO = """#!/bin/sh
case "$1" in
lambda) CARGO="$0" exec cargo-lambda "$@" ;;
build) exec {cargo} "$@" --ignore-rust-version ;;
*) exec {cargo} "$@" ;;
esac
"""


def search_path() -> list[str]:
    """A PATH whose Rust builds for arm64: the user's own if it can, or else conda-forge's."""
    folders = os.environ["PATH"].split(os.pathsep)
    command = ["rustc", "--print", "target-libdir", "--target", TARGET]
    if Path(subprocess.check_output(command, text=True).strip()).exists():
        return folders
    rust = conda.environment("rust-arm64", f"rust=={RUST}", f"rust-std-{TARGET}=={RUST}") / "bin"
    script = CARGO.format(cargo=shlex.quote(str(rust / "cargo")))

    def install(into: cache.Installation) -> None:
        (into.folder / "cargo").write_text(script)
        (into.folder / "cargo").chmod(0o755)

    # Where cargo-lambda finds rustup, it has it download the target.
    others = [folder for folder in folders if not Path(folder, "rustup").exists()]
    return [str(cache.installed("cargo-arm64", [script], install)), str(rust), *others]


def runner() -> list[str]:
    """The words to put before an arm64 program."""
    if platform.machine() == "aarch64":
        return []
    qemu = shutil.which("qemu-aarch64")
    if not qemu or not LIBRARIES.exists():
        raise StackError("to run arm64 programs, install qemu-user and libc6-arm64-cross")
    return [qemu, "-L", str(LIBRARIES)]
