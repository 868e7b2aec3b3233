"""Planar Laplace noise: from a position and two random words to a report.

Guarantee: for positions d metres apart, the chance of any report differs by a factor of at most exp(ε·d), except
with chance δ(d) under a limit. It needs positions in range and random words that the observer cannot know.
docs/guarantee.md has the derivation.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from geodp.errors import UsageError
from geodp.noise import distribution, geodesy
from geodp.noise.keys import uniforms
from geodp.noise.policies.law import LARGEST_RADIUS, Policy
from geodp.noise.privacy import Privacy

_CRS_ROUNDING = 1.02  # a report in another CRS is rounded once more, to a hundredth of the grid
_NUMERICAL_SLACK = 0.005  # metres, for the error of the geodesic and of a change of CRS


def canonical(value: float) -> float:
    """Nine significant digits, so that the same request gives the same noise on every machine."""
    return float(f"{value:.9g}")


@dataclass(frozen=True)
class PlanarLaplace(Policy):
    """What all policies that add noise have in common."""

    has_epsilon = True

    privacy: Privacy
    decimals: int = 5

    def __post_init__(self) -> None:
        if distribution.quantile(0.95) / self.privacy.epsilon > LARGEST_RADIUS * (1 + 1e-9):
            raise UsageError("noise with a radius over 2,000 km wraps round the Earth. Ask for a smaller radius.")
        if self.privacy.limit and self.cut < self.privacy.limit / 4:
            raise UsageError(
                f"rounding to {self.decimals} decimals uses up most of the limit. Raise the limit or the decimals."
            )

    # What shapes the noise. These derive from canonical values alone, and are part of the stored format.

    @cached_property
    def _requested(self) -> tuple[float, float]:
        return canonical(self.epsilon), canonical(self.privacy.limit or math.inf)

    @cached_property
    def _stretch(self) -> float:
        """The most that projecting a cube's centre back onto the ellipsoid can lengthen a distance."""
        return 1 / (1 - self.cell * math.sqrt(3) / 2 / geodesy.LEAST_CURVATURE_RADIUS)

    @cached_property
    def scale(self) -> float:
        """1/ε of the noise that is drawn, rounded to the private side."""
        return self._stretch * (1 + 1e-8) / self._requested[0]

    @cached_property
    def cut(self) -> float:
        """The longest noise: the limit, less the most that snapping, rounding and a change of CRS can add."""
        snapping = self._stretch * self.cell * math.sqrt(3) / 2
        rounding = _CRS_ROUNDING * self.grid / math.sqrt(2) + _NUMERICAL_SLACK
        return canonical(self._requested[1] - snapping - rounding)

    @cached_property
    def labels(self) -> tuple[str, ...]:
        """All of the above as text, for binding keyed noise to it."""
        return (self.name, *(f"{value:.8e}" for value in (*self._requested, self.cell, self.cut)))

    def displace(self, lat: Any, lon: Any, a: Any, b: Any) -> tuple[Any, Any]:
        """The report that the random words `a` and `b` give for a position. Takes scalars or arrays."""
        first, second, turn = uniforms(a, b)
        if self.privacy.limit:
            length = distribution.quantile(first, self.cut / self.scale) * self.scale
        else:
            first *= second
            length = np.log(first)
            length *= -self.scale
        turn *= math.pi
        east, north = geodesy.sincos(turn)
        north *= length
        east *= length
        return geodesy.to_grid(*geodesy.step(lat, lon, north, east), self.decimals)

    def delta_at(self, within: float, reports: int = 1) -> float:
        """An upper bound on δ for places `within` apart: that of the noise, cut where it really is."""
        return distribution.delta(within * self._stretch / self.scale, self.cut / self.scale, reports)
