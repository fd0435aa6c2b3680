"""Measures how well adversarial images transfer from a Vision Transformer to other models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cogo_engine.errors import CogoError
from cogo_runtime.version import __version__

if TYPE_CHECKING:
    from cogo_runtime.api import attack, evaluate, score
    from cogo_runtime.report.results import Report, load_report

__all__ = ["CogoError", "Report", "__version__", "attack", "evaluate", "load_report", "score"]


def __getattr__(name: str) -> Any:
    # Imported on first use: PyTorch takes seconds to load, and `cogo --help` needs none of it.
    if name in ("attack", "evaluate", "score"):
        return getattr(import_module("cogo_runtime.api"), name)
    if name in ("Report", "load_report"):
        return getattr(import_module("cogo_runtime.report.results"), name)
    raise AttributeError(f"module 'cogo_runtime' has no attribute '{name}'")
