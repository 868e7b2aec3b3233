"""Attacks on the other columns of a release. They read values and never names, and excuse no column for its role.

`own_coordinates` and `is_copy` look for a position that can be read off a column exactly. `line_up` asks whether the
columns place a row better than its report does, for someone who has learnt from other rows what their values mean.
"""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.spatial import KDTree
from scipy.special import logsumexp, stdtr

from geodp.audit import text
from geodp.audit.geometry import (
    Array,
    MatchedRows,
    group_rows,
    is_one_track,
    joined,
    length,
    normals,
    run_starts,
    to_xyz,
)
from geodp.audit.leaks import FALSE_ALARM, is_surprising
from geodp.noise import geodesy
from geodp.noise.keys import simulation_rng

TOGETHER = "all together"
SAMPLE_ROWS = 50_000

_MOST_NUMBERS = 6  # of one cell, each judged as a column of its own
_FEWEST_ROWS = 20
_FINE_CODE = 25.0  # metres: a code whose cells are smaller is as good as the position
_CODE_CORRELATION = 0.35  # of gaps with distances: real codes gave 0.43 to 0.87, and clocks and sensors about 0
_TRACK_COPY = 0.5  # metres: along a track a clock follows the position too, but never this closely

_SPOTS = 24  # in a line-up: the true position and its decoys
_LENDERS = 200  # decoys borrow the displacements of so many rows nearby, since a crowd's noise differs by place
_LINE_UPS = 1500
_FOLDS = 8
_NARROWS = 1.5  # the gain in odds that counts; a label for squares as wide as the radius gives about this much
_NAMES_AN_ADDRESS = 4.0  # the gain that counts when other rows of the very same position are known
_PAUSE = 1800.0  # seconds without a row that end a recording


@dataclass(frozen=True)
class Narrowing:
    """What a column adds to the report: the factor on the odds of the true position, over so many rows."""

    gain: float
    rows: int
    narrows: bool  # the gain is large, and more than chance explains


class ColumnValues:
    """One column's cells in the sample, as text. `seconds` is what they mean if they were read as times."""

    def __init__(self, cells: pa.Array, seconds: Array | None = None) -> None:
        self.cells, self.filled = cells, np.asarray(pc.not_equal(cells, ""), bool)
        whole = self._fills(text.as_floats(cells)) or ([] if seconds is None else [seconds])
        self.is_number = bool(whole)
        self.numbers = whole or self._fills(*_inner_numbers(cells))  # NaN where there is none

    def _fills(self, *numbers: Array) -> list[Array]:
        return [values for values in numbers if np.isfinite(values).sum() >= 0.8 * self.filled.sum()]

    def ranks(self) -> list[Array]:
        """Each row's place from 0 to 1 in every order that the column has: of its numbers, and of its text."""
        orders = list(self.numbers)
        if not self.is_number:
            orders.append(np.where(self.filled, np.asarray(pc.rank(self.cells, tiebreaker="dense")), np.nan))
        return [np.where(np.isnan(v), np.nan, np.searchsorted(np.sort(v), v) / len(v)) for v in orders]

    def integers(self, rows: Array) -> list[int]:
        """Cells as exact integers. Text is read as digits in the alphabet that it uses, so its order is kept."""
        cells = [cell[:40] for cell in self.cells.take(rows).to_pylist()]
        if all(re.fullmatch(r"-?[0-9]+", cell) for cell in cells):
            return list(map(int, cells))
        if self.is_number:
            return [int(value) for value in np.nan_to_num(self.numbers[0][rows] * 1000).round()]
        digit = {letter: value for value, letter in enumerate(sorted(set("".join(cells))))}
        base, width = len(digit), max(map(len, cells))
        return [sum(digit[letter] * base ** (width - at) for at, letter in enumerate(cell)) for cell in cells]


def _inner_numbers(cells: pa.Array) -> Array:
    """The first numbers inside each cell, of shape (numbers, rows)."""
    encoded = cells.dictionary_encode()
    table = np.full((len(encoded.dictionary), _MOST_NUMBERS), np.nan)
    for row, cell in zip(table, encoded.dictionary.to_pylist(), strict=True):
        found = re.findall(r"[0-9]{1,30}(?:\.[0-9]+)?", cell[:500])[:_MOST_NUMBERS]
        row[: len(found)] = found
    return table.take(np.asarray(encoded.indices), axis=0).T


# Exact copies


def own_coordinates(cells: pa.Array, truth: Array, reports: Array) -> Array:
    """The rows with a number that is their own latitude or longitude, to four decimals or more, and not their report's.

    `truth` and `reports` have the shape (pairs, 2, rows). Integers count too, as degrees times a power of ten.
    """
    found, encoded = [], cells.dictionary_encode()
    for distinct in (text.in_cells(encoded.dictionary), text.scaled_integers(encoded.dictionary)):
        numbers = distinct.where(distinct.places >= 4).repeated(np.asarray(encoded.indices))
        unit = 10.0**-numbers.places * (1 + 1e-6)
        gap, report_gap = (
            np.fmin.reduce(abs(abs(side.reshape(-1, len(cells))[:, numbers.row]) - numbers.value), axis=0)
            for side in (truth, reports)
        )
        hit, miss = (gap <= unit) & ~(report_gap <= unit), ~(gap <= unit) & ~(report_gap <= unit)
        # Each miss within 0.01° stands for the hits that numbers like it make by chance. A column of unrelated numbers
        # has few such misses, so all misses count too, as if spread over ten degrees.
        expected = unit[miss & (gap < 0.01)].sum() / 0.001 + unit[miss].sum() / 5
        if is_surprising(hit.sum(), expected, FALSE_ALARM / 2):
            found.append(numbers.row[hit])
    return np.unique(joined(found, int))


def is_copy(values: ColumnValues, rows: MatchedRows) -> bool:
    """Whether the whole column is a formula or a fine code of the position."""
    is_formula = any(_is_formula(numbers, rows) for numbers in values.numbers)
    return is_formula or _is_code(values, rows) or _spells_position(values, rows)


def _spells_position(values: ColumnValues, rows: MatchedRows) -> bool:
    """Whether most cells hold their position's geohash or plus code, to 40 m. It needs no other row nearby."""
    some = np.flatnonzero(values.filled)[:40]
    lat, lon = rows.degrees[0][:, some, None] + [[[90]], [[180]]]
    bits = np.stack([lon / 360 * 2.0 ** np.arange(1, 21), lat / 180 * 2.0 ** np.arange(1, 21)], -1).astype(int) % 2
    geohash = np.array(list("0123456789bcdefghjkmnpqrstuvwxyz"))[bits.reshape(-1, 8, 5) @ [16, 8, 4, 2, 1]]
    digits = np.stack([degrees * 20.0 ** np.arange(-1, 4) for degrees in (lat, lon)], -1).astype(int) % 20
    plus_code = np.array(list("23456789cfghjmpqrvwx"))[digits.reshape(-1, 10)]
    cells = (cell.lower().replace("+", "") for cell in values.cells.take(some).to_pylist())
    found = ("".join(a) in cell or "".join(b) in cell for cell, a, b in zip(cells, geohash, plus_code, strict=True))
    return 2 * sum(found) > len(some)


def follows_report(values: ColumnValues, rows: MatchedRows) -> bool:
    """Whether rows with the same report have the same value."""
    codes = np.asarray(values.cells.dictionary_encode().indices)
    return len(group_rows(*rows.reports.T, codes)[1]) == len(group_rows(*rows.reports.T)[1])


def _is_formula(values: Array, rows: MatchedRows) -> bool:
    """Whether the numbers follow the positions ten times more closely than the reports, as a projected copy does."""
    usable = np.flatnonzero(np.isfinite(values))
    usable = np.sort(usable[group_rows(values[usable], *rows.truth[usable].T)[1]])
    if len(usable) < _FEWEST_ROWS:
        return False
    # The most central rows, since no quadratic fits a projection across a continent.
    away = length(rows.truth[usable] - np.median(rows.truth[usable], axis=0))
    usable = usable[away <= np.quantile(away, 0.7)]
    if len(np.unique(values[usable])) < 12 or np.bincount(group_rows(values[usable])[0]).max() > len(usable) / 3:
        return False
    misfit, slope = _fit_quadratic(values[usable], rows.truth[usable])
    if not 10 * misfit < _fit_quadratic(values[usable], rows.reports[usable])[0]:
        return False
    on_track, ticks = _orders_a_track(values[usable], rows.user[usable], rows.truth[usable])
    return not on_track or (not ticks and misfit < _TRACK_COPY * slope)


def _fit_quadratic(values: Array, xyz: Array) -> tuple[float, float]:
    """Fit on all folds but one, in turn. Gives the median error on the fold left out, and the change per metre."""
    level = np.linalg.svd(normals(xyz[:1]))[2][1:]
    x, y = level @ (xyz - xyz.mean(axis=0)).T / 1000
    terms, values = np.column_stack([np.ones(len(x)), x, y, x * x, x * y, y * y]), values - values.mean()
    fold, errors = np.arange(len(x)) % 4, []
    for number in range(4):
        fit = np.linalg.lstsq(terms[fold != number], values[fold != number])[0]
        errors.append(abs(values - terms @ fit)[fold == number])
    return float(np.median(np.concatenate(errors))), float(values.std() / max(1000 * np.hypot(x.std(), y.std()), 1))


def _orders_a_track(values: Array, user: Array, xyz: Array) -> tuple[bool, bool]:
    """Whether each user's rows, sorted by the values, form a line; and whether the values then rise in even ticks."""
    order = np.lexsort((values, user))
    values, user, xyz = values[order], user[order], xyz[order]
    near, far = (length(xyz[lag:] - xyz[:-lag])[user[lag:] == user[:-lag]] for lag in (1, 4))
    if len(far) < len(values) / 4:
        return False, False
    return bool(np.median(far) > 2 * np.median(near)), _ticks(np.diff(values)[user[1:] == user[:-1]])


def _ticks(gaps: Array) -> bool:
    usual = np.median(gaps)
    return bool(usual > 0 and np.mean(abs(gaps - usual) <= 0.25 * usual) >= 0.5)


def _is_code(values: ColumnValues, rows: MatchedRows) -> bool:
    """Whether the column numbers small cells along a curve that fills the plane, as geohash, S2 and H3 do.

    Sorted by such a code, each row lies beside its nearest neighbour, and the gap between two codes grows as the area
    between the rows: the square of their distance. That gives the size of a cell. A clock grows as the distance itself.
    """
    usable = np.flatnonzero(values.filled)
    usable = usable[group_rows(*rows.truth[usable].T)[1]]
    usable = usable[:: len(usable) // 3000 + 1]
    if len(usable) < _FEWEST_ROWS:
        return False
    codes, first = np.unique(np.array(values.integers(usable), object), return_index=True)
    if len(codes) < max(_FEWEST_ROWS, len(usable) / 10):
        return False
    xyz, reports = rows.truth[usable[first]], rows.reports[usable[first]]
    neighbour = KDTree(xyz).query(xyz, k=2)[1][:, 1]
    if np.mean(abs(neighbour - np.arange(len(xyz))) <= 3) < 0.55:
        return False
    cells = ((codes - codes[0]) // math.gcd(*np.diff(codes))).tolist()
    gaps, steps = [], []
    for lag in (1, 4, 16):
        gaps.append(np.array([math.log(b - a) for a, b in zip(cells, cells[lag:], strict=False)]))
        steps.append(np.log(length(xyz[lag:] - xyz[:-lag]) + 0.01))
    growth = (np.median(steps[2]) - np.median(steps[0])) / (np.median(gaps[2]) - np.median(gaps[0]))
    side = np.exp(np.median(steps[0] - gaps[0] / 2))
    # A clock during a stay, or a drifting sensor, grows so too, but its gaps say nothing of each single step.
    follows_steps = gaps[0].std() > 0 < steps[0].std() and np.corrcoef(gaps[0], steps[0])[0, 1] > _CODE_CORRELATION
    # A code of the report sorts the reports better than the positions.
    closer = np.log(length(np.diff(reports, axis=0)) + 0.01) - steps[0]
    of_truth = closer.mean() > 3 * closer.std() / np.sqrt(len(closer))
    is_fine = 0.3 < growth < 0.65 and side < _FINE_CODE
    return bool(is_fine and follows_steps and of_truth and not _ticks(np.exp(gaps[0])))


# The line-up


def line_up(columns: Mapping[str, ColumnValues], rows: MatchedRows) -> dict[str, Narrowing]:
    """How much each column, and all together, raise the odds on a row's true position.

    The attacker sees the true position among decoys that fit the report equally well. At each spot they look up the
    nearest row whose position they know, and weigh the spot by how well that row's values agree with the attacked
    row's. The rows that they know never include the attacked row's own recording, and the weights are learnt elsewhere
    on the map. Columns are left out where too few rows lie close together to tell.
    """
    ranks = {name: values.ranks() for name, values in columns.items()}
    designs = list(_designs(rows)) if ranks else []
    alarm = FALSE_ALARM / max(1, len(designs) * (len(ranks) + 1))
    found: dict[str, Narrowing] = {}
    for group, within, least in designs:
        attacked, known = _line_ups(rows, group, within)
        if len(attacked) < _FEWEST_ROWS:
            continue
        block = group_rows(*np.floor(rows.truth[attacked] / (rows.noise.radius / 4)).T)[0]
        half = simulation_rng(0).permutation(block.max() + 1)[block] % 2
        agreement = {name: [_agreement(rank, attacked, known) for rank in ranks[name]] for name in ranks}
        trials = {name: (agreement[name], columns[name].filled[attacked]) for name in ranks}
        if len(ranks) > 1:
            trials[TOGETHER] = [one for own in agreement.values() for one in own], np.ones(len(attacked), bool)
        for name, (features, filled) in trials.items():
            if filled.sum() >= _FEWEST_ROWS:
                gains = _held_out_gains([feature[filled] for feature in features], half[filled])
                result = _judge(gains, block[filled], least, alarm)
                found[name] = max(result, found.get(name, result), key=lambda one: (one.narrows, one.gain))
    return found


def _designs(rows: MatchedRows) -> Iterator[tuple[Array, Array, float]]:
    """Ways to hold rows out: groups that stay together, sets within which rows are looked up, and the gain that counts.

    On a track, rows that are close in time are close in place, and agree in anything that changes slowly. So a user's
    rows are placed from other users' rows, and from that user's other recordings.
    """
    everyone, timed = np.zeros(len(rows.user), np.intp), np.isfinite(rows.true_time).mean() > 0.5
    order = np.lexsort((rows.true_time, rows.user))
    time, several = np.nan_to_num(rows.true_time[order]), rows.user.min() < rows.user.max()
    recording = np.empty(len(order), np.intp)
    recording[order] = np.cumsum(run_starts(rows.user[order], time // 86400) | np.r_[True, np.diff(time) > _PAUSE])
    is_sampled = is_one_track(rows.truth[order], rows.noise.radius) and _ticks(np.diff(time))  # one track, unsorted
    if several:
        yield rows.user, everyone, _NARROWS
        if timed:
            yield recording, rows.user, _NARROWS
    elif timed and (is_one_track(rows.truth, rows.noise.radius) or is_sampled):
        yield recording, everyone, _NARROWS
    else:  # rows at one address are one subject's, and alike for that reason
        yield group_rows(*rows.truth.T)[0], everyone, _NARROWS
        if len(group_rows(*rows.truth.T)[1]) < 0.9 * len(order):
            yield np.arange(len(order)), everyone, _NAMES_AN_ADDRESS


def _line_ups(rows: MatchedRows, group: Array, within: Array) -> tuple[Array, Array]:
    """The attacked rows, and for each the known row nearest to every spot. The true position is the first spot."""
    rng = simulation_rng(0)
    shuffled = rng.permutation(len(group))
    spot = np.floor(rows.truth[shuffled] / (rows.noise.radius / 10))
    attacked = rng.permutation(shuffled[group_rows(group[shuffled], *spot.T)[1]])  # a long stay counts once
    fold = rng.permutation(group.max() + 1)[group] % _FOLDS
    north, east = geodesy.offset(*rows.degrees[1], *rows.degrees[0])
    reported = KDTree(rows.reports[attacked], balanced_tree=False)
    located = np.column_stack([rows.truth, 1e8 * within])
    results = [(np.empty(0, np.intp), np.empty((0, _SPOTS), np.intp))]
    for number in np.unique(fold[attacked]):
        known = shuffled[fold[shuffled] != number]
        if not len(known := known[group_rows(*located[known].T)[1]]):
            continue
        tree, own = KDTree(located[known], balanced_tree=False), attacked[fold[attacked] == number]
        distance, nearest = tree.query(located[own], distance_upper_bound=rows.noise.radius / 4)
        near = np.flatnonzero(np.isfinite(distance))[: _LINE_UPS // _FOLDS]
        own = own[near]
        lenders = reported.query(rows.reports[own], k=list(range(1, min(_LENDERS, len(attacked)) + 1)))[1]
        borrowed = attacked[np.take_along_axis(lenders, rng.integers(lenders.shape[1], size=(len(own), _SPOTS - 1)), 1)]
        lat, lon = np.repeat(rows.degrees[1][:, own], _SPOTS - 1, axis=1)
        decoys = geodesy.step(lat, lon, north[borrowed.ravel()], east[borrowed.ravel()])
        others = tree.query(np.column_stack([to_xyz(*decoys), np.repeat(located[own, 3], _SPOTS - 1)]))[1]
        results.append((own, known[np.column_stack([nearest[near], others.reshape(borrowed.shape)])]))
    own, spots = zip(*results, strict=True)
    return np.concatenate(own), np.vstack(spots)


_RANK_GAPS = np.r_[1e-9, 2.0 ** np.arange(-10, 0), np.inf]  # the first bin is for equal values, the last for blanks


def _agreement(rank: Array, attacked: Array, known: Array) -> Array:
    return np.searchsorted(_RANK_GAPS, abs(rank[attacked, None] - rank[known]))


def _held_out_gains(features: Sequence[Array], half: Array) -> Array:
    """For each line-up, the log of the odds on the true spot over even odds, with weights from the other half."""
    gains = np.zeros(len(half))
    for learn in (half == 0, half == 1):
        if learn.all() or not learn.any():
            continue
        evidence = [_weights(feature[learn])[feature] for feature in features]
        total, best = np.zeros(features[0].shape), 0.0
        # Columns overlap in what they say, so each is added with the weight that helps most, which may be none.
        for one in sorted(evidence, key=lambda one: -_gains(one[learn]).mean())[:12]:
            tried = {weight: _gains((total + weight * one)[learn]).mean() for weight in (0.5, 1)}
            weight = max(tried, key=tried.__getitem__)
            if tried[weight] > best + len(_RANK_GAPS) / 4 / learn.sum():
                total, best = total + weight * one, tried[weight]
        gains[~learn] = _gains(total[~learn])
    return gains


def _weights(agreement: Array) -> Array:
    """For each degree of agreement, the log of how much commoner it is at the true spot than at a decoy."""
    true, decoys = (np.bincount(part.ravel(), minlength=len(_RANK_GAPS) + 1) for part in np.split(agreement, [1], 1))
    return np.asarray(np.log((true + 2) / (decoys / (_SPOTS - 1) + 2)))


def _gains(evidence: Array) -> Array:
    return np.asarray(evidence[:, 0] - logsumexp(evidence, axis=1) + np.log(_SPOTS))


def _judge(gains: Array, block: Array, least: float, alarm: float) -> Narrowing:
    """A one-sided t test. Line-ups in one block of the map share rows, so the blocks are its units."""
    block = np.unique(block, return_inverse=True)[1]
    mean, blocks = gains.mean(), block.max() + 1
    error = np.sqrt(np.sum(np.bincount(block, gains - mean) ** 2) * blocks / max(blocks - 1, 1)) / len(gains)
    certain = blocks > 2 and stdtr(blocks - 1, -mean / max(error, 1e-12)) < alarm
    return Narrowing(float(np.exp(mean)), len(gains), bool(certain and mean >= np.log(least)))
