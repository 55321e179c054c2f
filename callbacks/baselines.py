"""Classical alternatives to the network, scored beside it in the test."""

from dataclasses import replace
from typing import Any

from lightning import Trainer

from lit_node.assimilation.method import FREE
from lit_node.data.trajectory import sample_states
from lit_node.evaluation.baselines import LastPeriod, MeanFlow
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.rom import PodDeim, PodGalerkin
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.numerics.integrate import Solver
from lit_node.simulators import VortexMerger
from lit_node.simulators.step import StepData
from lit_node.support.errors import require_at_least

from .base import CaseCallback

_SCORED_TIMES = 400


class Baselines(CaseCallback):
    """For the vortex flow, the POD-Galerkin and POD-DEIM models of the training split.

    For the step flow, the mean flow and a repeat of the last period.

    Args:
        modes: POD modes of the state; 0 leaves both models out.
        points: DEIM points, and modes of the nonlinear term.
    """

    def __init__(self, modes: int = 16, points: int = 32) -> None:
        super().__init__(every_n_epochs=0)
        require_at_least(0, modes=modes)
        require_at_least(1, points=points)
        self.modes, self.points = modes, points

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.models: dict[str, Model] = {}
        simulator, model = pl_module.data.simulator, pl_module.model
        if not (self.modes and isinstance(simulator, VortexMerger)):
            return
        equation = simulator.equation(simulator.train[0])
        states = sample_states(pl_module.data.splits.train, 300)
        solver = Solver("ssprk3", equation.stable_step(states[0].double()))
        for name, dynamics in (
            ("pod_galerkin", PodGalerkin(equation, states, self.modes)),
            ("pod_deim", PodDeim(equation, states, self.modes, self.points)),
        ):
            self.models[name] = Model(dynamics, model.layout, solver, model.statistics).to(
                model.device
            )

    def _periodic_baselines(self, evaluation: Evaluation) -> dict[str, Model]:
        data, case = self.trainer.datamodule, evaluation.case  # type: ignore[attr-defined]
        if not isinstance(data.simulator, StepData):
            return {}
        model, (train,) = evaluation.model, data.splits.train
        dynamics: dict[str, Dynamics] = {"mean_flow": MeanFlow(model.statistics.mean_field)}
        if case.name == train.name:
            dynamics["last_period"] = LastPeriod(train, case.trajectory.times[0])
        return {k: replace(model, dynamics=v, solver=Solver("euler")) for k, v in dynamics.items()}

    def after_case(self, evaluation: Evaluation) -> None:
        case = evaluation.case
        # The reduced models take long steps, so scoring every snapshot would be most of their cost.
        if self.models and case.scored_from == 1:
            step = max(1, len(case.trajectory) // _SCORED_TIMES)
            case = replace(case, trajectory=case.trajectory.between(0, None, step))
        for name, model in (self.models | self._periodic_baselines(evaluation)).items():
            own = Evaluation(model, case, evaluation.norm, {name: FREE}).run()
            evaluation.curves[name] = own.curves[name]
