"""What known physics gains, on Cascaded Tanks and on the suite's plate with two training runs.

python scripts/known_physics.py FOLDER [tanks] [plate]
"""

import json
import sys
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr
from suite import known
from suite.generators import tables, walls
from suite.instance import Instance
from suite.rows.tables import simulation_error

import lit_node
from lit_node import cli

# The fits need no figures of sensors, and no baseline may take the network's place.
_QUIET = "--wandb.mode=disabled --nudging.policies=[] --deim.every_n_epochs=0 --baselines.modes=0"


def _fit(data: Path, run: Path, options: str) -> dict[str, Any]:
    cli.run(["fit", f"--data.path={data}", f"--run_dir={run}", *f"{options} {_QUIET}".split()])
    return json.loads((run / "summary.json").read_text(encoding="utf-8"))


def tanks(instance: Instance) -> str:
    tables.tanks(instance)
    folder, errors = instance.folder, []
    options = "--data.inputs=[u] --data.test=[] --portraits.every_n_epochs=0"
    for alone in (True, False):
        physics = f"--model.physics=suite.known.Tanks --model.physics_only={alone}"
        _fit(folder / "data.csv", run := folder / f"alone_{alone}", f"{options} {physics}")
        model = lit_node.load(run, [known.Tanks])
        errors.append(simulation_error(model, pd.read_csv(folder / "test.csv")))
    return f"Tanks: {errors[0]:.3f} V by the physics alone, and {errors[1]:.3f} V with the network."


def plate(instance: Instance) -> str:
    walls.plate(instance)
    folder, errors = instance.folder, []
    xr.load_dataset(folder / "data.nc").isel(run=[1, 5, 6, 7, 8, 9]).to_netcdf(folder / "few.nc")
    options = "--data.val=[run_2,run_3] --data.test=[run_4,run_5] --trainer.max_epochs=4"
    for name, physics in (("network", ""), ("both", "--model.physics=suite.known.Diffusion")):
        summary = _fit(folder / "few.nc", folder / name, f"{options} {physics}")
        errors.append(max(case["mean_error"] for case in summary["test"].values()))
    found = summary["physics"]["parameters"]["strength"]
    return (
        f"Plate: a strength of {found['value']:.4f} ± {found['standard_error']:.2g}. The error is "
        f"{errors[1]:.2%} with the physics, and {errors[0]:.2%} without."
    )


def main() -> None:
    folder, *names = sys.argv[1:]
    results = []
    for problem in (tanks, plate):
        if not names or problem.__name__ in names:
            (own := Path(folder, problem.__name__)).mkdir(parents=True)
            results.append(problem(Instance(own, True, own)))
    print(*results, sep="\n")


if __name__ == "__main__":
    main()
