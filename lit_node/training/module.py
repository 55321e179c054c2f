"""The LightningModule: a thin shell that joins a model, a way of training it, and Lightning."""

from dataclasses import replace
from typing import Any, Literal

import lightning
import torch
from torch import Tensor, nn

from lit_node.assimilation.method import FREE
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import mean_scores
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Model
from lit_node.networks import FieldNetwork, Network, SpectralNetwork, TableNetwork
from lit_node.networks.foreign import Foreign
from lit_node.numerics.integrate import Solver
from lit_node.runs import checkpoint as checkpoints
from lit_node.support.errors import require, require_at_least
from lit_node.support.ranks import all_items
from lit_node.training.building import network_for_table, new_model, training_for
from lit_node.training.datamodule import NO_CASE, DataModule
from lit_node.training.method import Position, Settings, Task, Training
from lit_node.training.step_size import with_step
from lit_node.training.strategy import require_float64


class NeuralODE(lightning.LightningModule):
    """Trains a network as the right-hand side of an ODE.

    Args:
        network: The right-hand side. By default, a SpectralNetwork. Any torch module will do.
        scaling: Standardise states and rates by the training split.
        solver: euler, ssprk3, rk4 or rk38; torchdiffeq's dopri5, dopri8, bosh3, fehlberg2 or
            adaptive_heun; or its fixed-step methods, such as torchdiffeq.rk4 (the 3/8 rule).
            rosenbrock is for small stiff systems. auto takes rk4, unless training finds a better.
        substeps: Solver steps per snapshot interval. By default, the fewest that are stable and
            accurate, measured after each epoch.
        rtol: Of an adaptive solver.
        atol: Of an adaptive solver, in standard deviations of the data.
        adjoint: Find gradients by torchdiffeq's adjoint method.
        checkpointing: Recompute each interval's activations in the backward pass, to save memory.
            null does so if the step would otherwise fill half of the device's memory.
        derivative_epochs: First match the network to time differences, for this many epochs. null
            takes four fifths of them.
        rollout_length: Intervals per training segment, after that. With null, the default networks
            choose it; others take one, or whole trajectories if they have hidden states.
        ramp_epochs: Epochs over which the length grows from 1 to rollout_length. null takes two.
        loss: mse is the paper's mean squared error. rmse is the root of that, per elapsed time
            and with the network's side loss; it keeps pulling as the error gets small.
        optimizer: soap is Adam in the gradients' eigenbasis.
        learning_rate: At its peak.
        schedule: Of the learning rate. cosine warms up, then falls to 0 at the last epoch.
        clip: The largest gradient norm; null for no limit.
        replay: Drifted states to keep, for segments to start from; 0 starts all from the truth.
        replay_reset: The chance, at each use, that such a state goes back to the truth.
        replay_pull: The share of its drift that such a state should lose per interval. 1 asks
            for the truth at once, which few networks can do.
        hidden_states: Unobserved variables. null lets a TableNetwork find how many it needs,
            and is 0 for other networks, whose hidden states are 0 at each trajectory's start.
        compiled: Compile the training step with torch.compile; on a GPU, into a CUDA graph.
        physics: Your own terms of the rate, as a torch module in the data's units. They are added
            to the network's, and the default networks fit their parameters. See docs/physics.md.
        physics_only: Fit the physics alone, and leave the default network with no terms.
    """

    def __init__(
        self,
        network: nn.Module | None = None,
        scaling: bool = True,
        solver: str = "ssprk3",
        substeps: int | None = None,
        rtol: float = 1e-5,
        atol: float = 1e-6,
        adjoint: bool = False,
        checkpointing: bool | None = False,
        derivative_epochs: int | None = 8,
        rollout_length: int | None = 1,
        ramp_epochs: int | None = 0,
        loss: Literal["mse", "rmse"] = "rmse",
        optimizer: Literal["soap", "adam"] = "soap",
        learning_rate: float = 2e-2,
        schedule: Literal["cosine", "constant"] = "cosine",
        clip: float | None = 10.0,
        replay: int = 0,
        replay_reset: float = 0.02,
        replay_pull: float = 0.05,
        hidden_states: int | None = None,
        compiled: bool = False,
        physics: nn.Module | None = None,
        physics_only: bool = False,
    ) -> None:
        super().__init__()
        require_at_least(0, hidden_states=hidden_states)
        self._asked_solver = Solver("rk4" if solver == "auto" else solver, rtol=rtol, atol=atol)
        self.settings = Settings(
            substeps,
            adjoint,
            checkpointing,
            derivative_epochs,
            rollout_length,
            ramp_epochs,
            loss,
            optimizer,
            learning_rate,
            schedule,
            clip,
            replay,
            replay_reset,
            replay_pull,
            compiled,
            chooses_solver=solver == "auto",
            physics_only=physics_only,
        )
        self.settings.check(self._asked_solver)
        network = SpectralNetwork() if network is None else network
        require(
            physics is None or not hidden_states,
            "With physics, name the hidden states in its `hidden`, and drop hidden_states.",
        )
        require(
            not physics_only
            or (physics is not None and isinstance(network, TableNetwork | FieldNetwork)),
            "physics_only needs --model.physics, and the default network for the data.",
        )
        self._physics = (physics,)
        # Held in a tuple until `dynamics` owns it, so that its weights have one name.
        self._unbuilt = (network if isinstance(network, Network) else Foreign(network),)
        self.scaling, self.hidden_states, self.seed = scaling, hidden_states, torch.initial_seed()
        self.method: Training | None = None
        self._case_scores: list[dict[str, float]] = []
        self._pending: Evaluation | None = None

    @property
    def network(self) -> Network:
        return self.dynamics.network if hasattr(self, "dynamics") else self._unbuilt[0]

    @property
    def network_class(self) -> type:
        return type(self.network.module if isinstance(self.network, Foreign) else self.network)

    @property
    def classes(self) -> list[type]:
        """Those that the user has named, which a checkpoint may therefore use."""
        return [self.network_class, *(type(each) for each in self._physics if each is not None)]

    @property
    def _is_table(self) -> bool:
        return isinstance(self.network, TableNetwork)

    @property
    def solver(self) -> Solver:
        """Training may choose the step, so it has the say while it lasts."""
        return self.method.solver if self.method else self._model.solver

    @property
    def model(self) -> Model:
        return replace(self._model, solver=self.solver)

    @property
    def _training(self) -> Training:
        assert self.method, "A model that was adopted is for testing, and cannot be trained."
        return self.method

    def adopt(self, model: Model, with_its_solver: bool = False) -> None:
        """Take over a model that is already trained, to test it."""
        assert isinstance(model.dynamics, NeuralDynamics)
        self.dynamics, self.modes, self.layout = model.dynamics, model.modes, model.layout
        solver = model.solver if with_its_solver else self._solver_like(model.solver)
        self._model, self.method = replace(model, solver=solver), None

    def _solver_like(self, stored: Solver) -> Solver:
        """The solver that the options ask for, with the step that training found."""
        asked = replace(stored, rtol=self._asked_solver.rtol, atol=self._asked_solver.atol)
        if not self.settings.chooses_solver:
            asked = replace(asked, method=self._asked_solver.method)
        return with_step(asked, self.dynamics, stored.max_step, self.settings.substeps)

    def start_from(self, model: Model) -> None:
        """Copy another model's weights, and the scaling that they rest on."""
        model.layout.require_same(self.layout, "the warm start", "The data")
        shapes, own = (
            {
                k: v.shape
                for k, v in d.state_dict().items()
                if not k.endswith("_extra_state") and ".modal." not in k
            }
            for d in (model.dynamics, self.dynamics)
        )
        require(
            shapes == own or (shapes.keys() == own.keys() and self._is_table),
            "The warm start's network has another shape. Give the same --model.network settings.",
        )
        self.dynamics.load_state_dict(model.dynamics.state_dict())
        self.modes.load_state_dict(model.modes.state_dict())  # type: ignore[union-attr]
        self._training.solver = self._solver_like(model.solver)

    def setup(self, stage: str) -> None:
        require_float64(self.trainer.strategy.root_device)
        self.prepare(self.trainer.datamodule)  # type: ignore[attr-defined]
        if self.trainer.precision == "64-true":
            # Lightning would convert only after a checkpoint is loaded, which would round it.
            self.double()
        # Each rank has made the same buffers, and DDP cannot send the sparse ones.
        self._ddp_params_and_buffers_to_ignore = [name for name, _ in self.named_buffers()]

    def prepare(self, data: DataModule) -> None:
        """Build the network for this data, and scale it by the training split."""
        if self._is_table and not hasattr(self, "dynamics"):
            self._unbuilt = (network_for_table(self.network, data.trajectories[0].layout),)
        # Hidden states that start at 0 are unknown in the middle of a trajectory.
        from_start = self.hidden_states and not self._is_table
        self.data = data = data.rolled_out_from_start() if from_start else data
        if hasattr(self, "dynamics"):
            self.model.accepted.require_same(data.trajectories[0].layout, "the model", "The data")
            return
        hidden = self.hidden_states
        model, profile = new_model(
            self.network, data.segments, hidden or 0, self.scaling, *self._physics
        )
        self.adopt(
            replace(model, solver=replace(self._asked_solver, max_step=model.solver.max_step))
        )
        task = Task(
            self.dynamics,
            profile,
            data.segments,
            data.val_cases,
            data.batch_size,
            self.seed,
            hidden,
        )
        self.method = training_for(self.network, hidden or 0)(task, self.settings, self.solver)
        self.automatic_optimization = self.method.automatic

    def _position(self) -> Position:
        trainer = self.trainer
        return Position(
            self.current_epoch,
            max(trainer.max_epochs or 0, 0),
            trainer.fit_loop.epoch_loop.batch_progress.current.processed,  # type: ignore[attr-defined]
            int(trainer.num_training_batches),
            self.global_step,
            trainer.global_rank,
            trainer.world_size,
        )

    def on_train_start(self) -> None:
        self._training.start()

    def on_train_epoch_start(self) -> None:
        self._training.start_epoch(self._position())

    def on_before_batch_transfer(self, batch: Any, dataloader_idx: int) -> Any:
        """The loader only counts the batches, since the way of training decides what they hold."""
        return self._training.batch(self._position()) if self.trainer.training else batch

    def training_step(self, batch: Any, batch_index: int) -> Tensor | None:
        loss = self._training.step(batch, self._position())
        if not self.automatic_optimization:
            # With no optimiser to call, this only counts the step.
            self.optimizers().step()  # type: ignore[union-attr]
        return loss

    def on_train_epoch_end(self) -> None:
        self.log("train/loss", self.epoch_loss(), sync_dist=True)
        self._training.epoch_losses.clear()
        self.trainer.should_stop |= self._training.finished

    def epoch_loss(self) -> float:
        return self._training.epoch_loss()

    def configure_optimizers(self) -> Any:
        return self._training.optimizers(self.trainer.estimated_stepping_batches)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        self._training.before_optimizer_step(optimizer)

    def on_validation_start(self) -> None:
        if self.trainer.state.fn == "fit":
            self._training.before_validation()

    def open_evaluation(self, case_number: int) -> Evaluation:
        """The case that is about to run, so that callbacks can add methods and watchers to it."""
        if self._pending is None:
            cases = self.data.test_cases if self.trainer.testing else self.data.val_cases
            self._pending = Evaluation(
                self.model, cases[case_number], self.data.norm, {"free": FREE}
            )
        return self._pending

    def _evaluate(self, case_number: int) -> Evaluation:
        self.evaluation, self._pending = self.open_evaluation(case_number), None
        return self.evaluation.run()

    def validation_step(self, case_number: int, batch_index: int) -> None:
        if case_number == NO_CASE:
            return
        evaluation = self._evaluate(case_number)
        # Nudging uses the truth and flatters a poor model, so only the free rollout ranks epochs.
        curve = evaluation.curves["free"]
        evaluation.scores.update(mean_error=curve.mean, survived=curve.survived)
        self._case_scores.append(evaluation.scores)

    def on_validation_epoch_end(self) -> None:
        means = mean_scores(all_items(self._case_scores))
        self.log_dict({f"val/{name}": mean for name, mean in means.items()}, sync_dist=True)
        self._case_scores = []

    def test_step(self, case_number: int, batch_index: int) -> None:
        if case_number != NO_CASE:
            self._evaluate(case_number)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint[checkpoints.KEY] = checkpoints.describe(self.model) | {
            "fingerprint": self.data.splits.fingerprint(),
            "global_batch": self.data.batch_size * self.trainer.world_size,
            **(self.method.state_dict() if self.method else {}),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoints.migrated(checkpoint)[checkpoints.KEY]
        self._model = replace(self._model, solver=self._solver_like(Solver(**stored["solver"])))
        if self.method:
            self.method.solver = self._model.solver
            self.method.load_state_dict(stored)
