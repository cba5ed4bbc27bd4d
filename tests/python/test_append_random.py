"""Random sequences of appends, and random kills, held to one `concat`. `CHUNKSCAN_CASES=n` runs n times as many."""

import os
import random
import shutil

import numpy as np
import pytest
import xarray as xr

import chunkscan
from buckets import contents
from cubes import DIMS, blank, days, save
from stores import assert_same_bits, read, read_dataset

pytestmark = pytest.mark.filterwarnings("ignore")

CASES = int(os.environ.get("CHUNKSCAN_CASES", "1"))
KILLS_FOR_EACH_SEED = 5
ARRAYS = ["sst", "wind", "time"]


def random_cube(path, dataset, chance):
    """In any chunks, shards and version, with time on any axis."""
    order = chance.sample(DIMS, 3)
    longest = dict(dataset.sizes) | {"time": 7}
    chunks = [chance.randint(1, longest[name]) for name in order]
    version = chance.choice([2, 3, 3])
    layout = {"chunks": chunks}
    if version == 3 and chance.random() < 0.5:
        layout["shards"] = [edge * chance.randint(1, 3) for edge in chunks]
    dataset = dataset.transpose(*order)
    encoding = {"sst": layout, "wind": {"chunks": (3, 3)}, "time": {"chunks": (chance.randint(1, 9),)}}
    dataset.to_zarr(path, encoding=encoding, zarr_format=version, consolidated=True)
    return order


def random_delivery(chance, last_day, night):
    """The datasets of one night: new days with gaps, some of them blank, and days that came before."""
    candidates = range(max(1, last_day - 3), last_day + 8)
    numbers = sorted(chance.sample(candidates, chance.randint(1, 6)))
    datasets = []
    while numbers:
        count = chance.randint(1, 3)
        dataset = days(*numbers[:count], plus=night / 8)
        if chance.random() < 0.2:
            dataset = blank(dataset, numbers[0])
        datasets.append(dataset)
        numbers = numbers[count:]
    chance.shuffle(datasets)
    return datasets


def in_hours(dataset):
    return dataset.assign_coords(time=("time", (dataset.time.values - 1) * 24, {"units": "hours since 2020-01-01"}))


@pytest.mark.parametrize("seed", range(12 * CASES))
def test_a_sequence_of_appends_is_one_concat(tmp_path, seed):
    chance = random.Random(seed)
    first, cube = tmp_path / "first.zarr", tmp_path / "cube.zarr"
    last_day = chance.randint(1, 9)
    order = random_cube(first, days(*range(1, last_day + 1)), chance)
    shutil.copytree(first, cube)
    options = {"step": "1d", "overlap": chance.choice(["first", "last"])}
    backend = "gpu" if seed % 4 == 3 else "cpu"

    # A blank step is filled by the first data that comes, so under "first" the concat is given only days with data.
    inputs, with_data = [first], set(range(1, last_day + 1))
    for night in range(1, chance.randint(3, 6)):
        datasets = random_delivery(chance, last_day, night)
        delivered = {int(day) for dataset in datasets for day in dataset.time}
        valid = {int(day) for dataset in datasets for day in dataset.dropna("time", how="all").time}
        if options["overlap"] == "first":
            taken = [dataset.dropna("time", how="all") for dataset in datasets]
            late = {day for day in valid - with_data if day <= last_day}
        else:
            taken, late = datasets, set()
        taken = [dataset.transpose(*order) for dataset in taken if dataset.sizes["time"]]
        inputs += [save(tmp_path / f"taken-{night}", *taken)] if taken else []

        datasets = [in_hours(dataset) if chance.random() < 0.3 else dataset for dataset in datasets]
        pattern = save(tmp_path / f"night-{night}", *(dataset.transpose(*order) for dataset in datasets))
        report = chunkscan.append(cube, pattern, backend=backend, **options)
        assert (report.appended, report.filled) == (max(0, max(delivered) - last_day), len(late))
        assert report.filled + report.kept + report.replaced == sum(day <= last_day for day in delivered)
        last_day, with_data = max(last_day, *delivered), with_data | valid
    if options["overlap"] == "first":
        inputs.append(save(tmp_path / "end", blank(days(last_day), last_day).transpose(*order)))

    whole = tmp_path / "whole.zarr"
    chunkscan.concat(inputs, whole, merge=True, **options)
    assert read(cube / "time").tolist() == list(range(1, last_day + 1))
    for name in ARRAYS:
        assert_same_bits(read(cube / name), read(whole / name))
    xr.testing.assert_equal(read_dataset(cube, consolidated=True), read_dataset(whole))


def assert_shows_the_start_of(cube, whole, old_length):
    lengths = []
    for name in ARRAYS:
        cells = read(cube / name)
        axis = whole[name].dims.index("time")
        lengths.append(cells.shape[axis])
        np.testing.assert_array_equal(cells, whole[name].isel(time=slice(lengths[-1])), strict=True)
    assert set(lengths) <= {old_length, whole.sizes["time"]}
    assert lengths[-1] == min(lengths)


@pytest.mark.parametrize("seed", range(2 * CASES))
def test_kills_at_any_moment_lose_nothing(cli, stops, tmp_path, seed):
    """Each run goes on from what the last one left, until one is finished. Then the cube is made afresh."""
    chance = random.Random(seed)
    first, finished, cube = tmp_path / "first.zarr", tmp_path / "finished.zarr", tmp_path / "cube.zarr"
    old_length = chance.randint(1, 9)
    order = random_cube(first, days(*range(1, old_length + 1)), chance)
    whole = days(*range(1, old_length + 13)).transpose(*order)
    pattern = save(tmp_path / "days", whole.isel(time=slice(old_length, None)))
    shutil.copytree(first, finished)
    cli("append", finished, pattern)
    # Beside the files that differ, a run changes its record and its lock.
    changes = len(contents(finished).items() - contents(first).items()) + 3

    shutil.copytree(first, cube)
    kills = 0
    while kills < KILLS_FOR_EACH_SEED:
        if stops.kill(chance.randint(1, changes), "append", cube, pattern):
            kills += 1
            assert_shows_the_start_of(cube, whole, old_length)
        else:
            assert_same_objects(cube, finished)
            shutil.rmtree(cube)
            shutil.copytree(first, cube)
    cli("append", cube, pattern)
    assert_same_objects(cube, finished)


def assert_same_objects(cube, finished):
    visible = {key: data for key, data in contents(cube).items() if ".chunkscan-tmp-" not in key}
    assert visible == contents(finished)
