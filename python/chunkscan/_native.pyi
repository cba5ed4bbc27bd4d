"""Mirrors python/src/lib.rs and python/src/arrays.rs."""

from collections.abc import Callable, Sequence
from os import PathLike
from typing import Any, Self, TypeAlias, final

import numpy as np
from numpy.typing import NDArray

# Of the array, of its chunks and of their blocks.
_Shapes: TypeAlias = Sequence[Sequence[int]]

__all__ = ["VERSION", "Indices", "Report", "Scanner", "main", "run", "run_part"]

VERSION: str

@final
class Indices:
    def __iter__(self) -> Self: ...
    def __next__(self) -> list[int]: ...

@final
class Report:
    def json(self) -> str: ...
    def text(self) -> str: ...
    def warnings(self) -> list[str]: ...
    def exceptions(self) -> list[Exception]: ...
    def map_png(self) -> bytes: ...
    def indices(self, array: int, kind: str) -> Indices: ...

@final
class Scanner:
    def __new__(cls, backend: str, adapter: str | None, threads: int) -> Self: ...
    def scan(
        self,
        words: NDArray[Any],
        dtype: str,
        chunks: Sequence[int] | Sequence[Sequence[int]],
        *,
        empty: str,
        fill_value: str | None,
        domain: bool,
        stats: bool,
        no_shortcuts: bool,
        list: str | None,
    ) -> Report: ...
    @staticmethod
    def count_blocks(shapes: _Shapes) -> tuple[int, int]: ...
    def repack(
        self,
        words: NDArray[Any],
        dtype: str,
        shapes: _Shapes,
        target: NDArray[np.uint8],
        *,
        pad: str | None,
        empty: str | None,
    ) -> bytes | None: ...
    def unpack(self, blocks: NDArray[np.uint8], dtype: str, shapes: _Shapes, target: NDArray[np.uint8]) -> None: ...

def run(arguments: Sequence[str], dispatch: Callable[[str | None], Sequence[str]] | None = None) -> Report: ...
def run_part(arguments: Sequence[str], staging: str | PathLike[str] | None, index: int, count: int) -> str: ...
def main(arguments: Sequence[str]) -> int: ...
