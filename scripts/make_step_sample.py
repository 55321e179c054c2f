"""Remake the coarse step flow that ships with the package. It needs DOLFINx."""

import tempfile
from pathlib import Path

import xarray as xr
from jsonargparse import auto_cli

from lit_node.data.writer import creating, write_states
from lit_node.simulators.step import SAMPLE, BackwardStep


def main(output: Path = SAMPLE) -> None:
    shedding = BackwardStep(cell_size=0.16, steps_per_snapshot=2).trajectories()[0]
    # Steps of 0.005 m/s, a five-thousandth of the inlet speed, keep the file under 3 MB.
    packing = {
        "dtype": "i2",
        "scale_factor": 0.005,
        "_FillValue": -32768,
        "zlib": True,
        "complevel": 9,
    }
    with tempfile.TemporaryDirectory() as folder:
        whole = Path(folder) / "whole.nc"
        with creating(whole, shedding.layout, shedding.times, {}) as file:
            write_states(file, shedding.layout, shedding.snapshots())
        xr.load_dataset(whole).to_netcdf(output, encoding={name: dict(packing) for name in "uv"})


if __name__ == "__main__":
    auto_cli(main)
