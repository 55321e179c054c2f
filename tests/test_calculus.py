"""The numerics under the field network, each against an independent answer."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm
from scipy.optimize import rosen, rosen_der

from lit_node.data.axes import Wall
from lit_node.data.calculus import Calculus, Scheme
from lit_node.data.geometry import Grid
from lit_node.data.projection import Projection
from lit_node.numerics.exponential import Semilinear, phi_functions
from lit_node.numerics.integrate import Solver
from lit_node.numerics.quasi_newton import minimise
from lit_node.numerics.sparse_regression import select
from lit_node.numerics.stencils import difference_matrix

DOUBLE = torch.zeros((), dtype=torch.float64)


@given(st.integers(0, 99), st.integers(0, 4))
def test_a_stencil_is_exact_for_polynomials_on_uneven_points(seed, order):
    random = np.random.default_rng(seed)
    points, polynomial = random.uniform(0.2, 1, 9).cumsum(), np.poly1d(random.normal(size=5))
    found = difference_matrix(points, points, order, 5) @ polynomial(points)
    np.testing.assert_allclose(found, polynomial.deriv(order)(points), atol=1e-7)


@given(st.integers(0, 99), st.sampled_from([1e-6, 0.04, 1, 300]), st.sampled_from([1, 2]))
def test_phi_functions_are_the_blocks_of_a_matrix_exponential(seed, size, channels):
    random = np.random.default_rng(seed)
    z = random.normal(size=(channels, channels)) + 1j * random.normal(size=(channels, channels))
    z = size * (z - z.conj().T - np.eye(channels))
    augmented = np.eye(4 * channels, k=channels, dtype=complex)
    augmented[:channels, :channels] = z
    found = torch.cat(phi_functions(torch.from_numpy(z)[None]), 2)[0]
    np.testing.assert_allclose(found, expm(augmented)[:channels], atol=1e-9)


class Logistic(Semilinear):
    def __init__(self, rate):
        self.rate = torch.full((1, 1, 1), rate, dtype=torch.float64)

    def __call__(self, state, time, inputs):
        return self.rate[0] * state - state**2

    def matrix(self, inputs):
        return self.rate

    to_modes = from_modes = staticmethod(lambda values: values)


@pytest.mark.parametrize(("method", "order"), [("etdrk2", 2), ("etdrk4", 4)])
def test_an_exponential_step_has_its_order_and_survives_stiffness(method, order):
    def error(rate, substeps):
        start, span = torch.ones(1, 1).double(), torch.ones(1).double()
        end = Solver(method).advance(Logistic(rate), start, 0 * span, span, substeps)
        return abs(float(end) - rate * np.exp(rate) / (rate + np.expm1(rate)))

    assert np.log2(error(-2.0, 32) / error(-2.0, 64)) == pytest.approx(order, abs=0.15)
    assert error(-1e7, 1) < 1e-6


def channel(points, kinds, distance=0.0, compact=False):
    """Periodic along x, and between two walls along y."""
    grid = Grid({"x": np.arange(16) * np.pi / 8, "y": points}, ["x"])
    wall = Wall(distance, kinds)
    calculus = Calculus(grid, [None, (wall, wall)], [1, 1], Scheme(compact), DOUBLE)
    return calculus, *grid.points.T.reshape(2, 1, 1, *grid.shape)


CHEBYSHEV = (1 - np.cos(np.pi * (np.arange(32) + 0.5) / 32)) / 2
WALLS = [
    (np.linspace(0, 1, 33), "held", 0, torch.sin),
    (np.linspace(1, 0, 33), "held", 0, torch.sin),
    (np.linspace(0, 1, 33), "flux", 0, torch.cos),
    ((np.arange(32) + 0.5) / 32, "flux", 0.5, torch.cos),
    ((np.arange(32) + 0.5) / 32, "value", 0.5, torch.sin),
    ((np.arange(34) - 0.5) / 32, "tied", 0, torch.cos),
    (CHEBYSHEV, "value", CHEBYSHEV[0] / (CHEBYSHEV[1] - CHEBYSHEV[0]), torch.sin),
]


@pytest.mark.parametrize("compact", [False, True])
@pytest.mark.parametrize(("points", "kind", "distance", "mode"), WALLS)
def test_derivatives_and_modes_respect_each_kind_of_wall(points, kind, distance, mode, compact):
    calculus, x, y = channel(points, (kind,), distance, compact)
    field, tolerance = x.cos() * mode(np.pi * y), 0.1 if compact else 0.02
    spectrum = calculus.spectrum(calculus.extend(field))
    slope = np.pi * x.cos() * mode(np.pi * y + np.pi / 2)
    for orders, expected in ((0, 1), slope), ((0, 2), -(np.pi**2) * field), ((2, 0), -field):
        found = calculus.crop(calculus.values(calculus.derive(spectrum, orders)))
        torch.testing.assert_close(found[..., 1:-1], expected[..., 1:-1], atol=tolerance, rtol=0)
    curvature = calculus.from_modes(calculus.symbol((0, 2), 0) * calculus.to_modes(field))
    torch.testing.assert_close(curvature, -(np.pi**2) * field, atol=tolerance, rtol=0)
    if mode is torch.sin:
        potential = calculus.crop(calculus.values(calculus.potential(spectrum)))
        torch.testing.assert_close(potential, field / (1 + np.pi**2), atol=1e-3, rtol=0)


@pytest.mark.parametrize(("points", "kind", "distance", "_"), [WALLS[0], WALLS[1], WALLS[-1]])
def test_the_projection_removes_a_gradient_and_keeps_a_curl(points, kind, distance, _):
    calculus, x, y = channel(points, (kind, kind), distance)
    bump, slope = (np.pi * y).sin() ** 4, 4 * np.pi * (np.pi * y).sin() ** 3 * (np.pi * y).cos()
    curl = torch.cat([x.sin() * slope, -x.cos() * bump], 1)
    gradient = torch.cat([-x.sin() * bump, x.cos() * slope], 1)
    # The second component is stored in other units.
    units, project = torch.tensor([1, 0.01]).view(2, 1, 1), Projection(calculus, [(0, 1), (1, 100)])
    found = project((curl + gradient) * units)
    assert ((found / units - curl).norm() / curl.norm()) < 0.03
    torch.testing.assert_close(project(found), found)


def test_greedy_selection_finds_the_true_columns_among_similar_ones():
    random = np.random.default_rng(0)
    columns = random.normal(size=(200, 30)) + 3 * random.normal(size=(200, 1))
    target = columns[:, [4, 11, 25]] @ [1, -1, 0.01] + 1e-4 * random.normal(size=200)
    gram, prices = columns.T @ columns, np.full(30, 0.1)
    found = select(gram, columns.T @ target, target @ target, prices, [0, 1], 6, 1e-12)
    weights = dict(zip(found.columns, found.weights, strict=True))
    assert weights == pytest.approx({4: 1, 11: -1, 25: 0.01}, abs=1e-4)


def test_selection_survives_a_gram_matrix_that_round_off_made_indefinite():
    columns = np.random.default_rng(0).normal(size=(50, 3))[:, [0, 0, 1, 2]]
    target, gram = 2 * columns[:, 0] - columns[:, 2], columns.T @ columns - 1e-7 * np.eye(4)
    found = select(gram, columns.T @ target, target @ target, np.full(4, 0.1), [0, 1], 4, 1e-4)
    assert len(found.columns) == 2
    np.testing.assert_allclose(columns[:, found.columns] @ found.weights, target, atol=1e-6)


def test_lbfgs_finds_rosenbrocks_minimum_and_never_steps_into_a_blow_up():
    def loss(point):
        value = np.inf if point.abs().max() > 3 else rosen(point.numpy())
        return value, torch.from_numpy(rosen_der(point.numpy()))

    point, _ = minimise(loss, torch.tensor([-1.0, 0.5]).double(), lambda x: x / 100, 200, 0, 1e-14)
    np.testing.assert_allclose(point, 1, atol=1e-5)
