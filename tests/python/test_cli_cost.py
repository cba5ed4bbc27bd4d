"""Cost follows what is stored, and not the slots of a grid or the pairs of inputs."""

import json
import os
import struct

import blosc2
import numpy as np
import pytest
import zarr

import stores
from stores import NAN, assert_same_bits, chunk_files, metadata, read, write


def bytes_in(*folders):
    return sum(file.stat().st_size for folder in folders for file in folder.rglob("*") if file.is_file())


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize(
    ("shape", "chunks"), [([2**40], [2**20]), ([2**20, 2**20], [2**10, 2**10])], ids=["line", "plane"]
)
def test_one_shard_over_a_vast_sparse_array(cli, tmp_path, output, shape, chunks):
    rank = len(shape)
    store = write(tmp_path / "in.zarr", np.full([2] * rank, 5, "u1"), [2] * rank, 0)
    stores.edit_metadata(store, shape=shape)
    zarr.open_array(store)[(-1,) * rank] = 6
    request = ["--chunks", ",".join(map(str, chunks)), "--shards", ",".join(["-1"] * rank)]
    report = cli.json("rechunk", store, output, *request)
    assert (report["arrays"][0]["stored"], len(chunk_files(output))) == (2, 1)
    assert report["work"]["bytes_decoded"] == 2 * 2**rank
    assert report["work"]["bytes_written"] + report["work"]["bytes_staged"] < 2 * bytes_in(output)
    written = stores.open_tensorstore(output)
    assert [written[corner].read().result() for corner in [(1,) * rank, (shape[0] - 1,) * rank]] == [5, 6]


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_thousands_of_subgroups_with_consolidated_metadata(cli, tmp_path, output, zarr_format):
    """The root's attributes are large, so that it shows if each subgroup goes through the whole hierarchy."""
    store, count = tmp_path / "in.zarr", 2000
    zarr.create_group(store, zarr_format=zarr_format, attributes={"stations": ["name"] * 200_000})
    write(store / "run/v", [1.0, 2], (2,), dense=False, zarr_format=zarr_format)
    inline = {"kind": "inline", "must_understand": False, "metadata": {}}
    files = {
        2: {".zgroup": {"zarr_format": 2}, ".zmetadata": {"zarr_consolidated_format": 1, "metadata": {}}},
        3: {"zarr.json": {"zarr_format": 3, "node_type": "group", "consolidated_metadata": inline}},
    }[zarr_format]
    for group in ["run", *(f"run{number}" for number in range(count))]:
        (store / group).mkdir(exist_ok=True)
        for name, document in files.items():
            (store / group / name).write_text(json.dumps(document))
    work = cli.json("rechunk", store, output, "--chunks", "1")["work"]
    assert work["bytes_read"] + work["bytes_written"] < 8 * bytes_in(store)
    assert len(list(output.glob("run*"))) == count + 1
    members = {name: zarr.open_group(output / name, use_consolidated=True).members() for name in ["run", "run1"]}
    assert {name: [(path, array.chunks) for path, array in found] for name, found in members.items()} == {
        "run": [("v", (1,))],
        "run1": [],
    }


def test_thousands_of_interleaved_sparse_copies(cli, tmp_path):
    """Each reaches over half of the array, so its box tells little of where its chunks are."""
    count = 4000
    document = metadata(write(tmp_path / "model", [NAN], (1,), compressors=None, chunk_key_encoding={"name": "v2"}))
    cells = np.arange(2.0 * count)
    for number in range(count):
        (tmp_path / str(number)).mkdir()
        (tmp_path / f"{number}/zarr.json").write_text(json.dumps(document | {"shape": cells.shape}))
        for position in [number, number + count]:
            (tmp_path / f"{number}/{position}").write_bytes(cells[position].tobytes())
    stored = bytes_in(tmp_path)
    work = cli.json("consolidate", *range(count), "--output", "out.zarr", "--threads", 2, cwd=tmp_path)["work"]
    assert work["bytes_read"] < 4 * stored and work["bytes_decoded"] <= 2 * cells.nbytes
    assert_same_bits(stores.read_with_tensorstore(tmp_path / "out.zarr"), cells)


@pytest.mark.parametrize("chunks", [2048, 2049, 4096, 5003])
@pytest.mark.parametrize("fill", [NAN, -1])
def test_the_index_of_a_b2nd_file_is_in_small_blocks(cli, tmp_path, chunks, fill):
    """A reader decodes one block of the index for each chunk that it looks up."""
    cells = np.arange(2 * chunks, dtype="f4")
    cells[1000:3000] = fill
    file = tmp_path / "out.b2nd"
    cli("export", write(tmp_path / "in.zarr", cells, (2000,), fill), file, "--chunks", "2")
    assert_same_bits(blosc2.open(str(file), mode="r")[...], cells)

    frame = file.read_bytes()
    (header_bytes,), (data_bytes,) = struct.unpack_from(">i", frame, 11), struct.unpack_from(">q", frame, 39)
    assert struct.unpack_from("<2i", frame, header_bytes + data_bytes + 4) == (8 * chunks, 16 << 10)


@pytest.mark.skipif(not hasattr(os, "posix_fadvise"), reason="files cannot be dropped from the page cache")
def test_chunks_that_are_not_in_the_page_cache_give_the_same_report(cli, tmp_path):
    cells = np.random.default_rng(1).choice([np.nan, np.nan, np.nan, 1.5], (600, 3))
    store = write(tmp_path / "a", cells, (1, 3), zarr_format=2)

    def evicted():
        for chunk in store.iterdir():
            with chunk.open("rb") as file:
                os.fsync(file.fileno())
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        return store

    warm = cli.json("scan", store, "--stats", "--list", "empty")["arrays"]
    assert cli.json("scan", evicted(), "--stats", "--list", "empty", "--threads", 1)["arrays"] == warm
    assert warm[0]["valid"] == np.isfinite(cells).sum()
    cli("rechunk", evicted(), tmp_path / "b.zarr", "--chunks", "600,1")
    assert_same_bits(read(tmp_path / "b.zarr"), cells)
