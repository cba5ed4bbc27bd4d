"""Small netCDF files of a few steps each, for the tests of joins."""

import numpy as np

from netcdf_files import add, create

DAYS = "days since 2011-01-01"


def write_days(path, days, cells=None, dtype="i2", *, bounds=False, **attributes):
    """`v` has a row for each day. By default that tells the day."""
    cells = np.array([[10 * day + 1, 10 * day + 2] for day in days] if cells is None else cells, dtype)
    with create(path, time=len(days), x=cells.shape[1], edge=2) as file:
        add(file, "time", ["time"], np.array(days, "f8"), units=DAYS, **({"bounds": "edges"} if bounds else {}))
        add(file, "v", ["time", "x"], cells, **attributes)
        if bounds:
            add(file, "edges", ["time", "edge"], np.add.outer(np.array(days, "f8"), bounds))
    return path


def write_hours(path, hours, plus=0, counter=None):
    """As WRF writes them: the dimension `Time` has no coordinate, or one that only counts."""
    with create(path, Time=len(hours), x=2) as file:
        add(file, "XTIME", ["Time"], np.array(hours, "f4"), units="hours since 2011-01-01")
        add(file, "v", ["Time", "x"], np.add.outer(hours, [plus, plus + 0.5]), coordinates="XTIME")
        if counter is not None:
            add(file, "Time", ["Time"], np.array(counter, "f8"), units="seconds since 1900-01-01")
    return path
