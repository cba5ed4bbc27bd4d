"""The JSON of a command as objects with attributes."""

import base64
import html
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar, overload

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import ChunkKind

if TYPE_CHECKING:
    import xarray

_T = TypeVar("_T", bound="Record")

# Elsewhere, "NaN" is somebody's name for an array or a dimension.
_CELL_FIELDS = ("min", "max", "first", "last")


class Record:
    """One JSON object. Its fields are plain attributes, so that they complete in a shell."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        vars(self).update({name: _attribute(name, value) for name, value in fields.items()})

    def to_dict(self) -> dict[str, Any]:
        """A new dictionary, in exactly the form that the command prints with --json."""
        fields: dict[str, Any] = json.loads(json.dumps(self._fields))
        return fields

    def __repr__(self) -> str:
        fields = (f"{name}={'...' if name == 'listed' else repr(getattr(self, name))}" for name in self._fields)
        return f"{type(self).__name__}({', '.join(fields)})"

    if TYPE_CHECKING:
        # The fields depend on the command and its options, and later versions may add more.
        def __getattr__(self, name: str) -> Any: ...


class Arrays(tuple[_T, ...]):
    """A tuple that also takes the path of an array."""

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> _T: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[_T, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> _T | tuple[_T, ...]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for array in self:
            if array.path == key.strip("/"):
                return array
        raise KeyError(f"there is no array {key!r}; the arrays are {[array.path for array in self]}")

    def __contains__(self, key: object) -> bool:
        return (
            any(array.path == key.strip("/") for array in self) if isinstance(key, str) else super().__contains__(key)
        )


def _attribute(name: str, value: Any) -> Any:
    if name == "arrays":
        return Arrays(map(Record, value))
    if name == "missing":
        return tuple(map(_cell, value))
    if name == "profile":
        return value
    if name in _CELL_FIELDS:
        return _cell(value)
    if isinstance(value, dict):
        return Record(value)
    return tuple(_attribute("", item) for item in value) if isinstance(value, list) else value


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        return complex(*map(float, value))
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value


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


class Report(Record):
    """What an operation did. Each field of the command's JSON is an attribute, with tuples for its lists."""

    def __init__(self, native: _native.Report) -> None:
        super().__init__(json.loads(native.json()))
        self._text = native.text().rstrip("\n")

    def __repr__(self) -> str:
        return self._text


class Profile(Record):
    """What a scan found along one dimension. `valid`, `min` and `max` are there after stats=, with cells as stored."""

    dimension: str
    axis: int
    gaps: tuple[tuple[int, int], ...]
    jumps: tuple[int, ...]

    def __init__(self, fields: Mapping[str, Any], occupancy: _Occupancy, position: int) -> None:
        extremes = {name: tuple(map(_cell, fields[name])) for name in ("min", "max") if name in fields}
        super().__init__({name: value for name, value in fields.items() if name not in extremes})
        vars(self).update(extremes)
        self._fields, self._occupancy, self._position = fields, occupancy, position

    def to_xarray(self) -> "xarray.Dataset":
        """`has_data`, and after stats= `valid`, `min` and `max` in physical units, along the decoded coordinate."""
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
            columns["min"], columns["max"] = extremes[::2], extremes[1::2]
        steps = np.arange(first, stop) if details["values"] is None else _numbers(details["values"])
        attributes = {name: details[name] for name in ("units", "calendar") if details[name] is not None}
        variables = {name: (self.dimension, column) for name, column in columns.items()}
        return xr.decode_cf(xr.Dataset(variables, {self.dimension: (self.dimension, steps, attributes)}))


def _numbers(values: list[Any]) -> NDArray[Any]:
    return np.array([np.nan if value in (None, "NaT") else _cell(value) for value in values])


class ArrayReport(Record):
    """What a scan found in one array.

    `listed` is there only after list=, `profile` after by=, `domain` after domain= or stats=,
    and `valid`, `min` and `max` after stats=.
    """

    path: str
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    chunks: int
    stored: int
    empty: int
    prunable: int
    prunable_bytes: int
    listed: tuple[tuple[int, ...], ...]
    domain: tuple[tuple[int, int], ...] | None
    valid: int
    profile: Profile

    def __init__(self, fields: Mapping[str, Any], occupancy: _Occupancy, position: int) -> None:
        super().__init__({name: value for name, value in fields.items() if name != "profile"})
        self._fields, self._occupancy, self._position = fields, occupancy, position
        if "profile" in fields:
            self.profile = Profile(fields["profile"], occupancy, position)

    def occupancy(self) -> NDArray[np.bool_]:
        """The whole grid of chunks, true where one has data. Chunks outside a selection are false."""
        grid = np.zeros(self._occupancy.require().chunk_counts(self._position), bool)
        for index in self.indices("data"):
            grid[index] = True
        return grid

    def indices(self, kind: ChunkKind = "empty") -> Iterator[tuple[int, ...]]:
        """The indices of these chunks in C order. They are made one by one, so a grid of any size is fine."""
        return map(tuple, self._occupancy.require().indices(self._position, kind))


class ScanReport(Report):
    """What a scan found. A notebook shows it with its occupancy picture."""

    arrays: Arrays[ArrayReport]

    def __init__(self, native: _native.Report) -> None:
        super().__init__(native)
        self._occupancy = _Occupancy(native)
        self.arrays = Arrays(
            ArrayReport(fields, self._occupancy, position) for position, fields in enumerate(self._fields["arrays"])
        )

    def map_png(self) -> bytes:
        """A PNG image of which chunks hold data, which are stored but empty, and which are absent."""
        return self._occupancy.require().map_png()

    def _repr_html_(self) -> str:
        table = f"<pre>{html.escape(repr(self))}</pre>"
        if self._occupancy.native is None:
            return table
        picture = base64.b64encode(self.map_png()).decode()
        return f'{table}<img alt="Which chunks hold data" src="data:image/png;base64,{picture}">'
