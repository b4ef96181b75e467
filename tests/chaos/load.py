"""The jobs, their input, and the count of what they made of it.

```
 whole/ ───────────────────┐
 large/ ─► split ─► pieces/ ┴─► fan ─► topic ─► roll ─► rolled/
 small/ ─► bundle ─► bundles/
```
"""

import gzip
import posixpath
import random
import time
from collections.abc import Callable

from botocore.exceptions import BotoCoreError, ClientError

from . import Failure, records
from .readers import Bucket, Folder, consume
from .records import Count

TOPIC = "chaos"
STORE_RESTART_SECONDS = 180


def patiently(request: Callable[[], None]) -> None:
    """Outlasts a restart of the store."""
    deadline = time.monotonic() + STORE_RESTART_SECONDS
    while True:
        try:
            return request()
        except (BotoCoreError, ClientError):
            if time.monotonic() > deadline:
                raise
            time.sleep(0.3)


class Load:
    def __init__(self, endpoint: str, dice: random.Random) -> None:
        self.bucket = Bucket(endpoint)
        self.rolled = Folder(self.bucket, "rolled/")
        self.pieces = Folder(self.bucket, "pieces/")
        self.bundles = Folder(self.bucket, "bundles/")
        self.fed = 0
        """The records that are to go through Kafka."""
        self._dice = dice
        self._sizes: dict[str, dict[int, int]] = {"whole": {}, "large": {}, "small": {}}

    def fan(self) -> list[str]:
        return ["fan", self.bucket.url("whole/"), "--topic", TOPIC]

    def split(self, lines: int) -> list[str]:
        source, to = self.bucket.url("large/"), self.bucket.url("pieces/")
        return ["split", source, "--to", to, "--lines", str(lines), "--topic", TOPIC]

    def roll(self) -> list[str]:
        return ["roll", "--topic", TOPIC, "--to", self.bucket.url("rolled/%{@partition}/")]

    def bundle(self) -> list[str]:
        return ["bundle", self.bucket.url("small/"), "--to", self.bucket.url("bundles/")]

    def feed(self, folder: str, size: int) -> None:
        """Adds a source of `size` records to `whole` or `large`."""
        self._put(folder, size)
        self.fed += size

    def feed_bundle(self) -> None:
        key = self._put("small", self._dice.randint(1, 2000))
        patiently(lambda: self.bucket.put(f"{key}.manifest", b""))

    def _put(self, folder: str, size: int) -> str:
        source = sum(map(len, self._sizes.values()))
        self._sizes[folder][source] = size
        key, body = f"{folder}/{source:05}.log", records.lines(source, 0, size)
        if self._dice.random() < 0.4:
            key, body = f"{key}.gz", gzip.compress(body, 1, mtime=0)
        patiently(lambda: self.bucket.put(key, body))
        return key

    def look(self) -> None:
        for folder in (self.rolled, self.pieces, self.bundles):
            patiently(folder.look)

    def has_arrived(self) -> bool:
        bundled = self.bundles.records >= sum(self._sizes["small"].values())
        return bundled and self.rolled.records >= self.fed and not self.bucket.etags("small/")

    def check(self, brokers: str) -> None:
        """Prints the counts. Call once all jobs have ended."""
        self.look()
        whole, large, small = self._sizes.values()
        counts: dict[str, Count] = {
            "split": records.count(large, self.pieces.streams(lambda _: "")),
            "fan": records.count(whole | large, consume(brokers, TOPIC).values()),
            "roll": records.count(whole | large, self.rolled.streams(posixpath.dirname)),
            "bundle": records.count(small, self.bundles.streams(str)),
        }
        for job, count in counts.items():
            print(f"{job:>8}: {count}", flush=True)
        if wrong := [job for job, count in counts.items() if not count.is_exact]:
            raise Failure(f"not exactly once: {', '.join(wrong)}")
        if left := self.bucket.etags("small/"):
            raise Failure(f"bundle left {len(left)} files, such as {min(left)}")
