"""Stores as other writers leave them, and a slow NumPy reference for what is in them."""

import functools
import itertools
import json
import math
import tempfile
import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numcodecs
import numpy as np
import tensorstore as ts
import xarray as xr
import zarr
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, GzipCodec, ShardingCodec, TransposeCodec, ZstdCodec
from zarr.codecs import numcodecs as v3_numcodecs

zarr.config.set({"array.rectilinear_chunks": True})

NAN = float("nan")
SHAPE = (5, 13, 17)
CHUNKS = (2, 4, 6)
TEMPORARY = ".chunkscan-tmp-*"
NUMBER_TYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", "c16"]
TIME_TYPES = ["M8[ns]", "m8[s]"]


def write(path, cells, chunks=CHUNKS, fill=NAN, *, dense=True, **options):
    """Writes `cells` with zarr-python. A dense store also holds its chunks of nothing but fill."""
    cells = np.asarray(cells)
    with warnings.catch_warnings(action="ignore"):
        array = zarr.create_array(
            path,
            shape=cells.shape,
            dtype=cells.dtype,
            chunks=chunks,
            fill_value=fill,
            config={"write_empty_chunks": dense},
            **options,
        )
        array[...] = cells
    return path


def read(path):
    with warnings.catch_warnings(action="ignore"):
        return np.asarray(zarr.open_array(path, mode="r")[...])


def open_tensorstore(path, metadata=None):
    driver = "zarr" if (path / ".zarray").exists() else "zarr3"
    spec = {"driver": driver, "kvstore": {"driver": "file", "path": str(path)}}
    if metadata:
        spec |= {"metadata": metadata, "create": True, "store_data_equal_to_fill_value": True}
    return ts.open(spec).result()


def read_with_tensorstore(path):
    return open_tensorstore(path).read().result()


def little_endian(cells):
    cells = np.asarray(cells)
    return cells.astype(cells.dtype.newbyteorder("<"), order="C")


def assert_same_bits(found, expected):
    found, expected = little_endian(found), little_endian(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found.reshape(-1).view("u1"), expected.reshape(-1).view("u1"))


def snapshot(folder):
    """Every file's bytes and every folder, by relative path."""
    return {str(entry.relative_to(folder)): entry.is_file() and entry.read_bytes() for entry in folder.rglob("*")}


def written_once(writer):
    """Makes `writer(path, ...)` copy its first result for the same arguments, since zarr-python is slow."""

    @functools.cache
    def first(*arguments, **options):
        with tempfile.TemporaryDirectory() as folder:
            writer(Path(folder), *arguments, **options)
            return snapshot(Path(folder))

    @functools.wraps(writer)
    def copy(path, *arguments, **options):
        for name, data in first(*arguments, **options).items():
            if data is not False:
                (path / name).parent.mkdir(parents=True, exist_ok=True)
                (path / name).write_bytes(data)
        return path

    return copy


def chunk_files(path):
    files = (file for file in path.rglob("*") if file.is_file() and not file.name.startswith((".", "zarr.json")))
    return sorted(str(file.relative_to(path)) for file in files)


def metadata_file(path):
    return path / (".zarray" if (path / ".zarray").exists() else "zarr.json")


def metadata(path):
    return json.loads(metadata_file(path).read_text())


def edit_metadata(path, **changes):
    metadata_file(path).write_text(json.dumps(metadata(path) | changes))


def repeated(path, cells, count, **options):
    """A store of one object many times over, which is much quicker than writing each."""
    write(path, cells, **options)
    first = (path / "c/0").read_bytes()
    for number in range(1, count):
        (path / f"c/{number}").write_bytes(first)
    edit_metadata(path, shape=[count * len(cells)])
    return np.tile(cells, count)


def background(dtype):
    dtype = np.dtype(dtype)
    return dtype.type("NaT", np.datetime_data(dtype)) if dtype.kind in "mM" else NAN if dtype.kind in "fc" else 0


def patches(dtype="f4", fill=None):
    """Two patches that line up with no chunk border, one of them in a corner chunk with overhang."""
    cells = np.full(SHAPE, background(dtype) if fill is None else fill, dtype)
    random = np.random.default_rng(7)
    lowest = 1 if cells.dtype.kind == "u" else -60
    cells[1:3, 3:7, 5:13] = random.integers(lowest, 120, (2, 4, 8)).astype(dtype)
    cells[4, 12, 14:16] = np.array([3, 121]).astype(dtype)
    return cells


def chunk_slices(shape, chunks):
    """Each chunk's index and slices, in C order. An axis of `chunks` is one edge or a list of them."""
    axes = []
    for length, edges in zip(shape, chunks, strict=True):
        edges = [edges] * math.ceil(length / edges) if isinstance(edges, int) else edges
        axes.append(list(enumerate(itertools.starmap(slice, itertools.pairwise([0, *itertools.accumulate(edges)])))))
    for chunk in itertools.product(*axes):
        yield [number for number, _ in chunk], tuple(part for _, part in chunk)


def has_bits_of(cells, value):
    cells = little_endian(cells)
    raw = f"V{cells.itemsize}"
    return cells.view(raw) == np.array(value, cells.dtype).view(raw)


def is_zero(fill):
    return fill is not None and not any(np.asarray(fill).tobytes())


def reference_scan(cells, chunks=CHUNKS, fill=NAN, markers=None, *, dense=True):
    """The fields of `scan --stats --list empty`. Without `markers`, the fill value is one, or background if it is 0."""
    is_fill = np.zeros(cells.shape, bool) if fill is None else has_bits_of(cells, fill)
    valid = np.asarray(cells == cells)
    for marker in [fill] if markers is None else markers:
        valid = valid & ~has_bits_of(cells, marker)
    data = valid
    if markers is None and is_zero(fill):
        valid = np.asarray(cells == cells)
    grid = list(chunk_slices(cells.shape, chunks))
    empty = [index for index, where in grid if not data[where].any()]
    all_fill = [index for index, where in grid if is_fill[where].all()]
    values = cells[valid].astype({"b": "i8", "m": "i8", "M": "i8"}.get(cells.dtype.kind, cells.dtype))
    has_extremes = values.size > 0 and cells.dtype.kind != "c"
    return {
        "shape": list(cells.shape),
        "chunks": len(grid),
        "stored": len(grid) - (0 if dense else len(all_fill)),
        "empty": len(empty),
        "prunable": sum(index in empty for index in all_fill) if dense else 0,
        "listed": empty,
        "domain": [[int(axis.min()), int(axis.max()) + 1] for axis in np.argwhere(data).T] if data.any() else None,
        "valid": int(valid.sum()),
        "min": values.min().item() if has_extremes else None,
        "max": values.max().item() if has_extremes else None,
    }


def assert_scans_as(cli, path, expected, *flags):
    """Each depth of scan takes its own shortcuts, so each is held to the reference."""
    for depth, unknown in [
        (["--stats"], []),
        (["--domain"], ["valid", "min", "max"]),
        ([], ["valid", "min", "max", "domain"]),
    ]:
        [found] = cli.json("scan", path, "--list", "empty", *depth, *flags)["arrays"]
        known = {name: value for name, value in expected.items() if name not in unknown}
        assert {name: found[name] for name in known} == known, depth


@dataclass(eq=False)
class Layout:
    """One way to store `patches`."""

    options: dict = field(default_factory=dict)
    dtype: str = "f4"
    chunks: tuple = CHUNKS
    # zarr-python creates a rectilinear grid only where it ends with the array.
    written_shape: tuple = SHAPE

    @property
    def fill(self):
        return background(self.dtype)

    def write(self, path, *, dense=True):
        """Returns the cells as they read back, which a lossy filter has rounded."""
        write_layout(path, self, dense)
        return layout_cells(self).copy()


@written_once
def write_layout(path, layout, dense):
    cells = patches(layout.dtype)
    if cells.dtype.kind == "f":
        cells *= 1.001
    overhang = [(0, written - length) for written, length in zip(layout.written_shape, SHAPE, strict=True)]
    options = {"chunks": layout.chunks, "fill": layout.fill, "dense": dense} | layout.options
    write(path, np.pad(cells, overhang, constant_values=layout.fill), **options)
    edit_metadata(path, shape=SHAPE)


@functools.cache
def layout_cells(layout):
    with tempfile.TemporaryDirectory() as folder:
        return read(write_layout(Path(folder), layout, False))


def v2(compressor=None, *filters, dtype="f4", chunks=CHUNKS, **options):
    return Layout({"zarr_format": 2, "compressors": compressor, "filters": filters or None, **options}, dtype, chunks)


def v3(*compressors, dtype="f4", chunks=CHUNKS, **options):
    return Layout({"compressors": compressors or None, **options}, dtype, chunks)


def shard(inner, *codecs, **options):
    return ShardingCodec(chunk_shape=inner, codecs=codecs or (BytesCodec(), ZstdCodec()), **options)


def sharded(serializer, *compressors, outer=(4, 8, 12), **options):
    return Layout({"chunks": outer, "serializer": serializer, "compressors": compressors or None, **options})


with warnings.catch_warnings(action="ignore"):
    CODECS = {
        "v2-raw": v2(),
        "v2-zstd": v2(numcodecs.Zstd(3, checksum=True)),
        "v2-gzip": v2(numcodecs.GZip()),
        "v2-zlib-default-level": v2(numcodecs.Zlib(-1)),
        "v2-bz2": v2(numcodecs.BZ2()),
        "v2-lz4": v2(numcodecs.LZ4()),
        "v2-blosc": v2(numcodecs.Blosc("lz4", 5, numcodecs.Blosc.AUTOSHUFFLE)),
        "v2-crc32c": v2(numcodecs.Zstd(), numcodecs.CRC32C()),
        "v2-fletcher32-odd-length": v2(None, numcodecs.Fletcher32(), dtype="u1", chunks=(1, 5, 9)),
        "v2-shuffle": v2(numcodecs.Zlib(), numcodecs.Shuffle(4)),
        "v2-delta": v2(numcodecs.Zstd(), numcodecs.Delta("i4"), dtype="i4"),
        "v2-delta-big-endian": v2(None, numcodecs.Delta(">i4"), dtype=">i4"),
        "v2-delta-astype": v2(numcodecs.Zstd(), numcodecs.Delta("i8", astype="i2"), dtype="i8"),
        "v2-delta-fortran": v2(None, numcodecs.Delta("i2"), dtype="i2", order="F"),
        "v2-astype": v2(numcodecs.Zstd(), numcodecs.AsType("f4", "f8"), dtype="f8"),
        "v2-fixedscaleoffset": v2(None, numcodecs.FixedScaleOffset(-100, 1, "i4", "u1"), dtype="i4"),
        "v2-bitround": v2(numcodecs.Zstd(), numcodecs.BitRound(6)),
        "v2-quantize": v2(numcodecs.Zstd(), numcodecs.Quantize(1, "f4")),
        "v2-quantize-astype": v2(None, numcodecs.Quantize(1, "f8", "f4"), dtype="f8"),
        "v3-raw": v3(),
        "v3-zstd": v3(ZstdCodec()),
        "v3-gzip-crc32c": v3(GzipCodec(), Crc32cCodec()),
        "v3-crc32c-zstd": v3(Crc32cCodec(), ZstdCodec()),
        "v3-blosc": v3(BloscCodec(cname="zstd", shuffle="bitshuffle")),
        "v3-numcodecs-blosc": v3(v3_numcodecs.Blosc(cname="lz4", shuffle=1)),
        "v3-numcodecs-zstd": v3(v3_numcodecs.Zstd()),
        "v3-numcodecs-gzip": v3(v3_numcodecs.GZip()),
        "v3-numcodecs-zlib": v3(v3_numcodecs.Zlib(level=-1)),
        "v3-numcodecs-bz2": v3(v3_numcodecs.BZ2()),
        "v3-numcodecs-lz4": v3(v3_numcodecs.LZ4()),
        "v3-numcodecs-crc32c": v3(v3_numcodecs.CRC32C()),
        "v3-numcodecs-fletcher32": v3(ZstdCodec(), v3_numcodecs.Fletcher32()),
        "v3-numcodecs-shuffle": v3(v3_numcodecs.Shuffle(), v3_numcodecs.Zlib()),
        "v3-numcodecs-delta": v3(dtype="i4", filters=[v3_numcodecs.Delta(dtype="i4")]),
        "v3-numcodecs-astype": v3(dtype="f8", filters=[v3_numcodecs.AsType(encode_dtype="f4", decode_dtype="f8")]),
        "v3-numcodecs-fixedscaleoffset": v3(
            dtype="i4", filters=[v3_numcodecs.FixedScaleOffset(offset=-100, scale=1, astype="u1")]
        ),
        "v3-numcodecs-bitround": v3(filters=[v3_numcodecs.BitRound(keepbits=6)]),
        "v3-numcodecs-quantize": v3(filters=[v3_numcodecs.Quantize(digits=1)]),
    }

ARRANGEMENTS = {
    "v2-fortran": v2(order="F"),
    "v2-nested-keys": v2(chunk_key_encoding={"name": "v2", "separator": "/"}),
    "v3-v2-keys": v3(chunk_key_encoding={"name": "v2", "separator": "."}),
    "v3-big-endian": v3(serializer=BytesCodec(endian="big")),
    "v3-two-transposes": v3(filters=[TransposeCodec(order=(1, 2, 0)), TransposeCodec(order=(0, 2, 1))]),
    "rectilinear-runs": v3(chunks=([1, 1, 1, 2], [3, 3, 3, 4], [2, 5, 5, 5])),
}

SHARDS = {
    "shards": sharded(shard(CHUNKS)),
    "shards-index-first": sharded(shard(CHUNKS, BytesCodec(), index_location="start", index_codecs=[BytesCodec()])),
    "shards-big-endian-index": sharded(shard(CHUNKS, index_codecs=[BytesCodec(endian="big"), Crc32cCodec()])),
    "shards-nested": sharded(shard((2, 8, 12), shard(CHUNKS)), outer=(4, 8, 24)),
    "shards-transpose-inside": sharded(shard(CHUNKS, TransposeCodec(order=(2, 0, 1)), BytesCodec())),
    "shards-transpose-before": sharded(shard((6, 2, 4)), outer=(12, 12, 12), filters=[TransposeCodec(order=(2, 0, 1))]),
    "shards-in-a-compressor": sharded(shard(CHUNKS, BytesCodec()), GzipCodec()),
    "shards-rectilinear": Layout({"shards": [[2, 4], [4, 12], [12, 6]]}, written_shape=(6, 16, 18)),
}

LAYOUTS = CODECS | ARRANGEMENTS | SHARDS


def ocean():
    """A dataset with what makes real ones awkward: masks, packing, times, text and NaN attributes."""
    dims = ("time", "y", "x")
    sst = patches("f4")
    return xr.Dataset(
        {
            "sst": (dims, sst, {"units": "K", "valid_max": NAN}),
            "ice": (dims, sst.astype("f8") / 4),
            "depth": (dims, sst),
            "count": (dims, patches("i4")),
            "land": (dims[1:], np.isnan(sst[1])),
            "wave": (dims, patches("c8")),
            "seen": (dims[:2], np.datetime64("2001-01-01", "ns") + patches("m8[s]")[:, :, 6]),
            "crs": ((), 4326, {"name": "WGS 84"}),
        },
        {
            "time": np.arange("2020-01-01", "2020-01-06", dtype="M8[D]").astype("M8[ns]"),
            "y": np.arange(13) * 0.5 + 50,
            "x": np.arange(17),
            "label": ("time", np.array(["a", "bé", "", "dddd", "e"])),
            "code": ("time", np.array([b"a", b"bb", b"c", b"", b"e"])),
            "note": ("time", np.array(["one", "två", "", "four", "five"], object)),
        },
        {"title": "Océan", "limits": [0.5, NAN, float("inf")], "big": 2**63 + 1},
    )


@written_once
def write_ocean(path, zarr_format, **options):
    encoding = {name: {"chunks": CHUNKS} for name in ["sst", "ice", "depth", "count", "wave"]}
    encoding["ice"] |= {"dtype": "i2", "scale_factor": 0.25, "add_offset": 1.0, "_FillValue": -32767}
    encoding["depth"] |= {"_FillValue": -9999.0}
    with warnings.catch_warnings(action="ignore"):
        options = {"consolidated": True, "write_empty_chunks": True} | options
        ocean().to_zarr(path, zarr_format=zarr_format, encoding=encoding, **options)


def read_dataset(path, **options):
    with warnings.catch_warnings(action="ignore"):
        return xr.open_zarr(path, chunks=None, **options).load()


def by_path(report):
    return {array["path"]: array for array in report["arrays"]}


def statistics(cli, source, *flags):
    """Each array's count of valid cells, and their extremes."""
    arrays = by_path(cli.json("scan", source, "--stats", *flags))
    return {path: (array["valid"], array["min"], array["max"]) for path, array in arrays.items()}


COMMANDS = ["scan", "plan", "rechunk", "consolidate", "export", "prune"]


def request(command, store, folder):
    """The least command line that runs `command` on one array, with any output in `folder`."""
    rest = {
        "rechunk": [folder / "rechunked.zarr", "--chunks", "auto"],
        "consolidate": ["--output", folder / "consolidated.zarr"],
        "export": [folder / "exported.b2nd"],
    }
    return [command, store, *rest.get(command, [])]


# Raw LZMA behind the filter for x86 machine code, which chunkscan does not decode.
UNDECODABLE_LZMA = {"format": 3, "filters": [{"id": 4}, {"id": 33, "preset": 1}]}
