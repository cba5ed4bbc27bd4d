"""`append` in a hierarchy: each array grows with its own coordinate, and every group around it learns of that."""

import shutil

import pytest
import xarray as xr
import zarr

from stores import NAN, snapshot
from trees import assert_summary_is_true, assert_tree_holds, series, write_tree

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def cube(tmp_path):
    return tmp_path / "cube.zarr"


@pytest.fixture
def new(tmp_path):
    return tmp_path / "new.zarr"


def refusal(cli, cube, *arguments):
    before = snapshot(cube)
    message = cli("append", cube, *arguments, status=1).stderr
    assert snapshot(cube) == before
    return message


# Lengths


@pytest.mark.parametrize("day", [2, 3], ids=["old", "new"])
@pytest.mark.parametrize("name", ["normal", "climate/normal", "climate/of/1990/normal"])
def test_an_array_that_is_longer_than_its_coordinate_is_not_cut(cli, cube, new, name, day):
    write_tree(cube, series("", 1, 2) | {name: range(12)})
    assert f"{name}: it has 12 steps" in refusal(cli, cube, write_tree(new, series("", day)))


def test_the_advice_for_a_longer_array_works(cli, cube, new):
    climate = {"climate/normal": range(12), "climate/time": range(15, 360, 30)}
    write_tree(cube, series("", 1, 2) | climate)
    cli("append", cube, write_tree(new, series("", 3)))
    assert_tree_holds(cube, series("", 1, 2, 3) | climate)


def test_a_longer_array_is_taken_if_the_inputs_give_it_all_those_steps(cli, cube, tmp_path):
    write_tree(cube, {"time": [1, 2], "v": [10, 20, 30, 40]})
    assert "4 steps" in refusal(cli, cube, write_tree(tmp_path / "3.zarr", series("", 3)))
    cli("append", cube, tmp_path / "3.zarr", write_tree(tmp_path / "4.zarr", series("", 4)))
    assert_tree_holds(cube, series("", 1, 2, 3, 4))


def test_steps_that_the_inputs_give_only_to_other_arrays_do_not_count(cli, cube, new):
    write_tree(cube, series("", 1, 2) | {"w": [1, 2, 3]})
    assert "w: it has 3 steps" in refusal(cli, cube, write_tree(new, series("", 3)))


@pytest.mark.parametrize("version", [2, 3])
def test_an_array_grows_with_the_nearest_coordinate_above_it(cli, cube, new, version):
    def tree(daily, monthly):
        flags = {"daily/checks/deep/flag": daily, "monthly/checks/flag": monthly, "other/flag": [0]}
        return series("", 0) | series("daily", *daily) | series("monthly", *monthly) | flags

    write_tree(cube, tree(range(1, 8), [1, 32]), version, consolidated=True)
    cli("append", cube, write_tree(new, tree([8, 9], [61])))
    assert_tree_holds(cube, tree(range(1, 10), [1, 32, 61]))
    assert_summary_is_true(cube)


def test_an_array_that_the_inputs_lack_follows_its_own_coordinate(cli, cube, new):
    write_tree(cube, series("a", 1, 2) | series("b", 1, 2, 3, 4, 5) | {"a/checks/flag": [1, 2]})
    cli("append", cube, write_tree(new, series("a", 3)))
    assert_tree_holds(cube, series("a", 1, 2, 3) | series("b", 1, 2, 3, 4, 5) | {"a/checks/flag": [1, 2, NAN]})


def test_groups_without_a_coordinate_each_have_their_own_length(cli, cube, tmp_path):
    write_tree(cube, {"train/v": range(9), "train/w": range(9), "test/v": [1, 2]})
    both = write_tree(tmp_path / "both.zarr", {"train/v": [9, 10], "train/w": [9, 10], "test/v": [3]})
    cli("append", cube, both, "--dim", "time")
    assert_tree_holds(cube, {"train/v": range(11), "train/w": range(11), "test/v": [1, 2, 3]})
    cli("append", cube, write_tree(tmp_path / "one.zarr", {"test/v": [4]}), "--dim", "time")
    assert_tree_holds(cube, {"train/v": range(11), "train/w": range(11), "test/v": [1, 2, 3, 4]})


def test_arrays_of_one_group_that_disagree_without_a_coordinate_are_refused(cli, cube, new):
    write_tree(cube, {"v": range(5), "w": range(3)})
    assert "no coordinate" in refusal(cli, cube, write_tree(new, {"v": [5], "w": [3]}), "--dim", "time")


def test_a_group_does_not_outgrow_a_coordinate_outside_it(cli, cube, new):
    """The next append to the whole hierarchy would be refused, or would write over those steps."""
    write_tree(cube, series("", 1, 2) | {"checks/flag": [1, 2]})
    assert "time" in refusal(cli, cube / "checks", write_tree(new, {"flag": [3]}), "--dim", "time")


def test_an_array_alone_does_not_outgrow_the_coordinate_beside_it(cli, cube, new):
    write_tree(cube, series("", 1, 2))
    assert "time" in refusal(cli, cube / "v", write_tree(new, series("", 3)) / "v", "--dim", "time")


def test_the_record_of_a_killed_run_holds_for_every_way_into_the_hierarchy(cli, stops, cube, tmp_path):
    original = write_tree(tmp_path / "original.zarr", series("a", 1, 2) | series("b", 1, 2))

    def prepare():
        shutil.rmtree(cube, ignore_errors=True)
        shutil.copytree(original, cube)

    def is_longer():
        return zarr.open_array(cube / "a/v").shape == (5,)

    stops.kill_when(is_longer, prepare, "append", cube / "a", write_tree(tmp_path / "a.zarr", series("", 3, 4, 5)))
    cli("append", cube / "b", write_tree(tmp_path / "b.zarr", series("", 3)))
    cli("append", cube, write_tree(tmp_path / "both.zarr", series("a", 7) | series("b", 4)))
    assert_tree_holds(cube, series("a", 1, 2, 7) | series("b", 1, 2, 3, 4))
    assert not list(cube.rglob(".chunkscan-[al]*"))


def test_the_record_of_a_killed_run_ends_with_the_group_that_is_overwritten(cli, stops, cube, new, tmp_path):
    write_tree(cube, {"a/time": [1, 2], "a/v": [10, NAN]})
    assert stops.kill(2, "append", cube / "a", write_tree(new, series("", 2)))
    fixed = {"time": [1, 2], "v": [10, -1]}
    cli("rechunk", write_tree(tmp_path / "fixed.zarr", fixed), cube / "a", "--overwrite")
    cli("append", cube / "a", new)
    assert_tree_holds(cube / "a", fixed)


# Consolidated metadata


def write_nested(path, version):
    """With consolidated metadata at each of three levels."""
    write_tree(path, series("sea/daily", 1, 2) | series("land", 1), version)
    for group in ["sea/daily", "sea", ""]:
        zarr.consolidate_metadata(path / group)
    return [path / "sea/daily", path / "sea", path]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("start", ["sea/daily", "sea", ""])
def test_every_group_around_and_within_shows_the_new_steps(cli, cube, new, version, start):
    groups = write_nested(cube, version)
    cli("append", cube / start, write_tree(new, series("sea/daily".removeprefix(start).strip("/"), 3)))
    for group in groups:
        assert_summary_is_true(group)
    assert xr.open_zarr(cube, group="sea/daily", consolidated=True).v.values.tolist() == [10, 20, 30]


@pytest.mark.parametrize("version", [2, 3])
def test_every_group_around_shows_them_in_a_bucket(bucket, new, version):
    groups = write_nested(bucket.folder / "in.zarr", version)
    bucket.run("append", bucket.url("in.zarr/sea/daily"), write_tree(new, series("", 3)))
    assert_tree_holds(groups[0], series("", 1, 2, 3))
    for group in groups:
        assert_summary_is_true(group)


@pytest.mark.parametrize("version", [2, 3])
def test_every_group_around_shows_them_through_a_link(cli, cube, new, tmp_path, version):
    groups = write_nested(cube, version)
    (tmp_path / "latest").symlink_to(groups[0])
    cli("append", "latest", write_tree(new, series("", 3)), cwd=tmp_path)
    assert_tree_holds(groups[0], series("", 1, 2, 3))
    for group in groups:
        assert_summary_is_true(group)


@pytest.mark.parametrize("version", [2, 3])
def test_every_group_around_shows_what_an_overwrite_has_put_there(cli, cube, new, version):
    daily, *around = write_nested(cube, version)
    arrays = {"time": [5, 6, 7], "w": [1, 2, 3], "checks/flag": [0, 1, 0]}
    cli("rechunk", write_tree(new, arrays, version), daily, "--chunks", "time=2", "--overwrite")
    assert_tree_holds(daily, arrays)
    for group in around:
        assert_summary_is_true(group)


@pytest.mark.parametrize("version", [2, 3])
def test_the_group_around_shows_an_array_that_was_overwritten(cli, cube, new, version):
    daily, *around = write_nested(cube, version)
    cli("rechunk", write_tree(new, series("", 5, 6), version) / "v", daily / "v", "--chunks", "1", "--overwrite")
    for group in [daily, *around]:
        assert_summary_is_true(group)


def test_an_overwrite_in_a_bucket_is_refused_and_leaves_the_groups_around(bucket, new):
    write_nested(bucket.folder / "in.zarr", 3)
    bucket.run("rechunk", write_tree(new, series("", 5)), bucket.url("in.zarr/sea/daily"), "--overwrite", status=1)
    assert not bucket.changes()


# The cube among the inputs


@pytest.mark.parametrize("name", ["a.zarr", "z.zarr"])
def test_a_pattern_that_matches_the_cube_passes_over_it(cli, tmp_path, name):
    cube = write_tree(tmp_path / name, series("", 1, 2))
    write_tree(tmp_path / "fixed.zarr", {"time": [2, 3], "v": [-1, 30]})
    report = cli.json("append", cube, tmp_path / "*.zarr", "--overlap", "last")
    assert (report["appended"], report["replaced"]) == (1, 1)
    assert_tree_holds(cube, {"time": [1, 2, 3], "v": [10, -1, 30]})


def test_a_pattern_passes_over_the_cube_in_a_bucket(bucket):
    cube = write_tree(bucket.folder / "z.zarr", series("", 1, 2))
    write_tree(bucket.folder / "fixed.zarr", {"time": [2], "v": [-1]})
    bucket.run("append", bucket.url("z.zarr"), bucket.url("*.zarr"), "--overlap", "last")
    assert_tree_holds(cube, {"time": [1, 2], "v": [10, -1]})


def test_the_cube_is_not_its_own_input_under_any_name(cli, cube, tmp_path):
    write_tree(cube, {"a/v": [1, 2]})
    (tmp_path / "latest.zarr").symlink_to(cube)
    for name in [cube, tmp_path / "latest.zarr", cube / "a/..", tmp_path / "*.zarr"]:
        assert "the cube itself" in refusal(cli, cube, name, "--dim", "time")
    assert "holds the cube" in refusal(cli, cube / "a", cube, "--dim", "time")
