"""The rows that are attacked, in Earth-centred metres because those have no seam or pole, and ways to group them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array

from geodp.noise import geodesy
from geodp.noise.keys import simulation_rng
from geodp.noise.policies import LARGEST_RADIUS, Policy, make_policy
from geodp.noise.privacy import Privacy

Array = NDArray[Any]

FEW = 20  # users or rows: a figure over fewer is rough, and tells about each of them
FOUND_WITHIN = 50.0  # metres: a home that an attack comes this close to is found
_GPS_RADIUS = 25.0  # metres: what an attack takes for the accuracy circle of unfuzzed data


class Score(NamedTuple):
    """One attack's result on the release, and on the unfuzzed data with only the ids replaced."""

    release: float
    unfuzzed: float


def scores(release: Mapping[Any, Any], unfuzzed: Mapping[Any, Any]) -> dict[Any, Score]:
    """Set the two results of each attack side by side. Of a result with many values, the median counts."""
    return {name: Score(float(np.median(release[name])), float(np.median(unfuzzed[name]))) for name in release}


def laplace(radius: float) -> Policy:
    """Planar Laplace noise: what the attacker assumes where no promised law holds."""
    return make_policy(Privacy.from_radius(min(max(radius, _GPS_RADIUS), LARGEST_RADIUS)), decimals=7)


UNFUZZED = laplace(_GPS_RADIUS)


@dataclass(frozen=True)
class MatchedRows:
    """The rows in which one pair of columns is filled on both sides, in the release's order. Times may be NaN."""

    source: Array  # each row's number in the original
    target: Array  # and in the release
    user: Array  # from 0, without gaps
    degrees: Array  # the positions and the reports, each of shape (2, rows)
    true_time: Array
    time: Array  # as released
    stops: Array  # judged on the whole original
    noise: Policy = UNFUZZED  # what the attacker believes
    period: float = 0  # to which the released times are rounded, or 0

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def truth(self) -> Array:
        return to_xyz(*self.degrees[0])

    @cached_property
    def reports(self) -> Array:
        return to_xyz(*self.degrees[1])

    @property
    def unfuzzed(self) -> "MatchedRows":
        return replace(self, degrees=np.broadcast_to(self.degrees[0], self.degrees.shape), noise=UNFUZZED)

    @property
    def has_one_row_each(self) -> bool:
        return bool(1 < len(self) == self.user.max() + 1)

    def take(self, rows: Array) -> "MatchedRows":
        names = ("source", "target", "degrees", "true_time", "time", "stops")
        arrays = {name: getattr(self, name)[..., rows] for name in names}
        return replace(self, user=np.unique(self.user[rows], return_inverse=True)[1], **arrays)

    def some_users(self, most: int, fewest_users: int = 0) -> "MatchedRows":
        """Users in random order, up to so many rows, or more where the first `fewest_users` have more."""
        turn = simulation_rng(0).permutation(self.user.max() + 1)[self.user]
        return self.take(np.sort(np.argsort(turn, kind="stable")[: max(most, np.sum(turn < fewest_users))]))


def to_xyz(lat: Array, lon: Array) -> Array:
    """Shape (n, 3)."""
    return np.column_stack(geodesy.to_ecef(lat, lon))


def present(degrees: Array) -> Array:
    """The complete columns of (pairs, axes, rows), as (axes, positions)."""
    flat = degrees.swapaxes(0, 1).reshape(degrees.shape[1], -1)
    return flat[:, ~np.isnan(flat).any(axis=0)]


def joined(parts: Iterable[Array], dtype: type = float) -> Array:
    """As `np.concatenate`, for any number of parts."""
    return np.concatenate([np.empty(0, dtype), *parts], dtype=dtype)


def onto_ellipsoid(xyz: Array) -> Array:
    """The nearest points on the ellipsoid."""
    return to_xyz(*geodesy.from_ecef(*xyz.T))


def normals(xyz: Array) -> Array:
    """Unit normals of the ellipsoid."""
    normal: Array = xyz * [1, 1, (geodesy.EQUATORIAL / geodesy.POLAR) ** 2]
    return normal / length(normal)[:, None]


def length(vectors: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("...i,...i", vectors, vectors)))


def group_rows(*columns: Array) -> tuple[Array, Array]:
    """Number the distinct rows of some columns in sorted order: each row's number, and each number's first row."""
    heads = np.flatnonzero(run_starts(*columns))  # a log repeats itself, and only the first of each run is sorted
    order = np.lexsort([column[heads] for column in columns[::-1]])
    new = run_starts(*(column[heads[order]] for column in columns))
    number = np.empty(len(order), np.intp)
    number[order] = np.cumsum(new) - 1
    return np.repeat(number, np.diff(heads, append=len(columns[0]))), heads[order[new]]


def distinct_reports(user: Array, reports: Array) -> Array:
    """The first row with each of a user's reports, for degrees of shape (2, rows)."""
    return group_rows(grid_keys(reports, 7), user)[1]


def grid_keys(degrees: Array, decimals: int) -> Array:
    """One integer for each of (2, rows), equal where they round alike."""
    lat, lon = np.rint(degrees * 10.0**decimals).astype(np.int64)
    return np.asarray((lat << 32) + lon)


def run_starts(*columns: Array) -> Array:
    """Where a row differs from the one before."""
    new = np.zeros(len(columns[0]), bool)
    new[:1] = True
    for column in columns:
        new[1:] |= column[1:] != column[:-1]
    return np.asarray(new)


def group_means(group: Array, xyz: Array, weights: Array, size: int) -> Array:
    """The weighted mean of each group; zero for a group without weight."""
    members = coo_array((np.asarray(weights, float), (group, np.arange(len(group)))), (size, len(group))).tocsr()
    return np.asarray(members @ xyz / np.maximum(np.bincount(group, weights, size), 1e-300)[:, None])


def is_one_track(truth: Array, radius: float) -> bool:
    """Whether rows without a user go in steps so short that they are one person's."""
    return len(truth) > 1 and bool(np.median(length(np.diff(truth, axis=0))) < radius / 2)
