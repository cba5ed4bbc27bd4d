"""Passing faults of a server are outlasted, lasting ones end the job, and a slow link is no fault."""

import re
import socket
import time
from dataclasses import replace

import numpy as np
import pytest

import servers
from buckets import assert_holds, contents, findings, is_delete, reads, write_array
from servers import Response, answer, cut_body, hang_up, short_body

CELLS = np.array([1, 2, np.nan, np.nan, 3, np.nan, np.nan, np.nan, np.nan, np.nan], "f4")
AS_INSTALLED = {"CHUNKSCAN_RETRY_SECONDS": None}


@pytest.fixture
def store(bucket):
    return write_array(bucket.folder / "in.zarr", CELLS, chunks=(2,))


def without_etag(fault):
    def faulty(request, serve):
        response = fault(request, serve)
        return replace(response, headers={name: value for name, value in response.headers.items() if name != "etag"})

    return faulty


PASSING = {str(status): answer(status) for status in [408, 429, 500, 502, 503, 504]} | {
    "hang up": hang_up,
    "cut": cut_body,
    "cut without ETag": without_etag(cut_body),
    "cut without length": lambda request, serve: replace(cut_body(request, serve), has_length=False),
    "short": short_body,
}


@pytest.mark.parametrize("fault", PASSING)
def test_metadata_and_chunks_are_asked_for_again(cli, bucket, store, fault):
    for key in ["v/zarr.json", "v/c/0"]:
        bucket.proxy.inject(PASSING[fault], reads(key), times=1)
    report = bucket.json("scan", bucket.url(), "--stats")
    assert findings(report) == findings(cli.json("scan", store, "--stats"))
    assert len(bucket.requests(reads("v/c/0"))) == 2
    assert report["work"]["requests"] == len(bucket.proxy.log)


def test_silence_is_a_passing_fault(bucket, store):
    bucket.proxy.inject(bucket.proxy.stall, reads("v/c/0"), times=1)
    assert (
        bucket.json("scan", bucket.url(), "--stats", AWS_READ_TIMEOUT="1s", **AS_INSTALLED)["arrays"][0]["valid"] == 3
    )


INTERNAL_ERROR = Response(200, b"<Error><Code>InternalError</Code><Message>Try again</Message></Error>")


@pytest.mark.parametrize("fault", [answer(503), hang_up, lambda *_: INTERNAL_ERROR], ids=["503", "hang up", "200"])
def test_each_step_of_an_upload_in_parts_and_a_delete_is_tried_again(bucket, store, tmp_path, fault):
    cells = np.arange(9 << 18, dtype="f4")
    source = write_array(tmp_path / "large.zarr", cells, name=None, chunks=cells.shape, compressors=None)
    for step in ["uploads", "uploadId", "delete"]:
        bucket.proxy.inject(
            fault, lambda request, step=step: request.method == "POST" and step in request.query, times=1
        )
    bucket.run("rechunk", source, bucket.url("out.zarr"))
    assert len(bucket.requests(lambda request: request.method == "POST")) == 4
    assert_holds(bucket.folder / "out.zarr", cells)
    assert bucket.json("prune", bucket.url())["arrays"][0]["removed"] == 3


def test_many_failures_in_a_row_are_outlasted(bucket, store):
    bucket.proxy.inject(lambda *_: Response(503, headers={"retry-after": "0"}), reads("v/c/0"), times=6)
    assert bucket.json("scan", bucket.url(), "--stats", **AS_INSTALLED)["arrays"][0]["valid"] == 3


def test_retry_after_is_honoured(bucket, store):
    """The server refuses whatever comes too early, so only a client that waits is refused just once."""
    opens_at = []

    def throttle(request, serve):
        opens_at.append(time.monotonic() + 1)
        return serve(request) if time.monotonic() >= opens_at[0] else Response(429, headers={"retry-after": "1"})

    bucket.proxy.inject(throttle, reads("v/c/0"))
    bucket.run("scan", bucket.url(), CHUNKSCAN_RETRY_SECONDS="3600")
    assert [request.status // 100 for request in bucket.requests(reads("v/c/0"))] == [4, 2]


def test_a_lasting_fault_is_tried_again_with_a_backoff_and_then_given_up(bucket, store):
    """Both bounds hold however slow the machine is."""
    bucket.proxy.inject(answer(503), reads("v/c/0"))
    assert "503" in bucket.run("scan", bucket.url(), status=1, CHUNKSCAN_RETRY_SECONDS="2").stderr
    assert 2 <= len(bucket.requests(reads("v/c/0"))) <= 15


@pytest.mark.parametrize("status", [400, 401, 403, 404])
def test_a_refusal_is_not_asked_for_again(bucket, store, status):
    bucket.proxy.inject(answer(status), reads("v/c/0"))
    bucket.run("scan", bucket.url(), status=1, **AS_INSTALLED)
    assert len(bucket.requests(reads("v/c/0"))) == 1


def test_a_server_that_was_never_there_is_not_waited_for(cli):
    with socket.socket() as deaf:
        deaf.bind((servers.LOOPBACK, 0))
        endpoint = "http://{}:{}".format(*deaf.getsockname())
        environment = servers.client_environment(endpoint, CHUNKSCAN_RETRY_SECONDS="3600")
        done = cli("scan", "s3://bucket/a.zarr", "--endpoint", endpoint, status=1, env=environment, timeout=120)
    assert "refused" in done.stderr


@pytest.mark.parametrize("route", ["upload", "download"])
def test_a_steady_transfer_may_take_longer_than_the_timeout(bucket, tmp_path, route):
    cells = np.arange(1 << 20, dtype="f4")
    places = [tmp_path / "a.zarr", bucket.url("a.zarr")]
    folders = [tmp_path / "a.zarr", bucket.folder / "a.zarr"]
    source, target = (0, 1) if route == "upload" else (1, 0)
    write_array(folders[source], cells, name=None, chunks=cells.shape, compressors=None)
    # 64 pieces make 1.6 s.
    bucket.proxy.pause = 0.025
    bucket.run("rechunk", places[source], places[target], "--chunks=-1", AWS_READ_TIMEOUT="1s")
    assert len(bucket.requests(lambda request: request.path.endswith("/c/0"))) == 1
    assert_holds(folders[target], cells)


def in_region(request):
    return re.search(r"Credential=[^/]*/\d+/([^/]*)/", request.headers["authorization"])[1]


def moved_to(region):
    return lambda *_: Response(301, b"<Error><Code>PermanentRedirect</Code></Error>", {"x-amz-bucket-region": region})


def test_a_bucket_is_followed_to_its_region_once(bucket, store, tmp_path):
    bucket.proxy.inject(moved_to("eu-north-1"), lambda request: in_region(request) != "eu-north-1")
    assert bucket.json("prune", bucket.url())["arrays"][0]["removed"] == 3
    assert [request.status for request in bucket.proxy.log].count(301) == 1
    bucket.run("rechunk", store, bucket.url("out.zarr"), AWS_REGION="sa-east-1")
    assert_holds(bucket.folder / "out.zarr/v", CELLS)


def test_regions_that_point_at_each_other_are_an_error(bucket, store):
    bucket.proxy.inject(moved_to("eu-north-1"), lambda request: in_region(request) != "eu-north-1")
    bucket.proxy.inject(moved_to("us-east-1"), lambda request: True)
    bucket.run("scan", bucket.url(), status=1)
    assert len(bucket.proxy.log) < 20


@pytest.mark.parametrize("locked", [["v/c/1"], ["v/c/3"], ["v/c/1", "v/c/4"]], ids="+".join)
def test_a_partly_refused_delete_is_counted_by_key(bucket, store, locked):
    before = contents(store)

    def refuse_locked(request, serve):
        response = serve(request)
        for key in locked:
            (store / key).write_bytes(before[key])
            named = f"<Key>in.zarr/{key}</Key>"
            refusal = f"<Error>{named}<Code>AccessDenied</Code><Message>Legal hold</Message></Error>"
            response.body = response.body.replace(f"<Deleted>{named}</Deleted>".encode(), refusal.encode())
        return response

    bucket.proxy.inject(refuse_locked, is_delete)
    report = bucket.json("prune", bucket.url(), status=1)
    gone = before.keys() - contents(store).keys()
    (pruned,), (error,) = report["arrays"], report["errors"]
    assert pruned["removed"] == pruned["removed_objects"] == len(gone) == 3 - len(locked)
    assert pruned["removed_bytes"] == sum(len(before[key]) for key in gone)
    assert "AccessDenied" in error["reason"]
    assert locked[0].removeprefix("v/") in str(error)


def test_fragments_share_their_connections(bucket, store):
    fragments = [bucket.url(f"in.zarr/v@{10 * number}") for number in range(40)]
    bucket.run("consolidate", *fragments, "--output", bucket.url("out.zarr"), "--concurrency", "2")
    assert_holds(bucket.folder / "out.zarr", np.tile(CELLS, 40))
    assert bucket.proxy.connections < 20
