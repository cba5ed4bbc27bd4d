"""What tells the steps of a join apart: listed times, text, falling numbers and the inputs' names."""

import itertools
import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

from cubes import steps
from folders import DAYS, write_days, write_hours
from netcdf_files import add, along, create
from stores import NAN, by_path, read, read_dataset, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


@pytest.fixture
def cube(tmp_path):
    return tmp_path / "cube.zarr"


def dates(*texts):
    return np.array(texts, "M8[ns]")


def test_a_listed_time_places_the_steps(cli, tmp_path, cube):
    write_hours(tmp_path / "a.nc", [2, 3], plus=100)
    write_hours(tmp_path / "b.nc", [0, 1, 2])
    assert "has already" in cli("concat", tmp_path / "*.nc", "--merge", "--output", cube, status=1).stderr
    cli("concat", tmp_path / "*.nc", "--overlap=first", "--output", cube)
    assert (read(cube / "XTIME").tolist(), read(cube / "v")[:, 0].tolist()) == ([0, 1, 2, 3], [0, 1, 102, 103])


def test_a_listed_time_that_does_not_rise_leaves_the_given_order(cli, tmp_path, cube):
    write_hours(tmp_path / "a.nc", [5, 5])
    write_hours(tmp_path / "b.nc", [5, 1])
    cli("concat", tmp_path / "*.nc", "--merge", "--output", cube)
    assert read(cube / "XTIME").tolist() == [5, 5, 5, 1]


def test_hours_are_appended_once(cli, tmp_path, cube):
    cli("rechunk", write_hours(tmp_path / "a.nc", [0, 1]), cube)
    later = write_hours(tmp_path / "b.nc", [1, 2, 3], plus=100)
    assert steps(cli.json("append", cube, later)) == (2, 0, 1, 0, 4)
    assert steps(cli.json("append", cube, later)) == (0, 0, 3, 0, 4)
    assert (read(cube / "XTIME").tolist(), read(cube / "v")[:, 0].tolist()) == ([0, 1, 2, 3], [0, 1, 102, 103])


def test_a_killed_append_of_hours_is_finished_by_the_next(cli, stops, tmp_path, cube):
    first, later = write_hours(tmp_path / "a.nc", [0, 1]), write_hours(tmp_path / "b.nc", [2, 3])
    for change in itertools.count(1):
        shutil.rmtree(cube, ignore_errors=True)
        cli("rechunk", first, cube, "--chunks=Time=3")
        was_killed = stops.kill(change, "append", cube, later)
        cli("append", cube, later)
        assert read(cube / "XTIME").tolist() == read(cube / "v")[:, 0].tolist() == [0, 1, 2, 3], change
        if not was_killed:
            break
    assert change > 3


def test_equal_listed_coordinates_do_not_overlap(cli, tmp_path, cube):
    for name in "uv":
        with create(tmp_path / f"{name}.nc", time=2) as file:
            add(file, "time", ["time"], [0.0, 1.0], units=DAYS)
            add(file, "height", ["time"], [7.0, 8.0])
            add(file, name, ["time"], [1.0, 2.0], coordinates="height")
    cli("concat", tmp_path / "*.nc", "--merge", "--output", cube)
    assert [read(cube / name).tolist() for name in ["height", "u", "v"]] == [[7, 8], [1, 2], [1, 2]]


def write_stations(path, **levels):
    with create(path, station=len(levels)) as file:
        add(file, "station", ["station"], np.array(list(levels), object))
        add(file, "level", ["station"], np.array(list(levels.values()), "f4"))
    return path


def levels_in(cube):
    return list(zip(read(cube / "station").tolist(), read(cube / "level").tolist(), strict=True))


def test_sorted_names_are_merged_in_order(cli, tmp_path, cube):
    inputs = [write_stations(tmp_path / "a.nc", s2=2, s10=10), write_stations(tmp_path / "b.nc", s1=1, s2=-2)]
    cli("concat", *inputs, "--dim=station", "--overlap=last", "--output", cube)
    assert levels_in(cube) == [("s1", 1), ("s2", -2), ("s10", 10)]


def test_a_name_that_the_cube_has_is_not_appended_again(cli, tmp_path, cube):
    cli("rechunk", write_stations(tmp_path / "a.nc", Kiel=1, Bergen=2), cube)
    later = write_stations(tmp_path / "b.nc", Aberdeen=3, Kiel=-1)
    assert steps(cli.json("append", cube, later, "--dim=station")) == (1, 0, 1, 0, 3)
    assert levels_in(cube) == [("Kiel", 1), ("Bergen", 2), ("Aberdeen", 3)]


def test_a_falling_coordinate_stays_so(cli, tmp_path, cube):
    inputs = [along(tmp_path / "a.nc", "lat", [10.0, 5.0]), along(tmp_path / "b.nc", "lat", [30.0, 20.0, 15.0])]
    cli("concat", *inputs, "--merge", "--dim=lat", "--output", cube)
    cli("append", cube, along(tmp_path / "c.nc", "lat", [0.0, -5.0]), "--dim=lat")
    assert read(cube / "lat").tolist() == [30, 20, 15, 10, 5, 0, -5]
    assert read(cube / "step").tolist() == [0, 1, 2, 0, 1, 0, 1]


def write_scene(path, number):
    with create(path, x=2) as file:
        add(file, "height", [], 2.0)
        add(file, "angle", [], 30.0 + number)
        add(file, "v", ["x"], [number, number + 0.5], coordinates="height angle")
    return path


def test_matches_are_sorted_by_their_numbers(cli, tmp_path, cube):
    for number in [100, 9, 20]:
        write_scene(tmp_path / f"run_{number}.nc", number)
    cli("concat", tmp_path / "run_*.nc", "--dim=run", "--output", cube)
    assert read(cube / "v")[:, 0].tolist() == [9, 20, 100]


def test_only_a_scalar_that_differs_gets_the_new_axis(cli, tmp_path, cube):
    scenes = [write_scene(tmp_path / f"2011010{day}.nc", day) for day in [1, 2, 3]]
    cli("concat", *scenes[:2], "--from-name=%Y%m%d", "--output", cube)
    cli("append", cube, scenes[2], "--from-name=%Y%m%d")
    assert (read(cube / "height").tolist(), read(cube / "angle").tolist()) == (2, [31, 32, 33])


@pytest.mark.parametrize(
    ("form", "name", "date"),
    [
        ("%Y%m%d", "pid4417_20110304", "2011-03-04"),
        ("%Y%j", "v61.2011063", "2011-03-04"),
        ("%y%m%d", "a700102", "1970-01-02"),
        ("%Y%m%dT%H%M%z", "20110304T0030-0100", "2011-03-04T01:30"),
        ("%Y%m%d_%H%M%S.%f", "20110304_000007.125", "2011-03-04T00:00:07.125"),
    ],
)
def test_the_time_in_a_name(cli, tmp_path, cube, form, name, date):
    cli("concat", write_scene(tmp_path / f"{name}.nc", 0), "--from-name", form, "--output", cube)
    np.testing.assert_array_equal(read_dataset(cube).time, dates(date))


@pytest.mark.parametrize("name", ["2011-3-4", "92011-03-04"])
def test_a_date_in_a_name_has_fields_of_full_width(cli, tmp_path, cube, name):
    scene = write_scene(tmp_path / f"{name}.nc", 0)
    assert "holds no date" in cli("concat", scene, "--from-name=%Y-%m-%d", "--output", cube, status=1).stderr


def test_bounds_move_with_a_time_from_a_name(cli, tmp_path, cube):
    for name in ["20150601", "20150602"]:
        write_days(tmp_path / f"{name}.nc", [0], bounds=[-0.25, 0.5])
    cli("concat", tmp_path / "*.nc", "--from-name=%Y%m%d", "--output", cube)
    expected = dates("2015-05-31T18", "2015-06-01T12", "2015-06-01T18", "2015-06-02T12").reshape(2, 2)
    np.testing.assert_array_equal(read_dataset(cube).edges, expected)


def test_made_bounds_give_way_to_those_of_late_data(cli, tmp_path, cube):
    inputs = [write_days(tmp_path / f"{day}.nc", [day], bounds=[0, 1]) for day in [0, 3, 5]]
    cli("concat", *inputs[:2], "--step=1d", "--output", cube)
    cli("append", cube, inputs[2], "--step=1d")
    expected = [[day, day + 1] for day in range(6)]
    assert read(cube / "edges").tolist() == expected
    late = write_days(tmp_path / "late.nc", [2, 3], bounds=[0.25, 0.5])
    assert steps(cli.json("append", cube, late, "--step=1d")) == (0, 1, 1, 0, 6)
    expected[2] = [2.25, 2.5]
    assert read(cube / "edges").tolist() == expected


def test_hours_in_float_days_lie_on_the_grid(cli, tmp_path, cube):
    source = along(tmp_path / "in.nc", "time", np.array([1, 2, 5], "f4") / 24 + 100, units=DAYS)
    cli("concat", source, "--step=1h", "--output", cube)
    np.testing.assert_array_equal(read_dataset(cube).step, [0, 1, NAN, NAN, 2])


@pytest.mark.parametrize(("days", "jumps"), [([0, 1, 3], [2]), ([0, 2, 3, 5, 6, 9], [1, 3, 5]), ([0, 31, 59, 90], [])])
def test_a_short_series_shows_its_lost_steps(cli, tmp_path, days, jumps):
    report = cli.json("scan", write_days(tmp_path / "in.nc", days), "--by=time")
    assert by_path(report)["v"]["profile"]["jumps"] == jumps


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("form", ["characters", "strings"])
def test_text_is_appended_to_the_cube_that_xarray_made(cli, tmp_path, cube, zarr_format, form):
    files = []
    for day, word in enumerate(["calm", "gale", "fog"]):
        files.append(tmp_path / f"{day}.nc")
        with create(files[-1], time=1, letter=4) as file:
            add(file, "time", ["time"], [float(day)], units=DAYS)
            add(file, "v", ["time"], np.array([day], "f4"))
            if form == "strings":
                add(file, "word", ["time"], np.array([word], object))
            else:
                add(file, "word", ["time", "letter"], np.array([word], "S4").view("S1").reshape(1, 4))
    datasets = [xr.load_dataset(path) for path in files]
    datasets[0].to_zarr(cube, zarr_format=zarr_format)
    assert steps(cli.json("append", cube, tmp_path / "*.nc")) == (2, 0, 1, 0, 3)
    xr.testing.assert_equal(read_dataset(cube), xr.concat(datasets, "time"))


def test_cf_times_are_appended_to_a_cube_of_datetime64(cli, tmp_path, cube):
    zarr.create_group(cube)
    write(cube / "time", np.array(["2011-01-01"], "M8[s]"), (4,), np.datetime64("NaT", "s"), dimension_names=["time"])
    write(cube / "v", np.array([[1, 2]], "f4"), (4, 2), dimension_names=["time", "x"])
    cli("append", cube, write_days(tmp_path / "in.nc", [2], dtype="f4"), "--step=1d")
    np.testing.assert_array_equal(read(cube / "time"), dates("2011-01-01", "2011-01-02", "2011-01-03"))
    np.testing.assert_array_equal(read(cube / "v"), [[1, 2], [NAN, NAN], [21, 22]])
