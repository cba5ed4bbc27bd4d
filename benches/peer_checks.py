"""The verbs that check and drop, beside other tools and beside the codec alone. Each job prints its row."""

import os
import shutil
import zlib
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numcodecs  # type: ignore[import-untyped]
import numpy as np

from peer_bucket import files_of
from peer_jobs import Cells, Region, for_each_chunk, open_tensorstore
from peer_races import TENSORSTORE
from peer_timing import Answer, Bench, print_row, run_command, run_function

TOLERANCE = 0.01


def decode_alone(array: Path) -> Answer:
    """libzstd on every core, into a buffer that it reuses. Like chunkscan, it decodes equal empty chunks once."""
    files = files_of(array / "c")
    workers = os.cpu_count() or 1

    def decode_share(worker: int) -> None:
        seen: set[bytes] = set()
        cells = np.empty((4, 512, 512), np.float32)
        for file in files[worker::workers]:
            stored = file.read_bytes()
            is_small = len(stored) < 4096
            if not (is_small and stored in seen):
                numcodecs.Zstd().decode(stored, out=cells)
            if is_small:
                seen.add(stored)

    with ThreadPoolExecutor(workers) as threads:
        list(threads.map(decode_share, range(workers)))
    return {"checked": len(files)}


def verify(bench: Bench) -> None:
    array = bench.array("ocean-zstd")
    ours, theirs, codec = bench.race(
        partial(run_command, "verify", array),
        partial(run_function, lambda: {"checked": len(for_each_chunk(array, lambda *_: None))}),
        partial(run_function, decode_alone, array),
    )
    print_row("`verify`", ours, TENSORSTORE, theirs)
    print_row("`verify`", ours, "libzstd alone", codec)


def fingerprint(bench: Bench) -> None:
    """The peer's CRC-32 of each chunk is less than a fingerprint, since it depends on the chunks."""
    array = bench.array("ocean-zstd")

    def checksums() -> None:
        for_each_chunk(array, lambda _, cells: zlib.crc32(cells.data))

    ours, theirs = bench.race(partial(run_command, "fingerprint", array), partial(run_function, checksums))
    print_row("`fingerprint`", ours, "tensorstore, CRC-32", theirs)


def count_distant(first: Path, second: Path) -> Answer:
    """Less than `diff --atol`, which also finds the errors and the box."""
    copy = open_tensorstore(second)

    def compare(region: Region, cells: Cells) -> int:
        others = copy[region].read().result()
        return int(np.count_nonzero((np.abs(cells - others) > TOLERANCE) | (np.isnan(cells) != np.isnan(others))))

    return {"differing": sum(for_each_chunk(first, compare))}


def diff_within(bench: Bench) -> None:
    pair = bench.array("ocean-zstd"), bench.array("ocean-flawed")
    ours, theirs = bench.race(
        partial(run_command, "diff", *pair, f"--atol={TOLERANCE}", status=1),
        partial(run_function, count_distant, *pair),
    )
    print_row("`diff --atol`", ours, TENSORSTORE, theirs)


def remove_empty(array: Path) -> Answer:
    def remove_if_empty(region: Region, cells: Cells) -> bool:
        is_empty = bool(np.isnan(cells).all())
        if is_empty:
            index = (str(axis.start // edge) for axis, edge in zip(region, cells.shape, strict=True))
            array.joinpath("c", *index).unlink()
        return is_empty

    return {"removed": sum(for_each_chunk(array, remove_if_empty))}


def prune(bench: Bench) -> None:
    def fresh_copy() -> Path:
        return shutil.copytree(bench.array("ocean-zstd"), bench.cleared("copy.zarr"), copy_function=os.link)

    ours, theirs = bench.race(
        lambda: run_command("prune", fresh_copy()), lambda: run_function(remove_empty, fresh_copy())
    )
    print_row("`prune`", ours, TENSORSTORE, theirs)
