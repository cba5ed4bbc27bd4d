"""An epoch of batches, from one open array or several."""

import atexit
import operator
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar, cast, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _native
from ._arguments import Number, number_text
from ._open import OpenArray, edges, never_drop, origin_rows

_Name = TypeVar("_Name")
_Cells = TypeVar("_Cells")


class Epoch(Generic[_Cells]):
    """What `chunkscan.batches` gives. Each loop over it yields the same batches, and `len` is their number."""

    def __init__(
        self, arrays: list[OpenArray], names: list[Any] | None, origins: NDArray[np.int64], asked: dict[str, Any]
    ) -> None:
        self._arrays = arrays
        self._names = names
        self._origins = origins
        self._asked = asked
        self._planned = self._plan()
        self._process = os.getpid()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._arrays, self._names, self._origins, self._asked)

    def __del__(self) -> None:
        if getattr(self, "_process", os.getpid()) != os.getpid():
            never_drop(self._planned)

    def __repr__(self) -> str:
        return f"<chunkscan.Epoch of {len(self)} batches>"

    def __len__(self) -> int:
        return len(self._planned)

    def _plan(self) -> "_native.Epoch":
        return _native.Epoch([array._own() for array in self._arrays], self._origins, self._asked)

    def __iter__(self) -> Iterator[tuple[NDArray[np.int64], _Cells]]:
        process = os.getpid()
        if self._process != process:
            never_drop(self._planned)
            self._planned = self._plan()
            self._process = process
        running = self._planned.start()

        def stop() -> None:
            if process == os.getpid():
                running.close()
            else:
                never_drop(running)

        # Its thread may need the interpreter, so it must end before that does.
        atexit.register(stop)
        try:
            while process == os.getpid() and (batch := running.take()):
                origins, each = batch
                yield origins, self._cells(each)
        finally:
            atexit.unregister(stop)
            stop()
        if process != os.getpid():
            raise RuntimeError("a loop over batches cannot go on in a forked process, so start it there")

    def _cells(self, each: list[tuple[list[int], NDArray[np.uint64]]]) -> _Cells:
        cells = [
            np.ndarray(shape, array.dtype, words) for array, (shape, words) in zip(self._arrays, each, strict=True)
        ]
        return cast(_Cells, cells[0] if self._names is None else dict(zip(self._names, cells, strict=True)))


@overload
def batches(
    arrays: OpenArray,
    origins: ArrayLike,
    shape: Sequence[int],
    *,
    size: int,
    seed: int | None = None,
    worker: tuple[int, int] = (0, 1),
    drop_last: bool = False,
    pad: Number | None = None,
) -> Epoch[NDArray[Any]]: ...
@overload
def batches(
    arrays: Mapping[_Name, OpenArray],
    origins: ArrayLike,
    shape: Sequence[int],
    *,
    size: int,
    seed: int | None = None,
    worker: tuple[int, int] = (0, 1),
    drop_last: bool = False,
    pad: Number | None = None,
) -> Epoch[dict[_Name, NDArray[Any]]]: ...
def batches(
    arrays: OpenArray | Mapping[Any, OpenArray],
    origins: ArrayLike,
    shape: Sequence[int],
    *,
    size: int,
    seed: int | None = None,
    worker: tuple[int, int] = (0, 1),
    drop_last: bool = False,
    pad: Number | None = None,
) -> Epoch[Any]:
    """Yields `(origins, cells)` until each origin has come once. The next batches are made while you work.

    Args:
        arrays: An open array, or a dictionary of them, in which case `cells` is one too. The origins and the shape are
            the first one's, and the others are matched by the names of their dimensions.
        size: The patches in a batch. Only the last one is short.
        seed: Shuffles the patches so that each chunk is decoded about once. Without it the order is as given.
        worker: `(i, n)` takes the i-th of n shares, which do not overlap.
        drop_last: Leaves out a last batch that is short.
        pad: As in `OpenArray.gather`.
    """
    names = list(arrays) if isinstance(arrays, Mapping) else None
    members = list(arrays.values()) if isinstance(arrays, Mapping) else [arrays]
    if not members:
        raise ValueError("batches need at least one array")
    for member in members:
        if not isinstance(member, OpenArray):
            raise TypeError(f"batches are of arrays from chunkscan.open, not of {type(member).__name__}")
    index, count = worker
    asked = {
        "shape": edges(shape),
        "size": _natural("size", size),
        "seed": None if seed is None else operator.index(seed) % (1 << 64),
        "worker": _natural("worker", index),
        "workers": _natural("worker", count),
        "drop_last": drop_last,
        "pad": number_text(pad, members[0].dtype),
    }
    return Epoch(members, names, origin_rows(origins, members[0].ndim), asked)


def _natural(keyword: str, number: int) -> int:
    if not 0 <= operator.index(number) < 1 << 63:
        raise ValueError(f"{keyword}= cannot have {number}")
    return operator.index(number)
