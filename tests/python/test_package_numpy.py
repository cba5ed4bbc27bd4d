"""The Python functions on arrays in memory, held to plain NumPy."""

import itertools
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import chunkscan

TYPES = ["?", "i1", "u2", ">i4", "u8", "f2", ml_dtypes.bfloat16, "f4", ">f8", "c8", "c16", "M8[s]", ">m8[ms]"]


def sparse(dtype="f4", background=np.nan):
    cells = np.full((7, 10, 9), background).astype(dtype)
    cells[1:3, 4, 2:7] = np.arange(1, 11).reshape(2, 5).astype(dtype)
    cells[5, 7, 3] = np.array(1).astype(dtype)
    return cells


def scan(cells, **options):
    [array] = chunkscan.scan(cells, **options).arrays
    return array


def assert_finds(array, is_data, edges, background=0):
    """`background` counts the valid cells that are no data."""
    starts = [np.cumsum([0, *axis]) for axis in edges]
    empty = [
        index
        for index in np.ndindex(*map(len, edges))
        if not is_data[tuple(slice(axis[i], axis[i + 1]) for axis, i in zip(starts, index, strict=True))].any()
    ]
    assert list(array.indices("empty")) == empty
    assert array.valid == is_data.sum() + background
    assert array.domain == tuple((axis.min(), axis.max() + 1) for axis in is_data.nonzero())


def regular(shape, edge):
    return [[edge] * -(-length // edge) for length in shape]


def misaligned(cells, offset):
    moved = np.empty(cells.nbytes + offset, "u1")[offset:].view(cells.dtype).reshape(cells.shape)
    moved[...] = cells
    return moved


def as_field(cells):
    records = np.zeros(cells.shape, [("value", cells.dtype), ("flag", "u1")])
    records["value"] = cells
    return records["value"]


LAYOUTS = {
    "fortran": np.asfortranarray,
    "reversed": lambda cells: cells.transpose(2, 0, 1)[::-1, :, ::-1],
    "stepped": lambda cells: cells[1::2, :, 1::2],
    "broadcast": lambda cells: np.broadcast_to(cells[1], cells.shape),
    "misaligned": lambda cells: misaligned(cells, 1),
    "aligned to a part": lambda cells: misaligned(cells.astype("c8"), 4),
    "field": as_field,
}


@pytest.mark.parametrize("dtype", TYPES)
def test_scan_of_each_type(dtype):
    cells = sparse(dtype, 0)
    array = scan(cells, chunks=3, fill_value=cells[0, 0, 0], stats=True)
    is_data = cells != cells[0, 0, 0]
    assert_finds(array, is_data, regular(cells.shape, 3), background=(~is_data).sum())
    assert array.prunable == array.empty
    assert array.max == {"b": 1, "c": None}.get(cells.dtype.kind, 10)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_strides(layout, backend):
    cells = LAYOUTS[layout](sparse())
    assert_finds(scan(cells, chunks=(3, 3, 3), stats=True, backend=backend), ~np.isnan(cells), regular(cells.shape, 3))
    np.testing.assert_array_equal(chunkscan.unpack(chunkscan.repack(cells, 3, 2, backend=backend)), cells)


@pytest.mark.parametrize(
    ("chunks", "edges"),
    [
        (((1, 4, 2), (10,), (2, 7)), ((1, 4, 2), (10,), (2, 7))),
        ((4, (5, 1, 4), -1), ((4, 3), (5, 1, 4), (9,))),
        (np.array([100, -1, 4]), ((7,), (10,), (4, 4, 1))),
    ],
)
def test_grids(chunks, edges):
    assert_finds(scan(sparse(), chunks=chunks, stats=True), ~np.isnan(sparse()), edges)


def test_scalars_and_arrays_without_cells():
    assert (scan(np.array(1.0), chunks=(), domain=True).domain, scan(np.array(np.nan), chunks=()).empty) == ((), 1)
    for chunks in (-1, (0, 3), ((0,), (3,))):
        assert scan(np.ones((4, 3))[:0][::-1], chunks=chunks, stats=True).valid == 0
    for cells in (np.array(5), np.ones((0, 3))):
        np.testing.assert_array_equal(chunkscan.unpack(chunkscan.repack(cells, 2, 1)), cells, strict=True)


def test_scan_makes_no_copy():
    def peak(cells):
        tracemalloc.start()
        try:
            chunkscan.scan(cells, chunks=256)
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    cells = np.ones((1024, 1024), "f4")
    cells.flags.writeable = False
    assert max(peak(cells), peak(cells.T[::-1]), peak(cells[::2])) < cells.nbytes / 10
    assert peak(cells.astype(cells.dtype.newbyteorder())) >= cells.nbytes


@pytest.mark.parametrize(
    ("cells", "marker", "valid"),
    [
        (np.array([2**64 - 1, 2**64 - 2], "u8"), np.uint64(2**64 - 1), 1),
        (np.array([0.0, -0.0, -0.0]), -0.0, 1),
        (np.array([np.float32(0.1), np.float32(0.1), 0.1], "f8"), np.float32(0.1), 1),
        (np.array([1e-7 - 1e20j, 1e-7, complex(0, np.nan)]), 1e-7 - 1e20j, 1),
        (np.array([True, False, False]), False, 1),
        (np.array(["2000-01-01", "2000-01-02", "NaT"], "M8[s]"), np.datetime64("2000-01-01"), 1),
    ],
)
def test_markers_are_exact(cells, marker, valid):
    assert scan(cells, chunks=1, empty=marker, stats=True).valid == valid


def test_a_mask_counts():
    for dtype in ("f4", "c16", "M8[s]"):
        cells = np.ma.masked_array(np.ones(4, "i8").astype(dtype), [True, True, False, True])
        assert list(scan(cells, chunks=1).indices("data")) == [(2,)]
        assert chunkscan.repack(cells, 4, 2, empty="nan").empty.tolist() == [[True, False]]
        assert not np.isnan(cells.data).any()
    assert scan(np.ma.masked_array([1, 2], [False, False]), chunks=1).empty == 0
    with pytest.raises(TypeError, match="filled"):
        scan(np.ma.masked_array([1, 2], [True, False]), chunks=1)


@pytest.mark.parametrize(
    ("cells", "options", "error", "message"),
    [
        (np.ones(4), {}, TypeError, "needs chunks="),
        (np.ones(4), {"chunks": (2, 2)}, ValueError, "rank"),
        (np.ones(4), {"chunks": 0}, ValueError, "no edge"),
        (np.ones(4), {"chunks": -2}, ValueError, "no edge"),
        (np.ones(4), {"chunks": 1.5}, TypeError, "integer"),
        (np.ones(4), {"chunks": ((3, 3),)}, ValueError, "do not divide"),
        (np.ones(4), {"chunks": {"x": 2}}, TypeError, "sequence of integers"),
        (np.ones(4), {"chunks": 2, "array": "sst"}, TypeError, "array= does not apply"),
        (np.ones(4), {"chunks": 2, "map": "map.png"}, TypeError, "map_png"),
        (np.ones(4), {"chunks": 2, "threads": -1}, ValueError, "threads"),
        (np.ones(4, "u1"), {"chunks": 2, "fill_value": 256}, ValueError, "cannot hold"),
        (np.ones(4, "m8[s]"), {"chunks": 2, "empty": np.timedelta64(1, "ms")}, ValueError, "cannot hold"),
        (np.array(["a"]), {"chunks": 1}, TypeError, "not a supported"),
        (np.array([None]), {"chunks": 1}, TypeError, "not a supported"),
    ],
)
def test_wrong_input(cells, options, error, message):
    with pytest.raises(error, match=message):
        chunkscan.scan(cells, **options)


def tiles(cells, shape, pad):
    for start in itertools.product(*map(range, [0] * cells.ndim, cells.shape, shape)):
        part = cells[tuple(slice(first, first + edge) for first, edge in zip(start, shape, strict=True))]
        tile = np.full(shape, pad, cells.dtype)
        tile[tuple(map(slice, part.shape))] = part
        yield tile


def in_blocks(cells, chunks, blocks, pad):
    return np.array([list(tiles(chunk, blocks, pad)) for chunk in tiles(cells, chunks, pad)])


@pytest.mark.parametrize("dtype", TYPES)
def test_repack_of_each_type(dtype):
    cells = sparse(dtype, 0)
    blocks = chunkscan.repack(cells, (4, 6, 5), (3, 4, 5), pad=1)
    assert (blocks.cells.dtype, blocks.empty) == (cells.dtype.newbyteorder("="), None)
    np.testing.assert_array_equal(np.asarray(blocks), in_blocks(cells, (4, 6, 5), (3, 4, 5), 1))
    np.testing.assert_array_equal(chunkscan.unpack(blocks), cells)


def test_padding_does_not_make_a_block_valid(backend):
    blocks = chunkscan.repack(sparse(), (4, 6, -1), (3, 4, -1), pad=-1, empty="nan", backend=backend)
    expected = ~in_blocks(~np.isnan(sparse()), (4, 6, 9), (3, 4, 9), False).any(axis=(2, 3, 4))
    np.testing.assert_array_equal(blocks.empty, expected, strict=True)
    np.testing.assert_array_equal(blocks.cells, in_blocks(sparse(), (4, 6, 9), (3, 4, 9), -1))


def test_fastest_first():
    blocks = chunkscan.repack(sparse(), (4, 6, 5), (3, 4, 2), fastest_first=True)
    assert (blocks.shape, blocks.chunk_shape, blocks.block_shape) == ((9, 10, 7), (5, 6, 4), (2, 4, 3))
    np.testing.assert_array_equal(blocks.cells, in_blocks(sparse().T, (5, 6, 4), (2, 4, 3), 0))
    np.testing.assert_array_equal(chunkscan.unpack(blocks), sparse())


def test_unpack_cells_from_elsewhere(backend):
    cells = in_blocks(sparse(), (4, 6, 5), (3, 4, 2), 0)
    layout = ((7, 10, 9), (4, 6, 5), (3, 4, 2))
    for given in (cells.ravel(), np.asfortranarray(cells), cells.astype(">f4")):
        np.testing.assert_array_equal(chunkscan.unpack(chunkscan.Blocks(given, *layout), backend=backend), sparse())
    with pytest.raises(ValueError, match="the layout needs"):
        chunkscan.unpack(chunkscan.Blocks(cells[1:], *layout), backend=backend)
    with pytest.raises(TypeError, match="layout"):
        chunkscan.unpack(cells)
    with pytest.raises(ValueError, match="larger than its chunk"):
        chunkscan.repack(sparse(), 2, 3)
