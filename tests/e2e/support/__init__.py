"""What the end-to-end tests share. conftest.py hands it out as fixtures."""

import time
import uuid


def unique(prefix="test"):
    """A name for a bucket, topic or queue that no other test or run has."""
    return f"{prefix}-{uuid.uuid4().hex[:12]}"


def eventually(check, what="the condition", timeout=60):
    """Calls `check` until it returns something true, and returns that."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"waited {timeout} s in vain for {what}"
        time.sleep(0.05)
    return result


def as_bytes(data):
    return data.encode() if isinstance(data, str) else data
