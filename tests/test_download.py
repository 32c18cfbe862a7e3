import hashlib
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from http.server import SimpleHTTPRequestHandler
from pathlib import Path

import pytest
from helpers import arrays, refused, save_npz
from mirror import serving

from medbench import Run
from medbench.cli import main
from medbench.data.public import medmnist as official
from medbench.io import download

PATH, CUT = "/medmnist/breastmnist.npz", 1 << 17


@pytest.fixture
def server(monkeypatch):
    """A loopback mirror that follows `script`, one entry a request, and then repeats its last entry."""
    body = save_npz(**arrays(counts=(1200, 8, 8))).read_bytes()
    entry = replace(official.SETS["breastmnist"], md5={28: hashlib.md5(body).hexdigest()})
    monkeypatch.setitem(official.SETS, "breastmnist", entry)
    monkeypatch.setitem(official.BY_STEM, "breastmnist", entry)
    over = threading.Event()

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            action = mirror.script[min(len(mirror.requests), len(mirror.script) - 1)]
            mirror.requests.append((self.path, self.headers["Range"]))
            if action == "silent":
                over.wait(30)
                return
            start = int(self.headers["Range"][6:-1]) if action == "rest" else 0
            content = {"html": b"\n<!DOCTYPE html><p>Sign in", "altered": body[::-1]}.get(action, body[start:])
            self.send_response(action if isinstance(action, int) else 206 if start else 200)
            if action != "cut without length":
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[:CUT] if action in ("cut", "stall", "cut without length") else content)
            if action == "stall":
                over.wait(30)

    monkeypatch.setattr(download, "TIMEOUT_SECONDS", 0.5)
    with serving(monkeypatch, handler=Handler) as mirror:
        mirror.script = ["whole"]
        yield mirror
        over.set()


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
    assert {path.name for path in Path("cache").rglob("*") if path.is_file()} <= {".lock", ".breastmnist.npz.begun"}
    assert not Path("runs").exists()


@pytest.mark.parametrize("then", ["rest", "whole"])
def test_a_passing_fault_is_retried_from_where_it_was_cut_and_the_file_is_fetched_once(server, then):
    server.script = [503, "cut", then]
    assert [Run().dataset.origin for _ in range(2)] == ["official"] * 2
    assert server.requests == [(PATH, None), (PATH, None), (PATH, f"bytes={CUT}-")]


def test_a_later_command_resumes_and_states_the_terms(server, capsys):
    server.script = ["cut", 404, "rest"]
    assert [main(["data", "fetch", "breastmnist"]) for _ in range(2)] == [2, 0]
    assert server.requests[-1] == (PATH, f"bytes={CUT}-")
    assert "Downloading breastmnist.npz: up to about 1 MB. Licence: CC BY 4.0." in capsys.readouterr().err


def test_bytes_that_the_server_cannot_continue_are_given_up(server):
    server.script = ["cut", 416, "whole"]
    assert Run().dataset.origin == "official" and server.requests[-1] == (PATH, None)


def test_two_downloads_at_once_leave_one_ordinary_file(server):
    mine, target = Path("mine.npz"), Path("cache/medmnist/breastmnist.npz")
    target.parent.mkdir(parents=True)
    target.with_name("tmp_killed_").write_bytes(b"half")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda _: Run().dataset.origin, range(2))) == ["official"] * 2
    assert server.requests == [(PATH, None)]
    assert list(target.parent.glob("[!.]*")) == [target]
    assert (target.read_bytes(), target.stat().st_mode) == (mine.read_bytes(), mine.stat().st_mode)


def test_a_mirrors_password_is_never_shown(server, monkeypatch, capfd):
    monkeypatch.setenv("MEDBENCH_MIRROR", f"http://me:hunter2@127.0.0.1:{server.server_port}")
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
