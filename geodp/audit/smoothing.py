"""Attacks on a track that treat every report as a fresh measurement. They see reports and times, never positions."""

import numpy as np
from scipy.linalg import solveh_banded
from scipy.ndimage import uniform_filter1d
from scipy.spatial import KDTree

from geodp.audit.geometry import Array, group_means, group_rows, length, run_starts
from geodp.noise.policies import Policy

APART = 1e7  # seconds between two users on the common clock, and more than any gap of one user


class SortedReports:
    """Reports sorted by user and time. Users are numbered from 0."""

    def __init__(self, user: Array, time: Array, reports: Array) -> None:
        self.user, self.time, self.reports = user, time, reports
        self.steps = _steps(user, time)
        usual = np.median(self.steps[self.steps < APART]) if (self.steps < APART).any() else 0
        self.breaks = np.r_[True, self.steps > max(120, 10 * usual)]  # the rows that start a recording
        # The mean report of each user: subtracting it keeps the linear systems well conditioned.
        self.origin = group_means(user, reports, np.ones(len(user)), user[-1] + 1)


def _steps(user: Array, time: Array) -> Array:
    """Seconds from each row to the next. Rows that share a rounded time are spread evenly over the period."""
    tied = np.cumsum(run_starts(user, time)) - 1
    gaps, same_user = np.diff(time), np.diff(user) == 0
    forward = gaps[same_user & (gaps > 0)]
    size = np.bincount(tied)[tied]
    share = forward.min() / size if forward.size else np.full(len(size), 5.0)
    spread = time + (np.arange(len(tied)) - np.searchsorted(tied, tied)) * share
    return np.where(same_user, np.clip(np.diff(spread), 0.5, APART / 100), APART)


class Knots:
    """A trace's knots as a log of their own, and the way back to its rows, which are only interpolated."""

    def __init__(self, rows: SortedReports, step: float) -> None:
        is_knot = run_starts(rows.user, rows.time // step)
        self.log = log = SortedReports(rows.user[is_knot], rows.time[is_knot], rows.reports[is_knot])
        linked = np.r_[(np.diff(log.user) == 0) & (np.diff(log.time // step) == 1), False]
        self._own = np.cumsum(is_knot) - 1
        self._next = self._own + linked[self._own]
        start, end = log.time[self._own], log.time[self._next]
        self._share = np.divide(rows.time - start, end - start, out=np.zeros(len(start)), where=end > start)

    def at_rows(self, path: Array) -> Array:
        """From an estimate for each knot to one for each row."""
        return np.asarray(path[self._own] + self._share[:, None] * (path[self._next] - path[self._own]))


def moving_average(log: SortedReports, half: int) -> Array:
    """The mean of up to `half` reports on each side, within one recording."""
    rows = np.arange(len(log.user))
    recording = np.cumsum(log.breaks)
    low = np.maximum(rows - half, np.searchsorted(recording, recording))
    high = np.minimum(rows + half + 1, np.searchsorted(recording, recording, "right"))
    origin = log.origin[log.user]
    sums = np.cumsum(np.vstack([np.zeros(3), log.reports - origin]), axis=0)
    return np.asarray(origin + (sums[high] - sums[low]) / (high - low)[:, None])


def motion(steps: Array, drift: Array, turn: Array, weight: float) -> Array:
    """The precision matrix of a path, as its three lower bands.

    Over a second, the position wanders with variance `drift` and the velocity with variance `turn` (one of each for
    every step). `weight` is the precision of a typical measurement; no tie is made so stiff as to drown it in rounding.
    """
    linked = steps < APART
    rate = 1 / steps
    before, after = rate[:-1], rate[1:]
    middle = -before - after
    stay = linked * np.minimum(rate / drift, 1e9 * weight)
    bend = 4 / ((steps[1:] + steps[:-1]) * (turn[1:] + turn[:-1]))
    bend = linked[1:] * linked[:-1] * np.minimum(bend, 1e9 * weight / middle**2)
    bands = np.zeros((3, len(steps) + 1))
    bands[0, :-1] += stay
    bands[0, 1:] += stay
    bands[1, :-1] -= stay
    bands[0, :-2] += bend * before**2
    bands[0, 1:-1] += bend * middle**2
    bands[0, 2:] += bend * after**2
    bands[1, :-2] += bend * before * middle
    bands[1, 1:-1] += bend * middle * after
    bands[2, :-2] += bend * before * after
    return bands


def kalman(log: SortedReports, noise: Policy, agility: float) -> Array:
    """A Kalman smoother, refitted to the Laplace likelihood and to the speed that the last pass found."""
    origin = log.origin[log.user]
    reports, steps = log.reports - origin, log.steps
    typical = 1 / (3 * noise.scale**2)
    weights, pace = np.full(len(reports), typical), np.full(len(steps), agility)
    for _ in range(6):
        bands = motion(steps, 50 * pace * (1 + steps / 60), 0.08 * pace, typical)
        bands[0] += weights
        path = solveh_banded(bands, weights[:, None] * reports, lower=True, check_finite=False)
        weights = 1 / (noise.scale * np.hypot(length(path - reports), 0.4 * noise.scale))
        speed = uniform_filter1d(np.minimum(length(np.diff(path, axis=0)) / steps, 50), 40)
        pace = agility * ((abs(speed) + 0.5) / 2) ** 1.5
    return np.asarray(origin + path)


def pull_together(path: Array, width: float) -> Array:
    """Move each estimate towards the others within about `width`, since people pass the same places again."""
    box, first = group_rows(*np.floor(path / width).T)
    counts = np.bincount(box)
    centres = group_means(box, path, np.ones(len(box)), len(first))
    distance, near = KDTree(centres).query(centres, k=list(range(1, min(24, len(first)) + 1)))
    weights = counts[near] * np.exp(-0.5 * (distance / width) ** 2)
    shift = np.einsum("nk,nki->ni", weights, centres[near]) / weights.sum(axis=1)[:, None] - centres
    return np.asarray(path + shift[box])
