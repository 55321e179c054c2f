"""Free rollouts of a small system in NumPy, many times quicker than stepping tensors."""

import warnings
from bisect import bisect_left
from collections.abc import Sequence

import numpy as np

from lit_node.numerics.inputs import input_pieces
from lit_node.numerics.nodes import Series
from lit_node.numerics.terms import Terms

# Evaluations of the rate per snapshot. A model that needs more counts as blown up.
_PATIENCE = 200
_POWERS = np.arange(4)


class _GaveUp(Exception):
    pass


@np.errstate(all="ignore")
def simulate(
    terms: Terms, start: np.ndarray, series: Series, smooth: Sequence[bool], tolerance: float
) -> np.ndarray:
    """The states at the series' times by LSODA, which copes with stiffness; NaN after a blow-up."""
    from scipy.integrate import odeint

    times, path = series.times - series.times[0], np.full((len(series), len(start)), np.nan)
    path[0], pieces = start, input_pieces(series.times, series.inputs, smooth)
    varies = bool(np.ptp(series.inputs, axis=0).any())
    ends, calls = times[1:-1].tolist(), 0

    def rate(state: np.ndarray, time: float) -> np.ndarray:
        nonlocal calls
        if (calls := calls + 1) > _PATIENCE * (len(times) + 20):
            raise _GaveUp
        if not varies:
            return terms.rate(state[None], series.inputs[:1])[0]
        at = bisect_left(ends, time)
        fraction = min(1, (time - times[at]) / (times[at + 1] - times[at]))
        return terms.rate(state[None], (fraction**_POWERS @ pieces[at])[None])[0]

    # A step must not pass over a brief change of an input.
    longest = 2 * float(np.median(np.diff(times))) if varies else 0
    with warnings.catch_warnings(action="ignore"):
        try:
            states, report = odeint(
                rate,
                start,
                times,
                rtol=tolerance,
                atol=tolerance,
                hmax=longest,
                mxstep=5000,
                full_output=True,
            )
        except _GaveUp:
            return path
    done = np.logical_and.accumulate(np.r_[True, report["tcur"] >= times[1:] * (1 - 1e-9)])
    path[done] = states[done]
    return path
