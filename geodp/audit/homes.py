"""Home finding. A user's home is the place where they stop most."""

from typing import Any

import numpy as np

from geodp.audit import geometry
from geodp.audit.geometry import Array, MatchedRows, group_means, group_rows, length, onto_ellipsoid, run_starts

HOME_RADIUS = 100.0  # metres
LEAST_ROWS = 10  # at one place, for it to count as a home
_STOP = 600.0  # seconds
_NIGHTS = (1, 3, 10, 30, 100)
_DAY = 86400.0


def busiest_places(user: Array, xyz: Array, radius: float) -> Array:
    """For each user, the centre of the circle of `radius` that holds the most points, by mean shift."""
    # A tight cluster may be split by the borders of three grids, but not by those of a fourth.
    counts, centres = zip(*(_fullest_boxes(user, xyz, 2 * radius, shift / 4) for shift in range(4)), strict=True)
    places = np.array(centres)[np.argmax(counts, axis=0), np.arange(len(counts[0]))]
    for _ in range(6):
        means = group_means(user, xyz, length(xyz - places[user]) <= radius, len(places))
        places = np.where(means.any(axis=1, keepdims=True), means, places)
    return np.asarray(places)


def _fullest_boxes(user: Array, xyz: Array, side: float, shift: float) -> tuple[Array, Array]:
    """How many points each user's fullest box holds, and their mean."""
    corner = np.floor(xyz / side + shift).astype(np.int64) + 2**19
    box, first = group_rows(user, corner @ [1, 2**20, 2**40])
    counts = np.bincount(box)
    order = np.lexsort((-counts, user[first]))
    fullest = order[run_starts(user[first][order])]
    return counts[fullest], group_means(user, xyz, box == fullest[user], len(fullest))


def stop_rows(user: Array, time: Array, degrees: Array) -> Array:
    """The rows near which their user stays for a while, or ends one recording and starts the next.

    A street that is passed every day is no home, however many rows it has. Without a time, any row may be a stop.
    """
    stops = np.ones(len(user), bool)
    order = np.flatnonzero(np.isfinite(time + degrees[0]))
    if len(order := order[np.lexsort((time[order], user[order]))]):
        user, xyz = user[order], geometry.to_xyz(*degrees[:, order])
        clock = np.cumsum(np.r_[0, np.clip(np.diff(time[order]), 0, _STOP)])
        last = np.searchsorted(user, user, "right") - 1
        for wait in (_STOP / 2, _STOP):  # one look alone would take the turn of a run out and back for a stop
            stops[order] &= length(xyz[np.minimum(np.searchsorted(clock, clock + wait), last)] - xyz) <= HOME_RADIUS
    return stops


def find_homes(user: Array, truth: Array, stops: Array) -> tuple[Array, Array]:
    """Each user's true home, and which rows are at a home that has enough of them."""
    has_stop = np.bincount(user, stops)[user] > 0
    homes = busiest_places(user[stops | ~has_stop], truth[stops | ~has_stop], HOME_RADIUS)
    at_home = has_stop & (length(truth - homes[user]) <= HOME_RADIUS)
    return homes, at_home & (np.bincount(user, at_home)[user] >= LEAST_ROWS)


def attack(rows: MatchedRows, path: Array) -> dict[str, Any]:
    """The results as fields of a `Report`. `path` is the recovered track, NaN in the rows where there is none."""
    homes, at_home = find_homes(rows.user, rows.truth, rows.stops)
    if not at_home.any():
        return {}
    timed, tracked = at_home & np.isfinite(rows.time), at_home & np.isfinite(path[:, 0])
    errors, nights = [], []
    for side, track in ((rows, path), (rows.unfuzzed, rows.truth)):
        errors.append(home_errors(side, homes, at_home))
        nights.append(
            nightly_errors(side.user[timed], side.time[timed], side.reports[timed], homes) if timed.any() else {}
        )
        if timed.any():
            errors[-1]["nightly_mean"] = nights[-1].pop(0)
        if tracked.any():
            errors[-1]["track_mean"] = mean_errors(rows.user[tracked], track[tracked], homes)
    best = min(errors[0], key=lambda name: np.median(errors[0][name]))
    return {
        "homes": geometry.scores(*errors),
        "homes_found": geometry.Score(*(float(np.mean(side[best] <= geometry.FOUND_WITHIN)) for side in errors)),
        "home_users": len(errors[0]["mean"]),
        "nights": geometry.scores(*nights),
    }


def home_errors(rows: MatchedRows, homes: Array, at_home: Array) -> dict[str, Array]:
    """How far each attack lands from each home. "search" is not told which rows are at home; the averages are."""
    user, reports, noise = rows.user, rows.reports, rows.noise
    housed, busiest = np.unique(user[at_home]), busiest_places(user, reports, max(HOME_RADIUS, noise.radius))
    user, reports = user[at_home], reports[at_home]
    errors = {"search": mean_errors(housed, busiest[housed], homes), "mean": mean_errors(user, reports, homes)}
    distinct = group_rows(user, *reports.T)[1]
    user, reports = user[distinct], reports[distinct]
    median = group_means(user, reports, np.ones(len(user)), len(homes))
    errors["distinct_mean"] = mean_errors(user, reports, homes)
    for _ in range(12):  # Weiszfeld's steps towards the geometric median, the likeliest centre of Laplace noise
        median = group_means(user, reports, 1 / np.hypot(length(reports - median[user]), noise.radius / 24), len(homes))
    return errors | {"distinct_median": mean_errors(housed, median[housed], homes)}


def nightly_errors(user: Array, time: Array, reports: Array, homes: Array) -> dict[int, Array]:
    """How far the mean of a user's first nights lands from their home, by the number of nights; 0 stands for all.

    The rows are those at home. Each night counts once, since noise that drifts slowly is one draw for hours.
    """
    local_time = time + np.arctan2(homes[user, 1], homes[user, 0]) / (2 * np.pi) * _DAY
    night, first = group_rows(user, (local_time - _DAY / 2) // _DAY)
    user, means = user[first], group_means(night, reports, np.ones(len(night)), len(first))
    turn, nights = np.arange(len(user)) - np.searchsorted(user, user), np.bincount(user)[user]
    usual = np.median(nights[turn == 0])
    used = {count: (turn < count) & (nights >= count) for count in _NIGHTS if count <= usual and usual > 1}
    return {count: mean_errors(user[some], means[some], homes) for count, some in ({0: turn >= 0} | used).items()}


def mean_errors(user: Array, estimates: Array, homes: Array) -> Array:
    """How far the mean of each user's estimates lands from their home."""
    housed, number = np.unique(user, return_inverse=True)
    means = group_means(number, estimates, np.ones(len(user)), len(housed))
    return length(onto_ellipsoid(means) - onto_ellipsoid(homes[housed]))
