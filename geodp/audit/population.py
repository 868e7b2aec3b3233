"""How many residents a report hides its own among, given a public layer of where people live."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.spatial import KDTree

from geodp.audit.geometry import Array, group_means, group_rows, length, to_xyz
from geodp.errors import DataError
from geodp.ground.crowd import Crowd
from geodp.noise.keys import simulation_rng
from geodp.regions.layers import Population

MOST_ROWS = 5000
_NEIGHBOURHOOD = 500.0  # metres: the rows with the fewest residents this near are the sparsest
_SPARSEST = 0.05
_TIE = 0.001  # metres: a resident at the report itself is not nearer than it
_MOST_POINTS = 3e6  # into which a layer's squares or polygons are split
_PAIRS_AT_ONCE = 2e6

Density = Callable[[Array], Array]


@dataclass(frozen=True)
class AmongResidents:
    """How many residents some rows hide among."""

    rows: int
    median_k: float  # residents who are nearer to the true position than the report is
    k_under_5: float  # a share of the rows
    median_odds: float  # the report leaves odds of one in so many on its resident
    worst_odds: float
    odds_under_100: float  # the share of the rows with odds shorter than 1 in 100


def hiding(
    layer: Population, degrees: Array, density: Density | None, cells: Crowd | None
) -> dict[str, AmongResidents]:
    """Spatial k and the odds on the resident, for "all" rows and for the "sparsest" 5%, on a random sample.

    `degrees` are the positions and the reports, each of shape (2, rows). The odds follow from the `density` of the
    noise at each distance, or from the measured displacements if it is None. A crowd's `cells` know their own.
    """
    (truth, reports), moved, every_move, radius = _sample(degrees)
    true_points, report_points = to_xyz(*truth), to_xyz(*reports)
    homes, weights = _residents(layer, truth, radius)
    k = _sums(homes, weights, true_points, np.maximum(moved - _TIE, 0))
    boxes = _merged(homes, weights, max(radius, _NEIGHBOURHOOD) / 16)
    neighbours = _sums(*boxes, true_points, np.full(len(k), _NEIGHBOURHOOD))
    if np.mean(neighbours > 0) < 0.1:
        raise DataError(f"{layer.name} has no residents where the rows are. Check the layer and --population-crs.")
    if cells:
        cell, (lat, lon) = cells.index(*reports), truth
        one_in = cells.flow[cell] / np.maximum(cells.chance(lat, lon, cell), 1e-12)
    else:
        density = density or _measured_density(every_move, radius)
        near = _sums(*_merged(homes, weights, radius / 16), report_points, np.full(len(k), 2.5 * radius), density)
        one_in = near / np.maximum(density(moved), 1e-30)
    one_in = np.clip(one_in, 1, max(layer.total, 1))  # the report's own resident exists, whatever the layer says
    sparsest = np.argsort(neighbours, kind="stable")[: int(np.ceil(_SPARSEST * len(k)))]
    return {"all": _summary(k, one_in), "sparsest": _summary(k[sparsest], one_in[sparsest])}


def spatial_k(layer: Population, degrees: Array) -> Array:
    """For the same sample: the residents who are nearer to each true position than its report is."""
    (truth, _), moved, _, radius = _sample(degrees)
    return _sums(*_residents(layer, truth, radius), to_xyz(*truth), np.maximum(moved - _TIE, 0))


def _sample(degrees: Array) -> tuple[Array, Array, Array, float]:
    """Random rows, how far those and all rows moved, and the radius that holds 95% of all."""
    moved = length(to_xyz(*degrees[1]) - to_xyz(*degrees[0]))
    rows = simulation_rng(0).permutation(len(moved))[:MOST_ROWS]
    return degrees[..., rows], moved[rows], moved, max(float(np.quantile(moved, 0.95)), 10)


def _summary(k: Array, one_in: Array) -> AmongResidents:
    figures = np.median(k), np.mean(k < 5), np.median(one_in), one_in.min(), np.mean(one_in < 100)
    return AmongResidents(len(k), *map(float, figures))


def _residents(layer: Population, truth: Array, radius: float) -> tuple[Array, Array]:
    """The layer around the rows as weighted points, spread finely enough to count within a short displacement."""
    margin = (6 * radius + _NEIGHBOURHOOD) / 110_000
    south, north = max(truth[0].min() - margin, -90), min(truth[0].max() + margin, 90)
    margin /= max(np.cos(np.radians(max(-south, north))), 1e-9)
    west, east = truth[1].min() - margin, truth[1].max() + margin
    bounds = (west, south, east, north) if west > -180 and east < 180 else (-180, south, 180, north)
    lat, lon, weights = layer._points(2 * radius, bounds)
    if layer.kind != "points":
        finer = min(20, np.sqrt(_MOST_POINTS / max(len(lat), 1)))
        lat, lon, weights = layer._points(
            max(min(2 * radius, layer.cell or np.inf) / max(finer, 1), radius / 12), bounds
        )
    return to_xyz(lat, lon), weights


def _merged(homes: Array, weights: Array, side: float) -> tuple[Array, Array]:
    """One point for each box of this side."""
    box, first = group_rows(*np.floor(homes / side).T)
    return group_means(box, homes, weights, len(first)), np.bincount(box, weights, len(first))


def _sums(homes: Array, weights: Array, centres: Array, reach: Array, density: Density | None = None) -> Array:
    """The weight within reach of each centre, times the density at its distance if one is given."""
    tree, sums = KDTree(homes, balanced_tree=False), np.zeros(len(centres))
    counts = tree.query_ball_point(centres, reach, return_length=True)
    if density is None and len(weights) and (weights == weights[0]).all():
        return np.asarray(counts * weights[0])
    for batch in np.split(np.arange(len(counts)), np.flatnonzero(np.diff(np.cumsum(counts) // _PAIRS_AT_ONCE)) + 1):
        near = np.concatenate(tree.query_ball_point(centres[batch], reach[batch], return_sorted=False)).astype(np.intp)
        centre = np.repeat(batch, counts[batch])
        factor = density(length(homes[near] - centres[centre])) if density else 1
        sums += np.bincount(centre, weights[near] * factor, len(centres))
    return sums


def _measured_density(moved: Array, radius: float) -> Density:
    """Reports per square metre at each distance, for noise whose law is not stated, such as a donut mask's."""
    counts, edges = np.histogram(moved, 200, (0, 2.5 * radius))
    width = np.clip(25 / len(moved) ** 0.3, 1, 10)  # in bins: fewer rows need more smoothing
    rings = gaussian_filter1d(counts.astype(float), width) / gaussian_filter1d(np.pi * np.diff(edges**2), width)
    return lambda distance: np.interp(distance, (edges[1:] + edges[:-1]) / 2, rings / len(moved), right=0)
