"""Two replicas behind a real nginx that runs deploy/nginx.conf, changed only in its addresses and paths."""

import http.client
import json
import os
import shlex
import socket
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import pytest
from harness import running
from nginx import free_port, nginx
from provider import provider

DEPLOY = Path(__file__).parents[2] / "deploy"
KEY = "a-key-for-tests"
PATIENCE_SECONDS = 60
CLIENTS = 8
CHAT = {"model": "auto", "stream": True, "messages": [{"role": "user", "content": "What does the file say?"}]}


def question(number):
    return {"state": f"Ticket {number}: the export failed. " * 8, "questions": {"urgent": {"type": "noul"}}}


class Site:
    """The replicas by port, and a client of nginx that checks its certificate."""

    def __init__(self, folder, llm, stack):
        self.folder, self.llm, self.stack = folder, llm, stack
        self.replicas, self.port = {}, None

    def start(self, port=0, llm_url=None):
        """Runs the command of the systemd unit."""
        unit = (DEPLOY / "layad@.service").read_text()
        line = unit.split("ExecStart=")[1].splitlines()[0].replace("${REPO}", "tiny").replace("%i", str(port))
        config = self.folder / "layad.toml"
        config.write_text(f"""
            models.small = {{ url = "{llm_url or self.llm.url}", id = "s-1" }}
            routers.auto.default = "small"
        """)
        variables = {"LAYA_API_KEY": KEY, "LAYA_THREADS": "1", "LAYAD_CONFIG": str(config)}
        replica = self.stack.enter_context(ExitStack())
        url = replica.enter_context(running([os.environ["LAYAD_BIN"], *shlex.split(line)[1:]], variables))
        self.replicas[int(url.rsplit(":", 1)[1])] = replica

    def kill(self, port):
        """With SIGKILL."""
        self.replicas.pop(port).close()

    @contextmanager
    def post(self, path, body, session=""):
        trust = ssl.create_default_context(cafile=self.folder / "fullchain.pem")
        connection = http.client.HTTPSConnection(
            "127.0.0.1", self.port, timeout=PATIENCE_SECONDS, context=trust
        )
        with closing(connection):
            connection.request("POST", path, json.dumps(body), {"x-api-key": KEY, "x-session": session})
            yield connection.getresponse()


def served(port, route):
    """How many requests for `route` the replica has answered."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=PATIENCE_SECONDS)) as connection:
        connection.request("GET", "/metrics", headers={"x-api-key": KEY})
        lines = connection.getresponse().read().decode().splitlines()
    sample = f'layad_requests_total{{route="{route}",status="200"}} '
    return sum(int(line.removeprefix(sample)) for line in lines if line.startswith(sample))


def wait_until(holds):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not holds():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def site(tmp_path):
    certify = """openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=layad
        -addext subjectAltName=IP:127.0.0.1 -keyout privkey.pem -out fullchain.pem"""
    subprocess.run(certify.split(), cwd=tmp_path, check=True, capture_output=True)
    with ExitStack() as stack:
        site = Site(tmp_path, stack.enter_context(provider()), stack)
        site.start()
        site.start()
        site.port = free_port()
        text = (DEPLOY / "nginx.conf").read_text().replace("/etc/layad", str(tmp_path))
        text = text.replace("listen 443", f"listen 127.0.0.1:{site.port}")
        for usual, port in zip((8001, 8002), site.replicas, strict=True):
            text = text.replace(f":{usual};", f":{port};")
        stack.enter_context(nginx(tmp_path, text, site.port))
        yield site


def test_killing_a_replica_under_load_and_starting_it_again_loses_no_request(site):
    first, second = site.replicas
    done = threading.Event()

    def ask(number):
        with site.post("/v1/systemone", question(number)) as reply:
            return reply.status, reply.read()

    def client(start):
        replies = {}
        while not done.is_set():
            number = start + CLIENTS * len(replies)
            replies[number] = ask(number)
        return replies

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(client, start) for start in range(CLIENTS)]
        try:
            wait_until(lambda: min(served(port, "/v1/systemone") for port in site.replicas) >= 30)
            site.kill(first)
            before = served(second, "/v1/systemone")
            wait_until(lambda: served(second, "/v1/systemone") >= before + 30)
            site.start(first)
            wait_until(lambda: served(first, "/v1/systemone") >= 30)
        finally:
            done.set()
        replies = {number: reply for client in clients for number, reply in client.result().items()}
    assert {status for status, _ in replies.values()} == {200}
    assert all(ask(number) == replies[number] for number in sorted(replies)[:120])


def test_a_stream_is_relayed_whole_and_before_it_ends(site):
    with site.post("/v1/chat/completions", CHAT) as reply:
        assert reply.read() == site.llm.exchanges[-1].reply
    site.llm.fault = "stall"
    with site.post("/v1/chat/completions", CHAT) as reply:
        assert reply.readline() == site.llm.exchanges[-1].reply.splitlines(keepends=True)[0]


def test_a_session_stays_on_one_replica_until_that_dies(site):
    def chat(session):
        before = {port: served(port, "/v1/chat/completions") for port in site.replicas}
        with site.post("/v1/chat/completions", CHAT, session) as reply:
            assert reply.read() == site.llm.exchanges[-1].reply
        return next(port for port in before if served(port, "/v1/chat/completions") > before[port])

    first, second = site.replicas
    homes = {f"session-{number}": chat(f"session-{number}") for number in range(32)}
    assert set(homes.values()) == {first, second}
    assert {session: chat(session) for session in reversed(homes)} == homes
    site.kill(first)
    assert {chat(session) for session in homes} == {second}


def test_a_request_that_reached_a_provider_is_not_sent_again(site):
    def until_one_fails():
        for number in range(64):
            with site.post("/v1/chat/completions", CHAT, f"session-{number}") as reply:
                reply.read()
                if reply.status != 200:
                    return number, reply.status
        return None

    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        silent.settimeout(PATIENCE_SECONDS)
        first, _ = site.replicas
        site.kill(first)
        site.start(first, f"http://127.0.0.1:{silent.getsockname()[1]}/v1")
        failed = pool.submit(until_one_fails)
        with silent.accept()[0]:
            site.kill(first)
        assert failed.result() == (len(site.llm.exchanges), 502)


def test_a_large_body_passes(site):
    with site.post("/v1/systemone", question(0) | {"ignored": "x" * (4 << 20)}) as reply:
        assert reply.status == 200
