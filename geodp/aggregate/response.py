"""Randomized response, and its estimates. The sketch is the same done to each of many bits, and shares them."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geodp.aggregate.budget import check_epsilon
from geodp.counts import Counts
from geodp.errors import DataError, UsageError
from geodp.noise import keys
from geodp.noise.arrays import check_positions
from geodp.noise.blocks import Floats
from geodp.regions import Regions

Z95 = 1.959963984540054


@dataclass(frozen=True, eq=False)
class Estimates:
    """How many of the reports came from each answer or value, in the order asked for.

    Parameters
    ----------
    estimate : numpy.ndarray
        Unbiased, and so at times negative.
    stderr : numpy.ndarray
        Its standard error. It covers the noise, not the sampling of who reported.
    low, high : numpy.ndarray
        The 95% interval.
    reports : int
        How many reports there were in all.
    """

    estimate: Floats
    stderr: Floats
    low: Floats
    high: Floats
    reports: int

    @property
    def share(self) -> Floats:
        """The estimates as shares of all reports; NaN if there were none."""
        return self.estimate / (self.reports or np.nan)


def as_counts(estimates: Estimates, regions: Regions, reported: NDArray[np.int64] | None, method: str) -> Counts:
    note = f"From {estimates.reports:,} reports by {method}. Estimates are unbiased, so they can be negative."
    return Counts(regions, reported, estimates.estimate, estimates.low, estimates.high, notes=(note,))


def region_of(regions: Regions, lat: ArrayLike, lon: ArrayLike) -> NDArray[np.intp]:
    """The first region that holds each position. Outside or missing is an answer too, since silence would tell."""
    return regions.locate(*check_positions(lat, lon))


class RandomizedResponse:
    """A question with k answers, which each user answers truly only with the chance ``e^ε / (e^ε + k - 1)``.

    Guarantee: one report changes the odds between any two answers by at most e^ε, whoever sees it. Each further
    report of the same user adds ε. Clients and the server must build it with the same arguments.

    Parameters
    ----------
    answers : int or regions
        The number of answers, which are then 0 to k - 1. Or anything that `Regions.of` takes: the answers are the
        regions' indices, and one more for outside.
    epsilon : float
        Without a unit.

    Examples
    --------
    >>> survey = RandomizedResponse(2, epsilon=math.log(3))
    >>> survey.truth_probability
    0.75
    >>> survey.estimate([1] * 60 + [0] * 40).share.round(9)
    array([0.3, 0.7])
    """

    def __init__(self, answers: Any, *, epsilon: float) -> None:
        self._epsilon = check_epsilon(epsilon)
        self._regions = None if isinstance(answers, int | float | np.number) else Regions.of(answers)
        if self._regions is None and not (2 <= answers <= 10**7 and answers == int(answers)):
            raise UsageError(f"answers must be regions, or a whole number from 2 to 10 million, not {answers!r}.")
        self._k = int(answers) if self._regions is None else len(self._regions) + 1
        self._other = math.exp(-self._epsilon) * self.truth_probability  # the chance of each false answer

    @property
    def truth_probability(self) -> float:
        """The chance that a report is the true answer."""
        return 1 / (1 + (self._k - 1) * math.exp(-self._epsilon))

    def __repr__(self) -> str:
        return f"<RandomizedResponse: {self._k:,} answers, ε = {self._epsilon:g}>"

    def report(self, answer: ArrayLike, *, rng: "np.random.Generator | None" = None) -> Any:
        """On the client: the answer to send in place of the true one. An array gives an array.

        Parameters
        ----------
        answer : int or array_like of int
            The true answer, from 0 to k - 1.
        rng : numpy.random.Generator, optional
            For simulations only: whoever knows its seed can undo the noise.
        """
        true = self._indices(answer, "an answer")
        # A uniform answer (which may be the true one) is sent with chance k × other. That gives the stated law, and
        # rounding can only make this chance larger, which is the private side.
        is_random = keys.random_uniform(true.size, rng) <= self._k * self._other
        reports = np.where(is_random, keys.random_integers(self._k, true.size, rng), true.ravel())
        return reports.reshape(true.shape) if true.ndim else int(reports[0])

    def report_position(self, *, lat: ArrayLike, lon: ArrayLike, rng: "np.random.Generator | None" = None) -> Any:
        """On the client: `report` for the first region that holds a position. A missing position is outside.

        Parameters
        ----------
        lat, lon : array_like
            Degrees.
        rng : numpy.random.Generator, optional
            For simulations only: whoever knows its seed can undo the noise.
        """
        return self.report(region_of(self._need_regions(), lat, lon), rng=rng)

    def estimate(self, reports: ArrayLike) -> Estimates:
        """On the server: how many users truly had each answer.

        Parameters
        ----------
        reports : array_like of int
            What `report` or `report_position` gave.
        """
        seen = self._tally(reports)
        n, p, q = int(seen.sum()), self.truth_probability, self._other
        estimate = (seen - n * q) / (p - q)
        # The variance is base + slope × the true count. The interval holds each count that is within Z95 of its own
        # standard errors, plus half a report for continuity, which keeps it honest for rare answers.
        base, slope = n * q * (1 - q) / (p - q) ** 2, (1 - p - q) / (p - q)

        def bound(side: int) -> NDArray[np.float64]:
            start, shift = estimate + side * 0.5 / (p - q), Z95**2 * slope / 2
            variance = np.maximum(base + slope * start, 0)
            return np.asarray(start + shift + side * np.sqrt(shift**2 + Z95**2 * variance))

        stderr = np.sqrt(base + slope * np.clip(estimate, 0, n))
        return Estimates(estimate, stderr, bound(-1), bound(1), n)

    def counts(self, reports: ArrayLike) -> Counts:
        """On the server: `estimate` as a table of regions.

        Parameters
        ----------
        reports : array_like of int
            What `report` or `report_position` gave.
        """
        regions, seen = self._need_regions(), self._tally(reports)
        return as_counts(self.estimate(reports), regions, seen, f"randomized response at ε = {self._epsilon:.4g}")

    def _tally(self, reports: ArrayLike) -> NDArray[np.int64]:
        return np.bincount(self._indices(reports, "a report").ravel(), minlength=self._k)

    def _indices(self, values: ArrayLike, what: str) -> NDArray[np.int64]:
        try:
            array = np.asarray(values)
            if array.dtype.kind in "biuf" and ((array >= 0) & (array < self._k) & (array == np.round(array))).all():
                return array.astype(np.int64)
        except ValueError:
            pass  # rows of unequal length
        raise DataError(f"{what} must be a whole number from 0 to {self._k - 1:,}. Were other answers used to make it?")

    def _need_regions(self) -> Regions:
        if self._regions is None:
            raise UsageError("this question has numbered answers, not regions. Use report() and estimate().")
        return self._regions
