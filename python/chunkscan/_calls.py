"""The keywords that operations share, and running one."""

import inspect
import operator
import warnings
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypedDict, TypeVar, get_args

import numpy as np

from . import _cluster, _native
from ._arguments import Backend, Interval, array_names, interval_text
from ._memory import checked_threads, scanner

if TYPE_CHECKING:
    from distributed import Client

OnErrors: TypeAlias = Literal["raise", "report"]

_Function = TypeVar("_Function", bound=Callable[..., object])

_DEFAULTS = {"backend": "auto", "shard_fit": "inside"}
_MOST_REQUESTS = 1024
# From fsspec's names to those of the native clients. Other names go to them as they are.
_STORAGE_NAMES = {"key": "access_key_id", "secret": "secret_access_key", "region_name": "region"}


class Remote(TypedDict, total=False):
    """How to reach a bucket. `storage_options` takes fsspec's usual names, and those of Rust's `object_store`."""

    anonymous: bool
    endpoint: str | None
    concurrency: int | None
    storage_options: Mapping[str, Any] | None


class Shared(Remote, total=False):
    """Also where the work is done."""

    backend: Backend
    adapter: int | str | None
    threads: int | None


class Joining(Shared, total=False):
    """Also how a pattern or a list becomes one dataset. See `concat`."""

    dim: str | int | None
    overlap: Literal["first", "last"] | None
    step: Interval | None
    unpack: Literal["float32", "float64"] | None
    from_name: str | None
    take_first: str | Iterable[str] | None
    drop: str | Iterable[str] | None
    missing: Mapping[str, float] | str | Iterable[str] | None


JOIN_NAMES = sorted(Joining.__optional_keys__ - Shared.__optional_keys__)
_WITHOUT_JOINS = ("prune", "export", "consolidate")


def spelled_out(operation: _Function) -> _Function:
    """Lists the keywords of its `**shared` in its signature, where `help` and a notebook look for them."""
    signature = inspect.signature(operation)
    *own, rest = signature.parameters.values()
    for name, kind in get_args(rest.annotation)[0].__annotations__.items():
        default = _DEFAULTS.get(name, False if kind is bool else None)
        own.append(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind))
    vars(operation)["__signature__"] = signature.replace(parameters=own)
    return operation


def call(operation: str, shared: Mapping[str, Any], **options: object) -> dict[str, Any]:
    """Everything that the native side needs but a scanner, so that it can be sent to a worker."""
    if operation not in _WITHOUT_JOINS:
        options |= _join_options(shared)
        shared = {name: value for name, value in shared.items() if name not in JOIN_NAMES}
    for name in shared.keys() - Shared.__optional_keys__:
        raise TypeError(f"{operation}() got an unexpected keyword argument {name!r}")
    concurrency = shared.get("concurrency")
    if concurrency is not None and not 1 <= operator.index(concurrency) <= _MOST_REQUESTS:
        raise ValueError(f"concurrency={concurrency} is not in 1..={_MOST_REQUESTS}")
    threads = checked_threads(shared.get("threads"))
    return {"operation": operation, **shared, **_storage(shared), "threads": threads, **options}


def _join_options(given: Mapping[str, Any]) -> dict[str, object]:
    dim, unpack = given.get("dim"), given.get("unpack")
    return {
        "dim": None if dim is None else str(dim),
        "overlap": given.get("overlap"),
        "step": interval_text(given.get("step")),
        "unpack": unpack if unpack is None or isinstance(unpack, str) else np.dtype(unpack).name,
        "from_name": given.get("from_name"),
        "take_first": array_names(given.get("take_first")),
        "drop": array_names(given.get("drop")),
        "missing": _markers(given.get("missing")),
    }


def _markers(given: Mapping[str, float] | str | Iterable[str] | None) -> object:
    if isinstance(given, Mapping):
        return [f"{array}={value}" for array, value in given.items()]
    return array_names(given)


def _storage(shared: Mapping[str, Any]) -> dict[str, Any]:
    given = dict(shared.get("storage_options") or {})
    given.update(given.pop("client_kwargs", None) or {})
    is_anonymous = given.pop("anon", False) or (given.get("token") == "anon" and given.pop("token"))
    endpoint, profile = given.pop("endpoint_url", None), given.pop("profile", None)
    for name in ("asynchronous", "skip_instance_cache", "use_listings_cache"):
        given.pop(name, None)
    settings = [(_STORAGE_NAMES.get(name, name), value) for name, value in given.items() if value is not None]
    for name, value in settings:
        if not isinstance(value, str | int):
            raise ValueError(f"storage_options cannot take over {name!r}: pass a zarr.storage.FsspecStore instead")
    return {
        "anonymous": bool(shared.get("anonymous") or is_anonymous),
        "endpoint": endpoint if shared.get("endpoint") is None else shared["endpoint"],
        "profile": profile,
        "storage_options": [
            (name, str(value).lower() if isinstance(value, bool) else str(value)) for name, value in settings
        ],
    }


def with_scanner(call: dict[str, Any]) -> dict[str, Any]:
    return call | {"scanner": scanner(call.get("backend", "auto"), call.get("adapter"), call["threads"])}


def check_errors(errors: str) -> None:
    if errors not in ("raise", "report"):
        raise ValueError(f"errors= is 'raise' or 'report', not {errors!r}")


def run(call: dict[str, Any], client: "Client | None" = None, errors: OnErrors = "raise") -> _native.Report:
    """Runs an operation in this process, or coordinates it if there is a client."""
    check_errors(errors)
    native = _native.run(with_scanner(call)) if client is None else _cluster.run(call, client)
    if isinstance(call.get("output"), tuple):
        store, _ = call["output"]
        warn(sorted(store.warnings), depth=4)
    return checked(native, errors, depth=4)


def checked(native: _native.Report, errors: OnErrors = "raise", depth: int = 3) -> _native.Report:
    """`depth` is the number of frames up to the caller's line."""
    warn(native.warnings(), depth + 1)
    if errors == "raise" and (failures := native.exceptions()):
        failures[0].add_note(f"Arrays that failed: {len(failures)}. errors='report' returns the results of the rest.")
        raise failures[0]
    return native


def warn(texts: Iterable[str], depth: int = 3) -> None:
    """`depth` is the number of frames up to the caller's line, this one included."""
    for text in texts:
        warnings.warn(text, stacklevel=depth)
