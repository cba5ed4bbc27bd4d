"""An open array as data loaders use it: from buckets, threads and workers, with damage and with absurd requests."""

import multiprocessing
import os
import pickle
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from operator import methodcaller
from pathlib import Path

import dask.array as da
import numpy as np
import pytest
import zarr
from zarr.storage import MemoryStore, WrapperStore

import chunkscan
import cubes
import netcdf_files
import servers
from buckets import reads, set_times
from processes import python
from stores import CHUNKS, LAYOUTS, NAN, SHAPE, assert_same_bits, chunk_files, patches, write, write_ocean
from test_package_guest import limit_memory
from windows import assert_opens_as, cut, random_origins

needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")


def open_remote(bucket, **options):
    """No chunk is newer than the metadata, which would cost a request."""
    set_times(bucket.folder, 1000)
    array = chunkscan.open(bucket.url(), endpoint=bucket.proxy.url, **options)
    bucket.proxy.log.clear()
    return array


def take_reads(bucket):
    """How often each key and range was asked for since the last call."""
    requests = bucket.requests(lambda request: not request.is_listing)
    bucket.proxy.log.clear()
    return Counter((request.path.partition("in.zarr/")[2], request.headers.get("range")) for request in requests)


def keys(requests):
    return sorted(key for key, _ in requests.elements())


# What is fetched


@pytest.mark.parametrize("layout", ["v3-zstd", "shards"])
def test_a_bucket(remote, backend, layout):
    cells = LAYOUTS[layout].write(remote.folder / "in.zarr", dense=False)
    assert_opens_as(open_remote(remote, backend=backend), cells)


@pytest.mark.parametrize("cache", [0, "1MiB"])
def test_a_batch_fetches_each_chunk_once_and_no_metadata(remote, backend, cache):
    cells = LAYOUTS["v3-zstd"].write(remote.folder / "in.zarr")
    array = open_remote(remote, cache=cache, backend=backend)
    origins = np.tile(list(np.ndindex(2, 2, 2)), (3, 1)) * (2, 6, 8)
    every_chunk = chunk_files(remote.folder / "in.zarr")
    for expected in [every_chunk, [] if cache else every_chunk]:
        assert_same_bits(array.gather(origins, (3, 8, 9)), cut(cells, origins, (3, 8, 9), NAN))
        assert not remote.requests(lambda request: request.is_listing)
        assert keys(take_reads(remote)) == expected


def test_patches_leaves_absent_chunks_alone_and_its_chunks_to_the_batches(remote):
    LAYOUTS["v3-zstd"].write(remote.folder / "in.zarr", dense=False)
    array = open_remote(remote)
    array.gather(array.patches(CHUNKS), CHUNKS)
    assert keys(take_reads(remote)) == [*chunk_files(remote.folder / "in.zarr"), "zarr.json"]


def test_the_cache_remembers_that_a_chunk_is_absent(remote):
    LAYOUTS["v3-zstd"].write(remote.folder / "in.zarr", dense=False)
    array = open_remote(remote)
    assert np.isnan([array[4, 0, 0], array[4, 1, 1]]).all()
    assert keys(take_reads(remote)) == ["c/2/0/0", "zarr.json"]


def write_rows(bucket, length=1 << 15, **layout):
    """A chunk for each of eight rows. By default they are too large to come along with a shard's index."""
    cells = np.random.default_rng(3).random((8, length), "f4")
    write(bucket.folder / "in.zarr", cells, (1, length), compressors=None, **layout)
    return cells


def test_a_large_chunk_takes_one_request(remote):
    cells = write_rows(remote)
    assert_same_bits(open_remote(remote)[3], cells[3])
    assert keys(take_reads(remote)) == ["c/3/0"]


def test_the_index_of_a_shard_is_fetched_once(remote):
    cells = write_rows(remote, shards=(4, 1 << 15))
    array = open_remote(remote, cache=0)
    assert_same_bits(array[::4], cells[::4])
    assert set(keys(take_reads(remote))) == {"c/0/0", "c/1/0"}
    for row in [1, 5, 2, 1]:
        assert_same_bits(array[row], cells[row])
        assert keys(take_reads(remote)) == [f"c/{row // 4}/0"]


def test_patches_and_batches_share_the_index_of_a_shard(remote):
    cells = write_rows(remote, shards=(4, 1 << 15))
    array = open_remote(remote)
    for _ in range(2):
        assert len(array.patches((1, 1 << 15))) == 8
        assert_same_bits(array[...], cells)
    repeated = {key: count for (key, _), count in take_reads(remote).items() if count > 1}
    assert repeated == {"zarr.json": 2}  # after each listing


def test_the_cache_keeps_the_chunks_used_last_within_its_bound(remote):
    cells = write_rows(remote, 250)
    array = open_remote(remote, cache=4200)  # three chunks, and not four
    for row, is_fetched in [(0, 1), (1, 1), (2, 1), (0, 0), (3, 1), (0, 0), (2, 0), (3, 0), (1, 1), (0, 1)]:
        assert array[row, 5] == cells[row, 5]
        assert keys(take_reads(remote)) == [f"c/{row}/0"] * is_fetched


@pytest.mark.parametrize("cache", [0, 999])
def test_a_chunk_larger_than_the_cache_is_not_kept(remote, cache):
    cells = write_rows(remote, 250)
    array = open_remote(remote, cache=cache)
    assert [array[0, 5], array[0, 6]] == [cells[0, 5], cells[0, 6]]
    assert keys(take_reads(remote)) == ["c/0/0"] * 2


def test_the_requests_of_a_batch_overlap(remote):
    write_rows(remote, 250)
    array, gate = open_remote(remote, threads=1), servers.Gate(8)
    remote.proxy.inject(gate, lambda request: request.is_read)
    array[:, 0]
    assert gate.was_filled


# Damage


def assert_fails_at(array, index, error, match):
    """Also a second time, when a cache could have taken the chunk for absent."""
    ones = (1,) * array.ndim
    for attempt in [lambda: array[index], lambda: array.gather([index], ones, pad=0), lambda: array.patches(ones)] * 2:
        with pytest.raises(error, match=match):
            attempt()


@pytest.mark.parametrize("layout", ["v3-raw", "v3-zstd", "shards"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_a_damaged_chunk_raises_and_is_never_padding(tmp_path, backend, layout, kept):
    cells = LAYOUTS[layout].write(tmp_path)
    stored = (tmp_path / "c/0/0/0").read_bytes()
    (tmp_path / "c/0/0/0").write_bytes(stored[: int(len(stored) * kept)])
    array = chunkscan.open(tmp_path, backend=backend)
    assert_fails_at(array, (1, 3, 5), chunkscan.DamageError, "c/0/0/0")
    assert_same_bits(array[4], cells[4])


def test_a_damaged_chunk_in_one_of_many_files_raises(tmp_path):
    for day in range(2):
        with netcdf_files.create(tmp_path / f"{day}.nc", time=1, x=64) as file:
            netcdf_files.add(file, "time", ["time"], [float(day)], units="days since 2020-01-01")
            netcdf_files.add(file, "v", ["time", "x"], np.full((1, 64), 0x41414141, "i4"), options={"fletcher32": True})
    (tmp_path / "1.nc").write_bytes((tmp_path / "1.nc").read_bytes().replace(b"A" * 256, b"A" * 255 + b"B"))
    array = chunkscan.open(tmp_path / "*.nc", array="v")
    assert_fails_at(array, (1, 0), chunkscan.DamageError, r"1\.nc")
    assert array[0, 0] == 0x41414141


def test_an_input_that_cannot_be_opened_is_not_left_out(tmp_path):
    pattern = cubes.save(tmp_path, cubes.days(1), cubes.days(2), cubes.days(3))
    os.truncate(tmp_path / "001.nc", 100)
    with pytest.raises((OSError, ValueError), match=r"001\.nc"):
        chunkscan.open(pattern, array="sst", step="1d")


@pytest.mark.parametrize("layout", ["v3-zstd", "shards"])
def test_a_refused_request_raises_and_may_be_tried_again(remote, layout):
    cells = LAYOUTS[layout].write(remote.folder / "in.zarr")
    array, refused = open_remote(remote), ["c/0/0/0"]
    remote.proxy.inject(servers.answer(403), lambda request: any(reads(key)(request) for key in refused))
    assert_fails_at(array, (1, 3, 5), OSError, "c/0/0/0")
    refused.clear()
    assert_opens_as(array, cells)


def test_the_exception_of_a_python_store_reaches_the_caller():
    class Failing(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            if key == "c/0/0/0":
                raise ZeroDivisionError("from the store")
            return await super().get(key, prototype, byte_range)

    array = chunkscan.open(Failing(write(MemoryStore(), patches())))
    assert_fails_at(array, (1, 3, 5), ZeroDivisionError, "from the store")


# Limits


def test_what_is_past_a_limit_is_refused_before_it_is_allocated(tmp_path):
    options = {"shape": (10**6, 10**6), "chunks": (100, 100), "dtype": "i2"}
    zarr.create_array(tmp_path / "sparse", fill_value=-1, **options)[10**5, 10**5] = 1
    zarr.create_array(tmp_path / "valid", attributes={"_FillValue": -1}, **options)[3, 4] = 1
    code = """
        import sys, chunkscan, numpy as np
        sparse, valid = (chunkscan.open(f"{sys.argv[1]}/{name}", backend="cpu") for name in ["sparse", "valid"])
        for call in sys.argv[2:]:
            try:
                print(call, "gives", eval(call).shape)
            except ValueError as error:
                print("refused" if "limit" in str(error) else error)
        print(sparse[10**5, 10**5])
    """
    calls = [
        "sparse[...]",
        "sparse[::101, ::101]",
        "sparse[::2, ::2]",
        "np.asarray(sparse)",
        "sparse.gather([(0, 0)], (2**20, 2**20))",
        "sparse.gather([(0, 0)], (2**62, 2**62))",
        "sparse.gather([(0, 0)] * 2**10, (2**13, 2**13))",
        "sparse.gather(np.broadcast_to(np.int8(0), (2**32, 2)), (1, 1))",
        "sparse.gather(np.broadcast_to(np.uint64(0), (2**32, 2)), (1, 1))",
        "sparse.patches((10**5, 10**5), stride=(1, 1))",
        "sparse.patches((2**62, 2**62))",
        "valid.patches((1, 1))",
    ]
    assert python(code, tmp_path, *calls, preexec_fn=limit_memory).splitlines() == ["refused"] * len(calls) + ["1"]


# Threads and processes


@pytest.mark.parametrize("cache", [0, 1000, "1MiB"])
def test_many_threads_at_once(tmp_path, backend, cache):
    cells = LAYOUTS["shards"].write(tmp_path, dense=False)
    array = chunkscan.open(tmp_path, cache=cache, backend=backend)
    with ThreadPoolExecutor(8) as threads:
        list(threads.map(lambda seed: assert_opens_as(array, cells, seed=seed, rounds=1), range(16)))


def test_threads_fill_their_own_parts_of_one_out(tmp_path):
    cells = LAYOUTS["v3-zstd"].write(tmp_path)
    array, origins = chunkscan.open(tmp_path, cache=0), random_origins(np.random.default_rng(4), SHAPE, CHUNKS, 256)
    out = np.empty((256, *CHUNKS), "f4")
    with ThreadPoolExecutor(8) as threads:
        list(
            threads.map(
                lambda rows, part: array.gather(rows, CHUNKS, out=part), np.split(origins, 32), np.split(out, 32)
            )
        )
    assert_same_bits(out, cut(cells, origins, CHUNKS, NAN))


FORKING = """
import os, signal, sys, threading, chunkscan
from stores import patches
from windows import assert_opens_as

def check(array):
    assert_opens_as(array, patches(), rounds=1)

def in_child(work):
    # The child ends as a program does, so it also drops whatever it has inherited.
    child = os.fork()
    if child == 0:
        signal.alarm(30)
        work()
        sys.exit(0)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status == 0, f"the child ended with {status}"
"""


def run_forking(*lines, arguments):
    python(FORKING + "\n".join(lines), *arguments, cwd=Path(__file__).parent)


@needs_fork
def test_forked_children_use_it_or_drop_it_and_the_parent_goes_on(tmp_path, backend):
    write(tmp_path, patches(), shards=(4, 8, 12))
    run_forking(
        "array = chunkscan.open(sys.argv[1], backend=sys.argv[2], cache=0)",
        "check(array)",
        "in_child(lambda: check(array))",
        "in_child(lambda: [check(array), in_child(lambda: check(array))])",
        "in_child(lambda: globals().pop('array'))",
        "in_child(lambda: None)",
        "check(array)",
        arguments=[tmp_path, backend],
    )


@needs_fork
def test_a_fork_after_a_bucket_and_a_python_store_were_read(remote):
    write(remote.folder / "in.zarr", patches(), shards=(4, 8, 12))
    run_forking(
        "import stores, zarr",
        "remote = chunkscan.open(sys.argv[1], endpoint=sys.argv[2], cache=0)",
        "hosted = chunkscan.open(stores.write(zarr.storage.MemoryStore(), patches()), cache=0)",
        "def check_both(): check(remote), check(hosted)",
        "check_both()",
        "in_child(check_both)",
        "in_child(lambda: globals().pop('remote'))",
        "check_both()",
        arguments=[remote.url(), remote.proxy.url],
    )


@needs_fork
def test_a_fork_while_another_thread_reads(tmp_path, backend):
    write(tmp_path, patches(), shards=(4, 8, 12))
    run_forking(
        "array = chunkscan.open(sys.argv[1], backend=sys.argv[2], cache=1000)",
        "started, done = threading.Event(), threading.Event()",
        "def read():",
        "    while not done.is_set(): array[...], started.set()",
        "reader = threading.Thread(target=read, daemon=True)",
        "reader.start(), started.wait()",
        "for _ in range(3): in_child(lambda: check(array))",
        "done.set(), reader.join()",
        arguments=[tmp_path, backend],
    )


def test_a_spawned_worker_gets_it_by_pickle(tmp_path):
    cells = LAYOUTS["shards"].write(tmp_path)
    array = chunkscan.open(tmp_path, isel={0: slice(1, 3)})
    origins = array.patches(CHUNKS)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        batch = worker.submit(methodcaller("gather", origins, CHUNKS), array).result(120)
    assert_same_bits(batch, cut(cells[1:3], origins, CHUNKS, NAN))


def test_it_pickles_as_its_arguments(tmp_path, monkeypatch):
    write_ocean(tmp_path / "a.zarr", 3)
    monkeypatch.chdir(tmp_path)
    array = chunkscan.open("a.zarr", array="ice", unpack="float32", sel={"y": slice(51, 54)})
    unread = pickle.dumps(array)
    cells = array[...]
    assert pickle.dumps(array) == unread
    monkeypatch.chdir(tmp_path.parent)
    assert_opens_as(pickle.loads(unread), cells)
    assert_same_bits(cells, patches()[:, 2:9] / 4)
    shutil.rmtree(tmp_path / "a.zarr")
    with pytest.raises(FileNotFoundError):
        pickle.loads(unread)


def test_it_pickles_with_a_python_store_and_with_a_pattern(tmp_path):
    assert_opens_as(pickle.loads(pickle.dumps(chunkscan.open(write(MemoryStore(), patches())))), patches())
    joined = chunkscan.open(cubes.save(tmp_path, cubes.days(2), cubes.days(1)), array="sst")
    assert_opens_as(pickle.loads(pickle.dumps(joined)), cubes.days(1, 2).sst.values)


def test_dask_takes_it(tmp_path):
    cells = LAYOUTS["v2-fortran"].write(tmp_path)
    array = chunkscan.open(tmp_path)
    for chunks in ["auto", array.chunks, (3, 5, -1)]:
        lazy = da.from_array(array, chunks)
        assert_same_bits(lazy.compute(), cells)
        assert_same_bits(lazy[1, ::-2, 3:].compute(), cells[1, ::-2, 3:])
        assert_same_bits(lazy[:, [6, 3, 4]].compute(), cells[:, [6, 3, 4]])
    parts = [da.from_array(chunkscan.open(tmp_path, isel={0: step})) for step in [1, 2]]
    assert_same_bits(da.concatenate(parts).compute(), cells[1:3])
