"""A queue of messages on disk, which survives a restart or SIGKILL of the process."""

import hashlib
import itertools
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from edge_har.errors import EdgeHarError

_SCHEMA = """
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
BEGIN EXCLUSIVE;
CREATE TABLE IF NOT EXISTS messages (id INTEGER PRIMARY KEY AUTOINCREMENT, payload TEXT NOT NULL);
COMMIT;
"""
_INSERT = "INSERT INTO messages (payload) VALUES (?)"
_DELETE_OLDEST = "DELETE FROM messages WHERE id IN (SELECT id FROM messages ORDER BY id LIMIT ?)"


class Outbox:
    """A FIFO queue for `destination` that drops its oldest messages beyond `max_count`.

    Each open outbox locks one database, so concurrent runs never send each other's messages. It
    imports the messages of every unlocked database for its destination. It is thread-safe.
    """

    def __init__(self, destination: str, max_count: int) -> None:
        state_home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state"
        directory = Path(state_home, "edge-har")
        stem = f"outbox-{hashlib.sha256(os.fsencode(destination)).hexdigest()[:16]}"
        self.path, self._max_count, self._lock = directory, max_count, threading.Lock()
        self.dropped_count = 0
        with self._lock_storage():
            directory.mkdir(0o700, parents=True, exist_ok=True)
            for index in itertools.count():
                self.path = directory / f"{stem}-{index}.sqlite3"
                if database := _lock_database(self.path):
                    break
            assert database
            self._database = database
            for path in sorted(set(directory.glob(f"{stem}-*.sqlite3")) - {self.path}):
                self._move_messages(path)
            self.count: int = database.execute("SELECT count(*) FROM messages").fetchone()[0]

    def append(self, payloads: list[str]) -> None:
        with self._lock_storage():
            excess_count = max(0, self.count + len(payloads) - self._max_count)
            with self._database as database:
                database.executemany(_INSERT, zip(payloads))
                database.execute(_DELETE_OLDEST, [excess_count])
            self.count += len(payloads) - excess_count
            self.dropped_count += excess_count

    def read_messages(self, row_id: int, max_count: int) -> list[tuple[int, str]]:
        """Return the id and payload of the oldest messages whose id is above `row_id`."""
        query = "SELECT id, payload FROM messages WHERE id > ? ORDER BY id LIMIT ?"
        with self._lock_storage():
            return self._database.execute(query, [row_id, max_count]).fetchall()

    def remove(self, row_id: int) -> None:
        with self._lock_storage(), self._database as database:
            self.count -= database.execute("DELETE FROM messages WHERE id = ?", [row_id]).rowcount

    def close(self) -> None:
        with self._lock_storage():
            self._database.close()

    def _move_messages(self, path: Path) -> None:
        """Import another outbox's messages. The copy commits before deletion, for crash safety."""
        own_path, self.path = self.path, path  # an error names the database that is being read
        if other := _lock_database(path):
            with closing(other), other, self._database as database:
                rows = other.execute("SELECT payload FROM messages ORDER BY id")
                database.executemany(_INSERT, rows)
                other.execute("DELETE FROM messages")
        self.path = own_path

    @contextmanager
    def _lock_storage(self) -> Iterator[None]:
        """Hold the lock, and convert storage errors to `EdgeHarError`."""
        try:
            with self._lock:
                yield
        except (OSError, sqlite3.Error) as error:
            raise EdgeHarError(
                f"cannot use the MQTT outbox {self.path} ({error}); free some space, delete it if "
                "it is damaged, or set XDG_STATE_HOME to a writable directory"
            ) from error


def _lock_database(path: Path) -> sqlite3.Connection | None:
    """Return a connection with an exclusive lock, or None if another connection has the lock."""
    # Never open an existing file here: closing it would release this process's POSIX locks on it.
    with suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    database = sqlite3.connect(path, timeout=0, check_same_thread=False)
    try:
        database.executescript(_SCHEMA)
    except sqlite3.Error as error:
        database.close()
        if error.sqlite_errorname.startswith("SQLITE_BUSY"):
            return None
        raise
    return database
