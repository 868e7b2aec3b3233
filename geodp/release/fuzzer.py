"""Valid rows in, rows for the output out: thinning, the noise, the steps on reports, and then the gate."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa

from geodp.columns import Floats, Mask
from geodp.noise.earliest import Earliest, Keys, slots
from geodp.noise.policies import Knots, TrueRows
from geodp.release.accounting import count_draws, count_output
from geodp.release.gate import Reports
from geodp.release.order import SORT_KEY, sort_keys
from geodp.release.plan import Plan, on_lines
from geodp.release.run import Run
from geodp.release.totals import Totals
from geodp.release.valid_rows import IdColumn, ValidRows

if TYPE_CHECKING:
    from geodp.release.output_form import OutputForm


@dataclass(frozen=True)
class Survey:
    """The first pass over one input: each user's earliest rows, for `--every` and for the knots."""

    thinning: Earliest = field(default_factory=Earliest)
    knots: Earliest = field(default_factory=Earliest)


class Prepared(NamedTuple):
    """What the pass that writes one input needs to know of the whole run."""

    chosen: Keys | None = None  # the numbers of the rows to keep
    knots: Knots | None = None


def prepare(run: Run, plans: list[Plan], surveys: Iterable[Survey], apart: bool = False) -> list[Prepared]:
    """Settle the surveys of all inputs, which are made only if the run has a first pass.

    A recording has knots of its own, so that no other file changes its reports. Inputs that run `apart`, on other
    machines, get only the knots that they need.
    """
    if not run.has_first_pass:
        return [Prepared()] * len(plans)
    whole, own, needed = Survey(), {}, {}
    for index, (plan, survey) in enumerate(zip(plans, surveys, strict=True)):
        whole.thinning.merge(survey.thinning)
        if plan.is_recording:
            own[index] = run.policy.draw_knots(survey.knots, run.key)
            continue
        if apart:
            needed[index] = survey.knots.rows().get("slot", np.empty(0, np.int64))
        whole.knots.merge(survey.knots)
    pa.default_memory_pool().release_unused()  # the text of the first pass, before the knots need the room
    knots = run.policy.draw_knots(whole.knots, run.key)
    own |= {index: knots and knots.around(wanted) for index, wanted in needed.items()}
    chosen = whole.thinning.chosen(len(plans)) if run.job._every else [None] * len(plans)
    return [Prepared(rows, own.get(index, knots)) for index, rows in enumerate(chosen)]


class Fuzzer:
    """Fuzzes the rows of one input, in order and on one thread, and counts in `totals` what it gives out.

    `scope` tells this input from the others of the run, so that no two share independent noise.
    """

    def __init__(
        self, run: Run, plan: Plan, scope: str = "", prepared: Prepared | None = None, form: "OutputForm | None" = None
    ) -> None:
        self._run, self._plan, self._scope, self._prepared = run, plan, scope, prepared or Prepared()
        self._form, self.pairs = form, (form or plan.gate).pairs
        self.totals = Totals(crs=self.pairs[0].crs)
        self._others = {
            name: IdColumn(run.key, run.names_key, "user" if name == plan.columns.user else "value")
            for name in plan.gate.pseudonymized
            if name != plan.user
        }

    def survey(self, batches: Iterable[ValidRows], part: int) -> Survey:
        """The first pass over input number `part`."""
        survey, period = Survey(), self._run.job._every
        for rows in (batch.where(batch.located()) for batch in batches):
            if period and rows.times is not None:
                ties = rows.row_ids.keys() if rows.row_ids else np.zeros_like(rows.numbers)
                survey.thinning.add(slots(rows.users.keys(), rows.times, period), rows.times, ties, part, rows.numbers)
            self._run.policy.offer(self._true_rows(rows, rows.numbers)[0], survey.knots, part)
        return survey

    def fuzz(self, rows: ValidRows) -> tuple[pa.RecordBatch, Keys]:
        """The rows for the output, with a sort key if they are to be shuffled, and their numbers in the input."""
        run = self._run
        if (chosen := self._prepared.chosen) is not None and rows.numbers.size:
            first, last = np.searchsorted(chosen, [rows.numbers[0], rows.numbers[-1] + 1])
            rows = self._keep(rows, np.isin(rows.numbers, chosen[first:last]), "rows thinned out by --every")
        true = self._true_rows(rows, 0 * rows.numbers if rows.row_ids else rows.numbers)
        noisy = [run.policy.reports(pair, run.key) for pair in true]
        reports = [self._after_steps(*drawn, pair) for drawn, pair in zip(noisy, true, strict=True)]
        count_draws(self.totals, run, self._plan, rows, noisy, reports)
        if format := self._form and self._form.cannot_hold_missing:
            placed = ~np.isnan(reports[0].lat)
            rows = self._keep(rows, placed, f"rows without a position, which {format.upper()} cannot hold")
            reports = [Reports._make(None if part is None else part[placed] for part in pair) for pair in reports]

        pseudonyms = {name: column.look_up(rows.cells[name]).replaced() for name, column in self._others.items()}
        pseudonyms |= {self._plan.user: rows.users.replaced()} if self._plan.user else {}
        placed_as = dict(zip(self.pairs, reports, strict=True))
        out = self._plan.gate.assemble(rows.cells, pseudonyms, placed_as, run.policy.decimals, run.policy.radius)
        count_output(self.totals, self._plan, rows, reports, out)
        out = self._form.finish(out, rows.published_times) if self._form else out
        if run.order_key:
            keys, lines = sort_keys(run.order_key, *rows.positions[0], rows.numbers), on_lines(out, self._plan.geometry)
            out[SORT_KEY] = pa.array(keys if lines is None else np.where(lines, rows.numbers, keys))
        return pa.record_batch(out), rows.numbers

    def _keep(self, rows: ValidRows, keep: Mask, why_not: str) -> ValidRows:
        self.totals.skipped[why_not] += keep.size - int(np.count_nonzero(keep))
        return rows.where(keep)

    def _true_rows(self, rows: ValidRows, numbers: Keys) -> list[TrueRows]:
        """What the policy is given, for each pair. The scope, numbers and tags are a stored format."""
        ids = rows.row_ids
        return [
            TrueRows(
                lat=lat,
                lon=lon,
                user_tags=rows.users.tags,
                users=rows.users.codes,
                scope=(*(("row id",) if ids else ("part", self._scope)), pair.lat.casefold(), pair.lon.casefold()),
                numbers=numbers,
                row_tags=ids.tags.take(ids.codes, axis=0) if ids else None,
                times=rows.times,
                published_times=rows.line_times,
                knots=self._prepared.knots,
            )
            for pair, (lat, lon) in zip(self._plan.gate.pairs, rows.positions, strict=True)
        ]

    def _after_steps(self, lat: Floats, lon: Floats, true: TrueRows) -> Reports:
        if not (run := self._run).steps:
            return Reports(lat, lon, None)
        from geodp.ground import apply_steps

        draws = true.draws(run.key, run.policy.shares_draws and self._plan.user is not None) if run.job.spread else None
        return Reports(*apply_steps(run.steps, lat, lon, draws, self.totals.by_steps))
