"""A fake Hub on loopback, with the subset of the HTTP and LFS APIs that the client uses to publish and download."""

import base64
import hashlib
import json
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import yaml

WRITE_TOKEN, READ_TOKEN = "fake-writer", "fake-reader"
REPO_ID_PATTERN = r"([^/]+/[^/]+)"


def compute_sha256(content):
    return hashlib.sha256(content).hexdigest()


def parse_front_matter(card):
    return yaml.safe_load(card.split("---\n")[1]) if card.startswith("---\n") else None


class HttpError(Exception):
    def __init__(self, status, code="", message=""):
        self.status, self.headers = status, {"X-Error-Code": code, "X-Error-Message": message}


@dataclass
class Repo:
    private: bool
    commits: dict = field(default_factory=dict)  # hash -> {path: content}
    head: str = ""

    @property
    def files(self):
        return self.commits[self.head]

    def commit(self, files):
        digests = sorted((path, compute_sha256(content)) for path, content in files.items())
        self.head = compute_sha256(repr((self.head, digests)).encode())[:40]
        self.commits[self.head] = files


class HubServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.lfs = {}, {}
        self.requests, self.downloads = [], []  # (method, path), and the paths of fully downloaded files
        self.error_status = None  # if set, the HTTP status of every response
        threading.Thread(target=self.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()

    def add_repo(self, name, files, private=False):
        self.repos[name] = Repo(private)
        self.repos[name].commit({".gitattributes": b"*.safetensors filter=lfs\n"} | files)

    def stop(self):
        self.shutdown()
        self.server_close()


class HubRequestHandler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def handle_request(self):
        path = urlsplit(self.path).path
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        self.server.requests.append((self.command, path))
        try:
            response = self.dispatch_request(path)
        except HttpError as error:
            response = error.status, error.headers, b"{}"
        status, headers, content = response if isinstance(response, tuple) else (200, {}, json.dumps(response).encode())
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(content)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def dispatch_request(self, path):
        if self.server.error_status:
            raise HttpError(self.server.error_status)
        if self.token not in ("", READ_TOKEN, WRITE_TOKEN):
            raise HttpError(401, message="Invalid credentials in Authorization header")
        if self.command == "POST" and self.token != WRITE_TOKEN and path != "/api/validate-yaml":
            raise HttpError(403 if self.token else 401)
        routes = {
            "/api/repos/create": self.create_repo,
            "/api/validate-yaml": self.validate_card,
            f"/api/models/{REPO_ID_PATTERN}(?:/revision/([^/]+))?": self.get_model_info,
            f"/api/models/{REPO_ID_PATTERN}/preupload/main": self.get_upload_modes,
            f"/api/models/{REPO_ID_PATTERN}/commit/main": self.create_commit,
            f"/{REPO_ID_PATTERN}.git/info/lfs/objects/batch": self.handle_lfs_batch,
            r"/lfs/(\w+)": self.store_lfs_object,
            f"/{REPO_ID_PATTERN}/resolve/([^/]+)/(.+)": self.resolve_file,
        }
        for pattern, action in routes.items():
            if match := re.fullmatch(pattern, path):
                return action(*(unquote(part) for part in match.groups() if part))
        raise HttpError(404)

    def find_repo(self, name, revision="main"):
        repo = self.server.repos.get(name)
        if repo is None or (repo.private and not self.token):
            raise HttpError(404 if self.token else 401, "RepoNotFound")
        if (commit := repo.head if revision == "main" else revision) not in repo.commits:
            raise HttpError(404, "RevisionNotFound")
        return repo, commit

    def create_repo(self):
        request = json.loads(self.body)
        if (name := f"{request['organization']}/{request['name']}") in self.server.repos:
            raise HttpError(409)
        self.server.add_repo(name, {}, private=request.get("visibility") == "private")
        return {"url": f"{self.server.url}/{name}"}

    def validate_card(self):
        bases = parse_front_matter(json.loads(self.body)["content"]).get("base_model", [])
        if not all(re.fullmatch(r"[\w.-]+/[\w.-]+", base) for base in bases):
            raise HttpError(400)
        return {}

    def get_model_info(self, name, revision="main"):
        repo, commit = self.find_repo(name, revision)
        files = repo.commits[commit]
        return {
            "id": name,
            "sha": commit,
            "private": repo.private,
            "siblings": [{"rfilename": path, "size": len(content)} for path, content in files.items()],
            "cardData": parse_front_matter(files.get("README.md", b"").decode()),
        }

    def get_upload_modes(self, name):
        self.find_repo(name)
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith((".safetensors", ".png")) else "regular" for path in paths}
        return {"files": [{"path": path, "uploadMode": mode, "shouldIgnore": False} for path, mode in modes.items()]}

    def handle_lfs_batch(self, name):
        objects = json.loads(self.body)["objects"]
        for lfs_object in objects:
            if lfs_object["oid"] not in self.server.lfs:
                lfs_object["actions"] = {"upload": {"href": f"{self.server.url}/lfs/{lfs_object['oid']}"}}
        return {"transfer": "basic", "objects": objects}

    def store_lfs_object(self, oid):
        if compute_sha256(self.body) != oid:
            raise HttpError(400)
        self.server.lfs[oid] = self.body
        return {}

    def create_commit(self, name):
        repo, head = self.find_repo(name)
        files = dict(repo.files)
        for line in map(json.loads, self.body.splitlines()):
            key, value = line["key"], line["value"]
            if key == "header" and value.get("parentCommit", head) != head:
                raise HttpError(412)
            if key == "file":
                files[value["path"]] = base64.b64decode(value["content"])
            elif key == "lfsFile":
                files[value["path"]] = self.server.lfs[value["oid"]]
            elif key == "deletedFile":
                del files[value["path"]]
        repo.commit(files)
        return {"commitUrl": f"{self.server.url}/{name}/commit/{repo.head}", "commitOid": repo.head}

    def resolve_file(self, name, revision, path):
        repo, commit = self.find_repo(name, revision)
        if (content := repo.commits[commit].get(path)) is None:
            raise HttpError(404, "EntryNotFound")
        headers = {"X-Repo-Commit": commit, "ETag": f'"{compute_sha256(content)}"'}
        if span := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")):
            return 206, headers, content[int(span[1]) : int(span[2]) + 1]
        if self.command == "GET":
            self.server.downloads.append(path)
        return 200, headers, content
