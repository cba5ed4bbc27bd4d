"""`export` writes files that python-blosc2 reads, and can go on writing to."""

import blosc2
import numpy as np
import pytest

import stores
from stores import LAYOUTS, NAN, assert_same_bits, background, patches, write


@pytest.fixture
def store(tmp_path):
    return tmp_path / "in.zarr"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.b2nd"


def load(file):
    return blosc2.open(str(file), mode="r")


@pytest.mark.parametrize("dtype", [*stores.NUMBER_TYPES, *stores.TIME_TYPES, "M8[10ms]"])
@pytest.mark.parametrize("zarr_format", [2, 3])
def test_every_type(cli, store, output, dtype, zarr_format):
    cells = patches(dtype)
    stored = cells.astype(cells.dtype.newbyteorder(">")) if zarr_format == 2 else cells
    write(store, stored, fill=background(dtype), dense=False, zarr_format=zarr_format)
    cli("export", store, output, "--chunks", "3,5,7", "--blocks", "2,3,4")
    exported = load(output)
    assert (exported.chunks, exported.blocks) == ((3, 5, 7), (2, 3, 4))
    assert_same_bits(exported[...], cells)
    assert_same_bits(exported[1:5, 4:13, 6:15], cells[1:5, 4:13, 6:15])


@pytest.mark.parametrize("name", ["v2-delta-astype", *stores.ARRANGEMENTS, *stores.SHARDS])
def test_every_arrangement(cli, store, output, name):
    cells = LAYOUTS[name].write(store, dense=False)
    cli("export", store, output)
    assert_same_bits(load(output)[...], cells)


def test_blocks_are_padded_with_zeros(cli, store, output, backend):
    cells = np.arange(1, 71, dtype="i4").reshape(10, 7)
    write(store, cells, (3, 3), -1)
    report = cli.json("export", store, output, "--chunks", "6,5", "--blocks", "4,3", "--backend", backend)
    assert (report["work"]["chunks_repacked_on_gpu"] > 0) == (backend == "gpu")
    exported = load(output)
    for number, (_, where) in enumerate(stores.chunk_slices(cells.shape, (6, 5))):
        chunk = cells[where]
        extended = np.pad(chunk, [(0, 8 - chunk.shape[0]), (0, 6 - chunk.shape[1])])
        assert exported.schunk.decompress_chunk(number) == extended.reshape(2, 4, 2, 3).swapaxes(1, 2).tobytes()


@pytest.mark.parametrize(
    ("cells", "chunks"), [(2.5, ()), (NAN, ()), (np.zeros(0), (4,)), (np.zeros((3, 0)), (2, 2))], ids=str
)
def test_scalars_and_arrays_without_cells(cli, store, output, cells, chunks):
    cli("export", write(store, cells, chunks), output)
    assert_same_bits(load(output)[()], cells)


def test_the_highest_rank(cli, store, output):
    cells = np.arange(8.0).reshape((2, 2, 2) + (1,) * 12)
    cli("export", write(store, cells, (1,) * 15), output)
    assert_same_bits(load(output)[...], cells)


@pytest.mark.parametrize(
    ("dtype", "fill", "special"),
    [
        ("i2", 0, "ZERO"),
        ("f4", NAN, "NAN"),
        ("f8", NAN, "NAN"),
        ("f2", NAN, "VALUE"),
        ("f4", -0.0, "VALUE"),
        ("i4", 0x7FC00000, "VALUE"),
        ("c16", complex(NAN, 1), "VALUE"),
        ("?", True, "VALUE"),
    ],
)
def test_a_chunk_of_fill_has_no_payload(cli, store, output, dtype, fill, special):
    cells = np.full(30, fill, dtype)
    cells[8:16] = np.arange(8)
    write(store, cells, (8,), fill)
    (store / "c/0").unlink()
    report = cli.json("export", store, output, "--blocks", "3")
    assert (report["chunks"], report["stored"], report["file_bytes"]) == (4, 1, output.stat().st_size)
    exported = load(output)
    kinds = [chunk.special.name for chunk in exported.schunk.iterchunks_info()]
    assert kinds[1] == "NOT_SPECIAL"
    assert {kinds[0], *kinds[2:]} <= {special, "VALUE"}
    assert_same_bits(exported[...], cells)
    assert_same_bits(exported[17:20], cells[17:20])


@pytest.mark.parametrize("fill", [0, NAN, 5])
def test_an_array_of_nothing_but_fill(cli, store, output, fill):
    cells = np.full((9, 9), fill, "f4")
    cli("export", write(store, cells, (4, 4), fill, dense=False), output)
    assert_same_bits(load(output)[...], cells)


@pytest.mark.parametrize("blocks", ["1", "7", "1000", "40000"])
def test_incompressible_cells(cli, store, output, blocks):
    cells = np.random.default_rng(5).integers(0, 2**64, 50_000 if len(blocks) > 1 else 500, "u8")
    cells[len(cells) // 2 :][:100] = 1
    cli("export", write(store, cells, (40_000 if len(blocks) > 1 else 400,), 0), output, "--blocks", blocks)
    assert_same_bits(load(output)[...], cells)
    assert_same_bits(load(output)[390:410], cells[390:410])


def test_smooth_cells_are_compressed_in_small_blocks(cli, store, output):
    cells = np.arange(600 * 500, dtype="i4").reshape(600, 500)
    cli("export", write(store, cells, cells.shape, 0), output)
    exported = load(output)
    assert exported.chunks == cells.shape
    assert exported.blocksize <= 256 << 10
    assert output.stat().st_size < cells.nbytes / 10
    assert_same_bits(exported[...], cells)


@pytest.mark.parametrize("fill", [0, NAN, -1])
def test_blosc2_can_update_and_grow_the_file(cli, store, output, fill):
    cells = patches("f4", fill)
    cli("export", write(store, cells, fill=fill), output, "--blocks", "2,3,4")
    exported = blosc2.open(str(output), mode="a")
    exported[0:3, 2:9, 1:8] = cells[0:3, 2:9, 1:8] = 42
    exported.resize((7, 13, 17))
    exported[5:] = 9
    exported.schunk.vlmeta["history"] = "grown"
    del exported
    grown = load(output)
    assert_same_bits(grown[...], np.concatenate([cells, np.full((2, 13, 17), 9, "f4")]))
    assert grown.schunk.vlmeta["history"] == "grown"


@pytest.mark.parametrize(
    ("flags", "status", "cause"),
    [
        (["--chunks", "2,0,6"], 2, "zero"),
        (["--blocks", "2,0,6"], 2, "zero"),
        (["--blocks", "2,5,6"], 1, "block"),
        (["--chunks", "2,4"], 1, "rank"),
        (["--blocks", "2,4"], 1, "rank"),
        (["--chunks", "512,1024,1024"], 1, "2 GiB"),
        (["--chunks", "511,1024,1024", "--blocks", "2,8,8"], 1, "2 GiB"),
    ],
)
def test_a_bad_layout_is_refused_before_any_write(cli, store, tmp_path, flags, status, cause):
    write(store, patches(), dense=False)
    assert cause in cli("export", store, tmp_path / "new/out.b2nd", *flags, status=status).stderr
    assert list(tmp_path.iterdir()) == [store]


def test_what_the_format_cannot_hold_is_refused(cli, store, output):
    write(store / "deep", np.ones((1,) * 16), (1,) * 16)
    write(store / "text", np.array(["a"]), (1,), "")
    stores.edit_metadata(write(store / "brain", np.ones(1, "u2"), (1,), 0), data_type="bfloat16")
    assert "bfloat16" in cli("export", store / "brain", output, status=1).stderr
    assert "15" in cli("export", store / "deep", output, status=1).stderr
    assert "type" in cli("export", store / "text", output, status=1).stderr
    assert "array" in cli("export", store, output, status=1).stderr
    assert not output.exists()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_warns_of_packing_and_masks_that_are_lost(cli, store, output, zarr_format):
    stores.write_ocean(store, zarr_format)
    warning = cli("export", store / "ice", output).stderr
    assert all(word in warning for word in ["warning", "scale_factor", "add_offset"])
    assert_same_bits(load(output)[...], stores.read(store / "ice"))
    assert "warning" in cli("export", store / "depth", output, "--overwrite").stderr
    assert cli("export", store / "count", output, "--overwrite").stderr == ""


def test_a_nan_marker_is_no_loss_to_warn_of(cli, tmp_path):
    source = stores.write(tmp_path / "a.zarr", [1.0], (1,), attributes={"_FillValue": "AAAAAAAA+H8="})
    assert cli.json("export", source, tmp_path / "a.b2nd")["warnings"] == []
