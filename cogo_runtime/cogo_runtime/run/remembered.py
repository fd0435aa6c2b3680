"""Keeps the last surrogate ready, for as long as nothing that it was made from changes."""

import copy
import gc
import glob
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor, nn

from cogo_runtime.models.classifier import unwrap
from cogo_runtime.models.spec import ModelSpec, is_local
from cogo_runtime.run.options import Execution
from cogo_runtime.run.participants import EnsembleSpec, Model, members_of, open_surrogate
from cogo_runtime.surrogate.authorship import is_plain_library_code
from cogo_runtime.surrogate.exported import AnySurrogate


@dataclass(frozen=True)
class _Remembered:
    origin: object
    surrogate: AnySurrogate


_last: list[_Remembered] = []


def ready_surrogate(
    model: Model | EnsembleSpec, execution: Execution, size: tuple[int, int] | None = None
) -> AnySurrogate:
    sources = [_source(member) for member in members_of(model)]
    settings = execution.device, execution.precision, execution.batch_size
    gpu = torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    origin = model.name, sources, settings, gpu, None if isinstance(model, ModelSpec) else size
    if kept := [last.surrogate for last in _last[:] if _same(last.origin, origin)]:
        return kept[0]
    forget_surrogate()
    surrogate = open_surrogate(model, execution, size, hashed=False)
    if None not in sources:
        _last[:] = [_Remembered(copy.deepcopy(origin), surrogate)]
    return surrogate


def forget_surrogate() -> None:
    holds_gpu_memory = any(last.surrogate.device.type == "cuda" for last in _last[:])
    _last.clear()
    if holds_gpu_memory:
        gc.collect()  # a model's hooks refer back to it


def _source(member: Model) -> object | None:
    """None for a module with a user's code in it, which may change unseen."""
    if isinstance(member, ModelSpec):
        paths = (member.model if is_local(member.model) else None, member.class_map)
        return member, [_file_stamps(Path(path)) for path in paths if path]
    module = unwrap(member.model)
    return module if is_plain_library_code(module) else None


def _file_stamps(path: Path) -> list[tuple[object, ...]]:
    beside = (*path.parent.glob(f"{glob.escape(path.name)}*"), *path.parent.glob("*config.json"))
    files = (file for file in (path.iterdir() if path.is_dir() else beside) if file.is_file())
    stats = ((file.absolute(), file.stat()) for file in sorted(files))
    return [(file, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]


def _same(first: object, second: object) -> bool:
    """Compares every weight, since a change through `.data` leaves no other trace."""
    if type(first) is not type(second):
        return False
    match first, second:
        case Tensor() as a, Tensor() as b:
            return (a.dtype, a.device) == (b.dtype, b.device) and torch.equal(a, b)
        case nn.Module(), _:
            return _same(vars(first), vars(second))
        case Mapping() as a, Mapping() as b:
            return list(a) == list(b) and all(map(_same, a.values(), b.values()))
        case (list() | tuple()) as a, (list() | tuple()) as b:
            return len(a) == len(b) and all(map(_same, a, b))
    return (first == second) is True
