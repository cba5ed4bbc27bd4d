"""Deflate and checksums on the device, on chunks that zlib, numcodecs, h5py and netCDF wrote."""

import zlib

import h5py
import numcodecs
import numpy as np
import pytest

import chunkscan
import netcdf_files
from stores import write

CHUNKS = (1, 384, 8)
# Noise for literals, rows that repeat for matches, and a constant stretch for long ones.
CELLS = np.random.default_rng(5).normal(285, 4, (3, 384, 8)).round(1).astype("f4")
CELLS[:, 150:230] = CELLS[:, :80]
CELLS[:, 320:] = 271.5

CHECKSUMS = {"crc32": numcodecs.CRC32, "crc32c": numcodecs.CRC32C, "adler32": numcodecs.Adler32}
# In the order of encoding.
CHAINS = {
    "zlib": [numcodecs.Zlib(6)],
    "gzip": [numcodecs.GZip(6)],
    "shuffle-zlib": [numcodecs.Shuffle(4), numcodecs.Zlib(1)],
    "shuffle-gzip": [numcodecs.Shuffle(4), numcodecs.GZip(9)],
    "blosc-zlib": [numcodecs.Blosc("zlib", 5, numcodecs.Blosc.SHUFFLE)],
    "zlib-fletcher32": [numcodecs.Zlib(), numcodecs.Fletcher32()],
    "fletcher32-shuffle-zlib": [numcodecs.Fletcher32(), numcodecs.Shuffle(4), numcodecs.Zlib()],
    "crc32c-lz4": [numcodecs.CRC32C(), numcodecs.LZ4()],
    "lz4-lookup3": [numcodecs.LZ4(), numcodecs.JenkinsLookup3()],
} | {
    f"lz4-{name}-at-{location}": [numcodecs.LZ4(), checksum(location=location)]
    for name, checksum in CHECKSUMS.items()
    for location in ["start", "end"]
}


def stored_with(path, codecs, cells=CELLS):
    *filters, compressor = codecs
    return write(path, cells, (1, *cells.shape[1:]), zarr_format=2, filters=filters or None, compressors=compressor)


def deflated(data, level=6, strategy=zlib.Z_DEFAULT_STRATEGY, flush_every=None):
    stream = zlib.compressobj(level, strategy=strategy)
    if flush_every is None:
        return stream.compress(data) + stream.flush()
    pieces = (data[start : start + flush_every] for start in range(0, len(data), flush_every))
    return b"".join(stream.compress(piece) + stream.flush(zlib.Z_SYNC_FLUSH) for piece in pieces) + stream.flush()


def assert_device_decodes(store, chunks=3, cells=CELLS):
    """The exact mean of each column shows a wrong or misplaced byte."""
    report = chunkscan.scan(store, mean=True, by=2, backend="gpu")
    assert report.work.chunks_decoded_on_gpu == chunks
    [found] = report.arrays
    [expected] = chunkscan.scan(cells, chunks=-1, mean=True, by=2, backend="cpu").arrays
    assert (found.profile.mean, found.profile.std) == (expected.profile.mean, expected.profile.std)


def damage(store):
    """What both backends find, which must be the same."""
    [on_cpu], [on_gpu] = (chunkscan.verify(store, backend=name).to_dict()["arrays"] for name in ["cpu", "gpu"])
    assert on_gpu == on_cpu
    return [chunk["index"] for chunk in on_gpu["damaged"]]


def flipped(data, position):
    changed = bytearray(data)
    changed[position] ^= 0x10
    return bytes(changed)


@pytest.mark.parametrize("chain", CHAINS)
def test_the_device_decodes(tmp_path, chain):
    assert_device_decodes(stored_with(tmp_path / "a.zarr", CHAINS[chain]))


@pytest.mark.parametrize("chain", ["gzip", "fletcher32-shuffle-zlib", "blosc-zlib", "lz4-crc32-at-start"])
def test_chunks_that_are_read_straight_into_a_slot(tmp_path, chain):
    cells = np.random.default_rng(6).normal(285, 4, (3, 4001, 8)).astype("f4")
    store = stored_with(tmp_path / "a.zarr", CHAINS[chain], cells)
    assert (store / "0.0.0").stat().st_size > 64 << 10
    assert_device_decodes(store, cells=cells)


@pytest.mark.parametrize(
    ("options", "block_type"),
    [
        pytest.param({"level": 0}, 0, id="stored"),
        pytest.param({"strategy": zlib.Z_FIXED}, 1, id="fixed"),
        pytest.param({"level": 9}, 2, id="dynamic"),
        pytest.param({"strategy": zlib.Z_HUFFMAN_ONLY}, 2, id="no-matches"),
        pytest.param({"flush_every": 1500}, 2, id="empty-blocks-between"),
    ],
)
def test_every_kind_of_deflate_block(tmp_path, options, block_type):
    store = stored_with(tmp_path / "a.zarr", CHAINS["zlib"])
    for number, step in enumerate(CELLS):
        stream = deflated(step.tobytes(), **options)
        assert stream[2] >> 1 & 3 == block_type
        (store / f"{number}.0.0").write_bytes(stream)
    assert_device_decodes(store)


def test_the_host_takes_a_gzip_chunk_of_two_members(tmp_path):
    store = stored_with(tmp_path / "a.zarr", CHAINS["gzip"])
    (store / "1.0.0").write_bytes(b"".join(zlib.compress(half.tobytes(), wbits=31) for half in np.split(CELLS[1], 2)))
    assert_device_decodes(store, chunks=2)


def write_hdf5(path, cells):
    """h5py puts fletcher32 after the compressor."""
    with h5py.File(path, "w") as file:
        file.create_dataset("sst", data=cells, chunks=CHUNKS, compression="gzip", shuffle=True, fletcher32=True)
    return path


def write_netcdf(path, cells):
    """netCDF puts fletcher32 before the shuffle."""
    options = {"chunksizes": CHUNKS, "zlib": True, "shuffle": True, "fletcher32": True}
    with netcdf_files.create(path, **dict(zip("tyx", cells.shape, strict=True))) as file:
        netcdf_files.add(file, "sst", list("tyx"), cells, options=options)
    return path


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("writer", [write_hdf5, write_netcdf])
def test_files_with_fletcher32(tmp_path, writer, dtype):
    cells = CELLS.astype(dtype)
    assert_device_decodes(writer(tmp_path / "a.nc", cells), cells=cells)


@pytest.mark.parametrize("chain", [name for name in CHAINS if name != "blosc-zlib"])
def test_damage_gets_one_verdict_on_both_backends(tmp_path, chain):
    store = stored_with(tmp_path / "a.zarr", CHAINS[chain])
    chunk = store / "1.0.0"
    sound = chunk.read_bytes()
    for damaged in [flipped(sound, 0), flipped(sound, len(sound) // 2), flipped(sound, -1), sound[:-5]]:
        chunk.write_bytes(damaged)
        assert damage(store) == [[1, 0, 0]]


def test_a_sound_stream_of_the_wrong_length_is_damage(tmp_path):
    store = stored_with(tmp_path / "a.zarr", CHAINS["zlib"])
    (store / "0.0.0").write_bytes(deflated(CELLS[0].tobytes()[:-4]))
    (store / "2.0.0").write_bytes(deflated(CELLS[2].tobytes() + b"more"))
    assert damage(store) == [[0, 0, 0], [2, 0, 0]]


def test_a_wrong_checksum_inside_a_sound_stream_is_damage(tmp_path):
    store = stored_with(tmp_path / "a.zarr", CHAINS["fletcher32-shuffle-zlib"])
    chunk = store / "2.0.0"
    chunk.write_bytes(deflated(flipped(zlib.decompress(chunk.read_bytes()), 100)))
    assert damage(store) == [[2, 0, 0]]


@pytest.mark.parametrize("writer", [write_hdf5, write_netcdf])
def test_damage_in_a_file(tmp_path, writer):
    path = writer(tmp_path / "a.nc", CELLS)
    with h5py.File(path) as file:
        chunk = file["sst"].id.get_chunk_info_by_coord((1, 0, 0))
    sound = path.read_bytes()
    for position in [chunk.size // 2, chunk.size - 1]:
        path.write_bytes(flipped(sound, chunk.byte_offset + position))
        assert damage(path) == [[1, 0, 0]]


def test_diff_decodes_both_sides_on_the_device(tmp_path):
    changed = CELLS.copy()
    changed[2, 7, 5] += 1
    first = stored_with(tmp_path / "a.zarr", CHAINS["shuffle-zlib"])
    second = stored_with(tmp_path / "b.zarr", CHAINS["gzip"], changed)
    report = chunkscan.diff(first, second, backend="gpu")
    assert report.arrays[0].differing_region == ((2, 3), (7, 8), (5, 6))
    assert report.work.chunks_decoded_on_gpu == 6
