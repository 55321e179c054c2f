"""Small systems of the kinds that users measure. The two instances differ in their coefficients."""

import json
from collections.abc import Callable, Sequence
from shutil import copyfile
from typing import Any

import numpy as np
import pandas as pd
from scipy.integrate import solve_ivp
from scipy.io import loadmat

from suite.instance import Instance, others_file

Runs = Sequence[tuple[np.ndarray, np.ndarray]]
# The noise of each ODEBench task, in proportion to the value.
ODEBENCH_NOISES = (0, 0.05, 0.03)


def _solve(rate: Callable[..., Any], start: Sequence[float], times: np.ndarray) -> np.ndarray:
    span = times[0], times[-1]
    return solve_ivp(rate, span, start, "LSODA", times, rtol=1e-9, atol=1e-13).y.T


def _write(instance: Instance, runs: Runs, columns: Sequence[str], name: str = "data.csv") -> None:
    frames = [pd.DataFrame(np.c_[t, values], columns=["t", *columns]) for t, values in runs]
    table = pd.concat(frame.assign(run=number) for number, frame in enumerate(frames))
    table.drop(columns=["run"] * (len(runs) == 1)).to_csv(instance.folder / name, index=False)


def robertson(instance: Instance) -> None:
    """Stiff chemistry, on times that span ten decades."""
    slow, middle, fast = instance.pick((0.04, 1e4, 3e7), (0.07, 2.5e4, 2e7))

    def rate(time: float, y: np.ndarray) -> list[float]:
        made, lost = slow * y[0] - middle * y[1] * y[2], fast * y[1] ** 2
        return [-made, made - lost, lost]

    times, shares = np.r_[0, np.logspace(-5, 5, 60)], instance.random().uniform(0.8, 1, 10)
    _write(instance, [(times, _solve(rate, [a, 0, 1 - a], times)) for a in shares], "ABC")


def virus(instance: Instance) -> None:
    """An infection whose load rises and falls by six decades."""
    infection, death, shedding, clearance = instance.pick((3e-8, 2, 100, 5), (2e-8, 1.5, 160, 7))

    def rate(time: float, y: np.ndarray) -> list[float]:
        new = infection * y[0] * y[2]
        return [-new, new - death * y[1], shedding * y[1] - clearance * y[2]]

    random, times = instance.random(), np.arange(57) / 4
    starts = np.c_[random.uniform(0.8e7, 1.2e7, 10), np.ones(10), 10 ** random.uniform(1, 3, 10)]
    runs = [(times, _solve(rate, start, times)) for start in starts]
    _write(instance, runs, ["target", "infected", "virus"])


def forced(instance: Instance) -> None:
    """A damped spring under a smooth force."""
    (stiffness, damping), random = instance.pick((2, 0.4), (3.1, 0.25)), instance.random()
    rates, phases, times = random.uniform(0.3, 3, 6), random.uniform(0, 6, 6), np.arange(1200) / 10

    def force(time: Any) -> np.ndarray:
        return np.sin(np.multiply.outer(time, rates) + phases).sum(-1) / 2

    states = _solve(
        lambda t, y: [y[1], force(t) - stiffness * y[0] - damping * y[1]], [0, 0], times
    )
    _write(instance, [(times, np.c_[states, force(times)])], ["x", "v", "force"])


def position(instance: Instance) -> None:
    """A damped spring whose velocity is not measured."""
    (decay, frequency), times = instance.pick((0.05, 2), (0.08, 1.3)), np.arange(300) / 10
    _write(instance, [(times, np.exp(-decay * times) * np.cos(frequency * times))], "x")


def heater(instance: Instance) -> None:
    """A first-order lag behind a dead time, under a switched power, with noise."""
    (delay, lag), random = instance.pick((15, 40), (21, 55)), instance.random()
    power, level = np.repeat(random.uniform(0, 100, 30), 50), np.full(1500, 45.0)
    for now in range(1499):
        aim = 20 + 0.5 * power[max(now - delay, 0)]
        level[now + 1] = aim + (level[now] - aim) * np.exp(-1 / lag)
    readings = np.c_[level + 0.05 * random.normal(size=1500), power]
    _write(instance, [(np.arange(1500.0), readings)], ["temperature", "power"])


def wrapped_angle(instance: Instance) -> None:
    """A pendulum that goes over the top, with its angle between -pi and pi."""
    (gravity, damping), random = instance.pick((4, 0.25), (5.5, 0.35)), instance.random()
    times, runs = np.arange(150) / 20, []
    for _ in range(14):
        start = [random.uniform(-1, 1), random.choice([-1, 1]) * random.uniform(5, 6.5)]
        states = _solve(lambda t, y: [y[1], -gravity * np.sin(y[0]) - damping * y[1]], start, times)
        states[:, 0] = (states[:, 0] + np.pi) % (2 * np.pi) - np.pi
        runs.append((times, states))
    _write(instance, runs, ["theta", "omega"])


def _write_signals(instance: Instance, interval: float, **signals: np.ndarray) -> None:
    for name, values in signals.items():
        _write(instance, [(interval * np.arange(len(values)), values)], "yu", f"{name}.csv")


def tanks(instance: Instance) -> None:
    """Cascaded Tanks. The design instance holds nothing but the benchmark's training signal."""
    table = pd.read_csv(others_file("measured/tanks.csv"))
    train, test = (table[[f"y{part}", f"u{part}"]].to_numpy() for part in ("Est", "Val"))
    train, test = instance.pick((train[:800], train[750:]), (train, test))
    _write_signals(instance, 4, data=train, test=test)


def silverbox(instance: Instance) -> None:
    """The design instance holds nothing but the benchmark's training signal."""
    file = loadmat(others_file("measured/SNLS80mV.mat"))
    signal = np.c_[file["V2"].ravel(), file["V1"].ravel()]
    train, test = np.split(signal[40650:127400], [(127400 - 40650) * 3 // 4])
    design = {"data": train[:50000], "multisine": train[50000:]}
    own = {"data": train, "multisine": test, "arrow": signal[100:40575]}
    _write_signals(instance, 1 / 610.35, **instance.pick(design, own))


def odebench(instance: Instance) -> None:
    """The odd-numbered systems of up to three variables are for design, and the even confirm."""
    systems = json.loads(others_file("strogatz_extended.json").read_text(encoding="utf-8"))
    for system in systems:
        if system["dim"] > 3 or system["id"] % 2 != instance.pick(1, 0):
            continue
        runs = [(np.array(run["t"]), np.transpose(run["y"])) for run in system["solutions"][0]]
        (times, clean), names = runs[0], "xyz"[: system["dim"]]
        _write(instance, runs, names, f"truth_{system['id']}.csv")
        for noise in ODEBENCH_NOISES:
            factors = 1 + noise * np.random.default_rng(system["id"]).normal(size=clean.shape)
            _write(instance, [(times, clean * factors)], names, f"{noise}_{system['id']}.csv")


def copied(name: str, instance: Instance) -> None:
    copyfile(others_file(name), instance.folder / "data.csv")
