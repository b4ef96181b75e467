"""Java, and jars from Maven Central. The user's own JDK and Maven serve if they are recent."""

import functools
import os
import re
import shutil
import subprocess
from pathlib import Path

from . import cache, conda

OPENJDK = "openjdk==17.0.18"
MAVEN = "maven==3.9.16"
COPY_JARS = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"


@functools.cache
def home() -> Path:
    """A JDK, 17 or later."""
    if shutil.which("java"):
        settings = _output("java", "-XshowSettings:properties", "-version")
        version = re.search(r"java\.specification\.version = (\d+)", settings)
        folder = re.search(r"java\.home = (.+)", settings)
        if version and folder and int(version[1]) >= 17 and Path(folder[1], "bin/javac").exists():
            return Path(folder[1])
    return conda.environment("openjdk", OPENJDK) / "lib/jvm"


def java() -> Path:
    return home() / "bin/java"


def classpath(name: str, *coordinates: str) -> str:
    """A class path with these `group:artifact:version` and all that they need to run."""

    def install(into: cache.Installation) -> None:
        (into.folder / "pom.xml").write_text(_pom(coordinates))
        command = [_maven(), "--batch-mode", "--quiet", "--strict-checksums", "--update-snapshots"]
        command += [f"-Dmaven.repo.local={cache.downloads('maven')}", COPY_JARS]
        command += ["-DincludeScope=runtime", "-DoutputDirectory=jars", "-Dmdep.prependGroupId"]
        # Maven's local repository is not safe for two writers.
        with cache.lock(cache.downloads("maven.lock")):
            into.run(command, {"JAVA_HOME": str(home()), **_trust(into)})

    return str(cache.installed(name, coordinates, install) / "jars/*")


def _maven() -> str:
    if own := shutil.which("mvn"):
        version = re.search(r"Apache Maven (\d+)\.(\d+)", _output(own, "--batch-mode", "--version"))
        if version and (int(version[1]), int(version[2])) >= (3, 8):
            return own
    return str(conda.environment("maven", MAVEN, OPENJDK) / "bin/mvn")


def _trust(into: cache.Installation) -> dict[str, str]:
    """Has a JDK that we installed obey `SSL_CERT_FILE`, as the other installers do."""
    bundle = os.environ.get("SSL_CERT_FILE")
    if not bundle or not home().is_relative_to(cache.root()):
        return {}
    into.run([java(), Path(__file__).with_name("TrustStore.java"), bundle, "trusted.jks"])
    options = os.environ.get("MAVEN_OPTS", "")
    return {"MAVEN_OPTS": f"-Djavax.net.ssl.trustStore=trusted.jks {options}"}


def _output(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, errors="replace")
    return done.stdout + done.stderr


def _pom(coordinates: tuple[str, ...]) -> str:
    dependencies = "".join(
        f"<dependency><groupId>{group}</groupId><artifactId>{artifact}</artifactId>"
        f"<version>{version}</version></dependency>"
        for group, artifact, version in (each.split(":") for each in coordinates)
    )
    return (
        "<project><modelVersion>4.0.0</modelVersion><groupId>millrace</groupId>"
        "<artifactId>jars</artifactId><version>1</version><packaging>pom</packaging>"
        f"<dependencies>{dependencies}</dependencies></project>"
    )
