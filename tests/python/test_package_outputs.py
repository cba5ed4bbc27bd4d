"""zarr-python's stores as outputs, and as inputs that no output may replace."""

import json
import shutil
import tarfile

import fsspec
import icechunk
import numpy as np
import obstore
import pytest
import xarray as xr
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.dirfs import DirFileSystem
from zarr.experimental.cache_store import CacheStore
from zarr.storage import FsspecStore, LocalStore, LoggingStore, MemoryStore, ObjectStore, WrapperStore, ZipStore

import chunkscan
from stores import assert_same_bits, patches, read, snapshot, write, write_ocean

pytestmark = pytest.mark.filterwarnings("ignore")

OVERLAP = "is, holds or lies inside"


def from_url(url, **options):
    return FsspecStore.from_url(url, storage_options=options)


def on(files, path=""):
    return FsspecStore.from_mapper(files.get_mapper(path))


def in_directory(folder, path):
    local = AsyncFileSystemWrapper(fsspec.filesystem("file"), asynchronous=True)
    return FsspecStore(DirFileSystem(str(folder), local, asynchronous=True), path=path)


def repository_in(folder, **options):
    return icechunk.Repository.create(icechunk.local_filesystem_storage(str(folder)), **options)


def new_session():
    return icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main")


# Each gives a store for a folder, which chunkscan can reach only through Python.
VIEWS = {
    "wrapper": lambda folder: WrapperStore(LocalStore(folder)),
    "wrappers": lambda folder: LoggingStore(WrapperStore(LocalStore(folder)), log_level="ERROR"),
    "relative": lambda folder: WrapperStore(LocalStore(folder.name)),
    "cache": lambda folder: CacheStore(LocalStore(folder), cache_store=MemoryStore()),
    "obstore": lambda folder: ObjectStore(obstore.store.LocalStore(folder, mkdir=True)),
    "wrapped-fsspec": lambda folder: WrapperStore(from_url(folder.as_uri(), auto_mkdir=True)),
    "dir": lambda folder: in_directory(folder.parent, folder.name),
    "dir-root": lambda folder: in_directory(folder, ""),
    "simplecache": lambda folder: from_url(f"simplecache::{folder.as_uri()}"),
    "filecache": lambda folder: from_url(f"filecache::{folder.as_uri()}"),
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ["v", "w"]:
        write(tmp_path / "in.zarr", patches(), name=name, dimension_names=["t", "y", "x"])
    return tmp_path / "in.zarr"


def assert_refused(folder, write_output):
    before = snapshot(folder)
    with pytest.raises(ValueError, match=OVERLAP):
        write_output()
    assert snapshot(folder) == before


@pytest.mark.parametrize("view", VIEWS)
def test_an_input_behind_a_store_is_never_replaced(folder, view):
    store = VIEWS[view](folder)
    assert_refused(folder, lambda: chunkscan.rechunk(store, folder, array="v", overwrite=True))
    assert_refused(folder, lambda: chunkscan.rechunk(store, folder / "w", array="v", overwrite=True))
    array = zarr.open_array(store, path="v", mode="r")
    assert_refused(folder, lambda: chunkscan.rechunk(array, folder, overwrite=True))
    chunkscan.rechunk(array, folder / "sibling")
    assert_same_bits(read(folder / "sibling"), patches())


def test_every_kind_of_output_is_held_against_it(folder):
    store = VIEWS["wrapper"](folder)
    array = zarr.open_array(store, path="v", mode="r")
    other = shutil.copytree(folder, folder.with_name("other.zarr"))
    assert_refused(folder, lambda: chunkscan.concat([other, store], folder, dim="t", overwrite=True))
    assert_refused(folder, lambda: chunkscan.consolidate([other / "v", array], folder / "v", overwrite=True))
    assert_refused(folder, lambda: chunkscan.consolidate([(array, (0, 0, 0))], folder / "v", overwrite=True))
    assert_refused(folder, lambda: chunkscan.export(store, folder / "v.b2nd", array="v"))
    assert_refused(folder, lambda: chunkscan.scan(store, map=folder / "map.png"))
    assert_refused(folder, lambda: chunkscan.scan(store, by="t", csv=folder / "steps.csv"))


def test_the_folder_of_a_cache_is_never_replaced(folder):
    cache = shutil.copytree(folder, folder.with_name("cache.zarr"))
    store = CacheStore(LocalStore(folder), cache_store=LocalStore(cache))
    assert_refused(cache, lambda: chunkscan.rechunk(store, cache, overwrite=True))


def zipped(folder, home):
    return shutil.make_archive(home / "in", "zip", folder)


def in_a_tar_file(folder, home):
    with tarfile.open(home / "in.tar", "w") as archive:
        archive.add(folder, "in")
    return from_url(f"tar://in::{home / 'in.tar'}")


def in_icechunk(folder, home):
    session = repository_in(home / "repository").writable_session("main")
    write(session.store, patches(), name="v")
    return WrapperStore(session.store)


def as_virtual_chunks(folder, home):
    (home / "cells").write_bytes(patches().tobytes())
    config = icechunk.RepositoryConfig.default()
    prefix = f"{home.parent.as_uri()}/"
    config.set_virtual_chunk_container(
        icechunk.VirtualChunkContainer(prefix, icechunk.local_filesystem_store(str(home.parent)))
    )
    storage = icechunk.in_memory_storage()
    repository = icechunk.Repository.create(storage, config, authorize_virtual_chunk_access={prefix: None})
    store = repository.writable_session("main").store
    zarr.create_array(store, name="v", shape=patches().shape, chunks=patches().shape, dtype="f4", compressors=None)
    store.set_virtual_ref("v/c/0/0/0", (home / "cells").as_uri(), offset=0, length=patches().nbytes)
    return store


def references_to(folder):
    return {key: [str(folder / key)] for key, data in snapshot(folder).items() if data is not False}


def as_targets_of_references(folder, home):
    copy = shutil.copytree(folder, home / "copy")
    return from_url("reference://", fo=references_to(copy), remote_protocol="file")


def as_a_file_of_references(folder, home):
    (home / "references.json").write_text(json.dumps(references_to(folder)))
    return from_url("reference://", fo=str(home / "references.json"), remote_protocol="file")


# Each gives a store with the cells of `folder`, which depends on a file in `home`.
PACKED = {
    "zip": lambda folder, home: ZipStore(zipped(folder, home), mode="r"),
    "zip-opened": lambda folder, home: ZipStore(open(zipped(folder, home), "rb"), mode="r"),  # noqa: SIM115
    "fsspec-zip": lambda folder, home: from_url(f"zip::{zipped(folder, home)}"),
    "fsspec-tar": in_a_tar_file,
    "icechunk": in_icechunk,
    "virtual-chunks": as_virtual_chunks,
    "reference-targets": as_targets_of_references,
    "reference-file": as_a_file_of_references,
}


@pytest.mark.parametrize("packing", PACKED)
def test_a_store_that_holds_the_files_of_an_input_is_never_replaced(folder, packing):
    home = folder.with_name("home.zarr")
    zarr.open_group(home, mode="w")
    store = PACKED[packing](folder, home)
    assert_refused(home, lambda: chunkscan.rechunk(store, home, overwrite=True))
    chunkscan.rechunk(store, "beside.zarr")
    assert_same_bits(read("beside.zarr/v"), patches())


@pytest.mark.parametrize("length", [1, 40, 250])
def test_an_icechunk_repository_is_found_under_a_name_of_any_length(folder, length):
    name = "é" + "r" * length
    session = repository_in(name).writable_session("main")
    write(session.store, patches())
    assert_refused(folder.parent, lambda: chunkscan.rechunk(session.store, f"{name}/out.zarr"))


@pytest.mark.parametrize("view", ["wrappers", "obstore", "wrapped-fsspec", "simplecache"])
def test_an_output_behind_a_store_is_never_inside_an_input(folder, view):
    inside = VIEWS[view](folder / "inside")
    assert_refused(folder, lambda: chunkscan.rechunk(folder, inside))
    assert_refused(folder, lambda: chunkscan.rechunk(VIEWS["wrapper"](folder), inside))


@pytest.mark.parametrize("new", [MemoryStore, lambda: ObjectStore(obstore.store.MemoryStore())])
def test_one_store_is_not_both_input_and_output(new):
    store = write(new(), patches(), name="v", dimension_names=["t", "y", "x"])
    array = zarr.open_array(store, path="v", mode="r")
    for source in [store, WrapperStore(store), array]:
        with pytest.raises(ValueError, match=OVERLAP):
            chunkscan.rechunk(source, WrapperStore(store))
    with pytest.raises(ValueError, match=OVERLAP):
        chunkscan.concat([store], store, dim="t")
    with pytest.raises(ValueError, match=OVERLAP):
        chunkscan.consolidate([array], store)


def test_one_icechunk_session_is_not_both_input_and_output():
    session = new_session()
    write(session.store, patches())
    with pytest.raises(ValueError, match=OVERLAP):
        chunkscan.rechunk(session.store, session.store)


def test_an_output_in_memory_may_lie_beside_its_input_but_not_inside(tmp_path):
    files = fsspec.filesystem("memory")
    name = f"/{tmp_path.name}/in"
    source = write(on(files, name), patches(), name="v")
    with pytest.raises(ValueError, match=OVERLAP):
        chunkscan.rechunk(source, on(files, f"{name}/out"))
    chunkscan.rechunk(source, on(files, f"{name}2"))
    assert chunkscan.diff(source, on(files, f"{name}2")).same


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("wrap", [lambda store: store, WrapperStore], ids=["plain", "wrapped"])
def test_icechunk_is_an_output(tmp_path, zarr_format, wrap):
    write_ocean(tmp_path / "in.zarr", zarr_format)
    repository = icechunk.Repository.create(icechunk.in_memory_storage())
    session = repository.writable_session("main")
    chunkscan.rechunk(tmp_path / "in.zarr", wrap(session.store), chunks={"time": -1}, verify=True)
    session.commit("rechunk")
    written = repository.readonly_session("main").store
    assert chunkscan.diff(tmp_path / "in.zarr", written).same
    xr.testing.assert_equal(xr.open_zarr(written, consolidated=False), xr.open_zarr(tmp_path / "in.zarr"))


def test_icechunk_takes_nested_groups_shards_and_joins(tmp_path):
    source = write(tmp_path / "in.zarr", patches(), name="a/b/v", dimension_names=["t", "y", "x"])
    store = new_session().store
    chunkscan.concat([source, source], store, dim="t", chunks=(2, 4, 6), shards=(4, 8, 12))
    assert_same_bits(zarr.open_group(store, mode="r")["a/b/v"][...], np.concatenate([patches(), patches()]))


@pytest.mark.parametrize("keys", [{"name": "default", "separator": "."}, {"name": "v2", "separator": "/"}], ids=str)
def test_icechunk_gets_its_own_chunk_keys(tmp_path, keys):
    store = new_session().store
    chunkscan.rechunk(write(tmp_path, patches(), chunk_key_encoding=keys), store)
    assert_same_bits(read(store), patches())


def test_icechunk_takes_a_consolidation(tmp_path):
    store = new_session().store
    report = chunkscan.consolidate([write(tmp_path, patches())], store)
    assert_same_bits(read(store), patches())
    assert zarr.open_array(store).attrs["non_empty_domain"] == report.to_dict()["non_empty_domain"]


def test_icechunk_gets_attributes_that_are_not_finite_as_texts(tmp_path):
    source = write(tmp_path, patches(), attributes={"limits": [0.1, np.nan, -np.inf], "big": 2**63 + 1})
    store = new_session().store
    with pytest.warns(UserWarning, match="zarr.json has them as texts") as caught:
        chunkscan.rechunk(source, store)
    assert [warning.filename for warning in caught] == [__file__]
    assert dict(zarr.open_array(store).attrs) == {"limits": [0.1, "NaN", "-Infinity"], "big": 2**63 + 1}


def test_icechunk_refuses_format_2(tmp_path):
    source = write(tmp_path, patches(), zarr_format=2)
    session = new_session()
    with pytest.raises(ValueError, match="only Zarr format 3"):
        chunkscan.rechunk(source, session.store, zarr_format=2)
    with pytest.raises(ValueError, match="only Zarr format 3"):
        chunkscan.consolidate([source], session.store)
    assert not session.has_uncommitted_changes


def test_a_repository_is_rechunked_into_its_next_commit(tmp_path):
    repository = repository_in(tmp_path)
    session = repository.writable_session("main")
    write(session.store, patches(), name="v")
    session.commit("write")
    session = repository.writable_session("main")
    session.store.sync_clear()
    chunkscan.rechunk(repository.readonly_session("main").store, session.store, chunks=(5, 5, 5))
    session.commit("rechunk")
    written = zarr.open_array(repository.readonly_session("main").store, path="v", mode="r")
    assert written.chunks == (5, 5, 5)
    assert_same_bits(written[...], patches())
