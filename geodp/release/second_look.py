"""What only the whole of the inputs shows. If their first rows misled, the output is thrown away and made again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from geodp.columns import Floats, Mask
from geodp.errors import warn
from geodp.noise import geodesy
from geodp.noise.earliest import Keys
from geodp.noise.policies import make_policy
from geodp.noise.policies.law import STRAYING, are_misplaced
from geodp.release.claims import REVISITED
from geodp.release.default_policy import gathers_at_spots
from geodp.release.facts import ASKED
from geodp.release.order import are_close, neighbours
from geodp.release.plan import Plan
from geodp.release.run import Run, noise_key
from geodp.release.totals import Lowest, Totals, mix

_WINDOW = 1_024  # rows at the start of each chunk, whose order is looked at
_MOST_PLACES = 1 << 15
_MOST_ROWS = 0.5  # at spots that stand out. The sample is of a few neighbourhoods, so one busy spot must not decide


def watch(
    totals: Totals,
    run: Run,
    pairs: Sequence[tuple[Floats, Floats]],
    users: Keys,
    times: Floats | None,
    lines: Mask | None,
) -> None:
    """Take samples of one chunk of a long input."""
    at = slice(_WINDOW)
    if not run.order_leaks:
        windows = [(lat[at], lon[at]) for lat, lon in pairs]
        totals.neighbours.merge(
            neighbours(windows, users[at], None if times is None else times[at], None if lines is None else lines[at])
        )
    if run.reason != ASKED and run.policy.follows_rows:
        # All rows of some squares, picked by a hash, so that the visits to one spot stay together.
        (lat, lon), side = pairs[0], 2 * run.policy.radius / geodesy.LONGEST_DEGREE
        ids = mix(np.floor(lat / side), np.floor(lon / side)) >> 32 << 32
        rows = np.flatnonzero((ids <= totals.places.highest) & ~np.isnan(lat))
        ids = ids[rows] | (mix(rows + totals.watched, lat[rows]) & 0xFFFF_FFFF)
        totals.places.merge(Lowest(ids, np.column_stack([lat[rows], lon[rows]]), _MOST_PLACES))
        totals.watched += lat.size


def reconsider(run: Run, plans: list[Plan], each: Sequence[Totals], whole: Totals) -> tuple[Run, list[Plan]] | None:
    """A better run and its plans, if there is one. `each` has the totals of each input."""
    better, revised = run, plans
    everywhere = are_misplaced(whole.strayed, whole.checked)
    if any(astray := [done.strayed if everywhere else are_misplaced(done.strayed, done.checked) for done in each]):
        if run.reason == ASKED and run.job._columns is None:
            warn(STRAYING)
        else:
            revised = [
                replace(plan, is_route=plan.is_route and not bad) for plan, bad in zip(plans, astray, strict=True)
            ]
    if (places := whole.places.rows()[1]).size and gathers_at_spots(
        np.array(geodesy.to_ecef(*places.T)), run.policy.radius, _MOST_ROWS
    ):
        policy = make_policy(run.job.privacy, "sticky", run.job.decimals)
        better = replace(run, policy=policy, reason=REVISITED, key=noise_key(run.job, policy, run.names_key))
    if not run.order_leaks and any(are_close(sample, run.job._is_batch) for sample in whole.neighbours):
        better = better.with_leaking_order()
    return None if better is run and revised is plans else (better, revised)
