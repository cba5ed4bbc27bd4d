"""An array that stays open: NumPy's indexing, the patches that have data, and padded batches of them."""

import ctypes
import math
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arguments import Number, Picks, number_text, selection, size_text
from ._calls import Joining, call, spelled_out, warn, with_scanner
from ._places import Place, Stores, locate_each

# An index with steps is read in parts, where the cells between its own would take more than this.
_MOST_SPARE_BYTES = 32 << 20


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

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._asked, self._first)

    def __del__(self) -> None:
        if getattr(self, "_process", os.getpid()) != os.getpid():
            _never_drop(self._opened)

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

    def _own(self) -> "_native.OpenArray":
        if self._process != os.getpid():
            _never_drop(self._opened)
            # A driver that was in use at the fork can hang in the child. The CPU gives the same bits.
            self._opened = _open_native(self._asked | {"backend": "cpu", "adapter": None}, self._first)
            self._process = os.getpid()
        return self._opened

    def patches(
        self, shape: Sequence[int], *, stride: Sequence[int] | None = None, min_valid: float = 0
    ) -> NDArray[np.int64]:
        """The origins of the patches that have data, with a row for each, in C order. Absent chunks are not read.

        Args:
            stride: How far apart the origins are that it tries. The default is the shape.
            min_valid: The share of a patch's cells that must be valid. Those outside the array count as missing.
        """
        return self._own().patches(_edges(shape), _edges(shape if stride is None else stride), min_valid)

    def gather(
        self, origins: ArrayLike, shape: Sequence[int], *, pad: Number | None = None, out: NDArray[Any] | None = None
    ) -> NDArray[Any]:
        """The patches at some origins, along a new first axis. Each chunk is decoded once.

        Args:
            pad: What a patch holds outside the array. The default is the array's marker, else NaN, else 0.
            out: A C-contiguous array of the batch's shape and type, to be filled and returned.
        """
        rows = np.asarray(origins)
        if rows.shape == (0,):
            rows = np.empty((0, self.ndim), np.int64)
        if rows.ndim != 2 or (rows.size and rows.dtype.kind not in "iu"):
            raise ValueError(f"origins are rows of {self.ndim} integers, not {rows.dtype} of the shape {rows.shape}")
        edges = _edges(shape)
        opened = self._own()
        opened.check_batch(len(rows), edges)
        if rows.dtype.kind == "u":
            rows = np.minimum(rows, np.uint64(np.iinfo(np.int64).max))
        batch_shape = (len(rows), *edges)
        if out is None:
            out = np.empty(batch_shape, self.dtype)
        elif not isinstance(out, np.ndarray) or out.dtype != self.dtype:
            raise TypeError(f"out= must be a NumPy array of {self.dtype}")
        elif out.shape != batch_shape or not (out.flags.c_contiguous and out.flags.writeable):
            raise ValueError(f"out= must be writable, C-contiguous and of the shape {batch_shape}")
        target = np.asarray(out).reshape(-1).view(np.uint8)
        opened.gather(rows.astype(np.int64), edges, number_text(pad, self.dtype), target)
        return out

    def __getitem__(self, key: Any) -> Any:
        items = key if isinstance(key, tuple) else (key,)
        picks = [
            _pick(item, length) for item, length in zip(_one_for_each_axis(items, self.ndim), self.shape, strict=True)
        ]
        cells = self._read([pick if isinstance(pick, range) else range(pick, pick + 1) for pick in picks])
        dropping = tuple(slice(None) if isinstance(pick, range) else 0 for pick in picks)
        # As in NumPy, `...` keeps a single cell an array.
        return cells[(*dropping, ...)] if any(item is ... for item in items) else cells[dropping]

    def _read(self, ranges: list[range]) -> NDArray[Any]:
        if not all(ranges):
            return np.empty([len(indices) for indices in ranges], self.dtype)
        # Where a step passes over whole chunks, each index is a patch of its own. Elsewhere one patch spans them all.
        apart = [axis for axis, indices in enumerate(ranges) if abs(indices.step) > self.chunks[axis]]
        counts = [len(indices) if axis in apart else 1 for axis, indices in enumerate(ranges)]
        edges = [1 if axis in apart else abs(indices[-1] - indices[0]) + 1 for axis, indices in enumerate(ranges)]
        kept = [1 if axis in apart else len(indices) for axis, indices in enumerate(ranges)]
        patches = math.prod(counts)
        self._own().check_batch(patches, kept)

        spare_bytes = patches * (math.prod(edges) - math.prod(kept)) * self.dtype.itemsize
        long_axes = [axis for axis, indices in enumerate(ranges) if abs(indices[-1] - indices[0]) >= self.chunks[axis]]
        if spare_bytes > _MOST_SPARE_BYTES and long_axes:
            return self._read_in_parts(ranges, long_axes[0], spare_bytes)

        origins = np.indices(counts, np.int64).reshape(self.ndim, patches).T
        for axis, indices in enumerate(ranges):
            if counts[axis] > 1:
                origins[:, axis] = indices[0] + origins[:, axis] * indices.step
            else:
                origins[:, axis] = min(indices[0], indices[-1])
        spanned = [edge for axis, edge in enumerate(edges) if axis not in apart]
        batch = self.gather(origins, edges).reshape([counts[axis] for axis in apart] + spanned)
        cells = np.moveaxis(batch, range(len(apart)), apart)
        steps: list[Any] = [np.s_[:: 1 if axis in apart else indices.step] for axis, indices in enumerate(ranges)]
        return np.asarray(cells[(*steps, ...)], order="C")

    def _read_in_parts(self, ranges: list[range], axis: int, spare_bytes: int) -> NDArray[Any]:
        """A part is at least a chunk long, so no chunk lies in more than two along the axis."""
        cells = np.empty([len(indices) for indices in ranges], self.dtype)
        indices = ranges[axis]
        in_a_chunk = math.ceil(self.chunks[axis] / abs(indices.step))
        length = max(in_a_chunk, len(indices) * _MOST_SPARE_BYTES // spare_bytes)
        for first in range(0, len(indices), length):
            part = slice(first, first + length)
            cells[(*[slice(None)] * axis, part)] = self._read([*ranges[:axis], indices[part], *ranges[axis + 1 :]])
        return cells


def _never_drop(inherited: object) -> None:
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


def _edges(lengths: Iterable[int]) -> list[int]:
    edges = [operator.index(length) for length in lengths]
    if not all(0 < edge < 1 << 63 for edge in edges):
        raise ValueError(f"{edges} are not lengths above zero")
    return edges


def _one_for_each_axis(items: tuple[Any, ...], rank: int) -> list[Any]:
    ellipses = [position for position, item in enumerate(items) if item is ...]
    missing = rank - len(items) + len(ellipses)
    if len(ellipses) > 1 or missing < 0:
        raise IndexError(f"an index takes at most one ... and {rank} integers or slices")
    position = ellipses[0] if ellipses else len(items)
    return [*items[:position], *[slice(None)] * missing, *items[position + 1 :]]


def _pick(item: Any, length: int) -> int | range:
    if isinstance(item, slice):
        return range(length)[item]
    if isinstance(item, np.ndarray) and item.ndim == 0:
        item = item[()]
    if isinstance(item, bool) or not isinstance(item, int | np.integer):
        raise IndexError(f"only integers, slices and ... are indices here, not {type(item).__name__}")
    if not -length <= item < length:
        raise IndexError(f"the index {item} is out of bounds for an axis of {length}")
    return int(item) % length


@spelled_out
def open(
    store: Stores,
    *,
    array: str | None = None,
    sel: Picks | None = None,
    isel: Picks | None = None,
    cache: float | str = "256MiB",
    **shared: Unpack[Joining],
) -> OpenArray:
    """Opens one array for many reads. Indices count from the start of the selection.

    Args:
        cache: How many bytes of decoded chunks to keep. The other keywords are as in `read`.
    """
    place = locate_each(store, absolute=True)
    asked = call("open", shared, store=place, array=array, cache=size_text(cache), **selection(sel, isel))
    opened = OpenArray(_with_matches(asked))
    warn(opened._opened.warnings())
    return opened
