"""Copying an array in memory into padded blocks, and back."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from . import _native
from ._arguments import Backend, Number, Rule, number_text, require_dtype_name
from ._memory import plain, regular_edges, scanner, words


@dataclass(frozen=True, eq=False)
class Blocks:
    """An array in the block layout of Blosc2 NDim. `numpy.asarray` gives its `cells`.

    Attributes:
        cells: Of shape (chunks, blocks per chunk, *block_shape), with chunks and blocks numbered in C order.
            `unpack` takes any shape of that size.
        shape: The shape of the array, in C order like the next two.
        chunk_shape: The shape of a chunk.
        block_shape: The shape of a block.
        empty: Of shape (chunks, blocks per chunk), true where a block has no valid cell. None unless asked for.
        fastest_first: Whether the array was indexed x, y, z, and so has its axes reversed here.
    """

    cells: NDArray[Any] = field(repr=False)
    shape: tuple[int, ...]
    chunk_shape: tuple[int, ...]
    block_shape: tuple[int, ...]
    _: KW_ONLY
    empty: NDArray[np.bool_] | None = field(default=None, repr=False)
    fastest_first: bool = False

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        # NumPy 1 knows no copy=None.
        return np.asarray(self.cells, dtype) if copy is None else np.array(self.cells, dtype, copy=copy)


def repack(
    array: ArrayLike,
    chunks: int | Sequence[int],
    blocks: int | Sequence[int],
    *,
    pad: Number = 0,
    empty: Rule | None = None,
    fastest_first: bool = False,
    backend: Backend = "auto",
    adapter: int | str | None = None,
    threads: int | None = None,
) -> Blocks:
    """Cuts an array into chunks, and each chunk into blocks that are padded to their full size.

    Args:
        array: Numeric cells with any strides.
        chunks: An edge for each axis, or one for all. -1 is the whole axis.
        blocks: Likewise, with -1 for the whole chunk. Blocks need not divide chunks.
        pad: The value of the cells beyond a chunk or beyond the array.
        empty: "nan", or a number that is missing too. With it, `Blocks.empty` is found. Padding has no part in that.
        fastest_first: Read `array`, `chunks` and `blocks` as x, y, z with x fastest. The result is in C order.
    """
    source = plain(np.asanyarray(array))
    chunk_shape = regular_edges(chunks, source.shape)
    block_shape = regular_edges(blocks, chunk_shape)
    if fastest_first:
        source, chunk_shape, block_shape = source.T, chunk_shape[::-1], block_shape[::-1]
    shapes = (source.shape, chunk_shape, block_shape)
    counts = _native.Scanner.count_blocks(shapes)
    cells = np.empty((*counts, *block_shape), source.dtype)
    flags = scanner(backend, adapter, threads).repack(
        words(source),
        require_dtype_name(source.dtype),
        shapes,
        _bytes(cells),
        pad=number_text(pad, source.dtype),
        empty=number_text(empty, source.dtype),
    )
    is_empty = None if flags is None else np.frombuffer(flags, np.bool_).reshape(counts).copy()
    return Blocks(cells, *shapes, empty=is_empty, fastest_first=fastest_first)


def unpack(
    blocks: Blocks, *, backend: Backend = "auto", adapter: int | str | None = None, threads: int | None = None
) -> NDArray[Any]:
    """Undoes `repack`, leaving the padding out."""
    if not isinstance(blocks, Blocks):
        raise TypeError("unpack needs the layout too: pass Blocks(cells, shape, chunk_shape, block_shape)")
    source = np.require(plain(np.asanyarray(blocks.cells)), requirements=["C", "A"])
    cells = np.empty(blocks.shape, source.dtype)
    chunk_shape = regular_edges(blocks.chunk_shape, cells.shape)
    shapes = (cells.shape, chunk_shape, regular_edges(blocks.block_shape, chunk_shape))
    scanner(backend, adapter, threads).unpack(_bytes(source), require_dtype_name(source.dtype), shapes, _bytes(cells))
    return cells.T if blocks.fastest_first else cells


def _bytes(contiguous: NDArray[Any]) -> NDArray[np.uint8]:
    return contiguous.reshape(-1).view(np.uint8)
