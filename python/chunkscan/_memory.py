"""NumPy arrays in the form that the native side borrows, and the scanners that work on them."""

import ctypes
import functools
import operator
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._arguments import Number, Rule, number_text, require_dtype_name

Grid: TypeAlias = int | Sequence[int | Sequence[int]]

_WORDS = {1: np.uint8, 2: np.uint16, 4: np.uint32, 8: np.uint64, 16: np.complex128}
_MOST_AXES = 32
MOST_THREADS = 1024


def checked_threads(threads: int | None) -> int:
    """Zero is one for each core."""
    threads = operator.index(threads or 0)
    if not 0 <= threads <= MOST_THREADS:
        raise ValueError(f"threads={threads} is not in 0..={MOST_THREADS}")
    return threads


def scanner(backend: str = "auto", adapter: int | str | None = None, threads: int | None = None) -> _native.Scanner:
    return _scanner_of_process(
        os.getpid(), backend, None if adapter is None else str(adapter), checked_threads(threads)
    )


@functools.cache
def _scanner_of_process(process: int, backend: str, adapter: str | None, threads: int) -> _native.Scanner:
    # A forked child has none of its parent's threads, so it can neither use the parent's scanner nor drop it.
    if threads:
        return _scanner_of_process(process, backend, adapter, 0).with_threads(threads)
    return _native.Scanner(backend, adapter)


def _skip_the_drivers_exit() -> None:
    """Mesa's exit handlers join threads that a forked child lacks, and can crash it. So it ends just before them."""
    if sys.platform == "linux" and _native.has_loaded_drivers():
        libc = ctypes.CDLL(None)
        if hasattr(libc, "on_exit"):
            # Handlers run from the last to the first, so C's buffers are flushed before the end.
            libc.on_exit(libc._exit, None)
            libc.__cxa_atexit(libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_skip_the_drivers_exit)


def is_array(array: object) -> bool:
    """Not xarray's, whose attributes and chunks would be lost on the way."""
    is_labelled = type(array).__module__.startswith("xarray")
    return not is_labelled and (hasattr(array, "__array__") or hasattr(array, "__dlpack__"))


def as_numpy(array: Any) -> NDArray[Any]:
    """In place where the array is in the host's memory."""
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack__"):
        cells: NDArray[Any] = np.asanyarray(array)
        return cells
    is_on_host = array.__dlpack_device__()[0] == 1
    return np.asarray(np.from_dlpack(array) if is_on_host else np.from_dlpack(array, device="cpu"))


def plain(array: NDArray[Any]) -> NDArray[Any]:
    """The same cells in native byte order, with NaN or NaT for those that are masked."""
    require_dtype_name(array.dtype)
    if array.ndim > _MOST_AXES:
        raise ValueError(f"{array.ndim} is past the limit of {_MOST_AXES} axes")
    cells = np.asarray(array)
    if not cells.dtype.isnative:
        cells = cells.astype(cells.dtype.newbyteorder("="))
    if isinstance(array, np.ma.MaskedArray) and np.ma.getmask(array).any():
        if cells.dtype.kind in "biu":
            raise TypeError(
                f"{cells.dtype} has no NaN to stand for the mask: pass array.filled(marker) with empty=marker"
            )
        missing = np.array("NaT" if cells.dtype.kind in "Mm" else np.nan, cells.dtype)
        cells = np.where(np.ma.getmask(array), missing, cells)
    return cells


def words(cells: NDArray[Any]) -> NDArray[Any]:
    """A view by the width of the cells, or a copy where Rust could not point at each of them."""
    view: NDArray[Any] = cells.view(_WORDS[cells.itemsize])
    is_addressable = view.flags.aligned and all(stride % view.itemsize == 0 for stride in view.strides)
    return view if is_addressable and view.size else view.copy()


def regular_edges(edges: int | Iterable[int], lengths: Sequence[int]) -> tuple[int, ...]:
    """One edge for every axis or one for each, with -1 for the whole length."""
    return tuple(_edge(edge, length) for edge, length in zip(_per_axis(edges, lengths), lengths, strict=True))


def _per_axis(edges: Any, lengths: Sequence[int]) -> list[Any]:
    if isinstance(edges, str | dict):
        raise TypeError(f"an array in memory takes its edges as a sequence of integers, not as {edges!r}")
    axes = list(edges) if isinstance(edges, Iterable) else [edges] * len(lengths)
    if len(axes) != len(lengths):
        raise ValueError(f"{edges} has rank {len(axes)}, but the array has rank {len(lengths)}")
    return axes


def _edge(given: int, length: int) -> int:
    edge = operator.index(given)
    if edge in (-1, length):
        return max(length, 1)
    if not 0 < edge < 2**63:
        raise ValueError(f"{edge} is no edge: one is above zero, or -1 for the whole axis")
    return edge


def _grid(chunks: Grid, shape: Sequence[int]) -> Sequence[int] | Sequence[Sequence[int]]:
    axes = _per_axis(chunks, shape)
    if not any(isinstance(axis, Iterable) for axis in axes):
        return regular_edges(axes, shape)
    return listed_edges(axes, shape)


def listed_edges(chunks: Grid, shape: Sequence[int]) -> list[list[int]]:
    """The edge of every chunk along each axis."""
    return [_listed_edges(axis, length) for axis, length in zip(_per_axis(chunks, shape), shape, strict=True)]


def _listed_edges(axis: int | Iterable[int], length: int) -> list[int]:
    if not isinstance(axis, Iterable):
        edge = _edge(axis, length)
        return [edge] * max(-(-length // edge), 1)
    edges = [operator.index(edge) for edge in axis]
    if sum(edges) != length or min(edges, default=0) < 0:
        raise ValueError(f"the edges {tuple(edges)} do not divide an axis of length {length}")
    return edges


def scan_cells(
    using: _native.Scanner,
    array: NDArray[Any],
    chunks: Grid,
    empty: Rule,
    fill_value: Number | None = None,
    **call: Any,
) -> _native.Report:
    cells = plain(array)
    call |= {"empty": number_text(empty, cells.dtype), "fill_value": number_text(fill_value, cells.dtype)}
    return using.scan(words(cells), require_dtype_name(cells.dtype), _grid(chunks, cells.shape), call)
