"""Loopback servers for remote stores: a real S3 server, and a front that logs requests and injects faults."""

import gzip
import http.client
import os
import re
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from email.utils import formatdate
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

LOOPBACK = "127.0.0.1"
ACCESS_KEY = "DUMMYACCESSKEY"
SECRET_KEY = "dummy/secret+key"
PIECE_BYTES = 64 << 10


def client_environment(endpoint: str, **variables: str | None) -> dict[str, str]:
    """The environment of a cloud client that knows no login and no server but the test's. None removes a variable."""
    foreign = re.compile(r"(AWS|AZURE|AZURITE|GOOGLE|IDENTITY)_.*|SERVICE_ACCOUNT|.*_PROXY", re.IGNORECASE)
    kept = {name: value for name, value in os.environ.items() if not foreign.fullmatch(name)}
    dummy = {"AWS_ENDPOINT_URL": endpoint, "AWS_ACCESS_KEY_ID": ACCESS_KEY, "AWS_SECRET_ACCESS_KEY": SECRET_KEY}
    no_other_login = {
        "AWS_METADATA_ENDPOINT": endpoint,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
    }
    environment = kept | dummy | no_other_login | {"CHUNKSCAN_RETRY_SECONDS": "0.5"} | variables
    return {name: value for name, value in environment.items() if value is not None}


@contextmanager
def s3_server(root: Path, *, public: bool = False, login: tuple[str, str] = (ACCESS_KEY, SECRET_KEY)) -> Iterator[int]:
    """Runs s3s-fs and yields its port. Each folder of `root` is a bucket. A public one takes only unsigned requests."""
    program = os.environ.get("S3_SERVER") or shutil.which("s3s-fs")
    if not program:
        raise RuntimeError("no S3 server: run `cargo install s3s-fs@0.14.1 --features binary`, or set S3_SERVER")
    keys = [] if public else ["--access-key", login[0], "--secret-key", login[1]]
    command = [program, "--host", LOOPBACK, "--port", "0", *keys, str(root)]
    only_start_up = {"RUST_LOG": "s3s_fs=info,s3s_fs::s3=off,s3s_fs::fs=off,s3s_fs::error=off"}
    with tempfile.NamedTemporaryFile() as log, subprocess.Popen(command, stdout=log, env=only_start_up) as process:
        try:
            deadline = time.monotonic() + 60
            while not (found := re.search(r"running at http://[\d.]+:(\d+)\s", Path(log.name).read_text())):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{program} did not start")
                time.sleep(0.01)
            yield int(found[1])
        finally:
            process.kill()


@dataclass
class Request:
    method: str
    target: str
    headers: dict[str, str]
    body: bytes
    status: int = 0
    bytes_sent: int = 0

    @property
    def path(self) -> str:
        return unquote(urlsplit(self.target).path)

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.target).query, keep_blank_values=True))

    @property
    def is_listing(self) -> bool:
        return "list-type" in self.query

    @property
    def is_read(self) -> bool:
        return self.method == "GET" and not self.is_listing


@dataclass
class Response:
    status: int
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)
    withheld: int = 0  # bytes that are announced and never sent
    has_length: bool = True  # or else the body is sent in HTTP's chunks


Serve = Callable[[Request], Response]
Fault = Callable[[Request, Serve], Response]


def forward_to(port: int) -> Serve:
    """Passes requests on unchanged, Host included, so that their signatures hold."""

    def serve(request: Request) -> Response:
        # s3s-fs leaves Nagle's algorithm on, which costs a reused connection 40 ms a request.
        connection = http.client.HTTPConnection(LOOPBACK, port, timeout=120)
        try:
            connection.request(request.method, request.target, request.body or None, request.headers)
            reply = connection.getresponse()
            return Response(reply.status, reply.read(), {name.lower(): value for name, value in reply.getheaders()})
        finally:
            connection.close()

    return serve


def static_files(root: Path, *, ranges: bool = True) -> Serve:
    """A plain web server, which cannot list."""

    def serve(request: Request) -> Response:
        file = (root / request.path.lstrip("/")).resolve()
        if request.method != "GET":
            return Response(405)
        if not (file.is_relative_to(root.resolve()) and file.is_file()):
            return Response(404)
        body, stat = file.read_bytes(), file.stat()
        headers = {"etag": f'"{stat.st_mtime_ns:x}"', "last-modified": formatdate(stat.st_mtime, usegmt=True)}
        asked = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("range", ""))
        if not (ranges and asked):
            return Response(200, body, headers)
        first, last = int(asked[1]), min(int(asked[2] or len(body)), len(body) - 1)
        if first > last:
            return Response(416, headers={"content-range": f"bytes */{len(body)}"})
        return Response(206, body[first : last + 1], headers | {"content-range": f"bytes {first}-{last}/{len(body)}"})

    return serve


def answer(status: int) -> Fault:
    """Fails, and echoes the request as real services do."""
    return lambda request, _: Response(status, f"<Error>{request.target} {request.headers}</Error>".encode())


def hang_up(request: Request, serve: Serve) -> Response:
    """Closes the connection without a word."""
    return Response(0)


def without_length(request: Request, serve: Serve) -> Response:
    return replace(serve(request), has_length=False)


def gzipped(request: Request, serve: Serve) -> Response:
    """Sends the whole object under a content encoding. Only for unsigned requests."""
    response = ignore_range(request, serve)
    return replace(response, body=gzip.compress(response.body), headers=response.headers | {"content-encoding": "gzip"})


def edited(pattern: bytes, replacement: bytes) -> Fault:
    def fault(request: Request, serve: Serve) -> Response:
        response = serve(request)
        return replace(response, body=re.sub(pattern, replacement, response.body, flags=re.DOTALL))

    return fault


def cut_body(request: Request, serve: Serve) -> Response:
    response = serve(request)
    return replace(response, withheld=(len(response.body) + 1) // 2)


def short_body(request: Request, serve: Serve) -> Response:
    """Sends half, with a Content-Length to match."""
    response = serve(request)
    return replace(response, body=response.body[: len(response.body) // 2])


def ignore_range(request: Request, serve: Serve) -> Response:
    """Only for unsigned requests, since a signature covers the header."""
    return serve(replace(request, headers={name: value for name, value in request.headers.items() if name != "range"}))


def afterwards(action: Callable[[], object]) -> Fault:
    """Answers truthfully, but runs `action` before the client has the answer."""

    def fault(request: Request, serve: Serve) -> Response:
        response = serve(request)
        action()
        return response

    return fault


def beforehand(action: Callable[[], object]) -> Fault:
    def fault(request: Request, serve: Serve) -> Response:
        action()
        return serve(request)

    return fault


class Gate:
    """Holds requests until `count` are waiting, which shows that they overlap without timing anything."""

    def __init__(self, count: int) -> None:
        self.was_filled = False
        self._barrier = threading.Barrier(count, self._fill, timeout=10)

    def _fill(self) -> None:
        self.was_filled = True

    def __call__(self, request: Request, serve: Serve) -> Response:
        with suppress(threading.BrokenBarrierError):
            self._barrier.wait()
        self._barrier.abort()
        return serve(request)


@dataclass
class _Injection:
    fault: Fault
    when: Callable[[Request], bool]
    times: float


class Server(ThreadingHTTPServer):
    """Answers with `serve` for the length of a `with` block, and keeps a log."""

    request_queue_size = 1024

    def __init__(self, serve: Serve, latency: float = 0.0) -> None:
        super().__init__((LOOPBACK, 0), _Handler)
        self.url = f"http://{LOOPBACK}:{self.server_port}"
        self.serve, self.latency = serve, latency
        self.log: list[Request] = []
        self.pause = 0.0  # seconds after each piece of a body, in either direction
        self.connections = self.most_in_flight = self._in_flight = 0
        self.has_stalled = threading.Event()
        self._injections: list[_Injection] = []
        self._lock, self._closing = threading.Lock(), threading.Event()

    def __enter__(self) -> "Server":
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self.shutdown()
        self.server_close()

    def inject(self, fault: Fault, when: Callable[[Request], bool], times: float = float("inf")) -> None:
        self._injections.append(_Injection(fault, when, times))

    def stall(self, request: Request, serve: Serve) -> Response:
        """The fault of never answering."""
        self.has_stalled.set()
        self._closing.wait()
        return Response(503)

    def respond(self, request: Request) -> Response:
        with self._lock:
            self.log.append(request)
            self._in_flight += 1
            self.most_in_flight = max(self.most_in_flight, self._in_flight)
            injection = next((each for each in self._injections if each.times > 0 and each.when(request)), None)
            if injection:
                injection.times -= 1
        time.sleep(self.latency)
        response = injection.fault(request, self.serve) if injection else self.serve(request)
        request.status, request.bytes_sent = response.status, len(response.body) - response.withheld
        with self._lock:
            self._in_flight -= 1
        return response

    def process_request(self, request, client_address) -> None:
        self.connections += 1
        super().process_request(request, client_address)

    def handle_error(self, request, client_address) -> None:
        # Clients may hang up on an answer that they no longer want.
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = b"".join(
            self.rfile.read(end - start) for start, end in self.pieces(int(headers.get("content-length", 0)))
        )
        request = Request(self.command, self.path, headers, body)
        response = self.server.respond(request)
        self.close_connection |= response.withheld > 0 or not response.status
        if not response.status:
            return
        self.send_response_only(response.status)
        for name, value in response.headers.items():
            if name not in ("connection", "content-length", "transfer-encoding"):
                self.send_header(name, value)
        if response.has_length:
            self.send_header("content-length", str(len(response.body)))
        else:
            self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        for start, end in self.pieces(request.bytes_sent):
            piece = response.body[start:end]
            self.wfile.write(piece if response.has_length else b"%x\r\n%b\r\n" % (len(piece), piece))
        if not (response.has_length or response.withheld):
            self.wfile.write(b"0\r\n\r\n")

    def pieces(self, length: int) -> Iterator[tuple[int, int]]:
        for start in range(0, length, PIECE_BYTES):
            yield start, min(start + PIECE_BYTES, length)
            time.sleep(self.server.pause)

    do_HEAD = do_PUT = do_POST = do_DELETE = do_PROPFIND = do_CONNECT = do_GET
