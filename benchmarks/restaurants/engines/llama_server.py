"""llama.cpp's server on loopback, with a request in each of its parallel slots.

`$LLAMA_SERVER` is its command, by default `llama-server`. Options there override those here.
"""

import json
import os
import shlex
import socket
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.client import HTTPConnection
from typing import Any

from benchmarks.restaurants.workload import MAX_TOKENS, WARM_UP, Workload
from guidegen.backends.threads import thread_count

SLOTS = 32  # From 32 tokens on, a build with BLAS uses it for a pass.
HOST = "127.0.0.1"


class LlamaServer:
    """An `Extract` that starts a llama-server of its own, and sends it the rows."""

    def __init__(self, workload: Workload) -> None:
        self._workload = workload
        with socket.create_server((HOST, 0)) as free:
            self._port = free.getsockname()[1]
        program, *own = shlex.split(os.environ.get("LLAMA_SERVER", "llama-server"))
        options = f"-np {SLOTS} -c {512 * SLOTS} -t {thread_count()} --cache-ram 0 --offline"
        address = ["--host", HOST, "--port", str(self._port)]
        self._process = subprocess.Popen(
            [program, "-m", str(workload.gguf), "--log-disable", *options.split(), *own, *address]
        )
        try:
            self._slots = self._wait_for_slots()
            # Each slot has a cache of its own, so each gets the shared prefix before the timing.
            for slot in range(self._slots):
                self._answer(WARM_UP[0], id_slot=slot, max_tokens=1)
        except BaseException:
            self.close()
            raise

    def __call__(self, texts: list[str]) -> list[str]:
        with ThreadPoolExecutor(self._slots) as clients:
            return list(clients.map(self._answer, texts))

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()

    def _wait_for_slots(self) -> int:
        deadline = time.monotonic() + 120
        while self._process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError):
                return int(self._request("GET", "/props")["total_slots"])
            time.sleep(0.2)
        raise RuntimeError("llama-server did not start. Run it by hand to see why.")

    def _answer(self, text: str, **settings: int) -> str:
        request = {
            "messages": self._workload.messages(text),
            "response_format": {"type": "json_object", "schema": self._workload.schema},
            "temperature": 0,
            "max_tokens": MAX_TOKENS,
        }
        reply = self._request("POST", "/v1/chat/completions", json.dumps(request | settings))
        return str(reply["choices"][0]["message"]["content"])

    def _request(self, method: str, path: str, body: str | None = None) -> Any:
        connection = HTTPConnection(HOST, self._port, timeout=600)
        try:
            connection.request(method, path, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != 200:
                raise ConnectionError(response.read().decode())
            return json.load(response)
        finally:
            connection.close()


def prepare(workload: Workload) -> LlamaServer:
    return LlamaServer(workload)
