"""`python3 -m infra.local`: the commands behind the Makefile."""

import argparse
import os
import shlex
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NoReturn

from . import StackError, arm64, cargo, cargo_lambda, environment, ports, pypi, sam, say, stack


def print_exports() -> None:
    stack.up()
    for name, value in environment.for_shell(stack.variables()).items():
        print(f"export {name}={shlex.quote(value)}")
    print(f'export PATH={shlex.quote(str(cargo.binaries("release")))}:"$PATH"')


def watch(arguments: Sequence[str]) -> NoReturn:
    port = ports.configured("watch")
    ports.require_free("watch", port)
    stack.up()
    command = cargo_lambda.watch_command(port)
    invoke = f"{shlex.quote(command[0])} lambda invoke -a {ports.HOST} -p {port}"
    say(f"To invoke a function:\n  {invoke} millrace-fan --data-ascii '{{}}'")
    become([*command, *arguments], [pypi.environment("cargo-lambda")], keep_settings=True)


def sam_build() -> NoReturn:
    os.environ["PATH"] = os.pathsep.join(arm64.search_path())
    become([str(sam.program()), "build"], [pypi.environment("cargo-lambda")])


def become(command: Sequence[str], path: Sequence[Path], keep_settings: bool = False) -> NoReturn:
    """Replaces this process with `command`, pointed at the stack, with `path` first on PATH."""
    env = environment.isolated(stack.variables(), sam.variables(), keep_settings=keep_settings)
    env["PATH"] = os.pathsep.join([*map(str, path), os.environ["PATH"]])
    try:
        os.execvpe(command[0], list(command), env)
    except FileNotFoundError:
        raise StackError(f"{command[0]} is missing") from None


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(prog="python3 -m infra.local")
    add = top.add_subparsers(dest="action", required=True).add_parser
    add("prerequisites", help="name what is missing to build millrace")
    up = add("up", help="start servers, by default Kafka and MinIO")
    up.add_argument("servers", nargs="*", help=", ".join(stack.SERVERS))
    down = add("down", help="stop what the stack started")
    down.add_argument("--delete-data", action="store_true", help="also drop buckets and topics")
    add("env", help="start Kafka and MinIO, and print the variables for a shell")
    add("watch", help="cargo lambda watch").add_argument("arguments", nargs="*")
    run = add("run", help="run a command with the stack's variables and the Python tools")
    run.add_argument("--tools", default="dev", choices=pypi.groups(), help="a dependency group")
    run.add_argument("--release", action="store_true", help="put the release binaries on PATH")
    run.add_argument("command", nargs=argparse.REMAINDER)
    add("sam-build", help="sam build, with the tools that it needs")
    add("lock", help="pin the dependency groups of pyproject.toml")
    return top


def main() -> None:
    given = parser().parse_args()
    if given.action == "prerequisites":
        cargo.require_toolchain()
    elif given.action == "up":
        stack.up(*given.servers)
    elif given.action == "down":
        stack.down(given.delete_data)
    elif given.action == "env":
        print_exports()
    elif given.action == "watch":
        watch(given.arguments)
    elif given.action == "sam-build":
        sam_build()
    elif given.action == "lock":
        pypi.relock()
    elif not given.command:
        raise StackError("run needs a command")
    else:
        binaries = [cargo.binaries("release")] if given.release else []
        become(given.command, [*binaries, pypi.environment(given.tools)])


if __name__ == "__main__":
    try:
        main()
    except (StackError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
