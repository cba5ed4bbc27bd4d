"""Zarr v2 arrays whose fill value is null: an absent chunk reads as zero there, and zero is a value like any other."""

import netCDF4
import numpy as np
import pytest
import xarray as xr

import chunkscan
from stores import NAN, read

pytestmark = pytest.mark.filterwarnings("ignore")


def write_file(path, day, dtype, cells):
    """Without a `_FillValue`. The chunks past `cells` are never written."""
    with netCDF4.Dataset(path, "w") as file:
        file.createDimension("time", None)
        file.createDimension("x", 4)
        time = file.createVariable("time", "i4", "time")
        time.units = "days since 2024-01-01"
        time[0] = day
        file.createVariable("v", dtype, ("time", "x"), chunksizes=(1, 2))[0, : len(cells)] = cells
    return path


def cells_of(store):
    return xr.open_zarr(store, consolidated=False).v.values


@pytest.mark.parametrize("dtype", ["f4", "i2"])
def test_a_lost_day_is_missing_in_the_cube_until_its_file_comes(tmp_path, dtype):
    files = [write_file(tmp_path / f"{day}.nc", day, dtype, [0, 0, day, 9]) for day in range(4)]
    cube = tmp_path / "cube.zarr"
    chunkscan.concat(files[:2], cube, step="1d", zarr_format=2)
    chunkscan.append(cube, files[3], step="1d")
    np.testing.assert_array_equal(cells_of(cube), [[0, 0, 0, 9], [0, 0, 1, 9], [NAN] * 4, [0, 0, 3, 9]])

    chunkscan.append(cube, files, step="1d")
    np.testing.assert_array_equal(cells_of(cube), [[0, 0, day, 9] for day in range(4)])


@pytest.mark.parametrize("dtype", ["u1", "i1"])
def test_unwritten_bytes_keep_their_bits(tmp_path, dtype):
    files = [write_file(tmp_path / f"{day}.nc", day, dtype, [0, 1]) for day in range(2)]
    expected = [0, 1, *[netCDF4.default_fillvals[dtype]] * 2]
    cube = tmp_path / "cube.zarr"
    chunkscan.rechunk(files[0], cube, zarr_format=2)
    assert read(cube / "v").tolist() == [expected]
    chunkscan.append(cube, files[1])
    assert read(cube / "v").tolist() == [expected, expected]


def test_a_join_that_lacks_a_step_neither_masks_zeros_nor_makes_any_up(tmp_path):
    days = {1: [0, 0, 5, 6], 2: [1, 2, 3, 4], 4: [0, 1, 0, 0]}
    for day, cells in days.items():
        dataset = xr.Dataset({"v": (("time", "x"), np.array([cells], "i4"))}, {"time": [np.datetime64(day, "D")]})
        dataset.to_zarr(tmp_path / f"day{day}.zarr", zarr_format=2, encoding={"v": {"chunks": (1, 2)}})
    inputs = tmp_path / "day*.zarr"

    assert chunkscan.scan(inputs, array="v", step="1d", stats=True).arrays[0].valid == 12
    chunkscan.reduce(inputs, tmp_path / "least.zarr", step="1d", over="time", op="min")
    assert cells_of(tmp_path / "least.zarr").tolist() == [0, 0, 0, 0]
    cube = tmp_path / "cube.zarr"
    chunkscan.concat(inputs, cube, step="1d")
    np.testing.assert_array_equal(cells_of(cube), [days[1], days[2], [NAN] * 4, days[4]])
    assert chunkscan.diff(cube, inputs, step="1d").same
