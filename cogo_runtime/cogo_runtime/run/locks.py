"""Who may work on a run: one process, or the jobs of one array."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import BaseFileLock, FileLock, Timeout

from cogo_engine.errors import CogoError
from cogo_runtime.run.options import Share
from cogo_runtime.run.store import RunStore

log = logging.getLogger("cogo")


class RunLock:
    """A lone process holds the run throughout. An array's job holds it only inside `planning`."""

    def __init__(self, store: RunStore, share: Share) -> None:
        self._root, self._share = store.root, share
        self._whole = FileLock(store.root / ".lock")

    @contextmanager
    def working(self) -> Iterator[None]:
        self._root.mkdir(parents=True, exist_ok=True)
        if self._share.count > 1:
            with self._take(FileLock(self._root / self._job_name(self._share.index))):
                with self.planning():
                    self._refuse_other_jobs()
                yield
            return
        with self._take(self._whole):
            self._refuse_other_jobs()
            # Nobody else is writing, so these are what a killed process left.
            for partial in self._root.rglob(".*.partial"):
                partial.unlink()
            yield

    @contextmanager
    def planning(self) -> Iterator[None]:
        """For changes to the manifest."""
        try:
            held = self._whole.acquire(timeout=5)
        except Timeout:
            log.info("Waiting for another process to finish planning %s", self._root)
            held = self._whole.acquire()
        with held:
            yield

    def _refuse_other_jobs(self) -> None:
        """Those of an array of another length would work on the same shards."""
        for path in self._root.glob(".job-*.lock"):
            if not path.match(self._job_name("*")):
                with self._take(FileLock(path)):
                    pass

    def _job_name(self, index: object) -> str:
        return f".job-{index}-of-{self._share.count}.lock"

    @contextmanager
    def _take(self, lock: BaseFileLock) -> Iterator[None]:
        try:
            held = lock.acquire(blocking=False)
        except Timeout as error:
            raise CogoError(
                f"{self._root}: another process is working on this run. Wait for it to end, "
                "or choose another --out."
            ) from error
        with held:
            yield
