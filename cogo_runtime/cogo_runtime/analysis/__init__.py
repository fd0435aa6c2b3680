"""Looks inside an attack: gradient dispersion, sensitivity maps and spectra."""

from cogo_runtime.analysis.job import Analysis, analyze

__all__ = ["Analysis", "analyze"]
