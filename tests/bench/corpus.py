"""Seeded lines of text to measure on."""

import functools
import itertools
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

START = 1_798_761_600
KINDS = ("view", "view", "view", "click", "click", "search", "add_to_cart", "purchase", "login")
COUNTRIES = ("US", "US", "US", "DE", "GB", "IN", "BR", "JP", "FR", "SG")
STATUSES = (200,) * 12 + (204, 301, 304, 404, 500)
AGENTS = (
    "Mozilla/5.0 (Windows NT 10.0; Win64; x64) Chrome/131.0",
    "Mozilla/5.0 (Macintosh; Intel Mac OS X 14_5) Safari/605.1",
    "Mozilla/5.0 (iPhone; CPU iPhone OS 18_1) Mobile/15E148",
    "Mozilla/5.0 (X11; Linux x86_64; rv:133.0) Firefox/133.0",
    "okhttp/4.12.0",
)


@functools.cache
def _vocabulary() -> tuple[list[str], list[float]]:
    rng = random.Random(0)
    letters = "eeeettaaooiinnsshrdlcumwfgypbvk"
    words = ["".join(rng.choices(letters, k=rng.randint(2, 10))) for _ in range(5000)]
    return words, list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))


def _words(rng: random.Random, count: int) -> list[str]:
    """Common and rare ones, as in a language."""
    words, weights = _vocabulary()
    return rng.choices(words, cum_weights=weights, k=count)


def _address(rng: random.Random) -> str:
    return "10.{}.{}.{}".format(*rng.randbytes(3))


def _event(rng: random.Random, number: int, words: int = 3) -> str:
    second = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(START + number // 200))
    section, page, *note = _words(rng, words + 2)
    return (
        f'{{"ts":"{second}.{number % 200 * 5:03}Z","id":"{rng.getrandbits(64):016x}",'
        f'"type":"{rng.choice(KINDS)}","user":{{"id":"u{rng.randrange(200_000)}",'
        f'"country":"{rng.choice(COUNTRIES)}"}},"ip":"{_address(rng)}",'
        f'"tenant":"t{rng.randrange(1000)}","shop":{rng.randrange(10_000)},'
        f'"path":"/{section}/{page}","status":{rng.choice(STATUSES)},'
        f'"millis":{int(rng.expovariate(0.02))},"agent":"{rng.choice(AGENTS)}",'
        f'"note":"{" ".join(note)}"}}'
    )


def _reading(rng: random.Random, number: int) -> str:
    value = rng.gauss(20, 4)
    return f'{{"ts":{START + number // 200},"sensor":"s{rng.randrange(1000)}","value":{value:.2f}}}'


def _access(rng: random.Random, number: int) -> str:
    when = time.strftime("%d/%b/%Y:%H:%M:%S", time.gmtime(START + number // 200))
    path = "/".join(_words(rng, rng.randint(1, 4)))
    return (
        f'{_address(rng)} - - [{when} +0000] "GET /{path} HTTP/1.1" {rng.choice(STATUSES)} '
        f'{int(rng.expovariate(1e-4))} "-" "{rng.choice(AGENTS)}"'
    )


LINES: dict[str, Callable[[random.Random, int], str]] = {
    "events": _event,
    "50 B": _reading,
    "1 KB": functools.partial(_event, words=105),
    "100 KB": functools.partial(_event, words=14_500),
    "access log": _access,
}


def _lines(kind: str, size: int) -> Iterator[bytes]:
    rng = random.Random(kind)
    for number in itertools.count():
        line = f"{LINES[kind](rng, number)}\n".encode()
        yield line
        if (size := size - len(line)) <= 0:
            return


def file(folder: Path, kind: str, size: int) -> Path:
    """Whole lines, just past `size` bytes, none of them repeated. Kept for the next run."""
    path = folder / f"{kind.replace(' ', '')}-{size}.log"
    if not path.exists() or path.stat().st_mtime < Path(__file__).stat().st_mtime:
        partial = path.with_suffix(".partial")
        with partial.open("wb") as out:
            out.writelines(_lines(kind, size))
        partial.rename(path)
    return path
