"""Recognises a user's own attack code, so that a run never reuses images after an edit to it."""

import dis
import hashlib
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from cogo_engine.hashing import hash_values
from cogo_runtime.attacks.method import Attack

# A run records the versions of these, so a name identifies their code.
_LIBRARIES = {
    *("cogo_runtime", "cogo_engine", "numpy", "pydantic", "scipy", "timm", "torch", "torchvision"),
    *sys.stdlib_module_names,
}


def foreign_code_hash(attack: Attack, preset: type) -> str | None:
    """None for one of our presets with only our parts, which its parameters describe in full."""
    parts = (preset, *attack.views, *attack.rules, attack.loss, attack.start)
    return None if all(map(is_ours, parts)) else attack_hash(attack)


def is_ours(part: object) -> bool:
    owner = part if isinstance(part, type | FunctionType) else type(part)
    return part is None or owner.__module__.startswith("cogo_runtime.")


def attack_hash(attack_or_part: object) -> str:
    return hash_values(_describe(attack_or_part, {}))[:16]


def _describe(value: Any, seen: dict[int, object]) -> object:
    """Bytecode, attributes, closures and the globals that the code names, as JSON values."""
    if value is None or isinstance(value, bool | int | float | str | bytes | np.generic):
        return repr(value)
    if isinstance(value, Tensor):
        value = value.detach().cpu().double().numpy()
    if isinstance(value, np.ndarray):
        return value.shape, hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, set | frozenset):
        return sorted(repr(_describe(each, seen)) for each in value)
    if isinstance(value, tuple):
        return [_describe(each, seen) for each in value]
    if id(value) in seen:
        return "again"
    seen[id(value)] = value  # kept alive, so that no other object takes its id
    return _describe(_contents(value), seen)


def _contents(value: Any) -> object:
    match value:
        case list():
            return tuple(value)
        case Mapping():
            return tuple(value.items())
        case ModuleType():
            return value.__name__
        case CodeType():
            return value.co_code, value.co_consts, value.co_names
        case partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case property():
            return value.fget
        case staticmethod() | classmethod():
            return value.__func__
        case type() | FunctionType() if _is_library_name(value.__module__ or ""):
            return value.__qualname__
        case type():
            members = vars(value).items()
            own = {k: v for k, v in members if k == "__call__" or not k.startswith(("__", "_abc"))}
            return value.__bases__, own
        case FunctionType():
            closure = tuple(cell.cell_contents for cell in value.__closure__ or ())
            named = _named_globals(value.__code__, value.__globals__)
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure, named
    slots = tuple(getattr(value, slot, None) for slot in getattr(value, "__slots__", ()))
    if type(value).__module__ == "logging":
        return None
    if hasattr(value, "__dict__") or slots:
        return type(value), getattr(value, "__dict__", None), slots
    return getattr(value, "__qualname__", None) or repr(value)


def _is_library_name(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def _named_globals(code: CodeType, namespace: Mapping[str, Any]) -> tuple[object, ...]:
    """With what the code may take from a user's own modules, imported outside it or inside."""
    named = [namespace[name] for name in code.co_names if name in namespace]
    named += _imports(code, namespace.get("__package__"))
    opened = set()
    for module in named:  # the list grows, down to the innermost module
        is_own = isinstance(module, ModuleType) and not _is_library_name(module.__name__)
        if is_own and module not in opened:
            opened.add(module)
            named += [vars(module)[name] for name in code.co_names if name in vars(module)]
    inner = [_named_globals(c, namespace) for c in code.co_consts if isinstance(c, CodeType)]
    return (*named, *inner)


def _imports(code: CodeType, package: str | None) -> list[ModuleType]:
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    modules = []
    for level, names, step in zip(steps, steps[1:], steps[2:], strict=False):
        if step.opname == "IMPORT_NAME":
            scope = {"__package__": package}
            with suppress(ImportError):  # the code itself will report it, if it gets there
                modules.append(__import__(step.argval, scope, None, names.argval, level.argval))
    return modules
