"""Spreading one operation over the workers of a Dask cluster. The other half is src/engine/executor.rs."""

import functools
import uuid
from typing import TYPE_CHECKING, Any

from . import _native
from ._memory import MOST_THREADS, scanner

if TYPE_CHECKING:
    from distributed import Client


def run(call: dict[str, Any], client: "Client") -> _native.Report:
    if not hasattr(client, "nthreads"):
        raise TypeError(f"client= takes a distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("client= needs a client that is not asynchronous, since the call waits for the cluster")
    if call.get("backend", "auto") not in ("auto", "cpu", "gpu"):
        raise ValueError(f"{call['backend']!r} is no backend: expected auto, cpu or gpu")
    # A coordinator touches no cell, so it needs no device even where its workers do.
    own = call | {"scanner": scanner(threads=call["threads"])}
    return _native.run(own, functools.partial(_dispatch, client, call))


def _dispatch(client: Any, call: dict[str, Any], brief: tuple[str | None, str]) -> list[str]:
    from distributed import Future, as_completed

    # Every part lists the store, and rechunk parts share source chunks, so more parts than workers only add reads.
    # An adaptive cluster may have no worker until there is a task.
    homes = list(client.nthreads()) or [None]
    # Bound in advance, since Dask would look through bare arguments for the keys of other tasks.
    run_part = functools.partial(_run_part, _native.VERSION, call, brief, len(homes))
    name = f"chunkscan-{call['operation']}-{uuid.uuid4().hex}"
    pending: dict[Any, int] = {}
    records = [""] * len(homes)
    try:
        for index, home in enumerate(homes):
            # One part to a worker, as each uses all its threads. The others take over if it dies.
            placement = {"workers": [home], "allow_other_workers": True} if home else {}
            pending[client.submit(run_part, index, key=(name, index), pure=False, **placement)] = index
        for future in as_completed(list(pending), loop=client.loop):
            records[pending[future]] = future.result()
            # Otherwise a finished part would be run again if its worker died later.
            del pending[future]
            future.release()
    except BaseException:
        # By key, since Ctrl-C can come after a task has left and before its future is in hand.
        client.cancel([Future((name, index), client) for index in range(len(homes))])
        raise
    return records


def _run_part(version: str, call: dict[str, Any], brief: tuple[str | None, str], count: int, index: int) -> str:
    from distributed import get_worker

    # Two versions might share out the objects differently, and leave some to nobody.
    if version != _native.VERSION:
        raise RuntimeError(f"a worker has chunkscan {_native.VERSION}, but the client has {version}")
    threads = call["threads"] or min(get_worker().state.nthreads, MOST_THREADS)
    using = scanner(call.get("backend", "auto"), call.get("adapter"), threads)
    return _native.run_part(call | {"threads": threads, "scanner": using}, brief, index, count)
