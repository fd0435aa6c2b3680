"""Scores finished shards on the CPU while a GPU attacks the next ones."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

from cogo_runtime.run.shards import ShardWorker
from cogo_runtime.run.tasks import Assignment, Task

_POLL_SECONDS = 0.5


def idle_target(assignment: Assignment) -> str | None:
    """One that would not compete with any attack. On the same device, overlap gains nothing."""
    manifest = assignment.manifest
    busy = {manifest.surrogates[name].device for name in assignment.surrogates}
    # A query attack needs the one place for a loaded target.
    if assignment.queried or "cpu" in busy:
        return None
    return next((n for n in assignment.targets if manifest.targets[n].device == "cpu"), None)


@contextmanager
def scoring_meanwhile(worker: ShardWorker, pending: Callable[[], list[Task]]) -> Iterator[None]:
    """A failure is raised at the end, so that the attack's images are stored first."""
    done = Event()

    def follow() -> None:
        while not done.is_set():
            if tasks := pending():
                worker.run(tasks[:1], lambda images: None)
            else:
                done.wait(_POLL_SECONDS)

    with ThreadPoolExecutor(1) as thread:
        scoring = thread.submit(follow)
        try:
            yield
        finally:
            done.set()
    scoring.result()
