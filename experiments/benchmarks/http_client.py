"""Starts server processes, and loads them from keep-alive connections at little CPU cost."""

import asyncio
import contextlib
import json
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from tf_sentiment.core.errors import UserError

CLIENT_COUNT = 16
_TIMEOUT_SECONDS = 300


class Server(NamedTuple):
    process_id: int
    port: int


class Reply(NamedTuple):
    status: int  # 0 if the connection closed or timed out without a response.
    body: bytes
    seconds: float


@contextlib.contextmanager
def start_server(module: str, *arguments: str) -> Iterator[Server]:
    """Runs `module`, which must print its URL once it listens, and stops it with SIGTERM."""
    command = [sys.executable, "-m", module, *arguments]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (match := re.search(r"http://127\.0\.0\.1:(\d+)", process.stdout.readline())):
                raise UserError(f"{module} did not start. Its error is printed above.")
            yield Server(process.pid, int(match[1]))
        finally:
            process.terminate()


def encode_request(path: str, content: Any, chunked: bool = False) -> bytes:
    """Returns a POST request whose body is `content`, as JSON unless it is `bytes`."""
    body = content if isinstance(content, bytes) else json.dumps(content).encode()
    framing = f"Content-Length: {len(body)}"
    if chunked:
        framing, body = "Transfer-Encoding: chunked", b"%x\r\n%b\r\n0\r\n\r\n" % (len(body), body)
    headers = f"Host: 127.0.0.1\r\nContent-Type: application/json\r\n{framing}"
    return f"POST {path} HTTP/1.1\r\n{headers}\r\n\r\n".encode() + body


async def _read_response(reader: asyncio.StreamReader) -> tuple[int, bytes]:
    head = await reader.readuntil(b"\r\n\r\n")
    (length,) = re.findall(rb"content-length: (\d+)", head)
    return int(head[9:12]), await reader.readexactly(int(length))


async def _run_client(
    port: int, requests: Iterator[tuple[int, bytes]], on_reply: Callable[[int, Reply], None]
) -> None:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    for index, request in requests:
        start = time.perf_counter()
        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                writer.write(request)
                status, body = await _read_response(reader)
        except (OSError, EOFError):
            status, body = 0, b""
            writer.close()
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
        on_reply(index, Reply(status, body, time.perf_counter() - start))
    writer.close()


def send_requests(
    servers: Sequence[Server], requests: Iterable[bytes], on_reply: Callable[[int, Reply], None]
) -> None:
    """Each client sends the next of `requests` once it has a reply. They share out `servers`."""

    async def run_clients() -> None:
        pending = enumerate(requests)
        ports = (servers[i % len(servers)].port for i in range(CLIENT_COUNT))
        await asyncio.gather(*(_run_client(port, pending, on_reply) for port in ports))

    asyncio.run(run_clients())
