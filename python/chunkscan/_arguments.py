"""Python values in the forms that the library's own types parse."""

import datetime
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np

Backend: TypeAlias = Literal["auto", "cpu", "gpu"]
ChunkKind: TypeAlias = Literal["empty", "data", "prunable", "absent", "stored"]
Number: TypeAlias = complex | np.generic
Rule: TypeAlias = Literal["auto", "cf", "nan", "fill"] | Number
Lengths: TypeAlias = Sequence[int] | int | str
Spec: TypeAlias = Sequence[int | str] | int | str | Mapping[str, int | str]
Picks: TypeAlias = Mapping[Any, Any] | str
Over: TypeAlias = str | int | Iterable[str | int] | Mapping[Any, str | int | None]

Interval: TypeAlias = str | datetime.timedelta | np.timedelta64
Ends: TypeAlias = tuple[float | None, float | None]
Ranges: TypeAlias = str | Ends | Mapping[str, str | Ends] | Iterable[str]

_TIME_OF_DAY = re.compile(r"(?P<seconds>T\d\d:\d\d:\d\d)(?:\.(?P<decimals>\d+))?")


def selection(sel: Picks | None, isel: Picks | None) -> dict[str, object]:
    """Each as its text, or as (dimension, first, last) for values and (dimension, start, stop) for indices."""

    def ends(name: object, pick: Any) -> tuple[Any, Any] | None:
        if not isinstance(pick, slice | range):
            return None
        if pick.step not in (None, 1):
            raise ValueError(f"the selection of {name} has the step {pick.step}, but only whole ranges are possible")
        return pick.start, pick.stop

    def values(name: object, pick: Any) -> tuple[str, str | None, str | None]:
        low, high = ends(name, pick) or (pick, pick)
        return str(name), _coordinate_text(low), _coordinate_text(high)

    def indices(name: object, pick: Any) -> tuple[str, int | None, int | None]:
        start, stop = ends(name, pick) or (pick, operator.index(pick) + 1 or None)
        return (
            str(name),
            None if start is None else operator.index(start),
            None if stop is None else operator.index(stop),
        )

    return {
        "sel": [values(*item) for item in sel.items()] if isinstance(sel, Mapping) else sel,
        "isel": [indices(*item) for item in isel.items()] if isinstance(isel, Mapping) else isel,
    }


def _coordinate_text(value: Any) -> str | None:
    if hasattr(value, "dims") or isinstance(value, np.ndarray):
        value = np.asarray(value)[()]
    if isinstance(value, list | tuple | np.ndarray):
        raise TypeError(f"a selection is one value or a slice, not {value!r}")
    if hasattr(value, "isoformat"):
        return _as_instant(value.isoformat())
    if isinstance(value, np.datetime64):
        return _as_instant(str(value))
    return number_text(value)


def _as_instant(date: str) -> str:
    """Writes a time that has seconds down to the nanosecond, since a text covers the whole period of its last digit."""
    time = _TIME_OF_DAY.search(date)
    if time is None:
        return date
    nanoseconds = (time["decimals"] or "").ljust(9, "0")[:9]
    return f"{date[: time.start()]}{time['seconds']}.{nanoseconds}{date[time.end() :]}"


def array_names(array: str | Iterable[str] | None) -> list[str]:
    if array is None:
        return []
    names = [array] if isinstance(array, str) else [str(name) for name in array]
    if not names:
        # No name at all would select everything, which is the opposite of what was asked.
        raise ValueError("array= names no array; leave it out to take them all")
    return names


def words(given: str | int | Iterable[str | int]) -> list[str]:
    """From a list, or from one text with commas."""
    return str(given).split(",") if isinstance(given, str) or not isinstance(given, Iterable) else list(map(str, given))


def over_text(over: Over) -> str:
    if isinstance(over, Mapping):
        return ",".join(str(name) if window is None else f"{name}={window}" for name, window in over.items())
    return ",".join(words(over))


def spec_text(spec: Spec | None) -> str | None:
    if spec is None or isinstance(spec, str):
        return spec
    if isinstance(spec, Mapping):
        return ",".join(f"{name}={_edge_text(edge)}" for name, edge in spec.items())
    return ",".join(map(_edge_text, spec if isinstance(spec, Iterable) else [spec]))


def _edge_text(edge: SupportsIndex | str) -> str:
    return edge if isinstance(edge, str) else str(operator.index(edge))


def interval_text(interval: Interval | None) -> str | None:
    if isinstance(interval, np.timedelta64):
        return f"{interval / np.timedelta64(1, 's')}s"
    return f"{interval.total_seconds()}s" if isinstance(interval, datetime.timedelta) else interval


def range_texts(ranges: Ranges | None) -> list[str]:
    """Each as the command takes it."""

    def text(ends: Any) -> str:
        return ends if isinstance(ends, str) else "..".join(number_text(end) or "" for end in ends)

    if ranges is None:
        return []
    if isinstance(ranges, Mapping):
        return [f"{path}={text(ends)}" for path, ends in ranges.items()]
    items: list[Any] = [ranges] if isinstance(ranges, str) else list(ranges)
    is_one_pair = bool(items) and not isinstance(items[0], str | tuple | list)
    return [text(items)] if is_one_pair else [text(item) for item in items]


def levels(quantiles: float | Iterable[float] | None) -> list[float]:
    return [] if quantiles is None else [float(level) for level in np.ravel(np.asarray(quantiles, float))]


def size_text(size: float | str | None) -> str | None:
    return size if size is None or isinstance(size, str) else str(int(size))


def number_text(value: Any, dtype: np.dtype[Any] | None = None) -> str | None:
    """The exact value, for cells of `dtype` where that is known. Text, such as a rule's name, stays as it is."""
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, np.datetime64 | np.timedelta64):
        return _time_text(value, dtype)
    if isinstance(value, int | np.integer | np.bool_):
        return str(int(value))
    if isinstance(value, complex | np.complexfloating):
        return f"{float(value.real)}{float(value.imag):+}j"
    # By way of float64, since the shortest text of a float32 is another number to a wider type.
    return str(float(value))


def _time_text(value: Any, dtype: np.dtype[Any] | None) -> str:
    if np.isnat(value):
        return "NaT"
    if dtype is None:
        raise TypeError(f"give {value!r} as an integer in the unit of the stored array")
    if dtype.kind != value.dtype.kind or (converted := value.astype(dtype.newbyteorder("="))) != value:
        raise ValueError(f"{dtype} cannot hold {value!r}")
    return str(converted.astype(np.int64))


def dtype_name(dtype: np.dtype[Any]) -> str | None:
    """What the native side calls this type, or None if it has no kernel for it."""
    if dtype.kind in "Mm":
        return dtype.str
    is_supported = dtype.name in ("bfloat16", "float16", "float32", "float64", "complex64", "complex128")
    return dtype.name if is_supported or dtype.kind in "biu" else None


def require_dtype_name(dtype: np.dtype[Any]) -> str:
    name = dtype_name(dtype)
    if name is None:
        raise TypeError(f"the data type {dtype} is not a supported numeric type")
    return name
