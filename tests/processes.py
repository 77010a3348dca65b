"""Real processes, to be stopped at a chosen moment."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager, suppress

import pytest

posix_only = pytest.mark.skipif(os.name != "posix", reason="needs signals and process groups")


@contextmanager
def running(*words, **environment):
    """`python words`. Whatever is left of it and its children is killed at the end."""
    command, settings = [sys.executable, *map(str, words)], os.environ | environment
    streams = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE, "text": True}
    # A shell's background job ignores SIGINT, and its children would inherit that.
    heeding = {"preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, env=settings, start_new_session=True, **streams, **heeding) as process:
        try:
            yield process
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.005)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def written(out):
    return {path.name: path.stat().st_mtime_ns for path in out.glob("images/[0-9]*")}
