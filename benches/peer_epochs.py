"""An epoch of shuffled patches, beside the loader that an expert would write. Both run in this process."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any

import numpy as np
import tensorstore
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

import peer_bucket
from peer_jobs import open_tensorstore
from peer_races import BATCH_SIZE, PATCH, TENSORSTORE
from peer_timing import Answer, Bench, print_row, run_function

SLAB_STEPS = 4


def corners_in_the_sea(cells: Any) -> int:
    return int(np.count_nonzero(cells[:, 0, 0, 0] > 0))


def shuffled_within_slabs(source: Any, origins: NDArray[np.int64]) -> Answer:
    """Reads 128 MiB of whole maps at a time, the next while this is drawn from, so that each chunk is decoded once."""
    chance = np.random.default_rng(0)
    starts = chance.permutation(range(0, source.shape[0], SLAB_STEPS))
    reads = (source[start : min(start + SLAB_STEPS, source.shape[0])].read() for start in starts)
    found, coming = 0, next(reads)
    for start in starts:
        slab, coming = coming.result(), next(reads, None)
        windows = sliding_window_view(slab, PATCH)
        own = chance.permutation(origins[origins[:, 0] // SLAB_STEPS == start // SLAB_STEPS]) - (start, 0, 0)
        for first in range(0, len(own), BATCH_SIZE):
            found += corners_in_the_sea(windows[tuple(own[first : first + BATCH_SIZE].T)])
    return {"found": found}


def epoch(title: str, store: str, *, shift: int = 0, is_remote: bool = False) -> Callable[[Bench], None]:
    """Every patch of the grid once. With a shift, a quarter of them lie across the edge of a chunk."""

    def job(bench: Bench) -> None:
        import chunkscan

        array = bench.array(store)
        counts = (np.array(open_tensorstore(array).shape) - (0, shift, shift)) // PATCH
        origins = np.argwhere(np.ones(counts)) * PATCH + (0, shift, shift)
        with ExitStack() as stack:
            open_ours, open_theirs = partial(chunkscan.open, array), partial(open_tensorstore, array)
            if is_remote:
                server = stack.enter_context(peer_bucket.serving_folder(array)).url
                open_ours = partial(chunkscan.open, f"s3://{peer_bucket.BUCKET}", endpoint=server, anonymous=True)
                spec = {"driver": "zarr3", "kvstore": f"{server}/{peer_bucket.BUCKET}/"}
                open_theirs = partial(lambda: tensorstore.open(spec).result())

            def our_epoch() -> Answer:
                batches = chunkscan.batches(open_ours(), origins, PATCH, size=BATCH_SIZE, seed=0)
                return {"found": sum(corners_in_the_sea(cells) for _, cells in batches)}

            ours, theirs = bench.race(
                partial(run_function, our_epoch),
                partial(run_function, lambda: shuffled_within_slabs(open_theirs(), origins)),
            )
        print_row(f"`batches`, {title}", ours, TENSORSTORE, theirs)

    return job
