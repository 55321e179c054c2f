"""The manual's walk-throughs, run block by block, with only the training cut short."""

import re
import runpy
from pathlib import Path

import pytest
from helpers import command, summary

ROOT = Path(__file__).parents[1]
SHORT = "--trainer.max_epochs 2 --data.batches_per_epoch 20 --model.substeps 1"


def run_section(page, heading):
    text = (ROOT / "docs" / page).read_text().partition(f"## {heading}\n")[2].partition("\n## ")[0]
    found = {}
    for language, block in re.findall(r"```(python|sh)\n(.*?)```", text, re.DOTALL):
        if language == "python":
            Path("block.py").write_text(block)
            found = runpy.run_path("block.py")
            continue
        for line in re.findall(r"^lit-node ([^#\n]*)", block, re.MULTILINE):
            extra = "" if line.startswith("inspect") else "--wandb.mode disabled"
            command(line, extra, SHORT if line.startswith("fit") else "")
    return found


@pytest.mark.parametrize(
    ("headings", "folder", "made"),
    [
        (["A table"], "table_1", "predictions.nc"),
        (["A grid", "Real sensors"], "grid_1", "sensors.csv"),
        (["A mesh"], "mesh_1", "findings.json"),
    ],
)
def test_a_walk_through_runs(headings, folder, made):
    for heading in headings:
        run_section("own-data.md", heading)
    assert summary(f"runs/{folder}")["finished"]
    assert Path("runs", folder, made).exists()


def test_the_outside_model_is_corrected():
    found = run_section("python.md", "A model from elsewhere")
    assert found["nudged"].errors[-1] < found["free"].errors[-1] / 2


def test_every_link_and_script_in_the_manual_exists():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        text = page.read_text()
        files = [page.parent / link for link in re.findall(r"\]\((?!https:)([\w./-]+)", text)]
        files += [ROOT / name for name in re.findall(r"\b(?:scripts|tests)/[\w.]+\w", text)]
        assert [file for file in files if not file.exists()] == []
