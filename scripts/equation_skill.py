"""How often `explain` and PySINDy find exactly the true terms of ODEBench's polynomial systems.

    python scripts/equation_skill.py [--design] [--systems N]

Each gets one trajectory with 5% multiplicative noise. PySINDy's STLSQ is tuned over the degree, the
threshold, the columns' scaling, and smoothed differences or the weak form at three widths each.
Its setting is chosen by the BIC of short rollouts. "Best" counts a system if any setting is right,
which only someone who knew the answer could choose.
"""

import argparse
import json
import tempfile
import time
import warnings
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pysindy
import sympy
from scipy.signal import savgol_filter
from suite.instance import others_file

import lit_node
from lit_node.explain.equation.distil import distil
from lit_node.explain.subject import Subject
from lit_node.networks import TableNetwork
from lit_node.training.method import Position

_NOISE, _DEGREE = 0.05, 5
_THRESHOLDS, _WINDOWS, _WEAK_WIDTHS = np.geomspace(1e-3, 3, 10), (11, 25, 61), (0.02, 0.05, 0.15)
# The snapshots of each of the short rollouts that choose PySINDy's setting.
_SEGMENT = 50
# For each variable, the powers of each of its terms.
Support = list[set[tuple[int, ...]]]


def _support(rates: list[str | None], names: list[str]) -> Support | None:
    symbols = sympy.symbols(names)
    try:
        polynomials = [sympy.Poly(sympy.sympify(each), *symbols) for each in rates]
    except (sympy.PolynomialError, sympy.SympifyError, AttributeError):
        return None
    return [{powers for powers, value in each.terms() if value} for each in polynomials]


def ours(times: np.ndarray, values: np.ndarray, names: list[str]) -> Support | None:
    """The default fit, without figures or baselines. Every variable is known to be measured."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "data.csv")
        pd.DataFrame(np.c_[times, values], columns=["t", *names]).to_csv(file, index=False)
        data = lit_node.DataModule(str(file), test=[])
        module = lit_node.NeuralODE(TableNetwork(), solver="auto", hidden_states=0)
        module.prepare(data)
        module.method.step(None, Position(0, 1, 0, 1, 0, 0, 1))
        found = distil(Subject(module.model, data.splits.train)).equations.values()
    rates = [each.text(parsable=True) for each in found]
    return None if None in rates else _support(rates, names)


def _regressions(times: np.ndarray, values: np.ndarray, degree: int) -> Iterator[tuple[Any, Any]]:
    polynomials = pysindy.PolynomialLibrary(degree)
    for window in _WINDOWS:
        method = pysindy.SmoothedFiniteDifference(smoother_kws={"window_length": window})
        rates = method(values, times)
        yield polynomials.fit_transform(method.smoothed_x_), rates
    for width in _WEAK_WIDTHS:
        np.random.seed(0)
        weak = pysindy.WeakPDELibrary(
            function_library=pysindy.PolynomialLibrary(degree, include_bias=False),
            include_bias=True,
            spatiotemporal_grid=times,
            H_xt=width * np.ptp(times),
            K=200,
        )
        axes = pysindy.AxesArray(values, {"ax_time": 0, "ax_coord": 1})
        yield weak.fit_transform(axes), weak.convert_u_dot_integral(axes)


def peer(times: np.ndarray, values: np.ndarray) -> tuple[Support, list[Support]]:
    """The terms under the chosen setting, and under every setting."""
    powers = pysindy.PolynomialLibrary(_DEGREE).fit(values).powers_
    models = []
    for degree in (2, 3, _DEGREE):
        for columns, rates in _regressions(times, values, degree):
            columns, rates = np.asarray(columns), np.asarray(rates)
            for threshold, scaled in product(_THRESHOLDS, (False, True)):
                size = 0.1 * np.linalg.norm(rates, axis=0).min() if scaled else 1
                optimizer = pysindy.STLSQ(threshold * size, alpha=1e-6, normalize_columns=scaled)
                found = optimizer.fit(columns, rates).coef_
                models.append(np.pad(found, ((0, 0), (0, len(powers) - found.shape[1]))))
    weights, step = np.unique(models, axis=0), times[1] - times[0]

    def rate(states: np.ndarray) -> np.ndarray:
        table = np.cumprod(np.stack([np.ones_like(states), *[states] * _DEGREE], -1), -1)
        return table[..., range(values.shape[1]), powers].prod(-1) @ weights.swapaxes(1, 2)

    rows, squares = np.arange(0, len(times) - _SEGMENT, _SEGMENT), 0
    states = np.tile(savgol_filter(values, _WINDOWS[0], 3, axis=0)[rows], (len(weights), 1, 1))
    for ahead in range(1, _SEGMENT + 1):
        first = rate(states)
        second = rate(states + step / 2 * first)
        third = rate(states + step / 2 * second)
        states = states + step / 6 * (first + 2 * (second + third) + rate(states + step * third))
        squares = squares + np.square(states - values[rows + ahead]).sum(1)
    count = len(rows) * _SEGMENT
    costs = count * np.log(squares).sum(1) + np.log(count) * (weights != 0).sum((1, 2))
    supports = [[set(map(tuple, powers[row != 0].tolist())) for row in each] for each in weights]
    return supports[int(np.nan_to_num(costs, nan=np.inf).argmin())], supports


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--design", action="store_true", help="The odd-numbered systems instead.")
    parser.add_argument("--systems", type=int, default=99, help="Stop after this many.")
    options = parser.parse_args()
    rows: list[tuple[bool, bool, bool]] = []
    print("system  explain  PySINDy  its best  CPU seconds of each")
    for system in json.loads(others_file("strogatz_extended.json").read_text(encoding="utf-8")):
        names = [f"x_{at}" for at in range(system["dim"])]
        true = _support(system["substituted"][0], names)
        if not true or system["id"] % 2 != options.design or len(rows) == options.systems:
            continue
        run = system["solutions"][0][0]
        times, clean = np.array(run["t"]), np.transpose(run["y"])
        values = clean * (1 + _NOISE * np.random.default_rng(system["id"]).normal(size=clean.shape))
        with warnings.catch_warnings(action="ignore"):
            began = time.process_time()
            own, halfway = ours(times, values, names), time.process_time()
            chosen, every = peer(times, values)
        rows.append((own == true, chosen == true, true in every))
        seconds = f"{halfway - began:.1f}, {time.process_time() - halfway:.1f}"
        print(f"{system['id']:6}", *(f"{each!s:>8}" for each in rows[-1]), "", seconds, flush=True)
    print(f"of {len(rows):3}", *(f"{each:8}" for each in np.sum(rows, 0)))


if __name__ == "__main__":
    main()
