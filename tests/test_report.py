import shutil
import statistics
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import QUIET, SPECTRAL, command, summary, waves
from PIL import Image
from playwright.sync_api import sync_playwright

from lit_node import read
from lit_node.report.verdict import verdict
from lit_node.support.terminal import percent

HOSTILE = "$(x); y <b>"
needs_browser = pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is absent")


def rendered(file):
    """The page's text and number of images, once it has shown no error and asked for nothing."""
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"))
        page, events, address = browser.new_page(), [], Path(file).resolve().as_uri()
        page.on("request", lambda request: events.append(request.url))
        for kind in ("console", "pageerror", "dialog"):
            page.on(kind, lambda event: events.append(str(event)))
        page.goto(address)
        assert len([each for each in events if not each.startswith("data:")]) == 1
        assert page.locator("script, b").count() == 0
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert all(widths)
        return page.inner_text("body"), len(widths)


@needs_browser
@pytest.mark.xdist_group("run")
def test_the_main_jobs_report_opens_with_the_verdict_and_moves(run):
    text, images = rendered(run / "report.html")
    error = percent(summary(run)["test"]["vertical"]["mean_error"])
    assert text.index("How accurate") < text.index(error) < text.index("Scores")
    assert images == 10
    assert Image.open(run / "figures" / "rollout.webp").n_frames == 25


@needs_browser
def test_runs_are_grouped_by_seed_and_names_stay_text(capsys):
    data = waves(20).isel(y=0)
    np.savez("waves.npz", t=data.time, x=data.x, **{"<script>$a_$": data["T"]})
    fit = f"fit {SPECTRAL} --data.path waves.npz {QUIET} --trainer.max_epochs 2"
    names = {HOSTILE: "", "seed": "--seed_everything 1", "slow": "--model.learning_rate 1e-4"}
    for name, option in names.items():
        command(fit, f"--data.batches_per_epoch 20 --run_dir 'all/{name}' {option}")
    command(f"predict --run_dir 'all/{HOSTILE}'")
    text, _ = rendered(Path("all", HOSTILE, "report.html"))
    assert all(part in text for part in (HOSTILE, "largest in <script>$a_$", "predictions.nc"))

    assert read(Path("all", HOSTILE, "predictions.nc"))[0].names == ["<script>$a_$"]

    capsys.readouterr()
    command("compare all --output out")
    errors = [summary(f"all/{name}")["test"]["waves"]["mean_error"] for name in names]
    spread = f"{percent(statistics.mean(errors[:2]))} ± {percent(statistics.stdev(errors[:2]))}"
    assert spread in capsys.readouterr().out
    table = pd.read_csv("out/comparison.csv")
    assert list(table.columns[:3]) == ["run", "seed", "model.learning_rate"]
    assert table["error: test"].tolist() == pytest.approx(errors)
    text, images = rendered("out/report.html")
    assert f"{HOSTILE} and 1 more, with" in text
    assert images == 2


def test_the_verdict_owns_up_to_a_blow_up_and_leaves_training_cases_out():
    good = {"split": "train", "mean_error": 0.01, "time_to_10_percent": None, "blow_up_time": None}
    bad = {"split": "test", "mean_error": None, "time_to_10_percent": 2.0, "blow_up_time": 3.0}
    held = {"persistence/mean_error": 0.5, "time_to_warning": None}
    results = {"seen": good | held, "new": bad | held | {"adaptive/mean_error": 0.02}}
    text = " ".join(verdict({"error": "fluctuation", "time_unit": "s", "test": results}).values())
    for part in (
        "It beats the model",
        "after 2 s on new",
        "misses this",
        "blows up at t = 3",
        "2% with adaptive",
    ):
        assert part in text
    assert "1%" not in text
