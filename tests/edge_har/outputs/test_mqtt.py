import json
import socket
import stat
import subprocess
import time
from contextlib import closing, contextmanager

import pytest

from edge_har import EdgeHarError, Event, Recognizer
from edge_har.outputs import Update, mqtt
from edge_har.outputs.outbox import Outbox
from edge_har.sources import open_source
from tests.broker import Broker, find_free_port
from tests.runs import Run, wait_until


@pytest.fixture
def broker(tool, tmp_path):
    broker = Broker(tool("mosquitto"), tmp_path)
    yield broker
    broker.close()


@contextmanager
def open_publisher(url, is_live=True):
    """Yield `send(ids)`, which writes one event for each id."""
    spec = Recognizer("pocket").spec
    with open_source("loop://", spec) as source:
        source.live = is_live
        with mqtt.Mqtt(url).open(source, spec) as write:
            yield lambda ids: write(
                Update(None, [], None, [Event("bout_end", n, "Walking", 0, 1, 2) for n in ids])
            )


def get_events_without_context(broker):
    return [
        {key: value for key, value in event.items() if key not in ("run_id", "unix_time")}
        for event in broker.get_payloads("events")
    ]


@pytest.mark.parametrize("method", ["terminate", "kill"])
def test_next_run_publishes_unsent_events_of_a_stopped_run(broker, state_directory, method):
    broker.start()
    broker.stop()
    start_time = time.time()
    with Run("--mqtt", broker.url) as run:
        run.feed(3)
        getattr(run.process, method)()
        run.wait()
    end_time = time.time()
    modes = {stat.S_IMODE(path.stat().st_mode) for path in state_directory.iterdir()}
    assert (stat.S_IMODE(state_directory.stat().st_mode), modes) == (0o700, {0o600})
    broker.start()
    with open_publisher(broker.url) as send:
        send([99])
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    *earlier_events, new_event = broker.get_payloads("events")
    assert len(run.events) > 3
    assert get_events_without_context(broker)[: len(run.events)] == run.events
    assert all(start_time < event["unix_time"] < end_time for event in earlier_events)
    assert len({event["run_id"] for event in earlier_events}) == 1
    assert earlier_events[0]["run_id"] != new_event["run_id"]
    assert broker.get_payloads("health")[-1]["run_id"] == new_event["run_id"]


def test_events_of_concurrent_runs_are_each_sent_once(broker, monkeypatch):
    broker.start()
    broker.stop()
    with Run("--mqtt", broker.url) as run, monkeypatch.context() as patch:
        run.feed(2)
        patch.setattr(mqtt, "FLUSH_SECONDS", 0.1)
        with pytest.raises(EdgeHarError, match="2 are kept"), open_publisher(broker.url) as send:
            send([98, 99])
    broker.start()
    for _ in range(2):
        with open_publisher(broker.url):
            pass
    wait_until(lambda: broker.get_payloads("status").count("stopped") == 2)
    events = [json.loads(x.payload) for x in broker.messages if x.topic.endswith("events")]
    assert events == broker.get_payloads("events")
    assert [event["id"] for event in events[-2:]] == [98, 99]
    assert get_events_without_context(broker)[: len(run.events)] == run.events


def test_outbox_is_per_destination_and_reports_corruption():
    with closing(Outbox("a", 10)) as outbox:
        outbox.append(["payload"])
    with closing(Outbox("b", 10)) as other:
        assert other.count == 0
    outbox.path.write_bytes(b"not a database" * 100)
    with pytest.raises(EdgeHarError, match=f"{outbox.path.name}.*delete it"):
        Outbox("a", 10)


def test_file_source_blocks_on_broker_instead_of_dropping_events(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "QUEUE_LIMIT", 5)
    broker.start()
    with open_publisher(broker.url, is_live=False) as send:
        wait_until(lambda: broker.get_payloads("status"))
        for index in range(30):
            send([index])
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    assert [event["id"] for event in broker.get_payloads("events")] == list(range(30))


def test_no_event_is_lost_on_broker_outage_or_sigterm(broker):
    broker.start()
    with Run("--mqtt", broker.url) as run:
        run.feed(2)
        wait_until(lambda: broker.get_payloads("events"))
        broker.stop()
        wait_until(lambda: "cannot reach" in run.log)
        event_count = len(run.events)
        run.feed(8)
        assert len(run.events) > event_count + 8
        broker.start()
        wait_until(lambda: "is reconnected" in run.log)
        run.feed(1)
        assert run.stop() == 0
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    assert get_events_without_context(broker) == run.events
    assert run.events[-1]["kind"] == "bout_end"
    assert broker.get_payloads("health")[-1]["received"] == 11 * 12 * 20
    assert wait_until(lambda: broker.get_payloads("state")[-1]["bouts"][0] == run.events[-1])
    assert "lost" not in broker.get_payloads("status")[-1:]


def test_broker_restart_under_load_preserves_all_events_in_order(broker):
    broker.start()
    with open_publisher(broker.url) as send:
        send(range(3000))
        wait_until(lambda: broker.get_payloads("events"))
        broker.stop()
        send(range(3000, 3100))
        broker.start()
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    assert [event["id"] for event in broker.get_payloads("events")] == list(range(3100))


def test_full_queue_drops_the_oldest_events_and_warns(broker, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "QUEUE_LIMIT", 5)
    broker.start()
    broker.stop()
    with pytest.raises(EdgeHarError, match="3 events did not"), open_publisher(broker.url) as send:
        send(range(8))
        broker.start()
    wait_until(lambda: "stopped" in broker.get_payloads("status"))
    assert [event["id"] for event in broker.get_payloads("events")] == [3, 4, 5, 6, 7]
    assert broker.get_payloads("health")[-1]["dropped"] == 3
    assert "5 events behind" in caplog.text


def test_unsent_events_raise_an_error_on_close(broker, monkeypatch):
    monkeypatch.setattr(mqtt, "FLUSH_SECONDS", 0.1)
    with pytest.raises(EdgeHarError, match="2 events did not"), open_publisher(broker.url) as send:
        send(range(2))


def test_killed_run_triggers_the_last_will_message(broker):
    broker.start()
    with Run("--mqtt", broker.url):
        wait_until(lambda: broker.get_payloads("status") == ["running"])
    wait_until(lambda: broker.get_payloads("status")[-1] == "lost")


@pytest.fixture
def secure_url(broker, tool, tmp_path, monkeypatch):
    """Provide the URL of a listener that requires TLS, a client certificate and a password."""
    pem, port = str(tmp_path / "both.pem"), find_free_port()
    request = "req -x509 -newkey ed25519 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([tool("openssl"), *request.split(), "-keyout", pem, "-out", pem], check=True)
    login = ["-c", "-b", tmp_path / "passwords", "pi", "sesame"]
    subprocess.run([tool("mosquitto_passwd"), *login], check=True)
    broker.settings += [f"listener {port} 127.0.0.1", "password_file passwords"]
    broker.settings += [f"{name}file {pem}" for name in ("ca", "cert", "key")]
    broker.settings += ["require_certificate true"]
    broker.start()
    for name, value in {"CA": pem, "CERT": pem, "USERNAME": "pi", "PASSWORD": "sesame"}.items():
        monkeypatch.setenv(f"EDGE_HAR_MQTT_{name}", value)
    return f"mqtts://127.0.0.1:{port}/gym/1"


def test_tls_settings_and_credentials_are_read_from_the_environment(broker, secure_url):
    with open_publisher(secure_url) as send:
        send([7])
    assert wait_until(lambda: broker.get_payloads("events"))[0]["id"] == 7


@pytest.mark.parametrize(("name", "value"), [("PASSWORD", "barley"), ("CA", "")])
def test_wrong_password_or_untrusted_broker_exits_with_status_1(
    cli, broker, secure_url, monkeypatch, name, value
):
    monkeypatch.setenv(f"EDGE_HAR_MQTT_{name}", value)
    process = cli("run", "pocket", "simulated", "--mqtt", secure_url, check=False)
    assert process.returncode == 1
    assert f"EDGE_HAR_MQTT_{name}" in process.stderr.splitlines()[-1]
    assert "barley" not in process.stderr and "cannot reach" not in process.stderr
    assert not broker.messages


@pytest.mark.parametrize(
    ("url", "settings", "remedy"),
    [
        ("127.0.0.1", {}, "mqtt://HOST"),
        ("http://127.0.0.1:80", {}, "mqtt://HOST"),
        ("mqtt://127.0.0.1:99999", {}, "mqtt://HOST"),
        ("mqtt://127.0.0.1/gym/#", {}, "mqtt://HOST"),
        ("mqtt://pi:sesame@127.0.0.1", {}, "EDGE_HAR_MQTT_PASSWORD"),
        ("mqtt://127.0.0.1", {"CA": "ca.pem"}, "use mqtts://"),
        ("mqtts://127.0.0.1", {"CA": "missing.pem"}, "PEM files"),
    ],
)
def test_invalid_url_or_tls_settings_are_rejected_before_connecting(
    monkeypatch, url, settings, remedy
):
    for name, value in settings.items():
        monkeypatch.setenv(f"EDGE_HAR_MQTT_{name}", value)
    with pytest.raises(EdgeHarError, match=remedy) as error:
        mqtt.Mqtt(url)
    assert "sesame" not in str(error.value)


@pytest.fixture
def login_without_network(monkeypatch):
    def fail_on_network_use(*_, **__):
        pytest.fail("the network was used")

    for name in ("getaddrinfo", "gethostbyname", "create_connection", "socket"):
        monkeypatch.setattr(socket, name, fail_on_network_use)
    monkeypatch.setenv("EDGE_HAR_MQTT_USERNAME", "pi")
    monkeypatch.setenv("EDGE_HAR_MQTT_PASSWORD", "sesame")


@pytest.mark.parametrize("host", ["broker.invalid", "localhost.invalid", "127.0.0.1.invalid"])
def test_plaintext_password_to_another_host_requires_opt_in(
    login_without_network, monkeypatch, host
):
    monkeypatch.setenv("EDGE_HAR_MQTT_ALLOW_PLAINTEXT", "0")
    with pytest.raises(EdgeHarError, match=r"mqtts://.*ALLOW_PLAINTEXT=1") as error:
        mqtt.Mqtt(f"mqtt://{host}")
    assert "sesame" not in str(error.value)
    assert mqtt.Mqtt(f"mqtts://{host}").login == ("pi", "sesame")
    monkeypatch.setenv("EDGE_HAR_MQTT_ALLOW_PLAINTEXT", "1")
    assert mqtt.Mqtt(f"mqtt://{host}").login == ("pi", "sesame")


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::1]"])
def test_plaintext_password_to_loopback_is_allowed(login_without_network, host):
    assert mqtt.Mqtt(f"mqtt://{host}").login == ("pi", "sesame")


@pytest.fixture(scope="module")
def certificates(tool, tmp_path_factory):
    """Return a directory with `man mosquitto-tls` certificates and an expired certificate."""
    directory = tmp_path_factory.mktemp("certificates")
    sign = "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial"
    for line in (
        "req -new -x509 -days 9 -extensions v3_ca -keyout ca.key -out ca.crt -nodes -subj /CN=ca",
        "genrsa -out server.key 2048",
        "req -out server.csr -key server.key -new -subj /CN=localhost",
        f"{sign} -out server.crt -days 9",
        f"{sign} -out expired.crt -days 0",
    ):
        subprocess.run([tool("openssl"), *line.split()], cwd=directory, check=True)
    time.sleep(1)  # expired.crt is valid during the second in which it was signed
    return directory


@pytest.fixture
def start_tls_listener(broker, certificates, monkeypatch):
    def start_listener(certificate="server.crt", *settings):
        port = find_free_port()
        files = {"ca": "ca.crt", "cert": certificate, "key": "server.key"}
        broker.settings += [f"listener {port} 127.0.0.1", "allow_anonymous true", *settings]
        broker.settings += [f"{kind}file {certificates / name}" for kind, name in files.items()]
        broker.start()
        return port

    monkeypatch.setenv("EDGE_HAR_MQTT_CA", str(certificates / "ca.crt"))
    return start_listener


def test_ca_from_the_mosquitto_manual_is_accepted(broker, start_tls_listener):
    with open_publisher(f"mqtts://localhost:{start_tls_listener()}/gym/1") as send:
        send([7])
    assert wait_until(lambda: broker.get_payloads("events"))[0]["id"] == 7


@pytest.mark.parametrize(
    ("host", "listener", "trusts_ca", "remedy"),
    [
        ("127.0.0.1", [], True, "use the host name"),
        ("localhost", [], False, "set EDGE_HAR_MQTT_CA to the certificate of the CA"),
        ("localhost", ["expired.crt"], True, "renew the certificate"),
        ("localhost", ["server.crt", "require_certificate true"], True, "EDGE_HAR_MQTT_CERT"),
    ],
)
def test_tls_error_message_includes_remedy(
    start_tls_listener, monkeypatch, host, listener, trusts_ca, remedy
):
    url = f"mqtts://{host}:{start_tls_listener(*listener)}"
    if not trusts_ca:
        monkeypatch.delenv("EDGE_HAR_MQTT_CA")
    with pytest.raises(EdgeHarError, match=remedy), open_publisher(url):
        pass


def test_wrong_scheme_for_the_port_is_reported(broker, start_tls_listener, monkeypatch, caplog):
    monkeypatch.setattr(mqtt, "FLUSH_SECONDS", 0.1)
    tls_port = start_tls_listener()
    with open_publisher(f"mqtts://localhost:{broker.port}"):
        wait_until(lambda: "this port is for TLS" in caplog.text)
    monkeypatch.delenv("EDGE_HAR_MQTT_CA")
    with open_publisher(f"mqtt://localhost:{tls_port}"):
        wait_until(lambda: "this port is not for TLS" in caplog.text)


def test_default_topic_contains_the_host_name():
    output = mqtt.Mqtt("mqtts://localhost")
    assert output.address == ("localhost", 8883)
    assert output.topic == f"edge-har/{socket.gethostname()}"
