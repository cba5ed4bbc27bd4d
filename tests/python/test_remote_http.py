"""Stores on a plain web server, which can neither list nor write, and reads from mocks of GCS and Azure."""

import base64
import json
import re
import shutil
from functools import partial
from urllib.parse import quote

import blosc2
import numpy as np
import pytest
import xarray as xr
import zarr

import servers
from buckets import EMPTY_KEY, LAYOUTS, assert_holds, contents, field, findings, reads, write_array
from servers import Response, answer, cut_body, gzipped, ignore_range, short_body, without_length
from sites import listing_mock

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


@pytest.fixture(params=[True, False], ids=["ranges", "no-ranges"])
def any_site(request, site):
    site.server.serve = servers.static_files(site.folder, ranges=request.param)
    return site


@pytest.mark.parametrize("layout", LAYOUTS)
def test_same_as_local(cli, any_site, layout, tmp_path):
    any_site.publish(layout)
    (any_site.store / ("v/1.0.0" if layout == "lz4-v2" else "v/c/1/0/0")).unlink()
    for depth in [], ["--domain"], ["--stats"]:
        report = any_site.json("scan", any_site.url, "--list", "prunable", *depth)
        assert findings(report) == findings(cli.json("scan", any_site.store, "--list", "prunable", *depth))
        assert report["arrays"][0]["stored"] < report["arrays"][0]["chunks"]
        assert {request.method for request in any_site.server.log} == {"GET"}
        assert report["work"]["requests"] == len(any_site.server.log)
    cells = zarr.open_array(any_site.store / "v")[...]
    any_site.run("rechunk", any_site.url, tmp_path / "out.zarr", "--chunks", "4,100,100")
    assert_holds(tmp_path / "out.zarr/v", cells)
    any_site.run("export", f"{any_site.url}/v", tmp_path / "out.b2nd")
    np.testing.assert_array_equal(blosc2.open(str(tmp_path / "out.b2nd"), mode="r")[...], cells)


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_consolidated_metadata_leads_to_nested_arrays(cli, site, zarr_format):
    names = ["a", "deep/er/b", "eau salée/100% #1?"]
    for name in names:
        write_array(site.store, np.array([np.nan, 1], "f4"), name, chunks=(1,), zarr_format=zarr_format)
    zarr.consolidate_metadata(site.store)
    report = site.json("scan", site.url, "--stats")
    assert [array["path"] for array in report["arrays"]] == names
    assert findings(report) == findings(cli.json("scan", site.store, "--stats"))
    assert [array["path"] for array in site.json("scan", site.url, "--array", "deep")["arrays"]] == ["deep/er/b"]
    assert site.json("scan", f"{site.url}/{quote(names[2])}")["arrays"][0]["stored"] == 2


@pytest.mark.parametrize("layout", ["zstd", "lz4-v2"])
def test_without_consolidated_metadata_arrays_must_be_named(cli, site, layout):
    write_array(site.store, field(), **LAYOUTS[layout])
    done = site.run("scan", site.url, status=1)
    assert "--array" in done.stdout + done.stderr
    assert findings(site.json("scan", site.url, "--array", "v")) == findings(cli.json("scan", site.store))
    assert findings(site.json("scan", f"{site.url}/v")) == findings(cli.json("scan", site.store / "v"))


def test_own_metadata_outranks_a_stale_consolidated_copy(site):
    site.publish()
    zarr.open_array(site.store / "v").resize((6, 300, 520))
    done = site.run("scan", site.url, "--json")
    assert json.loads(done.stdout)["arrays"][0]["shape"] == [6, 300, 520]
    assert "stale" in done.stderr


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_rechunk_copies_string_coordinates(site, tmp_path, zarr_format):
    stations = np.array(["Brest", "Cádiz", "Tromsø"], object)
    dataset = xr.Dataset({"level": (("station", "time"), np.arange(12.0).reshape(3, 4))}, {"station": stations})
    dataset.to_zarr(site.store, zarr_format=zarr_format, consolidated=True, encoding={"station": {"chunks": (2,)}})
    site.run("rechunk", site.url, tmp_path / "out.zarr", "--chunks", "time=2")
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "out.zarr").load(), xr.open_zarr(site.store).load())


def test_is_read_only(site, tmp_path):
    site.publish()
    source = shutil.copytree(site.store, tmp_path / "in.zarr")
    for command in ["prune", site.url], ["rechunk", source, f"{site.server.url}/out.zarr", "--chunks", "auto"]:
        assert "read-only" in site.run(*command, status=1).stderr
        assert all(request.method == "GET" for request in site.server.log)
    assert contents(site.store) == contents(source)


@pytest.mark.parametrize("command", ["scan", "rechunk"])
def test_huge_grid_is_refused_before_any_chunk_is_asked_for(site, tmp_path, command):
    zarr.create_array(site.store, shape=(10**5, 10**5), chunks=(10, 10), dtype="f4")
    output = [tmp_path / "out.zarr", "--chunks", "20,20"] if command == "rechunk" else []
    done = site.run(command, site.url, *output, status=1)
    assert "cannot be listed" in done.stdout + done.stderr
    assert not [request for request in site.server.log if "/c/" in request.path]


FAULTS = {str(status): answer(status) for status in (401, 403, 405, 416, 503)} | {"cut": cut_body, "short": short_body}


@pytest.mark.parametrize("fault", FAULTS)
def test_only_not_found_means_absent(site, fault):
    site.publish()
    site.server.inject(FAULTS[fault], reads(EMPTY_KEY))
    report = site.json("scan", site.url, status=1)
    assert [error["path"] for error in report["errors"]] == ["v"]
    assert not report["arrays"]


def test_zero_length_chunk_is_damage_and_not_absence(cli, any_site):
    any_site.publish()
    (any_site.store / EMPTY_KEY).write_bytes(b"")
    report = any_site.json("scan", any_site.url, status=1)
    assert report["errors"] == cli.json("scan", any_site.store, status=1)["errors"]


def test_redirects_are_followed(cli, site):
    site.publish()
    site.server.inject(
        lambda request, _: Response(302, headers={"location": request.target.replace("/old/", "/in.zarr/")}),
        lambda request: request.path.startswith("/old/"),
    )
    assert findings(site.json("scan", f"{site.server.url}/old")) == findings(cli.json("scan", site.store))


@pytest.mark.parametrize("form", [[], ["--json"]], ids=["text", "json"])
@pytest.mark.parametrize("refused", [None, "in.zarr/zarr.json", EMPTY_KEY])
def test_password_and_query_are_sent_and_never_shown(site, refused, form):
    site.publish()
    if refused:
        site.server.inject(answer(403), reads(refused))
    url = site.url.replace("://", "://reader:hidden-password@") + "?sig=hidden%2Fsignature&v=1"
    done = site.run("scan", url, *form, status=int(bool(refused)))
    basic = base64.b64encode(b"reader:hidden-password").decode()
    sent = {(request.query["sig"], request.headers["authorization"]) for request in site.server.log}
    assert sent == {("hidden/signature", f"Basic {basic}")}
    assert "hidden" not in done.stdout + done.stderr
    assert basic not in done.stdout + done.stderr


@pytest.mark.parametrize(
    "arguments",
    [
        ["scan", "{url}"],
        ["scan", "{url}", "{url}"],
        ["prune", "{url}"],
        ["rechunk", "{url}", "{url}", "--chunks", "auto"],
        ["consolidate", "{url}@0,0", "{url}", "--output", "{out}.zarr"],
        ["export", "{url}", "{out}.b2nd"],
    ],
    ids=["scan", "usage", "prune", "rechunk", "consolidate", "export"],
)
def test_messages_about_a_url_leave_out_its_secrets(site, tmp_path, arguments):
    url = site.url.replace("://", "://reader:hidden-password@") + "?sig=hidden-signature"
    is_misused = arguments == ["scan", "{url}", "{url}"]
    done = site.run(*(word.format(url=url, out=tmp_path / "out") for word in arguments), status=2 if is_misused else 1)
    assert "hidden" not in done.stdout + done.stderr


@pytest.mark.parametrize("scheme", ["gs", "az"])
def test_anonymous_scan_of_other_clouds(cli, site, tmp_path, scheme):
    """Reads only: the mock knows nothing of these services' credentials, writes or deletes."""
    store = write_array(site.folder / "archive/in.zarr", field(), **LAYOUTS["sharded"])
    site.server.serve = listing_mock(site.folder)
    options = ["--stats", "--anonymous", "--endpoint", site.server.url]
    variables = {"AZURE_STORAGE_ACCOUNT_NAME": "dummy", "HOME": str(tmp_path)}
    report = site.json("scan", f"{scheme}://archive/in.zarr", *options, **variables)
    assert findings(report) == findings(cli.json("scan", store, "--stats"))
    assert report["work"]["requests"] == len(site.server.log)
    assert not [request for request in site.server.log if "authorization" in request.headers]


@pytest.mark.parametrize("fault", [ignore_range, without_length], ids=["200", "no-length"])
def test_a_small_file_that_comes_whole_does_not_turn_ranges_off(site, fault):
    cells = np.random.default_rng(0).random((3, 512, 1024), "f4")
    write_array(site.store, cells, name=None, chunks=(1, 512, 1024), compressors=None)
    site.server.inject(fault, reads("zarr.json"))
    assert site.json("scan", site.url)["arrays"][0]["empty"] == 0
    assert [request.status for request in site.server.log if "/c/" in request.path] == [206] * 3


@pytest.mark.parametrize("layout", ["lz4-v2", "sharded"])
@pytest.mark.parametrize("fault", [without_length, gzipped], ids=["no-length", "gzip"])
def test_every_file_may_come_without_a_length_or_gzipped(cli, any_site, tmp_path, fault, layout):
    any_site.publish(layout)
    any_site.server.inject(fault, lambda _: True)
    assert findings(any_site.json("scan", any_site.url)) == findings(cli.json("scan", any_site.store))
    any_site.run("rechunk", any_site.url, tmp_path / "out.zarr", "--chunks", "4,100,100")
    assert_holds(tmp_path / "out.zarr/v", field())


def test_not_found_means_absent_whatever_its_page_holds(site):
    write_array(site.store, np.ones(2, "f4"), name=None, chunks=(1,))
    site.server.inject(lambda *_: Response(404, "Page non trouvée".encode("latin-1")), reads("c/1"))
    assert site.json("scan", site.url)["arrays"][0]["stored"] == 1


def test_a_gzipped_file_that_is_cut_short_is_an_error(site):
    site.publish("raw")
    site.server.inject(lambda request, serve: short_body(request, partial(gzipped, serve=serve)), reads(EMPTY_KEY))
    assert not site.json("scan", site.url, status=1)["arrays"]


@pytest.mark.parametrize("layout", ["zstd", "lz4-v2"])
def test_the_metadata_of_a_bucket_may_be_gzipped(cli, public_bucket, stores, tmp_path, layout):
    public_bucket.add(stores[layout])
    public_bucket.proxy.inject(gzipped, lambda request: re.search(r"/(zarr\.json|\.z[a-z]+)$", request.path))
    assert findings(public_bucket.json("scan", public_bucket.url())) == findings(cli.json("scan", stores[layout]))
    public_bucket.run("rechunk", public_bucket.url(), tmp_path / "out.zarr")
    assert_holds(tmp_path / "out.zarr/v", field())
    assert public_bucket.json("prune", public_bucket.url())["arrays"][0]["removed"] > 0


@pytest.mark.parametrize("at_its_own_name", [Response(200, b"<html>Index</html>"), Response(403, b"")])
def test_a_folder_that_is_named_like_a_file(site, at_its_own_name):
    site.publish()
    site.store.rename(site.folder / "in.nc")
    files = site.server.serve
    site.server.serve = lambda request: at_its_own_name if request.path == "/in.nc" else files(request)
    assert [array["path"] for array in site.json("scan", f"{site.server.url}/in.nc")["arrays"]] == ["v"]
