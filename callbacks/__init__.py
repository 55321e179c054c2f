"""Thin Lightning hooks over the numerics. They install as `lit_node.callbacks`."""

from .checkpoints import Checkpoints
from .deim import DeimDiagnostics
from .nudging import NudgedRollout
from .report import Report

__all__ = ["Checkpoints", "DeimDiagnostics", "NudgedRollout", "Report"]
