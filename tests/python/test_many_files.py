"""A pattern or a list as one dataset, and the options that settle what differs between its inputs."""

import re
import resource
from datetime import timedelta

import numpy as np
import pytest
import xarray as xr

import chunkscan
from netcdf_files import add, create
from stores import NAN, assert_same_bits, by_path, read, read_dataset, snapshot

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")


def days(*numbers, **attributes):
    """These days of January 2020, as they are stored. Each cell of `sst` tells its day."""
    times = np.array(numbers, "f8")
    sst = (100 * times[:, None, None] + np.arange(12).reshape(3, 4)).astype("f4")
    sst[:, 0, 0] = NAN
    coordinates = {"time": ("time", times, {"units": "days since 2019-12-31"}), "y": [50.0, 51, 52]}
    return xr.Dataset({"sst": (("time", "y", "x"), sst, {"units": "K"})}, coordinates, attributes)


def packed(day, scale, offset=0.0, marker=-9):
    cells = np.int16([[7 * day, marker, 32_767, -1234]])
    attributes = {"scale_factor": scale, "add_offset": offset, "_FillValue": np.int16(marker), "units": "mm"}
    return days(day).assign(rain=(("time", "x"), cells, attributes))


def save(folder, *datasets, names=None, **zarr_options):
    """As netCDF-4, or with options as Zarr. Gives their pattern."""
    for number, dataset in enumerate(datasets):
        path = folder / f"in-{names[number] if names else f'{number:02}'}"
        if zarr_options:
            dataset.to_zarr(path, **zarr_options)
        else:
            dataset.to_netcdf(path, engine="netcdf4")
    return folder / "in-*"


def assert_holds(path, stored):
    xr.testing.assert_equal(read_dataset(path), xr.decode_cf(stored))


def refusal(cli, pattern, *flags):
    before = sorted(pattern.parent.iterdir())
    message = cli("concat", pattern, "--output", pattern.with_name("refused.zarr"), *flags, status=1).stderr
    assert sorted(pattern.parent.iterdir()) == before
    return message.replace(str(pattern.parent), "")


def assert_names(message, *words):
    assert [word for word in words if word not in message] == [], message


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out.zarr"


def test_a_folder_tells_its_missing_days(cli, tmp_path, backend):
    pattern = save(tmp_path, days(7, 8), days(1, 2), days(3).assign(sst=days(3).sst * NAN), days(4))
    before, flags = snapshot(tmp_path), ["--by", "time", "--backend", backend]
    sst = by_path(cli.json("scan", pattern, "--stats", *flags))["sst"]
    assert (sst["shape"], sst["valid"], sst["min"], sst["max"]) == ([6, 3, 4], 55, 101, 811)
    assert (sst["chunks"], sst["empty"], sst["profile"]["gaps"], sst["profile"]["jumps"]) == (4, 1, [[2, 3]], [4])
    profile = by_path(cli.json("scan", pattern, "--step", "1d", *flags))["sst"]["profile"]
    assert (profile["gaps"], profile["jumps"]) == ([[2, 3], [4, 6]], [])
    assert {breach["rule"] for breach in cli.json("verify", pattern, *flags, status=1)["breaches"]} == {"gap", "jump"}
    assert snapshot(tmp_path) == before


def test_only_a_merge_sorts_and_takes_the_earliest_inputs_attributes(cli, tmp_path, out):
    pattern = save(tmp_path, days(3, title="late"), days(1, 2, title="early"))
    cli("concat", pattern, "--output", tmp_path / "given.zarr")
    assert_holds(tmp_path / "given.zarr", days(3, 1, 2))
    cli("concat", pattern, "--merge", "--output", out)
    assert_holds(out, days(1, 2, 3))
    assert read_dataset(out).title == "early"
    cli("diff", pattern, out)
    cli("diff", tmp_path / "given.zarr", pattern, status=1)


def test_a_list_holds_paths_patterns_and_stores(tmp_path, out):
    pattern, third = save(tmp_path, days(2), days(1)), tmp_path / "third.zarr"
    days(3).to_zarr(third)
    inputs = [third, str(pattern)]
    assert_same_bits(chunkscan.read(inputs, array="sst", sel={"time": slice("2020-01-02", None)}), days(2, 3).sst)
    assert chunkscan.scan(tuple(inputs), stats=True).arrays["sst"].valid == 33
    chunkscan.rechunk(inputs, out)
    assert chunkscan.diff(out, inputs).same
    with pytest.raises(ValueError, match=r"third\.zarr"):
        chunkscan.rechunk(inputs, third, overwrite=True)
    with pytest.raises(FileNotFoundError, match=r"none-\*"):
        chunkscan.scan(tmp_path / "none-*")


def test_the_dimension_must_be_named_unless_one_holds_times(cli, tmp_path, out):
    issued = {"issued": ("issued", [0.0], {"units": "days since 2000-01-01"})}
    pattern = save(tmp_path, days(1).assign_coords(issued), days(2).assign_coords(issued))
    assert_names(refusal(cli, pattern), "issued", "time", "--dim")
    assert chunkscan.scan(pattern, dim="time").arrays["sst"].shape == (2, 3, 4)
    save(tmp_path, days(2).drop_vars("time"), days(1).drop_vars("time"))
    assert_names(refusal(cli, pattern), "--dim", "--from-name")
    cli("rechunk", pattern, out, "--dim", "time")
    assert_holds(out, days(2, 1).drop_vars("time"))


@pytest.mark.parametrize(("overlap", "kept"), [("first", 201), ("last", -201)])
def test_an_overlap_is_refused_or_settled_by_the_order_given(cli, tmp_path, out, overlap, kept):
    pattern = save(tmp_path, days(2, 3), days(1, 2).assign(sst=-days(1, 2).sst))
    assert_names(refusal(cli, pattern, "--merge"), "in-00", "in-01", "2020-01-02", "--overlap")
    cli("concat", pattern, "--overlap", overlap, "--output", out)
    assert read(out / "sst")[:, 0, 1].tolist() == [-101, kept, 301]


def test_missing_steps_hold_the_marker_or_nan(cli, tmp_path, out):
    pattern = save(tmp_path, packed(1, 0.5), days(2), packed(4, 0.5))
    assert_names(refusal(cli, pattern), "in-01", "rain", "--merge", "--drop")
    chunkscan.concat(pattern, out, step=timedelta(days=1))
    assert read(out / "rain")[:, 0].tolist() == [7, -9, -9, 28]
    np.testing.assert_array_equal(read(out / "sst")[:, 0, 1], [101, 201, NAN, 401])
    assert read(out / "time").tolist() == [1, 2, 3, 4]
    assert_names(refusal(cli, pattern, "--step", "2d"), "in-01", "in-02", "2020-01-02", "2020-01-04")


def test_bytes_need_a_marker_or_unpacking_to_miss_a_step(cli, tmp_path, out):
    pattern = save(tmp_path, *(days(day).assign(hits=("time", np.uint8([day]))) for day in (1, 3)))
    assert_names(refusal(cli, pattern, "--step", "1d"), "hits", "2020-01-02", "--missing", "--drop")
    cli("concat", pattern, "--step", "1d", "--unpack", "float32", "--output", out)
    assert_same_bits(read(out / "hits"), np.float32([1, NAN, 3]))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_each_input_is_unpacked_by_its_own_attributes(cli, tmp_path, out, backend, dtype):
    inputs = [packed(1, 0.1, 273.15), packed(2, 1 / 3, -0.7, marker=5)]
    pattern = save(tmp_path, *inputs)
    assert_names(refusal(cli, pattern), "in-01", "rain", "--unpack")
    cli("concat", pattern, "--unpack", dtype, "--backend", backend, "--output", out)
    expected = np.concatenate([it.rain.values * it.rain.scale_factor + it.rain.add_offset for it in inputs])
    expected[:, 1] = NAN
    assert_same_bits(read(out / "rain"), expected.astype(dtype))
    assert not {"scale_factor", "add_offset"} & read_dataset(out, decode_cf=False).rain.attrs.keys()
    assert read(out / "sst").dtype == "f4"


def test_floats_of_two_markers_or_types_are_unpacked(cli, tmp_path):
    def marked(day, marker):
        return days(day).assign(sst=days(day).sst.fillna(marker).assign_attrs(_FillValue=np.float32(marker)))

    pattern = save(tmp_path, marked(1, -999), marked(2, 1e20))
    assert_same_bits(chunkscan.read(pattern, array="sst", unpack="float32"), days(1, 2).sst)
    save(tmp_path, days(1), days(2).astype("f8"))
    assert_names(refusal(cli, pattern), "in-01", "float32", "float64")
    assert_same_bits(chunkscan.read(pattern, array="sst", unpack="float32"), days(1, 2).sst.astype("f8"))


@pytest.mark.parametrize("layout", [{}, {"shards": (1, 4)}], ids=["v2", "sharded"])
def test_one_store_is_unpacked(cli, tmp_path, out, backend, layout):
    store, stored = tmp_path / "one.zarr", packed(1, 0.1, 2.0)
    stored.to_zarr(store, zarr_format=3 if layout else 2, encoding={"rain": {"chunks": (1, 2), **layout}})
    expected = xr.decode_cf(stored).rain.astype("f4")
    assert_same_bits(chunkscan.read(store, array="rain", unpack=np.float32), expected)
    rain = chunkscan.scan(store, stats=True, unpack="float32", backend=backend).arrays["rain"]
    assert (rain.data_type, rain.valid, rain.max) == ("float32", 3, expected.max())
    cli("rechunk", store, out, "--unpack", "float32", "--drop", "sst", "--verify", "--backend", backend)
    xr.testing.assert_identical(read_dataset(out), expected.to_dataset().assign_coords(y=stored.y))
    assert (out / "zarr.json").exists()


def test_take_first_and_drop_settle_what_differs(cli, tmp_path, out):
    first = days(1).assign(depth=("y", [1.0, 2, 3]), job=1)
    second = days(2).assign(depth=("y", [1.0, 2, 4]), job=2, sst=days(2).sst.assign_attrs(units="kelvin"))
    pattern = save(tmp_path, first, second)
    assert_names(refusal(cli, pattern), "--take-first depth", "--take-first sst:units", "--drop job")
    cli("concat", pattern, "--take-first", "depth", "--take-first", "sst:units", "--drop", "job", "--output", out)
    xr.testing.assert_identical(read_dataset(out), xr.decode_cf(days(1, 2).assign(depth=first.depth)))
    assert_names(refusal(cli, pattern, "--drop", "jbo"), "jbo")


def moment(day):
    """One day without a time axis, with text, bounds and a grid mapping."""
    dataset = days(day).isel(time=0).assign(note=f"day {day}", crs=0, y_bounds=(("y", "side"), np.ones((3, 2))))
    dataset.y.attrs["bounds"], dataset.sst.attrs["grid_mapping"] = "y_bounds", "crs"
    return dataset


def assert_stacked(path, *numbers):
    cube = read_dataset(path)
    xr.testing.assert_equal(cube.sst, xr.decode_cf(days(*numbers)).sst)
    assert cube.note.values.tolist() == [f"day {day}" for day in numbers]
    assert (cube.crs.dims, cube.y_bounds.dims) == ((), ("y", "side"))


FORMATS = pytest.mark.parametrize("options", [{}, {"zarr_format": 2}, {"zarr_format": 3}], ids=["netcdf", "v2", "v3"])


@FORMATS
def test_a_scalar_time_becomes_an_axis(cli, tmp_path, out, options):
    inputs = [moment(day).assign(time_bounds=("side", [day, day + 1.0])) for day in (2, 1, 4)]
    for dataset in inputs:
        dataset.time.attrs["bounds"] = "time_bounds"
    pattern = save(tmp_path, *inputs, **options)
    cli("concat", pattern, "--merge", "--verify", "--output", out)
    assert_stacked(out, 1, 2, 4)
    assert read(out / "time_bounds").tolist() == [[1, 2], [2, 3], [4, 5]]
    cli("diff", pattern, out)


@FORMATS
def test_times_come_from_names(cli, tmp_path, out, options):
    names = ["v2_20200102.x", "v3_20200101.x"]
    pattern = save(tmp_path, *(moment(day).drop_vars("time") for day in (2, 1)), names=names, **options)
    cli("rechunk", pattern, out, "--from-name", "%Y%m%d", "--verify")
    assert_stacked(out, 1, 2)
    assert_names(refusal(cli, pattern, "--from-name", "%Y-%m-%d"), *names)


def test_a_name_replaces_a_wrong_time_but_gives_only_one(cli, tmp_path, out):
    pattern = save(tmp_path, days(1), days(2).assign_coords(time=days(1).time), names=["2020001", "2020002"])
    chunkscan.concat(pattern, out, from_name="%Y%j")
    assert_holds(out, days(1, 2))
    save(tmp_path, days(3, 4), names=["2020003"])
    assert_names(refusal(cli, pattern, "--from-name", "%Y%j"), "in-2020003", "2 steps")


@pytest.mark.parametrize("command", ["scan", "verify"])
def test_a_truncated_file_is_reported_and_the_others_are_read(cli, tmp_path, out, command):
    pattern, cut = save(tmp_path, days(1), days(2), days(3)), tmp_path / "in-00"
    cut.write_bytes(cut.read_bytes()[:-50])
    report = cli.json(command, pattern, status=1)
    [error] = report["errors"]
    assert "in-00" in error["reason"]
    assert by_path(report)["sst"]["stored" if command == "scan" else "checked"] == 2
    assert "in-00" in cli("rechunk", pattern, out, status=1).stderr


def test_the_key_of_a_damaged_chunk_starts_with_its_input(cli, tmp_path, backend):
    pattern = save(tmp_path, days(3), days(1), days(2), zarr_format=3)
    (tmp_path / "in-00/sst/c/0/0/0").write_bytes(b"no zstd")
    [damaged] = by_path(cli.json("verify", pattern, "--backend", backend, status=1))["sst"]["damaged"]
    assert (damaged["key"], damaged["index"]) == ("in-00/sst/c/0/0/0", [2, 0, 0])


@pytest.mark.parametrize("faulty", [3, 23])
def test_a_refusal_lists_twenty_inputs_and_counts_the_rest(cli, tmp_path, faulty):
    pattern = save(tmp_path, *(packed(day, 2.0 if day else 1.0) for day in range(faulty + 1)))
    message = refusal(cli, pattern)
    assert sorted(set(re.findall(r"in-(\d\d)", message))) == [f"{day + 1:02}" for day in range(min(faulty, 20))]
    assert ("3 more" in message) == (faulty > 20)
    assert message.count("--unpack") == 1


def test_a_dry_run_gives_the_plan_and_leaves_nothing(cli, tmp_path, out):
    pattern = save(tmp_path, days(1), days(2))
    before = snapshot(tmp_path)
    planned = cli.json("concat", pattern, "--chunks", "time=-1,y=1", "--dry-run", "--output", out)
    assert chunkscan.rechunk(pattern, out, dry_run=True).dry_run
    assert snapshot(tmp_path) == before
    done = cli.json("concat", pattern, "--chunks", "time=-1,y=1", "--output", out)
    assert (planned["dry_run"], done["dry_run"]) == (True, False)
    assert planned["arrays"] == [array | {"stored": 0} for array in done["arrays"]]
    cli("concat", pattern, "--dry-run", "--output", out, status=1)


def test_a_concat_takes_a_selection(cli, tmp_path, out):
    pattern = save(tmp_path, days(1, 2), days(3, 4))
    cli("concat", pattern, "--sel", "time=2020-01-02..2020-01-03", "--isel", "y=1:", "--output", out)
    assert_holds(out, days(2, 3).isel(y=slice(1, None)))


def globe(day, last=350):
    lon = np.arange(0.0, last + 1, 10)
    arrays = {"sst": (("time", "lon"), [1000 * day + lon % 360]), "edges": (("lon", "side"), lon[:, None] + [-5, 5])}
    return xr.Dataset(
        arrays, {"time": days(day).time, "lon": ("lon", lon, {"units": "degrees_east", "bounds": "edges"})}
    )


@pytest.mark.parametrize("last", [350, 360], ids=["open", "repeated column"])
@pytest.mark.parametrize(("low", "high"), [(-20, 30), (340, 380)])
def test_a_longitude_range_reaches_past_the_seam(cli, tmp_path, backend, last, low, high):
    pattern, lon = save(tmp_path, globe(1, last), globe(2, last)), np.arange(low, high + 1.0, 10)
    sel, expected = f"lon={low}..{high}", [(1000 * day + lon % 360).tolist() for day in (1, 2)]
    commands = {"joined": ["concat", pattern, "--output"], "cut": ["rechunk", pattern]}
    for name, command in commands.items():
        assert "seam" in cli(*command, tmp_path / name, "--sel", sel, "--verify", "--backend", backend).stderr
        assert read(tmp_path / name / "sst").tolist() == expected
        assert read(tmp_path / name / "lon").tolist() == lon.tolist()
        assert read(tmp_path / name / "edges").tolist() == (lon[:, None] + [-5, 5]).tolist()
    with pytest.warns(UserWarning, match="seam"):
        assert chunkscan.read(tmp_path / "in-00", array="sst", sel=sel).tolist() == expected[:1]


def test_an_open_end_and_the_whole_axis_do_not_wrap(tmp_path):
    pattern = save(tmp_path, globe(1))
    for sel, columns in {"lon=..30": 4, "lon=-20..": 36, "lon=-20..400": 36}.items():
        assert chunkscan.read(pattern, array="lon", sel=sel).tolist() == list(range(0, 10 * columns, 10))
    assert sorted(chunkscan.read(pattern, array="lon", sel="lon=-180..180") % 360) == list(range(0, 360, 10))


def test_the_time_coverage_is_that_of_all_inputs(cli, tmp_path, out):
    def covering(day):
        return days(day, time_coverage_start=f"2020-01-0{day}T00:00Z", time_coverage_end=f"2020-01-0{day}T23:59Z")

    assert cli("concat", save(tmp_path, *map(covering, (2, 3, 1))), "--merge", "--output", out).stderr == ""
    assert read_dataset(out).attrs == covering(1).attrs | {"time_coverage_end": "2020-01-03T23:59Z"}


@pytest.mark.parametrize("flags", ["--overlap both", "--unpack int16", "--step 0d", "--step soon", "--from-name day"])
def test_a_wrong_option_is_wrong_usage(cli, tmp_path, flags):
    cli("scan", tmp_path / "in-*", *flags.split(), status=2)


def test_a_cluster_gives_the_same(tmp_path, out, client):
    pattern = save(tmp_path, *(packed(day, 0.1 * day) for day in (5, 1, 2, 6)))
    options = {"step": "1d", "unpack": "float32"}
    spread, alone = (chunkscan.scan(pattern, by="time", mean=True, client=it, **options) for it in (client, None))
    assert spread.to_dict()["arrays"] == alone.to_dict()["arrays"]
    chunkscan.rechunk(sorted(tmp_path.iterdir()), out, chunks={"time": 4}, client=client, **options)
    chunkscan.concat(pattern, tmp_path / "alone.zarr", chunks={"time": 4}, **options)
    assert snapshot(out) == snapshot(tmp_path / "alone.zarr")
    assert chunkscan.diff(pattern, out, client=client, **options).same
    assert chunkscan.verify(pattern, client=client, **options).arrays["sst"].damaged == ()


def test_a_pattern_in_a_bucket(bucket, out):
    save(bucket.folder, days(4), days(1, 2))
    sst = by_path(bucket.json("scan", bucket.url("in-*"), "--by", "time", "--step", "1d"))["sst"]
    assert (sst["shape"], sst["profile"]["gaps"]) == ([4, 3, 4], [[2, 3]])
    bucket.run("concat", bucket.url("in-*"), "--dry-run", "--output", bucket.url("out.zarr"))
    assert bucket.changes() == []
    bucket.run("rechunk", bucket.url("in-*"), out)
    assert_holds(out, days(1, 2, 4))


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_more_inputs_than_open_files(cli, tmp_path, out, kind):
    for number in range(400):
        with create(tmp_path / f"in-{number}", kind, time=1, x=4) as file:
            add(file, "time", ["time"], [float(number)], units="days since 2020-01-01")
            add(file, "v", ["time", "x"], np.full((1, 4), number, "f4"))
    pattern = tmp_path / "in-*"
    limited = {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))}
    assert by_path(cli.json("scan", pattern, "--stats", **limited))["v"]["valid"] == 1600
    cli("verify", pattern, "--by", "time", **limited)
    cli("rechunk", pattern, out, "--chunks", "time=-1,x=1", **limited)
    cli("diff", pattern, out, **limited)
    assert read(out / "v")[:, 0].tolist() == list(range(400))


def test_a_pattern_that_the_shell_expanded_gets_advice(cli, tmp_path):
    files = [tmp_path / "1.nc", tmp_path / "2.nc"]
    for file in files:
        file.touch()
    assert "in quotes" in cli("scan", *files, status=2).stderr
    assert "in quotes" not in cli("scan", files[0], "stray", status=2).stderr
