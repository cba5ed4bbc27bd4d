"""Paths, URLs and zarr-python's objects, as the text that names a store."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias
from urllib.parse import quote

from ._arguments import spec_text


class ZarrNode(Protocol):
    """A `zarr.Array` or a `zarr.Group`."""

    @property
    def store_path(self) -> Any: ...


PathOrUrl: TypeAlias = str | os.PathLike[str]
Store: TypeAlias = PathOrUrl | ZarrNode
Fragment: TypeAlias = Store | tuple[Store, Sequence[int]]

_URL = re.compile("[A-Za-z0-9]*://")
_BUCKET_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az"}


def locate(store: Store, *, absolute: bool = False) -> str:
    """`absolute` is for other processes, whose working directory may differ."""
    if isinstance(store, str | os.PathLike):
        text = os.fsdecode(store)
    elif hasattr(store, "store_path"):
        text = _locate_node(store.store_path.store, store.store_path.path)
    else:
        is_lazy = type(store).__module__.partition(".")[0] in ("xarray", "dask")
        advice = "; chunkscan.xarray works on xarray's objects" if is_lazy else ""
        raise TypeError(f"expected a path, a URL, a zarr.Array or a zarr.Group, not {type(store).__name__}{advice}")
    # An empty text must stay an error, and not become the working directory.
    return str(Path(text).absolute()) if absolute and text and not _URL.match(text) else text


def fragment_text(fragment: Fragment) -> str:
    if isinstance(fragment, str):
        return fragment
    if isinstance(fragment, tuple):
        store, offset = fragment
        return f"{locate(store)}@{spec_text(offset)}"
    text = locate(fragment)
    # The slash keeps a folder named like "run@1" from being read as an offset.
    return text + "/" if re.search("@[0-9, -]*$", text) else text


def _locate_node(store: Any, path: str) -> str:
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(store, LocalStore):
        return str(Path(store.root, path))
    if isinstance(store, FsspecStore):
        files = getattr(store.fs, "sync_fs", store.fs)
        protocol = files.protocol if isinstance(files.protocol, str) else files.protocol[0]
        if protocol in ("file", "local"):
            return str(Path(store.path, path))
        if protocol in _BUCKET_SCHEMES or protocol in ("http", "https"):
            root = f"{_BUCKET_SCHEMES[protocol]}://{quote(store.path)}" if protocol in _BUCKET_SCHEMES else store.path
            # Without its endpoint or account, the same URL could name somebody else's bucket.
            if options := sorted(set(files.storage_options) - {"asynchronous"}):
                raise ValueError(
                    f"this store was opened with the options {options}, which chunkscan cannot take over: "
                    "pass its URL instead, with anonymous= or endpoint=, and credentials in the environment"
                )
            return f"{root.rstrip('/')}/{quote(path)}".rstrip("/")
    raise TypeError(
        f"chunkscan reads stores by path or URL, and this {type(store).__name__} has none that it can use: copy it "
        "to a folder, or scan an array in memory with scan(array[...], chunks=array.chunks, fill_value=...)"
    )
