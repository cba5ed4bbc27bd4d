"""Equal bits are not the same where they mean other things."""

import numpy as np
import pytest

import chunkscan
from netcdf_files import add, create
from stores import write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

DAYS = {"units": "days since 2011-01-01"}


def pair(folder, first, second):
    cells = np.arange(1, 5, dtype="i2")
    return [write(folder / f"{n}.zarr", cells, (2,), 0, attributes=each) for n, each in enumerate([first, second])]


@pytest.mark.parametrize(
    ("first", "second", "what"),
    [
        ({"scale_factor": 0.1}, {"scale_factor": 0.2}, "scale_factor"),
        ({}, {"add_offset": 273.0}, "add_offset"),
        ({"units": "m"}, {"units": "km"}, "units"),
        (DAYS | {"calendar": "noleap"}, DAYS | {"calendar": "360_day"}, "calendar"),
        (DAYS, DAYS | {"calendar": "noleap"}, "calendar"),
    ],
)
def test_another_meaning_is_a_mismatch(cli, tmp_path, first, second, what):
    report = cli.json("diff", *pair(tmp_path, first, second), status=1)
    [mismatch] = report["mismatched"]
    assert (report["same"], what in mismatch["reason"]) == (False, True)


def test_units_on_one_side_are_a_warning(cli, tmp_path):
    [warning] = cli.json("diff", *pair(tmp_path, {"units": "m"}, {}))["warnings"]
    assert "units" in warning


@pytest.mark.parametrize("dtype", ["u1", "i2", "f4", "i8", "f8"])
@pytest.mark.parametrize("chunks", [(2, 3), (3, 2)], ids=["same-bytes", "other-chunks"])
@pytest.mark.parametrize("dense", [True, False])
def test_a_cell_that_is_missing_on_one_side_differs(cli, tmp_path, backend, dtype, chunks, dense):
    cells = np.ones((6, 6), dtype)
    cells[3:, :3] = cells[2, :4] = 7
    cells[1, 4], cells[0, 0] = 8, 9
    first = write(tmp_path / "a.zarr", cells, (2, 3), 7, dense=dense, attributes={"missing_value": [7, 9]})
    second = write(tmp_path / "b.zarr", cells, chunks, 7, dense=dense, attributes={"missing_value": [8, 9]})
    [found] = cli.json("diff", first, second, "--backend", backend, status=1)["arrays"]
    assert (found["differing"], found["differing_region"]) == (14, [[1, 6], [0, 5]])


def test_a_marker_that_no_cell_holds_makes_no_difference(cli, tmp_path, backend):
    report = cli.json("diff", *pair(tmp_path, {"_FillValue": -1}, {"_FillValue": -2}), "--backend", backend)
    assert (report["same"], report["warnings"]) == (True, [])


@pytest.mark.parametrize("flags", [[], ["--fill-value=masked"]])
def test_a_conversion_is_the_same_without_a_warning(cli, tmp_path, flags):
    with create(tmp_path / "in.nc", x=4) as file:
        add(file, "bytes", ["x"], np.array([0, 255], "u1"))
        add(file, "unwritten", ["x"], np.array([0, -1], "f4"), missing_value=np.float32(-1))
        add(file, "packed", ["x"], np.array([0, -1], "i2"), fill=-1, scale_factor=np.float32(0.1), units="K")
    cli("rechunk", tmp_path / "in.nc", tmp_path / "out.zarr", *flags)
    report = cli.json("diff", tmp_path / "in.nc", tmp_path / "out.zarr")
    assert (report["same"], report["warnings"]) == (True, [])


def test_a_report_has_no_truth_value(tmp_path):
    first, second = pair(tmp_path, {"units": "m"}, {"units": "km"})
    for report, field in [(chunkscan.diff(first, second), "same"), (chunkscan.verify(first, range="..2"), "is_sound")]:
        with pytest.raises(TypeError, match=field):
            bool(report)
        assert getattr(report, field) is False
    assert chunkscan.verify(first).is_sound is True
