import numpy as np
import pytest
import shapely
from hypothesis import given, strategies as st

import geodp
from geodp.counts.tiles import Grid, cell_shares, to_plane
from geodp.noise import geodesy
from geodp.noise.policies import make_policy

POLICY = make_policy(geodp.Privacy.from_radius(500))
GRID = Grid(POLICY, 60.0, 20.0, -400.0, -500.0, 100.0, (8, 10))
CELLS = shapely.box(*(np.indices(GRID.shape).reshape(2, -1)[::-1] + np.array([0, 1])[:, None, None]).reshape(4, -1))


def shares_of(*shapes):
    """Dense shares of shapes that are given in cells, x being the column."""
    degrees = shapely.transform(
        shapely.segmentize(shapes, 0.5), lambda xy: np.column_stack(GRID.degrees(*xy.T[::-1])[::-1])
    )
    found, matrix = cell_shares(GRID, shapely.STRtree(shapely.make_valid(degrees)))
    dense = np.zeros((len(shapes) + 1, GRID.size))
    dense[found] = matrix.toarray()
    return dense


@given(st.lists(st.tuples(st.integers(-60, 160), st.integers(-60, 140)), min_size=3, max_size=7, unique=True))
def test_shares_are_the_exact_areas_of_any_polygon(corners):
    shape = shapely.make_valid(shapely.Polygon(np.array(corners) / 10)).buffer(0.01, quad_segs=1)
    areas = shapely.area(shapely.intersection(CELLS, shape))
    assert shares_of(shape) == pytest.approx(np.array([areas, 1 - areas]), abs=2e-3)


def test_holes_parts_and_overlaps():
    ring = shapely.box(0.5, 0.5, 6.5, 6.5) - shapely.box(2.25, 2, 4, 4)
    islands = shapely.box(5, 0.5, 8.5, 3) | shapely.box(9.1, 7.1, 9.2, 7.2)
    expected = [shapely.area(CELLS & shape) for shape in (ring, islands)] + [1 - shapely.area(CELLS & (ring | islands))]
    assert shares_of(ring, islands) == pytest.approx(np.array(expected), abs=2e-3)


@pytest.mark.parametrize("centre", [(90.0, 0.0), (-89.999, 30.0), (10.0, -180.0)])
def test_the_eastern_hemisphere_at_the_poles_and_the_antimeridian(centre):
    grid = Grid(POLICY, *centre, -430.0, -520.0, 100.0, (8, 10))
    _, matrix = cell_shares(grid, shapely.STRtree([shapely.box(0, -90, 180, 90)]))
    _, lon = grid.degrees(*(np.indices((320, 400)) + 0.5) / 40)
    assert matrix.toarray()[0] == pytest.approx((lon > 0).reshape(8, 40, 10, 40).mean(axis=(1, 3)).ravel(), abs=0.02)


@pytest.mark.parametrize("centre", [(0.0, 179.0), (60.0, 20.0), (90.0, 0.0)])
def test_the_plane_is_true_to_a_thousandth(centre):
    offsets = np.random.default_rng(0).normal(size=(200, 2)) * np.geomspace(10, 1e6, 200)[:, None]
    errors = to_plane(*centre, *geodesy.step(*centre, *offsets.T)) - offsets
    assert (np.hypot(*errors.T) < 1e-3 * np.hypot(*offsets.T)).all()


@pytest.mark.parametrize(
    "policy", [POLICY, make_policy(POLICY.privacy, "sticky"), make_policy(geodp.Privacy.from_radius(500, limit=300))]
)
def test_the_blur_is_the_noise(policy):
    """Seeded. The blur of a radius that is a tenth larger is rejected."""
    rng, size, source = np.random.default_rng(0), 300_000, np.zeros((41, 41))
    source[20, 20] = 1
    grid, wrong = (Grid(policy, 0.0, 0.0, 0.0, 0.0, cell, source.shape) for cell in (60.0, 60 / 1.1))
    places = 20 + rng.random((2, size)) + np.array(policy.sample(size, rng)) / grid.cell
    seen = grid.spread(*places, np.full(size, 1 / size))
    assert abs(seen - grid.blur(source)).sum() < 0.025 < abs(seen - wrong.blur(source)).sum() / 3
