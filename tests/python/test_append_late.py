"""`append` takes data that comes late, refuses a wrong date, and leaves a session as it was if it fails."""

import itertools
import shutil
from datetime import timedelta

import icechunk
import numpy as np
import pytest
import xarray as xr
from zarr.core.buffer import default_buffer_prototype
from zarr.core.sync import sync
from zarr.storage import MemoryStore

import chunkscan
import servers
from buckets import contents
from cubes import DIMS, assert_holds, blank, days, first_days, save, steps, write_cube
from stores import read, snapshot

pytestmark = pytest.mark.filterwarnings("ignore")

WEEK = range(1, 8)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "cube.zarr"


@pytest.fixture
def inputs(tmp_path):
    return lambda *datasets: save(tmp_path / "days", *datasets)


# Late data


@pytest.mark.parametrize("layout", ["v2", "v3", "shards"])
def test_late_days_are_filled_and_the_others_kept(cli, path, inputs, layout, backend):
    cube = write_cube(path, blank(days(*WEEK), 2, 4, 5, 6), layout)
    pattern = inputs(days(1, plus=50), days(2), days(3, plus=50), days(5), blank(days(6), 6), days(8))
    before = snapshot(cube)
    dry = cli.json("append", cube, pattern, "--dry-run")
    assert snapshot(cube) == before
    report = cli.json("append", cube, pattern, "--backend", backend)
    assert steps(report) == steps(dry) == (1, 2, 3, 0, 8)
    assert_holds(cube, blank(days(*range(1, 9)), 4, 6))
    again = cli.json("append", cube, pattern)
    assert (steps(again), again["work"]["bytes_written"]) == ((0, 0, 6, 0, 8), 0)


def test_a_step_with_one_valid_cell_is_kept_whole(cli, path, inputs):
    old = blank(days(1, 2), 2).copy(deep=True)
    old.sst[1, 3, 5], old.wind[1, 0] = 1, 2
    assert steps(cli.json("append", write_cube(path, old), inputs(days(2)))) == (0, 0, 1, 0, 2)
    assert_holds(path, old)


def test_a_late_variable_is_filled_beside_one_that_is_kept(path, inputs):
    cube = first_days(path, 4)
    chunkscan.append(cube, inputs(days(5).drop_vars("wind")))
    report = chunkscan.append(cube, inputs(days(5).assign(sst=days(5, plus=50).sst)))
    assert (report.filled, report.kept) == (1, 0)
    assert_holds(cube, days(1, 2, 3, 4, 5))


@pytest.mark.parametrize("layout", ["v2", "v3"])
def test_a_step_of_nothing_but_the_marker_is_late_too(cli, path, inputs, layout):
    def rain(numbers, cells):
        return days(*numbers).assign(rain=(DIMS[:2], np.int16(cells), {"_FillValue": np.int16(-9)}))

    cube = write_cube(path, rain([1, 2], [[0] * 4, [-9] * 4]), layout)
    assert cli.json("append", cube, inputs(rain([1, 2], [[7] * 4, [0, -9, 0, 0]])))["filled"] == 1
    assert read(cube / "rain").tolist() == [[0] * 4, [0, -9, 0, 0]]


@pytest.mark.parametrize("layout", ["v2", "v3"])
@pytest.mark.parametrize("dtype", [object, "U4"])
def test_late_text_is_filled(cli, path, tmp_path, layout, dtype):
    def labelled(store, *labels):
        return write_cube(store, days(1, 2, 3).assign(label=("time", np.array(labels, dtype))), layout)

    cube = labelled(path, "one", "", "")
    assert steps(cli.json("append", cube, labelled(tmp_path / "new.zarr", "uno", "två", ""))) == (0, 1, 2, 0, 3)
    assert list(read(cube / "label")) == ["one", "två", ""]


def test_a_damaged_step_of_the_cube_is_not_taken_for_a_blank_one(cli, path, inputs):
    cube = first_days(path, 4)
    for chunk in cube.glob("sst/c/1/*/*"):
        chunk.write_bytes(b"damaged")
    pattern, before = inputs(days(4, plus=50)), snapshot(cube)
    assert "sst" in cli("append", cube, pattern, status=1).stderr
    assert snapshot(cube) == before


def test_a_python_store_takes_late_days(inputs):
    cube = write_cube(MemoryStore(), blank(days(*WEEK), 2), "shards")
    assert chunkscan.append(cube, inputs(days(2))).filled == 1
    assert_holds(cube, days(*WEEK))


@pytest.mark.parametrize("layout", ["v2", "shards"])
def test_a_fill_that_is_killed_at_any_write_is_finished_by_the_next_run(cli, stops, tmp_path, inputs, layout):
    """In v2 a day lies in two chunks, so a kill between them leaves it with some valid cells."""
    original = write_cube(tmp_path / "original.zarr", blank(days(*WEEK), 2, 5), layout)
    pattern, finished = inputs(days(1, plus=50), days(2), days(5)), shutil.copytree(original, tmp_path / "whole.zarr")
    cli("append", finished, pattern)
    assert_holds(finished, days(*WEEK))
    for change in itertools.count(1):
        cube = shutil.copytree(original, tmp_path / f"{change}.zarr")
        if not stops.kill(change, "append", cube, pattern):
            break
        cli("append", cube, pattern)
        assert {key: data for key, data in contents(cube).items() if "-tmp-" not in key} == contents(finished), change
    assert change > 4


def test_a_half_filled_day_is_finished_after_other_nights(bucket, tmp_path):
    cube = write_cube(bucket.folder / "in.zarr", blank(days(*WEEK), 2))
    late = save(tmp_path / "late", days(2))
    bucket.proxy.inject(servers.answer(403), lambda sent: sent.method == "PUT" and "sst/c/0/0/1" in sent.path, times=1)
    bucket.run("append", bucket.url(), late, "--concurrency", "1", "--threads", "1", status=1)
    assert 0 < np.isfinite(read(cube / "sst")[1]).sum() < 23
    bucket.run("append", bucket.url(), save(tmp_path / "next", days(8)))
    bucket.run("prune", bucket.url())
    assert bucket.json("append", bucket.url(), late)["filled"] == 1
    assert_holds(cube, days(*range(1, 9)))
    assert not list(cube.glob(".chunkscan-*"))


def test_a_day_that_another_program_wrote_after_a_killed_fill_is_kept(cli, stops, path, inputs):
    """The kill comes just after the record, before any cell."""
    cube, pattern = write_cube(path, blank(days(*WEEK), 2)), inputs(days(2))
    assert stops.kill(2, "append", cube, pattern)
    assert_holds(cube, blank(days(*WEEK), 2))
    fixed = days(2, plus=50)
    fixed.drop_vars(["time", "y"]).to_zarr(cube, region={"time": slice(1, 2)})
    cli("append", cube, pattern, status=(0, 1))
    assert_holds(cube, xr.concat([days(1), fixed, days(3, 4, 5, 6, 7)], "time"))


def test_a_record_that_is_damaged_is_refused(cli, path, inputs):
    (first_days(path, 4) / ".chunkscan-append").write_text("{")
    assert ".chunkscan-append" in cli("append", path, inputs(days(5)), status=1).stderr
    assert_holds(path, days(1, 2, 3, 4))


# Wrong dates


@pytest.mark.parametrize("grid", [[], ["--step", "1d"]], ids=["free", "grid"])
def test_a_step_over_100_usual_distances_away_needs_max_gap(cli, path, inputs, grid):
    cube, pattern = first_days(path, 4), inputs(days(5), days(106))
    before = snapshot(cube)
    for flags in [[], ["--dry-run"], ["--max-gap", "100d"]]:
        message = cli("append", cube, pattern, *grid, *flags, status=1).stderr
        assert [word for word in ["001.nc", "2020-04-15", "--max-gap 101d"] if word not in message] == [], message
    assert snapshot(cube) == before
    assert cli.json("append", cube, pattern, *grid, "--max-gap", "101d")["length"] == (106 if grid else 6)


def test_each_step_may_lie_100_usual_distances_past_the_one_before(cli, path, inputs):
    assert cli.json("append", first_days(path, 4), inputs(days(104), days(204)))["length"] == 6


def test_max_gap_may_be_stricter_than_the_default(cli, path, inputs):
    assert "--max-gap 3d" in cli("append", first_days(path, 4), inputs(days(7)), "--max-gap", "2d", status=1).stderr


def test_a_cube_of_one_step_takes_its_distance_from_the_grid_or_the_inputs(cli, path, inputs):
    cube = first_days(path, 1)
    assert "--max-gap" in cli("append", cube, inputs(days(400)), "--step", "1d", status=1).stderr
    assert "--max-gap" in cli("append", cube, inputs(days(2, 3, 4), days(400)), status=1).stderr


@pytest.mark.parametrize("max_gap", ["400d", timedelta(days=400)])
def test_max_gap_in_python(path, inputs, max_gap):
    cube, pattern = first_days(path, 4), inputs(days(370))
    with pytest.raises(ValueError, match="max_gap="):
        chunkscan.append(cube, pattern, step="1d")
    assert chunkscan.append(cube, pattern, step="1d", max_gap=max_gap).length == 370


# Sessions


@pytest.fixture
def session():
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    first = repository.writable_session("main")
    write_cube(first.store, blank(days(1, 2, 3, 4), 2), consolidated=False)
    first.commit("three of four days")
    return repository.writable_session("main")


def objects_of(store):
    async def gather():
        return {key: (await store.get(key, default_buffer_prototype())).to_bytes() async for key in store.list()}

    return sync(gather())


def test_a_damaged_input_leaves_a_session_untouched(session, tmp_path):
    new = write_cube(tmp_path / "new.zarr", days(2, 5, 6))
    chunk = new / "wind/c/1/0"
    whole = chunk.read_bytes()
    chunk.write_bytes(whole[:-3])
    with pytest.raises(chunkscan.DamageError):
        chunkscan.append(session.store, new)
    assert not session.has_uncommitted_changes
    chunk.write_bytes(whole)
    assert steps(chunkscan.append(session.store, new).to_dict()) == (2, 1, 0, 0, 6)
    assert_holds(session.store, days(*range(1, 7)), [False])


@pytest.mark.parametrize("key", ["sst/zarr.json", "time/zarr.json", "sst/c/0/0/1", "sst/c/2/0/0", "time/c/1"])
def test_a_failed_write_leaves_a_session_as_it_was(session, inputs, monkeypatch, key):
    store, pattern, failures = session.store, inputs(days(2, 5, 6, 7)), [OSError("no room")]
    before, real_set = objects_of(store), icechunk.IcechunkStore.set

    async def failing_set(self, name, value):
        if name == key and failures:
            raise failures.pop()
        await real_set(self, name, value)

    monkeypatch.setattr(icechunk.IcechunkStore, "set", failing_set)
    with pytest.raises(OSError, match="no room"):
        chunkscan.append(store, pattern)
    after = objects_of(store)
    assert after.keys() == before.keys()
    assert all(after[name] == before[name] for name in before if "/c/" in name)
    assert_holds(store, blank(days(1, 2, 3, 4), 2), [False])
    assert steps(chunkscan.append(store, pattern).to_dict()) == (3, 1, 0, 0, 7)
    assert_holds(store, days(*WEEK), [False])
