"""What the first rows of one input show: its roles, its gate, and whether it is a log."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from geodp.columns import (
    SAMPLE_ROWS,
    Columns,
    Floats,
    Found,
    Mask,
    Positions,
    check_clock,
    label,
    read_pair,
    read_times,
    resolve_name,
)
from geodp.columns.values import distinct
from geodp.errors import DataError, NoPositionsError, UsageError
from geodp.formats.model import Geometry
from geodp.noise.privacy import Privacy
from geodp.noise.pseudonyms import canonical_id
from geodp.release.default_policy import Look, look_at
from geodp.release.gate import Gate, Named, make_gate
from geodp.release.order import are_close, neighbours
from geodp.release.settings import Settings
from geodp.release.totals import Samples
from geodp.units import listed

_ROUND = "goes from one user to the next door, so that neighbours would average the noise away"


@dataclass(frozen=True)
class Plan:
    """How to read and release the rows of one input."""

    format: str
    columns: Columns
    gate: Gate
    geometry: Geometry | None
    user: str | None  # the column to whose ids the noise is bound
    row_id: str | None
    is_log: bool
    is_route: bool  # under a policy with a step, its rows are joined into lines. Otherwise each stands alone
    is_recording: bool  # its lines never go on in another input
    has_lines: bool  # of its format's own
    is_long: bool  # it has more rows than the sample
    in_runs: bool  # each user's rows stand together, so that they can be drawn as a line
    unused: frozenset[str]  # columns that the receipt does not mention
    overruled: dict[str, str] = field(default_factory=dict)  # named columns -> what the adviser has against them
    free_text: tuple[str, ...] = ()


class Planned(NamedTuple):
    """A plan, and what the first rows of its input add to the decisions of the whole run. It holds true positions."""

    plan: Plan
    look: Look
    neighbours: Samples
    first_row: tuple[float, float, float]  # its time and position
    sampled: Positions
    warnings: list[str]


def make_plan(
    found: Found, job: Settings, zones: Any, *, advise: bool = False, unreadable: Sequence[str] = ()
) -> Planned:
    """Judge an input by its first rows. `zones` have been applied, and `unreadable` columns hold foreign objects."""
    source, sample, columns = found
    privacy = job.privacy if isinstance(job.privacy, Privacy) else zones.privacy
    named = Named.of(sample.schema, job)
    row_id = None if job.row_id is None else resolve_name(sample.schema, job.row_id, "--row-id")
    if advise or not job.strict or named.keep or named.only or named.pseudonymize:
        from geodp.release.advice import advised_gate

        gate, overruled, free_text, cautions = advised_gate(found, named, job, privacy, unreadable)
    else:
        gate, overruled, free_text, cautions = make_gate(found, named, job), {}, (), []
    if zones and source.named_user in named.keep:
        raise UsageError("under --zones the files' names cannot be kept: they may tell when a trip began. Drop --keep.")
    if zones:
        telling = zones.telling_columns(found, gate, row_id)
        gate, names = gate.without(telling), sample.column_names
        cautions = [text for text in cautions if not text.startswith(tuple(label(names, name) for name in telling))]
        cautions += [
            f"{label(names, n)} is dropped although it is named: it {telling[n]}." for n in named.keep if n in telling
        ]

    pairs = [read_pair(sample, pair) for pair in gate.pairs]
    ids, codes = distinct(pa.nulls(len(sample)) if columns.user is None else sample[columns.user])
    numbers = [0 if job.one_user else zlib.crc32(ascii(canonical_id(one)).encode()) for one in ids]
    users = np.array(numbers, np.int64)[codes]
    times = read_times(sample, columns.time) if columns.time else None
    lines, published = on_lines(sample, source.geometry), _times_of_a_route(found, gate, job, times)
    has_lines = lines is not None and bool(lines.any())
    if published is not None and has_lines:
        published = along_tracks(published, sample, source.geometry)
    look = look_at(found, pairs, users, published, privacy.radius)
    if look.is_round and published is not None and columns.time and not {*named.keep} & {*columns.time.columns}:
        by_time = published.argsort(kind="stable")
        (in_time,) = neighbours([(pairs[0].lat[by_time], pairs[0].lon[by_time])], users[by_time], None, None)
        if are_close(in_time):  # sorting by the time would undo a shuffle
            gate, look.is_route = gate.without({columns.time.columns[0]: _ROUND}), False
            cautions.append(f"{label(sample.column_names, columns.time.columns[0])} is left out: it {_ROUND}.")
    if job.one_user and not look.why_log:
        look.why_log = "the rows are one person's"
    if job._asked and job._asked.step and job._columns is None:
        _check_route(found, gate, look)
    look.is_route |= bool(job.one_user and published is not None and len(pairs) == 1)
    _check_input(found, gate, job, pairs)

    if columns.user in gate.unchanged:
        cautions.append("the user ids are released as they are, because --keep names their column.")
    if job.one_user and len(ids) > 1:
        cautions.append(f'"{columns.user}" holds several ids, and --one-user takes them all for one person\'s.')
    # A track format has the same columns whatever it holds, and under zones a hidden row may have brought one in.
    empty = (name for name in gate.dropped if sample[name].null_count == len(sample))
    plan = Plan(
        format=source.format,
        columns=columns,
        gate=gate,
        geometry=source.geometry,
        user=None if job.one_user else columns.user,
        row_id=row_id,
        is_log=bool(look.why_log),
        is_route=look.is_route,
        is_recording=source.is_track or (columns.user is None and not job.one_user),
        has_lines=has_lines,
        is_long=len(sample) == SAMPLE_ROWS,
        in_runs=bool(2 * np.count_nonzero(np.diff(codes)) < len(codes)),
        unused=frozenset(empty if zones or source.is_track else ()),
        overruled=overruled,
        free_text=free_text,
    )
    lat, lon = pairs[0].lat, pairs[0].lon
    close = neighbours(pairs, users, times if plan.is_log else None, lines)
    first = (0.0 if times is None else float(np.nan_to_num(times[0])), lat[0], lon[0]) if len(sample) else (0, 0, 0)
    return Planned(plan, look, close, first, pairs[0], cautions)


def on_lines(rows: Any, geometry: Geometry | None) -> Mask | None:
    """Which rows are the points of a format's own lines, whose order is their meaning."""
    if geometry is None or geometry.kind not in (rows if isinstance(rows, dict) else rows.schema.names):
        return None
    return np.asarray(pc.not_equal(rows[geometry.kind], "waypoint").fill_null(False))


def along_tracks(times: Floats, rows: Any, geometry: Geometry | None) -> Floats:
    """The times of a format's recorded tracks alone. Those of a planned route or a marker say when it was made."""
    if geometry is None or geometry.kind is None:
        return times
    return np.where(np.asarray(pc.equal(rows[geometry.kind], "track").fill_null(False)), times, np.nan)


def _times_of_a_route(found: Found, gate: Gate, job: Settings, times: Floats | None) -> Floats | None:
    """The times about as they are published, if they are fit to place rows on a line."""
    clock = found.columns.time
    if clock is None or times is None or clock not in gate.clocks or not (clock.dated and clock.timed):
        return None
    return times - times % job._rounding if job._rounding else times


def _check_route(found: Found, gate: Gate, look: Look) -> None:
    """Refuse an input that a policy with a step was asked for and cannot take."""
    name, clock, policy = found.source.name, found.columns.time, "--policy trace"
    if len(gate.pairs) > 1:
        raise DataError(f"{name}: {policy} takes one position to a row. Name it with --lat and --lon.")
    if not found.source.is_track and not (clock and clock.dated):
        raise DataError(f"{name}: {policy} needs dates with times, and none were found. Name them with --time.")
    if len(found.sample) > 1 and not look.why_log:
        raise DataError(
            f"{name}: {policy} needs to know whose the rows are, or people would be joined into one route. "
            "Pass --user or --user-from or, if all rows are one person's, --one-user."
        )


def _check_input(found: Found, gate: Gate, job: Settings, pairs: Sequence[Positions]) -> None:
    source, sample, columns = found
    is_empty = len(sample) < SAMPLE_ROWS and not any(p.invalid.any() or np.isfinite(p.lat).any() for p in pairs)
    if is_empty and source.format != "table":
        unread = [why for why in +source.skipped if "without a position" not in why]
        lack = "has no valid position outside the zones" if job.zones is not None else "holds no positions"
        lack = f"holds only {listed(unread)}" if unread else lack
        raise NoPositionsError(f"{source.name} {lack}, so there is nothing to fuzz. Check the export.")
    if job._every and columns.time is None:
        raise DataError(f"{source.name}: --every needs a time column, and none was found. Name it with --time.")
    if job._every and columns.time:
        check_clock(source.schema.names, columns.time, job._every, source.name)
    decimals = 5 if job.decimals is None else job.decimals
    if job.inside is not None and any(pair.integers and pair.scale < 10**decimals for pair in gate.pairs):
        raise UsageError(
            f"{source.name}: its whole-number coordinates hold fewer than {decimals} decimals, so a report "
            "could be rounded out of the area of --inside. Lower --decimals."
        )
