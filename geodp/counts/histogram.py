"""Weighted reports summed into small bins that cover the globe, in bounded memory.

A bin is a square on one face of a cube around the Earth, so the poles and the antimeridian are ordinary places, and
four bins merge into one of twice the size. All that a bin holds is a sum, so the order of the reports does not matter.
"""

import hashlib
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodp.errors import DataError, UsageError
from geodp.noise import geodesy, pseudonyms
from geodp.noise.arrays import factorize
from geodp.noise.policies import Policy

Array: TypeAlias = NDArray[Any]

NOTHING = "there is nothing to count: no row has a position and a weight above zero."
NOT_INDEPENDENT = (
    "many reports are equal, which independent noise does not give, so the intervals may be too narrow. If the rows "
    "are a log, count with the receipt, or pass --policy trace or sticky and the users with --user."
)
MOST_BINS = 1_000_000
_MOST_WAITING = 400_000
_BITS = 29  # for each of a bin's two indices on its face
_INDEX = (1 << _BITS) - 1
_SMALLEST = 0.05  # metres: what `_BITS` can address
_BINS_PER_RADIUS = 32
_FINE_GRID = 1 / 16  # of the radius: rounding finer than this does not show
_CHUNK = 1 << 17
HEAVIEST = 1e50  # of weights, and its inverse the lightest: fourth powers must stay within floating point

_SIGNS = 4
_SHARED_REACH = 0.5  # radii: the side of the blocks within which a user's rows on a trace count as one draw
_TELLING_REPEATS = 0.1  # other rows with the same report, on average: fewer hardly change the intervals
_REMEMBERED_IDS = 1 << 15


class WeightedReports(NamedTuple):
    """Reports, or bins of them at their centres of mass.

    `square` is the sum of the squared weights of the independent draws of noise, which is what variances follow.
    """

    lat: Array
    lon: Array
    weight: Array
    square: Array

    def take(self, which: Array) -> "WeightedReports":
        return WeightedReports(*(column[which] for column in self))


def to_cube(lat: Array, lon: Array) -> tuple[Array, Array, Array]:
    """The face of the cube that each point looks at, and its two coordinates there, from -1 to 1."""
    sin_lat, cos_lat = geodesy.sincos(np.radians(lat) / 2)
    sin_lon, cos_lon = geodesy.sincos(np.radians(lon) / 2)
    x, y, z = cos_lat * cos_lon, cos_lat * sin_lon, sin_lat
    on_x = (abs(x) >= abs(y)) & (abs(x) >= abs(z))
    on_z = ~on_x & (abs(z) > abs(y))
    behind = np.where(on_x, x, np.where(on_z, z, y)) < 0
    return 2 * (1 - on_x + on_z) + behind, np.where(on_x, y, x), np.where(on_z, y, z)


def _from_cube(face: Array, u: Array, v: Array) -> tuple[Array, Array]:
    depth = np.sqrt(1 - u * u - v * v) * (1 - 2 * (face % 2))
    on_x, on_z = face < 2, face >= 4
    x, y, z = np.where(on_x, depth, u), np.where(on_x, u, np.where(on_z, v, depth)), np.where(on_z, depth, v)
    # Rounding gives a report that is alone in its bin its own coordinates back.
    return np.degrees(np.arctan2(z, np.hypot(x, y))).round(10), geodesy.wrap(np.degrees(np.arctan2(y, x)).round(10))


def bin_keys(face: Array, u: Array, v: Array, size: float) -> Array:
    """One integer for each square of `size` metres."""
    scale = geodesy.EQUATORIAL / max(size, _SMALLEST)
    row, column = (((part + 1) * scale).astype(np.int64) for part in (u, v))
    keys: Array = face.astype(np.int64) << 2 * _BITS | row << _BITS | column
    return keys


def square_index(keys: Array, size: float, lat: Array, lon: Array) -> Array:
    """For each point, the first place in `keys` of the square that holds it, or -1."""
    return np.asarray(pc.index_in(bin_keys(*to_cube(lat, lon), size), pa.array(keys)).fill_null(-1))


class KeyedSums:
    """Columns of numbers, summed by key. Adding takes in further rows, which wait until there are many to sum."""

    def __init__(self, keys: Array, *columns: Array) -> None:
        self._summed = [keys[:0].copy(), *np.empty((len(columns), 0))]
        self._waiting = [[keys, *columns]]

    def __add__(self, other: "KeyedSums") -> "KeyedSums":
        self._waiting += [other._summed, *other._waiting]
        if sum(len(rows[0]) for rows in self._waiting) >= _MOST_WAITING:
            self.read()
        return self

    def __len__(self) -> int:
        """The number of keys, without those that still wait."""
        return len(self._summed[0])

    def read(self) -> list[Array]:
        """The keys in order, and then each column's sums."""
        if self._waiting:
            (keys, *columns), self._waiting = zip(*self._waiting, strict=True), []
            keys, codes = np.unique(np.concatenate(keys), return_inverse=True)
            places = np.searchsorted(self._summed[0], keys)
            is_new = places == np.searchsorted(self._summed[0], keys, "right")
            gaps, moved = places[is_new], places + np.cumsum(is_new) - is_new
            self._summed[0] = np.insert(self._summed[0], gaps, keys[is_new])
            for at, column in enumerate(columns, 1):  # one at a time, to save memory
                self._summed[at] = np.insert(self._summed[at], gaps, 0)
                self._summed[at][moved] += np.bincount(codes, np.concatenate(column))
        return self._summed

    def shares(self, keys: Array, weights: Array) -> Array:
        """The weights of rows that were added, scaled so that each key's sum to one."""
        known, totals = self.read()
        return np.asarray(weights / totals[np.searchsorted(known, keys)])


def to_bins(size: float, lat: Array, lon: Array, weight: Array, *extras: Array) -> KeyedSums:
    """For each occupied bin, the sum of its reports' weights, their centre of mass, and further sums."""
    face, u, v = to_cube(lat, lon)
    return KeyedSums(bin_keys(face, u, v, size), weight, weight * u, weight * v, *extras)


def from_bins(bins: KeyedSums) -> list[Array]:
    """Each bin's latitude, longitude, weight and further sums."""
    keys, weight, u, v, *extras = bins.read()
    lat, lon = np.empty((2, len(weight)))
    for part in _pieces(len(weight)):
        lat[part], lon[part] = _from_cube(keys[part] >> 2 * _BITS, u[part] / weight[part], v[part] / weight[part])
    return [lat, lon, weight, *extras]


def _pieces(rows: int) -> list[slice]:
    return [slice(start, start + _CHUNK) for start in range(0, rows or 1, _CHUNK)]


def hash_users(user: Any, rows: int) -> Array:
    """64 bits for each row's user, equal in every process and for every spelling of an id."""
    is_column = hasattr(user, "__len__") and not isinstance(user, str | bytes) and getattr(user, "ndim", 1) > 0
    codes, distinct = factorize(user) if is_column else (np.zeros(rows, np.intp), [user])
    if len(codes) != rows:
        raise UsageError("user must be one id, or one id for each row.")
    is_text = len(distinct) <= _REMEMBERED_IDS and set(map(type, distinct)) == {str}
    hashes: Array = np.frombuffer(b"".join(map(_remembered_hash if is_text else _hash, distinct)), "<u8")
    return hashes[codes]


def _hash(user: Any) -> bytes:
    return hashlib.blake2b(pseudonyms.canonical_id(user).encode("utf-8", "surrogatepass"), digest_size=8).digest()


_remembered_hash = lru_cache(maxsize=_REMEMBERED_IDS)(_hash)  # every chunk of a log has much the same users


def _mixed(users: Array, *numbers: Array) -> Array:
    """64 bits for each distinct user and integers."""
    state = users.copy()
    for number in numbers:
        state += number.astype(np.int64).view(np.uint64)
        for multiplier in (0x9E3779B97F4A7C15, 0xD6E8FEB86659FD93):
            state *= np.uint64(multiplier)
            state ^= state >> np.uint64(32)
    return state


def shares_noise(policy: Policy) -> bool:
    """Whether some of a user's rows have one draw of noise between them."""
    return policy.shares_draws or bool(policy.step)


def signs(policy: Policy, users: Array, lat: Array, lon: Array) -> list[Array]:
    """Several random signs for each row, which agree between rows that share their noise.

    The square of a sum of signed weights is then on average the variance of the noise in that sum, in units of one
    draw's (the sketch of Alon, Matias and Szegedy). So a sum learns of its repeats without remembering any report.
    """
    if not shares_noise(policy):
        return []
    draw = [_blocks(policy, lat, lon)] if policy.step else [np.rint(lat * 1e7), np.rint(lon * 1e7)]
    hashes = _mixed(users, *draw).astype(np.uint8)
    return [(hashes >> bit & 1) * 2.0 - 1 for bit in range(_SIGNS)]


def _blocks(policy: Policy, lat: Array, lon: Array) -> Array:
    return bin_keys(*to_cube(lat, lon), _SHARED_REACH * policy.radius)


class Histogram:
    """All that the estimator needs to know of any number of reports, in memory that follows their area.

    Adding takes in further reports. Bins double in size whenever there would be more than `MOST_BINS` of them.
    `users` are from `hash_users`. Reports `in_cells` are the points of crowd cells, which must be kept apart.
    """

    def __init__(
        self, policy: Policy, lat: Array, lon: Array, users: Array, weight: Array, in_cells: bool = False
    ) -> None:
        if not (kept := weight > 1 / HEAVIEST).all():
            lat, lon, users, weight = lat[kept], lon[kept], users[kept], weight[kept]
        self.policy = policy
        self.bin_size = _SMALLEST if in_cells else max(policy.radius / _BINS_PER_RADIUS, _SMALLEST)  # metres
        self._row_squares = float(np.square(weight).sum())
        self._least_weight = float(weight.min(initial=np.inf))

        def binned(part: slice) -> KeyedSums:
            places = lat[part], lon[part]
            signed = [weight[part] * sign for sign in signs(policy, users[part], *places)]
            if not in_cells:
                places = _unrounded(policy, *places, users[part] if signed else None)
            return to_bins(self.bin_size, *places, weight[part], *(signed or [weight[part] ** 2]))

        self._bins = reduce(KeyedSums.__add__, map(binned, _pieces(len(weight))))

    def __add__(self, other: "Histogram") -> "Histogram":
        for finer, coarser in ((self, other), (other, self)):
            finer._widen(coarser.bin_size)
        self._bins += other._bins
        self._row_squares += other._row_squares
        self._least_weight = min(self._least_weight, other._least_weight)
        if len(self._bins) > MOST_BINS:
            self._widen(2 * self.bin_size)
        return self

    def _widen(self, size: float) -> None:
        """Merge the bins into those of `size`, which is theirs doubled some times."""
        if size > self.bin_size:
            (keys, *sums), times = self._bins.read(), round(np.log2(size / self.bin_size))
            face, row, column = keys >> 2 * _BITS, keys >> _BITS & _INDEX, keys & _INDEX
            self._bins = KeyedSums(face << 2 * _BITS | row >> times << _BITS | column >> times, *sums)
            self.bin_size = size

    def read(self) -> tuple[WeightedReports, float]:
        """The bins; and the variance of the noise, as a multiple of that with a fresh draw for each row."""
        if not self._row_squares:
            raise DataError(NOTHING)
        while len(self._bins.read()[0]) > MOST_BINS:
            self._widen(2 * self.bin_size)
        lat, lon, weight, *extras = from_bins(self._bins)
        square = self._squares(lat, lon, weight, extras) if shares_noise(self.policy) else extras[0]
        return WeightedReports(lat, lon, weight, square), float(square.sum()) / self._row_squares

    def _squares(self, lat: Array, lon: Array, weight: Array, signed: list[Array]) -> Array:
        """The variance of each bin's weight. Correlated reports of a route fall into different bins, so are pooled."""
        if not self.policy.step:
            return np.asarray(np.maximum(np.square(signed).mean(axis=0), weight * self._least_weight))
        block = np.unique(_blocks(self.policy, lat, lon), return_inverse=True)[1]
        pooled = np.mean([np.bincount(block, each) ** 2 for each in signed], axis=0) / np.bincount(block, weight)
        return np.asarray(weight * np.maximum(pooled, self._least_weight)[block])


def _unrounded(policy: Policy, lat: Array, lon: Array, users: Array | None) -> tuple[Array, Array]:
    """Scatter reports over their squares of a coarse public grid, whose nodes would pass for crowded places."""
    step = 10.0**-policy.decimals
    if step * geodesy.LONGEST_DEGREE < _FINE_GRID * policy.radius:
        return lat, lon
    hashes = _mixed(np.arange(len(lat), dtype=np.uint64) if users is None else users, lat * 1e7, lon * 1e7)
    north, east = (((hashes >> np.uint64(shift)) % 2**20 / 2**20 - 0.5) * step for shift in (20, 40))
    return np.clip(lat + north, -90, 90), lon + east


def belie(policy: Policy, lat: Array, lon: Array) -> bool:
    """Whether reports are equal far more often than they are neighbours on the grid, as its fresh draws never are."""
    if not policy.adds_noise or shares_noise(policy):
        return False
    present = np.flatnonzero(~np.isnan(lat + lon))[:_CHUNK]
    row, column = (np.rint(degrees[present] * 10.0**policy.decimals).astype(np.int64) for degrees in (lat, lon))
    nodes, counts = np.unique((row << 32) + column, return_counts=True)
    neighbours = (counts[1:] * counts[:-1])[np.diff(nodes) == 1].sum()
    return bool((counts * (counts - 1.0)).sum() > 3 * neighbours + max(_TELLING_REPEATS * len(present), 20))
