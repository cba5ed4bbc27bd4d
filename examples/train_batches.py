"""Feed a model with shuffled, normalised batches of the patches that have data.

Run it as `python examples/train_batches.py [STORE [ARRAY]]`, on floats or packed integers along time, y and x.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import chunkscan

SAMPLE = Path(__file__).with_name("sample.zarr")
PATCH = (1, 16, 16)
STRIDE = (1, 8, 8)
MIN_VALID = 0.5
BATCH_SIZE = 32


def epoch(store: str | Path, name: str, seed: int = 0) -> Iterator[NDArray[np.floating]]:
    """One epoch."""
    [found] = chunkscan.scan(store, array=name, mean=True).arrays
    if found.mean is None or not found.std:
        raise ValueError(f"{name} has no spread of values to normalise by")

    # The mean is in physical units. Unpacking gives those too, and turns missing cells into NaN.
    array = chunkscan.open(store, array=name, unpack="float32")
    origins = array.patches(PATCH, stride=STRIDE, min_valid=MIN_VALID)
    for _, batch in chunkscan.batches(array, origins, PATCH, size=BATCH_SIZE, seed=seed):
        is_missing = np.isnan(batch)
        batch -= found.mean
        batch /= found.std
        batch[is_missing] = 0
        yield batch


def train_step(tensor: NDArray[np.floating]) -> None:
    """Stands for the model."""
    print(f"{len(tensor)} patches: mean {tensor.mean():+.2f}, std {tensor.std():.2f}")


def main(store: str | Path = SAMPLE, name: str = "sst") -> None:
    for batch in epoch(store, name):
        # The tensor shares the batch's memory. For PyTorch, `torch.from_dlpack` is the same call.
        train_step(np.from_dlpack(batch))


if __name__ == "__main__":
    main(*sys.argv[1:])
