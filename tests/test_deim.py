import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lit_node
from lit_node.numerics.blocks import block_points
from lit_node.numerics.pod import SlidingPod
from lit_node.support.errors import UserError

seeds = st.integers(0, 10**6)


def textbook(basis):
    points = [int(np.abs(basis[:, 0]).argmax())]
    for k in range(1, basis.shape[1]):
        fit = basis[:, :k] @ np.linalg.solve(basis[points, :k], basis[points, k])
        points.append(int(np.abs(basis[:, k] - fit).argmax()))
    return points


def with_spectrum(values, dof=400, seed=0):
    generator = np.random.default_rng(seed)
    left = np.linalg.qr(generator.normal(size=(dof, len(values))))[0]
    right = np.linalg.qr(generator.normal(size=(len(values), len(values))))[0]
    return (left * values @ right).T


def test_reference_points():
    x, mu = np.linspace(-1, 1, 100)[:, None], np.linspace(1, np.pi, 51)
    snapshots = (1 - x) * np.cos(3 * np.pi * mu * (x + 1)) * np.exp(-(1 + x) * mu)
    expected = [0, 12, 16, 21, 25, 38, 42, 55, 51, 62]
    assert lit_node.deim_points(np.linalg.svd(snapshots)[0][:, :10]).tolist() == expected
    assert lit_node.windowed_deim(snapshots.T, window=51)[0].points[:10].tolist() == expected


@given(seeds, st.integers(1, 12))
def test_greedy_points_are_the_textbook_loops(seed, modes):
    basis = np.random.default_rng(seed).normal(size=(15, modes))
    assert lit_node.deim_points(basis).tolist() == textbook(basis)


@given(seeds, st.integers(1, 7), st.integers(1, 9))
def test_sliding_windows_match_an_svd_of_each(seed, window, stride):
    snapshots = np.random.default_rng(seed).normal(size=(20, 30))
    windows = lit_node.windowed_deim(snapshots, window, stride)
    assert [each.start for each in windows] == list(range(0, 21 - window, stride))
    for each in windows:
        basis, values, _ = np.linalg.svd(snapshots[each.start : each.stop].T, full_matrices=False)
        assert each.points.tolist() == textbook(basis)
        np.testing.assert_allclose(each.singular_values, values)


@given(seeds)
def test_qdeim_takes_the_longest_remaining_row(seed):
    basis = np.random.default_rng(seed).normal(size=(30, 5))
    rest = basis.copy()
    for point in lit_node.deim_points(basis, "qdeim"):
        assert point == np.linalg.norm(rest, axis=1).argmax()
        rest -= np.outer(rest @ rest[point], rest[point]) / (rest[point] @ rest[point])


@given(seeds)
def test_oversampling_adds_the_most_informative_row(seed):
    basis = np.random.default_rng(seed).normal(size=(20, 3))
    points = lit_node.deim_points(basis, count=7).tolist()
    for k in range(3, 7):
        rows = {row: basis[[*points[:k], row]] for row in set(range(20)) - set(points[:k])}
        assert points[k] == max(rows, key=lambda row: np.linalg.det(rows[row].T @ rows[row]))


def test_round_off_modes_choose_no_points_unless_asked():
    snapshots = with_spectrum([1, 4e-2, 9e-4, 2e-5, 0, 0, 0, 0]).astype("f4")
    nudged = np.nextafter(snapshots, np.float32(1))
    first, second = (lit_node.windowed_deim(each, 8)[0] for each in (snapshots, nudged))
    assert len(first.points) == 4
    assert first.points.tolist() == second.points.tolist()
    (forced,) = lit_node.windowed_deim(snapshots, 8, modes=8)
    assert (len(set(forced.points)), forced.significant) == (8, 4)
    assert forced.points[:4].tolist() == first.points.tolist()


def test_cut_by_energy_and_by_noise():
    snapshots = with_spectrum([3, 2, 1, 0.1])
    assert len(lit_node.windowed_deim(snapshots, 4, energy=0.9)[0].points) == 2
    assert len(lit_node.windowed_deim(snapshots, 4, energy=0.95)[0].points) == 3
    assert len(lit_node.windowed_deim(snapshots, 4, noise=0.05)[0].points) == 3


def test_channels_stack_and_kinds_are_kept():
    snapshots = torch.zeros(2, 5, 4, 2)
    snapshots[:, 3, 1, 1] = 1
    (window,) = lit_node.windowed_deim(iter(snapshots), 2)
    assert torch.equal(window.points, torch.tensor([(3 * 4 + 1) * 2 + 1]))
    assert lit_node.windowed_deim(np.zeros((2, 5)), 2)[0].points.size == 0


def test_memory_follows_the_window():
    recent = SlidingPod(4)
    for _ in range(100):
        recent.push(torch.ones(10))
    assert recent.snapshots.untyped_storage().nbytes() == 4 * 10 * 8


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: lit_node.windowed_deim(np.ones((5, 9))), "longer than the data"),
        (lambda: lit_node.windowed_deim(np.full((5, 9), np.nan), 2), "NaN"),
        (lambda: lit_node.windowed_deim(np.ones((5, 9)), 2, modes=3), "Lower modes"),
        (lambda: lit_node.deim_points(np.ones((9, 2))), "rank 1"),
        (lambda: lit_node.deim_points(np.ones((2, 9))), "dof, modes"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(UserError, match=message):
        call()


@pytest.mark.parametrize("options", [{}, {"modes": 3}, {"energy": 0.9999, "stride": 3}])
@pytest.mark.parametrize("decay", [0, 0.3])
def test_blocks_of_windows_give_the_points_of_single_ones(options, decay):
    x, t = np.linspace(0, 1, 500), np.arange(90)[:, None]
    snapshots = np.exp(-decay * t - 40 * (x - 0.3 - 0.002 * t) ** 2) * (1 + x)
    assert block_points(torch.tensor(snapshots[:31]), 16, 1, None, None, 0)
    blocks, singles = (
        lit_node.windowed_deim(s, 16, **options) for s in (snapshots, iter(snapshots))
    )
    for block, single in zip(blocks, singles, strict=True):
        assert (block.start, block.stop, block.significant) == (
            single.start,
            single.stop,
            single.significant,
        )
        np.testing.assert_array_equal(block.points, single.points)
        values = np.linalg.svd(snapshots[block.start : block.stop], compute_uv=False)
        np.testing.assert_allclose(block.singular_values, values, atol=1e-7 * values[0])
