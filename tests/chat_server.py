"""An OpenAI-compatible server on loopback, whose replies a test scripts."""

import base64
import io
import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from PIL import Image


def completion(text):
    return 200, {}, json.dumps({"choices": [{"message": {"content": text}}]})


@contextmanager
def chat_server(reply):
    """`reply` takes the request and gives its status, headers and body. Yields the base URL and the requests."""
    requests, lock, active = [], threading.Lock(), set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            picture, words = body["messages"][0]["content"]
            image = Image.open(io.BytesIO(base64.b64decode(picture["image_url"]["url"].partition(",")[2])))
            with lock:
                active.add(self)
                request = SimpleNamespace(prompt=words["text"], image=image, headers=self.headers, path=self.path)
                vars(request).update(number=len(requests), time=time.monotonic(), active=len(active))
                requests.append(request)
            status, headers, text = reply(request)
            active.discard(self)
            with suppress(OSError):
                self.send_response(status)
                for name, value in ({"Content-Length": len(text.encode())} | headers).items():
                    self.send_header(name, str(value))
                self.end_headers()
                self.wfile.write(text.encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
