"""Measures how well adversarial images transfer from a Vision Transformer to other models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from cogo_engine.errors import CogoError
from cogo_runtime.version import __version__

if TYPE_CHECKING:
    from cogo_runtime.adaptation.job import adapt
    from cogo_runtime.api import attack, bundle, evaluate, score
    from cogo_runtime.attacks.method import Attack, Rule, View
    from cogo_runtime.attacks.preset import GradientPreset
    from cogo_runtime.attacks.presets import build_attack
    from cogo_runtime.auditing import gate
    from cogo_runtime.benchmark.job import bench
    from cogo_runtime.compiling import compile_engine, export_surrogate, export_target, parity
    from cogo_runtime.inspection.job import inspect
    from cogo_runtime.report.results import Report, load_report

_MODULES = {
    "adaptation.job": ("adapt",),
    "api": ("attack", "bundle", "evaluate", "score"),
    "attacks.method": ("Attack", "Rule", "View"),
    "attacks.preset": ("GradientPreset",),
    "attacks.presets": ("build_attack",),
    "auditing": ("gate",),
    "benchmark.job": ("bench",),
    "compiling": ("compile_engine", "export_surrogate", "export_target", "parity"),
    "inspection.job": ("inspect",),
    "report.results": ("Report", "load_report"),
}

__all__ = [
    "Attack",
    "CogoError",
    "GradientPreset",
    "Report",
    "Rule",
    "View",
    "__version__",
    "adapt",
    "attack",
    "bench",
    "build_attack",
    "bundle",
    "compile_engine",
    "evaluate",
    "export_surrogate",
    "export_target",
    "gate",
    "inspect",
    "load_report",
    "parity",
    "score",
]


def __getattr__(name: str) -> Any:
    # Imported on first use: PyTorch takes seconds to load, and `cogo --help` needs none of it.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"cogo_runtime.{module}"), name)
    raise AttributeError(f"module 'cogo_runtime' has no attribute '{name}'")
