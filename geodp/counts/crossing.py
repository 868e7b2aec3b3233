"""Split each region's estimate by a second thing that is known of a row: its group, or the region of its other end.

One group has too few reports to be deconvolved alone. So each report keeps the origins that the density of all reports
gives it, and a table of lifts says how much likelier each region is with each group than the two would be by chance.
The lifts start at one, and each pass over the rows is one Bayesian update of them, until the change is mere noise.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from geodp.counts.histogram import Array
from geodp.counts.intervals import Z95
from geodp.regions import Regions

_CELLS_AT_ONCE = 1 << 21  # rows times columns of the table
_MOST_UPDATES = 8
# An update takes a trip's two ends to be unrelated within their regions. Those of short trips are not, and further
# updates would put ever more of them inside one region.
_MOST_FLOW_UPDATES = 2
_REAL_CHANGE = 0.8  # of the table's variance: an update that changes it by less is fitting the noise
# Within a region, a group may keep nearer to a border than the others. This is the share of the rows of doubtful origin
# that it may move: a floor, plus so much for each unit of difference that the regions show.
_UNEVEN = (0.1, 0.5)
_RAKINGS = 30


@dataclass(frozen=True)
class Origins:
    """Where reports came from. `index` gives a report's row of `chances`, or -1 if it counts where it lies."""

    regions: Regions
    chances: Any = None
    index: Callable[[Array, Array], Array] | None = None

    def of(self, lat: Array, lon: Array) -> Any:
        """A sparse row for each report, with its chance of each region and then of the outside."""
        if self.index is None:
            return self.regions._membership(lat, lon)
        rows = self.index(lat, lon)
        is_listed = rows >= 0
        both = [self.chances[rows[is_listed]], self.regions._membership(lat[~is_listed], lon[~is_listed])]
        return sparse.vstack(both, format="csr")[np.argsort(np.argsort(~is_listed, kind="stable"))]


class Margin(NamedTuple):
    """The totals along one axis of the table, and their variances."""

    estimate: Array
    variance: Array
    scattered: Array  # the part of the variance from reports that count where they lie


def sum_rows(first: Any, second: Any, weight: Array, signs: Sequence[Array], lift: Array) -> Array:
    """What rows add to each cell of the table, as `_Sums` takes it.

    They are given by their chances along each axis, and by the signs that tell which share a draw of noise.
    """
    sums, step = np.zeros((3 + len(signs), *lift.shape)), max(_CELLS_AT_ONCE // lift.shape[1], 1)
    for start in range(0, len(weight), step):
        part = slice(start, start + step)
        a, b, w = first[part], second[part], weight[part]
        # Where regions overlap, a row's chances sum to more than one, and so must what it adds.
        scale = w * a.sum(axis=1) / np.maximum(b.multiply(a @ lift).sum(axis=1), 1e-300)
        sums[0] += lift**2 * cross(a * a, b * b, scale**2)
        for table, factor in zip(sums[1:], (1, w, *(sign[part] for sign in signs)), strict=True):
            table += lift * cross(a, b, scale * factor)
    return sums


class _Sums:
    """What one pass over the rows adds up, for each cell of the table."""

    def __init__(self, sums: Array) -> None:
        self.certain, self.weight, self.squares, *signed = sums
        # By how much rows that share a draw of noise multiply the variance, which is from not knowing which are in it.
        self.repeats = np.maximum(_ratio(np.square(signed).mean(axis=0), self.certain), 1) if signed else 1
        self.variance = np.maximum(self.squares - self.certain, 0) * self.repeats


def cross(first: Any, second: Any, weight: Array) -> Array:
    """The table of `weight` by the columns of two sparse matrices that have a row for each weight."""
    scaled = sparse.csr_array(
        (second.data * weight.repeat(np.diff(second.indptr)), second.indices, second.indptr), second.shape
    )
    return np.asarray((first.T @ scaled).toarray())


def paired(first: Any, second: Any, lift: Array) -> Any:
    """For each row of two sparse matrices of chances, the chance of each pair of their columns, in flat order."""
    first = first.tocoo()
    pairs = second[first.row].tocoo()
    row, column = first.row[pairs.row], first.col[pairs.row] * second.shape[1] + pairs.col
    odds = first.data[pairs.row] * pairs.data * np.maximum(lift.ravel()[column], 1e-12)
    return sparse.csr_array((_ratio(odds, np.bincount(row, odds)[row]), (row, column)), (first.shape[0], lift.size))


def lifts(table: Array) -> Array:
    """How much fuller each cell of a table is than its row and column would make it by chance."""
    return _ratio(table * table.sum(), np.outer(table.sum(axis=1), table.sum(axis=0)))


def estimate_table(
    sweep: Callable[[Array | None], Array], rows: Margin, columns: Margin | None = None, *, overlap: bool
) -> tuple[Array, Array, Array]:
    """The table's estimates, lows and highs. Without `columns`, those are groups, whose totals have no noise.

    `sweep` makes one pass over the rows and adds up `sum_rows`, with these lifts or with None for all ones. Regions
    that `overlap` do not compete for a row, as an update takes them to, so they get only the first pass.
    """
    sums, updates = _Sums(sweep(None)), 1 if overlap else _MOST_UPDATES if columns is None else _MOST_FLOW_UPDATES
    table, variance = sums.weight, sums.variance
    if columns is None:
        columns = Margin(table.sum(axis=0), *np.zeros((2, table.shape[1])))
    by_chance = np.outer(rows.estimate, columns.estimate) / columns.estimate.sum()
    table = _raked(table, rows.estimate, columns.estimate)
    for _ in range(updates - 1):
        sums = _Sums(sweep(_ratio(table, by_chance)))
        updated, variance = _raked(sums.weight, rows.estimate, columns.estimate), sums.variance
        if np.square(updated - table).sum() <= _REAL_CHANGE * variance.sum() or not variance.any():
            break
        table = updated

    difference = np.sqrt(max(_ratio((table - by_chance) ** 2 - variance, table + by_chance).sum() / table.sum(), 0))
    uneven = (_UNEVEN[0] + _UNEVEN[1] * difference) * table * (1 - _ratio(sums.certain, sums.squares))
    of_totals = np.zeros_like(table)
    for margin, shape in ((rows, (-1, 1)), (columns, (1, -1))):
        total, spread, scattered = (values.reshape(shape) for values in margin)
        share = np.minimum(_ratio(table, total), 1)
        of_totals += share**2 * spread
        variance = variance + share * (1 - share) * scattered
    reach = Z95 * np.sqrt(variance + of_totals + uneven**2)
    # A small count is skewed: its variance grows with the truth, as in Wilson's interval.
    skew = Z95**2 / 2 * np.minimum(_ratio(variance, table), _ratio(sums.squares, sums.weight) * sums.repeats)
    return table, np.maximum(table - reach, 0), table + skew + np.hypot(reach, skew)


def _ratio(top: Array, bottom: Array) -> Array:
    """The quotient, or zero where the bottom is."""
    return np.asarray(np.divide(top, bottom, out=np.zeros(np.broadcast(top, bottom).shape), where=bottom > 0))


def _raked(table: Array, rows: Array, columns: Array) -> Array:
    """The table scaled until its rows have these totals, and its columns as nearly as they can."""
    table = np.asarray(table + 1e-6 * np.outer(rows, columns) / max(columns.sum(), 1e-300))
    for _ in range(_RAKINGS):
        table *= columns / np.maximum(table.sum(axis=0), 1e-300)
        table *= (rows / np.maximum(table.sum(axis=1), 1e-300))[:, None]
    return table
