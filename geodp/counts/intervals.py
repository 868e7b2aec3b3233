"""How far regional estimates may be off.

Most of the error is detail that the noise hides: a street beside a border, or an address with many rows. No estimate
shows that detail, so simulating from the estimate misses it. But streets look alike at every scale: their power falls
as one over the wavenumber. So the power is measured in the finest waves that the reports do show, and carried on into
those that they hide. Borders follow streets, and a geocoder puts events on the very line, so the reports are also
asked how much more lies along the borders than beside them. The haze that the fit leaves around dense places is
allowed for apart.

Lengths are in radii and wavenumbers in radians per radius, unless a name says otherwise.
"""

from functools import lru_cache
from typing import Any

import numpy as np
import shapely
from scipy import fft, sparse, special
from scipy.spatial import KDTree

from geodp.counts.deconvolution import Fit, posterior
from geodp.counts.histogram import Array, WeightedReports
from geodp.counts.tiles import Grid, Tile
from geodp.noise import geodesy, keys
from geodp.noise.policies import Policy
from geodp.regions import Regions

Z95 = 1.96  # standard deviations on either side of a 95% interval

# Roughness is the power of the density at wavenumber 1, over the density squared.
_ROUGHNESSES = np.geomspace(3e-3, 10, 12, dtype=np.float32)[:, None, None]  # from an even plain to single addresses
_USUAL_ROUGHNESS = 0.3
_BANDS = (3, 4.5, 6.7, 10, 15, 22)  # wavenumbers at which the reports' power is measured
_BAND_WIDTH = 0.22  # in the logarithm of the wavenumber, so that neighbouring bands barely overlap
_CLEAR = 10  # a band whose signal is this many times its noise is too coarse to speak for what is hidden
_WINDOW = 0.5  # over which roughness is measured
_FINEST_WAVE = 2.2  # radians per cell: what a grid can hold
_POWERS = np.geomspace(1e-3, 1e9, 70)  # of the detail at wavenumber 1, as multiples of the power of chance

# These three are empirical: benchmarks/accuracy.py says on which cities they were set, and which were held out.
_STREETS = 1.7  # times the variance that detail with no regard for the borders would give
_ON_BORDERS = 11.0  # times as much again, for each radius of ground whose positions are heaped on the borders
_HAZE = 4.2  # times the haze that an estimate shows: how much of it may belong to the dense places nearby

_SHARP = 0.15  # reports' detail finer than this tells of lines
_DOUBT = 3.0  # standard errors added to the heap that the reports show
_MOST_HEAPED = 0.5  # of all positions
_USUAL_HEAP = 0.15  # taken where the reports cannot tell

_MOST_CANDIDATES = 1_000_000  # origins tried for all heavy draws together
_MOST_VERTICES = 500_000
_MOST_SIMULATED = 2_000_000
_REPLICATES = 100
_REACH = 2.5  # one report in 10,000 lands further out


def tile_errors(tile: Tile, fitted: Fit, shares: Any, repeats: float, rng: np.random.Generator) -> Array:
    """The squares of how far the 95% intervals of `shares @ fitted.estimate` reach down, and up.

    Shared draws multiply the variance of the noise by `repeats`.
    """
    variance = _hidden_variance(tile, fitted, shares, repeats) + _heavy_variance(tile, fitted, shares, rng)
    # The thin estimate around dense places may be only their reports, and would then go back to them.
    haze = fitted.estimate * np.maximum(1 - fitted.prior / np.maximum(tile.grid.blur(fitted.prior), 1e-9), 0)
    moved = _HAZE * (shares @ (posterior(tile.grid, fitted.prior, haze) - haze).ravel())
    return np.asarray(Z95**2 * variance + np.maximum([-moved, moved], 0) ** 2)


def _hidden_variance(tile: Tile, fitted: Fit, shares: Any, repeats: float) -> Array:
    """The variance from the noise, and from the detail along each region's border that the noise hides."""
    grid = tile.grid
    per_radius = grid.policy.radius / grid.cell
    seen = posterior(grid, fitted.prior, fitted.counts)
    density = seen * per_radius**2
    chance = np.maximum(grid.blur(density), 1e-9) * fitted.penalty.unit  # the power that the reports have by chance
    power = _roughness(tile, fitted, density) * density**2 / chance
    chance *= (fitted.estimate / np.maximum(seen, 1e-12)) ** 2  # from the fit's units to the tile's own weight

    logs = np.interp(np.log(power + 1e-9), np.log(_POWERS), _log_border_variance(grid.policy, per_radius))
    lengths = _border_lengths(grid, shares)
    along_border = lengths @ _at_corners(chance * np.exp(logs)).ravel() / per_radius
    # A region too small to be resolved errs at most by all the detail in it: for a square, side³ times its power.
    side = np.sqrt(shares.sum(axis=1)) / per_radius
    within = (2 * shares @ chance.ravel() + shares @ (chance * power).ravel() * side) / per_radius**2
    variance = along_border * (within / np.maximum(along_border + within, 1e-300))
    heap = _heaped_width(grid, fitted, lengths) / np.sqrt(max(repeats, 1))  # few draws drown out the side of a street
    return np.asarray(variance * _STREETS * (1 + _ON_BORDERS * heap))


def _heaped_width(grid: Grid, fitted: Fit, lengths: Any) -> float:
    """The most that may lie on the borders beyond their due, as the width of a strip that holds as much.

    It is the slope of the reports' fine detail against that of the blurred borders, plus some standard errors.
    """
    per_radius, unit, counts = grid.policy.radius / grid.cell, fitted.penalty.unit, fitted.counts.astype(float)
    around = np.maximum(grid.smooth(counts, _WINDOW * per_radius), 0)
    # Each border is counted by the regions on both of its sides.
    lines = _at_corners(np.pad(lengths.sum(axis=0).reshape(grid.shape[0] - 1, -1), 1)) / 2 * per_radius
    both = np.array([grid.blur(lines * around), counts])
    expected, seen = both - grid.smooth(both, _SHARP * per_radius)
    weighted = expected / (unit * (around + 0.05 * unit))
    information = max((weighted * expected).sum(), 1e-300)
    slope = (weighted * seen).sum() / information
    # Streets make neighbouring cells err together, so the residuals are summed over a window before they are squared.
    window = _WINDOW * per_radius
    residuals = grid.smooth(weighted * (seen - slope * expected), window)
    error = np.linalg.norm(residuals) * np.sqrt(4 * np.pi) * window / information
    most = _MOST_HEAPED * counts.sum() / max((lines * counts).sum(), 1e-300)
    return float(np.clip(slope / (1 + (error / _USUAL_HEAP) ** 2) + min(_DOUBT * error, _USUAL_HEAP), 0, most))


def _at_corners(field: Array) -> Array:
    return np.asarray((field[1:, 1:] + field[1:, :-1] + field[:-1, 1:] + field[:-1, :-1]) / 4)


def _roughness(tile: Tile, fitted: Fit, density: Array) -> Array:
    """For each cell, the roughness that explains the reports' power around it, beyond what chance gives."""
    grid, unit = tile.grid, fitted.penalty.unit
    per_radius = grid.policy.radius / grid.cell
    down, across = (np.arange(side) * np.pi / side for side in grid.shape)
    wavenumber = np.maximum(np.hypot(down[:, None], across) * per_radius, 1e-9)
    spreading = np.outer(2 + np.cos(down), 2 + np.cos(across)) / 9  # what `Grid.spread` leaves of chance's power
    waves = fft.dctn(fitted.counts)
    sources = np.array([tile.spread(fitted.square), density**2])

    likelihood = np.zeros((len(_ROUGHNESSES), *grid.shape), np.float32)
    for band in (band for band in _BANDS if band <= _FINEST_WAVE * per_radius):
        passed = np.exp(-0.5 * (np.log(wavenumber / band) / _BAND_WIDTH) ** 2)
        extent = 3 / band * per_radius  # cells over which a report shows in this band
        squares, detail = np.maximum(grid.smooth(sources, extent), 0)
        noise = ((squares + unit / (40 * extent**2)) * (passed**2 * spreading).mean()).astype(np.float32)
        signal = (detail * ((passed * grid.transfer) ** 2 / wavenumber).mean() / per_radius**2).astype(np.float32)
        expected = noise + _ROUGHNESSES * signal
        relevance = np.float32((passed**2).mean() / 2) / (1 + (_USUAL_ROUGHNESS / _CLEAR * signal / noise) ** 2)
        likelihood -= relevance * (fft.idctn(waves * passed.astype(np.float32)) ** 2 / expected + np.log(expected))
    window = _WINDOW * per_radius
    likelihood = grid.smooth(likelihood, window) * np.float32(2 * np.pi * window**2)
    odds = np.exp(likelihood - likelihood.max(axis=0))

    # Where the reports say little, the rest of the tile speaks: four steps of expectation-maximisation.
    say, common = np.sqrt(density, dtype=np.float32), np.ones_like(_ROUGHNESSES)
    for _ in range(4):
        votes = (odds * (say / (odds * common).sum(axis=0))).sum(axis=(1, 2), keepdims=True) * common
        common = votes / votes.sum() + np.float32(0.002)
    return np.asarray(((odds * common * np.sqrt(_ROUGHNESSES)).sum(axis=0) / (odds * common).sum(axis=0)) ** 2)


@lru_cache(maxsize=16)
def _log_border_variance(policy: Policy, per_radius: float) -> Array:
    """For each of `_POWERS`, the variance of the best linear estimate along a unit of border, over chance's power."""
    distance, wavenumber = np.linspace(0, 3.5, 400), np.geomspace(0.05, 2000, 200)
    rings = policy.pdf(distance * policy.radius) * distance
    kept = (special.j0(np.outer(wavenumber, distance)) @ rings / rings.sum()) ** 2
    kept[wavenumber > _FINEST_WAVE * per_radius] = 0
    detail = _POWERS[:, None] / wavenumber
    missed = (1 - kept) / (detail * kept + 1)  # the share of each wave that Wiener's filter does not recover
    return np.asarray(np.log(np.trapezoid((detail + 1) * missed / wavenumber**2, wavenumber) / np.pi))


def _border_lengths(grid: Grid, shares: Any) -> Any:
    """The length in cells of each region's border around each inner corner of the grid: the slope of its shares."""
    down, across = (sparse.diags_array([-1.0, 1.0], offsets=[0, -1], shape=(side, side - 1)) for side in grid.shape)
    north = shares @ sparse.kron(down, abs(across) / 2, format="csr")
    east = shares @ sparse.kron(abs(down) / 2, across, format="csr")
    return (north * north + east * east).sqrt()


def _heavy_variance(tile: Tile, fitted: Fit, shares: Any, rng: np.random.Generator) -> Array:
    """The variance from the weight that was capped: each such draw lies whole on one side of a border or the other."""
    heavy = np.flatnonzero(tile.is_owned & (fitted.damping < 1))
    if not len(heavy):
        return np.zeros(shares.shape[0])
    count = int(np.clip(_MOST_CANDIDATES // len(heavy), 8, 512))
    # Where people stay is not quite where they pass, so the prior is trusted only half.
    odds = np.sqrt(fitted.prior.astype(float) + 1e-9)
    origins = tile.grid.origins(tile.row[heavy], tile.column[heavy], odds, count, rng).T
    chance = shares @ origins
    excess = tile.square[heavy] * (1 - fitted.damping[heavy] ** 2)
    return np.asarray(np.maximum((chance - chance * chance) @ excess, 0) * count / (count - 1))


def _outlines(shapes: Array, spacing: float) -> tuple[Array, Array, Array]:
    """Earth-centred vertices at most `spacing` metres apart, and each one's ring and shape."""
    polygons, shape = shapely.get_parts(shapes, return_index=True)
    rings, polygon = shapely.get_rings(polygons, return_index=True)
    vertices, ring = shapely.get_coordinates(
        shapely.segmentize(rings, spacing / geodesy.LONGEST_DEGREE), return_index=True
    )
    return np.column_stack(geodesy.to_ecef(vertices[:, 1], vertices[:, 0])), ring, shape[polygon[ring]]


def too_small(regions: Regions, policy: Policy) -> Array:
    """Whether each region, and then the outside, is narrower than the mean noise, so that most reports leave it.

    A region's width is twice its area over its perimeter, leaving out wiggles that the noise does not see.
    """
    smooth = shapely.simplify(regions.shapes, policy.radius / 10 / geodesy.LONGEST_DEGREE)
    points, ring, shape = _outlines(smooth, geodesy.LONGEST_DEGREE)
    lengths = np.linalg.norm(np.diff(points, axis=0), axis=1) * (np.diff(ring) == 0)
    return np.append(2 * regions.areas < policy.mean_error * np.bincount(shape[1:], lengths, len(regions)), False)


def crossing_variance(regions: Regions, policy: Policy, reports: WeightedReports, stretch: float) -> Array:
    """The mean squared error of plain counts, from moving `reports` once more by `stretch` times the noise."""
    variance = np.zeros(len(regions) + 1)
    if not len(reports.lat):
        return variance
    radius = policy.radius * stretch
    spacing = max(radius, shapely.length(regions.shapes).sum() * geodesy.LONGEST_DEGREE / _MOST_VERTICES)
    border = KDTree(_outlines(regions.shapes, spacing)[0], balanced_tree=False)
    points = np.column_stack(geodesy.to_ecef(reports.lat, reports.lon))
    gaps = border.query(points, distance_upper_bound=_REACH * radius + spacing / 2)[0]
    lat, lon, weight, square = reports.take(np.isfinite(gaps))
    weight = np.maximum(weight, np.sqrt(square))  # a bin may share its draws with the bins around it
    if not len(lat):
        return variance
    rng, before = keys.simulation_rng(0), regions.tally(lat, lon, weight)
    replicates = int(np.clip(_MOST_SIMULATED // len(lat), 8, _REPLICATES))
    for _ in range(replicates):
        north, east = policy.sample(len(lat), rng)
        new_lat, new_lon = geodesy.step(lat, lon, north * stretch, east * stretch)
        variance += (regions.tally(new_lat, geodesy.wrap(new_lon), weight) - before) ** 2 / replicates
    return variance
