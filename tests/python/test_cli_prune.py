"""`prune` removes exactly the prunable chunks, and every read gives the same bits."""

import numpy as np
import pytest
import xarray as xr
import zarr

import stores
from stores import LAYOUTS, NAN, assert_same_bits, by_path, chunk_files, patches, read, snapshot, write

ABSENT = 2**64 - 1


def prune(cli, path, *flags):
    [array] = cli.json("prune", path, *flags)["arrays"]
    return array


def payloads(shard, count):
    """The bytes of each entry of a shard that ends with a checksummed index."""
    data = shard.read_bytes()
    index = np.frombuffer(data[-4 - 16 * count : -4], "<u8").reshape(count, 2).tolist()
    return [None if offset == ABSENT else data[offset : offset + length] for offset, length in index]


@pytest.mark.parametrize("name", LAYOUTS)
def test_same_bits_afterwards(cli, tmp_path, name):
    layout = LAYOUTS[name]
    cells = layout.write(tmp_path)
    expected = stores.reference_scan(cells, layout.chunks, layout.fill)
    pruned = prune(cli, tmp_path)
    assert (pruned["removed"], pruned["kept_empty"]) == (expected["prunable"], expected["empty"] - expected["prunable"])
    assert_same_bits(read(tmp_path), cells)
    [after] = cli.json("scan", tmp_path, "--stats")["arrays"]
    assert (after["stored"], after["prunable"]) == (expected["stored"] - expected["prunable"], 0)


@pytest.mark.parametrize("name", ["shards", "shards-index-first", "shards-nested", "shards-transpose-before"])
def test_tensorstore_reads_rewritten_shards(cli, tmp_path, name):
    cells = LAYOUTS[name].write(tmp_path)
    assert prune(cli, tmp_path)["rewritten_shards"] > 0
    assert_same_bits(stores.read_with_tensorstore(tmp_path), cells)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_reads_the_same_dataset(cli, tmp_path, zarr_format, backend):
    before = stores.read_dataset(stores.write_ocean(tmp_path, zarr_format))
    pruned = by_path(cli.json("prune", tmp_path, "--backend", backend))
    xr.testing.assert_identical(stores.read_dataset(tmp_path), before)
    empty = stores.reference_scan(patches())["empty"]
    assert pruned["sst"]["removed"] == empty
    # In v3 the fill value of a packed variable is 0, not its mask.
    assert (pruned["ice"]["removed"], pruned["ice"]["kept_empty"]) == ((empty, 0) if zarr_format == 2 else (0, empty))


OTHER_NAN = np.array([0xFFC00001] * 2, "u4").view("f4")


@pytest.mark.parametrize(
    ("cells", "options", "reason", "advice"),
    [
        ([NAN, NAN], {"fill": 0}, "other_fill", "--fill-value"),
        ([NAN, 0], {"fill": 0}, "other_fill", "no fill value"),
        ([-1, -1], {"fill": 0, "attributes": {"_FillValue": -1}}, "other_fill", "--fill-value masked"),
        ([NAN, NAN], {"fill": None, "zarr_format": 2}, "null_fill", "--zarr-format 3"),
        (OTHER_NAN, {}, "other_nan", "--any-nan"),
    ],
)
def test_says_why_an_empty_chunk_is_kept(cli, tmp_path, cells, options, reason, advice):
    before = snapshot(write(tmp_path, cells, (2,), **options))
    pruned = prune(cli, tmp_path)
    assert (pruned["removed"], pruned["kept_empty"]) == (0, 1)
    assert [(kept["reason"], kept["chunks"]) for kept in pruned["kept"]] == [(reason, 1)]
    assert advice in cli("prune", tmp_path).stdout
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("cells", "options", "flags", "removed"),
    [
        (OTHER_NAN, {}, ["--any-nan"], 1),
        (OTHER_NAN, {"fill": 0}, ["--any-nan"], 0),
        ([NAN, -1], {"attributes": {"missing_value": -1}}, ["--any-nan"], 0),
        ([complex(NAN, 5)] * 2, {"fill": complex(NAN, 0)}, ["--any-nan"], 0),
        ([-0.0, -0.0], {"fill": 0}, [], 0),
        ([0, 0], {"fill": 0}, ["--empty", "nan"], 0),
        ([7, 7], {"fill": 0}, ["--empty", "7"], 0),
        ([0, 0], {"fill": 0, "attributes": {"_FillValue": -1}}, [], 0),
        ([0, 0], {"fill": 0, "attributes": {"_FillValue": -1}}, ["--empty", "fill"], 1),
        ([0, 0], {"fill": None, "zarr_format": 2}, ["--empty", "0"], 0),
    ],
)
def test_only_empty_fill_goes(cli, tmp_path, cells, options, flags, removed):
    write(tmp_path, cells, (2,), **options)
    assert prune(cli, tmp_path, *flags)["removed"] == removed
    assert len(chunk_files(tmp_path)) == 1 - removed


@pytest.mark.parametrize("name", ["v3-zstd", "shards"])
def test_dry_run_gives_the_same_numbers_and_changes_nothing(cli, tmp_path, name):
    LAYOUTS[name].write(tmp_path)
    (tmp_path / "c/0/0/.chunkscan-tmp-left").write_bytes(b"")
    before = snapshot(tmp_path)
    [scanned] = cli.json("scan", tmp_path)["arrays"]
    rehearsed = prune(cli, tmp_path, "--dry-run")
    assert snapshot(tmp_path) == before
    assert prune(cli, tmp_path) == rehearsed
    freed = sum(len(data or b"") for data in before.values()) - sum(len(d or b"") for d in snapshot(tmp_path).values())
    assert scanned["prunable_bytes"] == rehearsed["removed_bytes"]
    # A shard that goes whole takes its index with it.
    assert freed == rehearsed["removed_bytes"] + rehearsed["removed_objects"] * (8 * 16 + 4 if name == "shards" else 0)


@pytest.mark.parametrize("name", ["v3-raw", "v2-nested-keys", "shards"])
def test_leaves_what_a_sparse_writer_would_have(cli, tmp_path, name):
    LAYOUTS[name].write(tmp_path / "pruned")
    LAYOUTS[name].write(tmp_path / "sparse", dense=False)
    prune(cli, tmp_path / "pruned")
    assert sorted(snapshot(tmp_path / "pruned")) == sorted(snapshot(tmp_path / "sparse"))


def test_leaves_strays_and_other_arrays_alone(cli, tmp_path):
    for name in "ab":
        write(tmp_path / name, np.full((2, 2), NAN), (1, 1))
    empty_chunk = (tmp_path / "a/c/0/0").read_bytes()
    strays = ["c/0/0.bak", "c/0/00", "c/0/+1", "c/0/2"]
    for stray in strays:
        (tmp_path / "a" / stray).write_bytes(empty_chunk)
    (tmp_path / "a/notes").mkdir()
    other = snapshot(tmp_path / "b")
    assert prune(cli, tmp_path, "--array", "a")["removed"] == 4
    assert sorted(snapshot(tmp_path / "a")) == sorted([*strays, "c", "c/0", "notes", "zarr.json"])
    assert snapshot(tmp_path / "b") == other


def test_a_rewritten_shard_keeps_its_permissions_and_payloads(cli, tmp_path):
    cells = np.random.default_rng(4).random(400)
    cells[100:300] = NAN
    write(tmp_path, cells, (100,), shards=(400,), compressors=zarr.codecs.GzipCodec(level=9))
    # A chunk that was encoded again would now come out stored plain.
    [codec] = stores.metadata(tmp_path)["codecs"]
    codec["configuration"]["codecs"][1]["configuration"]["level"] = 0
    stores.edit_metadata(tmp_path, codecs=[codec])
    shard = tmp_path / "c/0"
    shard.chmod(0o604)
    first, _, _, last = payloads(shard, 4)
    prune(cli, tmp_path)
    assert payloads(shard, 4) == [first, None, None, last]
    assert shard.stat().st_mode & 0o7777 == 0o604


def test_a_hard_linked_copy_of_a_shard_is_unchanged(cli, tmp_path):
    store = write(tmp_path / "a.zarr", [1, NAN], (1,), shards=(2,))
    (tmp_path / "backup").hardlink_to(store / "c/0")
    before = (tmp_path / "backup").read_bytes()
    assert prune(cli, store)["removed"] == 1
    assert (tmp_path / "backup").read_bytes() == before


@pytest.mark.parametrize("shards", [None, (1, 2)])
@pytest.mark.parametrize("linked", ["a", "a/c", "a/c/0", "a/c/0/0"])
def test_deletes_nothing_outside_the_store_through_a_link(cli, tmp_path, linked, shards):
    store, outside, cells = tmp_path / "store.zarr", tmp_path / "outside", np.array([[NAN, 1], [NAN, NAN]])
    write(store / "a", cells, (1, 1), shards=shards)
    (store / "a/c/0/.chunkscan-tmp-left").write_bytes(b"")
    outside.mkdir()
    (store / linked).symlink_to((store / linked).rename(outside / "moved"))
    before = snapshot(outside)
    assert "linked" in [kept["reason"] for kept in prune(cli, store)["kept"]]
    assert snapshot(outside) == before
    assert_same_bits(read(store / "a"), cells)


def test_a_store_named_through_a_link_is_pruned(cli, tmp_path):
    (tmp_path / "link").symlink_to(write(tmp_path / "a.zarr", [1, NAN], (1,)))
    assert prune(cli, tmp_path / "link")["removed"] == 1


def test_removes_no_chunk_that_a_link_in_the_store_points_at(cli, tmp_path):
    cells = np.full(3, NAN)
    write(tmp_path, cells, (1,))
    (tmp_path / "c/1").unlink()
    (tmp_path / "c/1").symlink_to("0")
    prune(cli, tmp_path)
    assert cli.json("scan", tmp_path)["arrays"][0]["empty"] == 3


def test_help_warns_against_other_writers(cli):
    assert "No other program may write" in " ".join(cli("prune", "--help").stdout.split())
