"""`compare`: whether the results of an analysis survive the noise. It reads and matches rows as the audit does."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from html import escape
from typing import Any

import numpy as np

from geodp.audit.geometry import Array, present
from geodp.audit.inputs import Dataset, Options, read_fuzzed
from geodp.audit.matching import Sides
from geodp.audit.page import Section, document, fragment
from geodp.audit.population import spatial_k
from geodp.columns import Hints, Names
from geodp.comparison import figures
from geodp.comparison.figures import Figure
from geodp.counts.reading import receipt_of
from geodp.errors import DataError, UsageError
from geodp.noise import geodesy
from geodp.noise.keys import Key
from geodp.release.claims import claims, main_risk
from geodp.release.receipt import Receipt
from geodp.units import parse_count, parse_distance, plural

PRIVATE = "This is made from true positions and carries no privacy. Show it only to those who may see the original."
_TITLE = "Do the results survive?"
_K = 50  # the spatial k to reach, for a release without a crowd


@dataclass(frozen=True, repr=False, eq=False)
class Comparison:
    """What `geodp.compare` found. Print it, show it in a notebook, or save `to_html()`. It carries no privacy.

    Attributes
    ----------
    rows : dict
        How many positions each side has, and how many were matched with their reports.
    displacement : dict or None
        How far the reports lie from their positions. None, like `spatial_k`, where the rows cannot be matched.
    hot_spots, nearest_neighbour : dict
        ``"kept"`` is the share of the 20 busiest squares that stay so; how far each row is from the next, and how many
        share a point. These, `ripley` and `spatial_k` use each row's first position.
    ripley : dict
        Ripley's K, which counts the pairs of rows within each radius. Its ``"ratio"`` is near 1 at the scales where
        clusters survive. There is no edge correction, and large tables are sampled.
    trip_length : dict or None
        For rows with a start and an end, or for tracks: how lengths change, and how the shortest quarter does.
    spatial_k : dict or None
        With a population: the share of rows for which k or more residents live nearer to the position than its report.
    """

    rows: Figure
    displacement: Figure | None
    hot_spots: Figure
    nearest_neighbour: Figure
    ripley: Figure
    trip_length: Figure | None
    spatial_k: Figure | None
    _sections: list[Section] = field(kw_only=True)
    _squares: figures.Squares = field(kw_only=True)
    _receipt: Receipt | None = field(kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        """The figures, as ``geodp compare --json`` prints them."""
        found = {name: value for name, value in vars(self).items() if not name.startswith("_")}
        return {"version": 1, "audience": PRIVATE, **copy.deepcopy(found)}

    def to_html(self) -> str:
        """A web page with plots and both maps. It makes no request."""
        return document(_TITLE, self._repr_html_(), has_maps=True)

    def __repr__(self) -> str:
        return "\n\n".join([self._subject(), *(section.text() for section in self._sections), PRIVATE])

    def _repr_html_(self) -> str:
        from geodp.maps.counts import side_by_side

        maps, promise = side_by_side(*self._squares), ""
        if receipt := self._receipt:
            promise = f"<p>Promise: {escape(claims(receipt).promise)}<br>Main risk: {escape(main_risk(receipt))}</p>"
        top = (
            f'<p class="private">{PRIVATE}</p><h1>{_TITLE}</h1><p>{self._subject()}</p>{promise}'
            f'<iframe title="True positions and reports, side by side" srcdoc="{escape(maps)}"></iframe>'
            "<p>Darker squares hold more rows, on one scale. Each side's hot spots are outlined in orange.</p>"
        )
        return fragment([top, *(section.html() for section in self._sections)])

    def _subject(self) -> str:
        true, fuzzed = self.rows["true"], self.rows["fuzzed"]
        uneven = " The figures differ partly because the numbers of rows do." * (abs(fuzzed / true - 1) > 0.01)
        return f"{plural(true, 'true position')} beside {plural(fuzzed, 'report')}.{uneven}"


def compare(
    true: Any,
    fuzzed: Any,
    receipt: Any = None,
    *,
    squares: float | str | None = None,
    population: Any = None,
    population_crs: Any = None,
    population_cell: float | str | None = None,
    k: int | None = None,
    key: Key | None = None,
    zones: Any = None,
    lat: Names | None = None,
    lon: Names | None = None,
    crs: Any = None,
    user: str | None = None,
    time: str | None = None,
) -> Comparison:
    """Set hot spots, neighbours, clusters and trip lengths beside what the true positions give.

    The result is made from true data, so it is only for those who may see that.

    Parameters
    ----------
    true, fuzzed : table or path
        The original and its release, which may be another tool's.
    receipt : Receipt or path, optional
        The release's, where it does not lie beside it.
    squares : float or str, optional
        The side of a hot spot. By default 250 m, or more until the 20 busiest each hold 10 true positions.
    population, population_crs, population_cell : optional
        A public layer of where people live, read as a `Population` is, for the spatial k.
    k : int, optional
        The spatial k to reach. By default the release's crowd, or 50.
    key, zones : optional
        Those that the release was made with, where its rows cannot be matched without them.
    lat, lon, crs, user, time : optional
        The original's columns and coordinate system, as for `fuzz_table`.

    Examples
    --------
    >>> import pyarrow as pa
    >>> true = pa.table({"lat": [48.0, 48.1, 48.2], "lon": [2.0, 2.0, 2.0]})
    >>> found = compare(true, pa.table({"lat": [48.001, 48.101, 48.201], "lon": [2.0, 2.0, 2.0]}))
    >>> round(found.displacement["mean_m"]), round(found.nearest_neighbour["fuzzed"]["median_m"])
    (111, 11119)
    """
    layer: Any = {"population": population, "population_crs": population_crs, "population_cell": population_cell}
    hints = Hints.of(lat=lat, lon=lon, user=user, time=time, crs=crs)
    options = Options(receipt=receipt_of(fuzzed, receipt), hints=hints, key=key, zones=zones, **layer)
    return compare_read(true, fuzzed, options, squares, k)


def compare_read(true: Any, fuzzed: Any, options: Options, side: float | str | None, k: int | None) -> Comparison:
    """`compare`, with the ways to read the original that the command line has."""
    side, layer = None if side is None else parse_distance(side, "--squares"), options.layer
    if k is not None and layer is None:
        raise UsageError("a spatial k needs a public layer of where people live. Give one with --population.")
    k = (options.done.crowd or {}).get("crowd", _K) if k is None else parse_count(k, "--k")
    sides = Sides(true, read_fuzzed(fuzzed, options), options)
    before, after = present(sides.original.positions[[sides.pairs[0]]]), present(sides.release.positions[:1])
    if min(before.shape[1], after.shape[1]) < 2:
        raise DataError("a comparison needs two positions or more on each side. Check the columns.")
    matched = np.empty((1, 4, 0))
    with suppress(DataError):
        matched = sides.matched
    moved, first = present(matched), present(matched[:1]).reshape(2, 2, -1)
    squares = figures.count_squares(before, after, side)
    results = {
        "displacement": figures.displacement(moved[:2], moved[2:]),
        "hot_spots": figures.hot_spots(squares),
        "nearest_neighbour": figures.nearest_neighbour(before, after),
        "ripley": figures.ripley(before, after),
        "trip_length": _trips(sides, is_matched=bool(matched.size)),
        "spatial_k": figures.spatial_k(spatial_k(layer, first), k) if layer and first.size else (None, None),
    }
    found: dict[str, Any] = {name: figure for name, (figure, _) in results.items()}
    rows = {"true": before.shape[1], "fuzzed": after.shape[1], "matched": first.shape[2]}
    sections = [section for _, section in results.values() if section]
    return Comparison(rows, **found, _sections=sections, _squares=squares, _receipt=options.receipt)


def _trips(sides: Sides, *, is_matched: bool) -> figures.Result:
    """From the first pair to the second, or else along tracks. Matched reports are joined as their positions are."""
    truth, release = sides.original, sides.release
    both = (sides.matched[:, :2], sides.matched[:, 2:]) if is_matched else (truth.positions, release.positions)
    if min(map(len, both)) > 1:
        true, fuzzed = (geodesy.distance(*present(side[:2].reshape(1, 4, -1))) for side in both)
        return figures.trip_length("pairs", true, fuzzed, is_matched=is_matched)
    lines = [_lines(truth)[:, sides.match[0]]] * 2 if is_matched else [_lines(truth), _lines(release)]
    true, fuzzed = (figures.track_lengths(side[0], *line) for side, line in zip(both, lines, strict=True))
    return figures.trip_length("tracks", true, fuzzed, is_matched=is_matched)


def _lines(side: Dataset) -> Array:
    """For each row the number of its line, or -1, and its order there: a track's segment, or a user's log."""
    if not side.has_lines:
        return np.array([np.where(np.isnan(side.time), -1, side.users[0] if side.users else -1), side.time])
    return np.array([np.where(side.lines < 0, -1, side.starts[side.files] + side.lines), np.arange(len(side))])
