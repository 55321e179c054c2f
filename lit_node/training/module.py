"""The LightningModule."""

import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, Literal

import lightning
import numpy as np
import torch
import torchmetrics
from torch import Tensor, nn

from lit_node.assimilation.method import FREE
from lit_node.data.statistics import Statistics
from lit_node.evaluation.evaluation import Evaluation
from lit_node.evaluation.scores import mean_scores
from lit_node.model.dynamics import NeuralDynamics
from lit_node.model.model import Calibration, Model
from lit_node.networks import Network, SpectralNetwork
from lit_node.networks.foreign import Foreign
from lit_node.numerics.integrate import TABLEAUS, Solver, choose_substeps
from lit_node.runs import checkpoint as checkpoints
from lit_node.support.errors import require, require_at_least, require_positive
from lit_node.support.ranks import all_items, all_rows
from lit_node.training.datamodule import NO_CASE, DataModule
from lit_node.training.losses import Losses, central_rate
from lit_node.training.memory import kept_bytes, require_room
from lit_node.training.optimizer import Soap
from lit_node.training.replay import ReplayPool
from lit_node.training.segments import Batch

_STENCIL = 5
# Intervals. An untrained model can follow a segment this long without blowing up.
_SHORT = 16
_WARM_UP_STEPS = 50
# Of the change between snapshots. Differences of noisier data teach a wrong field.
_NOISY = 0.05


class NeuralODE(lightning.LightningModule):
    """Trains a network as the right-hand side of an ODE.

    Args:
        network: The right-hand side. By default, a SpectralNetwork. Any torch module will do.
        scaling: Standardise states and rates by the training split.
        solver: euler, ssprk3 or rk4; torchdiffeq's dopri5, dopri8, bosh3, fehlberg2 or
            adaptive_heun; or its fixed-step methods, such as torchdiffeq.rk4 (the 3/8 rule).
        substeps: Solver steps per snapshot interval. By default, the fewest that are stable and
            accurate, measured after each epoch.
        rtol: Of an adaptive solver.
        atol: Of an adaptive solver, in standard deviations of the data.
        adjoint: Find gradients by torchdiffeq's adjoint method.
        checkpointing: Recompute each interval's activations in the backward pass, to save memory.
        derivative_epochs: First match the network to time differences, for this many epochs. null
            takes four fifths of them, or four at most for noisy data.
        rollout_length: Intervals per training segment, after that. null takes as many as the
            change needs to stand out from the noise.
        ramp_epochs: Epochs over which the length grows from 1 to rollout_length. null takes two
            for hidden states or over 16 intervals, else none: short segments overfit noisy data.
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
        hidden_states: Unobserved variables, which start at 0. Training then rolls whole
            trajectories out from their starts.
        compiled: Compile the training step with torch.compile; on a GPU, into a CUDA graph.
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
        checkpointing: bool = False,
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
        hidden_states: int = 0,
        compiled: bool = False,
    ) -> None:
        super().__init__()
        require_at_least(1, substeps=substeps, rollout_length=rollout_length)
        require_at_least(0, derivative_epochs=derivative_epochs, ramp_epochs=ramp_epochs)
        require_at_least(0, replay=replay, replay_reset=replay_reset, hidden_states=hidden_states)
        require_positive(learning_rate=learning_rate, clip=clip)
        require(
            not (adjoint and solver in TABLEAUS),
            f"The adjoint needs a torchdiffeq solver, not {solver}. Use dopri5 or torchdiffeq.rk4.",
        )
        require(not (adjoint and checkpointing), "Choose adjoint or checkpointing, not both.")
        network = SpectralNetwork() if network is None else network
        # Held in a tuple until `dynamics` owns it, so that its weights have one name.
        self._unbuilt = (network if isinstance(network, Network) else Foreign(network),)
        self.solver, self.substeps = Solver(solver, rtol=rtol, atol=atol), substeps
        self.scaling, self.adjoint, self.checkpointing = scaling, adjoint, checkpointing
        # Time differences say nothing of hidden states.
        self._derivative_epochs = 0 if hidden_states else derivative_epochs
        self.hidden_states, self.ramp_epochs = hidden_states, ramp_epochs
        self.rollout_length, self.loss, self.clip = rollout_length, loss, clip
        self.optimizer, self.learning_rate, self.schedule = optimizer, learning_rate, schedule
        self.pool = ReplayPool(replay, replay_reset, replay_pull) if replay else None
        self.seed = torch.initial_seed()
        self.compiled = compiled
        self._epoch_losses: list[Tensor] = []
        self._case_scores: list[dict[str, float]] = []
        self.calibration: Calibration | None = None
        self._pending: Evaluation | None = None

    @property
    def network(self) -> Network:
        return self.dynamics.network if hasattr(self, "dynamics") else self._unbuilt[0]

    @property
    def network_class(self) -> type:
        return type(self.network.module if isinstance(self.network, Foreign) else self.network)

    @property
    def derivative_epochs(self) -> int:
        if self._derivative_epochs is not None:
            return self._derivative_epochs
        most = round(0.8 * max(self.trainer.max_epochs or 0, 0)) or 4
        return min(4, most) if self.dynamics.statistics.noise > _NOISY else most

    @property
    def model(self) -> Model:
        return Model(
            self.dynamics, self.layout, self.solver, self.dynamics.statistics, self.calibration
        )

    def adopt(self, model: Model) -> None:
        """Take over a model that is already trained."""
        assert isinstance(model.dynamics, NeuralDynamics)
        self.dynamics, self.layout = model.dynamics, model.layout
        self.calibration = model.calibration
        self._set_step(model.solver.max_step)

    def start_from(self, model: Model) -> None:
        """Copy another model's weights, and the scaling that they rest on."""
        model.layout.require_same(self.layout, "the warm start", "The data")
        shapes, own = (
            {k: v.shape for k, v in d.state_dict().items()} for d in (model.dynamics, self.dynamics)
        )
        require(
            shapes == own,
            "The warm start's network has another shape. Give the same --model.network settings.",
        )
        self.dynamics.load_state_dict(model.dynamics.state_dict())
        self._set_step(model.solver.max_step)

    def setup(self, stage: str) -> None:
        self.prepare(self.trainer.datamodule)  # type: ignore[attr-defined]
        # Each rank has made the same buffers, and DDP cannot send the sparse ones.
        self._ddp_params_and_buffers_to_ignore = [name for name, _ in self.named_buffers()]
        if stage == "fit" and self.compiled:
            on_gpu = self.trainer.strategy.root_device.type == "cuda"
            self.losses.compile(dynamic=False, mode="reduce-overhead" if on_gpu else None)

    def prepare(self, data: DataModule) -> None:
        """Build the network for this data, and scale it by the training split."""
        self.data = data
        # A rollout from the middle of a trajectory would not know the hidden states.
        data.from_start = data.from_start or bool(self.hidden_states)
        if hasattr(self, "dynamics"):
            self.layout.require_same(data.trajectories[0].layout, "the model", "The data")
            return
        train, network = data.segments.trajectories, self.network
        self.layout = train[0].layout
        require(
            network.takes_inputs or not self.layout.input_names,
            f"{type(network).__name__} takes no known inputs. Drop them, or use another network.",
        )
        statistics = Statistics.of(train)
        network.size_for(statistics)
        network.build(self.layout.with_hidden(self.hidden_states))
        self.dynamics = NeuralDynamics(network, statistics, self.hidden_states)
        self.losses = Losses(
            self.dynamics, self.loss == "rmse", self.checkpointing, self.adjoint, self.pool
        )
        if not self.scaling:
            self.dynamics.statistics.drop_scaling()
        with torch.no_grad():
            sample = self._encode(self._training_sample(400).states[:, 0])
            network.calibrate(sample, self.dynamics.statistics)
        self._set_step(float(self.dynamics.statistics.interval))
        longest = int(data.segments.lengths.max()) - 1
        # Long enough for the change to stand far above the noise.
        needed = min(round(50 * self.dynamics.statistics.noise), longest // 2, _SHORT)
        self.intervals = self.rollout_length or max(
            1, min(longest, 500) if self.hidden_states else needed
        )
        require_room(self._step_bytes())
        self.data.segments.draw(1, self.intervals + 1, np.random.default_rng(0))

    def _step_bytes(self) -> int:
        batch = self._training_sample(1)
        latent = self._encode(batch.states[:1, 0])
        inputs = None if batch.inputs is None else batch.inputs[:1, 0].to(self.device)
        call = kept_bytes(self.dynamics.bind(), latent, batch.times[:1, 0].to(self.device), inputs)
        stages = len(TABLEAUS.get(self.solver.method, TABLEAUS["rk4"]).weights)
        intervals = 1 if self.checkpointing or self.adjoint else self.intervals
        calls = stages * self.solver.substeps(float(self.dynamics.statistics.interval)) * intervals
        return self.data.batch_size * (call * calls + 4 * latent.nbytes * self.intervals)

    def _set_step(self, step: float | None) -> None:
        if self.substeps:
            step = float(self.dynamics.statistics.interval) / self.substeps
        self.solver = replace(self.solver, max_step=step)

    def _training_sample(self, count: int) -> Batch:
        return self.data.segments.spread(max(2, min(count, 2**23 // self.layout.dof)))

    def _encode(self, states: Tensor) -> Tensor:
        return self.losses.encode(states.to(self.device))

    def segment_snapshots(self) -> int:
        """How many snapshots this epoch's training segments hold."""
        epoch = self.current_epoch - self.derivative_epochs
        if epoch < 0:
            return min(_STENCIL, int(self.data.segments.lengths.max()))
        long = self.intervals > _SHORT or self.hidden_states > 0
        ramp = 2 * long if self.ramp_epochs is None else self.ramp_epochs
        return 1 + round(self.intervals ** min(1, epoch / ramp if ramp else 1))

    def on_train_epoch_start(self) -> None:
        if self.current_epoch >= self.derivative_epochs and not self.substeps:
            require_room(self._step_bytes())  # the measured substeps may have grown

    def training_step(self, batch: Batch, batch_index: int) -> Tensor:
        full = torch.autocast(self.device.type, enabled=False)
        with nullcontext() if self.network.takes_half_precision else full:
            if self.current_epoch < self.derivative_epochs:
                loss = self.losses.derivative(batch)
            elif self.pool:
                drawn = self.pool.draw(batch, self.data.segments, self._generator())
                loss = self.losses.rollout(drawn, self.solver)
            else:
                loss = self.losses.rollout(batch, self.solver)
        if self.loss == "rmse":
            loss = (loss + 1e-20).sqrt()
        self._epoch_losses.append(loss.detach())
        if self.trainer.world_size > 1:
            # DDP waits for every parameter's gradient, even one that this loss does not use.
            loss = loss + 0 * sum(parameter.sum() for parameter in self.parameters())
        with full:
            return loss + self._side_loss(batch) if self.loss == "rmse" else loss

    def on_train_epoch_end(self) -> None:
        self.log("train/loss", self.epoch_loss(), sync_dist=True)
        self._epoch_losses.clear()

    def epoch_loss(self) -> float:
        """The mean over this epoch's steps so far, but for those that blew up."""
        mean = torchmetrics.MeanMetric(nan_strategy="ignore", sync_on_compute=False)
        mean.update(torch.stack(self._epoch_losses).cpu().nan_to_num(math.nan, math.nan))
        return float(mean.compute())

    def _side_loss(self, batch: Batch) -> Tensor | float:
        """Every rank works out the same one, from the global batch."""

        def sample() -> tuple[Tensor, Tensor]:
            latents = self._encode(batch.states[:, :_STENCIL])
            rates = central_rate(latents, batch.times[:, :_STENCIL])
            return all_rows(latents[:, latents.shape[1] // 2]), all_rows(rates)

        generator = torch.Generator().manual_seed(int(self._generator().integers(2**62)))
        return self.network.side_loss(sample, generator)

    def _generator(self) -> np.random.Generator:
        """Keyed on the step, so that a resumed run draws what an unbroken one would."""
        return np.random.default_rng([self.seed, self.global_step])

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        norm = torch.nn.utils.clip_grad_norm_(self.parameters(), self.clip or math.inf)
        if not norm.isfinite():
            # A segment that blew up must not reach the weights.
            optimizer.zero_grad()

    def configure_optimizers(self) -> Any:
        kind = Soap if self.optimizer == "soap" else torch.optim.Adam
        optimizer = kind(self.parameters(), lr=self.learning_rate)
        if self.schedule == "constant":
            return optimizer
        total = self.trainer.estimated_stepping_batches
        require(math.isfinite(total), "The cosine schedule needs an end. Set --trainer.max_epochs.")

        def factor(step: int) -> float:
            warmth = min(1, (step + 1) / min(_WARM_UP_STEPS, 1 + total / 10))
            return warmth * (1 + math.cos(math.pi * min(1, step / max(1, total)))) / 2

        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, factor)
        return [optimizer], [{"scheduler": scheduler, "interval": "step"}]

    def on_validation_start(self) -> None:
        if self.substeps or self.trainer.state.fn != "fit":
            return
        sample = self._training_sample(4)
        interval = float(self.dynamics.statistics.interval)
        inputs = None if sample.inputs is None else sample.inputs[:, 0].to(self.device)
        states, times = self._encode(sample.states[:, 0]), sample.times[:, 0].to(self.device)
        field = self.dynamics.bind()
        substeps = choose_substeps(self.solver.method, field, states, times, interval, inputs)
        dormant = math.ceil(self.network.dormant_rate() * interval / 2)
        self._set_step(interval / min(64, max(substeps, dormant)))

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
            "epoch_losses": list(self._epoch_losses),
            "replay": self.pool.state_dict() if self.pool else None,
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        stored = checkpoint[checkpoints.KEY]
        self._set_step(stored["solver"]["max_step"])
        self._epoch_losses = [
            each.to(self.trainer.strategy.root_device) for each in stored.get("epoch_losses", [])
        ]
        if self.pool and stored["replay"]:
            self.pool.load_state_dict(stored["replay"])
