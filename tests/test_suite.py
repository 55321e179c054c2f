"""The suite's own machinery. Its accuracy and times are benchmarks, and are not tested."""

import math
import time
from dataclasses import asdict, replace
from functools import partial
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

from lit_node import UserError


@pytest.fixture
def suite(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "scripts")
    return lambda name: import_module(f"suite.{name}")


def test_apebench_sums_over_channels_and_takes_the_geometric_mean_over_steps(suite):
    truth = np.ones((2, 3, 8, 2)) * [1, 100]
    off = np.array([[0, 0.1, 0.4], [0, 0.3, 1.2]])[..., None, None]
    score = suite("scores").apebench_score(truth * (1 + off), truth)
    assert score == pytest.approx(math.sqrt(2 * 0.2 * 2 * 0.8))
    assert suite("scores").apebench_score(truth * np.nan, truth) == math.inf


def test_the_gas_keeps_its_mass_and_energy_and_its_instances_differ(suite):
    found = []
    for confirmation in False, True:
        suite("generators.shocks").gas(suite("instance").Instance(Path(), confirmation, Path()))
        found.append(xr.load_dataset("data.nc"))
        totals = found[-1][["density", "energy"]].sum("x")
        assert float(abs(totals.diff("time")).to_array().max()) < 1e-10
    assert not np.allclose(found[0].density[:, 0], found[1].density[:, 0])


def test_rows_have_their_own_names_and_cannot_tune_the_fit(suite):
    names = [row.name for rows in suite("rows").rows_by_kind().values() for row in rows]
    assert len(names) == len(set(names))
    with pytest.raises(UserError, match="reader's and the split's"):
        suite("trial").Trial(Path(), Path(), 0, "cpu", 0).fit("a.nc", "--trainer.max_epochs=9")


def test_the_page_says_which_target_was_missed_and_where_it_was_measured(suite):
    row = suite("row").Row("plate", print, (), minutes=1)

    def result(error, seconds):
        score = asdict(suite("row").Score("", error, 0.02, {"dmd": 0.3}))
        times = {"training": seconds, "rest": 5, "bounded": True}
        return {"scores": [score], "conditions": "2 cores", **times}

    page, results = Path("page.md"), [result(0.01, 20), result(0.025, 70)]
    page.write_text("Before\n<!-- The suite writes this table. -->\nold\n<!-- End. -->\nAfter")
    suite("table").write_page(page, [(row, results), (replace(row, over_seeds="mean"), results)])
    text = page.read_text()
    assert "| 1% to 2.5% | dmd 30% | 2% | 70 of 60 s | 5 s | no: error, training time |" in text
    assert "| 1.75% (1% to 2.5%) | dmd 30% | 2% | 70 of 60 s | 5 s | no: training time |" in text
    assert ("On 2 cores" in text, "old" in text, text.endswith("After")) == (True, False, True)


def test_work_is_stopped_at_either_cap(suite):
    sleep, capped = partial(time.sleep, 60), suite("runner").capped
    assert capped(sleep, 0.1, 100)[0].startswith("stopped after")
    assert capped(sleep, 60, 1e-6)[0].startswith("stopped at")


def test_the_peers_search_narrows_to_the_best_and_resumes(suite):
    asked = []

    def error(settings, seconds):
        asked.append((settings["learning_rate"] / settings["width"], seconds))
        return asked[-1][0]

    search = partial(suite("peers").searched, "resnet", error, 30, Path("log.json"))
    found = search()
    assert found["learning_rate"] / found["width"] == min(asked)[0]
    assert sum(seconds for _, seconds in asked) == pytest.approx(30)
    count = len(asked)
    assert search() == found
    assert len(asked) == count
