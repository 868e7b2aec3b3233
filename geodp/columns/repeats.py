"""Tell whether two pairs of columns hold one position. Fuzzing both would give that position two draws."""

from dataclasses import replace
from itertools import permutations

import numpy as np
from numpy.typing import NDArray

from geodp.columns.model import Pair, Positions
from geodp.columns.notation import CHINESE_DATUMS
from geodp.columns.points import turned
from geodp.columns.sample import Sample
from geodp.crs import from_wgs84, to_wgs84

Points = NDArray[np.inexact]  # longitude + i × latitude

_SAME_DEGREES = 6e-4  # a copy may be rounded to 3 decimals, or snapped to a road
_SAME_SHARE = 0.95
_ROWS = 200  # that are fitted
_BEND = 0.02  # what a fit may leave of the positions' spread,
_DRIFT = 0.15  # and of their shift
_LARGEST_SHIFT = 0.02  # degrees, from WGS 84 to BD-09
_ROUNDING = 1.1e-4  # degrees: both pairs may be rounded to 4 decimals


def repeats(sample: Sample, pair: Pair, others: list[Pair]) -> bool:
    """Tell whether `pair` is one of `others`: as it is, in the other order, or in another datum, projection or unit."""
    own = sample.positions(pair)
    reverse = sample.positions(replace(pair, lat=pair.lon, lon=pair.lat, form=turned(pair.form)))
    for known in map(sample.positions, others):
        if _is_same(own, known) or _is_same(reverse, known):
            return True
        first, second = known.lon + 1j * known.lat, own.lon + 1j * own.lat
        rows = np.flatnonzero(np.abs(second - first) > 0)
        for points in (first, second):  # a position that occurs twice would predict itself
            rows = rows[np.unique(points[rows], return_index=True)[1]]
        rows = rows[:: len(rows) // _ROWS + 1]
        if len(rows) and (_is_chinese_shift(first[rows], second[rows]) or _is_smooth(first[rows], second[rows])):
            return True
    return False


def _is_same(own: Positions, known: Positions) -> bool:
    same = np.count_nonzero(np.maximum(np.abs(own.lat - known.lat), np.abs(own.lon - known.lon)) <= _SAME_DEGREES)
    return bool(same and same >= _SAME_SHARE * np.sum(np.isfinite(own.lat) | own.invalid))


def _is_smooth(first: Points, second: Points) -> bool:
    """Tell whether a polynomial in `first` gives `second`.

    The error must be small beside the spread of the positions, which rules out long trips, and beside the shift, which
    rules out short ones. Two trips may be parallel by chance, and more rows bear a higher degree.
    """
    shifts, centred = second - first, first - first.mean()
    degree = int(np.searchsorted([8, 30, 60], len(first), side="right"))
    terms = np.array([centred.real**i * centred.imag**j for i in range(degree + 1) for j in range(degree + 1 - i)]).T
    errors = np.zeros(len(first))
    for _ in range(3):  # from 8 rows on, the worst quarter may be bad data
        good = errors <= np.quantile(errors, 0.75 if degree else 1)
        errors = np.abs(shifts - terms @ np.linalg.lstsq(terms[good], shifts[good], rcond=None)[0])
    allowed = np.minimum(_BEND * np.median(np.abs(second - second.mean())) + _ROUNDING, _DRIFT * np.abs(shifts))
    return len(first) >= 3 and bool(np.mean(errors <= allowed) > 0.7)


def _is_chinese_shift(first: Points, second: Points) -> bool:
    """Tell whether the rows differ as WGS 84, GCJ-02 and BD-09 do, which is by waves. One row can show it."""
    if np.median(np.abs(second - first)) > _LARGEST_SHIFT:
        return False
    for start, end in permutations([None, *CHINESE_DATUMS], 2):
        lon, lat = from_wgs84(*to_wgs84(first.real, first.imag, start), end, 5)
        if np.mean(np.abs(lon + 1j * lat - second) <= 1.5 * _ROUNDING) > 0.5:
            return True
    return False
