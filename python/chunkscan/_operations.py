"""The operations on stores. Their keywords are the options of the commands of the same names."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _cluster, _memory, _native
from ._arguments import (
    Backend,
    ChunkKind,
    Lengths,
    Number,
    Rule,
    Spec,
    array_names,
    command_line,
    number_text,
    require_dtype_name,
    size_text,
    spec_text,
)
from ._places import Fragment, PathOrUrl, Store, fragment_text, locate
from ._reports import Report, ScanReport

if TYPE_CHECKING:
    from distributed import Client

OnErrors: TypeAlias = Literal["raise", "report"]
ShardFit: TypeAlias = Literal["inside", "cover"]


def scan(
    store: Store | NDArray[Any],
    *,
    array: str | Iterable[str] | None = None,
    empty: Rule = "auto",
    domain: bool = False,
    stats: bool = False,
    list: ChunkKind | None = None,
    map: PathOrUrl | None = None,
    no_shortcuts: bool = False,
    chunks: _memory.Grid | None = None,
    fill_value: Number | None = None,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> ScanReport:
    """Reports which chunks are empty, and where the data is.

    Args:
        store: A Zarr group or array, as a path, a URL or zarr-python's object. Or a NumPy array, read in place.
        array: Only these arrays or groups of the store.
        empty: What is missing besides NaN: "auto" (CF attributes and the fill value), "cf" (what xarray masks),
            "nan" (nothing), "fill", or a number.
        domain: Also find the smallest box that holds every valid cell.
        stats: Also count the valid cells and find their minimum and maximum. Implies `domain`.
        list: Put the indices of these chunks in the report. `ArrayReport.indices` gives any kind without it.
        map: Draw which chunks hold data to this PNG file.
        no_shortcuts: Decode every stored chunk in full and send it through the backend.
        chunks: For a NumPy array: an edge for all axes or for each (-1 is the whole axis), or Dask's tuples of edges.
        fill_value: For a NumPy array: what stands for a store's fill value.
        errors: If some arrays fail, "raise" the first error, or "report" them all in `errors` beside the others.
        client: Spread the work over this Dask cluster.
    """
    _check_errors(errors)
    if isinstance(store, np.ndarray):
        _refuse("a NumPy array", array=array, client=client, **_remote(anonymous or None, endpoint, concurrency))
        if map is not None:
            raise TypeError("map= does not apply to a NumPy array: the report's map_png() gives the picture")
        if chunks is None:
            raise TypeError("a NumPy array needs chunks=, such as chunks=(1, 256, 256), or -1 for a single chunk")
        native = _memory.scan_cells(
            _memory.scanner(backend, adapter, threads),
            store,
            chunks,
            empty=empty,
            fill_value=fill_value,
            domain=domain,
            stats=stats,
            no_shortcuts=no_shortcuts,
            list=list,
        )
        return ScanReport(_checked(native))
    place = locate(store, absolute=client is not None)
    _refuse("a store, which has its own", chunks=chunks, fill_value=fill_value)
    options = {
        "array": array_names(array),
        "empty": number_text(empty),
        "domain": domain,
        "stats": stats,
        "list": list,
        "map": None if map is None else locate(map),
        "no_shortcuts": no_shortcuts,
        **_compute(backend, adapter, threads),
        **_remote(anonymous, endpoint, concurrency),
    }
    return ScanReport(_checked(_cluster.run(command_line("scan", [place], options), client), errors))


def prune(
    store: Store,
    *,
    array: str | Iterable[str] | None = None,
    empty: Rule = "auto",
    dry_run: bool = False,
    any_nan: bool = False,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Removes the chunks that hold nothing but the fill value. Nobody else may write to the store meanwhile.

    Every read gives the same bits afterwards. An array that fails does not stop the others from being pruned.
    `array`, `empty`, `errors` and `client` are as in `scan`.

    Args:
        dry_run: Report the same numbers, and change nothing.
        any_nan: Let any real NaN match a NaN fill value. This is the one case where a prune may change bits.
    """
    _check_errors(errors)
    place = locate(store, absolute=client is not None)
    if not dry_run and getattr(store, "read_only", False):
        raise ValueError(f"this {type(store).__name__} was opened read-only: open it with mode='r+', or pass its path")
    options = {
        "array": array_names(array),
        "empty": number_text(empty),
        "dry_run": dry_run,
        "any_nan": any_nan,
        **_compute(backend, adapter, threads),
        **_remote(anonymous, endpoint, concurrency),
    }
    return Report(_checked(_cluster.run(command_line("prune", [place], options), client), errors))


def plan(
    store: Store | None = None,
    *,
    shape: Lengths | None = None,
    dtype: DTypeLike | None = None,
    chunks: Spec = "auto",
    shards: Spec | None = None,
    shard_fit: ShardFit = "inside",
    fastest_first: bool = False,
    errors: OnErrors = "raise",
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Suggests chunk and shard shapes, for each array of `store` or for a `shape` and a `dtype`.

    `chunks`, `shards` and `shard_fit` are as in `rechunk`, and `errors` is as in `scan`.

    Args:
        fastest_first: Read every given shape as x, y, z. Results are always in C order.
    """
    _check_errors(errors)
    options = {
        "shape": spec_text(shape),
        "dtype": dtype if dtype is None or isinstance(dtype, str) else require_dtype_name(np.dtype(dtype)),
        "chunks": spec_text(chunks),
        "shards": spec_text(shards),
        "shard_fit": shard_fit,
        "fastest_first": fastest_first,
        **_remote(anonymous, endpoint, concurrency),
    }
    places = [] if store is None else [locate(store)]
    return Report(_checked(_native.run(command_line("plan", places, options)), errors))


def rechunk(
    store: Store,
    output: PathOrUrl,
    *,
    chunks: Spec | None = None,
    shards: Spec | None = None,
    shard_fit: ShardFit = "inside",
    zarr_format: Literal[2, 3] | None = None,
    fill_value: Number | Literal["masked"] | None = None,
    keep_empty: bool = False,
    max_mem: float | str | None = None,
    overwrite: bool = False,
    output_endpoint: str | None = None,
    output_profile: str | None = None,
    client: "Client | None" = None,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Writes an array or a group again in other chunks, leaving out the empty ones.

    Args:
        chunks: (4, 32, 32) by position, {"time": -1, "lat": 32} by dimension name, or "auto". -1 is the whole axis.
            Without it they stay.
        shards: Put the chunks in shards of about this shape, given as for `chunks`.
        shard_fit: Whether a shard rounds a short axis down ("inside") or up ("cover") to whole chunks.
        zarr_format: The format of the output, if not the source's. Only 2 to 3 is possible.
        fill_value: A new fill value for v3 output: a number for one array, or "masked" for each array's CF marker.
        keep_empty: Store every chunk, also those of nothing but the fill value.
        max_mem: Bound the buffers of a process, in bytes or as text such as "4GiB". The default is 1 GiB.
        overwrite: Replace a Zarr store at the output, once the new one is complete.
        client: Spread the work over this Dask cluster.
    """
    options = {
        "chunks": spec_text(chunks),
        "shards": spec_text(shards),
        "shard_fit": shard_fit,
        "zarr_format": zarr_format,
        "fill_value": number_text(fill_value),
        "keep_empty": keep_empty,
        "max_mem": size_text(max_mem),
        "output_endpoint": output_endpoint,
        "output_profile": output_profile,
        "overwrite": overwrite,
        **_compute(backend, adapter, threads),
        **_remote(anonymous, endpoint, concurrency),
    }
    places = [locate(place, absolute=client is not None) for place in (store, output)]
    return Report(_checked(_cluster.run(command_line("rechunk", places, options), client)))


def consolidate(
    fragments: Iterable[Fragment],
    output: PathOrUrl,
    *,
    shape: Lengths | None = None,
    chunks: Spec | None = None,
    empty: Rule = "auto",
    max_mem: float | str | None = None,
    overwrite: bool = False,
    output_endpoint: str | None = None,
    output_profile: str | None = None,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Merges arrays into one, oldest first. This is not `zarr.consolidate_metadata`.

    `max_mem` and `overwrite` are as in `rechunk`.

    Args:
        fragments: A pair (array, offset) or a text "PATH@i,j" is a dense write: all its cells overwrite.
            An array alone is a sparse copy: only its valid cells do.
        shape: The shape of the output. The default is that of the sparse copies, or the least that fits.
        chunks: Its chunks, given as in `rechunk`. The default is the first fragment's.
        empty: What counts as unwritten in a sparse copy, given as in `scan`.
    """
    if isinstance(fragments, str):
        raise TypeError("fragments is a list of arrays, not one text")
    options = {
        "output": locate(output),
        "shape": spec_text(shape),
        "chunks": spec_text(chunks),
        "empty": number_text(empty),
        "max_mem": size_text(max_mem),
        "output_endpoint": output_endpoint,
        "output_profile": output_profile,
        "overwrite": overwrite,
        **_compute(backend, adapter, threads),
        **_remote(anonymous, endpoint, concurrency),
    }
    return Report(_checked(_native.run(command_line("consolidate", map(fragment_text, fragments), options))))


def export(
    array: Store,
    output: PathOrUrl,
    *,
    chunks: Lengths | None = None,
    blocks: Lengths | None = None,
    overwrite: bool = False,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
    anonymous: bool = False,
    endpoint: str | None = None,
    concurrency: int | None = None,
) -> Report:
    """Writes one Zarr array as a Blosc2 .b2nd file of padded blocks.

    Args:
        chunks: The shape of its chunks. The default is the source's.
        blocks: The shape of their blocks. The default fits a processor's cache.
        overwrite: Replace a .b2nd file at the output, once the new one is complete.
    """
    options = {
        "chunks": spec_text(chunks),
        "blocks": spec_text(blocks),
        "overwrite": overwrite,
        **_compute(backend, adapter, threads),
        **_remote(anonymous, endpoint, concurrency),
    }
    return Report(_checked(_native.run(command_line("export", [locate(array), locate(output)], options))))


def _compute(backend: Backend, adapter: int | str | None, threads: int | None) -> dict[str, object]:
    return {"backend": backend, "adapter": adapter, "threads": threads or None}


def _remote(anonymous: bool | None, endpoint: str | None, concurrency: int | None) -> dict[str, object]:
    return {"anonymous": anonymous, "endpoint": endpoint, "concurrency": concurrency}


def _refuse(subject: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"{name}= does not apply to {subject}")


def _check_errors(errors: str) -> None:
    if errors not in ("raise", "report"):
        raise ValueError(f"errors= is 'raise' or 'report', not {errors!r}")


def _checked(native: _native.Report, errors: OnErrors = "raise") -> _native.Report:
    for warning in native.warnings():
        # Past this function and the operation, to the caller's line.
        warnings.warn(warning, stacklevel=3)
    if errors == "raise" and (failures := native.exceptions()):
        failures[0].add_note(f"Arrays that failed: {len(failures)}. errors='report' returns the results of the rest.")
        raise failures[0]
    return native
