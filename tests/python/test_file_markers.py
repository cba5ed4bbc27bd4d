"""Which cells of a netCDF or HDF5 file are missing: only those that its writer marked, or netCDF's defaults."""

import h5py
import netCDF4
import numpy as np
import pytest

from netcdf_files import add, create, read_stored
from stores import NAN, assert_same_bits, by_path, read, statistics, write

BYTES = ["i1", "u1"]
WIDER = ["i2", "u2", "i4", "u4", "i8", "u8", "f4", "f8"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "in.nc"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def default_fill(dtype):
    return np.dtype(dtype).type(netCDF4.default_fillvals[dtype])


def summary(cells):
    return cells.size, cells.min().item(), cells.max().item()


@pytest.mark.parametrize("file_format", ["NETCDF4", "NETCDF3_64BIT_DATA"])
@pytest.mark.parametrize("fill", [None, False], ids=["filling", "no filling"])
def test_the_default_fill_is_the_marker_of_every_type_but_bytes(cli, path, output, file_format, fill):
    cells = {dtype: np.array([0, 0, 4, default_fill(dtype), 0], dtype) for dtype in BYTES + WIDER}
    with create(path, file_format, x=5) as file:
        for dtype in cells:
            add(file, dtype, ["x"], cells[dtype], fill)
    expected = {dtype: summary(cells[dtype]) if dtype in BYTES else (4, 0, 4) for dtype in cells}
    assert statistics(cli, path) == expected
    cli("rechunk", path, output, "--chunks", "1")
    assert statistics(cli, output) == expected
    for dtype in cells:
        assert_same_bits(read(output / dtype), cells[dtype])


def test_a_byte_has_the_marker_that_it_is_given(cli, path, output):
    with create(path, x=3) as file:
        add(file, "marked", ["x"], np.uint8([0, 255, 254]), 255)
        add(file, "old", ["x"], np.uint8([0, 255, 254]), missing_value=np.uint8(254))
        add(file, "unsigned", ["x"], np.int8([0, -127, -1]), _Unsigned="true")
    cli("rechunk", path, output)
    expected = {"marked": (2, 0, 254), "old": (2, 0, 255), "unsigned": (3, 0, 255)}
    assert statistics(cli, path) == statistics(cli, output) == expected


@pytest.mark.parametrize("fill", [None, False], ids=["filling", "no filling"])
def test_beside_a_missing_value_the_default_fill_is_missing(cli, path, output, fill):
    with create(path, x=4) as file:
        add(file, "v", ["x"], np.int16([0, -1, -32767, 8]), fill, missing_value=np.int16(-1))
    cli("rechunk", path, output)
    assert statistics(cli, path) == statistics(cli, output) == {"v": (2, 0, 8)}


@pytest.mark.parametrize("depth", [[], ["--domain"], ["--no-shortcuts"], ["--stats"]], ids=str)
def test_a_step_of_zeros_is_no_gap(cli, path, backend, depth):
    cells = np.zeros((5, 3000), "i2")
    cells[1, 7], cells[3] = 12, default_fill("i2")
    with create(path, time=None, x=3000) as file:
        add(file, "snow", ["time", "x"], cells, False, {"chunksizes": (1, 3000), "zlib": True})
    [found] = cli.json("scan", path, "--by", "time", "--list", "empty", "--backend", backend, *depth)["arrays"]
    assert (found["profile"]["gaps"], found["listed"]) == ([[3, 4]], [[3, 0]])


def test_zeros_are_data_in_netcdf_that_h5py_wrote(cli, path, output):
    """h5netcdf writes this way, and sets no fill value for integers."""
    with h5py.File(path, "w", track_order=True) as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2,h5netcdf=1.6.1")
        file.create_dataset("x", data=[0, 1, 2]).make_scale("x")
        file["x"].attrs["_Netcdf4Dimid"] = np.int32(0)
        file.create_dataset("count", data=np.int32([0, 6, default_fill("i4")])).dims[0].attach_scale(file["x"])
    cli("rechunk", path, output)
    assert statistics(cli, path) == statistics(cli, output) == {"x": (3, 0, 2), "count": (2, 0, 6)}


@pytest.mark.parametrize("libver", ["earliest", "latest"])
@pytest.mark.parametrize("chunks", [None, (2,)], ids=["contiguous", "chunked"])
def test_plain_hdf5_masks_only_a_fill_value_that_was_set(cli, path, libver, chunks):
    with h5py.File(path, "w", libver=libver) as file:
        for name, fill in {"unset": None, "zero": 0, "seven": 7}.items():
            for dtype in ["u1", ">i4", "f8"]:
                file.create_dataset(f"{name}/{dtype}", data=[0, 0, 7, 2, 0], dtype=dtype, chunks=chunks, fillvalue=fill)
        file["like_netcdf"] = np.int16([0, default_fill("i2")])
    marked = {"unset": (5, 0, 7), "zero": (2, 2, 7), "seven": (4, 0, 2), "like_netcdf": (2, -32767, 0)}
    for rule in ["auto", "fill"]:
        found = statistics(cli, path, "--empty", rule)
        assert found == {name: marked[name.partition("/")[0]] for name in found} and len(found) == 10
    assert set(statistics(cli, path, "--array", "unset", "--empty", "0").values()) == {(2, 2, 7)}


def test_unallocated_chunks_without_a_fill_value_are_valid_zeros_and_are_told_of(cli, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("v", (6,), "i2", chunks=(2,))[2:4] = [5, 6]
    report = cli.json("scan", path, "--stats")
    assert [report["arrays"][0][name] for name in ["stored", "empty", "valid", "missing"]] == [1, 0, 6, []]
    assert "absent" in str(report["warnings"])


@pytest.mark.parametrize("dtype", ["i2", "f8"])
@pytest.mark.parametrize("written", [0, 2, 4], ids=["first chunk", "middle chunk", "chunk that the extent cuts"])
def test_a_short_variable_has_zeros_in_its_holes_and_the_default_past_its_end(cli, path, output, dtype, written):
    with h5py.File(path, "w") as file:
        file.attrs["_NCProperties"] = np.bytes_("version=2,h5netcdf=1.6.1")
        file.create_dataset("time", data=np.arange(9.0), maxshape=(None,)).make_scale("time")
        file.create_dataset("x", data=np.arange(4.0)).make_scale("x")
        short = file.create_dataset("v", (5, 4), dtype, chunks=(2, 2), maxshape=(None, 4))
        short[written, 1] = 3
        short.dims[0].attach_scale(file["time"])
        short.dims[1].attach_scale(file["x"])
    expected = np.zeros((9, 4), dtype)
    expected[written, 1], expected[5:] = 3, default_fill(dtype)
    assert_same_bits(read_stored(path, "v"), expected)
    cli("rechunk", path, output)
    assert_same_bits(read(output / "v"), expected)
    assert statistics(cli, path)["v"] == statistics(cli, output)["v"] == (20, 0, 3)


@pytest.mark.parametrize("dtype", ["i2", "i8", "f4"])
def test_the_unwritten_end_of_a_coordinate_is_missing(cli, path, output, dtype):
    with create(path, time=None) as file:
        add(file, "time", ["time"], np.array([0, 6, 12], dtype), units="hours since 1999-12-31")
        add(file, "v", ["time"], np.arange(1.0, 6))
    cli("rechunk", path, output)
    for source in [path, output]:
        assert statistics(cli, source) == {"time": (3, 0, 12), "v": (5, 1, 5)}
        assert statistics(cli, source, "--sel", "time=1999-12-31T06..")["v"] == (2, 2, 3)
        profile = by_path(cli.json("scan", source, "--by", "time"))["v"]["profile"]
        assert (profile["jumps"], profile["disorder"]) == ([], [])


@pytest.mark.parametrize("dtype", ["u1", "i4", "f4"])
def test_the_table_names_the_background(cli, tmp_path, dtype):
    store = write(tmp_path / "a.zarr", np.array([0, 3, 0, 0, 9], dtype), (2,), 0)
    assert "(background 0" in cli("scan", store).stdout
    assert statistics(cli, store) == {"": (5, 0, 9)}


@pytest.mark.parametrize(
    ("fill", "options", "flags"),
    [
        (9, {}, []),
        (0, {"attributes": {"_FillValue": 0}}, []),
        (0, {"zarr_format": 2}, []),
        (0, {}, ["--empty", "0"]),
    ],
    ids=["another fill", "attribute", "v2", "asked for"],
)
def test_the_table_is_silent_about_a_marker_that_somebody_chose(cli, tmp_path, fill, options, flags):
    store = write(tmp_path / "a.zarr", np.int16([0, 3, 9, 1]), (2,), fill, **options)
    assert "--empty" not in cli("scan", store, "--stats", *flags).stdout


@pytest.mark.parametrize(
    ("name", "limit", "is_passed"),
    [
        ("valid_min", -4, False),
        ("valid_min", -3, True),
        ("valid_max", 50, False),
        ("valid_max", 49, True),
        ("valid_range", [-4, 50], False),
        ("valid_range", [-4, 49], True),
        ("valid_range", [0, 50], True),
    ],
    ids=str,
)
def test_valid_limits_mask_nothing_but_get_a_warning(cli, path, name, limit, is_passed):
    """They are in stored numbers, and a masked cell is no extreme."""
    with create(path, x=4) as file:
        add(file, "float", ["x"], np.float32([-4, 50, NAN, 1]), **{name: np.float32(limit)})
        add(file, "packed", ["x"], np.int16([-4, 50, -999, 1]), -999, scale_factor=100.0, **{name: np.int16(limit)})
    for array in ["float", "packed"]:
        report = cli.json("scan", path, "--stats", "--array", array)
        assert [report["arrays"][0][field] for field in ["valid", "min", "max"]] == [3, -4, 50]
        assert [name in warning for warning in report["warnings"]] == [True] * is_passed
