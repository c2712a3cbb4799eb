"""S3 and GCS on loopback: moto's server and gcp-storage-emulator, each behind a proxy that records and disturbs.

The environment names the endpoint and the credentials, and turns off every look-up of a cloud's metadata address.
"""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, quote, unquote, urlsplit
from xml.etree import ElementTree

import pytest

KEY_ID, SECRET = "AKIATESTONLY00000000", "test-only-secret-0123456789"
OFFLINE = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "BOTO_CONFIG": os.devnull,
    "FSSPEC_CONFIG_DIR": os.devnull,  # whose files may name another endpoint
    "NO_GCE_CHECK": "true",  # google-auth's look-up, and that of gcsfs's telemetry
    "FSSPEC_GS_TOKEN": "anon",
}
AMBIENT = ("AWS_", "GOOGLE_", "GCE_", "FSSPEC_", "S3_")  # how the settings of the machine's own user start
_SIGNED = {"Authorization": f"AWS4-HMAC-SHA256 Credential={KEY_ID}/20240101/us-east-1/s3/aws4_request"}
_PROGRAMS = {
    "s3": ["moto.server", "-H", "127.0.0.1", "-p", "{port}"],
    "gs": ["gcp_storage_emulator", "start", "--host", "127.0.0.1", "--port", "{port}", "--in-memory"],
}
_PAGE = 20  # of GCS's listings. Its emulator takes long to fill with more than the 1,000 keys of a real page
_S3_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(port, process):
    while process.poll() is None:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
            return
        time.sleep(0.1)
    raise RuntimeError(f"{process.args} ended with status {process.returncode}")


@dataclass
class Request:
    kind: str  # list, get, put or delete
    key: str  # of a listing, its prefix
    is_signed: bool
    is_later_page: bool = False
    sent: int = 0  # bytes of the answer


@dataclass
class Store:
    scheme: str
    port: int  # of the server itself, which the methods here use
    url: str = ""  # of the proxy
    bucket: str = ""
    requests: list = field(default_factory=list)
    # Returns None, an HTTP status, "drop" (no answer), "cut" (half of it) or "garble" (half, sent as if whole).
    disturb: Callable = lambda request: None
    _buckets: int = 0

    def __str__(self):
        return f"{self.scheme}://{self.bucket}"

    @property
    def page_size(self):
        return 1000 if self.scheme == "s3" else _PAGE

    def environment(self):
        s3 = {"AWS_ACCESS_KEY_ID": KEY_ID, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_DEFAULT_REGION": "us-east-1"}
        endpoints = {"AWS_ENDPOINT_URL": self.url, "STORAGE_EMULATOR_HOST": self.url}
        return {**OFFLINE, **s3, **endpoints, "AWS_MAX_ATTEMPTS": "1", "ROBODATA_RETRY_SECONDS": "0.01"}

    def call(self, method, path, body=None, headers=_SIGNED):
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        try:
            connection.request(method, path, body, dict(headers))
            answer = connection.getresponse()
            return answer, answer.read()
        finally:
            connection.close()

    def _done(self, method, path, body=None, **headers):
        answer, data = self.call(method, path, body, {**_SIGNED, "Content-Type": "application/octet-stream", **headers})
        assert answer.status < 300, data
        return data

    def new_bucket(self):
        self._buckets += 1
        self.bucket, self.requests, self.disturb = f"bucket-{self._buckets}", [], lambda request: None
        if self.scheme == "s3":
            self._done("PUT", f"/{self.bucket}")
        else:
            name = json.dumps({"name": self.bucket})
            self._done("POST", "/storage/v1/b?project=test", name, **{"Content-Type": "application/json"})

    def put(self, key, data):
        if self.scheme == "s3":
            self._done("PUT", f"/{self.bucket}/{quote(key)}", data, **{"x-amz-acl": "public-read"})
        else:
            self._done("POST", f"/upload/storage/v1/b/{self.bucket}/o?uploadType=media&name={quote(key, '')}", data)

    def add(self, name, folder):
        """Upload a folder, and return its address."""
        for path in (path for path in sorted(Path(folder).rglob("*")) if path.is_file()):
            self.put(f"{name}/{path.relative_to(folder).as_posix()}", path.read_bytes())
        return f"{self}/{name}"

    def objects(self, prefix=""):
        if self.scheme == "s3":
            listing = ElementTree.fromstring(self._done("GET", f"/{self.bucket}?list-type=2&prefix={quote(prefix)}"))
            return [key.text for key in listing.iterfind("{*}Contents/{*}Key")]
        items = json.loads(self._done("GET", f"/storage/v1/b/{self.bucket}/o"))["items"]
        return sorted(item["name"] for item in items if item["name"].startswith(prefix))

    def copy_out(self, name, folder):
        """Download all that lies under a name, without robodata."""
        for key in self.objects(f"{name}/"):
            (path := Path(folder, key.removeprefix(f"{name}/"))).parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(self._done("GET", f"/{self.bucket}/{quote(key)}"))
        return folder

    def seen(self, kind):
        return [request.key for request in self.requests if request.kind == kind]

    def bytes_read(self, part=""):
        return sum(request.sent for request in self.requests if request.kind == "get" and part in request.key)


def _request(scheme, method, target, headers, body):
    address = urlsplit(target)
    query = {name: values[0] for name, values in parse_qs(address.query).items()}
    key = unquote(address.path.partition("/o/")[2] if scheme == "gs" else address.path[1:].partition("/")[2])
    is_signed = "Authorization" in headers
    if method == "GET" and not key:
        return Request(
            "list", query.get("prefix", ""), is_signed, "pageToken" in query or "continuation-token" in query
        )
    if scheme == "gs" and (named := re.search(rb'"name": "(.*?)"', body[:2000])):
        key = named[1].decode()
    return Request({"GET": "get", "DELETE": "delete"}.get(method, "put"), key, is_signed)


def _one_page(listing, target):
    """The emulator sends a whole listing at once, where GCS sends pages."""
    whole, start = json.loads(listing), int(parse_qs(urlsplit(target).query).get("pageToken", [0])[0])
    items = sorted(whole["items"], key=lambda item: item["name"])
    more = {"nextPageToken": str(start + _PAGE)} if start + _PAGE < len(items) else {}
    return json.dumps({**whole, "items": items[start : start + _PAGE], **more}).encode()


class _Proxy(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def forward(self):
        store = self.server.store
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = _request(store.scheme, self.command, self.path, self.headers, body)
        trouble = store.disturb(request)
        if isinstance(trouble, int):
            # Like the real stores, it quotes the credentials.
            text = f"Refused {self.headers.get('Authorization')}"
            xml = f"<Error><Code>{_S3_CODES[trouble]}</Code><Message>{text}</Message></Error>"
            data = xml if store.scheme == "s3" else json.dumps({"error": {"code": trouble, "message": text}})
            return self.reply(trouble, [], data.encode())
        self.close_connection = trouble in ("drop", "cut")
        if trouble == "drop":
            return None
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        answer, data = store.call(self.command, self.path, body, headers)
        if (store.scheme, request.kind, answer.status) == ("gs", "list", 200):
            data = _one_page(data, self.path)
        request.sent = len(data)
        store.requests.append(request)
        half = data[: len(data) // 2]
        return self.reply(answer.status, answer.getheaders(), half if trouble else data, len(data) * (trouble == "cut"))

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def reply(self, status, headers, data, stated_length=0):
        with suppress(ConnectionError):
            self.send_response(status)
            for name, value in headers:
                if name.lower() not in ("content-length", "connection", "transfer-encoding", "server", "date"):
                    self.send_header(name, value)
            self.send_header("Content-Length", stated_length or len(data))
            self.end_headers()
            self.wfile.write(data)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, client_address):
        if not isinstance(sys.exc_info()[1], ConnectionError):  # a client that has ended
            super().handle_error(request, client_address)


@contextmanager
def running_store(scheme):
    port = free_port()
    environment = {**{name: text for name, text in os.environ.items() if not name.startswith(AMBIENT)}, **OFFLINE}
    command = [sys.executable, "-m", *(word.format(port=port) for word in _PROGRAMS[scheme])]
    process = subprocess.Popen(command, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(port, process)
        with _Server(("127.0.0.1", 0), _Proxy) as proxy:
            proxy.store = Store(scheme, port, f"http://127.0.0.1:{proxy.server_port}")
            threading.Thread(target=proxy.serve_forever, args=(0.05,), daemon=True).start()
            try:
                yield proxy.store
            finally:
                proxy.shutdown()
    finally:
        process.kill()
        process.wait()


on_both = pytest.mark.parametrize("store", ["s3", "gs"], indirect=True)
