"""What the reports add to the totals, and from the totals to the receipt."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from datetime import date
from functools import reduce
from typing import Any

import numpy as np
import pyarrow as pa

from geodp.columns import DAY, Floats, holds_coordinate, label, names_person, user_rank, words
from geodp.errors import DataError, GeodpWarning, warn
from geodp.noise.earliest import run_starts, slots
from geodp.noise.geodesy import place_number
from geodp.noise.keys import keyed_function
from geodp.noise.policies.law import count_strays
from geodp.noise.pseudonyms import MERGED_USERS, SPLIT_USERS
from geodp.release.claims import SHUFFLED, crowd_risks
from geodp.release.gate import Reports
from geodp.release.plan import Plan
from geodp.release.receipt import Receipt
from geodp.release.run import ONE_MORE_USER, Run
from geodp.release.totals import Lowest, Totals, mix, utc
from geodp.release.valid_rows import ValidRows
from geodp.units import plural


def count_draws(
    totals: Totals, run: Run, plan: Plan, rows: ValidRows, noisy: list[tuple[Floats, Floats]], reports: list[Reports]
) -> None:
    """Count what each user gives out, and what would make that count wrong."""
    users, policy = rows.users, run.policy
    seen = np.flatnonzero(np.bincount(users.codes))
    keys, (as_written, as_read) = users.tags[seen, 0], users.checksums[seen].T
    totals.spellings.add(mix(keys, as_written), keys)
    totals.look_alikes.add(keys, as_read)
    if plan.user is not None and not users.named.all():
        totals.nameless += int(np.count_nonzero(rows.located() & ~users.is_named()))
    if rows.row_ids and policy.follows_rows:
        row_keys = mix(users.keys(), rows.row_ids.keys())[rows.located()]
        totals.per_row_id.add(row_keys, np.ones_like(row_keys))
    if rows.line_times is not None and policy.step:
        strayed, checked = count_strays(rows.positions[0], noisy[0], rows.line_times, policy.radius, policy.step)
        totals.strayed, totals.checked = totals.strayed + strayed, totals.checked + checked
    if run.job._record and policy.follows_rows:
        totals.prints.merge(_prints(run, rows, *noisy[0]))
    # A report that a step left empty still tells something. Draws that a step made equal must not be told apart.
    for (drawn, _), (lat, lon, _) in zip(noisy, reports, strict=True):
        missing = np.isnan(drawn)
        present = ~missing if missing.any() else slice(None)
        totals.per_user.add(keys, np.bincount(users.codes[present], minlength=len(users.tags))[seen])
        if policy.shares_draws:
            owners = users.keys()[present]
            draws = mix(mix(owners, lat[present]), lon[present])
            changes = run_starts(draws)
            totals.distinct.add(draws.take(changes), owners.take(changes))
        elif policy.follows_rows and run.job._every and rows.times is not None:
            days = slots(users.keys()[present], rows.times[present], DAY)
            totals.per_day.add(days, np.ones_like(days))


def _prints(run: Run, rows: ValidRows, lat: Floats, lon: Floats) -> Lowest:
    """For a job's record: a keyed number for each row (its user, id, time and place), and one for its report."""
    at, (north, east) = ~np.isnan(lat), rows.positions[0]
    who = mix(rows.users.keys(), rows.row_ids.keys()) if rows.row_ids else rows.users.keys()
    when = np.floor(np.nan_to_num(0 * lat if rows.times is None else rows.times)).astype(np.int64)
    request = np.column_stack([place_number(north[at].round(6), east[at].round(6)), mix(who, when)[at]])
    own = keyed_function(run.key._derive("released row"))(request)
    return Lowest(own[:, 0], mix(own[:, 1], place_number(lat[at], lon[at])), most=1 << 19)


def count_output(totals: Totals, plan: Plan, rows: ValidRows, reports: list[Reports], out: dict[str, pa.Array]) -> None:
    """Count the rows that leave."""
    missing = [np.isnan(pair.lat) for pair in reports]
    totals.rows += rows.numbers.size
    totals.missing += int(np.count_nonzero(reduce(np.logical_and, missing)))
    totals.reports += sum(gaps.size - int(np.count_nonzero(gaps)) for gaps in missing)
    totals.filled |= {name for name, cells in out.items() if cells.null_count < len(cells)}
    added = (name for name in out if name.startswith("radius_m") and name not in plan.gate.names)
    totals.radius_column = totals.radius_column or next(added, None)
    if rows.published_times is not None and plan.columns.time and plan.columns.time.dated:
        totals.period.add(rows.published_times)
    if totals.first_report is None and not missing[0].all():
        totals.first_report = tuple(float(axis[missing[0].argmin()]) for axis in reports[0][:2])


def make_receipt(run: Run, plans: Sequence[Plan], totals: Totals, zones: Any, is_folder: bool = False) -> Receipt:
    """Refuse a release whose totals break a promise, or else describe it."""
    job, first, gates = run.job, plans[0], [plan.gate for plan in plans]
    most_reports, exact = totals.per_user.largest()
    worst, exact = totals.distinct.largest() if run.policy.shares_draws else (most_reports, exact)
    daily, daily_exact = totals.per_day.largest()
    user = next((plan.user for plan in plans if plan.user is not None), None)
    _check(run, totals, is_named=bool(user or job.one_user), per_row=len(first.gate.pairs))

    def released(names: Iterable[str]) -> tuple[str, ...]:
        written = (name for name in names if name not in totals.unwritten)
        return tuple(dict.fromkeys(name for name in written if name in totals.filled or not totals.rows))

    times = released(name for gate in gates for clock in gate.clocks for name in clock.columns)
    shown = {name for gate in gates for name in gate.columns}
    same = {name for gate in gates for name in gate.unchanged} | {*(() if job._rounding else times)}
    dropped = {
        label([*gate.names], name) if holds_coordinate(name) else name: why
        for plan, gate in zip(plans, gates, strict=True)
        for name, why in gate.dropped.items()
        if name not in plan.unused and name not in shown
    }
    time = first.columns.time.columns[0] if first.columns.time else None
    receipt = Receipt(
        **{name: getattr(job, name) for name in ("strict", "one_user", "user_from", "timezone")},
        privacy=run.policy.privacy if run.policy.adds_noise else None,
        policy=run.policy.name,
        policy_reason=run.reason,
        decimals=run.policy.decimals,
        step=run.policy.step,
        every=job._every,
        round_time=job._rounding,
        key_kept=bool(job._key) or not (job.new_key or run.policy.follows_rows),
        series=job._key._derive("series").hex()[:16] if job._key else None,
        made=date.today().isoformat(),
        period=(utc(totals.period.first).isoformat(), utc(totals.period.last).isoformat()) if totals.period else None,
        files=len(plans),
        is_folder=is_folder,
        rows=totals.rows,
        reports=totals.reports,
        missing=totals.missing,
        skipped=dict(+totals.skipped),
        shuffled=run.order_leaks and not job.keep_order,
        order_leaks=run.order_leaks and job.keep_order,
        pairs=tuple(dict.fromkeys((pair.lat, pair.lon) for gate in gates for pair in gate.pairs)),
        crs=_shown_crs(totals.crs if totals.rows else first.gate.pairs[0].crs),
        input_crs=_shown_crs(first.gate.pairs[0].crs),
        user=user,
        user_kind=_kind_of(user),
        time=time if time in first.gate.columns else None,
        times=times,
        row_id=first.row_id,
        radius_column=totals.radius_column,
        kept=released(name for gate in gates for name in gate.columns if name in same),
        pseudonymized=released(name for gate in gates for name in gate.pseudonymized),
        rounded=times if job._rounding else (),
        widened=released(name for gate in gates for name in gate.widened),
        free_text=released(name for plan in plans for name in plan.free_text if name in shown),
        dropped=dropped | dict.fromkeys(sorted(totals.unwritten), "has no place in the output's format"),
        overruled={n: why for plan in plans for n, why in plan.overruled.items() if n in shown and released([n])},
        omitted=tuple(sorted(totals.omitted | ({"times that cannot be read"} if totals.unread_times else set()))),
        zones=zones and zones.bounds(has_users=user is not None),
        worst_reports=worst,
        most_reports=most_reports,
        worst_reports_per_day=daily or None,
        worst_is_exact=exact and daily_exact,
        _starts_at_home=run.starts_at_home,
    )
    if run.steps:
        from geodp.ground import step_facts

        receipt = replace(receipt, **step_facts(run.steps, totals.by_steps, totals.reports))
    for risk in crowd_risks(receipt):
        warn(risk)
    if receipt.shuffled and receipt.rows:
        warn(f"{SHUFFLED} Do not line them up with the input. --keep-order keeps the order.")
    if receipt.order_leaks:
        warn("the order of the rows tells where they are, and --keep-order keeps it.")
    if receipt.input_crs == "custom":
        warn("the CRS has no EPSG code. If its origin was picked from the data, the output gives that away.")
    return receipt


def _check(run: Run, totals: Totals, *, is_named: bool, per_row: int) -> None:
    totals.per_row_id.largest()
    if totals.per_row_id.at_least > 1:
        raise DataError(
            "a user has two rows with one row id, whose reports would show whether their positions are equal. "
            "Give --row-id a column that is unique."
        )
    if run.job.crowd and run.policy.follows_rows and is_named and totals.per_user.at_least > per_row:
        from geodp.ground import SEVERAL_IN_A_CROWD

        raise DataError(SEVERAL_IN_A_CROWD)
    for counts, message in ((totals.spellings, MERGED_USERS), (totals.look_alikes, SPLIT_USERS)):
        counts.largest()
        if counts.at_least > 1:
            warn(message)
    if totals.nameless:
        warn(f"the user is empty in {plural(totals.nameless, 'row')}. {ONE_MORE_USER}")
    if totals.unread_times:
        message = f"{plural(totals.unread_times, 'cell')} of the time column cannot be read as a time: left empty."
        warn(message, GeodpWarning)


def _kind_of(user: str | None) -> str:
    """What the user column names, such as "scooter" for scooter_id."""
    if user is None or user_rank(user) is None or names_person(user):
        return "person"
    return next((word for word in words(user) if word.isalpha() and user_rank(f"{word}_id") is not None), "device")


def _shown_crs(crs: str | None) -> str | None:
    """The definition of a CRS without a code may hold an origin that was picked from the data."""
    if crs is None:
        return None
    from geodp.crs import is_custom

    return "custom" if is_custom(crs) else crs
