"""`Density`: the estimate of where the positions were, by region and cell by cell."""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import shapely
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.spatial import KDTree

from geodp.counts import intervals
from geodp.counts.crossing import Origins
from geodp.counts.deconvolution import Fit, Guide, Verdict, fit, judge, side_by_side
from geodp.counts.histogram import (
    NOT_INDEPENDENT,
    Array,
    Histogram,
    WeightedReports,
    belie,
    bin_keys,
    from_bins,
    square_index,
    to_bins,
    to_cube,
)
from geodp.counts.reading import Counted, hold_given, receipt_of
from geodp.counts.table import Counts
from geodp.counts.tiles import LARGEST_RADIUS, Tile, cell_shares, lay_out
from geodp.errors import DataError, GeodpWarning, UsageError, warn
from geodp.noise import geodesy, keys
from geodp.noise.policies import make_policy
from geodp.noise.privacy import Privacy, check_privacy
from geodp.regions import Regions
from geodp.regions.layers import Population
from geodp.release.receipt import Receipt
from geodp.units import format_distance, format_share, plural

if TYPE_CHECKING:
    from geodp.ground.crowd import Crowd

_JUDGING_TILES = 4  # on which a prior is tested
_ORIGIN_SQUARE = 1 / 8  # of the radius: reports in one such square are given the same origins
_TRIES = 128  # origins for each square
_SQUARES_AT_ONCE = 4096
_COARSE = 1 / 8  # of the radius: bins larger than this blur the counts
_NOTABLE_REPEATS = 2  # times the variance of independent noise
_UNEVEN = 0.1  # of a crowd cell's rows of doubtful origin: how many may lie on the other side of a border
_NEGLIGIBLE = 1e-4  # the share of a tile's estimate that its emptiest cells may hold and yet be left out


class _Share(NamedTuple):
    tile: int
    regions: Array
    by_area: Any  # None where no border crosses the tile, which then needs no fit
    matrix: Any  # the same, or by the prior's points


class Density:
    """Where the positions behind many reports probably were. `estimate_density` makes one.

    Parameters
    ----------
    histogram, prior, exact
        For geodp's own use.

    Attributes
    ----------
    total : float
        The number of reports, or their weight. The estimates sum to it.
    measure : str
        What is counted, for a legend: "positions", "people" or "total fare".
    receipt : Receipt or None
        That of the reports, where they came with one.
    """

    def __init__(self, histogram: Histogram, prior: Population | None = None, exact: Counted | None = None) -> None:
        bins, self._repeats = histogram.read()
        self._policy, self._bin_size = histogram.policy, histogram.bin_size
        self.total = float(bins.weight.sum())
        self.measure = "positions"
        self.receipt: Receipt | None = None
        self._reports = bins[:3] if exact is None else (*exact.ends[0], exact.weights)
        self._missing = 0 if exact is None else exact.missing
        self._prior = prior
        self._fits: dict[tuple[int, float], Fit] = {}
        self._lay_out(bins)

    def _lay_out(self, bins: WeightedReports) -> None:
        self._tiles, self._loose, self._skipped = lay_out(self._policy, bins)

    def __repr__(self) -> str:
        return f"<Density of {self.total:,.10g} reports with a radius of {format_distance(self._policy.radius)}>"

    def counts(self, regions: Any, reported: ArrayLike | None = None) -> Counts:
        """Estimate how many positions lay in each region, and outside them all, with 95% intervals.

        Parameters
        ----------
        regions
            Anything that `Regions.of` takes: a path, GeoJSON, shapely polygons or a GeoDataFrame.
        reported : array_like, optional
            The plain counts, where they are already known.
        """
        regions = Regions.of(regions)
        estimate, low, high = self._intervals(regions)
        return Counts(
            regions,
            regions.tally(*self._reports) if reported is None else np.asarray(reported),
            estimate,
            low=np.maximum(low, 0),
            high=np.minimum(high, self.total),
            too_small=intervals.too_small(regions, self._policy),
            notes=(*missing_notes(self._missing), *self._repeat_notes(), *self._notes()),
            measure=self.measure,
            receipt=self.receipt,
        )

    def estimates(self, regions: Any) -> Array:
        """The estimates of `counts` alone, one for each region and then the outside. Much faster, with no intervals.

        Parameters
        ----------
        regions
            Anything that `Regions.of` takes.
        """
        regions = Regions.of(regions)
        return self._estimate(regions, list(self._shares(regions)), self._verdict.trust)

    def cells(self) -> "Cells":
        """The estimator's own cells, as arrays `lat`, `lon`, `height`, `width`, `reported` and `estimate`."""
        size = max(self._bin_size, self._tiles[0].grid.cell if self._tiles else self._policy.radius / 8)
        fits = side_by_side(partial(self._fit, trust=self._verdict.trust), range(len(self._tiles)))
        return _gather_cells(self._tiles, [fitted.estimate for fitted in fits], self._loose, size)

    def _fit(self, index: int, trust: float = 0) -> Fit:
        """That of a tile, following the prior by `trust`."""
        if (index, trust) not in self._fits:
            tile = self._tiles[index]
            self._fits[index, trust] = self._guide(index).refit(tile, self._fit(index), trust) if trust else fit(tile)
        return self._fits[index, trust]

    def _guide(self, index: int) -> Guide:
        assert self._prior is not None
        return Guide.of(self._prior, self._tiles[index].grid)

    @cached_property
    def _verdict(self) -> Verdict:
        """On the prior, as the heaviest tiles judge it."""
        if self._prior is None or not self._tiles:
            return Verdict.against("the reports are too scattered to test it")
        heaviest = np.argsort([-tile.weight[tile.is_owned].sum() for tile in self._tiles])[:_JUDGING_TILES]
        guides = {at: self._guide(at) for at in heaviest}
        return judge([guide.merits(self._tiles[at], self._fit(at)) for at, guide in guides.items() if len(guide.cell)])

    def _shares(self, regions: Regions) -> Iterator[_Share]:
        """For each tile, the regions that reach it and their shares of its cells."""
        tree = shapely.STRtree(regions.shapes)
        for index, tile in enumerate(self._tiles):
            found, matrix = cell_shares(tile.grid, tree)
            coverage = matrix.sum(axis=1) / tile.grid.size
            is_whole = coverage > 1 - 1e-9
            if not (~is_whole & (coverage > 0)).any():
                yield _Share(index, found[is_whole], None, None)
            elif trust := self._verdict.trust:
                yield _Share(index, found, matrix, self._guide(index).shares(regions, found, matrix, trust))
            else:
                yield _Share(index, found, matrix, matrix)

    def _estimate(self, regions: Regions, shares: list[_Share], trust: float) -> Array:
        side_by_side(partial(self._fit, trust=trust), [share.tile for share in shares if share.matrix is not None])
        estimate = regions.tally(*self._loose[:3]).astype(float)
        for index, found, by_area, matrix in shares:
            tile = self._tiles[index]
            if matrix is None:
                estimate[found] += tile.weight[tile.is_owned].sum()
            else:
                estimate[found] += (matrix if trust else by_area) @ self._fit(index, trust).estimate.ravel()
        return np.asarray(np.minimum(estimate, self.total))

    def _intervals(self, regions: Regions) -> tuple[Array, Array, Array]:
        """The estimates, and the two ends of their 95% intervals."""
        shares = list(self._shares(regions))
        estimate = self._estimate(regions, shares, self._verdict.trust)
        errors = np.tile(intervals.Z95**2 * self._loose_variance(regions), (2, 1))

        def of_tile(share: _Share) -> Array:
            tile, rng = self._tiles[share.tile], keys.simulation_rng(share.tile)
            return intervals.tile_errors(tile, self._fit(share.tile), share.by_area, self._repeats, rng)

        crossed = [share for share in shares if share.matrix is not None]
        for share, found in zip(crossed, side_by_side(of_tile, crossed), strict=True):
            errors[:, share.regions] += found
        down, up = np.sqrt(errors)
        # The reports cannot check a prior's detail, so the intervals hold all that they would hold without it.
        unguided = self._estimate(regions, shares, 0) if self._verdict.trust else estimate
        return estimate, np.minimum(unguided - down, estimate - down / 2), np.maximum(unguided + up, estimate + up / 2)

    def _loose_variance(self, regions: Regions) -> Array:
        """The part of each region's variance that is from reports which count where they lie."""
        stretch = math.hypot(1, self._bin_size / self._policy.radius)
        return intervals.crossing_variance(regions, self._policy, self._loose, stretch)

    def _origins(self, regions: Regions) -> Origins:
        """The chance of each region as the origin of a report, for each small square of ground that has some."""
        size = max(self._bin_size, _ORIGIN_SQUARE * self._policy.radius)
        numbers, chances = [np.empty(0, np.int64)], [sparse.csr_array((0, len(regions) + 1))]
        for index, found, _, matrix in self._shares(regions):
            if matrix is None:
                continue
            tile, rng = self._tiles[index], keys.simulation_rng(index)
            row, column = tile.row[tile.is_owned], tile.column[tile.is_owned]
            squares, codes = np.unique(bin_keys(*to_cube(*tile.grid.degrees(row, column)), size), return_inverse=True)
            row, column = (np.bincount(codes, place) / np.bincount(codes) for place in (row, column))
            shares = sparse.csr_array(matrix.T @ sparse.eye_array(len(regions) + 1, format="csr")[found])
            odds = self._fit(index, self._verdict.trust).prior.astype(float) + 1e-9
            numbers.append(squares)
            for part in np.array_split(np.arange(len(row)), len(row) // _SQUARES_AT_ONCE + 1):
                chances.append(tile.grid.origins(row[part], column[part], odds, _TRIES, rng) @ shares)
        return Origins(regions, sparse.vstack(chances, "csr"), partial(square_index, np.concatenate(numbers), size))

    def _repeat_notes(self) -> Iterator[str]:
        if self._repeats >= _NOTABLE_REPEATS:
            yield (
                f"{self._policy.name.capitalize()} noise makes the intervals wide: a user's rows at one place err "
                f"together, so they tell as much as {format_share(1 / self._repeats)} as many independent reports "
                "would."
            )

    def _notes(self) -> Iterator[str]:
        if self._prior is not None:
            yield self._verdict.note
        if self._bin_size > _COARSE * self._policy.radius:
            yield (
                "The reports cover so much ground that they were pooled in bins of "
                f"{format_distance(self._bin_size)}. For sharper counts, count one part of the area at a time."
            )
        if self._policy.radius > LARGEST_RADIUS:
            yield f"Noise with a radius over {format_distance(LARGEST_RADIUS)} is not undone: these are plain counts."
        if self._skipped > 0.01 * self.total:
            yield (
                f"The area is too large to correct in full: the sparsest {format_share(self._skipped / self.total)} of "
                "the reports count where they were reported. For sharper counts, count one part of it at a time."
            )


class CrowdDensity(Density):
    """The same for reports that stand for crowd cells: each cell's point, or with --spread any point in it.

    Such a report says only which cell the noise fell into. The layer says who lives near enough to give it, so each
    cell's reports are shared among those homes, after the layer has been moved some way towards the reports.
    """

    def __init__(self, histogram: Histogram, cells: "Crowd") -> None:
        self._cells = cells
        super().__init__(histogram)

    def _lay_out(self, bins: WeightedReports) -> None:
        cell = self._cells.index(bins.lat, bins.lon)
        if (cell < 0).any():
            raise DataError("some reports belong to no crowd cell. Count the file as geodp wrote it.")
        self._counts, self._squares = (np.bincount(cell, values, len(self._cells)) for values in bins[2:])
        self._draws = self._counts.sum() / self._squares.sum()  # in a unit of weight
        self._lat, self._lon, self._homes = self._cells.origins(self._counts * self._draws)
        self._chances: dict[Regions, Any] = {}

    def estimates(self, regions: Any) -> Array:
        return self._intervals(Regions.of(regions))[0]

    def _intervals(self, regions: Regions) -> tuple[Array, Array, Array]:
        shares = self._origins(regions).chances
        estimate, doubt = self._counts @ shares, abs(shares - shares * shares)
        variance = self._squares @ doubt + (_UNEVEN * self._counts @ doubt) ** 2 + (self._surplus @ doubt) ** 2
        reach = intervals.Z95 * np.sqrt(variance)
        return estimate, estimate - reach, estimate + reach

    def cells(self) -> "Cells":
        estimate = self._counts @ self._homes
        homes, (lat, lon, reported) = np.flatnonzero(estimate), self._reports
        lat, lon = np.append(self._lat[homes], lat), np.append(self._lon[homes], lon)
        sizes = np.full(len(lat), self._cells.pixel)
        return Cells(lat, lon, sizes, sizes, np.append(0 * homes, reported), np.append(estimate[homes], 0 * reported))

    @cached_property
    def _surplus(self) -> Array:
        """For each cell, the weight that its neighbours and chance do not explain, and that may be at one address."""
        flow = self._cells.flow
        rate = self._homes @ ((self._counts @ self._homes) / np.maximum(flow @ self._homes, 1e-300))
        return np.asarray(np.maximum(abs(self._counts - rate * flow) - np.sqrt(rate * flow / self._draws), 0))

    def _origins(self, regions: Regions) -> Origins:
        if regions not in self._chances:
            offsets = np.array([[-1, -3], [-3, 1], [3, -1], [1, 3]]) / 8 * self._cells.pixel  # four points of a pixel
            points = (geodesy.step(self._lat, self._lon, *offset) for offset in offsets)
            inside = sum(regions._membership(lat, geodesy.wrap(lon)) for lat, lon in points) / len(offsets)
            self._chances[regions] = self._homes @ inside
        return Origins(regions, self._chances[regions], self._cells.index)

    def _loose_variance(self, regions: Regions) -> Array:
        return np.zeros(len(regions) + 1)

    def _notes(self) -> Iterator[str]:
        yield (
            "Each report stands for a crowd cell, and is shared among the homes that could have given it. The counts "
            "take the rows to be spread like the layer's residents over short distances."
        )


def missing_notes(rows: int) -> list[str]:
    return [f"Left out {plural(rows, 'row')} with no position or no weight."] if rows else []


class Cells(NamedTuple):
    """Occupied cells: centres in degrees, sizes in metres, and the weight of reports and of estimated positions."""

    lat: Array
    lon: Array
    height: Array
    width: Array
    reported: Array
    estimate: Array


def _gather_cells(
    tiles: Sequence[Tile], estimates: Sequence[Array], loose: WeightedReports, loose_size: float
) -> Cells:
    """Where grids overlap, the earlier one takes over the ground of the later, so that none is listed twice."""
    lat, lon, weight = from_bins(to_bins(loose_size, *loose[:3]))
    nearby, is_left = KDTree(np.column_stack(geodesy.to_ecef(lat, lon)), balanced_tree=False), np.ones(len(lat), bool)
    grids = [tile.grid for tile in tiles]
    reported = (tile.grid.tally(tile.row, tile.column, tile.weight * tile.is_owned) for tile in tiles)
    fields = [np.array(pair) for pair in zip(reported, estimates, strict=True)]
    centres = np.array([geodesy.to_ecef(*grid.degrees(*np.array(grid.shape) / 2)) for grid in grids]).reshape(-1, 3)
    reaches = np.array([np.hypot(*grid.shape) * grid.cell / 2 for grid in grids])

    parts = []
    for index, grid in enumerate(grids):
        near = np.array(nearby.query_ball_point(centres[index], reaches[index]), np.intp)
        near = near[is_left[near] & grid.holds(*grid.place(lat[near], lon[near]))]
        is_left[near] = False
        amounts = (fields[index] + grid.tally(*grid.place(lat[near], lon[near]), weight[near])).reshape(2, -1)
        places = grid.degrees(*np.indices(grid.shape).reshape(2, -1) + 0.5)
        for other in np.flatnonzero(np.linalg.norm(centres - centres[index], axis=1) < reaches + reaches[index])[::-1]:
            row, column = grids[other].place(*places)
            is_on = grids[other].holds(row, column)
            if other < index:
                amounts[:, is_on] = 0
            elif other > index:  # by density: to move whole cells onto a grid of another size would make a moiré
                theirs = fields[other][:, row[is_on].astype(np.intp), column[is_on].astype(np.intp)]
                amounts[:, is_on] += theirs * (grid.cell / grids[other].cell) ** 2
        rising = np.sort(amounts[1])
        least = rising[np.searchsorted(np.cumsum(rising), _NEGLIGIBLE * rising.sum())]
        parts.append(np.vstack([places, np.full((2, grid.size), grid.cell), amounts])[:, amounts.max(axis=0) > least])
    cells = np.hstack([*parts, np.vstack([lat, lon, np.full((2, len(lat)), loose_size), weight, weight])[:, is_left]])
    cells[4:] *= (weight.sum() + sum(map(np.sum, estimates))) / cells[4:].sum(axis=1, keepdims=True)
    return Cells(*cells)


def estimate_density(
    table: Any = None,
    receipt: Any = None,
    *,
    lat: Any = None,
    lon: Any = None,
    privacy: Privacy | str | None = None,
    policy: str | None = None,
    user: object = None,
    weights: Any = None,
    per_user: bool = False,
    decimals: int = 5,
    time: Any = None,
    step: float | str | None = None,
    prior: Any = None,
) -> Density:
    """Estimate where the positions behind many reports were, by undoing the noise on average.

    The grid and the smoothing are chosen from the reports, and the same reports give the same answer.

    Parameters
    ----------
    table, receipt : optional
        The reports, as for `count`. Then `lat`, `lon`, `user`, `weights` and `time` name columns, and may be left out.
    lat, lon : array_like
        The reports, in degrees on WGS 84. Those with NaN are left out.
    privacy, policy, user, decimals, time, step
        As they were given to `fuzz`, with the same defaults. A receipt tells them itself.
    weights : array_like, optional
        How much each report counts, from zero up.
    per_user : bool
        Weigh each user as one, shared among their reports, to count people and not fixes.
    prior : path, table or Population, optional
        A public layer of where such positions usually are, as for `count`.

    Returns
    -------
    Density

    Examples
    --------
    Synthetic positions, all at one place. Plain counting finds under two thirds of them within 500 m.

    >>> import geodp
    >>> privacy = geodp.Privacy.from_radius("1.1km")
    >>> reports = geodp.fuzz(lat=[48.85] * 5000, lon=[2.35] * 5000, privacy=privacy)
    >>> density = estimate_density(lat=reports.lat, lon=reports.lon, privacy=privacy)
    >>> counts = density.counts(geodp.Regions.circle(lat=48.85, lon=2.35, radius=500))
    >>> bool(counts.reported[0] < 3400), bool(counts.estimate[0] > 4800)
    (True, True)
    """
    known = receipt_of(table, receipt)
    if known and (privacy is not None or policy is not None):
        raise UsageError("the receipt tells the noise. Leave privacy and policy out.")
    if known and (known.crowd or known.privacy is None):
        raise UsageError("a release with crowds or without noise has no blur to undo. Count it with geodp.count.")
    asked = check_privacy(known.privacy if known else privacy)
    rows, usual = hold_given(table, known, asked, per_user, weights, lat=lat, lon=lon, user=user, time=time)
    noise, (y, x) = known._policy if known else make_policy(asked, policy or usual, decimals, step), rows.ends[0]
    if belie(noise, y, x):
        warn(NOT_INDEPENDENT, GeodpWarning)
    layer = None if prior is None else Population._of(prior, option="prior")
    density = Density(Histogram(noise, y, x, rows.users, rows.weights), layer, rows)
    density.measure = "people" if per_user else "positions" if weights is None else "total weight"
    density.receipt = known
    return density
