"""Where exported graphs, engines and the records of their checks are kept."""

import os
from pathlib import Path

import platformdirs


def cache_directory() -> Path:
    return Path(os.environ.get("COGO_CACHE") or platformdirs.user_cache_dir("cogo-runtime"))
