"""Undo the noise on one tile, in two stages.

First fit a density to the reports, under a penalty on roughness. Then share each report among the cells that it may
have come from, by Bayes' rule. Lengths are in radii, so one set of constants serves every radius and grid.
"""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeVar

import numpy as np
import shapely
from scipy import sparse

from geodp.counts.histogram import Array
from geodp.counts.tiles import Grid, Tile, windows
from geodp.noise import keys
from geodp.regions import Regions
from geodp.regions.layers import Population

T = TypeVar("T")

_THREADS = 2  # each holds the arrays of a tile
_STEPS_PER_CELL = 8  # along a radius: a finer grid takes longer to settle
_MOST_STEPS = 60
_FEW = 300  # draws of noise; fewer cannot choose a stiffness
_PLENTY = 20_000  # draws of noise; more are not worth capping weights for
_DOMINANCE = 25  # the factor by which heavy draws may cut the effective number of draws

USUAL_STIFFNESS = 2.0  # where the reports cannot tell
_STIFFNESSES = (0.5, 2.0, 8.0, 64.0)
_LOYALTY = 0.3  # log likelihood that it takes to leave the usual stiffness by a factor of e
_WINDOW = 2.0  # over which held-out reports choose the stiffness
_HELD_OUT = 0.7  # standard deviations of noise in the copy that is fitted, which leaves it 2/3 of the information

_EDGE = 2.4  # the slope of the log density past which a change is taken for an edge, and penalised ever less
_DRAIN = 3.2  # reports per square radius and unit of stiffness that ground must hold to stay occupied
_FREE_STEPS = 2  # at the end of a fit, without the penalty


class Penalty(NamedTuple):
    """In each cell: how strongly roughness is penalised, and what one draw of noise weighs."""

    stiffness: Array
    unit: Array


class Fit(NamedTuple):
    """What was fitted on a tile. The prior was fitted to `counts`: the bins' weights times `damping` and `scale`."""

    damping: Array
    scale: float
    counts: Array
    square: Array  # for each bin, the variance that it adds to `counts`
    penalty: Penalty
    steps: int
    prior: Array
    estimate: Array


def side_by_side(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """The function of each item, on a few threads. The transforms and NumPy let go of the interpreter."""
    with ThreadPoolExecutor(min(os.cpu_count() or 1, _THREADS)) as pool:
        return list(pool.map(function, items))


def fit(tile: Tile) -> Fit:
    """Estimate, for each cell, the weight of the positions behind the tile's own reports."""
    grid, damping = tile.grid, _damping(tile.weight, tile.square)
    scale = float((tile.weight @ damping) / (tile.square @ damping**2))  # makes a count's variance equal its mean
    square = tile.square * (scale * damping) ** 2
    counts, squares = tile.spread(tile.weight * scale * damping), tile.spread(square)
    unit = np.maximum((grid.blur(squares, 2) + 1e-6) / (grid.blur(counts, 2) + 1e-6), 1e-4).astype(np.float32)
    counts = counts.astype(np.float32)
    stiffness = np.array(USUAL_STIFFNESS, np.float32)
    steps = min(round(_STEPS_PER_CELL * grid.policy.radius / grid.cell), _MOST_STEPS)
    if counts.sum() >= _FEW:
        stiffness = choose_stiffness(grid, *split(tile, counts, square), unit, steps // 2)
    penalty = Penalty(stiffness, unit)
    prior = fit_prior(grid, counts, penalty, steps)
    estimate = posterior(grid, prior, tile.spread(tile.weight * tile.is_owned))
    return Fit(damping, scale, counts, square, penalty, steps, prior, estimate)


def split(tile: Tile, counts: Array, square: Array) -> tuple[Array, Array]:
    """Two copies of `counts` whose errors are uncorrelated: one to fit, and one to hold out.

    Noise with the counts' own variance is added to one and taken from the other, so no report is needed by itself.
    """
    signs = keys.simulation_rng(0).choice([-1, 1], len(square))
    noise = tile.spread(signs * np.sqrt(square)).astype(np.float32)
    return np.maximum(counts + _HELD_OUT * noise, 0), counts - noise / _HELD_OUT


def score(grid: Grid, prior: Array, held_out: Array, unit: Array) -> Array:
    """In each cell, the log likelihood of the held-out reports under `prior`."""
    expected = np.maximum(grid.blur(prior), 1e-3 * unit).astype(float)
    return np.asarray((held_out * np.log(expected) - expected) / unit)


def _damping(weight: Array, square: Array) -> Array:
    """The share of each bin's weight that may shape the prior, so that a few heavy draws do not pass for crowds.

    Weights say where people are, so the cap is the highest that leaves a fair effective number of draws.
    """
    typical = square / weight
    caps = np.geomspace(typical.max(), typical.min(), 2 + min(int(2 * np.log2(typical.max() / typical.min())), 60))
    dampings = (np.minimum(cap / typical, 1) for cap in caps)
    draws = np.array([(weight @ damping) ** 2 / (square @ damping**2) for damping in dampings])
    return np.asarray(np.minimum(caps[np.argmax(draws >= min(draws.max() / _DOMINANCE, _PLENTY))] / typical, 1))


def posterior(grid: Grid, prior: Array, reports: Array) -> Array:
    """Share each report among the cells that it may have come from. The result sums to the reports."""
    prior = np.maximum(prior.astype(float) / prior.max(), 1e-10)
    estimate = prior * np.maximum(grid.blur(reports / grid.blur(prior)), 0)
    return np.asarray(estimate * (reports.sum() / (estimate.sum() or 1)))


def choose_stiffness(grid: Grid, training: Array, held_out: Array, unit: Array, steps: int) -> Array:
    """For each cell, the stiffness that best predicts the held-out reports around it."""
    penalties = (Penalty(np.array(each, np.float32), unit) for each in _STIFFNESSES)
    scores = side_by_side(lambda each: score(grid, fit_prior(grid, training, each, steps), held_out, unit), penalties)
    window = _WINDOW * grid.policy.radius / grid.cell
    logs = np.log(np.array(_STIFFNESSES) / USUAL_STIFFNESS)[:, None, None]
    merit = grid.smooth(np.array(scores), window) * 2 * np.pi * window**2 - _LOYALTY * abs(logs)
    odds = np.exp(merit - merit.max(axis=0))
    chosen = grid.smooth((odds * logs).sum(axis=0) / odds.sum(axis=0), window / 3)
    return np.asarray(USUAL_STIFFNESS * np.exp(chosen), np.float32)


def fit_prior(grid: Grid, counts: Array, penalty: Penalty, steps: int, base: Array | None = None) -> Array:
    """Penalised maximum likelihood for a field of counts. With a `base` density, only departures from it are rough.

    Each step is an iterative Bayesian update of the log density, held back by the penalty and sped up by Nesterov's
    momentum. The last few steps are free of the penalty, so that no report is left unexplained.
    """
    stiffness, unit = penalty
    cell = grid.cell / grid.policy.radius
    drain = _DRAIN * min(cell, 1 / 8) ** 2 * np.minimum(stiffness, 3) * unit
    # Stiffer ground takes gentler slopes for edges, so that a flat town can still end at a sharp coast.
    edge = _EDGE * cell * np.minimum(USUAL_STIFFNESS / stiffness, 1) ** 0.25
    strength, flatness = stiffness * unit, edge**-2
    if base is None:
        level, base = np.log(np.maximum(grid.blur(counts), 1e-3 * unit)), np.ones_like(counts)
    else:
        level, drain = np.zeros_like(counts), 0 * drain
    ahead = level
    for step in range(steps):
        density = np.exp(ahead) * base
        gradient, curvature = _roughness(ahead, strength, flatness)
        change = (_update(grid, counts, density) - 1) * density - gradient - drain
        change /= density + curvature
        new = np.maximum(ahead + np.log(np.maximum(change + 1, 0.2)), -16)
        level, ahead = new, new + step / (step + 3) * (new - level)
    prior: Array = np.exp(level) * base
    for _ in range(_FREE_STEPS):
        prior *= np.maximum(_update(grid, counts, prior), 1e-3) ** np.minimum(4 / stiffness, 1)
    return prior


def _update(grid: Grid, counts: Array, density: Array) -> Array:
    """The factor by which one iterative Bayesian update multiplies `density`."""
    expected = grid.blur(density)
    floor = 3e-7 * expected.max(axis=(-2, -1), keepdims=True)  # below this is the transform's rounding error
    return grid.blur(counts / np.maximum(expected, floor, out=expected))


def _roughness(level: Array, strength: Array, flatness: Array) -> tuple[Array, Array]:
    """The penalty's gradient, and a safe curvature to divide it by.

    The penalty is the sum of 2·strength·(1 + flatness·slope²)^¼ / flatness. It grows as the square of a gentle slope
    but only as the root of a steep one.
    """
    up, right = np.zeros_like(level), np.zeros_like(level)
    np.subtract(level[..., 1:, :], level[..., :-1, :], out=up[..., :-1, :])
    np.subtract(level[..., 1:], level[..., :-1], out=right[..., :-1])
    steepness = np.sqrt((up * up + right * right) * flatness + 1)
    tension = strength / (steepness * np.sqrt(steepness))
    up *= tension
    right *= tension
    gradient, curvature = -up - right, 2 * tension + strength
    gradient[..., 1:, :] += up[..., :-1, :]
    gradient[..., 1:] += right[..., :-1]
    curvature[..., 1:, :] += tension[..., :-1, :]
    curvature[..., 1:] += tension[..., :-1]
    return gradient, 1.6 * curvature


_STIFFNESS = np.array(64, np.float32)  # against departures: the layer gives the detail, and the reports the rest
_GAPS = 0.3  # of a layer's points, added to each cell: a layer of few points does not rule out the cells between them
_ELSEWHERE = 0.03  # share of the positions that may lie where the layer has nobody
_EVIDENCE = 5.0  # log likelihood that it takes to prefer one account of the reports to another
_TRUSTS = np.linspace(0, 1, 21)  # shares of the guided density in a blend with the unguided one
_MOVE = 1 / 6  # of the radius: how far copies of the layer are moved, to see whether it is out of place
_OUT_OF_PLACE = 0.3  # of that move: a layer that is further off puts its streets on the wrong side of borders


class Verdict(NamedTuple):
    """How far a layer is followed, from 0 to 1, and the note that says so."""

    trust: float
    note: str

    @classmethod
    def against(cls, reason: str) -> "Verdict":
        return cls(0.0, f"The prior was not used: {reason}.")


class Guide(NamedTuple):
    """A layer's points on one tile. Weights are scaled so that a typical point weighs one."""

    lat: Array
    lon: Array
    weight: Array
    cell: Array
    totals: Array  # by cell

    @classmethod
    def of(cls, layer: Population, grid: Grid) -> "Guide":
        parts = [layer._points(grid.cell / 3, bounds) for bounds in shapely.bounds(windows(grid))]
        lat, lon, weight = map(np.concatenate, zip(*parts, strict=True))
        row, column = grid.place(lat, lon)
        held = grid.holds(row, column) & (weight > 0)
        lat, lon, weight, row, column = (values[held] for values in (lat, lon, weight, row, column))
        if held.any():
            weight = weight / np.median(weight)
        cell = row.astype(np.intp) * grid.shape[1] + column.astype(np.intp)
        return cls(lat, lon, weight, cell, grid.tally(row, column, weight))

    def merits(self, tile: Tile, fitted: Fit) -> Array:
        """Log likelihoods: of held-out reports at each of `_TRUSTS`, then of all with the layer and 4 moved copies."""
        grid, unit = tile.grid, fitted.penalty.unit
        training, held_out = split(tile, fitted.counts, fitted.square)
        unguided = fit_prior(grid, training, fitted.penalty, fitted.steps)
        guided = _guided(grid, training, fitted._replace(prior=unguided), self.totals)
        blends = [score(grid, trust * guided + (1 - trust) * unguided, held_out, unit).sum() for trust in _TRUSTS]
        step = max(round(_MOVE * grid.policy.radius / grid.cell), 1)
        layers = [self.totals, *(np.roll(self.totals, move, axis) for axis in (0, 1) for move in (step, -step))]
        moved = [score(grid, _guided(grid, fitted.counts, fitted, each), fitted.counts, unit).sum() for each in layers]
        return np.array([*blends, *moved])

    def refit(self, tile: Tile, fitted: Fit, trust: float) -> Fit:
        """The fit again, with the layer's detail."""
        if not len(self.cell):
            return fitted
        prior = trust * _guided(tile.grid, fitted.counts, fitted, self.totals) + (1 - trust) * fitted.prior
        estimate = posterior(tile.grid, prior, tile.spread(tile.weight * tile.is_owned))
        return fitted._replace(prior=prior, estimate=estimate)

    def shares(self, regions: Regions, found: Array, by_area: Any, trust: float) -> Any:
        """The shares of each cell in the regions `found`, by the layer's points on each side of a border."""
        points = sparse.csr_array(
            (self.weight, (self.cell, np.arange(len(self.cell)))), (self.totals.size, len(self.cell))
        )
        by_points = (points @ regions._membership(self.lat, self.lon)[:, found]).T
        even = _GAPS + (_ELSEWHERE + 1 / trust - 1) * self.totals.ravel()
        return sparse.csr_array((by_points + by_area * even) / (self.totals.ravel() + even))


def judge(merits: list[Array]) -> Verdict:
    """What to make of a layer with these `Guide.merits`, one for each tile that it reaches."""
    if not merits:
        return Verdict.against("it has nothing where the reports are")
    *blends, in_place, north, south, east, west = np.sum(merits, axis=0)
    if blends[-1] - blends[0] <= _EVIDENCE:
        return Verdict.against("it does not predict held-out reports clearly better than no prior does")
    # The top of the parabola through the five copies is where the layer would fit best.
    slope, bend = np.hypot(north - south, east - west) / 2, max(in_place - (north + south + east + west) / 4, 1e-9)
    if slope / (2 * bend) > _OUT_OF_PLACE and slope**2 / (4 * bend) > _EVIDENCE:
        return Verdict.against("a moved copy of it fits the reports better, so it may be in another datum")
    trust = float(_TRUSTS[np.array(blends) >= max(blends) - _EVIDENCE].max())
    partly = f", at {trust:.0%} of its weight" if trust < 1 else ""
    return Verdict(trust, f"Used the prior{partly}. The counts now show something of it, so it must be public.")


def _guided(grid: Grid, counts: Array, fitted: Fit, layer: Array) -> Array:
    """Fit again, starting from the unguided density times what the layer holds over what that density foretells."""
    foretold = fitted.prior * np.maximum(grid.blur(layer), 0) / np.maximum(grid.blur(fitted.prior), 1e-6)
    base = fitted.prior * (layer + _GAPS + _ELSEWHERE * foretold) / (foretold + _GAPS + _ELSEWHERE * foretold)
    return fit_prior(grid, counts, Penalty(_STIFFNESS, fitted.penalty.unit), fitted.steps // 2, base.astype(np.float32))
