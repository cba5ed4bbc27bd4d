"""chunkscan beside other tools. Each job prints its rows of the table."""

import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import blosc2  # type: ignore[import-untyped]
import numpy as np
import xarray
import zarr

import peer_bucket
import peer_jobs
import peer_stores
from peer_timing import MIB, Answer, Bench, Run, print_row, run_command, run_function, run_report

TENSORSTORE = "tensorstore"
SERIES = f"--chunks=-1,{peer_jobs.SERIES_EDGE},{peer_jobs.SERIES_EDGE}"
QUANTILES = f"--quantiles={','.join(map(str, peer_jobs.QUANTILES))}"
PATCH = (1, 64, 64)
BATCHES, BATCH_SIZE = 16, 256
CACHE_BYTES = 256 * MIB
TILES, TILE_EDGE = 200, 256


def require_same_cells(source: Path, *copies: Any) -> None:
    original = zarr.open_array(source, mode="r")
    # In these tiles no chunk of any layout is decoded twice.
    for region in peer_jobs.tiles(original.shape, (original.shape[0], 512, 512)):
        cells = np.asarray(original[region])
        if not all(np.array_equal(cells, copy[region], equal_nan=True) for copy in copies):
            sys.exit(f"a copy of {source} differs in {region}")


def best_reader(runs: list[Run]) -> tuple[str, Run]:
    return min(zip(peer_jobs.READERS, runs, strict=True), key=lambda named: named[1].seconds)


def scan(
    title: str, store: str, peer: Callable[[Path], Answer] = peer_jobs.count_empty, *options: str
) -> Callable[[Bench], None]:
    def job(bench: Bench) -> None:
        array = bench.array(store)
        ours, theirs = bench.race(partial(run_command, "scan", array, *options), partial(run_function, peer, array))
        print_row(title, ours, TENSORSTORE, theirs)

    return job


def scan_netcdf(title: str, peer: Callable[[Path], Answer], *options: str) -> Callable[[Bench], None]:
    def job(bench: Bench) -> None:
        file = bench.store("netcdf") / "ocean.nc"
        ours, theirs = bench.race(
            partial(run_command, "scan", file, "--array=v", *options), partial(run_function, peer, file)
        )
        print_row(title, ours, "h5py", theirs)

    return job


def scan_files(bench: Bench) -> None:
    folder = bench.store("packed-files")
    days = sorted(folder.glob("*.nc"))
    ours, theirs = bench.race(
        partial(run_command, "scan", folder / "*.nc", "--array=v", "--by=time", "--stats", "--unpack=float32"),
        partial(run_function, peer_jobs.find_steps_in_files, days),
    )
    job = f"`scan --by time --stats --unpack float32`, {len(days)} daily packed netCDF files"
    print_row(job, ours, "xarray", theirs)


def diff(bench: Bench) -> None:
    """The copy has another codec, so that all is decoded, and one wrong cell, so that there is something to find."""
    pair = bench.array("ocean-zstd"), bench.array("ocean-flawed")
    ours, theirs = bench.race(
        partial(run_command, "diff", *pair, status=1), partial(run_function, peer_jobs.count_differing, *pair)
    )
    print_row("`diff`, zstd against Blosc-LZ4", ours, TENSORSTORE, theirs)


def export(bench: Bench) -> None:
    array, blocks = bench.array("ocean-zstd"), ",".join(map(str, peer_jobs.EXPORT_BLOCKS))
    ours, theirs = bench.race(
        lambda: run_command("export", array, bench.cleared("ours.b2nd"), "--blocks", blocks),
        lambda: run_function(peer_jobs.export, array, bench.cleared("theirs.b2nd")),
    )
    files = [bench.scratch / "ours.b2nd", bench.scratch / "theirs.b2nd"]
    require_same_cells(array, *(blosc2.open(str(file), mode="r") for file in files))
    our_size, their_size = (file.stat().st_size / MIB for file in files)
    print_row(f"`export`, to {our_size:.1f} MiB against {their_size:.1f}", ours, "python-blosc2", theirs)


def rechunk(bench: Bench) -> None:
    array = bench.array("time-slices")
    ours, theirs = bench.race(
        lambda: run_command("rechunk", array, bench.cleared("ours.zarr"), SERIES, "--max-mem=256MiB"),
        lambda: run_function(peer_jobs.rechunk, array, bench.cleared("theirs.zarr")),
    )
    require_same_cells(array, *(zarr.open_array(bench.scratch / name) for name in ("ours.zarr", "theirs.zarr")))
    print_row("`rechunk`, time slices to series", ours, TENSORSTORE, theirs)


def concat(bench: Bench) -> None:
    """Both sides write zstd at its default level, which is xarray's choice."""
    days, edge = sorted(bench.store("daily-files").glob("*.nc")), peer_jobs.SERIES_EDGE
    options = ["--dim=time", f"--chunks=time=-1,lat={edge},lon={edge}", "--compressor=zstd:3"]
    ours, theirs = bench.race(
        lambda: run_command("concat", *days, "--output", bench.cleared("ours.zarr"), *options),
        lambda: run_function(peer_jobs.concat, days, bench.cleared("theirs.zarr")),
    )
    if not peer_jobs.are_equal_datasets(bench.scratch / "ours.zarr", bench.scratch / "theirs.zarr"):
        sys.exit("concat and xarray wrote different datasets")
    print_row(f"`concat`, {len(days)} daily netCDF files to series", ours, "xarray", theirs)


def append_with_command(cube: Path, day: Path) -> Run:
    run = run_report("append", cube, day)
    if run.answer["appended"] != 1:
        sys.exit(f"append added {run.answer['appended']} days to {cube}, not one")
    return Run(run.seconds, peak_bytes=run.peak_bytes)


def append_to_copy(bench: Bench, store: str, append: Callable[[Path, Path], Run] = append_with_command) -> Run:
    """Each run gets a fresh copy of the cube, which lacks the day. Its last chunks are checked afterwards."""
    original, day = bench.store(store) / "cube.zarr", bench.store(store) / "next.nc"
    cube = shutil.copytree(original, bench.cleared("cube.zarr"))
    os.sync()
    run = append(cube, day)
    before, after = (xarray.open_zarr(each, consolidated=True, chunks=None) for each in (original, cube))
    first = max(0, before.sizes["time"] - peer_stores.CUBE_CHUNKS[0])
    expected = xarray.concat([before.isel(time=slice(first, None)), xarray.load_dataset(day)], "time")
    if not after.isel(time=slice(first, None)).equals(expected):
        sys.exit(f"the copy of {original} does not end with its own days and then {day}")
    return run


def days_of(bench: Bench, store: str) -> str:
    return f"{zarr.open_array(bench.store(store) / 'cube.zarr/time', mode='r').shape[0]:,} days"


def append(bench: Bench) -> None:
    ours, theirs = bench.race(
        partial(append_to_copy, bench, "ten-years"),
        partial(append_to_copy, bench, "ten-years", partial(run_function, peer_jobs.append)),
    )
    print_row(f"`append`, one day to a cube of {days_of(bench, 'ten-years')}", ours, "xarray", theirs)


def gather(title: str, store: str) -> Callable[[Bench], None]:
    """Each side opens the array with an empty cache of the same size, in this process, and draws the same patches."""

    def job(bench: Bench) -> None:
        import chunkscan

        array = bench.array(store)
        # Off the grid of chunks, and wholly inside the array, since tensorstore does not pad.
        candidates = chunkscan.open(array).patches(PATCH, stride=(1, 48, 48), min_valid=0.8)
        candidates = candidates[(candidates + PATCH <= zarr.open_array(array, mode="r").shape).all(axis=1)]
        batches = np.random.default_rng(1).choice(candidates, (BATCHES, BATCH_SIZE))

        def our_batches() -> Iterator[Any]:
            opened = chunkscan.open(array, cache=CACHE_BYTES)
            return (opened.gather(origins, PATCH) for origins in batches)

        def timed(draw: Callable[[], Iterator[Any]]) -> Run:
            run = run_function(lambda: {"batches": list(draw())})
            return Run(run.seconds, {"checksums": [zlib.crc32(batch) for batch in run.answer["batches"]]})

        their_batches = partial(peer_jobs.gather, array, batches, PATCH, CACHE_BYTES)
        ours, theirs = bench.race(partial(timed, our_batches), partial(timed, their_batches))
        print_row(f"`gather`, {BATCHES} batches of {BATCH_SIZE} random patches, {title}", ours, "tensorstore", theirs)

    return job


def tiles(title: str, store: str) -> Callable[[Bench], None]:
    """Each side opens the array without a cache, in this process, and reads the same tiles one after another."""

    def job(bench: Bench) -> None:
        import chunkscan

        array = bench.array(store)
        last_starts = np.subtract(zarr.open_array(array, mode="r").shape, (1, TILE_EDGE, TILE_EDGE))
        starts = np.random.default_rng(1).integers(0, last_starts, (TILES, 3), endpoint=True).tolist()
        keys = [np.s_[step : step + 1, y : y + TILE_EDGE, x : x + TILE_EDGE] for step, y, x in starts]

        def our_tiles() -> list[Any]:
            opened = chunkscan.open(array, cache=0)
            return [opened[key] for key in keys]

        def their_tiles(library: str) -> list[Any]:
            return list(map(peer_jobs.open_reader(library, array), keys))

        def timed(read_all: Callable[[], list[Any]]) -> Run:
            run = run_function(lambda: {"tiles": read_all()})
            return Run(run.seconds, {"checksums": [zlib.crc32(tile) for tile in run.answer["tiles"]]})

        peers = (partial(timed, partial(their_tiles, library)) for library in peer_jobs.READERS)
        ours, *others = bench.race(partial(timed, our_tiles), *peers)
        print_row(f"Indexing, {TILES} tiles of {TILE_EDGE}x{TILE_EDGE}, {title}", ours, *best_reader(others))

    return job


def read(bench: Bench) -> None:
    """Each side opens the array and reads all of it, in this process."""
    import chunkscan

    array = bench.array("ocean-zstd")
    everything = tuple(map(slice, zarr.open_array(array, mode="r").shape))
    expected = peer_jobs.open_reader("tensorstore", array)(everything).view(np.uint32)

    def read_with(name: str) -> Any:
        return chunkscan.read(array) if name == "chunkscan" else peer_jobs.open_reader(name, array)(everything)

    def timed(name: str) -> Run:
        run = run_function(lambda: {"cells": read_with(name)})
        if not np.array_equal(run.answer["cells"].view(np.uint32), expected):
            sys.exit(f"{name} reads other cells than tensorstore")
        return Run(run.seconds)

    ours, *others = bench.race(*(partial(timed, name) for name in ("chunkscan", *peer_jobs.READERS)))
    print_row("`chunkscan.read`, zstd", ours, *best_reader(others))


def numpy(bench: Bench) -> None:
    """All NaN, so that no chunk can be left early."""
    import chunkscan

    layout = peer_stores.Layout()
    cells = np.full(peer_stores.scaled(layout.shape, bench.scale), np.nan, np.float32)
    ours, theirs = bench.race(
        partial(run_function, lambda: {"empty": chunkscan.scan(cells, chunks=layout.chunks).arrays[0].empty}),
        partial(run_function, peer_jobs.count_empty_in_memory, cells, layout.chunks),
    )
    print_row("`chunkscan.scan` on NumPy, all NaN", ours, "`np.isnan(block).all()`", theirs)


def remote(bench: Bench) -> None:
    with peer_bucket.serving(bench.array("ocean-zstd"), bench.scratch) as bucket:
        traffic: dict[str, str] = {}

        def our_turn() -> Run:
            run = run_command("scan", bucket.url, "--endpoint", bucket.proxy.url, environment=bucket.environment)
            traffic["ours"] = bucket.take_traffic()
            return run

        def their_turn() -> Run:
            run = run_function(bucket.count_empty_with_dask)
            traffic["theirs"] = bucket.take_traffic()
            return run

        ours, theirs = bench.race(our_turn, their_turn)
    job = f"`scan`, zstd on S3 with 20 ms a request ({traffic['ours']})"
    print_row(job, ours, f"Dask + zarr-python ({traffic['theirs']})", theirs)
