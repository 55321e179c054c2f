import lightning
import numpy as np
import pytest
import torch
from helpers import ONE_CASE, QUIET, TINY, command, summary, waves
from lit_node.callbacks import Checkpoints

import lit_node
from lit_node.networks import ConvNetwork
from lit_node.runs.checkpoint import read_checkpoint
from lit_node.simulators import VortexMerger

SHORT = f"{TINY} {ONE_CASE} {QUIET} --data.simulator.steps 40 --data.batches_per_epoch 3"


def tiny_data(**settings):
    simulator = VortexMerger(16, time_step=0.05, steps=40, test=["symmetric"])
    return lit_node.DataModule(simulator=simulator, **settings)


def prepared(**settings):
    torch.manual_seed(0)
    module, data = lit_node.NeuralODE(ConvNetwork(4, 2), loss="mse", **settings), tiny_data()
    module.prepare(data)
    return module, data.segments[np.array([[0, 3], [0, 11]]), 5]


def test_rollout_loss_is_equation_11():
    module, batch = prepared()
    misses = [
        module.model.rollout(states[0], times)[1:] - states[1:]
        for states, times in zip(batch.states, batch.times, strict=True)
    ]
    expected = torch.stack(misses).square().mean() / module.model.statistics.scale**2
    assert module.method.losses.rollout(batch, module.solver).item() == pytest.approx(
        float(expected), rel=1e-3
    )


@pytest.mark.parametrize(
    "settings", [{"checkpointing": True}, {"solver": "torchdiffeq.rk4", "adjoint": True}]
)
def test_memory_savers_keep_the_gradient(settings):
    gradients = []
    for module, batch in (prepared(), prepared(**settings)):
        module.method.losses.rollout(batch, module.solver).backward()
        gradients.append(torch.cat([p.grad.flatten() for p in module.parameters()]))
    assert (gradients[1] - gradients[0]).norm() < 1e-2 * gradients[0].norm()


def test_missing_values_stay_out_of_the_loss():
    module, batch = prepared()
    batch.observed[:, 1:, :3] = False
    before = module.method.losses.rollout(batch, module.solver)
    batch.states[:, 1:, :3] = torch.nan
    assert module.method.losses.rollout(batch, module.solver) == before


class Recorder(lightning.Callback):
    def __init__(self):
        self.batches = []

    def on_train_batch_start(self, trainer, module, batch, index):
        self.batches.append(batch)


def test_schedule_and_plain_lightning_use(tmp_path):
    module = lit_node.NeuralODE(derivative_epochs=1, rollout_length=9, ramp_epochs=2)
    recorder = Recorder()
    trainer = lightning.Trainer(
        max_epochs=5, logger=False, callbacks=[recorder, Checkpoints()], accelerator="cpu"
    )
    trainer.fit(module, datamodule=tiny_data(batches_per_epoch=1))
    assert [batch.times.shape[1] for batch in recorder.batches] == [5, 2, 4, 10, 10]
    assert not torch.equal(recorder.batches[3].origins, recorder.batches[4].origins)
    state = np.ones((16, 16, 1), "f4")
    loaded = lit_node.load(tmp_path / "checkpoints" / "last.ckpt")
    np.testing.assert_array_equal(loaded.rhs(state), module.model.rhs(state))


def test_a_blow_up_ranks_worst_and_crashes_nothing(monkeypatch, capsys):
    start = lit_node.NeuralODE.on_train_epoch_start

    def sabotage(self):
        start(self)
        if self.current_epoch == 1:
            self.network.products.data.fill_(1e4)

    monkeypatch.setattr(lit_node.NeuralODE, "on_train_epoch_start", sabotage)
    command(
        f"fit --config vortex.yaml {TINY} {ONE_CASE} --data.batches_per_epoch 2 --run_dir run",
        "--trainer.max_epochs 2 --model.derivative_epochs 1 --model.substeps 1",
    )
    assert "blew up at t = 6.05" in capsys.readouterr().out
    assert summary("run")["val"]["epoch"] == 0
    weights = read_checkpoint("run/checkpoints/last.ckpt")["state_dict"]
    assert all(tensor.isfinite().all() for tensor in weights.values())
    command("test --ckpt_path run/checkpoints/last.ckpt")
    assert summary("run")["test"]["vertical"]["blow_up_time"] == pytest.approx(0.05)


@pytest.mark.usefixtures("blank_figures")
def test_a_users_file_is_learned_in_its_own_units():
    waves(series=6).to_netcdf("waves.nc")
    command(
        "fit --config grid.yaml --data.path waves.nc --run_dir run --wandb.mode disabled",
        "--trainer.max_epochs 2 --deim.every_n_epochs 0 --nudging.every_n_epochs 0",
        "--baselines.fallback false",
    )
    (result,) = summary("run")["test"].values()
    assert result["mean_error"] < 0.05 < 1 < result["persistence/mean_error"]
    truth = waves(series=6)["T"].values[-1, ..., None]
    np.testing.assert_allclose(
        lit_node.load("run").rollout(truth[0], [0, 2])[-1], truth[20], atol=0.2
    )


@pytest.mark.parametrize(
    "options",
    [
        "--config vortex_paper.yaml --model.rollout_length 3 --nudging.budget 40 --deim.window 8 "
        "--deim.modes 8",
        "--config vortex_cnn.yaml --model.derivative_epochs 0",
        "--config vortex.yaml --model.derivative_epochs 0 --model.solver dopri5 "
        "--model.adjoint true",
        "--config vortex.yaml --trainer.precision bf16-mixed --optimizer AdamW",
        "--config vortex.yaml --trainer.precision 64-true",
    ],
)
@pytest.mark.usefixtures("blank_figures")
def test_configs_and_options_train(options):
    command(f"fit {options} {SHORT} --trainer.max_epochs 1 --run_dir run")
    assert summary("run")["finished"]
    assert summary("run")["test"]["vertical"]["mean_error"] < 1
