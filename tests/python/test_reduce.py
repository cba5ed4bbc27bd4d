"""Reductions, held to xarray: their cells, what they say of themselves, what they cost, and their pictures."""

import shutil

import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import NAN, assert_same_bits, read, read_dataset, snapshot, write

CHUNKS = (8, 4, 5)


def sea(calendar="standard", freq="5D", steps=160):
    time = xr.date_range(
        "2019-11-20T06", periods=steps, freq=freq, calendar=calendar, use_cftime=calendar != "standard"
    )
    rng = np.random.default_rng(0)
    sst = rng.normal(280, 5, (steps, 9, 13)).astype("f4")
    sst[:, :4, :5] = sst[10:30] = sst[rng.random(sst.shape) < 0.1] = NAN
    arrays = {
        "sst": (("time", "lat", "lon"), sst, {"units": "K", "cell_methods": "area: mean", "valid_min": 200.0}),
        "depth": (("lat", "lon"), rng.integers(1, 99, (9, 13), "i2")),
    }
    return xr.Dataset(arrays, {"time": time, "lat": np.arange(9.0)[::-1], "lon": np.arange(13) * 2})


def save(path, dataset, zarr_format=3, **encoding):
    dataset.to_zarr(path, zarr_format=zarr_format, encoding={"sst": {"chunks": CHUNKS} | encoding}, consolidated=False)
    return path


@pytest.fixture
def store(tmp_path):
    return save(tmp_path / "in.zarr", sea())


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


@pytest.mark.parametrize("calendar", ["standard", "noleap", "360_day"])
@pytest.mark.parametrize(
    ("window", "freq", "grouped"),
    [
        ("hour", "25min", lambda array: array.resample(time="h")),
        ("day", "7h", lambda array: array.resample(time="D")),
        ("month", "45D", lambda array: array.resample(time="MS")),
        ("year", "5D", lambda array: array.resample(time="YS")),
        ("month-of-year", "5D", lambda array: array.groupby("time.month")),
        ("day-of-year", "5D", lambda array: array.groupby("time.dayofyear")),
    ],
)
def test_periods_are_xarrays(tmp_path, output, calendar, window, freq, grouped):
    dataset = sea(calendar, freq)
    chunkscan.reduce(save(tmp_path / "in.zarr", dataset), output, over={"time": window}, op=["max", "mean"])
    found = read_dataset(output)
    xr.testing.assert_equal(found.sst_max, grouped(dataset.sst).max())
    xr.testing.assert_allclose(found.sst_mean, grouped(dataset.sst.astype("f8")).mean(), rtol=1e-7)
    xr.testing.assert_identical(found.depth, dataset.depth)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_packed_cells_give_physical_values_whatever_the_sign_of_the_scale(tmp_path, output, backend, zarr_format):
    store = save(
        tmp_path / "in.zarr", sea(), zarr_format, dtype="i2", scale_factor=-0.01, add_offset=280, _FillValue=-32768
    )
    chunkscan.reduce(store, output, over="time", op="min,max,sum,std", array="sst", backend=backend)
    chunkscan.reduce(store, tmp_path / "p.zarr", over="time", op="p25", array="sst", backend=backend)
    sst, found = read_dataset(store).sst.astype("f8"), read_dataset(output)
    for name in ("min", "max", "sum", "std"):
        np.testing.assert_allclose(found[f"sst_{name}"], getattr(sst, name)("time").where(sst.count("time")), rtol=1e-7)
    with pytest.warns(RuntimeWarning, match="All-NaN"):
        np.testing.assert_allclose(read_dataset(tmp_path / "p.zarr").sst, np.nanquantile(sst, 0.25, 0), rtol=1e-7)
    assert found.sst_min.attrs == {"units": "K", "cell_methods": "area: mean time: minimum"}


def test_falling_and_shuffled_times_give_the_same_months(tmp_path):
    dataset, found = sea(), []
    for number, order in enumerate([slice(None), slice(None, None, -1), np.random.default_rng(0).permutation(160)]):
        store = save(tmp_path / f"{number}.zarr", dataset.isel(time=order))
        chunkscan.reduce(store, tmp_path / f"{number}.out", over={"time": "month"}, op=["sum", "median"])
        found.append(read_dataset(tmp_path / f"{number}.out"))
    xr.testing.assert_identical(found[0], found[1])
    xr.testing.assert_identical(found[0], found[2])


def test_zeros_of_absent_chunks_count_and_an_empty_month_has_none(tmp_path, output, backend):
    time = xr.date_range("2021-01-20", "2021-04-10")
    time = time[time.month != 3]
    rain = xr.DataArray(np.zeros((len(time), 40, 40), "u1"), {"time": time}, ("time", "y", "x"), "rain")
    rain[3, :2, :2] = 12
    rain.to_zarr(tmp_path / "in.zarr", encoding={"rain": {"chunks": (10, 20, 20)}}, consolidated=False)
    chunkscan.reduce(tmp_path / "in.zarr", output, over={"time": "month"}, op="count,mean,max", backend=backend)
    found, months = read_dataset(output), rain.resample(time="MS")
    np.testing.assert_array_equal(found.rain_count, months.count().fillna(0))
    np.testing.assert_array_equal(found.rain_mean, months.mean())
    np.testing.assert_array_equal(found.rain_max, months.max())
    chunkscan.reduce(tmp_path / "in.zarr", tmp_path / "wet.zarr", over="time", op="count", empty="fill")
    assert read_dataset(tmp_path / "wet.zarr").rain.sum() == 4


@pytest.mark.parametrize("fill", [0, 7])
@pytest.mark.parametrize("has_gaps", [False, True])
def test_an_image_counts_every_cell_with_and_without_absent_chunks(tmp_path, output, backend, fill, has_gaps):
    cells = np.random.default_rng(0).integers(8, 60000, (7, 9, 13), "u2")
    if has_gaps:
        cells[2:4] = cells[:, :4, :5] = fill
    image = zarr.create_array(tmp_path / "in.zarr", data=cells, chunks=(2, 4, 5), fill_value=fill)
    assert (image.nchunks_initialized < image.nchunks) == has_gaps

    ops = ["count", "min", "max", "sum", "p50"]
    chunkscan.reduce(tmp_path / "in.zarr", output, over="0", op=ops, empty="nan", backend=backend)
    expected = [np.full((9, 13), 7), cells.min(0), cells.max(0), cells.sum(0), np.median(cells, 0)]
    for op, own in zip(ops, expected, strict=True):
        np.testing.assert_array_equal(read(output / op), own, op)


def test_statistics_and_lost_days_of_xarrays_booleans_read_as_numbers(tmp_path, output):
    for day, cells in {1: [True, False], 2: [False, False], 4: [False, True]}.items():
        dataset = xr.Dataset({"ice": (("time", "x"), [cells])}, {"time": [np.datetime64(day, "D")]})
        dataset.to_netcdf(tmp_path / f"{day}.nc")
    files = tmp_path / "*.nc"
    chunkscan.reduce(files, output, over="time", op="mean,count,max")
    found = read_dataset(output)
    assert found.ice_mean.values == pytest.approx([1 / 3, 1 / 3])
    assert found.ice_count.values.tolist() == [3, 3]
    assert found.ice_max.dtype == bool

    for options in ({"missing": {"ice": 127}}, {"unpack": "float32"}):
        chunkscan.concat(files, output, step="1d", overwrite=True, **options)
        np.testing.assert_array_equal(read_dataset(output).ice, [[1, 0], [0, 0], [NAN, NAN], [0, 1]])


def test_coordinates_bounds_and_the_place_on_earth_follow_the_windows(tmp_path, output):
    dataset = sea().assign_coords(station=("lat", list("abcdefghi")))
    dataset["lon"] = ("lon", (np.arange(13) * 2.0 + 175 + 180) % 360 - 180, {"units": "degrees_east"})
    dataset["lat_bnds"] = (("lat", "nv"), dataset.lat.values[:, None] + [-0.5, 0.5])
    dataset.lat.attrs["bounds"] = "lat_bnds"
    dataset["crs"] = ((), 0, {"GeoTransform": "174 2 0 8.5 0 -1"})
    dataset.sst.attrs["grid_mapping"] = "crs"
    with pytest.warns(UserWarning, match="station is left out"):
        chunkscan.reduce(
            save(tmp_path / "in.zarr", dataset), output, over={"lat": 4, "lon": 4, "time": None}, op="mean"
        )
    found = read_dataset(output)
    assert (found.lat.values.tolist(), found.lon.values.tolist()) == ([6.5, 2.5, 0], [178, -174, -166, -161])
    assert found.lat_bnds.values.tolist() == [[4.5, 8.5], [0.5, 4.5], [-0.5, 0.5]]
    assert found.crs.GeoTransform == "174 8 0 8.5 0 -4"
    assert set(found.variables) == {"sst", "depth", "lat", "lon", "lat_bnds", "crs"}
    assert "coordinates" not in zarr.open_array(output / "sst").attrs


def test_a_selection_of_a_folder_with_a_lost_day(tmp_path, output, backend):
    dataset = sea(freq="D", steps=45)[["sst"]]
    for day in set(range(45)) - {33}:
        dataset.isel(time=[day]).to_netcdf(tmp_path / f"{day}.nc")
    options = {"sel": {"lon": slice(4, 20)}, "step": "1d", "shards": (1, 9, 6), "chunks": (1, 3, 3), "backend": backend}
    chunkscan.reduce(tmp_path / "*.nc", output, over={"time": "month"}, op="count", **options)
    expected = dataset.drop_isel(time=33).sel(lon=slice(4, 20)).sst.resample(time="MS").count()
    xr.testing.assert_equal(read_dataset(output).sst, expected)


@pytest.mark.parametrize("op", ["mean,std,max", "median,count"])
@pytest.mark.parametrize("chunks", [(1, 512, 1024), (12, 64, 64)], ids=["maps", "series"])
def test_each_chunk_is_decoded_once_however_little_memory_there_is(tmp_path, op, chunks):
    cells = np.random.default_rng(0).integers(0, 1000, (12, 512, 1024)).astype("f4")
    write(tmp_path / "in", cells, chunks)
    reports = [
        chunkscan.reduce(tmp_path / "in", tmp_path / memory, over=0, op=op, max_mem=memory)
        for memory in ("28MiB", "1GiB")
    ]
    assert [report.work.bytes_decoded for report in reports] == [cells.nbytes] * 2
    assert [report.work.bytes_staged > 0 for report in reports] == [chunks[0] == 1, False]
    assert snapshot(tmp_path / "28MiB") == snapshot(tmp_path / "1GiB")


@pytest.mark.parametrize("verb", [["reduce", "--over=0", "--op=mean,count"], ["pyramid"]], ids=lambda verb: verb[0])
def test_a_killed_run_is_resumed_to_the_same_store(cli, stops, tmp_path, verb):
    store = tmp_path / "in.zarr"
    write(store, np.random.default_rng(0).random((2, 64, 96), "f4"), (1, 16, 16))
    whole = cli.json(verb[0], store, tmp_path / "whole.zarr", *verb[1:])
    arguments = [verb[0], store, tmp_path / "out.zarr", *verb[1:], "--resume"]
    assert stops.kill(30, *arguments)
    assert cli.json(*arguments)["work"]["bytes_decoded"] < whole["work"]["bytes_decoded"]
    assert snapshot(tmp_path / "out.zarr") == snapshot(tmp_path / "whole.zarr")


def test_another_window_does_not_resume_a_run(cli, stops, store, output):
    assert stops.kill(12, "reduce", store, output, "--over=time=100", "--op=mean", "--resume")
    cli("reduce", store, output, "--over=time=101", "--op=mean", "--resume")
    np.testing.assert_allclose(read(output / "sst")[0], sea().sst[:101].mean("time"), rtol=1e-6)


@pytest.mark.parametrize("name", ["out.zarr", "out.png"])
def test_a_cluster_writes_what_one_process_does(client, store, tmp_path, name):
    for folder, options in {"alone": {}, "spread": {"client": client}}.items():
        (tmp_path / folder).mkdir()
        chunkscan.reduce(store, tmp_path / folder / name, over="time", op="std", array="sst", chunks=(2, 3), **options)
        chunkscan.pyramid(store, tmp_path / folder / "levels.zarr", **options)
    assert snapshot(tmp_path / "alone") == snapshot(tmp_path / "spread")


def test_from_a_bucket_to_a_bucket(bucket, store, output):
    bucket.add(store)
    bucket.run("reduce", bucket.url(), bucket.url("out.zarr"), "--over=time=month", "--op=mean")
    chunkscan.reduce(store, output, over={"time": "month"}, op="mean")
    xr.testing.assert_identical(read_dataset(bucket.folder / "out.zarr"), read_dataset(output))


def test_damage_leaves_no_output(store, output, backend):
    (store / "sst/c/7/1/1").write_bytes((store / "sst/c/7/1/1").read_bytes()[:-9])
    for verb, options in [(chunkscan.reduce, {"over": "time", "op": "sum"}), (chunkscan.pyramid, {})]:
        with pytest.raises(chunkscan.DamageError, match="sst/c/7/1/1"):
            verb(store, output, backend=backend, **options)
    assert [path.name for path in store.parent.iterdir()] == ["in.zarr"]


@pytest.mark.parametrize(
    ("over", "op", "complaint"),
    [
        ("lat=month", "mean", "as in lat=4"),
        ("level", "mean", r"the dimensions are \[lat, lon, time\]"),
        ("time=0", "mean", "above zero"),
        ("time=week", "mean", "month-of-year"),
        ("time,time=2", "mean", "twice"),
        ("time,0", "mean", "twice"),
        ("", "mean", "names no dimension"),
        ("time", "mode", "percentile such as"),
        ("time", "pnan", "p0 to p100"),
        ("time", "mean,mean", "twice"),
        ("time", [], "needs a statistic"),
    ],
)
def test_a_senseless_reduction_says_what_would_do(store, output, over, op, complaint):
    with pytest.raises(ValueError, match=complaint):
        chunkscan.reduce(store, output, over=over, op=op)
    assert not output.exists()


def test_a_picture_is_the_same_whichever_way_the_axes_run(tmp_path):
    pictures = []
    for number, dataset in enumerate(
        [sea(), sea().sortby("lat"), sea().transpose("time", "lon", "lat"), sea().roll(lat=1)]
    ):
        store = save(tmp_path / "in.zarr", dataset)
        report = chunkscan.reduce(store, tmp_path / f"{number}.png", array="sst", over="time", op="count")
        assert report._repr_png_() == (tmp_path / f"{number}.png").read_bytes()
        pictures.append(report._repr_png_())
        shutil.rmtree(store)
    assert pictures[0] == pictures[1] == pictures[2] != pictures[3]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["0.png", "1.png", "2.png", "3.png"]


def test_a_picture_replaces_no_other_file_and_needs_one_map(store, tmp_path):
    (tmp_path / "a.png").write_text("mine")
    with pytest.raises((OSError, ValueError), match="png"):
        chunkscan.reduce(store, tmp_path / "a.png", array="sst", over="time", op="mean")
    with pytest.raises(ValueError, match="sst_mean, sst_std"):
        chunkscan.reduce(store, tmp_path / "b.png", array="sst", over="time", op="mean,std")
    assert (tmp_path / "a.png").read_text() == "mine"


@pytest.mark.parametrize(("dtype", "fill", "steps"), [("f4", NAN, 7), ("i2", 0, 7), ("f8", 5.0, 7), ("u1", 9, 2100)])
def test_quantiles_of_each_step_are_numpys(cli, tmp_path, backend, dtype, fill, steps):
    cells = (
        np.random.default_rng(0).normal(50, 15, (steps, 6, 10)).clip(0) * np.linspace(1, 2, steps)[:, None, None]
    ).astype(dtype)
    cells[2:4, :, :5] = cells[5] = fill
    attributes = {"missing_value": -1.0} if dtype == "f8" else {}
    write(tmp_path, cells, (2 if steps < 9 else 700, 3, 5), fill, dense=False, attributes=attributes)
    levels = [0, 0.3, 0.99]
    [array] = chunkscan.scan(tmp_path, by=0, quantiles=levels, isel={0: slice(1, None)}, backend=backend).arrays
    valid = [step[(step == step) & (step != 9 if dtype == "u1" else True)].astype("f8") for step in cells[1:]]
    assert array.profile.quantiles == tuple(tuple(np.quantile(step, levels)) if step.size else None for step in valid)
    assert_same_bits(np.array(array.quantiles.values), np.quantile(np.concatenate(valid), levels))
    assert (cli("scan", tmp_path, "--by=0", "--quantiles=0.5").stdout.count("0.5: ") > 5) == (steps <= 32)


@pytest.mark.parametrize("place", [1, 2, 3])
def test_a_picture_leaves_out_a_selected_channel(tmp_path, place):
    cells = np.random.default_rng(0).random((3, 20, 30))
    names = ["z", "y", "x"]
    flat = write(tmp_path / "flat/v", cells, (1, 20, 30), dimension_names=names)
    names.insert(place, "c")
    both = write(tmp_path / "both/v", np.stack([cells * 0, cells], place), (2, 2, 2, 2), dimension_names=names)
    chunkscan.reduce(flat, tmp_path / "flat.png", over="z", op="max")
    chunkscan.reduce(both, tmp_path / "both.png", over="z", op="max", isel={"c": 1})
    assert (tmp_path / "flat.png").read_bytes() == (tmp_path / "both.png").read_bytes()
