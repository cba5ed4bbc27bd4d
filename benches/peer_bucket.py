"""Loopback S3 servers that answer as late as distant ones, and Dask as a client."""

import bisect
import multiprocessing
import os
import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import zarr
from obstore.store import S3Store

import peer_jobs
from peer_timing import Answer

sys.path.append(str(Path(__file__).parents[1] / "tests/python"))
import servers  # type: ignore[import-not-found]

LATENCY_SECONDS = 0.02
# As many as chunkscan has requests in flight. With its default of one a core, Dask would mostly wait.
DASK_THREADS = 32
BUCKET, PREFIX = "ocean", "v"


def files_of(array: Path) -> list[Path]:
    return [file for file in array.rglob("*") if file.is_file()]


def connect(endpoint: str) -> S3Store:
    """Replaces the environment of the process, so that the client finds dummy credentials and no real ones."""
    environment = servers.client_environment(endpoint)
    os.environ.clear()
    os.environ.update(environment)
    return S3Store(BUCKET, endpoint=endpoint, client_options={"allow_http": True})


def upload(array: Path, endpoint: str) -> None:
    """For a file that was merely put in its folder, s3s-fs would compute an MD5 at each request."""
    store = connect(endpoint)
    for file in files_of(array):
        store.put(f"{PREFIX}/{file.relative_to(array).as_posix()}", file.read_bytes(), use_multipart=False)


def count_empty(endpoint: str) -> Answer:
    array = zarr.open_array(zarr.storage.ObjectStore(connect(endpoint), read_only=True), path=PREFIX, mode="r")
    return peer_jobs.count_empty_with_dask(array, DASK_THREADS)


def remembering(serve: servers.Serve) -> servers.Serve:
    """Repeats the answers of the untimed run. s3s-fs takes more CPU to send a store than Dask does to scan it."""
    answers: dict[tuple[str, str | None], servers.Response] = {}

    def remembered(request: servers.Request) -> servers.Response:
        question = request.target, request.headers.get("range")
        if question not in answers:
            answers[question] = serve(request)
        return answers[question]

    return remembered


def listing(objects: list[tuple[str, int]], query: dict[str, str]) -> servers.Response:
    """A page of ListObjectsV2, from sorted keys with their sizes. No key here needs escaping."""
    prefix, delimiter = query.get("prefix", ""), query.get("delimiter")
    after = bisect.bisect(objects, query.get("start-after", ""), key=lambda each: each[0])
    at = int(query.get("continuation-token") or max(after, bisect.bisect(objects, (prefix,))))
    end = bisect.bisect(objects, (prefix + "\x7f",))
    entries: list[str] = []
    while at < end and len(entries) < min(1000, int(query.get("max-keys", 1000))):
        key, size = objects[at]
        if delimiter and delimiter in key[len(prefix) :]:
            folder = key[: key.index(delimiter, len(prefix)) + 1]
            entries.append(f"<CommonPrefixes><Prefix>{folder}</Prefix></CommonPrefixes>")
            at = bisect.bisect(objects, (folder + "\x7f",))
        else:
            date = "<LastModified>2020-01-01T00:00:00Z</LastModified>"
            entries.append(f"<Contents><Key>{key}</Key><Size>{size}</Size>{date}</Contents>")
            at += 1
    entries.append(f"<IsTruncated>{'true' if at < end else 'false'}</IsTruncated>")
    if at < end:
        entries.append(f"<NextContinuationToken>{at}</NextContinuationToken>")
    return servers.Response(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())


@dataclass
class Endpoint:
    url: str

    @property
    def environment(self) -> dict[str, str]:
        return dict(servers.client_environment(self.url))


@dataclass
class Bucket:
    proxy: servers.Server
    client: ProcessPoolExecutor  # a process of its own, so that Dask and the proxy do not share a GIL
    stored_bytes: int
    url: str = f"s3://{BUCKET}/{PREFIX}"

    @property
    def environment(self) -> dict[str, str]:
        return Endpoint(self.proxy.url).environment

    def count_empty_with_dask(self) -> Answer:
        return self.client.submit(count_empty, self.proxy.url).result()

    def take_traffic(self) -> str:
        """What has passed the proxy since the last call."""
        log, self.proxy.log = self.proxy.log, []
        return f"{len(log)} requests, {sum(each.bytes_sent for each in log) / self.stored_bytes:.1%} of the bytes"


@contextmanager
def serving(array: Path, scratch: Path) -> Iterator[Bucket]:
    (scratch / BUCKET).mkdir()
    with (
        servers.s3_server(scratch) as port,
        servers.Server(remembering(servers.forward_to(port)), LATENCY_SECONDS) as proxy,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as client,
    ):
        client.submit(upload, array, f"http://{servers.LOOPBACK}:{port}").result()
        yield Bucket(proxy, client, sum(file.stat().st_size for file in files_of(array)))


@contextmanager
def serving_folder(folder: Path) -> Iterator[Endpoint]:
    """A folder as a bucket to read, with no upload, and with listings that stay cheap among thousands of arrays."""
    objects = sorted((file.relative_to(folder).as_posix(), file.stat().st_size) for file in files_of(folder))
    files = servers.static_files(folder)

    def serve(request: servers.Request) -> servers.Response:
        if request.is_listing:
            return listing(objects, request.query)
        return files(replace(request, target=request.target.removeprefix(f"/{BUCKET}")))

    with servers.Server(remembering(serve), LATENCY_SECONDS) as server:
        yield Endpoint(server.url)


@contextmanager
def serving_empty(scratch: Path, latency: float) -> Iterator[Endpoint]:
    """A bucket to write to."""
    (scratch / BUCKET).mkdir()
    with servers.s3_server(scratch) as port, servers.Server(servers.forward_to(port), latency) as proxy:
        yield Endpoint(proxy.url)
