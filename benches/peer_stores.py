"""The stores that peers.py times: a group with one float32 array, `v`, of sea temperatures with land as NaN."""

import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numcodecs
import numpy as np
import zarr
from numpy.typing import NDArray

Shape = tuple[int, int, int]
GIBIBYTE_CUBE: Shape = (32, 2048, 4096)


@dataclass(frozen=True)
class Layout:
    shape: Shape = GIBIBYTE_CUBE
    chunks: Shape = (4, 512, 512)
    shards: Shape | None = None
    compressor: Any = "auto"  # zstd, the default of Zarr v3
    zarr_format: Literal[2, 3] = 3


LAYOUTS = {
    "ocean-zstd": Layout(),
    "ocean-lz4": Layout(compressor=numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE), zarr_format=2),
    "ocean-raw": Layout(compressor=None),
    "ocean-sharded": Layout(chunks=(4, 128, 128), shards=(8, 1024, 1024)),
    "small-chunks": Layout(shape=(8, 2048, 4096), chunks=(1, 64, 64)),
    "time-slices": Layout(shape=(1024, 512, 512), chunks=(1, 512, 512)),
}


def scaled(shape: Shape, scale: float) -> Shape:
    """Only time is scaled, so that chunks keep their size and their share of land."""
    return (max(1, round(shape[0] * scale)), *shape[1:])


def mean_temperature(rows: int, columns: int) -> NDArray[np.float32]:
    """Two seas with ragged coasts. On the full grid, about half of the 512 x 512 tiles are all land."""
    north, east = np.ogrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]  # type: ignore[misc]
    raggedness = 0.12 * np.sin(47 * north + 3 * np.sin(31 * east)) * np.sin(71 * east)
    western_sea = np.hypot((north - 0.62) / 0.55, (east - 0.19) / 0.165)
    eastern_sea = np.hypot((north - 0.2) / 0.26, (east - 0.75) / 0.11)
    is_sea = np.minimum(western_sea, eastern_sea) + raggedness < 1
    return np.where(is_sea, 275 + 27 * north * (2 - north) + np.cos(11 * east), np.nan).astype(np.float32)


def write(path: Path, layout: Layout, scale: float) -> None:
    shape = scaled(layout.shape, scale)
    array = zarr.create_group(path, zarr_format=layout.zarr_format).create_array(
        "v",
        shape=shape,
        dtype=np.float32,
        chunks=layout.chunks,
        shards=layout.shards,
        compressors=layout.compressor,
        fill_value=np.nan,
        config={"write_empty_chunks": True},  # as zarr-python 2 did, so most archives have them
    )
    mean, weather = mean_temperature(*shape[1:]), np.random.default_rng(1)
    depth = (layout.shards or layout.chunks)[0]
    for first in range(0, shape[0], depth):
        anomaly = weather.standard_normal((min(depth, shape[0] - first), *mean.shape), np.float32) / 3
        # Instruments give two decimals, which is what lets the field compress.
        array[first : first + depth] = (mean + anomaly).round(2)


def provide(folder: Path, name: str, scale: float) -> Path:
    """The store of that name, written on first use. A scaled one is kept apart from the full one."""
    store = folder / (f"{name}.zarr" if scale == 1 else f"{name}-x{scale:g}.zarr")
    if not store.exists():
        unfinished = store.with_suffix(".unfinished")
        shutil.rmtree(unfinished, ignore_errors=True)
        write(unfinished, LAYOUTS[name], scale)
        unfinished.rename(store)
    return store
