"""Stores in buckets give what their local copies give, for few requests."""

import re
import shutil
from dataclasses import replace
from urllib.parse import quote

import blosc2
import numpy as np
import pytest
import zarr

import servers
from buckets import EMPTY_KEY, LAYOUTS, assert_holds, contents, field, findings, is_delete, write_array
from servers import ignore_range

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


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
