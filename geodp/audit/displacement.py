"""Displacement against the promised law.

The noise of each unit is drawn afresh: a unit is a row, under "sticky" a user's distinct report, and under "trace"
the first knot that gives a user such a report, since a later one may have been settled. On top of the noise come
snapping, by up to half a cube's diagonal, and rounding. Their laws depend on where the user went, so the test allows
for any: the share of units within r must lie between that of noise centred on the position, which is the highest
(Anderson's theorem), and that of noise centred as far away as snapping can put it. Sampling error is bounded by the
Dvoretzky-Kiefer-Wolfowitz inequality in Bretagnolle's form for unequal laws, and for bearings by Hoeffding's.
"""

import math
from dataclasses import dataclass, field

import numpy as np
from scipy.spatial import KDTree

from geodp.audit.geometry import Array, MatchedRows, distinct_reports, group_rows, run_starts, to_xyz
from geodp.ground.crowd import Crowd
from geodp.noise import distribution, geodesy
from geodp.noise.policies import Policy

FALSE_ALARM = 1e-6  # of the whole test, on noise that is as promised
_PUSHED_RADII = 3.5  # the farthest that a report is moved into an area
_MOST_CROWD_UNITS = 5000
_CROWD_SLACK = 0.04  # the cells' chances are worked out on pixels, and err by up to this much


@dataclass(frozen=True)
class Curve:
    """The share of the units within each radius, and the band that the promise allows (empty without one)."""

    radii: tuple[float, ...]
    observed: tuple[float, ...]
    low: tuple[float, ...]
    high: tuple[float, ...]


@dataclass(frozen=True)
class Displacement:
    """How far the reports of one pair of columns lie from their positions."""

    columns: str
    rows: int
    units: int  # independent draws of noise
    median_m: float
    radius_m: float  # holds 95% of the units
    promised_radius_m: float | None
    problems: tuple[str, ...]  # of "weaker", "wider", "lopsided", "past_limit", "constant" and "off_cells"
    false_alarm: float | None
    curve: Curve = field(repr=False)


def measure(name: str, rows: MatchedRows, law: Policy | None, pushed: int = 0) -> Displacement:
    """Measure the noise, and test it if there is a law. So many reports were `pushed` into an area after the noise."""
    user, (truth, reports) = rows.user, rows.degrees
    north, east = geodesy.offset(*truth, *reports)
    moved, distinct = np.hypot(north, east), distinct_reports(user, reports)
    units = distinct if law and law.shares_draws else np.arange(len(moved))
    is_trace = bool(law and law.step)
    if law and is_trace and (pushed or not law.cell):  # the Gaussian trace of old receipts has no cells
        law = None
    if law and law.step:
        knots, time = np.lexsort((rows.true_time, user)), np.where(np.isnan(rows.time), rows.true_time, rows.time)
        knots = knots[run_starts(user[knots], time[knots] // law.step)]
        units = knots[distinct_reports(user[knots], reports[:, knots])]
    draws = north[units] + 1j * east[units]
    reach = max(float(np.quantile(moved, 0.99)), 1.3 * law.radius if law else 0, 1)
    radii = np.linspace(0, reach, 101)
    observed = _shares(abs(draws), radii)
    problems: list[str] = []
    low = high = None
    if law:
        slack = min(pushed / len(draws), 1)
        low, high = _allowed(law, radii, len(draws), slack)
        farthest = moved[units].max() - (_PUSHED_RADII * law.radius if pushed else 0)
        problems = _distance_problems(law, abs(draws), farthest, slack) + _bearing_problems(law, draws, slack)
        if is_trace and "weaker" not in problems and _outnumber_cubes(user[units], truth[:, units], law.cell):
            problems.append("weaker")
        if law.privacy.limit and moved.max() > law.privacy.limit + 0.01:
            problems.append("past_limit")
    if _is_one_shift(north, east, distinct):
        problems.append("constant")
    return Displacement(
        columns=name,
        rows=len(moved),
        units=len(draws),
        median_m=float(np.median(moved)),
        radius_m=float(np.quantile(moved if is_trace else moved[units], 0.95)),
        promised_radius_m=law.radius if law else None,
        problems=tuple(problems),
        false_alarm=FALSE_ALARM if law else None,
        curve=Curve(*(() if part is None else tuple(part.round(5).tolist()) for part in (radii, observed, low, high))),
    )


def _is_one_shift(north: Array, east: Array, distinct: Array) -> bool:
    """Whether most reports moved alike, so that one known position gives away the rest."""
    north, east = north[distinct], east[distinct]
    shift = np.median(north), np.median(east)
    return len(distinct) >= 20 and bool(
        np.median(np.hypot(north - shift[0], east - shift[1])) < 0.05 * np.hypot(*shift)
    )


def _shares(moved: Array, radii: Array) -> Array:
    return np.searchsorted(np.sort(moved), radii, "right") / len(moved)


def _outnumber_cubes(user: Array, truth: Array, side: float) -> bool:
    """Whether a user has more reports from one box than the eight cubes that a box of their size can touch."""
    return bool(np.bincount(group_rows(user, *np.floor(to_xyz(*truth) / (0.99 * side)).T)[0]).max() > 8)


def _blurs(law: Policy) -> tuple[float, float]:
    """The most that snapping and that rounding move a draw."""
    return law.cell * math.sqrt(3) / 2 * law.scale * law.epsilon, 1.05 * law.grid / math.sqrt(2)


def _within(law: Policy, radii: Array) -> Array:
    """The share of the noise itself within each radius, before snapping and rounding."""
    return np.asarray(distribution.cdf(radii / law.scale, law.cut / law.scale))


def _allowed(law: Policy, radii: Array, units: int, slack: float) -> tuple[Array, Array]:
    snapping, rounding = _blurs(law)
    margin = slack + math.sqrt(math.log(5 * math.e / FALSE_ALARM) / (2 * units))
    inner = np.maximum(radii - rounding, 0)
    if snapping:
        low = 1 - distribution.outside(inner / law.scale, snapping / law.scale, law.cut / law.scale)
    else:
        low = _within(law, inner)
    return np.maximum(low - margin, 0), np.minimum(_within(law, radii + rounding) + margin, 1)


def _distance_problems(law: Policy, lengths: Array, farthest: float, slack: float) -> list[str]:
    radii = np.linspace(0, 3 * law.radius, 601)
    observed, (low, high) = _shares(lengths, radii), _allowed(law, radii, len(lengths), slack)
    # On a coarse grid several cubes share a report, and counting it once overweights the rare, far ones.
    merges = 0 < law.cell / 10 < _blurs(law)[1]
    farthest = max(farthest - sum(_blurs(law)), 0)
    strays = len(lengths) * math.exp(distribution.log_tail(farthest / law.scale)) < FALSE_ALARM / 1000
    found = {"weaker": (observed > high).any(), "wider": strays or ((observed < low).any() and not merges)}
    return [problem for problem, holds in found.items() if holds]


def _bearing_problems(law: Policy, draws: Array, slack: float) -> list[str]:
    """A shift shows in the first harmonic of the bearings, and noise that is squashed on one axis in the second."""
    radii = np.linspace(0, 6 * law.radius, 4097)
    shares, blur = np.diff(_within(law, radii)), sum(_blurs(law))
    turned = np.where(radii[:-1] > blur, np.arcsin(blur / np.maximum(radii[:-1], blur)), np.pi)
    margin = 2 * slack + math.sqrt(2 * math.log(16 / FALSE_ALARM) / len(draws))
    bearing = np.angle(draws[draws != 0])
    for harmonic in (1, 2):
        mean = np.exp(1j * harmonic * bearing).sum() / len(draws)
        if max(abs(mean.real), abs(mean.imag)) > margin + shares @ np.minimum(harmonic * turned, 2):
            return ["lopsided"]
    return []


def crowd_problems(cells: Crowd, rows: MatchedRows, policy: Policy) -> list[str]:
    """Every report must be a cell's point, and positions must give their nearest cell as often as promised."""
    truth, reported = rows.degrees[0], cells.index(*rows.degrees[1])
    if (reported < 0).any():
        return ["off_cells"]
    units = group_rows(rows.user)[1] if policy.shares_draws else np.arange(len(rows))
    units = units[:: len(units) // _MOST_CROWD_UNITS + 1]
    lat, lon = truth[:, units]
    nearest = KDTree(to_xyz(cells.lat, cells.lon)).query(to_xyz(lat, lon))[1]
    excess = np.mean(reported[units] == nearest) - cells.chance(lat, lon, nearest).mean()
    margin = _CROWD_SLACK + math.sqrt(math.log(2 / FALSE_ALARM) / (2 * len(units)))
    return ["weaker"] if excess > margin else ["wider"] if excess < -margin else []
