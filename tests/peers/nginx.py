"""Runs the nginx on PATH, with all its files in a scratch folder."""

import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness import PATIENCE_SECONDS


def free_port() -> int:
    """For a server that cannot be told to pick its own."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def nginx(folder: Path, http: str, port: int) -> Iterator[None]:
    """Serves the directives `http`, which listen on `port`."""
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {kind};" for kind in kinds)
    (folder / "nginx.conf").write_text(f"""
        daemon off; master_process off; pid nginx.pid;
        events {{}}
        http {{ access_log off; {scratch}\n{http} }}
    """)
    command = ["nginx", "-p", str(folder), "-c", "nginx.conf", "-e", "stderr"]
    with subprocess.Popen(command) as server:
        try:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while True:
                with suppress(ConnectionRefusedError), socket.create_connection(("127.0.0.1", port)):
                    break
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("nginx did not start")
                time.sleep(0.02)
            yield
        finally:
            server.kill()
