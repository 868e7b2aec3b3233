"""The law and the words of the Gaussian noise that the first version of the trace policy drew.

Its receipts hold their own bounds, and still give their statement, counts and map from this. It draws nothing.
"""

import math
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from geodp.errors import UsageError
from geodp.noise.keys import Key
from geodp.noise.policies.law import Exposure, Policy, TrueRows, Wording
from geodp.noise.privacy import Privacy
from geodp.units import at_least_share, format_distance, format_period, round_down

_NEGLIGIBLE_GRID = 1 / 50  # of σ; a finer grid moves the radius by under 0.01%
_MONTH_OF_NIGHTS = 0.03  # of the radius: the error of the mean of 30 nights at one place, at the default step


@dataclass(frozen=True)
class GaussianTrace(Policy):
    name = "trace"
    for_tracks = True
    epsilon = math.inf

    privacy: Privacy
    decimals: int
    stored: dict[str, Any] = field(hash=False)  # the receipt's "privacy" object
    step: int

    def reports(self, rows: TrueRows, key: Key) -> NoReturn:
        raise UsageError("this receipt is of Gaussian noise, which geodp no longer draws. Fuzz the data again.")

    @property
    def _spread(self) -> float:
        """The standard deviation on each axis: that of the noise, widened by the rounding of a coarse output grid."""
        sigma = self.stored["sigma_m"]
        return math.hypot(sigma, self.grid / math.sqrt(12) * (self.grid > _NEGLIGIBLE_GRID * sigma))

    @property
    def mean_error(self) -> float:
        return self._spread * math.sqrt(math.pi / 2)

    @property
    def scale(self) -> float:
        return self.mean_error / 2

    def cdf(self, r: Any) -> Any:
        return -np.expm1(-np.square(r) / (2 * self._spread**2))

    def pdf(self, r: Any) -> Any:
        return np.exp(-np.square(r) / (2 * self._spread**2)) / (2 * math.pi * self._spread**2)

    def radius_at(self, share: float) -> float:
        return self._spread * math.sqrt(-2 * math.log1p(-share))

    def sample(self, n: int, rng: "np.random.Generator") -> tuple[Any, Any]:
        north, east = rng.normal(0, self._spread, (2, n))
        return north, east

    def guess_error(self, within: float, reports: int = 1) -> float:
        """For a stay of an hour, whose μ grows in step with the distance."""
        mu = self.stored["stay"]["hour"]["mu"] * within / self.stored["within_m"]
        return round_down(math.erfc(mu / 2 / math.sqrt(2)) / 2)

    def bounds(self, within: float | None = None) -> dict[str, Any]:
        return self.stored

    def wording(self, worst: Exposure, within: float | None = None) -> Wording:
        bounds = self.stored
        apart = format_distance(bounds["within_m"])

        def fails(bound: dict[str, float]) -> str:
            if bound["guess_error"] < 0.001:
                return f"has no useful bound (μ = {bound['mu']:g})"
            return f"fails at least {at_least_share(bound['guess_error'])} of the time (μ = {bound['mu']:g})"

        stay, change = bounds["stay"], bounds["any_change"]
        usual_step = 60 * max(1, math.floor(self.privacy.radius / 250 + 0.5))
        home = _MONTH_OF_NIGHTS * self.radius * min(1, math.sqrt(self.step / usual_step))
        return Wording(
            f"Each person's route was replaced by a line through one noisy point every {format_period(self.step)}, "
            f"with slowly drifting Gaussian noise (σ = {format_distance(bounds['sigma_m'])}). 95% of those points are "
            f"within {format_distance(self.radius)} of the truth; reports between them cut corners, and can err more.",
            f"choosing between two spots {apart} apart for a one-hour stop fails at least "
            f"{at_least_share(stay['hour']['guess_error'])} of the time.",
            {
                "a stay": f"Choosing between two equally likely spots {apart} apart {fails(stay['hour'])} "
                f"for a stay of an hour, and {fails(stay['day'])} for one of a day, however often the position "
                "was logged. This is Gaussian differential privacy, in which a smaller μ is better. "
                "Separate stays add their μ.",
                "a trip, or a person's day": f"Telling a route from one that differs by up to {apart} at each point "
                f"{fails(change['hour'])} over an hour, and {fails(change['day'])} over a day.",
            },
            (
                "times and rough routes show, and a month of nights at a place outside a zone gives it away to about "
                f"{format_distance(float(f'{home:.2g}'))}.",
                "times that were logged only in motion, breaks between segments and sensors show movement.",
                "no ε holds, and a release under another key, radius or step adds its μ².",
                "a release of other rows of the same log under the same key leaves only the weaker bound, for a trip.",
                "the proof needs each person to have one id of their own, and is for exact arithmetic: what "
                "finite precision costs has not been bounded.",
            ),
        )
