"""Each option that a refusal of one store advises works when it is given."""

from pathlib import Path

import h5py
import numcodecs
import numpy as np
import pytest

from advice import Case, follow
from netcdf_files import along
from stores import by_path, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = [1.0, 2.0, 3.0, 4.0]
RECHUNK = "rechunk in.zarr out.zarr"
COPIED = {"out.zarr": CELLS}


def array(cells=CELLS, **options):
    return lambda _: write(Path("in.zarr"), cells, (2,), **options)


def series(coordinate, name="time", **attributes):
    return lambda _: along("in.nc", name, coordinate, **attributes)


def with_a_compound(_):
    with h5py.File("in.h5", "w") as file:
        file["v"], file["table"] = CELLS, np.zeros(2, "i4,f8")


def with_an_output(cli):
    array()(cli)
    write(Path("out.zarr"), [9.0], (1,))


def fragments(older, newer):
    def prepare(_):
        for name, cells in [("a.zarr", older), ("b.zarr", newer)]:
            write(Path(name), np.array(cells, "i2"), (2,), 0, attributes={"_FillValue": -1})

    return prepare


def extremes_are(low, high):
    return lambda report: (by_path(report)["step"]["min"], by_path(report)["step"]["max"]) == (low, high)


DAILY = series([0.0, 1.0, 2.0], units="days since 2011-01-01")
PACKED_GLOBE = series(np.arange(0, 720, 60, dtype="i2"), "lon", scale_factor=0.5)
CONSOLIDATE = "consolidate a.zarr b.zarr --output out.zarr"

CASES = {
    "a rule without a dimension": Case(
        DAILY, "verify in.nc --min-valid=90%", "steps", {"--by": lambda report: report["breaches"] == []}
    ),
    "a coordinate in no order": Case(
        series([3.0, 1.0, 2.0]),
        "rechunk in.nc out.zarr --sel=time=1..2",
        "neither rises",
        {"--isel": {"out.zarr/time": [1, 2]}},
        {"--isel": "time=1:"},
        replaces="--sel",
    ),
    "no coordinate": Case(
        array(dimension_names=["x"]),
        f"{RECHUNK} --sel=x=1..2",
        "no numeric coordinate",
        {"--isel": {"out.zarr": [2, 3]}},
        {"--isel": "x=1:3"},
        replaces="--sel",
    ),
    "a compound": Case(
        with_a_compound,
        "rechunk in.h5 out.zarr",
        "cannot be copied",
        {"--array": {"out.zarr/v": CELLS}},
        {"--array": "v"},
    ),
    "a filter that rounds": Case(
        array([1e30, 1e30, 1, 1], zarr_format=2, filters=[numcodecs.Delta("f8")]),
        f"{RECHUNK} --chunks=4",
        "would change",
        {"--compressor": {"out.zarr": [1e30, 1e30, 1, 1]}},
    ),
    "shards in v2": Case(array(zarr_format=2), f"{RECHUNK} --shards=4", "no shards", {"--zarr-format": COPIED}),
    "a checksum in v2": Case(array(zarr_format=2), f"{RECHUNK} --checksum", "checksum", {"--zarr-format": COPIED}),
    "a fill value in v2": Case(array(zarr_format=2), f"{RECHUNK} --fill-value=7", "mask", {"--zarr-format": COPIED}),
    "an output that exists": Case(with_an_output, RECHUNK, "exists", {"--overwrite": COPIED}),
    "an output that is no store": Case(
        lambda cli: (array()(cli), Path("out.zarr").write_text("notes")), RECHUNK, "out.zarr", {}
    ),
    "too little memory": Case(array(), f"{RECHUNK} --chunks=3 --max-mem=1", "one chunk", {"--max-mem": COPIED}),
    "a fill value that may be data": Case(
        fragments([1, 2], [0, 5]), CONSOLIDATE, "may be unwritten", {"--empty": {"out.zarr": [1, 5]}}
    ),
    "copies of two shapes": Case(
        fragments([1, 2, 3, 4], [-1, 5]),
        CONSOLIDATE,
        "shape",
        {"--shape": {"out.zarr": [1, 5, 3, 4]}},
        {"--shape": "4"},
    ),
    "packed longitudes to cut": Case(
        PACKED_GLOBE,
        "rechunk in.nc out.zarr --sel=lon=-30..30",
        "seam",
        {"--unpack": {"out.zarr/lon": [-30, 0, 30], "out.zarr/step": [11, 0, 1]}},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_works(cli, tmp_path, monkeypatch, name):
    follow(cli, CASES[name], tmp_path, monkeypatch)


def test_packed_longitudes_that_are_only_looked_up_need_no_option(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PACKED_GLOBE(cli)
    assert extremes_are(0, 11)(cli.json("scan", "in.nc", "--array=step", "--sel=lon=-30..30", "--stats"))
