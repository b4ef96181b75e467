"""The SAM CLI, kept from asking PyPI for its own newer version."""

import json
import time
from pathlib import Path

from . import cache, pypi


def program() -> Path:
    return pypi.environment("sam") / "sam"


def variables() -> dict[str, str]:
    folder = cache.root() / "sam-settings"
    with cache.lock(folder / "settings.lock"):
        settings = folder / "metadata.json"
        if not settings.exists():
            never = time.time() + 100 * 365 * 24 * 3600
            settings.write_text(json.dumps({"telemetryEnabled": False, "lastVersionCheck": never}))
    return {"__SAM_CLI_APP_DIR": str(folder)}
