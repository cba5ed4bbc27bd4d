"""A selection means what it seems to, or is refused. A profile hides no step that is out of order."""

import csv

import cftime
import numpy as np
import pytest
import xarray as xr

from netcdf_files import add, along, create
from stores import NAN, by_path, read, statistics

EAST = np.arange(0.0, 360, 15)
CENTRED = np.arange(-172.5, 180, 15)
DAYS = "days since 2001-03-01"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.nc"


def select(cli, path, pick):
    """The indices that were selected, and the warnings."""
    report = cli.json("scan", path, "--array", "step", "--sel", pick)
    [region] = report["arrays"][0]["region"]
    return list(range(*region)), report["warnings"]


# The axis, the range, and whether that wraps.
LONGITUDES = {
    "west of zero": (EAST, -40, 50, True),
    "east of 360": (EAST, 300, 380, True),
    "the other convention": (EAST, -180, 179, True),
    "falling axis": (EAST[::-1], -40, 50, True),
    "east of 180": (CENTRED, 150, 210, True),
    "west of -180": (CENTRED, -200, -150, True),
    "inside": (EAST, 15, 330, False),
    "high to low and narrow": (EAST, 90, 30, False),
    "past the seam by less than a column": (EAST, -10, 50, False),
    "the whole axis": (EAST, 0, 360, False),
    "more than the whole axis": (CENTRED, -200, 200, False),
    "regional axis": (EAST[:6], -40, 50, False),
}


@pytest.mark.parametrize("name", LONGITUDES)
def test_a_longitude_range_that_seems_to_cross_the_seam(cli, path, name):
    axis, first, last, wraps = LONGITUDES[name]
    along(path, "x", axis, units="degrees_east")
    report = cli.json("scan", path, "--array", "step", "--sel", f"x={first}..{last}", "--stats", "--by", "x")
    low, high = sorted([first, last])
    moved = low + (axis - low) % 360 if wraps else axis
    expected = [index for index in np.argsort(moved).tolist() if low <= moved[index] <= high]
    assert report["arrays"][0]["profile"]["min"] == (expected if axis[0] < axis[1] else expected[::-1])
    assert len(report["warnings"]) == wraps


@pytest.mark.parametrize(("axis", "pick"), [(EAST, "x=330..45"), (CENTRED, "x=160..-160")])
def test_a_wide_range_from_high_to_low_is_refused(cli, path, axis, pick):
    along(path, "x", axis, units="degrees_east")
    assert "two things" in cli("scan", path, "--sel", pick, status=1).stderr


def test_an_open_end_and_an_axis_of_metres_have_no_seam(cli, path):
    assert select(cli, along(path, "x", EAST, units="degrees_east"), "x=..20") == ([0, 1], [])
    assert select(cli, along(path, "x", EAST, units="m"), "x=-40..20") == ([0, 1], [])


@pytest.mark.parametrize("command", ["scan", "verify", "diff", "rechunk"])
def test_every_command_passes_on_the_warning_of_a_selection_once(cli, tmp_path, command):
    store, lon = tmp_path / "in.zarr", ("lon", EAST, {"units": "degrees_east"})
    xr.Dataset({name: ("lon", EAST + 1) for name in "uv"}, {"lon": lon}).to_zarr(store, consolidated=False)
    rest = {"diff": [store], "rechunk": [tmp_path / "out.zarr"]}.get(command, [])
    [warning] = cli.json(command, store, *rest, "--sel", "lon=-40..50")["warnings"]
    assert "lon" in warning


@pytest.mark.parametrize(
    ("units", "calendar"),
    [
        ("months since 1800-01-01", "standard"),
        ("years since 0001-01-01", "noleap"),
        ("days since the launch", "standard"),
        ("days since 1999-01-01", "utc"),
        ("days since 1999-01-01", "none"),
    ],
)
@pytest.mark.parametrize(("pick", "expected"), [("2003{0}", [13]), ("2001{0}..2002{0}", [11, 12])])
def test_a_year_on_times_that_are_no_dates_is_refused(cli, path, units, calendar, pick, expected):
    along(path, "time", np.arange(1990.0, 2010), units=units, calendar=calendar)
    assert units in cli("scan", path, "--sel", "time=" + pick.format(""), status=1).stderr
    assert select(cli, path, "time=" + pick.format(".0")) == (expected, [])
    assert not cli.json("scan", path, "--isel", "time=3")["warnings"]


@pytest.mark.parametrize(
    ("units", "calendar"), [("days since 1999-01-01", "tai"), ("months since 1999-01-01", "360_day")]
)
def test_a_year_is_a_year_where_the_times_are_dates(cli, path, units, calendar):
    times = np.arange(0.0, 2100, 3)
    years = np.array([date.year for date in cftime.num2date(times, units, calendar)])
    along(path, "time", times, units=units, calendar=calendar)
    assert select(cli, path, "time=2001") == (np.flatnonzero(years == 2001).tolist(), [])


@pytest.mark.parametrize(
    ("dtype", "reference", "first", "minutes"),
    [
        ("f4", "2015-06-01", "2015-06-20T21:00", 60),
        ("f4", "2015-06-01", "2015-06-01T01:00", 10),
        ("f8", "0001-01-01", "1987-10-15T22:00", 60),
        ("f8", "1600-01-01", "2030-02-28T23:20", 20),
    ],
)
def test_float_days_are_the_round_times_that_they_stand_for(cli, path, tmp_path, dtype, reference, first, minutes):
    times = np.datetime64(first) + np.arange(6) * np.timedelta64(minutes, "m")
    stored = ((times - np.datetime64(reference)) / np.timedelta64(1, "D")).astype(dtype)
    along(path, "time", stored, units=f"days since {reference}", calendar="proleptic_gregorian")
    assert [select(cli, path, f"time={time}:00")[0] for time in times] == [[index] for index in range(6)]
    cli("scan", path, "--array", "step", "--by", "time", "--csv", tmp_path / "steps.csv")
    rows = csv.DictReader((tmp_path / "steps.csv").read_text().splitlines())
    assert [np.datetime64(row["coordinate"]) for row in rows] == list(times)


@pytest.mark.parametrize(("dtype", "step"), [("f4", "125"), ("f8", "000250")])
def test_a_fraction_of_a_second_that_the_type_can_tell_is_kept(cli, path, dtype, step):
    along(path, "time", (7 + np.arange(4) * float(f"0.{step}")).astype(dtype), units="seconds since 2015-06-01")
    assert select(cli, path, f"time=2015-06-01T00:00:07.{step}")[0] == [1]


@pytest.mark.parametrize("is_converted", [False, True], ids=["file", "store"])
def test_an_auxiliary_coordinate_stands_for_its_dimension(cli, path, tmp_path, is_converted):
    with create(path, record=5, x=2) as file:
        add(file, "valid_time", ["record"], np.int32([0, 1, 2, 3, 9]), units=DAYS)
        add(file, "v", ["x", "record"], [[1, 2, NAN, 4, 5], [6, 7, NAN, 9, 10]], coordinates="valid_time")
    source = tmp_path / "in.zarr" if is_converted else path
    if is_converted:
        cli("rechunk", path, source)
    assert statistics(cli, source, "--sel", "valid_time=2001-03-02..2001-03-04")["v"] == (4, 2, 9)
    profile = by_path(cli.json("scan", source, "--by", "valid_time"))["v"]["profile"]
    assert (profile["axis"], profile["gaps"], profile["jumps"]) == (1, [[2, 3]], [4])
    cli("rechunk", source, tmp_path / "out.zarr", "--sel", "valid_time=2001-03-04..")
    assert [read(tmp_path / "out.zarr" / name).tolist() for name in ["valid_time", "v"]] == [[3, 9], [[4, 5], [9, 10]]]


ORDERS = {
    "in order": ([1, 2, 3, 4, 9], [], [4]),
    "a step twice": ([1, 2, 3, 3, 4, 5], [3], []),
    "a file twice": ([1, 2, 3, 4, 2, 3, 4, 5, 6], [4], []),
    "the first step back": ([20, 1, 2, 3, 4], [1], []),
    "the last step back": ([3, 4, 5, 6, 1], [4], []),
    "mostly repeats": ([1, 1, 1, 3, 3, 3, 5, 5, 5, 11], [1, 2, 4, 5, 7, 8], [9]),
    "nothing but repeats": ([4, 4, 4], [1, 2], []),
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("name", ORDERS)
def test_steps_that_repeat_or_go_back_are_disorder_and_no_jumps(cli, path, name, direction):
    times, disorder, jumps = ORDERS[name]
    along(path, "time", np.int32(times) * direction, units=DAYS)
    profile = by_path(cli.json("scan", path, "--by", "time"))["step"]["profile"]
    assert (profile["disorder"], profile["jumps"]) == (disorder, jumps)


def test_disorder_keeps_its_indices_in_a_selection_and_is_told_in_dates(cli, path):
    along(path, "time", np.int32([0, 0, 1, 2, 3, 4, 5, 6, 4, 5, 6, 7, 8]), units=DAYS)
    asked = ["scan", path, "--array", "step", "--by", "time", "--isel", "time=2:"]
    assert cli.json(*asked)["arrays"][0]["profile"]["disorder"] == [8]
    assert "2001-03-05" in cli(*asked).stdout


@pytest.mark.parametrize(
    ("levels", "blame"),
    [
        ([50, 60, 70, 80, 10, 20], "10 follows 80"),
        ([30, 20, 10, 90, 80, 70], "90 follows 10"),
        ([90, 10, 20, 30, 40], "10 follows 90"),
        ([10, 20, 30, 25, 40], "25 follows 30"),
    ],
)
def test_the_error_for_an_unordered_axis_names_the_step_that_breaks_it(cli, path, levels, blame):
    assert blame in cli("scan", along(path, "level", np.int32(levels)), "--sel", "level=20", status=1).stderr
