"""Keeps one surrogate and one target in memory, however many a run has."""

import gc

import torch

from cogo_engine.target import Target
from cogo_runtime.models.spec import ModelSpec
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import EnsembleSpec, Model, open_surrogate, open_targets
from cogo_runtime.run.remembered import forget_surrogate, ready_surrogate
from cogo_runtime.surrogate.exported import AnySurrogate


class Loaded:
    """Callers must not keep what it returns while they ask for another model."""

    def __init__(self, execution: Execution, usual_size: tuple[int, int] | None = None) -> None:
        self.execution, self.usual_size = execution, usual_size
        self._surrogate: tuple[object, AnySurrogate] | None = None
        self._target: tuple[object, Target] | None = None

    def surrogate(self, model: Model | EnsembleSpec) -> AnySurrogate:
        if self._surrogate and self._surrogate[0] is not model:
            self._surrogate = None
            forget_surrogate()
            _free()
        if self._surrogate is None:
            self._surrogate = model, self._open(model)
        return self._surrogate[1]

    def target(self, model: Model) -> Target:
        if self._target and self._target[0] is not model:
            self._target = None
            _free()
        if self._target is None:
            self._target = model, open_targets([model], self.execution)[0]
        return self._target[1]

    def release(self) -> None:
        self._surrogate = self._target = None
        forget_surrogate()
        _free()

    def _open(self, model: Model | EnsembleSpec) -> AnySurrogate:
        if isinstance(model, ModelSpec) and not model.is_graph:
            return ready_surrogate(model, self.execution)
        forget_surrogate()
        return open_surrogate(model, self.execution, usual_size=self.usual_size)


def _free() -> None:
    gc.collect()  # a model's hooks refer back to it
    torch.cuda.empty_cache()
