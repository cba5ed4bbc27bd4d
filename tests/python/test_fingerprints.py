"""Fingerprints, held to the manual's definition, and checks against a manifest."""

import json
import re
from pathlib import Path

import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import CHUNKS, NAN, NUMBER_TYPES, SHAPE, TIME_TYPES, edit_metadata, little_endian, write

PAGE = Path(__file__).parents[2] / "docs/fingerprints.md"
MANUAL = {}
exec(re.search(r"```python\n(import math.*?)```", PAGE.read_text(), re.DOTALL)[1], MANUAL)


def defined(cells, marker=None):
    cells = little_endian(cells)
    valid = (cells == cells) if marker is None else (cells == cells) & (cells != marker)
    return MANUAL["fingerprint"](cells, np.asarray(valid))


def of(store, **options):
    (array,) = chunkscan.fingerprint(store, **options).arrays
    return array


def noise(dtype, shape=SHAPE):
    dtype = np.dtype(dtype)
    bits = np.random.default_rng(0).integers(0, 2 if dtype.kind == "b" else 256, (*shape, dtype.itemsize), "u1")
    bits.reshape(-1, dtype.itemsize)[::7] = 1 if dtype.kind == "b" else 255
    return bits.view(dtype)[..., 0].copy()


@pytest.mark.filterwarnings("ignore:invalid value")
@pytest.mark.parametrize("dtype", NUMBER_TYPES + TIME_TYPES)
@pytest.mark.parametrize("absent", ["missing", "background"])
def test_every_type_has_the_manuals_fingerprint(tmp_path, backend, dtype, absent):
    cells = noise(dtype)
    fill = np.array(0 if absent == "background" or dtype == "?" else 3).astype(dtype)[()]
    marker = fill if absent == "missing" and dtype != "?" else None
    if cells.dtype.kind in "mM" and marker is not None:
        fill, marker = np.array("NaT", dtype)[()], None
    cells[2:4, :8] = fill
    if cells.dtype.kind in "fc":
        cells[:2, :8, :6] = NAN
    store = write(tmp_path / "a", cells, fill=fill, dense=False)

    report = chunkscan.fingerprint(store, backend=backend)
    assert report.arrays[0].fingerprint == defined(cells, marker)
    assert (report.work.chunks_reduced_on_gpu > 0) == (backend == "gpu")
    for axis in range(3):
        found = of(store, by=axis, backend=backend)
        assert found.fingerprint == defined(cells, marker)
        assert found.steps == tuple(defined(cells.take([n], axis), marker) for n in range(SHAPE[axis]))
    part = of(store, by=1, isel={0: slice(1, 4), 1: slice(3, 9), 2: slice(5, 16)}, backend=backend)
    assert (part.fingerprint, part.first_step) == (defined(cells[1:4, 3:9, 5:16], marker), 3)


@pytest.mark.parametrize(
    ("shape", "chunks", "options"),
    [
        ((), (), {}),
        ((0, 3), (1, 1), {}),
        ((70_000,), (66_000,), {}),
        ((66_000, 2), (30_000, 2), {}),
        ((3, 2500), (2, 2500), {"zarr_format": 2, "order": "F"}),
        ((3, 2, 4, 3, 2, 5), (2, 2, 3, 2, 2, 4), {}),
        ((4, 90, 130), (3, 64, 100), {"shards": (3, 128, 100)}),
    ],
)
def test_any_shape_has_the_manuals_fingerprint(tmp_path, backend, shape, chunks, options):
    cells = np.random.default_rng(0).random(shape, "f4")
    assert of(write(tmp_path / "a", cells, chunks, **options), backend=backend).fingerprint == defined(cells)


def test_version_1_is_for_good(tmp_path):
    numbers = write(tmp_path / "a", np.array([[1.5, NAN, -0.0], [3, 4, np.inf]], "f4"), (1, 2))
    assert (of(numbers).fingerprint, of(numbers, by=0).steps[1]) == ("1:bafe152bc9ac9332", "1:fcd3e6040db6f0a9")
    zarr.create_array(tmp_path / "b", shape=(10**15, 10**3), chunks=(5, 5), dtype="i8")[10**14, 7] = -1
    assert of(tmp_path / "b").fingerprint == "1:ca10ce2aad6963bb"
    zarr.create_array(tmp_path / "c", shape=(3,), dtype=str)[:] = ["sea", "", "Ödön"]
    assert of(tmp_path / "c").fingerprint == "1:9c808903f99b9c00"

    manifest = {"manifest_version": 1, "chosen": [], "arrays": [
        {"path": "", "fingerprint": "1:bafe152bc9ac9332", "dtype": "float32", "shape": [2, 3], "scale_factor": None,
         "add_offset": None, "units": None, "calendar": None, "axis": 0, "first_step": 0,
         "steps": ["1:20ec03bce2c44f64", "1:fcd3e6040db6f0a9"]},
    ]}  # fmt: skip
    assert chunkscan.fingerprint(numbers, check=manifest).same


def test_text_has_the_manuals_fingerprint_in_any_width(tmp_path):
    words = np.array([["sea", ""], ["Ödön", "b"], ["", "land"]])
    total = 0
    for (row, column), word in np.ndenumerate(words):
        place = MANUAL["keys"](0, 3)[row] * MANUAL["keys"](1, 2)[column]
        total += place * sum((byte + 1) * key for byte, key in zip(word.encode(), MANUAL["keys"](2, 9), strict=False))
    total %= MANUAL["PRIME"]
    for byte in b"text [3, 2]":
        total = MANUAL["mix"](total ^ byte)
    for number, (dtype, zarr_format) in enumerate([(str, 3), ("U4", 2), ("U20", 2), ("S9", 2)]):
        array = zarr.create_array(
            tmp_path / str(number), shape=(3, 2), chunks=(2, 1), dtype=dtype, zarr_format=zarr_format
        )
        array[:] = np.char.encode(words) if dtype == "S9" else words
        found = of(tmp_path / str(number), by=0)
        assert found.fingerprint == f"1:{total:016x}"
        assert found.steps[1] == of(tmp_path / str(number), isel={0: 1}).fingerprint


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c16"])
def test_swapped_moved_negated_and_zeroed_cells_show(tmp_path, dtype):
    cells = np.ones((4, 4, 4), dtype)
    cells[0, 0] = 0, NAN, 2, 3
    accidents = [cells, cells[::-1], cells.transpose(1, 2, 0), np.roll(cells, 1, 1), cells.reshape(4, 2, 8), -cells]
    for place, value in [
        (np.s_[0, 0, 2:], (3, 2)),
        (np.s_[0, 0, :2], (NAN, 0)),
        (np.s_[0, 0, 0], -0.0),
        (np.s_[0, 0, 0], NAN),
        (np.s_[0, 0, 1], 0),
        (np.s_[2:, 2:, 2:], -1),
        (np.s_[2:, 2:, 2:], 0),
        (np.s_[1, 1, :2], -1),
    ]:
        accidents.append(cells.copy())
        accidents[-1][place] = value
    found = {of(write(tmp_path / str(n), it, (2, 2, 2))).fingerprint for n, it in enumerate(accidents)}
    assert len(found) == len(accidents)


def test_a_constant_array_of_many_axes_shows_its_value(tmp_path):
    found = set()
    for fill in range(3):
        options = {"shape": (2,) * 32, "chunks": (1,) * 32, "attributes": {"_FillValue": -1}}
        zarr.create_array(tmp_path / str(fill), dtype="i1", fill_value=fill, **options)
        found.add(of(tmp_path / str(fill)).fingerprint)
    assert len(found) == 3


def sea(days=12):
    sst = np.random.default_rng(0).normal(280, 5, (12, 6, 8)).astype("f4")
    sst[:, :3, :4] = NAN
    arrays = {"sst": (("time", "lat", "lon"), sst, {"units": "K"}), "depth": (("lat", "lon"), np.ones((6, 8)))}
    coordinates = {"time": xr.date_range("2020-01-01", periods=12), "lat": np.arange(6.0), "name": "North Sea"}
    return xr.Dataset(arrays, coordinates).isel(time=slice(days))


def save(path, dataset, zarr_format=2, chunks=CHUNKS):
    dataset.to_zarr(path, zarr_format=zarr_format, encoding={"sst": {"chunks": chunks}}, consolidated=False)
    return path


@pytest.fixture
def store(tmp_path):
    return save(tmp_path / "in.zarr", sea())


@pytest.fixture
def manifest(cli, tmp_path):
    path = tmp_path / "manifest.json"
    path.write_text(cli("fingerprint", save(tmp_path / "old.zarr", sea(10)), "--by=time", "--json").stdout)
    return path


def changed(report):
    return {array.path: array.changed for array in report.arrays if array.changed}


def test_files_and_a_longer_cube_match_the_manifest(cli, store, manifest, tmp_path, backend):
    for day in range(12):
        encoding = {"sst": {"_FillValue": -9}, "time": {"units": "days since 2020-01-01"}}
        sea().isel(time=[day]).to_netcdf(tmp_path / f"{day}.nc", encoding=encoding)
    for copy in [store, tmp_path / "*.nc"]:
        assert "It has the cells" in cli("fingerprint", copy, "--check", manifest, "--backend", backend).stdout


def test_changed_and_lost_days_are_named(cli, manifest, tmp_path):
    store = save(tmp_path / "short.zarr", sea(8), chunks=(3, 6, 8))
    zarr.open_array(store / "sst", mode="r+")[[1, 2, 7], 5, 5] = 0
    assert changed(chunkscan.fingerprint(store, check=manifest)) == {"sst": ((1, 3), (7, 10)), "time": ((8, 10),)}
    table = cli("fingerprint", store, "--check", manifest, status=1).stdout
    for line in ["changed in 2020-01-02 to 2020-01-03 (2 steps)", "changed in 2020-01-08", "has lost step 8 to step 9"]:
        assert f"sst {line}" in table


def test_a_selection_checks_its_own_steps(store, manifest, tmp_path):
    zarr.open_array(store / "sst", mode="r+")[5, 5, 5] = 0
    assert chunkscan.fingerprint(store, check=manifest, isel={"time": slice(6, 12)}).same
    assert changed(chunkscan.fingerprint(store, check=manifest, isel={"time": slice(4, 7)})) == {"sst": ((5, 6),)}
    with pytest.raises(ValueError, match="none of the selected steps"):
        chunkscan.fingerprint(store, check=manifest, isel={"time": 11})

    part = chunkscan.fingerprint(store, by="time", isel={"time": slice(6, 9)})
    chunkscan.rechunk(store, tmp_path / "cut.zarr", isel={"time": slice(6, 9)})
    assert chunkscan.fingerprint(tmp_path / "cut.zarr", check=part).same
    assert chunkscan.fingerprint(store, check=part, isel={"time": 7}).same


def test_a_check_takes_the_manifests_arrays(store, manifest):
    only_sst = chunkscan.fingerprint(store, array="sst")
    zarr.open_array(store / "depth", mode="r+")[0] = 2
    assert chunkscan.fingerprint(store, check=only_sst).same
    assert chunkscan.fingerprint(store, check=manifest, array="sst").same
    assert changed(chunkscan.fingerprint(store, check=manifest)) == {"depth": True}


def test_new_and_lost_arrays_are_changes(store, manifest):
    (store / "depth").rename(store / "height")
    report = chunkscan.fingerprint(store, check=manifest)
    assert (report.same, report.only_in_manifest, report.only_in_store) == (False, ("depth",), ("height",))


@pytest.mark.parametrize(
    ("array", "attributes", "same"),
    [
        ("sst", {"scale_factor": 0.1}, False),
        ("sst", {"scale_factor": 1, "add_offset": 0.0}, True),
        ("sst", {"units": "degC"}, False),
        ("time", {"units": "days since 2020-01-01T00:00:00Z"}, True),
        ("time", {"units": "days since 2020-01-02"}, False),
        ("time", {"calendar": "noleap"}, False),
    ],
)
def test_meanings_are_compared_as_in_diff(store, manifest, array, attributes, same):
    zarr.open_array(store / array, mode="r+").attrs.update(attributes)
    report = chunkscan.fingerprint(store, check=manifest)
    assert (report.same, [it.path for it in report.mismatched]) == (same, [] if same else [array])


def test_a_damaged_chunk_gives_no_fingerprint(cli, store, manifest, backend):
    (store / "sst/1.1.1").write_bytes(b"rot")
    for flags in [[], ["--check", manifest]]:
        report = cli.json("fingerprint", store, *flags, "--backend", backend, status=1)
        assert [(error["path"], error["key"]) for error in report["errors"]] == [("sst", "sst/1.1.1")]
        assert "sst" not in [array["path"] for array in report["arrays"]] and not report["same"]


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda text: "", "no manifest"),
        (lambda text: "[1, 2]", "no manifest"),
        (lambda text: text[: len(text) // 2], "no manifest"),
        (lambda text: text.replace("manifest_version", "version"), "no manifest"),
        (lambda text: text.replace('"1:', '"1:0'), "no manifest"),
        (lambda text: text.replace('"axis": 0', '"axis": 1'), "no manifest"),
        (lambda text: text.replace('"1:', '"2:'), "later version 2"),
        (lambda text: '{"manifest_version": 3}', "later version 3"),
    ],
)
def test_what_is_no_manifest_of_this_version_is_refused(cli, store, manifest, spoil, words):
    manifest.write_text(spoil(json.dumps(json.loads(manifest.read_text()))))
    message = cli("fingerprint", store, "--check", manifest, status=1).stderr
    assert words in message and "manifest.json" in message


def test_other_steps_than_the_manifests_are_refused(cli, store, manifest):
    cli("fingerprint", store, "--check", manifest, "--by=time")
    assert "another axis" in cli("fingerprint", store, "--check", manifest, "--by=lat", status=1).stderr


def test_a_copy_without_names_is_checked_by_its_axis(tmp_path):
    store = write(tmp_path / "a", noise("u2"), fill=0, dimension_names=["y", "time", "x"])
    manifest = chunkscan.fingerprint(store, by="time")
    edit_metadata(store, dimension_names=None)
    zarr.open_array(store, mode="r+")[0, 4, 0] = 0
    assert changed(chunkscan.fingerprint(store, check=manifest)) == {"": ((4, 5),)}


def test_a_cluster_finds_what_one_process_does(client, store, manifest):
    zarr.open_array(store / "sst", mode="r+")[5, 5, 5] = 0
    alone, spread = (chunkscan.fingerprint(store, check=manifest, **it).to_dict() for it in [{}, {"client": client}])
    assert alone["arrays"] == spread["arrays"] and spread["same"] is False
