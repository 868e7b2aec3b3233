"""Cover the places where reports are dense with tiles, each a small grid of its own.

Every report is owned by one tile or by none. A tile also sees the reports in a halo around it, but moves only its
own, so no weight is lost or doubled at a seam.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import shapely
from scipy import fft, sparse
from scipy.spatial import KDTree

from geodp.counts.histogram import Array, WeightedReports, bin_keys, to_cube
from geodp.noise import geodesy
from geodp.noise.policies import Policy
from geodp.regions.geometry import polygons_of

_KERNEL_RADII = 3.5  # one report in a million lands further out
_SAMPLES = 7  # of the noise's density, along each side of a cell

_ROUNDING = 1e-6


@lru_cache(maxsize=16)
def _kernel(policy: Policy, cell: float) -> Array:
    """The share of a cell's positions that `Grid.spread` puts into each cell around it, once they are reports."""
    reach = math.ceil(_KERNEL_RADII * policy.radius / cell)
    fine = np.arange(-reach * _SAMPLES, reach * _SAMPLES + 1) / _SAMPLES
    gap = abs(np.arange(-reach, reach + 1)[:, None] - fine)
    # A position anywhere in its cell and a report shared linearly between cells make a quadratic B-spline.
    spline = np.where(gap < 0.5, 0.75 - gap**2, 0.5 * np.maximum(1.5 - gap, 0) ** 2)
    kernel: Array = spline @ policy.pdf(cell * np.hypot(fine[:, None], fine)) @ spline.T
    return np.asarray(kernel / kernel.sum())


def to_plane(centre_lat: float, centre_lon: float, lat: Array, lon: Array) -> Array:
    """Metres north and east of a centre, as two columns: `geodesy.offset` to a thousandth, and ten times as fast."""
    phi, lam = math.radians(centre_lat), math.radians(centre_lon)
    x, y, z = (a - b for a, b in zip(geodesy.to_ecef(lat, lon), geodesy.to_ecef(centre_lat, centre_lon), strict=True))
    north = z * math.cos(phi) - math.sin(phi) * (x * math.cos(lam) + y * math.sin(lam))
    east = y * math.cos(lam) - x * math.sin(lam)
    arc = 2 * geodesy.EQUATORIAL * np.arcsin(np.minimum(np.sqrt(x * x + y * y + z * z) / (2 * geodesy.EQUATORIAL), 1))
    stretch = arc / np.maximum(np.sqrt(north * north + east * east), 1e-9)
    return np.column_stack([north * stretch, east * stretch])


@dataclass(frozen=True)
class Grid:
    """Cells of `cell` metres in the azimuthal equidistant plane of (`lat`, `lon`), from the corner (`south`, `west`).

    Places on it are given as a row and a column, where cell (i, j) spans i to i + 1 and j to j + 1.
    """

    policy: Policy
    lat: float
    lon: float
    south: float
    west: float
    cell: float
    shape: tuple[int, int]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def place(self, lat: Array, lon: Array) -> tuple[Array, Array]:
        north, east = to_plane(self.lat, self.lon, lat, lon).T
        return (north - self.south) / self.cell, (east - self.west) / self.cell

    def degrees(self, row: Array, column: Array) -> tuple[Array, Array]:
        lat, lon = geodesy.step(self.lat, self.lon, self.south + row * self.cell, self.west + column * self.cell)
        return lat, geodesy.wrap(lon)

    def holds(self, row: Array, column: Array) -> Array:
        return (row >= 0) & (row < self.shape[0]) & (column >= 0) & (column < self.shape[1])

    def tally(self, row: Array, column: Array, weight: Array) -> Array:
        """The weight in each cell."""
        index = np.ravel_multi_index((row.astype(np.intp), column.astype(np.intp)), self.shape, mode="clip")
        return np.bincount(index, weight, self.size).astype(float, copy=False).reshape(self.shape)

    def spread(self, row: Array, column: Array, weight: Array) -> Array:
        """Each weight shared among the four nearest cells so that its centre of mass stays where it is."""
        up, right = (row - 0.5) % 1, (column - 0.5) % 1
        row, column = np.rint(row - 0.5 - up), np.rint(column - 0.5 - right)
        total = np.zeros(self.shape)
        for rows, share in ((row, weight * (1 - up)), (row + 1, weight * up)):
            total += self.tally(rows, column, share * (1 - right)) + self.tally(rows, column + 1, share * right)
        return total

    @cached_property
    def transfer(self) -> Array:
        """What the noise leaves of each cosine wave."""
        kernel = _kernel(self.policy, self.cell)
        offsets = np.arange(len(kernel)) - len(kernel) // 2
        down, across = (np.cos(np.outer(np.arange(side) * math.pi / side, offsets)) for side in self.shape)
        return np.asarray(down @ kernel @ across.T)

    @cached_property
    def _single_transfer(self) -> Array:
        return self.transfer.astype(np.float32)

    def blur(self, field: Array, times: int = 1) -> Array:
        """The reports expected from `field`, or from each of a stack. Mirrored edges keep all the mass on the grid."""
        transfer = self._single_transfer if field.dtype == np.float32 else self.transfer
        return _filtered(field, transfer if times == 1 else transfer**times)

    def origins(self, row: Array, column: Array, odds: Array, count: int, rng: np.random.Generator) -> sparse.csr_array:
        """For each report, the chance of each cell as its origin, from `count` tries weighted by the field `odds`."""
        offsets = np.reshape(self.policy.sample(count // 2, rng), (2, 1, -1)) / self.cell
        places = np.array([row, column])[..., None] + np.concatenate([offsets, -offsets], axis=2)
        cells = np.ravel_multi_index(tuple(places.astype(np.intp)), self.shape, mode="clip")
        chances = odds.ravel()[cells]
        chances /= chances.sum(axis=1, keepdims=True)
        starts = cells.shape[1] * np.arange(len(row) + 1)
        return sparse.csr_array((chances.ravel(), cells.ravel(), starts), (len(row), self.size))

    def smooth(self, field: Array, width: float) -> Array:
        """`field`, or each of a stack, under a Gaussian whose standard deviation is `width` cells."""
        down, across = (np.exp(-0.5 * (np.arange(side) * math.pi / side * width) ** 2) for side in self.shape)
        return _filtered(field, np.outer(down, across))


def _filtered(field: Array, transfer: Array) -> Array:
    waves = fft.dctn(field, axes=(-2, -1))
    waves *= transfer
    return np.asarray(fft.idctn(waves, axes=(-2, -1), overwrite_x=True))


def cell_shares(grid: Grid, tree: shapely.STRtree) -> tuple[Array, sparse.csr_array]:
    """The regions of `tree` that reach `grid`, and a matrix of one row for each and one column for each cell.

    The last row is the outside, whose index is the number of regions.
    """
    regions, parts = _nearby(grid, tree)
    found, codes = np.unique(regions, return_inverse=True)
    shares = _rasterize(grid, parts, codes, len(found))
    covered = shares.sum(axis=0)
    if covered.max() > 1.01:  # regions overlap, so their sum says nothing of the outside
        union = polygons_of(np.array([shapely.union_all(shapely.make_valid(parts))]))[1]
        covered = _rasterize(grid, union, np.zeros(len(union), np.intp), 1).sum(axis=0)
    outside = sparse.csr_array(np.where(covered < 1 - _ROUNDING, 1 - covered, 0)[None])
    return np.append(found, len(tree.geometries)), sparse.vstack([shares, outside], format="csr")


def windows(grid: Grid) -> Array:
    """One or two boxes in degrees that together hold the grid."""
    corners = np.array([[grid.south, grid.west]]) + np.array([[0, 0], grid.shape]) * grid.cell
    reach = math.hypot(*abs(corners).max(axis=0)) / geodesy.LEAST_CURVATURE_RADIUS * 1.01
    south, north = grid.lat - math.degrees(reach), grid.lat + math.degrees(reach)
    if north >= 90 or south <= -90:
        return np.array([shapely.box(-180, max(south, -90), 180, min(north, 90))])
    half = math.degrees(math.asin(math.sin(reach) / math.cos(math.radians(grid.lat))))
    spans = [(max(grid.lon + turn - half, -180), min(grid.lon + turn + half, 180)) for turn in (-360, 0, 360)]
    return np.array([shapely.box(west, south, east, north) for west, east in spans if west < east])


def _nearby(grid: Grid, tree: shapely.STRtree) -> tuple[Array, Array]:
    """The regions' polygons, cut down to the surroundings of the grid, after the index of each one's region."""
    boxes = windows(grid)
    window, region = tree.query(boxes)
    shapes = tree.geometries[region]
    sticks_out = ~shapely.contains(boxes[window], shapely.envelope(shapes))
    shapes[sticks_out] = shapely.intersection(shapes[sticks_out], boxes[window[sticks_out]])
    index, parts = polygons_of(shapes)
    return region[index], parts


def _rasterize(grid: Grid, polygons: Array, codes: Array, count: int) -> sparse.csr_array:
    """Exact areas: each piece of an edge adds its height, with its sign, to all that lies to its right."""
    if not len(polygons):
        return sparse.csr_array((count, grid.size))
    # An edge is straight in degrees, so it needs enough vertices to bend with the plane.
    longest = min(2 * grid.cell / geodesy.LONGEST_DEGREE / max(math.cos(math.radians(grid.lat)), 1e-3), 1.0)
    longest = max(longest, float(np.ptp(shapely.total_bounds(polygons)[::2])) / 2000)
    oriented = shapely.orient_polygons(shapely.segmentize(polygons, longest), exterior_cw=True)
    rings, polygon = shapely.get_rings(oriented, return_index=True)
    vertices, ring = shapely.get_coordinates(rings, return_index=True)
    points = np.column_stack(grid.place(vertices[:, 1], vertices[:, 0]))
    edges = np.flatnonzero(ring[1:] == ring[:-1])
    edge, start, end = _cut_at_cells(points[edges], points[edges + 1], grid.shape)
    owner = polygon[ring[edges[edge]]]

    rise, middle = end[:, 0] - start[:, 0], (start + end) / 2
    cell = np.minimum(middle.astype(np.intp), np.array(grid.shape) - 1)
    right = middle[:, 1] - cell[:, 1]
    # Each polygon gets its own bounding box, one column wider, in one flat array. Its every row sums to zero.
    firsts = np.flatnonzero(np.diff(owner, prepend=-1))
    low = np.minimum.reduceat(cell, firsts)
    height, width = (np.maximum.reduceat(cell, firsts) - low + [1, 2]).T
    offset = np.cumsum(height * width) - height * width
    place = offset[owner] + (cell[:, 0] - low[owner, 0]) * width[owner] + cell[:, 1] - low[owner, 1]
    area = np.cumsum(np.bincount(np.append(place, place + 1), np.append(rise * (1 - right), rise * right)))

    place = np.flatnonzero(area > _ROUNDING)
    owner = np.searchsorted(offset, place, side="right") - 1
    row, column = np.divmod(place - offset[owner], width[owner])
    index = (row + low[owner, 0]) * grid.shape[1] + column + low[owner, 1]
    return sparse.csr_array((area[place], (codes[owner], index)), shape=(count, grid.size))


def _cut_at_cells(start: Array, end: Array, shape: tuple[int, int]) -> tuple[Array, Array, Array]:
    """Cut edges where they cross the grid's lines, and press what lies beyond the grid against its sides."""
    edges, times = [np.arange(len(start))] * 2, [np.zeros(len(start)), np.ones(len(start))]
    for a, b, side in zip(start.T, end.T, shape, strict=True):
        first = np.maximum(np.floor(np.minimum(a, b)) + 1, 0)
        crossings = np.maximum(np.minimum(np.ceil(np.maximum(a, b)), side + 1) - first, 0).astype(np.intp)
        edge = np.repeat(edges[0], crossings)
        line = first[edge] + np.arange(len(edge)) - (np.cumsum(crossings) - crossings)[edge]
        edges.append(edge)
        times.append((line - a[edge]) / (b - a)[edge])
    edge, time = np.concatenate(edges), np.concatenate(times)
    order = np.lexsort((time, edge))
    edge, time = edge[order], time[order, None]
    points = np.clip(start[edge] * (1 - time) + end[edge] * time, 0, shape)
    pieces = np.flatnonzero(edge[1:] == edge[:-1])
    return edge[pieces], points[pieces], points[pieces + 1]


MOST_CELLS = 2_000_000  # in all tiles together, which bounds time and memory
LARGEST_RADIUS = 800_000.0  # metres; the noise of a larger one does not fit in a plane
_LEAST_BINS = 30  # in a tile; fewer say too little about each other to move them
_TILE_COST = 2_000  # what handling a tile costs, in cells
_CELLS_PER_RADIUS = (12, 8, 6, 4)
_DENSE = 4  # occupied bins in a block
_CROWDED = 400  # draws of noise in a block; such blocks get tiles of their own, with finer cells
_LONGEST_METRES = 2_500_000.0  # of a tile's side; past it the plane distorts the noise

# In radii:
_BLOCK = 2.0
_MARGIN = 2.0  # owned around the centres of the dense blocks
_HALO = 1.5
_LONGEST_SIDE = 56.0


@dataclass(frozen=True, eq=False)
class Tile:
    """A grid, and the bins of reports on it."""

    grid: Grid
    row: Array
    column: Array
    weight: Array
    square: Array
    is_owned: Array

    def spread(self, values: Array) -> Array:
        """One value for each bin, as a field on the grid."""
        return self.grid.spread(self.row, self.column, values)


class _Box(NamedTuple):
    """A rectangle around some dense blocks, in metres from a centre."""

    lat: float
    lon: float
    low: Array
    high: Array
    blocks: Array


class _Blocks:
    """The bins, grouped into squares a few radii wide."""

    def __init__(self, reports: WeightedReports, size: float) -> None:
        parts = np.array_split(np.arange(len(reports.lat)), len(reports.lat) // 200_000 + 1)
        keys = np.concatenate([bin_keys(*to_cube(reports.lat[part], reports.lon[part]), size) for part in parts])
        self._order = np.argsort(keys, kind="stable")
        self._starts = np.flatnonzero(np.diff(keys[self._order], prepend=-1))
        self.sizes = np.diff(self._starts, append=len(keys))
        self.draws = np.add.reduceat((reports.weight**2 / reports.square)[self._order], self._starts)
        self.weights = np.add.reduceat(reports.weight[self._order], self._starts)
        middle = self._order[self._starts + self.sizes // 2]
        self.lat, self.lon = reports.lat[middle], reports.lon[middle]

    def points(self, blocks: Array) -> Array:
        return np.column_stack(geodesy.to_ecef(self.lat[blocks], self.lon[blocks]))

    def bins(self, blocks: Array) -> Array:
        sizes = self.sizes[blocks]
        places = np.repeat(self._starts[blocks] - (np.cumsum(sizes) - sizes), sizes) + np.arange(sizes.sum())
        return np.asarray(self._order[places])


def lay_out(policy: Policy, reports: WeightedReports) -> tuple[list[Tile], WeightedReports, float]:
    """Tile the dense areas, the densest first and at the finest grid that `MOST_CELLS` allows.

    Also give the reports that no tile owns, and the weight of those among them for which the cells ran out.
    """
    if policy.radius > LARGEST_RADIUS:
        return [], reports, 0.0
    blocks = _Blocks(reports, _BLOCK * policy.radius)
    dense = np.flatnonzero(blocks.sizes >= _DENSE)
    dense = dense[np.argsort(-blocks.weights[dense], kind="stable")]
    most = int(MOST_CELLS / (_BLOCK * _CELLS_PER_RADIUS[-1]) ** 2 / 2)
    typical = np.average(blocks.draws, weights=blocks.draws)
    is_crowded = blocks.draws[dense[:most]] >= max(_CROWDED, typical / 10)
    wanted = [box for tier in (is_crowded, ~is_crowded) for box in _boxes(blocks, dense[:most][tier], policy.radius)]
    boxes, dropped = _afford(wanted, blocks, policy.radius)

    is_free = np.ones(len(reports.lat), bool)
    tiles = []
    if boxes:
        tree = KDTree(blocks.points(np.arange(len(blocks.lat))), leafsize=64, balanced_tree=False)
    for box, per_radius in boxes:
        reach = math.hypot(*np.maximum(-box.low, box.high) + (_MARGIN + 2 * _HALO) * policy.radius)
        near = tree.query_ball_point(geodesy.to_ecef(box.lat, box.lon), reach + 2 * _BLOCK * policy.radius)
        if tile := _claim(policy, policy.radius / per_radius, box, reports, blocks.bins(np.sort(near)), is_free):
            tiles.append(tile)
    unserved = blocks.bins(np.concatenate([dense[most:], *dropped]))
    return tiles, reports.take(is_free), float(reports.weight[unserved[is_free[unserved]]].sum())


def _boxes(blocks: _Blocks, dense: Array, radius: float) -> Iterator[_Box]:
    """Cut the dense blocks in two, again and again, while a part is too long or a cut saves area."""
    longest, padding = min(_LONGEST_SIDE * radius, _LONGEST_METRES), 2 * (_MARGIN + _HALO) * radius
    parts = [dense] if len(dense) else []
    while parts:
        part = parts.pop()
        if blocks.sizes[part].sum() < _LEAST_BINS / 2:
            continue
        points = blocks.points(part)
        if np.ptp(points, axis=0).max() > 2 * longest:
            along = points[:, np.ptp(points, axis=0).argmax()]
            parts += [part[side] for side in _at_widest_gap(along)]
            continue
        lat, lon = map(float, geodesy.from_ecef(*(points.min(axis=0) + points.max(axis=0)) / 2))
        plane = to_plane(lat, lon, blocks.lat[part], blocks.lon[part])
        sides = np.ptp(plane, axis=0)
        if halves := _at_widest_gap(plane[:, sides.argmax()]) if sides.max() > longest else _to_save(plane, padding):
            parts += [part[side] for side in halves]
        else:
            yield _Box(lat, lon, plane.min(axis=0), plane.max(axis=0), part)


def _at_widest_gap(along: Array) -> list[Array]:
    """The indices on either side of a cut, made in the middle half, and near the middle unless it finds a gap."""
    order = np.argsort(along, kind="stable")
    scaled = (along[order] - along.min()) / np.ptp(along)
    gaps = np.diff(np.clip(scaled, 0.25, 0.75))
    merit = np.where(gaps > 0, gaps - abs(scaled[1:] + scaled[:-1] - 1) / 16, -np.inf)
    return np.split(order, [merit.argmax() + 1])


def _to_save(plane: Array, padding: float) -> list[Array]:
    """The indices on either side of the cut that saves the most area, if it saves a tenth."""

    def areas(points: Array) -> Array:
        return np.asarray((np.maximum.accumulate(points) - np.minimum.accumulate(points) + padding).prod(axis=1))

    least, halves = 0.9 * areas(plane)[-1], []
    for order in np.argsort(plane, axis=0, kind="stable").T:
        both = areas(plane[order])[:-1] + areas(plane[order[::-1]])[-2::-1]
        if len(both) and both.min() < least:
            least, halves = both.min(), np.split(order, [both.argmin() + 1])
    return halves


def _afford(boxes: list[_Box], blocks: _Blocks, radius: float) -> tuple[list[tuple[_Box, int]], list[Array]]:
    """The boxes that fit the budget, finest first, each with its cells to a radius; and the blocks of the others."""
    areas = np.array([((box.high - box.low) / radius + 2 * (_MARGIN + _HALO)).prod() for box in boxes])
    crowding = np.array([np.average(blocks.draws[box.blocks], weights=blocks.draws[box.blocks]) for box in boxes])
    for finest in _CELLS_PER_RADIUS:
        # The finest detail that the reports can show grows slowly with how many lie around a typical one.
        per_radius = np.clip(np.rint(crowding**0.25), _CELLS_PER_RADIUS[-1], finest)
        costs = areas * per_radius**2 + _TILE_COST
        if costs.sum() <= MOST_CELLS:
            break
    order = np.argsort(-np.array([blocks.weights[box.blocks].sum() for box in boxes]) / costs, kind="stable")
    fits = np.cumsum(costs[order]) <= MOST_CELLS
    chosen = sorted(order[fits], key=lambda index: -crowding[index])
    return [(boxes[index], int(per_radius[index])) for index in chosen], [boxes[index].blocks for index in order[~fits]]


def _claim(
    policy: Policy, cell: float, box: _Box, reports: WeightedReports, near: Array, is_free: Array
) -> Tile | None:
    """Make a tile that owns the free bins in and around `box`, and mark them as taken."""
    plane = to_plane(box.lat, box.lon, reports.lat[near], reports.lon[near])
    margin = _MARGIN * policy.radius
    is_owned = is_free[near] & ((plane >= box.low - margin) & (plane <= box.high + margin)).all(axis=1)
    if is_owned.sum() < _LEAST_BINS:
        return None
    is_free[near[is_owned]] = False
    low, high = plane[is_owned].min(axis=0), plane[is_owned].max(axis=0)
    rows, columns = (
        fft.next_fast_len(math.ceil(side), True) for side in (high - low + 2 * _HALO * policy.radius) / cell
    )
    corner = (low + high - np.array([rows, columns]) * cell) / 2
    grid = Grid(policy, box.lat, box.lon, float(corner[0]), float(corner[1]), cell, (rows, columns))
    row, column = ((plane - corner) / cell).astype(np.float32).T
    seen = grid.holds(row, column)
    near = near[seen]
    return Tile(grid, row[seen], column[seen], reports.weight[near], reports.square[near], is_owned[seen])
