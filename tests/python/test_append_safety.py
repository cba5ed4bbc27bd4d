"""Whatever stops an `append`, the old cells read as before, and the same command finishes the job."""

import itertools
import json
import os
import shutil
import signal

import numpy as np
import pytest
import xarray as xr

import servers
from buckets import contents
from cubes import DIMS, assert_holds, blank, days, first_days, save, steps, write_cube
from processes import fill_the_disk, interrupt
from stores import TEMPORARY, assert_same_bits, edit_metadata, metadata, read, read_dataset, snapshot

pytestmark = pytest.mark.filterwarnings("ignore")

OLD = 4
RECORD = ".chunkscan-append"


@pytest.fixture
def cube(tmp_path):
    return first_days(tmp_path / "cube.zarr", OLD)


@pytest.fixture
def inputs(tmp_path):
    return lambda *datasets: save(tmp_path / "days", *datasets)


def assert_is_old_or_new(cube, whole):
    """Each array by itself, and all of them through the consolidated metadata. None shows a wrong cell."""
    lengths = {}
    for name in ["sst", "wind", "time"]:
        cells = read(cube / name)
        lengths[name] = len(cells)
        np.testing.assert_array_equal(cells, whole[name][: len(cells)], strict=True)
    assert set(lengths.values()) <= {OLD, whole.sizes["time"]}
    seen = read_dataset(cube, consolidated=True)
    assert OLD <= seen.sizes["time"] <= lengths["time"] == min(lengths.values())
    xr.testing.assert_equal(seen, xr.decode_cf(whole.isel(time=slice(seen.sizes["time"]))))


def visible(cube):
    return {key: data for key, data in contents(cube).items() if ".chunkscan-tmp-" not in key}


@pytest.mark.parametrize("layout", ["v2", "shards"])
def test_each_write_to_a_bucket_fails_in_turn(bucket, tmp_path, inputs, layout):
    original, pattern = first_days(tmp_path / "cube.zarr", OLD, layout), inputs(days(5, 6, 7))
    whole, finished = days(*range(1, 8)), bucket.add(original, "whole.zarr")
    bucket.run("append", bucket.url("whole.zarr"), pattern)
    assert_holds(finished, whole)
    *puts, removal = bucket.changes()
    assert RECORD.encode() in removal.body
    keys = [request.path.split("whole.zarr/")[1] for request in puts]
    array, summary = (".zarray", ".zmetadata") if layout == "v2" else ("zarr.json", "zarr.json")
    lengths = [key for key in keys if key.endswith("/" + array)]
    assert (len(lengths), lengths[-1], keys[-1]) == (3, f"time/{array}", summary)
    assert keys[keys.index(lengths[0]) - 1] == RECORD
    assert all(key.endswith((array, summary, ".zattrs")) for key in keys[keys.index(lengths[0]) :])

    for number, key in enumerate(keys):
        name = f"{number}.zarr"
        cube = bucket.add(original, name)

        def is_that_write(request, path=f"/{name}/{key}"):
            return request.method == "PUT" and request.path.endswith(path)

        bucket.proxy.inject(servers.answer(403), is_that_write, times=1)
        bucket.run("append", bucket.url(name), pattern, status=1)
        assert_is_old_or_new(cube, whole)
        bucket.run("append", bucket.url(name), pattern)
        assert contents(cube) == contents(finished), key


@pytest.mark.parametrize("layout", ["v2", "shards"])
def test_a_kill_at_each_write_in_turn(cli, stops, tmp_path, inputs, layout):
    whole, pattern = days(*range(1, 8)), inputs(days(5, 6, 7))
    finished = first_days(tmp_path / "whole.zarr", OLD, layout)
    cli("append", finished, pattern)
    for change in itertools.count(1):
        cube = first_days(tmp_path / f"{change}.zarr", OLD, layout)
        if not stops.kill(change, "append", cube, pattern):
            break
        assert_is_old_or_new(cube, whole)
        cli("append", cube, pattern)
        assert visible(cube) == contents(finished), change
        cli("prune", cube)
        assert not any(cube.rglob(TEMPORARY))
    assert change > 10


def test_a_reader_never_sees_a_wrong_cell(cli, cube, inputs):
    whole, looks = days(*range(1, 41)), []
    pattern, enough = inputs(whole.isel(time=slice(OLD, None))), len(contents(cube)) + 20

    def look():
        state = visible(cube)
        if state not in looks:
            looks.append(state)
            assert_is_old_or_new(cube, whole)
        return len(state) >= enough

    assert interrupt(cli, ["append", cube, pattern], look, signal.SIGCONT) == 0
    assert_holds(cube, whole)


def test_a_full_disk(cli, tmp_path, inputs):
    whole = days(*range(1, 7)).assign(sst=(DIMS, np.random.default_rng(0).random((6, 4, 2000), "f4")))
    cube, pattern = tmp_path / "cube.zarr", inputs(whole.isel(time=slice(OLD, None)))
    whole.isel(time=slice(OLD)).to_zarr(cube, encoding={"sst": {"chunks": (3, 4, 2000)}})
    assert "sst" in cli("append", cube, pattern, status=1, preexec_fn=fill_the_disk).stderr
    assert_holds(cube, whole.isel(time=slice(OLD)))
    assert not any(cube.rglob(TEMPORARY))
    cli("append", cube, pattern)
    assert_holds(cube, whole)


@pytest.mark.parametrize("layout", ["v2", "shards"])
@pytest.mark.parametrize("longer", [[], ["sst"], ["sst", "wind"]])
def test_what_a_killed_run_left_beyond_the_end_never_shows(cli, tmp_path, inputs, layout, longer):
    """It had written twelve days, its record, and the lengths of some arrays. The next runs bring other days."""
    cube, old = first_days(tmp_path / "cube.zarr", 12, layout), first_days(tmp_path / "old.zarr", OLD, layout)
    shutil.copy(old / (".zmetadata" if layout == "v2" else "zarr.json"), cube)
    for name in {"sst", "wind", "time"} - set(longer):
        edit_metadata(cube / name, shape=metadata(old / name)["shape"])
    begun = {"axis": 0, "old_length": OLD, "new_length": 12, "filling": {}}
    (cube / RECORD).write_text(json.dumps(dict.fromkeys(["sst", "wind", "time"], begun)))
    assert steps(cli.json("append", cube, inputs(days(6)), "--step", "1d")) == (2, 0, 0, 0, 6)
    assert_holds(cube, blank(days(*range(1, 7)), 5))
    cli("append", cube, inputs(blank(days(11), 11)), "--step", "1d")
    assert_holds(cube, blank(days(*range(1, 12)), 5, 7, 8, 9, 10, 11))


def test_leftovers_in_a_bucket_never_show(bucket, tmp_path, inputs):
    cube = bucket.add(first_days(tmp_path / "long.zarr", 12))
    shutil.copytree(first_days(tmp_path / "old.zarr", OLD), cube, dirs_exist_ok=True)
    bucket.run("append", bucket.url(), inputs(days(12)), "--step", "1d")
    assert_holds(cube, blank(days(*range(1, 13)), *range(5, 12)))


def test_an_array_that_is_shorter_than_the_coordinate_is_refused(cli, cube, inputs):
    edit_metadata(cube / "wind", shape=[3, 4])
    before = snapshot(cube)
    assert "wind" in cli("append", cube, inputs(days(5)), status=1).stderr
    assert snapshot(cube) == before


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_stale_consolidated_metadata_alone_is_mended(cli, tmp_path, inputs, layout):
    cube, old = first_days(tmp_path / "cube.zarr", 5, layout), first_days(tmp_path / "old.zarr", OLD, layout)
    summary = ".zmetadata" if layout == "v2" else "zarr.json"
    shutil.copy(old / summary, cube)
    before = contents(cube)
    assert steps(cli.json("append", cube, inputs(days(5)))) == (0, 0, 1, 0, 5)
    assert [key for key, data in contents(cube).items() if data != before.get(key)] == [summary]
    assert_holds(cube, days(1, 2, 3, 4, 5))


def test_consolidated_metadata_is_not_added(cli, tmp_path, inputs):
    cube = write_cube(tmp_path / "cube.zarr", days(1, 2), "v2", consolidated=False)
    cli("append", cube, inputs(days(3)))
    assert not (cube / ".zmetadata").exists()
    assert_holds(cube, days(1, 2, 3), [False])


@pytest.mark.parametrize("key", ["sst", "sst/c", "sst/c/1/0/0", "sst/zarr.json", "time/c/0", "zarr.json"])
def test_nothing_is_written_through_a_link(cli, cube, tmp_path, inputs, key):
    (cube / key).symlink_to((cube / key).rename(tmp_path / "elsewhere"))
    pattern = inputs(days(5))
    before = snapshot(tmp_path)
    assert "symbolic link" in cli("append", cube, pattern, status=1).stderr
    assert snapshot(tmp_path) == before


def test_a_chunk_that_a_link_points_at_is_not_rewritten(cli, cube, inputs):
    (cube / "sst/c/0/0/0").unlink()
    (cube / "sst/c/0/0/0").symlink_to(cube / "sst/c/1/0/0")
    before = snapshot(cube)
    assert "symbolic link" in cli("append", cube, inputs(days(5)), status=1).stderr
    assert snapshot(cube) == before


def test_a_link_to_the_cube_and_a_hard_linked_copy_are_fine(cli, cube, tmp_path, inputs):
    copy = shutil.copytree(cube, tmp_path / "copy.zarr", copy_function=os.link)
    (tmp_path / "latest.zarr").symlink_to(cube)
    before = snapshot(copy)
    cli("append", tmp_path / "latest.zarr", inputs(days(5)))
    assert_same_bits(read(cube / "sst"), days(1, 2, 3, 4, 5).sst)
    assert snapshot(copy) == before
