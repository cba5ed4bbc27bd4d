"""`plan` follows libSplash's rule for chunks, and keeps shards a multiple of them."""

import math

import numpy as np
import pytest

import stores


def libsplash_chunks(shape, cell_bytes):
    halved = cell_bytes * math.prod(max(length // 2, 1) for length in shape)
    target = max((size for size in (64 << 10 << step for step in range(7)) if size <= halved), default=64 << 10)
    chunks, before = [1] * len(shape), None
    while chunks != before:
        before = chunks.copy()
        for axis in sorted(range(len(shape)), key=shape.__getitem__):
            if 2 * chunks[axis] <= shape[axis] and 2 * cell_bytes * math.prod(chunks) <= target:
                chunks[axis] *= 2
    return chunks


def plan(cli, shape, *flags, dtype="f4"):
    return cli.json("plan", "--shape", shape, "--dtype", dtype, *flags)


@pytest.mark.parametrize("dtype", ["bool", "i2", "float32", "complex128"])
def test_chunk_shape(cli, dtype):
    random = np.random.default_rng(6)
    for rank in [1, 2, 3, 3, 4]:
        shape = [int(2**power) for power in random.uniform(0, 13, rank)]
        found = plan(cli, ",".join(map(str, shape)), dtype=dtype)
        assert (found["chunk_shape"], found["shard_shape"]) == (libsplash_chunks(shape, np.dtype(dtype).itemsize), None)


@pytest.mark.parametrize(("fit", "shards"), [("inside", [320, 20, 8]), ("cover", [384, 20, 8])])
def test_shards_are_multiples_of_chunks(cli, fit, shards):
    flags = ["--chunks", "64,10,8", "--shards", "1024,25,3", "--shard-fit", fit]
    assert plan(cli, "341,100,50", *flags)["shard_shape"] == shards
    assert "Adjusted" in cli("plan", "--shape", "341,100,50", "--dtype", "f4", *flags).stdout


def test_counts_and_sizes(cli):
    found = plan(cli, "100,30", "--chunks", "10,-1", "--shards", "40,-1")
    assert (found["chunk_bytes"], found["chunks"], found["objects"]) == (1200, 10, 3)


def test_fastest_first_reverses_every_given_shape(cli):
    found = plan(cli, "100,200,30", "--chunks", "10,20,3", "--shards", "50,40,30", "--fastest-first")
    assert (found["chunk_shape"], found["shard_shape"]) == ([3, 20, 10], [30, 40, 50])


def test_a_store_by_dimension_name(cli, tmp_path):
    before = stores.snapshot(stores.write_ocean(tmp_path, 3))
    found = stores.by_path(cli.json("plan", tmp_path, "--chunks", "time=-1,x=5"))
    assert found["sst"]["chunk_shape"] == [5, 4, 5]
    assert "time" not in found
    assert "height" in cli("plan", tmp_path, "--chunks", "height=2", status=1).stderr
    assert stores.snapshot(tmp_path) == before
