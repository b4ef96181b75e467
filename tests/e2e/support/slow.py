"""A loopback proxy that makes a large object take seconds, on any machine."""

import time

from tests.bench.network import Relay

BYTES_A_SECOND = 10_000_000


class SlowStore(Relay):
    def carry(self, size):
        time.sleep(size / BYTES_A_SECOND)
