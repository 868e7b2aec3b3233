"""The attacks on zones: routes that enter or leave a zone point at the place that it hides, and counters measure it.

The attacker is told the zone's centre, which the ends of the routes give away, and starts from the law by which the
centre was drawn. Each trip then says in which direction the user was heading as they crossed the edge. The truth is
used only to pick the crossings and to score the guess.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.special import i0e, logsumexp, softmax

from geodp.audit.geometry import FOUND_WITHIN, Array, laplace, run_starts, to_xyz
from geodp.audit.homes import busiest_places
from geodp.audit.inputs import Dataset
from geodp.errors import DataError
from geodp.noise import geodesy
from geodp.noise.keys import simulation_rng
from geodp.noise.pseudonyms import folded_id
from geodp.noise.zones import check_zones

MOST_ZONES, _MOST_TRIPS = 30, 300
_TRIP_COUNTS = (1, 3, 10, 30, 100)
_ORDERS = 9  # of the trips, over which the figures for fewer than all are taken
_PAUSE = 1800.0  # seconds without a row that end a trip
_RUNS = np.array([250.0, 700.0])  # metres of a route over which its heading may be taken; the trips choose
_AIMS = np.array([1, 2, 4, 8, 16, 50, 200, 2000])  # von Mises concentrations: how straight people head for the place
_ASTRAY = 0.05  # the share of trips that head anywhere
_ONE_STREET = 75.0  # metres: crossings this close say little more than one of them does
_SURE = 0.25  # the attacker's belief that it is the place; the centre alone never earns 0.1 at the default radius
_IN_STEP = 0.05  # a counter is proportional to what it counts, to within this share


@dataclass(frozen=True)
class Zone:
    """A zone's centre in degrees, the radius of the noise that drew it and its own in metres, and whom it covers."""

    lat: float
    lon: float
    offset: float
    radius: float
    rows: Array  # of the original: those of the zone's users, and those of nobody
    number: int = 1  # in `geodp zone list`

    def plane(self, degrees: Array) -> Array:
        """Metres from the centre, as north + i·east."""
        north, east = geodesy.offset(np.full(degrees.shape[1], self.lat), np.full(degrees.shape[1], self.lon), *degrees)
        return np.asarray(north + 1j * east)

    def held(self, positions: Array) -> Array:
        """The rows that it covers, for positions of shape (pairs, 2, rows)."""
        found = []
        for degrees in positions:
            rows = self.rows[abs(degrees[0, self.rows] - self.lat) < self.radius / 110_000]
            found.append(rows[abs(self.plane(degrees[:, rows])) <= self.radius])
        return np.concatenate(found)


@dataclass(frozen=True)
class Routes:
    """The original's rows: degrees of shape (2, rows), with NaN for the report of a row that was not released."""

    truth: Array
    reports: Array
    track: Array  # a number for each user and file
    time: Array
    noise: float  # the radius, in metres

    def in_order(self, rows: Array) -> Array:
        """Those of `rows` that have a position, by track and time."""
        rows = rows[~np.isnan(self.truth[0, rows])]
        return np.asarray(rows[np.lexsort((self.time[rows], self.track[rows]))])

    def trip_starts(self, rows: Array) -> Array:
        return np.asarray(run_starts(self.track[rows]) | np.r_[True, np.diff(self.time[rows]) > _PAUSE][: len(rows)])


@dataclass(frozen=True)
class ZoneAttack:
    """How well the routes into the zones give away the places that they hide."""

    zones: int  # that were attacked
    radius_m: float  # of the widest
    trips: int  # routes into or out of them
    error_m: Mapping[int, float]  # the median by the number of trips used; 0 is the zone's centre alone
    found: int  # zones whose place all their trips give away
    counters: tuple[str, ...] = ()  # released columns that measure the part of a trip inside a zone


def of_rows(source: Any, original: Dataset) -> list[Zone]:
    """The zones of a file, or of a `Zones`, that cover some user of the original; none for None."""
    if source is None:
        return []
    codes, names = original.people
    folded, number = np.unique([folded_id(name) for name in names], return_inverse=True)
    order = np.argsort(number[codes], kind="stable")
    rows_of = dict(zip(folded, np.split(order, np.bincount(number[codes]).cumsum()), strict=False))
    found = []
    for count, zone in enumerate(check_zones(source), 1):
        own = [rows_of[user] for user in {*map(folded_id, zone.users), ""} if user in rows_of]
        if own or not zone.users:
            rows = np.hstack(own) if zone.users else order
            found.append(Zone(zone.lat, zone.lon, zone.noise_radius, zone.radius, rows, count))
    if not found:
        raise DataError("no zone belongs to a user of the original. Check --zones and --user.")
    return found


def rows_inside(zones: Sequence[Zone], positions: Array) -> Array:
    """Which of the original's rows a zone covers, for positions of shape (pairs, 2, rows)."""
    inside = np.zeros(positions.shape[-1], bool)
    for zone in zones:
        inside[zone.held(positions)] = True
    return inside


def attack(zones: Sequence[Zone], routes: Routes, radius: float = 0) -> ZoneAttack | None:
    """Attack some of the zones, as they are or as if they were widened to `radius` metres."""
    rng, results, found = simulation_rng(0), [], 0
    for zone in _some(zones):
        rows = routes.in_order(zone.rows)
        truth = zone.plane(routes.truth[:, rows])
        if (place := _hidden_place(zone, routes, rows, truth)) is None:
            continue
        rays = [_rays(zone, routes, stretch) for stretch in _crossings(routes, rows, truth, max(zone.radius, radius))]
        errors, is_found = _follow(zone, rng.permutation(np.array(rays))[:_MOST_TRIPS], place, rng)
        results.append(errors)
        found += is_found
    if not results:
        return None
    usual = int(np.median([max(result) for result in results]))
    medians = {
        count: float(np.median(np.concatenate([np.resize(r[count], _ORDERS) for r in results if count in r])))
        for count in (0, *_TRIP_COUNTS)
        if count < max(usual, 1)
    }
    if usual:
        medians[usual] = float(np.median([result[max(result)][0] for result in results]))
    widest = max(radius, *(zone.radius for zone in zones))
    return ZoneAttack(len(results), widest, sum(map(max, results)), medians, found)


def _some(zones: Sequence[Zone]) -> list[Zone]:
    return [zones[number] for number in simulation_rng(0).permutation(len(zones))[:MOST_ZONES]]


def _hidden_place(zone: Zone, routes: Routes, rows: Array, truth: Array) -> complex | None:
    """The zone's file does not hold it: take the spot where recordings start and end, or else the busiest one."""
    near, first = abs(truth) <= zone.offset + FOUND_WITHIN, routes.trip_starts(rows)
    if not near.any():
        return None
    ends = near & (first | np.roll(first, -1))
    chosen = rows[ends if ends.sum() >= 2 else near]
    xyz = busiest_places(np.zeros(len(chosen), np.intp), to_xyz(*routes.truth[:, chosen]), FOUND_WITHIN)
    return complex(zone.plane(np.array(geodesy.from_ecef(*xyz.T)))[0])


def _crossings(routes: Routes, rows: Array, truth: Array, edge: float) -> Iterator[Array]:
    """For each trip in or out, its released rows from the zone's edge outwards."""
    inside = abs(truth) <= edge
    seen = inside | ~np.isnan(routes.reports[0, rows])
    rows, inside = rows[seen], inside[seen]
    new_trip = np.r_[routes.trip_starts(rows), True]
    for start, end in pairwise(np.flatnonzero(new_trip | np.r_[run_starts(inside), True])):
        if not inside[start] and end - start > 1:
            if not new_trip[start]:
                yield rows[start:end]
            if not new_trip[end]:
                yield rows[start:end][::-1]


def _rays(zone: Zone, routes: Routes, stretch: Array) -> Array:
    """For each of the runs, a point on the route near the edge, and the inward bearing there."""
    truth, reports = (zone.plane(degrees[:, stretch]) for degrees in (routes.truth, routes.reports))
    reach = np.maximum.accumulate(abs(truth - truth[0]))
    ends = np.searchsorted(reach, _RUNS + 2 * routes.noise) + 1
    near, away = np.array([[half.mean() for half in np.array_split(reports[:end], 2)] for end in ends]).T
    return np.column_stack([near, np.angle(near - away)])


def _follow(zone: Zone, rays: Array, place: complex, rng: np.random.Generator) -> tuple[dict[int, Array], bool]:
    """The error of the posterior's mean by the number of trips, and whether all of them give the place away.

    A centre that fell near its place by luck does not count as found: the attacker cannot tell that it did.
    """
    errors = {0: np.array([abs(place)])}
    if not len(rays):
        return errors, False
    axis = np.linspace(-zone.offset, zone.offset, 61)
    spots = (axis[:, None] + 1j * axis).ravel()
    spots = spots[abs(spots) <= zone.offset]
    prior = -abs(spots) / laplace(zone.offset).scale
    points, bearings = rays.T  # each of shape (runs, trips)
    cosine = np.cos(np.angle(spots - points[..., None]) - bearings.real[..., None])
    evidence = np.vstack([np.log((1 - _ASTRAY) * np.exp(aim * (cosine - 1)) / i0e(aim) + _ASTRAY) for aim in _AIMS])
    one_street = abs(points[0, :, None] - points[0]) < _ONE_STREET

    def posterior(chosen: Array) -> Array:
        weights = one_street[np.ix_(chosen, chosen)].sum(axis=1) ** -0.75
        return np.asarray(softmax(logsumexp(prior + weights @ evidence[:, chosen], axis=0)))

    for count in (count for count in _TRIP_COUNTS if count < len(rays)):
        guesses = np.array([posterior(rng.choice(len(rays), count, replace=False)) @ spots for _ in range(_ORDERS)])
        errors[count] = abs(guesses - place)
    belief = posterior(np.arange(len(rays)))
    errors[len(rays)] = np.array([error := abs(belief @ spots - place)])
    return errors, bool(error <= FOUND_WITHIN and belief[abs(spots - place) <= FOUND_WITHIN].sum() >= _SURE)


def counters(zones: Sequence[Zone], routes: Routes, columns: Mapping[str, Array]) -> list[str]:
    """The columns that count metres, seconds or rows from a start inside a zone, and so measure the hidden part.

    Each column has a number for each of the original's rows, and NaN for one that was not released.
    """
    votes: dict[str, list[bool]] = {name: [] for name in columns}
    for zone in _some(zones) if columns else ():
        rows = routes.in_order(zone.rows)
        for trip in np.split(rows, np.flatnonzero(routes.trip_starts(rows))[1:])[:_MOST_TRIPS]:
            path = zone.plane(routes.truth[:, trip])
            if not len(trip) or abs(path[0]) > zone.radius:
                continue
            walked, elapsed = np.r_[0, np.cumsum(abs(np.diff(path)))], routes.time[trip] - routes.time[trip[0]]
            measures = np.array([walked, abs(path - path[0]), elapsed, np.arange(len(trip))])
            for name, values in columns.items():
                if (shown := np.isfinite(values[trip]) & (abs(path) > zone.radius)).sum() >= 10:
                    votes[name].append(any(_counts(values[trip][shown], measure) for measure in measures[:, shown]))
    return [name for name, found in votes.items() if found and np.mean(found) >= 0.5]


def _counts(values: Array, measure: Array) -> bool:
    """Whether the values are a multiple of the measure from the first of them on, over a range where that tells."""
    if not measure.max() > 1.5 * measure.min() > 0:
        return False
    ratio = values / measure
    usual = np.median(ratio)
    off = abs(ratio - usual)
    return bool(max(np.median(off[:3]), np.quantile(off, 0.9)) < _IN_STEP * abs(usual))
