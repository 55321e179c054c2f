"""Fields on grids."""

from functools import partial
from shutil import copyfile
from statistics import fmean

from suite import scores
from suite.generators import external, periodic, shocks, walls
from suite.instance import Instance, others_file
from suite.row import Check, Row


def apebench(name: str, scenario: str, axes: int, target: float, minutes: float) -> Row:
    """Validation comes out of the 50 training trajectories, and the test is APEBench's own."""
    return Row(
        f"ape_{name}_{axes}d",
        partial(external.apebench, scenario, axes),
        (Check(target, score=scores.apebench, unit=""),),
        minutes,
        options=("--data.test=[]",),
        seeds=3 if axes == 1 else 1,
        quick=axes == 1,
    )


def ostia(instance: Instance) -> None:
    copyfile(others_file("ostia_monthly.nc"), instance.folder / "data.nc")


TEN_TIME_UNITS = (Check(0.01, score=partial(scores.first, 10)),)
HALF_THE_PEERS = (Check(0.5, of="peers", over_cases=fmean),)

ROWS = [
    # A tenth of the best published score, and for KdV that score itself.
    apebench("burgers", "diff_burgers", 1, 0.0013, 1),
    apebench("ks", "diff_ks", 1, 0.016, 1),
    apebench("kdv", "diff_kdv", 1, 0.077, 3),
    apebench("burgers", "diff_burgers", 2, 0.005, 10),
    apebench("ks", "diff_ks", 2, 0.02, 10),
    apebench("gray_scott", "phy_gs_type", 2, 0.0055, 10),
    apebench("kolmogorov", "phy_kolm_flow", 2, 0.069, 10),
    Row("ks_fine", periodic.fine_kuramoto_sivashinsky, TEN_TIME_UNITS, 1, quick=True),
    Row("advection", periodic.advection_diffusion, (Check(0.001),), 3, quick=True),
    Row("plate", walls.plate, (Check(0.015),), 3, quick=True),
    Row("cavity", walls.cavity, (Check(0.02),), 3, quick=True),
    Row("elongated", periodic.elongated_drift, (Check(0.0001),), 1, quick=True),
    Row("shock", shocks.inviscid_burgers, HALF_THE_PEERS, 5),
    Row("gas", shocks.gas, HALF_THE_PEERS, 5),
    Row("turbulence", periodic.filtered_turbulence, HALF_THE_PEERS, 5),
    Row("convection", external.rayleigh_benard, (Check(0.5, of="baseline", over_cases=fmean),), 5),
    Row("ostia", ostia, (Check(1, of="seasonal_cycle", model="kept"),), 5, one_instance=True),
]
