import base64
import hashlib
import json
import re
import socket
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

import datasets
import huggingface_hub
import numpy as np
import pyarrow as pa
import pytest

from hf_dedup import tables
from hf_dedup.io import Part, read_part
from hf_dedup.layers.search import create_empty_pairs
from hf_dedup.profile import Profile
from hf_dedup.rows.sides import detect_layout, to_sides
from hf_dedup.run import Run
from hf_dedup.settings import Settings

TOKEN = "hf_mock_token"


@pytest.fixture(autouse=True)
def isolate_datasets_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path_factory.mktemp("datasets"))
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)


@pytest.fixture
def make_run():
    """Return a factory of runs. `scores` maps a row index to the values that differ from a plain keep."""

    def build_run(data, scores=(), **fields):
        settings = fields.pop("settings", Settings())
        parts = [
            source if isinstance(source, Part) else read_part(name, source, settings) for name, source in data.items()
        ]
        layouts = [detect_layout(part.table.schema) for part in parts]
        rows = [{"verdict": "keep", "source_row": row} for part in parts for row in range(len(part.table))]
        rows = [
            row | {"group_id": index, "group_size": 1} | dict(scores).get(index, {}) for index, row in enumerate(rows)
        ]
        vectors = [None if row["verdict"] == "drop" else [0.6, 0.8] for row in rows]
        table = pa.Table.from_pylist(rows, tables.SCORES)
        table = table.add_column(0, "embedding", pa.array(vectors, pa.list_(pa.float32(), 2)))
        for name in ("skeleton", "fingerprint"):
            table = table.add_column(0, name, pa.array([f"{name} {row}" for row in range(len(rows))], pa.string()))
        defaults = {
            "sides": pa.concat_tables(map(to_sides, (part.table for part in parts), layouts)),
            "pairs": create_empty_pairs(),
            "leaks": tables.LEAKS.empty_table(),
            "findings": tables.FINDINGS.empty_table(),
            "families": tables.FAMILIES.empty_table(),
            "profile": Profile(common_ngrams=np.array([3, 5], np.uint32)),
            "references": [],
            "weights": {"pair": {"bias": -1.25, "cosine": 3.5}},
        }
        return Run(parts=parts, layouts=layouts, scores=table, settings=settings, **defaults | fields)

    return build_run


@pytest.fixture
def reference():
    counts = {"items": 12, "items_checked": 11, "items_too_short": 1, "items_leaked": 2, "tulu3_items": 1}
    return {"name": "quiz", "origin": "", **counts, "leaked_ids": ["q/7", 9], "rows_dropped": 3, "rows_review": 0}


@dataclass
class Repo:
    private: bool = True
    files: dict[str, bytes] = field(default_factory=dict)
    commits: int = 0

    @property
    def sha(self):
        return hashlib.sha1(repr(self.files).encode()).hexdigest()


class Hub(ThreadingHTTPServer):
    """A mock of the Hub endpoints that pushing and loading a dataset use, on the loopback interface."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = TOKEN
        self.repos, self.blobs = {}, {}
        self.before = {}  # by endpoint: a hook that runs first, and may return an error status

    def add_repo(self, repo_id, files, private=True):
        self.repos[repo_id] = Repo(private, files)


def compute_sha256(data):
    return hashlib.sha256(data).hexdigest()


class Handler(BaseHTTPRequestHandler):
    ROUTE = re.compile(r"(?:/api)?/datasets/([^/]+/[^/]+?)(?:\.git/info)?(?:/([a-z-]+)/[^/]+(?:/(.*))?)?")

    def route_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        path = unquote(urlsplit(self.path).path)
        if path.startswith("/blob/"):
            return self.dispatch_request("upload", None, None)
        if self.headers.get("Authorization") != f"Bearer {self.server.token}":
            return self.send_content({"error": "Invalid credentials"}, 401)
        if path in ("/api/repos/create", "/api/validate-yaml"):
            return self.dispatch_request(path.rpartition("/")[2], None, None)
        route = self.ROUTE.fullmatch(path)
        if not route or route[1] not in self.server.repos:
            return self.send_content({}, 404, {"X-Error-Code": "RepoNotFound"})
        self.repo_id = route[1]
        return self.dispatch_request(route[2] or "revision", self.server.repos[route[1]], route[3] or "")

    do_GET = do_HEAD = do_POST = do_PUT = route_request

    def dispatch_request(self, name, repo, path):
        if status := self.server.before.get(name, lambda: None)():
            return self.send_content({"error": "failed"}, status)
        return getattr(self, f"handle_{name.replace('-', '_')}")(repo, path)

    def send_content(self, content, status=200, headers=()):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def log_message(self, *_):
        pass

    def handle_validate_yaml(self, *_):
        self.send_content({})

    def handle_create(self, *_):
        request = json.loads(self.body)
        repo_id = f"{request['organization'] or 'me'}/{request['name']}"
        status = 409 if repo_id in self.server.repos else 200
        self.server.repos.setdefault(repo_id, Repo(request.get("visibility") == "private"))
        self.send_content({"url": f"{self.server.url}/datasets/{repo_id}"}, status)

    def handle_revision(self, repo, _):
        siblings = [{"rfilename": path} for path in repo.files]
        self.send_content({"id": self.repo_id, "sha": repo.sha, "private": repo.private, "siblings": siblings})

    def list_entries(self, repo):
        for path, data in repo.files.items():
            lfs = (
                {"lfs": {"oid": compute_sha256(data), "size": len(data), "pointerSize": 1}}
                if ".parquet" in path
                else {}
            )
            yield {"type": "file", "path": path, "size": len(data), "oid": compute_sha256(data)[:40], **lfs}
        for path in {path.rpartition("/")[0] for path in repo.files} - {""}:
            yield {"type": "directory", "path": path, "oid": "0" * 40}

    def handle_tree(self, repo, directory):
        is_recursive = "recursive=true" in self.path.lower()
        descendants = [
            entry for entry in self.list_entries(repo) if not directory or entry["path"].startswith(f"{directory}/")
        ]
        if directory and not descendants:
            return self.send_content({}, 404, {"X-Error-Code": "EntryNotFound"})
        return self.send_content(
            [entry for entry in descendants if is_recursive or entry["path"].rpartition("/")[0] == directory]
        )

    def handle_paths_info(self, repo, _):
        self.send_content(
            [entry for entry in self.list_entries(repo) if entry["path"] in parse_qs(self.body.decode())["paths"]]
        )

    def handle_resolve(self, repo, path):
        if path not in repo.files:
            return self.send_content({}, 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": repo.sha})
        data = repo.files[path]
        headers = {"ETag": compute_sha256(data), "X-Repo-Commit": repo.sha}
        if requested := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return self.send_content(data[int(requested[1]) : int(requested[2]) + 1], 206, headers)
        return self.send_content(data, 200, headers)

    def handle_preupload(self, *_):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".parquet") else "regular" for path in paths}
        self.send_content(
            {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}
        )

    def handle_lfs(self, *_):
        upload = {"actions": {"upload": {"href": f"{self.server.url}/blob/"}}}
        self.send_content({"objects": [requested | upload for requested in json.loads(self.body)["objects"]]})

    def handle_upload(self, *_):
        self.server.blobs[compute_sha256(self.body)] = self.body
        self.send_content({})

    def handle_commit(self, repo, _):
        header, *changes = map(json.loads, self.body.splitlines())
        if header["value"].get("parentCommit", repo.sha) != repo.sha:
            return self.send_content({"error": "A commit has happened since"}, 412)
        for change in changes:
            file = change["value"]
            if change["key"] == "deletedFile":
                del repo.files[file["path"]]
            else:
                in_lfs = change["key"] == "lfsFile"
                repo.files[file["path"]] = (
                    self.server.blobs[file["oid"]] if in_lfs else base64.b64decode(file["content"])
                )
        repo.commits += 1
        url = f"{self.server.url}/datasets/{self.repo_id}/commit/{repo.sha}"
        return self.send_content({"commitUrl": url, "commitOid": repo.sha})


@pytest.fixture
def hub(tmp_path_factory, monkeypatch):
    """Point `huggingface_hub` and `datasets` at the mock Hub. A connection to any other address fails the test."""
    server = Hub()
    connect = socket.create_connection

    def connect_to_mock_only(address, *args, **kwargs):
        if tuple(address) != server.server_address:
            pytest.fail(f"tried to reach {address}")
        return connect(address, *args, **kwargs)

    monkeypatch.setattr(socket, "create_connection", connect_to_mock_only)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    for name, value in {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path_factory.mktemp("hub")),
        "HF_HUB_DISABLE_XET": True,
        "HF_HUB_OFFLINE": False,
    }.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", server.url)
    for name, value in {"HF_ENDPOINT": server.url, "USE_PARQUET_EXPORT": False, "HF_HUB_OFFLINE": False}.items():
        monkeypatch.setattr(datasets.config, name, value)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()
