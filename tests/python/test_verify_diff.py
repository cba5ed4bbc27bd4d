"""verify on damaged stores, and diff held to NumPy."""

import shutil

import numpy as np
import pytest
import zarr
from distributed import Client, LocalCluster
from zarr.codecs import Crc32cCodec, ZstdCodec

import chunkscan
from stores import CHUNKS, LAYOUTS, NAN, SHAPE, edit_metadata, little_endian, patches, write, write_ocean

CELLS = np.random.default_rng(0).random(SHAPE, "f4")
CHECKED = {"compressors": [ZstdCodec(), Crc32cCodec()]}


def flip(file, position):
    data = bytearray(file.read_bytes())
    data[position] ^= 4
    file.write_bytes(data)


def flip_in_shard(file, inner, count=8):
    index = np.frombuffer(file.read_bytes()[-4 - 16 * count : -4], "<u8").reshape(count, 2)
    flip(file, int(index[inner, 0] + index[inner, 1] // 2))


def damage_of(array):
    return [(entry["key"], entry["index"]) for entry in array["damaged"]]


def test_every_damaged_chunk_is_listed_in_c_order(cli, tmp_path, backend):
    write(tmp_path, CELLS[0], (1, 6), **CHECKED)
    assert "No damage" in cli("verify", tmp_path, "--backend", backend).stdout
    flip(tmp_path / "c/10/0", 12)
    (tmp_path / "c/2/1").write_bytes(b"")
    (tmp_path / "c/9/2").write_bytes((tmp_path / "c/9/2").read_bytes()[:-1])
    (tmp_path / "c/0/0").unlink()
    [array] = cli.json("verify", tmp_path, "--backend", backend, status=1)["arrays"]
    assert damage_of(array) == [("c/2/1", [2, 1]), ("c/9/2", [9, 2]), ("c/10/0", [10, 0])]
    assert (array["checked"], array["has_checksum"]) == (38, True)
    table = cli("verify", tmp_path, status=1).stdout
    assert all(key in table for key, _ in damage_of(array)) and "no checksum" not in table


def test_damage_inside_shards_and_to_whole_shards(cli, tmp_path, backend):
    write(tmp_path, CELLS, shards=(4, 8, 12), **CHECKED)
    for key, inner in [("c/0/0/0", 1), ("c/0/0/0", 7), ("c/0/0/1", 0)]:
        flip_in_shard(tmp_path / key, inner)
    [array] = cli.json("verify", tmp_path, "--backend", backend, status=1)["arrays"]
    inside = [("c/0/0/0", [0, 0, 1]), ("c/0/0/1", [0, 0, 2]), ("c/0/0/0", [1, 1, 1])]
    assert (damage_of(array), array["checked"]) == (inside, 36)
    flip(tmp_path / "c/1/0/0", -9)
    (tmp_path / "c/1/1/1").write_bytes(b"cut")
    [array] = cli.json("verify", tmp_path, "--backend", backend, status=1)["arrays"]
    assert damage_of(array) == [*inside, ("c/1/0/0", None), ("c/1/1/1", None)]
    assert damage_of(cli.json("verify", tmp_path, "--isel", "0=2:4", status=1)["arrays"][0]) == inside[2:]


@pytest.mark.parametrize(
    ("layout", "has_checksum"),
    [
        *[(name, False) for name in ["v3-raw", "v3-zstd", "v2-blosc", "v2-lz4", "shards"]],
        *[(name, True) for name in ["v2-zstd", "v2-gzip", "v2-bz2", "v3-crc32c-zstd", "v3-numcodecs-fletcher32"]],
    ],
)
def test_it_says_where_a_flipped_bit_cannot_be_seen(tmp_path, layout, has_checksum):
    LAYOUTS[layout].write(tmp_path, dense=False)
    report = chunkscan.verify(tmp_path)
    assert (report.arrays[0].has_checksum, "no checksum" not in repr(report)) == (has_checksum, has_checksum)


def assert_differs_as(first, second, differs, **options):
    box = tuple((axis.min(), axis.max() + 1) for axis in np.argwhere(differs).T) if differs.any() else None
    report = chunkscan.diff(first, second, **options)
    assert (report.arrays[0].differing, report.arrays[0].differing_region) == (differs.sum(), box)
    assert report.same == (box is None)
    return report


def bits(cells):
    return little_endian(cells).view(f"V{cells.itemsize}")


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate(["f4", "f8", "f2", "?", "u1", ">i2", "i8", "c8", "c16"])))
def test_cells_are_compared_whatever_holds_them(tmp_path, backend, seed, dtype):
    random = np.random.default_rng(seed)
    first = patches(dtype, 0)
    second = first.copy()
    second[tuple(random.integers(1, SHAPE, (4, 3)).T)] = 1
    layouts = [{"zarr_format": 2, "order": "F"}, {"compressors": None}, {}]
    write(tmp_path / "a", first, (2, 5, 6), 0, dense=False, **layouts[seed % 3])
    write(tmp_path / "b", second, (3, 4, 9), seed % 2, dense=False, shards=(3, 8, 18) if seed % 4 else None)
    is_missing_in_b = (second == 1) & (seed % 2 == 1)
    differs = (bits(first) != bits(second)) | is_missing_in_b
    for pair in ["ab", "ba"]:
        assert_differs_as(*(tmp_path / name for name in pair), differs, backend=backend)


@pytest.mark.parametrize("layout", ["shards-nested", "shards-transpose-before", "rectilinear-runs", "v3-big-endian"])
def test_odd_layouts_equal_a_plain_copy(tmp_path, layout):
    cells = LAYOUTS[layout].write(tmp_path / "a", dense=False)
    changed = cells.copy()
    changed[4, 12, 16] = changed[1, 4, 7] = 999
    assert_differs_as(tmp_path / "a", write(tmp_path / "b", changed, (3, 7, 9)), changed == 999)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_bits_decide_unless_any_nan_matches(tmp_path, backend, dtype):
    write(tmp_path / "a", np.array([NAN, 0.0, NAN, np.inf, NAN, NAN], dtype), (4,), dense=False)
    write(tmp_path / "b", np.array([-NAN, -0.0, NAN, NAN, NAN, -NAN], dtype), (3,), 0)
    for any_nan, differs in [(False, [1, 1, 0, 1, 0, 1]), (True, [0, 1, 0, 1, 0, 0])]:
        assert_differs_as(tmp_path / "a", tmp_path / "b", np.array(differs), any_nan=any_nan, backend=backend)


def test_what_lies_past_the_edge_is_no_difference(tmp_path, backend):
    for name, overhang in [("a", 8), ("b", 9)]:
        edit_metadata(write(tmp_path / name, np.array([1, 2, 3, overhang]), (2,), 0), shape=[3])
    assert chunkscan.diff(tmp_path / "a", tmp_path / "b", backend=backend).same


@pytest.mark.parametrize(("fill", "differing"), [(0, 1), (5, 10**14)])
def test_what_is_absent_in_both_is_settled_by_the_fill_values(cli, tmp_path, fill, differing):
    options = {"shape": (10**7, 10**7), "dtype": "i2"}
    zarr.create_array(tmp_path / "a", chunks=(10, 10), fill_value=0, **options)[123, 456] = 5
    zarr.create_array(tmp_path / "b", chunks=(7, 13), fill_value=fill, **options)
    [array] = cli.json("diff", tmp_path / "a", tmp_path / "b", status=1)["arrays"]
    box = [[0, 10**7]] * 2 if fill else [[123, 124], [456, 457]]
    assert (array["differing"], array["differing_region"]) == (differing, box)


@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_equal_bytes_are_not_decoded(tmp_path, shards):
    first = write(tmp_path / "a", CELLS, shards=shards)
    second = shutil.copytree(first, tmp_path / "b")
    assert assert_differs_as(first, second, CELLS > 1).work.bytes_decoded == 0
    zarr.open_array(second)[1, 2, 3] = 7
    assert assert_differs_as(first, second, CELLS[1, 2, 3] == CELLS).work.bytes_decoded == 2 * 4 * np.prod(CHUNKS)


def test_equal_bytes_under_other_codecs_are_other_cells(tmp_path):
    first = write(tmp_path / "a", np.array([1, 257], "i2"), (2,), 0, compressors=None)
    second = shutil.copytree(first, tmp_path / "b")
    edit_metadata(second, codecs=[{"name": "bytes", "configuration": {"endian": "big"}}])
    assert_differs_as(first, second, np.array([True, False]))


def test_damage_is_never_the_same_as_cells(cli, tmp_path):
    first = write(tmp_path / "a", CELLS, **CHECKED)
    flip(shutil.copytree(first, tmp_path / "b") / "c/1/1/1", 30)
    done = cli("diff", first, tmp_path / "b", status=1)
    assert str(tmp_path / "b") in done.stderr and "c/1/1/1" in done.stderr


def test_arrays_that_cannot_be_paired(cli, tmp_path):
    one = np.ones(4, "i4")
    sides = {"a": {"old": one, "shape": one, "type": one}, "b": {"new": one, "shape": one[:3], "type": one * 1.0}}
    for side, arrays in sides.items():
        for name, cells in arrays.items():
            write(tmp_path / side, cells, (2,), 0, name=name)
        write(tmp_path / side, one, (2,), 0, name="units", attributes={"units": side})
    report = cli.json("diff", tmp_path / "a", tmp_path / "b", status=1)
    assert (report["same"], report["only_in_first"], report["only_in_second"]) == (False, ["old"], ["new"])
    assert [it["path"] for it in report["mismatched"] if it["path"] in it["reason"]] == ["shape", "type", "units"]
    assert cli.json("diff", tmp_path / "a", tmp_path / "b", "--array", "old", status=1)["only_in_first"] == ["old"]


def test_a_failed_array_hides_none_whose_name_starts_alike(cli, tmp_path):
    for store, name in [("a", "sst"), ("a", "sst_anomaly"), ("b", "sst")]:
        write(tmp_path / store, patches(), name=name)
    (tmp_path / "b/sst/zarr.json").write_text("{")
    assert cli.json("diff", tmp_path / "a", tmp_path / "b", status=1)["only_in_first"] == ["sst_anomaly"]


def test_text_is_the_same_only_by_its_stored_bytes(cli, tmp_path):
    first, second = (write_ocean(tmp_path / name, 3) for name in "ab")
    assert [array["path"] for array in cli.json("diff", first, second)["skipped"]] == ["code", "label", "note"]
    zarr.open_array(second / "note")[1] = "tre"
    (second / "label/c/0").unlink()
    report = cli.json("diff", first, second, status=1)
    assert [array["path"] for array in report["mismatched"]] == ["label", "note"]


def test_crossed_chunks_are_compared_in_little_memory(tmp_path):
    cells = np.random.default_rng(1).integers(0, 2**40, (768, 768))
    changed = np.where(cells % 1000 == 0, -1, cells)
    first = write(tmp_path / "a", cells, (8, 768), 0, compressors=None)
    second = write(tmp_path / "b", changed, (768, 8), 0, compressors=None)
    work = assert_differs_as(first, second, changed != cells, max_mem="2MiB", backend="cpu").work
    assert work.bytes_decoded < 8 * cells.nbytes
    with pytest.raises(ValueError, match=r"max.mem"):
        chunkscan.diff(first, second, max_mem=1000)


def test_a_cluster_gives_the_same_answers(tmp_path):
    first = write(tmp_path / "a", patches(), dense=False, **CHECKED)
    second = write(tmp_path / "b", patches()[::-1], (3, 3, 3), 0, shards=(3, 6, 6))
    damaged = write(tmp_path / "c", CELLS, shards=(4, 8, 12), **CHECKED)
    for key in ["c/0/0/0", "c/0/0/1", "c/1/1/0"]:
        flip_in_shard(damaged / key, 0)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(processes=False, protocol="tcp://", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for ask in [
            lambda **on: chunkscan.verify(damaged, **on),
            lambda **on: chunkscan.diff(first, second, isel={2: slice(1, 15)}, **on),
            lambda **on: chunkscan.scan(first, by=0, **on),
            lambda **on: chunkscan.scan(first, by=1, stats=True, empty="nan", isel={0: slice(1, None)}, **on),
        ]:
            assert ask(client=client).to_dict()["arrays"] == ask().to_dict()["arrays"]
