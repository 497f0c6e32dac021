"""A stand-in for the Hugging Face hub on the loopback interface, which can be told to fail."""

import hashlib
import json
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

REPOSITORY = "team/net"


def is_large(name: str) -> bool:
    return not name.endswith(".json")


def etag(name: str, content: bytes) -> str:
    if is_large(name):
        return hashlib.sha256(content).hexdigest()
    return hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()


@dataclass
class Request:
    method: str
    path: str
    range: str | None
    token: str | None


class Hub(ThreadingHTTPServer):
    """Large files are redirected to a store on another port, as the hub's are to another host."""

    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), Handler)
        self.commits: dict[str, dict[str, bytes]] = {}
        self.refs: dict[str, str] = {}
        # By file, or "listing": what goes wrong with each of the next GETs. A status, or a word that `Handler` knows.
        self.faults: dict[str, list[int | str]] = {}
        self.requests: list[Request] = []
        self.takes_ranges = True
        self.closing = threading.Event()
        self.store = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        for server in (self, self.store):
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        self.url = f"http://127.0.0.1:{self.server_port}"

    def push(self, files: dict[str, bytes], ref: str = "main") -> str:
        commit = hashlib.sha1(str(len(self.commits)).encode()).hexdigest()
        self.commits[commit] = files
        self.refs[ref] = commit
        return commit

    def close(self) -> None:
        self.closing.set()
        for server in (self, self.store):
            server.shutdown()
            server.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        hub = self.server.hub
        hub.requests.append(Request(self.command, self.path, self.headers["Range"], self.headers["Authorization"]))
        if self.path.startswith("/api/"):
            commit = self.commit(self.path.partition("/revision/")[2] or "main")
            if commit is None:
                return self.answer(404)
            siblings = [{"rfilename": name} for name in hub.commits[commit]]
            return self.serve("listing", json.dumps({"sha": commit, "siblings": siblings}).encode(), {})

        revision, name = self.path.removeprefix(f"/{REPOSITORY}/resolve/").split("/", 1)
        commit, name = self.commit(revision), unquote(name)
        content = hub.commits[commit][name]
        if self.server is hub.store:
            return self.serve(name, content, {"ETag": f'"{"0" * 64}"'})
        if not is_large(name):
            return self.serve(name, content, {"ETag": f'"{etag(name, content)}"', "X-Repo-Commit": commit})
        described = {"X-Linked-Etag": f'"{etag(name, content)}"', "X-Linked-Size": len(content)}
        location = f"http://127.0.0.1:{hub.store.server_port}{self.path}"
        self.answer(302, headers={"Location": location, "X-Repo-Commit": commit, **described})

    do_HEAD = do_GET

    def commit(self, revision: str) -> str | None:
        hub = self.server.hub
        return revision if revision in hub.commits else hub.refs.get(unquote(revision))

    def serve(self, name: str, content: bytes, headers: dict[str, object]) -> None:
        hub = self.server.hub
        fault = hub.faults[name].pop(0) if self.command == "GET" and hub.faults.get(name) else None
        if isinstance(fault, int):
            return self.answer(fault, b"?" * len(content), {"Retry-After": 0})
        if fault == "moved":
            hub.refs["main"] = next(reversed(hub.commits))

        status = 200
        if self.headers["Range"] and hub.takes_ranges:
            start = int(self.headers["Range"].removeprefix("bytes=").rstrip("-"))
            headers["Content-Range"] = f"bytes {start}-{len(content) - 1}/{len(content)}"
            status, content = 206, content[start:]
        half = content[: (len(content) + 1) // 2]
        flipped = content[:-1] + bytes([content[-1] ^ 1])
        body = {"cut": half, "stall": half, "short": half, "flipped": flipped, "long": content + b"!"}.get(
            fault, content
        )
        if fault in ("cut", "stall"):
            headers["Content-Length"] = len(content)
        self.answer(status, body, headers)
        if fault == "stall":
            hub.closing.wait()

    def answer(self, status: int, body: bytes = b"", headers: dict[str, object] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_: object) -> None:
        pass
