"""Real signals in the middle of a job lose nothing."""

import os
import shutil
import signal

import blosc2
import numpy as np
import pytest

import stores
from processes import interrupt
from stores import NAN, TEMPORARY, assert_same_bits, read_with_tensorstore, repeated, snapshot


def sizes(store):
    return [entry.stat().st_size for entry in os.scandir(store / "c") if entry.name.isdigit()]


@pytest.mark.parametrize(("with_signal", "rewritten"), [("SIGKILL", 0), ("SIGKILL", 1), ("SIGKILL", 40), ("SIGINT", 1)])
def test_prune_while_rewriting_shards(cli, tmp_path, with_signal, rewritten):
    cells = repeated(tmp_path, np.repeat([NAN, 1, NAN, 2], 64), 300, chunks=(64,), shards=(256,), compressors=None)
    full_size = sizes(tmp_path)[0]

    def is_mid_write():
        return any(tmp_path.glob(f"c/{TEMPORARY}")) and sum(size < full_size for size in sizes(tmp_path)) >= rewritten

    status = interrupt(cli, ["prune", tmp_path], is_mid_write, signal.Signals[with_signal])
    assert (status, any(tmp_path.rglob(TEMPORARY))) == ((130, False) if with_signal == "SIGINT" else (-9, True))
    assert_same_bits(read_with_tensorstore(tmp_path), cells)

    left = sizes(tmp_path).count(full_size)
    assert cli.json("prune", tmp_path)["arrays"][0]["removed"] == 2 * left > 0
    assert_same_bits(read_with_tensorstore(tmp_path), cells)
    assert full_size not in sizes(tmp_path)
    assert not any(tmp_path.rglob(TEMPORARY))


def test_prune_stops_when_the_metadata_changes(cli, tmp_path):
    repeated(tmp_path, np.array([NAN, 1]), 300, chunks=(1,), shards=(2,), compressors=None)
    full_size, untouched = sizes(tmp_path)[0], []

    def append_once_under_way():
        if min(sizes(tmp_path)) < full_size:
            stores.edit_metadata(tmp_path, shape=[700])
            untouched.append(sizes(tmp_path).count(full_size))
        return untouched

    assert interrupt(cli, ["prune", tmp_path], append_once_under_way, signal.SIGCONT) == 1
    # One shard may have been past its check already.
    assert sizes(tmp_path).count(full_size) >= untouched[0] - 1 > 0


def test_prune_killed_while_removing_chunks(cli, tmp_path):
    count = 4000
    cells = repeated(tmp_path, np.array([NAN]), count, chunks=(1,), compressors=None)
    cells[7] = 1
    (tmp_path / "c/7").write_bytes(cells[7].tobytes())
    interrupt(cli, ["prune", tmp_path], lambda: len(os.listdir(tmp_path / "c")) < count, signal.SIGKILL)
    assert_same_bits(read_with_tensorstore(tmp_path), cells)
    assert cli.json("prune", tmp_path)["arrays"][0]["removed"] > 0
    assert stores.chunk_files(tmp_path) == ["c/7"]


@pytest.fixture(scope="module")
def long_store(tmp_path_factory):
    store = tmp_path_factory.mktemp("long") / "in.zarr"
    yield store, repeated(store, np.random.default_rng(11).random(512), 1500, chunks=(512,), compressors=None)
    shutil.rmtree(store)


@pytest.mark.parametrize("command", ["rechunk", "consolidate", "export"])
@pytest.mark.parametrize("with_signal", ["SIGINT", "SIGKILL"])
def test_an_output_appears_whole_or_not_at_all(cli, long_store, tmp_path, command, with_signal):
    store, cells = long_store
    output = tmp_path / ("out.b2nd" if command == "export" else "out.zarr")
    before_output = ["--output"] if command == "consolidate" else []
    request = [command, store, *before_output, output, "--chunks", "2048", "--overwrite"]

    def is_mid_write():
        return any(file.is_file() and file.stat().st_size > 4096 for file in tmp_path.glob(f"{TEMPORARY}/**/*"))

    def visible():
        left_by_a_kill = (".", "out.zarr/.chunkscan-lock") if with_signal == "SIGKILL" else "."
        return {name: data for name, data in snapshot(tmp_path).items() if not name.startswith(left_by_a_kill)}

    # First with nothing at the output, then with the finished one there.
    for _ in range(2):
        before = visible()
        status = interrupt(cli, request, is_mid_write, signal.Signals[with_signal])
        assert (status, any(tmp_path.glob(TEMPORARY))) == ((130, False) if with_signal == "SIGINT" else (-9, True))
        assert visible() == before
        cli(*request)
        assert list(tmp_path.iterdir()) == [output]
    written = blosc2.open(str(output), mode="r")[...] if command == "export" else read_with_tensorstore(output)
    assert_same_bits(written, cells)
    assert_same_bits(read_with_tensorstore(store), cells)


def is_writing_in(folder):
    return lambda: any(folder.glob(f"{TEMPORARY}/*/c"))


@pytest.mark.parametrize("is_ignored", [True, False], ids=["nohup", "terminal"])
def test_a_hangup_ends_a_job_unless_it_is_ignored(cli, long_store, tmp_path, is_ignored):
    store, cells = long_store
    request, ignored = ["rechunk", store, tmp_path / "out.zarr", "--chunks", "2048"], [signal.SIGHUP] * is_ignored
    status = interrupt(cli, request, is_writing_in(tmp_path), signal.SIGHUP, ignored=ignored)
    assert (status, os.listdir(tmp_path)) == ((0, ["out.zarr"]) if is_ignored else (130, []))
    if is_ignored:
        assert_same_bits(read_with_tensorstore(tmp_path / "out.zarr"), cells)


@pytest.mark.parametrize("has_lock", [True, False])
@pytest.mark.parametrize("is_refused", [False, True])
def test_the_next_run_clears_what_a_killed_one_left(cli, long_store, tmp_path, has_lock, is_refused):
    """A run that is killed while it clears up may have removed its lock already, and published its output."""
    small, output = stores.write(tmp_path / "small.zarr", [1.0], (1,)), tmp_path / "outputs/out.zarr"
    interrupt(cli, ["rechunk", long_store[0], output], is_writing_in(output.parent), signal.SIGKILL)
    [lock] = output.parent.glob(f"{TEMPORARY}/lock")
    if not has_lock:
        lock.unlink()
    if is_refused:
        shutil.copytree(small, output)
    cli("rechunk", small, output, status=int(is_refused))
    assert os.listdir(output.parent) == ["out.zarr"]


def test_the_folder_of_a_running_job_is_not_cleared(cli, long_store, tmp_path):
    (store, cells), output = long_store, tmp_path / "out.zarr"
    small = stores.write(tmp_path / "small.zarr", [1.0], (1,))
    shutil.copytree(small, output)

    def run_a_second_job():
        return is_writing_in(tmp_path)() and cli("rechunk", small, output, status=1)

    assert (
        interrupt(cli, ["rechunk", store, output, "--chunks=8192", "--overwrite"], run_a_second_job, signal.SIGCONT)
        == 0
    )
    assert_same_bits(read_with_tensorstore(output), cells)
