import numpy as np
import pytest
import torch

from lit_node.simulators import VortexMerger
from lit_node.simulators.vortex import CASES
from lit_node.simulators.vorticity import VorticityEquation, with_halo
from lit_node.support.errors import UserError

SMALL = {"resolution": 16, "steps": 20, "test": ["symmetric"]}


@pytest.mark.parametrize(
    ("case", "norms", "peak"),
    [
        ("symmetric", (20.5820, 19.3721, 18.1719), 0.74204),
        ("asymmetric", (18.6332, 17.5603, 16.5150), 0.77389),
    ],
)
def test_reference_values(case, norms, peak):
    equation = VorticityEquation(128, 1000)
    states = list(equation.solve(equation.gaussians(CASES[case]["vortices"]), 10, 3, 0.01))
    np.testing.assert_allclose([state.norm() for state in states], norms, atol=1e-4)
    assert float(states[-1].max()) == pytest.approx(peak, abs=1e-5)


def test_vertical_is_symmetric_turned_a_quarter():
    flat, upright = VortexMerger(32, steps=200, test=["vertical"]).trajectories()
    turned = np.roll(np.rot90(flat.states[-1]), 1, axis=0)
    np.testing.assert_allclose(upright.states[-1], turned, atol=1e-6)


def test_taylor_green_decay_converges_at_second_order():
    errors = []
    for resolution in (16, 32):
        equation = VorticityEquation(resolution, 20)
        x, y = equation.layout.geometry.points.T
        start = (torch.cos(2 * x) * torch.cos(2 * y)).reshape(equation.layout.shape)
        end = list(equation.solve(start, 1, 2, 0.01))[-1]
        errors.append(float((end - start * np.exp(-8 / 20)).abs().max()))
    assert errors[1] < 4e-3
    assert errors[0] / errors[1] == pytest.approx(4, rel=0.05)


def test_advection_conserves_circulation_energy_and_enstrophy():
    equation = VorticityEquation(16, 1)
    w = torch.randn(1, 16, 16, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    psi = equation.stream_function(w)
    rate = equation.advection(with_halo(w), with_halo(psi))
    assert rate.abs().max() > 0.1
    assert max(abs(float((rate * other).sum())) for other in (1, w, psi)) < 1e-12


def test_positive_vortices_turn_anticlockwise():
    (trajectory,) = VortexMerger(32, steps=200, test=["symmetric"]).trajectories()
    right_half = trajectory.states[-1][17:, :, 0]
    assert np.unravel_index(right_half.argmax(), right_half.shape)[1] > 16


def test_a_very_viscous_flow_stays_stable():
    (trajectory,) = VortexMerger(**SMALL, reynolds=0.05).trajectories()
    assert (np.diff(np.linalg.norm(trajectory.states[:].reshape(21, -1), axis=1)) < 0).all()


def test_cache_is_keyed_on_parameters_and_survives_damage(tmp_path, monkeypatch):
    monkeypatch.setenv("LIT_NODE_CACHE", str(tmp_path))
    first = VortexMerger(**SMALL).trajectories()[0].states[:]
    (file,) = tmp_path.glob("*.nc")
    written = file.stat().st_mtime_ns
    VortexMerger(**SMALL, train_fraction=0.5).trajectories()
    assert file.stat().st_mtime_ns == written
    assert not np.allclose(VortexMerger(**SMALL, reynolds=10).trajectories()[0].states[:], first)
    file.unlink()
    file.write_bytes(b"half a file")
    np.testing.assert_array_equal(VortexMerger(**SMALL).trajectories()[0].states[:], first)


def test_an_interrupted_simulation_leaves_no_file(tmp_path, monkeypatch):
    def interrupted(self, state, *stepping):
        yield state
        raise KeyboardInterrupt

    monkeypatch.setenv("LIT_NODE_CACHE", str(tmp_path))
    monkeypatch.setattr(VorticityEquation, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        VortexMerger(**SMALL).trajectories()
    assert not [path for path in tmp_path.iterdir() if path.suffix == ".nc"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"cases": {"mine": {"vortices": [[1, 2]]}}}, r"\[x, y, A\]"),
        ({"test": ["sideways"]}, "Unknown case"),
        ({"reynolds": 0}, "above 0"),
        ({"resolution": 10**5}, "Lower resolution"),
    ],
)
def test_bad_settings(settings, message):
    with pytest.raises(UserError, match=message):
        VortexMerger(**settings)
