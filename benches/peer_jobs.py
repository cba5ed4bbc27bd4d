"""chunkscan's jobs, done with other tools. Each returns its answer under the names of chunkscan's report."""

import itertools
import math
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import blosc2  # type: ignore[import-untyped]
import dask.array
import h5py  # type: ignore[import-untyped]
import numpy as np
import tensorstore
import xarray
import zarr
import zarrista
import zarrista.store
from numpy.typing import NDArray

from peer_timing import About, Answer

Region = tuple[slice, ...]
Cells = NDArray[np.float32]
T = TypeVar("T")

READERS = ("tensorstore", "zarrista", "zarrs-python")
EXPORT_BLOCKS = (1, 100, 100)
SERIES_EDGE = 32
QUANTILES = (0.02, 0.5, 0.98)
# That the files are in order and that their coordinates agree, which chunkscan checks.
TRUSTING: Any = {"data_vars": "minimal", "coords": "minimal", "compat": "override", "join": "override"}


def tiles(shape: Sequence[int], edges: Sequence[int]) -> Iterator[Region]:
    per_axis = [
        [slice(start, min(start + edge, length)) for start in range(0, length, edge)]
        for length, edge in zip(shape, edges, strict=True)
    ]
    return itertools.product(*per_axis)


def open_tensorstore(array: Path) -> tensorstore.TensorStore:
    driver = "zarr" if (array / ".zarray").exists() else "zarr3"
    return tensorstore.open({"driver": driver, "kvstore": {"driver": "file", "path": str(array)}}, read=True).result()


def for_each_chunk(array: Path, reduce: Callable[[Region, Cells], T]) -> list[T]:
    """On one thread per core: tensorstore and NumPy both release the GIL. h5py holds a lock, so it gets one."""
    if array.suffix == ".nc":
        with h5py.File(array) as file:
            variable = file["v"]
            return [reduce(region, variable[region]) for region in tiles(variable.shape, variable.chunks)]
    source = open_tensorstore(array)
    regions = tiles(source.shape, cast(Sequence[int], source.chunk_layout.read_chunk.shape))
    with ThreadPoolExecutor(os.cpu_count()) as threads:
        return list(threads.map(lambda region: reduce(region, source[region].read().result()), regions))


def count_empty(array: Path) -> Answer:
    return {"empty": sum(for_each_chunk(array, lambda _, cells: bool(np.isnan(cells).all())))}


def find_domain(array: Path) -> Answer:
    def bounds(region: Region, cells: Cells) -> list[tuple[int, int]] | None:
        missing = np.isnan(cells)
        land = missing.all(axis=0)
        if land.all():
            return None
        held = [np.flatnonzero(~gaps) for gaps in (missing.all(axis=(1, 2)), land.all(axis=1), land.all(axis=0))]
        return [(axis.start + at[0], axis.start + at[-1] + 1) for axis, at in zip(region, held, strict=True)]

    boxes = np.array([box for box in for_each_chunk(array, bounds) if box])
    return {"domain": np.column_stack([boxes[..., 0].min(axis=0), boxes[..., 1].max(axis=0)]).tolist()}


def find_statistics(array: Path) -> Answer:
    """Less than `--stats`, which also finds the domain."""

    def summarise(_: Region, cells: Cells) -> tuple[int, np.float32, np.float32]:
        flat = cells.ravel()
        return flat.size - int(np.count_nonzero(np.isnan(flat))), np.fmin.reduce(flat), np.fmax.reduce(flat)

    counts, lows, highs = zip(*for_each_chunk(array, summarise), strict=True)
    return {"valid": sum(counts), "min": np.nanmin(lows), "max": np.nanmax(highs)}


def find_mean(array: Path) -> Answer:
    """In float64, so nearly exact. Less than `--mean`, which also finds the extremes and the domain."""

    def moments(_: Region, cells: Cells) -> tuple[int, float, float]:
        values = cells[~np.isnan(cells)].astype(np.float64)
        return values.size, values.sum(), np.einsum("i,i", values, values)

    count, total, squares = map(math.fsum, zip(*for_each_chunk(array, moments), strict=True))
    mean = total / count
    return {"valid": count, "mean": About(mean), "std": About(math.sqrt(squares / count - mean**2))}


def find_quantiles(array: Path) -> Answer:
    """With all valid cells in memory. They stay float32, which rounds a quantile that lies between two."""
    values = np.concatenate(for_each_chunk(array, lambda _, cells: cells[~np.isnan(cells)]))
    quantiles = np.quantile(values, QUANTILES, overwrite_input=True)
    return {"valid": values.size, "quantiles": {"values": [About(float(value), 1e-7) for value in quantiles]}}


def find_gaps(array: Path) -> Answer:
    held: dict[int, bool] = {}
    for first, missing in for_each_chunk(array, lambda at, cells: (at[0].start, np.isnan(cells).all(axis=(1, 2)))):
        for step, is_missing in enumerate(missing, first):
            held[step] = held.get(step, False) or not is_missing
    edges = np.flatnonzero(np.diff([True, *held.values(), True]))
    return {"profile": {"gaps": edges.reshape(-1, 2).tolist()}}


def find_steps(array: Path) -> Answer:
    def summarise(region: Region, cells: Cells) -> list[tuple[int, int, np.float32, np.float32]]:
        return [
            (step, flat.size - int(np.count_nonzero(np.isnan(flat))), np.fmin.reduce(flat), np.fmax.reduce(flat))
            for step, flat in enumerate(cells.reshape(len(cells), -1), region[0].start)
        ]

    # Each step has as many pieces as any other.
    pieces = np.array(sorted(itertools.chain(*for_each_chunk(array, summarise)), key=lambda piece: piece[0]))
    _, counts, lows, highs = pieces.T.reshape(4, int(pieces[-1, 0]) + 1, -1)
    extremes = {"min": np.fmin.reduce(lows, axis=1), "max": np.fmax.reduce(highs, axis=1)}
    profile = {name: [None if np.isnan(value) else value for value in values] for name, values in extremes.items()}
    return {"profile": profile | {"valid": counts.sum(axis=1).tolist()}}


def find_steps_in_files(days: list[Path]) -> Answer:
    """xarray unpacks to float64, so only the extremes need rounding."""
    with xarray.open_mfdataset(days, combine="nested", concat_dim="time", **TRUSTING) as dataset:
        cells, plane = dataset.v, ("lat", "lon")
        steps = xarray.Dataset(
            {"valid": cells.count(plane), "min": cells.min(plane), "max": cells.max(plane)}
        ).compute()
    extremes = {name: steps[name].values.astype(np.float32).tolist() for name in ("min", "max")}
    return {"profile": extremes | {"valid": steps.valid.values.tolist()}}


def count_differing(first: Path, second: Path) -> Answer:
    copy = open_tensorstore(second)

    def compare(region: Region, cells: Cells) -> int:
        return int(np.count_nonzero(cells.view(np.uint32) != copy[region].read().result().view(np.uint32)))

    return {"differing": sum(for_each_chunk(first, compare))}


def export(array: Path, output: Path) -> None:
    """With python-blosc2's default compression."""
    source = zarr.open_array(array, mode="r")
    layout = {"chunks": source.chunks, "blocks": EXPORT_BLOCKS}
    frame = blosc2.uninit(source.shape, source.dtype, urlpath=str(output), **layout)
    for region in tiles(source.shape, source.chunks):
        frame[region] = source[region]


def rechunk(array: Path, output: Path) -> None:
    """Through memory in one piece, which is tensorstore's fastest way. Like chunkscan, it does not sync new files."""
    source = open_tensorstore(array)
    metadata = source.spec().to_json()["metadata"]
    metadata["chunk_grid"]["configuration"]["chunk_shape"] = [source.shape[0], SERIES_EDGE, SERIES_EDGE]
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(output)}, "metadata": metadata}
    series = tensorstore.open(spec, create=True, context=tensorstore.Context({"file_io_sync": False})).result()
    series.write(source.read().result()).result()


def concat(days: list[Path], output: Path) -> None:
    """Told the order of the files, and not to compare their coordinates, which chunkscan does."""
    with xarray.open_mfdataset(days, combine="nested", concat_dim="time", **TRUSTING) as dataset:
        series = dataset.drop_encoding().chunk(time=-1)
        # Dask keeps whole maps and Zarr cuts them, which spares a task for each piece of each series.
        encoding = {"v": {"chunks": (len(days), SERIES_EDGE, SERIES_EDGE)}}
        series.to_zarr(output, encoding=encoding, consolidated=False)


def append(cube: Path, day: Path) -> None:
    """It compares no coordinates, and syncs nothing."""
    with xarray.open_dataset(day) as dataset, warnings.catch_warnings(action="ignore"):
        dataset.drop_vars(["lat", "lon"]).to_zarr(cube, append_dim="time", consolidated=True)


def gather(array: Path, batches: NDArray[np.int64], shape: Sequence[int], cache_bytes: int) -> Iterator[Cells]:
    """All reads of a batch are in flight together, and share their chunks. Cached chunks are not checked again."""
    spec = {"driver": "zarr3", "kvstore": {"driver": "file", "path": str(array)}, "recheck_cached_data": False}
    context = tensorstore.Context({"cache_pool": {"total_bytes_limit": cache_bytes}})
    source = tensorstore.open(spec, read=True, context=context).result()
    for origins in batches:
        with tensorstore.Batch() as together:
            boxes = (tuple(map(slice, origin.tolist(), (origin + shape).tolist())) for origin in origins)
            reads = [source[box].read(batch=together) for box in boxes]
        yield np.stack([read.result() for read in reads])


def open_reader(library: str, array: Path) -> Callable[[Region], Cells]:
    """Indexing, without a cache."""
    if library == "tensorstore":
        source = open_tensorstore(array)
        return lambda key: source[key].read().result()
    if library == "zarrista":
        opened = zarrista.Array.open(zarrista.store.FilesystemStore(str(array)), "/")
        return lambda key: cast(Cells, cast(Any, opened[key]).to_numpy())
    with zarr.config.set({"codec_pipeline.path": "zarrs.ZarrsCodecPipeline"}):
        return cast(Callable[[Region], Cells], zarr.open_array(array, mode="r").__getitem__)


def are_equal_datasets(first: Path, second: Path) -> bool:
    ours, theirs = (xarray.open_zarr(store, consolidated=False, chunks=None) for store in (first, second))
    return bool(ours.v.encoding["chunks"] == theirs.v.encoding["chunks"] and ours.equals(theirs))


def count_empty_in_memory(cells: Cells, chunks: Sequence[int]) -> Answer:
    return {"empty": sum(bool(np.isnan(cells[region]).all()) for region in tiles(cells.shape, chunks))}


def count_empty_with_dask(array: "zarr.Array[Any]", threads: int) -> Answer:
    blocks = dask.array.from_zarr(array)
    is_empty = blocks.map_blocks(lambda cells: np.full((1, 1, 1), np.isnan(cells).all()), chunks=(1, 1, 1), dtype=bool)
    return {"empty": int(is_empty.compute(scheduler="threads", num_workers=threads).sum())}
