"""The views of one release on one page, as `geodp map` and `report_map` draw it."""

from collections import Counter
from contextlib import suppress
from typing import Any, Unpack

import numpy as np
from numpy.typing import ArrayLike

from geodp.columns import Hints, read_numbers
from geodp.counts.reading import Located, read_positions
from geodp.counts.tally import Answer
from geodp.errors import DataError, UsageError
from geodp.ground import rebuild_cells
from geodp.maps.base_map import Floats
from geodp.maps.counts import draw_counts, draw_crowd
from geodp.maps.density import draw_density
from geodp.maps.drawing import EDGE, wgs84_places
from geodp.maps.page import PageOptions, Sheet, needed_receipt, takes_page_options
from geodp.maps.radius import draw_slider
from geodp.maps.reports import Sample, draw_reports
from geodp.maps.tracks import Tracks
from geodp.noise import geodesy
from geodp.noise.policies import make_policy
from geodp.noise.privacy import Privacy

_CIRCLES, _CIRCLES_ALONE = 100, 300  # more would hide each other


class Overview:
    """Takes a release a chunk at a time, in bounded memory, and then draws it. `layers` are those of its crowd."""

    def __init__(self, sheet: Sheet, **layers: Any) -> None:
        assert sheet.receipt is not None
        self._sheet, self._receipt, crowd = sheet, sheet.receipt, sheet.receipt.crowd
        self.rows, self.sample, self._tracks = 0, Sample(_CIRCLES), Tracks(sheet.receipt)
        self._crowd = None
        if crowd and layers.get("population") is not None:
            self._crowd = rebuild_cells(sheet.policy, crowd, **layers)
        # Without the crowd's own cells, equal reports are taken for one cell, which spread reports never are.
        self._has_cells = bool(crowd and (self._crowd is not None or not crowd.get("spread")))
        self._cells: Counter[tuple[float, ...]] = Counter()

    def add(self, chunk: Located) -> None:
        self._sheet.check(chunk)
        lat, lon, radii = chunk.lat, chunk.lon, self._radii(chunk)
        self.rows += len(lat)
        self.sample.add(lat, lon, radii)
        self._tracks.add(chunk)
        if (crowd := self._crowd) is not None:
            cell = crowd.index(lat, lon)
            lat, lon, radii = (part[cell[cell >= 0]] for part in (crowd.lat, crowd.lon, crowd.radius))
        if self._has_cells:
            rows = np.column_stack(np.broadcast_arrays(lat, lon, radii))[~np.isnan(lat + lon)]
            self._cells.update(map(tuple, rows.tolist()))

    def _radii(self, chunk: Located) -> Floats | float:
        if (name := self._receipt.radius_column) is None:
            return self._receipt.radius
        # The receipt names the first pair's column of radii, and those of the other pairs follow it.
        names, pairs, pair = chunk.rows.schema.names, self._receipt.pairs, (chunk.pair.lat, chunk.pair.lon)
        own = names[names.index(name) :][pairs.index(pair) if pair in pairs else 0 :] if name in names else []
        radii = read_numbers(chunk.rows.column(own[0])).values if own else np.full(len(chunk.lat), np.nan)
        if (is_lost := ~np.isnan(chunk.lat) & ~(np.isfinite(radii) & (radii > 0))).any():
            place = chunk.place(int(is_lost.argmax()))
            raise DataError(f'{place}: the report has no radius in "{name}". Map the file as geodp fuzz wrote it.')
        return radii

    def draw(self, found: Answer | None = None) -> Any:
        """Add the views, the most telling first: flows, counts, then what can be drawn whole, then samples."""
        sheet, policy, is_whole = self._sheet, self._sheet.policy, self.sample.is_whole
        lat, lon, _ = self.sample.rows[np.abs(self.sample.rows[:, 0]) < EDGE].T
        for table in (found.group_flows, found.flows, found.groups, found.counts) if found else ():
            if table is not None:
                draw_counts(sheet, table)
        if self._cells:
            draw_crowd(sheet, self._cells, self._crowd)
        if not self._tracks.is_crowded:
            self._tracks.draw(sheet)
        if is_whole and not self._cells:
            draw_reports(sheet, self.sample)
        if found and found.density is not None and len(lat):
            draw_density(sheet, found.density)
        if not is_whole and not self._cells:
            draw_reports(sheet, self.sample)
        if self._tracks.is_crowded:
            self._tracks.draw(sheet)
        # A crowd has no one radius, and noise that geodp no longer draws has no others to try.
        if len(lat) and policy.adds_noise and not self._receipt.crowd and (policy.cell or not policy.step):
            central = geodesy.distance(lat[:, None], lon[:, None], lat, lon).sum(axis=1).argmin()
            draw_slider(sheet, (lat[[central]], lon[[central]]))
        return sheet.page


@takes_page_options
def report_map(
    table: Any = None,
    receipt: Any = None,
    *,
    lat: Any = None,
    lon: Any = None,
    privacy: Privacy | str | None = None,
    policy: str = "independent",
    radius_m: ArrayLike | None = None,
    true_lat: ArrayLike | None = None,
    true_lon: ArrayLike | None = None,
    crs: str | None = None,
    population: Any = None,
    inside: Any = None,
    regions: Any = None,
    **page: Unpack[PageOptions],
) -> Any:
    """Draw a release: reports as their accuracy circles, tracks as lines, and a crowd as its cells.

    Parameters
    ----------
    table, receipt
        What `geodp.fuzz_table` returned. Or the path of a release, whose receipt lies beside it or is given.
    lat, lon : array_like or str
        The reports in degrees, in place of a table. No receipt then vouches for them, and the page says so. With a
        table, the names of the columns to draw, where those are not its first pair.
    privacy, policy
        For arrays: their noise, as it was given to `geodp.fuzz`.
    radius_m : array_like, optional
        For arrays that were made with ``crowd=``: each report's own radius in metres.
    true_lat, true_lon : array_like, optional
        For arrays: the true positions, to draw as dots tied to their reports. The page then carries no privacy.
    crs : str, optional
        The system of the coordinates, such as "gcj02" or "EPSG:2154", where it is not WGS 84.
    population, inside : optional
        For a table made with ``crowd=``: the same layer and area, to draw the cells themselves and not a sketch.
    regions : optional
        Borders to draw too: anything that `Regions.of` takes.
    tiles : str or None
        The base map: a provider's name such as "OpenStreetMap", or an address with {z}, {x} and {y}. Its server
        learns which area is viewed. With None the page is one file that makes no request.
    attribution : str, optional
        The credit to show for the base map, as plain text.
    title : str, optional
        The page's title. By default it describes the first view.
    onto : folium.Map, optional
        A map to add the views to, in place of a new one. It keeps its own base map.

    Examples
    --------
    >>> import geodp, pyarrow as pa
    >>> safe, receipt = geodp.fuzz_table(pa.table({"lat": [48.85, 48.86], "lon": [2.35, 2.36]}), privacy="500m")
    >>> report_map(safe, receipt, tiles=None).title
    '2 reports, radius 500 m'
    """
    if table is None:
        sheet = Sheet(make_policy(privacy, policy), regions, on_trust=True, **page)
        if (true_lat is None) != (true_lon is None) or (true_lat is not None and np.shape(true_lat) != np.shape(lat)):
            raise UsageError("true_lat and true_lon go together, with one position for each report.")
        y, x = wgs84_places(lat, lon, crs)
        truth = () if true_lat is None or true_lon is None else wgs84_places(true_lat, true_lon, crs)
        sample = Sample(_CIRCLES_ALONE, 3 + len(truth))
        sample.add(y, x, sheet.policy.radius if radius_m is None else _own_radii(radius_m, y + x), *truth)
        return draw_reports(sheet, sample)
    if true_lat is not None or true_lon is not None:
        raise UsageError("true_lat and true_lon are for arrays. To set a table beside its original, use geodp.compare.")
    if privacy is not None or radius_m is not None:
        raise UsageError("the receipt says what the noise is. Leave privacy and radius_m out.")
    receipt = needed_receipt(table, receipt)
    overview = Overview(Sheet(receipt, regions, **page), population=population, inside=inside)
    for chunk in read_positions(table, receipt, hints=Hints.of(lat=lat, lon=lon, crs=crs)):
        overview.add(chunk)
    return overview.draw()


def _own_radii(radius_m: ArrayLike, places: Floats) -> Floats:
    with suppress(TypeError, ValueError):
        radius = np.broadcast_to(np.ravel(np.asarray(radius_m, dtype=float)), places.shape)
        if (np.isnan(places) | (np.isfinite(radius) & (radius > 0))).all():
            return radius
    raise UsageError("radius_m must hold one positive number of metres for each report.")
