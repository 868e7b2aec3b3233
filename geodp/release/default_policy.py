"""Which policy suits some rows, when the caller names none. In doubt it is not `independent`.

Only the verdict leaves this module. It is one of the listed decisions on true positions.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from itertools import zip_longest

import numpy as np

from geodp.columns import SAMPLE_ROWS, Floats, Found, Positions
from geodp.noise import geodesy
from geodp.noise.earliest import Keys
from geodp.noise.privacy import Privacy
from geodp.release.claims import REVISITED
from geodp.release.totals import mix

_SHORT_STEP = 0.42  # of the radius: the mean noise
_FEW_ROWS = 10  # so few can go in short steps by chance
_ROWS_PER_SLIP = 20  # so rarely may a row of a log break its rules
_CROWDED = 10  # rows within a tenth of the radius
_CROWDED_SHARE = 0.025  # of the rows. It is under 0.005 for a city's events, and over 0.09 for hidden logs and homes
_NEARLY_ALL = 0.9
_PROBES = 400
_MOST_POINTS = 60_000  # of all inputs together
_SKETCH = 32  # squares of 10 m, picked by a hash, by which an input is known again in any order or format
_PAUSE = 3_600  # seconds without a row, after which a recording starts
_ONE_SPOT = 150  # metres


@dataclass
class Look:
    """What the first rows of one input are; or those of all inputs of a run, in bounded memory."""

    why_log: str | None = None  # why they are people's logs, if they are
    is_route: bool = False  # they have times, so that `trace` can join them into lines
    repeats: bool = False  # a user has several rows, or may have later on
    is_path: bool = False  # they go in short steps, or are another input's
    is_round: bool = False  # in time order they go in short steps from one user to the next, as a survey does
    points: list[Floats] = field(default_factory=list, repr=False)  # true, Earth-centred, by pair; unless they are logs
    starts: list[Floats] = field(default_factory=list, repr=False)  # of recordings, by input: x, y, z and the user
    sketches: dict[int, frozenset[int]] = field(default_factory=dict, repr=False)  # each input's, under its squares

    def add(self, other: "Look") -> None:
        self.why_log = self.why_log or other.why_log
        self.repeats |= other.repeats or bool(self.starts)  # a user may come back in another input
        self.is_route |= other.is_route
        rivals = {self.sketches[square] for square in other.sketches if square in self.sketches}
        self.is_path |= other.is_path or any(_is_copy(frozenset(other.sketches), rival) for rival in rivals)
        self.sketches |= other.sketches
        if not self.points or self.points[0].shape[1] < _MOST_POINTS:
            both = zip_longest(self.points, other.points, fillvalue=np.empty((3, 0)))
            self.points = [np.hstack(pair) for pair in both]
        if len(self.starts) < _PROBES:
            self.starts += other.starts

    def policy(self, privacy: Privacy, *, may_trace: bool = True) -> tuple[str, str]:
        """The policy, and the reason for it."""
        if self.is_route and self.repeats and may_trace and privacy._is_plain_radius:
            return "trace", "the rows are a log with times"
        if self.why_log:
            return "sticky", self.why_log
        if self.is_path or any(gathers_at_spots(xyz, privacy.radius) for xyz in self.points):
            return "sticky", REVISITED
        return "independent", "the rows have no user, and share no place or path"

    def start_at_one_spot(self) -> bool:
        """Whether three or more recordings of one user do."""
        starts = np.hstack(self.starts)[:, :_PROBES]
        near = (_lengths(starts[:3, :, None] - starts[:3, None]) < _ONE_SPOT) & (starts[3, :, None] == starts[3])
        return bool(near.sum(axis=1).max(initial=0) >= 3)


def look_at(found: Found, pairs: Sequence[Positions], users: Keys, times: Floats | None, radius: float) -> Look:
    """`users` has a number for each row's user, and `times` their published times, if those are fit for a route."""
    source, sample, placed = found.source, found.sample, np.flatnonzero(~np.isnan(pairs[0].lat))
    xyz, users = np.array(geodesy.to_ecef(pairs[0].lat[placed], pairs[0].lon[placed])), users[placed]
    times = np.full(placed.size, np.nan) if times is None else times[placed]
    by_time = times.argsort(kind="stable")
    is_near = _goes_in_short_steps(xyz, radius)
    ticks = np.unique(times).size > 1 and np.isfinite(times).all()
    is_near_in_time = bool(ticks and (in_time_order(np.diff(times)) or placed.size > _FEW_ROWS))
    is_near_in_time = is_near_in_time and _goes_in_short_steps(xyz[:, by_time], radius)
    track = source.geometry and source.geometry.track
    lines = np.asarray(sample[track].fill_null(0))[placed] if track else np.zeros(placed.size)

    why_log = None
    if found.columns.user is not None:
        why_log = "the rows have a user"
    elif source.is_track or (track and (lines[1:] == lines[:-1]).any()):
        why_log = "the input holds tracks"
    elif is_near_in_time:
        why_log = "the rows form one track"
    repeats = bool(source.is_track or len(sample) >= SAMPLE_ROWS or np.unique(users).size < users.size)
    is_round = bool(is_near_in_time and 2 * np.unique(users).size > users.size > _FEW_ROWS)
    is_route = bool(why_log and len(pairs) == 1 and np.isfinite(times).any())
    starts = np.r_[True, (np.abs(np.diff(times)) > _PAUSE) | (np.diff(users) != 0) | (np.diff(lines) != 0)]
    starts = np.flatnonzero(starts[: placed.size] & bool(is_route or source.is_track))[:_PROBES]
    others = (np.array(geodesy.to_ecef(*(axis[~np.isnan(axis)] for axis in pair[:2]))) for pair in pairs[1:])
    points, is_path = [] if why_log else [xyz, *others], is_near and placed.size > _FEW_ROWS
    sketch = frozenset(() if why_log else np.unique(reduce(mix, xyz // 10))[:_SKETCH].tolist())
    of_recordings = [np.vstack([xyz[:, starts], users[starts]])]
    return Look(why_log, is_route, repeats, is_path, is_round, points, of_recordings, dict.fromkeys(sketch, sketch))


def _is_copy(*sketches: frozenset[int]) -> bool:
    """Whether most of the places of one input are another's too, as far as both of their sketches reach."""
    reach = min(map(max, sketches))
    first, second = ({square for square in sketch if square <= reach} for sketch in sketches)
    return len(first & second) >= max(3, 0.75 * min(len(first), len(second)))


def in_time_order(gaps: Floats) -> bool:
    """Whether these steps in time go forwards or backwards, but for a few slips of the clock."""
    forwards, backwards = np.count_nonzero(gaps > 0), np.count_nonzero(gaps < 0)
    return bool(forwards + backwards and _ROWS_PER_SLIP * min(forwards, backwards) <= forwards + backwards)


def _goes_in_short_steps(xyz: Floats, radius: float) -> bool:
    return bool(2 * np.count_nonzero(_lengths(np.diff(xyz)) < _SHORT_STEP * radius) > xyz.shape[1] - 1 > 0)


def gathers_at_spots(xyz: Floats, radius: float, least: float = _CROWDED_SHARE) -> bool:
    """Whether that share of the rows lie at spots that stand out, or nearly all at spots close together."""
    return _crowded_share(xyz, radius / 10, radius) > least or any(
        _crowded_share(xyz, radius / spot, radius / 5) > _NEARLY_ALL for spot in (10, 100)
    )


def _crowded_share(xyz: Floats, spot: float, radius: float) -> float:
    """The share of rows that have many others within `spot`, these being half of all within `radius`."""
    if not (size := xyz.shape[1]):
        return 0.0
    widest = int(np.ptp(np.quantile(xyz, [0.25, 0.75], axis=1), axis=0).argmax())
    xyz, enough = xyz[:, xyz[widest].argsort()], min(_CROWDED, max(5, size // 5))
    probes = np.unique(np.linspace(0, size - 1, _PROBES).astype(np.intp))
    windows = (np.searchsorted(xyz[widest], xyz[widest, probes] + side * radius) for side in (-1, 1))
    crowded = 0
    for probe, start, end in zip(probes, *windows, strict=True):
        distances = _lengths(xyz[:, start:end] - xyz[:, probe, None])
        near = np.count_nonzero(distances < spot)
        crowded += bool(near >= enough and 2 * near >= np.count_nonzero(distances < radius))
    return crowded / probes.size


def _lengths(steps: Floats) -> Floats:
    return np.asarray(np.sqrt(np.square(steps).sum(axis=0)))
