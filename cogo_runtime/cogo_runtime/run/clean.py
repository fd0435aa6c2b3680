"""Decodes a run's clean images into its store, ahead of the work that needs them."""

from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import Self

import numpy as np

from cogo_runtime.data.batches import OWN_SIZE
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.damage import forget_predictions
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.store import RunStore


class CleanReader:
    """Runs through the data in order and at full speed, so a corrupt image shows early."""

    def __init__(
        self, store: RunStore, manifest: Manifest, images: ImageSet, sizes: list[tuple[int, int]]
    ) -> None:
        self._store, self._manifest, self._images = store, manifest, images
        self._parts = manifest.data.shards()
        self._decoder, self._writer = ThreadPoolExecutor(1), ThreadPoolExecutor(1)
        self._stopped, self._failure = Event(), Future[None]()
        self._last_write: Future[None] | None = None
        self._shards = {
            (key, shard): self._decoder.submit(self._decode, key, shard, size)
            for key, size in {manifest.clean_key(size): size for size in sizes}.items()
            for shard in store.missing_shards(manifest, key)
        }

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stopped.set()
        self._decoder.shutdown()
        self._writer.shutdown()

    def check(self) -> None:
        """Raises what has gone wrong so far."""
        if self._failure.done():
            self._failure.result()

    def wait_for(self, key: str, shard: int) -> None:
        if (decoding := self._shards.get((key, shard))) and (writing := decoding.result()):
            writing.result()
        self.check()

    def wait_for_all(self, show_progress: bool) -> None:
        total = self._manifest.data.count(shard for _, shard in self._shards)
        with progress_bar("Reading", total, "image", show_progress) as bar:
            for key, shard in self._shards:
                self.wait_for(key, shard)
                bar.update(self._parts[shard].stop - self._parts[shard].start)

    def _decode(self, key: str, shard: int, size: tuple[int, int]) -> Future[None] | None:
        if self._stopped.is_set():
            return None
        try:
            pixels = self._images.load(self._parts[shard], size)
            if self._last_write:  # so that at most two shards are in memory
                self._last_write.result()
        except Exception as error:
            self._stopped.set()
            self._failure.set_exception(error)
            return None
        self._last_write = self._writer.submit(self._write, key, shard, pixels, size == OWN_SIZE)
        return self._last_write

    def _write(self, key: str, shard: int, pixels: np.ndarray, sized: bool) -> None:
        forget_predictions(self._store, self._manifest, key, shard)
        self._store.write_pixels(key, shard, pixels, sized)
