"""Spreading one command over the workers of a Dask cluster. The other half is src/ops/share.rs."""

import functools
import uuid
from typing import TYPE_CHECKING, Any

from . import _native

if TYPE_CHECKING:
    from distributed import Client

_MOST_THREADS = 1024


def run(arguments: list[str], client: "Client | None") -> _native.Report:
    """Runs a command in this process, or coordinates it if there is a client."""
    if client is None:
        return _native.run(arguments)
    if not hasattr(client, "nthreads"):
        raise TypeError(f"client= takes a distributed.Client, not {type(client).__name__}")
    if client.asynchronous:
        raise ValueError("client= needs a client that is not asynchronous, since the call waits for the cluster")
    return _native.run(arguments, functools.partial(_dispatch, client, arguments))


def _dispatch(client: Any, arguments: list[str], staging: str | None) -> list[str]:
    from distributed import as_completed

    # Every part lists the store, and rechunk parts share source chunks, so more parts than workers only add reads.
    # An adaptive cluster may have no worker until there is a task.
    homes = list(client.nthreads()) or [None]
    # Bound in advance, since Dask would look through bare arguments for the keys of other tasks.
    run_part = functools.partial(_run_part, _native.VERSION, arguments, staging, len(homes))
    name = f"chunkscan-{arguments[0]}-{uuid.uuid4().hex}"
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
        client.cancel(list(pending))
        raise
    return records


def _run_part(version: str, arguments: list[str], staging: str | None, count: int, index: int) -> str:
    from distributed import get_worker

    # Two versions might share out the objects differently, and leave some to nobody.
    if version != _native.VERSION:
        raise RuntimeError(f"a worker has chunkscan {_native.VERSION}, but the client has {version}")
    command, *rest = arguments
    if not any(option.startswith("--threads=") for option in rest[: rest.index("--")]):
        rest.insert(0, f"--threads={min(get_worker().state.nthreads, _MOST_THREADS)}")
    return _native.run_part([command, *rest], staging, index, count)
