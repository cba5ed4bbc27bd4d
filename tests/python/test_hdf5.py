"""HDF5 files in every layout, held to h5py."""

import math
import zlib

import h5py
import numpy as np
import pytest
from h5py import h5d, h5p, h5s, h5t

import chunkscan
from stores import CHUNKS, NAN, SHAPE, assert_same_bits, background, by_path, patches, reference_scan, write

FILTERS = {
    "deflate": lambda plist: plist.set_deflate(4),
    "shuffle": lambda plist: plist.set_shuffle(),
    "fletcher32": lambda plist: plist.set_fletcher32(),
}
PIPELINES = ["", "deflate", "shuffle", "fletcher32", "shuffle deflate", "deflate shuffle"]
PIPELINES += ["shuffle deflate fletcher32", "fletcher32 shuffle deflate"]
# In the latest format, these choose the chunk index. In the earliest, it is always a version 1 B-tree.
INDEXES = {
    "single": {"chunks": SHAPE},
    "implicit": {"early": True},
    "implicit-with-room": {"early": True, "maxshape": (7, 20, 30)},
    "fixed": {},
    "fixed-with-room": {"maxshape": (7, 20, 30)},
    "fixed-paged": {"chunks": (1, 1, 1)},
    "extensible": {"maxshape": (None, 13, 17)},
    "extensible-middle-axis": {"maxshape": (9, None, 30)},
    "extensible-deep": {"maxshape": (5, 13, None), "chunks": (1, 1, 1)},
    "btree": {"maxshape": (None, None, 17)},
    "btree-deep": {"maxshape": (None, None, None), "chunks": (1, 1, 1)},
}


def create(file, cells, *, chunks=CHUNKS, maxshape=None, filters="", early=False, compact=False, fill=None):
    """The low-level interface is the only one that orders filters and chooses when to allocate."""
    plist = h5p.create(h5p.DATASET_CREATE)
    if compact:
        plist.set_layout(h5d.COMPACT)
    elif chunks:
        plist.set_chunk(chunks)
    if early:
        plist.set_alloc_time(h5d.ALLOC_TIME_EARLY)
    for name in filters.split():
        FILTERS[name](plist)
    plist.set_fill_value(np.array(background(cells.dtype) if fill is None else fill, cells.dtype))
    limits = tuple(length or h5s.UNLIMITED for length in maxshape or cells.shape)
    space = h5s.create_simple(cells.shape, limits)
    return h5py.Dataset(h5d.create(file.id, b"v", h5t.py_create(cells.dtype, logical=True), space, plist))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "data.h5"


def assert_as_h5py(path, backend="cpu"):
    with h5py.File(path) as file:
        dataset = file["v"]
        cells, chunks, fill = dataset[...], dataset.chunks or dataset.shape, dataset.fillvalue
        is_chosen = dataset.id.get_create_plist().fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
        stored = dataset.id.get_num_chunks() if dataset.chunks else int(dataset.id.get_storage_size() > 0)
    assert_same_bits(chunkscan.read(path, array="v", backend=backend), cells)
    expected = reference_scan(cells, chunks, fill, [fill] if is_chosen else None) | {"stored": stored}
    for depth, more in [
        ({}, []),
        ({"no_shortcuts": True}, []),
        ({"domain": True}, ["domain"]),
        ({"stats": True}, ["domain", "valid", "min", "max"]),
    ]:
        found = chunkscan.scan(path, list="empty", backend=backend, **depth).arrays["v"].to_dict()
        found |= {name: float(found[name]) for name in ["min", "max"] if isinstance(found.get(name), str)}
        names = ["shape", "chunks", "stored", "empty", "listed", *more]
        assert {name: found[name] for name in names} == {name: expected[name] for name in names}, depth
    return cells


@pytest.mark.parametrize(
    ("libver", "index", "filters"),
    [("latest", index, filters) for index in INDEXES for filters in ["", "shuffle deflate"]]
    + [("v110", index, "deflate") for index in ["single", "fixed", "extensible", "btree"]]
    + [("earliest", index, "deflate") for index in ["single", "fixed-with-room", "btree-deep"]],
)
def test_chunk_indexes(path, libver, index, filters):
    cells = patches()
    with h5py.File(path, "w", libver=(libver, "v110" if libver == "v110" else "latest")) as file:
        dataset = create(file, cells, filters=filters, **INDEXES[index])
        dataset[1:3], dataset[4, 12] = cells[1:3], cells[4, 12]
        if "deep" in index:
            dataset[3] = cells[3]
    assert_same_bits(assert_as_h5py(path), cells)


@pytest.mark.parametrize("maxshape", [(300_000,), (None,)])
@pytest.mark.parametrize("filters", ["", "deflate"])
def test_index_pages_that_were_never_written(path, maxshape, filters):
    cells, where = np.zeros(300_000, "i2"), [0, 3, 4, 1023, 1024, 5000, 140_000, 200_001, 299_999]
    cells[where] = range(1, 10)
    with h5py.File(path, "w", libver="latest") as file:
        create(file, cells, chunks=(1,), maxshape=maxshape, filters=filters)[where] = cells[where]
    assert chunkscan.scan(path, list="data").arrays["v"].listed == tuple((number,) for number in where)
    assert_same_bits(chunkscan.read(path, array="v", isel={0: slice(1000, 5001)}), cells[1000:5001])


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("userblock_size", [0, 2048])
@pytest.mark.parametrize("layout", [{"compact": True}, {"chunks": None}, {}], ids=["compact", "contiguous", "chunked"])
@pytest.mark.parametrize("is_written", [True, False])
def test_layouts(path, libver, userblock_size, layout, is_written):
    cells = patches(">i2", -7)
    with h5py.File(path, "w", libver=libver, userblock_size=userblock_size) as file:
        dataset = create(file, cells, fill=-7, **layout)
        if is_written:
            dataset[...] = cells
    assert_as_h5py(path)


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", ">u2", "i4", ">i8", "u8", "f2", ">f4", ">f8", "c8", ">c16"])
def test_data_types(path, dtype):
    with h5py.File(path, "w") as file:
        create(file, patches(dtype), filters="shuffle deflate")[1:] = patches(dtype)[1:]
    assert_as_h5py(path)


@pytest.mark.parametrize("filters", PIPELINES)
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_filters(path, tmp_path, filters, dtype):
    with h5py.File(path, "w") as file:
        create(file, patches(dtype), chunks=(3, 5, 7), filters=filters)[...] = patches(dtype)
    cells = assert_as_h5py(path)
    assert not chunkscan.verify(path).arrays["v"].damaged
    cells[4, 12, 16] = 1
    write(tmp_path / "other.zarr", cells, SHAPE, 0, name="v", attributes={"missing_value": background(dtype)})
    [found] = chunkscan.diff(path, tmp_path / "other.zarr").arrays
    assert (found.differing, found.differing_region) == (1, ((4, 5), (12, 13), (16, 17)))


def shuffled(cells):
    return cells.view("u1").reshape(-1, cells.itemsize).T.tobytes()


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("maxshape", [(5, 300), (None, 300), (None, None)])
def test_each_chunk_has_its_own_filter_mask(path, backend, libver, maxshape):
    cells = np.full((5, 300), NAN, "f4")
    cells[:4, 100:200] = np.arange(400).reshape(4, 100)
    with h5py.File(path, "w", libver=libver) as file:
        dataset = create(file, cells, chunks=(1, 300), maxshape=maxshape, filters="shuffle deflate")
        for row, mask in enumerate([0, 1, 2, 3, 3]):
            data = cells[row].tobytes() if mask & 1 else shuffled(cells[row])
            dataset.id.write_direct_chunk((row, 0), data if mask & 2 else zlib.compress(data), mask)
    assert_same_bits(assert_as_h5py(path, backend), cells)


@pytest.mark.parametrize("filters", ["shuffle deflate", "fletcher32 shuffle deflate"])
@pytest.mark.parametrize(
    ("dtype", "fill"), [("i2", -32767), (">i4", -9999), ("u8", 0), ("f4", NAN), (">f4", NAN), ("f8", -9999.0)]
)
def test_the_probe_finds_a_lone_cell_whichever_byte_tells_it_from_fill(path, dtype, fill, filters):
    size, length = np.dtype(dtype).itemsize, 9001
    cases = [(byte, at) for byte in range(size) for at in [0, length - 1]]
    cells = np.full((len(cases) + 2, length), fill, dtype)
    for row, (byte, at) in enumerate(cases):
        cells[row, at : at + 1].view("u1")[byte] ^= 0x20
    if math.isnan(fill):
        # Noise in the low bytes that is all NaN, and an infinity, which differs from NaN by one bit.
        payloads = np.random.default_rng(0).integers(0x7FC0_0000, 0x7FFF_FFFF, length)
        cells[-1] = payloads.astype(dtype.replace("f", "u")).view(dtype)
        cells[-2, 77] = np.inf
    with h5py.File(path, "w") as file:
        create(file, cells, chunks=(1, length), filters=filters, fill=fill)[...] = cells
    assert_as_h5py(path)


@pytest.mark.parametrize("dtype", ["i2", "f4"])
def test_the_probe_ignores_the_overhang(path, dtype):
    cells = np.full((90, 200), background(dtype), dtype)
    chunk = np.random.default_rng(0).integers(1, 30_000, (128, 128)).astype(dtype)
    chunk[:90, :72] = background(dtype)
    with h5py.File(path, "w") as file:
        dataset = create(file, cells, chunks=(128, 128), maxshape=(None, None), filters="shuffle deflate")
        dataset.id.write_direct_chunk((0, 128), zlib.compress(shuffled(chunk)))
    assert_same_bits(assert_as_h5py(path), cells)


def test_a_large_contiguous_dataset_is_cut_along_its_leading_axes(path):
    cells = np.zeros((2, 701, 1501), "i4")
    cells[1, 700, 1500], cells[0, 351, 0] = 5, 6
    with h5py.File(path, "w") as file:
        file["v"] = cells
    found = chunkscan.scan(path, domain=True).arrays["v"]
    assert (found.chunks, found.empty, found.domain) == (4, 0, ((0, 2), (0, 701), (0, 1501)))
    assert_same_bits(chunkscan.read(path, array="v"), cells)


@pytest.mark.parametrize(("libver", "track_order"), [("earliest", False), ("earliest", True), ("latest", False)])
def test_many_links_and_attributes(path, libver, track_order):
    names = [f"größe {number}" for number in range(300)]
    with h5py.File(path, "w", libver=libver, track_order=track_order) as file:
        for number, name in enumerate([*names, "gone"]):
            file[name] = [number + 1]
        del file["gone"]
        dataset = file.create_dataset("a/b/v", data=[4, 5, 6], track_order=track_order)
        dataset.attrs.update({name: np.arange(9) for name in names} | {"long": np.ones(5000), "_FillValue": 6})
    found = {array.path: array.max for array in chunkscan.scan(path, stats=True).arrays}
    assert found == {name: number + 1 for number, name in enumerate(names)} | {"a/b/v": 5}


def test_links_and_attributes_in_nested_heap_tables(path):
    names = [f"{number:0999}" for number in range(5000)]
    with h5py.File(path, "w", libver="latest") as file:
        for number, name in enumerate(names):
            file[name] = [number + 1]
        file[names[0]].attrs.update(dict.fromkeys(names[:700], 0) | {"_FillValue": 1})
    found = {array.path: array.max for array in chunkscan.scan(path, stats=True).arrays}
    assert found == {name: number + 1 if number else None for number, name in enumerate(names)}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_links_are_followed_only_within_the_file(cli, path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file["g/v"] = [1, 2]
        file["hard"], file["g/up"] = file["g/v"], file["/"]
        file["soft"], file["g/relative"] = h5py.SoftLink("/g/v"), h5py.SoftLink("v")
        file["dangling"], file["circle"] = h5py.SoftLink("/none"), h5py.SoftLink("/circle")
        file["outside"] = h5py.ExternalLink("other.h5", "/v")
    report = cli.json("scan", path, "--stats")
    maxima = {name: found["max"] for name, found in by_path(report).items()}
    assert maxima == dict.fromkeys(["g/v", "g/relative", "hard", "soft"], 2)
    for name in ["dangling", "circle", "outside"]:
        assert name in str(report["warnings"])


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_what_cannot_be_read_fails_alone_and_by_name(cli, path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file["good"], file["table"] = np.arange(100), np.zeros(2, "i4,f8")
        file.create_dataset("a", (100,), "f8", compression=32099, allow_unknown_filter=True)
        file.create_dataset("b", data=np.arange(100), scaleoffset=0)
        layout = h5py.VirtualLayout((100,), "i8")
        layout[:] = h5py.VirtualSource(file["good"])
        file.create_virtual_dataset("c", layout)
        file.create_dataset("d", (100,), "i8", external=[(path.with_suffix(".raw"), 0, 800)])
    report = cli.json("scan", path, status=1)
    assert (list(by_path(report)), [each["path"] for each in report["skipped"]]) == (["good"], ["table"])
    reasons = {error["path"]: error["reason"] for error in report["errors"]}
    for name, cause in {"a": "32099", "b": "scale", "c": "virtual", "d": "external"}.items():
        assert cause in reasons[name] and path.name in reasons[name]
    assert cli.json("scan", path, "--array", "good")["errors"] == []


@pytest.mark.parametrize("filters", ["fletcher32", "shuffle deflate", "fletcher32 shuffle deflate"])
def test_verify_names_the_damaged_chunk(cli, path, filters):
    with h5py.File(path, "w") as file:
        dataset = create(file, patches(), filters=filters)
        dataset[...] = patches()
        chunk = dataset.id.get_chunk_info_by_coord((2, 4, 6))
    data = bytearray(path.read_bytes())
    data[chunk.byte_offset + chunk.size // 2] ^= 0x10
    path.write_bytes(data)
    [damaged] = by_path(cli.json("verify", path, status=1))["v"]["damaged"]
    assert [1, 1, 1] in damaged.values()
    with pytest.raises(chunkscan.DamageError, match=path.name):
        chunkscan.read(path, array="v")


@pytest.mark.parametrize("shuffle", [False, True])
def test_lzf_also_where_it_could_not_shrink_a_chunk(cli, path, shuffle):
    cells = np.arange(6000).reshape(6, 1000) // 50
    cells[4] = np.random.default_rng(0).integers(-(2**63), 2**63, 1000)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=cells, chunks=(1, 1000), compression="lzf", shuffle=shuffle)
        first, skipped = (dataset.id.get_chunk_info(number) for number in (0, 4))
    assert skipped.filter_mask
    np.testing.assert_array_equal(chunkscan.read(path, array="v"), cells)
    data = bytearray(path.read_bytes())
    data[first.byte_offset] = 0xFF
    path.write_bytes(data)
    assert "lzf" in cli("verify", path, status=1).stdout


def test_the_fletcher32_of_old_libraries(path, backend):
    cells = np.arange(1, 2000, 3)
    with h5py.File(path, "w") as file:
        dataset = file.create_dataset("v", data=cells, chunks=cells.shape, compression="gzip", fletcher32=True)
        stored = dataset.id.read_direct_chunk((0,))[1]
        dataset.id.write_direct_chunk((0,), stored[:-4] + np.frombuffer(stored[-4:], "u2").byteswap().tobytes())
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["v"], cells)
    assert chunkscan.scan(path, mean=True, backend=backend).arrays[0].mean == cells.mean()
