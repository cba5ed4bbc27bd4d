"""netCDF-4 and netCDF-3 files, held to netCDF4 and xarray."""

import shutil

import blosc2
import netCDF4
import numpy as np
import pytest
import xarray as xr

import chunkscan
from buckets import findings
from folders import write_days
from netcdf_files import add, create
from servers import Server, client_environment, static_files
from stores import CHUNKS, NAN, SHAPE, assert_same_bits, by_path, chunk_files, patches, read_dataset, reference_scan

CLASSIC = ["NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
FORMATS = ["NETCDF4", "NETCDF4_CLASSIC", *CLASSIC]
DIMS = ("time", "y", "x")

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture(scope="module", params=FORMATS)
def ocean(request, tmp_path_factory):
    path = tmp_path_factory.mktemp(request.param) / "ocean.nc"
    tiled = {"chunksizes": CHUNKS, "zlib": True, "fletcher32": True}
    with create(path, request.param, time=None, y=13, x=17, letters=3) as file:
        file.setncatts({"title": "Océan", "limits": [0.5, NAN], "version": np.int16(3), "blank": ""})
        add(file, "time", ["time"], np.array([0, 1, 2, 31, 32], "i4"), units="days since 2020-01-01")
        add(file, "y", ["y"], 50 + np.arange(13) / 2)
        add(file, "sst", DIMS, patches(), NAN, tiled, units="K")
        add(file, "depth", DIMS, patches("f8", -9999), -9999, tiled)
        add(file, "ice", DIMS, patches("i2", -32767), -32767, tiled, scale_factor=0.25, add_offset=1.0)
        add(file, "flags", DIMS, patches("i1", -1), -1, tiled, _Unsigned="true")
        add(file, "old", DIMS[1:], patches("i2", -5)[1], missing_value=np.int16(-5))
        add(file, "crs", [], np.int32(4326), long_name="WGS 84")
        add(file, "code", ["time", "letters"], np.array(["a", "bb", "", "ddd", "e"], "S3").view("S1").reshape(5, 3))
        if request.param == "NETCDF4":
            add(file, "note", ["time"], np.array(["one", "två", "", "four", "five"], object))
            add(file, "motto", [], np.array("per mare", object))
    return path


def assert_reads_as_netcdf4(path):
    with netCDF4.Dataset(path) as file:
        file.set_auto_maskandscale(False)
        groups = [file, *file.groups.values()]
        variables = {f"{group.path}/{name}".lstrip("/"): it for group in groups for name, it in group.variables.items()}
        numeric = {name: it for name, it in variables.items() if np.dtype(it.dtype).kind in "iuf"}
        report = chunkscan.scan(path)
        assert {array.path for array in report.arrays} == set(numeric)
        assert {array.path for array in report.skipped} == set(variables) - set(numeric)
        for name, variable in numeric.items():
            assert_same_bits(chunkscan.read(path, array=name), variable[...])
            assert (report.arrays[name].dimension_names or ()) == variable.dimensions


def assert_converts(path, output, **options):
    chunkscan.rechunk(path, output, **options)
    xr.testing.assert_identical(read_dataset(output), xr.load_dataset(path))
    assert chunkscan.diff(path, output).same


def test_a_file_becomes_zarr_v2(ocean, tmp_path):
    assert_converts(ocean, tmp_path / "out.zarr", zarr_format=2)
    assert (tmp_path / "out.zarr/.zmetadata").exists() and not list(tmp_path.rglob("zarr.json"))
    found, expected = read_dataset(tmp_path / "out.zarr"), xr.load_dataset(ocean)
    assert {name: found[name].dtype for name in ["crs", "y"]} == {name: expected[name].dtype for name in ["crs", "y"]}
    assert chunkscan.fingerprint(tmp_path / "out.zarr", check=chunkscan.fingerprint(ocean)).same
    summed = [array.path for array in chunkscan.verify(tmp_path / "out.zarr").arrays if array.has_checksum]
    assert summed == [array.path for array in chunkscan.verify(ocean).arrays if array.has_checksum]


@pytest.mark.parametrize("dtype", ["i2", "f4"])
@pytest.mark.parametrize("attributes", [{}, {"missing_value": 7}])
def test_unwritten_cells_stay_missing_in_zarr_v2(tmp_path, dtype, attributes):
    with create(tmp_path / "in.nc", x=4) as file:
        for name, written in [("part", 2), ("whole", 4)]:
            variable = file.createVariable(name, dtype, ["x"], chunksizes=[1])
            variable[:written] = np.arange(written)
            variable.setncatts(attributes)
    chunkscan.rechunk(tmp_path / "in.nc", tmp_path / "out.zarr", zarr_format=2)
    assert [array.valid for array in chunkscan.scan(tmp_path / "out.zarr", stats=True).arrays] == [2, 4]
    assert read_dataset(tmp_path / "out.zarr").whole.dtype == xr.load_dataset(tmp_path / "in.nc").whole.dtype


@pytest.mark.parametrize("options", [{}, {"unpack": "float32"}, {"compressor": "blosc-lz4"}])
def test_files_become_a_cube_in_zarr_v2_that_grows(tmp_path, options):
    days = [write_days(tmp_path / f"{day}.nc", [day]) for day in [0, 1, 3, 4]]
    joining = {"step": "1d", "unpack": options.get("unpack")}
    for zarr_format in [2, 3]:
        cube = tmp_path / f"{zarr_format}.zarr"
        chunkscan.concat(days[:3], cube, zarr_format=zarr_format, **joining | options)
        chunkscan.append(cube, days[3], **joining)
    assert chunkscan.diff(tmp_path / "2.zarr", tmp_path / "3.zarr").same
    assert chunkscan.scan(tmp_path / "2.zarr", by="time").arrays["v"].profile.gaps == ((2, 3),)


def test_cells_and_names(ocean):
    assert_reads_as_netcdf4(ocean)


def test_scan_masks_what_xarray_masks(ocean):
    dataset = xr.load_dataset(ocean)
    for name in ["sst", "depth", "ice", "flags"]:
        for depth in [{}, {"no_shortcuts": True}, {"stats": True}]:
            found = chunkscan.scan(ocean, array=name, list="empty", **depth).arrays[name].to_dict()
            expected = reference_scan(dataset[name].values, found["chunk_shape"])
            assert found["listed"] == expected["listed"]
        assert (found["valid"], found["domain"]) == (expected["valid"], expected["domain"])
        profile = chunkscan.scan(ocean, array=name, by="time", stats=True).arrays[name].profile.to_xarray()
        np.testing.assert_array_equal(profile["time"], dataset["time"])
        np.testing.assert_array_equal(profile["max"], dataset[name].max(["y", "x"]))


def test_selection_by_coordinates(ocean):
    picks = {"time": "2020-01", "y": slice(51, 52.5)}
    assert_same_bits(chunkscan.read(ocean, array="sst", sel=picks), xr.load_dataset(ocean)["sst"].sel(picks))


def test_verify_and_export(cli, ocean, tmp_path):
    assert all(array["checked"] and not array["damaged"] for array in cli.json("verify", ocean)["arrays"])
    cli("export", ocean, tmp_path / "ice.b2nd", "--array", "ice")
    assert_same_bits(blosc2.open(str(tmp_path / "ice.b2nd"), mode="r")[...], patches("i2", -32767))


def test_rechunk_gives_the_same_dataset_without_its_masked_chunks(ocean, tmp_path):
    output = tmp_path / "out.zarr"
    assert_converts(ocean, output, chunks=dict(zip(DIMS, CHUNKS, strict=True)))
    for name in ["sst", "depth", "ice", "flags"]:
        assert len(chunk_files(output / name)) == reference_scan(patches(), dense=False)["stored"]


def test_rechunk_cuts_text_variables_too(ocean, tmp_path):
    picks = {"time": slice(1, 4), "y": slice(3, 9)}
    chunkscan.rechunk(ocean, tmp_path / "out.zarr", isel=picks)
    xr.testing.assert_identical(read_dataset(tmp_path / "out.zarr"), xr.load_dataset(ocean).isel(picks))


def test_a_file_is_never_changed(cli, ocean):
    before = ocean.read_bytes()
    assert "rechunk" in cli("prune", ocean, status=1).stderr
    with pytest.raises((OSError, ValueError)):
        chunkscan.rechunk(ocean, ocean, overwrite=True)
    assert ocean.read_bytes() == before


@pytest.mark.parametrize("file_format", CLASSIC)
@pytest.mark.parametrize("dtypes", ["i1", "i2", "i1 i2 f8"])
@pytest.mark.parametrize("records", [0, 1, 4])
def test_records_are_padded_unless_there_is_one_variable(tmp_path, file_format, dtypes, records):
    with create(tmp_path / "a.nc", file_format, time=None, x=3) as file:
        add(file, "fixed", ["x"], np.array([7, 8, 9], "i1"))
        for dtype in dtypes.split():
            add(file, dtype, ["time", "x"], np.arange(1, 1 + 3 * records, dtype=dtype).reshape(records, 3))
    assert_reads_as_netcdf4(tmp_path / "a.nc")


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_64BIT_DATA"])
def test_default_fill_values_of_every_type(tmp_path, file_format):
    with create(tmp_path / "a.nc", file_format, x=5) as file:
        for dtype in ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]:
            add(file, dtype, ["x"], np.array([0, 1], dtype), most=np.array([0, 100], dtype))
    assert_reads_as_netcdf4(tmp_path / "a.nc")
    valid = {array.path: array.valid for array in chunkscan.scan(tmp_path / "a.nc", stats=True).arrays}
    assert valid == {dtype: 5 if dtype in ("i1", "u1") else 2 for dtype in valid} and len(valid) == 10
    assert_converts(tmp_path / "a.nc", tmp_path / "out.zarr")


def test_variables_shorter_than_their_unlimited_dimension(tmp_path):
    with create(tmp_path / "a.nc", time=None, x=5) as file:
        add(file, "long", ["time", "x"], np.ones((7, 5), "f4"))
        for name, fill in {"marked": -1, "default": None}.items():
            add(file, name, ["time", "x"], np.ones((3, 5), "i2"), fill, {"chunksizes": (2, 2), "zlib": True})
        add(file, "time", ["time"], np.arange(2.0))
        add(file, "note", ["time"], np.array(["a", "b"], object))
        file.createVariable("unwritten", "f4", ["time", "x"], fill_value=NAN)
    assert_reads_as_netcdf4(tmp_path / "a.nc")
    found = chunkscan.scan(tmp_path / "a.nc", stats=True).arrays
    assert [found[name].valid for name in ["marked", "default", "unwritten"]] == [15, 15, 0]
    assert_converts(tmp_path / "a.nc", tmp_path / "out.zarr")


def test_groups_and_variables_named_like_dimensions(tmp_path):
    path, output = tmp_path / "a.nc", tmp_path / "out.zarr"
    with create(path, time=None, y=2, x=3) as file:
        add(file, "time", ["time"], np.arange(4.0))
        inner = file.createGroup("inner")
        inner.source = "model"
        inner.createDimension("z", 2)
        add(inner, "v", ["time", "z"], np.arange(8, dtype=">i4").reshape(4, 2), options={"endian": "big"})
        odd = file.createGroup("odd")
        odd.createDimension("a", 2)
        odd.createDimension("b", 3)
        add(odd, "a", ["a", "b"], np.ones((2, 3)))
        add(odd, "b", ["a"], np.ones(2))
    assert_reads_as_netcdf4(path)
    chunkscan.rechunk(path, output)
    for group in ["inner", "odd"]:
        xr.testing.assert_identical(read_dataset(output, group=group), xr.load_dataset(path, group=group))


@pytest.mark.parametrize("compression", ["zstd", "bzip2", "blosc_lz4", "blosc_zstd"])
def test_compression_plugins(tmp_path, compression):
    with create(tmp_path / "a.nc", **dict(zip(DIMS, SHAPE, strict=True))) as file:
        if not getattr(file, f"has_{compression.partition('_')[0]}_filter")():
            pytest.skip(f"this netCDF4 cannot write {compression}")
        add(file, "v", DIMS, patches(), NAN, {"compression": compression, "chunksizes": (1, 13, 17)})
    assert_reads_as_netcdf4(tmp_path / "a.nc")
    assert chunkscan.scan(tmp_path / "a.nc", list="empty").arrays["v"].listed == ((0, 0, 0), (3, 0, 0))


@pytest.mark.parametrize("name", ["ocean.nc", "download"])
def test_remote_files_scan_as_local_ones(cli, ocean, bucket, name):
    shutil.copy(ocean, bucket.folder / name)
    expected = findings(cli.json("scan", ocean, "--stats"))
    assert findings(bucket.json("scan", bucket.url(name), "--stats")) == expected
    with Server(static_files(bucket.folder)) as web:
        assert findings(cli.json("scan", f"{web.url}/{name}", "--stats", env=client_environment(web.url))) == expected
    bucket.run("prune", bucket.url(name), status=1)
    assert bucket.changes() == []


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_CLASSIC"])
def test_one_step_of_a_remote_file_is_read_by_ranges(cli, bucket, file_format):
    path, cells = bucket.folder / "large.nc", np.random.default_rng(0).random((40, 65536), "f4")
    with create(path, file_format, time=None, x=65536) as file:
        add(file, "v", ["time", "x"], cells, options={"chunksizes": (1, 65536)})
    flags = ["--stats", "--isel", "time=17"]
    with Server(static_files(bucket.folder)) as web:
        by_web = cli.json("scan", f"{web.url}/large.nc", *flags, env=client_environment(web.url))
    for report, server in [(by_web, web), (bucket.json("scan", bucket.url("large.nc"), *flags), bucket.proxy)]:
        assert np.float32(by_path(report)["v"]["max"]) == cells[17].max()
        assert sum(request.bytes_sent for request in server.log) < path.stat().st_size / 4
