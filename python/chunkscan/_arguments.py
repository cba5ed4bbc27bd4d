"""Python values as command-line arguments, so that the one parser in Rust checks them."""

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, SupportsIndex, TypeAlias

import numpy as np

Backend: TypeAlias = Literal["auto", "cpu", "gpu"]
ChunkKind: TypeAlias = Literal["empty", "data", "prunable"]
Number: TypeAlias = complex | np.generic
Rule: TypeAlias = Literal["auto", "cf", "nan", "fill"] | Number
Lengths: TypeAlias = Sequence[int] | int | str
Spec: TypeAlias = Lengths | Mapping[str, int]


def command_line(command: str, operands: Iterable[str], options: Mapping[str, object]) -> list[str]:
    """An option is left out if None or False, a flag if True, and repeated if a list."""
    arguments = [command]
    for name, given in options.items():
        option = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list) else [given]:
            if isinstance(value, bool | np.bool_):
                arguments += [option] if value else []
            elif value is not None:
                arguments.append(f"{option}={value}")
    # Both the "=" and the "--" keep a value that starts with a dash from being read as an option.
    return [*arguments, "--", *operands]


def array_names(array: str | Iterable[str] | None) -> list[str]:
    if array is None:
        return []
    names = [array] if isinstance(array, str) else [str(name) for name in array]
    if not names:
        # No --array at all would select everything, which is the opposite of what was asked.
        raise ValueError("array= names no array; leave it out to take them all")
    return names


def spec_text(spec: Spec | None) -> str | None:
    if spec is None or isinstance(spec, str):
        return spec
    if isinstance(spec, Mapping):
        return ",".join(f"{name}={operator.index(edge)}" for name, edge in spec.items())
    edges: Iterable[SupportsIndex] = spec if isinstance(spec, Iterable) else [spec]
    return ",".join(str(operator.index(edge)) for edge in edges)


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
