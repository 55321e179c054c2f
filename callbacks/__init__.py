"""Thin Lightning hooks over the numerics. They install as `lit_node.callbacks`."""

from .baselines import Baselines
from .checkpoints import Checkpoints
from .deim import DeimDiagnostics
from .fallback import Fallback
from .nudging import NudgedRollout
from .portraits import PhasePortraits
from .report import Report
from .signals import StopOnSignal

__all__ = [
    "Baselines",
    "Checkpoints",
    "DeimDiagnostics",
    "Fallback",
    "NudgedRollout",
    "PhasePortraits",
    "Report",
    "StopOnSignal",
]
