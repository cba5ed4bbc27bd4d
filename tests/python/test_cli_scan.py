"""`scan` reads every type, codec and arrangement as the libraries that wrote them do."""

import numcodecs
import numpy as np
import pytest
import tensorstore as ts
from zarr.codecs import BytesCodec

import stores
from stores import CHUNKS, LAYOUTS, NAN, assert_scans_as, background, patches, reference_scan, write

TYPES = stores.NUMBER_TYPES + stores.TIME_TYPES
BLOSC = {
    f"blosc-{name}-{shuffle}": numcodecs.Blosc(name, 5, shuffle)
    for name in ["blosclz", "lz4", "lz4hc", "zlib", "zstd"]
    for shuffle in range(3)
}
PROBED = {"raw": None, "zstd": numcodecs.Zstd(), "gzip": numcodecs.GZip(1), "zlib": numcodecs.Zlib(1)} | BLOSC


def test_every_type_in_both_byte_orders_and_formats(cli, tmp_path, backend):
    expected = {}
    for dtype in TYPES:
        cells, fill, name = patches(dtype), background(dtype), np.dtype(dtype).name
        writers = {
            "v3-big": (cells, {"serializer": BytesCodec(endian="big")}),
            "v2-little": (cells, {"zarr_format": 2}),
        }
        writers["v2-big"] = (cells.astype(cells.dtype.newbyteorder(">")), {"zarr_format": 2})
        for kind, (stored, options) in writers.items():
            write(tmp_path / kind / name, stored, (3, 7, 9), fill, **options)
            expected[f"{kind}/{name}"] = reference_scan(cells, (3, 7, 9), fill)
    found = stores.by_path(cli.json("scan", tmp_path, "--stats", "--list", "empty", "--backend", backend))
    assert {path: {name: array[name] for name in expected[path]} for path, array in found.items()} == expected


@pytest.mark.parametrize("endian", ["little", "big"])
def test_bfloat16(cli, tmp_path, endian):
    cells = patches("f4")
    metadata = {
        "shape": cells.shape,
        "data_type": "bfloat16",
        "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": CHUNKS}},
        "codecs": [{"name": "bytes", "configuration": {"endian": endian}}],
    }
    stores.open_tensorstore(tmp_path, metadata).write(cells.astype(ts.bfloat16.numpy_dtype)).result()
    assert_scans_as(cli, tmp_path, reference_scan(cells))


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout(cli, tmp_path, name):
    layout = LAYOUTS[name]
    cells = layout.write(tmp_path)
    assert_scans_as(cli, tmp_path, reference_scan(cells, layout.chunks, layout.fill))


@pytest.mark.parametrize("name", ["v2-fixedscaleoffset", "v2-nested-keys", "rectilinear-runs", *stores.SHARDS])
def test_layout_with_absent_chunks(cli, tmp_path, name):
    layout = LAYOUTS[name]
    cells = layout.write(tmp_path, dense=False)
    assert_scans_as(cli, tmp_path, reference_scan(cells, layout.chunks, layout.fill, dense=False))


def test_shards_written_by_tensorstore_behind_a_transpose(cli, tmp_path):
    cells = patches()
    inner = {"chunk_shape": [6, 2, 4], "codecs": [{"name": "bytes"}, {"name": "zstd"}]}
    metadata = {
        "shape": cells.shape,
        "data_type": "float32",
        "fill_value": "NaN",
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": [4, 12, 12]}},
        "codecs": [
            {"name": "transpose", "configuration": {"order": [2, 0, 1]}},
            {"name": "sharding_indexed", "configuration": inner},
        ],
    }
    stores.open_tensorstore(tmp_path, metadata).write(cells).result()
    assert_scans_as(cli, tmp_path, reference_scan(cells))


@pytest.mark.parametrize(("dtype", "stored"), [("f4", "u2"), ("f8", "i2"), ("f4", "u1"), ("f8", "f4")])
def test_fixedscaleoffset_rounds_as_numpy_does(cli, tmp_path, dtype, stored):
    cells = np.random.default_rng(1).uniform(274, 290, (6, 6)).astype(dtype)
    write(tmp_path, cells, (3, 3), zarr_format=2, filters=[numcodecs.FixedScaleOffset(273.15, 10, dtype, stored)])
    assert_scans_as(cli, tmp_path, reference_scan(stores.read(tmp_path), (3, 3)))


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.filterwarnings("ignore:Numcodecs codecs")
def test_lzma_is_named_in_the_error(cli, tmp_path, zarr_format):
    codec = (numcodecs if zarr_format == 2 else stores.v3_numcodecs).LZMA(**stores.UNDECODABLE_LZMA)
    write(tmp_path / "packed", patches(), zarr_format=zarr_format, compressors=codec)
    write(tmp_path / "plain", patches(), zarr_format=zarr_format)
    report = cli.json("scan", tmp_path, status=1)
    assert list(stores.by_path(report)) == ["plain"]
    assert [(error["path"], "lzma" in error["reason"]) for error in report["errors"]] == [("packed", True)]


def large_chunks(dtype="f4"):
    """Chunks of over 128 KiB: full, empty twice, with one late cell, with one early cell, and of markers only."""
    cells = np.full((6, 190, 191), NAN, dtype)
    cells[0] = np.random.default_rng(2).integers(1, 1000, cells.shape[1:])
    cells[3, -1, -1] = -0.5
    cells[4, 0, 1] = 2000
    cells[5] = -9999
    return cells


@pytest.mark.parametrize("name", PROBED)
def test_probes_agree_with_a_full_decode(cli, tmp_path, name):
    cells, chunks = large_chunks(), (1, 190, 191)
    write(tmp_path, cells, chunks, zarr_format=2, compressors=PROBED[name], attributes={"missing_value": -9999})
    expected = reference_scan(cells, chunks, markers=[-9999])
    assert_scans_as(cli, tmp_path, expected)
    assert cli.json("scan", tmp_path, "--no-shortcuts", "--list", "empty")["arrays"][0]["listed"] == expected["listed"]


def test_blosc_lz4_on_each_backend(cli, tmp_path, backend):
    cells, chunks = large_chunks()[2:], (1, 190, 191)
    write(tmp_path, cells, chunks, zarr_format=2, compressors=BLOSC["blosc-lz4-1"])
    [found] = cli.json("scan", tmp_path, "--stats", "--list", "empty", "--backend", backend)["arrays"]
    expected = reference_scan(cells, chunks)
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("name", ["raw", "zstd", "gzip", "blosc-lz4-1", "blosc-zstd-2"])
@pytest.mark.parametrize(("dtype", "order"), [("<f4", "C"), (">f8", "F")])
def test_a_probe_takes_no_overhang_for_data(cli, tmp_path, name, dtype, order):
    cells = np.ones((400, 400), dtype)
    cells[200:203], cells[:, 200:203] = NAN, NAN
    write(tmp_path, cells, (200, 200), zarr_format=2, compressors=PROBED[name], order=order)
    stores.edit_metadata(tmp_path, shape=[203, 203])
    assert_scans_as(cli, tmp_path, reference_scan(cells[:203, :203], (200, 200)))


@pytest.mark.parametrize("name", ["raw", "zstd", "gzip", "zlib", "blosc-lz4-1"])
def test_a_probe_reads_a_fraction_of_a_full_chunk(cli, tmp_path, name):
    cells = np.random.default_rng(3).random((1024, 512), "f4") + 1
    write(tmp_path, cells, cells.shape, zarr_format=2, compressors=PROBED[name])
    size = (tmp_path / "0.0").stat().st_size
    assert cli.json("scan", tmp_path)["work"]["bytes_read"] < size / 2
    thorough = cli.json("scan", tmp_path, "--no-shortcuts")["work"]
    assert thorough["bytes_read"] >= size
    assert thorough["bytes_decoded"] >= cells.nbytes


def test_probes_inside_shards(cli, tmp_path):
    cells, chunks = large_chunks(), (1, 190, 191)
    write(tmp_path, cells, chunks, shards=(4, 190, 191), attributes={"missing_value": -9999})
    assert_scans_as(cli, tmp_path, reference_scan(cells, chunks, markers=[-9999]))


def test_an_edge_chunk_lends_no_verdict_to_a_whole_one(cli, tmp_path):
    cells = np.tile(np.array([[NAN, 1], [NAN, NAN]], "f4"), (4, 4))
    write(tmp_path, cells, (2, 2))
    stores.edit_metadata(tmp_path, shape=[7, 7])
    assert_scans_as(cli, tmp_path, reference_scan(cells[:7, :7], (2, 2)), "--threads", 1)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize(("cells", "chunks"), [(2.5, ()), (NAN, ()), (np.zeros((0, 4)), (1, 2))])
def test_scalars_and_arrays_without_cells(cli, tmp_path, zarr_format, cells, chunks):
    cells = np.asarray(cells)
    write(tmp_path, cells, chunks, zarr_format=zarr_format)
    assert_scans_as(cli, tmp_path, reference_scan(cells, chunks))


def test_a_vast_grid_costs_only_what_is_stored(cli, tmp_path):
    write(tmp_path, np.array([[1, -1], [-1, -1]], "i2"), (1, 1), 0, attributes={"_FillValue": -1})
    stores.edit_metadata(tmp_path, shape=[2**30, 2**30])
    [found] = cli.json("scan", tmp_path, "--stats")["arrays"]
    assert (found["chunks"], found["stored"], found["empty"], found["valid"]) == (2**60, 4, 3, 2**60 - 3)
    assert (found["domain"], found["min"], found["max"]) == ([[0, 2**30], [0, 2**30]], 0, 1)


def test_a_marker_attribute_that_is_no_number_still_makes_the_fill_data(cli, tmp_path):
    stores.write(tmp_path, np.zeros(2, "i2"), (1,), fill=0, attributes={"missing_value": "n/a"})
    [array] = cli.json("scan", tmp_path)["arrays"]
    assert (array["missing"], array["empty"]) == ([], 0)
