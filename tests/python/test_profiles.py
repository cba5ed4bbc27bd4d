"""Profiles along a dimension, held to xarray, and how tables tell them."""

import csv
import itertools

import numpy as np
import pytest
import xarray as xr
from zarr.codecs import BloscCodec

import chunkscan
from stores import CHUNKS, NAN, assert_same_bits, chunk_slices, patches, read_dataset, write, write_ocean

DIMS = ("time", "y", "x")


def gaps_of(counts, first=0):
    runs = (list(run) for is_gap, run in itertools.groupby(enumerate(counts, first), lambda it: it[1] == 0) if is_gap)
    return tuple((run[0][0], run[-1][0] + 1) for run in runs)


def assert_profile(store, cells, valid, axis, region, **options):
    selected, valid = (np.moveaxis(it[region], axis, 0) for it in (cells, valid))
    steps = [step[mask] for step, mask in zip(selected, valid, strict=True)]
    counts = tuple(step.size for step in steps)
    for stats in (False, True):
        [array] = chunkscan.scan(store, by=axis, isel=dict(enumerate(region)), stats=stats, **options).arrays
        assert array.profile.gaps == gaps_of(counts, region[axis].start or 0), (axis, region, stats)
    assert (array.profile.valid, array.valid) == (counts, sum(counts))
    assert array.profile.min == tuple(step.min().item() if step.size else None for step in steps)
    assert array.profile.max == tuple(step.max().item() if step.size else None for step in steps)


@pytest.mark.parametrize(("seed", "dtype"), list(enumerate(["f4", "f8", "f2", "u1", "i1", "i2", "u4", "i8", "u8"])))
def test_steps_of_random_arrays(tmp_path, backend, seed, dtype):
    random = np.random.default_rng(seed)
    shape = tuple(int(length) for length in random.integers(6, 15, 2 + seed % 2))
    chunks = tuple(int(random.integers(3, length)) for length in shape)
    fill = NAN if dtype[0] == "f" else 7
    cells = np.frombuffer(random.bytes(np.prod(shape) * int(dtype[1])), dtype).reshape(shape).copy()
    cells[random.random(shape) < 0.6] = fill
    cells[tuple(map(slice, chunks))] = fill
    for axis, length in enumerate(shape):
        np.moveaxis(cells, axis, 0)[random.random(length) < 0.3] = fill
    layout = [{}, {"shards": tuple(2 * edge for edge in chunks)}, {"zarr_format": 2, "order": "F"}][seed % 3]
    write(tmp_path, cells, chunks, fill, dense=seed % 4 == 0, **layout)
    valid = (cells == cells) & (cells != fill)
    for axis in range(len(shape)) if backend == "cpu" else [seed % len(shape)]:
        cut = tuple(slice(int(random.integers(0, 3)), length - int(random.integers(0, 3))) for length in shape)
        for region in [(slice(None),) * len(shape), cut][backend == "gpu" :]:
            assert_profile(tmp_path, cells, valid, axis, region, backend=backend, empty="fill")


@pytest.mark.filterwarnings("ignore:.*never have been written")
@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_absent_chunks_of_a_valid_fill_count_in_each_step(tmp_path, backend, shards):
    cells = patches("f4", 2.5)
    cells[2:, :, 5] = cells[3] = NAN
    write(tmp_path, cells, fill=2.5, dense=False, shards=shards)
    for axis in range(3) if backend == "cpu" else [2]:
        assert_profile(tmp_path, cells, cells == cells, axis, np.s_[1:, 1:12, 2:], backend=backend, empty="nan")


@pytest.mark.parametrize("axis", [0, 1])
def test_steps_longer_and_more_than_a_workgroup(tmp_path, backend, axis):
    cells = np.full((1031, 67), NAN, "f4")
    cells[[0, 256, 1030, 1030], [66, 0, 33, 64]] = [1, -np.inf, 3, 4]
    write(tmp_path, cells, cells.shape)
    assert_profile(tmp_path, cells, cells == cells, axis, np.s_[:, :], backend=backend)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("dimension", DIMS)
def test_to_xarray_is_what_xarray_computes(tmp_path, zarr_format, dimension):
    picks, names = {"time": slice("2020-01-02", None), "y": slice(51, 56)}, ["sst", "ice", "depth"]
    dataset = read_dataset(write_ocean(tmp_path, zarr_format)).reset_coords(drop=True).sel(picks)
    report = chunkscan.scan(tmp_path, array=names, by=dimension, sel=picks, stats=True, backend="cpu")
    for name in names:
        array, others = dataset[name], [other for other in DIMS if other != dimension]
        count = array.count(others)
        expected = {"has_data": count > 0, "valid": count, "min": array.min(others), "max": array.max(others)}
        xr.testing.assert_equal(report.arrays[name].profile.to_xarray(), xr.Dataset(expected))


def series(path, times, values=None, name="v", **attributes):
    write(path, np.asarray(times), (50,), -1, name="time", dimension_names=["time"], attributes=attributes)
    write(path, np.ones(len(times)) if values is None else values, (9,), name=name, dimension_names=["time"])
    return path


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("seed", range(4))
def test_jumps_are_over_one_and_a_half_median_steps(tmp_path, seed, direction):
    times = np.cumsum(np.random.default_rng(seed).choice([4, 4, 4, 4, 4, 2, 6, 7, 40], 40 + seed))[::direction]
    distances = np.abs(np.diff(times))
    expected = (np.flatnonzero(distances > 1.5 * np.median(distances)) + 1).tolist()
    series(tmp_path, times, units="hours since 2000-01-01")
    assert list(chunkscan.scan(tmp_path, by="time", backend="cpu").arrays["v"].profile.jumps) == expected != []


def test_jumps_keep_their_indices_in_a_selection_and_months_are_none(tmp_path):
    months = np.delete(np.arange("2019-01", "2021-01", dtype="M8[M]"), [2, 14]).astype("M8[D]")
    series(tmp_path, months.astype("i8"), units="days since 1970-01-01")
    assert chunkscan.scan(tmp_path, by="time").arrays["v"].profile.jumps == (2, 13)
    assert chunkscan.scan(tmp_path, by="time", sel={"time": "2020"}).arrays["v"].profile.jumps == (13,)


def test_a_masked_time_is_no_date(cli, tmp_path):
    store = series(tmp_path / "a", [0, 1, -9999, 3, 4], units="days since 2000-01-01", _FillValue=-9999)
    report = cli.json("scan", store, "--array", "v", "--by", "time", "--csv", tmp_path / "steps.csv")
    assert report["arrays"][0]["profile"]["jumps"] == []
    assert "v,2,NaT," in (tmp_path / "steps.csv").read_text()


def test_a_negative_scale_swaps_the_physical_extremes(tmp_path):
    packing = {"scale_factor": -0.5, "add_offset": 10.0, "_FillValue": -1}
    write(tmp_path, np.array([[2, 8], [-1, -1]], "i2"), (2, 2), -1, attributes=packing, dimension_names=["t", "x"])
    [array] = chunkscan.scan(tmp_path, by="t", stats=True).arrays
    assert (array.min, array.max, array.unpacked_min, array.unpacked_max) == (2, 8, 6, 9)
    steps = array.profile.to_xarray()
    np.testing.assert_array_equal([steps["min"], steps["max"]], [[6, NAN], [9, NAN]])


def test_gaps_alone_decode_less_than_counts(tmp_path):
    write(tmp_path, np.random.default_rng(0).random((2, 512, 512)), (2, 128, 128), compressors=BloscCodec(cname="lz4"))
    gaps, counts = (chunkscan.scan(tmp_path, by=0, stats=stats, backend="cpu").work for stats in (False, True))
    assert gaps.bytes_decoded < counts.bytes_decoded / 2


@pytest.mark.parametrize(
    ("calendar", "gap", "after_jump"),
    [
        ("standard", "2020-02-28 to 2020-03-01", "2020-03-12"),
        ("noleap", "2020-02-28 to 2020-03-02", "2020-03-13"),
        ("360_day", "2020-02-28 to 2020-02-30", "2020-03-11"),
    ],
)
def test_the_table_tells_dates(cli, tmp_path, calendar, gap, after_jump):
    values = np.array([1, 1, NAN, NAN, NAN, 1, 1, 1])
    series(tmp_path, [0, 1, 2, 3, 4, 5, 15, 16], values, units="days since 2020-02-26T00:00:00Z", calendar=calendar)
    table = cli("scan", tmp_path, "--by", "time").stdout
    assert [words for words in (gap, after_jump, "5 of 8 steps", "[##...###]") if words not in table] == [], table


def rows_of(file):
    with file.open(newline="") as lines:
        return list(csv.reader(lines))


def test_csv_has_a_row_for_each_selected_step(cli, tmp_path):
    store = series(tmp_path / "a", [0, 12, 24, 36], np.array([1, -2.5, NAN, 4]), units="hours since 2020-01-01")
    asked = ["scan", store, "--array", "v", "--by", "time", "--isel", "time=1:", "--csv", tmp_path / "steps.csv"]
    expected = [
        ["array", "index", "coordinate", "has_data", "valid", "min", "max"],
        ["v", "1", "2020-01-01T12:00:00", "true", "1", "-2.5", "-2.5"],
        ["v", "2", "2020-01-02", "false", "0", "", ""],
        ["v", "3", "2020-01-02T12:00:00", "true", "1", "4.0", "4.0"],
    ]
    cli(*asked, "--stats")
    assert rows_of(tmp_path / "steps.csv") == expected
    cli(*asked)
    assert rows_of(tmp_path / "steps.csv") == [row[:4] for row in expected]


@pytest.mark.parametrize("name", ["=cmd", "+1", "-1", "@sum", 'a,"b"'])
def test_a_name_stays_text_in_a_spreadsheet(cli, tmp_path, name):
    cli("scan", series(tmp_path / "a", [-5], name=name), f"--array={name}", "--by", "time", "--csv", tmp_path / "s.csv")
    assert rows_of(tmp_path / "s.csv")[1] == [name if name[0] == "a" else f"'{name}", "0", "-5", "true"]


def test_csv_needs_a_dimension(cli, tmp_path):
    store = series(tmp_path / "a", [0, 1])
    assert "--by" in cli("scan", store, "--csv", tmp_path / "s.csv", status=2).stderr
    with pytest.raises((ValueError, TypeError), match="by"):
        chunkscan.scan(store, csv=tmp_path / "s.csv")
    assert not (tmp_path / "s.csv").exists()


@pytest.mark.parametrize("shards", [None, (4, 8, 12)])
def test_occupancy_and_lists_of_absent_and_stored_chunks(cli, tmp_path, shards):
    cells = patches("f4", -1)
    cells[0, 0, 0] = NAN
    write(tmp_path, cells, fill=-1, dense=False, shards=shards)
    grid = list(chunk_slices(cells.shape, CHUNKS))
    for kind, is_absent in [("absent", True), ("stored", False)]:
        expected = [index for index, where in grid if (cells[where] == -1).all() == is_absent]
        assert cli.json("scan", tmp_path, "--list", kind)["arrays"][0]["listed"] == expected
        [array] = cli.json("scan", tmp_path, "--list", kind, "--isel", "0=2:4")["arrays"]
        assert array["listed"] == [index for index in expected if index[0] == 1]
    has_data = np.reshape([((cells == cells) & (cells != -1))[where].any() for _, where in grid], (3, 4, 3))
    np.testing.assert_array_equal(chunkscan.scan(tmp_path).arrays[0].occupancy(), has_data)
    has_data[:2] = False
    np.testing.assert_array_equal(chunkscan.scan(tmp_path, isel={0: 4}).arrays[0].occupancy(), has_data)


def test_arrays_are_found_by_path(tmp_path):
    arrays = chunkscan.scan(write_ocean(tmp_path, 3), array=["sst", "y"], by="time").arrays
    assert isinstance(arrays, tuple) and arrays["sst"] is arrays[0]
    assert "profile" not in arrays["y"].to_dict()
    with pytest.raises(KeyError, match=r"'sst', 'y'"):
        arrays["ice"]


def test_the_table_gives_physical_extremes_and_advice_that_works(cli, tmp_path):
    store = write_ocean(tmp_path / "a", 3)
    table = cli("scan", store, "--array", "ice", "--stats").stdout
    assert {"-15.0", "30.25"} <= set(table.split())
    assert "23 empty chunks of ice would stay" in table and "rechunk --fill-value masked" in table
    cli("rechunk", store, tmp_path / "b", "--array", "ice", "--fill-value", "masked")
    assert chunkscan.scan(tmp_path / "b").arrays["ice"].stored == 36 - 23
    assert_same_bits(read_dataset(tmp_path / "b").ice, read_dataset(store).ice)
