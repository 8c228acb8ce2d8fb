"""A live web page. Clients poll for the latest state, so they never block the run."""

import logging
import os
import secrets
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from edge_har.errors import BadValueError, EdgeHarError
from edge_har.outputs.base import Output, Write
from edge_har.outputs.loopback import is_loopback
from edge_har.outputs.web.server import Server
from edge_har.outputs.web.view import View
from edge_har.sources import Source
from edge_har.spec import Spec

ADDRESS = "127.0.0.1:8080"
TOKEN_VARIABLE, MIN_TOKEN_LENGTH = "EDGE_HAR_WEB_TOKEN", 16

log = logging.getLogger(__name__)


class WebPage(Output):
    """Serves the page on `[HOST:]PORT`. Non-loopback hosts require a token, generated if unset."""

    url = ""
    """The page's URL, including the token. It is set when the run starts."""

    def __init__(self, address: str = ADDRESS) -> None:
        host, _, port = address.rpartition(":")
        if not (port.isdecimal() and len(port) <= 5 and int(port) < 1 << 16):
            raise BadValueError(f"give --web-address as PORT or HOST:PORT, not {address!r}")
        self._host, self._port = host.strip("[]") or "127.0.0.1", int(port)
        self._given_token = os.environ.get(TOKEN_VARIABLE) or None
        if self._given_token and len(self._given_token) < MIN_TOKEN_LENGTH:
            raise BadValueError(
                f"{TOKEN_VARIABLE} needs {MIN_TOKEN_LENGTH} characters or more; "
                "generate one with `openssl rand -hex 16`"
            )
        needs_token = not is_loopback(self._host)
        self.token = self._given_token or (secrets.token_urlsafe(16) if needs_token else None)

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        view = View(source, spec)
        try:
            server = Server((self._host, self._port), view, self.token)
        except (OSError, TypeError) as error:  # TypeError is a name that cannot be encoded
            raise EdgeHarError(
                f"cannot serve on {self._host}:{self._port} ({error}); give another --web-address"
            ) from error
        with server:
            threading.Thread(target=server.serve_forever, args=(0.2,), daemon=True).start()
            try:
                self._log_url(server.server_address[1], source.live)
                yield view.write
            finally:
                server.shutdown()

    def _log_url(self, port: int, live: bool) -> None:
        host = f"[{self._host}]" if ":" in self._host else self._host
        if self._host in ("0.0.0.0", "::"):
            host = f"{socket.gethostname().partition('.')[0]}.local"
        base_url = f"http://{host}:{port}/"
        self.url = f"{base_url}?token={quote(self.token)}" if self.token else base_url
        # A persistent token is not logged.
        logged_url = f"{base_url}?token=${TOKEN_VARIABLE}" if self._given_token else self.url
        log.info("live page: %s", logged_url)
        if not live:
            log.warning("a file is read at full speed, and the page stops at its end")
