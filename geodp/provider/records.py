"""What the ledger holds: users, permissions, spending and reports. No limit can depend on a position: none is here."""

import json
import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from geodp.errors import RefusedError, UsageError
from geodp.noise.keys import Key
from geodp.noise.privacy import Privacy
from geodp.noise.pseudonyms import canonical_id
from geodp.provider import ledger
from geodp.provider.grants import DEFAULT, Crowd, Grant
from geodp.provider.reports import Draw, Terms

DAY = 86_400.0
EVERYONE = ""  # the id under which the ledger files what names no user
LARGEST_CAP = 2**62  # fits SQLite's integers
_LONGEST_NAME = 200  # characters
_GRANT = "access, epsilon, hard_limit, decimals, crowd"

_EXPIRE_EVERY = 1.0  # seconds; a busy server looks for what is too old only this often
_NEARLY_DUE = 0.99  # of the retention. Erasing rewrites the file, so these go too, and it happens about once a day
_JUMP_SHARE = 0.1  # of the retention: the most that a step of the clock may erase at once


class Limits(NamedTuple):
    """A state folder's limits; the periods are in seconds."""

    interval: float
    daily_cap: int
    retention: float


def check_name(name: object, what: str) -> str:
    if isinstance(name, str) and 0 < len(name) <= _LONGEST_NAME and name.isprintable() and name == name.strip():
        return name
    raise UsageError(f"{what} must be a name of 1 to {_LONGEST_NAME} printable characters, with no space at an end.")


@contextmanager
def opened(folder: Path, user: object = None, *, writes: bool = True, claim: bool = False) -> Iterator["Records"]:
    """One transaction for one user, or for all. `claim` is for those that store something under the user's id."""
    if not isinstance(user, str | bytes) and hasattr(user, "__len__"):
        raise UsageError("user must be one id: a name or a number.")
    # An empty id is refused, or a blank in a form would set permissions for everyone.
    who = EVERYONE if user is None else check_name(canonical_id(user), "user")
    with ledger.transaction(folder, writes=writes) as (db, key):
        records = Records(db, key, who)
        if writes:
            records.expire(every=_EXPIRE_EVERY)
        if user is not None:
            spelling = user.decode() if isinstance(user, bytes) else str(user) if isinstance(user, str) else who
            records.admit(spelling, claim)
        yield records


class Records:
    """The ledger within one transaction, as it concerns one `user`: a canonical id, or `EVERYONE`."""

    def __init__(self, db: sqlite3.Connection, key: Key, user: str = EVERYONE) -> None:
        self.db, self.key, self.user = db, key, user
        self.now = time.time()  # read under the lock, or waiting for it would seem to set the clock back

    def _row(self, query: str, *values: object) -> Any:
        return self.db.execute(query, values).fetchone()

    # The folder's settings.

    @property
    def limits(self) -> Limits:
        return Limits(*self._row("SELECT interval, daily_cap, retention FROM folder"))

    @property
    def zones(self) -> Path | None:
        [path] = self._row("SELECT zones FROM folder")
        return Path(os.fsdecode(path)) if path else None

    def set_zones(self, path: Path | None) -> None:
        self.db.execute("UPDATE folder SET zones = ?", (path and os.fsencode(path),))

    # Users.

    def admit(self, spelling: str, claim: bool) -> None:
        """Refuse a user whose id belongs to another spelling. With `claim`, an id that is free becomes this one's.

        Keyed noise is bound to the canonical id, which "7" and "007" share. Keeping their records apart would not be
        enough: either could ask from place after place until it got the other's report.
        """
        if claim:
            unusual = None if spelling == self.user else spelling
            self.db.execute("INSERT OR IGNORE INTO users VALUES (?, ?)", (self._tag(self.user), unusual))
        if self.spelling(self.user, unclaimed=spelling) != spelling:
            raise RefusedError(
                "this user id is taken by another spelling of it (like 7 and 007, or with spaces around it), and the "
                "two would share their reports. For the same user, spell it as before. For another, choose an id that "
                "differs by more, such as u007."
            )

    def spelling(self, user: str, unclaimed: str | None = None) -> str | None:
        """How the owner of a canonical id spells it; None for everyone."""
        owner = self._row("SELECT spelling FROM users WHERE tag = ?", self._tag(user))
        return (owner[0] if owner else unclaimed) or user or None

    def _tag(self, user: str) -> bytes:
        """Stands for the id in the one table that is never erased."""
        return self.key._derive("ledger user", user)[:16]

    # Permissions.

    def grant(self, app: str) -> Grant:
        """The user's own permission for the app, or else everyone's, or else the default."""
        query = f"SELECT {_GRANT} FROM permissions WHERE user IN (?, ?) AND app = ? ORDER BY user DESC"
        row = self._row(query, self.user, EVERYONE, app)
        return _stored_grant(*row) if row else DEFAULT

    def grants(self) -> dict[tuple[str, str | None], Grant]:
        rows = self.db.execute(f"SELECT app, user, {_GRANT} FROM permissions ORDER BY app, user")
        return {(app, self.spelling(user)): _stored_grant(*stored) for app, user, *stored in rows}

    def set_grant(self, app: str, grant: Grant) -> None:
        given = grant.permission
        access = ("fuzzy", given.epsilon, given.limit) if isinstance(given, Privacy) else (given, None, None)
        self.db.execute(
            f"INSERT OR REPLACE INTO permissions (user, app, {_GRANT}) VALUES (?, ?, ?, ?, ?, ?, ?)",
            (self.user, app, *access, grant.decimals, grant.crowd and json.dumps(grant.crowd._asdict())),
        )

    # Spending, whose kind is an "update" at a setting or a report for a "purpose".

    def spend(self, kind: str, name: str) -> None:
        """Note an expense, under two times, since the clock is not trusted to run forwards.

        `early` follows the clock down when it is set back, and `late` is never before an earlier expense's. An expense
        counts while either is recent. So setting the clock back frees nothing, and a clock that was once years ahead
        blocks for a day at most. A step forward, even one that puts the clock right, can look like time passing.
        """
        [late] = self._row("SELECT late FROM spending ORDER BY rowid DESC LIMIT 1") or [self.now]
        expense = self.user, kind, name, self.now, max(self.now, late)
        self.db.execute("INSERT INTO spending VALUES (?, ?, ?, ?, ?)", expense)

    def wait(self, kind: str, name: str | None, most: int, period: float = DAY) -> float:
        """Seconds until one more expense of this name, or of any, fits into `most` in each `period`; 0 if now."""
        query = """SELECT CASE WHEN late <= ? THEN late ELSE early END AS time FROM spending
            WHERE user = ? AND kind = ? AND name = coalesce(?, name) ORDER BY time DESC LIMIT 1 OFFSET ?"""
        blocking = self._row(query, self.now, self.user, kind, name, min(most, LARGEST_CAP) - 1)
        return max(period - max(self.now - blocking[0], 0.0), 0.0) if blocking else 0.0

    def wait_for_update(self, setting: str) -> float:
        interval, daily_cap, _ = self.limits
        return max(self.wait("update", None, daily_cap), self.wait("update", setting, 1, interval))

    # Reports.

    def terms(self, app: str) -> Terms:
        """All in the ledger that shapes the answer to an app's request."""
        grant, last = self.grant(app), None
        if is_waiting := bool(grant.setting and self.wait_for_update(grant.setting)):
            query = "SELECT time, lat, lon, radius, is_zone_centre FROM last_reports WHERE user = ? AND setting = ?"
            if row := self._row(query, self.user, grant.setting):
                last = row[0], Draw(*row[1:])
        return Terms(app, self.user, grant, self.zones, self.key, is_waiting, last)

    def update(self, setting: str, drawn: Draw) -> None:
        """Spend an update, and keep its report for as long as no other is allowed."""
        self.spend("update", setting)
        self.db.execute(
            "REPLACE INTO last_reports VALUES (?, ?, ?, ?, ?, ?, ?)", (self.user, setting, self.now, *drawn)
        )

    def record(self, app: str, outcome: str, report: Draw | None = None) -> None:
        place = report[:3] if report else (None, None, None)
        self.db.execute("INSERT INTO history VALUES (?, ?, ?, ?, ?, ?, ?)", (self.now, self.user, app, outcome, *place))

    # Erasing.

    def expire(self, every: float = 0) -> None:
        """Note the time, and erase what is surely too old, unless that was done within `every` seconds.

        A clock that jumps ahead looks just like a folder that nobody used for a while. So a long gap between two uses,
        the `jump`, counts only once the new time has lasted for a while too. Put right before that, it loses nothing.
        """
        seen, jump, jumped_at = self._row("SELECT clock_seen, clock_jump, clock_jumped_at FROM folder")
        now, retention = self.now, self.limits.retention
        if seen is not None and seen <= now < seen + every:
            return
        step, grace = 0.0 if seen is None else now - seen, min(DAY, _JUMP_SHARE * retention)
        if step > grace:
            jump, jumped_at = step, now
        elif step < 0:
            jump, jumped_at = max(jump + step, 0.0), jumped_at + step
        elif now >= jumped_at + grace:
            jump = 0.0
        self.db.execute("UPDATE folder SET clock_seen = ?, clock_jump = ?, clock_jumped_at = ?", (now, jump, jumped_at))
        believed = now - jump
        self.db.execute("UPDATE spending SET early = :now WHERE early > :now", {"now": now})
        self.db.execute(
            "DELETE FROM spending WHERE early <= :start AND NOT (late > :start AND late <= :now)",
            {"now": now, "start": believed - DAY},
        )
        # Each last report has a row of the same time in the history, so that table alone shows whether any is due.
        if self._row("SELECT 1 FROM history WHERE time < ?", believed - retention):
            self.erase("time < ?", believed - _NEARLY_DUE * retention)

    def erase(self, condition: str, value: object) -> None:
        """Erase the reports and requests that meet a condition."""
        for table in ("history", "last_reports"):
            self.db.execute(f"DELETE FROM {table} WHERE {condition}", (value,))
        self.db.execute("UPDATE folder SET unfinished_erasures = unfinished_erasures + 1")
        self.finish_erasure()

    def finish_erasure(self) -> None:
        """Commit, clear every copy of the deleted rows out of the file, and begin again.

        `secure_delete` misses the copies that are left when rows move between pages. The count in the ledger lets a
        later process finish the job if this one is killed.
        """
        if count := self._row("SELECT unfinished_erasures FROM folder")[0]:
            for statement in ("COMMIT", "VACUUM", "BEGIN IMMEDIATE"):
                ledger.when_free(self.db.execute, statement)
            self.db.execute("UPDATE folder SET unfinished_erasures = 0 WHERE unfinished_erasures = ?", (count,))
            self.now = time.time()  # others may have had their turn


@lru_cache(maxsize=256)
def _stored_grant(access: str, epsilon: float, limit: float | None, decimals: int, crowd: str | None) -> Grant:
    if access == "fuzzy":
        return Grant(Privacy(epsilon, limit), decimals, Crowd(**json.loads(crowd)) if crowd else None)
    return Grant("precise" if access == "precise" else "denied")
