"""Each piece of advice in a prune's report works as it is given, which needs a `rechunk` that keeps the chunks."""

import re

import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import LAYOUTS, NAN, assert_same_bits, by_path, chunk_files, read, read_dataset, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

NAT = -(2**63)
NULL = {"fill": None, "zarr_format": 2}


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("name", ["v2-fortran", "v2-delta", "v3-zstd", "shards"])
def test_rechunk_alone_keeps_the_chunks_and_leaves_out_those_of_fill(cli, store, output, name):
    layout = LAYOUTS[name]
    cells = layout.write(store)
    cli("rechunk", store, output)
    assert zarr.open_array(output).chunks == stores.CHUNKS
    assert len(chunk_files(output)) == stores.reference_scan(cells, fill=layout.fill, dense=False)["stored"] < 27
    assert_same_bits(read(output), cells)


@pytest.mark.parametrize(("source", "target"), [(2, 2), (2, 3), (3, 3)])
def test_rechunk_alone_keeps_the_chunks_of_each_array_of_a_group(cli, store, output, source, target):
    expected = read_dataset(stores.write_ocean(store, source))
    cli("rechunk", store, output, "--zarr-format", target)
    found = read_dataset(output)
    xr.testing.assert_identical(found, expected)
    for name in expected.variables:
        assert found[name].encoding["chunks"] == expected[name].encoding["chunks"], name
    assert len(chunk_files(output / "sst")) == stores.reference_scan(stores.patches(), dense=False)["stored"]


def test_shards_can_be_asked_for_without_chunks(cli, store, output):
    cells = LAYOUTS["v3-zstd"].write(store)
    cli("rechunk", store, output, "--shards", "4,8,12")
    assert (zarr.open_array(output).chunks, zarr.open_array(output).shards) == (stores.CHUNKS, (4, 8, 12))
    assert_same_bits(read(output), cells)


# The dtype, the value of the kept chunks, how the array is written, and the prune's rule.
KEPT = {
    "marker": ("i2", -9, {"fill": 0, "attributes": {"_FillValue": -9}}, "auto"),
    "second-marker": ("i2", -8, {"fill": 0, "attributes": {"missing_value": [-9, -8]}}, "auto"),
    "marker-beside-v2-fill": ("i2", -8, {"fill": -9, "zarr_format": 2, "attributes": {"missing_value": -8}}, "auto"),
    "unsigned-marker": ("i1", -2, {"fill": 0, "attributes": {"_FillValue": 254, "_Unsigned": "true"}}, "auto"),
    "nan": ("f4", NAN, {"fill": 0}, "auto"),
    "nan-beside-marker": ("f4", NAN, {"fill": 0, "attributes": {"missing_value": -9}}, "auto"),
    "number": ("u1", 7, {"fill": 0}, "7"),
    "number-beside-marker": ("f4", -0.1, {"fill": 0, "attributes": {"missing_value": -9}}, "-0.1"),
    "complex-nan": ("c8", complex(NAN, NAN), {"fill": 0}, "auto"),
    "null-fill": ("f8", NAN, NULL, "auto"),
    "null-fill-and-marker": ("i4", -9, NULL | {"attributes": {"missing_value": -9}}, "auto"),
    "null-fill-and-zeros": ("i4", 0, NULL, "0"),
    "time-as-integer": ("i8", NAT, {"fill": 0, "attributes": {"units": "days since 2001-01-01"}}, "auto"),
    "time": ("M8[s]", NAT, {"fill": np.datetime64(0, "s")}, "auto"),
}


@pytest.mark.parametrize("name", KEPT)
def test_the_advised_rechunk_frees_the_kept_chunks(cli, store, output, name):
    dtype, value, options, rule = KEPT[name]
    cells = np.array([value, value, 1, value, value, value]).astype(dtype)
    zarr_format = options.get("zarr_format", 3)
    zarr.create_group(store, zarr_format=zarr_format)
    write(store / "v", cells, (2,), **options)
    write(store / "other", np.ones(6), (3,), zarr_format=zarr_format)

    [kept] = by_path(cli.json("prune", store, "--empty", rule))["v"]["kept"]
    assert kept["chunks"] == 2
    command, *flags = re.search(r"`chunkscan (.*?)`", kept["advice"])[1].split()
    # A number is for one array, which the advice then says to give as the store.
    source, copy = (store, output / "v") if flags[-1] == "masked" else (store / "v", output)
    assert flags[-1] == "masked" or "this array" in kept["advice"]
    cli(command, source, output, *flags)
    assert chunk_files(copy) == ["c/1"]
    assert_same_bits(read(copy), cells)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_the_advice_for_a_dataset_keeps_what_xarray_reads(cli, store, output, zarr_format):
    packed = {"dtype": "i2", "scale_factor": 0.5, "missing_value": -9, "_FillValue": None, "chunks": (2,)}
    dataset = xr.Dataset({name: ("x", [1.5, 0, NAN, NAN]) for name in "ab"}, {"x": np.arange(4)})
    dataset.to_zarr(store, zarr_format=zarr_format, encoding=dict.fromkeys("ab", packed))
    [line] = set(re.findall(r"`chunkscan (.*?)`", cli("prune", store).stdout))
    cli(*line.split(), store, output)
    assert chunk_files(output / "a") == chunk_files(output / "b") == ["c/0"]
    xr.testing.assert_identical(read_dataset(output), dataset)


def test_the_advised_flag_frees_other_nans(cli, store):
    write(store, np.array([0xFFF8_0000_0000_0005], "u8").view("f8"), (1,))
    [kept] = cli.json("prune", store)["arrays"][0]["kept"]
    cli("prune", store, *re.findall(r"--[a-z-]+", kept["advice"]))
    assert chunk_files(store) == []


def test_the_advised_rechunk_frees_linked_chunks(cli, store, output, tmp_path):
    cells = np.array([NAN, 1])
    write(store, cells, (1,))
    (store / "c").symlink_to((store / "c").rename(tmp_path / "elsewhere"))
    [kept] = cli.json("prune", store)["arrays"][0]["kept"]
    assert (kept["reason"], "rechunk" in kept["advice"]) == ("linked", True)
    cli("rechunk", store, output)
    assert chunk_files(output) == ["c/1"]
    assert_same_bits(read(output), cells)
