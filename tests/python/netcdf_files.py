"""netCDF files that hold exactly the cells and attributes that a test gives them."""

import netCDF4
import numpy as np


def create(path, file_format="NETCDF4", **lengths):
    file = netCDF4.Dataset(path, "w", format=file_format)
    for name, length in lengths.items():
        file.createDimension(name, length)
    return file


def add(group, name, dims, cells, fill=None, options=None, **attributes):
    cells = np.asarray(cells)
    dtype = str if cells.dtype == object else cells.dtype
    variable = group.createVariable(name, dtype, dims, fill_value=fill, **options or {})
    variable.set_auto_maskandscale(False)
    variable.setncatts(attributes)
    variable[tuple(map(slice, cells.shape)) or ...] = cells


def along(path, dimension, coordinate, **attributes):
    """A coordinate, and the variable `step`, which holds its own indices."""
    with create(path, **{dimension: len(coordinate)}) as file:
        add(file, dimension, [dimension], coordinate, **attributes)
        add(file, "step", [dimension], np.arange(len(coordinate), dtype="i4"))
    return path


def read_stored(path, name):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        return file[name][...]
