"""The Python functions on zarr-python's stores, and on the arrays of other libraries."""

import asyncio
import os
import shutil

import dask.array as da
import h5py
import icechunk
import numpy as np
import obstore
import pytest
import xarray as xr
import zarr
from zarr.storage import FsspecStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

import chunkscan
import servers
from buckets import findings
from chunkscan.xarray import chunk_dataset
from stores import CHUNKS, LAYOUTS, NAN, SHAPE, assert_same_bits, patches, read, reference_scan, write

pytestmark = pytest.mark.filterwarnings("ignore")

STORES = {
    "memory": lambda _: MemoryStore(),
    "wrapper": lambda _: WrapperStore(MemoryStore()),
    "icechunk": lambda _: icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store,
    "obstore": lambda path: ObjectStore(obstore.store.LocalStore(path, mkdir=True)),
}


def assert_scans_as(source, expected, **options):
    [found] = chunkscan.scan(source, stats=True, list="empty", **options).to_dict()["arrays"]
    assert {name: found[name] for name in expected} == expected


@pytest.mark.parametrize("kind", STORES)
@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_any_store_is_read_and_pruned(tmp_path, kind, shards):
    store = write(STORES[kind](tmp_path / "in"), patches(), name="g/v", shards=shards)
    root = zarr.open_group(store)
    for source in [store, root, root["g"], root["g/v"]]:
        assert_scans_as(source, reference_scan(patches()))
    assert_same_bits(chunkscan.read(root, array="g/v", isel={1: slice(3, 9)}), patches()[:, 3:9])
    chunkscan.rechunk(root, tmp_path / "out.zarr", chunks=SHAPE)
    chunkscan.prune(root)
    assert_scans_as(store, reference_scan(patches(), dense=False))
    assert_same_bits(root["g/v"][...], patches())
    assert chunkscan.diff(root, tmp_path / "out.zarr").same


@pytest.mark.parametrize("separator", [".", "/"])
def test_an_array_is_told_from_a_sibling_that_its_name_begins(separator):
    store, keys = MemoryStore(), {"name": "v2", "separator": separator}
    for name in ["v", "v2"]:
        write(store, patches(), name=name, zarr_format=2, chunk_key_encoding=keys)
    chunkscan.prune(store, array="v")
    assert_scans_as(store, reference_scan(patches(), dense=False), array="v")
    assert_scans_as(store, reference_scan(patches()), array="v2")


def test_read_only_stores_are_not_pruned(tmp_path):
    with ZipStore(tmp_path / "a.zip", mode="w") as store:
        write(store, patches())
    for store in [ZipStore(tmp_path / "a.zip", mode="r"), write(MemoryStore(), patches()).with_read_only(True)]:
        with pytest.raises((OSError, ValueError)):
            chunkscan.prune(store)
        assert_scans_as(store, reference_scan(patches()))


def test_a_read_only_local_array_is_not_pruned(tmp_path):
    array = zarr.open_array(write(tmp_path / "a.zarr", patches()), mode="r")
    with pytest.raises((OSError, ValueError)):
        chunkscan.prune(array)
    assert_scans_as(array, reference_scan(patches()))


class Hooked(WrapperStore):
    """Awaits `hook` before it gets a chunk."""

    def __init__(self, store, hook):
        super().__init__(store)
        self.hook = hook

    async def get(self, key, prototype, byte_range=None):
        if key.startswith("c/"):
            await self.hook(key)
        return await super().get(key, prototype, byte_range)


@pytest.mark.parametrize("operation", [chunkscan.scan, chunkscan.verify, chunkscan.read])
def test_many_requests_are_in_flight_on_one_thread(operation):
    arrived, enough = [], asyncio.Event()

    async def wait_for_others(key):
        arrived.append(key)
        if len(arrived) == 8:
            enough.set()
        await asyncio.wait_for(enough.wait(), 5)

    operation(Hooked(write(MemoryStore(), patches()), wait_for_others), threads=1)
    assert enough.is_set()


@pytest.mark.parametrize("url", ["tar://in::{}/in.tar", "filecache::file://{}/in", "blockcache::file://{}/in"])
def test_a_file_system_without_a_lock_gets_one_request_at_a_time(tmp_path, url):
    running, together = [], []

    class Counting(WrapperStore):
        async def get(self, key, prototype, byte_range=None):
            running.append(key)
            together.append(len(running))
            found = await super().get(key, prototype, byte_range)
            running.remove(key)
            return found

    write(tmp_path / "in", patches())
    shutil.make_archive(tmp_path / "in", "tar", tmp_path, "in")
    assert_scans_as(Counting(FsspecStore.from_url(url.format(tmp_path))), reference_scan(patches()))
    assert max(together) == 1


@pytest.mark.parametrize("kind", [RuntimeError, FileNotFoundError, KeyError])
@pytest.mark.parametrize("operation", [chunkscan.scan, chunkscan.verify, chunkscan.read, chunkscan.prune])
def test_an_exception_of_the_store_reaches_the_caller(kind, operation):
    async def fail(key):
        if key == "c/0/1/1":
            raise kind("out of order")

    store = write(MemoryStore(), patches())
    with pytest.raises(kind, match="out of order"):
        operation(Hooked(store, fail))
    assert_same_bits(read(store), patches())


def test_a_listing_that_breaks_off_is_not_the_end():
    class Breaking(WrapperStore):
        async def list_prefix(self, prefix):
            yield "c/0/0/0"
            raise ConnectionError("out of order")

    with pytest.raises(ConnectionError, match="out of order"):
        chunkscan.scan(Breaking(write(MemoryStore(), patches())))


def test_damage_is_an_os_error():
    objects = {}
    store = write(MemoryStore(objects), patches())
    objects["c/0/1/1"] = objects["c/0/1/1"][:-3]
    with pytest.raises(OSError, match="c/0/1/1") as caught:
        chunkscan.read(store)
    assert isinstance(caught.value, chunkscan.DamageError)


@pytest.mark.parametrize(
    "names", [("endpoint_url", "key", "secret"), ("aws_endpoint", "aws_access_key_id", "aws_secret_access_key")]
)
def test_storage_options_come_before_the_environment(bucket, monkeypatch, names):
    environment = servers.client_environment(bucket.proxy.url, AWS_SECRET_ACCESS_KEY="wrong")
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    local = write(bucket.folder / "in.zarr", patches())
    options = dict(zip(names, [bucket.proxy.url, servers.ACCESS_KEY, servers.SECRET_KEY], strict=True))
    found = chunkscan.scan(bucket.url(), storage_options=options)
    assert findings(found.to_dict()) == findings(chunkscan.scan(local).to_dict())
    with pytest.raises(OSError) as caught:
        chunkscan.scan(bucket.url(), storage_options=options | {names[2]: "another-secret"})
    assert "another-secret" not in str(caught.value)


@pytest.mark.parametrize("layout", ["v2-fortran", "v3-big-endian", "v2-blosc", "rectilinear-runs", "shards-nested"])
def test_read(tmp_path, backend, layout):
    cells = LAYOUTS[layout].write(tmp_path, dense=False)
    assert_same_bits(chunkscan.read(tmp_path, backend=backend), cells)
    part = chunkscan.read(tmp_path, isel={0: 2, 2: slice(5, 16)}, backend=backend)
    assert_same_bits(part, cells[2:3, :, 5:16])
    assert part.flags.writeable and part.flags.aligned


@pytest.mark.parametrize(("shape", "dtype"), [((), "f8"), ((0, 3), "i2"), ((3,), "M8[s]"), ((5,), "?"), ((3,), "c16")])
def test_read_of_odd_shapes_and_types(backend, shape, dtype):
    cells = np.ones(shape, dtype)
    store = write(MemoryStore(), cells, (2,) * len(shape), np.zeros((), dtype)[()])
    assert_same_bits(chunkscan.read(store, backend=backend), cells)


def test_dlpack():
    class Tensor:
        def __init__(self, cells):
            self.__dlpack__, self.__dlpack_device__ = cells.__dlpack__, cells.__dlpack_device__

    cells = patches()[::-1, :, ::2]
    assert_scans_as(Tensor(cells), reference_scan(cells, fill=NAN), chunks=CHUNKS, fill_value=NAN)


def test_h5py_datasets(tmp_path):
    cells = patches(">i2", -7)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        chunked = file.create_dataset("chunked", data=cells, chunks=CHUNKS, compression="lzf")
        assert_scans_as(chunked, reference_scan(cells, fill=-7), fill_value=-7)
        file["plain"], file["scalar"] = cells, 2.5
        assert_scans_as(file["plain"], reference_scan(cells, (5, 5, 5), -7), chunks=5, fill_value=-7)
        assert_scans_as(file["scalar"], {"shape": [], "valid": 1, "max": 2.5})


@pytest.mark.parametrize(("dtype", "fill"), [("f4", None), ("i2", None), ("u8", 2**64 - 1), ("f8", -9999.0)])
def test_dask_arrays_keep_their_irregular_chunks(dtype, fill):
    chunks, cells = ((1, 3, 1), (7, 6), (2, 5, 10)), patches(dtype, fill)
    expected = reference_scan(cells, chunks, fill, [] if fill is None else [fill])
    assert_scans_as(da.from_array(cells, chunks), expected, fill_value=fill)


def test_dask_arrays_of_one_cell_or_none():
    assert_scans_as(da.ones(4, chunks=2).sum(), {"shape": [], "valid": 1, "max": 4.0})
    assert_scans_as(da.ones((0, 4), chunks=2), {"chunks": 0, "valid": 0})


def test_an_exception_of_a_dask_task_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        chunkscan.scan(da.ones(4, chunks=2).map_blocks(lambda _: 1 / 0, meta=np.ones(0)))


def test_chunk_dataset_for_netcdf4_after_a_cut(tmp_path):
    dataset = xr.Dataset({"v": (("time", "y", "x"), patches()), "crs": 1}, {"x": np.arange(17)})
    dataset.to_netcdf(tmp_path / "a.nc")
    with xr.open_dataset(tmp_path / "a.nc") as whole:
        cut = whole.isel(time=slice(1, 4), x=slice(5))
        chunk_dataset(cut, {"time": 2, "y": 4, "x": 100}, "netcdf4").to_netcdf(tmp_path / "b.nc")
        xr.testing.assert_identical(xr.load_dataset(tmp_path / "b.nc"), cut)
    assert chunkscan.scan(tmp_path / "b.nc").arrays["v"].chunk_shape == (2, 4, 5)


def test_a_store_can_be_the_output_once(tmp_path):
    memory = zarr.storage.MemoryStore()
    assert not chunkscan.rechunk(write(tmp_path, patches()), memory, chunks=(5, 5, 5)).warnings
    assert_same_bits(zarr.open_array(memory)[...], patches())
    with pytest.raises(ValueError, match="not empty"):
        chunkscan.rechunk(tmp_path, memory)
