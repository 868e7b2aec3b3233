"""The calculator: between a circle's radius and a guarantee. docs/guarantee.md derives each formula."""

import math
from dataclasses import dataclass
from typing import Self

from geodp.errors import UsageError, warn
from geodp.noise import distribution
from geodp.units import format_distance, format_odds, format_share, parse_count, parse_distance, parse_number

Distance = float | str

SMALL_NOISE = 10.0  # metres of mean error, about that of GPS itself
USELESS_ODDS = 1e6  # a bound on the odds above this is called no protection


@dataclass(frozen=True, init=False)
class Privacy:
    """How much noise to add, and what that promises.

    Two places `d` metres apart change the chance of any report by a factor of at most ``exp(epsilon * d)``.
    Distances are metres as numbers, text with a unit ("2km"), or a preset: "block" (200 m), "neighbourhood" (1 km),
    "district" (3 km) or "city" (10 km).

    Parameters
    ----------
    epsilon : float
        Per metre.
    limit : float or str, optional
        No report lands farther than this from its position. It leaves `epsilon` as it is, shrinks the radii, and
        makes the guarantee fail with the chance that `delta_at` gives.

    Examples
    --------
    >>> privacy = Privacy.from_radius("500m")
    >>> round(privacy.odds_at(100), 1), round(privacy.mean_error)
    (2.6, 211)
    """

    epsilon: float
    limit: float | None
    _is_radius = False  # only a 95% circle was asked for, so a policy may spend it in its own way

    def __init__(self, epsilon: float, limit: Distance | None = None) -> None:
        object.__setattr__(self, "epsilon", parse_number(epsilon, "epsilon (per metre)"))
        object.__setattr__(self, "limit", None if limit is None else parse_distance(limit, "limit"))
        if not 1e-12 < self.epsilon < 1e6:
            raise UsageError("this much noise, or this little, means nothing on Earth. Try a radius such as 500m.")
        if self._cut < 1e-3:
            raise UsageError("the limit is a tiny part of the noise. Raise the limit, or ask for a smaller radius.")
        warn_if_small(self)

    @classmethod
    def from_radius(cls, radius: Distance, confidence: float = 0.95, limit: Distance | None = None) -> Self:
        """Put the share `confidence` of the reports within `radius` of their positions (before any limit).

        Parameters
        ----------
        radius : float or str
            In metres.
        confidence : float
            A share between 0 and 1.
        limit : float or str, optional
            The farthest that a report may land, in metres.
        """
        privacy = cls(float(distribution.quantile(_share(confidence))) / parse_distance(radius, "radius"), limit)
        object.__setattr__(privacy, "_is_radius", _share(confidence) == 0.95)
        return privacy

    @classmethod
    def from_odds(cls, odds: float, within: Distance, limit: Distance | None = None, *, reports: int = 1) -> Self:
        """Let `reports` independent reports shift the odds between places `within` apart by `odds` at most.

        Parameters
        ----------
        odds : float
            A factor above 1.
        within : float or str
            The distance between the two places, in metres.
        limit : float or str, optional
            The farthest that a report may land, in metres.
        reports : int
            The number of independent reports of one user.
        """
        total = math.log(parse_number(odds, "odds", above=1)) / parse_distance(within, "within")
        return cls(total / parse_count(reports, "reports"), limit)

    @classmethod
    def from_mean_error(cls, mean_error: Distance, limit: Distance | None = None) -> Self:
        """Move positions by `mean_error` on average (before any limit).

        Parameters
        ----------
        mean_error : float or str
            In metres.
        limit : float or str, optional
            The farthest that a report may land, in metres.
        """
        return cls(2 / parse_distance(mean_error, "mean error"), limit)

    @classmethod
    def from_guess_error(cls, error: float, within: Distance, limit: Distance | None = None) -> Self:
        """Make any guess between two equally likely places `within` apart wrong this often (before any limit).

        Parameters
        ----------
        error : float
            A share between 0 and 0.5.
        within : float or str
            The distance between the two places, in metres.
        limit : float or str, optional
            The farthest that a report may land, in metres.
        """
        return cls.from_odds(1 / parse_number(error, "guess error", below=0.5) - 1, within, limit)

    @classmethod
    def from_search_radius(
        cls, search: Distance, interest: Distance, confidence: float = 0.95, limit: Distance | None = None
    ) -> Self:
        """Add the most noise with which a search around the report still covers `interest` around the position.

        Parameters
        ----------
        search : float or str
            The radius that can be searched around a report, in metres.
        interest : float or str
            The radius that matters around the position, in metres.
        confidence : float
            A share between 0 and 1.
        limit : float or str, optional
            The farthest that a report may land, in metres.
        """
        spare = parse_distance(search, "search radius") - parse_distance(interest, "interest", zero=True)
        if spare <= 0:
            raise UsageError("the search radius leaves no room for noise. Make it larger than the circle of interest.")
        return cls.from_radius(spare, confidence, limit)

    @property
    def _cut(self) -> float:
        return self.epsilon * (self.limit or math.inf)

    @property
    def _is_plain_radius(self) -> bool:
        """Whether "trace" may be used. Whoever asks for an ε, odds or a limit must get just that."""
        return self._is_radius and not self.limit

    @property
    def radius(self) -> float:
        """The accuracy circle, in metres: it holds 95% of the reports. It is not the protected distance."""
        return self.radius_at(0.95)

    @property
    def mean_error(self) -> float:
        """The mean distance from a position to its report, in metres."""
        return distribution.mean(self._cut) / self.epsilon

    def radius_at(self, confidence: float) -> float:
        """The radius in metres that holds this share of the reports.

        Parameters
        ----------
        confidence : float
            A share between 0 and 1.
        """
        return float(f"{distribution.quantile(_share(confidence), self._cut) / self.epsilon:.12g}")

    def confidence_at(self, radius: Distance) -> float:
        """The share of the reports within `radius` of their positions.

        Parameters
        ----------
        radius : float or str
            In metres.
        """
        return float(distribution.cdf(self.epsilon * parse_distance(radius, "radius", zero=True), self._cut))

    def odds_at(self, within: Distance, reports: int = 1) -> float:
        """The most that `reports` independent reports can shift the odds between two places `within` apart.

        Parameters
        ----------
        within : float or str
            The distance between the two places, in metres.
        reports : int
            The number of independent reports of one user.
        """
        exponent = self.epsilon * parse_distance(within, "within", zero=True) * parse_count(reports, "reports")
        return math.exp(exponent) if exponent < 700 else math.inf

    def within_at(self, odds: float, reports: int = 1) -> float:
        """The protected distance in metres: how far apart places can be while `reports` keep to `odds`.

        Parameters
        ----------
        odds : float
            A factor above 1.
        reports : int
            The number of independent reports of one user.
        """
        return math.log(parse_number(odds, "odds", above=1)) / (self.epsilon * parse_count(reports, "reports"))

    def reports_at(self, odds: float, within: Distance) -> int:
        """How many independent reports keep to `odds` between places `within` apart.

        Parameters
        ----------
        odds : float
            A factor above 1.
        within : float or str
            The distance between the two places, in metres.
        """
        return math.floor(self.within_at(odds) / parse_distance(within, "within") * (1 + 1e-12))

    def delta_at(self, within: Distance, reports: int = 1) -> float:
        """The chance that the limit lets one of `reports` rule out a place `within` away; 0 without a limit.

        This is for the noise alone. Rounding and sticky snapping use up part of a limit, so a run's own figure is
        higher: see its receipt.

        Parameters
        ----------
        within : float or str
            The distance between the two places, in metres.
        reports : int
            The number of independent reports of one user.
        """
        offset = self.epsilon * parse_distance(within, "within", zero=True)
        return distribution.delta(offset, self._cut, parse_count(reports, "reports"))

    def guess_error_at(self, within: Distance, reports: int = 1) -> float:
        """How often, at least, the best guess between two equally likely places `within` apart is wrong.

        Parameters
        ----------
        within : float or str
            The distance between the two places, in metres.
        reports : int
            The number of independent reports of one user.
        """
        return (1 - self.delta_at(within, reports)) / (1 + self.odds_at(within, reports))

    def search_radius(self, interest: Distance, confidence: float = 0.95) -> float:
        """The radius to search around a report so as to cover `interest` around the position, in metres.

        Parameters
        ----------
        interest : float or str
            The radius that matters around the position, in metres.
        confidence : float
            A share between 0 and 1.
        """
        return parse_distance(interest, "interest", zero=True) + self.radius_at(confidence)

    def __str__(self) -> str:
        within = telling_distance(self)
        return "\n".join([accuracy_sentence(self), *protection_sentences(self, within), circles_sentence(self)])

    def _repr_html_(self) -> str:
        within = telling_distance(self)
        apart = f"places {format_distance(within)} apart"
        rows = {
            "Accuracy circle (95% of reports)": format_distance(self.radius),
            "Mean error": format_distance(self.mean_error),
            f"Protection: most change of odds, {apart}": f"× {format_odds(self.odds_at(within))}",
            f"Protection: least error of a guess, {apart}": format_share(self.guess_error_at(within)),
            "ε per metre": f"{self.epsilon:.4g}",
        }
        if self.limit:
            rows |= {"Hard limit": format_distance(self.limit), f"δ, {apart}": f"{self.delta_at(within):.3g}"}
        cells = (f'<tr><th style="text-align:left">{name}</th><td>{value}</td></tr>' for name, value in rows.items())
        return f"<table>{''.join(cells)}</table>"


def _share(confidence: float) -> float:
    return parse_number(confidence, "confidence (0.95 for 95%)", below=1)


def check_privacy(privacy: object) -> Privacy:
    """A `Privacy` from itself, or from a radius with its unit. A bare number could be a radius or an ε."""
    if isinstance(privacy, str) and privacy.strip()[-1:].isalpha():
        return Privacy.from_radius(privacy)
    if not isinstance(privacy, Privacy):
        raise UsageError('privacy must be a geodp.Privacy, or a radius with its unit such as "500m".')
    return privacy


def small_noise_problem(privacy: Privacy) -> str | None:
    """What to tell someone whose noise is too small to have been meant."""
    mean_error = min(2 / privacy.epsilon, privacy.mean_error) if privacy.limit else 2 / privacy.epsilon
    if mean_error >= SMALL_NOISE:
        return None
    return (
        f"this noise moves a position by {format_distance(mean_error)} on average, less than GPS error. "
        "Epsilon is per metre (divide one per kilometre by 1,000), and a distance without a unit is in metres."
    )


def warn_if_small(privacy: Privacy) -> None:
    if problem := small_noise_problem(privacy):
        warn(problem)


def telling_distance(privacy: Privacy) -> float:
    """A round distance at which to state the protection: a fifth of the radius without its limit."""
    return float(f"{distribution.quantile(0.95) / privacy.epsilon / 5:.2g}")


def accuracy_sentence(privacy: Privacy) -> str:
    never = f" None is more than {format_distance(privacy.limit)} off." if privacy.limit else ""
    return (
        f"Accuracy: 95% of reports land within {format_distance(privacy.radius)} of the true position, "
        f"and they are {format_distance(privacy.mean_error)} off on average.{never}"
    )


def protection_sentences(privacy: Privacy, within: float) -> list[str]:
    sentences = [
        f"Protection: for two places {format_distance(within)} apart, one report shifts the odds of which is the true "
        f"one by a factor of at most {format_odds(privacy.odds_at(within))}. Someone who must guess between the two, "
        f"knowing nothing else, is wrong at least {format_share(privacy.guess_error_at(within))} of the time."
    ]
    if privacy.odds_at(within) > USELESS_ODDS:
        sentences = [f"Protection: none between places {format_distance(within)} apart. Ask for a larger radius."]
    if privacy.limit:
        delta = privacy.delta_at(within)
        sentences.append(
            f"The limit has a price: {format_share(delta)} of reports rule out the other place altogether "
            f"(δ = {delta:.3g})."
        )
    return sentences


def circles_sentence(privacy: Privacy) -> str:
    return (
        f"The circle is not a hiding place: for places {format_distance(privacy.radius)} apart the factor is "
        f"{format_odds(privacy.odds_at(privacy.radius))}. (ε = {privacy.epsilon:.4g} per metre.)"
    )
