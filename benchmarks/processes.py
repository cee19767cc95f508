"""Starts the benchmarks' servers as subprocesses on loopback, and stops them."""

import json
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from openai import OpenAI

from yesman.server.config import API_KEY_VARIABLE

HOST = "127.0.0.1"
TIMEOUT_SECONDS = 900
YESMAN_SERVE_COMMAND = (sys.executable, "-m", "yesman", "serve")
_STOP_TIMEOUT_SECONDS = 15
_LOG_TAIL_CHARACTERS = 3000


@dataclass(frozen=True)
class ServerProcess:
    pid: int
    port: int
    log_path: Path

    @property
    def url(self) -> str:
        return f"http://{HOST}:{self.port}"

    def read_log(self) -> str:
        return self.log_path.read_text(errors="replace")

    def create_client(self) -> OpenAI:
        return OpenAI(base_url=f"{self.url}/v1", api_key="unused", max_retries=0, timeout=TIMEOUT_SECONDS)

    def send_request(self, route: str, request: dict[str, Any] | None = None) -> Any:
        """POST `request` as JSON, or GET without one, and return the JSON response."""
        connection = HTTPConnection(HOST, self.port, timeout=TIMEOUT_SECONDS)
        try:
            connection.request("POST" if request else "GET", route, json.dumps(request) if request else None)
            return json.load(connection.getresponse())
        finally:
            connection.close()


def is_healthy(server: ServerProcess) -> bool:
    try:
        return server.send_request("/health").get("status") == "ok"
    except ConnectionError:
        return False


@contextmanager
def run_server(
    command: Sequence[str],
    variables: Mapping[str, str] | None = None,
    is_ready: Callable[[ServerProcess], bool] = is_healthy,
) -> Iterator[ServerProcess]:
    """Run `command` with `--host`, a free `--port` and extra environment `variables`, and wait until it is ready."""
    with socket.create_server((HOST, 0)) as listener:
        port = listener.getsockname()[1]
    environment = {name: value for name, value in os.environ.items() if name != API_KEY_VARIABLE} | {
        **(variables or {})
    }
    arguments = [*command, "--host", HOST, "--port", str(port)]
    with (
        TemporaryDirectory() as directory,
        (log_path := Path(directory, "log")).open("w") as log,
        subprocess.Popen(arguments, stdout=log, stderr=log, env=environment) as process,
    ):
        try:
            server, deadline = ServerProcess(process.pid, port, log_path), time.monotonic() + TIMEOUT_SECONDS
            while not is_ready(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise SystemExit(f"{arguments} did not start:\n{server.read_log()[-_LOG_TAIL_CHARACTERS:]}")
                time.sleep(0.2)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(_STOP_TIMEOUT_SECONDS)
            except subprocess.TimeoutExpired:
                process.kill()
