"""Small cubes that grow by days, and the files of those days."""

import numpy as np
import xarray as xr
from zarr.codecs import ShardingCodec

from stores import NAN, read_dataset, written_once

DIMS = ("time", "y", "x")
CHUNKS = (3, 4, 3)
LAYOUTS = {
    "v2": {"chunks": CHUNKS},
    "v3": {"chunks": CHUNKS},
    "shards": {"chunks": (1, 2, 3), "shards": CHUNKS},
    "shards-index-first": {
        "chunks": CHUNKS,
        "serializer": ShardingCodec(chunk_shape=(1, 2, 3), index_location="start"),
        "compressors": None,
    },
}


def days(*numbers, plus=0):
    """These days of 2020, as they are stored. Each cell tells its day."""
    times = np.array(numbers, "f8")
    sst = (100 * times[:, None, None] + np.arange(24).reshape(4, 6) + plus).astype("f4")
    sst[:, 0, 0] = NAN
    coordinates = {"time": ("time", times, {"units": "days since 2019-12-31"}), "y": [50.0, 51, 52, 53]}
    return xr.Dataset({"sst": (DIMS, sst, {"units": "K"}), "wind": (DIMS[:2], -sst[:, :, 1])}, coordinates)


def blank(dataset, *numbers):
    """With nothing but NaN on these days."""
    return dataset.where(~dataset.time.isin(numbers))


def write_cube(store, dataset, layout="v3", **options):
    encoding = {"sst": LAYOUTS[layout], "wind": {"chunks": (2, 4)}, "time": {"chunks": (5,)}}
    encoding = {name: each for name, each in encoding.items() if name in dataset.variables}
    options = {"zarr_format": 2 if layout == "v2" else 3, "consolidated": True} | options
    dataset.to_zarr(store, encoding=encoding, **options)
    return store


@written_once
def first_days(path, count, layout="v3"):
    write_cube(path, days(*range(1, count + 1)), layout)


def save(folder, *datasets):
    """As netCDF-4. Gives their pattern."""
    folder.mkdir(exist_ok=True)
    for number, dataset in enumerate(datasets):
        dataset.to_netcdf(folder / f"{number:03}.nc", engine="netcdf4")
    return folder / "*.nc"


def steps(report):
    return tuple(report[name] for name in ["appended", "filled", "kept", "replaced", "length"])


def assert_holds(cube, stored, views=(True, False)):
    """Both with the consolidated metadata and without."""
    for consolidated in views:
        xr.testing.assert_equal(read_dataset(cube, consolidated=consolidated), xr.decode_cf(stored))
