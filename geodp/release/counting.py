"""What the reports of one input add to the totals, from which the receipt is made."""

from functools import reduce

import numpy as np
import pyarrow as pa

from geodp.columns import DAY, Floats
from geodp.noise.earliest import run_starts, slots
from geodp.noise.geodesy import place_number
from geodp.noise.keys import keyed_function
from geodp.noise.policies.trace import count_strays
from geodp.release.gate import Reports
from geodp.release.plan import Plan
from geodp.release.run import Run
from geodp.release.totals import Lowest, Totals, mix
from geodp.release.valid_rows import ValidRows


class ReportCounter:
    def __init__(self, run: Run, plan: Plan, totals: Totals) -> None:
        self._run, self._plan, self.totals = run, plan, totals

    def draws(self, rows: ValidRows, noisy: list[tuple[Floats, Floats]], reports: list[Reports]) -> None:
        """Count what each user gives out, and what would make that count wrong."""
        totals, users, policy = self.totals, rows.users, self._run.policy
        seen = np.flatnonzero(np.bincount(users.codes))
        keys, (as_written, as_read) = users.tags[seen, 0], users.checksums[seen].T
        totals.spellings.add(mix(keys, as_written), keys)
        totals.look_alikes.add(keys, as_read)
        if self._plan.user is not None and not users.named.all():
            totals.nameless += int(np.count_nonzero(rows.located() & ~users.is_named()))
        if rows.row_ids and policy.follows_rows:
            row_keys = mix(users.keys(), rows.row_ids.keys())[rows.located()]
            totals.per_row_id.add(row_keys, np.ones_like(row_keys))
        if rows.line_times is not None and policy.step:
            strayed, checked = count_strays(rows.positions[0], noisy[0], rows.line_times, policy.radius, policy.step)
            totals.strayed, totals.checked = totals.strayed + strayed, totals.checked + checked
        if self._run.job._record and policy.follows_rows:
            totals.prints.merge(self._prints(rows, *noisy[0]))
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
            elif policy.follows_rows and self._run.job._every and rows.times is not None:
                days = slots(users.keys()[present], rows.times[present], DAY)
                totals.per_day.add(days, np.ones_like(days))

    def _prints(self, rows: ValidRows, lat: Floats, lon: Floats) -> Lowest:
        """For a job's record: a keyed number for each row (its user, id, time and place), and one for its report."""
        at, (north, east) = ~np.isnan(lat), rows.positions[0]
        who = mix(rows.users.keys(), rows.row_ids.keys()) if rows.row_ids else rows.users.keys()
        when = np.floor(np.nan_to_num(0 * lat if rows.times is None else rows.times)).astype(np.int64)
        request = np.column_stack([place_number(north[at].round(6), east[at].round(6)), mix(who, when)[at]])
        own = keyed_function(self._run.key._derive("released row"))(request)
        return Lowest(own[:, 0], mix(own[:, 1], place_number(lat[at], lon[at])), most=1 << 19)

    def output(self, rows: ValidRows, reports: list[Reports], out: dict[str, pa.Array]) -> None:
        totals, missing = self.totals, [np.isnan(pair.lat) for pair in reports]
        totals.rows += rows.numbers.size
        totals.missing += int(np.count_nonzero(reduce(np.logical_and, missing)))
        totals.reports += sum(gaps.size - int(np.count_nonzero(gaps)) for gaps in missing)
        totals.filled |= {name for name, cells in out.items() if cells.null_count < len(cells)}
        added = (name for name in out if name.startswith("radius_m") and name not in self._plan.gate.names)
        totals.radius_column = totals.radius_column or next(added, None)
        if rows.published_times is not None and self._plan.columns.time and self._plan.columns.time.dated:
            totals.period.add(rows.published_times)
        if totals.first_report is None and not missing[0].all():
            totals.first_report = tuple(float(axis[missing[0].argmin()]) for axis in reports[0][:2])
