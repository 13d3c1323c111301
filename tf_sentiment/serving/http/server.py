"""Runs an ASGI application in uvicorn. Does not import TensorFlow."""

import contextlib
import ipaddress
import signal
import socket
from collections.abc import Callable, Iterator

import uvicorn
from starlette.middleware.trustedhost import TrustedHostMiddleware
from starlette.types import ASGIApp

from tf_sentiment.core.errors import UserError
from tf_sentiment.serving.http.settings import ServerSettings

_KEEP_ALIVE_SECONDS = 75  # Longer than the 60 seconds for which proxies keep an idle connection.


@contextlib.contextmanager
def _report_address_errors(settings: ServerSettings) -> Iterator[None]:
    try:
        yield
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot listen on --host={settings.host} --port={settings.port}: {error}. Pass an "
            "address of this machine and a free port; --port=0 selects one."
        ) from error


@contextlib.contextmanager
def bind_socket(settings: ServerSettings) -> Iterator[socket.socket]:
    """Yields a socket that holds the port, and refuses connections until `run_server` listens."""
    with contextlib.ExitStack() as stack:
        with _report_address_errors(settings):
            addresses = socket.getaddrinfo(settings.host, settings.port, type=socket.SOCK_STREAM)
            family, kind, protocol, _, address = min(addresses)  # IPv4, if the name has both.
            listener = stack.enter_context(socket.socket(family, kind, protocol))
            listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
        yield listener


def run_server(
    application: ASGIApp,
    listener: socket.socket,
    settings: ServerSettings,
    on_listening: Callable[[str], None],
) -> None:
    """Calls `on_listening` with the URL. SIGTERM or SIGINT drains the requests, then returns."""
    address, port = listener.getsockname()[:2]
    host = f"[{address}]" if ":" in address else address
    if ipaddress.ip_address(address).is_loopback:  # Prevents DNS rebinding.
        allowed_hosts = [host, settings.host, "localhost", "127.0.0.1", "[::1]"]
        application = TrustedHostMiddleware(application, allowed_hosts, www_redirect=False)
    config = uvicorn.Config(
        application,
        http="httptools",
        ws="none",
        lifespan="off",
        log_level="warning",
        access_log=False,
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # After its shutdown uvicorn raises the signal again, for the handler that preceded its own.
    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, server.handle_exit)
    with _report_address_errors(settings):
        listener.listen(config.backlog)
    on_listening(f"http://{host}:{port}")
    server.run([listener])
