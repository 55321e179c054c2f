"""Built-in data sets."""

from lit_node.simulators.base import Simulator
from lit_node.simulators.odes import ChemicalReaction, LotkaVolterra, RcCircuit
from lit_node.simulators.step import BackwardStep, StepSample
from lit_node.simulators.vortex import VortexMerger

__all__ = [
    "BackwardStep",
    "ChemicalReaction",
    "LotkaVolterra",
    "RcCircuit",
    "Simulator",
    "StepSample",
    "VortexMerger",
]
