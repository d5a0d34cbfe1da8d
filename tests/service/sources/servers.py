"""Servers on loopback for sources to fetch from."""

import hashlib
import io
import json
import tarfile
import threading
import zipfile
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import jitserve
from jitserve.repository.scanning.scan import scan
from jitserve.repository.sources.registry import open_source
from jitserve.settings import SourceSettings


@contextmanager
def running(server):
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}"
    finally:
        server.shutdown()
        server.server_close()


class Site(ThreadingHTTPServer):
    """Serves `files` by path. Each of `faults` spoils one reply: a status, "cut" or "flip"."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.files, self.headers, self.faults, self.requests = {}, {}, [], []
        self.downloads, self.is_down = [], False

    def add_repository(self, name, files, revision="main"):
        """As the Hugging Face Hub serves it: ONNX files and weights are in LFS, others in Git."""
        commit = hashlib.sha1(repr(files).encode()).hexdigest()
        siblings = [{"rfilename": each} for each in files]
        info = json.dumps({"id": name, "sha": commit, "siblings": siblings}).encode()
        at = "" if revision == "main" else f"/revision/{revision}"
        self.files[f"/api/models/{name}{at}"] = info
        for file, data in files.items():
            path = f"/{name}/resolve/{commit}/{file}"
            in_git = hashlib.sha1(b"blob %d\0%s" % (len(data), data))
            digest = hashlib.sha256(data) if file.endswith((".onnx", "params")) else in_git
            self.files[path] = data
            self.headers[path] = {"X-Repo-Commit": commit, "X-Linked-Etag": digest.hexdigest()}


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site, path = self.server, unquote(self.path.partition("?")[0])
        site.requests.append((self.path, self.headers.get("Authorization")))
        if site.is_down:
            return
        data, headers = site.files.get(path), site.headers.get(path, {})
        is_download = self.command == "GET" and not path.startswith("/api/")
        fault = site.faults.pop() if site.faults and is_download else None
        tag = f'"{hash(data)}"'
        status = 302 if "Location" in headers else 404 if data is None else 200
        status = 304 if self.headers["If-None-Match"] == tag else status
        self.send_response(status := fault if isinstance(fault, int) else status)
        body = data if status == 200 else b""
        for name, value in {"ETag": tag, "Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET" and body:
            site.downloads += [path] * is_download
            self.wfile.write({"cut": body[:-9], "flip": body[:-1] + b"?"}.get(fault, body))

    do_HEAD = do_CONNECT = do_PUT = do_GET

    def log_message(self, *_):
        pass


def files_of(folder, prefix=""):
    paths = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in paths}


def packed(files, kind="tar.gz"):
    """A value may be a function that changes a tar member, instead of its content."""
    buffer = io.BytesIO()
    if kind == "zip":
        with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, data in files.items():
                archive.writestr(name, data)
        return buffer.getvalue()
    with tarfile.open(fileobj=buffer, mode=f"w:{kind[4:]}") as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            if callable(data):
                data = data(member) or b""
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return buffer.getvalue()


def opened(text, **settings):
    return open_source(str(text), SourceSettings(**settings))


def fetched(text, **settings):
    source = opened(text, **settings)
    source.fetch()
    return source


def amounts(source):
    """What the highest version of each of its `adder` models adds."""
    models = scan([source.root]).models.items()
    paths = {name: model.versions[max(model.versions)].path for name, model in models}
    return {name: jitserve.load(path).forward([[0]])[0].item() for name, path in paths.items()}
