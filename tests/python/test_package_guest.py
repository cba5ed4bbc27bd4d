"""The package neither hangs nor ends the program that hosts it. Each case has a process of its own, in case it does."""

import os
import resource

import numpy as np
import pytest
import zarr

from processes import python
from stores import write


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_gets_threads_of_its_own():
    code = """
        import os, signal, chunkscan, numpy as np
        def count():
            return chunkscan.scan(np.full(7, np.nan), chunks=1, backend="cpu").arrays[0].empty
        count()
        if os.fork() == 0:
            signal.alarm(60)
            os._exit(count())
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    assert python(code) == "7"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
def test_a_forked_child_draws_maps_after_its_parent(tmp_path):
    code = """
        import os, signal, sys, chunkscan
        os.chdir(sys.argv[1])
        def draw(name):
            report = chunkscan.scan("a.zarr", map=name, backend="cpu")
            assert report.map_png() == open(name, "rb").read()
        draw("parent.png")
        if os.fork() == 0:
            signal.alarm(60)
            draw("child.png")
            draw("child.png")
            os._exit(0)
        print(os.waitstatus_to_exitcode(os.wait()[1]))
    """
    write(tmp_path / "a.zarr", np.eye(4), (1, 1), 0)
    assert python(code, tmp_path) == "0"
    assert (tmp_path / "child.png").read_bytes() == (tmp_path / "parent.png").read_bytes()


def limit_memory():
    """So that a missing check fails the test, and not the machine."""
    resource.setrlimit(resource.RLIMIT_DATA, (4 << 30, 4 << 30))


@pytest.mark.parametrize(
    "call",
    [
        "scan(np.broadcast_to(np.float32(1), (2**20, 2**20)), chunks=(1, -1))",
        "scan(np.broadcast_to(np.float32(1), (2**20, 2**20)), chunks=-1)",
        "scan(np.broadcast_to(np.uint8(1), (2**28 + 1,)), chunks=1)",
        "scan(np.broadcast_to(np.uint8(1), (2**19, 2**19)), chunks=1)",
        "scan(store, list='empty')",
        "scan(store, list='data', empty='nan')",
    ],
)
def test_what_cannot_fit_in_memory_is_a_value_error(tmp_path, call):
    zarr.create_array(tmp_path, shape=(10**6, 10**6), chunks=(1, 1), dtype="i2")[3, 4] = 1
    code = f"""
        import sys, numpy as np
        from chunkscan import scan
        store = sys.argv[1]
        try:
            {call}
        except ValueError as error:
            print(error)
        print(scan(store, list="data").arrays[0].listed)
    """
    error, listed = python(code, tmp_path, preexec_fn=limit_memory).splitlines()
    assert ("limit" in error, listed) == (True, "((3, 4),)")
