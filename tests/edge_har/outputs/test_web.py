import base64
import json
import os
import re
import socket
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import cv2
import numpy as np
import pytest
from selenium import webdriver

from edge_har import EdgeHarError, Event, Prediction, Recognizer
from edge_har.outputs import Update
from edge_har.outputs.web import TOKEN_VARIABLE, WebPage, server, view
from edge_har.sources import Chunk, open_source
from edge_har.spec import PoseInput, Spec
from tests.runs import Run, wait_until

TOKEN = "0123456789+abc/def&é"
LABELS = ("<img src=x onerror=alert(1)>", "squat")
OFFLINE_FLAGS = "disable-gpu disable-quic no-first-run disable-background-networking disable-sync"


@pytest.fixture(scope="module")
def browser(tool):
    options = webdriver.ChromeOptions()
    options.binary_location = tool("chromium")
    for flag in ["headless", "disable-component-update", *OFFLINE_FLAGS.split()]:
        options.add_argument(f"--{flag}")
    if os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    phone = {"width": 360, "height": 740, "pixelRatio": 1}
    options.add_experimental_option("mobileEmulation", {"deviceMetrics": phone})
    with webdriver.Chrome(options, webdriver.ChromeService(tool("chromedriver"))) as driver:
        yield driver


@pytest.fixture
def start_page(monkeypatch):
    """Yield a function that serves a pose model's page and returns `(url, write)`."""
    monkeypatch.setattr(view, "CACHE_SECONDS", 0)
    with ExitStack() as stack:

        def start_server():
            output, source = WebPage("0"), stack.enter_context(open_source("loop://"))
            write = stack.enter_context(output.open(source, Spec(PoseInput(), LABELS, 4, 1, 10)))
            return output.url, write

        yield start_server


def http_get(url, path="/state", **headers):
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as connection:
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read()


def wait_for_text(browser, selector, pattern):
    script = "return document.querySelector(arguments[0]).innerText"
    return wait_until(lambda: re.search(pattern, browser.execute_script(script, selector)))


def wait_for_url(run):
    return wait_until(lambda: re.search(r"live page: (\S+)", run.log))[1]


def test_mobile_browser_displays_sensor_run_until_completion(browser):
    with Run("--web-address", 0) as run:
        browser.get(wait_for_url(run))
        run.feed(2)
        wait_for_text(browser, "#bouts", r"Jogging\s+0:\d\d.*\s+Walking")
        wait_for_text(browser, "#scores", r"Jogging\s+(100|[6-9]\d)%")
        wait_for_text(browser, "#health", r"received\s+480\s+lost\s+0")
        lines = "return [...document.querySelectorAll('polyline')].map(line => line.points.length)"
        assert browser.execute_script(lines) == [pytest.approx(160, abs=1)] * 3
        assert browser.execute_script("return document.documentElement.scrollWidth") == 360
        assert not browser.get_log("browser")
        assert run.stop() == 0
    wait_for_text(browser, "#prediction", "offline")


def test_pose_page_renders_skeleton_and_reps_and_escapes_labels(browser, start_page, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    url, write = start_page()
    frame = np.full((1, 240, 320, 3), (200, 0, 0), np.uint8)
    joints = np.zeros((17, 3), np.float32)
    joints[[5, 6]] = (100, 50, 1), (100, 150, 1)
    events = [Event("bout_end", 1, LABELS[0], 0, 9, 4), Event("rep", 2, LABELS[0], 10, 15, 3)]
    prediction = Prediction(15, np.array([0.9, 0.1]), LABELS[0], 0.9)
    update = Update(Chunk(frame, np.zeros(1)), [prediction], joints, events)
    browser.get(url)
    wait_until(lambda: write(update) or browser.find_element("id", "count").text == "3 reps")
    wait_for_text(browser, "#scores", re.escape(LABELS[0]))
    assert len(browser.find_elements("tag name", "img")) == 1
    jpeg = base64.b64decode(browser.find_element("id", "frame").get_attribute("src")[23:])
    image = cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)[..., ::-1]
    np.testing.assert_allclose(image[400, 200], (200, 0, 0), atol=10)
    assert image[200, 200].min() > 180  # between the shoulders


def test_rep_totals_include_ended_and_open_bouts(start_page):
    url, write = start_page()
    kinds = [("rep", 1, 3), ("bout_end", 1, 4), ("bout_start", 2, 0), ("rep", 2, 2)]
    write(Update(None, [], None, [Event(kind, n, "squat", 0, 1, reps) for kind, n, reps in kinds]))
    state = json.loads(http_get(url)[1])
    assert state["reps"] == {"squat": 6}
    assert [(bout["id"], bout["count"]) for bout in state["bouts"]] == [(2, 2), (1, 4)]


def test_page_renders_multilabel_and_regression_predictions(browser, start_page):
    url, write = start_page()
    browser.get(url)
    scores = np.float32([0.75, 12.5])
    write(Update(None, [Prediction(1, scores, None, 1.0, task="regression")], None))
    wait_for_text(browser, "#prediction", r"0\.75 · 12\.5")
    wait_for_text(browser, "#scores", r"squat\s+12\.5$")
    write(Update(None, [Prediction(2, scores, "a", 1.0, None, "multilabel", ("a", "b"))], None))
    wait_for_text(browser, "#prediction", "a, b")


def test_cross_origin_fetch_and_iframe_are_blocked(browser, start_page, serve):
    url, _ = start_page()

    def serve_other_origin(handler):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(f'<!doctype html><iframe src="{url}"></iframe>'.encode())

    fetch = "return fetch(arguments[0]).then(() => 'read', () => 'refused')"
    browser.get(url)
    assert browser.execute_script(fetch, f"{url}state") == "read"
    browser.get(serve(serve_other_origin))
    assert browser.execute_script(fetch, f"{url}state") == "refused"
    browser.switch_to.frame(0)
    assert not browser.find_elements("id", "prediction")


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:9", 200),
        ("[::1]", 200),
        ("a.example", 403),
        ("127.0.0.1.example", 403),
        ("[", 403),
    ],
)
def test_only_loopback_host_headers_are_served_without_a_token(start_page, host, status):
    assert http_get(start_page()[0], Host=host)[0] == status


def test_token_is_required_on_every_path_and_is_not_logged(start_page, monkeypatch, caplog):
    caplog.set_level("INFO")
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    url, _ = start_page()
    query = urlsplit(url).query
    assert http_get(url, f"/state?{query}", Host="pi.example")[0] == 200
    assert http_get(url, f"/page.html?{query}")[0] == 404
    for path in ("/", "/state", "/state?token=", f"/state?{query}x", "/state?token=%ff"):
        assert http_get(url, path)[0] == 403
    assert "live page" in caplog.text and TOKEN[:10] not in caplog.text


def test_token_is_generated_for_non_loopback_address():
    assert not any(WebPage(address).token for address in ("80", ":80", "localhost:80", "[::1]:80"))
    tokens = {WebPage(address).token for address in ("0.0.0.0:80", "[::]:80", "0:80", "pi:80")}
    assert len(tokens) == 4 and all(len(token) > 20 for token in tokens)


def test_invalid_address_busy_port_and_short_token_raise_errors(monkeypatch):
    for address in ("pi", "1:99999", "-1"):
        with pytest.raises(EdgeHarError, match="HOST:PORT"):
            WebPage(address)
    with socket.create_server(("127.0.0.1", 0)) as occupied:
        output = WebPage(str(occupied.getsockname()[1]))
        with pytest.raises(EdgeHarError, match="another --web-address"):
            next(Recognizer("pocket").run("simulated", [output]))
    monkeypatch.setenv(TOKEN_VARIABLE, "short")
    with pytest.raises(EdgeHarError, match="16 characters"):
        WebPage()


def test_stalled_clients_block_neither_the_run_nor_other_clients():
    with Run("--web-address", 0) as run, ExitStack() as clients:
        url = wait_for_url(run)
        for index in range(2 * server.MAX_CONNECTIONS):
            client = clients.enter_context(
                socket.create_connection(("127.0.0.1", urlsplit(url).port))
            )
            client.sendall(b"GET /state HTTP/1.0\r\nHost: localhost\r\n" + b"\r\n" * (index % 2))
        run.feed(3)
        wait_until(lambda: json.loads(http_get(url)[1])["health"]["received"] == 720)
        assert run.stop() == 0
