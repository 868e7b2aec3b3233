"""Track recovery: run every attack, and score it against the true positions."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from geodp.audit import homes
from geodp.audit.geometry import Array, MatchedRows, Score, group_rows, length, onto_ellipsoid, run_starts
from geodp.audit.recovery import (
    Graph,
    KnotLog,
    SortedReports,
    kalman,
    moving_average,
    pull_together,
    recover_path,
    smooth_graph,
)
from geodp.noise.keys import simulation_rng
from geodp.noise.policies import Policy

MOST_HOME_ROWS, MOST_ROWS, MOST_VISITS, MOST_NODES = 200_000, 100_000, 15_000, 4_000
_LEAST_USERS = 50  # whose homes are attacked, however many rows they have
_LEAST_TRACK = 10  # rows of a typical user
_EXACT = 0.01  # metres: reports as close as this leave an attack nothing to do
_HALF_WINDOWS = (1, 2, 4, 8, 16, 32, 64, 150, 500, 2000, 10_000)
_AGILITIES = tuple(4.0**power for power in range(-8, 7))


class TrackFit(NamedTuple):
    """An attack's estimate for each row, and their median error."""

    error: float
    path: Array


def attack_places(rows: MatchedRows) -> dict[str, Any]:
    """Recover tracks, and find homes from the reports and from the recovered tracks."""
    rows = rows.some_users(MOST_HOME_ROWS, _LEAST_USERS)  # the attacks take each user alone, so a sample tells the same
    tracked, fits = attack_tracks(rows)
    path = np.full(rows.truth.shape, np.nan)
    if fits:
        path[tracked] = min(fits.values(), key=lambda fit: fit.error).path
    tracks = {name: Score(fit.error, 0.0) for name, fit in fits.items()}  # true positions are the track already
    return {"tracks": tracks, "track_rows": len(tracked), **homes.attack(rows, path)}


def attack_tracks(rows: MatchedRows) -> tuple[Array, dict[str, TrackFit]]:
    """The rows that were attacked as tracks, and each attack's fit. Without times, the file's order is all there is."""
    if np.median(np.bincount(rows.user)[rows.user]) < _LEAST_TRACK:
        return np.empty(0, np.intp), {}
    time = rows.time if np.isnan(rows.time).mean() < 0.5 else np.zeros(len(rows))
    some = np.flatnonzero(~np.isnan(time))
    some = some[choose_rows(rows.user[some], time[some], rows.reports[some], rows.noise.step)]
    return some, recover(rows.user[some], time[some], rows.reports[some], rows.truth[some], rows.noise)


def choose_rows(user: Array, time: Array, reports: Array, step: float | None = None) -> Array:
    """The rows to attack, by user and time: whole users in random order, as far as the attacks can afford."""
    order = np.lexsort((time, simulation_rng(0).permutation(user.max() + 1)[user]))[:MOST_ROWS]
    knots = np.flatnonzero(run_starts(user[order], time[order] // step)) if step else np.arange(len(order))
    node, first = group_rows(user[order[knots]], *reports[order[knots]].T)
    if not step and not _repeats(node):
        return order
    nodes = np.cumsum(np.bincount(first, minlength=len(knots)))
    affordable = np.count_nonzero((nodes <= MOST_NODES) & (np.cumsum(run_starts(node)) <= MOST_VISITS))
    return order[: np.r_[knots, len(order)][affordable]]


def _repeats(node: Array) -> bool:
    return bool(node.max() + 1 < 0.8 * len(node))


def recover(user: Array, time: Array, reports: Array, truth: Array, noise: Policy) -> dict[str, TrackFit]:
    """Each attack's best fit, for rows in the order of `choose_rows`.

    An attack's one or two settings are picked by their score, which favours the attacker.
    """
    log = SortedReports(np.cumsum(run_starts(user)) - 1, time, reports)
    knots = KnotLog(log, noise.step) if noise.step and time.any() else None
    log = knots.log if knots else log

    def score(path: Array) -> TrackFit:
        return TrackFit(float(np.median(length(onto_ellipsoid(path) - truth))), path)

    def fitted(path: Array) -> TrackFit:
        return score(knots.at_rows(path) if knots else path)

    def polish(*fits: TrackFit) -> TrackFit:
        fit = min(fits, key=lambda fit: fit.error)
        pulled = score(pull_together(fit.path, fit.error / (2 if knots else 1))) if fit.error > 1 else fit
        return pulled if pulled.error < fit.error else fit

    plain = score(reports)
    if plain.error < _EXACT:
        return dict.fromkeys(("reports", "moving_average", "graph_smoothing", "lattice"), plain)
    average = _descend(lambda half: fitted(moving_average(log, int(half))), _HALF_WINDOWS, _HALF_WINDOWS.index(4))
    chain = _descend(lambda agility: fitted(kalman(log, noise, agility)), _AGILITIES, _AGILITIES.index(1))
    fits = {"reports": plain, "moving_average": min(plain, average, key=lambda fit: fit.error)}
    if not (knots and noise.cell) and not _repeats(group_rows(log.user, *log.reports.T)[0]):
        return fits | {"graph_smoothing": polish(plain, chain)}
    graph = Graph(log, noise)
    smooth, centres = smooth_graph(graph, noise)
    fits["graph_smoothing"] = polish(plain, chain, fitted(smooth))
    if noise.cell and len(graph.edges):
        # A trace's noise is small beside its cubes, so a report is the best first guess at its cube.
        decoded = recover_path(graph, graph.reports if knots else centres, noise)
        fits["lattice"] = polish(*(fitted(decoded + share * (smooth - decoded)) for share in (0, 0.15, 0.5)))
    return fits


def _descend(attack: Callable[[float], TrackFit], settings: Sequence[float], start: int) -> TrackFit:
    """Walk along `settings` for as long as the error falls."""
    best = attack(settings[start])
    for side in (settings[start + 1 :], settings[start - 1 :: -1]):
        for setting in side:
            if (fit := attack(setting)).error >= best.error:
                break
            best = fit
    return best
