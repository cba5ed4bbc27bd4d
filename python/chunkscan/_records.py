"""The JSON of a command as objects with attributes. The kinds of them are in `_reports.py`."""

import functools
import json
from collections.abc import Mapping
from typing import Any, Protocol, SupportsIndex, TypeVar, get_args, get_type_hints, overload

from . import _native

# Elsewhere, "NaN" is somebody's name for an array or a dimension.
_CELL_FIELDS = ("min", "max", "unpacked_min", "unpacked_max", "first", "last", "background", "max_error", "rms_error")


class Record:
    """One JSON object. Its fields are plain attributes, so that they complete in a shell.

    A subclass annotates its fields. Where an annotation names another record, that field's objects are of that class.
    """

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self._fields = fields
        for name, value in fields.items():
            setattr(self, name, self._attribute(name, value))

    def _attribute(self, name: str, value: Any) -> Any:
        if name in _CELL_FIELDS:
            return cell(value)
        if name == "missing":
            return tuple(map(cell, value))
        owner: type = type(self)
        attribute = _frozen(value, _record_classes(owner).get(name, Record))
        return Arrays(attribute) if name == "arrays" else attribute

    def to_dict(self) -> dict[str, Any]:
        """A new dictionary, in exactly the form that the command prints with --json."""
        fields: dict[str, Any] = json.loads(json.dumps(self._fields))
        return fields

    def __repr__(self) -> str:
        fields = (f"{name}={'...' if name == 'listed' else repr(getattr(self, name))}" for name in self._fields)
        return f"{type(self).__name__}({', '.join(fields)})"


class Report(Record):
    """What an operation did. Each field of the command's JSON is an attribute, with tuples for its lists."""

    def __init__(self, native: _native.Report) -> None:
        super().__init__(json.loads(native.json()))
        self._text = native.text().rstrip("\n")

    def __repr__(self) -> str:
        return self._text


class _HasPath(Protocol):
    path: str


_Array = TypeVar("_Array", bound=_HasPath)


class Arrays(tuple[_Array, ...]):
    """A tuple that also takes the path of an array."""

    @overload
    def __getitem__(self, key: SupportsIndex | str) -> _Array: ...
    @overload
    def __getitem__(self, key: slice) -> tuple[_Array, ...]: ...
    def __getitem__(self, key: SupportsIndex | str | slice) -> _Array | tuple[_Array, ...]:
        if not isinstance(key, str):
            return super().__getitem__(key)
        for array in self:
            if array.path == key.strip("/"):
                return array
        raise KeyError(f"there is no array {key!r}; the arrays are {[array.path for array in self]}")

    def __contains__(self, key: object) -> bool:
        if not isinstance(key, str):
            return super().__contains__(key)
        return any(array.path == key.strip("/") for array in self)


@functools.cache
def _record_classes(owner: type) -> dict[str, type[Record]]:
    """For each field that is annotated as a record or as several, their class."""
    classes = {}
    for name, annotation in get_type_hints(owner).items():
        for part in (annotation, *get_args(annotation)):
            if isinstance(part, type) and issubclass(part, Record):
                classes[name] = part
    return classes


def _frozen(value: Any, record_class: type[Record]) -> Any:
    """With tuples for lists, and records for objects."""
    if isinstance(value, dict):
        return record_class(value)
    if isinstance(value, list):
        return tuple(_frozen(item, record_class) for item in value)
    return value


def cell(value: Any) -> Any:
    """The number that JSON gives as a text or as a pair, where it has no other way."""
    if isinstance(value, list):
        return complex(*map(float, value))
    return float(value) if value in ("NaN", "Infinity", "-Infinity") else value
