"""FieldNetwork learns small problems of each kind, from data that other methods made."""

import copy
from dataclasses import replace
from uuid import uuid4

import numpy as np
import torch
import xarray as xr
from helpers import QUIET, command, summary
from scipy.integrate import solve_ivp

import lit_node
from lit_node.networks import FieldNetwork
from lit_node.networks.field.terms import Entry, Factor, Term
from lit_node.training.method import Position

TIMES = np.arange(12) * 0.05
RING = np.arange(24) * np.pi / 12


def solved(rate, starts, times=TIMES):
    """(run, time, ...) by SciPy, for a rate of all the runs at once."""
    found = solve_ivp(
        lambda t, y: rate(t, y.reshape(starts.shape)).ravel(),
        times[[0, -1]],
        starts.ravel(),
        t_eval=times,
        rtol=1e-9,
        atol=1e-11,
    )
    return np.moveaxis(found.y.reshape(*starts.shape, -1), -1, 1)


def bumps(x, runs=6, seed=0):
    heights, phases = np.random.default_rng(seed).uniform(-1, 1, (2, runs, 3, 1))
    return (heights * np.sin(np.arange(1, 4)[:, None] * x + 3 * phases)).sum(1)


def dataset(x, times=TIMES, periodic=False, **fields):
    dims = {1: ("run",), 2: ("run", "time"), 3: ("run", "time", "x")}
    data = xr.Dataset({k: (dims[v.ndim], v) for k, v in fields.items()}, {"time": times, "x": x})
    data.x.attrs["periodic"] = int(periodic)
    return data


def prepared(data, width=0, **reader):
    data.to_netcdf(path := f"{uuid4()}.nc")
    torch.manual_seed(0)
    module = lit_node.NeuralODE(FieldNetwork(width=width), solver="auto", rollout_length=None)
    module.prepare(lit_node.DataModule(path, **reader))
    return module


def train(module, epochs, batches=12):
    for epoch in epochs:
        for number in range(batches):
            module.method.step(None, Position(epoch, 8, number, batches, 0, 0, 1))
    return module


def error(module, truth=None):
    """Of a rollout of the last run, which is held out, relative to that run's change."""
    case = module.data.test_cases[-1].trajectory
    states = case.states[:] if truth is None else truth[-len(case) :]
    found = module.model.driven_by(case).rollout(states[0], case.times, case.inputs)
    return np.sqrt(np.nanmean((found - states) ** 2) / np.nanmean((states - states[0]) ** 2))


def second_difference(u):
    return np.roll(u, 1, -1) - 2 * u + np.roll(u, -1, -1)


def stiff_burgers(viscosity):
    k = np.arange(13.0)

    def rate(t, u):
        waves = -0.5j * k * (k < 12) * np.fft.rfft(u**2) - viscosity[:, None] * k**4 * np.fft.rfft(
            u
        )
        return np.fft.irfft(waves)

    return solved(rate, bumps(RING))


def test_it_finds_the_terms_of_a_stiff_equation_in_any_units():
    reynolds = np.array([20, 40, 80, 30, 60, 50.0])
    u = stiff_burgers(1 / reynolds)
    data = dataset(1e3 * RING, 60 * TIMES, True, u=280 + 1e-3 * u, Re=reynolds)
    module = train(prepared(data), [0])
    assert module.method.finished
    assert error(module) < 1e-3
    structure = module.network.structure
    assert structure.conserved == (True,)
    hyperviscosity = Entry(0, 2, Term((4,), (Factor("channel", 0, (0,)),)))
    assert structure.scalings[1][:2] == (0, -1)
    assert hyperviscosity in structure.entries


def test_it_steps_a_complex_fields_dispersion_exactly():
    k = np.fft.fftfreq(24, 1 / 24)
    start = np.fft.fft(bumps(RING) + 1j * bumps(2 * RING, seed=1))
    psi = np.fft.ifft(start[:, None] * np.exp(-0.5j * k**2 * TIMES[:, None]))
    module = train(prepared(dataset(RING, periodic=True, re=psi.real, im=psi.imag)), [0])
    assert error(module) < 1e-4
    assert module.method.ladder.calls(module.solver) <= 4


def test_a_wall_follows_its_signal_and_another_holds_its_flux():
    x, times = np.linspace(0, 1, 17), np.arange(24) * 0.05
    paces = np.linspace(2, 5, 6)

    def rate(t, u):
        change = 0.05 * second_difference(u) / x[1] ** 2
        change[:, 0], change[:, -1] = (
            paces * np.cos(paces * t),
            0.1 * (u[:, -2] - u[:, -1]) / x[1] ** 2,
        )
        return change

    u = solved(rate, bumps(x) * np.sin(np.pi * x / 2) * np.cos(np.pi * x / 2) ** 2, times)
    module = train(prepared(dataset(x, times, u=u, wall=u[:, :, 0]), inputs=["wall"]), range(2))
    assert [wall.kinds for wall in module.network.structure.walls[0]] == [("held",), ("flux",)]
    assert module.network.structure.driven
    assert error(module) < 0.01


def test_a_speed_and_a_source_that_depend_on_place_get_maps():
    def rate(t, u):
        slope = (np.roll(u, -1, -1) - np.roll(u, 1, -1)) / (2 * RING[1])
        return (
            -(1 + np.cos(RING)) * slope
            + 0.1 * second_difference(u) / RING[1] ** 2
            + np.sin(2 * RING)
        )

    data = dataset(RING, periodic=True, u=solved(rate, bumps(RING, runs=10)))
    module = train(prepared(data), range(3))
    assert {Term((0,)), Term((1,), (Factor("channel", 0, (0,)),))} <= {
        entry.term for entry in module.network.structure.mapped
    }
    assert error(module) < 0.01


def test_a_given_field_forces_the_others():
    heating = np.stack([bumps(RING, seed=n) for n in range(len(TIMES))], 1)
    u = [bumps(RING, seed=99)]
    for n in range(len(TIMES) - 1):
        u.append(solved(lambda t, v, n=n: heating[:, n] - v, u[-1], TIMES[:2])[:, 1])
    data = dataset(RING, periodic=True, u=np.stack(u, 1), heating=heating)
    assert error(train(prepared(data, inputs=["heating"]), [0])) < 1e-4


def test_an_obstacle_is_held_and_a_quiet_region_is_not():
    u = np.exp(-60 * (np.linspace(0, 1, 40) - 0.3 - TIMES[:, None] / 4) ** 2)
    u = (np.linspace(1, 2, 6)[:, None, None] * u + 1).astype("f4")
    u[..., 10:12] = 0
    assert (u[..., -1] == 1).all()
    held = prepared(dataset(np.linspace(0, 1, 40), u=u)).network.held()[:, 0]
    assert held.nonzero()[:, 0].tolist() == [10, 11]


def test_a_wall_that_moves_by_round_off_is_held():
    x = np.linspace(0, 1, 17)
    u = np.arange(1, 7)[:, None, None] * np.cos(3 * TIMES[:, None]) * np.sin(3 * np.pi * x)
    assert np.ptp(u[..., -1]) > 0
    assert prepared(dataset(x, u=u)).network.held()[:, 0].nonzero()[:, 0].tolist() == [0, 16]


def test_mild_terms_are_kept_where_the_best_fitting_ones_are_unstable():
    assert error(train(prepared(saturating()), range(2))) < 0.7


def test_fitted_starts_see_through_noise():
    clean = stiff_burgers(np.full(6, 0.02))
    noisy = clean + 0.03 * np.random.default_rng(0).normal(size=clean.shape)
    noisy[np.random.default_rng(1).random(clean.shape) < 0.03] = np.nan
    module = train(prepared(dataset(RING, periodic=True, u=noisy)), range(4))
    assert error(module, clean[-1, ..., None]) < 0.05


def saturating():
    starts = bumps(RING) * 2 + np.linspace(-0.5, 0.5, 6)[:, None]
    return dataset(RING, periodic=True, u=solved(lambda t, u: -np.tanh(4 * u), starts))


def diffusing():
    """Terms explain most of this, and leave the rest to the closure."""

    def rate(t, u):
        return 0.2 * second_difference(u) / RING[1] ** 2 - u - 0.3 * np.tanh(4 * u)

    return dataset(
        RING, periodic=True, u=solved(rate, bumps(RING) + np.linspace(-1, 1, 6)[:, None])
    )


def test_the_closure_learns_what_no_product_can_and_resumes_exactly():
    module = prepared(saturating(), width=16)
    module.method.settings = replace(module.settings, rollout_length=1)
    epochs = iter(range(8))
    while module.method.progress.closure_from is None:
        before = error(module)
        train(module, [next(epochs)], 100)
    other = prepared(saturating(), width=16)
    other.load_state_dict(module.state_dict())
    other.method.load_state_dict(copy.deepcopy(module.method.state_dict()))
    other.method.solver, other.method.settings = module.solver, module.method.settings
    rest = [next(epochs)]
    torch.testing.assert_close(
        train(other, rest, 100).state_dict(), train(module, rest, 100).state_dict(), rtol=0, atol=0
    )
    assert error(module) < 0.2 * before


def test_the_default_fit_stops_early_and_its_run_predicts(capsys):
    dataset(RING, periodic=True, u=stiff_burgers(np.full(6, 0.02))).to_netcdf("data.nc")
    command(f"fit --data.path data.nc --run_dir run {QUIET}")
    assert "conserves the total of u" in capsys.readouterr().out
    assert summary("run")["finished"]
    (result,) = summary("run")["test"].values()
    assert result["mean_error"] < 1e-3
    truth = lit_node.read("data.nc")[-1]
    # One long interval takes as many steps as its parts would.
    found = lit_node.load("run").rollout(truth.states[0], TIMES[[0, -1]])
    np.testing.assert_allclose(found[-1], truth.states[-1], atol=1e-3)
