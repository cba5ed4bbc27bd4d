"""`diff` within a tolerance, held to NumPy in float64."""

import math
import re
from fractions import Fraction

import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import NAN, SHAPE, write


def of(first, second, **options):
    (array,) = chunkscan.diff(first, second, **options).arrays
    return array


def stored(path, values, dtype, chunks):
    """Returns the physical values that it holds. Integers are packed, and floats have a marker beside NaN."""
    if np.dtype(dtype).kind == "f":
        cells = np.where(np.isnan(values) & (np.arange(SHAPE[2]) % 2 == 0), -99, values).astype(dtype)
        write(path, cells, chunks, fill=-99, dense=False)
        return np.where(cells == -99, NAN, cells.astype("f8"))
    cells = np.where(np.isnan(values), 127, np.round((values + 1.5) / 0.1)).astype(dtype)
    write(path, cells, chunks, fill=127, dense=False, attributes={"scale_factor": 0.1, "add_offset": -1.5})
    return np.where(cells == 127, NAN, cells * 0.1 - 1.5)


@pytest.mark.parametrize("chunks", [(2, 4, 6), (5, 3, 17)], ids=["aligned", "retiled"])
@pytest.mark.parametrize("types", ["f4 f4", "f8 f4", "f2 f8", "f4 i2", "u1 f4", "i1 u4", "i4 u2", "i8 f4", "f8 u8"])
def test_counts_and_errors_are_numpys(tmp_path, backend, types, chunks):
    rng = np.random.default_rng(0)
    values = rng.uniform(0, 10, SHAPE)
    values[:2] = values[rng.random(SHAPE) < 0.1] = NAN
    others = values + rng.normal(0, 0.05, SHAPE)
    others[4, 8:, 12:] = NAN
    a = stored(tmp_path / "a", values, types[:2], (2, 4, 6))
    b = stored(tmp_path / "b", others, types[3:], chunks)
    errors = np.abs(a - b)
    one_sided = np.isnan(a) != np.isnan(b)
    squares = [Fraction(error) ** 2 for error in errors[~np.isnan(errors)]]
    for atol, rtol in [(0.1, None), (None, 0.02), (0.03, 0.01), (0, 0)]:
        report = chunkscan.diff(tmp_path / "a", tmp_path / "b", atol=atol, rtol=rtol, backend=backend)
        found = report.arrays[0]
        differs = one_sided | (errors > (atol or 0) + (rtol or 0) * np.abs(b))
        assert (found.differing, found.missing_on_one_side) == (differs.sum(), one_sided.sum())
        assert found.differing_region == tuple((along.min(), along.max() + 1) for along in differs.nonzero())
        assert (found.max_error, found.rms_error) == (np.nanmax(errors), math.sqrt(sum(squares) / len(squares)))
        has_a_kernel = "i8" not in types and "u8" not in types
        assert (report.work.chunks_reduced_on_gpu > 0) == (backend == "gpu" and has_a_kernel)


@pytest.mark.parametrize(
    ("first", "second", "differing", "max_error"),
    [
        (np.array([np.inf, -np.inf, 0.0]), np.array([np.inf, -np.inf, -0.0], "f4"), 0, 0),
        (np.array([1.0, np.inf, 1e308]), np.array([np.inf, -np.inf, -1e308]), 3, np.inf),
        (np.array([NAN, NAN]), np.array([NAN, 1]), 1, None),
        (np.array([2**62 + 1, 5]), np.array([2**62, 5], "u8"), 1, 1),
        (np.array([2**53 + 1]), np.array([2.0**53]), 1, 1),
        (np.array([4 + 5j, complex(1, NAN)], "c8"), np.array([1 + 1j, NAN]), 1, 5),
        (np.array([True, False]), np.array([1.25, 0]), 0, 0.25),
        (np.array(1.0), np.array(3, "i1"), 1, 2),
    ],
)
def test_awkward_values(tmp_path, backend, first, second, differing, max_error):
    paths = [write(tmp_path / name, cells, cells.shape, fill=0) for name, cells in [("a", first), ("b", second)]]
    found = of(*paths, atol=0.5, rtol=1e-300, backend=backend)
    assert (found.differing, found.max_error) == (differing, max_error)


def test_absent_chunks_count_without_being_visited(tmp_path):
    for name, fill in [("a", 4), ("b", 7)]:
        options = {"shape": (10**6, 10**6), "chunks": (10, 10), "attributes": {"_FillValue": -1}}
        zarr.create_array(tmp_path / name, dtype="i2", fill_value=fill, **options)[0, 0] = 1
    assert of(tmp_path / "a", tmp_path / "b", atol=2).differing == 10**12 - 1
    found = of(tmp_path / "a", tmp_path / "b", atol=3)
    assert (found.differing, found.max_error, found.rms_error) == (0, 3, pytest.approx(3))


def days(path, start, units="K"):
    cells = xr.DataArray([1.0, 2.0, 3.0], {"time": xr.date_range(start, periods=3)}, attrs={"units": units})
    cells.to_dataset(name="v").to_zarr(path, encoding={"time": {"units": "days since 1900-01-01"}}, consolidated=False)
    return path


def test_a_tolerance_excuses_neither_other_days_nor_other_units(tmp_path):
    report = chunkscan.diff(days(tmp_path / "a", "2020-01-01"), days(tmp_path / "b", "2020-01-02", "C"), atol=9, rtol=1)
    assert (report.arrays["time"].differing, [array.path for array in report.mismatched]) == (3, ["v"])


def test_the_table_tells_errors_and_dates(cli, tmp_path):
    first, second = (days(tmp_path / name, "2020-01-01") for name in "ab")
    zarr.open_array(second / "v", mode="r+")[1] = 2.123456
    assert re.search(
        r"0\.123 +0\.0713[^$]*the same within the tolerance", cli("diff", first, second, "--atol=0.2").stdout
    )
    assert "v differs within time 2020-01-02." in cli("diff", first, second, status=1).stdout


@pytest.mark.parametrize("tolerance", ["-1", "nan", "inf"])
def test_a_tolerance_is_a_finite_distance(cli, tolerance):
    assert "finite number from 0" in cli("diff", "a", "b", "--rtol", tolerance, status=2).stderr


def test_a_cluster_finds_what_one_process_does(client, tmp_path):
    paths = [write(tmp_path / str(seed), np.random.default_rng(seed).random(SHAPE)) for seed in range(2)]
    assert of(*paths, atol=0.5).to_dict() == of(*paths, atol=0.5, client=client).to_dict()
