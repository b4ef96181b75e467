"""Python environments, one for each dependency group of pyproject.toml."""

import importlib.util
import os
import subprocess
import sys
import tomllib
from pathlib import Path

from . import ROOT, StackError, cache

UV = "uv==0.14.0"
REQUIREMENTS = Path(__file__).with_name("requirements")


def environment(group: str, python: Path | None = None) -> Path:
    """The `bin` folder of an environment that holds `requirements/<group>.txt`."""
    interpreter = python or _own_python()
    pins = REQUIREMENTS / f"{group}.txt"

    def install(into: cache.Installation) -> None:
        uv, env = _uv(), _uv_settings()
        into.run([uv, "venv", "--no-project", "--python", interpreter, into.folder], env)
        into.run([uv, "pip", "sync", "--python", into.folder / "bin/python", pins], env)

    return cache.installed(group, [str(interpreter), pins.read_text()], install) / "bin"


def groups() -> dict[str, list[str]]:
    return dict(tomllib.loads((ROOT / "pyproject.toml").read_text())["dependency-groups"])


def relock() -> None:
    """Brings `requirements/` in line with the dependency groups, keeping the pins that fit."""
    for group, wanted in groups().items():
        command = [str(_uv()), "pip", "compile", "-", "-o", str(REQUIREMENTS / f"{group}.txt")]
        command += ["--quiet", "--no-header", "--no-annotate", "--python-version"]
        if group == "localstack":
            # Later releases of its dependencies break it.
            command += ["3.13", "--exclude-newer", "2026-03-01"]
        else:
            command += ["3.11", "--universal"]
        env = {**os.environ, **_uv_settings()}
        subprocess.run(command, input="\n".join(wanted), env=env, text=True, check=True)


def _own_python() -> Path:
    """The same interpreter, whether we run inside one of these environments or not."""
    return Path(sys.executable).resolve()


def _uv() -> Path:
    def install(into: cache.Installation) -> None:
        if importlib.util.find_spec("ensurepip") is None:
            raise StackError("Python's venv module is missing: install python3-venv")
        into.run([_own_python(), "-m", "venv", into.folder])
        into.run([into.folder / "bin/python", "-m", "pip", "install", "--no-cache-dir", UV])

    return cache.installed("uv", [UV], install) / "bin/uv"


def _uv_settings() -> dict[str, str]:
    return {"UV_CACHE_DIR": str(cache.downloads("uv")), "UV_PYTHON_DOWNLOADS": "never"}
