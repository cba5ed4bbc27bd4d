"""A plain web server, and mocks of GCS and Azure on top of it."""

import json
from email.utils import formatdate

import pytest
import zarr

import servers
from buckets import LAYOUTS, contents, field, write_array
from servers import Response, Server

AZURE_PAGE = "<EnumerationResults><Blobs>{}</Blobs></EnumerationResults>"
GCS_PAGE = "<ListBucketResult>{}</ListBucketResult>"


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
        page = AZURE_PAGE if is_azure else GCS_PAGE
        return Response(200, page.format("".join(entries.values())).encode())

    return serve
