"""The HTTP server for the page and its state, with token and Host checks."""

import secrets
import socket
from collections import deque
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from edge_har.outputs.loopback import is_loopback
from edge_har.outputs.web.view import View

PAGE = Path(__file__).with_name("page.html")
MAX_CONNECTIONS = 32
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "default-src 'none'; connect-src 'self'; img-src data:; "
    "script-src 'unsafe-inline'; style-src 'unsafe-inline'; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    request_queue_size = MAX_CONNECTIONS

    def __init__(self, address: tuple[str, int], view: View, token: str | None) -> None:
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        self.view, self.token = view, token
        self._connections: deque[socket.socket] = deque()
        super().__init__(address, _Handler)

    def process_request(self, request: Any, client_address: Any) -> None:
        # A response takes milliseconds, so the oldest of many connections is a stalled one.
        self._connections = deque(c for c in (*self._connections, request) if c.fileno() >= 0)
        if len(self._connections) > MAX_CONNECTIONS:
            with suppress(OSError):
                self._connections.popleft().shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def handle(self) -> None:
        with suppress(OSError, RuntimeError):  # the client disconnected, or Python is exiting
            super().handle()

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if token := self.server.token:
            request_token = parse_qs(query).get("token", [""])[0]
            is_authorized = secrets.compare_digest(request_token.encode(), token.encode())
        else:  # the Host check prevents DNS rebinding
            is_authorized = self._has_loopback_host()
        if not is_authorized:
            self.send_error(HTTPStatus.FORBIDDEN, explain="Open the link that edge-har printed")
        elif path == "/":
            self._send_response("text/html; charset=utf-8", PAGE.read_bytes())
        elif path == "/state":
            self._send_response("application/json", self.server.view.get_json())
        else:
            self.send_error(HTTPStatus.NOT_FOUND)

    def _has_loopback_host(self) -> bool:
        with suppress(ValueError):
            return is_loopback(urlsplit(f"//{self.headers.get('Host', '')}").hostname or "")
        return False

    def _send_response(self, content_type: str, body: bytes) -> None:
        self.send_response(HTTPStatus.OK)
        headers = HEADERS | {"Content-Type": content_type, "Content-Length": len(body)}
        for name, value in headers.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Disable the request log: URLs contain the token, and arrive several times a second."""
