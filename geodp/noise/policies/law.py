"""What a policy is given and provides, and the law of its reports: noise, snapping, limit and rounding together.

Counts, maps and the audit read that law, and the receipt states the bounds that follow from it.
Nothing here draws noise that is released.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geodp.noise import distribution, geodesy
from geodp.noise.blocks import Floats
from geodp.noise.earliest import Earliest, Keys
from geodp.noise.keys import Key, Words, keyed_function
from geodp.noise.privacy import Privacy, telling_distance
from geodp.units import round_down

SCATTER = 30.0  # metres: how far a receiver's fixes stray from one place, in the lasting bound

_NEGLIGIBLE_GRID = 1 / 50  # of the noise's scale; a finer grid moves the radius by under 0.01%
_TAIL_SCALES = 30  # this far out, under 3e-12 of the mass is left

LARGEST_RADIUS = 2_000_000.0  # metres; past it, noise reaches the antipode, where the guarantee fails


def one_cell_chance(apart: float, scatter: float, side: float) -> float:
    """The least chance that all fixes within `scatter` of either of two places share a cube. docs/routes.md proves it.

    >>> round(one_cell_chance(100, 30, 650), 2)
    0.58
    """
    span = (apart + 2 * math.sqrt(2) * scatter + scatter**2 / geodesy.LEAST_CURVATURE_RADIUS) / side
    return max(min(1 - span / math.sqrt(3), 1.84 * (1 - span)), 0) ** 3


class Law(ABC):
    """What follows from the size of the noise. Lengths are ground metres."""

    privacy: Privacy  # as it was asked for. What holds of it is `epsilon` and `odds_at`
    decimals: int  # the number of decimal places to which reports are rounded
    step: int | None = None  # seconds between knots. A policy with a step needs users and a first pass

    @property
    @abstractmethod
    def scale(self) -> float:
        """The length over which the density falls off: 1/ε for planar Laplace noise."""

    @property
    def cut(self) -> float:
        """The longest noise; infinite without a limit."""
        return math.inf

    @property
    def cell(self) -> float:
        """The side of the cubes to whose centres positions are snapped first; 0 for none."""
        return 0.0

    @property
    def grid(self) -> float:
        """The longest side of a cell of the output grid."""
        return geodesy.LONGEST_DEGREE * 10.0 ** -int(self.decimals)

    def _blur(self, uniform: Any) -> tuple[Any, Any]:
        """Snapping, for a lattice at any angle to the ground, plus rounding at its coarsest; from 7 uniforms."""
        x, y, z = (uniform[:3] - 0.5) * self.cell
        sin_lat, lon = 2 * uniform[3] - 1, 2 * math.pi * uniform[4]
        north = z * np.sqrt(1 - sin_lat**2) - sin_lat * (x * np.cos(lon) + y * np.sin(lon))
        east = y * np.cos(lon) - x * np.sin(lon)
        return north + (uniform[5] - 0.5) * self.grid, east + (uniform[6] - 0.5) * self.grid

    @cached_property
    def _blur_lengths(self) -> Any:
        """32 equally likely lengths of the blur, or None where it is too short to matter."""
        if not self.cell and self.grid < min(self.scale, self.cut) * _NEGLIGIBLE_GRID:
            return None
        # Multiples of the square roots of primes fill the cube evenly, without a random generator.
        evenly = np.sqrt([2, 3, 5, 7, 11, 13, 17])[:, None] * np.arange(1, 8193) % 1
        north, east = self._blur(evenly)
        return np.sqrt(np.sort(north**2 + east**2).reshape(32, -1).mean(axis=1))

    def _blurred_cdf(self, r: Any) -> Any:
        radius, offsets = np.asarray(r)[..., None] / self.scale, self._blur_lengths / self.scale
        return 1 - distribution.outside(radius, offsets, self.cut / self.scale).mean(axis=-1)

    @cached_property
    def _reach(self) -> float:
        return float(min(self.cut, _TAIL_SCALES * self.scale) + self._blur_lengths[-1])

    @cached_property
    def _table(self) -> tuple[Any, Any, Any]:
        """Radii, with the blurred law's cdf and pdf there."""
        radii = np.linspace(0, 1, 1025) ** 1.5 * self._reach
        blur = self._blur_lengths[:, None] * np.exp(1j * math.pi * (np.arange(24) + 0.5) / 24)
        shares = np.concatenate([self._blurred_cdf(part) for part in np.array_split(radii, 16)])
        return radii, np.maximum.accumulate(shares), self._noise_pdf(abs(radii[:, None] - blur.ravel())).mean(axis=1)

    def _noise_pdf(self, r: Any) -> Any:
        peak = 1 / (2 * math.pi * self.scale**2 * distribution.mass(self.cut / self.scale))
        return np.where(r <= self.cut, peak * np.exp(-r / self.scale), 0.0)

    def cdf(self, r: Any) -> Any:
        """The share of the reports within `r` of their positions."""
        if self._blur_lengths is None:
            return distribution.cdf(np.asarray(r) / self.scale, self.cut / self.scale)
        return np.interp(r, self._table[0], self._table[1], right=1)

    def pdf(self, r: Any) -> Any:
        """Reports per square metre at distance `r` from the position."""
        if self._blur_lengths is None:
            return self._noise_pdf(np.asarray(r))
        return np.interp(r, self._table[0], self._table[2], right=0)

    def radius_at(self, share: float) -> float:
        """The radius that holds `share` of the reports."""
        if self._blur_lengths is None:
            return float(distribution.quantile(share, self.cut / self.scale)) * self.scale
        low, high = 0.0, self._reach
        for _ in range(26):
            middle = (low + high) / 2
            low, high = (middle, high) if self._blurred_cdf(middle) < share else (low, middle)
        return high

    @cached_property
    def radius(self) -> float:
        """The accuracy circle: it holds 95% of the reports."""
        return float(f"{self.radius_at(0.95):.6g}")

    @cached_property
    def mean_error(self) -> float:
        if self._blur_lengths is None:
            return distribution.mean(self.cut / self.scale) * self.scale
        return float(np.trapezoid(1 - self._table[1], self._table[0]))

    def sample(self, n: int, rng: "np.random.Generator") -> tuple[Any, Any]:
        """Simulate `n` unrelated displacements, in metres north and east."""
        if self.privacy.limit:
            length = self.scale * distribution.quantile(1 - rng.random(n), self.cut / self.scale)
        else:
            length = rng.gamma(2, self.scale, n)
        east, north = geodesy.sincos(math.pi * rng.random(n))
        blur = (0, 0) if self._blur_lengths is None else self._blur(rng.random((7, n)))
        return length * north + blur[0], length * east + blur[1]

    @property
    def epsilon(self) -> float:
        """Per metre, of one report seen alone; under a policy with a step, of a fix with no other near it in time."""
        return self.privacy.epsilon

    def odds_at(self, within: float, reports: int = 1) -> float:
        """The most that so many such reports, drawn independently, shift the odds between places `within` apart."""
        exponent = self.epsilon * within * reports
        return math.exp(exponent) if exponent < 700 else math.inf

    def delta_at(self, within: float, reports: int = 1) -> float:
        """An upper bound on the chance that a limit lets one of `reports` rule out a place `within` away."""
        return 0.0

    def bounds(self, within: float | None = None) -> dict[str, Any]:
        """What is proven, as the receipt stores it."""
        within = within or telling_distance(self.privacy)
        return {
            "epsilon": self.epsilon,
            "limit_m": self.privacy.limit,
            "radius_m": self.radius,
            "within_m": within,
            "odds": self.odds_at(within),
            "delta": self.delta_at(within),
        }

    def guess_error(self, within: float, reports: int = 1) -> float:
        """How often, at least, a guess between two equally likely places `within` apart is wrong.

        It is for so many reports. A policy for routes gives that for a stay instead.
        """
        return (1 - self.delta_at(within, reports)) / (1 + self.odds_at(within, reports))

    def lasting(self, within: float | None = None) -> dict[str, Any] | None:
        """The bound that holds for any number of nights, where there is one.

        Two logs whose fixes differ only within `scatter_m` of two places `within_m` apart give the same release with
        a chance of at least `identical`, so a guess between them fails with a chance of at least `guess_error`.
        """
        if not self.cell:
            return None
        within = within or telling_distance(self.privacy)
        same = round_down(one_cell_chance(within, SCATTER, self.cell))
        return {"within_m": within, "scatter_m": SCATTER, "identical": same, "guess_error": same / 2}


STRAYING = (
    "many reports lie far from their positions, since one user's rows are far apart at nearly the same time. "
    "Check the user and the time, or leave --policy out."
)

_TOP_SPEED = 40  # metres a second, at which a row may have moved on from its knot
_STRAY_SHARE = 0.02


def count_strays(
    true: tuple[Any, Any], reports: tuple[Any, Any], times: Any, radius: float, step: int
) -> tuple[int, int]:
    """In a sample of rows on a line: how many have a report too far off for one mover, and how many there are."""
    at = slice(None, None, 1 + times.size // 4_096)
    (lat, lon), (north, east) = ((axis[at] for axis in pair) for pair in (true, reports))
    degrees = np.hypot(north - lat, ((east - lon + 180) % 360 - 180) * np.cos(np.radians(lat)))
    excess = degrees * geodesy.LONGEST_DEGREE - (2 * radius + _TOP_SPEED * (times[at] % step))
    return int(np.count_nonzero(excess > 0)), int(np.count_nonzero(np.isfinite(excess)))


def are_misplaced(strayed: int, checked: int) -> bool:
    """Whether the rows are not one mover's after all. A few wild fixes prove nothing."""
    return strayed > min(_STRAY_SHARE * checked + 4, checked / 3)


class Knots(NamedTuple):
    """One report for each user and slot of time, in the order of `slots`."""

    slots: Keys
    times: Floats  # as published, in seconds
    points: NDArray[np.int32]  # shape (2, n): latitude and longitude, in units of 1e-7 degree

    def around(self, slots: Keys) -> "Knots":
        """Those that the rows in these slots need."""
        own = np.searchsorted(self.slots, slots)
        needed = np.union1d(own, np.minimum(own + 1, self.slots.size - 1))
        return Knots(self.slots[needed], self.times[needed], self.points[:, needed])


@dataclass(frozen=True, kw_only=True)
class TrueRows:
    """True positions in flat arrays, NaN where missing, with all else that their noise may be bound to."""

    lat: Floats
    lon: Floats
    user_tags: Words  # one for each distinct user
    users: NDArray[np.intp]  # each row's index in `user_tags`
    scope: tuple[str, ...]  # tells these rows from all others under the same key
    numbers: Keys  # tells the rows of one scope apart, unless `row_tags` does
    row_tags: Words | None = None
    times: Floats | None = None  # in seconds, for a policy with a step; NaN for a row that has none
    published_times: Floats | None = None  # the same, rounded as they are released
    knots: Knots | None = None  # from the first pass

    def draws(self, key: Key, by_user: bool) -> Words:
        """Secret words for a step on reports, for each row or else for each user. They owe nothing to the position."""
        request = self.user_tags.take(self.users, axis=0)
        if not by_user:
            request ^= 0 if self.row_tags is None else self.row_tags
            request[:, 1] ^= self.numbers
        return keyed_function(key._derive("step", *self.scope[-2 if by_user else 0 :]))(request)


@dataclass(frozen=True)
class Exposure:
    """How much the worst-off user of a release has given out."""

    draws: int  # reports, or the distinct ones where equal reports share a draw
    reports: int | None  # all of them, where that is known
    per_day: int | None
    is_exact: bool  # otherwise the counts are upper bounds
    is_named: bool  # otherwise it is not known whose the rows are, and all are taken to be one person's
    per_row: int  # positions in a row
    who: str = "person"  # what a user is, such as "scooter"


class Wording(NamedTuple):
    """What a policy promises of one release, in plain sentences."""

    method: str  # what was done to the positions
    promise: str  # the short form, for the summary
    proven: Mapping[str, str]  # the unit, such as "one report" -> what is proven of it
    risks: tuple[str, ...]  # the worst first, and short


class Policy(Law):
    """One way to turn positions into reports. Callers ask a policy for facts, and never test its name."""

    name: ClassVar[str]
    adds_noise: ClassVar[bool] = True
    has_epsilon: ClassVar[bool] = False  # every report, seen alone, keeps the ε of `privacy`
    shares_draws: ClassVar[bool] = False  # equal reports of a user are one draw of noise
    follows_rows: ClassVar[bool] = False  # each row has a draw of its own, bound to its number or its id
    for_tracks: ClassVar[bool] = False  # a user's reports may be joined into a line
    default_decimals: ClassVar[int] = 5

    @abstractmethod
    def reports(self, rows: TrueRows, key: Key) -> tuple[Floats, Floats]:
        """Latitudes and longitudes on the output grid. The same rows and key always give the same ones."""

    def offer(self, rows: TrueRows, earliest: Earliest, part: int) -> None:
        """The first pass of a policy with a step: offer the rows of input number `part` for its knots."""
        return

    def draw_knots(self, earliest: Earliest, key: Key) -> Knots | None:
        """The end of the first pass. It leaves `earliest` empty."""
        return None

    def total(self, worst: Exposure) -> Mapping[str, Any]:
        """What is proven of all of one user's reports together, as the receipt stores it."""
        return {"reports": worst.draws}

    @abstractmethod
    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        """The same in words. `within` is the distance to speak of; by default, a fifth of the radius."""
