"""Random sequences of appends, and random kills, held to one `concat`. `CHUNKSCAN_CASES=n` runs n times as many."""

import os
import random
import shutil
import signal
import subprocess
import time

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

    # A step that the cube has is kept even where it is blank, so the concat is given the blank too.
    inputs = [first]
    for night in range(1, chance.randint(3, 6)):
        datasets = random_delivery(chance, last_day, night)
        delivered = {int(day) for dataset in datasets for day in dataset.time}
        skipped = [day for day in range(last_day + 1, max(delivered)) if day not in delivered]
        datasets = [in_hours(dataset) if chance.random() < 0.3 else dataset for dataset in datasets]
        inputs.append(save(tmp_path / f"night-{night}", *(dataset.transpose(*order) for dataset in datasets)))
        report = chunkscan.append(cube, inputs[-1], backend=backend, **options)
        assert report.appended == max(0, max(delivered) - last_day)
        assert report.kept + report.replaced == sum(day <= last_day for day in delivered)
        last_day = max(last_day, *delivered)
        if skipped:
            inputs.append(save(tmp_path / f"gaps-{night}", blank(days(*skipped), *skipped).transpose(*order)))

    whole = tmp_path / "whole.zarr"
    chunkscan.concat(inputs, whole, merge=True, **options)
    assert read(cube / "time").tolist() == list(range(1, last_day + 1))
    for name in ARRAYS:
        assert_same_bits(read(cube / name), read(whole / name))
    xr.testing.assert_equal(read_dataset(cube, consolidated=True), read_dataset(whole))


def is_killed(command, seconds):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
        time.sleep(seconds)
        process.kill()
    assert process.returncode in (0, -signal.SIGKILL)
    return process.returncode != 0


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
def test_kills_at_any_moment_lose_nothing(cli, tmp_path, seed):
    """Each run goes on from what the last one left, until one is finished. Then the cube is made afresh."""
    chance = random.Random(seed)
    first, finished, cube = tmp_path / "first.zarr", tmp_path / "finished.zarr", tmp_path / "cube.zarr"
    old_length = chance.randint(1, 9)
    order = random_cube(first, days(*range(1, old_length + 1)), chance)
    whole = days(*range(1, old_length + 13)).transpose(*order)
    pattern = save(tmp_path / "days", whole.isel(time=slice(old_length, None)))
    shutil.copytree(first, finished)
    start = time.perf_counter()
    cli("append", finished, pattern)
    # Only to spread the kills over the whole run.
    span = time.perf_counter() - start

    shutil.copytree(first, cube)
    kills = 0
    while kills < KILLS_FOR_EACH_SEED:
        if is_killed([cli.path, "append", cube, pattern], chance.uniform(0, span)):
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
