"""Python objects as stores that the native threads can call. The other half is python/src/stores.rs."""

import itertools
import json
import os
import threading
from collections.abc import AsyncIterator, Coroutine
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from . import _layers
from ._arguments import Number, number_text, require_dtype_name
from ._memory import Grid, listed_edges, plain

_T = TypeVar("_T")

_FORMAT_2_FILES = (".zarray", ".zgroup", ".zattrs", ".zmetadata")
# Not in each store, since a store is pickled for Dask's workers, and two stores may share a file system.
_ONE_AT_A_TIME = threading.Lock()


def _wait(request: Coroutine[Any, Any, _T]) -> _T:
    """On zarr-python's own loop, where the requests of all threads are in flight together."""
    from zarr.core.sync import sync

    return sync(request)


async def _all(names: AsyncIterator[str]) -> list[str]:
    return [name async for name in names]


async def _require_listable(files: Any, folder: str) -> None:
    """fsspec's `on_error="raise"` does not reach the folders below the first."""
    for entry in await files._ls(folder, detail=True):
        if entry["type"] == "directory" and entry["name"].strip("/") != folder.strip("/"):
            await _require_listable(files, entry["name"])


def _keys_it_may_hide(store: Any, path: str) -> list[str]:
    """zarr-python and fsspec walk past a folder that they cannot list, or a link. Its chunks would pass for absent."""
    from zarr.storage import FsspecStore, LocalStore, WrapperStore

    def fail(error: OSError) -> None:
        raise error

    while isinstance(store, WrapperStore):
        store = store._store
    if isinstance(store, LocalStore):
        folders = os.walk(Path(store.root, path), onerror=fail, followlinks=True)
        return [Path(folder, name).relative_to(store.root).as_posix() for folder, _, names in folders for name in names]
    if isinstance(store, FsspecStore) and not _is_of_references(store):
        from fsspec.asyn import AbstractFileSystem, AsyncFileSystem  # type: ignore[import-untyped]

        files = getattr(store.fs, "sync_fs", store.fs)
        search = type(files)._find if isinstance(files, AsyncFileSystem) else type(files).find
        # Those with a search of their own, as the buckets have, do not walk.
        if search in (AsyncFileSystem._find, AbstractFileSystem.find):
            _wait(_require_listable(store.fs, _layers.joined(store.path, path)))
    return []


def _is_of_references(store: Any) -> bool:
    return any(map(_layers.is_references, _layers.file_systems(store)))


def _is_byte_range(store: Any, key: str) -> bool:
    """Whether the reference for a key is a URL, an offset and a length."""
    if not _layers.is_a(store, "zarr.storage", "FsspecStore"):
        return False
    files, path = _layers.innermost_files(store.fs, _layers.joined(store.path, key))
    reference = files.references.get(path)
    return isinstance(reference, list | tuple) and len(reference) == 3


class ZarrStore:
    """Any `zarr.abc.store.Store`. Only None from its `get`, or False from its `exists`, means that a key is absent."""

    waits = True

    def __init__(self, store: Any) -> None:
        if not store.supports_listing:
            raise ValueError(f"this {type(store).__name__} cannot list its keys, so an absent chunk cannot be told")
        self.store = store
        self.is_writable = store.supports_writes and store.supports_deletes and not store.read_only
        self.is_icechunk = any(map(_layers.is_icechunk, _layers.innermost_stores(store)))
        self.needs_metadata_first = self.is_icechunk
        # What no output may replace. `keep_apart` fills it in.
        self.local_paths: list[str] = []
        self.warnings: set[str] = set()
        self._is_of_references = _is_of_references(store)
        self._takes_one_request = any(map(_layers.mixes_up_threads, _layers.file_systems(store)))

    def _ask(self, request: Coroutine[Any, Any, _T]) -> _T:
        if not self._takes_one_request:
            return _wait(request)
        with _ONE_AT_A_TIME:
            return _wait(request)

    def open(self, key: str, whole: bool) -> tuple[int, bytes | None] | None:
        if whole or not self._tells_size(key):
            found = self._get(key, None)
            return None if found is None else (len(found), found)
        return self._ask(self._size(key))

    def _tells_size(self, key: str) -> bool:
        """Whether asking for the size is both cheaper than getting the object, and right."""
        from zarr.abc.store import Store

        # The default way to a size is to get the whole object.
        if type(self.store).getsize is Store.getsize:
            return False
        # fsspec measures inline data before it is decoded, and takes a reference to a lost file for an absent key.
        if self._is_of_references:
            return _is_byte_range(self.store, key)
        return True

    async def _size(self, key: str) -> tuple[int, None] | None:
        try:
            size = await self.store.getsize(key)
        except (FileNotFoundError, KeyError):
            if await self.store.exists(key):
                raise
            return None
        return (size, None) if size or await self.store.exists(key) else None

    def read(self, key: str, start: int, stop: int) -> bytes | None:
        from zarr.abc.store import RangeByteRequest

        return self._get(key, RangeByteRequest(start, stop))

    def _get(self, key: str, byte_range: Any) -> bytes | None:
        from zarr.core.buffer.cpu import buffer_prototype

        found = self._ask(self.store.get(key, buffer_prototype, byte_range))
        return None if found is None else bytes(found.to_bytes())

    def folder(self, path: str) -> tuple[list[str], list[str]]:
        return self._ask(self._folder(path))

    async def _folder(self, path: str) -> tuple[list[str], list[str]]:
        import asyncio

        async def is_folder(name: str) -> bool:
            if name in ("zarr.json", *_FORMAT_2_FILES):
                return False
            async for _ in self.store.list_dir(f"{path}/{name}" if path else name):
                return True
            return False

        names = list(dict.fromkeys(name.rstrip("/") for name in await _all(self.store.list_dir(path))))
        kinds = await asyncio.gather(*map(is_folder, names))
        files = [name for name, kind in zip(names, kinds, strict=True) if not kind]
        folders = [name for name, kind in zip(names, kinds, strict=True) if kind]
        return files, folders

    def keys(self, path: str) -> list[str]:
        prefix = f"{path}/" if path else ""
        listed = self._ask(_all(self.store.list_prefix(prefix)))
        listed += _keys_it_may_hide(self.store, path)
        return [key.removeprefix(prefix) for key in dict.fromkeys(listed) if key.startswith(prefix)]

    def put(self, key: str, value: bytes) -> None:
        from zarr.core.buffer.cpu import Buffer

        if self.is_icechunk:
            value = self._for_icechunk(key, value)
        self._ask(self.store.set(key, Buffer.from_bytes(value)))

    def _for_icechunk(self, key: str, value: bytes) -> bytes:
        """Icechunk parses metadata, and takes only strict JSON of Zarr format 3."""
        name = key.rpartition("/")[2]
        if name in _FORMAT_2_FILES:
            raise ValueError("Icechunk holds only Zarr format 3: convert the source with rechunk's zarr_format=3")
        if name != "zarr.json":
            return value
        not_finite = []

        def as_text(number: str) -> str:
            not_finite.append(number)
            return number

        metadata = json.loads(value, parse_constant=as_text)
        if not not_finite:
            return value
        self.warnings.add(f"Icechunk takes no NaN or infinity as an attribute, so {key} has them as texts")
        return json.dumps(metadata).encode()

    def delete(self, key: str) -> None:
        self._ask(self.store.delete(key))


def _file_of_dataset(array: Any) -> list[str]:
    """That of an h5py dataset, unless it is in memory. Where a Dask array reads from is not known."""
    if _layers.is_a(array, "h5py", "Dataset") and os.path.isfile(array.file.filename):
        return [str(Path(array.file.filename).absolute())]
    return []


class LazyArray:
    """An array of h5py or Dask, as an uncompressed Zarr array whose chunks are sliced when they are asked for."""

    waits = False
    is_writable = False
    needs_metadata_first = False

    @staticmethod
    def takes(array: object) -> bool:
        return type(array).__module__.partition(".")[0] in ("h5py", "dask") and hasattr(array, "chunks")

    def __init__(self, array: Any, chunks: Grid | None, fill_value: Number | None) -> None:
        name, shape = require_dtype_name(array.dtype), array.shape
        if not all(isinstance(length, int | np.integer) for length in shape):
            raise ValueError("the array's chunk sizes are unknown: call compute_chunk_sizes() first")
        chunks = array.chunks if chunks is None else chunks
        if chunks is None and shape:
            raise TypeError("this dataset is not chunked, so it needs chunks=, such as chunks=(1, 256, 256)")
        self.array = array
        self.local_paths = _file_of_dataset(array)
        self.edges = listed_edges(chunks or (), shape)
        if any(0 in axis and sum(axis) for axis in self.edges):
            raise ValueError("the array has a chunk of no cells: rechunk it, or pass chunks=")
        self.edges = [[edge or 1 for edge in axis] for axis in self.edges]
        self.starts = [list(itertools.accumulate(axis, initial=0)) for axis in self.edges]
        self.counts = [len(axis) if length else 0 for axis, length in zip(self.edges, shape, strict=True)]
        data_type: Any = name
        if array.dtype.kind in "Mm":
            unit, factor = np.datetime_data(array.dtype)
            data_type = {
                "name": f"numpy.{array.dtype.type.__name__}",
                "configuration": {"unit": unit, "scale_factor": factor},
            }
        self.metadata = {
            "zarr_format": 3,
            "node_type": "array",
            "shape": [int(length) for length in shape],
            "data_type": data_type,
            "chunk_grid": {"name": "rectilinear", "configuration": {"kind": "inline", "chunk_shapes": self.edges}},
            "chunk_key_encoding": {"name": "default"},
            "fill_value": number_text(fill_value, array.dtype),
            "codecs": [{"name": "bytes"}],
        }

    def open(self, key: str, whole: bool) -> tuple[int, bytes] | None:
        if key == "zarr.json":
            found = json.dumps(self.metadata).encode()
        elif key.split("/")[0] == "c":
            index = map(int, key.split("/")[1:])
            box = tuple(slice(starts[n], starts[n + 1]) for starts, n in zip(self.starts, index, strict=True))
            cells = self.array[box]
            cells = plain(np.asanyarray(cells.compute() if hasattr(cells, "compute") else cells))
            if cells.dtype != self.array.dtype.newbyteorder("="):
                raise TypeError(f"the array says that it holds {self.array.dtype}, but a chunk holds {cells.dtype}")
            overhang = [(0, part.stop - part.start - length) for part, length in zip(box, cells.shape, strict=True)]
            found = (np.pad(cells, overhang) if any(after for _, after in overhang) else cells).tobytes()
        else:
            return None
        return len(found), found

    def keys(self, path: str) -> list[str]:
        return ["/".join(["c", *map(str, index)]) for index in itertools.product(*map(range, self.counts))]
