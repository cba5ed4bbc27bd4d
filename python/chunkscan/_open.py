"""An array that stays open: NumPy's indexing, the patches that have data, and padded batches of them."""

import ctypes
import functools
import json
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arguments import Number, Picks, Rule, number_text, selection, size_text
from ._calls import Joining, call, spelled_out, warn, with_scanner
from ._places import Place, Stores, locate_each
from ._records import cell
from ._reports import Work

_TIME_UNITS = [("ns", 1), ("us", 10**3), ("ms", 10**6), ("s", 10**9)]


class _Outline(NamedTuple):
    """Of the whole array, whatever the selection."""

    dtype: str
    shape: list[int]

    @staticmethod
    def of(opened: "_native.OpenArray") -> "_Outline":
        return _Outline(opened.dtype(), opened.whole_shape())


class OpenArray:
    """What `chunkscan.open` gives. Many threads may use it, and its copies read the same cells.

    It pickles as the inputs and the indices that its arguments came to. A forked process opens it again by itself, and
    works on the CPU.
    """

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dims: tuple[str | None, ...]
    chunks: tuple[int, ...]
    attrs: dict[str, Any]
    missing: tuple[Any, ...]

    def __init__(self, asked: dict[str, Any], first: _Outline | None = None) -> None:
        self._opened = _open_native(asked, first)
        self._asked = asked | {"region": self._opened.region()}
        self._first = first or _Outline.of(self._opened)
        self._process = os.getpid()
        if self._opened.dtype() == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
        self.shape = tuple(self._opened.shape())
        self.dtype = np.dtype(self._opened.dtype())
        self.dims = tuple(self._opened.dims())
        self.chunks = tuple(self._opened.chunks())
        self.attrs = json.loads(self._opened.attributes_json())
        self.missing = tuple(map(cell, json.loads(self._opened.missing_json())))

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._asked, self._first)

    def __del__(self) -> None:
        if getattr(self, "_process", os.getpid()) != os.getpid():
            never_drop(self._opened)

    def __repr__(self) -> str:
        return f"<chunkscan.OpenArray {self.dtype} {self.shape} in chunks of {self.chunks}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return (self[index] for index in range(len(self)))

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a stored array cannot be viewed without a copy")
        return np.asarray(self[...], dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @functools.cached_property
    def coords(self) -> dict[str, NDArray[Any]]:
        """Its 1-D coordinates within the selection, read at first use. Dates that NumPy's calendar lacks are text."""
        return {name: _coordinate(holds, values) for name, holds, values in self._own().coordinates()}

    @property
    def work(self) -> Work:
        """What it has cost in this process since it was opened."""
        return Work(json.loads(self._own().work_json()))

    def _own(self) -> "_native.OpenArray":
        if self._process != os.getpid():
            never_drop(self._opened)
            # A driver that was in use at the fork can hang in the child. The CPU gives the same bits.
            self._opened = _open_native(self._asked | {"backend": "cpu", "adapter": None}, self._first)
            self._process = os.getpid()
        return self._opened

    def patches(
        self, shape: Sequence[int], *, stride: Sequence[int] | None = None, min_valid: float = 0, inside: bool = False
    ) -> NDArray[np.int64]:
        """The origins of the patches that have data, with a row for each, in C order. Absent chunks are not read.

        Args:
            stride: How far apart the origins are that it tries. The default is the shape.
            min_valid: The share of a patch's cells that must be valid. Those outside the array count as missing.
            inside: Keeps only the patches that lie wholly in the array.
        """
        return self._own().patches(edges(shape), edges(shape if stride is None else stride), min_valid, bool(inside))

    def gather(
        self, origins: ArrayLike, shape: Sequence[int], *, pad: Number | None = None, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """The patches at some origins, along a new first axis. Each chunk is decoded once.

        Args:
            pad: What a patch holds outside the array. The default is the array's marker, else NaN, else 0.
            out: A C-contiguous array of the batch's shape and type, to be filled and returned.
        """
        rows = origin_rows(origins, self.ndim)
        allocate = self._allocate if out is None else functools.partial(self._reuse, out)
        return self._own().gather(rows, edges(shape), number_text(pad, self.dtype), allocate)

    def __getitem__(self, key: Any) -> Any:
        return self._own().index(key, self._allocate)

    def _allocate(self, shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        cells = np.empty(shape, self.dtype)
        return cells, cells.ravel().view(np.uint8)

    def _reuse(self, out: NDArray[Any], shape: tuple[int, ...]) -> tuple[NDArray[Any], NDArray[np.uint8]]:
        if not isinstance(out, np.ndarray) or out.dtype != self.dtype:
            raise TypeError(f"out= must be a NumPy array of {self.dtype}")
        if out.shape != shape or not (out.flags.c_contiguous and out.flags.writeable):
            raise ValueError(f"out= must be writable, C-contiguous and of the shape {shape}")
        return out, np.asarray(out).ravel().view(np.uint8)


def never_drop(inherited: object) -> None:
    """Not even at exit. A forked child has none of its parent's threads, and would hang or crash waiting for them."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


def _open_native(asked: dict[str, Any], first: _Outline | None) -> "_native.OpenArray":
    """`first` is what another process found. One store may have grown since, but in a join that could move cells."""
    opened = _native.OpenArray(with_scanner(asked))
    now = _Outline.of(opened)
    is_joined = isinstance(asked["store"], list)
    if first is not None and (now.dtype != first.dtype or (is_joined and now.shape != first.shape)):
        raise OSError(f"the array has changed since it was opened: it was {tuple(first)}, and is {tuple(now)}")
    return opened


def _with_matches(asked: dict[str, Any]) -> dict[str, Any]:
    """With the files that its patterns match now, so that a copy is not joined from others."""

    def matches(place: Place) -> list[str] | None:
        is_pattern = isinstance(place, str) and "*" in place
        return _native.matches(with_scanner(asked | {"store": place})) if is_pattern else None

    store = asked["store"]
    if not isinstance(store, list):
        return asked | {"store": matches(store) or store}
    return asked | {"store": [found for place in store for found in matches(place) or [place]]}


def edges(lengths: Iterable[int]) -> list[int]:
    checked = [operator.index(length) for length in lengths]
    if not all(0 < edge < 1 << 63 for edge in checked):
        raise ValueError(f"{checked} are not lengths above zero")
    return checked


def origin_rows(origins: ArrayLike, rank: int) -> NDArray[np.int64]:
    """A copy, so that the caller may change theirs."""
    rows = np.asarray(origins)
    if rows.shape == (0,):
        rows = np.empty((0, rank), np.int64)
    if rows.ndim != 2 or (rows.size and rows.dtype.kind not in "iu"):
        raise ValueError(f"origins are rows of {rank} integers, not {rows.dtype} of the shape {rows.shape}")
    _native.OpenArray.require_patches(len(rows))
    if rows.dtype.kind == "u":
        rows = np.minimum(rows, np.uint64(np.iinfo(np.int64).max))
    return rows.astype(np.int64)


def _coordinate(holds: str, values: Any) -> NDArray[Any]:
    if holds == "text":
        return np.array(values, str)
    if holds != "times":
        return np.frombuffer(values, holds).copy()
    # The finest unit that reaches all the dates.
    farthest = max((abs(nanoseconds) for nanoseconds in values if nanoseconds is not None), default=0)
    unit, length = next((pair for pair in _TIME_UNITS if farthest // pair[1] < 1 << 63), _TIME_UNITS[-1])
    return np.array([None if nanoseconds is None else nanoseconds // length for nanoseconds in values], f"M8[{unit}]")


@spelled_out
def open(
    store: Stores,
    *,
    array: str | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    cache: float | str = "256MiB",
    empty: Rule = "auto",
    **shared: Unpack[Joining],
) -> OpenArray:
    """Opens one array for many reads. Indices count from the start of the selection.

    Args:
        cache: How many bytes of decoded chunks to keep. The other keywords are as in `read`.
        empty: Which cells are missing, as in `scan`: for `patches`, and for what `unpack` turns into NaN.
    """
    place = locate_each(store, absolute=True)
    options = {"array": array, "cache": size_text(cache), "empty": number_text(empty)}
    asked = call("open", shared, store=place, **options, **selection(sel, isel))
    opened = OpenArray(_with_matches(asked))
    warn(opened._opened.warnings())
    return opened
