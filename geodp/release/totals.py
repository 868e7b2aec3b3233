"""Counts for the receipt, in bounded memory. They merge, so parts can be counted apart."""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from geodp.noise.earliest import Keys, rising_order, run_starts

EXACT_UP_TO = 1 << 20  # keys; past it, each count becomes an upper bound

Piece = tuple[Keys, Keys]  # keys and their values

_NONE: Piece = np.empty(0, np.int64), np.empty(0, np.int64)


def mix(first: NDArray[Any], second: NDArray[Any]) -> Keys:
    """One 64-bit key for each pair of 64-bit values (SplitMix64's finaliser)."""
    x = second.view(np.uint64) * np.uint64(0x9E37_79B9_7F4A_7C15)
    x ^= x >> np.uint64(32)
    x += first.view(np.uint64)
    for shift, factor in ((30, 0xBF58_476D_1CE4_E5B9), (27, 0x94D0_49BB_1331_11EB)):
        x ^= x >> np.uint64(shift)
        x *= np.uint64(factor)
    return x.view(np.int64)


class Sums:
    """The largest sum of any one key. With too many keys they share counters, which can only raise it."""

    def __init__(self) -> None:
        self.pieces: list[Piece] = []
        self.at_least = 0
        self._shared: Keys | None = None
        self._fresh = 0

    def add(self, keys: Keys, values: Keys) -> None:
        self.pieces.append((keys, values))
        self._fresh += keys.size
        if self._fresh > EXACT_UP_TO // 2 or len(self.pieces) > 1000:
            self._settle()

    def merge(self, other: Self) -> None:
        self.at_least = max(self.at_least, other.at_least)
        if other._shared is not None:
            self._shared = other._shared + (0 if self._shared is None else self._shared)
        for piece in other.pieces:
            self.add(*piece)

    def largest(self) -> tuple[int, bool]:
        """The result, and whether it is exact."""
        self._settle()
        return (self.at_least, True) if self._shared is None else (int(self._shared.max()), False)

    def _settle(self) -> None:
        keys, values = (np.concatenate(arrays) for arrays in zip(_NONE, *self.pieces, strict=True))
        self.pieces, self._fresh = [], 0
        order = rising_order(keys)
        keys, values = keys.take(order), values.take(order)
        starts = run_starts(keys)
        piece, (owners, sums) = self._combine(keys.take(starts), values, starts)
        self.at_least = max(self.at_least, int(sums.max(initial=0)))
        if self._shared is None and starts.size <= EXACT_UP_TO:
            self.pieces.append(piece)
            return
        if self._shared is None:
            self._shared = np.zeros(EXACT_UP_TO, np.int64)
        np.add.at(self._shared, owners % EXACT_UP_TO, sums)

    def _combine(self, keys: Keys, values: Keys, starts: NDArray[np.intp]) -> tuple[Piece, Piece]:
        """The distinct keys with one value each, from their runs of values; and the sums that are asked for."""
        piece = keys, np.add.reduceat(values, starts)
        return piece, piece


class Distinct(Sums):
    """The most distinct keys that any one owner has; add keys with their owners as values.

    With too many keys, it counts them and forgets them. One that comes again is counted again, which can only
    raise the result.
    """

    def _combine(self, keys: Keys, values: Keys, starts: NDArray[np.intp]) -> tuple[Piece, Piece]:
        owners = values.take(starts)
        return (keys, owners), np.unique(owners, return_counts=True)


class Lowest:
    """The rows with the lowest of some random ids: a fair sample of bounded size, with one row for each id."""

    def __init__(self, ids: Keys | None = None, values: NDArray[Any] | None = None, most: int = 4_096) -> None:
        self._pieces, self._most = [] if ids is None or values is None or not ids.size else [(ids, values)], most
        self._size = 0 if ids is None else ids.size
        self.highest = np.iinfo(np.int64).max  # no higher id can still be among the lowest

    def merge(self, other: Self) -> None:
        self._pieces += other._pieces
        self._size, self._most = self._size + other._size, max(self._most, other._most)
        if self._size > 3 * self._most:
            self.rows()

    def rows(self) -> tuple[Keys, NDArray[Any]]:
        """The ids in rising order, and their values."""
        ids, values = (np.concatenate(part) for part in zip(*self._pieces or [_NONE], strict=True))
        ids, first = (part[: self._most] for part in np.unique(ids, return_index=True))
        self._pieces, self._size = [(ids, values[first])] if ids.size else [], ids.size
        self.highest = ids[-1] if ids.size == self._most else self.highest
        return ids, values[first]


class Samples(list[Lowest]):
    """One for each pair of columns."""

    def merge(self, other: Self) -> None:
        self.extend(Lowest() for _ in other[len(self) :])
        for mine, theirs in zip(self, other, strict=False):
            mine.merge(theirs)


def utc(seconds: float) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=min(max(seconds // 1, -3e10), 2e11))


@dataclass
class Period:
    """The first and last of some times, in seconds. It is false while there is none."""

    first: float = np.inf
    last: float = -np.inf

    def __bool__(self) -> bool:
        return self.first <= self.last

    def add(self, times: NDArray[np.float64]) -> None:
        self.first = float(np.fmin.reduce(times, initial=self.first))
        self.last = float(np.fmax.reduce(times, initial=self.last))

    def merge(self, other: Self) -> None:
        self.first, self.last = min(self.first, other.first), max(self.last, other.last)


@dataclass
class Totals:
    """What has been read and written, for one part or for all."""

    crs: str | None = None  # of the first pair, as it is written
    radius_column: str | None = None
    first_report: tuple[float, ...] | None = None
    rows: int = 0
    reports: int = 0
    missing: int = 0
    nameless: int = 0  # reports whose user column is empty
    unread_times: int = 0
    watched: int = 0  # rows of which the second look took samples
    checked: int = 0  # rows on a line whose report was held against their position
    strayed: int = 0  # those of them whose report lies far off
    skipped: Counter[str] = field(default_factory=Counter)
    omitted: set[str] = field(default_factory=set)
    by_steps: Counter[tuple[int, str]] = field(default_factory=Counter)  # reports that each step moved, or left empty
    filled: set[str] = field(default_factory=set)  # columns with a value in some row
    unwritten: set[str] = field(default_factory=set)  # columns that the output's format cannot hold
    period: Period = field(default_factory=Period)  # of the published times
    wall_period: Period = field(default_factory=Period)  # the same on their own clock, in a partitioned table
    per_user: Sums = field(default_factory=Sums)
    per_day: Sums = field(default_factory=Sums)
    per_row_id: Sums = field(default_factory=Sums)
    distinct: Distinct = field(default_factory=Distinct)
    spellings: Distinct = field(default_factory=Distinct)  # of each user's id
    look_alikes: Distinct = field(default_factory=Distinct)  # users whose ids read the same
    neighbours: Samples = field(default_factory=Samples, repr=False)  # true positions, for the second look
    places: Lowest = field(default_factory=Lowest, repr=False)  # likewise
    prints: Lowest = field(default_factory=Lowest, repr=False)  # of rows, for a job's record

    def merge(self, other: Self) -> Self:
        mine = vars(self)
        for name, theirs in vars(other).items():
            if not theirs:
                continue
            if hasattr(theirs, "merge"):
                mine[name].merge(theirs)
            elif isinstance(theirs, (int, Counter)):
                mine[name] += theirs
            else:
                mine[name] = mine[name] | theirs if isinstance(theirs, set) else mine[name] or theirs
        return self
