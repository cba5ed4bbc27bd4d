"""Merged joins of random files, held to xarray's. `CHUNKSCAN_CASES=n` runs n times as many."""

import os
from dataclasses import dataclass

import numpy as np
import pytest
import xarray as xr

import chunkscan
from stores import NAN, assert_same_bits, read_dataset

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

SEEDS = range(4 * int(os.environ.get("CHUNKSCAN_CASES", "1")))
KINDS = ["netcdf4", "netcdf3", "v2", "v3", "sharded"]
DIMENSIONS = {"sst": ("time", "y", "x"), "ice": ("y", "time"), "rain": ("time", "x")}
SIZES = {"y": 5, "x": 7}
DAYS = 14
DAY = np.timedelta64(1, "D")


@dataclass
class Case:
    """The inputs in the order of their names, the keywords that join them, and what that must give."""

    paths: list
    options: dict
    expected: xr.Dataset


def stored_array(random, name, steps, packs):
    """`rain` is packed, in each file's own way if `packs`."""
    shape = [steps if dimension == "time" else SIZES[dimension] for dimension in DIMENSIONS[name]]
    cells = random.integers(1, 999, shape)
    missing = random.random(shape) < random.choice([0, 0.3, 0.9])
    np.moveaxis(missing, DIMENSIONS[name].index("time"), 0)[random.random(steps) < 0.2] = True
    if name != "rain":
        return DIMENSIONS[name], np.where(missing, NAN, cells / 8).astype("f4" if name == "sst" else "f8")
    scale, offset, marker = (random.random(), random.normal(), -random.integers(1, 9)) if packs else (0.5, 3.0, -9)
    attributes = {"scale_factor": scale, "add_offset": offset, "_FillValue": np.int16(marker)}
    return DIMENSIONS[name], np.where(missing, marker, cells).astype("i2"), attributes


def stored_times(random, days):
    reference = int(random.integers(0, 5))
    unit, in_a_day = [("days", 1), ("hours", 24)][random.integers(2)]
    return "time", (days - reference) * float(in_a_day), {"units": f"{unit} since 2020-02-{20 + reference}"}


def save(random, dataset, path, kind):
    encoding = {}
    for name, array in dataset.items():
        chunks = tuple(int(random.integers(1, length + 1)) for length in array.shape)
        encoding[name] = {
            "netcdf4": {"chunksizes": chunks, "zlib": bool(random.integers(2))},
            "netcdf3": {},
            "sharded": {"chunks": chunks, "shards": tuple(2 * edge for edge in chunks)},
        }.get(kind, {"chunks": chunks})
    if kind.startswith("netcdf"):
        file_format = "NETCDF4" if kind == "netcdf4" else "NETCDF3_64BIT"
        unlimited = ["time"] if "ice" not in dataset and random.integers(2) else []
        dataset.to_netcdf(path, format=file_format, engine="netcdf4", encoding=encoding, unlimited_dims=unlimited)
    else:
        dense = bool(random.integers(2))
        dataset.to_zarr(path, zarr_format=2 if kind == "v2" else 3, encoding=encoding, write_empty_chunks=dense)


def merged_by_xarray(datasets, options):
    """A step goes to one input as a whole, also where that has only missing cells."""
    decoded = [xr.decode_cf(dataset) for dataset in datasets]
    arrays = []
    for name in sorted({name for dataset in decoded for name in dataset}):
        steps = xr.concat([dataset[name] for dataset in decoded if name in dataset], "time", join="exact")
        arrays.append(steps.drop_duplicates("time", keep=options.get("overlap", "first")))
    merged = xr.merge(arrays, join="outer", compat="equals").sortby("time")
    if "step" in options:
        merged = merged.reindex(time=np.arange(merged.time.values[0], merged.time.values[-1] + DAY, DAY))
    if "unpack" in options and "rain" in merged:
        merged["rain"] = merged.rain.astype(options["unpack"])
    return merged


def random_case(folder, seed, kind):
    random = np.random.default_rng([seed, [*KINDS, "mixed"].index(kind)])
    choices = {"overlap": [None, "first", "last"], "step": [None, "1d"], "unpack": [None, "float32", "float64"]}
    options = {name: values[random.integers(len(values))] for name, values in choices.items()}
    options = {name: value for name, value in options.items() if value}
    taken, datasets = set(), []
    for _ in range(random.integers(2, 6)):
        names = [str(name) for name in random.permutation(list(DIMENSIONS))[: random.integers(1, 4)]]
        free = [day for day in range(DAYS) if "overlap" in options or not any((it, day) in taken for it in names)]
        if not free:
            continue
        days = random.permutation(free)[: random.integers(1, 6)]
        days = np.sort(days) if random.integers(3) else days
        taken |= {(name, day) for name in names for day in days}
        arrays = {name: stored_array(random, name, len(days), "unpack" in options) for name in names}
        datasets.append(xr.Dataset(arrays, {"time": stored_times(random, days), "y": np.arange(50.0, 55)}))
    paths = [folder / f"in-{number}" for number in range(len(datasets))]
    for dataset, path in zip(datasets, paths, strict=True):
        save(random, dataset, path, random.choice(KINDS) if kind == "mixed" else kind)
    return Case(paths, options, merged_by_xarray(datasets, options))


def assert_scans_as(report, expected):
    for name, cells in expected.items():
        array = report.arrays[name]
        assert (array.shape, array.valid) == (cells.shape, cells.count()), name
        steps = array.profile.to_xarray()
        others = [dimension for dimension in cells.dims if dimension != "time"]
        np.testing.assert_array_equal(steps.time, cells.time)
        np.testing.assert_array_equal(steps.valid, cells.count(others))
        np.testing.assert_array_equal(steps["min"], cells.min(others))
        np.testing.assert_array_equal(steps["max"], cells.max(others))


@pytest.mark.filterwarnings("ignore:All-NaN")
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("kind", [*KINDS, "mixed"])
def test_a_merge_is_xarrays_and_a_pattern_is_the_merge(tmp_path, kind, seed):
    case = random_case(tmp_path, seed, kind)
    pattern, cube, options = tmp_path / "in-*", tmp_path / "cube.zarr", case.options
    backend = "gpu" if seed % 3 == 2 else "cpu"
    chunks = {"time": 3, "y": 2} if seed % 2 else None

    chunkscan.concat(case.paths, cube, merge=True, chunks=chunks, verify=True, backend=backend, **options)
    xr.testing.assert_equal(read_dataset(cube), case.expected)
    assert chunkscan.diff(pattern, cube, backend=backend, **options).same
    assert chunkscan.verify(pattern, backend=backend, **options).errors == ()
    assert_scans_as(chunkscan.scan(pattern, by="time", stats=True, backend=backend, **options), case.expected)

    start = seed % case.expected.sizes["time"]
    part = {"time": slice(start, start + 4), "y": slice(1, 4)}
    for name, stored in read_dataset(cube, decode_cf=False).items():
        cells = chunkscan.read(case.paths, array=name, **options)
        assert_same_bits(cells, stored.astype(np.promote_types(stored.dtype, options.get("unpack", stored.dtype))))
    cut = tmp_path / "cut.zarr"
    chunkscan.rechunk(pattern, cut, isel=part, backend=backend, **options)
    xr.testing.assert_equal(read_dataset(cut), case.expected.isel(part))


@pytest.mark.parametrize("seed", SEEDS)
def test_the_order_of_inputs_changes_no_cell(tmp_path, seed):
    case = random_case(tmp_path, seed, "mixed")
    options = dict(case.options)
    if "overlap" in options:
        options["overlap"] = {"first": "last", "last": "first"}[options["overlap"]]
    chunkscan.rechunk(case.paths[::-1], tmp_path / "cube.zarr", **options)
    xr.testing.assert_equal(read_dataset(tmp_path / "cube.zarr"), case.expected)
