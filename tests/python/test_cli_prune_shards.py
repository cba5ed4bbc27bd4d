"""A rewritten shard never grows, and one that cannot be rewritten holds up nothing else."""

import gzip

import numpy as np
import pytest
from zarr.codecs import BytesCodec, GzipCodec

import stores
from processes import fill_the_disk
from stores import NAN, assert_same_bits, chunk_files, read, snapshot, write

EDGE = 32
SIZE = 8 * EDGE
NOTHING = np.full(EDGE, NAN).tobytes()


def plain_shard(edge, *codecs, **options):
    return stores.shard((edge,), *codecs or [BytesCodec()], index_codecs=[BytesCodec()], **options)


def create(path, chunks, serializer, compressors=None):
    """An array of one shard, whose file the test then lays out itself."""
    write(path, np.ones(chunks * EDGE), (chunks * EDGE,), serializer=serializer, compressors=compressors)
    return path / "c/0"


def index(entries):
    return np.array(entries, "<u8").tobytes()


def noise(cells):
    return np.random.default_rng(cells).random(cells).tobytes()


@pytest.mark.parametrize("location", ["start", "end"])
@pytest.mark.parametrize(
    ("starts", "kept_bytes"),
    [([0] * 7, SIZE), ([0, SIZE, 0, SIZE, 0, 0, SIZE], 2 * SIZE), ([24, 0, 8, 16, 128, 8, 40], SIZE + 128)],
    ids=["one-payload", "two-payloads", "overlapping"],
)
def test_payloads_stay_shared(cli, tmp_path, starts, kept_bytes, location):
    shard = create(tmp_path, 8, plain_shard(EDGE, index_location=location))
    base = 8 * 16 if location == "start" else 0
    entries = index([(base, SIZE), *((base + SIZE + start, SIZE) for start in starts)])
    payloads = NOTHING + noise(kept_bytes // 8)
    shard.write_bytes(entries + payloads if location == "start" else payloads + entries)
    cells = read(tmp_path)
    [pruned] = cli.json("prune", tmp_path)["arrays"]
    assert (pruned["removed"], pruned["rewritten_shards"]) == (1, 1)
    assert shard.stat().st_size == kept_bytes + len(entries)
    assert_same_bits(read(tmp_path), cells)
    assert_same_bits(stores.read_with_tensorstore(tmp_path), cells)


def test_a_chunk_that_overlaps_a_removed_one_keeps_its_bytes(cli, tmp_path):
    shard = create(tmp_path, 2, plain_shard(EDGE))
    shard.write_bytes(NOTHING + noise(1) + index([(0, SIZE), (8, SIZE)]))
    cells, size = read(tmp_path), shard.stat().st_size
    assert cli.json("prune", tmp_path)["arrays"][0]["removed"] == 1
    assert shard.stat().st_size == size - 8
    assert_same_bits(read(tmp_path), cells)


def shared_inner_shards(path):
    """Four times the same inner shard, and then one that reads its payload through another index."""
    shard = create(path, 10, plain_shard(2 * EDGE, plain_shard(EDGE)))
    inner = noise(EDGE) + NOTHING + index([(0, SIZE), (SIZE, SIZE)])
    longer = inner + index([(SIZE, SIZE), (0, SIZE)])
    shard.write_bytes(longer + index([(0, len(inner))] * 4 + [(0, len(longer))]))
    return shard


def compressed_harder(path):
    """The metadata asks for less compression than the writer used."""
    shard = create(path, 4, plain_shard(EDGE), GzipCodec(level=0))
    payloads = np.repeat([1, NAN, 2, 3], EDGE).tobytes()
    shard.write_bytes(gzip.compress(payloads + index([(SIZE * slot, SIZE) for slot in range(4)])))
    return shard


@pytest.mark.parametrize("lay_out", [shared_inner_shards, compressed_harder])
def test_a_shard_that_would_grow_is_kept(cli, tmp_path, tmp_path_factory, lay_out):
    lay_out(tmp_path)
    before, [scanned] = snapshot(tmp_path), cli.json("scan", tmp_path)["arrays"]
    [pruned] = cli.json("prune", tmp_path)["arrays"]
    assert [(kept["reason"], kept["chunks"]) for kept in pruned["kept"]] == [("no_gain", scanned["empty"])]
    assert (pruned["removed"], pruned["rewritten_shards"]) == (0, 0)
    assert snapshot(tmp_path) == before
    assert cli.json("prune", tmp_path, "--dry-run")["arrays"] == [pruned]

    assert "`chunkscan rechunk`" in pruned["kept"][0]["advice"]
    copy = tmp_path_factory.mktemp("advised") / "out.zarr"
    assert cli.json("rechunk", tmp_path, copy)["arrays"][0]["stored"] == scanned["stored"] - scanned["empty"]


@pytest.mark.parametrize("threads", [1, 4])
def test_on_a_full_disk_all_goes_that_needs_no_room(cli, tmp_path, threads):
    nothing, large, small = np.full(4000, NAN), np.random.default_rng(0).random(4000), np.ones(4000)
    shards = [[large, nothing], [nothing, nothing], [small, nothing]] * 4
    cells = np.ravel(shards)
    write(tmp_path, cells, (4000,), shards=(8000,))
    before = snapshot(tmp_path)

    report = cli.json("prune", tmp_path, "--threads", threads, status=1, preexec_fn=fill_the_disk)
    [pruned], [error] = report["arrays"], report["errors"]
    assert (pruned["removed"], pruned["removed_objects"], pruned["rewritten_shards"]) == (12, 4, 4)
    assert (error["key"], "too large" in error["reason"]) == ("c/0", True)
    assert set(chunk_files(tmp_path)) == {f"c/{number}" for number in range(12) if number % 3 != 1}
    assert all((tmp_path / f"c/{number}").read_bytes() == before[f"c/{number}"] for number in range(0, 12, 3))
    assert not any(tmp_path.rglob(stores.TEMPORARY))
    assert_same_bits(read(tmp_path), cells)
    assert cli.json("prune", tmp_path)["arrays"][0]["rewritten_shards"] == 4
