"""Metadata in the spelling of other writers reads as they meant it, and comes out so that zarr-python agrees."""

import blosc2
import numcodecs
import numpy as np
import pytest
import zarr

import stores
from stores import assert_same_bits, assert_scans_as, metadata, patches, read, reference_scan, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def stored_cells(cli, store, tmp_path):
    """Every cell as chunkscan decodes it, by way of a format without filters."""
    cli("export", store, tmp_path / "cells.b2nd")
    return blosc2.open(str(tmp_path / "cells.b2nd"), mode="r")[...]


@pytest.mark.parametrize(
    ("dtype", "astype"),
    [("f4", "f8"), ("f2", "f4"), ("f8", "f4"), ("f4", "i4"), ("f4", "i2"), ("i2", "f4"), ("i2", "i8"), ("u1", "i2")],
)
def test_delta_sums_as_numpy_does(cli, store, tmp_path, dtype, astype):
    """The steps are not those of an encoder, so that every way of summing them gives another result."""
    write(
        store, np.ones(600, dtype), (600,), 0, zarr_format=2, compressors=None, filters=numcodecs.Delta(dtype, astype)
    )
    largest = {"f4 i4": 2**28, "f4 i2": 2**15}.get(f"{dtype} {astype}", 30)
    (store / "0").write_bytes(np.random.default_rng(5).uniform(-largest, largest, 600).astype(astype).tobytes())
    assert_same_bits(stored_cells(cli, store, tmp_path), read(store))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("spelling", "prunable"), [("-0", "0"), ("-0.0", "1"), ("-0e0", "1")])
def test_minus_zero_without_a_point_is_an_integer(cli, store, output, zarr_format, spelling, prunable):
    file = stores.metadata_file(write(store, np.array([0.0, -0.0], "f4"), (1,), 0, zarr_format=zarr_format))
    stores.edit_metadata(store, shape=[3], fill_value="?")
    file.write_text(file.read_text().replace('"?"', spelling))
    cells = read(store)
    assert np.signbit(cells[2]) == (spelling != "-0")
    cli("rechunk", store, output, "--chunks", "3")
    assert_same_bits(read(output), cells)
    assert cli.json("scan", store, "--list", "prunable")["arrays"][0]["listed"] == [[int(prunable)]]
    cli("prune", store)
    assert_same_bits(read(store), cells)


AS_TEXT = [
    (numcodecs.Zstd(13, checksum=False), {"level": "13", "checksum": "NO"}),
    (numcodecs.Zstd(2, checksum=True), {"level": "2", "checksum": "YES"}),
    (numcodecs.Zlib(6), {"level": "6"}),
    (numcodecs.GZip(7), {"level": "7"}),
    (numcodecs.Blosc("lz4", 5, 1), {"clevel": "5", "shuffle": "BYTE"}),
    (numcodecs.Blosc("zstd", 3, 2), {"clevel": "3", "shuffle": "BIT"}),
    (numcodecs.Blosc("lz4", 5, 0), {"shuffle": "NONE", "blocksize": "0"}),
    (numcodecs.Blosc("lz4", 5, 1), {"shuffle": "1"}),
]


@pytest.mark.parametrize(("codec", "spelled"), AS_TEXT, ids=lambda value: getattr(value, "codec_id", ""))
def test_settings_as_text_give_the_output_of_proper_ones(cli, tmp_path, codec, spelled):
    cells = patches()[1]
    proper, as_text = (write(tmp_path / name, cells, (7, 9), zarr_format=2, compressors=codec) for name in "ab")
    stores.edit_metadata(proper, compressor=codec.get_config())
    stores.edit_metadata(as_text, compressor=codec.get_config() | spelled)
    assert_scans_as(cli, as_text, reference_scan(cells, (7, 9)))
    for zarr_format in [2, 3]:
        expected, found = (tmp_path / f"{name}-{zarr_format}.zarr" for name in "ab")
        for source, output in [(proper, expected), (as_text, found)]:
            cli("rechunk", source, output, "--chunks", "13,17", "--zarr-format", zarr_format)
        assert stores.snapshot(found) == stores.snapshot(expected)
        assert_same_bits(read(found), cells)


@pytest.mark.parametrize("size", [0, "0"], ids=["number", "text"])
@pytest.mark.parametrize("dtype", ["i2", "f8"])
def test_a_shuffle_of_size_zero_is_by_the_cell(cli, store, output, dtype, size):
    cells, fill = patches(dtype)[1], stores.background(dtype)
    shuffle = numcodecs.Shuffle(cells.itemsize)
    write(store, cells, (7, 9), fill, zarr_format=2, filters=[shuffle], compressors=numcodecs.Zlib())
    stores.edit_metadata(store, filters=[{"id": "shuffle", "elementsize": size}])
    assert_scans_as(cli, store, reference_scan(cells, (7, 9), fill))
    for zarr_format in [3, 2]:
        cli("rechunk", store, output, "--chunks", "5,5", "--zarr-format", zarr_format, "--overwrite")
        assert_same_bits(read(output), cells)
    assert metadata(output)["filters"] == [shuffle.get_config()]


BIG_ENDIAN = {
    "quantize": (">f8", [numcodecs.Quantize(2, ">f8")]),
    "quantize-astype": (">f8", [numcodecs.Quantize(2, ">f8", ">f4")]),
    "delta": (">i4", [numcodecs.Delta(">i4")]),
    "delta-astype": (">i4", [numcodecs.Delta(">i4", ">i2")]),
    "delta-to-little-endian": (">i4", [numcodecs.Delta(">i4", "<i2")]),
    "astype": (">f8", [numcodecs.AsType(">f4", ">f8")]),
    "astype-from-little-endian": ("<f8", [numcodecs.AsType(">f4", "<f8")]),
    "fixedscaleoffset": (">f4", [numcodecs.FixedScaleOffset(-100, 4, ">f4", ">u2")]),
    "two-filters": (">f8", [numcodecs.FixedScaleOffset(0, 4, ">f8", ">i4"), numcodecs.Delta(">i4")]),
}


@pytest.mark.parametrize("name", BIG_ENDIAN)
def test_big_endian_filters_read_the_same_in_v3(cli, store, output, name):
    dtype, filters = BIG_ENDIAN[name]
    write(store, np.arange(-20, 20).reshape(5, 8).astype(dtype), (3, 8), 0, zarr_format=2, filters=filters)
    for chunks in [[], ["--chunks", "2,3"]]:
        cli("rechunk", store, output, *chunks, "--zarr-format", 3, "--overwrite")
        assert_same_bits(read(output), read(store))


@pytest.mark.parametrize("name", BIG_ENDIAN)
def test_a_copied_coordinate_with_big_endian_filters_reads_the_same_in_v3(cli, store, output, name):
    dtype, filters = BIG_ENDIAN[name]
    named = {"zarr_format": 2, "attributes": {"_ARRAY_DIMENSIONS": ["x"]}}
    write(store / "x", np.arange(1, 9).astype(dtype), (8,), None, filters=filters, **named)
    write(store / "v", np.ones(8), (8,), **named)
    cli("rechunk", store, output, "--chunks", "x=3", "--zarr-format", 3)
    assert_same_bits(read(output / "x"), read(store / "x"))


def write_records(store, dtype, *, has_fill):
    zarr.create_group(store, zarr_format=2)
    write(store / "plain", [1.0, 2], (1,), zarr_format=2)
    cells = np.array([tuple(range(start, start + len(dtype.names))) for start in [1, 10, 20]], dtype)
    write(store / "stations", cells, (2,), cells[1] if has_fill else None, zarr_format=2)
    stores.edit_metadata(store / "stations", shape=[6])


@pytest.mark.parametrize("has_fill", [False, True])
@pytest.mark.parametrize("dtype", ["<i2,<f8,u1", ">i4,>f4,i1", "<u8,S3,<U2,?"])
def test_records_become_a_struct(cli, store, output, dtype, has_fill):
    write_records(store, np.dtype(dtype), has_fill=has_fill)
    cli("rechunk", store, output, "--chunks", "2", "--zarr-format", 3)
    assert metadata(output / "stations")["data_type"]["name"] == "struct"
    assert_same_bits(zarr.open_group(output)["stations"][...], read(store / "stations"))
    assert_same_bits(read(output / "plain"), [1.0, 2])


@pytest.mark.parametrize("fields", [[["a", "<i2"], ["b", ">i2"]], [["a", "<i2", [2]]]], ids=["orders", "subarray"])
def test_records_that_v3_cannot_describe_are_refused_by_name(cli, store, output, fields):
    write_records(store, np.dtype("<i2,<i2"), has_fill=False)
    stores.edit_metadata(store / "stations", dtype=fields)
    assert "stations" in cli("rechunk", store, output, "--chunks", "2", "--zarr-format", 3, status=1).stderr
    assert not output.exists()
