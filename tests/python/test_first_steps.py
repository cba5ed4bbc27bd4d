"""What a newcomer meets first: the tables, folders that are no stores, and outputs named as other formats."""

import re
import shlex
import shutil
from pathlib import Path

import icechunk
import pytest
import xarray as xr

import chunkscan
from folders import write_days
from stores import NAN, write

SAMPLE = Path(__file__).parents[2] / "examples/sample.zarr"


def test_the_table_shows_how_each_array_is_stored(cli, tmp_path):
    store = write(tmp_path / "a.zarr", [[1.0, 2, 3, 4]] * 6, (2, 2), shards=(6, 4), compressors=None)
    header, row = (line.split() for line in cli("scan", store).stdout.splitlines()[:2])
    assert (header[3:7], row[3:8]) == (["chunk", "shard", "codec", "size"], ["2x2", "6x4", "none", "292", "B"])


def test_coordinates_come_last_and_get_no_statistics(cli, tmp_path):
    dataset = xr.Dataset({"v": ("x", [1.0, 2.0])}, {"a": ("x", [5.0, 6.0]), "x": [7, 8]})
    dataset.to_zarr(tmp_path / "a.zarr", consolidated=False)
    names = re.findall(r"^([avx]) ", cli("scan", tmp_path / "a.zarr", "--mean").stdout, re.MULTILINE)
    assert names == ["v", "a", "x", "v", "v"]
    assert "7.5" in cli("scan", tmp_path / "a.zarr", "--mean", "--array=x").stdout


def test_a_prune_is_only_mentioned_if_it_frees_something(cli, tmp_path):
    for name, cells in [("full", [1.0, 2.0]), ("half", [1.0, NAN])]:
        table = cli("scan", write(tmp_path / name, cells, (1,))).stdout
        assert ("A prune" in table) == (name == "half")


@pytest.mark.parametrize("below", ["", "2011/01/"])
@pytest.mark.parametrize("flags", [[], ["--array=v"]])
def test_a_folder_of_files_is_told_a_pattern_that_works(cli, tmp_path, below, flags):
    (tmp_path / below).mkdir(parents=True, exist_ok=True)
    for day in range(3):
        write_days(tmp_path / f"{below}{day}.nc", [day])
    (tmp_path / "download.zip").touch()
    (pattern,) = shlex.split(cli("scan", tmp_path, *flags, status=1).stderr.split("their pattern, ")[1])
    assert cli.json("scan", pattern, "--array=v")["arrays"][0]["shape"][0] == 3


def test_an_icechunk_repository_is_told_a_call_that_works(cli, tmp_path):
    storage = icechunk.local_filesystem_storage(str(tmp_path / "repository"))
    session = icechunk.Repository.create(storage).writable_session("main")
    chunkscan.rechunk(SAMPLE, session.store)
    session.commit("the sample")
    advised = cli("scan", tmp_path / "repository", status=1).stderr.split("the store of ")[1]
    assert chunkscan.diff(eval(advised, {"icechunk": icechunk, "storage": storage}).store, SAMPLE).same


@pytest.mark.parametrize("name", ["out.nc", "out.NC4", "out.h5", "out.zarr.zip", "out.tif/"])
@pytest.mark.parametrize("command", ["rechunk {} {}", "concat {} --output {}", "export {} {} --array=sst"])
def test_an_output_named_as_another_format_is_refused(cli, tmp_path, command, name):
    store = shutil.copytree(SAMPLE, tmp_path / "in.zarr")
    message = cli(*command.format(store, f"{tmp_path}/{name}").split(), status=1).stderr
    assert list(tmp_path.iterdir()) == [store]
    assert ".zarr.zarr" not in message
    cli(*command.format(store, message.split("name it ")[1]).split())
