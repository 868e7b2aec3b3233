"""The statistics that an analyst might compute, each from the true positions and from the reports, and put in words.

Places are arrays of degrees of shape (2, rows), latitudes first. Lengths are metres.
"""

from typing import Any, NamedTuple

import numpy as np
import shapely
from pyproj import Proj
from scipy.spatial import KDTree

from geodp.audit.geometry import Array, to_xyz
from geodp.audit.page import Plot, Section
from geodp.noise import geodesy
from geodp.noise.keys import simulation_rng
from geodp.regions.grids import SquareGrid
from geodp.units import format_distance

Figure = dict[str, Any]  # as it goes into JSON
Result = tuple[Figure | None, Section | None]

TOP = 20  # cells that are hot spots
_HEADS = ("true", "fuzzed")
_SIDES = (250, 500, 1_000, 2_000, 5_000, 10_000, 20_000, 50_000)  # of a cell, the first that fills the top cells
_FILLED = 10  # rows in a cell, below which its rank is mostly chance
_RIPLEY_RADII = (25, 50, 100, 200, 500, 1_000, 2_000, 5_000)
_RIPLEY_ROWS = 20_000  # of more, pairs are counted in a sample
_FEW_PAIRS = 20  # a ratio of fewer is mostly chance
_ALIKE = 0.1  # figures that differ by less than this share have survived
_SHARES = np.linspace(0.05, 0.95, 19)  # at which a distribution is given
_SHORT = 0.25  # share of the trips
_K_STEPS = (2, 5, 10, 20, 50, 100, 200, 500, 1_000)


def _lengths(metres: Array) -> Figure:
    """A distribution of lengths."""
    quantiles = np.quantile(metres, _SHARES).tolist()
    return {"mean_m": float(metres.mean()), "median_m": float(np.median(metres)), "quantiles_m": quantiles}


def _both_lengths(title: str, words: str, what: str, *sides: Figure) -> Section:
    rows = [[f"{what}, {name}", *(format_distance(side[f"{name}_m"]) for side in sides)] for name in ("median", "mean")]
    ticks = [f"{share:.0%}" for share in _SHARES]
    plot = Plot(f"{what} in metres, by the share that is shorter.", ticks, *(side["quantiles_m"] for side in sides))
    return Section(title, words, _HEADS, rows, plot=plot)


def _change(ratio: float) -> str:
    if ratio >= 2:
        return f"grew {ratio:,.1f} times"
    return "did not change" if abs(ratio - 1) < 0.005 else f"{'grew' if ratio > 1 else 'fell'} by {abs(ratio - 1):.0%}"


def displacement(true: Array, fuzzed: Array) -> Result:
    """How far each report lies from its own position."""
    if not true.size:
        why = "The rows could not be matched, so neither this nor a spatial k is known."
        return None, Section("Displacement", f"{why} Give the release's key or zones, if it had any.")
    moved = geodesy.distance(*true, *fuzzed)
    median, most, farthest = np.quantile(moved, [0.5, 0.95, 1]).tolist()
    figure = {"rows": len(moved), **_lengths(moved), "p95_m": most, "max_m": farthest}
    words = f"Half of the reports moved under {format_distance(median)}, 95% under {format_distance(most)}, "
    words += f"and the farthest {format_distance(farthest)}."
    unmoved = {"mean_m": 0, "median_m": 0, "quantiles_m": []}
    return figure, _both_lengths("Displacement", words, "Distance moved", unmoved, figure)


class Squares(NamedTuple):
    """The occupied cells of a public grid, with the true positions and the reports in each."""

    grid: SquareGrid
    cells: Array  # the number of each
    counts: Array  # shape (2, cells)
    busiest: tuple[Array, Array]  # of the true positions, and of the reports


def count_squares(true: Array, fuzzed: Array, side: float | None) -> Squares:
    """Without a `side`, it follows from the true positions alone, so that releases can be set beside each other."""
    grid = SquareGrid(side or max(_SIDES, key=lambda size: min(_last_hot_spot(true, size), _FILLED)))
    cells, each = np.unique(grid.holding(*np.hstack([true, fuzzed])), return_inverse=True)
    counts = np.array([np.bincount(part, minlength=len(cells)) for part in np.split(each, [true.shape[1]])])
    most = min(TOP, np.count_nonzero(counts[0]))
    before, after = (np.argsort(-own, kind="stable")[: min(most, np.count_nonzero(own))] for own in counts)
    return Squares(grid, cells, counts, (before, after))


def _last_hot_spot(true: Array, side: float) -> int:
    counts = np.sort(np.unique(SquareGrid(side).holding(*true), return_counts=True)[1])
    return int(counts[-TOP]) if len(counts) >= TOP else 0


def hot_spots(squares: Squares) -> Result:
    """Which of the busiest cells stay so, and how full they are."""
    true, fuzzed = squares.counts[:, squares.busiest[0]].tolist()
    cells, kept, size = len(true), len(np.intersect1d(*squares.busiest)), squares.grid.size
    words = f"{kept} of the {cells} busiest squares of {format_distance(size)} stay among the {cells} busiest."
    if true[-1] < 5:
        words += " Some hold under 5 rows, so their ranks are mostly chance."
    rows = [("Hot spots kept", f"{cells}", f"{kept}"), ("Rows in the true ones", f"{sum(true):,}", f"{sum(fuzzed):,}")]
    plot = Plot("Rows in a square, by its true rank.", [str(rank + 1) for rank in range(cells)], true, fuzzed)
    figure = {"cell_m": size, "cells": cells, "kept": kept / cells, "true": true, "fuzzed": fuzzed}
    return figure, Section("Hot spots", words, _HEADS, rows, plot=plot)


def nearest_neighbour(before: Array, after: Array) -> Result:
    """How far each row lies from the nearest other, and the share that lie at the very same point."""
    true, fuzzed = _nearest(before), _nearest(after)
    change = _change(fuzzed["mean_m"] / true["mean_m"]) if true["mean_m"] else f"is {format_distance(fuzzed['mean_m'])}"
    words = f"The mean distance from a row to the nearest other {change}."
    section = _both_lengths("Neighbours", words, "Nearest neighbour", true, fuzzed)
    same = ("Rows that share a point", f"{true['same_point']:.1%}", f"{fuzzed['same_point']:.1%}")
    return {"true": true, "fuzzed": fuzzed}, section._replace(rows=[*section.rows, same])


def _nearest(places: Array) -> Figure:
    distinct, rows = np.unique(places[0] + 1j * places[1], return_counts=True)  # a tree is slow on repeated points
    points = to_xyz(distinct.real, distinct.imag)
    nearest = KDTree(points, balanced_tree=False).query(points, k=[2])[0][:, 0]
    metres = np.repeat(np.where(rows > 1, 0, nearest), rows)
    return {**_lengths(metres), "same_point": float(np.mean(metres == 0))}


def ripley(true: Array, fuzzed: Array) -> Result:
    """Ripley's K in square metres, with no edge correction, in the convex hull of the true positions.

    The `ratio` of the two is that of the shares of pairs within each radius, whatever the area.
    """
    middle = true[:, np.argsort(true[0])[true.shape[1] // 2]]
    plane = Proj(proj="laea", lat_0=middle[0], lon_0=middle[1], ellps="WGS84")(true[1], true[0])
    area = shapely.linestrings(np.column_stack(plane)).convex_hull.area
    (pairs, before), (_, after) = _close_pairs(true), _close_pairs(fuzzed)
    ratio = [float(b / a) if count >= _FEW_PAIRS else None for count, a, b in zip(pairs, before, after, strict=True)]
    sides = {"true": (area * before).tolist(), "fuzzed": (area * after).tolist()}
    figure = {"radius_m": list(_RIPLEY_RADII), "area_m2": area, **sides, "ratio": ratio}
    known = [(format_distance(r), one) for r, one in zip(_RIPLEY_RADII, ratio, strict=True) if one is not None]
    if not known:
        return figure, Section("Clusters", "Too few rows lie near each other to tell (Ripley's K).")
    radii, ratios = zip(*known, strict=True)
    alike = radii[max((at + 1 for at, one in enumerate(ratios) if abs(one - 1) > _ALIKE), default=0) :]
    words = f"The share of pairs of rows within {radii[0]} of each other {_change(ratios[0])}. "
    words += f"From {alike[0]} on it is right to 10%" if alike else f"At {radii[-1]} it is still off by over 10%"
    rows = [(f"Pairs within {radius}", "100%", f"{one:.0%}") for radius, one in known[::2]]
    plot = Plot("Pairs within a radius, in % of the true share.", radii, [100] * len(radii), [100 * r for r in ratios])
    return figure, Section("Clusters", f"{words} (Ripley's K).", _HEADS, rows, plot=plot)


def _close_pairs(places: Array) -> tuple[Array, Array]:
    """The pairs of rows within each radius, and their share of all pairs."""
    sample = places[:, simulation_rng(0).permutation(places.shape[1])[:_RIPLEY_ROWS]]
    tree, rows = KDTree(to_xyz(*sample)), sample.shape[1]
    ordered = tree.count_neighbors(tree, _RIPLEY_RADII) - rows
    return ordered // 2, ordered / (rows * (rows - 1))


def track_lengths(places: Array, line: Array, time: Array) -> Array:
    """The length of each line of two or more rows. Rows are joined in order of time, or else as they stand."""
    order = np.lexsort((time, line))
    order = order[np.isfinite(places[0, order]) & (line[order] >= 0)]
    is_joined = line[order[1:]] == line[order[:-1]]
    start, end = order[:-1][is_joined], order[1:][is_joined]
    steps = geodesy.distance(*places[:, start], *places[:, end])
    return np.bincount(np.unique(line[end], return_inverse=True)[1], steps)


def trip_length(kind: str, true: Array, fuzzed: Array, *, is_matched: bool) -> Result:
    """The trips' lengths, and the factors by which all and the shortest grew. The last needs matched trips."""
    if not (true.any() and len(fuzzed)):
        return None, None
    short, noun = true <= np.quantile(true[true > 0], _SHORT), "track" if kind == "tracks" else "trip"
    figure: Figure = {
        "kind": kind,
        "true": {"trips": len(true), **_lengths(true)},
        "fuzzed": {"trips": len(fuzzed), **_lengths(fuzzed)},
        "ratio": float(fuzzed.mean() / true.mean()),
        "short_m": float(true[short].max()),
        "short_ratio": float(fuzzed[short].sum() / true[short].sum()) if is_matched else None,
    }
    words = f"The mean length of a {noun} {_change(figure['ratio'])}."
    if is_matched and len(true) >= 4:
        words += f" Those of up to {format_distance(figure['short_m'])} {_change(figure['short_ratio'])}."
    return figure, _both_lengths(f"{noun.title()}s", words, f"{noun.title()} length", figure["true"], figure["fuzzed"])


def spatial_k(each: Array, k: int) -> Result:
    """From each row's spatial k: the share that reaches `k`, and other values."""
    share, median = float(np.mean(each >= k)), float(np.median(each))
    shares = {str(step): float(np.mean(each >= step)) for step in _K_STEPS}
    words = f"For {share:.0%} of the rows, {k:,} or more residents live nearer to the true position than its report"
    words += " lies. A crowd of K is another promise, and not a spatial k of K."
    rows = [(f"Spatial k of {k:,} or more", "0%", f"{share:.0%}"), ("Spatial k, median", "0", f"{median:,.0f}")]
    plot = Plot("Rows that reach each k, in %.", list(shares), (), [100 * one for one in shares.values()])
    figure = {"k": k, "share": share, "median": median, "shares": shares}
    return figure, Section("Spatial k", words, _HEADS, rows, plot=plot)
