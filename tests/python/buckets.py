"""Buckets on a real S3 server behind a proxy, and the stores that tests put in them."""

import hashlib
import json
import os
import re
import shutil
import uuid
from contextlib import contextmanager
from dataclasses import replace

import numcodecs
import numpy as np
import pytest
import zarr

import servers
from servers import Server

LAYOUTS = {
    "zstd": {"chunks": (2, 128, 128)},
    "raw": {"chunks": (2, 128, 128), "compressors": None},
    "lz4-v2": {"chunks": (2, 128, 128), "zarr_format": 2, "compressors": numcodecs.Blosc("lz4")},
    "sharded": {"chunks": (2, 64, 64), "shards": (2, 256, 256)},
}
# In the unsharded v3 layouts, a chunk of nothing but NaN and one with data. Both are also keys of shards.
EMPTY_KEY, DATA_KEY = "v/c/0/0/0", "v/c/0/1/1"
LEASE = ".chunkscan-lock"


def field():
    """Noise in a sea of NaN. Its chunks are larger than one probe, and one has a single valid cell, near its end."""
    cells = np.full((4, 300, 520), np.nan, "f4")
    cells[:, 130:280, 100:400] = np.random.default_rng(0).normal(size=(4, 150, 300))
    cells[3, 127, 511] = 9
    return cells


def write_array(path, cells, name="v", **layout):
    """Stores the empty chunks too. With a name, `path` is a group."""
    options = {"fill_value": np.nan, "config": {"write_empty_chunks": True}} | layout
    if name:
        group = zarr.open_group(path, zarr_format=options.pop("zarr_format", 3))
        group.create_array(name, data=cells, **options)
    else:
        zarr.create_array(path, data=cells, **options)
    return path


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def set_times(folder, seconds):
    """The servers give a file's time as its `Last-Modified`."""
    for file in folder.rglob("*"):
        os.utime(file, (seconds, seconds))
    return folder


def findings(report):
    return {key: report[key] for key in ("arrays", "skipped", "errors")}


def assert_holds(path, cells):
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[...], cells, strict=True)


def reads(key):
    return lambda request: request.is_read and request.path.endswith("/" + key)


def is_lease(request):
    """How many of these a job makes depends on how long it takes."""
    return request.path.endswith("/" + LEASE) or ("delete" in request.query and LEASE.encode() in request.body)


def is_put(request):
    return request.method == "PUT" and not is_lease(request)


def is_delete(request):
    return (request.method == "DELETE" or "delete" in request.query) and not is_lease(request)


def is_recheck(request):
    return "start-after" in request.query


class Bucket:
    """A fresh bucket, whose objects are the files of `folder`, and the command pointed at it."""

    def __init__(self, cli, root, proxy, flags):
        self.name = f"bucket-{uuid.uuid4().hex[:8]}"
        self.folder = root / self.name
        self.folder.mkdir()
        self.cli, self.proxy, self.flags = cli, proxy, flags

    def url(self, prefix="in.zarr"):
        return f"s3://{self.name}/{prefix}"

    def add(self, local, prefix="in.zarr"):
        return shutil.copytree(local, self.folder / prefix)

    def run(self, *arguments, status=0, **variables):
        self.proxy.log.clear()
        environment = servers.client_environment(self.proxy.url, **variables)
        return self.cli(*arguments, "--endpoint", self.proxy.url, *self.flags, status=status, env=environment)

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)

    def requests(self, matches):
        return [request for request in self.proxy.log if matches(request) and not is_lease(request)]

    def list_with_etags(self, request, serve):
        """A fault that lists as S3 does. s3s-fs leaves ETags out."""

        def tag(found):
            digest = hashlib.md5((self.folder / found[1].decode()).read_bytes()).hexdigest()
            return found[0] + f"<ETag>&quot;{digest}&quot;</ETag>".encode()

        response = serve(request)
        return replace(response, body=re.sub(rb"<Key>(.*?)</Key>", tag, response.body))

    def changes(self):
        return self.requests(lambda request: request.method != "GET")


@pytest.fixture(scope="module")
def new_bucket(cli, tmp_path_factory):
    root = tmp_path_factory.mktemp("s3")
    with servers.s3_server(root) as private_port, servers.s3_server(root, public=True) as public_port:

        @contextmanager
        def create(public):
            with Server(servers.forward_to(public_port if public else private_port)) as proxy:
                yield Bucket(cli, root, proxy, ["--anonymous"] if public else [])

        yield create


@pytest.fixture
def bucket(new_bucket):
    with new_bucket(public=False) as bucket:
        yield bucket


@pytest.fixture
def remote(bucket, monkeypatch):
    """A bucket, and a process that knows of no other."""
    environment = servers.client_environment(bucket.proxy.url)
    for name in os.environ.keys() - environment.keys():
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    return bucket


@pytest.fixture
def public_bucket(new_bucket):
    with new_bucket(public=True) as bucket:
        yield bucket


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    """Local originals, which no test changes. "many" needs three pages of a listing and two batches of deletes."""
    root = tmp_path_factory.mktemp("originals")
    made = {name: write_array(root / f"{name}.zarr", field(), **layout) for name, layout in LAYOUTS.items()}
    made["many"] = write_array(root / "many.zarr", np.full((2, 2), np.nan, "f4"), chunks=(2, 2), compressors=None)
    zarr.open_array(made["many"] / "v").resize((42, 200))
    for row, column in np.ndindex(21, 100):
        chunk = made["many"] / f"v/c/{row}/{column}"
        chunk.parent.mkdir(exist_ok=True)
        chunk.write_bytes(np.full(4, row + column if column % 3 == 1 else np.nan, "<f4").tobytes())
    return made
