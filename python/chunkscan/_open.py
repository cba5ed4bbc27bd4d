"""An array that stays open: NumPy's indexing, the patches that have data, and padded batches of them."""

import itertools
import operator
import os
from collections.abc import Iterable, Sequence
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arguments import Number, Picks, number_text, selection, size_text
from ._calls import Joining, call, spelled_out, warn, with_scanner
from ._places import Stores, locate_each

# A forked child has none of its parent's threads, so it can neither use nor drop what the parent has opened.
_INHERITED: list[object] = []


class OpenArray:
    """What `chunkscan.open` gives. Many threads may use it, a forked process opens it again, and it can be pickled."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    dims: tuple[str | None, ...]
    chunks: tuple[int, ...]

    def __init__(self, asked: dict[str, Any]) -> None:
        self._asked = asked
        self._opened = _native.OpenArray(with_scanner(asked))
        self._process = os.getpid()
        if self._opened.dtype() == "bfloat16":
            import ml_dtypes  # noqa: F401 (it teaches NumPy the name)
        self.shape = tuple(self._opened.shape())
        self.dtype = np.dtype(self._opened.dtype())
        self.dims = tuple(self._opened.dims())
        self.chunks = tuple(self._opened.chunks())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._asked,)

    def __del__(self) -> None:
        if getattr(self, "_process", os.getpid()) != os.getpid():
            _INHERITED.append(self._opened)

    def __repr__(self) -> str:
        return f"<chunkscan.OpenArray {self.dtype} {self.shape} in chunks of {self.chunks}>"

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("an array without axes has no length")
        return self.shape[0]

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if copy is False:
            raise ValueError("a stored array cannot be viewed without a copy")
        return np.asarray(self[...], dtype)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def _own(self) -> "_native.OpenArray":
        if self._process != os.getpid():
            _INHERITED.append(self._opened)
            self._opened = _native.OpenArray(with_scanner(self._asked))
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
        if rows.dtype == np.uint64:
            rows = np.minimum(rows, np.iinfo(np.int64).max)
        edges = _edges(shape)
        opened = self._own()
        opened.check_batch(len(rows), edges)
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
        starts: list[Sequence[int]] = []
        edges = []
        for axis, indices in enumerate(ranges):
            starts.append(indices if axis in apart else [min(indices[0], indices[-1])])
            edges.append(1 if axis in apart else abs(indices[-1] - indices[0]) + 1)
        counts = [len(ranges[axis]) for axis in apart]
        self._own().check_batch(min(int(np.prod(counts, dtype=object)), 1 << 62), edges)
        batch = self.gather(np.array(list(itertools.product(*starts)), np.int64), edges)
        spanned = [edge for axis, edge in enumerate(edges) if axis not in apart]
        cells = np.moveaxis(batch.reshape(counts + spanned), range(len(apart)), apart)
        steps = tuple(slice(None, None, 1 if axis in apart else indices.step) for axis, indices in enumerate(ranges))
        return np.asarray(cells[(*steps, ...)], order="C")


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
    opened = OpenArray(call("open", shared, store=place, array=array, cache=size_text(cache), **selection(sel, isel)))
    warn(opened._opened.warnings())
    return opened
