"""The package spells advice as keywords, and its own refusals give advice that works."""

import ast
import pickle
import re

import dask.array as da
import h5py
import icechunk
import numpy as np
import pytest
import xarray as xr
import zarr
from zarr.storage import FsspecStore, MemoryStore

import chunkscan
import chunkscan.xarray as cx
from folders import write_days
from stores import NAN, read, write

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = np.array([1.0, 2.0, NAN, NAN])


@pytest.fixture
def store(tmp_path):
    return write(tmp_path / "in.zarr", CELLS, (2,))


def refusal(call, *arguments, **options):
    with pytest.raises((TypeError, ValueError)) as caught:
        call(*arguments, **options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("first", "second", "options", "expected"),
    [
        ({"units": "K"}, {"units": "kelvin"}, {}, [[1, 2], [21, 22]]),
        ({}, {"scale_factor": 2.0}, {}, [[1, 2], [42, 44]]),
        ({"dtype": "u1"}, {"dtype": "u1"}, {"step": "1d"}, [[1, 2], [255, 255], [21, 22]]),
        ({}, {}, {"max_mem": 1, "chunks": (2, 1)}, [[1, 2], [21, 22]]),
    ],
    ids=["take_first", "unpack", "missing", "max_mem"],
)
def test_an_option_is_spelled_as_its_keyword(tmp_path, first, second, options, expected):
    inputs = [write_days(tmp_path / "a.nc", [0], **first), write_days(tmp_path / "b.nc", [2], **second)]
    message = refusal(chunkscan.concat, inputs, tmp_path / "out.zarr", **options)
    name, value = re.search(r"(?:; |\n)(\w+)=(\S+)", message).groups()
    chunkscan.concat(inputs, tmp_path / "out.zarr", **options | {name: ast.literal_eval(value)})
    assert read(tmp_path / "out.zarr/v").tolist() == expected


def test_a_report_in_a_condition(store):
    for report in [chunkscan.diff(store, store), chunkscan.verify(store)]:
        assert getattr(report, refusal(bool, report).split()[-1]) is True


def test_a_table_without_a_dimension(store, tmp_path):
    name = re.search(r"(\w+)=\.\.\.", refusal(chunkscan.scan, store, csv=tmp_path / "out.csv"))[1]
    chunkscan.scan(store, csv=tmp_path / "out.csv", **{name: 0})
    assert len((tmp_path / "out.csv").read_text().splitlines()) == 5


def test_no_array_named(store):
    assert "leave it out" in refusal(chunkscan.scan, store, array=[])
    assert chunkscan.scan(store).arrays[0].empty == 1


def test_arrays_without_chunks(tmp_path):
    cells = np.ones((2, 3, 4))
    with h5py.File(tmp_path / "in.h5", "w") as file:
        for source in [cells, file.create_dataset("v", data=cells)]:
            chunks = re.search(r"such as chunks=(\(.*?\))", refusal(chunkscan.scan, source))[1]
            assert chunkscan.scan(source, chunks=ast.literal_eval(chunks)).arrays[0].chunks == 2
    assert "-1 for a single chunk" in refusal(chunkscan.scan, cells)
    assert chunkscan.scan(cells, chunks=-1).arrays[0].chunks == 1


def test_a_picture_of_an_array_in_memory():
    assert "map_png()" in refusal(chunkscan.scan, CELLS, chunks=2, map="out.png")
    assert chunkscan.scan(CELLS, chunks=2).map_png().startswith(b"\x89PNG")


def test_masked_integers():
    cells = np.ma.masked_equal([1, 2, 3], 3)
    assert "array.filled(marker) with empty=marker" in refusal(chunkscan.scan, cells, chunks=1)
    assert chunkscan.scan(cells.filled(-1), chunks=1, empty=-1, stats=True).arrays[0].valid == 2


def test_a_time_as_the_marker_of_a_store(tmp_path):
    times = np.array([5, 6], "M8[s]")
    source = write(tmp_path / "in.zarr", times, (1,), np.datetime64("NaT", "s"))
    assert "as an integer" in refusal(chunkscan.scan, source, empty=times[0])
    assert chunkscan.scan(source, empty=5).arrays[0].empty == 1


def test_dask_chunks_that_are_unknown_or_have_no_cells():
    cells = da.from_array(CELLS, 2)
    cells = cells[~da.isnan(cells)]
    assert "compute_chunk_sizes()" in refusal(chunkscan.scan, cells)
    assert "rechunk it, or pass chunks=" in refusal(chunkscan.scan, cells.compute_chunk_sizes())
    for report in [chunkscan.scan(cells.rechunk(1), stats=True), chunkscan.scan(cells, chunks=1, stats=True)]:
        assert report.arrays[0].valid == 2


def test_xarrays_objects():
    dataset = xr.Dataset({"v": ("x", CELLS)})
    assert "chunkscan.xarray" in refusal(chunkscan.scan, dataset)
    assert "call .chunk()" in refusal(cx.get_empty_var_chunks, dataset.v)
    assert list(cx.get_empty_var_chunks(dataset.v.chunk(2))) == [(1,)]


def test_blocks_without_their_layout():
    blocks = chunkscan.repack(CELLS, chunks=(4,), blocks=(2,))
    assert "Blocks(cells, shape, chunk_shape, block_shape)" in refusal(chunkscan.unpack, blocks.cells)
    np.testing.assert_array_equal(chunkscan.unpack(chunkscan.Blocks(blocks.cells, (4,), (4,), (2,))), CELLS)


@pytest.mark.parametrize("way", ["mode", "path"])
def test_a_read_only_array_to_prune(store, way):
    mode = re.search(r"mode='(.*?)', or pass its path", refusal(chunkscan.prune, zarr.open_array(store, mode="r")))[1]
    assert chunkscan.prune(zarr.open_array(store, mode=mode) if way == "mode" else store).arrays[0].removed == 1


@pytest.mark.parametrize("way", ["mode", "path"])
def test_a_read_only_cube(tmp_path, way):
    cube, later = tmp_path / "out.zarr", write_days(tmp_path / "b.nc", [1])
    chunkscan.rechunk(write_days(tmp_path / "a.nc", [0]), cube)
    message = refusal(chunkscan.append, zarr.open_group(cube, mode="r"), later)
    mode = re.search(r"mode='(.*?)', or pass its path", message)[1]
    chunkscan.append(zarr.open_group(cube, mode=mode) if way == "mode" else cube, later)
    assert read(cube / "v").tolist() == [[1, 2], [11, 12]]


def test_version_2_into_icechunk(tmp_path):
    source = write(tmp_path / "in.zarr", CELLS, (2,), zarr_format=2)
    output = icechunk.Repository.create(icechunk.in_memory_storage()).writable_session("main").store
    name, value = re.search(r"rechunk's (\w+)=(\d)", refusal(chunkscan.rechunk, source, output, zarr_format=2)).groups()
    chunkscan.rechunk(source, output, **{name: int(value)})
    np.testing.assert_array_equal(read(output), CELLS)


def test_a_pickled_report(store):
    copy = pickle.loads(pickle.dumps(chunkscan.scan(store)))
    assert "list=" in refusal(lambda: list(copy.arrays[0].indices("empty")))
    assert pickle.loads(pickle.dumps(chunkscan.scan(store, list="empty"))).arrays[0].listed == ((1,),)


def test_storage_options_that_only_fsspec_knows(store):
    assert "FsspecStore" in refusal(chunkscan.scan, store, storage_options={"config_kwargs": {"retries": 1}})
    assert chunkscan.scan(FsspecStore.from_url(f"file://{store}")).arrays[0].empty == 1


def test_a_cluster_and_a_store_in_memory(store, client):
    assert "a path or a URL" in refusal(chunkscan.prune, MemoryStore(), client=client)
    assert chunkscan.prune(store, client=client).arrays[0].removed == 1
