"""Programs from conda-forge, installed by py-rattler so that users need no conda."""

from pathlib import Path

from . import cache, pypi


def environment(name: str, *specs: str) -> Path:
    """The prefix that holds these packages."""

    def install(into: cache.Installation) -> None:
        python = pypi.environment("rattler") / "python"
        script = Path(__file__).with_name("conda_install.py")
        into.run([python, "-I", script, into.folder, cache.downloads("conda"), *specs])

    return cache.installed(name, specs, install)
