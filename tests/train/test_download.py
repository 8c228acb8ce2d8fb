import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import safetensors.numpy
from huggingface_hub import constants

from edge_har_train.networks.backbones import download_weights

CONTENT = safetensors.numpy.save({"kernel": np.arange(3.0)})


class HubHandler(BaseHTTPRequestHandler):
    """Serves `CONTENT` over HTTP/1.0, so that every request opens a new connection."""

    def do_HEAD(self):
        self.send_response(200)
        self.send_header("X-Repo-Commit", "0" * 40)
        self.send_header("ETag", "1" * 40)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)


def test_large_hub_timeouts_do_not_overflow(tmp_path, monkeypatch):
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
        monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 1_500_000_000)
        try:
            assert download_weights("local/model")["kernel"].tolist() == [0, 1, 2]
        finally:
            server.shutdown()
