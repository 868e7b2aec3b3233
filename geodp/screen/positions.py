"""Where and when the rows truly are: what a column is compared with."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, cast

import numpy as np

from geodp.columns import Floats, Mask
from geodp.noise.geodesy import to_ecef
from geodp.noise.keys import simulation_rng
from geodp.screen.values import Ints, median

METRES_PER_DEGREE = 111_195.0
_FEWEST_STEPS = 8
_WANDERING = 1.33  # two steps lead this much further than one: 1 among scattered rows, 1.41 on a random walk
_T = TypeVar("_T")


@dataclass(frozen=True)
class TruePositions:
    """A position for each row (NaN where there is none), its user's number and its time, and the noise's radius."""

    lat: Floats
    lon: Floats
    radius: float = 0.0
    users: Ints | None = None
    times: Floats | None = None
    _memo: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)

    def once(self, work: Callable[["TruePositions", Ints], _T], rows: Ints) -> _T:
        """Give `work(self, rows)`. Most columns are filled in the same rows, so recent results are remembered."""
        key = work, rows.tobytes()
        self._memo[key] = self._memo.pop(key) if key in self._memo else work(self, rows)
        if len(self._memo) > 24:
            del self._memo[next(iter(self._memo))]
        return cast(_T, self._memo[key])

    @cached_property
    def placed(self) -> Mask:
        return np.isfinite(self.lat) & np.isfinite(self.lon)

    @cached_property
    def shuffled(self) -> Ints:
        """The placed rows in a fixed random order, so that the file's own does not matter."""
        return simulation_rng(0).permutation(np.flatnonzero(self.placed))

    @cached_property
    def space(self) -> Floats:
        """Metres from the middle of the Earth along three axes."""
        return np.stack(to_ecef(self.lat, self.lon), axis=1)

    def apart(self, first: Ints, second: Ints) -> Floats:
        """Metres between pairs of rows, in a straight line."""
        gap = self.space.take(first, axis=0) - self.space.take(second, axis=0)
        return cast(Floats, np.sqrt(np.einsum("...j,...j->...", gap, gap)))

    @cached_property
    def chance(self) -> Floats:
        """The distances between about 2,000 pairs of rows picked at random, in ascending order."""
        rows = self.shuffled[:: 1 + len(self.shuffled) // 2000]
        count = max(len(rows), 1)
        shifts = np.linspace(1, count - 1, min(count - 1, 1 + 2000 // count) + 2)[1:-1].astype(np.intp)
        return np.sort(self.apart(rows, rows[(np.arange(len(rows)) + shifts[:, None]) % count]), axis=None)

    @cached_property
    def reach(self) -> float:
        """How closely a report places a row: the radius, or less where the whole file lies in one small area."""
        return min(self.radius, 0.25 * float(self.chance[len(self.chance) * 9 // 10])) if len(self.chance) else 0.0

    @cached_property
    def plane(self) -> Floats:
        """Metres east and north of the middle of the rows, true near it."""
        middle, meridian = median(self.lat[self.placed]), median(self.lon[self.placed])
        east = ((self.lon - meridian + 180) % 360 - 180) * np.cos(np.radians(middle))
        return np.stack([east, self.lat - middle], axis=1) * METRES_PER_DEGREE

    @cached_property
    def path(self) -> Ints | None:
        """The placed rows in the order of travel if they are tracks, else None. Only here is the file's order read."""
        users = np.zeros(len(self.lat), np.intp) if self.users is None else self.users
        if len(rows := self.shuffled) < _FEWEST_STEPS:
            return None
        if self.times is not None:
            by_time = rows[np.lexsort((self.times[rows], users[rows]))]
            later = np.diff(self.times[by_time]) > 0
            steps = self.apart(by_time[1:][later], by_time[:-1][later])
            if len(steps) > min(len(rows) / 4, 50) and median(steps) <= 0.3 * median(self.chance):
                return by_time
        by_row = rows[np.lexsort((rows, users[rows]))]
        moved = by_row[np.r_[True, self.apart(by_row[1:], by_row[:-1]) > 0]]
        if len(moved) < max(_FEWEST_STEPS, len(rows) / 8):
            return None
        one, two = (median(self.apart(moved[lag:], moved[:-lag])) for lag in (1, 2))
        return by_row if one <= 0.4 * median(self.chance) and two > _WANDERING * one else None

    @cached_property
    def is_smooth(self) -> bool:
        """Whether the path draws a line. Rows that are merely sorted zigzag, stand still or jump back."""
        if self.path is None:
            return False
        one, two = (self.apart(self.path[lag:], self.path[:-lag]) for lag in (1, 2))
        return bool(np.mean(two > 0.95 * (one[1:] + one[:-1])) > 0.8 and np.mean(one > 6 * median(one)) < 0.02)

    @cached_property
    def clock(self) -> Floats | None:
        """Each row's time on a track. Without times, only a smooth line counts as one, and its steps stand in."""
        if self.path is not None and self.times is not None and np.mean(np.diff(self.times[self.path]) > 0) > 0.2:
            return np.nan_to_num(self.times)
        return np.arange(len(self.lat), dtype=np.float64) if self.is_smooth else None


Pairs = Sequence[TruePositions]  # one for each pair of coordinate columns
