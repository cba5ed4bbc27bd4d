"""The operations that write or remove, and their plans. Their keywords are the options of the commands."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, Unpack, cast, overload

import numpy as np
from numpy.typing import DTypeLike

from ._arguments import (
    Interval,
    Lengths,
    Number,
    Over,
    Picks,
    Rule,
    Spec,
    array_names,
    interval_text,
    number_text,
    over_text,
    require_dtype_name,
    selection,
    size_text,
    spec_text,
    words,
)
from ._calls import Joining, OnErrors, Shared, call, run, spelled_out
from ._layers import copies_write_to_one_place
from ._places import (
    Fragment,
    PathOrUrl,
    Place,
    Store,
    Stores,
    as_list,
    is_store,
    keep_apart,
    locate,
    locate_each,
    locate_fragment,
)
from ._reports import (
    AppendReport,
    ConsolidateReport,
    ExportReport,
    PlanReport,
    PruneReport,
    RechunkReport,
    ReduceReport,
    ShapePlanReport,
)

if TYPE_CHECKING:
    from distributed import Client

ShardFit: TypeAlias = Literal["inside", "cover"]


class Output(Joining, total=False):
    """The keywords of the operations that write a new store."""

    chunks: Spec | None
    chunk_size: float | str | None
    shards: Spec | None
    shard_fit: ShardFit
    whole_coordinates: bool
    compressor: str | None
    checksum: bool
    zarr_format: Literal[2, 3] | None
    fill_value: Number | Literal["masked"] | None
    keep_empty: bool
    verify: bool
    max_mem: float | str | None
    overwrite: bool
    dry_run: bool
    resume: bool
    output_endpoint: str | None
    output_profile: str | None


@spelled_out
def prune(
    store: Store,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    empty: Rule = "auto",
    dry_run: bool = False,
    any_nan: bool = False,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    **shared: Unpack[Shared],
) -> PruneReport:
    """Removes the chunks that hold nothing but the fill value. Nobody else may write to the store meanwhile.

    Every read gives the same bits afterwards. An array that fails does not stop the others from being pruned.

    Args:
        dry_run: Report the same numbers, and change nothing.
        any_nan: Let any real NaN match a NaN fill value. This is the one case where a prune may change bits.
            The other keywords are as in `scan`.
    """
    place = locate(store, absolute=client is not None)
    if not dry_run and getattr(store, "read_only", False):
        raise ValueError(f"this {type(store).__name__} was opened read-only: open it with mode='r+', or pass its path")
    if client is not None and not isinstance(place, str):
        raise ValueError("client= prunes a path or a URL, since each worker would get its own copy of this store")
    options = {"array": array_names(array), "empty": number_text(empty), "dry_run": dry_run, "any_nan": any_nan}
    return PruneReport(run(call("prune", shared, store=place, **options, **selection(sel, isel)), client, errors))


@overload
def plan(
    store: Stores,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    trials: str | Iterable[str] | None = None,
    chunks: Spec = "auto",
    chunk_size: float | str | None = None,
    shards: Spec | None = None,
    shard_fit: ShardFit = "inside",
    fastest_first: bool = False,
    errors: OnErrors = "raise",
    **shared: Unpack[Joining],
) -> PlanReport: ...
@overload
def plan(
    store: None = None,
    *,
    shape: Lengths,
    dtype: DTypeLike,
    chunks: Spec = "auto",
    chunk_size: float | str | None = None,
    shards: Spec | None = None,
    shard_fit: ShardFit = "inside",
    fastest_first: bool = False,
    errors: OnErrors = "raise",
    **shared: Unpack[Joining],
) -> ShapePlanReport: ...
@spelled_out
def plan(
    store: Stores | None = None,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    trials: str | Iterable[str] | None = None,
    shape: Lengths | None = None,
    dtype: DTypeLike | None = None,
    chunks: Spec = "auto",
    chunk_size: float | str | None = None,
    shards: Spec | None = None,
    shard_fit: ShardFit = "inside",
    fastest_first: bool = False,
    errors: OnErrors = "raise",
    **shared: Unpack[Joining],
) -> PlanReport | ShapePlanReport:
    """Suggests chunk and shard shapes, for each array of `store` or for a `shape` and a `dtype`.

    `chunks`, `chunk_size`, `shards` and `shard_fit` are as in `rechunk`, and the other keywords as in `scan`.

    Args:
        trials: Compressors to try on a sample of the planned chunks, as in ["zstd:9", "blosc-zstd"]. It is --try.
        fastest_first: Read every given shape as x, y, z. Results are always in C order.
    """
    if store is None and (array or sel or isel or trials):
        raise TypeError("array=, sel=, isel= and trials= need a store")
    options = {
        "array": array_names(array),
        "trials": array_names(trials.split(",") if isinstance(trials, str) else trials),
        "store": None if store is None else locate_each(store),
        "shape": spec_text(shape),
        "dtype": dtype if dtype is None or isinstance(dtype, str) else require_dtype_name(np.dtype(dtype)),
        "chunks": spec_text(chunks),
        "chunk_size": size_text(chunk_size),
        "shards": spec_text(shards),
        "shard_fit": shard_fit,
        "fastest_first": fastest_first,
    }
    native = run(call("plan", shared, **options, **selection(sel, isel)), errors=errors)
    return ShapePlanReport(native) if store is None else PlanReport(native)


@spelled_out
def rechunk(
    store: Stores,
    output: Store,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    client: "Client | None" = None,
    **options: Unpack[Output],
) -> RechunkReport:
    """Writes a store or a file as Zarr in other chunks or codecs, whole or cut, leaving out the empty chunks.

    Args:
        array: Only these arrays or groups, with their coordinates. `sel`, `isel` and `client` are as in `scan`.
        chunks: (4, 32, 32) by position, {"time": -1, "lat": "auto"} by dimension name, or "auto".
            -1 is the whole axis. Without it they stay.
        chunk_size: What automatic edges grow a chunk to, in bytes or as text such as "8MiB".
        shards: Put the chunks in shards of about this shape, given as for `chunks`, or "keep" for the source's.
        shard_fit: Whether a shard rounds a short axis down ("inside") or up ("cover") to whole chunks.
        whole_coordinates: Write each coordinate as one chunk.
        compressor: In place of all codecs: "none", "zstd", "gzip", "blosc-lz4" or "blosc-zstd", or as in "zstd:9".
        checksum: Add a crc32c to each chunk.
        zarr_format: The format of the output, if not the source's. Only 2 to 3 is possible. Icechunk gets 3.
        fill_value: A new fill value for v3 output: a number for one array, or "masked" for each array's CF marker.
        keep_empty: Store every chunk, also those of nothing but the fill value.
        verify: Read the output back and compare it with its source, before it appears.
        max_mem: Bound the buffers of a process, in bytes or as text such as "4GiB". The default is 1 GiB.
        overwrite: Replace a Zarr store at the output, once the new one is complete.
        dry_run: Check everything and report the plan, but write nothing.
        resume: Keep what is finished if the run is interrupted or killed, and go on from what such a run has kept.
        output_endpoint: The URL of the output's service, where it is not that of the input.
        output_profile: The AWS profile whose keys write the output.
    """
    source = locate_each(store, absolute=client is not None)
    target = _locate_output(output, as_list(source), client)
    asked = _conversion("rechunk", options, target, store=source, array=array_names(array), **selection(sel, isel))
    return RechunkReport(run(asked, client))


@spelled_out
def reduce(
    store: Stores,
    output: Store,
    *,
    over: Over,
    op: str | Iterable[str],
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    empty: Rule = "auto",
    client: "Client | None" = None,
    **options: Unpack[Output],
) -> ReduceReport:
    """Writes exact statistics along some dimensions as Zarr, or as a picture if `output` ends in ".png".

    Args:
        over: Dimensions to reduce whole, or as in {"time": "month", "lat": 4, "depth": None}. A window is a number of
            steps, "hour", "day", "month", "year", "month-of-year" or "day-of-year".
        op: "count", "sum", "mean", "std", "min", "max", "median", or a percentile such as "p90". With several, arrays
            are named as in "sst_mean". `empty` is as in `scan`, and the other keywords are as in `rechunk`.
    """
    source = locate_each(store, absolute=client is not None)
    target = _locate_output(output, as_list(source), client)
    own = {"over": over_text(over), "op": words(op), "empty": number_text(empty), "array": array_names(array)}
    report = ReduceReport(
        run(_conversion("reduce", options, target, store=source, **own, **selection(sel, isel)), client)
    )
    if isinstance(target, str) and target.lower().endswith(".png") and not report.dry_run:
        report._picture = Path(target).read_bytes()
    return report


@spelled_out
def pyramid(
    store: Stores,
    output: Store,
    *,
    dims: str | Iterable[str | int] | None = None,
    levels: int | None = None,
    op: Literal["mean", "min", "max", "nearest"] | None = None,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    client: "Client | None" = None,
    **options: Unpack[Output],
) -> RechunkReport:
    """Writes the input and coarser levels: OME-Zarr 0.5 for an image, and else the groups "0", "1" and so on.

    Args:
        dims: The dimensions to halve. The default is y and x of an OME-Zarr image, and else the last two.
        levels: How many there are in all. The default ends with the first that fits one chunk.
        op: The default is "mean", and "nearest" for labels and flags. The other keywords are as in `rechunk`.
    """
    if levels is not None and not 0 < levels < 1 << 32:
        raise ValueError(f"levels={levels} is no number of levels")
    source = locate_each(store, absolute=client is not None)
    target = _locate_output(output, as_list(source), client)
    own = {"dims": None if dims is None else words(dims), "levels": levels, "op": op, "array": array_names(array)}
    return RechunkReport(
        run(_conversion("pyramid", options, target, store=source, **own, **selection(sel, isel)), client)
    )


@spelled_out
def concat(
    inputs: PathOrUrl | Iterable[Store],
    output: Store,
    *,
    merge: bool = False,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    client: "Client | None" = None,
    **options: Unpack[Output],
) -> RechunkReport:
    """Joins stores or files along a dimension, straight into the final chunks. The keywords are as in `rechunk`.

    Args:
        inputs: In order. A path with "*" that names nothing is a pattern, whose matches are sorted by name.
        dim: Arrays without it must be equal in all inputs. Times and their bounds are put in common units.
            The default is the one dimension or scalar coordinate that holds CF times.
        merge: Place steps by their coordinate, so that the inputs may come in any order and hold different arrays.
        overlap: Whether the "first" or the "last" input gives a step that several have.
        step: Also make the steps that no input has, as missing: "1d", or a timedelta.
        unpack: Give packed arrays as physical values in "float32" or "float64", with NaN for missing cells.
        from_name: Take each input's time from its name, by a `strptime` format such as "%Y%m%d".
        take_first: Use the first input's array "NAME" or attribute "NAME:ATTRIBUTE", and do not compare it.
        drop: Leave these arrays out.
        missing: Markers for the missing cells of arrays that have none, as in {"quality": -1}.
    """
    listed = [inputs] if isinstance(inputs, str | os.PathLike) else inputs
    sources = [locate(store, absolute=client is not None) for store in listed]
    target = _locate_output(output, sources, client)
    part = {"array": array_names(array), **selection(sel, isel)}
    asked = _conversion("concat", options, target, inputs=sources, merge=merge, **part)
    return RechunkReport(run(asked, client))


@spelled_out
def append(
    cube: Store,
    inputs: PathOrUrl | Iterable[Store],
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    max_gap: Interval | None = None,
    dry_run: bool = False,
    max_mem: float | str | None = None,
    **shared: Unpack[Joining],
) -> AppendReport:
    """Adds the new steps of stores, files or patterns to a Zarr cube, in place. The keywords are as in `concat`.

    Steps that have data are kept, unless `overlap` is "last", and blank ones are filled. So the same call can be made
    every night. Whenever it is killed, the cells that had data read as before, and the same call finishes the job.

    Args:
        max_gap: How far a new step may lie past the one before. The default is 100 usual distances.
    """
    if not dry_run and getattr(cube, "read_only", False):
        raise ValueError(f"this {type(cube).__name__} was opened read-only: open it with mode='r+', or pass its path")
    listed = [inputs] if is_store(inputs) else inputs
    sources = [locate(store) for store in cast(Iterable[Store], listed)]
    options = {"array": array_names(array), "dry_run": dry_run, "max_mem": size_text(max_mem), **selection(sel, isel)}
    asked = call("append", shared, output=locate(cube), inputs=sources, max_gap=interval_text(max_gap), **options)
    return AppendReport(run(asked))


def _locate_output(output: Store, inputs: Sequence[Place], client: "Client | None" = None) -> Place:
    place = locate(output, absolute=client is not None)
    if client is not None and not isinstance(place, str):
        store = place[0].store
        if not copies_write_to_one_place(store):
            raise ValueError(
                f"client= cannot write to this {type(store).__name__}, since each worker would write to its own copy"
            )
    keep_apart(inputs, place)
    return place


def _conversion(operation: str, given: Mapping[str, Any], output: Place, **operands: object) -> dict[str, Any]:
    names = Output.__optional_keys__ - Joining.__optional_keys__
    own = {name: given.get(name) for name in names}
    is_icechunk = not isinstance(output, str) and output[0].is_icechunk
    if is_icechunk and own["zarr_format"] is None:
        own["zarr_format"] = 3
    own |= {name: spec_text(own[name]) for name in ("chunks", "shards")}
    own |= {name: size_text(own[name]) for name in ("chunk_size", "max_mem")}
    own |= {name: number_text(own[name]) for name in ("fill_value", "zarr_format")}
    shared = {name: value for name, value in given.items() if name not in names}
    return call(operation, shared, output=output, **own, **operands)


@spelled_out
def consolidate(
    fragments: Iterable[Fragment],
    output: Store,
    *,
    shape: Lengths | None = None,
    chunks: Spec | None = None,
    empty: Rule = "auto",
    max_mem: float | str | None = None,
    overwrite: bool = False,
    output_endpoint: str | None = None,
    output_profile: str | None = None,
    **shared: Unpack[Shared],
) -> ConsolidateReport:
    """Merges arrays into one, oldest first. This is not `zarr.consolidate_metadata`.

    `max_mem`, `overwrite`, `output_endpoint` and `output_profile` are as in `rechunk`.

    Args:
        fragments: A pair (array, offset) or a text "PATH@i,j" is a dense write: all its cells overwrite.
            An array alone is a sparse copy: only its valid cells do.
        shape: The shape of the output. The default is that of the sparse copies, or the least that fits.
        chunks: Its chunks, given as in `rechunk`. The default is the first fragment's.
        empty: What counts as unwritten in a sparse copy, given as in `scan`.
    """
    if isinstance(fragments, str):
        raise TypeError("fragments is a list of arrays, not one text")
    located = [locate_fragment(fragment) for fragment in fragments]
    sources = [fragment if isinstance(fragment, str) else fragment[0] for fragment in located]
    options = {
        "fragments": located,
        "output": _locate_output(output, sources),
        "shape": spec_text(shape),
        "chunks": spec_text(chunks),
        "empty": number_text(empty),
        "max_mem": size_text(max_mem),
        "output_endpoint": output_endpoint,
        "output_profile": output_profile,
        "overwrite": overwrite,
    }
    return ConsolidateReport(run(call("consolidate", shared, **options)))


@spelled_out
def export(
    store: Store,
    output: PathOrUrl,
    *,
    array: str | None = None,
    chunks: Lengths | None = None,
    blocks: Lengths | None = None,
    overwrite: bool = False,
    **shared: Unpack[Shared],
) -> ExportReport:
    """Writes one array as a Blosc2 .b2nd file of padded blocks.

    Args:
        array: Its path, where `store` is a group or a file.
        chunks: The shape of its chunks. The default is the source's.
        blocks: The shape of their blocks. The default fits a processor's cache.
        overwrite: Replace a .b2nd file at the output, once the new one is complete.
    """
    if array is not None and not isinstance(array, str):
        raise TypeError(f"array= is the path of one array within the store, not a {type(array).__name__}")
    source = locate(store)
    options = {
        "store": source,
        "output": _locate_output(output, [source]),
        "array": array,
        "chunks": spec_text(chunks),
        "blocks": spec_text(blocks),
        "overwrite": overwrite,
    }
    return ExportReport(run(call("export", shared, **options)))
