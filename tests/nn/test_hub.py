"""Downloads from a hub on 127.0.0.1 that fails in several ways."""

import os
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from processes import posix_only, running

from congeal.collection.features.dino import REVISION

SCRIPT = """
import sys
from congeal.collection.features import dino
dino.hub._SILENT_SECONDS = 3
try:
    dino.weights_sha256()
except dino.hub.UnavailableError as error:
    sys.exit(str(error))
"""


@posix_only
@pytest.mark.parametrize("fault", ["silent", "proxy", "cut", "stalled"])
def test_a_failing_hub_gives_one_clear_error(fault, tmp_path):
    finished, asked = threading.Event(), []

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            asked.append(self.path)
            if fault == "silent":
                finished.wait()
                return
            self.send_response(502 if fault == "proxy" else 200)
            for name, value in ("X-Repo-Commit", REVISION), ("ETag", '"a"'), ("Content-Length", "1000"):
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"{")
            finished.wait(None if fault == "stalled" else 0)

        def log_message(self, *_):
            pass

    with serving(Hub, tmp_path) as settings:
        try:
            with running("-c", SCRIPT, **settings) as process:
                message = process.communicate(timeout=120)[1]
        finally:
            finished.set()
    assert "could not be fetched" in message.splitlines()[-1] and "Traceback" not in message
    assert any(REVISION in path for path in asked)


@posix_only
def test_a_slow_download_succeeds_also_for_a_process_that_waits_for_it(tmp_path):
    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.pieces = 50 if self.path.endswith(".safetensors") else 1
            self.send_response(200)
            for name, value in (
                ("X-Repo-Commit", REVISION),
                ("ETag", f'"{self.pieces}"'),
                ("Content-Length", 20_000 * self.pieces),
            ):
                self.send_header(name, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            for _ in range(self.pieces):
                self.wfile.write(bytes(20_000))
                time.sleep(0.1)

        def log_message(self, *_):
            pass

    with (
        serving(Hub, tmp_path) as settings,
        running("-c", SCRIPT, **settings) as first,
        running("-c", SCRIPT, **settings) as second,
    ):
        assert (first.wait(120), second.wait(120)) == (0, 0)


@contextmanager
def serving(hub, cache):
    """Gives the environment in which the hub's client uses that hub and that cache."""
    with ThreadingHTTPServer(("127.0.0.1", 0), hub) as server:
        threading.Thread(target=server.serve_forever).start()
        settings = {name: "" for name in os.environ if name.lower().endswith("_proxy")}
        settings |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_OFFLINE": "0"}
        try:
            yield settings | {"HF_HOME": str(cache), "HF_HUB_CACHE": str(cache), "HF_HUB_DISABLE_TELEMETRY": "1"}
        finally:
            server.shutdown()
