"""Nothing in a bucket is lost or leaked: faults, other writers, refused outputs and credentials."""

import json
import os
import shutil
from urllib.parse import quote

import numpy as np
import pytest
import zarr

import servers
from buckets import (
    DATA_KEY,
    EMPTY_KEY,
    assert_holds,
    contents,
    field,
    findings,
    is_delete,
    is_put,
    is_recheck,
    reads,
    set_times,
    write_array,
)
from servers import Response, Server, afterwards, answer, beforehand, cut_body, short_body

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


class TestFaults:
    @pytest.mark.parametrize("fault", ["403", "404", "500", "cut", "short", "stall"])
    def test_unreadable_chunk_is_an_error_and_is_not_pruned(self, bucket, stores, fault):
        """Even "not found" is an error for a key that the listing had."""
        remote = bucket.add(stores["zstd"])
        others = {"cut": cut_body, "short": short_body, "stall": bucket.proxy.stall}
        bucket.proxy.inject(others.get(fault) or answer(int(fault)), reads(EMPTY_KEY))
        impatient = {"AWS_TIMEOUT": "500ms", "AWS_READ_TIMEOUT": "500ms"} if fault == "stall" else {}
        (error,) = bucket.json("prune", bucket.url(), status=1, **impatient)["errors"]
        assert error["path"] == "v"
        assert "c/0/0/0" in str(error)
        assert (remote / EMPTY_KEY).exists()
        assert not (remote / "v/c/0/0/1").exists()
        assert_holds(remote / "v", field())

    @pytest.mark.parametrize("layout", ["zstd", "sharded"])
    def test_scan_reports_the_other_arrays(self, bucket, stores, layout):
        remote = bucket.add(stores[layout])
        shutil.copytree(remote / "v", remote / "w")
        bucket.proxy.inject(answer(403), reads(DATA_KEY))
        report = bucket.json("scan", bucket.url(), status=1)
        assert [[each["path"] for each in report[kind]] for kind in ("errors", "arrays")] == [["v"], ["w"]]

    @pytest.mark.parametrize("key", ["in.zarr/.zgroup", "v/.zarray", "v/.zattrs"])
    def test_forbidden_metadata_is_not_absent(self, bucket, stores, key):
        bucket.add(stores["lz4-v2"])
        bucket.proxy.inject(answer(403), reads(key))
        done = bucket.run("prune", bucket.url(), status=1)
        assert "403" in done.stdout + done.stderr
        assert not bucket.changes()

    @pytest.mark.parametrize(
        "fault", [answer(403), answer(404), cut_body, short_body], ids=["403", "404", "cut", "short"]
    )
    def test_failed_listing_is_not_an_empty_array(self, bucket, stores, tmp_path, fault):
        bucket.add(stores["zstd"])
        bucket.proxy.inject(fault, lambda request: request.is_listing and "delimiter" not in request.query)
        assert not bucket.json("scan", bucket.url(), status=1)["arrays"]
        bucket.run("rechunk", bucket.url(), tmp_path / "out.zarr", "--chunks", "4,100,100", status=1)
        assert not list(tmp_path.iterdir())

    def test_failed_later_page_is_not_the_end_of_a_listing(self, bucket, stores):
        bucket.add(stores["many"])
        bucket.proxy.inject(answer(403), lambda request: "continuation-token" in request.query)
        assert not bucket.json("scan", bucket.url(), status=1)["arrays"]

    def test_passing_failures_are_retried(self, cli, bucket, stores, tmp_path):
        remote, local = bucket.add(stores["sharded"]), shutil.copytree(stores["sharded"], tmp_path / "copy.zarr")
        kinds = [reads("v/zarr.json"), reads(DATA_KEY), is_delete, lambda r: r.is_listing, is_put]
        for kind, status in zip(kinds, [500, 502, 503, 429, 503], strict=True):
            bucket.proxy.inject(answer(status), kind, times=1)
        bucket.proxy.inject(cut_body, reads(EMPTY_KEY), times=1)
        report = bucket.json("prune", bucket.url())
        assert findings(report) == findings(cli.json("prune", local))
        assert contents(remote) == contents(local)
        assert len(bucket.requests(lambda request: request.status >= 429)) == 5
        assert report["work"]["requests"] == len(bucket.proxy.log)

    @pytest.mark.parametrize("refused", [is_delete, is_recheck])
    def test_refused_removal_is_not_counted(self, bucket, stores, refused):
        remote = bucket.add(stores["zstd"])
        bucket.proxy.inject(answer(403), refused)
        assert bucket.json("prune", bucket.url(), status=1)["arrays"][0]["removed"] == 0
        assert contents(remote) == contents(stores["zstd"])

    def test_key_refused_within_a_batch_is_an_error(self, bucket, stores):
        bucket.add(stores["zstd"])
        refusal = f"<Error><Key>in.zarr/{EMPTY_KEY}</Key><Code>AccessDenied</Code><Message>Locked</Message></Error>"
        bucket.proxy.inject(lambda *_: Response(200, f"<DeleteResult>{refusal}</DeleteResult>".encode()), is_delete)
        assert "AccessDenied" in str(bucket.json("prune", bucket.url(), status=1)["errors"])

    def test_refusal_of_a_key_that_was_not_in_the_batch_is_an_error(self, bucket, stores):
        bucket.add(stores["zstd"])
        refusal = "<Error><Key>other</Key><Code>AccessDenied</Code><Message>Locked</Message></Error>"
        bucket.proxy.inject(lambda *_: Response(200, f"<DeleteResult>{refusal}</DeleteResult>".encode()), is_delete)
        bucket.run("prune", bucket.url(), status=1)

    def test_refused_rewrite_keeps_the_shard(self, bucket, stores):
        remote = bucket.add(stores["sharded"])
        bucket.proxy.inject(answer(403), is_put)
        assert bucket.json("prune", bucket.url(), status=1)["arrays"][0]["rewritten_shards"] == 0
        assert_holds(remote / "v", field())

    def test_missing_store_and_bucket(self, bucket):
        assert "not a Zarr store" in bucket.run("scan", bucket.url("nothing.zarr"), status=1).stderr
        assert "no-such-bucket" in bucket.run("scan", "s3://no-such-bucket/a.zarr", status=1).stderr


class TestOtherWriters:
    def test_chunk_that_changes_is_left_alone(self, bucket, stores):
        """The new chunk has the size of the old."""
        remote = bucket.add(stores["raw"])
        data = (remote / DATA_KEY).read_bytes()
        self.before_removal(bucket, lambda: (remote / EMPTY_KEY).write_bytes(data))
        (array,) = bucket.json("prune", bucket.url())["arrays"]
        assert [(kept["reason"], kept["chunks"]) for kept in array["kept"]] == [("changed", 1)]
        assert array["removed"] > 0
        assert (remote / EMPTY_KEY).read_bytes() == data

    def test_etag_shows_a_change_that_size_and_time_hide(self, bucket, stores):
        remote = bucket.add(stores["raw"])
        chunk, data = remote / EMPTY_KEY, (remote / DATA_KEY).read_bytes()
        before = chunk.stat()

        def change_and_list(request, serve):
            if is_recheck(request):
                chunk.write_bytes(data)
                os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
            return bucket.list_with_etags(request, serve)

        bucket.proxy.inject(change_and_list, lambda request: request.is_listing)
        (array,) = bucket.json("prune", bucket.url())["arrays"]
        assert array["kept_empty"] == 1 < array["removed"]
        assert chunk.read_bytes() == data

    @pytest.mark.parametrize("moment", ["look", "put"])
    def test_shard_that_changes_is_not_rewritten(self, bucket, tmp_path, moment):
        layout = {"name": None, "chunks": (2,), "shards": (4,), "compressors": None}
        remote = write_array(bucket.folder / "in.zarr", np.array([1, 2, np.nan, np.nan], "f4"), **layout)
        newer = write_array(tmp_path / "newer.zarr", np.array([1, 2, 3, 4], "f4"), **layout)
        # This server lists no ETags, so a write within the same second could not be told.
        set_times(remote, 1_000_000)
        when = is_put if moment == "put" else lambda request: request.headers.get("range") == "bytes=0-0"
        change = beforehand(lambda: shutil.copyfile(newer / "c/0", remote / "c/0"))
        bucket.proxy.inject(change, lambda request: request.path.endswith("c/0") and when(request), times=1)
        assert bucket.json("prune", bucket.url())["arrays"][0]["kept"][0]["reason"] == "changed"
        assert contents(remote) == contents(newer)

    @pytest.mark.parametrize("layout", ["zstd", "sharded"])
    def test_changed_metadata_stops_a_prune(self, bucket, stores, layout):
        metadata = bucket.add(stores[layout]) / "v/zarr.json"
        changed = json.dumps(json.loads(metadata.read_text()) | {"fill_value": 0})
        bucket.proxy.inject(afterwards(lambda: metadata.write_text(changed)), reads("v/zarr.json"), times=1)
        assert "metadata changed" in str(bucket.json("prune", bucket.url(), status=1)["errors"])
        assert not bucket.changes()

    @pytest.mark.parametrize("command", ["scan", "rechunk"])
    def test_shard_replaced_after_its_index_was_read_is_an_error(self, bucket, tmp_path, command):
        """The new shard has the size of the old, and its chunks in other places."""
        old = np.random.default_rng(0).random((4, 256, 256), "f4")
        old[0] = np.nan
        layout = {"name": None, "chunks": (1, 256, 256), "shards": old.shape, "compressors": None, "config": {}}
        remote = write_array(bucket.folder / "in.zarr", old, **layout)
        newer = write_array(tmp_path / "newer.zarr", old[::-1], **layout)
        swap = afterwards(lambda: shutil.copyfile(newer / "c/0/0/0", remote / "c/0/0/0"))
        bucket.proxy.inject(swap, reads("c/0/0/0"), times=1)
        options = [tmp_path / "out.zarr", "--chunks", "4,64,64"] if command == "rechunk" else ["--stats"]
        done = bucket.run(command, bucket.url(), *options, status=1)
        assert "changed" in done.stdout + done.stderr

    @staticmethod
    def before_removal(bucket, write):
        bucket.proxy.inject(beforehand(write), is_recheck, times=1)


class TestOutputs:
    def test_prefix_must_be_empty(self, bucket, stores):
        (bucket.folder / "out.zarr/deep").mkdir(parents=True)
        (bucket.folder / "out.zarr/deep/notes.txt").write_text("mine")
        done = bucket.run("rechunk", stores["zstd"], bucket.url("out.zarr"), "--chunks", "auto", status=1)
        assert "not empty" in done.stderr
        assert not bucket.changes()
        bucket.run("rechunk", stores["zstd"], bucket.url("out"), "--chunks", "auto")

    def test_prefix_that_cannot_be_listed_is_not_taken_for_empty(self, bucket, stores):
        bucket.proxy.inject(answer(403), lambda request: request.is_listing)
        bucket.run("rechunk", stores["zstd"], bucket.url("out.zarr"), "--chunks", "auto", status=1)
        assert not bucket.changes()

    def test_overwrite_is_refused(self, bucket, stores):
        options = ["--chunks", "auto", "--overwrite"]
        assert "--overwrite" in bucket.run("rechunk", stores["zstd"], bucket.url(), *options, status=1).stderr
        assert not bucket.changes()

    @pytest.mark.parametrize("prefix", ["in.zarr", "in.zarr/new.zarr", "in%2Ezarr/new.zarr", ""])
    def test_output_that_overlaps_the_input_is_refused(self, bucket, stores, prefix):
        bucket.add(stores["zstd"])
        done = bucket.run("rechunk", bucket.url(), bucket.url(prefix), "--chunks", "auto", status=1)
        assert "inside the input" in done.stderr
        assert not bucket.changes()

    def test_export_needs_a_local_output(self, bucket, stores):
        assert "local" in bucket.run("export", stores["zstd"] / "v", bucket.url("out.b2nd"), status=1).stderr

    @pytest.mark.parametrize(("layout", "last"), [("zstd", {"zarr.json"}), ("lz4-v2", {".zgroup", ".zmetadata"})])
    def test_root_metadata_is_written_last(self, bucket, stores, tmp_path, layout, last):
        source = shutil.copytree(stores[layout], tmp_path / "in.zarr")
        zarr.consolidate_metadata(source)
        (source / "notes.txt").write_text("copied as it is")
        bucket.run("rechunk", source, bucket.url("out.zarr"), "--chunks", "4,100,100")
        keys = [request.path.partition("out.zarr/")[2] for request in bucket.changes()]
        assert set(keys[-len(last) :]) == last
        assert len(keys) == len(set(keys)) == len(contents(bucket.folder))

    def test_failed_rechunk_leaves_nothing_that_opens_as_a_store(self, bucket, stores):
        bucket.proxy.inject(answer(403), lambda request: request.path.endswith("out.zarr/v/c/0/2/2"))
        bucket.run("rechunk", stores["zstd"], bucket.url("out.zarr"), "--chunks", "4,100,100", status=1)
        assert not list(bucket.folder.rglob("zarr.json"))

    @pytest.mark.parametrize("refused", ["uploads", "partNumber=1", "partNumber=2"])
    def test_failed_upload_in_parts_is_aborted(self, bucket, tmp_path, refused):
        """A service bills for the parts of an upload until it is completed or aborted."""
        source = write_array(tmp_path / "in.zarr", np.ones((9, 512, 512), "f4"), chunks=(1, 512, 512), compressors=None)
        bucket.proxy.inject(answer(403), lambda request: refused in request.target)
        options = ["--chunks", "1,512,512", "--shards", "9,512,512"]
        assert "403" in bucket.run("rechunk", source, bucket.url("out.zarr"), *options, status=1).stderr
        assert not contents(bucket.folder)
        started = bucket.requests(lambda request: "uploads" in request.query and request.status == 200)
        assert len(bucket.requests(lambda request: request.method == "DELETE")) == len(started)


class TestCredentials:
    def test_anonymous_requests_are_unsigned(self, public_bucket, stores):
        public_bucket.add(stores["zstd"])
        public_bucket.run("scan", public_bucket.url())
        assert not public_bucket.requests(lambda request: "authorization" in request.headers)

    def test_wrong_key_is_not_taken_for_a_missing_store(self, bucket, stores):
        bucket.add(stores["zstd"])
        done = bucket.run("scan", bucket.url(), status=1, AWS_SECRET_ACCESS_KEY="wrong-secret")
        assert "403" in done.stderr
        assert "wrong-secret" not in done.stderr

    @pytest.mark.parametrize("variable", ["AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"])
    def test_endpoint_from_the_environment(self, cli, bucket, stores, variable):
        bucket.add(stores["zstd"])
        outranked = bucket.proxy.url.replace("http:", "https:")
        cli("scan", bucket.url(), env=servers.client_environment(outranked, **{variable: bucket.proxy.url}))

    def test_endpoint_option_outranks_the_environment(self, bucket, stores):
        bucket.add(stores["zstd"])
        with Server(lambda _: Response(403)) as other:
            bucket.run("scan", bucket.url(), AWS_ENDPOINT_URL=other.url, AWS_ENDPOINT_URL_S3=other.url)
        assert not other.log

    @pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
    @pytest.mark.parametrize(
        "refused",
        [reads("in.zarr/zarr.json"), reads(EMPTY_KEY), lambda r: r.is_listing, is_put, is_delete],
        ids=["metadata", "chunk", "listing", "put", "delete"],
    )
    def test_secrets_that_a_server_echoes_are_hidden(self, bucket, stores, refused, form):
        token = "dummy/session+token=="
        bucket.add(stores["sharded"])
        echo = f"<Error>refused {token} {quote(token, safe='')} {servers.SECRET_KEY}</Error>"
        bucket.proxy.inject(lambda *_: Response(403, echo.encode()), refused)
        done = bucket.run("prune", bucket.url(), *form, status=1, AWS_SESSION_TOKEN=token)
        assert bucket.proxy.log[0].headers["x-amz-security-token"] == token
        assert "refused" in done.stdout + done.stderr
        assert "dummy" not in done.stdout + done.stderr
