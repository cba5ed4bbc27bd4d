"""The operations that change nothing. Their keywords are the options of the commands of the same names."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np
from numpy.typing import NDArray

from . import _memory, _native
from ._arguments import (
    ChunkKind,
    Interval,
    Number,
    Picks,
    Ranges,
    Rule,
    array_names,
    interval_text,
    levels,
    number_text,
    range_texts,
    selection,
    size_text,
)
from ._calls import (
    JOIN_NAMES,
    Joining,
    OnErrors,
    Remote,
    call,
    check_errors,
    checked,
    run,
    spelled_out,
    warn,
    with_scanner,
)
from ._places import PathOrUrl, Stores, as_list, is_store, keep_apart, locate, locate_each
from ._reports import DiffReport, FingerprintReport, ScanReport, VerifyReport
from ._stores import LazyArray

if TYPE_CHECKING:
    from distributed import Client


@spelled_out
def scan(
    store: Stores | Any,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    by: str | int | None = None,
    empty: Rule = "auto",
    domain: bool = False,
    stats: bool = False,
    mean: bool = False,
    histogram: int | str | None = None,
    quantiles: float | Iterable[float] | None = None,
    list: ChunkKind | None = None,
    map: PathOrUrl | None = None,
    csv: PathOrUrl | None = None,
    no_shortcuts: bool = False,
    chunks: _memory.Grid | None = None,
    fill_value: Number | None = None,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    **shared: Unpack[Joining],
) -> ScanReport:
    """Reports which chunks are empty, where the data is, and which steps are missing.

    Args:
        store: A Zarr group or array, or a netCDF, HDF5 or zip file, as a path, a URL, or zarr-python's node or store.
            Or many of those, as a pattern or a list, which are joined as by `concat` with `merge`.
            Or an array: NumPy's and DLPack's are read in place, and h5py's and Dask's one chunk at a time.
        array: Only these arrays or groups of the store.
        sel: Only these coordinate values, both ends included: {"time": "2020-02", "lat": slice(50, 55)}.
        isel: Only these indices: {"time": slice(10, 20), "lat": 5}. A number as the key is that axis.
        by: Give each array that has this dimension a `profile` along it.
        empty: What is missing besides NaN: "auto" (CF attributes and the fill value), "cf" (what xarray masks),
            "nan" (nothing), "fill", or a number.
        domain: Also find the smallest box that holds every valid cell.
        stats: Also count the valid cells and find their minimum and maximum. Implies `domain`.
        mean: Also find the exact `mean` and `std` of the finite cells, with `by` for each step too. Implies `stats`.
        histogram: Also count them in so many equal bins, or as in "50:270..310" between two ends.
        quantiles: Also find these exact quantiles, each from 0 to 1.
        list: Put the indices of these chunks in the report. `ArrayReport.indices` gives any kind without it.
        map: Draw which chunks hold data to this PNG file.
        csv: Write one row for each step of `by` to this file.
        no_shortcuts: Decode every stored chunk in full and send it through the backend.
        chunks: For an array: an edge for all axes or for each (-1 is the whole axis), or Dask's tuples of edges.
        fill_value: For an array: what stands for a store's fill value.
        errors: If some arrays fail, "raise" the first error, or "report" them all in `errors` beside the others.
        client: Spread the work over this Dask cluster.
        shared: `backend`, `adapter`, `threads`, `anonymous`, `endpoint`, `concurrency` and `storage_options`.
            As in `concat`: `dim`, `overlap`, `step`, `unpack`, `from_name`, `take_first`, `drop` and `missing`.
    """
    switches = {"domain": domain, "stats": stats, "list": list, "no_shortcuts": no_shortcuts}
    statistics = {"mean": mean, "histogram": _text(histogram), "quantiles": levels(quantiles)}
    asked = call("scan", shared, by=_text(by), **switches, **statistics, **selection(sel, isel))
    is_lazy = LazyArray.takes(store)
    if is_lazy or (not is_store(store) and _memory.is_array(store)):
        remote = {name: shared.get(name) or None for name in sorted(Remote.__optional_keys__)}
        joining = {name: shared.get(name) for name in JOIN_NAMES}
        _refuse("a NumPy array or its like", array=array, client=client, csv=csv, **remote, **joining)
        if map is not None:
            raise TypeError("map= does not apply to a NumPy array: the report's map_png() gives the picture")
        check_errors(errors)
        if is_lazy:
            lazy = LazyArray(store, chunks, fill_value)
            return ScanReport(run(asked | {"store": (lazy, ""), "empty": number_text(empty, lazy.array.dtype)}))
        if chunks is None:
            raise TypeError("a NumPy array needs chunks=, such as chunks=(1, 256, 256), or -1 for a single chunk")
        using, cells = with_scanner(asked)["scanner"], _memory.as_numpy(store)
        return ScanReport(checked(_memory.scan_cells(using, cells, chunks, empty, fill_value, **asked)))
    place = locate_each(store, absolute=client is not None)
    _refuse("a store, which has its own", chunks=chunks, fill_value=fill_value)
    files = {name: locate(path) for name, path in {"map": map, "csv": csv}.items() if path is not None}
    for file in files.values():
        keep_apart(as_list(place), file)
    asked |= {"store": place, "array": array_names(array), "empty": number_text(empty), **files}
    return ScanReport(run(asked, client, errors))


@spelled_out
def verify(
    store: Stores,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    by: str | int | None = None,
    min_valid: float | str | None = None,
    range: Ranges | None = None,
    fresh: Interval | None = None,
    varying: bool = False,
    empty: Rule = "auto",
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    **shared: Unpack[Joining],
) -> VerifyReport:
    """Decodes every stored chunk, and holds each step to some rules.

    What it finds raises nothing: each of the report's `arrays` lists its `damaged` chunks, and `breaches` the rest.

    Args:
        by: A dimension along which a gap, a jump and disorder are breaches. All rules but `range` need it.
        min_valid: The share of the median step's valid cells that a step with data must have: 0.9 or "90%".
        range: Where valid cells must lie: "260..310", a list of texts such as "sst=260..310", or {"sst": (260, 310)}.
        fresh: How old the last step with data may be: "2d", or a timedelta.
        varying: Whether a constant step is a breach, and a copy of the one before. The others are as in `scan`.
    """
    place = locate_each(store, absolute=client is not None)
    rules = {
        "by": _text(by),
        "min_valid": number_text(min_valid),
        "range": range_texts(range),
        "fresh": interval_text(fresh),
        "varying": varying,
        "empty": number_text(empty),
    }
    asked = call("verify", shared, store=place, array=array_names(array), **rules, **selection(sel, isel))
    return VerifyReport(run(asked, client, errors))


@spelled_out
def diff(
    first: Stores,
    second: Stores,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    any_nan: bool = False,
    atol: float | None = None,
    rtol: float | None = None,
    max_mem: float | str | None = None,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    **shared: Unpack[Joining],
) -> DiffReport:
    """Compares cells by their bits, whatever the formats, chunks and codecs. The report's `same` is the verdict.

    Args:
        any_nan: Let any NaN match any other.
        atol: Compare physical values instead, whatever their types and packing. Times get no tolerance.
        rtol: Likewise. A cell then differs if it is missing on one side only, or if |a - b| > atol + rtol * |b|.
        max_mem: As in `rechunk`. The other keywords are as in `scan`.
    """
    sides = {"first": first, "second": second}
    places = {name: locate_each(side, absolute=client is not None) for name, side in sides.items()}
    options = {"array": array_names(array), "any_nan": any_nan, "max_mem": size_text(max_mem), **selection(sel, isel)}
    return DiffReport(run(call("diff", shared, **places, **options, atol=atol, rtol=rtol), client, errors))


@spelled_out
def fingerprint(
    store: Stores,
    *,
    array: str | Iterable[str] | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    by: str | int | None = None,
    check: FingerprintReport | Mapping[str, Any] | PathOrUrl | None = None,
    errors: OnErrors = "raise",
    client: "Client | None" = None,
    **shared: Unpack[Joining],
) -> FingerprintReport:
    """Gives each array a fingerprint of its type, shape and cells, whatever its format, chunks and codecs.

    The report's `to_dict()`, saved as JSON, is a manifest.

    Args:
        by: Also give each step along this dimension a fingerprint, so that a check can name those that changed.
        check: An earlier report, its dictionary, or the path of a manifest. The new report's `same` is the verdict.
            The other keywords are as in `scan`.
    """
    place = locate_each(store, absolute=client is not None)
    options = {"array": array_names(array), "by": _text(by), "check": _manifest(check), **selection(sel, isel)}
    return FingerprintReport(run(call("fingerprint", shared, store=place, **options), client, errors))


def _manifest(given: FingerprintReport | Mapping[str, Any] | PathOrUrl | None) -> bytes | None:
    """As JSON, since a worker may not have the file."""
    if isinstance(given, FingerprintReport):
        given = given.to_dict()
    if isinstance(given, Mapping):
        return json.dumps(dict(given)).encode()
    return None if given is None else Path(given).read_bytes()


@spelled_out
def read(
    store: Stores,
    *,
    array: str | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    **shared: Unpack[Joining],
) -> NDArray[Any]:
    """The cells of one array as they are stored, unless `unpack` is given. An axis with one index stays.

    Args:
        array: Its path, where `store` is a group or a file. The other keywords are as in `scan`.
    """
    asked = call("read", shared, store=locate_each(store), array=array, **selection(sel, isel))
    words, shape, name, warnings = _native.read(with_scanner(asked))
    warn(warnings)
    if name == "bfloat16":
        import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
    return np.ndarray(shape, np.dtype(name), words)


def _text(value: int | str | None) -> str | None:
    return None if value is None else str(value)


def _refuse(subject: str, **options: object) -> None:
    for name, value in options.items():
        if value is not None:
            raise TypeError(f"{name}= does not apply to {subject}")
