"""Publishing events, state and health to an MQTT broker. docs/deploy.md lists the topics."""

import json
import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from secrets import token_hex
from typing import Any
from urllib.parse import unquote, urlsplit

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, LogLevel, MQTTErrorCode

from edge_har.activity.events import Event
from edge_har.errors import BadValueError, EdgeHarError
from edge_har.outputs.base import Output, Update, Write
from edge_har.outputs.mqtt_security import PREFIX, create_tls_context, find_tls_remedy, read_login
from edge_har.outputs.outbox import Outbox
from edge_har.outputs.status import Status
from edge_har.sources import Source
from edge_har.spec import Spec

PORTS = {"mqtt": 1883, "mqtts": 8883}
QUEUE_LIMIT = 100_000
MAX_IN_FLIGHT = 20
KEEPALIVE_SECONDS = 15
POLL_SECONDS, RETRY_SECONDS, FLUSH_SECONDS = 0.05, 1.0, 5.0
STATE_SECONDS, HEALTH_SECONDS = 1.0, 10.0
_LOGIN_VARIABLES = f"{PREFIX}USERNAME and {PREFIX}PASSWORD"

log = logging.getLogger(__name__)


class Mqtt(Output):
    """Publishes under `mqtt[s]://HOST[:PORT][/TOPIC]`. Events are queued on disk until sent."""

    def __init__(self, url: str) -> None:
        if "@" in url:
            raise BadValueError(f"other users can read a login in the URL; set {_LOGIN_VARIABLES}")
        try:
            parts = urlsplit(url, allow_fragments=False)
            host = (parts.hostname or "").encode("idna").decode()
            self.address = host, parts.port or PORTS[parts.scheme]
            self.topic = unquote(parts.path).strip("/") or f"edge-har/{socket.gethostname()}"
            if not host or parts.scheme not in PORTS or parts.query or set("+#") & set(self.topic):
                raise ValueError
        except (ValueError, KeyError):
            raise BadValueError(
                "give --mqtt as mqtt://HOST[:PORT][/TOPIC], or mqtts:// for TLS, with no +, # or ?"
            ) from None
        self.login = read_login(host, uses_tls=parts.scheme == "mqtts")
        self.tls = create_tls_context(uses_tls=parts.scheme == "mqtts")

    @contextmanager
    def open(self, source: Source, spec: Spec) -> Iterator[Write]:
        destination = "{}:{}/{}".format(*self.address, self.topic)
        with closing(Outbox(destination, QUEUE_LIMIT)) as outbox:
            session = _Session(self, source, spec, outbox)
            try:
                yield session.write
            except BaseException:
                if error_message := session.close():
                    log.warning("%s", error_message)
                raise
            if error_message := session.close():
                raise EdgeHarError(error_message)


class _Session:
    """The MQTT connection of one run. One thread owns the client, to preserve event order."""

    def __init__(self, broker: Mqtt, source: Source, spec: Spec, outbox: Outbox) -> None:
        self._address, self._topic = broker.address, broker.topic
        self._name = "the broker at {}:{}".format(*broker.address)
        self._status = Status(source, spec)
        self._outbox, self._is_live, self._run_id = outbox, source.live, token_hex(7)
        self._client = client = Client(CallbackAPIVersion.VERSION2, f"edge-har-{self._run_id}")
        client.will_set(f"{self._topic}/status", "lost", qos=1, retain=True)
        if broker.tls:
            client.tls_set_context(broker.tls)
            client.on_log = self._on_log
        self._port_hint = f"; check that this port is {'' if broker.tls else 'not '}for TLS"
        client.username_pw_set(*broker.login)
        self._in_flight: dict[int, int | None] = {}  # an event's outbox row id, by message id
        self._last_row_id = self._ack_count = 0
        self._state_due = self._health_due = 0.0
        self._ever_connected = self._warned = False
        self._closing = self._sent_final_status = self._abandoned = False
        self._fatal_error: str | None = None
        client.on_connect, client.on_publish = self._on_connect, self._on_publish
        self._thread = threading.Thread(target=self._run_client_loop, name="mqtt", daemon=True)
        self._thread.start()

    def write(self, update: Update) -> None:
        self._status.write(update)
        if update.events:
            self._enqueue_events(update.events)
        if self._fatal_error and update.chunk:
            message, self._fatal_error = self._fatal_error, None
            raise EdgeHarError(message)

    def _enqueue_events(self, events: Sequence[Event]) -> None:
        outbox = self._outbox
        context = {"run_id": self._run_id, "unix_time": round(time.time(), 3)}
        # A file can produce events faster than a broker accepts them, so it waits for free space.
        while not self._is_live and outbox.count > max(0, QUEUE_LIMIT - len(events)):
            if not (self._client.is_connected() and self._thread.is_alive()):
                break
            time.sleep(POLL_SECONDS)
        has_dropped = outbox.dropped_count > 0
        outbox.append([json.dumps(event.to_dict() | context) for event in events])
        if outbox.dropped_count and not has_dropped:
            log.warning("%s is %d events behind; the oldest are dropped", self._name, QUEUE_LIMIT)
        self._state_due = 0

    def close(self) -> str | None:
        """Flush until acknowledgements stop, and return an error message or None."""
        self._closing, previous_count = True, -1
        while previous_count != self._ack_count:
            previous_count = self._ack_count
            self._thread.join(FLUSH_SECONDS)
        self._abandoned = True
        outbox = self._outbox
        unsent_count = outbox.dropped_count + outbox.count
        if self._fatal_error or not unsent_count:
            return self._fatal_error
        return (
            f"{unsent_count} events did not reach {self._name}, of which {outbox.count} are kept "
            f"in {outbox.path} for the next run; check its address and the network"
        )

    def _run_client_loop(self) -> None:
        while not self._abandoned:
            try:
                self._client.connect(*self._address, KEEPALIVE_SECONDS)
                while self._client.loop(POLL_SECONDS) == MQTTErrorCode.MQTT_ERR_SUCCESS:
                    if self._abandoned or (
                        self._client.is_connected() and self._send_due_messages()
                    ):
                        self._client.disconnect()
                        return
                self._report_failure("it closed the connection" + self._port_hint)
            except ssl.SSLCertVerificationError as error:
                self._report_failure(error.verify_message, find_tls_remedy(error))
            except (ssl.SSLEOFError, ConnectionResetError):
                self._report_failure("it closed the connection" + self._port_hint)
            except OSError as error:
                self._report_failure(error.strerror or str(error), find_tls_remedy(error))
            except EdgeHarError as error:  # the outbox failed
                self._fatal_error = str(error)
            if self._fatal_error:
                return
            time.sleep(RETRY_SECONDS)

    def _send_due_messages(self) -> bool:
        """Publish the due messages. Return True once the final status has been acknowledged."""
        closing, now = self._closing, time.monotonic()
        if self._outbox.count and (free_count := MAX_IN_FLIGHT - len(self._in_flight)) > 0:
            for row_id, payload in self._outbox.read_messages(self._last_row_id, free_count):
                self._publish_message("events", payload, row_id)
                self._last_row_id = row_id
        if self._in_flight:
            return False
        if self._sent_final_status:
            return True
        self._sent_final_status = closing
        if closing or now >= self._health_due:
            backlog = {"queued": self._outbox.count, "dropped": self._outbox.dropped_count}
            health = self._status.get_health() | backlog | {"run_id": self._run_id}
            self._publish_message("health", json.dumps(health))
            # Repeated, because the will of an expired connection may overwrite it.
            self._publish_message("status", "stopped" if closing else "running")
            self._health_due = now + HEALTH_SECONDS
        if closing or now >= self._state_due:
            self._state_due = now + STATE_SECONDS
            self._publish_message("state", json.dumps(self._status.get_state()))
        return False

    def _publish_message(self, topic: str, text: str, row_id: int | None = None) -> None:
        sent = self._client.publish(f"{self._topic}/{topic}", text, qos=1, retain=topic != "events")
        self._in_flight[sent.mid] = row_id

    def _on_publish(self, _client: Client, _data: Any, message_id: int, *_: Any) -> None:
        if row_id := self._in_flight.pop(message_id, None):
            self._outbox.remove(row_id)
        self._ack_count += 1

    def _on_log(self, _client: Client, _data: Any, level: int, message: str) -> None:
        """Report a rejected client certificate, which paho only logs: TLS 1.3 checks it late."""
        if level == LogLevel.MQTT_LOG_ERR and (remedy := find_tls_remedy(message)):
            self._report_failure(message, remedy)

    def _on_connect(self, _client: Client, _data: Any, _flags: Any, reason: Any, *_: Any) -> None:
        if reason.is_failure:
            remedy = None if reason == "Server unavailable" else f"check {_LOGIN_VARIABLES}"
            self._report_failure(str(reason), remedy)
            return
        if self._warned:
            log.info("%s is reconnected", self._name)
        self._ever_connected, self._warned, self._sent_final_status = True, False, False
        self._state_due, self._health_due, self._port_hint = 0, 0, ""

    def _report_failure(self, reason: str, remedy: str | None = None) -> None:
        """Warn once. A failure with a `remedy` is permanent: fatal before the first connection."""
        if remedy and not self._ever_connected:
            self._fatal_error = f"cannot use {self._name} ({reason}); {remedy}"
        elif not (self._warned or self._fatal_error):
            self._warned = True
            reason += f"; {remedy}" if remedy else ""
            log.warning("cannot reach %s (%s); retrying, with events queued", self._name, reason)
