"""The operations on a Dask cluster of separate processes, held to the same ones in one process."""

import os
import shutil
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import obstore
import psutil
import pytest
import xarray as xr
import zarr
from zarr.storage import FsspecStore, MemoryStore, ObjectStore, WrapperStore

import chunkscan
import chunkscan.xarray as cx

CELLS = np.full((40, 48), np.nan, "f4")
CELLS[9:30, 5:22] = np.arange(21 * 17).reshape(21, 17)


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    path = tmp_path_factory.mktemp("original") / "in.zarr"
    for name, shards in {"plain": None, "sharded": (8, 16)}.items():
        options = {"chunks": (2, 4), "shards": shards, "fill_value": np.nan, "config": {"write_empty_chunks": True}}
        zarr.create_array(path, name=name, shape=CELLS.shape, dtype=CELLS.dtype, **options)[...] = CELLS
    return path


@pytest.fixture
def store(original, tmp_path):
    return shutil.copytree(original, tmp_path / "in.zarr")


def files(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def assert_same_store(found, expected):
    assert files(found) == files(expected)
    assert (
        chunkscan.scan(found, stats=True).to_dict()["arrays"]
        == (chunkscan.scan(expected, stats=True).to_dict()["arrays"])
    )
    for name in ("plain", "sharded"):
        np.testing.assert_array_equal(zarr.open_array(found / name), CELLS)


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(0.001)


def wrap_next_part(client, worker, wrapper):
    """Has a worker call `wrapper(run_part, *arguments)` for its next part."""

    def install():
        from chunkscan import _native

        run_part = _native.run_part

        def once(*arguments):
            _native.run_part = run_part
            return wrapper(run_part, *arguments)

        _native.run_part = once

    client.run(install, workers=[worker])


def with_a_worker_killed(client, signals, operation, has_progressed=lambda: True):
    """Kills a worker that has begun its part. It never hands that part in, so another has to do it again."""

    def never_return(run_part, *arguments):
        (signals / "begun").touch()
        run_part(*arguments)
        time.sleep(600)

    signals.mkdir()
    victim, process = min(client.run(os.getpid).items())
    assert process in [child.pid for child in psutil.Process().children(recursive=True)]
    wrap_next_part(client, victim, never_return)
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(operation)
        try:
            wait_until(lambda: running.done() or ((signals / "begun").exists() and has_progressed()))
            assert not running.done(), running.result()
        finally:
            psutil.Process(process).kill()
        return running.result(timeout=120)


def test_same_results_from_another_directory(client, store, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"stats": True, "list": "prunable"}
    spread, alone = chunkscan.scan("in.zarr", map="map.png", client=client, **options), chunkscan.scan(store, **options)
    assert spread.to_dict()["arrays"] == alone.to_dict()["arrays"]
    assert (tmp_path / "map.png").read_bytes() == alone.map_png()

    spread = chunkscan.rechunk("in.zarr", "spread.zarr", chunks=(7, 5), shards=(14, 10), client=client)
    alone = chunkscan.rechunk("in.zarr", "alone.zarr", chunks=(7, 5), shards=(14, 10))
    assert spread.to_dict()["arrays"] == alone.to_dict()["arrays"]
    assert_same_store(tmp_path / "spread.zarr", tmp_path / "alone.zarr")

    expected = chunkscan.prune(store, dry_run=True).to_dict()["arrays"]
    assert chunkscan.prune("in.zarr", client=client).to_dict()["arrays"] == expected
    assert [array.prunable for array in chunkscan.scan(store).arrays] == [0, 0]


@pytest.mark.parametrize(("threads", "expected"), [(None, "1"), (3, "3")])
def test_each_worker_runs_a_part_with_its_threads(client, store, tmp_path, threads, expected):
    def record(run_part, call, *rest):
        (tmp_path / f"{os.getpid()}.log").write_text(str(call["threads"]))
        return run_part(call, *rest)

    for worker in client.nthreads():
        wrap_next_part(client, worker, record)
    chunkscan.scan(store, client=client, threads=threads)
    assert [log.read_text() for log in tmp_path.glob("*.log")] == [expected] * 2


def test_errors_reach_the_caller(client, store, tmp_path, monkeypatch):
    (store / "plain/c/3/3").write_bytes(b"damaged")
    with pytest.raises(OSError, match="c/3/3"):
        chunkscan.scan(store, client=client)
    assert [error.path for error in chunkscan.scan(store, client=client, errors="report").errors] == ["plain"]
    with pytest.raises(OSError, match="c/3/3"):
        chunkscan.rechunk(store, tmp_path / "out.zarr", chunks=(7, 5), client=client)
    assert not (tmp_path / "out.zarr").exists()
    monkeypatch.chdir(store)
    with pytest.raises(ValueError, match="STORE"):
        chunkscan.prune("", client=client)
    monkeypatch.setattr(chunkscan._native, "VERSION", "0.0.0")
    with pytest.raises(RuntimeError, match=r"the client has 0\.0\.0"):
        chunkscan.scan(store, client=client)


@pytest.mark.skipif(os.name == "nt", reason="a thread cannot be signalled there")
def test_ctrl_c_cancels_the_tasks(client, store, tmp_path_factory):
    signals = tmp_path_factory.mktemp("signals")

    def run_late(run_part, *arguments):
        (signals / "begun").touch()
        while not (signals / "go on").exists():
            time.sleep(0.01)
        try:
            return run_part(*arguments)
        finally:
            (signals / "ended").touch()

    def interrupt():
        wait_until((signals / "begun").exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    wrap_next_part(client, min(client.nthreads()), run_late)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with ThreadPoolExecutor(1) as pool, pytest.raises(KeyboardInterrupt) as caught:
            pool.submit(interrupt)
            chunkscan.rechunk(store, store.with_name("out.zarr"), chunks=(7, 5), client=client)
        # The traceback keeps the futures alive, as a shell's does, so only cancelling can end them.
        wait_until(lambda: not any(client.processing().values()))
        del caught
    finally:
        signal.signal(signal.SIGINT, handler)
        (signals / "go on").touch()
    wait_until((signals / "ended").exists)
    assert not store.with_name("out.zarr").exists()


def test_ctrl_c_within_a_submission_cancels_that_task(client, store, monkeypatch):
    submit, futures = client.submit, []

    def interrupted(*arguments, **options):
        futures.append(submit(*arguments, **options))
        raise KeyboardInterrupt

    monkeypatch.setattr(client, "submit", interrupted)
    with pytest.raises(KeyboardInterrupt):
        chunkscan.scan(store, client=client)
    assert [future.cancelled() for future in futures] == [True]


def test_a_half_written_object_is_not_published(client, store, tmp_path):
    def leave_a_draft(run_part, arguments, brief, *part):
        record = run_part(arguments, brief, *part)
        staging, _ = brief
        folder = Path(staging, "plain/c/2")
        folder.mkdir(parents=True, exist_ok=True)
        (folder / ".chunkscan-tmp-killed").write_bytes(b"half")
        return record

    wrap_next_part(client, min(client.nthreads()), leave_a_draft)
    chunkscan.rechunk(store, tmp_path / "out.zarr", chunks=(7, 5), client=client)
    assert list(tmp_path.rglob(".chunkscan-tmp-*")) == []


def test_xarray_tasks_run_on_workers(client):
    variable = xr.DataArray(CELLS, dims=("y", "x")).chunk(y=20, x=24)
    with client.as_current():
        assert cx.get_empty_var_chunks(variable) == ((0, 1), (1, 1))


def test_scan_survives_a_killed_worker(client, store, tmp_path):
    options = {"stats": True, "list": "empty"}
    report = with_a_worker_killed(client, tmp_path / "signals", lambda: chunkscan.scan(store, client=client, **options))
    assert report.to_dict()["arrays"] == chunkscan.scan(store, **options).to_dict()["arrays"]


def test_prune_survives_a_killed_worker(client, store, tmp_path):
    alone = shutil.copytree(store, tmp_path / "alone.zarr")
    chunkscan.prune(alone)
    doomed = [store / name for name in files(store) - files(alone)]
    with_a_worker_killed(
        client,
        tmp_path / "signals",
        lambda: chunkscan.prune(store, client=client),
        lambda: not all(path.exists() for path in doomed),
    )
    assert_same_store(store, alone)


def test_rechunk_survives_a_killed_worker(client, store, tmp_path):
    options = {"chunks": (3, 3), "keep_empty": True}
    alone = chunkscan.rechunk(store, tmp_path / "alone.zarr", **options)
    spread = with_a_worker_killed(
        client,
        tmp_path / "signals",
        lambda: chunkscan.rechunk(store, tmp_path / "out.zarr", client=client, **options),
        lambda: any(tmp_path.glob("*/new/plain/c/*/3")),
    )
    assert spread.to_dict()["arrays"] == alone.to_dict()["arrays"]
    assert_same_store(tmp_path / "out.zarr", tmp_path / "alone.zarr")
    assert {path.name for path in tmp_path.iterdir()} == {"in.zarr", "alone.zarr", "out.zarr", "signals"}


def test_workers_never_write_to_their_own_copies_of_a_store(client, store):
    in_memory = [MemoryStore(), WrapperStore(MemoryStore()), FsspecStore.from_url("memory://workers")]
    for output in [*in_memory, ObjectStore(obstore.store.MemoryStore())]:
        with pytest.raises(ValueError, match="its own copy"):
            chunkscan.rechunk(store, output, client=client)
        with pytest.raises(ValueError, match="its own copy"):
            chunkscan.concat([store], output, dim="0", client=client)


def test_workers_write_through_copies_that_share_a_folder(client, store, tmp_path):
    output = ObjectStore(obstore.store.LocalStore(tmp_path / "out.zarr", mkdir=True))
    chunkscan.rechunk(store, output, chunks=(7, 5), client=client)
    assert chunkscan.diff(store, tmp_path / "out.zarr").same
