"""`--unpack` changes how cells are stored, and neither their values nor which are missing."""

import numpy as np
import pytest

import chunkscan
from netcdf_files import add, create
from stores import NAN, assert_same_bits, by_path, metadata, read, statistics, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = np.array([-4, 0, 10, 99], "i2")


def limits(store):
    return {name: value for name, value in metadata(store)["attributes"].items() if name.startswith("valid_")}


@pytest.mark.parametrize(
    ("scale", "stored", "physical"),
    [
        (0.5, {"valid_range": [-4, 10]}, {"valid_range": [18, 25]}),
        (0.5, {"valid_min": -4, "valid_max": 10}, {"valid_min": 18, "valid_max": 25}),
        (-0.5, {"valid_range": [-4, 10]}, {"valid_range": [15, 22]}),
        (-0.5, {"valid_min": -4}, {"valid_max": 22}),
        (-0.5, {"valid_range": [15.0, 22.0]}, {"valid_range": [15, 22]}),
    ],
)
def test_limits_are_restated_in_physical_units(cli, tmp_path, scale, stored, physical):
    attributes = {"scale_factor": scale, "add_offset": 20.0, "_FillValue": 99} | stored
    source, output = write(tmp_path / "in.zarr", CELLS, (3,), 99, attributes=attributes), tmp_path / "out.zarr"
    cli("rechunk", source, output, "--unpack=float32")
    np.testing.assert_array_equal(read(output), np.where(CELLS == 99, NAN, CELLS * scale + 20))
    assert limits(output) == physical
    assert cli.json("scan", output, "--stats")["warnings"] == []


@pytest.mark.parametrize(
    ("fill", "attributes", "valid"),
    [(99, {}, 3), (0, {}, 4), (0, {"missing_value": [99, -4]}, 2), (99, {"_FillValue": 10}, 3)],
)
@pytest.mark.parametrize("offset", [0.0, -5.0])
def test_the_same_cells_are_missing(cli, tmp_path, fill, attributes, valid, offset):
    attributes = attributes | {"scale_factor": 0.5, "add_offset": offset}
    source = write(tmp_path / "in.zarr", CELLS, (1,), fill, dense=False, attributes=attributes)
    cli("rechunk", source, tmp_path / "out.zarr", "--unpack=float64")
    [packed] = cli.json("scan", source, "--stats")["arrays"]
    expected = {"": (valid, packed["unpacked_min"], packed["unpacked_max"])}
    assert statistics(cli, source, "--unpack=float64") == statistics(cli, tmp_path / "out.zarr") == expected


@pytest.mark.parametrize("flags", [[], ["--isel=0=1:7"]])
@pytest.mark.parametrize("shards", [None, (8,)])
def test_a_report_gives_the_stored_sizes(cli, tmp_path, flags, shards):
    cells = np.array([1, 2, 3, 4, 99, 99, 99, 99, 5], "i2")
    source = write(tmp_path / "in.zarr", cells, (4,), 99, shards=shards, attributes={"scale_factor": 0.5})
    [plain], [unpacked] = (cli.json("scan", source, *flags, *more)["arrays"] for more in [[], ["--unpack=float64"]])
    names = ["chunks", "stored", "empty", "stored_bytes"]
    assert [unpacked[name] for name in names] == [plain[name] for name in names]


def write_day(path, day, name, cells, **options):
    with create(path, time=1, x=len(cells)) as file:
        add(file, "time", ["time"], [float(day)], units="days since 2011-01-01")
        add(file, name, ["time", "x"], [cells], **options)
    return path


def test_a_join_gives_the_stored_sizes_where_a_selection_cuts_its_chunks(cli, tmp_path):
    for day in range(3):
        write_day(tmp_path / f"{day}.nc", day, "v", CELLS, scale_factor=0.5 + day)
    [found] = cli.json("scan", tmp_path / "*.nc", "--array=v", "--unpack=float64", "--isel=x=1:3")["arrays"]
    assert found["stored_bytes"] == 3 * CELLS.nbytes


def test_a_plain_integer_is_not_rounded_to_fill_a_lost_day(cli, tmp_path):
    for day in [0, 2]:
        write_day(tmp_path / f"{day}.nc", day, "orbit", np.array([2**24 + 1 + 2 * day], "i4"))
    cli("concat", tmp_path / "*.nc", "--step=1d", "--unpack=float32", "--output", tmp_path / "out.zarr")
    assert_same_bits(read(tmp_path / "out.zarr/orbit"), np.array([[2**24 + 1], [NAN], [2**24 + 5]]))


@pytest.mark.parametrize(("dtype", "expected"), [("u1", "f4"), ("i2", "f4"), ("i4", "f8"), ("u8", "f8"), ("f8", "f8")])
def test_read_and_open_give_floats_that_hold_every_cell(tmp_path, dtype, expected):
    source = write(tmp_path / "in.zarr", np.array([0, 7, 120], dtype), (2,), 0, attributes={"missing_value": 7})
    cells = np.array([0, NAN, 120], expected)
    assert_same_bits(chunkscan.read(source, unpack="float32"), cells)
    assert_same_bits(chunkscan.open(source, unpack="float32")[...], cells)


def test_an_integer_that_no_float_holds_is_refused_or_left_alone(cli, tmp_path):
    cells = np.array([2**53, 2**53 + 1], "i8")
    source = write(tmp_path / "in.zarr", cells, (1,), 0)
    assert chunkscan.read(source, unpack="float64", isel={0: 0}).tolist() == [2**53]
    with pytest.raises(ValueError, match=str(2**53 + 1)):
        chunkscan.read(source, unpack="float64")
    cli("rechunk", source, tmp_path / "out.zarr", "--unpack=float64")
    assert_same_bits(read(tmp_path / "out.zarr"), cells)


def test_unwritten_netcdf_cells_become_nan(cli, tmp_path):
    with create(tmp_path / "in.nc", x=4) as file:
        add(file, "v", ["x"], np.array([6, -1], "i2"), scale_factor=0.5, missing_value=np.int16(-1))
    np.testing.assert_array_equal(chunkscan.read(tmp_path / "in.nc", array="v", unpack="float32"), [3, NAN, NAN, NAN])
    assert by_path(cli.json("scan", tmp_path / "in.nc", "--unpack=float32", "--mean"))["v"]["mean"] == 3
