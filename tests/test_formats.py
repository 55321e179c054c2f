"""Runs that earlier releases stored, less their figures and optimiser state.

format_1/ is a lotka_volterra.yaml run of release 0.1.0. stored_runs/ has a run of every network of
release 0.2.0, with its data and a rollout that the release computed. Never write them again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, summary

import lit_node

STORED = Path(__file__).with_name("stored_runs")


def test_a_run_of_the_first_release_opens_in_every_command():
    shutil.copytree(Path(__file__).with_name("format_1"), "old")
    np.testing.assert_allclose(
        lit_node.load("old").rhs(np.array([40.0, 9])), [-3.2, 0.9], rtol=1e-3
    )
    before = summary("old")["test"]["other_0"]["mean_error"]
    command("compare old")
    command("predict --run_dir old")
    command("test --run_dir old --wandb.mode disabled --portraits.every_n_epochs 0")
    assert summary("old")["test"]["other_0"]["mean_error"] == pytest.approx(before)


@pytest.mark.parametrize("name", sorted(each.name for each in STORED.glob("*/")))
def test_a_stored_run_predicts_the_same_numbers(name):
    stored = np.load(STORED / name / "rollout.npz")
    found = lit_node.load(STORED / name).rollout(
        stored["start"], stored["times"], stored.get("inputs")
    )
    np.testing.assert_allclose(found, stored["states"], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", ["spectral", "global_graph", "mlp_inputs", "mlp_hidden"])
def test_a_stored_run_tests_to_its_stored_score(name):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    (before,) = summary(name)["test"].values()
    command(f"test --run_dir {name}")
    (after,) = summary(name)["test"].values()
    assert after["mean_error"] == pytest.approx(before["mean_error"], rel=1e-3)
    command(f"predict --run_dir {name}")
