"""After a join every cell means what it meant in its input. Otherwise the join is refused, or gets a warning."""

import json

import numpy as np
import pytest
import xarray as xr

from netcdf_files import add, along, create
from stores import metadata, read, read_dataset, statistics, write

pytestmark = pytest.mark.filterwarnings("ignore")

REFERENCES = ["2004-02-27", "2004-03-02", "2004-03-06"]
UNITS = [f"days since {reference}" for reference in REFERENCES]


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@pytest.fixture
def inputs(tmp_path):
    return [tmp_path / f"in-{number}" for number in range(3)]


@pytest.fixture
def join(cli, inputs, output):
    def join(status=0):
        return cli("concat", *inputs, "--dim", "time", "--output", output, "--json", status=status)

    return join


def assert_same_times(output, inputs, name):
    datasets = [read_dataset(path) if path.is_dir() else xr.load_dataset(path, engine="netcdf4") for path in inputs]
    np.testing.assert_array_equal(read_dataset(output)[name], np.concatenate([each[name] for each in datasets]))


def test_inputs_may_differ_in_whether_they_were_filled(cli, inputs, output, join):
    for path, fill in zip(inputs, [False, None, False], strict=True):
        with create(path, time=None) as file:
            add(file, "count", ["time"], np.int16([0, 2, -32767]), fill)
            add(file, "cover", ["time"], np.uint8([0, 2, 255]), fill)
    join()
    assert statistics(cli, output) == {"count": (6, 0, 2), "cover": (9, 0, 255)}


@pytest.mark.parametrize("dtype", ["i4", "f8"])
@pytest.mark.parametrize("dense", [True, False], ids=["stored", "absent"])
def test_zero_is_a_time_though_it_is_the_fill_value_of_v2(inputs, output, join, dtype, dense):
    for path, units in zip(inputs, UNITS, strict=True):
        options = {"fill": 0, "dense": dense, "zarr_format": 2}
        attributes = {"_ARRAY_DIMENSIONS": ["time"], "units": units, "bounds": "edges"}
        write(path, np.array([0, 2], dtype), (1,), name="time", attributes=attributes, **options)
        attributes = {"_ARRAY_DIMENSIONS": ["time", "side"]}
        write(path, np.array([[0, 2], [2, 4]], dtype), (1, 1), name="edges", attributes=attributes, **options)
    join()
    assert read(output / "time").tolist() == [0, 2, 4, 6, 8, 10]
    assert read(output / "edges").tolist() == [[start, start + 2] for start in range(0, 12, 2)]


@pytest.mark.parametrize("packed", ["time", "edges"])
@pytest.mark.parametrize(("scale", "offset"), [(0.25, 0.0), (1.0, 7.0), (3.0, 1.0)])
def test_packed_times_are_restated_exactly_or_refused(cli, inputs, output, packed, scale, offset):
    """Four days are no whole number of the last packing's steps."""
    packing = {packed: {"scale_factor": scale, "add_offset": offset}}
    for path, units in zip(inputs, UNITS, strict=True):
        with create(path, time=1, side=2) as file:
            add(file, "time", ["time"], np.int16([1]), units=units, bounds="edges", **packing.get("time", {}))
            add(file, "edges", ["time", "side"], np.int16([[0, 2]]), **packing.get("edges", {}))
    done = cli("concat", *inputs, "--dim", "time", "--output", output, status=(0, 1))
    if done.returncode:
        assert packed in done.stderr.replace(str(output.parent), "") and not output.exists()
    else:
        assert_same_times(output, inputs, "time")
        assert_same_times(output, inputs, "edges")


@pytest.mark.parametrize("attribute", ["bounds", "climatology"])
@pytest.mark.parametrize("naming", [0, 1, 2])
def test_bounds_that_only_one_input_names_are_restated_in_all(inputs, output, join, attribute, naming):
    for number, (path, units) in enumerate(zip(inputs, UNITS, strict=True)):
        with create(path, time=1, side=2) as file:
            add(file, "time", ["time"], [2.0], units=units, **({attribute: "edges"} if number == naming else {}))
            add(file, "edges", ["time", "side"], [[0.0, 4]])
    join()
    assert read(output / "edges").tolist() == [[0, 4], [4, 8], [8, 12]]


@pytest.mark.parametrize(("calendar", "starts"), [("365_day", [0, 3, 7]), ("360_day", [0, 5, 9])])
def test_bounds_with_their_own_units_have_the_calendar_of_their_coordinate(inputs, output, join, calendar, starts):
    for path, reference in zip(inputs, REFERENCES, strict=True):
        with create(path, time=1, side=2) as file:
            add(file, "time", ["time"], [0.5], units=f"days since {reference}", calendar=calendar, bounds="edges")
            add(file, "edges", ["time", "side"], [[0.0, 1]], units=f"days since {reference}")
    join()
    assert read(output / "edges").tolist() == [[start, start + 1] for start in starts]


@pytest.mark.parametrize("limits", [{"valid_min": 0.0}, {"valid_max": 3.0}, {"valid_range": [0.0, 3.0]}], ids=str)
def test_the_valid_limits_of_a_time_never_shut_out_a_later_input(inputs, output, join, limits):
    """netCDF4 and others mask what lies outside them."""
    for path, number in zip(inputs, [1, 0, 2], strict=True):
        along(path, "time", [0.0, 3], units=UNITS[number], **limits)
    warnings, [name] = json.loads(join().stdout)["warnings"], limits
    times, kept = read(output / "time"), metadata(output / "time")["attributes"]
    assert times.tolist() == [0, 3, -4, -1, 4, 7]
    low, high = kept.get("valid_range", [kept.get("valid_min", -np.inf), kept.get("valid_max", np.inf)])
    assert low <= times.min() and times.max() <= high
    assert name in kept or name in str(warnings)


@pytest.mark.parametrize("chunks", [[], ["--chunks", "time=-1,x=3"]], ids=str)
def test_a_gridded_time_is_restated_and_its_masked_cells_stay_masked(cli, inputs, output, chunks):
    for number, (path, reference) in enumerate(zip(inputs, REFERENCES, strict=True)):
        cells = np.random.default_rng(number).integers(-1, 3, (2, 5, 7), "i4")
        with create(path, time=2, y=5, x=7) as file:
            units = f"{['days', 'hours', 'minutes'][number]} since {reference}"
            add(file, "seen", ["time", "y", "x"], cells, -1, {"chunksizes": (1, 2, 3)}, units=units)
    cli("concat", *inputs, "--dim", "time", "--output", output, "--verify", *chunks)
    assert_same_times(output, inputs, "seen")


@pytest.mark.parametrize("attribute", ["_FillValue", "missing_value"])
@pytest.mark.parametrize("last", ["?", None], ids=["another", "none"])
def test_text_with_another_marker_is_refused(inputs, output, join, attribute, last):
    for path, marker in zip(inputs, ["n/a", "n/a", last], strict=True):
        attributes = {attribute: marker} if marker else {}
        with create(path, time=2) as file:
            add(
                file,
                "pilot",
                ["time"],
                np.array(["n/a", "?"], object),
                attributes.pop("_FillValue", None),
                **attributes,
            )
    message = join(status=1).stderr
    assert "pilot" in message and "in-2" in message and not output.exists()


@pytest.mark.parametrize("formats", [(2, 3, 2), (3, 3, 2)], ids=str)
def test_text_without_a_marker_is_joined_from_either_zarr_format(inputs, output, join, formats):
    for number, (path, zarr_format) in enumerate(zip(inputs, formats, strict=True)):
        xr.Dataset({"pilot": ("time", np.array(["é" * (number + 1)], object))}).to_zarr(path, zarr_format=zarr_format)
    join()
    assert read(output / "pilot").tolist() == ["é", "éé", "ééé"]


MEANINGS = {
    "flag_values": ("quality", np.int8([1, 2]), np.int8([2, 1])),
    "flag_masks": ("quality", np.int8([1, 2]), np.int8([1, 4])),
    "flag_meanings": ("quality", "good bad", None),
    "positive": ("z", "up", "down"),
    "standard_parallel": ("crs", [30.0, 60], [33.0, 45]),
    "grid_mapping_name": ("crs", "mercator", "sinusoidal"),
}


@pytest.mark.parametrize("attribute", MEANINGS)
def test_attributes_that_give_cells_another_meaning_get_a_warning(cli, inputs, join, attribute):
    array, usual, other = MEANINGS[attribute]
    for number, (path, value) in enumerate(zip(inputs, [usual, usual, other], strict=True)):
        with create(path, time=1, z=2) as file:
            add(file, "quality", ["time", "z"], np.int8([[1, 2]]), grid_mapping="crs", comment=f"run {number}")
            add(file, "z", ["z"], [5.0, 10])
            add(file, "crs", [], np.int32(0))
            file[array].setncatts({} if value is None else {attribute: value})
    [warning] = json.loads(join().stdout)["warnings"]
    assert attribute in warning and "in-2" in warning
    [warning] = cli.json("diff", inputs[0], inputs[2])["warnings"]
    assert attribute in warning
    assert cli.json("diff", inputs[0], inputs[1])["warnings"] == []


def test_enums_with_other_labels_get_a_warning(cli, inputs, join):
    labels = [{"clear": 0, "fog": 1}, {"fog": 1, "clear": 0}, {"clear": 1, "fog": 0}]
    for path, members in zip(inputs, labels, strict=True):
        with create(path, time=2) as file:
            file.createVariable("sky", file.createEnumType("u1", "weather", members), ["time"])[:] = [0, 1]
    assert [warning for warning in json.loads(join().stdout)["warnings"] if "sky" in warning and "in-2" in warning]
    assert "sky" in str(cli.json("diff", inputs[0], inputs[2])["warnings"])
    assert cli.json("diff", inputs[0], inputs[1])["warnings"] == []


@pytest.mark.parametrize(
    ("name", "lookalike"), [("a?", "ab"), ("[ab]", "a"), ("[!a]", "b"), ("a[", "a"), ("{a,b}", "a")]
)
@pytest.mark.parametrize("pattern", ["{}/*.nc", "*/{}-*.nc"], ids=["folder", "file"])
def test_only_a_star_is_special_in_a_pattern(cli, tmp_path, output, name, lookalike, pattern):
    for folder, times in {name: [1.0, 2.0], lookalike: [8.0, 9.0]}.items():
        (tmp_path / folder).mkdir()
        for time in times:
            along(tmp_path / folder / f"{folder}-{time}.nc", "time", [time])
    cli("concat", pattern.format(name), "--dim", "time", "--output", output, cwd=tmp_path)
    assert read(output / "time").tolist() == [1, 2]
