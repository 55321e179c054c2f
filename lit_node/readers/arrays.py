"""NumPy, MATLAB and HDF5 files: each layout is labelled, and then read as NetCDF is."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py

from lit_node.data.trajectory import Trajectory
from lit_node.readers import gridded, hdf5
from lit_node.readers.bare import labelled
from lit_node.readers.netcdf import open_netcdf
from lit_node.readers.options import Options
from lit_node.readers.stacking import with_numbered_stacked
from lit_node.readers.stores import attributes, hdf5_arrays, open_arrays, opening
from lit_node.readers.unstructured import cells_among, from_arrays
from lit_node.support.errors import require


def read_file(path: Path, options: Options) -> list[Trajectory]:
    attrs: dict[str, Any] = {}
    arrays: dict[str, Any]
    if h5py.is_hdf5(path):
        with opening(path), h5py.File(path) as file:
            if hdf5.is_netcdf(file):
                return gridded.trajectories_in(open_netcdf(path), path, options)
            arrays, attrs = hdf5_arrays(file, path), attributes(file)
            dataset = hdf5.self_described(file, arrays, path)
            if dataset is None:
                arrays = {**arrays, **hdf5.numbers_in_groups(file)}
        if dataset is not None:
            return gridded.trajectories_in(dataset.assign_attrs(attrs), path, options)
    else:
        arrays = open_arrays(path)
    require(arrays, f"{path} holds no arrays of numbers. Save the states as one.")
    # A model of release 0.2.0 took each numbered array for a variable.
    if not (options.expected and options.expected.names[0] in arrays):
        arrays = with_numbered_stacked(arrays)
    short = [key.rpartition("/")[2].removesuffix("-coordinate") for key in arrays]
    # PDEBench's files have their axes in a known order.
    ordered = any(key.endswith("-coordinate") for key in arrays)
    if len(set(short)) == len(short):
        arrays = dict(zip(short, arrays.values(), strict=True))
    if cells := cells_among(arrays, path):
        dataset, mesh = from_arrays(arrays, cells, path, options)
    else:
        dataset, mesh = labelled(arrays, path, options, ordered=ordered), None
    return gridded.trajectories_in(
        dataset.assign_attrs(attrs), path, replace(options, time=None), mesh
    )
