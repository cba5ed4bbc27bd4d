"""In a folder, `append`, `prune` and `--overwrite` exclude one another on a whole hierarchy."""

import fcntl
import itertools
import shutil

import pytest

import chunkscan
from stores import NAN, snapshot, written_once
from trees import assert_tree_holds, series, write_tree

pytestmark = pytest.mark.filterwarnings("ignore")

LOCK = ".chunkscan-lock"
WRITERS = ["append", "prune", "overwrite"]
# Each has a chunk for a prune to remove.
OLD = {"time": [1, 2, 3, 4, 5], "v": [10, 20, 30, 40, NAN]}
GROUPS = ["", "a", "a/inner", "b"]


@written_once
def write_groups(path):
    write_tree(path, {f"{group}/{name}".lstrip("/"): OLD[name] for group in GROUPS for name in OLD})


@written_once
def write_day(path):
    write_tree(path, series("", 6))


@pytest.fixture
def root(tmp_path):
    return write_groups(tmp_path / "stores/cube.zarr")


@pytest.fixture
def request_of(tmp_path):
    new = write_day(tmp_path / "new.zarr")

    def request(writer, store):
        if writer == "overwrite":
            return ["rechunk", new, store, "--overwrite", "--resume"]
        return ["append", store, new] if writer == "append" else ["prune", store]

    return request


def assert_is_refused(cli, request, folder):
    def visible():
        return {key: data for key, data in snapshot(folder).items() if ".chunkscan-tmp-" not in key}

    before = visible()
    assert "another run" in cli(*request, status=1).stderr
    assert visible() == before


@pytest.mark.parametrize("first", WRITERS)
@pytest.mark.parametrize("held", ["", "a"], ids=["root", "group"])
def test_a_second_writer_is_refused_anywhere_in_the_hierarchy(cli, stops, root, request_of, first, held):
    with stops.pause(1, *request_of(first, root / held)):
        for second, group in itertools.product(WRITERS, GROUPS):
            assert_is_refused(cli, request_of(second, root / group), root)
        assert_is_refused(cli, ["prune", root / "b/v"], root)
    assert not list(root.parent.rglob(LOCK))
    cli("prune", root)


@pytest.mark.parametrize("first", WRITERS)
def test_a_plain_folder_of_stores_is_not_pruned_while_one_has_a_writer(cli, stops, root, request_of, first):
    other = write_groups(root.with_name("other.zarr"))
    with stops.pause(1, *request_of(first, root / "a")):
        assert_is_refused(cli, ["prune", root.parent], root.parent)
        cli(*request_of("append", other))


def test_no_store_in_a_plain_folder_is_written_while_that_is_pruned(cli, stops, root, request_of):
    with stops.pause(1, "prune", root.parent):
        for second, group in itertools.product(WRITERS, ["", "a"]):
            assert_is_refused(cli, request_of(second, root / group), root.parent)


def test_a_store_in_a_plain_folder_within_a_group_is_not_replaced_while_it_grows(cli, stops, root, request_of):
    inner = write_groups(root / "plain/inner.zarr")
    with stops.pause(1, *request_of("append", inner)):
        for second in ["prune", "overwrite"]:
            assert_is_refused(cli, request_of(second, root), root)


def test_a_link_leads_to_the_same_lock(cli, stops, root, request_of, tmp_path):
    (tmp_path / "latest").symlink_to(root / "a/inner")
    with stops.pause(1, *request_of("append", tmp_path / "latest")):
        assert_is_refused(cli, ["prune", root / "b"], root)


def test_readers_and_dry_runs_need_no_lock(cli, stops, root, request_of, tmp_path):
    with stops.pause(2, *request_of("append", root)):
        for writer in WRITERS:
            cli(*request_of(writer, root), "--dry-run")
        cli("verify", root)
        cli("rechunk", root, tmp_path / "copy.zarr")
    assert not list((tmp_path / "copy.zarr").rglob(".chunkscan-*"))


@pytest.mark.parametrize("first", WRITERS)
def test_a_killed_writer_keeps_nobody_out(cli, stops, root, request_of, first):
    assert stops.kill(1, *request_of(first, root / "a"))
    assert (root / LOCK).is_file()
    cli(*request_of("append", root / "b"))
    assert not (root / LOCK).exists()
    assert_tree_holds(root / "b", {"v": [*OLD["v"], 60]})


def test_the_lock_is_on_a_regular_file_that_a_script_can_hold_too(root, tmp_path):
    new = write_day(tmp_path / "new.zarr")
    with (root / LOCK).open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        with pytest.raises(ValueError, match="another run"):
            chunkscan.append(root / "a", new)
    assert chunkscan.append(root / "a", new).appended == 1


def test_a_failed_call_lets_go(root, tmp_path):
    with pytest.raises(FileNotFoundError):
        chunkscan.append(root, tmp_path / "absent.nc")
    assert not (root / LOCK).exists()


def test_a_link_in_the_locks_place_is_not_followed(cli, root, tmp_path):
    (root / LOCK).symlink_to(tmp_path / "elsewhere")
    assert "cannot lock" in cli("prune", root, status=1).stderr
    assert not (tmp_path / "elsewhere").exists()


def test_a_prune_at_any_moment_of_an_append_loses_nothing(cli, stops, tmp_path, request_of):
    """The new day goes into a chunk that a prune would remove."""
    original = write_tree(tmp_path / "original.zarr", OLD)
    for change in range(1, 8):
        cube = shutil.copytree(original, tmp_path / f"{change}.zarr")
        with stops.pause(change, *request_of("append", cube)):
            assert_is_refused(cli, ["prune", cube], cube)
        assert_tree_holds(cube, {"v": [*OLD["v"], 60]})
