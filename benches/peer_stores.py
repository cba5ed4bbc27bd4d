"""What the benchmarks run on: stores and files with one float32 array, `v`, of sea temperatures with land as NaN.

Only the packed files, the small files, the image and the wide store hold something else.
"""

import itertools
import shutil
import struct
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal

import netCDF4
import numcodecs  # type: ignore[import-untyped]
import numpy as np
import xarray
import zarr
from numpy.typing import NDArray
from zarr.codecs import BloscCodec, BytesCodec, ShardingCodec

Shape = tuple[int, int, int]
GIBIBYTE_CUBE: Shape = (32, 2048, 4096)
MILLION_CHUNKS: Shape = (100, 200, 200)  # in chunks of 1x2x2
CUBE_DAY = (180, 360)
CUBE_CHUNKS: Shape = (30, 90, 90)
# Both end ten days into a chunk, so that one more day rewrites as much of either.
TEN_YEARS, TEN_DAYS = 3640, 10
SMALL_FILES, SMALL_VARIABLES = 10_000, 20
DIMENSIONS = ("time", "lat", "lon")
TIME_UNITS = "days since 2021-01-01"
LZ4 = numcodecs.Blosc("lz4", 5, numcodecs.Blosc.SHUFFLE)


@dataclass(frozen=True)
class Layout:
    shape: Shape = GIBIBYTE_CUBE
    chunks: Shape = (4, 512, 512)
    shards: Shape | None = None
    compressor: Any = "auto"  # zstd, the default of Zarr v3
    zarr_format: Literal[2, 3] = 3
    serializer: Any = "auto"
    missing_steps: tuple[int, ...] = ()
    has_flaw: bool = False  # one cell that the other stores lack


LAYOUTS = {
    "ocean-zstd": Layout(),
    "ocean-lz4": Layout(compressor=LZ4, zarr_format=2),
    "ocean-raw": Layout(compressor=None),
    "ocean-sharded": Layout(chunks=(4, 128, 128), shards=(8, 1024, 1024)),
    "small-chunks": Layout(shape=(8, 2048, 4096), chunks=(1, 64, 64)),
    "time-slices": Layout(shape=(1024, 512, 512), chunks=(1, 512, 512)),
    "few-time-slices": Layout(shape=(102, 512, 512), chunks=(1, 512, 512)),
    "ocean-gaps": Layout(missing_steps=(1, 16, 17, 18, 19, 26)),
    "ocean-flawed": Layout(compressor=LZ4, zarr_format=2, has_flaw=True),
    "one-chunk": Layout(shape=(1, 64, 64), chunks=(1, 64, 64)),
    "cube": Layout(shape=(16, 2048, 2048)),
    "slab": Layout(shape=(4, 2048, 2048)),
    "whole-shards": Layout((16, 1024, 2048), (16, 1024, 1024), serializer=ShardingCodec(chunk_shape=(4, 128, 128))),
    "million-plain": Layout(shape=MILLION_CHUNKS, chunks=(1, 200, 200), compressor=None),
}


def scaled(shape: Shape, scale: float) -> Shape:
    """Only time is scaled, so that chunks keep their size and their share of land."""
    return (max(1, round(shape[0] * scale)), *shape[1:])


def mean_temperature(rows: int, columns: int) -> NDArray[np.float32]:
    """Two seas with ragged coasts. On the full grid, about half of the 512 x 512 tiles are all land."""
    north, east = np.ogrid[0 : 1 : rows * 1j, 0 : 1 : columns * 1j]
    raggedness = 0.12 * np.sin(47 * north + 3 * np.sin(31 * east)) * np.sin(71 * east)
    western_sea = np.hypot((north - 0.62) / 0.55, (east - 0.19) / 0.165)
    eastern_sea = np.hypot((north - 0.2) / 0.26, (east - 0.75) / 0.11)
    is_sea = np.minimum(western_sea, eastern_sea) + raggedness < 1
    return np.where(is_sea, 275 + 27 * north * (2 - north) + np.cos(11 * east), np.nan).astype(np.float32)


def slabs(shape: Shape, depth: int) -> Iterator[tuple[int, NDArray[np.float32]]]:
    """The field, `depth` steps at a time, each with the number of its first step."""
    mean, weather = mean_temperature(*shape[1:]), np.random.default_rng(1)
    for first in range(0, shape[0], depth):
        anomaly = weather.standard_normal((min(depth, shape[0] - first), *mean.shape), np.float32) / 3
        # Instruments give two decimals, which is what lets the field compress.
        yield first, (mean + anomaly).round(2).astype(np.float32, copy=False)


def create(path: Path, layout: Layout, shape: Shape) -> "zarr.Array[Any]":
    return zarr.create_group(path, zarr_format=layout.zarr_format).create_array(
        "v",
        shape=shape,
        dtype=np.float32,
        chunks=layout.chunks,
        shards=layout.shards,
        serializer=layout.serializer,
        compressors=layout.compressor,
        fill_value=np.nan,
        dimension_names=DIMENSIONS if layout.zarr_format == 3 else None,
        config={"write_empty_chunks": True},  # as zarr-python 2 did, so most archives have them
    )


def write(layout: Layout, path: Path, scale: float) -> None:
    shape = scaled(layout.shape, scale)
    array = create(path, layout, shape)
    for first, cells in slabs(shape, (layout.shards or layout.chunks)[0]):
        cells[np.isin(first + np.arange(len(cells)), layout.missing_steps)] = np.nan
        array[first : first + len(cells)] = cells
    if layout.has_flaw:
        array[-1, -1, -1] = 0


def write_plate(path: Path, scale: float) -> None:
    """`whole` is one array, and `wells` has the very same chunk files in 2,000 arrays of four, two groups deep."""
    layout = Layout(shape=(8, 1280, 3200), chunks=(1, 64, 64))
    write(layout, path / "whole", scale)
    create(path / "well", layout, (1, 128, 128))
    group, array = ((path / "well" / name).read_bytes() for name in ("zarr.json", "v/zarr.json"))
    shutil.rmtree(path / "well")

    def put(key: str, content: bytes) -> None:
        file = path / "wells" / key
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)

    put("zarr.json", group)
    for step, row in itertools.product(range(scaled(layout.shape, scale)[0]), range(10)):
        put(f"{step}-{row}/zarr.json", group)
        for column in range(25):
            put(f"{step}-{row}/{column}/zarr.json", array)
            for y, x in itertools.product(range(2), repeat=2):
                chunk = path / f"whole/v/c/{step}/{2 * row + y}/{2 * column + x}"
                put(f"{step}-{row}/{column}/c/0/{y}/{x}", chunk.read_bytes())


def write_million_shard(path: Path, scale: float) -> None:
    """Lays out the shard itself, which spares a million calls of zarr-python's codecs."""
    shape = steps, rows, columns = scaled(MILLION_CHUNKS, scale)
    sharding = ShardingCodec(chunk_shape=(1, 2, 2), index_codecs=[BytesCodec()])
    create(path, Layout(chunks=shape, serializer=sharding, compressor=None), shape)
    _, cells = next(slabs(shape, steps))
    chunks = cells.reshape(steps, rows // 2, 2, columns // 2, 2).swapaxes(2, 3).astype("<f4")
    offsets = np.arange(0, chunks.nbytes, 16)
    index = np.column_stack([offsets, np.full_like(offsets, 16)]).astype("<u8")
    (path / "v/c/0/0").mkdir(parents=True)
    (path / "v/c/0/0/0").write_bytes(chunks.tobytes() + index.tobytes())


def coordinates(shape: Shape, first_day: int) -> dict[str, NDArray[Any]]:
    axes = (
        first_day + np.arange(shape[0], dtype="f8"),
        np.linspace(-90, 90, shape[1]),
        np.linspace(0, 360, shape[2], False),
    )
    return dict(zip(DIMENSIONS, axes, strict=True))


def create_netcdf(
    file: Path, shape: Shape, chunks: Shape, first_day: int = 0, *, is_packed: bool = False
) -> netCDF4.Dataset:
    """With shuffle and deflate at level 4, as netCDF4 compresses by default."""
    file.parent.mkdir(exist_ok=True)
    dataset = netCDF4.Dataset(file, "w")
    for name, values in coordinates(shape, first_day).items():
        dataset.createDimension(name, len(values))
        dataset.createVariable(name, "f8", (name,))[:] = values
    dataset["time"].units = TIME_UNITS
    edges = [min(pair) for pair in zip(chunks, shape, strict=True)]
    dtype, marker = (np.dtype("i2"), -32768) if is_packed else (np.dtype("f4"), np.nan)
    dataset.createVariable("v", dtype, DIMENSIONS, compression="zlib", chunksizes=edges, fill_value=marker)
    return dataset


def write_netcdf(path: Path, scale: float) -> None:
    shape, chunks = scaled((16, 2048, 4096), scale), Layout().chunks
    with create_netcdf(path / "ocean.nc", shape, chunks) as dataset:
        for first, cells in slabs(shape, chunks[0]):
            dataset["v"][first : first + len(cells)] = cells


def write_daily_files(path: Path, scale: float) -> None:
    one_day = (1, 360, 720)
    for day, cells in slabs(scaled((365, *one_day[1:]), scale), 1):
        with create_netcdf(path / f"{day:05}.nc", one_day, one_day, day) as dataset:
            dataset["v"][:] = cells


def write_packed_files(path: Path, scale: float) -> None:
    """Each day is packed into int16 between its own extremes, as ERA5's downloads were."""
    one_day = (1, 360, 720)
    for day, cells in slabs(scaled((365, *one_day[1:]), scale), 1):
        low, high = float(np.nanmin(cells)), float(np.nanmax(cells))
        factor, offset = (high - low) / 65000, (high + low) / 2
        with create_netcdf(path / f"{day:05}.nc", one_day, one_day, day, is_packed=True) as dataset:
            variable = dataset["v"]
            variable.set_auto_maskandscale(False)
            variable.setncatts({"scale_factor": factor, "add_offset": offset})
            variable[:] = np.nan_to_num(np.rint((cells - offset) / factor), nan=variable._FillValue).astype("i2")


def write_cube(days: int, path: Path, scale: float) -> None:
    """`cube.zarr`, by xarray, and its next day as `next.nc`. A scale changes only the number of full chunks."""
    depth = CUBE_CHUNKS[0]
    length = round(days // depth * scale) * depth + days % depth
    shape = (length + 1, *CUBE_DAY)
    cells = np.empty(shape, np.float32)
    for first, slab in slabs(shape, depth):
        cells[first : first + depth] = slab
    dataset = xarray.Dataset({"v": (DIMENSIONS, cells)}, coordinates(shape, 0))
    dataset["time"].attrs["units"] = TIME_UNITS
    encoding = {"v": {"chunks": CUBE_CHUNKS}, "time": {"chunks": (TEN_YEARS + 365,)}}
    with warnings.catch_warnings(action="ignore"):  # that Zarr v3 does not specify consolidated metadata
        dataset.isel(time=slice(length)).to_zarr(path / "cube.zarr", encoding=encoding, consolidated=True)
    dataset.isel(time=[length]).to_netcdf(path / "next.nc", encoding={"v": {"zlib": True}})


def write_small_files(count: int, path: Path, scale: float) -> None:
    """A netCDF-3 file for each day, in which every cell holds the number of the day. All are copies of one, patched."""
    stand_in = 123456.0
    path.mkdir()
    with netCDF4.Dataset(path / "model", "w", format="NETCDF3_CLASSIC") as dataset:
        for name, length in zip(DIMENSIONS, (1, 4, 4), strict=True):
            dataset.createDimension(name, length)
        dataset.createVariable("time", "f4", ("time",))[:] = stand_in
        dataset["time"].units = TIME_UNITS
        for number in range(SMALL_VARIABLES):
            dataset.createVariable(f"v{number:02}", "f4", DIMENSIONS)[:] = stand_in
            dataset[f"v{number:02}"].units = "K"
    model = (path / "model").read_bytes()
    (path / "model").unlink()
    for day in range(max(2, round(count * scale))):
        (path / f"{day:05}.nc").write_bytes(model.replace(struct.pack(">f", stand_in), struct.pack(">f", day)))


def write_image(path: Path, scale: float) -> None:
    """A microscope's stack of 512 MiB: uint16 counts with shot noise, in Blosc-zstd as OME-Zarr usually has them."""
    shape = scaled((64, 2048, 2048), scale)
    array = zarr.create_group(path).create_array(
        "v", shape=shape, dtype="u2", chunks=(1, 1024, 1024), compressors=BloscCodec(cname="zstd", shuffle="shuffle")
    )
    y, x = np.ogrid[: shape[1], : shape[2]]
    noise = np.random.default_rng(1)
    for z in range(shape[0]):
        glow = 100 + 3000 * (np.sin(y / 37 + z / 9) * np.sin(x / 53)).astype("f4").clip(0) ** 4
        array[z] = glow + np.sqrt(glow) * noise.standard_normal(glow.shape, np.float32)


def write_wide(path: Path, scale: float) -> None:
    """512 MiB of float64 whose every bit is in use, as a model writes them."""
    shape = scaled((16, 2048, 2048), scale)
    array = zarr.create_group(path).create_array("v", shape=shape, dtype="f8", chunks=(2, 512, 512), fill_value=np.nan)
    for first, cells in slabs(shape, 2):
        array[first : first + 2] = np.log(cells.astype("f8")) * np.linspace(1, 2, shape[2])


WRITERS: dict[str, Callable[[Path, float], None]] = {
    **{name: partial(write, layout) for name, layout in LAYOUTS.items()},
    "plate": write_plate,
    "image": write_image,
    "wide": write_wide,
    "million-shard": write_million_shard,
    "netcdf": write_netcdf,
    "daily-files": write_daily_files,
    "packed-files": write_packed_files,
    "ten-years": partial(write_cube, TEN_YEARS),
    "ten-days": partial(write_cube, TEN_DAYS),
    "many-small-files": partial(write_small_files, SMALL_FILES),
    "few-small-files": partial(write_small_files, SMALL_FILES // 10),
}


def provide(folder: Path, name: str, scale: float) -> Path:
    """The store of that name, written on first use. A scaled one is kept apart from the full one."""
    store = folder / (name if scale == 1 else f"{name}-x{scale:g}")
    if not store.exists():
        unfinished = folder / f"{store.name}.unfinished"
        shutil.rmtree(unfinished, ignore_errors=True)
        WRITERS[name](unfinished, scale)
        unfinished.rename(store)
    return store
