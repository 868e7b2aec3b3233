"""A saved job's two files: its settings, and the record of its releases.

The settings are short TOML, which names the key file and never holds the key. The record is SQLite, with each release's
receipt and keyed prints of its rows. A print tells nothing without the key. Of a long release only the lowest prints
are kept, which are the same ones in every release that holds those rows.
"""

import json
import os
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from geodp import atomic_write, state
from geodp.errors import DataError, RefusedError, UsageError, shown_path
from geodp.noise.privacy import Privacy
from geodp.release.facts import Facts
from geodp.release.gate import Gate
from geodp.release.receipt import Receipt
from geodp.release.settings import FILE, FLAGS, NAMES, NUMBER, Settings
from geodp.release.totals import Lowest
from geodp.units import listed

VERSION = 1
RECORD_VERSION = 1

_HEAD = """\
# A geodp job. Repeat it with: geodp fuzz IN -o OUT --job THIS_FILE
# It holds no secret, so review it and commit it. Never commit its key file, and back that up.
# Do not edit it after the first release: other settings would give old rows and places a second report.
"""

_PATIENCE = 600  # seconds to wait for another run
_BY_CHANCE = 0.05  # of rows with nothing but a position, so many may share it with an unrelated row of another release


def write(path: Path, job: Settings, plan: Facts, *, force: bool) -> None:
    """Save a job with all that the dry run `plan` found out."""
    if job.new_key:
        raise UsageError("a job keeps its key, and --new-key forgets it. Leave one of them out.")
    atomic_write.check_output(path, force=True)
    key_file = Path(job.key_file or path.with_suffix(".key"))
    values = {name: getattr(job, name) for name in FLAGS}
    released = (*plan.kept, *plan.rounded, *plan.widened)
    values |= {"policy": plan.policy, "step": plan.step and f"{plan.step}s", "key_file": key_file, "strict": True}
    if not job.strict:  # the advice is taken once, so that no later batch changes the columns
        values["keep"] = tuple(name for name in released if name not in plan.times)
    if plan.user and not job.user_from:
        values["user"] = plan.user
    lines = [_HEAD, f"version = {VERSION}", "", *_privacy_lines(job.privacy)]
    lines += ["# The columns that are released. An input that would give others is refused."]
    lines += [f"columns = {_toml(plan._released_columns)}", ""]
    for name, value in values.items():
        if value != FLAGS[name].default and value is not None:
            lines += [
                f"# {FLAGS[name].metadata['about'].split('. ')[0].rstrip('.')}.",
                f"{name} = {_value(name, value, path)}",
                "",
            ]
    if plan.dropped:
        lines += [
            "# Left out, with the adviser's view:",
            *(f"#   {_toml(name)} {why}" for name, why in plan.dropped.items()),
        ]
    text = "\n".join(lines).rstrip() + "\n"

    with atomic_write.locked(path):
        if path.exists() and not force and _stored(path) != tomllib.loads(text):
            raise UsageError(
                f"{shown_path(path)} exists, with other settings. Repeat it with --job, or choose another name."
            )
        if not key_file.exists() and record_path(path).exists():
            raise DataError(
                f"{shown_path(key_file)} is gone, and this job has made releases. Restore it from a backup."
            )
        if job.key and not key_file.exists():
            job.key.save(key_file)
        if state.key_at(key_file) != (job._key or state.key_at(key_file)):
            raise UsageError(f"{shown_path(key_file)} holds another key. Choose another name for the job.")
        atomic_write.write_text(path, text)


def _privacy_lines(privacy: Any) -> list[str]:
    if privacy is None:
        return []
    own = f"radius = {float(f'{privacy.radius:.12g}')}" if privacy._is_plain_radius else None
    lines = (
        ["# 95% of the reports lie within this many metres.", own]
        if own
        else ["# Per metre.", f"epsilon = {privacy.epsilon!r}"]
    )
    return [*lines, *([f"limit = {privacy.limit!r}"] if privacy.limit else []), ""]


def _value(name: str, value: Any, path: Path) -> str:
    takes = FLAGS[name].metadata["takes"]
    if takes == FILE:
        if not isinstance(value := getattr(value, "_path", value), str | os.PathLike):
            raise UsageError(f"a job file can only name files. Save {name} to one, and give its path.")
        is_relative = not Path(value).is_absolute() or Path(value).is_relative_to(path.absolute().parent)
        value = Path(os.path.relpath(Path(value).resolve(), path.resolve().parent) if is_relative else value).as_posix()
    return _toml(value if takes == NAMES or isinstance(value, bool | int | float) else str(value))


def _toml(value: Any) -> str:
    """JSON's strings, numbers and lists are TOML's, but for one character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def record_path(path: Path) -> Path:
    return path.absolute().with_suffix(".releases")


def _stored(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise DataError(f"{shown_path(path)}: the job cannot be read ({error.strerror}). Check the path.") from None
    except (ValueError, RecursionError) as error:
        raise DataError(f"{shown_path(path)}: the job is not valid TOML ({error}). Restore it.") from None


def read(path: Path) -> dict[str, Any]:
    """The arguments of the job in a file."""
    stored, name = _stored(path), shown_path(path)
    if type(version := stored.pop("version", None)) is int and version > VERSION:
        raise DataError(f"{name}: the job is from a newer geodp. Upgrade geodp to use it.")
    if version != VERSION or not {"columns", "policy", "key_file"} <= stored.keys():
        raise DataError(f"{name} is no whole job: it needs a version, columns, a policy and a key file. Restore it.")
    radius, epsilon, limit = (stored.pop(key, None) for key in ("radius", "epsilon", "limit"))
    for key, value in stored.items():
        if key not in (*FLAGS, "columns"):
            raise DataError(f"{name}: {_toml(key)} is no setting of a job. Correct it, or remove it.")
        takes = NAMES if key == "columns" else FLAGS[key].metadata["takes"]
        kinds = {NAMES: (list,), NUMBER: (int,), "": (bool,), FILE: (str,), "COL": (str,)}.get(takes, (str, int, float))
        if type(value) not in kinds:
            raise DataError(f"{name}: {key} has the wrong kind of value. Correct it.")
        stored[key] = path.absolute().parent / value if takes == FILE else value
    privacy = (
        Privacy(epsilon, limit) if epsilon else None if radius is None else Privacy.from_radius(radius, limit=limit)
    )
    return {"_columns": tuple(stored.pop("columns")), "_record": record_path(path), "privacy": privacy, **stored}


def note_release(path: Path, receipt: Receipt, prints: Lowest) -> None:
    """Record a release that is about to appear, or refuse one that would give rows or places a second report."""
    rows, reports = prints.rows()
    try:
        with closing(sqlite3.connect(path, _PATIENCE, isolation_level=None)) as db:
            db.execute("BEGIN IMMEDIATE")
            if db.execute("PRAGMA user_version").fetchone()[0] > RECORD_VERSION:
                raise DataError(f"{shown_path(path)}: the record is from a newer geodp. Upgrade geodp to use it.")
            db.execute("CREATE TABLE IF NOT EXISTS releases (receipt TEXT NOT NULL, prints BLOB NOT NULL)")
            db.execute(f"PRAGMA user_version = {RECORD_VERSION}")
            for (first,) in db.execute("SELECT receipt FROM releases LIMIT 1").fetchall():
                _check_noise(Receipt.load(json.loads(first)), receipt)
            for earlier, stored in db.execute("SELECT receipt, prints FROM releases WHERE length(prints)"):
                old_rows, old_reports = np.frombuffer(stored, "<i8").reshape(2, -1)
                _, new, old = np.intersect1d(rows, old_rows, assume_unique=True, return_indices=True)
                again = np.count_nonzero(reports[new] != old_reports[old])
                if again > _BY_CHANCE * min(rows.size, old_rows.size) * (not (receipt.period or receipt.row_id)):
                    raise RefusedError(
                        f"this job released {again:,} of these rows on {json.loads(earlier)['made']} with other "
                        "reports, and two reports of a row can be averaged. Release only the new rows, or convert the "
                        "earlier release in place of the true data. A job with --row-id may release a row again."
                    )
            db.execute(
                "INSERT INTO releases VALUES (?, ?)",
                (json.dumps(receipt.to_dict()), np.array([rows, reports], "<i8").tobytes()),
            )
            db.execute("COMMIT")
    except (sqlite3.Error, OSError, ValueError) as error:
        if isinstance(error, DataError):
            raise
        raise DataError(
            f"{shown_path(path)}: the job's record cannot be read or written, so nothing was released. Check its "
            "permissions and the free space, or restore it from a backup."
        ) from None


def _check_noise(first: Receipt, receipt: Receipt) -> None:
    law = (first.series, first.policy, first.decimals, first.privacy)
    if law != (receipt.series, receipt.policy, receipt.decimals, receipt.privacy):
        raise RefusedError(
            "the job's key or noise has changed since its first release, so old rows and places would get a second "
            "report. Restore the job and its key, or save a new job for data that was never released."
        )


def check_columns(gates: list[Gate], saved: tuple[str, ...]) -> None:
    """Refuse an input that would give other columns than a saved job's first did."""
    given = {name for gate in gates for name in (*gate.columns, *(n for p in gate.pairs for n in (p.lat, p.lon)))}
    new = given.difference(saved, *(gate.own for gate in gates))
    if (gone := {*saved} - given) or new:
        change = f"no longer gives {listed(sorted(gone))}" if gone else f"now gives {listed(sorted(new))} too"
        raise DataError(f"the input's columns have changed: it {change}. Make them as they were, or save a new job.")
