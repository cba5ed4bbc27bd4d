"""Empty chunks and domains of xarray's objects, under the names of `xcube.core.chunk`.

A variable is judged by its current values, whatever file or computation they come from. NaN and NaT are missing,
and in a variable that is not numeric, whatever `isnull` finds.
"""

import itertools
import json
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from ._arguments import dtype_name
from ._memory import scan_cells, scanner

__all__ = ["chunk_dataset", "compute_chunk_slices", "get_empty_dataset_chunks", "get_empty_var_chunks", "trim"]

_Index: TypeAlias = tuple[int, ...]
_Region: TypeAlias = tuple[tuple[int, int], ...]

# For each format, the key of its chunk shape, and a key that would contradict a new one.
_ENCODING_KEYS = {"zarr": ("chunks", "shards"), "netcdf4": ("chunksizes", "contiguous")}


def get_empty_dataset_chunks(dataset: xr.Dataset) -> dict[Hashable, tuple[_Index, ...]]:
    """The indices of the empty Dask chunks of each data variable, in C order, from one parallel graph.

    A scalar, which xarray leaves unchunked, counts as one chunk with the index ().

    Raises:
        ValueError: If any other data variable is not chunked.
    """
    variables = list(dataset.data_vars.values())
    for variable in variables:
        if variable.ndim:
            _require_chunks(variable)
    return dict(zip(dataset.data_vars, _empty_chunks(variables), strict=True))


def get_empty_var_chunks(var: xr.DataArray) -> tuple[_Index, ...]:
    """The indices of the empty Dask chunks of a variable, in C order.

    Raises:
        ValueError: If it is not chunked.
    """
    _require_chunks(var)
    return _empty_chunks([var])[0]


def compute_chunk_slices(chunks: Sequence[Sequence[int]]) -> Iterator[tuple[_Index, _Region]]:
    """Yields (index, ((start, stop), ...)) for each chunk in C order, from Dask's tuples of edges."""
    ranges = [tuple(itertools.pairwise(itertools.accumulate(edges, initial=0))) for edges in chunks]
    return zip(itertools.product(*(range(len(axis)) for axis in ranges)), itertools.product(*ranges), strict=True)


def chunk_dataset(
    dataset: xr.Dataset,
    chunk_sizes: Mapping[Any, Any] | None = None,
    format_name: Literal["zarr", "netcdf4"] | None = None,
) -> xr.Dataset:
    """Rechunks a dataset, and sets the encoding of every variable so that a file gets the same chunks.

    Args:
        chunk_sizes: Edges by dimension name, as for `Dataset.chunk`. None removes the chunks from the encoding.
        format_name: The format that it will be written in. None leaves the encoding alone.
    """
    if format_name is not None and format_name not in _ENCODING_KEYS:
        raise ValueError(f"format_name is 'zarr', 'netcdf4' or None, not {format_name!r}")
    # The copy is shallow, but has encodings of its own.
    chunked = dataset.chunk(dict(chunk_sizes or {})).copy()
    if format_name is not None:
        key, contradicting = _ENCODING_KEYS[format_name]
        for name, variable in chunked.variables.items():
            encoding = {entry: value for entry, value in variable.encoding.items() if entry not in (key, contradicting)}
            if chunk_sizes is not None:
                encoding[key] = tuple(_stored_edge(chunked[name], axis, chunk_sizes) for axis in range(variable.ndim))
                if format_name == "netcdf4":
                    # xarray drops chunks that pass the shape, and any where the shape is not the one it was read with.
                    encoding[key] = tuple(map(min, encoding[key], (max(length, 1) for length in variable.shape)))
                    encoding.pop("original_shape", None)
            variable.encoding = encoding
    return chunked


def trim(dataset: xr.Dataset) -> xr.Dataset:
    """Cuts a dataset to the smallest box that holds every valid cell of its data variables, chunked or not.

    A dimension along which nothing is valid gets length zero. Coordinates and their CF bounds are cut to match,
    but have no say in the box.
    """
    bounds = {
        str(described.get("bounds"))
        for coordinate in dataset.coords.values()
        for described in (coordinate.attrs, coordinate.encoding)
    }
    variables = [array for name, array in dataset.data_vars.items() if array.ndim and name not in bounds]
    ends: dict[Hashable, list[int]] = {dimension: [] for variable in variables for dimension in variable.dims}
    for variable, domain in zip(variables, _domains(variables), strict=True):
        for dimension, start_and_stop in zip(variable.dims, domain, strict=False):
            ends[dimension] += start_and_stop
    return dataset.isel({name: slice(min(found, default=0), max(found, default=0)) for name, found in ends.items()})


def _require_chunks(variable: xr.DataArray) -> None:
    if variable.chunks is None:
        subject = "the variable" if variable.name is None else f"the variable {variable.name!r}"
        raise ValueError(f"{subject} is not chunked: call .chunk(), or open it with chunks={{}}")


def _stored_edge(variable: xr.DataArray, axis: int, chunk_sizes: Mapping[Any, Any]) -> int:
    given = chunk_sizes.get(variable.dims[axis])
    if isinstance(given, int | np.integer) and given > 0:
        return int(given)
    return max(variable.chunks[axis][0] if variable.chunks else variable.shape[axis], 1)


def _edges(variable: xr.DataArray) -> Sequence[Sequence[int]]:
    return variable.chunks or [[length] for length in variable.shape]


def _empty_chunks(variables: Sequence[xr.DataArray]) -> list[tuple[_Index, ...]]:
    return [
        tuple(map(tuple, np.argwhere(flags[..., 0]).tolist()))
        for flags in _for_each_chunk(variables, _is_empty, lambda rank: 1)
    ]


def _domains(variables: Sequence[xr.DataArray]) -> Iterator[list[list[int]]]:
    """For each variable, [start, stop] per axis, or nothing if no cell is valid."""
    for variable, found in zip(variables, _for_each_chunk(variables, _domain, lambda rank: 2 * rank), strict=True):
        indices = np.nonzero(found.any(axis=-1))
        boxes = found[indices].reshape(-1, variable.ndim, 2)
        for axis, edges in enumerate(_edges(variable)):
            boxes[:, axis] += np.cumsum([0, *edges])[indices[axis], np.newaxis]
        yield [[int(ends.min()), int(ends.max())] for ends in boxes.swapaxes(0, 1) if ends.size]


def _for_each_chunk(
    variables: Sequence[xr.DataArray], judge: Callable[[NDArray[Any]], Sequence[int]], width: Callable[[int], int]
) -> list[NDArray[np.int64]]:
    """For each variable, its chunk grid with one more axis, which holds the `width(rank)` numbers from `judge`."""
    grids = []
    for variable in variables:
        rank = variable.ndim
        if variable.chunks is None:
            grids.append(_judge_block(variable.values, judge))
        else:
            chunks, meta = (1,) * rank + (width(rank),), np.empty((0,) * (rank + 1), np.int64)
            grids.append(variable.data.map_blocks(_judge_block, judge=judge, chunks=chunks, new_axis=rank, meta=meta))
    if all(isinstance(grid, np.ndarray) for grid in grids):
        return grids
    from dask.base import compute

    # Together, so that variables that come from the same source chunks read them once.
    return list(compute(*grids))


def _judge_block(block: Any, judge: Callable[[NDArray[Any]], Sequence[int]]) -> NDArray[np.int64]:
    cells = np.asanyarray(block)
    return np.array(judge(cells), np.int64, ndmin=cells.ndim + 1)


def _is_empty(cells: NDArray[Any]) -> list[int]:
    return [cells.size == 0 or _scan(cells, domain=False)["empty"]]


def _domain(cells: NDArray[Any]) -> list[int]:
    """Start and stop on each axis in turn, or zeros if no cell is valid."""
    domain = _scan(cells, domain=True)["domain"] if cells.size else None
    return [0] * (2 * cells.ndim) if domain is None else list(itertools.chain(*domain))


def _scan(cells: NDArray[Any], *, domain: bool) -> Any:
    if dtype_name(cells.dtype) is None:
        is_valid = xr.Variable([str(axis) for axis in range(cells.ndim)], cells).notnull().values
        report = scan_cells(scanner(), is_valid, -1, empty=False, domain=domain)
    else:
        report = scan_cells(scanner(), cells, -1, empty="nan", domain=domain)
    return json.loads(report.json())["arrays"][0]
