"""Every command that writes an output puts it in place by the same rules."""

import os

import blosc2
import numpy as np
import pytest
import zarr

import stores
from processes import fill_the_disk
from stores import snapshot, write


class Writer:
    """One of the commands that write an output."""

    def __init__(self, cli, name, folder):
        self.cli, self.name = cli, name
        self.extension = ".b2nd" if name == "export" else ".zarr"
        self.cells = np.random.default_rng(10).random(4000)
        self.store = write(folder / "in.zarr", self.cells, (1000,))
        self.output = folder / f"out{self.extension}"

    def __call__(self, output, *flags, store=None, **options):
        before_output = ["--output"] if self.name == "consolidate" else []
        return self.cli(self.name, store or self.store, *before_output, output, "--chunks", 2000, *flags, **options)

    def wrote(self, output):
        cells = blosc2.open(str(output), mode="r")[...] if self.name == "export" else stores.read(output)
        return np.array_equal(cells, self.cells)

    def put_old_output(self):
        if self.name == "export":
            blosc2.asarray(np.arange(3), urlpath=str(self.output))
        else:
            write(self.output, np.arange(9), (1,), 0, zarr_format=2)


@pytest.fixture(params=["rechunk", "consolidate", "export"])
def writer(request, cli, tmp_path):
    return Writer(cli, request.param, tmp_path)


def test_an_old_output_is_replaced_only_on_request(writer, tmp_path):
    writer.put_old_output()
    before = snapshot(tmp_path)
    assert "--overwrite" in writer(writer.output, status=1).stderr
    assert snapshot(tmp_path) == before
    assert writer(writer.output, "--overwrite").stderr == ""
    assert writer.wrote(writer.output)
    assert not (writer.output / ".zarray").exists()
    assert sorted(tmp_path.iterdir()) == [writer.store, writer.output]


@pytest.mark.parametrize("kind", ["file", "folder", "folder with a store inside"])
def test_what_is_no_output_is_never_replaced(writer, tmp_path, kind):
    precious = writer.output if kind == "file" else writer.output / "thesis.txt"
    precious.parent.mkdir(exist_ok=True)
    precious.write_text("years of work")
    if kind == "folder with a store inside":
        write(writer.output / "a.zarr", [1.0], (1,))
    before = snapshot(tmp_path)
    writer(writer.output, "--overwrite", status=1)
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    "place", ["in.zarr", "in.zarr/c/new", "link/new", "link", "in.zarr/c/..", "new/../in.zarr", "."]
)
def test_an_output_that_meets_the_input_is_refused(writer, tmp_path, place):
    (tmp_path / "link").symlink_to(writer.store)
    (tmp_path / ".zgroup").write_text('{"zarr_format": 2}')
    before = snapshot(tmp_path)
    writer(place, "--overwrite", status=1, cwd=tmp_path)
    assert snapshot(tmp_path) == before


def test_an_output_that_holds_the_chunks_of_the_input_is_refused(writer, tmp_path):
    holder = tmp_path / "holder.zarr"
    zarr.create_group(holder)
    (writer.store / "c").symlink_to((writer.store / "c").rename(holder / "chunks"))
    writer(holder, "--overwrite", status=1)
    assert np.array_equal(stores.read(writer.store), writer.cells)


def test_a_name_that_only_starts_like_the_input_is_accepted(writer, tmp_path):
    output = f"in.zarr2/new folder/é{writer.extension}"
    writer(output, store="in.zarr/zarr.json", cwd=tmp_path)
    assert writer.wrote(tmp_path / output)


@pytest.mark.parametrize("extensions", [0, 2])
def test_a_missing_or_doubled_extension_gets_a_warning(writer, tmp_path, extensions):
    output = tmp_path / f"out{writer.extension * extensions}"
    warning = writer(output).stderr
    assert "warning" in warning
    assert writer.extension in warning
    assert writer.wrote(output)


def test_permissions_follow_the_umask(writer):
    writer(writer.output, umask=0o027)
    for entry in [writer.output, *writer.output.rglob("*")]:
        assert entry.stat().st_mode & 0o777 == (0o750 if entry.is_dir() else 0o640), entry


@pytest.mark.parametrize("replaces", [False, True])
def test_a_full_disk_leaves_everything_as_it_was(writer, tmp_path, replaces):
    if replaces:
        writer.put_old_output()
    before = snapshot(tmp_path)
    assert "too large" in writer(writer.output, "--overwrite", status=1, preexec_fn=fill_the_disk).stderr
    assert snapshot(tmp_path) == before


def test_a_full_disk_while_staging_leaves_nothing(cli, tmp_path):
    store = write(tmp_path / "in.zarr", np.ones((40, 64, 64)), (1, 64, 64))
    request = ["rechunk", store, tmp_path / "out.zarr", "--chunks=-1,4,4", "--max-mem", "160KiB"]
    assert "too large" in cli(*request, status=1, preexec_fn=fill_the_disk).stderr
    assert list(tmp_path.iterdir()) == [store]


def test_a_full_disk_leaves_a_shard_whole(cli, tmp_path):
    write(tmp_path, np.repeat([1, np.nan], 4000), (4000,), shards=(8000,), compressors=None)
    before = snapshot(tmp_path)
    assert "c/0" in cli("prune", tmp_path, status=1, preexec_fn=fill_the_disk).stderr
    assert snapshot(tmp_path) == before


def test_without_a_driver_only_the_gpu_backend_fails(writer, tmp_path):
    no_driver = os.environ | {"VK_DRIVER_FILES": "/nonexistent", "VK_ICD_FILENAMES": "/nonexistent"}
    assert "adapter" in writer(writer.output, "--backend", "gpu", status=1, env=no_driver).stderr
    assert list(tmp_path.iterdir()) == [writer.store]
    writer(writer.output, env=no_driver)
    assert writer.wrote(writer.output)
