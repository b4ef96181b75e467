"""`make chaos`."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from infra.local import StackError, cargo

from . import Failure, campaign, follow, torn_commit

SHORT = campaign.Goal(faults=30, records=400_000, is_short=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="make chaos ARGS=")
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--records", type=int, default=100_000_000)
    parser.add_argument("--follow", type=float, metavar="MINUTES", help="watch for leaks instead")
    parser.add_argument("--torn-commit", action="store_true", help="show a fault of Kafka's own")
    parser.add_argument("--short", action="store_true", help="a minute, on the debug build")
    parser.add_argument("--binary", type=Path, help="use this millrace")
    parser.add_argument("--seed", type=int, default=random.randrange(10**9))
    given = parser.parse_args()

    # So that the servers are stopped.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = Path(tempfile.mkdtemp(prefix="millrace-chaos-"))
    built = given.binary or cargo.binaries("debug" if given.short else "release") / "millrace"
    # A copy, so that a build in the meantime changes nothing.
    binary = Path(shutil.copy(built, folder))
    print(f"Seed {given.seed}. Logs and data are in {folder}, and stay there after a failure.")
    dice = random.Random(given.seed)
    if given.torn_commit:
        torn_commit.run(folder)
    elif given.follow:
        follow.run(binary, folder, dice, given.follow)
    else:
        goal = campaign.Goal(given.faults, given.records, is_short=False)
        campaign.run(binary, folder, dice, SHORT if given.short else goal)
    shutil.rmtree(folder)


if __name__ == "__main__":
    try:
        main()
    except (Failure, StackError) as error:
        sys.exit(f"FAILED: {error}")
