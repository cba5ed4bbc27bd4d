"""An open array never makes up cells when its store changes, and its copies read the same ones."""

import os
import pickle
import resource
import shutil

import numpy as np
import pytest

import chunkscan
from buckets import reads, set_times
from cubes import days, first_days, save, write_cube
from processes import python
from stores import assert_same_bits, edit_metadata, repeated, write

pytestmark = pytest.mark.filterwarnings("ignore")

CELLS = np.arange(1, 37, dtype="f4").reshape(6, 6)
READS = [lambda array: array[3:], lambda array: array.gather([(3, 0)], (2, 2)), lambda array: array.patches((1, 6))]
# In most of them, an object has the size and the key of an old one.
REPLACEMENTS = {
    "nothing": None,
    "chunks": {"cells": CELLS, "chunks": (3, 2)},
    "type": {"cells": CELLS.astype("i4"), "fill": 0},
    "fill value": {"cells": CELLS, "fill": 36},
    "keys": {"cells": CELLS, "chunk_key_encoding": {"name": "default", "separator": "."}},
}


def write_plain(path, cells=CELLS, chunks=(2, 3), **options):
    return write(path, cells, chunks, compressors=None, **options)


def replace(store, replacement, aside):
    shutil.move(store, aside)
    if REPLACEMENTS[replacement]:
        write_plain(store, **REPLACEMENTS[replacement])


def assert_raises_twice(array):
    for read in READS * 2:
        with pytest.raises(OSError, match="changed"):
            read(array)


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_read_raises_if_the_store_was_moved_or_replaced(tmp_path, backend, replacement):
    store = write_plain(tmp_path / "in.zarr")
    array = chunkscan.open(store, backend=backend)
    assert array[0, 0] == 1
    replace(store, replacement, tmp_path / "aside")
    assert_raises_twice(array)
    shutil.rmtree(store, ignore_errors=True)
    shutil.move(tmp_path / "aside", store)
    assert_same_bits(array[...], CELLS)


@pytest.mark.parametrize("replacement", REPLACEMENTS)
def test_a_read_raises_in_a_bucket_too(remote, tmp_path, replacement):
    store = set_times(write_plain(remote.folder / "in.zarr"), 1000)
    array = chunkscan.open(remote.url(), endpoint=remote.proxy.url)
    assert array[0, 0] == 1
    replace(store, replacement, tmp_path / "aside")
    assert_raises_twice(array)


def test_a_read_raises_if_a_web_server_swaps_in_an_older_store(site, tmp_path):
    """Unlike a bucket's objects, files keep their times when they are moved."""
    set_times(write_plain(site.store), 2000)
    array = chunkscan.open(site.url)
    replace(site.store, "chunks", tmp_path / "aside")
    set_times(site.store, 1000)
    with pytest.raises(OSError, match="changed"):
        array[:2, :3]


def test_a_read_raises_after_a_rechunk_in_its_place(cli, tmp_path):
    store = write_plain(tmp_path / "in.zarr")
    array = chunkscan.open(store)
    cli("rechunk", shutil.copytree(store, tmp_path / "copy.zarr"), store, "--chunks", "3,2", "--overwrite")
    assert_raises_twice(array)


def test_a_read_raises_if_the_array_was_shortened(tmp_path):
    store = write_plain(tmp_path / "in.zarr")
    array = chunkscan.open(store)
    edit_metadata(store, shape=[2, 6])
    shutil.rmtree(store / "c/1"), shutil.rmtree(store / "c/2")
    assert_raises_twice(array)


@pytest.mark.parametrize("kind", ["netcdf", "zarr"])
def test_a_read_raises_if_one_of_many_inputs_has_gone(tmp_path, kind):
    folder = tmp_path / "days"
    if kind == "netcdf":
        save(folder, days(1), days(2))
    else:
        write_cube(folder / "000.zarr", days(1)), write_cube(folder / "001.zarr", days(2))
    array = chunkscan.open(folder / "00*", array="sst")
    shutil.move(next(folder.glob("001.*")), tmp_path / "aside")
    with pytest.raises(OSError, match=r"001\.|changed"):
        array[1]
    assert_same_bits(array[0], days(1).sst[0])


def test_a_bucket_is_asked_for_the_metadata_only_after_a_newer_chunk(remote):
    store = set_times(write_plain(remote.folder / "in.zarr"), 1000)
    set_times(store / "c/1", 2000), set_times(store / "c/2", 3000)
    array = chunkscan.open(remote.url(), endpoint=remote.proxy.url, cache=0)
    for row, count in [(0, 0), (2, 1), (2, 0), (4, 1), (2, 0), (0, 0)]:
        remote.proxy.log.clear()
        assert_same_bits(array[row], CELLS[row])
        assert len(remote.requests(reads("zarr.json"))) == count, row


@pytest.mark.parametrize("place", ["folder", "bucket"])
@pytest.mark.parametrize("layout", ["v2", "shards", "shards-index-first"])
def test_it_reads_on_while_its_cube_grows_and_is_pruned(remote, tmp_path, place, layout):
    """The append replaces a shard whose index is kept."""
    cube = set_times(first_days(remote.folder / "in.zarr", 4, layout), 1000)
    store, options = (cube, {}) if place == "folder" else (remote.url(), {"endpoint": remote.proxy.url})
    array = chunkscan.open(store, array="sst", cache=0, **options)
    assert_same_bits(array[3, :2], days(4).sst[0, :2])
    chunkscan.append(store, save(tmp_path / "days", days(5, 6, 7)), **options)
    chunkscan.prune(store, **options)
    assert_same_bits(array[...], days(1, 2, 3, 4).sst)
    assert array.patches((1, 4, 6))[:, 0].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("selection", "numbers"),
    [({}, [1, 2, 3, 4]), ({"isel": {"time": slice(-2, None)}}, [3, 4]), ({"sel": {"time": "2020-01"}}, [1, 2, 3, 4])],
    ids=["all", "isel", "sel"],
)
@pytest.mark.parametrize("source", ["cube", "pattern"])
def test_a_copy_reads_the_same_days_after_more_have_come(tmp_path, source, selection, numbers):
    cube, pattern = first_days(tmp_path / "cube.zarr", 4), save(tmp_path / "days", days(1, 2), days(3, 4))
    array = chunkscan.open(cube if source == "cube" else pattern, array="sst", **selection)
    early = pickle.dumps(array)
    days(5).to_netcdf(tmp_path / "days/new.nc")
    chunkscan.append(cube, pattern)
    days(0).to_netcdf(tmp_path / "days/0.nc")
    for copy in [pickle.loads(early), pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(array))))]:
        assert_same_bits(copy[...], days(*numbers).sst)


def test_a_copy_refuses_joined_inputs_that_have_changed_their_length(tmp_path):
    pickled = pickle.dumps(chunkscan.open(save(tmp_path, days(2), days(3)), array="sst"))
    save(tmp_path, days(1, 2))
    with pytest.raises(OSError, match="changed"):
        pickle.loads(pickled)


def test_a_copy_refuses_a_store_that_was_shortened(tmp_path):
    pickled = pickle.dumps(chunkscan.open(write_plain(tmp_path)))
    edit_metadata(tmp_path, shape=[2, 6])
    with pytest.raises((OSError, ValueError, IndexError)):
        pickle.loads(pickled)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_reads_the_same_days_after_an_append(tmp_path):
    code = """
        import os, sys, chunkscan
        array = chunkscan.open(sys.argv[1], array="sst", isel={"time": slice(-2, None)})
        chunkscan.append(*sys.argv[1:])
        if os.fork() == 0:
            print(array[:, 0, 1].tolist(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python(code, first_days(tmp_path / "cube.zarr", 4), save(tmp_path / "days", days(5))) == "[301.0, 401.0]"


@pytest.mark.parametrize("kind", ["shards", "files"])
def test_many_open_arrays_hold_few_files(tmp_path, kind):
    if kind == "shards":
        store, options = tmp_path, {}
        repeated(store, np.ones(4, "f4"), 100, chunks=(2,), shards=(4,))
    else:
        store, options = save(tmp_path, *(days(day) for day in range(12))), {"array": "sst"}
    code = f"""
        import sys, chunkscan
        arrays = []
        for _ in range(30):
            arrays.append(chunkscan.open(sys.argv[1], backend="cpu", threads=1, cache=0, **{options}))
            arrays[-1][...], arrays[-1].patches(arrays[-1].chunks)
        print(len({{array[...].tobytes() for array in arrays}}))
    """
    assert python(code, store, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))) == "1"
