"""Stores in buckets, on a real S3 server behind a proxy. The reference is the same command on a local copy."""

import hashlib
import json
import os
import re
import shutil
import uuid
from contextlib import contextmanager
from dataclasses import replace
from urllib.parse import quote

import blosc2
import numcodecs
import numpy as np
import pytest
import zarr

import servers
from servers import Response, Server, afterwards, answer, cut_body, ignore_range, short_body

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")

LAYOUTS = {
    "zstd": {"chunks": (2, 128, 128)},
    "raw": {"chunks": (2, 128, 128), "compressors": None},
    "lz4-v2": {"chunks": (2, 128, 128), "zarr_format": 2, "compressors": numcodecs.Blosc("lz4")},
    "sharded": {"chunks": (2, 64, 64), "shards": (2, 256, 256)},
}
# In the unsharded v3 layouts, a chunk of nothing but NaN and one with data. Both are also keys of shards.
EMPTY_KEY, DATA_KEY = "v/c/0/0/0", "v/c/0/1/1"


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


def findings(report):
    return {key: report[key] for key in ("arrays", "skipped", "errors")}


def assert_holds(path, cells):
    np.testing.assert_array_equal(zarr.open_array(path, mode="r")[...], cells, strict=True)


def reads(key):
    return lambda request: request.is_read and request.path.endswith("/" + key)


def is_delete(request):
    return request.method == "DELETE" or "delete" in request.query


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
        return [request for request in self.proxy.log if matches(request)]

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


class TestSameAsLocal:
    @pytest.mark.parametrize("depth", [[], ["--domain"], ["--stats"]], ids=["plain", "domain", "stats"])
    @pytest.mark.parametrize("layout", LAYOUTS)
    def test_scan(self, cli, bucket, stores, layout, depth):
        bucket.add(stores[layout])
        report = bucket.json("scan", bucket.url(), "--list", "empty", *depth)
        assert findings(report) == findings(cli.json("scan", stores[layout], "--list", "empty", *depth))
        assert 0 < report["arrays"][0]["empty"] < report["arrays"][0]["stored"]
        assert {request.method for request in bucket.proxy.log} == {"GET"}
        assert report["work"]["requests"] == len(bucket.proxy.log)
        object_reads = bucket.requests(lambda request: request.is_read and request.status < 300)
        assert report["work"]["bytes_read"] == sum(request.bytes_sent for request in object_reads)

    def test_scan_follows_a_listing_over_its_pages(self, cli, bucket, stores):
        bucket.add(stores["many"])
        report = bucket.json("scan", bucket.url(), "--stats")
        assert findings(report) == findings(cli.json("scan", stores["many"], "--stats"))
        assert report["arrays"][0]["stored"] == 2100
        assert len(bucket.requests(lambda request: "continuation-token" in request.query)) == 2
        assert report["work"]["requests"] == len(bucket.proxy.log) < 2100 + 15

    @pytest.mark.parametrize("layout", [*LAYOUTS, "many"])
    def test_prune(self, cli, bucket, stores, layout, tmp_path):
        remote, local = bucket.add(stores[layout]), shutil.copytree(stores[layout], tmp_path / "copy.zarr")
        report = bucket.json("prune", bucket.url())
        assert findings(report) == findings(cli.json("prune", local))
        assert contents(remote) == contents(local) != contents(stores[layout])
        assert len(bucket.requests(is_delete)) == -(-report["arrays"][0]["removed_objects"] // 1000)
        assert not bucket.requests(lambda request: request.method == "HEAD")
        assert report["work"]["requests"] == len(bucket.proxy.log)

    def test_dry_run_only_reads(self, cli, bucket, stores):
        bucket.add(stores["sharded"])
        report = bucket.json("prune", bucket.url(), "--dry-run")
        assert findings(report) == findings(cli.json("prune", stores["sharded"], "--dry-run"))
        assert not bucket.changes()

    @pytest.mark.parametrize("route", ["download", "upload", "within"])
    @pytest.mark.parametrize(("layout", "shards"), [("lz4-v2", []), ("sharded", ["--shards", "4,200,200"])])
    def test_rechunk(self, cli, bucket, stores, tmp_path, layout, shards, route):
        bucket.add(stores[layout])
        options = ["--chunks", "4,100,100", *shards]
        expected = cli.json("rechunk", stores[layout], tmp_path / "expected.zarr", *options)
        source = stores[layout] if route == "upload" else bucket.url()
        written = (tmp_path if route == "download" else bucket.folder) / "out.zarr"
        report = bucket.json("rechunk", source, written if route == "download" else bucket.url("out.zarr"), *options)
        assert report["arrays"] == expected["arrays"]
        assert contents(written).keys() == contents(tmp_path / "expected.zarr").keys()
        assert_holds(written / "v", field())
        assert not bucket.requests(lambda request: request.method == "HEAD")
        assert report["work"]["requests"] == len(bucket.proxy.log)

    def test_rechunk_through_temporary_files(self, bucket, tmp_path):
        cells = np.random.default_rng(0).random((64, 256, 256), "f4")
        write_array(bucket.folder / "in.zarr", cells, chunks=(1, 256, 256), compressors=None)
        options = ["--chunks", "64,32,32", "--max-mem", "4MiB"]
        report = bucket.json("rechunk", bucket.url(), bucket.url("out.zarr"), *options, TMPDIR=str(tmp_path))
        assert report["work"]["bytes_staged"] > 0
        assert_holds(bucket.folder / "out.zarr/v", cells)
        assert not list(tmp_path.iterdir())

    def test_large_shard_is_written_and_rewritten_in_parts(self, bucket, tmp_path):
        cells = np.random.default_rng(0).random((11, 512, 512), "f4")
        cells[4] = np.nan
        source = write_array(tmp_path / "in.zarr", cells, chunks=(1, 512, 512), compressors=None)
        options = ["--chunks", "1,512,512", "--shards", "11,512,512", "--keep-empty"]
        bucket.run("rechunk", source, bucket.url("out.zarr"), *options)
        assert len(bucket.requests(lambda request: "partNumber" in request.query)) == 2
        assert_holds(bucket.folder / "out.zarr/v", cells)
        assert bucket.json("prune", bucket.url("out.zarr"))["arrays"][0]["removed"] == 1
        assert len(bucket.requests(lambda request: "partNumber" in request.query)) == 2
        assert_holds(bucket.folder / "out.zarr/v", cells)

    def test_consolidate(self, cli, bucket, stores, tmp_path):
        patch = write_array(tmp_path / "patch.zarr", np.ones((1, 30, 40), "f4"), name=None, chunks=(1, 16, 16))
        bucket.add(stores["zstd"])
        bucket.add(patch, "patch.zarr")
        cli("consolidate", stores["zstd"] / "v", f"{patch}@1,5,7", "--output", tmp_path / "expected.zarr")
        fragments = bucket.url("in.zarr/v"), bucket.url("patch.zarr@1,5,7")
        bucket.run("consolidate", *fragments, "--output", bucket.url("out.zarr"))
        assert contents(bucket.folder / "out.zarr") == contents(tmp_path / "expected.zarr")
        assert bucket.changes()[-1].path.endswith("out.zarr/zarr.json")
        cells = field()
        cells[1, 5:35, 7:47] = 1
        assert_holds(bucket.folder / "out.zarr", cells)

    @pytest.mark.parametrize("layout", ["lz4-v2", "sharded"])
    def test_export(self, bucket, stores, tmp_path, layout):
        bucket.add(stores[layout])
        bucket.run("export", bucket.url("in.zarr/v"), tmp_path / "out.b2nd")
        np.testing.assert_array_equal(blosc2.open(str(tmp_path / "out.b2nd"), mode="r")[...], field(), strict=True)

    @pytest.mark.parametrize("name", ["température de l'eau", "a+b&c=d", "100% [x]#?"])
    def test_unusual_names(self, cli, bucket, tmp_path, name):
        cells = np.array([np.nan, np.nan, 1, 2], "f4")
        local = write_array(tmp_path / "in.zarr", cells, name=f"{name}/{name}", chunks=(2,))
        remote = bucket.add(local, "données d'été.zarr")
        url = bucket.url("données d'été.zarr")
        assert findings(bucket.json("scan", url, "--stats")) == findings(cli.json("scan", local, "--stats"))
        bucket.run("rechunk", url, bucket.url(quote(f"{name}.zarr")), "--chunks", "3")
        assert_holds(bucket.folder / f"{name}.zarr" / name / name, cells)
        assert bucket.json("prune", url)["arrays"][0]["removed"] == 1
        assert not (remote / name / name / "c/0").exists()

    @pytest.mark.parametrize("zarr_format", [2, 3])
    def test_scalar_at_the_root_of_a_bucket(self, bucket, zarr_format):
        write_array(bucket.folder, np.array(np.nan, "f4"), name=None, zarr_format=zarr_format)
        assert bucket.json("prune", bucket.url(""))["arrays"][0]["removed"] == 1
        assert bucket.json("scan", bucket.url(""))["arrays"][0]["stored"] == 0

    @pytest.mark.parametrize("prefix", ["in.zarr/v/", "in.zarr/v/zarr.json"])
    def test_other_spellings_of_an_array(self, cli, bucket, stores, prefix):
        bucket.add(stores["zstd"])
        assert findings(bucket.json("scan", bucket.url(prefix))) == findings(cli.json("scan", stores["zstd"] / "v"))

    def test_neighbours_that_share_a_prefix_are_left_alone(self, bucket, stores):
        remote, neighbour = bucket.add(stores["zstd"]), bucket.add(stores["zstd"], "in.zarr2")
        sibling = shutil.copytree(remote / "v", remote / "v2")
        assert bucket.json("prune", bucket.url(), "--array", "v")["arrays"][0]["removed"] > 0
        assert contents(neighbour) == contents(stores["zstd"])
        assert contents(sibling) == contents(stores["zstd"] / "v")

    @pytest.mark.parametrize(("layout", "key"), [("zstd", EMPTY_KEY), ("sharded", EMPTY_KEY), ("zstd", "v/zarr.json")])
    def test_zero_length_object_is_damage_and_not_absence(self, cli, bucket, stores, layout, key):
        remote = bucket.add(stores[layout])
        (remote / key).write_bytes(b"")
        assert bucket.json("scan", bucket.url(), status=1)["errors"] == cli.json("scan", remote, status=1)["errors"]
        bucket.run("prune", bucket.url(), status=1)
        assert (remote / key).exists()

    def test_zero_length_file_beside_the_arrays_is_copied(self, bucket, stores):
        remote = bucket.add(stores["zstd"])
        (remote / "_SUCCESS").write_bytes(b"")
        bucket.run("rechunk", bucket.url(), bucket.url("out.zarr"), "--chunks", "4,100,100")
        assert (bucket.folder / "out.zarr/_SUCCESS").read_bytes() == b""

    @pytest.mark.parametrize("layout", ["zstd", "lz4-v2"])
    def test_folder_markers_are_not_objects(self, cli, bucket, stores, layout):
        """Consoles and mounts store an empty object named `folder/` for each folder, which s3s-fs cannot hold."""
        bucket.add(stores[layout])
        (bucket.folder / "out.zarr").mkdir()

        def list_with_markers(request, serve):
            folder = bucket.folder / request.query["prefix"]
            below = [] if "delimiter" in request.query else [path for path in folder.rglob("*") if path.is_dir()]
            marker = (
                "<Contents><Key>{}/</Key><Size>0</Size><LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
            markers = "".join(marker.format(path.relative_to(bucket.folder)) for path in [folder, *below])
            response = serve(request)
            body = re.sub(rb"(?=<Contents>|</ListBucketResult>)", markers.encode(), response.body, count=1)
            return replace(response, body=body)

        bucket.proxy.inject(list_with_markers, lambda request: request.is_listing)
        assert findings(bucket.json("scan", bucket.url())) == findings(cli.json("scan", stores[layout]))
        bucket.run("rechunk", bucket.url(), bucket.url("out.zarr"), "--chunks", "4,100,100")
        assert_holds(bucket.folder / "out.zarr/v", field())

    @pytest.mark.parametrize("layout", ["zstd", "lz4-v2", "sharded"])
    def test_server_that_ignores_ranges(self, cli, public_bucket, stores, tmp_path, layout):
        remote, local = public_bucket.add(stores[layout]), shutil.copytree(stores[layout], tmp_path / "copy.zarr")
        public_bucket.proxy.inject(ignore_range, lambda request: request.is_read)
        for command, *options in [("scan", "--domain"), ("scan", "--stats"), ("prune",)]:
            report = public_bucket.json(command, public_bucket.url(), *options)
            assert findings(report) == findings(cli.json(command, local, *options))
        assert contents(remote) == contents(local)


class TestCost:
    @pytest.mark.parametrize("compressors", ["auto", None], ids=["zstd", "raw"])
    def test_plain_scan_moves_a_small_share(self, bucket, compressors):
        cells = np.random.default_rng(0).random((8, 512, 1024), "f4").round(3)
        remote = write_array(bucket.folder / "in.zarr", cells, chunks=(2, 512, 1024), compressors=compressors)
        assert bucket.json("scan", bucket.url())["arrays"][0]["empty"] == 0
        moved = sum(request.bytes_sent for request in bucket.proxy.log)
        assert moved < sum(map(len, contents(remote).values())) / 10

    def test_absent_chunks_cost_no_request(self, bucket, tmp_path):
        array = zarr.create_array(bucket.folder / "in.zarr", shape=(10**6,) * 2, chunks=(4, 4), dtype="i2")
        array[500_000, 70] = 5
        report = bucket.json("scan", bucket.url(), "--stats")
        assert report["arrays"][0]["domain"] == [[500_000, 500_001], [70, 71]]
        assert len(bucket.proxy.log) <= 4
        bucket.run("rechunk", bucket.url(), tmp_path / "out.zarr", "--chunks", "8,8")
        assert len(bucket.proxy.log) <= 4

    @pytest.mark.parametrize("command", ["scan", "prune", "rechunk", "export"])
    def test_requests_overlap_whatever_the_threads(self, bucket, stores, tmp_path, command):
        bucket.add(stores["zstd"])
        # Held until eight are waiting, which a client that sends fewer at once never reaches.
        gate = servers.Gate(8)
        bucket.proxy.inject(gate, lambda request: request.is_read and "/c/" in request.path)
        outputs = {"rechunk": [tmp_path / "out.zarr", "--chunks", "2,64,64"], "export": [tmp_path / "out.b2nd"]}
        bucket.run(command, bucket.url("in.zarr/v"), *outputs.get(command, []), "--threads", "2")
        assert gate.was_filled

    @pytest.mark.parametrize("command", ["scan", "rechunk"])
    def test_concurrency_bounds_the_requests_in_flight(self, bucket, stores, tmp_path, command):
        bucket.add(stores["zstd"])
        bucket.proxy.latency = 0.01
        output = [tmp_path / "out.zarr", "--chunks", "2,64,64"] if command == "rechunk" else []
        bucket.run(command, bucket.url(), *output, "--concurrency", "2", "--threads", "8")
        assert bucket.proxy.most_in_flight <= 2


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
        kinds = [reads("v/zarr.json"), reads(DATA_KEY), is_delete, lambda r: r.is_listing, lambda r: r.method == "PUT"]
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

    def test_refused_rewrite_keeps_the_shard(self, bucket, stores):
        remote = bucket.add(stores["sharded"])
        bucket.proxy.inject(answer(403), lambda request: request.method == "PUT")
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

        def tag(found):
            digest = hashlib.md5((bucket.folder / found[1].decode()).read_bytes()).hexdigest()
            return found[0] + f"<ETag>&quot;{digest}&quot;</ETag>".encode()

        def list_as_s3_does(request, serve):
            """s3s-fs leaves ETags out of its listings."""
            if is_recheck(request):
                chunk.write_bytes(data)
                os.utime(chunk, ns=(before.st_atime_ns, before.st_mtime_ns))
            response = serve(request)
            return replace(response, body=re.sub(rb"<Key>(.*?)</Key>", tag, response.body))

        bucket.proxy.inject(list_as_s3_does, lambda request: request.is_listing)
        (array,) = bucket.json("prune", bucket.url())["arrays"]
        assert array["kept_empty"] == 1 < array["removed"]
        assert chunk.read_bytes() == data

    def test_shard_that_changes_is_not_rewritten(self, bucket, tmp_path):
        layout = {"name": None, "chunks": (2,), "shards": (4,), "compressors": None}
        remote = write_array(bucket.folder / "in.zarr", np.array([1, 2, np.nan, np.nan], "f4"), **layout)
        newer = write_array(tmp_path / "newer.zarr", np.array([1, 2, 3, 4], "f4"), **layout)
        self.before_removal(bucket, lambda: shutil.copyfile(newer / "c/0", remote / "c/0"))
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
        def fault(request, serve):
            write()
            return serve(request)

        bucket.proxy.inject(fault, is_recheck, times=1)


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
        [reads("in.zarr/zarr.json"), reads(EMPTY_KEY), lambda r: r.is_listing, lambda r: r.method == "PUT", is_delete],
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
