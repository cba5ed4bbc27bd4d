"""Means, histograms and quantiles, held to rational arithmetic and to NumPy."""

import csv
import math
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest

import chunkscan
from stores import CHUNKS, NAN, NUMBER_TYPES, SHAPE, patches, write

REAL_TYPES = [dtype for dtype in NUMBER_TYPES if np.dtype(dtype).kind != "c"]
LEVELS = [0, 0.02, 1 / 3, 0.5, 0.98, 1]
BINS = 7
ALL_FLAGS = ["--mean", "--histogram", BINS, "--quantiles", ",".join(map(str, LEVELS))]
ALL_KEYWORDS = {"mean": True, "histogram": BINS, "quantiles": LEVELS}
FIELDS = ["mean", "std", "infinite", "histogram", "quantiles"]


def noise(dtype):
    """Integers from one end of their type to the other, or floats of both signs and many exponents."""
    dtype = np.dtype(dtype)
    random = np.random.default_rng(11)
    if dtype.kind == "b":
        return random.random(SHAPE) < 0.3
    if dtype.kind in "iu":
        ends = np.iinfo(dtype)
        cells = random.integers(ends.min, ends.max, SHAPE, dtype, endpoint=True)
        cells[0, 0, :2] = ends.min, ends.max
        return cells
    widest = np.finfo(dtype).maxexp - 4
    cells = np.ldexp(random.uniform(-1, 1, SHAPE), random.integers(-widest, widest, SHAPE)).astype(dtype)
    cells[random.random(SHAPE) < 0.1] = NAN
    return cells


def exact_moments(cells, scale=1, offset=0):
    values = [Fraction(cell) * Fraction(scale) + Fraction(offset) for cell in cells[np.isfinite(cells)].tolist()]
    mean = sum(values) / len(values)
    variance = sum((value - mean) ** 2 for value in values) / len(values)
    return float(mean), float((Decimal(variance.numerator) / variance.denominator).sqrt())


def assert_close(found, expected):
    assert abs(found - expected) <= 4 * math.ulp(expected), (found, expected)


def assert_moments(found, expected):
    for own, exact in zip(found, expected, strict=True):
        assert_close(own, exact)


def assert_describes(array, cells, scale=1, offset=0):
    """`cells` are the valid ones, as stored."""
    assert array["infinite"] == np.isinf(cells).sum()
    assert_moments([array["mean"], array["std"]], exact_moments(cells, scale, offset))
    values = cells[np.isfinite(cells)].astype("f8") * scale + offset
    counts, edges = np.histogram(values, BINS)
    assert array["histogram"] == {"edges": edges.tolist(), "counts": counts.tolist(), "below": 0, "above": 0}
    assert array["quantiles"] == {"levels": LEVELS, "values": np.quantile(values, LEVELS).tolist()}


def scanned(cli, store, *flags):
    [array] = cli.json("scan", store, *flags)["arrays"]
    return array


def statistics(array):
    return {name: array[name] for name in FIELDS}


@pytest.fixture
def sea(tmp_path):
    """Steps 0 and 3 have no valid cell."""
    return write(tmp_path / "sea.zarr", patches() / 7, dimension_names=["time", "y", "x"])


@pytest.mark.parametrize("dtype", REAL_TYPES)
def test_every_real_type_is_exact(cli, tmp_path, backend, dtype):
    cells = noise(dtype)
    store = write(tmp_path / "a.zarr", cells, fill=0)
    assert_describes(scanned(cli, store, *ALL_FLAGS, "--empty", "nan", "--backend", backend), cells)


@pytest.mark.parametrize(
    "cells",
    [
        pytest.param(np.array([2.0**100, 1, -(2.0**100), 2], "f4"), id="cancelling"),
        pytest.param(1e15 + np.arange(9.0), id="far-from-zero"),
        pytest.param(np.array([1e-45, 3e-45, -1e-40, 0], "f4"), id="subnormal"),
        pytest.param(np.full(50, 0.1), id="constant"),
        pytest.param(np.full(50, -3, "i2"), id="constant-integers"),
        pytest.param(np.array([np.inf, 2.5, -np.inf, NAN, -1, np.inf, 8], "f4"), id="infinities"),
        pytest.param(np.array([np.inf, 2.5, -np.inf, NAN, -1], "f2"), id="short-infinities"),
    ],
)
def test_cells_that_defeat_float_sums(backend, cells):
    [array] = chunkscan.scan(cells, chunks=3, backend=backend, **ALL_KEYWORDS).to_dict()["arrays"]
    assert_describes(array, cells)


def test_the_bits_do_not_depend_on_chunks_threads_or_backend(cli, tmp_path):
    cells = noise("f4")
    whole = write(tmp_path / "whole.zarr", cells, SHAPE)
    sharded = write(tmp_path / "sharded.zarr", cells, CHUNKS, shards=(4, 8, 12))
    expected = statistics(scanned(cli, whole, *ALL_FLAGS, "--backend", "cpu", "--threads", 1))
    for flags in [["--backend", "cpu", "--threads", 3], ["--backend", "gpu"]]:
        assert statistics(scanned(cli, sharded, *ALL_FLAGS, *flags)) == expected


@pytest.mark.parametrize("scale", [0.125, -0.125])
def test_packed_cells_count_in_physical_units(cli, tmp_path, backend, scale):
    cells = patches("i2", fill=-999)
    attributes = {"scale_factor": scale, "add_offset": 273.0}
    store = write(tmp_path / "a.zarr", cells, fill=-999, attributes=attributes)
    assert_describes(scanned(cli, store, *ALL_FLAGS, "--backend", backend), cells[cells != -999], scale, 273)


def test_absent_chunks_count_when_their_fill_value_is_valid(cli, tmp_path, backend):
    cells = patches("f4", fill=2.5)
    store = write(tmp_path / "a.zarr", cells, fill=2.5, dense=False)
    array = scanned(cli, store, *ALL_FLAGS, "--by", 0, "--empty", "nan", "--backend", backend)
    assert array["stored"] < array["chunks"]
    assert_describes(array, cells)
    for step, mean, std in zip(cells, array["profile"]["mean"], array["profile"]["std"], strict=True):
        assert_moments([mean, std], exact_moments(step))


def test_only_selected_cells_count(cli, sea, backend):
    array = scanned(cli, sea, *ALL_FLAGS, "--isel", "time=2:,x=7:15", "--backend", backend)
    assert_describes(array, (patches() / 7)[2:, :, 7:15])


def test_cells_beyond_given_ends_are_counted_apart(cli, tmp_path, backend):
    values = np.array([-2.5, -2, -1, 0, 0.5, 1, 2, 2.25, 9, np.inf, NAN], "f4")
    store = write(tmp_path / "a.zarr", values, (4,))
    histogram = scanned(cli, store, "--histogram", "4:-2..2", "--backend", backend)["histogram"]
    assert histogram == {"edges": [-2, -1, 0, 1, 2], "counts": [1, 1, 2, 2], "below": 1, "above": 2}


@pytest.mark.parametrize(
    ("cells", "infinite"),
    [
        (np.full(4, NAN), 0),
        (np.array([np.inf, NAN, -np.inf], "f4"), 2),
        (np.array([1 + 2j], "c8"), 0),
        (np.array(["2020-01-01"], "M8[s]"), 0),
    ],
)
def test_without_a_finite_real_cell_there_are_no_statistics(backend, cells, infinite):
    [array] = chunkscan.scan(cells, chunks=2, backend=backend, **ALL_KEYWORDS).to_dict()["arrays"]
    assert statistics(array) == dict.fromkeys(FIELDS) | {"infinite": infinite}


@pytest.mark.parametrize(
    ("flags", "fields"),
    [
        (["--stats"], set()),
        (["--mean"], {"mean", "std", "infinite"}),
        (["--histogram", 3], {"histogram"}),
        (["--quantiles", 0.5], {"quantiles"}),
    ],
)
def test_each_flag_adds_its_own_fields_to_those_of_stats(cli, sea, flags, fields):
    array = scanned(cli, sea, *flags)
    assert array.keys() & set(FIELDS) == fields
    assert array["valid"] == np.isfinite(patches()).sum()


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_each_step_has_its_own_mean(cli, sea, backend, axis):
    profile = scanned(cli, sea, "--mean", "--by", axis, "--backend", backend)["profile"]
    for step, mean, std in zip(np.moveaxis(patches() / 7, axis, 0), profile["mean"], profile["std"], strict=True):
        if np.isnan(step).all():
            assert (mean, std) == (None, None)
        else:
            assert_moments([mean, std], exact_moments(step))


def test_the_csv_goes_to_standard_output_alone_and_unrounded(cli, sea, tmp_path):
    flags = ["--mean", "--by", "time"]
    printed = cli("scan", sea, *flags, "--csv", "-", cwd=tmp_path).stdout
    assert not (tmp_path / "-").exists()
    cli("scan", sea, *flags, "--csv", tmp_path / "steps.csv")
    assert printed == (tmp_path / "steps.csv").read_text()
    header, *rows = csv.reader(printed.splitlines())
    assert header[-2:] == ["mean", "std"]
    profile = scanned(cli, sea, *flags)["profile"]
    for column, name in [(-2, "mean"), (-1, "std")]:
        assert [float(row[column]) if row[column] else None for row in rows] == profile[name]


def test_the_table_draws_the_histogram(cli, tmp_path):
    store = write(tmp_path / "a.zarr", np.repeat([0.0, 1, 2], [40, 10, 20]), (16,))
    table = cli("scan", store, "--histogram", 3).stdout
    assert [line.count("#") for line in table.splitlines() if "#" in line] == [40, 10, 20]


def test_python_gives_the_commands_answers(cli, sea):
    [array] = chunkscan.scan(sea, by="time", **ALL_KEYWORDS).arrays
    expected = scanned(cli, sea, *ALL_FLAGS, "--by", "time")
    assert (array.mean, array.std, array.infinite) == (expected["mean"], expected["std"], 0)
    assert list(array.histogram.counts) == expected["histogram"]["counts"]
    assert list(array.quantiles.values) == expected["quantiles"]["values"]
    steps = array.profile.to_xarray()
    for name in ["mean", "std"]:
        np.testing.assert_array_equal(steps[name], np.array(expected["profile"][name], float))


def test_a_strided_numpy_array_with_a_marker(backend):
    cells = noise("i1")[::-1, ::2].T
    report = chunkscan.scan(cells, chunks=4, empty=5, backend=backend, **ALL_KEYWORDS)
    assert_describes(report.to_dict()["arrays"][0], cells[cells != 5])


def test_a_cluster_gives_the_same_bits(client, tmp_path):
    # Quantiles of float64 take several passes, so the workers are briefed several times.
    store = write(tmp_path / "a.zarr", noise("f8"))
    alone = chunkscan.scan(store, by=0, **ALL_KEYWORDS)
    shared = chunkscan.scan(store, by=0, client=client, **ALL_KEYWORDS)
    assert shared.to_dict()["arrays"] == alone.to_dict()["arrays"]


def test_the_most_bins_and_levels_are_taken():
    cells = np.arange(1001, dtype="f4")
    levels = np.linspace(0, 1, 1001)
    [array] = chunkscan.scan(cells, chunks=100, histogram=65536, quantiles=levels).arrays
    np.testing.assert_array_equal(array.histogram.counts, np.histogram(cells.astype("f8"), 65536)[0])
    np.testing.assert_array_equal(array.quantiles.values, np.quantile(cells.astype("f8"), levels))


@pytest.mark.parametrize(
    ("flags", "advice"),
    [
        (["--quantiles", "50"], "0.5"),
        (["--quantiles=-0.1"], "from 0 to 1"),
        (["--quantiles", "nan"], "from 0 to 1"),
        (["--quantiles", ",".join(["0.5"] * 1002)], "limit of 1001"),
        (["--histogram", "0"], "at least one bin"),
        (["--histogram", "many"], "number of bins"),
        (["--histogram", "5:9..1"], "lower first"),
        (["--histogram", "5:0..inf"], "finite"),
        (["--histogram", "65537"], "limit of 65536"),
        (["--by", "time", "--csv", "-", "--json"], "give --csv a file"),
    ],
)
def test_a_senseless_request_is_wrong_usage(cli, sea, flags, advice):
    done = cli("scan", sea, *flags, status=2)
    assert advice in done.stderr and not done.stdout


@pytest.mark.parametrize("keywords", [{"quantiles": [50]}, {"histogram": 0}, {"histogram": "5:1..1"}])
def test_python_refuses_them_too(sea, keywords):
    for subject in [sea, patches()]:
        with pytest.raises(ValueError, match=r"quantile|histogram"):
            chunkscan.scan(subject, chunks=None if subject is sea else 4, **keywords)
