"""Paths, URLs and zarr-python's objects, as the places that the native side opens."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias
from urllib.parse import quote

from ._arguments import spec_text
from ._stores import ZarrStore


class ZarrNode(Protocol):
    """A `zarr.Array` or a `zarr.Group`."""

    @property
    def store_path(self) -> Any: ...


class AnyZarrStore(Protocol):
    """A `zarr.abc.store.Store`."""

    @property
    def supports_listing(self) -> bool: ...


PathOrUrl: TypeAlias = str | os.PathLike[str]
Store: TypeAlias = PathOrUrl | ZarrNode | AnyZarrStore
Fragment: TypeAlias = Store | tuple[Store, Sequence[int]]
# A path or a URL, or a store that only Python can reach with a path in it.
Place: TypeAlias = str | tuple[Any, str]

_URL = re.compile("[A-Za-z0-9]*://")
_BUCKET_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "abfs": "az"}


def _is_zarr_store(store: object) -> bool:
    return "zarr" in sys.modules and isinstance(store, sys.modules["zarr"].abc.store.Store)


def is_store(store: object) -> bool:
    return isinstance(store, str | os.PathLike) or hasattr(store, "store_path") or _is_zarr_store(store)


def locate(store: Store, *, absolute: bool = False) -> Place:
    """`absolute` is for other processes, whose working directory may differ."""
    place: Place
    if isinstance(store, str | os.PathLike):
        place = os.fsdecode(store)
    elif hasattr(store, "store_path"):
        place = _locate_node(store.store_path.store, store.store_path.path)
    elif _is_zarr_store(store):
        place = _locate_node(store, "")
    else:
        advice = "; chunkscan.xarray works on xarray's objects" if type(store).__module__.startswith("xarray") else ""
        raise TypeError(
            f"expected a path, a URL, a zarr.Array, a zarr.Group or a zarr store, not {type(store).__name__}{advice}"
        )
    if place == "":
        raise ValueError("an empty text names no STORE or file")
    return str(Path(place).absolute()) if absolute and isinstance(place, str) and not _URL.match(place) else place


def locate_fragment(fragment: Fragment) -> str | tuple[Place, list[int] | None]:
    """A text stays one, since it may end in its offset."""
    if isinstance(fragment, str):
        return fragment
    if not isinstance(fragment, tuple):
        return locate(fragment), None
    store, offset = fragment
    positions = [int(position) for position in (spec_text(offset) or "").split(",") if position]
    if min(positions, default=0) < 0:
        raise ValueError(f"the offset {offset} is not a list of positions from zero up")
    return locate(store), positions


def _locate_node(store: Any, path: str) -> Place:
    """What the native side can reach by itself, it reads without Python."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(store, LocalStore):
        return str(Path(store.root, path))
    if isinstance(store, FsspecStore):
        files = getattr(store.fs, "sync_fs", store.fs)
        protocol = files.protocol if isinstance(files.protocol, str) else files.protocol[0]
        if protocol in ("file", "local"):
            return str(Path(store.path, path))
        # Without its endpoint or account, the same URL could name somebody else's bucket.
        is_plain = set(files.storage_options) <= {"asynchronous"}
        if is_plain and (protocol in _BUCKET_SCHEMES or protocol in ("http", "https")):
            root = f"{_BUCKET_SCHEMES[protocol]}://{quote(store.path)}" if protocol in _BUCKET_SCHEMES else store.path
            return f"{root.rstrip('/')}/{quote(path)}".rstrip("/")
        if protocol in ("http", "https"):
            raise ValueError(
                f"chunkscan cannot take over the options {sorted(files.storage_options)} of a web server: pass its URL"
            )
    return ZarrStore(store), path
