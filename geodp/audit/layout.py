"""What the layout of a release gives away: the order of its rows, and the names of its files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import PurePosixPath

import numpy as np
from scipy.ndimage import uniform_filter1d

from geodp.audit.geometry import FEW, Array, MatchedRows, group_rows
from geodp.audit.inputs import Dataset
from geodp.formats.folders import split_name
from geodp.noise import geodesy
from geodp.noise.keys import simulation_rng

_WINDOWS = (1, 3, 5, 9, 17, 33, 65, 129, 513)  # rows
_STRETCHES, _STRETCH = 5, 2000  # of a long release, so many runs of so many rows are attacked
_SHUFFLES = 12
_GAIN = 0.8  # an order that leaves less than this share of the error is a finding
_SURE = 6  # standard deviations of the shuffled errors; Student's law gives so many once in 15,000 tries


@dataclass(frozen=True)
class Order:
    """The median error that a moving mean down the rows leaves on one axis, and on the same rows shuffled."""

    axis: str
    error_m: float
    shuffled_m: float


def order_attack(case: MatchedRows, *, has_lines: bool, has_users: bool) -> Order | None:
    """The axis on which a moving mean down the rows gains most, if it does much better than on the same rows shuffled.

    A user's log in time order, or a track's line, counts as one row: smoothing along it is the attack on tracks.
    """
    order = np.argsort(case.user, kind="stable")
    steps = np.diff(case.true_time[order])[np.diff(case.user[order]) == 0]
    forward, back, still = (np.sum(kind) for kind in (steps > 0, steps < 0, steps == 0))
    is_log = has_lines or max(forward, back) + still * has_users > 0.9 * len(steps)
    rows = np.sort(group_rows(case.user)[1]) if is_log else np.arange(len(order))
    if len(rows) < FEW:
        return None
    rows = np.concatenate([part[:_STRETCH] for part in np.array_split(rows, _STRETCHES)])
    truth, reports = case.take(rows).degrees
    metres = geodesy.LONGEST_DEGREE * np.array([np.ones(len(rows)), np.cos(np.radians(truth[0]))])

    def errors(turn: Array) -> Array:
        shown, true, scale = reports[:, turn], truth[:, turn], metres[:, turn]
        gaps = (abs(uniform_filter1d(shown, window) - true) * scale for window in _WINDOWS)
        return np.asarray(np.min([np.median(gap, axis=1) for gap in gaps], axis=0))

    rng = simulation_rng(0)
    kept, shuffled = errors(np.arange(len(rows))), [errors(rng.permutation(len(rows))) for _ in range(_SHUFFLES)]
    usual, spread = np.mean(shuffled, axis=0), np.std(shuffled, axis=0, ddof=1)
    found = np.flatnonzero((kept < _GAIN * usual) & (kept < usual - _SURE * spread))
    axis = min(found, key=lambda axis: kept[axis] / usual[axis], default=None)
    return None if axis is None else Order(("north to south", "east to west")[axis], kept[axis], usual[axis])


def kept_names(original: Dataset, release: Dataset) -> int:
    """How many files of a released folder have a name of the original's files or folders in their path."""
    if len(release.parts) == 1:  # whoever made the release chose that name
        return 0
    # Words and long numbers say something. A counter does not, and nor does a time that the file holds anyway.
    telling = re.compile(r"[^\W\d]{2}|[1-9]\d{4}")
    true = {words for part in original.parts for words in _names(part.entry.inside) if any(map(telling.search, words))}
    count = 0
    for part, start in zip(release.parts, release.starts, strict=False):
        seconds = release.time[start : start + min(len(part.rows), 1)]
        stamp = re.sub(r"\D", "", str(seconds[np.isfinite(seconds)].astype("datetime64[s]")))
        spans = {name[a:b] for name in _names(part.entry.inside) for b in range(len(name) + 1) for a in range(b)}
        count += any(not stamp.startswith(re.sub(r"(?<=\d)[tz]", "", "".join(span))) for span in spans & true)
    return count


def _names(path: PurePosixPath) -> Iterator[tuple[str, ...]]:
    """The words of each name in a path. A `key=value` folder is left out, since it is attacked as a column."""
    for name in (*path.parts[:-1], split_name(path.name)[0]):
        if "=" not in name:
            yield tuple(re.findall(r"[^\W_]+", name.casefold()))
