import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import pytest
from helpers import refused, save_npz

from medbench import Run
from medbench.cli import main
from medbench.data.public import medmnist as official
from medbench.io import download


@pytest.fixture
def server(monkeypatch):
    """A loopback mirror that follows `script`, one entry a request, and then repeats its last entry."""
    body = save_npz().read_bytes()
    entry = replace(official.SETS["breastmnist"], md5={28: hashlib.md5(body).hexdigest()})
    monkeypatch.setitem(official.SETS, "breastmnist", entry)
    monkeypatch.setitem(official.BY_STEM, "breastmnist", entry)
    over = threading.Event()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            action = mirror.script[min(len(mirror.requests), len(mirror.script) - 1)]
            mirror.requests.append(self.path)
            if action == "silent":
                over.wait(30)
                return
            content = {"html": b"\n<!DOCTYPE html><p>Sign in", "altered": body[::-1]}.get(action, body)
            self.send_response(action if isinstance(action, int) else 200)
            if action != "cut without length":
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:100] if action in ("cut", "stall", "cut without length") else content)
            if action == "stall":
                over.wait(30)

        def log_message(self, *arguments):
            pass

    mirror = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    mirror.script, mirror.requests = ["whole"], []
    threading.Thread(target=mirror.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setenv("MEDBENCH_MEDMNIST_URL", f"http://127.0.0.1:{mirror.server_port}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("MEDBENCH_OFFLINE")
    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=lambda seconds: None))
    yield mirror
    over.set()
    mirror.shutdown()
    mirror.server_close()


@pytest.mark.parametrize(
    ("fault", "message", "requests"),
    [
        (503, "answered 503", 3),
        (404, "answered 404", 1),
        ("silent", "sent nothing for 0.5 s", 3),
        ("stall", "sent nothing for 0.5 s", 3),
        ("cut", "closed before the file was complete", 3),
        ("cut without length", "incomplete or altered", 3),
        ("altered", "incomplete or altered", 3),
        ("html", "sent a web page", 1),
    ],
)
def test_a_faulty_server_gives_one_message_and_leaves_no_file(server, capsys, fault, message, requests):
    server.script = [fault]
    assert message in refused(capsys, "run", "medmnist", "-p", "dataset", "breastmnist")
    assert len(server.requests) == requests
    assert {path.name for path in Path("cache").rglob("*") if path.is_file()} <= {".lock"}
    assert not Path("runs").exists()


def test_a_passing_fault_is_retried_and_the_file_is_fetched_once(server):
    server.script = [503, "cut", "whole"]
    assert [Run().dataset.origin for _ in range(2)] == ["official"] * 2
    assert server.requests == ["/breastmnist.npz?download=1"] * 3


def test_two_downloads_at_once_leave_one_ordinary_file(server):
    mine, target = Path("mine.npz"), Path("cache/set.npz").absolute()
    target.parent.mkdir()
    target.with_name("tmp_killed_").write_bytes(b"half")
    arguments = f"http://127.0.0.1:{server.server_port}/set.npz", target, hashlib.md5(mine.read_bytes()).hexdigest()
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: download.download(*arguments), range(2))) == [target] * 2
    assert server.requests == ["/set.npz"]
    assert [path.name for path in target.parent.glob("[!.]*")] == ["set.npz"]
    assert (target.read_bytes(), target.stat().st_mode) == (mine.read_bytes(), mine.stat().st_mode)


def test_a_mirrors_password_is_never_shown(server, monkeypatch, capfd):
    monkeypatch.setenv("MEDBENCH_MEDMNIST_URL", f"http://me:hunter2@127.0.0.1:{server.server_port}")
    server.script = [503]
    assert main(["data", "fetch", "breastmnist"]) == 2
    said = "".join(capfd.readouterr())
    assert "answered 503" in said and "hunter2" not in said


def test_auto_falls_back_and_says_why(server):
    server.script = [503]
    assert repr(Run()).startswith("SYNTHETIC") and "answered 503" in repr(Run())


def test_offline_asks_for_nothing(server, monkeypatch, capsys):
    monkeypatch.setenv("MEDBENCH_OFFLINE", "1")
    assert "MEDBENCH_OFFLINE" in refused(capsys, "data", "fetch", "breastmnist")
    assert server.requests == []


def test_a_damaged_copy_is_named_and_never_replaced_by_the_phantom(server, capsys):
    copy = Path.home() / ".medmnist" / "breastmnist.npz"
    copy.parent.mkdir()
    copy.write_bytes(Path("mine.npz").read_bytes()[:-10])
    assert f"{copy} is corrupt" in refused(capsys, "run", "medmnist")
    copy.write_bytes(Path("mine.npz").read_bytes())
    assert Run().dataset.origin == "official" and server.requests == []
