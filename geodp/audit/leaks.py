"""True positions left in the reports themselves.

Noise now and then puts a report on its own position, and more often on someone else's. So a match counts as a leak
only where the report lies off the release's grid, or where there are more matches than chance explains.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.special import pdtrc

from geodp.audit.geometry import Array, distinct_reports, grid_keys, group_rows, length, run_starts, to_xyz
from geodp.noise import distribution, geodesy
from geodp.noise.policies import Policy

FALSE_ALARM = 1e-3  # of each search, on a release without a leak
_EXACT = 9  # decimals: a number with more is on no grid
_UNMOVED = 5.0  # metres: a report that moved less than this is as good as its position
_SAMPLE = 20_000
_STAY = 10  # rows at the very same position


@dataclass(frozen=True)
class Leak:
    """True positions left in the release: how they show, how many there are, and where the first one is."""

    kind: str  # "report", "other_row", "column", "text" or "zone"
    count: int
    place: str


class Coincidences(NamedTuple):
    """Reports on their own position: their rows, how many chance would give, and whether they are too many."""

    rows: Array
    expected: float
    is_leak: bool


def is_surprising(found: int, expected: float, alarm: float = FALSE_ALARM) -> bool:
    return bool(found and pdtrc(found - 1, expected) < alarm)


def on_grid(degrees: Array, decimals: int) -> Array:
    """Which of (2, rows) lie on the grid, allowing for a trip through another CRS."""
    steps = degrees * 10.0**decimals
    return np.asarray(abs(steps - np.rint(steps)).max(axis=0) <= 0.04)


def grid_of(reports: Array) -> int:
    """The decimals that nine in ten of the reports were written with."""
    some = reports[:, :: max(1, reports.shape[1] // _SAMPLE)]
    fits = (np.mean((abs(some - some.round(decimals)) < 1e-11).all(axis=0)) >= 0.9 for decimals in range(_EXACT))
    return next((decimals for decimals, fit in enumerate(fits) if fit), _EXACT)


def own_positions(user: Array, truth: Array, reports: Array, decimals: int, law: Policy | None) -> Coincidences:
    """Find the reports that are their row's position: unchanged, rounded or cut to four decimals or more."""
    gap = abs(reports - truth).max(axis=0)
    moved = length(to_xyz(*reports) - to_xyz(*truth))
    distinct = distinct_reports(user, reports)
    if len(distinct) >= 10 and not (law and law.mean_error < 6 * _UNMOVED):
        for unmoved in (moved < _UNMOVED, *(abs(reports - truth) < 6e-6)):
            if unmoved[distinct].mean() > 0.6 and (decimals > 3 or np.mean(gap == 0) > 0.6):
                return Coincidences(np.flatnonzero(unmoved), 0, True)
    off_grid = ~on_grid(reports, decimals) & (gap <= 1e-5)
    if off_grid.any() and decimals < 7:
        return Coincidences(np.flatnonzero(off_grid), 0, True)

    step = 10.0**-decimals
    near = np.quantile(moved[gap > 5e-5], 0.1) if (gap > 5e-5).any() else np.inf
    peak = max(
        0.15 / (np.pi * near**2), 1 / (2 * np.pi * law.scale**2) / distribution.mass(law.cut / law.scale) if law else 0
    )
    chance = np.minimum(peak * (geodesy.LONGEST_DEGREE * step) ** 2 * np.cos(np.radians(truth[0])), 1)
    repeated = law is None or law.shares_draws or law.step  # then one coincidence may fill many rows
    spot, tries = group_rows(user, *np.rint(truth / min(step, 1e-5))) if repeated else (np.arange(len(user)),) * 2
    # Positions that many rows repeat are few, so chance seldom hits one of them.
    kinds = [np.bincount(spot)[spot] >= least for least in ((1, _STAY) if repeated else (1,))]
    results, tests = [], list(product(kinds, _likenesses(truth, reports, decimals)))
    for among_these, (alike, spots) in tests:
        rows = np.flatnonzero(alike & among_these)
        expected = float((np.minimum(chance * spots, 1) * among_these)[tries].sum())
        found = len(distinct_reports(user[rows], reports[:, rows])) if repeated else len(rows)
        results.append(Coincidences(rows, expected, is_surprising(found, expected, FALSE_ALARM / len(tests))))
    return next((result for result in results if result.is_leak), results[0])


def _likenesses(truth: Array, reports: Array, decimals: int) -> Iterator[tuple[Array, Array | int]]:
    """Ways for a report to be its position: the rows where it is, and how many points of the grid would be."""
    step, gap = 10.0**-decimals, abs(reports - truth).max(axis=0)
    for reach in sorted({min(step / 2, 5e-5), 1e-5, 5e-5}):
        reach *= 1 + 1e-6
        yield gap <= reach, (np.floor((truth + reach) / step) - np.ceil((truth - reach) / step) + 1).prod(axis=0)
    for fewer in range(4, min(decimals, 7)):
        yield abs(reports - truth.round(fewer)).max(axis=0) < step / 10, 1


def distinct_keys(keys: Array) -> Array:
    """As `np.unique`, which takes several times as long for large integers."""
    keys = np.sort(keys)
    return np.asarray(keys[run_starts(keys)])


def among(keys: Array, known: Array) -> Array:
    """Which keys are in `known`, which is sorted."""
    return np.asarray(known[np.minimum(np.searchsorted(known, keys), len(known) - 1)] == keys)


def other_positions(truth: Array, reports: Array, decimals: int) -> Array:
    """The reports that are the position of any row. It needs no matching; chance is measured on shifted reports."""
    strays = np.flatnonzero(~on_grid(reports, decimals)) if decimals < 7 else np.empty(0, np.intp)
    if len(strays) and (hits := among(grid_keys(reports[:, strays], 7), distinct_keys(grid_keys(truth, 7)))).any():
        return strays[hits]
    if decimals < 4:
        return strays[:0]
    decimals = min(decimals, 7)
    known, keys = distinct_keys(grid_keys(truth, decimals)), grid_keys(reports, decimals)
    distinct = distinct_keys(keys)
    shifts = [north * 2**32 + east for north in (-2, 0, 2) for east in (-2, 0, 2) if north or east]
    decoys = sum(np.count_nonzero(among(distinct + shift, known)) for shift in shifts)
    expected = 1.5 * (decoys + 3 * np.sqrt(decoys) + 1) / len(shifts)
    surprising = is_surprising(among(distinct, known).sum(), expected, FALSE_ALARM / 100)
    return np.flatnonzero(among(keys, known)) if surprising else strays[:0]
