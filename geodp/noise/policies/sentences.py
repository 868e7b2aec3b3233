"""What the policies promise, in plain sentences. Nothing here draws noise."""

from geodp.noise.policies.law import Exposure, Law, Wording
from geodp.noise.privacy import USELESS_ODDS, telling_distance
from geodp.units import at_least_share, format_distance, format_odds, format_period, format_share, plural, round_up

_WORTH_STATING = 0.05  # a guess error for a whole person leads the summary from here; below it, one report's does
_NEGLIGIBLE = 0.005  # a guess error under this is called no bound
_OUTSIDE_THE_BOUND = (
    "the bound for a stay does not cover fixes that stray farther, the routes to and from the place, or their times.",
    "a release under another key, radius or user id draws other cells, and the two together tell more.",
)


class Sentences:
    """The words for one policy, about two places `within` metres apart."""

    def __init__(self, law: Law, within: float | None) -> None:
        self._law, self._within = law, within or telling_distance(law.privacy)
        self._apart = f"two places {format_distance(self._within)} apart"
        self._lasting = law.lasting(self._within) or {"guess_error": 0}

    def independent(self, worst: Exposure) -> Wording:
        who, one = worst.who, _one(worst.who)
        count = f"{'' if worst.is_exact else 'at most '}{plural(worst.draws, 'report')}"
        proven = {"one report": self._odds(1)}
        if worst.per_row > 1:
            proven[f"one row (a trip, with all of its {worst.per_row} positions moved)"] = self._odds(worst.per_row)
        if worst.per_day:
            proven[f"{one}'s day (at most {plural(worst.per_day, 'report')}, in UTC)"] = self._odds(worst.per_day)
        if worst.draws and worst.is_named:
            proven[f"{one} (the worst-off {who} has {count})"] = self._odds(worst.draws)
        elif worst.draws > worst.per_row:
            whose = f"{one} (no user is named; if all rows are one {who}'s, they have {count})"
            proven[whose] = self._odds(worst.draws)

        method = self._method("drawn afresh for each")
        if worst.is_named and worst.draws and self._law.guess_error(self._within, worst.draws) >= _WORTH_STATING:
            return Wording(method, self._promise(f"each {who}", worst.draws), proven, ())
        cause = f"one {who} has {count}, and" if worst.is_named else f"if one {who} has many rows at a place,"
        promise = self._promise("each row" if worst.per_row == 1 else "each trip", worst.per_row)
        return Wording(method, promise, proven, (f"{cause} their noise averages away.",))

    def sticky(self, worst: Exposure) -> Wording:
        who, one = worst.who, _one(worst.who)
        method = self._method(f"the same for the same {who} and place")
        if worst.is_named and worst.reports == 1:
            return Wording(method, self._promise(f"each {who}"), {f"{one} (each has one report)": self._odds(1)}, ())
        count = f"{'' if worst.is_exact else 'at most '}{plural(worst.draws, 'distinct report')}"
        whose = f"the worst-off {who} has" if worst.is_named else f"if all rows are one {who}'s, they have"
        together = f"no ε holds for a trip, a day or {one}{f' ({whose} {count})' * bool(worst.draws)}."
        return Wording(
            method,
            self._stay_promise("one report seen alone"),
            {"one report, seen alone": self._odds(1), "a stay, for any number of nights": self._stay()},
            (f"{one}'s stays, returns and routes show.", together, *_OUTSIDE_THE_BOUND),
        )

    def trace(self, worst: Exposure) -> Wording:
        law, who = self._law, worst.who
        return Wording(
            f"Each {who}'s route was replaced by a line through one point every {format_period(law.step or 0)}. That "
            f"point is the centre of a cell {format_distance(law.cell)} wide, moved by planar Laplace noise that is "
            f"the same whenever the {who} is in that cell. About 95% of the reports are within "
            f"{format_distance(law.radius)} of the truth; on a fast route they cut corners, and can err more.",
            self._stay_promise("a lone fix"),
            {
                "a stay, for any number of nights": self._stay(),
                "a fix with no other within 8 steps, seen alone": self._odds(1),
            },
            (
                "rough routes, stays and times show, and many routes from one door point to it.",
                f"no ε holds for a trip, a day or {_one(who)}.",
                *_OUTSIDE_THE_BOUND,
                "times that were logged only in motion, breaks between segments and sensors show movement.",
            ),
        )

    def _method(self, how: str) -> str:
        law = self._law
        never = f", and none by more than {format_distance(law.privacy.limit)}" if law.privacy.limit else ""
        return (
            f"Each position was moved at random by planar Laplace noise (ε = {law.epsilon:.3g} per metre), "
            f"{how}. The noise moves 95% of them by up to {format_distance(law.radius)}{never}."
        )

    def _guess(self, fails: float) -> str:
        return f"a guess between {self._apart} fails at least {at_least_share(fails)} of the time"

    def _promise(self, unit: str, reports: int = 1) -> str:
        """The bound for so many reports, in few words."""
        return f"for {unit}, {self._guess(Law.guess_error(self._law, self._within, reports))}."

    def _stay_promise(self, otherwise: str) -> str:
        """The lasting bound in few words; where the cells are too small for it, the bound for one report."""
        if self._lasting["guess_error"] < _WORTH_STATING:
            return self._promise(otherwise)
        scatter, fails = format_distance(self._lasting["scatter_m"]), self._lasting["guess_error"]
        return f"for a stay within {scatter} of one spot, {self._guess(fails)}, however many nights are logged."

    def _stay(self) -> str:
        """The lasting bound in full."""
        if (bound := self._lasting)["guess_error"] < _NEGLIGIBLE:
            return f"No bound holds for {self._apart}: the cells are too small for that distance and GPS error."
        return (
            f"Two logs that differ only in fixes within {format_distance(bound['scatter_m'])} of {self._apart} give "
            f"the very same release under at least {at_least_share(bound['identical'])} of all keys. So a guess "
            f"between the two fails at least {at_least_share(bound['guess_error'])} of the time. More fixes, nights "
            "and releases under the same key, radius and policy add nothing to this."
        )

    def _odds(self, reports: int) -> str:
        """The bound for so many reports, in full."""
        law, within = self._law, self._within
        odds, delta = law.odds_at(within, reports), law.delta_at(within, reports)
        epsilon = f"ε = {reports * law.epsilon:.3g} per metre"
        if odds > USELESS_ODDS:
            return f"The bound ({epsilon}) gives no useful protection."
        price = f" The limit breaks the bound with a chance of up to {format_share(delta)} (δ = {round_up(delta):.3g})."
        return (
            f"The odds between {self._apart} shift by a factor of at most {format_odds(round_up(odds))} ({epsilon}), "
            f"so a guess between two equally likely ones fails at least "
            f"{at_least_share(Law.guess_error(law, within, reports))} of the time.{price if delta else ''}"
        )


def _one(noun: str) -> str:
    return f"{'an' if noun[:1] in 'aeio' else 'a'} {noun}"
