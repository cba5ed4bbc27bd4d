"""The verbs that work out or gather a new array, beside other tools. Each job prints its row."""

import os
import subprocess
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import tensorstore
import xarray
import zarr

from peer_jobs import Region, open_tensorstore, tiles
from peer_races import TENSORSTORE, require_same_cells
from peer_timing import Bench, print_row, run_command, run_function

LEVELS = 4


def create_like(source: Any, output: Path, shape: tuple[int, ...]) -> Any:
    """With the source's type and codecs, and its chunks along the last axes."""
    metadata = source.spec().to_json()["metadata"]
    grid = metadata["chunk_grid"]["configuration"]
    grid["chunk_shape"] = grid["chunk_shape"][-len(shape) :]
    metadata.pop("dimension_names", None)
    spec = {
        "driver": "zarr3",
        "kvstore": {"driver": "file", "path": str(output)},
        "metadata": metadata | {"shape": shape},
    }
    return tensorstore.open(spec, create=True, context=tensorstore.Context({"file_io_sync": False})).result()


def require_close(ours: Any, theirs: Any) -> None:
    if not np.allclose(ours, theirs, rtol=1e-6, equal_nan=True):
        sys.exit("the two sides wrote different cells")


def mean_of_valid(cells: Any) -> Any:
    is_valid = ~np.isnan(cells)
    with np.errstate(invalid="ignore"):
        return (cells.sum(0, "f8", where=is_valid) / is_valid.sum(0, "i4")).astype(cells.dtype)


def reduce(title: str, store: str, op: str, along_first: Callable[[Any], Any]) -> Callable[[Bench], None]:
    def by_tiles(array: Path, output: Path) -> None:
        source = open_tensorstore(array)
        result = create_like(source, output, source.shape[1:])

        def reduce_tile(tile: Region) -> None:
            result[tile] = along_first(source[(slice(None), *tile)].read().result())

        with ThreadPoolExecutor(os.cpu_count()) as threads:
            list(threads.map(reduce_tile, tiles(result.shape, result.chunk_layout.read_chunk.shape)))

    def job(bench: Bench) -> None:
        array = bench.array(store)
        ours, theirs = bench.race(
            lambda: run_command("reduce", array, bench.cleared("ours.zarr"), "--over=0", f"--op={op}"),
            lambda: run_function(by_tiles, array, bench.cleared("theirs.zarr")),
        )
        require_close(*(zarr.open_array(bench.scratch / name)[...] for name in ("ours.zarr", "theirs.zarr")))
        print_row(title, ours, TENSORSTORE, theirs)

    return job


def run_program(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def months(bench: Bench) -> None:
    folder = bench.store("daily-files")
    days = sorted(folder.glob("*.nc"))
    ours, theirs = bench.race(
        lambda: run_command("reduce", folder / "*.nc", bench.cleared("ours.zarr"), "--over=time=month", "--op=mean"),
        lambda: run_function(run_program, "cdo", "-s", "monmean", "-mergetime", *days, bench.cleared("theirs.nc")),
    )
    require_close(
        zarr.open_array(bench.scratch / "ours.zarr/v")[...], xarray.load_dataset(bench.scratch / "theirs.nc").v
    )
    print_row(f"`reduce`, {len(days)} files to monthly means", ours, "cdo", theirs)


def convert(bench: Bench) -> None:
    """Neither side compresses, since they have no codec in common at which both are good."""
    file = bench.store("netcdf") / "ocean.nc"
    ours, theirs = bench.race(
        lambda: run_command(
            "rechunk", file, bench.cleared("ours.zarr"), "--array=v", "--chunks=-1,256,256", "--compressor=none"
        ),
        lambda: run_function(
            run_program, "nccopy", "-d0", "-h", "1G", "-c", "time/,lat/256,lon/256", file, bench.cleared("theirs.nc")
        ),
    )
    with xarray.open_dataset(bench.scratch / "theirs.nc") as copy:
        require_same_cells(bench.scratch / "ours.zarr/v", copy.v)
    print_row("`rechunk`, netCDF-4 to uncompressed series", ours, "nccopy", theirs)


def write_levels(array: Path, output: Path) -> None:
    """Each level is taken from the finest, which is held in memory and written again."""
    source = open_tensorstore(array)
    finest = tensorstore.array(source.read().result())
    for level in range(LEVELS):
        cells = tensorstore.downsample(finest, [1, 2**level, 2**level], "mean")
        create_like(source, output / str(level), cells.shape).write(cells).result()


def pyramid(bench: Bench) -> None:
    array = bench.array("image")
    ours, theirs = bench.race(
        lambda: run_command("pyramid", array, bench.cleared("ours.zarr"), f"--levels={LEVELS}"),
        lambda: run_function(write_levels, array, bench.cleared("theirs.zarr")),
    )
    last = LEVELS - 1
    require_close(
        *(zarr.open_array(bench.scratch / name)[...] for name in (f"ours.zarr/{last}/data", f"theirs.zarr/{last}"))
    )
    print_row("`pyramid`, image", ours, TENSORSTORE, theirs)


def consolidate(bench: Bench) -> None:
    """The second fragment lies off the grid of chunks, so every chunk is encoded anew."""
    array = bench.array("cube")
    steps = zarr.open_array(array, mode="r").shape[0]

    def overlay(output: Path) -> None:
        source = open_tensorstore(array)
        merged = np.concatenate([source[:1].read().result(), source.read().result()])
        create_like(source, output, (steps + 1, *source.shape[1:])).write(merged).result()

    ours, theirs = bench.race(
        lambda: run_command("consolidate", f"{array}@0,0,0", f"{array}@1,0,0", "--output", bench.cleared("ours.zarr")),
        lambda: run_function(overlay, bench.cleared("theirs.zarr")),
    )
    require_same_cells(bench.scratch / "ours.zarr", zarr.open_array(bench.scratch / "theirs.zarr"))
    print_row("`consolidate`, 256 MiB", ours, TENSORSTORE, theirs)
