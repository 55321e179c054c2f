"""A twin's inputs and noise levels, from the forms in which a user gives them."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from lit_node.data.layout import Layout
from lit_node.data.trajectory import Trajectory
from lit_node.model.estimation.flow import Inputs, Unknown
from lit_node.model.estimation.system import error_model_of
from lit_node.model.model import Model
from lit_node.support.errors import UserError, require

# The deviation of an input whose training range is not known, as a share of its first guess.
_UNKNOWN_RANGE = 0.5


def by_name(given: Any, names: Sequence[str], what: str) -> np.ndarray:
    """A number for each name, NaN where none is given, from one number, a list or a mapping."""
    if isinstance(given, Mapping):
        unknown = sorted(set(given) - set(names))
        require(not unknown, f"{what} names {unknown}. Choose from {list(names)}.")
        given = [given.get(name) for name in names]
    try:
        values = np.array(given, float)
    except (TypeError, ValueError) as error:
        raise UserError(f"{what} must be numbers, for {list(names)}.") from error
    require(
        values.shape in ((), (1,), (len(names),)) and not np.isinf(values).any(),
        f"{what} must be a finite number for each of {list(names)}, as a list or by name.",
    )
    return np.broadcast_to(values, len(names)).copy()


def noise_levels(noise: Any, layout: Layout) -> np.ndarray:
    levels = by_name(noise, layout.names, "noise")
    require(
        not (levels < 0).any(), "noise is negative. Give a standard deviation, or leave it out."
    )
    return levels


def inputs_of(model: Model, given: Any, estimate: str | Sequence[str] | None) -> Inputs | None:
    """An input is estimated if `estimate` names it, or if no value is given for it."""
    names = model.layout.input_names
    wanted = [estimate] if isinstance(estimate, str) else list(estimate or [])
    require(
        set(wanted) <= set(names),
        f"Cannot estimate {wanted}: this model's inputs are {list(names)}. Choose among those.",
    )
    if isinstance(given, Trajectory):
        times, values = given.times, given.inputs
    else:
        require(names or given is None, "This model takes no inputs. Leave them out.")
        times, values = np.zeros(1), by_name(given, names, "inputs")[None] if names else None
    if not names:
        return None
    values = np.full((len(times), len(names)), np.nan) if values is None else values.astype(float)
    columns = [c for c, name in enumerate(names) if name in wanted or np.isnan(values[:, c]).any()]
    unknown = tuple(_prior(model, column, values[0, column]) for column in columns)
    values[:, columns] = 0
    return Inputs(times, values, unknown)


def _prior(model: Model, column: int, guess: float) -> Unknown:
    """A Gaussian whose deviation is half the training range, in logarithms if that is positive."""
    ranges, name = error_model_of(model).input_range, model.layout.input_names[column]
    least, most = ranges[column] if ranges else (guess, guess)
    require(
        not math.isnan(least),
        f"This checkpoint does not record the range of {name} in training. Give a first guess for "
        "it among the inputs.",
    )
    logarithmic = least > 0 and not guess <= 0
    if logarithmic:
        least, most, guess = math.log(least), math.log(most), math.log(guess)
    centre = (least + most) / 2 if math.isnan(guess) else guess
    spread = (most - least) / 2 or _UNKNOWN_RANGE * (1 if logarithmic else abs(centre) or 1)
    return Unknown(column, float(centre), float(spread), bool(logarithmic))
