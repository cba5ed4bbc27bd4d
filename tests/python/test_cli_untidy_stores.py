"""Stores as people really have them: oddly named, littered, locked or half linked."""

import json
import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import blosc2
import numpy as np
import pytest

import stores
from stores import COMMANDS, NAN, assert_same_bits, by_path, read, request, snapshot, write

CELLS = np.array([[1, NAN], [NAN, NAN]])
READING_COMMANDS = [command for command in COMMANDS if command != "plan"]
NOBODY = 65534


@pytest.fixture
def store(tmp_path):
    return write(tmp_path / "données d'été 100%.zarr", CELLS, (1, 1))


def assert_every_command_works(cli, name, folder, **options):
    reports = {command: cli.json(*request(command, name, folder), **options) for command in COMMANDS}
    assert reports["scan"]["arrays"][0]["prunable"] == reports["prune"]["arrays"][0]["removed"] == 3
    assert [warning for report in reports.values() for warning in report.get("warnings", [])] == []
    assert_same_bits(read(folder / "rechunked.zarr"), CELLS)
    assert_same_bits(read(folder / "consolidated.zarr"), CELLS)
    assert_same_bits(blosc2.open(str(folder / "exported.b2nd"), mode="r")[...], CELLS)


SPELLINGS = {
    "trailing slash": lambda store: f"{store}/",
    "metadata file": lambda store: store / "zarr.json",
    "url": Path.as_uri,
    "url of metadata": lambda store: (store / "zarr.json").as_uri(),
    "dot": lambda store: ".",
    "bare metadata file": lambda store: "zarr.json",
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_ways_to_name_a_store(cli, store, tmp_path, spelling):
    assert_every_command_works(cli, SPELLINGS[spelling](store), tmp_path, cwd=store)


def test_a_store_whose_path_is_not_text(cli, store, tmp_path):
    assert_every_command_works(cli, store.rename(tmp_path / os.fsdecode(b"caf\xe9.zarr")), tmp_path)


def test_stray_files(cli, store, tmp_path):
    strays = [".DS_Store", "._zarr.json", "c/Thumbs.db", "c/0/1~", "c/0/-1", "c/7/0", "c/0/" + "9" * 30, ".git/0/0"]
    strays += [os.fsdecode(name) for name in [b"\xff\xfe", b"c/0/\xe9", b"c/\xe9/0"]]
    for stray in strays:
        (store / stray).parent.mkdir(parents=True, exist_ok=True)
        (store / stray).write_text("stray")
    (store / "c/0/editor.lock").symlink_to("nowhere")
    os.mkfifo(store / "c/pipe")
    assert_every_command_works(cli, store, tmp_path)
    assert all((store / stray).exists() for stray in strays)


def test_strays_in_a_group(cli, tmp_path):
    store = stores.write_ocean(tmp_path / "in.zarr", 2)
    expected = stores.read_dataset(store)
    for folder in [store, store / "x", store / "label"]:
        (folder / os.fsdecode(b"caf\xe9")).write_text("stray")
        (folder / ".ipynb_checkpoints").mkdir()
    assert cli("scan", store).stderr == ""
    cli("rechunk", store, tmp_path / "out.zarr", "--chunks", "x=5")
    assert stores.read_dataset(tmp_path / "out.zarr").identical(expected)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_metadata_saved_on_windows(cli, tmp_path, zarr_format):
    store = write(tmp_path / "in.zarr", CELLS, (1, 1), zarr_format=zarr_format, attributes={"title": "é"})
    for file in filter(Path.is_file, [store / ".zarray", store / ".zattrs", store / "zarr.json"]):
        text = json.dumps(json.loads(file.read_text()), indent=2, ensure_ascii=False)
        file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert_every_command_works(cli, store, tmp_path)


def test_a_group_without_its_zgroup(cli, tmp_path):
    store = stores.write_ocean(tmp_path / "in.zarr", 2, consolidated=False)
    expected, arrays = stores.read_dataset(store), cli.json("scan", store)["arrays"]
    (store / ".zgroup").unlink()
    assert cli.json("scan", store)["arrays"] == arrays
    cli("rechunk", store, tmp_path / "out.zarr", "--chunks", "x=5")
    assert stores.read_dataset(tmp_path / "out.zarr").identical(expected)


@pytest.mark.parametrize(
    ("dtype", "changes", "valid"),
    [
        ("i2", {"fill_value": -9999.0}, 1),
        ("i2", {"fill_value": -9999, "filters": [], "dimension_separator": None}, 1),
        ("f4", {"fill_value": NAN}, 2),
        ("f4", {"fill_value": "-Infinity"}, 2),
        ("c8", {"fill_value": None}, 3),
        ("M8[s]", {"fill_value": None}, 2),
        ("m8[s]", {"fill_value": -9999}, 1),
    ],
)
def test_v2_metadata_from_older_writers(cli, tmp_path, dtype, changes, valid):
    write(tmp_path, np.array([5, -9999]).astype(dtype), (1,), None, zarr_format=2)
    stores.edit_metadata(tmp_path, shape=[3], **changes)
    assert cli.json("scan", tmp_path, "--stats")["arrays"][0]["valid"] == valid


def test_arrays_of_other_types_are_skipped_and_copied(cli, tmp_path):
    store, output = tmp_path / "in.zarr", tmp_path / "out.zarr"
    others = {"records": np.array([(1, 2.5)], "i2,f4"), "text": np.array(["a"])}
    for name, cells in (others | {"cells": np.array([1.0, 2])}).items():
        write(store / name, cells, (1,), None, zarr_format=2, attributes={"limit": NAN})
    for command in ["scan", "prune"]:
        report = cli.json(command, store)
        assert (list(by_path(report)), [array["path"] for array in report["skipped"]]) == (["cells"], list(others))
    cli("rechunk", store, output, "--chunks", "2")
    assert all(np.array_equal(read(output / name), cells) for name, cells in others.items())


@pytest.mark.parametrize("command", COMMANDS)
def test_what_is_no_store_gets_advice(cli, tmp_path, command):
    (tmp_path / "a.nc").write_text("<html>Please log in</html>")
    (tmp_path / "a.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(28))
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("notes.txt", "{}")
    (tmp_path / "folder/below").mkdir(parents=True)
    os.mkfifo(tmp_path / "pipe")
    advice = {
        "a.nc": "neither netCDF",
        "a.h5": "a.h5",
        "a.zip": "without a Zarr store",
        "folder": "not a Zarr store",
        "pipe": "folder",
    }
    for name, words in (advice | {"absent": "does not exist"}).items():
        done = cli(*request(command, tmp_path / name, tmp_path), status=1, timeout=60)
        assert (words in done.stderr, done.stdout) == (True, ""), done.stderr


def replace_with(path, kind):
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    {
        "dangling link": lambda: path.symlink_to("nowhere"),
        "link to itself": lambda: path.symlink_to(path.name),
        "link to its parent": lambda: path.symlink_to(".."),
        "folder": path.mkdir,
        "pipe": lambda: os.mkfifo(path),
    }[kind]()


@pytest.mark.parametrize(
    ("key", "kind"),
    [
        *[(key, kind) for key in ["c", "c/0", "c/0/0", "zarr.json"] for kind in ["dangling link", "link to itself"]],
        ("c/0", "link to its parent"),
        ("c/0/0", "folder"),
        ("c/0/0", "pipe"),
    ],
)
def test_what_cannot_be_followed_is_never_absent(cli, store, tmp_path, key, kind):
    replace_with(store / key, kind)
    for command in READING_COMMANDS:
        assert f"{key}: " in cli(*request(command, store, tmp_path), status=1, timeout=60).stderr, command
    assert list(tmp_path.iterdir()) == [store]


@pytest.mark.parametrize("target", ["nowhere", ".", "b"])
def test_a_bad_link_in_a_group_is_an_error(cli, tmp_path, target):
    write(tmp_path / "a", [1.0], (1,))
    (tmp_path / "b").symlink_to(target)
    report = cli.json("scan", tmp_path, status=1, timeout=60)
    assert list(by_path(report)) == ["a"]
    assert [(error["path"], "link" in error["reason"]) for error in report["errors"]] == [("b", True)]


@pytest.fixture
def unprivileged(cli):
    """A command that permissions hold back even if the tests run as root, and a folder that it can reach."""
    with tempfile.TemporaryDirectory() as name:
        folder, command = Path(name), type(cli)()
        folder.chmod(0o777)
        options = {}
        if os.geteuid() == 0:
            command.path, options = str(folder / "chunkscan"), {"user": NOBODY, "group": NOBODY, "extra_groups": []}
            try:
                os.link(cli.path, command.path)
            except OSError:
                shutil.copy(cli.path, command.path)
        yield lambda *arguments, status=0: command(*arguments, status=status, cwd=folder, **options), folder


def set_modes(store, files, folders):
    for entry in [store, *store.rglob("*")]:
        entry.chmod(folders if entry.is_dir() else files)


@pytest.mark.parametrize("key", ["c", "c/0", "c/0/0", "zarr.json"])
def test_what_may_not_be_read_is_never_absent(unprivileged, key):
    run, folder = unprivileged
    store = write(folder / "in.zarr", CELLS, (1, 1))
    set_modes(store, 0o666, 0o777)
    (store / key).chmod(0)
    for command in READING_COMMANDS:
        error = run(*request(command, store, folder), status=1).stderr
        assert key in error and "denied" in error, command


@pytest.mark.parametrize("shards", [None, (2, 2)])
def test_a_read_only_store_can_be_read_but_not_pruned(unprivileged, shards):
    run, folder = unprivileged
    store = write(folder / "in.zarr", CELLS, (1, 1), shards=shards)
    set_modes(store, 0o444, 0o555)
    before = snapshot(store)
    for command in COMMANDS[:-1]:
        assert all("--shards keep" in line for line in run(*request(command, store, folder)).stderr.splitlines())
    run("prune", store, "--dry-run")
    error = run("prune", store, status=1).stderr
    assert "cannot lock" in error and "denied" in error
    store.chmod(0o777)
    done = run("prune", store, "--json", status=1)
    assert "denied" in done.stderr
    assert json.loads(done.stdout)["arrays"][0]["removed"] == 0
    assert snapshot(store) == before


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    store, odd = tmp_path / "in.zarr", "\x1b[31m\x07\r\n\x9b\u202e"
    named = {"dimension_names": [f"x{odd}"], "attributes": {"units": odd, "missing_value": -1}}
    write(store / f"a{odd}", [1, NAN, -1], (1,), **named)
    write(store / f"x{odd}", [1.0, 2, 3], (3,), **named)
    write(store / f"text{odd}", np.array(["a"], "T"), (1,), "")
    runs = [
        cli("scan", store, "--stats", "--list", "empty"),
        cli("plan", store, "--chunks", "2", "--shards", "3"),
        cli("rechunk", store, tmp_path / odd, "--chunks", "2"),
        cli("export", store, tmp_path / "a.b2nd", status=1),
        cli("prune", store),
    ]
    (store / f"a{odd}/c/0").write_text("damaged")
    runs.append(cli("scan", store, status=1))
    for done in runs:
        assert all(line.replace("\t", "").isprintable() for line in (done.stdout + done.stderr).split("\n")), done.args
    assert cli.json("scan", store, status=1)["errors"][0]["path"] == f"a{odd}"


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_a_closed_pipe_is_no_error(cli, store, flags):
    stores.edit_metadata(store, shape=[2**30, 2**30])
    command = [cli.path, "scan", store, "--list", "empty", *flags]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            assert len(process.stdout.read(10_000)) == 10_000
            process.stdout.close()
            assert (process.wait(60), process.stderr.read()) == (0, b"")
        finally:
            process.kill()


def test_a_prune_counts_what_it_removed_around_a_failure(unprivileged):
    run, folder = unprivileged
    store = write(folder / "a.zarr", np.full((3, 2), NAN), (1, 1))
    set_modes(store, 0o666, 0o777)
    (store / "c/1").chmod(0o555)
    assert json.loads(run("prune", store, "--json", status=1).stdout)["arrays"][0]["removed"] == 4


def test_an_array_whose_name_is_not_text_is_not_left_out_silently(cli, tmp_path):
    write(tmp_path / "v", CELLS, (1, 1))
    shutil.copytree(tmp_path / "v", tmp_path / os.fsdecode(b"temp\xe9rature"))
    [warning] = cli.json("scan", tmp_path)["warnings"]
    assert "not UTF-8" in warning
