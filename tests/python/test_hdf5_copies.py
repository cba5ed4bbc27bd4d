"""What only plain HDF5 holds, when it is converted or compared: nothing is lost, and nothing unseen is the same."""

import shutil

import h5py
import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import by_path, read_dataset

pytestmark = pytest.mark.filterwarnings("ignore")


def hdf5(path, members, **options):
    with h5py.File(path, "w", **options) as file:
        for name, member in members.items():
            file[name] = member
    return path


def test_unnamed_axes_get_the_names_that_xarray_shows(tmp_path):
    shapes = {"a": (2, 3), "b": (3, 3), "c": (), "g/d": (3,), "g/h/e": (4, 2), "z/f": (2,)}
    path = hdf5(tmp_path / "a.h5", {name: np.ones(shape) for name, shape in shapes.items()})
    chunkscan.rechunk(path, tmp_path / "b.zarr")
    for group in [None, "g", "g/h", "z"]:
        expected = xr.load_dataset(path, engine="netcdf4", group=group)
        xr.testing.assert_identical(read_dataset(tmp_path / "b.zarr", group=group), expected)


@pytest.mark.parametrize(
    "texts",
    [
        np.array([b"a\x001", b"a\x002"], "S4"),
        np.array([name.encode("latin1") for name in ["Müller", "Möller"]], h5py.string_dtype("ascii")),
    ],
    ids=["after-a-zero", "latin1"],
)
def test_text_keeps_all_its_bytes(tmp_path, texts):
    first, second = (hdf5(tmp_path / f"{number}.h5", {"v": texts[[number]]}) for number in (0, 1))
    assert not chunkscan.diff(first, second).same
    assert chunkscan.diff(first, shutil.copy(first, tmp_path / "copy.h5")).same
    chunkscan.rechunk(first, tmp_path / "b.zarr")
    assert zarr.open_array(tmp_path / "b.zarr/v")[:].tolist() == [texts[0]]


@pytest.mark.parametrize(("dtype", "marker"), [("i2", np.nan), ("i2", -9.5), ("f4", "none")])
def test_a_marker_that_the_type_cannot_hold_masks_nothing_in_the_copy_either(tmp_path, dtype, marker):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("v", data=np.array([-9, 0], dtype)).attrs["_FillValue"] = marker
    assert "_FillValue" in str(chunkscan.rechunk(tmp_path / "a.h5", tmp_path / "b.zarr").warnings)
    assert read_dataset(tmp_path / "b.zarr").v.values.tolist() == [-9, 0]
    assert [chunkscan.scan(tmp_path / it, stats=True).arrays["v"].valid for it in ("a.h5", "b.zarr")] == [2, 2]


def test_a_converted_store_joins_a_file_like_its_source(tmp_path):
    first, second = (hdf5(tmp_path / f"{number}.h5", {"v": np.full((1, 2), number)}) for number in (1, 2))
    chunkscan.rechunk(first, tmp_path / "a.zarr")
    chunkscan.concat([tmp_path / "a.zarr", second], tmp_path / "b.zarr", dim="0")
    assert read_dataset(tmp_path / "b.zarr").v.values.tolist() == [[1, 1], [2, 2]]


def test_axes_that_become_unequal_get_names_of_their_own(tmp_path):
    path = hdf5(tmp_path / "a.h5", {"a": np.ones((2, 3)), "b": np.ones((3, 3))})
    chunkscan.rechunk(path, tmp_path / "cut.zarr", isel="0=0:1")
    chunkscan.concat([path, path], tmp_path / "joined.zarr", dim="0")
    for name, shapes in {"cut.zarr": [(1, 3), (1, 3)], "joined.zarr": [(4, 3), (6, 3)]}.items():
        dataset = read_dataset(tmp_path / name)
        assert [dataset.a.shape, dataset.b.shape] == shapes


def test_an_unnamed_axis_takes_no_name_that_is_in_use(tmp_path):
    with h5py.File(hdf5(tmp_path / "a.h5", {"a": np.ones(2), "phony_dim_0": np.arange(3)}), "a") as file:
        file["phony_dim_0"].make_scale()
    chunkscan.rechunk(tmp_path / "a.h5", tmp_path / "b.zarr")
    assert read_dataset(tmp_path / "b.zarr").sizes == {"phony_dim_0": 3, "phony_dim_1": 2}


@pytest.mark.parametrize("dtype", [h5py.string_dtype("ascii"), "S6"], ids=["variable", "fixed"])
@pytest.mark.parametrize("order", [1, -1])
def test_latin1_in_one_input_makes_the_joined_text_bytes(tmp_path, dtype, order):
    texts = [b"Meier", "Müller".encode("latin1")][::order]
    paths = [hdf5(tmp_path / f"{number}.h5", {"v": np.array([text], dtype)}) for number, text in enumerate(texts)]
    chunkscan.concat(paths, tmp_path / "b.zarr", dim="0")
    assert zarr.open_array(tmp_path / "b.zarr/v")[:].tolist() == texts


def test_warnings_come_in_one_order(tmp_path):
    members = {name: np.ones(2, "i2") for name in "ab"}
    with h5py.File(hdf5(tmp_path / "a.h5", members), "a") as file:
        file["a"].attrs["_FillValue"], file["b"].attrs["_FillValue"] = 2.5, 1.5
    warnings = list(chunkscan.rechunk(tmp_path / "a.h5", tmp_path / "b.zarr").warnings)
    assert len(warnings) == 2 and warnings == sorted(warnings)


def test_what_lies_in_another_file_is_neither_checked_nor_the_same(cli, tmp_path):
    links = {"frames": h5py.ExternalLink("frames.h5", "/v"), "latest": h5py.SoftLink("/frames"), "v": [1]}
    path = hdf5(tmp_path / "a.h5", links)
    assert [each["path"] for each in cli.json("verify", path)["skipped"]] == ["frames", "latest"]
    assert [each["path"] for each in cli.json("diff", path, path, status=1)["mismatched"]] == ["frames", "latest"]
    assert chunkscan.diff(path, path, array="v").same


def test_records_are_not_compared_and_not_dropped(cli, tmp_path):
    path = hdf5(tmp_path / "a.h5", {"table": np.zeros(1, "i4,f8"), "v": [1]})
    said = cli("diff", path, path, status=1).stdout
    assert "Not all could be compared" in said and "Compared as" not in said
    refusal = cli("rechunk", path, tmp_path / "b.zarr", status=1).stderr
    assert "table" in refusal and "--array" in refusal
    cli("rechunk", path, tmp_path / "b.zarr", "--array", "v")


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_latin1_name_hides_nothing_else(cli, tmp_path, libver):
    with h5py.File(tmp_path / "a.h5", "w", libver=libver) as file:
        file["v"], file[b"temp\xe9rature"], file.attrs[b"cr\xe9ateur"] = [1.0], [2.0], 1
    report = cli.json("scan", tmp_path / "a.h5", status=1)
    assert list(by_path(report)) == ["v"]
    assert "UTF-8" in report["errors"][0]["reason"] and "attribute" in str(report["warnings"])


@pytest.mark.parametrize(
    ("command", "advice"),
    [
        ("scan {file}/v", "--array"),
        ("consolidate {file} --output {out}", "rechunk"),
        ("export {file} {out}.b2nd", "choose one of [v]"),
    ],
)
def test_a_file_is_told_from_a_folder(cli, tmp_path, command, advice):
    names = {"file": hdf5(tmp_path / "a.h5", {"v": [1]}), "out": tmp_path / "out"}
    assert advice in cli(*(word.format(**names) for word in command.split()), status=1).stderr
