"""Hands a run's tasks to Ray workers, and a lost worker's tasks to another."""

import logging
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from cogo_engine.devices import resolve_device
from cogo_engine.errors import CogoError, brief
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.run import ray_cluster
from cogo_runtime.run.environment import describe_environment
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import EnsembleSpec
from cogo_runtime.run.shards import Lowered, Progress, ShardWorker
from cogo_runtime.run.store import RunStore
from cogo_runtime.run.tasks import Assignment, Task, total_work
from cogo_runtime.version import __version__

log = logging.getLogger("cogo")

_LOSSES = 3
"""A task that has lost this many workers is taken to be what kills them."""
_LARGEST_CHUNK = 4
_PATIENCE_SECONDS = 60


class _Worker:
    """Lives in a process of Ray's."""

    def start(self, root: Path, assignment: Assignment, loaded: Loaded, threads: int) -> Any:
        torch.set_num_threads(threads)
        store = RunStore(root)
        if not store.has_manifest():
            raise CogoError(
                f"A worker cannot see {root}. Put --out on storage that every machine has, under "
                "the same path."
            )
        self._worker = ShardWorker(store, assignment, loaded)
        return describe_environment(resolve_device(loaded.execution.device))

    def run(self, tasks: list[Task]) -> Lowered:
        self._worker.run(tasks, lambda _: None)
        return self._worker.lowered


@dataclass(frozen=True)
class _Size:
    workers: int
    cpus: int
    gpus: int
    """The last two are for each worker."""


class RayPool:
    def __init__(self, ray: Any, size: _Size, arguments: tuple[object, ...]) -> None:
        self._ray, self._size = ray, size
        self._arguments = [ray.put(each) for each in (*arguments, size.cpus)]
        self._class = ray.remote(num_cpus=size.cpus, num_gpus=size.gpus)(_Worker)
        self._idle: list[Any] = []
        self._busy: dict[Any, tuple[Any, list[Task]]] = {}
        """Each pending call's worker and tasks. A worker that is starting has none."""
        self._losses: Counter[Task | None] = Counter()
        self.lowered = Lowered()
        self.environments: list[dict[str, str]] = []

    def run(self, tasks: Sequence[Task], on_progress: Progress) -> None:
        queue = deque(tasks)
        while queue or any(chunk for _, chunk in self._busy.values()):
            while queue and len(self._idle) + len(self._busy) < self._size.workers:
                worker = self._class.remote()
                self._busy[worker.start.remote(*self._arguments)] = worker, []
            while queue and self._idle:
                # Several at a time let a worker overlap its reading, until few are left.
                count = max(1, min(_LARGEST_CHUNK, len(queue) // (2 * self._size.workers)))
                worker, chunk = self._idle.pop(), [queue.popleft() for _ in range(count)]
                self._busy[worker.run.remote(chunk)] = worker, chunk
            done, _ = self._ray.wait(list(self._busy), timeout=_PATIENCE_SECONDS)
            if done:
                self._collect(done[0], queue, on_progress)
            elif not any(chunk for _, chunk in self._busy.values()):
                log.warning("Still waiting for Ray to start a worker")

    def close(self) -> None:
        for worker in (*self._idle, *(worker for worker, _ in self._busy.values())):
            self._ray.kill(worker)
        self._idle, self._busy = [], {}

    def _collect(self, call: Any, queue: deque[Task], on_progress: Progress) -> None:
        worker, chunk = self._busy.pop(call)
        errors = self._ray.exceptions
        try:
            result = self._ray.get(call)
        except errors.RayTaskError as error:
            self._ray.kill(worker)
            raise error.cause from None
        except errors.RayError as error:
            self._ray.kill(worker)
            self._note_loss(chunk, error)
            queue.extendleft(reversed(chunk))
            return
        self._idle.append(worker)
        if chunk:
            self.lowered.surrogates |= result.surrogates
            self.lowered.targets |= result.targets
            on_progress(total_work(chunk))
        elif result["cogo-runtime"] != __version__:
            raise CogoError(
                f"A worker has cogo-runtime {result['cogo-runtime']}, and this is {__version__}. "
                "Install the same on every machine."
            )
        else:
            self._losses[None] = 0
            self.environments.append(result)

    def _note_loss(self, chunk: list[Task], error: Exception) -> None:
        blamed = chunk[0] if chunk else None
        self._losses[blamed] += 1
        if self._losses[blamed] >= _LOSSES * (1 if chunk else self._size.workers):
            when = f"on shard {chunk[0].shard}" if chunk else "as they start"
            raise CogoError(
                f"Ray's workers keep dying {when}: {brief(error)}. Check their memory, and that "
                "each has cogo-runtime; repeating the command resumes."
            ) from error
        log.warning("A worker was lost, and its shards are done again: %s", brief(error))


def check_workers(execution: Execution) -> None:
    """What can be refused before any work is done."""
    ray_cluster.require()
    if ":" in execution.device:
        raise CogoError(
            f"Each worker takes a GPU of its own, not {execution.device}. Use --device cuda, and "
            "choose the GPUs with CUDA_VISIBLE_DEVICES."
        )
    gpus = torch.cuda.device_count() if resolve_device(execution.device).type == "cuda" else None
    if gpus and not execution.ray_address and (execution.workers or 0) > gpus:
        raise CogoError(f"--workers {execution.workers} needs as many GPUs, and there are {gpus}.")


@contextmanager
def ray_pool(store: RunStore, assignment: Assignment, loaded: Loaded) -> Iterator[RayPool]:
    execution, workers = loaded.execution, loaded.execution.workers or 1
    on_gpu = resolve_device(execution.device).type == "cuda"
    loaded.release()
    portable = replace(
        assignment,
        surrogates={name: _absolute(model) for name, model in assignment.surrogates.items()},
        targets={name: _absolute(model) for name, model in assignment.targets.items()},
    )
    settings = Execution(**execution.model_dump(include=set(Execution.model_fields)))
    arguments = store.root.absolute(), portable, Loaded(settings, loaded.usual_size)
    cpus = max(workers, torch.get_num_threads())
    with ray_cluster.connected(execution.ray_address, cpus, workers * on_gpu) as ray:
        pool = RayPool(ray, _size(ray, execution.workers, on_gpu), arguments)
        try:
            yield pool
        finally:
            pool.close()


def _size(ray: Any, workers: int | None, on_gpu: bool) -> _Size:
    """By default one worker for each GPU, or on CPUs for each machine."""
    needed = "GPU" if on_gpu else "CPU"
    nodes = [n["Resources"] for n in ray.nodes() if n["Alive"] and n["Resources"].get(needed)]
    slots = [int(node[needed]) for node in nodes]
    workers = workers or (sum(slots) if on_gpu else len(nodes))
    if not 0 < workers <= sum(slots):
        raise CogoError(
            f"The Ray cluster has {sum(slots)} {needed}s, and each of {workers or 1} workers needs "
            "one. Lower --workers, or choose another --device."
        )
    cores = [int(node.get("CPU", 0)) for node in nodes]
    if on_gpu:
        return _Size(workers, max(1, min(c // s for c, s in zip(cores, slots, strict=True))), 1)
    fitting = (n for n in range(max(cores), 0, -1) if sum(c // n for c in cores) >= workers)
    return _Size(workers, next(fitting), 0)


def _absolute(model: Any) -> Any:
    """A worker need not start in this folder."""
    if isinstance(model, EnsembleSpec):
        return replace(model, members=tuple(map(_absolute, model.members)))
    if isinstance(model, ModelSpec) and is_local(model.model):
        return model.model_copy(update={"model": str(Path(model.model).absolute())})
    return model
