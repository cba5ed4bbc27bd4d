"""Paths, URLs and zarr-python's objects, as the places that the native side opens."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol, TypeAlias, cast
from urllib.parse import quote

from . import _layers
from ._arguments import spec_text
from ._layers import BUCKET_SCHEMES, LOCAL_PROTOCOLS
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
# A path with "*" that names nothing is a pattern.
Stores: TypeAlias = Store | Sequence[Store]
Fragment: TypeAlias = Store | tuple[Store, Sequence[int]]
# A path or a URL, or a store that only Python can reach with a path in it.
Place: TypeAlias = str | tuple[ZarrStore, str]

_URL = re.compile("[A-Za-z0-9]*://")


def _is_zarr_store(store: object) -> bool:
    return _layers.is_a(store, "zarr.abc.store", "Store")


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


def locate_each(stores: Stores, *, absolute: bool = False) -> Place | list[Place]:
    """A list stays one, even with a single member, and stands for their join."""
    if isinstance(stores, list | tuple):
        return [locate(store, absolute=absolute) for store in stores]
    return locate(cast(Store, stores), absolute=absolute)


def as_list(places: Place | list[Place]) -> list[Place]:
    return places if isinstance(places, list) else [places]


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


def keep_apart(inputs: Iterable[Place], output: Place) -> None:
    """Guards the inputs that only Python can reach against an output. Whatever writes calls this first.

    An output in the same store object is refused here. Local files are compared by the native side, which is told
    of them here. Finding them can mean reading every reference of a store, so a job without an output does not.
    """
    hosted_inputs = [place for place in inputs if not isinstance(place, str)]
    for source, path in hosted_inputs:
        source.local_paths = _layers.local_paths(source.store, path)
    if isinstance(output, str):
        return
    target, target_path = output
    target_files = set(_layers.local_paths(target.store, target_path))
    for source, path in hosted_inputs:
        if _layers.overlap(source.store, path, target.store, target_path):
            raise ValueError(
                f"the output is, holds or lies inside the input: both are one {type(source.store).__name__}"
            )
        # Icechunk only adds files, so one session may be written while another of the same repository is read.
        if source.is_icechunk and target.is_icechunk:
            target_files -= set(source.local_paths)
    target.local_paths = sorted(target_files)


def _locate_node(store: Any, path: str) -> Place:
    """What the native side can reach by itself, it reads without Python."""
    from zarr.storage import FsspecStore, LocalStore

    if isinstance(store, LocalStore):
        return str(Path(store.root, path))
    if isinstance(store, FsspecStore):
        files = getattr(store.fs, "sync_fs", store.fs)
        protocol = _layers.protocol_of(files)
        if protocol in LOCAL_PROTOCOLS:
            return str(Path(files._strip_protocol(store.path), path))
        # Without its endpoint or account, the same URL could name somebody else's bucket.
        is_plain = set(files.storage_options) <= {"asynchronous"}
        if is_plain and (protocol in BUCKET_SCHEMES or protocol in ("http", "https")):
            root = f"{BUCKET_SCHEMES[protocol]}://{quote(store.path)}" if protocol in BUCKET_SCHEMES else store.path
            return f"{root.rstrip('/')}/{quote(path)}".rstrip("/")
        if protocol in ("http", "https"):
            raise ValueError(
                f"chunkscan cannot take over the options {sorted(files.storage_options)} of a web server: pass its URL"
            )
    return ZarrStore(store), path
