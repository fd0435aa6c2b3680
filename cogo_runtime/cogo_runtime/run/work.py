"""Gets an assignment's tasks done: here or on Ray, and again where a shard proves damaged."""

import logging
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from time import perf_counter

from cogo_runtime.data.batches import describe_size
from cogo_runtime.data.image_set import ImageSet
from cogo_runtime.progress import progress_bar
from cogo_runtime.run.clean import CleanReader
from cogo_runtime.run.damage import discard
from cogo_runtime.run.loaded import Loaded
from cogo_runtime.run.manifest import Manifest
from cogo_runtime.run.options import Share
from cogo_runtime.run.overlap import idle_target, scoring_meanwhile
from cogo_runtime.run.ray_pool import RayPool, ray_pool
from cogo_runtime.run.shards import Lowered, Progress, ShardWorker
from cogo_runtime.run.store import DamagedError, RunStore
from cogo_runtime.run.tasks import Assignment, Task, attack_tasks, scoring_tasks, total_work

log = logging.getLogger("cogo")


@dataclass
class Used:
    """What the work turned out to use, which the plan could not know."""

    lowered: Lowered = field(default_factory=Lowered)
    environments: list[dict[str, str]] = field(default_factory=list)

    def record(self, manifest: Manifest) -> None:
        for name, batch_size in self.lowered.surrogates.items():
            manifest.surrogates[name].batch_size = batch_size
        for name, batch_size in self.lowered.targets.items():
            manifest.targets[name].batch_size = batch_size
        for environment in self.environments:
            manifest.add_environment(environment)


@dataclass(frozen=True)
class Work:
    store: RunStore
    assignment: Assignment
    loaded: Loaded
    share: Share
    images: ImageSet | None
    """None when only stored images are scored."""
    show_progress: bool
    stage_seconds: dict[str, float] = field(default_factory=dict)

    def read_clean(self) -> CleanReader:
        assert self.images is not None
        manifest = self.assignment.manifest
        sizes = [manifest.surrogates[images.surrogate].size for images in self.assignment.sets()]
        return CleanReader(self.store, manifest, self.images, sizes)

    def finish(self) -> Used:
        discarded: set[Path] = set()
        while True:
            try:
                return self._attempt()
            except DamagedError as error:
                # Without the data nothing can be made again, and twice means a failing disk.
                if self.images is None or error.path in discarded:
                    raise
                discarded.add(error.path)
                discard(error.path)

    def _attempt(self) -> Used:
        with ExitStack() as stack:
            clean = stack.enter_context(self.read_clean()) if self.images else None
            if not self.loaded.execution.uses_ray:
                worker = ShardWorker(self.store, self.assignment, self.loaded)
                self._both_stages(partial(self._run_here, worker, clean), clean)
                return Used(worker.lowered)
            if clean:
                clean.wait_for_all(self.show_progress)
            pools: list[RayPool] = []

            def on_ray(tasks: list[Task], tell: Progress) -> None:
                if not pools:  # only now, so that a finished run never starts Ray
                    pools.append(
                        stack.enter_context(ray_pool(self.store, self.assignment, self.loaded))
                    )
                pools[0].run(tasks, tell)

            self._both_stages(on_ray, clean)
            return Used(pools[0].lowered, pools[0].environments) if pools else Used()

    def _run_here(
        self, worker: ShardWorker, clean: CleanReader | None, tasks: list[Task], tell: Progress
    ) -> None:
        with ExitStack() as stack:
            if tasks[0].target is None and (name := idle_target(self.assignment)):
                target = self.assignment.targets[name]
                self.loaded.target(target)  # now, as swapping models would disturb a capture
                alone = replace(self.assignment, targets={name: target})
                pending = partial(scoring_tasks, self.store, alone, self.share)
                stack.enter_context(scoring_meanwhile(worker, pending))
            worker.run(tasks, tell, clean)

    def _both_stages(
        self, run: Callable[[list[Task], Progress], None], clean: CleanReader | None
    ) -> None:
        """One progress bar covers each stage, for one time estimate."""

        def stage(title: str, unit: str, tasks: list[Task]) -> None:
            def tell(done: int) -> None:
                bar.update(done)
                if clean:
                    clean.check()

            if tasks:
                start = perf_counter()
                with progress_bar(title, total_work(tasks), unit, self.show_progress) as bar:
                    run(tasks, tell)
                self.stage_seconds[title] = perf_counter() - start

        manifest = self.assignment.manifest
        tasks = attack_tasks(self.store, self.assignment, self.share)
        waiting = {task.set_key for task in tasks}
        for name in dict.fromkeys(s.surrogate for s in manifest.sets if s.key in waiting):
            record = manifest.surrogates[name]
            log.info(
                "Attacking %d images at %s with %s (%s, %s)",
                *(
                    manifest.data.images,
                    describe_size(record.size),
                    name,
                    record.device,
                    record.precision,
                ),
            )
        stage("Attacking", "pass", tasks)
        if clean:
            clean.wait_for_all(self.show_progress)
        stage("Scoring", "image", scoring_tasks(self.store, self.assignment, self.share))
