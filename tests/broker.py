"""A real MQTT broker on loopback."""

import getpass
import json
import socket
import subprocess

from paho.mqtt.client import CallbackAPIVersion, Client

from tests.runs import wait_until


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Broker:
    """A mosquitto process with session persistence, and a persistent-session subscriber."""

    def __init__(self, program, directory):
        self._program, self._directory, self.port = program, directory, find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}/gym/1"
        self.messages, self._subscriber = [], None
        self.settings = [f"user {getpass.getuser()}", "per_listener_settings true"]
        self.settings += ["persistence true", "max_queued_messages 0", "log_dest none"]
        self.settings += [f"listener {self.port} 127.0.0.1", "allow_anonymous true"]

    def start(self):
        (self._directory / "broker.conf").write_text("\n".join(self.settings) + "\n")
        self._process = subprocess.Popen([self._program, "-c", "broker.conf"], cwd=self._directory)
        wait_until(lambda: is_listening(self.port))
        if not self._subscriber:
            self._subscribe()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def close(self):
        if self._subscriber:
            self._subscriber.disconnect()
            self._subscriber.loop_stop()
            self.stop()

    def _subscribe(self):
        granted = []
        self._subscriber = client = Client(CallbackAPIVersion.VERSION2, "a", clean_session=False)
        client.on_message = lambda _, __, message: self.messages.append(message)
        client.on_subscribe = lambda *_: granted.append(True)
        client.reconnect_delay_set(0.1, 0.1)
        client.connect("127.0.0.1", self.port)
        client.subscribe("gym/1/#", qos=1)
        client.loop_start()
        wait_until(lambda: granted)

    def get_payloads(self, topic):
        """Return the payloads received on `topic`, without at-least-once duplicates of events."""
        texts = [m.payload.decode() for m in self.messages[:] if m.topic == f"gym/1/{topic}"]
        if topic == "status":
            return texts
        return list(map(json.loads, dict.fromkeys(texts) if topic == "events" else texts))
