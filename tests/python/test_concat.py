"""concat, held to xarray's."""

import resource

import netCDF4
import numpy as np
import pytest
import xarray as xr
from distributed import Client, LocalCluster

import chunkscan
from stores import NAN, metadata, read, read_dataset, snapshot, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

FORMATS = ["NETCDF4", "NETCDF3_64BIT", 2, 3]


def days(first, length=2, units="days since 2020-01-01", calendar="standard", steps_a_day=1):
    """A dataset as it is stored, so that every input has exactly the encoding that a test gives it."""
    cells = np.random.default_rng(first).integers(1, 99, (length, 3, 4))
    times = (first + np.arange(length, dtype="f8")) * steps_a_day
    packing = {"scale_factor": 0.5, "_FillValue": np.int16(-9)}
    variables = {
        "sst": (("time", "y", "x"), np.where(cells < 30, NAN, cells).astype("f4"), {"units": "K"}),
        "ice": (("y", "time"), np.where(cells < 30, -9, cells)[:, :, 0].T.astype("i2"), packing),
        "depth": (("y", "x"), np.arange(12.0).reshape(3, 4)),
        "time_bounds": (("time", "side"), np.stack([times, times + steps_a_day], 1)),
    }
    time = ("time", times, {"units": units, "calendar": calendar, "bounds": "time_bounds"})
    return xr.Dataset(variables, {"time": time, "y": [50.0, 51, 52]}, {"title": f"from day {first}"})


def save(folder, datasets, formats=("NETCDF4",)):
    paths = [folder / f"in-{number:03}" for number in range(len(datasets))]
    for number, (dataset, path) in enumerate(zip(datasets, paths, strict=True)):
        if isinstance(kind := formats[number % len(formats)], int):
            dataset.to_zarr(path, zarr_format=kind)
        else:
            dataset.to_netcdf(path, format=kind, engine="netcdf4")
    return paths


def assert_joins_as_xarray(paths, out, dim="time", **options):
    report = chunkscan.concat(paths, out, dim=dim, verify=True, **options)
    inputs = [read_dataset(path) if path.is_dir() else xr.load_dataset(path, engine="netcdf4") for path in paths]
    expected = xr.concat(inputs, dim, data_vars="minimal", coords="minimal", compat="equals", join="exact")
    xr.testing.assert_identical(read_dataset(out), expected)
    return report


@pytest.mark.parametrize("formats", [*([kind] for kind in FORMATS), FORMATS[:2], [2, "NETCDF4"]], ids=str)
def test_inputs_of_unequal_lengths_are_joined(tmp_path, formats):
    paths = save(tmp_path, [days(0, 3), days(3, 1), days(4, 4)], formats)
    assert not assert_joins_as_xarray(paths, tmp_path / "out.zarr", chunks={"time": 5, "y": 2}).warnings


@pytest.mark.parametrize("options", [{}, {"chunks": "time=-1,y=1", "shards": "y=2", "compressor": "blosc-lz4"}])
def test_any_dimension_may_be_joined(tmp_path, backend, options):
    paths = save(tmp_path, [days(0).isel(y=[0]), days(0).isel(y=[1, 2])])
    assert_joins_as_xarray(paths, tmp_path / "out.zarr", "y", backend=backend, **options)


@pytest.mark.parametrize(("calendar", "kind"), [("standard", "NETCDF4"), ("noleap", 3), ("360_day", "NETCDF3_64BIT")])
def test_times_and_bounds_get_common_units(tmp_path, calendar, kind):
    units = {"days since 2020-02-27": 1, "hours since 2020-03-01 06:00:00": 24, "seconds since 2021-01-01": 86_400}
    datasets = [days(1, 2, text, calendar, steps) for text, steps in units.items()]
    assert_joins_as_xarray(save(tmp_path, datasets, [kind]), tmp_path / "out.zarr")


@pytest.mark.parametrize("kind", FORMATS)
def test_files_that_xarray_wrote_step_by_step(tmp_path, kind):
    """Each gets whole days since its own moment, which cannot say the hours of the next."""
    times = np.array(["2020-01-01T00", "2020-01-01T06", "2020-01-02T06:30:01"], "M8[ns]")
    steps = [xr.Dataset({"v": ("time", [1.5]), "seen": ("time", [time])}, {"time": [time]}) for time in times]
    assert_joins_as_xarray(save(tmp_path, steps, [kind]), tmp_path / "out.zarr")


def test_times_that_need_no_restating_keep_their_bits_and_no_two_become_one(tmp_path):
    def seconds(reference, *times):
        return xr.Dataset(coords={"time": ("time", list(times), {"units": f"seconds since {reference}"})})

    paths = save(tmp_path, [seconds("2020-01-01", 0, 2e-7, 1 / 3), seconds("2020-01-01 00:00:00", 5 + 1 / 3)])
    chunkscan.concat(paths, tmp_path / "out.zarr", dim="time")
    assert read(tmp_path / "out.zarr/time").tolist() == [0, 2e-7, 1 / 3, 5 + 1 / 3]
    for later in [[(0, 2e-7)], [(0.0,), (2e-7,)]]:
        paths = save(tmp_path, [seconds("2020-01-01", 0.0), *(seconds("2020-01-02", *times) for times in later)])
        with pytest.raises(ValueError, match="exactly"):
            chunkscan.concat(paths, tmp_path / "other.zarr", dim="time")


def test_bounds_that_meet_but_for_the_last_bit_are_restated(tmp_path):
    later = days(0, units="days since 2020-01-03")
    later.time_bounds.values[1, 0] = np.nextafter(1, 2)
    chunkscan.concat(save(tmp_path, [days(0), later]), tmp_path / "out.zarr", dim="time")
    assert read(tmp_path / "out.zarr/time_bounds").tolist() == [[0, 1], [1, 2], [2, 3], [3, 4]]


@pytest.mark.parametrize("formats", [["NETCDF4", 2, 3], [2, 3, "NETCDF4"], [3, "NETCDF4", 2]], ids=str)
def test_fill_values_that_mask_nothing_may_differ(tmp_path, formats):
    """Each format gives these another fill value, and Zarr stores no chunk for the zeros."""
    count = ("time", np.zeros(2, "i4"), {"missing_value": np.int32(-9)})
    datasets = [days(2 * n).assign(count=count, crs=0).assign_coords(x=np.arange(4)) for n in range(3)]
    assert_joins_as_xarray(save(tmp_path, datasets, formats), tmp_path / "out.zarr", chunks="time=3")


@pytest.mark.parametrize("options", [{"chunks": (3, 4)}, {"chunks": (-1, 1), "max_mem": "1MiB"}])
def test_absent_chunks_read_as_their_own_inputs_fill_value(tmp_path, backend, options):
    parts, names = [np.full((40, 64), fill, "i4") for fill in (1, 2, 1)], {"dimension_names": ["time", "x"]}
    for number, cells in enumerate(parts):
        cells[7, 9] = 5
        write(tmp_path / str(number), cells, (1, 64), cells[0, 0], dense=False, attributes={"_FillValue": -9}, **names)
    chunkscan.concat([tmp_path / name for name in "012"], tmp_path / "out.zarr", dim="time", backend=backend, **options)
    assert read(tmp_path / "out.zarr").tolist() == np.concatenate(parts).tolist()


def test_a_file_joins_the_store_that_was_made_from_its_sibling(tmp_path):
    marked = [days(2 * n).assign(v=("time", np.int16([1, -9]), {"missing_value": np.int16(-9)})) for n in range(2)]
    first, second = save(tmp_path, marked)
    chunkscan.rechunk(first, tmp_path / "cube.zarr")
    assert_joins_as_xarray([tmp_path / "cube.zarr", second], tmp_path / "out.zarr")


def test_other_names_of_one_calendar_agree(tmp_path):
    paths = save(tmp_path, [days(0, calendar="noleap"), days(2, calendar="365_day")])
    assert_joins_as_xarray(paths, tmp_path / "out.zarr")


@pytest.mark.parametrize("kind", ["NETCDF4", 2, 3])
@pytest.mark.parametrize("dtype", [object, "U3"])
def test_text_is_joined_along_the_dimension(tmp_path, dtype, kind):
    texts = [["a", "två", ""], ["b", "c"]]
    datasets = [days(3 * day, len(text)).assign(note=("time", np.array(text, dtype))) for day, text in enumerate(texts)]
    paths = save(tmp_path, [dataset.assign_coords(side=np.array(["lo", "hi"], dtype)) for dataset in datasets], [kind])
    assert_joins_as_xarray(paths, tmp_path / "out.zarr")


DISAGREEMENTS = {
    "type": (lambda it: it.assign(sst=it.sst.astype("f8")), ["sst", "float64"]),
    "units": (lambda it: it.assign(sst=it.sst.assign_attrs(units="degC")), ["sst", "units", "degC"]),
    "packing": (lambda it: it.assign(ice=it.ice.assign_attrs(scale_factor=2.0)), ["ice", "scale_factor"]),
    "calendar": (lambda it: it.assign_coords(time=it.time.assign_attrs(calendar="360_day")), ["calendar", "360_day"]),
    "axis order": (lambda it: it.assign(sst=it.sst.transpose("time", "x", "y")), ["sst"]),
    "other axis": (lambda it: it.isel(x=slice(3)), ["3"]),
    "coordinate": (lambda it: it.assign_coords(y=[50.0, 51, 53]), ["y"]),
    "constant": (lambda it: it.assign(depth=it.depth + 1), ["depth"]),
    "missing array": (lambda it: it.drop_vars("ice"), ["ice"]),
    "extra array": (lambda it: it.assign(wind=it.sst), ["wind"]),
}


@pytest.mark.parametrize("name", DISAGREEMENTS)
def test_a_refusal_names_the_input_and_the_field(cli, tmp_path, name):
    change, words = DISAGREEMENTS[name]
    paths = save(tmp_path, [days(0), days(2), change(days(4)), days(6)])
    message = cli("concat", *paths, "--dim", "time", "--output", tmp_path / "out.zarr", status=1).stderr
    message = message.replace(str(tmp_path), "")
    assert [word for word in ["in-002", *words] if word not in message] == [], message
    assert sorted(tmp_path.iterdir()) == paths


def test_constant_text_must_be_equal_too(tmp_path):
    paths = save(tmp_path, [days(2 * day).assign_coords(side=["lo", name]) for day, name in enumerate(["hi", "up"])])
    with pytest.raises(ValueError, match=r"side.*in-001"):
        chunkscan.concat(paths, tmp_path / "out.zarr", dim="time")


def test_an_unknown_dimension_and_a_cut_file_are_named(cli, tmp_path):
    paths = save(tmp_path, [days(0), days(2)])
    assert "time" in cli("concat", *paths, "--dim", "day", "--output", tmp_path / "out.zarr", status=1).stderr
    paths[1].write_bytes(paths[1].read_bytes()[:-20])
    assert "in-001" in cli("concat", *paths, "--dim", "time", "--output", tmp_path / "out.zarr", status=1).stderr
    assert sorted(tmp_path.iterdir()) == paths


def test_an_input_is_never_the_output(cli, tmp_path):
    paths = save(tmp_path, [days(0), days(2)], [3])
    before = snapshot(tmp_path)
    with pytest.raises(ValueError, match="in-001"):
        chunkscan.concat(paths, paths[1], dim="time", overwrite=True)
    assert snapshot(tmp_path) == before


def test_a_pattern_is_sorted_by_name_and_a_list_is_not(cli, tmp_path):
    paths = save(tmp_path, [days(2 * number) for number in range(5)])
    assert cli("concat", "in-*", "--dim", "time", "--output", "sorted.zarr", cwd=tmp_path).stderr == ""
    assert read(tmp_path / "sorted.zarr/time").tolist() == list(range(10))
    [warning] = assert_joins_as_xarray(paths[::-1], tmp_path / "reversed.zarr").warnings
    assert "time does not rise" in warning and "2020-01-07" in warning
    with pytest.raises(FileNotFoundError, match=r"day-\*"):
        chunkscan.concat(tmp_path / "day-*", tmp_path / "none", dim="time")


def test_written_domains_are_joined(tmp_path):
    for name, domain in {"a": None, "b": [[1, 3]], "c": [[0, 1]]}.items():
        write(tmp_path / name, np.ones(4), (2,), dimension_names=["t"], attributes={"non_empty_domain": domain})
    chunkscan.concat([tmp_path / name for name in "abc"], tmp_path / "out.zarr", dim="t")
    assert metadata(tmp_path / "out.zarr")["attributes"]["non_empty_domain"] == [[5, 9]]


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_more_inputs_than_open_files(cli, tmp_path, kind):
    for number in range(400):
        with netCDF4.Dataset(tmp_path / f"{number:03}.nc", "w", format=kind) as file:
            file.createDimension("t", 1)
            file.createDimension("x", 4)
            file.createVariable("v", "f4", ("t", "x"))[:] = number
    arguments = [tmp_path / "*.nc", "--dim", "t", "--chunks", "t=-1,x=1", "--verify", "--output", tmp_path / "out.zarr"]
    cli("concat", *arguments, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (128, 128)))
    assert read(tmp_path / "out.zarr/v").tolist() == [[number] * 4 for number in range(400)]


def test_a_cluster_writes_the_same_bytes(tmp_path):
    datasets = [days(0, units=f"days since 2020-0{month}-01").assign(note=("time", ["a", "b"])) for month in (1, 2, 3)]
    paths, chunks = save(tmp_path, datasets), {"time": 4, "y": 1}
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(processes=False, protocol="tcp://", **options) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        assert_joins_as_xarray(paths, tmp_path / "spread", chunks=chunks, client=client)
    chunkscan.concat(paths, tmp_path / "alone", dim="time", chunks=chunks)
    assert snapshot(tmp_path / "spread") == snapshot(tmp_path / "alone")
