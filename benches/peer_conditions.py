"""chunkscan beside itself, and beside the least that its job could cost. Each job prints its row of the table."""

import os
import shutil
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import zarr

import peer_bucket
import peer_floor
import peer_stores
from peer_races import SERIES, append_to_copy, days_of, require_same_cells
from peer_timing import Bench, Run, duration, mebibytes, print_row, require_agreement, run_command, run_report

MOST_OPEN_FILES = 256


def evict(files: list[Path]) -> None:
    """Only their contents: names and inodes stay cached, and so may whatever a virtual machine's host holds."""
    os.sync()  # Dirty pages would stay.
    for file in files:
        descriptor = os.open(file, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def cold(bench: Bench) -> None:
    array = bench.array("small-chunks")
    copy = shutil.copytree(array, bench.cleared("copy"))
    files = peer_bucket.files_of(array) + peer_bucket.files_of(copy)

    def run(*arguments: str | Path) -> Run:
        evict(files)
        return run_command(*arguments)

    for command in [("scan", array), ("diff", array, copy)]:
        default, many = bench.race(partial(run, *command), partial(run, *command, "--threads=32"))
        if default.disk_bytes and many.disk_bytes:
            note = f"{mebibytes(default.disk_bytes)} and {mebibytes(many.disk_bytes)} came from the disk"
        else:
            note = "**Not cold**: nothing came from a disk"
        job = f"`{command[0]}`, {len(peer_bucket.files_of(array / 'c')):,} small chunks out of the cache"
        print_row(job, default, "`--threads 32`", many, note)


def race_plate(bench: Bench, where: str, scan: Callable[[str], Run]) -> None:
    """Both stores hold the same chunks, so the ratio of the times is that of the chunk rates."""
    arrays: dict[str, int] = {}

    def totals(store: str) -> Run:
        run = scan(store)
        found = run.answer["arrays"]
        arrays[store] = len(found)
        return replace(run, answer={name: sum(each[name] for each in found) for name in ("chunks", "stored", "empty")})

    wells, whole = bench.race(partial(totals, "wells"), partial(totals, "whole"))
    chunks = whole.answer["chunks"]
    job = f"`scan`, {chunks:,} chunks in {arrays['wells']:,} arrays, {where}"
    rates = f"{chunks / wells.seconds:,.0f} and {chunks / whole.seconds:,.0f} chunks a second"
    print_row(job, wells, "the same chunks in one array", whole, rates)


def plate_on_disk(bench: Bench) -> None:
    plate = bench.store("plate")
    race_plate(bench, "on disk", lambda store: run_report("scan", plate / store))


def plate_on_bucket(bench: Bench) -> None:
    with peer_bucket.serving_folder(bench.store("plate")) as endpoint:
        run = partial(run_report, "scan", "--endpoint", endpoint.url, environment=endpoint.environment)
        race_plate(bench, "on S3 with 20 ms a request", lambda store: run(f"s3://{peer_bucket.BUCKET}/{store}"))


def floor(bench: Bench) -> None:
    """Neither time has a process's start-up. The floor is handed the names, which the scan has to list."""
    array, trifle = bench.array("small-chunks"), bench.array("one-chunk")
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    whole, least, start_up = bench.race(
        partial(run_command, "scan", array),
        peer_floor.prepare(peer_bucket.files_of(array / "c"), threads, bench.scratch),
        lambda: Run(run_command("scan", trifle).seconds),
    )
    scan = replace(whole, seconds=whole.seconds - start_up.seconds)
    note = f"{scan.seconds / least.seconds:.1f}x the floor, after taking off {duration(start_up.seconds)} of start-up"
    other = f"opening each file and reading 4 KiB, in C on {threads} threads"
    print_row(f"`scan`, {whole.answer['objects']:,} small chunks", scan, other, least, note)


def race_rechunks(bench: Bench, *sides: tuple[Path, str]) -> list[Run]:
    """A side is an array and its --max-mem. Their reports differ, so it is the outputs that are checked."""

    def rechunk(number: int, array: Path, limit: str) -> Run:
        return replace(run_command("rechunk", array, bench.cleared(str(number)), SERIES, "--max-mem", limit), answer={})

    runs = bench.race(*(partial(rechunk, number, *side) for number, side in enumerate(sides)))
    for source in {array for array, _ in sides}:
        outputs = [bench.scratch / str(number) for number, (array, _) in enumerate(sides) if array == source]
        require_same_cells(source, *(zarr.open_array(output, mode="r") for output in outputs))
    return runs


def rechunk_memory(bench: Bench) -> None:
    array = bench.array("time-slices")
    ample, tight = race_rechunks(bench, (array, "4GiB"), (array, "256MiB"))
    note = f"The peak at 256MiB is {mebibytes(tight.peak_bytes)}"
    print_row("`rechunk` to series, `--max-mem 4GiB`", ample, "`--max-mem 256MiB`", tight, note)


def rechunk_scaling(bench: Bench) -> None:
    """Under a limit that neither size fits in, so that both do the same kind of work."""
    arrays = bench.array("time-slices"), bench.array("few-time-slices")
    large, small = race_rechunks(bench, *((array, "64MiB") for array in arrays))
    many, few = (zarr.open_array(array, mode="r").nbytes for array in arrays)
    note = f"{many / few:.1f}x the size takes {large.seconds / small.seconds:.1f}x the time"
    print_row(f"`rechunk` to series, {mebibytes(many)} at `--max-mem 64MiB`", large, mebibytes(few), small, note)


def append_scaling(bench: Bench) -> None:
    long, short = bench.race(*(partial(append_to_copy, bench, store) for store in ("ten-years", "ten-days")))
    job = f"`append`, one day to a cube of {days_of(bench, 'ten-years')}"
    print_row(job, long, days_of(bench, "ten-days"), short, f"The shorter cube's peak is {mebibytes(short.peak_bytes)}")


def many_inputs(bench: Bench) -> None:
    """With `--stats`, so that every variable of every file is read."""
    folders = bench.store("many-small-files"), bench.store("few-small-files")
    counts = [len(list(folder.iterdir())) for folder in folders]

    def scan(folder: Path, days: int) -> Run:
        run = run_report("scan", folder / "*.nc", "--stats", open_files=MOST_OPEN_FILES)
        found = {array["path"]: array for array in run.answer["arrays"]}
        each = {"shape": [days, 4, 4], "valid": days * 16, "min": 0, "max": days - 1}
        require_agreement(found, {f"v{number:02}": each for number in range(peer_stores.SMALL_VARIABLES)})
        return replace(run, answer={})

    many, few = runs = bench.race(*(partial(scan, *side) for side in zip(folders, counts, strict=True)))
    shares = [
        f"{run.seconds / count * 1000:.2f} ms and {run.peak_bytes / count / 1024:.0f} KiB"
        for run, count in zip(runs, counts, strict=True)
    ]
    files = f"{counts[0]:,} small files of {peer_stores.SMALL_VARIABLES} variables"
    job = f"`scan --stats`, {files}, under `ulimit -n {MOST_OPEN_FILES}`"
    print_row(job, many, f"{counts[1]:,} files", few, f"{shares[0]} a file, against {shares[1]}")
