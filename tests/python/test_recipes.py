"""The commands in docs/recipes.md do what the page says. The wheels' workflow runs this file on every system."""

import csv
import re
import shlex
import shutil
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr

from buckets import contents

PAGE = Path(__file__).parents[2] / "docs/recipes.md"
CUT_CHUNK = "sst/1.0.0"
NEW_DAYS = 4


def recipes():
    """The command lines under each heading that needs no Python."""
    for section in PAGE.read_text(encoding="utf-8").split("\n## ")[1:]:
        blocks = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
        if "```python" not in section:
            yield section.splitlines()[0], "".join(blocks).splitlines()


def made_up_sea(time):
    sst, ice = np.random.default_rng(0).random((2, len(time), 40, 80), "f4")
    sst[:, :, 60:] = ice[:, 20:] = np.nan
    dimensions = ("time", "lat", "lon")
    coordinates = {"time": time, "lat": np.linspace(59.75, 40.25, 40), "lon": np.linspace(-19.75, 19.75, 80)}
    return xr.Dataset({"sst": (dimensions, sst), "ice": (dimensions, ice)}, coordinates)


def sea_with_missing_days():
    sea = made_up_sea(xr.date_range("2024-02-25", "2024-03-05").drop("2024-03-03"))
    sea.sst[3:5] = np.nan
    return sea


def write_days(folder, sea):
    folder.mkdir(exist_ok=True)
    encoding = {name: {"zlib": True} for name in sea}
    for step, day in enumerate(sea.indexes["time"]):
        sea.isel(time=[step]).to_netcdf(folder / f"{day:%Y-%m-%d}.nc", engine="netcdf4", encoding=encoding)


def write_live_cube(folder):
    """Writes a cube that ends four days ago, and its files. Gives it as it should be today."""
    sea = made_up_sea(xr.date_range(end=datetime.now(UTC).date(), periods=12))
    earlier = sea.isel(time=slice(-NEW_DAYS))
    write_days(folder / "incoming", earlier)
    encoding = {name: {"chunks": (5, 40, 80)} for name in sea}
    earlier.to_zarr(folder / "live.zarr", encoding=encoding, consolidated=False)
    return sea


def write_inputs(folder):
    """What the page starts from."""
    sea = sea_with_missing_days()
    write_days(folder / "days", sea)
    write_days(folder / "incoming", write_live_cube(folder))
    encoding = {name: {"chunks": (1, 20, 20)} for name in sea}
    sea.to_zarr(folder / "archive.zarr", zarr_format=2, encoding=encoding, write_empty_chunks=True, consolidated=False)
    chunk = shutil.copytree(folder / "archive.zarr", folder / "download.zarr") / CUT_CHUNK
    chunk.write_bytes(chunk.read_bytes()[:100])
    stack = np.random.default_rng(0).poisson([[[100]], [[900]]], (5, 2, 96, 600)).astype("u2")
    tifffile.imwrite(folder / "stack.ome.tif", stack, metadata={"axes": "ZCYX"}, tile=(32, 32), compression="zlib")


def arguments_of(line):
    program, *arguments = shlex.split(line, comments=True)
    assert program == "chunkscan"
    return arguments


@pytest.fixture(scope="module")
def sea():
    return sea_with_missing_days()


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("recipes")
    write_inputs(folder)
    return folder


@pytest.fixture(scope="module")
def printed(cli, folder):
    """Runs the whole page in order, and gives what each command printed, by heading."""

    def run(line):
        return cli(*arguments_of(line), cwd=folder, status=int(line.endswith("# exits with 1"))).stdout

    return {heading: [run(line) for line in lines] for heading, lines in recipes()}


@pytest.fixture
def night(cli, tmp_path):
    """Runs the nightly job, and gives the number of steps that it appended and the rules that were breached."""
    append, verify = map(arguments_of, dict(recipes())["Grow and check a cube every night"])

    def run(*flags, status=0):
        appended = cli.json(*append, *flags, cwd=tmp_path)["appended"]
        breaches = cli.json(*verify, cwd=tmp_path, status=status)["breaches"]
        return appended, {breach["rule"] for breach in breaches}

    return run


@pytest.fixture
def opened(folder, printed):
    return lambda name: xr.open_zarr(folder / name, consolidated=False, chunks=None)


def test_every_recipe_has_commands(printed):
    assert printed and all(printed.values())


def test_a_folder_becomes_a_cube_of_time_series(opened, sea):
    cube = opened("cube.zarr")
    xr.testing.assert_identical(cube, sea)
    assert cube.sst.encoding["chunks"] == (9, 32, 32)


def test_blank_days_and_a_lost_file_are_told_as_dates(printed):
    [table] = printed["Find the missing days"]
    assert re.findall(r"no data +(\S+) to (\S+)", table) == [("2024-02-28", "2024-02-29")]
    assert re.findall(r"jump +from (\S+) to (\S+)", table) == [("2024-03-02", "2024-03-04")]


def test_the_table_has_each_day_of_the_region(folder, printed, sea):
    rows = list(csv.DictReader((folder / "march.csv").read_text().splitlines()))
    region = sea.sst.sel(time="2024-03", lat=slice(55, 50))
    assert [row["coordinate"] for row in rows] == list(region.indexes["time"].strftime("%Y-%m-%d"))
    for row, day in zip(rows, region, strict=True):
        found = int(row["valid"]), np.float32(row["min"]), np.float32(row["max"])
        assert found == (day.count(), day.min(), day.max())


def test_a_cut_is_xarrays_selection(opened, sea):
    expected = sea[["sst"]].sel(time="2024-02", lat=slice(55, 50), lon=slice(0, None))
    xr.testing.assert_identical(opened("cut.zarr"), expected)


def test_a_converted_file_is_the_same(folder, opened, printed):
    xr.testing.assert_identical(opened("day.zarr"), xr.load_dataset(folder / "days/2024-03-01.nc"))
    assert "They are the same" in printed["Convert one file and check the copy"][1]


def test_only_the_damaged_object_is_named(printed):
    [table] = printed["Find the damage in a download"]
    assert re.findall(r"\w+/\d\.\d\.\d", table) == [CUT_CHUNK]


def test_the_archive_gets_shards_and_checksums(cli, folder, opened, sea):
    xr.testing.assert_identical(opened("v3.zarr"), sea)
    sst = zarr.open_array(folder / "v3.zarr/sst", mode="r", zarr_format=3)
    assert (sst.chunks, sst.shards) == ((1, 20, 20), (9, 40, 80))
    assert all(array["has_checksum"] for array in cli.json("verify", folder / "v3.zarr")["arrays"])


def test_a_prune_leaves_only_chunks_with_data(folder, opened, printed, sea):
    xr.testing.assert_identical(opened("archive.zarr"), sea)
    for name, cells in sea.items():
        with_data = cells.notnull().coarsen(lat=20, lon=20).any().sum()
        assert zarr.open_array(folder / "archive.zarr" / name, mode="r").nchunks_initialized == with_data
    planned, done = (table.split("\n\n")[0] for table in printed["Drop the empty chunks"])
    assert planned == done


def test_the_nightly_job_is_safe_to_run_again(night, tmp_path):
    sea = write_live_cube(tmp_path)
    write_days(tmp_path / "incoming", sea)
    assert night() == (NEW_DAYS, set())
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "live.zarr", consolidated=False, chunks=None), sea)
    before = contents(tmp_path / "live.zarr")
    assert night() == (0, set())
    assert contents(tmp_path / "live.zarr") == before


BAD_NIGHTS = {
    "gap": lambda sst: np.nan,
    "min_valid": lambda sst: np.where(np.arange(80) < 30, sst[-1], np.nan),
    "range": lambda sst: sst[-1] + 273.15,
    "constant": lambda sst: sst[-1] * 0,
    "copy": lambda sst: sst[-2],
}


@pytest.mark.parametrize("rule", BAD_NIGHTS)
def test_a_bad_night_fails_until_its_file_is_corrected(night, tmp_path, rule):
    sea = write_live_cube(tmp_path)
    spoiled = sea.copy(deep=True)
    spoiled.sst.values[-1] = BAD_NIGHTS[rule](sea.sst.values)
    write_days(tmp_path / "incoming", spoiled)
    assert night(status=1) == (NEW_DAYS, {rule})
    write_days(tmp_path / "incoming", sea.isel(time=[-1]))
    if rule == "gap":
        assert night() == (0, set())
    else:
        assert night(status=1) == (0, {rule})
        assert night("--overlap", "last") == (0, set())


def test_the_nightly_job_fails_when_files_stop_or_come_late(night, tmp_path):
    sea = write_live_cube(tmp_path)
    assert night(status=1) == (0, {"stale"})
    write_days(tmp_path / "incoming", sea.drop_isel(time=-2))
    assert night(status=1) == (NEW_DAYS, {"gap"})
    write_days(tmp_path / "incoming", sea.isel(time=[-2]))
    assert night() == (0, set())


def test_a_tiff_gets_its_limits_a_projection_and_a_pyramid(folder, monkeypatch):
    monkeypatch.chdir(folder)
    variables = {}
    exec(re.search(r"```python\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)[1], variables)
    stack = tifffile.imread("stack.ome.tif")
    np.testing.assert_array_equal(zarr.open_array("levels.zarr/0/data"), stack)
    np.testing.assert_allclose(variables["limits"], np.quantile(stack, [0.01, 0.99], (0, 2, 3)).T)
    assert zarr.open_array("levels.zarr/1/data").shape == (5, 2, 48, 300)
    assert Path("projection.png").read_bytes().startswith(b"\x89PNG")
