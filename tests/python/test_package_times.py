"""What Python's objects for dates and times select."""

import datetime

import cftime
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import chunkscan

# Each fifth step is a whole second, and the others lie a nanosecond, a microsecond, a millisecond and a half after it.
OFFSETS = np.array([0, 1, 10**3, 10**6, 5 * 10**8], "m8[ns]")
TIMES = (np.datetime64("2020-01-01T23:59:58") + np.arange(4).astype("m8[s]")[:, None] + OFFSETS).ravel()


@pytest.fixture(scope="module")
def selected(tmp_path_factory):
    store = tmp_path_factory.mktemp("times") / "in.zarr"
    xr.Dataset({"v": ("time", np.arange(len(TIMES)))}, {"time": TIMES}).to_zarr(store, consolidated=False)
    return lambda pick: chunkscan.read(store, array="v", sel={"time": pick}).tolist()


@pytest.mark.parametrize(
    ("instant", "step"),
    [
        (datetime.datetime(2020, 1, 1, 23, 59, 59), 5),
        (datetime.datetime(2020, 1, 1, 23, 59, 59, 1), 7),
        (datetime.datetime(2020, 1, 2), 10),
        (datetime.datetime.fromisoformat("2020-01-02T01:59:59+02:00"), 5),
        (datetime.datetime.fromisoformat("2020-01-01T18:29:59.001-05:30"), 8),
        (pd.Timestamp("2020-01-02"), 10),
        (pd.Timestamp("2020-01-01T23:59:59.000000001"), 6),
        (pd.Timestamp("2020-01-02T00:59:59", tz="Europe/Berlin"), 5),
        (cftime.DatetimeProlepticGregorian(2020, 1, 1, 23, 59, 59), 5),
        (cftime.DatetimeProlepticGregorian(2020, 1, 1, 23, 59, 59, 500_000), 9),
        *[(np.datetime64("2020-01-01T23:59:59", unit), 5) for unit in ["s", "ms", "us", "ns"]],
        (xr.DataArray(np.datetime64("2020-01-01T23:59:59", "s")), 5),
        (xr.DataArray(cftime.DatetimeProlepticGregorian(2020, 1, 2)), 10),
    ],
    ids=str,
)
def test_an_object_with_seconds_is_one_instant(selected, instant, step):
    assert selected(instant) == [step]
    assert selected(slice(None, instant)) == list(range(step + 1))
    assert selected(slice(instant, None)) == list(range(step, len(TIMES)))


@pytest.mark.parametrize(
    ("period", "steps"),
    [
        ("2020-01-01T23:59:59", range(5, 10)),
        ("2020-01-01T23:59:59.000", range(5, 8)),
        (datetime.date(2020, 1, 2), range(10, 20)),
        (np.datetime64("2020-01-01T23:59"), range(10)),
        (np.datetime64("2020-01-02T00"), range(10, 20)),
        (np.datetime64("2020-01-02"), range(10, 20)),
        (np.datetime64("2020-01"), range(20)),
    ],
    ids=str,
)
def test_a_text_or_a_coarser_object_covers_its_period(selected, period, steps):
    assert selected(period) == list(steps)
