"""Measures how well a kernel randomises a process's addresses, by launching a probe many times."""

from .attack import DEFAULT_GUESS_RATE
from .estimates import Estimate, Uniformity
from .guest import sample_kernel
from .host import sample_running_system
from .plot import render_scatter_plots
from .probe import ARCHITECTURES, REGIONS, Samples
from .report import EntropyReport, build_report

__all__ = [
    "ARCHITECTURES",
    "DEFAULT_GUESS_RATE",
    "REGIONS",
    "EntropyReport",
    "Estimate",
    "Samples",
    "Uniformity",
    "build_report",
    "render_scatter_plots",
    "sample_kernel",
    "sample_running_system",
]
