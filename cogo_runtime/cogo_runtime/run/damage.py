"""Finds a run's damaged files and discards them, so that their shards are done again."""

import logging
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.options import Share
from cogo_runtime.run.store import RunStore, holds

log = logging.getLogger("cogo")


def discard_damaged(store: RunStore, manifest: Manifest, names: list[str], share: Share) -> None:
    """Reads the files that changed since `mark_sound`. Any other is checked when it is used."""
    stamp = _stamp(store, share)
    since = stamp.stat().st_mtime_ns if stamp.exists() else 0
    parts = manifest.data.shards()
    suspects = [path for path in _own_files(store, manifest, share) if _last_change(path) >= since]

    with ThreadPoolExecutor(4) as pool:
        verdicts = list(pool.map(lambda path: holds(path, names[parts[int(path.stem)]]), suspects))
    for path, sound in zip(suspects, verdicts, strict=True):
        if not sound:
            discard(path)
    mark_sound(store, share)


def mark_sound(store: RunStore, share: Share) -> None:
    _stamp(store, share).touch()


def discard(path: Path) -> None:
    log.warning("%s is damaged, so its shard is done again", path)
    path.unlink(missing_ok=True)


def forget_predictions(store: RunStore, manifest: Manifest, key: str, shard: int) -> None:
    """Before images are made again: on a GPU they need not come out the same."""
    derived = [s.key for s in manifest.sets if manifest.clean_key_of(s) == key]
    for each in (key, *derived):
        store.forget_predictions(each, shard)


def _own_files(store: RunStore, manifest: Manifest, share: Share) -> Iterator[Path]:
    shards = len(manifest.data.shards())
    return (path for shard, path in store.data_files(manifest) if shard < shards and shard in share)


def _last_change(path: Path) -> int:
    status = path.stat()
    return max(status.st_mtime_ns, status.st_ctime_ns)


def _stamp(store: RunStore, share: Share) -> Path:
    return store.root / f".checked-{share.index}-of-{share.count}"
