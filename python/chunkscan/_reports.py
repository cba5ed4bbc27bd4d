"""The JSON of a command as objects with attributes."""

import base64
import html
import json
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from . import _native
from ._arguments import ChunkKind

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


def _attribute(name: str, value: Any) -> Any:
    if name == "missing":
        return tuple(map(_cell, value))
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
            raise ValueError("a pickled report does not know each chunk: scan with list= or map= to keep that")
        return self.native


class Report(Record):
    """What an operation did. Each field of the command's JSON is an attribute, with tuples for its lists."""

    def __init__(self, native: _native.Report) -> None:
        super().__init__(json.loads(native.json()))
        self._text = native.text().rstrip("\n")

    def __repr__(self) -> str:
        return self._text


class ArrayReport(Record):
    """What a scan found in one array.

    `listed` is there only after list=, `domain` after domain= or stats=, and `valid`, `min` and `max` after stats=.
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

    def __init__(self, fields: Mapping[str, Any], occupancy: _Occupancy, position: int) -> None:
        super().__init__(fields)
        self._occupancy, self._position = occupancy, position

    def indices(self, kind: ChunkKind = "empty") -> Iterator[tuple[int, ...]]:
        """The indices of these chunks in C order. They are made one by one, so a grid of any size is fine."""
        return map(tuple, self._occupancy.require().indices(self._position, kind))


class ScanReport(Report):
    """What a scan found. A notebook shows it with its occupancy picture."""

    arrays: tuple[ArrayReport, ...]

    def __init__(self, native: _native.Report) -> None:
        super().__init__(native)
        self._occupancy = _Occupancy(native)
        self.arrays = tuple(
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
