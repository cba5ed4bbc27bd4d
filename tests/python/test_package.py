"""The Python functions on stores, held to the command line and to zarr-python."""

import base64
import copy
import inspect
import json
import os
import pickle
import re
import subprocess
import sys
from itertools import islice

import blosc2
import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.asyn import AsyncFileSystem
from zarr.storage import FsspecStore, MemoryStore

import chunkscan
from chunkscan._places import locate
from processes import python


def field():
    cells = np.full((4, 12, 10), np.nan, "f4")
    cells[1:3, 5:7, 2:9] = np.arange(28).reshape(2, 2, 7)
    return cells


def write(path, cells, chunks, **options):
    options = {"fill_value": np.nan, "config": {"write_empty_chunks": True}} | options
    array = zarr.create_array(path, shape=cells.shape, dtype=cells.dtype, chunks=chunks, **options)
    array[...] = cells
    return array


@pytest.fixture
def store(tmp_path):
    path = tmp_path / "ocean.zarr"
    for name, cells in {"ice": field() * np.nan, "sst": field()}.items():
        write(path, cells, (2, 4, 5), name=name, dimension_names=["time", "y", "x"])
    return path


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.zarr"


def without_cost(report):
    return {name: value for name, value in report.items() if name not in ("work", "backend_reason")}


@pytest.mark.parametrize(
    ("options", "arguments"),
    [
        ({}, ""),
        ({"array": "sst", "domain": True, "list": "data"}, "--array sst --domain --list data"),
        ({"array": ("sst", "ice"), "stats": np.True_, "empty": np.float32(27)}, "--stats --empty 27"),
        ({"empty": "cf", "stats": True}, "--stats --empty cf"),
        ({"empty": -0.0, "stats": True, "threads": 1}, "--stats --empty -0.0"),
        ({"no_shortcuts": True, "backend": "gpu", "adapter": 0}, "--no-shortcuts --backend gpu --adapter 0"),
    ],
)
def test_scan_matches_the_command(cli, store, options, arguments):
    found, expected = chunkscan.scan(store, **options).to_dict(), cli.json("scan", store, *arguments.split())
    assert without_cost(found) == without_cost(expected)


@pytest.mark.parametrize(
    "name",
    [
        "scan",
        "verify",
        "diff",
        "fingerprint",
        "prune",
        "plan",
        "rechunk",
        "reduce",
        "pyramid",
        "concat",
        "consolidate",
        "export",
    ],
)
def test_every_option_of_the_command_is_a_keyword(cli, name):
    options = set(re.findall(r"^ +--([a-z-]+)", cli(name, "--help").stdout, re.MULTILINE)) - {"json", "help"}
    assert "endpoint" in options
    assert {"trials" if option == "try" else option.replace("-", "_") for option in options} <= set(
        inspect.signature(getattr(chunkscan, name)).parameters
    )


def test_report_attributes(store):
    report = chunkscan.scan(store, stats=True, list="data")
    ice, sst = report.arrays
    assert (sst.path, sst.shape, sst.chunks, sst.empty, sst.valid) == ("sst", (4, 12, 10), 12, 8, 28)
    assert (sst.domain, sst.min, sst.max) == (((1, 3), (5, 7), (2, 9)), 0, 27)
    assert (ice.domain, ice.min, ice.listed) == (None, None, ())
    assert sst.listed == tuple(sst.indices("data")) == ((0, 1, 0), (0, 1, 1), (1, 1, 0), (1, 1, 1))
    assert sorted([*sst.indices(), *sst.listed]) == list(np.ndindex(2, 3, 2))
    assert np.isnan(sst.missing).all()
    assert report.work.bytes_read > 0
    assert {"arrays", "work", "to_dict"} <= set(dir(report)) and {"valid", "indices"} <= set(dir(sst))
    assert not hasattr(chunkscan.scan(store).arrays[1], "domain")
    report.to_dict()["arrays"].clear()
    assert len(report.to_dict()["arrays"]) == 2


def test_repr_is_the_table(cli, store):
    report = chunkscan.plan(store)
    assert repr(report) == cli("plan", store).stdout.rstrip("\n")
    assert "path='ice'" in repr(report.arrays[0])


def test_a_name_is_never_read_as_a_number(output):
    write(output, np.array([-np.inf, np.inf]), (1,), name="NaN")
    [array] = chunkscan.scan(output, stats=True).arrays
    assert (array.path, array.min, array.max) == ("NaN", -np.inf, np.inf)
    assert array.to_dict()["max"] == "Infinity"


def test_indices_of_a_huge_grid_are_lazy(output):
    zarr.create_array(output, shape=(10**9, 10**9), chunks=(1, 1), dtype="f4", fill_value=np.nan)[0, 1] = 1
    [array] = chunkscan.scan(output).arrays
    assert list(islice(array.indices("empty"), 2)) == [(0, 0), (0, 2)]
    with pytest.raises(ValueError, match="empty, data or prunable"):
        array.indices("full")


def test_reports_travel(store):
    report = chunkscan.scan(store, list="data")
    moved = pickle.loads(pickle.dumps(report))
    assert (moved.to_dict(), repr(moved)) == (report.to_dict(), repr(report))
    assert tuple(copy.deepcopy(report).arrays[1].indices("data")) == moved.arrays[1].listed
    with pytest.raises(ValueError, match="pickled"):
        moved.arrays[1].indices()


@pytest.mark.skipif(os.name == "nt", reason="the names are not valid there")
def test_notebook_view_escapes_names(tmp_path, output):
    write(output, field(), (2, 4, 5), name="<script>&", dimension_names=["t", "<b>", "x"])
    write(output, np.array(["a"], "T"), (1,), name="<iframe>", fill_value="")
    page = chunkscan.scan(output, domain=True, map=tmp_path / "map.png")._repr_html_()
    assert re.findall(r"<(/?\w+)", page) == ["pre", "/pre", "img"]
    assert "&lt;script&gt;&amp;" in page and "&lt;iframe&gt;" in page
    assert base64.b64decode(re.search('base64,(.*)"', page)[1]) == (tmp_path / "map.png").read_bytes()


def test_zarr_objects_and_urls(store):
    expected = chunkscan.scan(store / "sst").to_dict()["arrays"]
    for source in (zarr.open_group(store)["sst"], zarr.open_group(store.as_uri())["sst"], (store / "sst").as_uri()):
        assert chunkscan.scan(source).to_dict()["arrays"] == expected
    assert [array.path for array in chunkscan.scan(zarr.open_group(store)).arrays] == ["ice", "sst"]
    assert chunkscan.scan(write(MemoryStore(), field(), (2, 4, 5))).arrays[0].chunks == expected[0]["chunks"]


def test_a_bucket_keeps_its_identity():
    class Bucket(AsyncFileSystem):
        protocol = ("gs", "gcs")

    class Node:
        def __init__(self, **options):
            files = Bucket(asynchronous=True, **options)
            self.store_path = zarr.storage.StorePath(FsspecStore(files, path="archive/run #1.zarr"), "sst")

    assert locate(Node()) == "gs://archive/run%20%231.zarr/sst"
    through_python, _ = locate(elsewhere := Node(endpoint_url="elsewhere"))
    assert through_python.store is elsewhere.store_path.store


def test_paths_that_look_like_options(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    store.rename("--overwrite")
    chunkscan.rechunk("--overwrite", "-o é.zarr", chunks=(-1, 6, 10))
    assert zarr.open_array("-o é.zarr/sst").chunks == (4, 6, 10)


def test_prune(cli, store):
    expected = cli.json("prune", store, "--dry-run")["arrays"]
    with pytest.raises(ValueError, match="read-only"):
        chunkscan.prune(zarr.open_group(store, mode="r"))
    with pytest.raises(ValueError, match="names no array"):
        chunkscan.prune(store, array=[])
    assert chunkscan.prune(store, dry_run=True).to_dict()["arrays"] == expected
    assert [array.removed for array in chunkscan.prune(store, array="sst").arrays] == [8]
    assert [array.stored for array in chunkscan.scan(store).arrays] == [12, 4]
    np.testing.assert_array_equal(zarr.open_array(store / "sst"), field())


def test_plan(cli):
    arguments = "--shape 900,700,341 --dtype f4 --chunks 64,64,64 --shards 1024,128,1024 --shard-fit cover"
    options = {"shape": (900, 700, 341), "chunks": np.full(3, 64), "shards": "1024,128,1024", "shard_fit": "cover"}
    report = chunkscan.plan(dtype=np.float32, fastest_first=True, **options)
    assert report.to_dict() == cli.json("plan", *arguments.split(), "--fastest-first")
    assert report.shard_shape == (384, 128, 960)


@pytest.mark.parametrize(
    ("chunks", "max_mem"), [((4, 3, 5), 2**28), ({"time": -1, "y": 3}, "256 MiB"), ("time=-1,y=3", 2e8)]
)
def test_rechunk(store, output, chunks, max_mem):
    report = chunkscan.rechunk(store, output, chunks=chunks, shards={"y": 6, "x": 10}, max_mem=max_mem)
    written = zarr.open_array(output / "sst")
    assert written.chunks == report.arrays[1].chunk_shape == (4, 3, 5)
    assert written.shards[1:] == (6, 10)
    np.testing.assert_array_equal(written, field())
    with pytest.raises(ValueError, match="already exists"):
        chunkscan.rechunk(store, output, chunks="auto")
    chunkscan.rechunk(store, output, chunks=(1, 12, 10), overwrite=True, keep_empty=True)
    assert zarr.open_array(output / "ice").nchunks_initialized == 4


def test_rechunk_without_chunks_keeps_them(store, output):
    report = chunkscan.rechunk(store, output)
    assert [(array.chunk_shape, array.stored) for array in report.arrays] == [((2, 4, 5), 0), ((2, 4, 5), 4)]
    np.testing.assert_array_equal(zarr.open_array(output / "sst"), field())


def test_the_rule_cf(output):
    write(output, np.array([0, 0, 0, 5], "i2"), (2,), fill_value=0, config={})
    assert chunkscan.scan(output, stats=True).arrays[0].empty == 1
    with pytest.warns(UserWarning, match="absent"):
        assert chunkscan.scan(output, stats=True, empty="cf").arrays[0].empty == 0


def test_consolidate(tmp_path, output):
    sparse, dense = tmp_path / "run@1", tmp_path / "dense.zarr"
    write(sparse, np.array([1, np.nan, np.nan, np.nan, np.nan, 2]), (2,))
    patch = write(dense, np.array([7.0]), (1,))
    report = chunkscan.consolidate([sparse, (patch, (1,)), f"{dense}@3"], output, chunks=3)
    np.testing.assert_array_equal(zarr.open_array(output), [1, 7, np.nan, 7, np.nan, 2])
    assert (report.chunk_shape, report.non_empty_domain) == ((3,), ((0, 6),))


def test_export(store, tmp_path):
    report = chunkscan.export(store / "sst", tmp_path / "sst.b2nd", chunks=(4, 6, 10), blocks=(2, 4, 4))
    written = blosc2.open(str(tmp_path / "sst.b2nd"), mode="r")
    assert (written.chunks, written.blocks) == (report.chunk_shape, report.block_shape) == ((4, 6, 10), (2, 4, 4))
    np.testing.assert_array_equal(written[...], field())


def test_export_names_the_array_as_the_others_do(store, tmp_path):
    calls = {
        "array": lambda output: chunkscan.export(store, output, array="sst"),
        "keywords": lambda output: chunkscan.export(store=store, output=output, array="sst"),
    }
    for name, export in calls.items():
        export(tmp_path / f"{name}.b2nd")
        np.testing.assert_array_equal(blosc2.open(str(tmp_path / f"{name}.b2nd"), mode="r")[...], field())


def test_export_refuses_unclear_operands(store, tmp_path):
    output = tmp_path / "out.b2nd"
    with pytest.raises(TypeError, match="one array"):
        chunkscan.export(store, output, array=["sst", "ice"])
    with pytest.raises(TypeError, match="store"):
        chunkscan.export(output=output)
    with pytest.raises(TypeError, match="output"):
        chunkscan.export(store)


def test_read_warns_as_a_scan_does(output):
    write(output, np.arange(360.0), (360,), name="lon", dimension_names=["lon"], attributes={"units": "degrees_east"})
    across_the_seam = {"array": "lon", "sel": {"lon": slice(-10, 30)}}
    with pytest.warns(UserWarning, match="lon") as caught:
        chunkscan.read(output, **across_the_seam)
    assert [warning.filename for warning in caught] == [__file__]


def test_warnings_point_at_the_caller(store, tmp_path):
    with pytest.warns(UserWarning, match="extension") as caught:
        chunkscan.rechunk(store, tmp_path / "out", chunks="auto")
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize("operation", [chunkscan.scan, chunkscan.prune])
def test_a_damaged_array_is_not_passed_over(store, operation):
    (store / "sst/c/0/0/0").write_bytes(b"damaged")
    with pytest.raises(OSError, match="c/0/0/0") as caught:
        operation(store)
    assert "errors='report'" in caught.value.__notes__[0]
    report = operation(store, errors="report")
    assert (report.arrays[0].path, [error.path for error in report.errors]) == ("ice", ["sst"])


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"empty": "none"}, ValueError, "auto, cf, nan, fill or a number"),
        ({"backend": "tpu"}, ValueError, "tpu"),
        ({"threads": -1}, ValueError, "threads"),
        ({"errors": "ignore"}, ValueError, "'raise' or 'report'"),
        ({"array": "wind"}, FileNotFoundError, "wind"),
        ({"chunks": (1, 1, 1)}, TypeError, "chunks= does not apply"),
        ({"client": "tcp://scheduler"}, TypeError, "distributed.Client"),
        ({"backend": "gpu", "adapter": "no such card"}, RuntimeError, "no such card"),
    ],
)
def test_wrong_options(store, options, error, message):
    with pytest.raises(error, match=message):
        chunkscan.scan(store, **options)


def test_wrong_stores(output):
    with pytest.raises(FileNotFoundError, match="does not exist"):
        chunkscan.scan(output)
    with pytest.raises(TypeError, match=r"chunkscan\.xarray"):
        chunkscan.scan(xr.DataArray(field()))


def test_only_numpy_is_imported(store):
    code = """
        import sys, chunkscan
        chunkscan.scan(sys.argv[1])
        print([name for name in ("zarr", "xarray", "dask", "distributed") if name in sys.modules])
    """
    assert python(code, store) == "[]"


def test_the_module_is_the_command(cli, store):
    def run(*arguments):
        command = [sys.executable, "-m", "chunkscan", *arguments]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=False)

    assert json.loads(run("scan", store, "--json").stdout)["arrays"] == cli.json("scan", store)["arrays"]
    assert [run("scan").returncode, run("scan", store / "wind").returncode] == [2, 1]
    assert run("--version").stdout.split() == ["chunkscan", chunkscan.__version__]


def test_ctrl_c_stops_a_plan():
    code = """
        import signal, threading, chunkscan, zarr
        objects = {}
        zarr.open_group(zarr.storage.MemoryStore(objects)).create_array("v", shape=(4,), dtype="u1")
        objects |= {f"v{number}/zarr.json": objects["v/zarr.json"] for number in range(1000)}
        asked, handled = [], threading.Event()
        def handle(*_):
            handled.set()
            raise KeyboardInterrupt
        class Interrupting(zarr.storage.WrapperStore):
            async def get(self, key, prototype, byte_range=None):
                asked.append(key)
                if len(asked) == 1:
                    signal.raise_signal(signal.SIGINT)
                    handled.wait()
                return await super().get(key, prototype, byte_range)
        signal.signal(signal.SIGINT, handle)
        try:
            chunkscan.plan(Interrupting(zarr.storage.MemoryStore(objects)))
        except KeyboardInterrupt:
            print(len(asked))
    """
    assert int(python(code)) < 500


# In the next two, the work would outlast the time limit, and another Python thread has to run in order to interrupt it.


def test_ctrl_c_clears_up_a_rechunk(tmp_path):
    zarr.create_array(tmp_path / "in.zarr", shape=(10**9,), chunks=(10**4,), dtype="u1")
    code = """
        import os, pathlib, signal, sys, threading, time, chunkscan
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os.chdir(sys.argv[1])
        def interrupt():
            while not any(pathlib.Path().glob("*/new/c")):
                time.sleep(0.01)
            signal.raise_signal(signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            chunkscan.rechunk("in.zarr", "out.zarr", chunks=4, keep_empty=True, threads=1)
        except KeyboardInterrupt:
            print(os.listdir())
    """
    assert python(code, tmp_path) == "['in.zarr']"


def test_ctrl_c_stops_a_scan_in_memory():
    code = """
        import signal, sys, threading, time, chunkscan, numpy as np
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def interrupt():
            while sys._current_frames()[threading.main_thread().ident].f_code.co_name != "scan_cells":
                time.sleep(0.01)
            time.sleep(0.2)
            signal.raise_signal(signal.SIGINT)
        threading.Thread(target=interrupt, daemon=True).start()
        cells = np.broadcast_to(np.uint8(0), (10**6, 10**6))
        try:
            chunkscan.scan(cells, chunks=(1, -1), stats=True, backend="cpu", threads=1)
        except KeyboardInterrupt:
            print(chunkscan.scan(np.ones(3), chunks=1, backend="cpu", threads=1).arrays[0].chunks)
    """
    assert python(code) == "3"
