"""A release of a table in memory: the same kind of table comes back."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from geodp.errors import DataError, UsageError
from geodp.formats.dataframes import open_table
from geodp.release.accounting import make_receipt
from geodp.release.fuzzer import Fuzzer, Prepared, prepare
from geodp.release.inputs import Input, Room
from geodp.release.order import SORT_KEY
from geodp.release.plan import Plan
from geodp.release.receipt import Receipt
from geodp.release.run import Run, make_run, zones_of
from geodp.release.second_look import reconsider
from geodp.release.settings import Settings
from geodp.release.totals import Totals

_ROOM = 1 << 40  # the table is in memory already


def release_table(job: Settings, table: Any, *, dry_run: bool = False) -> tuple[Any, Receipt, Totals]:
    part = Input(job, zones := zones_of(job), table=open_table(table), room=Room(_ROOM))
    if zones:
        zones.check_use(lambda mistyped: [part.zone_use(mistyped)])
    run, plans = make_run(map(part.plan, [None], [dry_run]), job, [table], is_dry=dry_run)

    def attempt(run: Run, plans: list[Plan]) -> tuple[Any, Totals]:
        (prepared,) = prepare(run, plans, map(part.survey, [run], plans, [0]))
        return fuzz_rows(part, run, plans[0], prepared)

    safe, totals = (None, Totals()) if dry_run else attempt(run, plans)
    while better := reconsider(run, plans, [totals], totals):
        run, plans = better
        safe, totals = attempt(run, plans)
    return safe, make_receipt(run, plans, totals, zones), totals


def release_batch(job: Settings, batch: Any, whole_users: bool, release: Any) -> tuple[Any, Receipt]:
    """Release a part of a larger table, or refuse what a part alone cannot do rightly."""
    if job._columns is None:
        raise UsageError("batches need a job whose columns, policy and key are fixed. Use job.save(path, sample).")
    if (job.policy == "trace" or job.every) and not whole_users:
        raise UsageError(
            "a user's rows are fuzzed together, and a batch may cut them apart. Group the rows so that each batch "
            "holds all rows of its users, and pass whole_users=True."
        )
    if job.policy == "independent" and job.row_id is None:
        raise UsageError(
            "under independent noise, a row that comes again in another batch would get a second report. Save the "
            "job with row_id=, a column that is unique."
        )
    # One batch says nothing of whether the zones fit the table. That was checked on the sample.
    safe, receipt, _ = release(replace(job, allow_unused_zones=True, _is_batch=True), batch)
    if receipt.shuffled:
        raise DataError(
            "the rows are sorted by place, which no single batch can undo. Order them by user and time, or by a "
            "hash of the row id; or, if they never leave in this order, save the job with keep_order=True."
        )
    return safe, receipt


def fuzz_rows(part: Input, run: Run, plan: Plan, prepared: Prepared, keep_keys: bool = False) -> tuple[Any, Totals]:
    """A new table of the same kind, and what it holds. With `keep_keys`, rows to shuffle keep their sort key."""
    if late := [name for name in part.table.unreadable if name in plan.gate.on_trust]:
        raise DataError(f'the table: "{late[0]}" holds objects that cannot be read. Leave it out with --drop.')
    fuzzer = Fuzzer(run, plan, part.scope, prepared)
    with part.valid_rows(run, plan) as (_, valid, read):
        batches, numbers = zip(*map(fuzzer.fuzz, valid), strict=True)
    rows, places = pa.Table.from_batches(batches), np.concatenate(numbers)
    if part.zones:
        places = np.flatnonzero(part.zones.kept_in(part.table.source()))[places]
    if run.order_key and not keep_keys:
        order = rows[SORT_KEY].to_numpy().argsort(kind="stable")
        rows, places = rows.drop_columns(SORT_KEY).take(order), places[order]
    is_whole = not (read.unread_times or run.job._rounding)  # then a parsed time is its cell, and keeps its dtype
    same = [*plan.gate.unchanged, *(name for clock in plan.gate.clocks if is_whole for name in clock.columns)]
    keep_numbers = not (run.job.strict or part.zones or run.order_key)
    return part.table.rebuild(rows, places, same, keep_numbers), read.merge(fuzzer.totals)
