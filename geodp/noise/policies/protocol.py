"""What every policy provides, and what it is given."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from geodp.noise.blocks import Floats
from geodp.noise.earliest import Earliest, Keys
from geodp.noise.keys import Key, Words, keyed_function
from geodp.noise.policies.law import Law

LARGEST_RADIUS = 2_000_000.0  # metres; past it, noise reaches the antipode, where the guarantee fails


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
