"""The report of each operation and its parts, named as in Rust. docs/reports.md says what each field means."""

import base64
import html
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import ChunkKind
from ._records import Arrays, Record, Report, cell

if TYPE_CHECKING:
    import xarray

Shape: TypeAlias = tuple[int, ...]
# A half-open (start, stop) for each axis.
Region: TypeAlias = tuple[tuple[int, int], ...]
Real: TypeAlias = int | float


# Shared by several operations


class Work(Record):
    """What a job cost."""

    bytes_read: int
    bytes_decoded: int
    bytes_written: int
    bytes_staged: int
    requests: int
    chunks_reduced_on_gpu: int
    chunks_decoded_on_gpu: int
    chunks_repacked_on_gpu: int


class Skipped(Record):
    """An array that was not treated as the others were, and why."""

    path: str
    reason: str


class Failure(Record):
    """An array that failed. `key` names the object at fault, if there is one."""

    path: str
    reason: str
    kind: str
    key: str | None


class _Run(Report):
    """Of an operation that works on cells."""

    backend: Literal["cpu", "gpu"]
    adapter: str | None
    backend_reason: str | None
    warnings: tuple[str, ...]
    work: Work


class _PerArray(Report):
    """Of an operation that goes on when an array fails."""

    skipped: tuple[Skipped, ...]
    errors: tuple[Failure, ...]


# scan


class _Occupancy:
    """What a scan knows of each chunk. That is native memory, which stays behind when a report is pickled."""

    def __init__(self, native: _native.Report | None = None) -> None:
        self.native = native

    def __reduce__(self) -> tuple[type["_Occupancy"], tuple[()]]:
        return _Occupancy, ()

    def __deepcopy__(self, memo: object) -> "_Occupancy":
        return self

    def require(self) -> _native.Report:
        if self.native is None:
            raise ValueError("a pickled report does not know each chunk: scan with list=, map= or csv= to keep that")
        return self.native


class CoordinateRange(Record):
    """The coordinate at both ends of a domain, along one axis."""

    dimension: str
    first: Real | Literal["NaT"]
    last: Real | Literal["NaT"]
    units: str | None
    calendar: str | None


class Profile(Record):
    """What a scan found along one dimension. `valid`, `min` and `max` are there after stats=, with cells as stored.

    `mean` and `std` are there after mean=, and `quantiles` after quantiles=, in physical units.
    """

    dimension: str
    axis: int
    gaps: tuple[tuple[int, int], ...]
    jumps: tuple[int, ...]
    disorder: tuple[int, ...]
    valid: tuple[int, ...]
    min: tuple[Real | None, ...]
    max: tuple[Real | None, ...]
    mean: tuple[float | None, ...]
    std: tuple[float | None, ...]
    quantiles: tuple[tuple[float, ...] | None, ...]

    def __init__(self, fields: Mapping[str, Any], occupancy: _Occupancy, position: int) -> None:
        self._occupancy = occupancy
        self._position = position
        super().__init__(fields)

    def _attribute(self, name: str, value: Any) -> Any:
        if name in ("min", "max"):
            return tuple(map(cell, value))
        return super()._attribute(name, value)

    def to_xarray(self) -> "xarray.Dataset":
        """`has_data` and each step's statistics in physical units, along the decoded coordinate."""
        import xarray as xr

        details = json.loads(self._occupancy.require().profile_json(self._position))
        first, stop = details["steps"]
        has_data = np.ones(stop - first, bool)
        for start, end in self.gaps:
            has_data[start - first : end - first] = False
        columns: dict[str, NDArray[Any]] = {"has_data": has_data}
        if "valid" in self._fields:
            columns["valid"] = np.array(self.valid, np.int64)
            extremes = _numbers([value for both in details["extremes"] for value in both or (None, None)])
            columns["min"] = extremes[::2]
            columns["max"] = extremes[1::2]
        if "mean" in self._fields:
            columns["mean"] = np.array(self.mean, np.float64)
            columns["std"] = np.array(self.std, np.float64)
        steps = np.arange(first, stop) if details["values"] is None else _numbers(details["values"])
        attributes = {name: details[name] for name in ("units", "calendar") if details[name] is not None}
        variables = {name: (self.dimension, column) for name, column in columns.items()}
        return xr.decode_cf(xr.Dataset(variables, {self.dimension: (self.dimension, steps, attributes)}))


def _numbers(values: list[Any]) -> NDArray[Any]:
    return np.array([np.nan if value in (None, "NaT") else cell(value) for value in values])


class Histogram(Record):
    """The finite valid cells in equal bins, and how many lie outside them."""

    edges: tuple[float, ...]
    counts: tuple[int, ...]
    below: int
    above: int


class Quantiles(Record):
    """A value for each level, as `numpy.quantile` gives it."""

    levels: tuple[float, ...]
    values: tuple[float, ...]


class ArrayReport(Record):
    """What a scan found in one array.

    `region` is there only after a selection, `listed` after list=, `profile` after by=, `domain` and
    `domain_coordinates` after domain= or stats=, and `valid`, `min` and `max` after stats=.
    A packed array then also has `unpacked_min` and `unpacked_max`. `mean`, `std` and `infinite` are there after mean=,
    and `histogram` and `quantiles` after the keywords of their names.
    """

    path: str
    shape: Shape
    data_type: str
    codec: str
    dimension_names: tuple[str | None, ...] | None
    chunk_shape: Shape
    shard_shape: Shape | None
    missing: tuple[Real | complex | Literal["NaT"], ...]
    background: Real | complex | None
    chunks: int
    stored: int
    empty: int
    prunable: int
    objects: int
    prunable_objects: int
    stored_bytes: int
    prunable_bytes: int
    region: Region
    listed: tuple[tuple[int, ...], ...]
    domain: Region | None
    domain_coordinates: tuple[CoordinateRange, ...]
    valid: int
    min: Real | None
    max: Real | None
    unpacked_min: Real | None
    unpacked_max: Real | None
    mean: float | None
    std: float | None
    infinite: int
    histogram: Histogram | None
    quantiles: Quantiles | None
    profile: Profile

    def __init__(self, fields: Mapping[str, Any], occupancy: _Occupancy, position: int) -> None:
        self._occupancy = occupancy
        self._position = position
        super().__init__(fields)

    def _attribute(self, name: str, value: Any) -> Any:
        if name == "profile":
            return Profile(value, self._occupancy, self._position)
        return super()._attribute(name, value)

    def occupancy(self) -> NDArray[np.bool_]:
        """The whole grid of chunks, true where one has data. Chunks outside a selection are false."""
        grid = np.zeros(self._occupancy.require().chunk_counts(self._position), bool)
        for index in self.indices("data"):
            grid[index] = True
        return grid

    def indices(self, kind: ChunkKind = "empty") -> Iterator[tuple[int, ...]]:
        """The indices of these chunks in C order. They are made one by one, so a grid of any size is fine."""
        return map(tuple, self._occupancy.require().indices(self._position, kind))


class ScanReport(_Run, _PerArray):
    """What a scan found. A notebook shows it with its occupancy picture."""

    arrays: Arrays[ArrayReport]

    def __init__(self, native: _native.Report) -> None:
        self._occupancy = _Occupancy(native)
        super().__init__(native)

    def _attribute(self, name: str, value: Any) -> Any:
        if name == "arrays":
            return Arrays(ArrayReport(fields, self._occupancy, position) for position, fields in enumerate(value))
        return super()._attribute(name, value)

    def map_png(self) -> bytes:
        """A PNG image of which chunks hold data, which are stored but empty, and which are absent."""
        return self._occupancy.require().map_png()

    def _repr_html_(self) -> str:
        table = f"<pre>{html.escape(repr(self))}</pre>"
        if self._occupancy.native is None:
            return table
        picture = base64.b64encode(self.map_png()).decode()
        return f'{table}<img alt="Which chunks hold data" src="data:image/png;base64,{picture}">'


# verify


class DamagedChunk(Record):
    """A chunk that could not be read or decoded. `index` is None for a whole shard."""

    key: str
    index: tuple[int, ...] | None
    reason: str


class ArrayVerified(Record):
    """What `verify` found in one array."""

    path: str
    checked: int
    has_checksum: bool
    damaged: tuple[DamagedChunk, ...]


class Breach(Record):
    """Steps of an array that break a rule. `steps` is a half-open run of indices, or None without by=."""

    path: str
    rule: Literal["gap", "jump", "disorder", "min_valid", "range", "stale", "constant", "copy"]
    steps: tuple[int, int] | None
    reason: str


class VerifyReport(_Run, _PerArray):
    """What `verify` found. `is_sound` is the verdict."""

    arrays: Arrays[ArrayVerified]
    breaches: tuple[Breach, ...]

    @property
    def is_sound(self) -> bool:
        """Whether no chunk is damaged, no rule is breached and no array failed."""
        return not (self.errors or self.breaches or any(array.damaged for array in self.arrays))

    def __bool__(self) -> bool:
        raise TypeError("a report of verify is neither true nor false; ask for its is_sound")


# diff


class ArrayDiff(Record):
    """How many cells of one array differ, and the box around them."""

    path: str
    differing: int
    differing_region: Region | None
    differing_coordinates: tuple[CoordinateRange, ...]
    max_error: float | None
    rms_error: float | None
    missing_on_one_side: int | None


class DiffReport(_Run, _PerArray):
    """What `diff` found. `same` is the verdict."""

    same: bool
    only_in_first: tuple[str, ...]
    only_in_second: tuple[str, ...]
    mismatched: tuple[Skipped, ...]
    arrays: Arrays[ArrayDiff]

    def __bool__(self) -> bool:
        raise TypeError("a report of diff is neither true nor false; ask for its same")


# fingerprint


class ArrayFingerprint(Record):
    """The fingerprint of one array, what its cells mean, and in a check what has `changed`."""

    path: str
    fingerprint: str
    dtype: str
    shape: Shape
    scale_factor: Any
    add_offset: Any
    units: Any
    calendar: Any
    axis: int | None
    first_step: int | None
    steps: tuple[str, ...] | None
    changed: bool | tuple[tuple[int, int], ...] | None


class FingerprintReport(_Run, _PerArray):
    """What `fingerprint` found. In a check, `same` is the verdict."""

    manifest_version: int
    chosen: tuple[str, ...]
    same: bool | None
    only_in_manifest: tuple[str, ...]
    only_in_store: tuple[str, ...]
    mismatched: tuple[Skipped, ...]
    arrays: Arrays[ArrayFingerprint]

    def __bool__(self) -> bool:
        raise TypeError("a report of fingerprint is neither true nor false; ask for its same")


# prune


class Kept(Record):
    """Empty chunks that a prune kept for one reason."""

    reason: Literal["other_fill", "null_fill", "other_nan", "changed", "linked", "no_gain", "partly_selected"]
    chunks: int
    advice: str


class ArrayPruned(Record):
    """What a prune did to one array."""

    path: str
    removed: int
    removed_bytes: int
    removed_objects: int
    rewritten_shards: int
    kept_empty: int
    kept: tuple[Kept, ...]


class PruneReport(_Run, _PerArray):
    """What a prune did, or in a dry run would do."""

    dry_run: bool
    arrays: Arrays[ArrayPruned]


# plan, rechunk, concat, consolidate and export


class Plan(Record):
    """The chunks and shards of an array."""

    shape: Shape
    chunk_shape: Shape
    shard_shape: Shape | None
    chunk_bytes: int
    chunks: int
    objects: int
    adjustments: tuple[str, ...]


class ShapePlanReport(Report, Plan):
    """The plan for a shape and a type."""


class Trial(Record):
    """What one compressor makes of one array, estimated from a sample."""

    compressor: str
    stored_bytes: int
    decode_gb_per_s: float | None


class ArrayPlan(Plan):
    """The plan for one array of a store."""

    path: str
    present_chunk_shape: Shape
    trials: tuple[Trial, ...]


class PlanReport(_PerArray):
    """The plans for a store."""

    arrays: Arrays[ArrayPlan]
    warnings: tuple[str, ...]


class ArrayWritten(Plan):
    """An array that was written. `stored` counts its chunks."""

    path: str
    stored: int


class RechunkReport(_Run):
    """What `rechunk`, `concat` or `pyramid` wrote. The arrays in `copied` were copied as they are."""

    arrays: Arrays[ArrayWritten]
    copied: tuple[Skipped, ...]
    dry_run: bool


class ReduceReport(RechunkReport):
    """What `reduce` wrote. If that is a picture, a notebook shows it."""

    def __init__(self, native: _native.Report) -> None:
        super().__init__(native)
        self._picture: bytes | None = None

    def _repr_png_(self) -> bytes | None:
        return self._picture


class AppendReport(_Run):
    """What `append` did, in steps of `dimension`."""

    dimension: str
    appended: int
    kept: int
    filled: int
    replaced: int
    length: int
    dry_run: bool


class ConsolidateReport(_Run, ArrayWritten):
    """What `consolidate` wrote."""

    non_empty_domain: Region | None


class ExportReport(_Run):
    """What `export` wrote."""

    shape: Shape
    chunk_shape: Shape
    block_shape: Shape
    chunks: int
    stored: int
    file_bytes: int
