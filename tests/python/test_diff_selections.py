"""diff within a selection, where the copies may differ in length and hold text."""

import numpy as np
import pytest
import xarray as xr

from stores import by_path

pytestmark = pytest.mark.filterwarnings("ignore")


def cube(length, first=0):
    days = np.arange(first, first + length)
    variables = {
        "v": (("x", "time"), np.arange(3.0)[:, None] + 10 * days),
        "ship": ("time", np.array([f"ship {day}" for day in days], object)),
        "mask": ("x", [1, 0, 1]),
    }
    return xr.Dataset(variables, {"time": ("time", days, {"units": "days since 2010-05-01"})})


@pytest.fixture(params=["zarr", "nc"])
def save(request, tmp_path):
    def save(name, dataset):
        path = tmp_path / f"{name}.{request.param}"
        if request.param == "nc":
            dataset.to_netcdf(path, engine="netcdf4")
        else:
            dataset.to_zarr(path, consolidated=False, encoding={"v": {"chunks": (2, 3)}})
        return path

    return save


def test_a_grown_cube_is_the_same_where_both_hold_the_selection(cli, save):
    old, new = save("old", cube(5)), save("new", cube(8))
    for flags in ["--isel=time=:5", "--isel=time=2:4,x=1:", "--sel=time=2010-05-02..2010-05-05"]:
        assert cli.json("diff", old, new, flags)["same"] and cli.json("diff", new, old, flags)["same"], flags


@pytest.mark.parametrize("flags", ["--isel=time=:6", "--isel=time=3:", "--isel=time=-2:", "--isel=x=0"])
def test_a_selection_that_comes_to_other_indices_is_a_mismatch(cli, save, flags):
    old, new = save("old", cube(5)), save("new", cube(8))
    for pair in [(old, new), (new, old)]:
        report = cli.json("diff", *pair, flags, status=1)
        assert {array["path"] for array in report["mismatched"]} == {"v", "ship", "time"}
        assert by_path(report)["mask"]["differing"] == 0


def test_dates_that_only_the_first_copy_holds_are_a_mismatch(cli, save):
    report = cli.json("diff", save("new", cube(8)), save("old", cube(5)), "--sel", "time=2010-05-04..", status=1)
    assert {array["path"] for array in report["mismatched"]} == {"v", "ship", "time"}


def test_a_change_in_a_grown_cube_is_found_only_inside_the_selection(cli, save, backend):
    changed = cube(8)
    changed.v[0, 0] = changed.v[2, 4] = changed.v[1, 5] = -1
    asked = ["diff", save("old", cube(5)), save("new", changed), "--isel", "time=1:5", "--backend", backend]
    found = by_path(cli.json(*asked, status=1))["v"]
    assert (found["differing"], found["differing_region"]) == (1, [[2, 3], [4, 5]])


@pytest.mark.parametrize("length", [5, 8])
def test_text_is_compared_within_the_selection(cli, save, length):
    changed = cube(length)
    changed.ship[3] = "ship X"
    old, new = save("old", cube(5)), save("new", changed)
    assert cli.json("diff", old, new, "--isel", "time=:3")["same"]
    assert not cli.json("diff", old, new, "--isel", "time=2:4", status=1)["same"]
