"""What lies behind a zarr-python store: the stores and file systems that it wraps, and the local files of its bytes."""

import io
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

BUCKET_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az"}
LOCAL_PROTOCOLS = ("file", "local")

# In a serialised Icechunk session, which is MessagePack, the folder of a local repository follows these bytes.
_ICECHUNK_FOLDER_FOLLOWS = b"local_file_system_object_store_provider\xa4path"
# What it calls the kinds of storage that have no local folder.
_ICECHUNK_ELSEWHERE = (
    *(f"{kind}_object_store_provider".encode() for kind in ("in_memory", "s3", "gcs", "azure", "http")),
    b"S3Storage",
    b"RedirectStorage",
)


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` for a class of a package that may be missing. Before its import, nothing is of that class."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name, ()))


def is_icechunk(store: object) -> bool:
    return is_a(store, "icechunk", "IcechunkStore")


def is_references(files: object) -> bool:
    return is_a(files, "fsspec.implementations.reference", "ReferenceFileSystem")


def joined(folder: str, path: str) -> str:
    """As an `FsspecStore` joins them: some file systems have no slash before their first name."""
    folder = folder.rstrip("/")
    return f"{folder}/{path}".rstrip("/") if folder else path


def protocol_of(files: Any) -> str:
    return str(files.protocol if isinstance(files.protocol, str) else files.protocol[0])


def innermost_stores(store: Any) -> list[Any]:
    """The stores that hold the bytes. A wrapper is any store with another among its attributes, and may have two."""
    innermost = []
    seen = {id(store)}
    waiting = [store]
    while waiting:
        outer = waiting.pop()
        wrapped = [value for value in vars(outer).values() if is_a(value, "zarr.abc.store", "Store")]
        if not wrapped:
            innermost.append(outer)
        for inner in wrapped:
            if id(inner) not in seen:
                seen.add(id(inner))
                waiting.append(inner)
    return innermost


def _file_layers(files: Any, path: str) -> Iterator[tuple[Any, str]]:
    """An fsspec file system and each that it passes requests on to, with what `path` is called there."""
    yield files, path
    if is_a(files, "fsspec.implementations.asyn_wrapper", "AsyncFileSystemWrapper"):
        yield from _file_layers(files.sync_fs, path)
    elif is_a(files, "fsspec.implementations.dirfs", "DirFileSystem"):
        yield from _file_layers(files.fs, files._join(path))
    elif is_a(files, "fsspec.implementations.cached", "CachingFileSystem"):
        yield from _file_layers(files.fs, files._strip_protocol(path))


def innermost_files(files: Any, path: str) -> tuple[Any, str]:
    """The fsspec file system that holds the bytes, and what `path` is called there."""
    *_, (files, path) = _file_layers(files, path)
    return files, str(files._strip_protocol(path))


def file_systems(store: Any) -> Iterator[Any]:
    """Every fsspec file system behind a store."""
    for inner in innermost_stores(store):
        if is_a(inner, "zarr.storage", "FsspecStore"):
            for files, _ in _file_layers(inner.fs, inner.path):
                yield files


def mixes_up_threads(files: Any) -> bool:
    """zarr-python calls these from several threads, though they keep one file position or one index without a lock."""
    return protocol_of(files) in ("tar", "libarchive", "filecache", "blockcache") and not files.async_impl


def copies_write_to_one_place(store: Any) -> bool:
    """Whether a copy in another process is known to write where this store does, to a bucket or a folder."""
    return all(map(_lies_outside_the_process, innermost_stores(store)))


def _lies_outside_the_process(store: Any) -> bool:
    if is_a(store, "zarr.storage", "LocalStore"):
        return os.path.isabs(store.root)
    if is_a(store, "zarr.storage", "FsspecStore"):
        files, _ = innermost_files(store.fs, store.path)
        return protocol_of(files) in (*BUCKET_SCHEMES, *LOCAL_PROTOCOLS)
    if not is_a(store, "zarr.storage", "ObjectStore"):
        return False
    if is_a(store.store, "obstore.store", "LocalStore"):
        return os.path.isabs(store.store.prefix or "/")
    return not is_a(store.store, "obstore.store", "MemoryStore")


def overlap(first: Any, first_path: str, second: Any, second_path: str) -> bool:
    """Whether two nodes are in one store, whatever wraps it, and one of them is or holds the other."""
    for one in innermost_stores(first):
        for other in innermost_stores(second):
            if _overlap_unwrapped(one, first_path, other, second_path):
                return True
    return False


def _overlap_unwrapped(first: Any, first_path: str, second: Any, second_path: str) -> bool:
    first_holder, first_path = _holder(first, first_path)
    second_holder, second_path = _holder(second, second_path)
    # An Icechunk session makes a new store each time that it is asked. Other stores may be equal by their contents.
    is_same_session = is_icechunk(first) and first == second
    if first_holder is not second_holder and not is_same_session:
        return False
    return _is_within(first_path, second_path) or _is_within(second_path, first_path)


def _holder(store: Any, path: str) -> tuple[object, str]:
    """What a store shares with its read-only twin, and where a node is in that."""
    if is_a(store, "zarr.storage", "MemoryStore"):
        return store._store_dict, joined(getattr(store, "path", ""), path)
    if is_a(store, "zarr.storage", "ObjectStore"):
        return store.store, path
    if is_a(store, "zarr.storage", "FsspecStore"):
        return innermost_files(store.fs, joined(store.path, path))
    return store, path


def _is_within(path: str, folder: str) -> bool:
    folder = folder.strip("/")
    return not folder or f"{path.strip('/')}/".startswith(f"{folder}/")


def local_paths(store: Any, path: str) -> list[str]:
    """The local files and folders that the bytes of a node are known to lie in, as absolute paths."""
    found: set[str | Path] = set()
    for inner in innermost_stores(store):
        found.update(_paths_of_store(inner, path))
    # `abspath` would drop a "..", which after a symbolic link names another folder.
    return sorted({str(Path(each).absolute()) for each in found})


def _paths_of_store(store: Any, path: str) -> Iterator[str | Path]:
    if is_a(store, "zarr.storage", "LocalStore"):
        yield Path(store.root, path)
    elif is_a(store, "zarr.storage", "ZipStore"):
        yield from _paths_of_file(store.path or store._fileobj)
    elif is_a(store, "zarr.storage", "ObjectStore") and is_a(store.store, "obstore.store", "LocalStore"):
        yield Path(store.store.prefix or "/", path)
    elif is_a(store, "zarr.storage", "FsspecStore"):
        yield from _paths_in_fsspec(store.fs, joined(store.path, path))
    elif is_icechunk(store):
        yield from _repository_folder(store)
        yield from _files_of_virtual_chunks(store.session)


def _paths_in_fsspec(files: Any, path: str) -> Iterator[str | Path]:
    files, path = innermost_files(files, path)
    if protocol_of(files) in LOCAL_PROTOCOLS:
        yield path
    elif is_references(files):
        yield from _file_of_references(files)
        yield from _targets_of_references(files, path)
    elif is_a(files, "fsspec.archive", "AbstractArchiveFileSystem"):
        yield from _paths_of_file(getattr(files, "of", None) or getattr(files, "fo", None))


def _paths_of_file(file: Any) -> Iterator[str | Path]:
    """Of a path, of a file that fsspec opened, or of one that Python did."""
    if isinstance(file, str | Path):
        yield file
    elif hasattr(file, "fs") and hasattr(file, "path"):
        yield from _paths_in_fsspec(file.fs, file.path)
    elif isinstance(file, io.IOBase) and isinstance(name := getattr(file, "name", None), str | Path):
        yield name


def _file_of_references(files: Any) -> Iterator[str | Path]:
    """The JSON file or the Parquet folder that they were read from."""
    options = files.storage_options
    source = files.storage_args[0] if files.storage_args else options.get("fo")
    if not isinstance(source, str):
        return
    protocol, path = sys.modules["fsspec"].core.split_protocol(source.rpartition("::")[2])
    if (protocol or options.get("target_protocol") or "file") in LOCAL_PROTOCOLS:
        yield os.path.expanduser(path)


def _targets_of_references(files: Any, path: str) -> Iterator[str | Path]:
    """A reference is either the bytes themselves, or a list that starts with the URL of a file."""
    urls = set()
    for key, reference in files.references.items():
        if isinstance(reference, list | tuple) and _is_within(key, path):
            urls.add(reference[0] or files.target)
    for url in urls:
        # References in Parquet have no text where a chunk is absent.
        if not isinstance(url, str):
            continue
        protocol, _ = sys.modules["fsspec"].core.split_protocol(url)
        if protocol in files.fss:
            yield from _paths_in_fsspec(files.fss[protocol], url)


def _repository_folder(store: Any) -> Iterator[str]:
    """No attribute leads from a session to its storage, but what it sends to other processes names that."""
    serialise = getattr(getattr(store, "_store", None), "as_bytes", bytes)
    serialised = bytes(serialise())
    _, _, rest = serialised.partition(_ICECHUNK_FOLDER_FOLLOWS)
    if rest and os.path.isdir(folder := _messagepack_text(rest)):
        yield folder
    elif rest or not any(kind in serialised for kind in _ICECHUNK_ELSEWHERE):
        version = sys.modules["icechunk"].__version__
        raise ValueError(
            f"cannot tell where this repository of Icechunk {version} lies, and so whether the output overlaps an input"
        )


def _messagepack_text(packed: bytes) -> str:
    """A short text has its length in its first byte. For a longer one, that byte tells the width of the length."""
    width = {0xD9: 1, 0xDA: 2, 0xDB: 4}.get(packed[0], 0)
    start = 1 + width
    length = int.from_bytes(packed[1:start], "big") if width else packed[0] & 0x1F
    return os.fsdecode(packed[start : start + length])


def _files_of_virtual_chunks(session: Any) -> Iterator[str]:
    containers = session.config.virtual_chunk_containers or {}
    # Asking for the locations reads every manifest.
    if not any(container.url_prefix.startswith("file:") for container in containers.values()):
        return
    for location in set(session.all_virtual_chunk_locations()):
        url = urlsplit(location)
        if url.scheme == "file":
            yield unquote(url.path)
