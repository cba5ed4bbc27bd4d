"""Selections by value and by index, held to xarray's."""

import cftime
import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import NAN, assert_same_bits, chunk_files, chunk_slices, patches, read, write, write_ocean

CPU = {"backend": "cpu"}
DIMS = ("time", "y", "x")


def axis_store(path, stored, **attributes):
    """The array `step` holds its own indices, so reading it shows what was selected along `t`."""
    write(path, stored, (7,), 0, name="t", dimension_names=["t"], attributes=attributes)
    write(path, np.arange(len(stored), dtype="i4"), (64,), -1, name="step", dimension_names=["t"])
    return xr.open_zarr(path, chunks=None, consolidated=False, decode_times=False)


def assert_selects(path, pick, expected):
    sel = pick if isinstance(pick, str) else {"t": pick}
    if len(expected):
        assert chunkscan.read(path, array="step", sel=sel, **CPU).tolist() == list(expected), pick
    else:
        with pytest.raises(ValueError, match="selects nothing"):
            chunkscan.read(path, array="step", sel=sel, **CPU)


AXES = {
    "float64": (np.arange(-15, 15) * 0.1, {}),
    "float32": ((np.arange(-15, 15) * 0.1 + 50).astype("f4"), {}),
    "float32-packed-by-one": ((np.arange(30) * 0.01 + 10).astype("f4"), {"scale_factor": 1.0, "add_offset": 0.0}),
    "float32-packed": ((np.arange(30) * 0.01 + 10).astype("f4"), {"scale_factor": 2.0, "add_offset": 0.0}),
    "uint8": (np.arange(0, 250, 9, dtype="u1"), {}),
    "int64-past-float64": (2**60 + np.arange(30), {}),
    "packed": (np.arange(-15, 15, dtype="i2") * 3, {"scale_factor": 0.1, "add_offset": 40.0}),
    "packed-negative-scale": (np.arange(30, dtype="i2"), {"scale_factor": -0.25, "add_offset": 90.0}),
    "unsigned": (np.arange(100, 250, 5, dtype="u1").view("i1"), {"_Unsigned": "true"}),
}


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("name", AXES)
def test_values_select_as_in_xarray(tmp_path, name, direction):
    stored, attributes = AXES[name]
    dataset = axis_store(tmp_path, stored[::direction], **attributes)
    rising, random = dataset.step.load().sortby("t"), np.random.default_rng(1)
    for _ in range(8):
        low, high = np.sort(random.choice(dataset.t.values, 2))
        for pick, ends in [
            (f"t={low!s}", (low, low)),
            (f"t={low!s}..{high!s}", (low, high)),
            (f"t={high!s}..{low!s}", (low, high)),
            (slice(low, high), (low, high)),
            (f"t={low!s}..", (low, None)),
            (slice(None, high), (None, high)),
        ]:
            assert_selects(tmp_path, pick, sorted(rising.sel(t=slice(*ends)).values))


@pytest.mark.parametrize(
    ("pick", "expected"),
    [("t=-5..9.5", [0, 1]), ("t=0.5..18", [1, 2]), ("t=240..1e9", [27]), ("t=9.0", [1]), ("t=9.5", []), ("t=265", [])],
)
def test_ends_need_not_fit_an_integer_coordinate(tmp_path, pick, expected):
    axis_store(tmp_path, AXES["uint8"][0])
    assert_selects(tmp_path, pick, expected)


CALENDARS = [
    "standard",
    "gregorian",
    "proleptic_gregorian",
    "julian",
    "NoLeap",
    "365_day",
    "all_leap",
    "366_day",
    "360_day",
]


@pytest.mark.parametrize("calendar", CALENDARS)
def test_partial_dates_cover_their_period_in_every_calendar(tmp_path, calendar):
    # The reference date precedes the Gregorian reform, and 1900 is a leap year in some calendars only.
    units, random = "hours since 1500-01-01", np.random.default_rng(2)
    first = cftime.date2num(cftime.datetime(1899, 11, 1, calendar=calendar.lower()), units)
    stored = first + 6 * np.sort(random.choice(2000, 120, replace=False))
    axis_store(tmp_path, stored, units=units, calendar=calendar)
    dates = cftime.num2date(stored, units, calendar.lower())
    steps = xr.DataArray(np.arange(len(dates)), {"t": dates})
    for _ in range(20):
        low, high = (date.isoformat()[: random.choice([4, 7, 10, 13, 16])] for date in np.sort(random.choice(dates, 2)))
        for pick, ends in [(f"t={low}", (low, low)), (f"t={high}..", (high, None)), (f"t=..{low}", (None, low))]:
            assert_selects(tmp_path, pick, steps.sel(t=slice(*ends)).values)
        if not (low.startswith(high) or high.startswith(low)):
            assert_selects(tmp_path, f"t={high}..{low}", steps.sel(t=slice(low, high)).values)
    assert_selects(tmp_path, slice(dates[3], dates[9]), range(3, 10))


@pytest.mark.parametrize(
    ("units", "step"),
    [
        ("days since 2020-2-27", 0.25),
        ("Days since 2020-02-27 00:00:00 UTC", 0.25),
        ("day since 2020-02-27T00:00:00Z", 0.25),
        ("d since 2020-02-27 0:0:0", 0.25),
        ("hours since 2020-02-27 05:30:00+05:30", 6),
        ("hours since 2020-02-26 18:00:00 -06:00", 6),
        ("hr since 2020-02-27T01:00:00+0100", 6),
        ("hours since 2020-02-26 18:00:00 -6:00", 6),
        ("days since 2020/02/27", 0.25),
        ("hours since 2020-02-27_00:00:00", 6),
        ("hours since 2020-02-27, 00:00:00 (UTC)", 6),
        ("minutes since 2020-02-27 00:00", 360),
        ("seconds since 2020-02-27 00:00:00.0", 21_600),
        ("milliseconds since 2020-02-27", 21_600 * 10**3),
        ("microseconds since 2020-02-27", 21_600 * 10**6),
        ("nanoseconds since 2020-02-27", 21_600 * 10**9),
    ],
)
def test_every_spelling_of_six_hourly_steps_from_one_midnight(tmp_path, units, step):
    axis_store(tmp_path, np.arange(20) * step, units=units)
    assert_selects(tmp_path, "t=2020-02-29", range(8, 12))
    assert_selects(tmp_path, "t=2020-03", range(12, 20))
    assert_selects(tmp_path, "t=2020-02-27T06:00..2020-02-28T00", range(1, 5))
    assert_selects(tmp_path, np.datetime64("2020-02-28T06", "ns"), [5])
    assert_selects(tmp_path, "t=2020-02-28T08:00:00+02:00", [5])


@pytest.mark.parametrize("units", ["months since 2020-01-01", "days since 01/02/2020"])
def test_units_that_give_no_dates_are_named(tmp_path, units):
    axis_store(tmp_path, np.arange(3), units=units)
    with pytest.raises(ValueError, match=units):
        chunkscan.scan(tmp_path, sel="t=2020-02")


def test_an_hour_stored_as_a_fraction_of_a_day_is_found(tmp_path):
    axis_store(tmp_path, 43_000 + np.arange(48) / 24, units="days since 1900-01-01")
    hours = np.datetime64("1900-01-01T00") + (43_000 * 24 + np.arange(48)).astype("m8[h]")
    for index, hour in enumerate(hours):
        assert_selects(tmp_path, f"t={hour}", [index])


def random_region(random, shape):
    return tuple(slice(*map(int, np.sort(random.choice(length + 1, 2, replace=False)))) for length in shape)


@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_each_question_is_answered_for_the_region_alone(tmp_path, backend, shards):
    cells, random = patches(), np.random.default_rng(3)
    other = np.where(random.random(cells.shape) < 0.02, np.float32(500), cells)
    store = write(tmp_path / "a", cells, shards=shards, dimension_names=DIMS)
    second = write(tmp_path / "b", other, (3, 7, 9), dimension_names=DIMS)
    for _ in range(20 if backend == "cpu" else 3):
        region = random_region(random, cells.shape)
        asked = {"isel": dict(zip(DIMS, region, strict=True)), "backend": backend}
        inside = np.zeros(cells.shape, bool)
        inside[region] = True
        valid = inside & ~np.isnan(cells)
        touched = [(index, where) for index, where in chunk_slices(cells.shape, (2, 4, 6)) if inside[where].any()]
        expected = {
            "region": [[part.start, part.stop] for part in region],
            "chunks": len(touched),
            "listed": [index for index, where in touched if not valid[where].any()],
            "prunable": sum(inside[where].all() and not valid[where].any() for _, where in touched),
        }
        for stats in (False, True):
            [found] = chunkscan.scan(store, stats=stats, list="empty", **asked).to_dict()["arrays"]
            assert {name: found[name] for name in expected} == expected, region
        assert (found["valid"], found["max"]) == (valid.sum(), cells[valid].max() if valid.any() else None)
        assert_same_bits(chunkscan.read(store, **asked), cells[region])
        assert chunkscan.verify(store, **asked).arrays[0].checked == len(touched)
        assert chunkscan.diff(store, second, **asked).arrays[0].differing == (other[region] == 500).sum()


@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
@pytest.mark.parametrize("seed", range(3))
def test_prune_removes_only_chunks_wholly_inside(tmp_path, seed, shards):
    cells, random = patches(), np.random.default_rng(seed)
    write(tmp_path, cells, shards=shards)
    region = tuple(slice(int(random.integers(0, 3)), length - int(random.integers(0, 2))) for length in cells.shape)
    removable = np.zeros(cells.shape, bool)
    removable[region] = np.isnan(cells[region])
    expected = [tuple(index) for index, where in chunk_slices(cells.shape, (2, 4, 6)) if removable[where].all()]
    assert chunkscan.prune(tmp_path, isel=dict(enumerate(region)), **CPU).arrays[0].removed == len(expected) > 0
    assert list(chunkscan.scan(tmp_path, list="absent", **CPU).arrays[0].listed) == expected
    assert_same_bits(read(tmp_path), cells)


@pytest.mark.parametrize("pick", [-1, 0, slice(-3, None), slice(None, -2), slice(2, 99), slice(-99, 2), np.int64(3)])
def test_indices_count_as_in_numpy(tmp_path, pick):
    write(tmp_path, np.arange(9), (4,), -1)
    assert chunkscan.read(tmp_path, isel={0: pick}, **CPU).tolist() == np.atleast_1d(np.arange(9)[pick]).tolist()


def test_what_lies_outside_is_not_read(cli, tmp_path):
    store, intact = write_ocean(tmp_path / "a", 3), write_ocean(tmp_path / "b", 2)
    for key in chunk_files(store / "sst"):
        if not key.startswith("c/1/"):
            (store / "sst" / key).write_bytes(b"rubbish")
    for command in [("scan", store, "--stats"), ("verify", store), ("diff", store, intact), ("prune", store)]:
        cli(*command, "--array", "sst", "--sel", "time=2020-01-03..2020-01-04")
        cli(*command, "--array", "sst", "--sel", "time=2020-01-03..", status=1)
    assert_same_bits(chunkscan.read(store, array="sst", sel={"time": "2020-01-03"}), patches()[2:3])


def test_an_array_without_the_dimension_is_taken_whole(tmp_path):
    arrays = chunkscan.scan(write_ocean(tmp_path, 2), sel={"time": "2020-01-05"}, stats=True, **CPU).arrays
    assert (arrays["sst"].valid, arrays["y"].valid, arrays["time"].valid) == (2, 13, 1)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_ome_axes_are_names(tmp_path, zarr_format):
    image = {"multiscales": [{"axes": [{"name": name} for name in "zyx"], "datasets": [{"path": "0"}]}]}
    zarr.create_group(tmp_path, zarr_format=zarr_format, attributes=image if zarr_format == 2 else {"ome": image})
    write(tmp_path, patches("u2"), fill=0, name="0", zarr_format=zarr_format)
    assert_same_bits(chunkscan.read(tmp_path, array="0", isel="z=1,x=4:9"), patches("u2")[1:2, :, 4:9])
    assert chunkscan.scan(tmp_path, by="z", **CPU).arrays["0"].profile.gaps == ((0, 1), (3, 4))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("--sel lat=1", ['"lat"', "time, y, x"]),
        ("--isel 3=1", ["time, y, x"]),
        ("--by lat", ["time, y, x"]),
        ("--sel y=53.4", ["50.0 to 56.0", "nearest value is 53.5"]),
        ("--sel y=60..", ["50.0 to 56.0", "nearest value is 56.0"]),
        ("--sel y=north", ["north", "50.0 to 56.0"]),
        ("--sel y=nan", ["50.0 to 56.0"]),
        ("--sel time=2019", ["2020-01-01 to 2020-01-05", "nearest value is 2020-01-01"]),
        ("--sel time=2020-02-30", ["no 2020-02-30", "proleptic_gregorian"]),
        ("--isel y=13", ["13 steps"]),
        ("--isel y=-14", ["13 steps"]),
        ("--isel y=5:2", ["13 steps"]),
        ("--isel y=1 --sel y=51", ["twice"]),
    ],
)
def test_an_error_says_what_there_is(cli, tmp_path, flags, words):
    message = cli("scan", write_ocean(tmp_path, 3), *flags.split(), status=1).stderr
    assert [word for word in words if word not in message] == [], message


@pytest.mark.parametrize("stored", [[1.0, 3, 2, 4], [1.0, NAN, 3, 4]])
def test_an_unordered_coordinate_points_to_indices(cli, tmp_path, stored):
    axis_store(tmp_path, np.array(stored))
    assert "--isel" in cli("scan", tmp_path, "--sel", "t=1..3", status=1).stderr


@pytest.mark.parametrize(
    ("dtype", "scale", "offset", "low", "high"),
    [("f8", 0.1, 0.0, "0.3", "0.7"), ("f4", np.float32(0.01), np.float32(273.15), "273.18", "273.22")],
)
def test_packed_floats_are_selected_by_the_numbers_that_they_mean(tmp_path, dtype, scale, offset, low, high):
    axis_store(tmp_path, np.arange(30, dtype=dtype), scale_factor=float(scale), add_offset=float(offset))
    assert_selects(tmp_path, f"t={low}..{high}", range(3, 8))
    assert_selects(tmp_path, f"t={high}", [7])
    assert_selects(tmp_path, f"t={high}4", [])


@pytest.mark.parametrize(("zarr_format", "fill", "attributes"), [(2, -9, {}), (3, 0, {"_FillValue": -9})])
def test_the_unwritten_ends_of_a_coordinate_are_not_selected(tmp_path, zarr_format, fill, attributes):
    def store(*times):
        encoding = {"t": {"_FillValue": fill} | attributes}
        dataset = xr.Dataset({"step": ("t", np.arange(len(times)))}, {"t": np.array(times, "i4")})
        dataset.to_zarr(tmp_path / "a", mode="w", zarr_format=zarr_format, encoding=encoding, consolidated=False)
        return tmp_path / "a"

    assert_selects(store(-9, 10, 20, 30, -9, -9), "t=..25", [1, 2])
    assert_selects(store(-9, 30, 20, 10, -9, -9), "t=..25", [2, 3])
    with pytest.raises(ValueError, match="neither rises nor falls"):
        assert_selects(store(10, -9, 30), "t=..25", [0])
