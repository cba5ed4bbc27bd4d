"""`chunkscan.open` on every kind of source: its indexing, patches and batches, held to NumPy."""

import shutil
import tracemalloc

import icechunk
import ml_dtypes
import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore, WrapperStore

import chunkscan
import cubes
import netcdf_files
import stores
from stores import CHUNKS, LAYOUTS, NAN, NUMBER_TYPES, SHAPE, TIME_TYPES, assert_same_bits, patches, write, write_ocean
from windows import assert_opens_as, cut, origins_with_data, random_key

NUMBERED = np.arange(np.prod(SHAPE), dtype="i4").reshape(SHAPE)


@pytest.fixture(scope="module")
def numbered(tmp_path_factory):
    """Each cell holds its own number, and -1 is the marker."""
    return write(tmp_path_factory.mktemp("numbered"), NUMBERED, fill=-1, dimension_names=["time", None, "x"])


def test_open_does_not_hide_the_builtin():
    names = {}
    exec("from chunkscan import *", names)
    assert "open" not in chunkscan.__all__
    assert "open" not in names
    assert names["OpenArray"] is chunkscan.OpenArray


def test_it_describes_itself(numbered):
    array = chunkscan.open(numbered)
    assert (array.shape, array.dtype, array.chunks, array.dims) == (SHAPE, "i4", CHUNKS, ("time", None, "x"))
    assert (array.ndim, len(array)) == (3, 5)
    assert repr(array) == "<chunkscan.OpenArray int32 (5, 13, 17) in chunks of (2, 4, 6)>"


def test_numpy_takes_it_for_an_array(numbered):
    array = chunkscan.open(numbered)
    assert_same_bits(np.asarray(array), NUMBERED)
    assert_same_bits(np.asarray(array, "f8"), NUMBERED.astype("f8"))
    assert_same_bits(np.stack(list(array)), NUMBERED)
    with pytest.raises(ValueError, match="copy"):
        array.__array__(copy=False)


def test_what_cannot_be_opened_is_refused(tmp_path):
    write_ocean(tmp_path / "a.zarr", 2)
    with pytest.raises(FileNotFoundError):
        chunkscan.open(tmp_path / "none.zarr")
    with pytest.raises((FileNotFoundError, ValueError), match="salt"):
        chunkscan.open(tmp_path / "a.zarr", array="salt")
    for options in [{}, {"array": "note"}, {"array": "sst", "cache": "much"}, {"array": "sst", "cache": -1}]:
        with pytest.raises(ValueError):
            chunkscan.open(tmp_path / "a.zarr", **options)
    with pytest.raises(TypeError, match="client"):
        chunkscan.open(tmp_path / "a.zarr", array="sst", client=None)


# Indexing


def test_random_keys_give_what_numpy_gives(numbered, backend):
    array, random = chunkscan.open(numbered, backend=backend), np.random.default_rng(1)
    for _ in range(400 if backend == "cpu" else 40):
        key = random_key(random, SHAPE)
        assert type(array[key]) is type(NUMBERED[key]), key
        np.testing.assert_array_equal(array[key], NUMBERED[key], str(key), strict=True)


def test_rare_keys_give_what_numpy_gives(numbered):
    array = chunkscan.open(numbered)
    keys = np.s_[(), ..., -1, np.uint8(4), np.array(3), (1, 2, 3), (1, 2, ..., 3), 3:3, :: 2**70, -(2**70) : 2**70]
    for key in keys:
        assert type(array[key]) is type(NUMBERED[key]), key
        np.testing.assert_array_equal(array[key], NUMBERED[key], str(key), strict=True)


@pytest.mark.parametrize(
    "key", [5, -6, 2**70, (0, 13), (0, 0, 0, 0), (..., ...), None, True, 1.0, "x", [0, 1], np.arange(2), NUMBERED > 3]
)
def test_other_keys_are_index_errors(numbered, key):
    with pytest.raises(IndexError):
        chunkscan.open(numbered)[key]


def test_what_it_gives_is_the_callers_own(numbered):
    array = chunkscan.open(numbered)
    array[:2, :4, :6][...] = 0
    array.gather([(0, 0, 0)], CHUNKS)[...] = 0
    assert_same_bits(array[...], NUMBERED)


def test_a_step_does_not_read_the_chunks_that_it_passes_over(tmp_path):
    write(tmp_path, np.arange(20.0), (4,))
    (tmp_path / "c/1").write_bytes(b"damaged")
    assert chunkscan.open(tmp_path)[1::8].tolist() == [1, 9, 17]


def test_a_step_does_not_hold_all_the_cells_that_it_passes_over(tmp_path):
    stored = zarr.create_array(tmp_path, shape=(2, 8192, 8192), chunks=(2, 512, 512), dtype="u2", fill_value=7)
    stored[1, 4000:4200, 8000:] = np.arange(200 * 192).reshape(200, 192)
    array = chunkscan.open(tmp_path, backend="cpu")
    tracemalloc.start()
    try:
        thinned = array[:, 50::90, ::-70]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_same_bits(thinned, stored[:, 50::90, 1::70][..., ::-1])
    assert peak < stored.nbytes / 2


# Patches and batches


def test_the_reference_is_right_on_a_case_worked_out_by_hand(tmp_path, backend):
    cells = np.array([[1, NAN, NAN, NAN, 2], [3, 4, NAN, NAN, NAN], [NAN, NAN, 5, 6, NAN]], "f4")
    array = chunkscan.open(write(tmp_path, cells, (2, 3)), backend=backend)
    for min_valid, origins in {0: [[0, 0], [0, 4], [2, 2]], 0.5: [[0, 0], [2, 2]], 0.51: [[0, 0]], 1: []}.items():
        assert array.patches((2, 2), min_valid=min_valid).tolist() == origins
        assert origins_with_data(cells == cells, (2, 2), (2, 2), min_valid).tolist() == origins
    batch = [[[9, 9], [9, 1]], [[5, 6], [9, 9]]]
    assert array.gather([(-1, -1), (2, 2)], (2, 2), pad=9).tolist() == batch
    assert cut(cells, [(-1, -1), (2, 2)], (2, 2), 9).tolist() == batch
    cells[2, 3] = 7
    with pytest.raises(AssertionError):
        assert_opens_as(array, cells)


@pytest.mark.parametrize("seed", range(12))
def test_random_arrays(tmp_path, backend, seed):
    random = np.random.default_rng(seed)
    rank = 1 + seed % 4
    shape = random.integers(2, [90, 24, 10, 6][rank - 1], rank)
    chunks = random.integers(shape // 4 + 1, shape + 2)
    cells = random.integers(1, 100, shape).astype(random.choice(["u1", "i2", "f4", "f8"]))
    cells[random.random(shape) < random.random()] = 111
    cells[: chunks[0]] = 111
    layout = [{}, {"zarr_format": 2, "order": "F"}, {"shards": (2 * chunks).tolist()}][seed % 3]
    write(tmp_path, cells, chunks.tolist(), 111, dense=seed % 2 == 0, **layout)
    array = chunkscan.open(tmp_path, backend=backend, cache=random.choice(["0", "500", "1MiB"]))
    assert_opens_as(array, cells, 111, cells != 111, seed=seed, rounds=4)


@pytest.mark.parametrize("dtype", NUMBER_TYPES + TIME_TYPES)
def test_every_type(tmp_path, backend, dtype):
    marker = 125 if np.dtype(dtype).kind in "iu" else stores.background(dtype)
    cells = patches(dtype, marker)
    write(tmp_path, cells, (3, 7, 9), marker, dense=False)
    array = chunkscan.open(tmp_path, backend=backend)
    data = (cells == cells) & ~stores.has_bits_of(cells, marker)
    assert_opens_as(array, cells, marker, data, has_background=stores.is_zero(marker))


def test_bfloat16(tmp_path, backend):
    cells = patches().astype(ml_dtypes.bfloat16)
    grid = {"name": "regular", "configuration": {"chunk_shape": CHUNKS}}
    metadata = {"shape": SHAPE, "data_type": "bfloat16", "fill_value": "NaN", "chunk_grid": grid}
    stores.open_tensorstore(tmp_path, metadata).write(cells).result()
    assert_opens_as(chunkscan.open(tmp_path, backend=backend), cells)


@pytest.mark.parametrize("name", ["v2-blosc", "v2-delta-big-endian", "v3-zstd", *stores.ARRANGEMENTS, *stores.SHARDS])
def test_layouts(tmp_path, backend, name):
    layout = LAYOUTS[name]
    cells = layout.write(tmp_path, dense=False)
    array, data = chunkscan.open(tmp_path, backend=backend), ~stores.has_bits_of(cells, layout.fill)
    assert_opens_as(array, cells, layout.fill, data, has_background=stores.is_zero(layout.fill))


@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_absent_chunks_count_where_the_fill_value_is_valid(tmp_path, backend, shards):
    cells = patches("i2")
    cells[:2, :8, :7] = -99
    write(tmp_path, cells, fill=0, dense=False, shards=shards, attributes={"_FillValue": -99})
    assert_opens_as(chunkscan.open(tmp_path, backend=backend), cells, -99, cells != -99, rounds=5)


def test_a_vast_sparse_array_costs_only_its_stored_chunks(tmp_path, backend):
    stored = zarr.create_array(tmp_path, shape=(10**9, 10**9), chunks=(10, 10), dtype="f4", fill_value=NAN)
    stored[5 * 10**8, -1] = 3
    array = chunkscan.open(tmp_path, backend=backend)
    origins = array.patches((2, 2), stride=(1, 2))
    assert origins.tolist() == [[5 * 10**8 - 1, 10**9 - 2], [5 * 10**8, 10**9 - 2]]
    assert array.gather(origins, (2, 2))[1, 0, 1] == array[:: 10**8, -1][5] == 3


def test_an_array_without_axes(tmp_path, backend):
    array = chunkscan.open(write(tmp_path / "a", np.float32(7), ()), backend=backend)
    assert (array.shape, array.chunks, array.dims) == ((), (), ())
    assert (array[()], type(array[()]), array[...].shape) == (7, np.float32, ())
    assert array.patches(()).shape == (1, 0)
    assert array.gather([(), ()], ()).tolist() == [7, 7]
    for refused in [len, list]:
        with pytest.raises(TypeError):
            refused(array)
    absent = chunkscan.open(write(tmp_path / "b", np.float32(NAN), (), dense=False), backend=backend)
    assert absent.patches(()).shape == (0, 0)
    assert np.isnan(absent[()])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0)])
def test_an_array_without_cells(tmp_path, backend, shape):
    cells = np.empty(shape, "f4")
    assert_opens_as(chunkscan.open(write(tmp_path, cells, (2, 2)), backend=backend), cells)


def test_origins_may_be_any_rows_of_integers(numbered, backend):
    array, rows = chunkscan.open(numbered, backend=backend), np.array([(4, 0, 9), (1, 2, 3), (1, 2, 3)])
    for origins in [rows.tolist(), rows.astype("u1"), rows.astype(">i8"), np.asfortranarray(rows), rows[::-2], []]:
        assert_same_bits(array.gather(origins, (2, 3, 4)), cut(NUMBERED, origins, (2, 3, 4), -1))
    for far in [np.full((1, 3), 2**63 - 1), np.full((1, 3), -(2**63)), np.full((1, 3), 2**64 - 1, "u8")]:
        assert (array.gather(far, (2, 3, 4)) == -1).all()


@pytest.mark.parametrize("origins", [(1, 2, 3), [(1, 2)], [(1, 2, 3, 4)], [(1.0, 2, 3)], [(True,) * 3], [[(1, 2, 3)]]])
def test_other_origins_are_refused(numbered, origins):
    with pytest.raises(ValueError, match="origin"):
        chunkscan.open(numbered).gather(origins, (1, 1, 1))


@pytest.mark.parametrize("edges", [(1, 1), (1, 1, 1, 1), (1, 0, 1), (1, -1, 1), (1, 2**64, 1)])
def test_a_shape_or_a_stride_that_does_not_fit_is_refused(numbered, edges):
    array = chunkscan.open(numbered)
    with pytest.raises(ValueError, match="above zero"):
        array.gather([(0, 0, 0)], edges)
    with pytest.raises(ValueError, match="above zero"):
        array.patches(edges)
    with pytest.raises(ValueError, match="above zero"):
        array.patches((1, 1, 1), stride=edges)


@pytest.mark.parametrize("min_valid", [-0.1, 80, NAN])
def test_min_valid_is_a_share(numbered, min_valid):
    with pytest.raises(ValueError, match="from 0 to 1"):
        chunkscan.open(numbered).patches((1, 1, 1), min_valid=min_valid)


@pytest.mark.parametrize(
    ("dtype", "pad"),
    [
        ("?", True),
        ("i8", -(2**63)),
        ("u8", 2**64 - 1),
        ("f4", -0.0),
        ("f4", np.float32(0.1)),
        ("f2", -np.inf),
        ("c16", 1 - 2j),
        ("M8[s]", np.datetime64("2020-02-29")),
    ],
)
def test_a_given_pad_lies_outside_the_array_and_not_in_absent_chunks(tmp_path, backend, dtype, pad):
    cells = np.array([1, 1, 0, 0, 1]).astype(dtype)
    array = chunkscan.open(write(tmp_path, cells, (2,), cells[2], dense=False), backend=backend)
    assert_same_bits(array.gather([[-2], [3]], [7], pad=pad), cut(cells, [[-2], [3]], [7], pad))


@pytest.mark.parametrize("pad", [NAN, 0.5, 2**31, 1j, "none"])
def test_a_pad_that_the_type_cannot_hold_is_refused(numbered, pad):
    with pytest.raises(ValueError):
        chunkscan.open(numbered).gather([(-1, 0, 0)], (1, 1, 1), pad=pad)


@pytest.mark.parametrize(
    ("dtype", "fill", "attributes", "pad"),
    [("f4", -9999, {}, -9999), ("f4", None, {"missing_value": -5}, -5), ("f4", None, {}, NAN), ("i2", None, {}, 0)],
)
def test_the_default_pad_is_the_marker_else_nan_else_zero(tmp_path, dtype, fill, attributes, pad):
    array = chunkscan.open(write(tmp_path, np.ones(1, dtype), (1,), fill, zarr_format=2, attributes=attributes))
    assert_same_bits(array.gather([[-1]], [3]), np.array([[pad, 1, pad]], dtype))


def test_out_is_filled_to_its_ends_and_no_further(numbered, backend):
    array, origins = chunkscan.open(numbered, backend=backend), [(-1, 11, 3), (9, 9, 9), (2, 2, 2)]
    memory = np.full((5, 2, 3, 5), 77, "i4")
    out = memory[1:4]
    assert array.gather(origins, (2, 3, 5), out=out) is out
    assert_same_bits(out, cut(NUMBERED, origins, (2, 3, 5), -1))
    assert (memory[[0, 4]] == 77).all()


def test_out_need_not_be_aligned(numbered, backend):
    out = np.zeros(1 + 30 * 4, "u1")[1:].view("i4").reshape(1, 2, 3, 5)
    chunkscan.open(numbered, backend=backend).gather([(-1, 11, 3)], (2, 3, 5), out=out)
    assert_same_bits(out, cut(NUMBERED, [(-1, 11, 3)], (2, 3, 5), -1))


def test_an_out_that_does_not_fit_is_refused_and_left_alone(numbered):
    array, shape = chunkscan.open(numbered), (1, 2, 3, 4)
    read_only = np.zeros(shape, "i4")
    read_only.flags.writeable = False
    of_other_types = [np.zeros(shape, "f4"), np.zeros(shape, ">i4"), np.zeros(shape, "i4").tolist()]
    of_other_layouts = [np.zeros(24, "i4"), np.zeros((2, 2, 3, 4), "i4"), np.zeros(shape, "i4", "F"), read_only]
    for error, outs in {TypeError: of_other_types, ValueError: of_other_layouts}.items():
        for out in outs:
            with pytest.raises(error, match="out="):
                array.gather([(0, 0, 0)], shape[1:], out=out)
            assert not np.any(out)


# Sources


@pytest.mark.parametrize("file_format", ["NETCDF3_CLASSIC", "NETCDF4"])
def test_netcdf(tmp_path, backend, file_format):
    dims, cells = ("time", "y", "x"), patches("i2", -999)
    options = {"chunksizes": CHUNKS, "compression": "zlib"} if file_format == "NETCDF4" else None
    with netcdf_files.create(tmp_path / "a.nc", file_format, time=None, y=13, x=17) as file:
        netcdf_files.add(file, "packed", dims, cells, -999, options, scale_factor=0.25, add_offset=270.0)
        netcdf_files.add(file, "fixed", dims[1:], patches()[1], NAN)
    array = chunkscan.open(tmp_path / "a.nc", array="packed", backend=backend)
    assert array.dims == dims
    assert_opens_as(array, cells, -999, cells != -999)
    assert_opens_as(chunkscan.open(tmp_path / "a.nc", array="fixed", backend=backend), patches()[1])
    for dtype in ["float32", "float64"]:
        unpacked = chunkscan.open(tmp_path / "a.nc", array="packed", unpack=dtype, backend=backend)
        assert_opens_as(unpacked, np.where(cells == -999, NAN, cells * 0.25 + 270).astype(dtype))


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_a_packed_store_is_unpacked(tmp_path, backend, zarr_format):
    write_ocean(tmp_path, zarr_format, write_empty_chunks=False)
    array = chunkscan.open(tmp_path, array="ice", unpack="float32", backend=backend)
    assert_opens_as(array, stores.read_dataset(tmp_path).ice.values.astype("f4"))


@pytest.mark.parametrize("layout", ["v2-zstd", "shards"])
def test_a_zip_file(tmp_path, backend, layout):
    cells = LAYOUTS[layout].write(tmp_path / "a", dense=False)
    assert_opens_as(chunkscan.open(shutil.make_archive(tmp_path / "a", "zip", tmp_path / "a"), backend=backend), cells)


def test_a_pattern_and_a_list(tmp_path, backend):
    pattern = cubes.save(tmp_path / "days", cubes.days(5), cubes.days(1, 2), cubes.days(3))
    for source in [pattern, sorted(pattern.parent.iterdir(), reverse=True)]:
        assert_opens_as(chunkscan.open(source, array="sst", backend=backend), cubes.days(1, 2, 3, 5).sst.values)
    every_day = cubes.blank(cubes.days(1, 2, 3, 4, 5), 4).sst.values
    assert_opens_as(chunkscan.open(pattern, array="sst", step="1d", backend=backend), every_day)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_python_stores(backend, shards):
    session = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")
    for store in [WrapperStore(MemoryStore()), session.store]:
        write(store, patches(), name="g/v", shards=shards, dense=False)
        assert_opens_as(chunkscan.open(store, array="g/v", backend=backend), patches(), rounds=1)
        assert_opens_as(chunkscan.open(zarr.open_array(store, path="g/v"), backend=backend), patches(), rounds=1)


def test_indices_and_padding_start_at_the_selection(tmp_path, backend):
    write_ocean(tmp_path, 3)
    by_value = {"sel": {"time": slice("2020-01-02", None), "y": slice(52, 54.5)}, "isel": {"x": slice(7, 12)}}
    array = chunkscan.open(tmp_path, array="sst", backend=backend, **by_value)
    assert_opens_as(array, patches()[1:, 4:10, 7:12], rounds=5)
    assert_opens_as(chunkscan.open(tmp_path, array="sst", isel="time=2", backend=backend), patches()[2:3])


def test_a_selection_across_the_seam(tmp_path, backend):
    cells = patches()[1, :, :12]
    with netcdf_files.create(tmp_path / "a.nc", lat=13, lon=12) as file:
        netcdf_files.add(file, "lon", ["lon"], np.arange(12) * 30.0, units="degrees_east")
        netcdf_files.add(file, "v", ["lat", "lon"], cells, NAN, {"chunksizes": (4, 5)})
    with pytest.warns(UserWarning, match="360") as caught:
        array = chunkscan.open(tmp_path / "a.nc", array="v", sel={"lon": slice(-90, 180)}, backend=backend)
    assert [warning.filename for warning in caught] == [__file__]
    assert_opens_as(array, np.hstack([cells[:, 9:], cells[:, :7]]), rounds=5)


@pytest.mark.parametrize("cache", [0, "1MiB"])
def test_chunks_of_one_repeated_value_are_told_apart(tmp_path, cache):
    values = np.array([NAN, NAN, 1, 1, 2, NAN, 1, 1], "f4")
    cells = np.repeat(values[:, None], 4096, axis=1)
    write(tmp_path / "in.zarr", cells, (1, 4096))
    damaged = tmp_path / "in.zarr/c/7/0"
    damaged.write_bytes(damaged.read_bytes()[:-1])
    array = chunkscan.open(tmp_path / "in.zarr", cache=cache, threads=1)
    for row in range(7):
        assert_same_bits(array[row], cells[row])
    with pytest.raises(chunkscan.DamageError, match="c/7/0"):
        array[7]
