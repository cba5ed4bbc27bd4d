"""Symbolic links and leftovers of migrations never let a command change what another name reads."""

import json

import numpy as np
import pytest
import zarr

from stores import NAN, assert_same_bits, by_path, read, snapshot, write

CELLS = np.array([1, NAN, NAN, 4])


def link_chunks(array, target):
    (array / "c").rename(array.parent / f"unused-{array.name}")
    (array / "c").symlink_to(target)


def test_an_output_that_an_input_passes_through_is_not_replaced(cli, tmp_path):
    top, middle, _ = (write(tmp_path / f"{name}.zarr", CELLS, (2,)) for name in ["top", "middle", "base"])
    link_chunks(middle, "../base.zarr/c")
    link_chunks(top, "../middle.zarr/c")
    assert "input" in cli("rechunk", top, middle, "--chunks", "1", "--overwrite", status=1).stderr
    assert_same_bits(read(top), CELLS)


def test_an_output_behind_a_link_of_the_input_is_refused_and_one_beside_it_is_not(cli, tmp_path):
    group = tmp_path / "in.zarr"
    zarr.create_group(group)
    (group / "v").symlink_to(write(tmp_path / "elsewhere", CELLS, (2,)))
    assert "inside" in cli("rechunk", group, group / "v/out.zarr", "--chunks", "1", status=1).stderr
    cli("rechunk", group, group / "../out.zarr", "--chunks", "1")
    assert_same_bits(read(tmp_path / "out.zarr/v"), CELLS)


def test_an_array_with_an_alias_loses_its_chunks_once_as_the_dry_run_says(cli, tmp_path):
    (tmp_path / "b").symlink_to(write(tmp_path / "a", CELLS, (1,)))
    planned, done = (cli.json("prune", tmp_path, *flags)["arrays"] for flags in [["--dry-run"], []])
    assert [array["removed"] for array in planned] == [array["removed"] for array in done] == [2, 0]


def test_an_empty_folder_that_a_link_points_at_is_not_tidied_away(cli, tmp_path):
    for name in "ab":
        write(tmp_path / name, [NAN], (1,), dense=False)
    (tmp_path / "a/c").mkdir()
    (tmp_path / "b/c").symlink_to("../a/c")
    cli("prune", tmp_path)
    assert by_path(cli.json("scan", tmp_path))["b"]["empty"] == 1


def test_a_named_array_that_is_a_dangling_link_is_called_one(cli, tmp_path):
    write(tmp_path / "a", CELLS, (1,))
    (tmp_path / "b").symlink_to("nowhere")
    assert "dangling link" in cli("scan", tmp_path, "--array", "b", status=1).stderr
    assert "no such array" in cli("scan", tmp_path, "--array", "c", status=1).stderr


@pytest.mark.parametrize(("older_fill", "status"), [(-1, 1), (0.0, 0)])
def test_v2_metadata_beside_v3_must_agree_before_a_prune(cli, tmp_path, older_fill, status):
    write(tmp_path, np.array([0, 0, 1, 2], "i2"), (2,), fill=0, chunk_key_encoding={"name": "v2"})
    (tmp_path / ".zarray").write_text(json.dumps({"zarr_format": 2, "shape": [4], "fill_value": older_fill}))
    before = snapshot(tmp_path)
    cli("prune", tmp_path, status=status)
    assert (snapshot(tmp_path) == before) == (status == 1)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("linked", ["chunk", "folder"])
@pytest.mark.parametrize("pruned", ["raw/2020/v", "raw", ". --array raw/2020/v", "../shortcut"])
def test_prune_keeps_what_a_link_anywhere_in_the_hierarchy_points_at(cli, tmp_path, zarr_format, linked, pruned):
    root = tmp_path / "all.zarr"
    for path in ["raw/2020", "views"]:
        zarr.open_group(root, zarr_format=zarr_format).create_group(path)
    options = {"zarr_format": zarr_format, "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    original = write(root / "raw/2020/v", np.zeros((2, 1), "i2"), (1, 1), 0, **options)
    view = write(root / "views/v", np.full((2, 1), 7, "i2"), (1, 1), 7, dense=False, **options)
    (tmp_path / "shortcut").symlink_to(original)
    if linked == "chunk":
        (view / "0").mkdir()
        (view / "0/0").symlink_to("../../../raw/2020/v/0/0")
    else:
        (view / "0").symlink_to(original / "0")

    [array] = cli.json("prune", *pruned.split(), cwd=root)["arrays"]
    assert (array["removed"], [(kept["reason"], kept["chunks"]) for kept in array["kept"]]) == (1, [("linked", 1)])
    assert read(view).tolist() == [[0], [7]]
