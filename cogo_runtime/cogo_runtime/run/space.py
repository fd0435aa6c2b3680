"""Checks for disk space before work that would fill it."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path

from cogo_engine.errors import CogoError
from cogo_runtime.run.manifest import AdversarialSet, Manifest
from cogo_runtime.run.store import RunStore

_BLOCK_BYTES = 4096


def check_room(out: Path, needed: int, what: str) -> None:
    existing = next(folder for folder in (out, *out.absolute().parents) if folder.exists())
    free = shutil.disk_usage(existing).free
    if needed > free:
        raise CogoError(
            f"{out}: {what} needs {needed / 1e6:,.0f} MB, and {free / 1e6:,.0f} MB are free. "
            "Free some space, or choose an --out on a larger disk."
        )


def bytes_to_come(
    store: RunStore, manifest: Manifest, sets: Iterable[AdversarialSet], own_pixels: int
) -> int:
    """Photographs hardly compress. A perturbation takes the bits that its range of values needs."""
    sizes = {}
    for images in sets:
        values = 3 * (math.prod(manifest.surrogates[images.surrogate].size) or own_pixels)
        bits = min(8, math.log2(2 * images.levels + 1))
        sizes[manifest.clean_key_of(images)] = values, len(images.targets)
        sizes[images.key] = math.ceil(values * bits / 8), len(images.targets)
    total = 0
    for key, (image_bytes, targets) in sizes.items():
        missing = store.missing_shards(manifest, key)
        total += manifest.data.count(missing) * image_bytes
        total += len(missing) * (1 + targets) * _BLOCK_BYTES
    return total
