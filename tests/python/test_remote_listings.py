"""A listing counts only when it is whole, since what it leaves out would read as absent."""

import re
from dataclasses import replace

import numpy as np
import pytest

from buckets import assert_holds, contents, findings, is_recheck, write_array
from servers import Response, cut_body, edited, short_body
from sites import listing_mock

CELLS = np.array([1, np.nan, 2, 3, np.nan] * 3, "f4")


def lists_chunks(request):
    return request.is_listing and "delimiter" not in request.query


def is_later_page(request):
    return "continuation-token" in request.query


@pytest.fixture
def bucket(public_bucket):
    """An array of 15 chunks in a bucket that lists four keys to a page."""
    write_array(public_bucket.folder / "in.zarr", CELLS, chunks=(1,))
    serve = public_bucket.proxy.serve
    public_bucket.proxy.serve = lambda request: serve(
        replace(request, target=request.target + "&max-keys=4" * lists_chunks(request))
    )
    return public_bucket


def document(text):
    return lambda *_: Response(200, text.encode())


NOT_WHOLE = {
    "no token": edited(rb"<NextContinuationToken>.*</NextContinuationToken>", b""),
    "empty token": edited(rb"(?<=<NextContinuationToken>)[^<]*", b""),
    "unclosed": edited(rb"</ListBucketResult>", b""),
    "other root": edited(rb"ListBucketResult", b"ListAllMyBucketsResult"),
    "short": short_body,
    "cut": cut_body,
    "nothing": document(""),
    "refusal": document("<?xml version='1.0'?><Error><Code>AccessDenied</Code></Error>"),
    "login page": document("<!DOCTYPE html><html><head><title>Guest network</title></head></html>"),
}


@pytest.mark.parametrize("page", ["first", "later"])
@pytest.mark.parametrize("fault", NOT_WHOLE)
def test_a_page_that_is_not_whole_fails_the_array(bucket, tmp_path, fault, page):
    bucket.proxy.inject(NOT_WHOLE[fault], lists_chunks if page == "first" else is_later_page)
    if page == "first":
        report = bucket.json("scan", bucket.url(), status=1)
        assert (report["arrays"], [error["path"] for error in report["errors"]]) == ([], ["v"])
    else:
        bucket.run("rechunk", bucket.url(), tmp_path / "out.zarr", "--chunks", "5", status=1)
        assert not list(tmp_path.iterdir())


def test_a_token_that_never_advances_is_an_error_and_no_endless_loop(bucket):
    def first_page_again(request, serve):
        return serve(replace(request, target=re.sub(r"continuation-token=[^&]*&?", "", request.target)))

    bucket.proxy.inject(first_page_again, is_later_page)
    assert not bucket.json("scan", bucket.url(), status=1)["arrays"]


@pytest.mark.parametrize("fault", ["unclosed", "login page"])
def test_other_listings_are_held_to_the_same(bucket, stores, fault):
    before = contents(bucket.folder)
    bucket.proxy.inject(NOT_WHOLE[fault], is_recheck)
    (pruned,) = bucket.json("prune", bucket.url(), status=1)["arrays"]
    assert (pruned["removed"], pruned["kept"]) == (0, [])

    bucket.proxy.inject(NOT_WHOLE[fault], lambda request: "delimiter" in request.query)
    bucket.run("scan", bucket.url(), status=1)
    bucket.run("rechunk", stores["zstd"], bucket.url(), "--chunks", "auto", status=1)
    assert contents(bucket.folder) == before


PASSING = {name: NOT_WHOLE[name] for name in ["cut", "short"]} | {
    code: document(f"<Error><Code>{code}</Code></Error>") for code in ["InternalError", "SlowDown"]
}


@pytest.mark.parametrize("fault", PASSING)
def test_a_page_that_fails_once_is_asked_for_again(cli, bucket, fault):
    bucket.proxy.inject(PASSING[fault], is_later_page, times=1)
    report = bucket.json("scan", bucket.url(), "--stats")
    assert findings(report) == findings(cli.json("scan", bucket.folder / "in.zarr", "--stats"))
    assert len(bucket.requests(is_later_page)) == 3 + 1


def test_keys_that_two_pages_share_count_once(cli, bucket, tmp_path):
    earlier = []

    def repeat_earlier_keys(request, serve):
        response = serve(request)
        repeated = b"".join(earlier[-3:]) if is_later_page(request) else b""
        earlier.extend(re.findall(rb"<Contents>.*?</Contents>", response.body))
        return replace(response, body=response.body.replace(b"<Contents>", repeated + b"<Contents>", 1))

    bucket.proxy.inject(repeat_earlier_keys, lists_chunks)
    expected = findings(cli.json("scan", bucket.folder / "in.zarr", "--stats"))
    assert findings(bucket.json("scan", bucket.url(), "--stats")) == expected
    bucket.run("rechunk", bucket.url(), tmp_path / "out.zarr", "--chunks", "4")
    assert_holds(tmp_path / "out.zarr/v", CELLS)
    assert bucket.json("prune", bucket.url())["arrays"][0]["removed"] == 6


@pytest.mark.parametrize("key", ["v/c/", "v/c/0/", "v/c//0", "v//c/1", "/v/c/1", "names/c/", "names/c/0/"])
def test_folder_markers_and_keys_with_an_empty_name_are_left_out(cli, bucket, tmp_path, key):
    """s3s-fs cannot hold such keys. An array of text is copied key by key."""
    store = write_array(bucket.folder / "in.zarr", np.array(["a", "b"], "T"), "names", chunks=(1,), fill_value="")
    expected = findings(cli.json("scan", store))
    entry = (
        f"<Contents><Key>in.zarr/{key}</Key><Size>0</Size><LastModified>2021-02-03T04:05:06Z</LastModified></Contents>"
    )
    bucket.proxy.inject(
        edited(rb"(?=</ListBucketResult>)", entry.encode()),
        lambda request: request.is_listing and f"in.zarr/{key}".startswith(request.query["prefix"]),
    )
    assert findings(bucket.json("scan", bucket.url())) == expected
    bucket.run("rechunk", bucket.url(), tmp_path / "out.zarr", "--chunks", "1", "--keep-empty")
    assert contents(tmp_path / "out.zarr").keys() == contents(store).keys()
    assert_holds(tmp_path / "out.zarr/v", CELLS)
    assert bucket.json("prune", bucket.url())["arrays"][0]["removed"] == 6


@pytest.mark.parametrize("scheme", ["gs", "az"])
@pytest.mark.parametrize("fault", [NOT_WHOLE["login page"], edited(rb"</\w+>$", b"")], ids=["login page", "unclosed"])
def test_the_listings_of_other_clouds_must_be_whole_too(site, tmp_path, scheme, fault):
    write_array(site.folder / "archive/in.zarr", CELLS, name=None, chunks=(1,))
    site.server.serve = listing_mock(site.folder)
    request = ["scan", f"{scheme}://archive/in.zarr", "--anonymous", "--endpoint", site.server.url]
    variables = {"AZURE_STORAGE_ACCOUNT_NAME": "dummy", "HOME": str(tmp_path)}
    assert site.json(*request, **variables)["arrays"][0]["stored"] == 15
    site.server.inject(fault, lambda request: "prefix" in request.query)
    assert not site.json(*request, status=1, **variables)["arrays"]
