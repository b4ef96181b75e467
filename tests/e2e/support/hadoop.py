"""Hadoop's SequenceFile writer and reader, in one JVM."""

import subprocess
from pathlib import Path

from infra.local import jvm

JARS = [f"org.apache.hadoop:hadoop-client-{part}:3.4.1" for part in ("api", "runtime")]
SYNC = "sync"


class Hadoop:
    """A record is the text `key value`."""

    def __init__(self, folder):
        self._file = folder / "file.seq"
        source = Path(__file__).with_name("SequenceFiles.java")
        self._process = subprocess.Popen(
            [jvm.java(), "-XX:TieredStopAtLevel=1", "-cp", jvm.classpath("hadoop", *JARS), source],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def write(self, entries, layout="NONE", codec="DefaultCodec", key="Text"):
        """The file's bytes. An entry is a record, or `SYNC`."""
        self._ask("write", self._file, layout, codec, key, *entries)
        return self._file.read_bytes()

    def read(self, data, start=0, end=None):
        """The records of the split from byte `start` to `end`."""
        self._file.write_bytes(data)
        reply = self._ask("read", self._file, start, len(data) if end is None else end)
        return reply.split("\t") if reply else []

    def close(self):
        self._process.communicate()

    def _ask(self, *words):
        print(*words, sep="\t", file=self._process.stdin, flush=True)
        reply = self._process.stdout.readline()
        assert reply, "Hadoop failed: see its error output"
        return reply.removesuffix("\n")
