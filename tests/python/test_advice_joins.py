"""Each option that a refused `concat` or `append` advises works when it is given."""

from pathlib import Path

import netCDF4
import numpy as np
import pytest

from advice import Case, follow
from folders import DAYS, write_days, write_hours
from netcdf_files import add, along, create
from stores import NAN, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CONCAT, APPEND = "concat a.nc b.nc --output out.zarr", "append out.zarr b.nc"
V, TIME = "out.zarr/v", "out.zarr/time"
BOTH_DAYS = [[1, 2], [11, 12]]
LEFT_BLANK = {V: [[1, 2], [-32767, -32767]], TIME: [0, 1]}


def inputs(first=None, second=None, *, change=None, cube=None):
    """Day 0 in `a.nc` and day 1 in `b.nc`. `change` edits each, and `cube` has flags to make the first a cube."""

    def prepare(cli):
        for day, (name, options) in enumerate([("a.nc", first), ("b.nc", second)]):
            write_days(name, **{"days": [day]} | (options or {}))
            if change:
                with netCDF4.Dataset(name, "a") as file:
                    change(file, day)
        if cube is not None:
            cli("rechunk", "a.nc", "out.zarr", *cube)

    return prepare


def extra(*names):
    def change(file, day):
        for name in names if day else []:
            add(file, name, ["time"], [5.0])

    return change


def other_constant(file, day):
    add(file, "depth", ["x"], [day, 9.0])


def other_shape(file, day):
    file.createDimension("band", day + 1)
    add(file, "w", ["time", "band"], np.ones((1, day + 1)))


def two_times(file, _):
    file.createDimension("run", 1)
    add(file, "run", ["run"], [0.0], units=DAYS)


def with_x(file, _):
    add(file, "x", ["x"], [10.0, 20.0])


def undated(_):
    for day in [1, 2]:
        along(f"2011010{day}.nc", "level", [5.0])


def undated_bounds(_):
    with netCDF4.Dataset(write_days("20110105.nc", [0], bounds=[0, 1]), "a") as file:
        file["time"].units = "model steps"


def bare_arrays(_):
    for name, units in [("a.zarr", "K"), ("b.zarr", "kelvin")]:
        write(Path(name), [float(len(units))], (1,), attributes={"units": units}, dimension_names=["x"])


def counted_hours(cli=None):
    """The coordinate is the same in both, and only the listed time moves."""
    write_hours("a.nc", [0], counter=[0])
    write_hours("b.nc", [1], counter=[0])
    if cli:
        cli("rechunk", "a.nc", "out.zarr")


def unmarked_flags(_):
    for name, day in [("a.zarr", 0.0), ("b.zarr", 2.0)]:
        write(Path(name), [day], (1,), name="time", attributes={"units": DAYS}, dimension_names=["time"])
        write(Path(name), [True], (1,), False, name="v", dimension_names=["time"])


def other_longitudes(_):
    for name, day in [("a.nc", 0), ("b.nc", 1)]:
        with create(name, time=1, x=2) as file:
            add(file, "time", ["time"], [float(day)], units=DAYS)
            add(file, "x", ["x"], np.array([1, 2], ["f4", "f8"][day]))
            add(file, "v", ["time", "x"], [BOTH_DAYS[day]])


CASES = {
    "no times": Case(
        undated,
        "concat 20110101.nc 20110102.nc --output out.zarr",
        "holds CF times",
        {
            "--dim": {"out.zarr/level": [5, 5]},
            "--from-name": {"out.zarr/step": [[0], [0]], TIME: [1293840000, 1293926400]},
        },
        {"--dim": "level", "--from-name": "%Y%m%d"},
    ),
    "two times": Case(inputs(change=two_times), CONCAT, "several", {"--dim": {V: BOTH_DAYS}}, {"--dim": "time"}),
    "units": Case(inputs({"units": "K"}, {"units": "kelvin"}), CONCAT, "units", {"--take-first": {V: BOTH_DAYS}}),
    "units of a cube": Case(
        inputs({"units": "K"}, {"units": "kelvin"}, cube=[]), APPEND, "units", {"--take-first": {V: BOTH_DAYS}}
    ),
    "units of bare arrays": Case(
        bare_arrays, "concat a.zarr b.zarr --dim=x --output out.zarr", "units", {"--take-first": {"out.zarr": [1, 6]}}
    ),
    "calendar": Case(
        inputs({"calendar": "noleap"}, {"calendar": "julian"}), CONCAT, "calendar", {"--take-first": {V: BOTH_DAYS}}
    ),
    "packing": Case(
        inputs({"scale_factor": 0.5}, {"scale_factor": 2.0}), CONCAT, "scale", {"--unpack": {V: [[0.5, 1], [22, 24]]}}
    ),
    "integer types": Case(inputs({}, {"dtype": "i4"}), CONCAT, "int32", {"--unpack": {V: BOTH_DAYS}}),
    "float types": Case(inputs({"dtype": "f4"}, {"dtype": "f8"}), CONCAT, "float64", {"--unpack": {V: BOTH_DAYS}}),
    "packed input of a plain cube": Case(
        inputs({"dtype": "f8"}, {"scale_factor": 2.0}, cube=[]), APPEND, "int16", {"--unpack": {V: [[1, 2], [22, 24]]}}
    ),
    "wider input of an integer cube": Case(
        inputs({}, {"dtype": "i4"}, cube=[]), APPEND, "int32", {"--drop": LEFT_BLANK}
    ),
    "bytes that lack a step": Case(
        inputs({"dtype": "u1"}, {"dtype": "u1", "days": [2]}),
        f"{CONCAT} --step=1d",
        "no marker",
        {"--missing": {V: [[1, 2], [255, 255], [21, 22]]}, "--drop": {V: None, TIME: [0, 1, 2]}},
    ),
    "a cube of bytes that lacks a step": Case(
        inputs({"dtype": "u1"}, {"dtype": "u1", "days": [2]}, cube=[]),
        f"{APPEND} --step=1d",
        "no marker",
        {"--missing": {V: [[1, 2], [255, 255], [21, 22]]}},
    ),
    "bools that lack a step": Case(
        unmarked_flags,
        "concat a.zarr b.zarr --step=1d --output out.zarr",
        "no marker",
        {"--drop": {V: None, TIME: [0, 1, 2]}},
    ),
    "missing cells for a cube without a marker": Case(
        inputs({"dtype": "u1"}, {"dtype": "u1", "fill": 12}, cube=[]),
        APPEND,
        "no marker",
        {"--missing": {V: BOTH_DAYS}},
    ),
    "a valid cell that is the first marker": Case(
        inputs({"fill": 11}, {"fill": 12}), CONCAT, "as a valid cell", {"--unpack": {V: [[1, 2], [11, NAN]]}}
    ),
    "a valid cell that is the cube's marker": Case(
        inputs({"fill": 11}, {"fill": 12}, cube=[]), APPEND, "as a valid cell", {"--drop": {V: [[1, 2], [11, 11]]}}
    ),
    "constant": Case(
        inputs(change=other_constant),
        CONCAT,
        "depth",
        {"--take-first": {"out.zarr/depth": [0, 9], V: BOTH_DAYS}, "--drop": {"out.zarr/depth": None, V: BOTH_DAYS}},
    ),
    "constant of a cube": Case(
        inputs(change=other_constant, cube=[]),
        APPEND,
        "depth",
        {flag: {"out.zarr/depth": [0, 9], V: BOTH_DAYS} for flag in ["--take-first", "--drop"]},
    ),
    "type of a coordinate": Case(
        other_longitudes,
        CONCAT,
        "float64",
        {"--take-first": {"out.zarr/x": [1, 2], V: BOTH_DAYS}, "--drop": {"out.zarr/x": None, V: BOTH_DAYS}},
    ),
    "shape": Case(inputs(change=other_shape), CONCAT, "shape", {"--drop": {"out.zarr/w": None, V: BOTH_DAYS}}),
    "an extra array": Case(
        inputs(change=extra("w")),
        CONCAT,
        "first input lacks",
        {"--merge": {"out.zarr/w": [NAN, 5], V: BOTH_DAYS}, "--drop": {"out.zarr/w": None, V: BOTH_DAYS}},
    ),
    "two extra arrays": Case(
        inputs(change=extra("u", "w")),
        CONCAT,
        "first input lacks",
        {"--merge": {"out.zarr/w": [NAN, 5], V: BOTH_DAYS}, "--drop": {"out.zarr/w": None, V: BOTH_DAYS}},
    ),
    "an array that the cube lacks": Case(
        inputs(change=extra("w"), cube=[]), APPEND, "cube lacks", {"--drop": {"out.zarr/w": None, V: BOTH_DAYS}}
    ),
    "two arrays that the cube lacks": Case(
        inputs(change=extra("u", "w"), cube=[]), APPEND, "cube lacks", {"--drop": {"out.zarr/w": None, V: BOTH_DAYS}}
    ),
    "a step twice": Case(
        inputs({}, {"days": [0], "cells": [[7, 8]]}),
        f"{CONCAT} --merge",
        "has already",
        {"--overlap first": {V: [[1, 2]]}, "--overlap last": {V: [[7, 8]]}},
    ),
    "a coordinate that only counts": Case(
        lambda _: counted_hours(),
        f"{CONCAT} --merge",
        "has already",
        {"--overlap first": {V: [[0, 0.5]]}, "--overlap last": {V: [[1, 1.5]]}, "--drop": {V: [[0, 0.5], [1, 1.5]]}},
    ),
    "a cube whose coordinate only counts": Case(
        counted_hours, APPEND, "another time", {"--overlap": {V: [[1, 1.5]], "out.zarr/XTIME": [1]}}
    ),
    "a far step": Case(
        inputs({"days": [0, 1]}, {"days": [300.5], "cells": [[7, 8]]}, cube=[]),
        APPEND,
        "wrong date",
        {"--max-gap": {V: [*BOTH_DAYS, [7, 8]], TIME: [0, 1, 300.5]}},
    ),
    "a cube that was cut": Case(
        inputs(change=with_x, cube=["--sel=x=20"]),
        APPEND,
        "has 2 values",
        {"--sel": {V: [[2], [12]]}},
        {"--sel": "x=20"},
    ),
    "bounds without dates": Case(
        undated_bounds,
        "concat 20110105.nc --from-name=%Y%m%d --output out.zarr",
        "cannot move",
        {"--drop": {V: [[1, 2]], "out.zarr/edges": None, TIME: [1294185600]}},
    ),
    "many steps": Case(
        inputs({}, {"days": [10]}),
        f"{CONCAT} --step=1s --max-mem=4MiB --dry-run",
        "so many",
        {"--max-mem": lambda report: report["arrays"][0]["shape"] == [864_001]},
        {"--max-mem": "256MiB"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_the_advice_works(cli, tmp_path, monkeypatch, name):
    follow(cli, CASES[name], tmp_path, monkeypatch)
