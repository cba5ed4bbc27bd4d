"""The annotations of the reports, held to the JSON of real jobs and read by mypy."""

import inspect
import pickle
import shutil
import subprocess
import sys
import types
from collections import defaultdict
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import xarray as xr
import zarr

import chunkscan
from stores import NAN, write

pytestmark = pytest.mark.filterwarnings("ignore")


def write_sea(path):
    """With something for every list of every report: a gap, a jump, disorder, text, and empty chunks to keep."""
    cells = np.arange(10.0).reshape(5, 2)
    cells[1] = NAN
    times = np.array(["2020-01-01", "2020-01-02", "2020-01-03", "2020-01-03", "2020-01-09"], "M8[ns]")
    sea = xr.Dataset({"sst": (("time", "x"), cells), "name": ("x", np.array(["a", "b"], object))}, {"time": times})
    packing = {"dtype": "i2", "scale_factor": 0.5, "_FillValue": -1, "chunks": (1, 2)}
    sea.to_zarr(path, encoding={"sst": packing}, write_empty_chunks=True, consolidated=False)
    write(path, np.array([np.inf, NAN]), (1,), name="sharded", shards=(2,), attributes={"scale_factor": 2.0})
    write(path, np.array([1j, 2]), (1,), 1j, name="complex")
    write(path, np.array(["NaT"], "M8[s]"), (1,), np.datetime64("NaT", "s"), name="never")
    return path


@pytest.fixture(scope="module")
def reports(tmp_path_factory):
    folder = tmp_path_factory.mktemp("reports")
    sea = write_sea(folder / "sea.zarr")
    broken = shutil.copytree(sea, folder / "broken.zarr")
    (broken / "sst/c/0/0").write_bytes(b"damaged")
    changed = shutil.copytree(sea, folder / "changed.zarr")
    zarr.open_array(changed / "sst")[0, 0] = 7
    zarr.open_array(changed / "complex").resize((1,))
    (changed / "never").rename(changed / "renamed")
    days = xr.Dataset({"v": ("time", [1.0, np.nan, 3.0])}, {"time": xr.date_range("2020-01-01", periods=3)})
    days.isel(time=[0]).to_zarr(folder / "cube.zarr", consolidated=False)
    days.to_netcdf(folder / "days.nc")
    return [
        chunkscan.scan(sea, by="time", stats=True, list="data", isel={"time": slice(5)}),
        chunkscan.scan(sea, by="time", mean=True, histogram=4, quantiles=[0.5]),
        chunkscan.verify(folder / "days.nc", by="time", range="0..2"),
        chunkscan.append(folder / "cube.zarr", folder / "days.nc"),
        chunkscan.scan(broken, errors="report"),
        chunkscan.verify(broken),
        chunkscan.diff(sea, changed),
        chunkscan.prune(sea, dry_run=True),
        chunkscan.diff(sea, changed, atol=1),
        chunkscan.fingerprint(changed, check=chunkscan.fingerprint(sea, by="time")),
        chunkscan.reduce(sea, folder / "mean.zarr", over="time", op="mean"),
        chunkscan.plan(sea, trials="zstd"),
        chunkscan.plan(shape=(100, 100), dtype="f4", chunks=(7, 7), shards=(30, 30)),
        chunkscan.rechunk(sea, folder / "rechunked.zarr", chunks={"time": 2}),
        chunkscan.concat([sea, sea], folder / "joined.zarr", dim="x"),
        chunkscan.consolidate([sea / "sst"], folder / "merged.zarr"),
        chunkscan.export(sea, folder / "sst.b2nd", array="sst"),
    ]


def records_in(value):
    if isinstance(value, chunkscan.Record):
        yield value
        for name in value.to_dict():
            yield from records_in(getattr(value, name))
    elif isinstance(value, tuple):
        for item in value:
            yield from records_in(item)


def fits(value, annotation):
    origin = get_origin(annotation)
    arguments = get_args(annotation)
    if origin is None:
        return annotation is Any or type(value) is annotation
    if origin is Literal:
        return value in arguments
    if origin in (Union, types.UnionType):
        return any(fits(value, option) for option in arguments)
    if type(value) is not origin:
        return False
    if origin is chunkscan.Arrays or arguments[-1] is ...:
        return all(fits(item, arguments[0]) for item in value)
    return len(value) == len(arguments) and all(map(fits, value, arguments))


def test_every_field_has_its_annotated_type(reports):
    for record in records_in(tuple(reports)):
        annotations = get_type_hints(type(record))
        for name in record.to_dict():
            assert name in annotations, f"{type(record).__name__}.{name} is not annotated"
            assert fits(getattr(record, name), annotations[name]), f"{type(record).__name__}.{name}"


def test_every_annotation_is_a_field(reports):
    fields = defaultdict(set)
    for record in records_in(tuple(reports)):
        fields[type(record)].update(record.to_dict())
    exported = [getattr(chunkscan, name) for name in chunkscan.__all__]
    classes = {kind for kind in exported if isinstance(kind, type) and issubclass(kind, chunkscan.Record)}
    classes -= {chunkscan.Record, chunkscan.Report, chunkscan.Plan}
    assert fields == {kind: set(get_type_hints(kind)) for kind in classes}


def test_every_report_can_be_pickled(reports):
    for report in reports:
        moved = pickle.loads(pickle.dumps(report))
        assert isinstance(moved, chunkscan.Report)
        assert moved.to_dict() == report.to_dict()
        assert list(map(repr, records_in(moved))) == list(map(repr, records_in(report)))


def test_an_unpacked_extreme_is_a_number(reports):
    assert reports[0].arrays["sharded"].unpacked_max == np.inf


def test_mypy_knows_the_fields(tmp_path):
    """In strict mode, a `type: ignore` without its error is an error too."""
    program = """
        from typing import assert_type
        import chunkscan

        scan = chunkscan.scan("a")
        assert_type(scan.work.bytes_read, int)
        assert_type(scan.errors[0].key, str | None)
        assert_type(scan.arrays["v"].profile.disorder, tuple[int, ...])
        assert_type(chunkscan.verify("a").arrays["v"].damaged[0].key, str)
        assert_type(chunkscan.diff("a", "b").same, bool)
        assert_type(chunkscan.prune("a").arrays[0].kept[0].chunks, int)
        assert_type(chunkscan.plan("a").arrays["v"].present_chunk_shape, tuple[int, ...])
        assert_type(chunkscan.plan(shape=(4, 4), dtype="f4").chunk_bytes, int)
        assert_type(chunkscan.rechunk("a", "b").arrays["v"].stored, int)
        assert_type(chunkscan.concat(["a"], "b", dim="t").copied[0].reason, str)
        assert_type(chunkscan.consolidate(["a"], "b").stored, int)
        assert_type(chunkscan.export("a", "b", array="v").file_bytes, int)
        assert_type(chunkscan.export("a", "b", array="v").file_bytes, int)

        scan.arrays["v"].emtpy  # type: ignore[attr-defined]
        scan.work.bytes  # type: ignore[attr-defined]
        chunkscan.verify("a").same  # type: ignore[attr-defined]
        chunkscan.plan(shape=(4, 4), dtype="f4").arrays  # type: ignore[attr-defined]
    """
    (tmp_path / "program.py").write_text(inspect.cleandoc(program))
    command = [sys.executable, "-m", "mypy", "--strict", "--follow-imports=silent", "program.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
