"""Inputs that mark their missing cells in different ways, or not at all."""

import numpy as np
import pytest
import zarr

import chunkscan
from folders import DAYS, write_days
from stores import NAN, metadata, read, read_dataset, snapshot, statistics, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def masked(cube):
    return read_dataset(cube).v.values


@pytest.fixture(params=["concat", "append"])
def join(request, cli, tmp_path):
    """Joins two inputs into `cube.zarr`, at once or by growing a copy of the first."""

    def run(first, second, *flags, status=0):
        cube = tmp_path / "cube.zarr"
        if request.param == "concat":
            return cli("concat", first, second, "--merge", "--output", cube, *flags, status=status)
        cli("rechunk", first, cube, "--chunks=time=3", "--overwrite")
        before = read(cube / "v")
        done = cli("append", cube, second, *flags, status=status)
        np.testing.assert_array_equal(read(cube / "v")[: len(before) if status == 0 else None], before)
        return done

    return run


@pytest.mark.parametrize(
    ("dtype", "ours", "theirs"), [("i2", -9, 77), ("u1", 0, 255), ("f4", NAN, 1e20), ("f8", -999.0, NAN)]
)
def test_missing_cells_get_the_first_marker(join, tmp_path, dtype, ours, theirs):
    first = write_days(tmp_path / "a.nc", [0], [[ours, 1]], dtype, fill=ours)
    second = write_days(tmp_path / "b.nc", [1, 2], [[2, theirs], [theirs, theirs]], dtype, fill=theirs)
    join(first, second)
    np.testing.assert_array_equal(masked(tmp_path / "cube.zarr"), [[NAN, 1], [2, NAN], [NAN, NAN]])
    if theirs == theirs:
        np.testing.assert_array_equal(read(tmp_path / "cube.zarr/v"), [[ours, 1], [2, ours], [ours, ours]])


def test_a_valid_cell_never_becomes_missing(join, tmp_path):
    first = write_days(tmp_path / "a.nc", [0], [[-9, 1]], fill=-9)
    second = write_days(tmp_path / "b.nc", [1], [[-9, 77]], fill=77)
    join(first, second, "--dry-run")
    assert "-9 as a valid cell" in join(first, second, status=1).stderr


def write_zarr_day(path, day, cells, fill, marker):
    zarr.create_group(path)
    write(path / "time", [float(day)], (1,), attributes={"units": DAYS}, dimension_names=["time"])
    names = {"attributes": {"_FillValue": marker}, "dimension_names": ["time", "x"]}
    write(path / "v", np.array([cells], "i2"), (2, 2), fill, dense=False, **names)
    return path


def test_what_a_chunk_holds_outside_its_array_is_no_valid_cell(join, tmp_path):
    first = write_zarr_day(tmp_path / "a.zarr", 0, [0, 1, 2], 0, 0)
    second = write_zarr_day(tmp_path / "b.zarr", 1, [3, -1, 4], 0, -1)
    join(first, second)
    assert read(tmp_path / "cube.zarr/v").tolist() == [[0, 1, 2], [3, 0, 4]]


def test_an_absent_chunk_that_would_become_missing_is_refused(join, tmp_path):
    first = write_zarr_day(tmp_path / "a.zarr", 0, [0, 1, 2], 0, 0)
    second = write_zarr_day(tmp_path / "b.zarr", 1, [3, -1, 0], 0, -1)
    assert "0 as a valid cell" in join(first, second, status=1).stderr


def test_an_absent_chunk_of_the_other_marker_is_missing(join, tmp_path):
    first = write_zarr_day(tmp_path / "a.zarr", 0, [-9, 1, 2], -9, -9)
    second = write_zarr_day(tmp_path / "b.zarr", 1, [-1, -1, 4], -1, -1)
    join(first, second)
    assert read(tmp_path / "cube.zarr/v").tolist() == [[-9, 1, 2], [-9, -9, 4]]


def test_a_pattern_with_other_markers_scans_as_its_files_do(cli, tmp_path, backend):
    write_days(tmp_path / "a.nc", [0], [[-9, 1]], fill=-9)
    write_days(tmp_path / "b.nc", [1], [[77, 5]], fill=77)
    assert statistics(cli, tmp_path / "*.nc", "--array=v", "--backend", backend) == {"v": (2, 1, 5)}


@pytest.mark.parametrize(("dtype", "flags", "marker"), [("i4", [], -2147483647), ("u1", ["--missing=v=200"], 200)])
def test_integers_that_lack_a_step_declare_a_marker(join, tmp_path, dtype, flags, marker):
    first, second = (write_days(tmp_path / f"{day}.nc", [day], dtype=dtype) for day in [0, 2])
    join(first, second, "--step=1d", *flags)
    assert metadata(tmp_path / "cube.zarr/v")["attributes"]["missing_value"] == marker
    np.testing.assert_array_equal(masked(tmp_path / "cube.zarr"), [[1, 2], [NAN, NAN], [21, 22]])


@pytest.fixture
def flags_file(tmp_path):
    return write_days(tmp_path / "in.nc", [0, 1], [[200, 3], [0, 200]], "u1")


def test_a_marker_can_be_declared_for_one_store(cli, flags_file, tmp_path):
    assert statistics(cli, flags_file, "--array=v") == {"v": (4, 0, 200)}
    assert statistics(cli, flags_file, "--array=v", "--missing=v=200") == {"v": (2, 0, 3)}
    cli("rechunk", flags_file, tmp_path / "out.zarr", "--missing=v=200")
    np.testing.assert_array_equal(masked(tmp_path / "out.zarr"), [[NAN, 3], [0, NAN]])


@pytest.mark.parametrize("missing", [{"v": 200}, {"v": np.uint8(200)}, "v=200", ["v=200"]])
def test_python_takes_a_mapping_or_the_commands_text(flags_file, missing):
    assert chunkscan.scan(flags_file, missing=missing, stats=True).arrays["v"].valid == 2
    cells = chunkscan.read([flags_file], array="v", missing=missing, unpack="float32")
    np.testing.assert_array_equal(cells, [[NAN, 3], [0, NAN]])


@pytest.mark.parametrize(
    ("value", "status", "complaint"),
    [("v=40000", 1, "cannot hold"), ("w=1", 1, "no array"), ("v=5", 1, "has the marker -9"), ("v", 2, "quality=-1")],
)
def test_a_marker_that_cannot_be_declared_is_refused(cli, tmp_path, value, status, complaint):
    source = write_days(tmp_path / "in.nc", [0], fill=-9)
    before = snapshot(tmp_path)
    assert complaint in cli("rechunk", source, tmp_path / "out.zarr", "--missing", value, status=status).stderr
    assert snapshot(tmp_path) == before
