"""Where something hides, misleads or is mistyped, the answer is an error or the right one, and never a silent guess."""

import os
import zlib

import dask.array as da
import fsspec
import h5py
import numcodecs
import numpy as np
import pytest
import xarray as xr
import zarr
from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper
from fsspec.implementations.memory import MemoryFileSystem
from zarr.storage import FsspecStore, LocalStore, MemoryStore, WrapperStore

import chunkscan
from stores import NAN, read, snapshot, write


def test_a_wrapped_folder_is_listed_through_its_links(tmp_path):
    write(tmp_path / "a", np.ones((2, 2)), (1, 1))
    (tmp_path / "a/c/1").rename(tmp_path / "moved")
    (tmp_path / "a/c/1").symlink_to(tmp_path / "moved")
    assert chunkscan.scan(WrapperStore(LocalStore(tmp_path / "a"))).arrays[0].stored == 4


def test_a_folder_that_fsspec_cannot_list_is_not_absent(tmp_path):
    class Flaky(MemoryFileSystem):
        find = fsspec.AbstractFileSystem.find

        def ls(self, path, *rest, **options):
            if path.endswith("c/1"):
                raise PermissionError("not this folder")
            return super().ls(path, *rest, **options)

    store = FsspecStore(AsyncFileSystemWrapper(Flaky(), asynchronous=True), path=f"/{tmp_path.name}")
    zarr.create_array(store, shape=(2, 2), chunks=(1, 1), dtype="f4", fill_value=NAN)[:] = 1
    with pytest.raises(PermissionError, match="not this folder"):
        chunkscan.scan(store)


def test_a_dry_run_needs_no_writable_store():
    write(store := MemoryStore(), [1, NAN], (1,))
    with pytest.warns(UserWarning, match="a real prune would be refused"):
        assert chunkscan.prune(zarr.open_array(store, mode="r"), dry_run=True).arrays[0].removed == 1


def test_a_chunk_of_another_type_than_dask_declares_is_refused():
    mistyped = da.zeros(4, chunks=2).map_blocks(lambda block: block * NAN, dtype="i8")
    with pytest.raises(TypeError, match="holds int64, but a chunk holds float64"):
        chunkscan.scan(mistyped, stats=True)


def test_a_mistyped_dimension_prunes_nothing_beside_an_unreadable_array(cli, tmp_path):
    for name in ("good", "broken"):
        write(tmp_path, [1, NAN], (1,), name=name, dimension_names=["time"])
    (tmp_path / "broken/zarr.json").write_text("{")
    before = snapshot(tmp_path)
    message = cli("prune", tmp_path, "--isel", "tme=0", status=1).stderr
    assert '"tme"' in message and "broken" in message and snapshot(tmp_path) == before


def test_a_chunk_that_skipped_its_filter_is_encoded_on_its_way_into_a_concat(cli, tmp_path):
    cells = np.arange(1, 9, dtype="i4")
    write(tmp_path / "a.zarr", cells, (4,), 0, name="v", zarr_format=2, compressors=numcodecs.Zlib(4))
    with h5py.File(tmp_path / "b.h5", "w") as root:
        chunks = root.create_dataset("v", (8,), "i4", chunks=(4,), compression=4).id
        chunks.write_direct_chunk((0,), zlib.compress(cells[:4].tobytes(), 4))
        chunks.write_direct_chunk((4,), cells[4:].tobytes(), filter_mask=1)
    cli("concat", tmp_path / "a.zarr", tmp_path / "b.h5", "--dim", 0, "--output", tmp_path / "out.zarr")
    assert read(tmp_path / "out.zarr/v").tolist() == 2 * cells.tolist()


@pytest.mark.skipif(os.uname().sysname != "Linux", reason="other systems refuse such a name")
def test_a_pattern_passes_over_hidden_names_and_those_that_are_no_text(cli, tmp_path):
    for name in ("1.nc", "2.nc", ".3.nc"):
        xr.Dataset({"v": ("t", [1.5])}).to_netcdf(tmp_path / name)
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).touch()
    cli("concat", tmp_path / "*.nc", "--dim", "t", "--output", tmp_path / "out.zarr")
    assert read(tmp_path / "out.zarr/v").shape == (2,)
