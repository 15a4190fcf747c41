"""A loopback server that implements the subset of the Hub protocol that the client uses."""

import base64
import hashlib
import json
import re
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

TOKEN = "hf_test"
LFS_MIN_BYTES = 100_000  # Files of at least this size use LFS.
REPO = r"(?P<name>[^/]+/[^/]+)"


@dataclass
class FakeRepo:
    private: bool
    commits: dict = field(default_factory=lambda: {"0" * 40: {".gitattributes": b""}})

    @property
    def head(self):
        return list(self.commits)[-1]

    def commit(self, files):
        sha = hashlib.sha1(repr((self.head, files)).encode()).hexdigest()
        self.commits[sha] = self.commits[self.head] | files
        return sha


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


class FakeHub(ThreadingHTTPServer):
    """`faults` is a queue of faults to inject into the next LFS downloads."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.blobs, self.faults, self.requests = {}, {}, [], []


class HTTPError(Exception):
    pass


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle_request(self):
        path = unquote(urlsplit(self.path).path)
        self.server.requests.append(f"{self.command} {path}")
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        routes = {
            "/api/validate-yaml": self.validate_card,
            "/api/repos/create": self.create_repo,
            f"/api/models/{REPO}(?:/revision/(?P<revision>.+))?": self.send_model_info,
            f"/api/models/{REPO}/tree/(?P<revision>[^/]+)": self.send_tree,
            f"/api/models/{REPO}/preupload/main": self.send_upload_modes,
            f"/api/models/{REPO}/commit/main": self.create_commit,
            rf"/{REPO}\.git/info/lfs/objects/batch": self.send_lfs_actions,
            "/upload/(?P<oid>.+)": self.store_blob,
            f"/{REPO}/resolve/(?P<revision>[^/]+)/(?P<file>.+)": self.send_file,
        }
        try:
            for pattern, route in routes.items():
                if match := re.fullmatch(pattern, path):
                    return route(**match.groupdict())
            raise HTTPError(404, "NoRoute")
        except HTTPError as error:
            status, code = error.args
            return self.send_reply({"error": code}, status, {"X-Error-Code": code})

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def send_reply(self, content, status=200, headers=None, max_bytes=None):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content[:max_bytes])

    def is_authenticated(self):
        return self.headers.get("Authorization") == f"Bearer {TOKEN}"

    def get_repo(self, name, write=False):
        repo = self.server.repos.get(name)
        if not self.is_authenticated() and (write or not repo or repo.private):
            raise HTTPError(401, "RepoNotFound")
        if not repo:
            raise HTTPError(404, "RepoNotFound")
        return repo

    def get_files(self, name, revision):
        repo = self.get_repo(name)
        sha = repo.head if revision in (None, "main") else revision
        if sha not in repo.commits:
            raise HTTPError(404, "RevisionNotFound")
        return sha, repo.commits[sha]

    def validate_card(self):
        if b"license: invalid" in self.body:
            return self.send_reply({"errors": [{"message": '"license" must be one of [mit]'}]}, 400)
        return self.send_reply({})

    def create_repo(self):
        if not self.is_authenticated():
            raise HTTPError(401, "Unauthorized")
        request = json.loads(self.body)
        name = f"{request['organization']}/{request['name']}"
        status = 409 if name in self.server.repos else 200
        private = request.get("private") or request.get("visibility") == "private"
        self.server.repos.setdefault(name, FakeRepo(private))
        self.send_reply({"url": f"{self.server.url}/{name}"}, status)

    def send_model_info(self, name, revision):
        sha, files = self.get_files(name, revision)
        siblings = [{"rfilename": file} for file in files]
        self.send_reply(
            {"id": name, "sha": sha, "private": self.get_repo(name).private, "siblings": siblings}
        )

    def send_tree(self, name, revision):
        files = self.get_files(name, revision)[1].items()
        self.send_reply(
            [
                {"type": "file", "path": f, "size": len(c), "oid": compute_sha256(c)[:40]}
                for f, c in files
            ]
        )

    def send_upload_modes(self, name):
        self.get_repo(name, write=True)
        files = [
            {
                "path": f["path"],
                "uploadMode": "lfs" if f["size"] >= LFS_MIN_BYTES else "regular",
                "shouldIgnore": False,
            }
            for f in json.loads(self.body)["files"]
        ]
        self.send_reply({"files": files})

    def send_lfs_actions(self, name):
        self.get_repo(name, write=True)
        objects = json.loads(self.body)["objects"]
        for entry in objects:
            entry["actions"] = {"upload": {"href": f"{self.server.url}/upload/{entry['oid']}"}}
        self.send_reply({"transfer": "basic", "objects": objects})

    def store_blob(self, oid):
        assert compute_sha256(self.body) == oid
        self.server.blobs[oid] = self.body
        self.send_reply({})

    def create_commit(self, name):
        repo, (header, *lines) = (
            self.get_repo(name, write=True),
            map(json.loads, self.body.splitlines()),
        )
        if header["value"].get("parentCommit", repo.head) != repo.head:
            raise HTTPError(412, "A commit has happened since")
        files = {
            v["path"]: self.server.blobs[v["oid"]] if "oid" in v else base64.b64decode(v["content"])
            for v in (line["value"] for line in lines)
        }
        sha = repo.commit(files)
        self.send_reply({"commitOid": sha, "commitUrl": f"{self.server.url}/{name}/commit/{sha}"})

    def send_file(self, name, revision, file):
        sha, files = self.get_files(name, revision)
        if file not in files:
            raise HTTPError(404, "EntryNotFound")
        content, is_lfs = files[file], len(files[file]) >= LFS_MIN_BYTES
        headers = {
            "X-Repo-Commit": sha,
            "ETag": f'"{compute_sha256(content)[: 64 if is_lfs else 40]}"',
        }
        fault = (
            self.server.faults.pop(0)
            if is_lfs and self.command == "GET" and self.server.faults
            else None
        )
        if fault == "rate_limited":
            raise HTTPError(429, "TooManyRequests")
        content = content[:-1] + b"?" if fault == "corrupt" else content
        start = int(re.findall(r"\d+", self.headers.get("Range", "0"))[0])
        if start:
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
        self.send_reply(
            content[start:], 206 if start else 200, headers, 1000 if fault == "truncated" else None
        )
