"""A mock of Google Cloud Storage on loopback: as much of its JSON API as gcsfs and tensorstore use.

Like the real one, it has no folders, and refuses a second write to a name within a second.
"""

import contextlib
import http.server
import itertools
import json
import os
import re
import threading
import time
import urllib.parse

BUCKET = "mock"
_PATH = re.compile(r"(?:/upload|/download)?/storage/v1/b/([^/]+)(/o)?(?:/([^/]+))?(?:/(.+))?")


def variables(address):
    """The environment under which every client of Google's goes to this address, anonymously."""
    return {
        "STORAGE_EMULATOR_HOST": f"http://{address}",  # gcsfs and google.cloud.storage
        "FSSPEC_GCS_TOKEN": "anon",
        "TENSORSTORE_GCS_HTTP_URL": f"http://{address}",
        "TENSORSTORE_GCS_BACKEND": "gcs",  # Or Orbax asks Google what kind of bucket it is.
        "EPATH_USE_TF": "false",
        # No client finds credentials, and Orbax makes none of its own without them.
        "GOOGLE_APPLICATION_CREDENTIALS": f"{os.devnull}/none.json",
        "CLOUDSDK_CONFIG": f"{os.devnull}/none",
        "NO_GCE_CHECK": "true",
        **dict.fromkeys(["GCE_METADATA_HOST", "GCE_METADATA_ROOT", "GCE_METADATA_IP"], address),
    }


class Storage(http.server.ThreadingHTTPServer):
    """Attributes: `objects` by name, the names of all `writes`, and the writes `throttled`.

    `fault(method, name)` may return a status to answer with.
    """

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.address = f"127.0.0.1:{self.server_port}"
        self.objects, self.writes, self.throttled = {}, [], []
        self.fault = lambda *_: None
        self.lock, self.uploads, self.written = threading.Lock(), {}, {}
        self.generations = itertools.count(1)

    def names(self, prefix):
        return {name.removeprefix(prefix) for name in [*self.objects] if name.startswith(prefix)}

    def put(self, name, content):
        self.objects[name] = content
        self.written[name] = next(self.generations), time.monotonic()

    def grow_old(self):
        """As if a second had passed."""
        self.written = {name: (number, then - 1) for name, (number, then) in self.written.items()}

    def handle_error(self, request, client_address):
        """A client that is killed drops its connections."""


@contextlib.contextmanager
def served():
    with Storage() as storage:
        threading.Thread(target=storage.serve_forever, daemon=True).start()
        try:
            yield storage
        finally:
            storage.shutdown()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def answer(self):
        url = urllib.parse.urlsplit(self.path)
        self.query = dict(urllib.parse.parse_qsl(url.query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, content, headers = self.route(url.path, body)
        if status >= 400:
            content = {"error": {"code": status, "message": self.responses[status][0]}}
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(content), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_PUT = do_DELETE = answer

    def log_message(self, *_):
        pass

    def route(self, path, body):
        if not (match := _PATH.fullmatch(path)) or match[1] != BUCKET:
            return 404, None, {}
        name = urllib.parse.unquote(match[3] or "")
        if path.startswith("/upload"):
            return self.upload(path, body)
        if status := self.server.fault(self.command, name or self.query.get("prefix", "")):
            return status, None, {}
        if match[4] and name in self.server.objects:  # A copy or a move.
            target = urllib.parse.unquote(match[4].rpartition("/")[2])
            status, about, _ = self.write(target, self.server.objects[name])
            if status == 200 and match[4].startswith("moveTo"):
                del self.server.objects[name]
            return status, {"done": True, "resource": about, **(about or {})}, {}
        with self.server.lock:
            if not name:
                return 200, self.listing() if match[2] else {"name": BUCKET}, {}
            if name not in self.server.objects:
                return 404, None, {}
            if self.command == "DELETE":
                del self.server.objects[name]
                return 204, b"", {}
            return self.read(name)

    def about(self, name):
        size, generation = len(self.server.objects[name]), self.server.written[name][0]
        about = {"kind": "storage#object", "bucket": BUCKET, "name": name, "size": str(size)}
        times = dict.fromkeys(["updated", "timeCreated"], "2020-01-01T00:00:00.000Z")
        return about | times | {"generation": str(generation), "metageneration": "1"}

    def listing(self):
        prefix, items, folders = self.query.get("prefix", ""), [], set()
        for rest in sorted(self.server.names(prefix)):
            if self.query.get("delimiter") and "/" in rest:
                folders.add(f"{prefix}{rest.partition('/')[0]}/")
            else:
                items.append(self.about(prefix + rest))
        return {"kind": "storage#objects", "items": items, "prefixes": sorted(folders)}

    def read(self, name):
        content, about = self.server.objects[name], self.about(name)
        if self.query.get("ifGenerationNotMatch") == about["generation"]:
            return 304, b"", {}
        if self.query.get("generation", about["generation"]) != about["generation"]:
            return 404, None, {}
        if self.query.get("alt") != "media":
            return 200, about, {}
        headers = {"x-goog-generation": about["generation"], "x-goog-metageneration": 1}
        if not (span := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", ""))):
            return 200, content, headers
        start, part = int(span[1]), content[int(span[1]) : int(span[2] or len(content)) + 1]
        headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(content)}"
        return 206 if part else 416, part, headers

    def upload(self, path, body):
        uploads, kind = self.server.uploads, self.query.get("uploadType")
        if key := self.query.get("upload_id"):
            if self.command == "DELETE":
                return 499, None, {}
            name, content = uploads[key]
            span = self.headers["Content-Range"]
            start = re.match(r"bytes (\d+)", span)
            uploads[key] = name, (content := content[: int(start[1]) if start else None] + body)
            if span.endswith("/*"):
                return 308, b"", {"Range": f"bytes=0-{len(content) - 1}"}
            return self.write(name, content)
        if kind == "resumable":
            uploads[key := str(next(self.server.generations))] = json.loads(body)["name"], b""
            return 200, b"", {"Location": f"http://{self.server.address}{path}?upload_id={key}"}
        if kind == "multipart":
            _, about, content, _ = (b"\n" + body).split(b"\n" + body.partition(b"\n")[0])
            name = json.loads(about.partition(b"\n\n")[2])["name"]
            return self.write(name, content.partition(b"\n\n")[2])
        return self.write(self.query["name"], body)

    def write(self, name, content):
        if status := self.server.fault("WRITE", name):
            return status, None, {}
        with self.server.lock:
            generation, then = self.server.written.get(name, (0, -1.0))
            current = str(generation if name in self.server.objects else 0)
            if self.query.get("ifGenerationMatch", current) != current:
                return 412, None, {}
            if time.monotonic() - then < 1:
                self.server.throttled.append(name)
                return 429, None, {}
            self.server.put(name, content)
            self.server.writes.append(name)
            return 200, self.about(name), {}
