"""format_1/ is a lotka_volterra.yaml run of release 0.1.0, less its figures and optimiser state."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import command, summary

import lit_node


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
