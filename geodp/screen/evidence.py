"""Whether a column tells more about the position than a report does, judged by its values alone.

It does when rows that are truly close agree in it far more often than rows one noise radius apart. The pairs to count
are found from both ends: `varies_with_place` starts from close rows, and `has_tight_groups` from equal values.
Along a track, anything that drifts with time would pass for a leak, so time is held against both.
"""

import math
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from geodp.columns import Floats, Mask
from geodp.noise.keys import simulation_rng
from geodp.screen.positions import TruePositions
from geodp.screen.values import Ints, Values, median, ranks

_SURPRISE = -math.log(1e-5)  # evidence counts when chance gives it less often than this
_ANCHORS = 2000  # rows whose neighbours are looked for
_CANDIDATES = 80_000  # pairs of rows that are measured to find them
_FAR_ROWS = 8  # for each pair of close rows
FEWEST = 12  # rows, or pairs of rows, that can be evidence
_ADVANTAGE = 2.2  # how much more often close rows must agree; more where that means equal, or where rows are sparse
_ENOUGH_ROWS = 100  # to clear a column that has a suspect name


class Neighbours(NamedTuple):
    """Pairs of rows, the closest first."""

    row: Ints
    near: Ints
    metres: Floats

    def take(self, at: Ints | Mask) -> "Neighbours":
        return Neighbours(self.row[at], self.near[at], self.metres[at])


def _one_per_cell(truth: TruePositions, rows: Ints, metres: float) -> Ints:
    """Where in `rows` the first of each cell of this size stands."""
    cells = (truth.space[rows] // max(metres, 1e-3)).astype(np.int64) @ np.array([1, 2**21 + 7, 2**42 + 11])
    return np.sort(np.unique(cells, return_index=True)[1])


def _candidates(truth: TruePositions, rows: Ints) -> tuple[Ints, Ints, Floats]:
    """Some rows, for each a row of others from next door to far away, and the metres to those.

    Rows at one spot count once. Candidates lie at growing lags along a Z-order curve, which keeps neighbours together.
    """
    rows = rows[_one_per_cell(truth, rows, truth.reach / 40)]
    curve = np.zeros(len(rows), np.int64)
    for axis, degrees in enumerate((truth.lon[rows] % 360, truth.lat[rows] + 90)):
        bits = (degrees * (2**26 / 360)).astype(np.int64)
        for shift in (16, 8, 4, 2, 1):
            bits = (bits | bits << shift) & (2**64 - 1) // (2**shift + 1)
        curve |= bits << axis
    rows = rows[np.argsort(curve, kind="stable")]
    at = np.arange(0, len(rows), 1 + len(rows) // _ANCHORS)
    most = max(len(rows) // 2, 1)
    lags = np.unique(np.geomspace(1, most, min(_CANDIDATES // (2 * len(at)), 8 * most)).round().astype(np.intp))
    others = rows[(at[:, None] + np.concatenate([lags, -lags])) % len(rows)]
    return rows[at], others, truth.apart(rows[at, None], others)


def _closest(rows: Ints, others: Ints, metres: Floats) -> tuple[Neighbours, Ints, Ints]:
    """Each row with its closest candidate, no pair twice; and where in `others` those stand."""
    slot, at = metres.argmin(axis=1), np.arange(len(rows))
    near, least = others[at, slot], metres[at, slot]
    at = np.unique(np.minimum(rows, near) << 32 | np.maximum(rows, near), return_index=True)[1]
    at = at[np.argsort(least[at], kind="stable")[: np.isfinite(least[at]).sum()]]
    return Neighbours(rows[at], near[at], least[at]), at, slot[at]


def _nearest(truth: TruePositions, rows: Ints) -> Neighbours:
    """Some of the rows, each with about the nearest of the others."""
    return _closest(*truth.once(_candidates, rows))[0]


def _contrasts(truth: TruePositions, rows: Ints) -> tuple[Neighbours, Ints, Mask]:
    """Close pairs; for each, rows a radius away, or five times as far as the close one; and which of those count."""
    rows, others, metres = truth.once(_candidates, rows)
    clock, users, reach = truth.clock, truth.users, truth.reach
    wait = np.zeros(others.shape) if clock is None else np.abs(clock[others] - clock[rows, None])
    same_user = np.ones(others.shape, np.bool_) if users is None else users[others] == users[rows, None]
    # The far rows must be no further off in time than the close one, so what only drifts agrees better in them.
    soonest = np.where(metres > 0.8 * reach, wait, np.inf).min(axis=1, keepdims=True)
    close, at, slot = _closest(rows, others, np.where((metres > reach / 40) & (wait >= soonest), metres, np.inf))
    spread = _one_per_cell(truth, close.row, reach / 8)  # no one place may supply all the evidence
    close, at, slot = close.take(spread), at[spread], slot[spread]
    ratio = metres[at] / np.maximum(reach, 5 * close.metres[:, None])
    alike = (wait[at] <= wait[at, slot, None]) & (same_user[at] == same_user[at, slot, None])
    miss = np.where(alike & (ratio > 0.8) & (ratio < 1.7), np.abs(ratio - 1), np.inf)
    best = np.argsort(miss, axis=1, kind="stable")[:, :_FAR_ROWS]
    usable = np.isfinite(np.take_along_axis(miss, best, axis=1))
    some = usable.any(axis=1)
    far = np.take_along_axis(others[at], best, axis=1)
    return close.take(some), far[some], usable[some]


def _surprise(hits: float, trials: float, usual: float) -> float:
    """Minus the log of Chernoff's bound on this share of hits, if each has the `usual` chance."""
    terms = ((hits, usual), (trials - hits, 1 - usual))
    return sum(count * math.log(count / trials / chance) for count, chance in terms if count)


def witnesses(values: Values, truth: TruePositions) -> tuple[Ints, bool]:
    """Which values are separate evidence, and whether that is one for each user, since the column describes users."""
    at = np.flatnonzero(truth.placed[values.rows])
    if truth.users is not None and len(at):
        users, last = truth.users[values.rows[at]], np.full(truth.users.max() + 1, -1)
        last[users] = at
        if (values.codes[at] == values.codes[last[users]]).all() and 1 < np.sum(last >= 0) < len(at):
            return np.sort(last[last >= 0]), True
    return at, False


def by_row(values: Floats | Ints, rows: Ints, truth: TruePositions) -> Floats:
    """The values at the numbers of their rows, and NaN in the other rows."""
    column = np.full(len(truth.lat), np.nan)
    column[rows] = values
    return column


def varies_with_place(values: Values, truth: TruePositions) -> bool:
    """Whether close rows agree in their labels, or nearly in their numbers, far more often than rows a radius apart."""
    at = witnesses(values, truth)[0]
    if len(at) < 2 * FEWEST or len(values.distinct) < 2 or (values.is_serial and truth.clock is not None):
        return False
    column = by_row((values.numbers if values.is_numeric else values.codes)[at], values.rows[at], truth)
    is_full = len(at) > 0.8 * len(truth.shuffled)  # such columns share one search for neighbours
    close, far, usable = truth.once(_contrasts, truth.shuffled if is_full else values.rows[at])
    near_gaps, far_gaps = np.abs(column[close.near] - column[close.row]), np.abs(column[far] - column[close.row, None])
    known = np.isfinite(near_gaps)
    counts = np.bincount(values.codes[at])
    if filler := counts.max() > len(at) / 2:  # a value such as 0 must not vouch for the others
        known &= column[close.row] != column[values.rows[at[np.argmax(values.codes[at] == counts.argmax())]]]
    near_gaps, far_gaps, metres = near_gaps[known], np.where(usable, far_gaps, np.nan)[known], close.metres[known]
    within = int(np.searchsorted(metres, truth.reach / 4))
    trials = {within, len(metres), *(FEWEST << 2 * power for power in range(4))}
    fewest = FEWEST * (1 if truth.clock is None else 2)  # a track's pairs come in runs, and may be one accident
    for count in (count for count in trials if fewest <= count <= len(metres)):
        # Where rows are sparse, only a measurement shows by how it changes that it would tell closer rows apart.
        tolerance = np.sort(near_gaps[:count])[count * 7 // 10] if values.is_numeric else 0.0
        equality = 2 * FEWEST <= count <= within and not filler  # beside one wide area, the rest are slivers
        for gap in {tolerance, 0.0} if equality else {tolerance} - {0.0}:
            advantage = _ADVANTAGE * (1.6 if not gap else 1.0 if count <= within else 1.2)
            if _agree_more(near_gaps[:count], far_gaps[:count], gap * (1 + 1e-9), advantage):
                return True
    return False


def _agree_more(near_gaps: Floats, far_gaps: Floats, tolerance: float, advantage: float) -> bool:
    near, pairs = int((near_gaps <= tolerance).sum()), len(near_gaps)
    far, far_pairs = int((far_gaps <= tolerance).sum()), int(np.isfinite(far_gaps).sum())
    if near < 0.55 * pairs or near * far_pairs <= advantage * far * pairs:
        return False
    pooled = (near + far) / (pairs + far_pairs)
    return _surprise(near, pairs, pooled) + _surprise(far, far_pairs, pooled) > _SURPRISE - 2  # the bound is loose


def is_unrelated(values: Values, truth: TruePositions) -> bool:
    """Whether there are rows enough to show a tie to the position, and neighbours are no more alike than any two."""
    at = witnesses(values, truth)[0]
    if len(at) < _ENOUGH_ROWS or len(values.distinct) < 2:
        return False
    rows = values.rows[at]
    column = by_row(ranks(values.numbers[at]) if values.is_numeric else values.codes[at], rows, truth)
    pairs = truth.once(_nearest, rows)
    if len(pairs.row) < _ENOUGH_ROWS / 4:
        return False
    gaps, anywhere = column[pairs.row] - column[pairs.near], column[rows] - np.roll(column[rows], len(rows) // 2)
    gaps, anywhere = (gap**2 if values.is_numeric else gap != 0 for gap in (gaps, anywhere))
    counts = np.array([len(gaps), max(len(gaps) // 5, FEWEST)])  # all the pairs, and the closest
    lead = anywhere.mean() - np.cumsum(gaps)[counts - 1] / counts
    return bool(np.all(lead <= 2.5 * anywhere.std() * np.sqrt(1 / counts + 1 / len(rows))))  # standard errors


def _equal_pairs(codes: Ints, rows: Ints, *, mixed: bool = True) -> tuple[Ints, Ints, Ints]:
    """Each row and another with the same value, an arbitrary one if `mixed` or else the next; and that value's code."""
    order = np.argsort(codes.astype(np.uint16 if codes.max() < 2**16 else np.intp), kind="stable")
    if mixed:  # rows of one position stand together
        order = order[np.argsort(codes[order] + simulation_rng(0).random(len(order)))]
    same = codes[order[1:]] == codes[order[:-1]]
    return rows[order[:-1][same]], rows[order[1:][same]], codes[order[1:][same]]


def has_tight_groups(values: Values, truth: TruePositions) -> bool:
    """Whether rows with one value are typically within the radius of each other, for enough of the values."""
    at, of_users = witnesses(values, truth)
    if len(at) < 4 or not 2 <= len(values.distinct) < len(values.rows):
        return False
    first, second, group = _equal_pairs(values.codes[at], values.rows[at])
    is_close = truth.apart(first, second) <= truth.reach
    sizes, close = (np.bincount(group, weights, len(values.distinct)) for weights in (None, is_close))
    tight = (sizes > 0) & (close >= 0.5 * sizes)
    # The largest group is often "none" or "other", and must not vouch for the rest.
    counted = (sizes > 0) & (tight | (np.arange(len(sizes)) != sizes.argmax()))
    if not tight.any() or (sizes[tight].sum() < 0.3 * sizes[counted].sum() and tight.sum() < 0.5 * counted.sum()):
        return False
    hits, pairs = close[counted].sum(), sizes[counted].sum()
    usual = float(np.searchsorted(truth.chance, truth.reach, side="right") + 1) / (len(truth.chance) + 2)
    if hits / pairs <= usual + 0.1 or _surprise(hits, pairs, usual) < _SURPRISE:
        return False
    return truth.clock is None or of_users or _labels_a_track(values, truth, tight)


def _labels_a_track(values: Values, truth: TruePositions, tight: Mask) -> bool:
    """Along a track, whatever changes slowly has tight groups. A place's label also comes back when the place does."""
    assert truth.path is not None
    codes = by_row(values.codes, values.rows, truth)
    path = truth.path[np.isfinite(codes[truth.path])]
    before, after, group = _equal_pairs(codes[path].astype(np.intp), np.arange(len(path)), mixed=False)
    gap, left = (truth.apart(path[before], path[end]) > truth.reach for end in (after, (before + after) // 2))
    again = left if truth.users is None else left | (truth.users[path[before]] != truth.users[path[after]])
    returns, elsewhere = (len(np.unique(group[again & where])) for where in (~gap & tight[group], gap))
    if returns + elsewhere >= max(3, tight.sum() / 4):
        return returns > 2 * elsewhere
    # With no return to go by, a reading changes in small steps and a counter goes one way. A label does neither.
    steps = np.abs(np.diff(by_row(values.numbers, values.rows, truth)[path]))
    steps = steps[steps > 0]
    jumps = len(steps) > 0 and not (steps % 1).any() and np.mean(steps > 12 * steps.min()) > 0.2
    return bool(tight.sum() >= 8 and (jumps or not values.is_numeric) and not _follows_the_clock(values, truth))


def _in_order(values: Values, truth: TruePositions) -> Ints:
    """One placed row for each value, in the order of the values. Longer ones come later, as "lap 10" after "lap 9"."""
    placed = values.where(truth.placed[values.rows])
    first = placed.take(np.unique(placed.codes, return_index=True)[1])
    order = np.asarray(pc.sort_indices(first.array))
    lengths = np.asarray(pc.binary_length(first.array)) if first.is_text else np.zeros(len(order))
    return first.rows.take(order[np.argsort(lengths[order], kind="stable")])


def _follows_the_clock(values: Values, truth: TruePositions) -> bool:
    """Whether the values rise or fall with a track's time, as times and counters do."""
    if truth.path is None or len(rows := _in_order(values, truth)) < 2:
        return False
    return bool(abs(np.sign(np.diff(rows if truth.clock is None else truth.clock[rows])).mean()) > 0.7)


def sorts_by_place(values: Values, truth: TruePositions) -> bool:
    """Whether sorting by the values lines the rows up with their nearest neighbours.

    Every code that names a cell from the coarse to the fine does that: geohash, H3, S2, quadkey, plus code, MGRS.
    """
    if values.is_numeric and np.nanmax(np.abs(values.numbers)) < 1e8:
        return False
    if len(rows := _in_order(values, truth)) < FEWEST or _follows_the_clock(values, truth):
        return False
    step, neighbours = median(truth.apart(rows[1:], rows[:-1])), truth.once(_nearest, truth.shuffled).metres
    return len(neighbours) > 0 and step < min(0.5 * median(truth.chance), max(truth.reach, 4 * median(neighbours)))


def has_wide_groups(values: Values, truth: TruePositions) -> bool:
    """Whether the sample shows that the groups are wide areas, or kinds of place that are found all over."""
    placed = truth.placed[values.rows]
    codes, rows = values.codes[placed], values.rows[placed]
    if (rest := codes != np.bincount(codes, minlength=1).argmax()).any():  # the largest group may be "none"
        codes, rows = codes[rest], rows[rest]
    if placed.sum() < 4 or len(np.unique(codes)) > len(rows) / 2:
        return False
    first, second, _ = _equal_pairs(codes, rows)
    return bool(np.mean(truth.apart(first, second) <= (truth.reach if rest.any() else truth.radius)) < 0.4)
