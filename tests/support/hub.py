"""A stand-in for the Hugging Face Hub on loopback: the endpoints that the real client calls, and nothing else."""

import base64
import hashlib
import json
import re
import threading
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

TOKEN = "hf_stand_in"


@dataclass
class Repo:
    private: bool = False
    commits: dict = field(default_factory=dict)
    refs: dict = field(default_factory=dict)

    def commit(self, files):
        sha = hashlib.sha1(repr((len(self.commits), sorted(files.items()))).encode()).hexdigest()
        self.commits[sha], self.refs["main"] = files, sha
        return sha

    def files(self, revision="main"):
        return self.commits[self.refs.get(revision, revision)]


@dataclass
class Hub:
    url: str = ""
    repos: dict = field(default_factory=dict)
    large_files: dict = field(default_factory=dict)
    downloads: list = field(default_factory=list)
    uploads: list = field(default_factory=list)  # the files that each commit adds or deletes
    page_size: int = 1000  # of a listing
    links_pages: bool = True
    refuse: Callable = lambda method, path: None  # the status with which to refuse a request

    def add(self, name, folder, private=False):
        files = {p.relative_to(folder).as_posix(): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}
        return self.repos.setdefault(name, Repo(private)).commit(files)

    def environment(self, token=TOKEN):
        home = str(Path("hf-home").resolve())
        settings = {"HF_ENDPOINT": self.url, "HF_HOME": home, "HF_HUB_CACHE": f"{home}/hub", "HF_TOKEN": token}
        return {**settings, "HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_OFFLINE": "0"}


def _is_large(path):
    return path.endswith((".mp4", ".parquet"))


def _tree_entry(path, data):
    blob = hashlib.sha1(b"blob %d\0%b" % (len(data), data)).hexdigest()
    large = {"lfs": {"oid": hashlib.sha256(data).hexdigest(), "size": len(data), "pointerSize": 130}}
    return {"type": "file", "path": path, "size": len(data), "oid": blob, **(large if _is_large(path) else {})}


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **headers}.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(data)

    def handle_any(self):
        hub, path = self.server.hub, urlsplit(self.path).path
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        allowed = self.headers.get("Authorization") == f"Bearer {TOKEN}"
        if status := hub.refuse(self.command, self.path):
            return self.reply({"error": "Refused"}, status, Retry_After="0", RateLimit='"api";r=0;t=0')
        if path.startswith("/upload/"):
            hub.large_files[path.rpartition("/")[2]] = body
            return self.reply({})
        if path == "/api/validate-yaml":
            return self.reply({})
        if self.command not in ("GET", "HEAD") and not allowed:
            return self.reply({"error": "Invalid username or password."}, 401)
        if path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status = 409 if name in hub.repos else 200
            if status == 200:
                hub.repos[name] = Repo(bool(asked.get("private")) or asked.get("visibility") == "private")
                hub.repos[name].commit({".gitattributes": b""})
            return self.reply({"url": f"{hub.url}/datasets/{name}"}, status)
        match = re.fullmatch(r"(?:/api)?/datasets/([^/]+/[^/]+?)(?:\.git)?(?:/(\w+)(?:/([^/]+)(?:/(.*))?)?)?", path)
        if not match:
            return self.reply({"error": f"no endpoint {path}"}, 404)
        name, action, revision, rest = (unquote(part or "") for part in match.groups())
        repo = hub.repos.get(name)
        if repo is None or (repo.private and not allowed):
            return self.reply({"error": "Repository not found"}, 401, X_Error_Code="RepoNotFound")
        revision = revision if revision and action != "info" else "main"
        if (sha := repo.refs.get(revision, revision)) not in repo.commits:
            return self.reply({"error": "Invalid rev id"}, 404, X_Error_Code="RevisionNotFound")
        return getattr(self, f"on_{action or 'revision'}")(name, repo, sha, rest or revision, body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = handle_any

    def on_revision(self, name, repo, sha, _, body):
        siblings = [{"rfilename": path} for path in repo.files(sha)]
        self.reply({"id": name, "sha": sha, "private": repo.private, "siblings": siblings})

    def on_tree(self, name, repo, sha, _, body):
        hub, address = self.server.hub, urlsplit(self.path)
        start = int(parse_qs(address.query).get("cursor", [0])[0])
        files, end = list(repo.files(sha).items()), start + hub.page_size
        more = hub.links_pages and end < len(files)
        link = {"Link": f'<{hub.url}{address.path}?cursor={end}>; rel="next"'} if more else {}
        self.reply([_tree_entry(*file) for file in files[start:end]], **link)

    def on_refs(self, name, repo, sha, _, body):
        refs = [{"name": ref, "ref": f"refs/{ref}", "targetCommit": commit} for ref, commit in repo.refs.items()]
        self.reply({"branches": refs[:1], "tags": refs[1:], "converts": []})

    def on_resolve(self, name, repo, sha, path, body):
        if (data := repo.files(sha).get(path)) is None:
            return self.reply({"error": "Entry not found"}, 404, X_Error_Code="EntryNotFound")
        if self.command == "GET":
            self.server.hub.downloads.append(path)
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.reply(data[int(span[1]) : int(span[2]) + 1], 206)
        return self.reply(data, ETag=f'"{hashlib.sha1(data).hexdigest()}"', X_Repo_Commit=sha)

    def on_preupload(self, name, repo, sha, _, body):
        paths = [file["path"] for file in json.loads(body)["files"]]
        modes = {path: "lfs" if _is_large(path) else "regular" for path in paths}
        self.reply({"files": [{"path": p, "uploadMode": mode, "shouldIgnore": False} for p, mode in modes.items()]})

    def on_info(self, name, repo, sha, _, body):
        """Git LFS's batch call."""
        url = self.server.hub.url
        objects = [
            {**o, "actions": {"upload": {"href": f"{url}/upload/{o['oid']}"}}} for o in json.loads(body)["objects"]
        ]
        self.reply({"transfer": "basic", "objects": objects})

    def on_commit(self, name, repo, sha, _, body):
        files = dict(repo.files(sha))
        lines = [line for line in map(json.loads, body.splitlines()) if line["key"] != "header"]
        self.server.hub.uploads.append([line["value"]["path"] for line in lines])
        for line in lines:
            value = line["value"]
            if line["key"] == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif line["key"] == "lfsFile":
                files[value["path"]] = self.server.hub.large_files[value["oid"]]
            elif line["key"] == "deletedFile":
                del files[value["path"]]
        sha = repo.commit(files)
        self.reply({"commitOid": sha, "commitUrl": f"{self.server.hub.url}/datasets/{name}/commit/{sha}"})

    def on_tag(self, name, repo, sha, revision, body):
        if self.command == "DELETE":
            del repo.refs[revision]
        elif repo.refs.setdefault(json.loads(body)["tag"], sha) != sha:
            return self.reply({"error": "Tag reference exists already"}, 409)
        return self.reply({})

    def on_settings(self, name, repo, sha, _, body):
        asked = json.loads(body)
        repo.private = asked.get("private", asked.get("visibility") == "private")
        self.reply({})


@contextmanager
def running_hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.hub = Hub(f"http://127.0.0.1:{server.server_port}")
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server.hub
        finally:
            server.shutdown()
