"""Stores on a plain web server, which can neither list nor write, and reads from mocks of GCS and Azure."""

import base64
import json
import shutil
from email.utils import formatdate
from urllib.parse import quote

import blosc2
import numpy as np
import pytest
import xarray as xr
import zarr

import servers
from buckets import EMPTY_KEY, LAYOUTS, assert_holds, contents, field, findings, reads, write_array
from servers import Response, Server, answer, cut_body, short_body

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata is currently not part")


class Site:
    """The files of `folder` on a web server, and the command to read them with."""

    def __init__(self, cli, folder, server):
        self.cli, self.folder, self.server = cli, folder, server
        self.store, self.url = folder / "in.zarr", f"{server.url}/in.zarr"

    def publish(self, layout="zstd"):
        zarr.consolidate_metadata(write_array(self.store, field(), **LAYOUTS[layout]))

    def run(self, *arguments, status=0, **variables):
        self.server.log.clear()
        return self.cli(*arguments, status=status, env=servers.client_environment(self.server.url, **variables))

    def json(self, *arguments, **options):
        return json.loads(self.run(*arguments, "--json", **options).stdout)


@pytest.fixture
def site(cli, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with Server(servers.static_files(folder)) as server:
        yield Site(cli, folder, server)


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


def listing_mock(folder):
    """Adds the listings of GCS and Azure, in one page, to a web server. Each folder of `folder` is a bucket."""
    files = servers.static_files(folder)

    def serve(request):
        is_azure = request.query.get("comp") == "list"
        if not (is_azure or request.is_listing):
            return files(request)
        prefix, entries = request.query.get("prefix", ""), {}
        for key, body in sorted(contents(folder / request.path.strip("/")).items()):
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if not key.startswith(prefix):
                continue
            if slash and "delimiter" in request.query:
                outer, inner = ("BlobPrefix", "Name") if is_azure else ("CommonPrefixes", "Prefix")
                entries[name] = f"<{outer}><{inner}>{prefix}{name}/</{inner}></{outer}>"
            elif is_azure:
                entries[key] = (
                    f"<Blob><Name>{key}</Name><Properties><Last-Modified>{formatdate(0, usegmt=True)}</Last-Modified>"
                    f"<Content-Length>{len(body)}</Content-Length><Content-Type/></Properties></Blob>"
                )
            else:
                modified = "<LastModified>1970-01-01T00:00:00Z</LastModified>"
                entries[key] = f"<Contents><Key>{key}</Key><Size>{len(body)}</Size>{modified}</Contents>"
        page = "<EnumerationResults><Blobs>{}</Blobs></EnumerationResults>" if is_azure else "<Result>{}</Result>"
        return Response(200, page.format("".join(entries.values())).encode())

    return serve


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
