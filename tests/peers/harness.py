"""Starts layad, or another server, on a port that the system picks, and talks to it."""

import http.client
import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

PATIENCE_SECONDS = 600
ADDRESS = re.compile(r"(?:listening|running) on (http://\S+)\s")


def call(url: str, path: str, body: Any = None) -> tuple[int, Any]:
    """The status and JSON of the reply to a GET, or to a POST of `body`."""
    address = url.removeprefix("http://")
    with closing(http.client.HTTPConnection(address, timeout=PATIENCE_SECONDS)) as connection:
        if body is None:
            connection.request("GET", path)
        else:
            connection.request("POST", path, json.dumps(body), {"content-type": "application/json"})
        reply = connection.getresponse()
        return reply.status, json.load(reply)


@contextmanager
def running(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[str]:
    """Runs a server with a scratch home and only these variables, and gives its URL once it is healthy."""
    with tempfile.TemporaryDirectory() as home:
        log = Path(home, "log")
        inherited = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
        environment = {**inherited, "HOME": home, "HF_HUB_OFFLINE": "1", **variables}
        with (
            log.open("wb") as sink,
            subprocess.Popen(command, env=environment, stdout=sink, stderr=sink) as server,
        ):
            try:
                deadline = time.monotonic() + PATIENCE_SECONDS
                while not (
                    (found := ADDRESS.search(log.read_text())) and call(found[1], "/health")[0] == 200
                ):
                    if server.poll() is not None or time.monotonic() > deadline:
                        raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}")
                    time.sleep(0.02)
                yield found[1]
            finally:
                server.kill()


def standin() -> str:
    """The folder of a bundle with all three checkpoints."""
    return str(Path(os.environ["LAYAD_TEST_STANDIN"]).resolve())


@contextmanager
def layad(*flags: str, **variables: str) -> Iterator[str]:
    """Runs the binary that LAYAD_BIN names on the stand-in."""
    command = [os.environ["LAYAD_BIN"], "serve", "--repo", standin(), "--port", "0", *flags]
    with running(command, variables) as url:
        yield url
