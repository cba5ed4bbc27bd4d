"""A slow NumPy reference for the patches of an open array, and random requests to hold it to."""

import itertools
import math

import numpy as np

from stores import assert_same_bits


def cut(cells, origins, shape, pad):
    """Looks up each cell of each patch by its own index."""
    batch = np.full((len(origins), *shape), pad, cells.dtype)
    for patch, origin in zip(batch, origins, strict=True):
        indices = np.indices(shape) + np.reshape(origin, (-1, *[1] * len(shape)))
        is_inside = np.all([(axis >= 0) & (axis < end) for axis, end in zip(indices, cells.shape, strict=True)], axis=0)
        patch[is_inside] = cells[tuple(indices[:, is_inside])]
    return batch


def origins_with_data(data, shape, stride, min_valid=0, valid=None):
    valid = data if valid is None else valid
    found = []
    for origin in itertools.product(*(range(0, end, step) for end, step in zip(valid.shape, stride, strict=True))):
        where = tuple(slice(start, start + edge) for start, edge in zip(origin, shape, strict=True))
        if data[where].any() and valid[where].sum() / math.prod(shape) >= min_valid:
            found.append(origin)
    return np.array(found, np.int64).reshape(len(found), valid.ndim)


def random_edges(random, lengths):
    """Mostly short, and now and then longer than the axis."""
    return tuple(int(random.integers(1, length + 3 if random.random() < 0.3 else 5)) for length in lengths)


def random_origins(random, lengths, shape, count):
    """Some reach outside the array, on either side, and a few miss it."""
    return random.integers(-np.array(shape), np.array(lengths) + 1, (count, len(lengths)))


def random_key(random, lengths):
    def bound(length):
        return None if random.random() < 0.5 else int(random.integers(-length - 2, length + 3))

    def item(length):
        if length and random.random() < 0.3:
            return int(random.integers(-length, length))
        return slice(bound(length), bound(length), random.choice([None, None, 1, 2, 3, 5, 7, -1, -2, -5, -7]))

    items = [item(length) for length in lengths]
    start, stop = sorted(random.integers(0, len(items) + 1, 2))
    return tuple([items, items[:stop], [*items[:start], ..., *items[stop:]]][random.integers(3)])


def assert_opens_as(array, cells, pad=np.nan, data=None, *, has_background=False, seed=0, rounds=2):
    """Without `data`, only NaN and NaT are missing."""
    random = np.random.default_rng(seed)
    data = cells == cells if data is None else data
    valid = cells == cells if has_background else data
    assert (array.shape, array.dtype) == (cells.shape, cells.dtype.newbyteorder("="))
    for _ in range(rounds):
        shape, stride = random_edges(random, cells.shape), random_edges(random, cells.shape)
        min_valid = random.choice([0, 0, 0.25, 0.5, 1])
        found = array.patches(shape, stride=stride, min_valid=min_valid)
        expected = origins_with_data(data, shape, stride, min_valid, valid)
        np.testing.assert_array_equal(found, expected, f"{shape=} {stride=} {min_valid=}", strict=True)
        origins = np.concatenate([found[:4], random_origins(random, cells.shape, shape, 8)])
        assert_same_bits(array.gather(origins, shape), cut(cells, origins, shape, pad))
        key = random_key(random, cells.shape)
        assert_same_bits(array[key], cells[key])
    assert_same_bits(array[...], cells)
