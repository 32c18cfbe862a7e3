"""The model hub on loopback, with the statuses and headers that huggingface_hub's `hf_raise_for_status` reads."""

import hashlib
import json
import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

COMMIT = "c0ffee" * 6 + "c0de"
GRANTED, UNGRANTED, NARROW, EXPIRED = "hf_granted", "hf_ungranted", "hf_narrow", "hf_expired"
_CLIENT = """
import json, pkgutil, sys
from medbench import MedbenchError
def outcome(name):
    try:
        return str(pkgutil.resolve_name(sys.argv[1])(name))
    except MedbenchError as error:
        return f"{type(error).__name__}: {error}"
print(json.dumps([outcome(name) for name in sys.argv[2:]]))
"""


class Hub(ThreadingHTTPServer):
    """`repositories` maps a name to its files' contents. Anyone may list a gated repository's files."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.repositories, self.gated, self.asked = {}, set(), []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def outcomes(self, function, *names, **variables):
        """What `function` gives or raises for each name, in a new process, as the client reads HF_ENDPOINT once."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("HF_", "HUGGING"))}
        env |= {"HF_ENDPOINT": f"http://127.0.0.1:{self.server_port}", "HF_HOME": str(Path("hf").absolute())}
        env |= {"no_proxy": "127.0.0.1", "HF_HUB_DISABLE_TELEMETRY": "1", **variables}
        command = [sys.executable, "-c", _CLIENT, function, *names]
        done = subprocess.run(command, env=env, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def answer(self, path, token):
        """The status, the headers and the body."""
        match = re.match(r"(?:/api/models)?/([^/]+/[^/]+)/(revision|tree|resolve)/[^/?]+/?([^?]*)", unquote(path))
        name, action, file = match.groups() if match else (None,) * 3
        if token == EXPIRED:
            return 401, {"X-Error-Message": "Invalid credentials in Authorization header"}, b""
        if name not in self.repositories:
            anonymous = 401, {"X-Error-Message": "Invalid username or password."}, b""
            return (404, {"X-Error-Code": "RepoNotFound"}, b"") if token else anonymous
        files = self.repositories[name]
        if action == "revision":
            return 200, {"Content-Type": "application/json"}, json.dumps({"id": name, "sha": COMMIT}).encode()
        if action == "tree":
            entries = [{"type": "file", "path": each, "size": len(files[each]), "oid": COMMIT} for each in files]
            return 200, {"Content-Type": "application/json"}, json.dumps(entries).encode()
        if name in self.gated and token == NARROW:
            return 403, {"X-Error-Message": "Please enable access to public gated repositories"}, b""
        if name in self.gated and token != GRANTED:
            return 403 if token else 401, {"X-Error-Code": "GatedRepo"}, b""
        if file not in files:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": COMMIT}, b""
        return 200, {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha256(files[file]).hexdigest()}"'}, files[file]


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        token = self.headers.get("Authorization", "").removeprefix("Bearer ")
        status, headers, body = self.server.answer(self.path, token)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass
