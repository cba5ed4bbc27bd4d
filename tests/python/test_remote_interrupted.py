"""Ctrl-C does not wait for a server. Every wait here would outlast the time limit of its test."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest

import servers
from buckets import contents, is_delete, reads, write_array
from processes import set_signals
from servers import Response
from stores import request

PATIENT = {"AWS_READ_TIMEOUT": "1h", "CHUNKSCAN_RETRY_SECONDS": "3600"}


@pytest.fixture
def store(bucket):
    return write_array(bucket.folder / "in.zarr", np.array([1, np.nan, 2], "f4"), name=None, chunks=(1,))


def press_ctrl_c(bucket, command, is_time):
    environment = servers.client_environment(bucket.proxy.url, **PATIENT)
    with subprocess.Popen(list(map(str, command)), env=environment, preexec_fn=set_signals) as process:
        try:
            assert is_time.wait(60)
            process.send_signal(signal.SIGINT)
            return process.wait(60)
        finally:
            process.kill()


STEPS = {"metadata": reads("zarr.json"), "listing": lambda request: request.is_listing, "chunk": reads("c/2")}


@pytest.mark.parametrize("command", ["rechunk", "consolidate", "export", "prune"])
@pytest.mark.parametrize("step", STEPS)
def test_a_stalled_read(cli, bucket, store, tmp_path, command, step):
    bucket.proxy.inject(bucket.proxy.stall, STEPS[step])
    line = [cli.path, *request(command, bucket.url(), tmp_path), "--endpoint", bucket.proxy.url]
    assert press_ctrl_c(bucket, line, bucket.proxy.has_stalled) == 130
    assert not list(tmp_path.iterdir())


def test_a_stalled_delete(cli, bucket, store):
    bucket.proxy.inject(bucket.proxy.stall, is_delete)
    line = [cli.path, "prune", bucket.url(), "--endpoint", bucket.proxy.url]
    assert press_ctrl_c(bucket, line, bucket.proxy.has_stalled) == 130


@pytest.mark.parametrize("abort", ["answered", "stalled"])
def test_a_stalled_part_is_aborted_if_the_server_lets_it(cli, bucket, tmp_path, abort):
    source = write_array(tmp_path / "in.zarr", np.ones(9 << 18, "f4"), name=None, chunks=(9 << 18,), compressors=None)
    stalled = ["PUT", "DELETE"] if abort == "stalled" else ["PUT"]
    bucket.proxy.inject(bucket.proxy.stall, lambda request: request.method in stalled)
    line = [cli.path, "rechunk", source, bucket.url("out.zarr"), "--endpoint", bucket.proxy.url]
    assert press_ctrl_c(bucket, line, bucket.proxy.has_stalled) == 130
    assert bucket.requests(is_delete)
    assert not contents(bucket.folder)


def test_the_pause_before_a_retry(cli, bucket, store, tmp_path):
    was_refused = threading.Event()
    bucket.proxy.inject(lambda *_: was_refused.set() or Response(503, headers={"retry-after": "600"}), reads("c/2"))
    line = [cli.path, "rechunk", bucket.url(), tmp_path / "out.zarr", "--endpoint", bucket.proxy.url]
    assert press_ctrl_c(bucket, line, was_refused) == 130
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("call", ["scan(url, endpoint=endpoint)", "rechunk(url, output, endpoint=endpoint)"])
def test_python_raises_keyboard_interrupt(bucket, store, tmp_path, call):
    code = f"""if True:
        import sys, chunkscan
        url, output, endpoint = sys.argv[1:]
        try:
            chunkscan.{call}
        except KeyboardInterrupt:
            sys.exit(42)
    """
    bucket.proxy.inject(bucket.proxy.stall, reads("c/2"))
    line = [sys.executable, "-c", code, bucket.url(), tmp_path / "out.zarr", bucket.proxy.url]
    assert press_ctrl_c(bucket, line, bucket.proxy.has_stalled) == 42
    assert not list(tmp_path.iterdir())
