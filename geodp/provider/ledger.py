"""The state folder: a key and a ledger that belong together, and transactions for many threads and processes.

Each transaction opens the ledger, uses a rollback journal, and closes it again. A write-ahead log would be quicker, but
SQLite before 3.51.3 can lose commits from it when a checkpoint meets a writer. It also needs a connection that stays
open, and a process that inherits one through a fork can safely neither close it nor work beside it.
"""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from geodp.atomic_write import PARTIAL
from geodp.errors import DataError
from geodp.noise.keys import Key
from geodp.state import KEPT_KEY

LEDGER, KEY, PENDING_KEY = "ledger.sqlite", "provider.key", "pending.key"
PATIENCE = 30.0  # seconds to wait for other processes
_POLL = 0.001  # seconds between tries for the lock: about as long as a request holds it
_SETTINGS = ("secure_delete = ON", "synchronous = EXTRA", "temp_store = MEMORY")
_APPLICATION_ID = int.from_bytes(b"GeDP", "big")

# The statements that lead to each version. A new ledger runs them all, and an old one those that it lacks, so none may
# ever be edited. Times are Unix seconds, a user is a canonical id or '' for none, and every lat and lon is a report.
_VERSIONS = (
    (
        """CREATE TABLE folder (
            key_fingerprint TEXT NOT NULL, interval REAL NOT NULL, daily_cap INTEGER NOT NULL,
            retention REAL NOT NULL)""",
        """CREATE TABLE permissions (
            user TEXT NOT NULL, app TEXT NOT NULL, access TEXT NOT NULL, epsilon REAL, hard_limit REAL,
            PRIMARY KEY (user, app))""",
        """CREATE TABLE last_reports (
            user TEXT NOT NULL, setting TEXT NOT NULL, time REAL NOT NULL,
            lat REAL NOT NULL, lon REAL NOT NULL, radius REAL NOT NULL, PRIMARY KEY (user, setting))""",
        """CREATE TABLE history (
            time REAL NOT NULL, user TEXT NOT NULL, app TEXT NOT NULL, outcome TEXT NOT NULL,
            lat REAL, lon REAL, radius REAL)""",
        """CREATE TABLE spending (
            user TEXT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, early REAL NOT NULL, late REAL NOT NULL)""",
        "CREATE INDEX last_reports_by_time ON last_reports (time)",
        "CREATE INDEX history_by_time ON history (time)",
        "CREATE INDEX spending_by_user ON spending (user, kind)",
        "CREATE INDEX spending_by_time ON spending (early)",
    ),
    (
        "CREATE TABLE users (tag BLOB PRIMARY KEY, spelling TEXT) WITHOUT ROWID",
        "ALTER TABLE permissions ADD COLUMN decimals INTEGER NOT NULL DEFAULT 4",
        "ALTER TABLE permissions ADD COLUMN crowd TEXT",  # JSON, with the fields of `grants.Crowd`
        "ALTER TABLE last_reports ADD COLUMN is_zone_centre INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE folder ADD COLUMN zones BLOB",  # the path of the file
        "ALTER TABLE folder ADD COLUMN unfinished_erasures INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE folder ADD COLUMN clock_seen REAL",  # this and the next two: see `Records.expire`
        "ALTER TABLE folder ADD COLUMN clock_jump REAL NOT NULL DEFAULT 0",
        "ALTER TABLE folder ADD COLUMN clock_jumped_at REAL NOT NULL DEFAULT 0",
        "UPDATE folder SET clock_seen = (SELECT time FROM history ORDER BY rowid DESC LIMIT 1)",
        "DROP INDEX last_reports_by_time",
        "CREATE INDEX history_by_user ON history (user)",
    ),
)
_DEFAULT_LIMITS = (600.0, 48, 90 * 86_400.0)  # interval, daily cap and retention
_RESTORE = (
    f"Stop what uses the folder, and restore all of it from a backup. To keep the key and give up the permissions, "
    f"zones and history, delete {LEDGER}* and rename {KEY} to {PENDING_KEY}."
)

# POSIX file locks belong to a process, and a fork copies SQLite's record of them without the locks. So threads take
# turns, and so does a fork.
_turn = threading.Lock()


def set_up(folder: Path) -> None:
    """Make the folder if there is none, and bring an older one up to date. It survives a crash at any point.

    The key is first saved under a pending name. Then the ledger commits its fingerprint, which flushes the folder too,
    and only then does the key get its real name. So a key without a ledger, or a ledger without its key, always means
    that one was lost, and is never mistaken for a fresh start.
    """
    key, pending = folder / KEY, folder / PENDING_KEY
    with _our_turn(folder):
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not key.exists():
            with suppress(FileExistsError):
                os.close(os.open(folder / LEDGER, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
    with _opened(folder) as db:
        if not db.execute("SELECT 1 FROM sqlite_master").fetchone():
            if key.exists():
                raise _lost_ledger(folder)
            if not pending.exists():
                Key.generate().save(pending)
            db.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
            _upgrade(db, 0)
            db.execute(
                "INSERT INTO folder (key_fingerprint, interval, daily_cap, retention) VALUES (?, ?, ?, ?)",
                (_fingerprint(Key.load(pending)), *_DEFAULT_LIMITS),
            )
    with _opened(folder) as db:
        version = _version(db, folder)
        _make_private(folder)
        if pending.exists() and not key.exists():
            _own_key(db, pending)
            pending.rename(key)
        _own_key(db, key)
        _upgrade(db, version)


@contextmanager
def transaction(folder: Path, *, writes: bool = True) -> Iterator[tuple[sqlite3.Connection, Key]]:
    """Hold the ledger: alone, if the block `writes`. What it wrote is on disk when it ends, or undone if it raises."""
    with _opened(folder, "BEGIN IMMEDIATE" if writes else "BEGIN") as db:
        when_free(_version, db, folder)  # the first read waits for a writer
        yield db, _own_key(db, folder / KEY)


def when_free(action: Callable[..., Any], *arguments: object) -> Any:
    """Do it as soon as other processes let it.

    SQLite's own wait tries less and less often, so whoever has waited longest has the worst chance. Here all have
    the same.
    """
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return action(*arguments)
        except sqlite3.OperationalError as error:
            if not getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY"):
                raise
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(_POLL)


@contextmanager
def _opened(folder: Path, begin: str = "BEGIN IMMEDIATE") -> Iterator[sqlite3.Connection]:
    with _our_turn(folder), closing(when_free(_connect, folder)) as db:
        when_free(db.execute, begin)
        yield db
        when_free(db.execute, "COMMIT")


def _connect(folder: Path) -> sqlite3.Connection:
    if not (folder / LEDGER).exists():
        raise _lost_ledger(folder)
    # A plain path, since SQLite refuses the URI of a Windows share.
    db = sqlite3.connect(str(folder / LEDGER), timeout=0, isolation_level=None)
    try:
        for setting in _SETTINGS:
            db.execute(f"PRAGMA {setting}")
        if db.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:  # as geodp 0.1 left it
            _version(db, folder)
            db.execute("PRAGMA journal_mode = DELETE")
    except BaseException:
        db.close()  # or processes that all want to fold the log in would wait for each other
        raise
    return db


@contextmanager
def _our_turn(folder: Path) -> Iterator[None]:
    """Wait for the other threads, and explain what goes wrong."""
    try:
        with _turn:
            yield
        return
    except TimeoutError:
        problem = f"another program has held the ledger for {PATIENCE:g} s. Close it, or try again."
    except OSError as error:
        problem = f"this cannot be the state folder ({error.strerror}). Name a folder that you can write to."
    except sqlite3.Error as error:
        problem = (
            f"the ledger cannot be used ({error}). Check the folder's permissions and free space, and that its disk "
            "supports file locks."
        )
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            problem = f"the ledger is damaged. {_RESTORE}"
    raise DataError(f"{folder}: {problem}") from None


def _upgrade(db: sqlite3.Connection, version: int) -> None:
    """Within the caller's transaction, so that it happens whole or not at all."""
    for number, statements in enumerate(_VERSIONS[version:], version + 1):
        for statement in (*statements, f"PRAGMA user_version = {number}"):
            db.execute(statement)


def _version(db: sqlite3.Connection, folder: Path) -> int:
    application, version = (db.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version"))
    if application != _APPLICATION_ID or version < 1:
        raise DataError(f"{folder / LEDGER}: this is not a geodp ledger. Restore it, or choose another state folder.")
    if version > len(_VERSIONS):
        raise DataError(f"{folder / LEDGER}: this ledger (version {version}) is from a newer geodp. Upgrade geodp.")
    return int(version)


def _own_key(db: sqlite3.Connection, path: Path) -> Key:
    """The key in a file, if it is the one that the ledger was made with."""
    advice = "Restore it from a backup. Deleting the folder starts afresh, but gives every known place a second report."
    if not path.exists():
        raise DataError(f"{path}: the key is missing. {advice}")
    key = Key.load(path)
    if db.execute("SELECT key_fingerprint FROM folder").fetchall() != [(_fingerprint(key),)]:
        raise DataError(f"{path}: this is not the key that the ledger was made with. {advice}")
    return key


def _lost_ledger(folder: Path) -> DataError:
    return DataError(f"{folder / LEDGER}: the ledger is missing or empty. {_RESTORE}")


def _fingerprint(key: Key) -> str:
    return key._derive("ledger fingerprint").hex()


def _make_private(folder: Path) -> None:
    """Shut others out of our files, and out of the folder unless it holds other things too."""
    entries = list(folder.iterdir())
    ours = [entry for entry in entries if entry.name.startswith((LEDGER, KEY, PENDING_KEY, KEPT_KEY, PARTIAL))]
    for path in ours + [folder] * (ours == entries):
        with suppress(PermissionError, FileNotFoundError):  # a mounted volume may belong to someone else
            if (mode := path.stat().st_mode) & 0o077:
                path.chmod(mode & 0o700)


def _after_fork_in_child() -> None:
    if _turn.locked():  # a server that forks in C may run this hook alone
        _turn.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_turn.acquire, after_in_parent=_turn.release, after_in_child=_after_fork_in_child)
