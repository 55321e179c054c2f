"""Classical alternatives to the network, scored beside it in the test."""

from dataclasses import replace
from typing import Any

from lightning import Trainer

from lit_node.assimilation.method import FREE
from lit_node.data.trajectory import sample_states
from lit_node.evaluation.baselines import LastPeriod, MeanFlow
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.reduced.baselines import TunedBaselines
from lit_node.evaluation.rom import PodDeim, PodGalerkin
from lit_node.model.dynamics import Dynamics
from lit_node.model.model import Model
from lit_node.networks import ReducedNetwork
from lit_node.numerics.integrate import Solver
from lit_node.runs.checkpoint import load
from lit_node.simulators import VortexMerger
from lit_node.simulators.step import StepData
from lit_node.support.errors import require_at_least
from lit_node.training.datamodule import DataModule

from .base import CaseCallback, run_folder

_SCORED_TIMES = 400


class Baselines(CaseCallback):
    """For a user's data, the baselines of `TunedBaselines`.

    For the vortex flow, the POD-Galerkin and POD-DEIM models of the training split. For the step
    flow, the mean flow and a repeat of the last period.

    Args:
        modes: POD modes of the vortex's two models; 0 leaves out those, and the tuned baselines.
        points: DEIM points, and modes of the nonlinear term.
        fallback: If the network loses to a tuned baseline on validation, `fit` tries a reduced
            model too, and keeps the better.
    """

    def __init__(self, modes: int = 16, points: int = 32, fallback: bool = True) -> None:
        super().__init__(every_n_epochs=0)
        require_at_least(0, modes=modes)
        require_at_least(1, points=points)
        self.modes, self.points, self.fallback = modes, points, fallback
        self._tuned: TunedBaselines | None = None

    def tuned(self, model: Model, data: DataModule) -> TunedBaselines | None:
        """None for a built-in flow, and for a file that lacks the data which trained.

        Nor can any of them leave its mesh, so data on several meshes has none.
        """
        if data.path and data.trajectories[0].layout.own_mesh:
            return None
        if not self._tuned and self.modes and data.is_training_data and not data.simulator:
            train = data.segments.trajectories
            self._tuned = TunedBaselines(train, data.val_cases, model.statistics, data.norm)
        return self._tuned

    def on_test_start(self, trainer: Trainer, pl_module: Any) -> None:
        self.models: dict[str, Model] = {}
        simulator, model = pl_module.data.simulator, pl_module.model
        folder, tuned = run_folder(trainer), self.tuned(model, pl_module.data)
        # All cases at once, since the baselines are stepped as one batch.
        self._curves = tuned.curves(pl_module.data.test_cases) if tuned else []
        if trainer.is_global_zero and folder.summary:
            folder.update_summary(baselines=tuned.describe() if tuned else None)
        if isinstance(pl_module.network, ReducedNetwork) and folder.network.exists():
            self.models["network"] = load(folder.network).to(model.device)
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
        if self._curves:
            evaluation.curves |= self._curves[self._number] | evaluation.curves
        # The reduced models take long steps, so scoring every snapshot would be most of their cost.
        if self.simulator and self.models and case.scored_from == 1:
            step = max(1, len(case.trajectory) // _SCORED_TIMES)
            case = replace(case, trajectory=case.trajectory.between(0, None, step))
        for name, model in (self.models | self._periodic_baselines(evaluation)).items():
            own = Evaluation(model, case, evaluation.norm, {name: FREE}).run()
            evaluation.curves[name] = own.curves[name]
