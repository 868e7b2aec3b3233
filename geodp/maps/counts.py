"""Shapes shaded by their counts: regions and the flows between them, a crowd's cells, and squares."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, Unpack

import numpy as np
import shapely

from geodp.counts import Flows
from geodp.counts.table import Table
from geodp.errors import UsageError
from geodp.maps.base_map import Floats
from geodp.maps.drawing import Shapes, frame, frame_shapes, outlines, scale
from geodp.maps.page import Page, PageOptions, Sheet, takes_page_options
from geodp.noise.geodesy import LONGEST_DEGREE
from geodp.regions.grids import SquareGrid
from geodp.units import format_distance, plural

NOTHING_NEAR = "No report is in or near any region. Check that the two are of the same place, and in the same CRS."

_TERMS = {
    "Reported": "Reported is a plain count of the fuzzed reports, some of which the noise carried over a border.",
    "Estimated": "Estimated allows for the noise, and is the figure to use. Its interval should hold the true one 19 "
    "times in 20.",
}
_CAVEATS = {"positions": "Every row counts, so these need not be people.", "trips": "A trip counts where it starts."}
_MOST_ARROWS = 40
_MOST_FLOWS, _MOST_FIGURES = 5_000, 120_000  # on a page: pairs of regions, and those times the groups
_NEGLIGIBLE = 1e-6  # of the total: an interval that ends this low comes from the tail of the noise alone
_MOST_CELLS = 10_000
_MEANING = "A report tells only its cell. Each is drawn out to its radius, within which 95% of those who give it live."
_SKETCHED = "The borders are a sketch, halfway between the reports. With --population, the map has the real ones."


@takes_page_options
def counts_map(counts: Table, *, show_true: bool = False, **page: Unpack[PageOptions]) -> Any:
    """Shade each region by its estimate, or draw flows as arrows, beside a list with the 95% intervals.

    Parameters
    ----------
    counts : Counts, GroupCounts or Flows
        From `geodp.count`, `Density.counts` or `geodp.aggregate`. Those made with `by` get a slider and a chart.
    show_true : bool
        Also put the true counts, from `Counts.with_truth`, into the page. It then carries no privacy.
    tiles, attribution, title, onto
        As for `report_map`.

    Examples
    --------
    >>> import geodp
    >>> park = geodp.Regions.circle(lat=40.78, lon=-73.97, radius="2km")
    >>> counts = geodp.Counts(park, reported=[70, 30], estimate=[88, 12], low=[80, 4], high=[96, 20])
    >>> counts_map(counts, tiles=None).title
    '100 positions, 1 region'
    """
    if not isinstance(counts, Table):
        raise UsageError("counts_map draws a geodp.Counts or a geodp.Flows, such as geodp.count returns.")
    if show_true and counts.true is None:
        raise UsageError("these counts hold no true counts to show. Add them with counts.with_truth(...).")
    return draw_counts(Sheet(counts.receipt, **page), counts, show_true)


def draw_counts(sheet: Sheet, counts: Any, show_true: bool = False) -> Any:
    """Add the view of `counts_map`. The arrays of a table with groups have those as their last axis."""
    given = {"Reported": counts.reported, "Estimated": counts.estimate, "True": counts.true if show_true else None}
    series = {name: values.astype(float) for name, values in given.items() if values is not None}
    is_mean, is_flows = getattr(counts, "is_mean", False), isinstance(counts, Flows)
    amount = counts.measure.capitalize() if is_mean else f"{np.nansum(counts.estimate):,.0f} {counts.measure}"
    data, listed = _flows(sheet, counts, series) if is_flows else (_shades(sheet, counts, series, is_mean), ...)
    data |= {
        "title": f"{amount}, {plural(len(counts.regions), 'region')}",
        "measure": counts.measure,
        "series": {name: _listed(values[listed], counts.decimals) for name, values in series.items()},
        "low": _listed(counts.low[listed], counts.decimals),
        "high": _listed(counts.high[listed], counts.decimals),
        "warnings": ["This page holds true counts."] * bool(show_true) + [NOTHING_NEAR] * is_nothing_near(counts),
        "terms": [words for name, words in _TERMS.items() if name in series],
        "notes": [*data.get("notes", ()), *counts.notes],
    }
    if hasattr(counts, "groups"):
        busiest = int(counts.estimate.reshape(-1, len(counts.groups)).sum(axis=0).argmax())
        data["label"] = f"{data['label']} by {counts.by}"
        data["groups"] = {"by": counts.by, "names": list(map(str, counts.groups)), "start": busiest}
    return sheet.add("flows" if is_flows else "counts", data)


def is_nothing_near(counts: Table) -> bool:
    """Whether all the reports lie so far outside the regions that none of them counts for any."""
    if counts.reported is None:
        return False
    outside = (-1, -1) if isinstance(counts, Flows) else -1
    high, reported = counts.high.copy(), counts.reported.copy()
    high[outside] = reported[outside] = 0
    return bool(counts.reported.any() and not reported.any() and high.max() <= _NEGLIGIBLE * counts.high.max())


def _shades(sheet: Sheet, counts: Table, series: dict[str, Floats], is_mean: bool) -> dict[str, Any]:
    regions, size = counts.regions, len(counts.regions)
    shaded, km2 = np.array([values[:-1].T for values in series.values()]), regions.areas / 1e6
    figures = shaded.round(counts.decimals)
    if is_mean:  # means need not be positive, and are not spread over an area
        scales = {"Mean": scale(figures, is_even=True)}
    else:
        scales = {"In all": scale(figures, counts.decimals), "Per km²": scale(shaded / km2, 12)}
    small = np.zeros(0) if counts.too_small is None else counts.too_small[:-1].reshape(size, -1).any(axis=1)
    return {
        "label": "Means" if is_mean else "Counts",
        "noun": "Region",
        "bounds": frame_shapes(sheet.page, regions.shapes),
        "caveat": _CAVEATS.get(counts.measure),
        "regions": outlines(sheet.page, regions.names, regions.shapes, counts.estimate[:-1].reshape(size, -1).sum(1)),
        "km2": [float(f"{area:.4g}") for area in km2],
        "tooSmall": np.flatnonzero(small).tolist(),
        "scales": scales,
    }


def _flows(sheet: Sheet, flows: Table, series: dict[str, Floats]) -> tuple[dict[str, Any], Any]:
    """The view's own data, and the index of the pairs of regions that it lists."""
    regions, sides = flows.regions, flows.estimate.shape[:2]
    each = np.maximum.reduce(list(series.values())).reshape(*sides, -1)
    size = each.sum(axis=2).round(flows.decimals)
    found, most = int(np.count_nonzero(size)), min(_MOST_FLOWS, _MOST_FIGURES // each.shape[2])
    pairs = np.unravel_index(np.argsort(-size, axis=None, kind="stable")[: min(found, most)], sides)
    cut = [f"Only the largest {most:,} of {found:,} flows are on this page."] * (found > most)
    ends = np.setdiff1d([end[:_MOST_ARROWS] for end in pairs], [len(regions)])  # less the outside
    traffic = (size.sum(axis=0) + size.sum(axis=1))[:-1]
    return {
        "label": "Flows",
        "bounds": frame_shapes(sheet.page, regions.shapes[ends] if len(ends) else regions.shapes),
        "mostDrawn": _MOST_ARROWS,
        "widest": each[:-1, :-1].max() if each.shape[2] > 1 else None,  # one scale for all groups
        "regions": outlines(sheet.page, regions.names, regions.shapes, traffic, most=len(regions)),
        "pairs": np.column_stack(pairs).tolist(),
        "notes": ["Arrows join the middles of regions: they are not routes.", *cut],
    }, pairs


def _listed(values: Floats, decimals: int) -> list[Any]:
    """Rounded for JSON, with a list for each group where there are groups."""
    if values.ndim > 1:
        return [_listed(group, decimals) for group in values.T]
    shown = (values.round(decimals) + 0.0).tolist()
    return [(value if decimals else int(value)) if np.isfinite(value) else None for value in shown]


def _cells(page: Any, names: Sequence[str], shapes: Shapes, series: str, counts: Floats) -> dict[str, Any]:
    """The data of a view of cells with one figure each."""
    km2 = shapely.area(shapes) * np.cos(np.radians(shapely.bounds(shapes)[:, 1])) * (LONGEST_DEGREE / 1000) ** 2
    return {
        "label": "Cells",
        "noun": "Cell",
        "measure": "",
        "bounds": frame_shapes(page, shapes),
        "regions": outlines(page, names, shapes, counts),
        "series": {series: counts.tolist()},
        "km2": [float(f"{area:.2g}") for area in km2],
        "scales": {"In all": scale(counts)},
    }


def side_by_side(grid: SquareGrid, cells: Any, counts: Floats, marked: Sequence[Any]) -> str:
    """The HTML of two maps that move together and share a scale: the true counts in squares, and those of reports."""
    left, right = (Page(None, width="49.8%", left=at, position="absolute") for at in ("0%", "50.2%"))
    left.get_root().add_child(right)
    for page, name, own, top in zip((left, right), ("True positions", "Reports"), counts, marked, strict=True):
        drawn = np.argsort(-own, kind="stable")[: min(np.count_nonzero(own), _MOST_CELLS)]
        data = _cells(page, *grid.named(cells[drawn]), name, own[drawn])
        data["regions"]["labels"] = []
        lon, lat = shapely.get_coordinates(shapely.centroid(grid.named(cells[marked[0]])[1])).T
        data |= {"bounds": frame(lat, lon, 8 * grid.size), "scales": {"In all": scale(counts)}}
        Sheet(onto=page).add("counts", data | {"title": name, "marked": list(range(len(top))), "isPaired": True})
    return str(left.get_root().render())


def draw_crowd(sheet: Sheet, reports: Counter[tuple[float, ...]], crowd: Any) -> None:
    """Add the view of a crowd's `reports`, counted by latitude, longitude and radius. Without the `crowd`, a sketch."""
    rows, counts = map(np.array, zip(*reports.most_common(_MOST_CELLS), strict=True))
    lat, lon, radius = rows.T
    cells = None if crowd is None else crowd.outlines(crowd.index(lat, lon))
    sizes = list(map(format_distance, radius))
    names = [f"Cell {number}, radius {size}" for number, size in enumerate(sizes, 1)]
    data = _cells(sheet.page, names, _out_to_radius(cells, lat, lon, radius), "Reports", counts)
    data["regions"]["short"] = sizes
    cut = [f"Only the busiest {_MOST_CELLS:,} cells are drawn."] * (len(reports) > _MOST_CELLS)
    title = f"{plural(reports.total(), 'report')} in {plural(len(reports), 'cell')}"
    sheet.add("counts", data | {"title": title, "caveat": _MEANING, "notes": [_SKETCHED] * (crowd is None) + cut})


def _out_to_radius(cells: Shapes | None, lat: Floats, lon: Floats, radius: Floats) -> Shapes:
    """Each point's cell within its circle, since outer cells reach far past any home. Missing cells are sketched."""
    stretch = np.array([np.cos(np.radians(lat.mean())), 1])
    places, each = np.unique(np.column_stack([lon, lat]) * stretch, axis=0, return_inverse=True)
    if cells is None:
        points = shapely.multipoints([*places, (-999, -999), (999, 999)])  # so that each cell holds its whole circle
        cells = shapely.get_parts(shapely.voronoi_polygons(points, ordered=True))[each]
    else:
        cells = shapely.transform(cells, lambda xy: xy * stretch)
    near = shapely.intersection(cells, shapely.buffer(shapely.points(places[each]), radius / LONGEST_DEGREE))
    return np.asarray(shapely.transform(np.where(shapely.area(near) > 0, near, cells), lambda xy: xy / stretch))
