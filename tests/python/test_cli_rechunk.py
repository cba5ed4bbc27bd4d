"""`rechunk` changes the chunks and nothing else, as zarr-python, xarray and tensorstore see it."""

import re

import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import LAYOUTS, NAN, assert_same_bits, chunk_files, metadata, patches, read, read_dataset, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

V2_LAYOUTS = [name for name in LAYOUTS if name.startswith("v2")]


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("name", LAYOUTS)
def test_only_the_chunks_change(cli, store, output, name):
    layout = LAYOUTS[name]
    cells = layout.write(store, dense=False)
    cli("rechunk", store, output, "--chunks", "3,5,7")
    assert_same_bits(read(output), cells)
    assert zarr.open_array(output).chunks == (3, 5, 7)
    assert len(chunk_files(output)) == stores.reference_scan(cells, (3, 5, 7), layout.fill, dense=False)["stored"]
    changed = dict.fromkeys(
        ["chunks", "chunk_grid", *(["codecs"] if name in [*stores.SHARDS, "v3-two-transposes"] else [])]
    )
    assert metadata(output) | changed == metadata(store) | changed


@pytest.mark.parametrize("name", V2_LAYOUTS)
def test_v2_codecs_become_v3_shards(cli, store, output, name):
    cells = LAYOUTS[name].write(store, dense=False)
    cli("rechunk", store, output, "--chunks", "3,5,7", "--shards", "3,10,14", "--zarr-format", 3)
    assert zarr.open_array(output).shards == (3, 10, 14)
    assert_same_bits(read(output), cells)


@pytest.mark.parametrize("name", ["v2-raw", "v2-zstd", "v2-gzip", "v2-blosc", "v2-fortran", "v3-blosc", *stores.SHARDS])
@pytest.mark.parametrize("shards", [[], ["--shards", "6,10,14", "--shard-fit", "cover"]], ids=["plain", "sharded"])
def test_tensorstore_reads_the_output(cli, store, output, name, shards):
    cells = LAYOUTS[name].write(store, dense=False)
    cli("rechunk", store, output, "--chunks", "3,5,7", "--zarr-format", 3, *shards)
    assert_same_bits(stores.read_with_tensorstore(output), cells)


@pytest.mark.parametrize("dtype", stores.NUMBER_TYPES + stores.TIME_TYPES)
def test_every_type_from_v2_to_v3(cli, store, output, dtype):
    cells, fill = patches(np.dtype(dtype).newbyteorder(">")), stores.background(dtype)
    write(store, cells, fill=fill, dense=False, zarr_format=2)
    cli("rechunk", store, output, "--chunks", "3,5,7", "--zarr-format", 3)
    assert_same_bits(read(output), cells)


def test_every_bit_pattern_survives(cli, store, output, backend):
    cells = np.arange(2**16, dtype="u2").view("f2").reshape(256, 256)
    write(store, cells, (100, 64))
    report = cli.json("rechunk", store, output, "--chunks", "33,256", "--shards", "99,256", "--backend", backend)
    assert (report["work"]["chunks_repacked_on_gpu"] > 0) == (backend == "gpu")
    assert_same_bits(read(output), cells)


@pytest.mark.parametrize(("source", "target"), [(2, 2), (2, 3), (3, 3)])
@pytest.mark.parametrize("chunks", ["time=-1,x=5", "auto"])
def test_xarray_reads_the_same_dataset(cli, store, output, source, target, chunks):
    expected = read_dataset(stores.write_ocean(store, source))
    cli("rechunk", store, output, "--chunks", chunks, "--zarr-format", target)
    for consolidated in [True, False]:
        found = read_dataset(output, consolidated=consolidated, zarr_format=target)
        xr.testing.assert_identical(found, expected)
    assert {name: found[name].dtype for name in found.variables} == {n: expected[n].dtype for n in expected.variables}
    assert found.ice.encoding["chunks"] == ((4, 8, 16) if chunks == "auto" else (5, 4, 5))
    assert (found.ice.encoding["dtype"], found.x.encoding["chunks"]) == ("i2", (17,))
    assert cli("scan", output).stderr == ""


@pytest.mark.parametrize(
    ("values", "fill"),
    [
        (np.array(["a", "-", "ccc"]), "-"),
        (np.array(["a", "", "ccc"]), ""),
        (np.array([b"a", b"", b"ccc"]), b""),
        (np.array([True, False, True]), False),
        (np.array([1j, 2, 3], "c8"), 2),
        (np.array([1, 2, 2**64 - 1], "u8"), 2**64 - 1),
        (np.array([1, np.inf, 3], "f2"), np.inf),
        (np.array([1, 2, "NaT"], "M8[s]"), np.datetime64("NaT", "s")),
    ],
    ids=lambda value: str(value.dtype) if isinstance(value, np.ndarray) else "",
)
def test_a_v2_fill_still_masks_in_v3(cli, store, output, values, fill):
    zarr.create_group(store, zarr_format=2)
    for name, (cells, marker) in {"odd": (values, fill), "plain": (np.ones(3), NAN)}.items():
        write(store / name, cells, (1,), marker, dense=False, zarr_format=2, attributes={"_ARRAY_DIMENSIONS": ["x"]})
    cli("rechunk", store, output, "--chunks", "x=2", "--zarr-format", 3)
    xr.testing.assert_equal(read_dataset(output, consolidated=False), read_dataset(store, consolidated=False))


@pytest.mark.parametrize(("source", "target"), [(2, 2), (2, 3), (3, 3)])
def test_nested_groups(cli, store, output, source, target):
    leaf = xr.Dataset({"v": (("y", "x"), patches()[1])}, attrs={"level": NAN})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"title": "tree"}), "a": leaf, "a/b/c": leaf * 2, "none": None})
    tree.to_zarr(store, zarr_format=source, consolidated=True)
    (store / "a/README.txt").write_text("kept")
    cli("rechunk", store, output, "--chunks", "x=4", "--zarr-format", target)
    for consolidated in [True, False]:
        xr.testing.assert_identical(xr.open_datatree(output, engine="zarr", consolidated=consolidated).load(), tree)
    assert zarr.open_group(output, use_consolidated=True)["a/b/c/v"].chunks == (13, 4)
    assert (output / "a/README.txt").read_text() == "kept"


def test_adds_no_consolidated_metadata(cli, store, output):
    cli("rechunk", stores.write_ocean(store, 3, consolidated=False), output, "--chunks", "x=5")
    assert zarr.open_group(output).metadata.consolidated_metadata is None


@pytest.mark.parametrize("target", [2, 3])
def test_an_array_that_cannot_be_decoded_is_copied(cli, store, output, target):
    zarr.create_group(store, zarr_format=2)
    write(store / "plain", patches(), zarr_format=2, dense=False)
    write(store / "lzma", patches(), zarr_format=2, dense=False, compressors=numcodecs.LZMA(**stores.UNDECODABLE_LZMA))
    assert "lzma" in cli("rechunk", store, output, "--chunks", "3,5,7", "--zarr-format", target).stderr
    assert zarr.open_array(output / "lzma").chunks == stores.CHUNKS
    assert_same_bits(read(output / "lzma"), patches())


@pytest.mark.parametrize(
    ("cells", "filters"),
    [
        (np.array(["a", "b"]), [numcodecs.Categorize(["a", "b"], "U1")]),
        (np.array([1, 2], "i4"), [numcodecs.Shuffle(4), numcodecs.Delta("u1")]),
    ],
    ids=["categorize", "delta of bytes"],
)
def test_codecs_without_a_v3_form_are_refused(cli, store, output, cells, filters):
    write(store / "plain", [1.0, 2], (1,), zarr_format=2)
    write(store / "odd", cells, (1,), None, zarr_format=2, filters=filters)
    assert filters[-1].codec_id in cli("rechunk", store, output, "--chunks", 2, "--zarr-format", 3, status=1).stderr
    assert not output.exists()


def test_an_array_without_cells(cli, store, output):
    cli("rechunk", write(store, np.zeros((0, 5)), (1, 2)), output, "--chunks=-1,-1")
    assert read(output).shape == (0, 5)


def test_overhang_does_not_reach_the_output(cli, store, output):
    stores.edit_metadata(write(store, [1.0, 2, 3, 4], (4,)), shape=[3])
    cli("rechunk", store, output, "--chunks", "2")
    stores.edit_metadata(output, shape=[4])
    assert_same_bits(read(output), [1, 2, 3, NAN])


@pytest.mark.parametrize("shards", [[], ["--shards", "3,10,14"]])
def test_keep_empty_stores_every_chunk(cli, store, output, shards):
    cli("rechunk", write(store, patches(), dense=False), output, "--chunks", "3,5,7", "--keep-empty", *shards)
    assert cli.json("scan", output)["arrays"][0]["stored"] == 2 * 3 * 3
    assert_same_bits(read(output), patches())


def test_a_new_fill_value_writes_out_what_was_absent(cli, store, output):
    cells = np.repeat([0.0, NAN, 5, NAN], 3)
    cli("rechunk", write(store, cells, (3,), 0, dense=False), output, "--chunks", "3", "--fill-value", "NaN")
    assert (metadata(output)["fill_value"], chunk_files(output)) == ("NaN", ["c/0", "c/2"])
    assert_same_bits(read(output), cells)


@pytest.mark.parametrize("source", [2, 3])
def test_masked_fill_drops_the_masked_chunks(cli, store, output, source):
    stores.write_ocean(store, source, write_empty_chunks=False)
    cli("rechunk", store, output, "--chunks", "x=6", "--fill-value", "masked", "--zarr-format", 3)
    xr.testing.assert_identical(read_dataset(output), read_dataset(store))
    for name, fill in {"ice": -32767, "depth": -9999}.items():
        assert metadata(output / name)["fill_value"] == fill
        assert len(chunk_files(output / name)) == stores.reference_scan(patches(), dense=False)["stored"]


def test_under_a_null_fill_whatever_was_stored_stays_stored(cli, store, output):
    write(store, np.zeros(12, "i2"), (3,), None, zarr_format=2)
    for absent in "023":
        (store / absent).unlink()
    cli("rechunk", store, output, "--chunks", "2")
    assert (metadata(output)["fill_value"], chunk_files(output)) == (None, ["1", "2"])
    assert "null" in cli("rechunk", store, output, "--chunks", "2", "--zarr-format", 3, "--overwrite").stderr
    assert (metadata(output)["fill_value"], metadata(output).get("attributes", {})) == (0, {})


@pytest.mark.parametrize(
    ("cells", "codec"),
    [
        (np.array([1e30, 1e30, 1, 1]), numcodecs.Delta("f8")),
        (np.array([NAN, NAN, 1, 1]), numcodecs.Delta("f8")),
        (np.array([-100, -100, 100, 100]), numcodecs.Delta("i8", "i1")),
    ],
)
def test_a_filter_that_would_change_a_cell_fails(cli, store, output, tmp_path, cells, codec):
    assert_same_bits(read(write(store, cells, (2,), 0, zarr_format=2, filters=[codec])), cells)
    assert re.search("filter|codec", cli("rechunk", store, output, "--chunks", "4", status=1).stderr)
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize(("dtype", "stored"), [("f4", "u2"), ("f8", "i2")])
def test_scale_and_offset_pass_when_no_cell_changes(cli, store, output, dtype, stored):
    cells = np.random.default_rng(8).uniform(274, 290, (10, 10)).astype(dtype)
    write(store, cells, (5, 5), zarr_format=2, filters=[numcodecs.FixedScaleOffset(273.15, 100, dtype, stored)])
    cli("rechunk", store, output, "--chunks", "3,7")
    assert_same_bits(read(output), read(store))


@pytest.mark.parametrize(
    ("source", "flags", "cause"),
    [
        (3, ["--chunks", "height=2"], "height"),
        (3, ["--chunks", "1,1,1,1"], "rank"),
        (3, ["--chunks", "x=2", "--zarr-format", "2"], "v2"),
        (2, ["--chunks", "x=2", "--shards", "x=4"], "--zarr-format 3"),
        (2, ["--chunks", "x=2", "--fill-value", "masked"], "--zarr-format 3"),
        (3, ["--chunks", "x=2", "--fill-value", "1"], "one array"),
    ],
)
def test_a_request_that_does_not_fit_is_refused(cli, store, output, tmp_path, source, flags, cause):
    zarr.create_group(store, zarr_format=source)
    names = {"dimension_names": ["x"]} if source == 3 else {"attributes": {"_ARRAY_DIMENSIONS": ["x"]}}
    for name in "ab":
        write(store / name, np.ones(4), (4,), zarr_format=source, **names)
    assert cause in cli("rechunk", store, output, *flags, status=1).stderr
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize("fill", ["1.5", "256", "NaN"])
def test_a_fill_that_the_type_cannot_hold_is_refused(cli, store, output, fill):
    write(store, np.ones(4, "u1"), (4,), 0)
    assert "uint8" in cli("rechunk", store, output, "--chunks", "2", "--fill-value", fill, status=1).stderr


def time_slices():
    cells = np.random.default_rng(9).random((61, 48, 50), "f4")
    cells[10:30], cells[:, :16, :20] = NAN, NAN
    return cells


@pytest.mark.parametrize("shards", [[], ["--shards", "61,24,25"]])
def test_slices_become_series_through_temporary_files(cli, store, output, tmp_path, shards):
    cells = time_slices()
    write(store, cells, (1, 48, 50), dense=False)
    report = cli.json("rechunk", store, output, "--chunks=-1,8,5", "--max-mem", "128KiB", *shards)
    assert report["work"]["bytes_staged"] > 0
    assert_same_bits(stores.read_with_tensorstore(output), cells)
    assert sorted(tmp_path.iterdir()) == [store, output]
    assert {entry.name for entry in output.iterdir()} == {"c", "zarr.json"}
    assert not list(output.rglob(stores.TEMPORARY))


@pytest.mark.parametrize("shards", [[], ["--shards", "61,24,25"]])
def test_the_least_budget_in_the_refusal_is_enough(cli, store, output, shards, backend):
    cells = time_slices()[:, :24, :25]
    write(store, cells, (2, 24, 25), dense=False)
    request = ["rechunk", store, output, "--chunks=-1,8,5", *shards, "--backend", backend, "--max-mem"]
    rounded, exact = re.search(r"--max-mem (\w+) \((\d+) bytes", cli(*request, "1KiB", status=1).stderr).groups()
    cli(*request, int(exact) - 1, status=1)
    cli(*request, exact)
    assert_same_bits(stores.read_with_tensorstore(output), cells)
    cli(*request, rounded, "--overwrite")


def test_a_vast_grid_costs_only_what_is_stored(cli, store, output):
    stores.edit_metadata(write(store, np.ones((4, 4)), (2, 2)), shape=[2**30, 2**30])
    assert cli.json("rechunk", store, output, "--chunks", "3,4")["work"]["bytes_decoded"] <= 2 * 16 * 8
    assert chunk_files(output) == ["c/0/0", "c/1/0"]


def test_v3_keeps_the_mask_of_fixed_length_bytes(cli, tmp_path):
    source, target, named = tmp_path / "in.zarr", tmp_path / "out.zarr", {"_ARRAY_DIMENSIONS": ["x"]}
    zarr.create_group(source, zarr_format=2)
    write(source / "name", np.array([b"ab", b"c"], "S3"), (2,), fill=b"ab", zarr_format=2, attributes=named)
    write(source / "v", [1.0, 2.0], (2,), zarr_format=2, attributes=named)
    cli("rechunk", source, target, "--chunks", "1", "--zarr-format", "3")
    assert xr.open_zarr(target, consolidated=False).name.isnull().values.tolist() == [True, False]


@pytest.mark.parametrize(
    "options",
    [{"chunks": (1,), "shards": (2**16,)}, {"chunks": (2**16,), "compressors": zarr.codecs.ZstdCodec(level=19)}],
)
def test_the_budget_counts_shard_indices_and_large_compressor_tables(cli, tmp_path, options):
    source = write(tmp_path / "in.zarr", np.ones(3), **options)
    refused = cli("rechunk", source, tmp_path / "out.zarr", "--chunks", 2**19, "--max-mem", "24MiB", status=1)
    assert "the least that would do" in refused.stderr


def test_the_budget_counts_a_shard_that_is_compressed_as_a_whole(cli, tmp_path):
    sharding = zarr.codecs.ShardingCodec(chunk_shape=(2**12,))
    source = write(tmp_path / "in.zarr", np.ones(3), (2**22,), serializer=sharding, compressors=zarr.codecs.ZstdCodec())
    refused = cli("rechunk", source, tmp_path / "out.zarr", "--chunks", 2, "--max-mem", "16MiB", status=1).stderr
    least = refused.split("--max-mem ")[1].split()[0]
    assert 32 < int(least.removesuffix("MiB")) < 64
    cli("rechunk", source, tmp_path / "out.zarr", "--chunks", 2, "--max-mem", least)
