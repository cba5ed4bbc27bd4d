"""Each refusal that advises in words, or that needs a server or a kill, is settled by doing as it says."""

import re
import shlex
import shutil
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest
import zarr

import servers
from advice import OPTION, assert_cells
from buckets import write_array
from cubes import blank, days, save, write_cube
from folders import write_days, write_hours
from netcdf_files import along
from stores import NAN, chunk_files, edit_metadata, read, statistics, write
from trees import series, write_tree

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

CELLS = [1.0, 2.0, NAN, NAN]
LONGITUDES = np.arange(0.0, 360, 60)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def refused(cli):
    """Gives the match of a pattern in the refusal of a command."""

    def run(command, pattern):
        message = cli(*shlex.split(command), status=(1, 2)).stderr
        found = re.search(pattern, message)
        assert found, message
        return found

    return run


def array(path="in.zarr", cells=CELLS, **options):
    return write(Path(path), cells, (2,), **options)


def zipped(folder):
    return shutil.make_archive("in", "zip", folder)


# Selections


def test_a_number_that_looks_like_a_year(cli, refused):
    along("in.nc", "time", [1989.0, 1990.0, 1991.0], units="months since 1800-01-01")
    cli("rechunk", "in.nc", "one.zarr", "--sel", "time=" + refused("scan in.nc --sel time=1990", r"write (\S+)")[1])
    assert_cells({"one.zarr/step": [1]})


def test_a_range_of_numbers_that_look_like_years(cli, refused):
    along("in.nc", "time", [1989.0, 1990.0, 1991.0], units="months since 1800-01-01")
    advised = refused("scan in.nc --sel time=1990..1991", r"write (\S+)")[1]
    cli("rechunk", "in.nc", "out.zarr", "--sel", "time=" + (advised if ".." in advised else f"{advised}..1991"))
    assert_cells({"out.zarr/step": [1, 2]})


@pytest.mark.parametrize(("start", "pick"), [(0, "300..60"), (-180, "120..-120")])
def test_both_meanings_of_a_range_from_high_to_low(cli, refused, start, pick):
    along("in.nc", "lon", LONGITUDES + start)
    ranges = refused(f"scan in.nc --sel lon={pick}", r"write (\S+) for the long way round, or (\S+) for").groups()
    for advised, steps in zip(ranges, [[1, 2, 3, 4, 5], [5, 0, 1]], strict=True):
        cli("rechunk", "in.nc", "out.zarr", "--sel", f"lon={advised}", "--overwrite")
        assert_cells({"out.zarr/step": steps})


def test_each_side_of_the_seam_is_pruned_on_its_own(cli, refused):
    for name, cells in [("lon", LONGITUDES), ("v", np.full(6, NAN))]:
        write(Path("in.zarr"), cells, (1,), name=name, dimension_names=["lon"])
    first, last = refused(
        "prune in.zarr --sel lon=-60..60", r"each side on its own: lon runs from (\S+) to (\S+)"
    ).groups()
    for side in [f"{first}..60", f"300..{last}"]:
        cli("prune", "in.zarr", f"--sel=lon={side}")
    assert chunk_files(Path("in.zarr/v")) == ["c/2", "c/3", "c/4"]


# What is given as the store


def test_an_array_within_a_file(cli, refused):
    along("in.nc", "x", [5.0, 6.0])
    flag, file = refused("scan in.nc/x", r"(--array) \.\.\. names an array in the file (\S+)").groups()
    assert statistics(cli, file, flag, "x") == {"x": (2, 5, 6)}


def test_a_group_where_one_array_is_needed(cli, refused):
    write_tree(Path("in.zarr"), series("", 1, 2))
    for name in refused("export in.zarr out.b2nd", r"one of \[(.*)\]")[1].split(", "):
        assert cli.json("export", "in.zarr", f"{name}.b2nd", "--array", name)["shape"] == [2]


def test_a_pattern_that_the_shell_has_expanded(cli, refused):
    Path("days").mkdir()
    for day in [0, 1]:
        write_days(f"days/{day}.nc", [day])
    pattern = refused("scan days/0.nc days/1.nc", r"in quotes, as in '(.*)'")[1]
    assert statistics(cli, pattern, "--array=v") == {"v": (4, 1, 12)}


def test_a_zip_of_netcdf_files(cli, refused):
    with zipfile.ZipFile("in.zip", "w") as archive:
        archive.write(write_days("day.nc", [0]))
    refused("scan in.zip", "unzip it")
    shutil.unpack_archive("in.zip", "unzipped")
    assert statistics(cli, "unzipped/*.nc", "--array=v") == {"v": (2, 1, 2)}


def test_a_virtual_dataset(cli, refused):
    with h5py.File("part.h5", "w") as part, h5py.File("in.h5", "w") as file:
        layout = h5py.VirtualLayout((4,), "f8")
        layout[:] = h5py.VirtualSource(part.create_dataset("v", data=CELLS))
        file.create_virtual_dataset("v", layout)
    refused("scan in.h5", "name the files that it draws on")
    assert statistics(cli, "part.h5") == {"v": (2, 1, 2)}


@pytest.mark.parametrize("kind", ["netcdf", "zip"])
def test_a_file_to_prune(cli, refused, kind):
    if kind == "zip":
        zarr.create_group("group")
        source = zipped(array("group/v").parent)
    else:
        source = write_days("in.nc", [0, 1], [[1, 2], [NAN, NAN]], "f4", fill=NAN, options={"chunksizes": (1, 2)})
    cli(refused(f"prune {source}", r"(rechunk)`? writes")[1], source, "out.zarr")
    assert len(chunk_files(Path("out.zarr/v"))) == 1
    np.testing.assert_array_equal(read(Path("out.zarr/v")).ravel(), CELLS)


def test_a_file_as_a_fragment(cli, refused):
    along("in.nc", "x", [5.0, 6.0])
    cli(refused("consolidate in.nc@1 --output out.zarr", r"`chunkscan (\w+)` converts it")[1], "in.nc", "in.zarr")
    cli("consolidate", "in.zarr/x@0", "--output", "out.zarr")
    assert_cells({"out.zarr": [5, 6]})


def test_a_zipped_group_as_a_fragment(cli, refused):
    zarr.create_group("group")
    zipped(array("group/v").parent)
    refused("consolidate in.zip --output out.zarr", "unzip it, or zip the array alone")
    shutil.unpack_archive("in.zip", "unzipped")
    cli("consolidate", "unzipped/v", "--output", "first.zarr")
    cli("consolidate", zipped("group/v"), "--output", "second.zarr")
    assert_cells({"first.zarr": CELLS, "second.zarr": CELLS})


def test_a_fill_value_that_may_be_data(cli, refused):
    for name, cells in [("a.zarr", [1, 2]), ("b.zarr", [0, 5])]:
        array(name, cells, fill=0, attributes={"_FillValue": -1})
    refused("consolidate a.zarr b.zarr --output out.zarr", "an offset makes the fragment a dense write")
    cli("consolidate", "a.zarr", "b.zarr@0", "--output", "out.zarr")
    assert_cells({"out.zarr": [0, 5]})


def test_two_kinds_of_metadata_that_disagree(cli, refused):
    shutil.copy(array("old.zarr", [1.0], zarr_format=2) / ".zarray", array())
    refused("prune in.zarr", "remove the one that is out of date")
    Path("in.zarr/.zarray").unlink()
    assert cli.json("prune", "in.zarr")["arrays"][0]["removed"] == 1
    assert_cells({"in.zarr": CELLS})


# Options that do not go together


def test_a_number_as_the_fill_value_of_a_group(cli, refused):
    write_tree(Path("in.zarr"), {"u": CELLS, "v": CELLS})
    value = refused("rechunk in.zarr out.zarr --fill-value 7", r"use (\w+), or name one array as the store")[1]
    cli("rechunk", "in.zarr", "group.zarr", "--fill-value", value)
    cli("rechunk", "in.zarr/v", "array.zarr", "--fill-value", 7)
    assert_cells({"group.zarr/v": CELLS, "array.zarr": CELLS})


def test_a_chunk_size_without_an_automatic_edge(cli, refused):
    write(Path("in.zarr"), np.ones((2, 8)), (1, 1), dimension_names=["time", "lat"])
    chunks = refused("plan in.zarr --chunks time=1 --chunk-size 64", r"as in (\S+)")[1]
    assert cli.json("plan", "in.zarr", "--chunks", chunks, "--chunk-size=64")["arrays"][0]["chunk_shape"] == [2, 4]


def test_names_for_a_bare_shape(cli, refused):
    refused("plan --shape 8,8 --dtype uint8 --chunks x=2", "by position")
    assert cli.json("plan", "--shape=8,8", "--dtype=uint8", "--chunks=8,2")["chunk_shape"] == [8, 2]


def test_two_things_to_print(cli, refused):
    array()
    flag = refused("scan in.zarr --by 0 --csv - --json", r"give (\S+) a file")[1]
    assert cli.json("scan", "in.zarr", "--by=0", flag, "out.csv")["arrays"][0]["profile"]["gaps"] == [[2, 4]]
    assert len(Path("out.csv").read_text().splitlines()) == 5


@pytest.mark.parametrize(
    ("command", "wrong"),
    [
        ("verify in.nc --range", "40..0"),
        ("verify in.nc --by time --min-valid", "most"),
        ("verify in.nc --by time --min-valid", "90"),
        ("scan in.nc --histogram", "0"),
        ("scan in.nc --histogram", "5:3..1"),
        ("scan in.nc --histogram", "many"),
        ("scan in.nc --step", "weekly"),
        ("scan 2011*.nc --from-name", "date"),
    ],
)
def test_the_example_of_a_value_is_accepted(cli, refused, command, wrong):
    shutil.copy(write_days("in.nc", [0]), "20110101.nc")
    example = refused(f"{command} {wrong}", r"(?:as in|such as) ([^\s,]+)")[1]
    assert cli.json(*command.split(), example)["errors"] == []


# Cubes


def test_a_packed_cube_with_inputs_of_other_packing(cli, refused):
    cli("rechunk", write_days("a.nc", [0], scale_factor=0.5), "packed.zarr")
    write_days("b.nc", [1], scale_factor=2.0)
    flag, value, verb = refused(
        "append packed.zarr b.nc", r"(--unpack) (\w+) makes a cube .*`chunkscan (\w+)`"
    ).groups()
    cli(verb, "packed.zarr", "out.zarr", flag, value)
    cli("append", "out.zarr", "b.nc", flag, value)
    assert_cells({"out.zarr/v": [[0.5, 1], [22, 24]]})


def test_a_day_that_has_no_place(cli, refused):
    cli("rechunk", write_days("a.nc", [0, 2]), "short.zarr")
    write_days("b.nc", [1])
    flag = refused("append short.zarr b.nc", r"made and grown with (\S+)")[1]
    cli("rechunk", "short.zarr", "out.zarr", flag, "1d")
    cli("append", "out.zarr", "b.nc", flag, "1d")
    assert_cells({"out.zarr/v": [[1, 2], [11, 12], [21, 22]]})


def test_a_coordinate_that_only_counts(cli, refused):
    cli("rechunk", write_hours("a.nc", [0], counter=[0]), "counted.zarr")
    write_hours("b.nc", [1], counter=[0])
    option = refused("append counted.zarr b.nc", r"made and grown with (\S+) (\S+)").groups()
    cli("rechunk", "counted.zarr", "out.zarr", *option)
    cli("append", "out.zarr", "b.nc", *option)
    assert_cells({"out.zarr/XTIME": [0, 1], "out.zarr/v": [[0, 0.5], [1, 1.5]]})


@pytest.mark.parametrize("own", ["coordinate", "dimension"])
def test_an_array_that_is_longer_than_its_coordinate(cli, refused, own):
    write_tree(Path("out.zarr"), series("", 1) | {"other/w": [7, 8, 9]})
    write_tree(Path("new.zarr"), series("", 2))
    refused("append out.zarr new.zarr", "give it a coordinate or a dimension of its own")
    if own == "coordinate":
        write_tree(Path("out.zarr"), {"other/time": [1, 2, 3]})
    else:
        edit_metadata(Path("out.zarr/other/w"), dimension_names=["sample"])
    cli("append", "out.zarr", "new.zarr")
    assert_cells({"out.zarr/v": [10, 20], "out.zarr/other/w": [7, 8, 9]})


@pytest.mark.parametrize("part", ["sea", "sea/v"])
def test_a_coordinate_in_a_group_around_the_cube(cli, refused, part):
    write_tree(Path("out.zarr"), {"time": [1], "sea/v": [10]})
    write_tree(Path("new.zarr"), {"time": [2], "sea/v": [20]})
    refused(f"append out.zarr/{part} new.zarr/{part} --dim time", "append to that group")
    cli("append", "out.zarr", "new.zarr", "--dim=time")
    assert_cells({"out.zarr/time": [1, 2], "out.zarr/sea/v": [10, 20]})


@pytest.mark.parametrize(("choice", "plus"), [(0, 50), (1, 0)], ids=["the cube's", "the input's"])
def test_a_half_filled_step_that_has_other_cells(cli, stops, choice, plus):
    cube, late = write_cube(Path("out.zarr"), blank(days(1, 2, 3), 2)), save(Path("late"), days(2))
    assert stops.kill(2, "append", cube, late)
    days(2, plus=50).drop_vars(["time", "y"]).to_zarr(cube, region={"time": slice(1, 2)})
    cli("append", cube, late, *OPTION.findall(cli("append", cube, late, status=1).stderr)[choice].split())
    np.testing.assert_array_equal(read(cube / "sst")[1], days(2, plus=plus).sst[0])


def test_a_second_writer(cli, refused, stops):
    write_tree(Path("out.zarr"), series("", 1))
    for day in [2, 3]:
        write_tree(Path(f"{day}.zarr"), series("", day))
    with stops.pause(1, "append", "out.zarr", "2.zarr"):
        refused("append out.zarr 3.zarr", "try again once that has ended")
    cli("append", "out.zarr", "3.zarr")
    assert_cells({"out.zarr/v": [10, 20, 30]})


# Servers


def test_a_store_that_cannot_be_listed(site):
    write_array(site.store, np.array(CELLS))
    assert "--array ... names its arrays, and so can the end of the URL" in site.run("scan", site.url, status=1).stderr
    for request in [[site.url, "--array=v"], [f"{site.url}/v"]]:
        assert site.json("scan", *request, "--stats")["arrays"][0]["valid"] == 2


@pytest.mark.parametrize(
    ("flags", "words"), [([], "delete it"), (["--resume"], "delete it"), (["--overwrite"], "empty")]
)
def test_a_prefix_that_is_not_empty(bucket, flags, words):
    output = bucket.add(array("old.zarr", [9.0]), "out.zarr")
    assert words in bucket.run("rechunk", array(), bucket.url("out.zarr"), *flags, status=1).stderr
    shutil.rmtree(output)
    bucket.run("rechunk", "in.zarr", bucket.url("out.zarr"), *(flag for flag in flags if flag != "--overwrite"))
    assert_cells({output: CELLS})


def test_a_service_without_conditional_writes(bucket):
    def is_conditional(request):
        return request.method == "PUT" and not {"if-match", "if-none-match"}.isdisjoint(request.headers)

    store = bucket.add(array())
    bucket.proxy.inject(servers.answer(501), is_conditional)
    name, value = re.search(r"(AWS_\w+)=(\w+)", bucket.run("prune", bucket.url(), status=1).stderr).groups()
    bucket.run("prune", bucket.url(), **{name: value})
    assert chunk_files(store) == ["c/0"]


@pytest.mark.parametrize("login", ["profile", "role"])
def test_a_login_that_is_not_supported(bucket, tmp_path, login):
    bucket.add(array())
    Path("config").write_text("[profile lab]\nsso_session = work\n")
    variables = {
        "profile": {"AWS_PROFILE": "lab", "AWS_CONFIG_FILE": str(tmp_path / "config")},
        "role": {"AWS_ROLE_ARN": "arn:aws:iam::1:role/reader"},
    }[login]
    no_keys = {"AWS_ACCESS_KEY_ID": None, "AWS_SECRET_ACCESS_KEY": None}
    assert "keys" in bucket.run("scan", bucket.url(), status=1, **variables, **no_keys).stderr
    assert bucket.json("scan", bucket.url(), "--stats", **variables)["arrays"][0]["valid"] == 2
