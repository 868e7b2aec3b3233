"""Points, each in its circle: a sample of reports, or true places for their owner to choose which to hide."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from geodp.errors import DataError
from geodp.maps.base_map import Floats, onto_tiles
from geodp.maps.drawing import EDGE, frame
from geodp.maps.page import NOT_PROTECTED, Sheet
from geodp.noise import geodesy
from geodp.units import format_distance, plural

ACCURACY = "A circle shows accuracy, not protection: places in it are not equally likely."

_MOST_DOTS = 20_000
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # 2**64 over the golden ratio, the usual multiplier for mixing bits


class Sample:
    """A fair sample of the distinct reports in a stream: those whose hashes are smallest, in any order of rows."""

    def __init__(self, size: int, columns: int = 3) -> None:
        self.size = size
        self.rows: Floats = np.empty((0, columns))  # latitude, longitude and radius, and perhaps the true position
        self.seen = 0
        self.is_whole = True

    def add(self, *columns: Floats | float) -> None:
        rows = np.column_stack(np.broadcast_arrays(*columns))
        rows = rows[~np.isnan(rows).any(axis=1)]
        self.seen += len(rows)
        rows = np.concatenate([self.rows, rows])
        bits = rows.view(np.uint64)
        hashes = _mix(_mix(bits[:, 0]) ^ bits[:, 1])
        near = np.arange(len(rows)) if self.is_whole else np.flatnonzero(hashes <= hashes[self.size - 1])
        distinct = near[np.unique(hashes[near], return_index=True)[1]]
        self.is_whole &= len(distinct) <= self.size
        self.rows = rows[distinct[: self.size]]


def _mix(bits: Any) -> Any:
    for _ in range(2):
        bits = (bits ^ bits >> np.uint64(32)) * _GOLDEN
    return bits


def draw_reports(sheet: Sheet, sample: Sample) -> Any:
    """Add the view of a sample of reports."""
    page, policy, truth = sheet.page, sheet.policy, sample.rows[:, 3:].T
    if not sample.seen:
        raise DataError("there is no report to draw: every position is missing.")
    lat, lon = onto_tiles(page, sample.rows[:, 0], sample.rows[:, 1])
    radius, drawn = sample.rows[:, 2], len(sample.rows)
    rows = plural(sample.seen, "report" if policy.adds_noise else "position")
    notes = [] if sample.is_whole else [f"A sample of {drawn:,} of the {rows} is drawn."]
    if sample.is_whole and drawn < sample.seen:
        notes.append(f"The {rows} repeat: {drawn:,} are distinct.")
    if (np.abs(lat) > EDGE).any():
        notes.append("Reports beyond 85°, where web maps end, are drawn at the edge.")
    data: dict[str, Any] = {"label": "Reports", "bounds": frame(lat, lon, np.median(radius))}
    if not policy.adds_noise:
        dots = np.column_stack([lat, lon]).round(7).tolist()
        data |= {"label": "Positions", "title": "True positions", "reports": [], "truth": dots}
        return sheet.add("reports", data | {"warnings": [NOT_PROTECTED], "notes": notes})

    if (radius == policy.radius).all():
        size = f"radius {format_distance(policy.radius)}"
        meaning = f"A report, of {size}. 95% of such circles hold the true position."
    else:
        size = "radius " + " to ".join(dict.fromkeys(map(format_distance, (radius.min(), radius.max()))))
        meaning = f"A report, with its own {size}. The circle holds 95% of the residents who would give it."
        notes += ["With --population, the map has the crowd's cells."] * bool(sheet.receipt and sheet.receipt.crowd)
    true_places = np.column_stack(onto_tiles(page, *truth)).round(7).tolist() if len(truth) else []
    data |= {
        "title": f"{rows}, {size}",
        "reports": np.column_stack([lat.round(7), lon.round(7), radius.round(1)]).tolist(),
        "overlap": _overlap(lat, lon, radius),
        "truth": true_places,
        "meaning": meaning,
        "warnings": ["This page holds true positions. Do not publish it."] * bool(true_places),
        "notes": [*notes, ACCURACY],
    }
    return sheet.add("reports", data)


def _overlap(lat: Floats, lon: Floats, radius: Floats) -> float:
    """How many of the centres a typical circle holds, its own included. The more, the fainter each is drawn."""
    centres = np.column_stack(geodesy.to_ecef(lat, lon))
    return float(np.median(KDTree(centres).query_ball_point(centres, radius, return_length=True)))


def places_page(
    lat: Sequence[float] | Floats,
    lon: Sequence[float] | Floats,
    labels: Sequence[str],
    radius_m: float,
    around: tuple[Floats, Floats] | None = None,
    tiles: str | None = None,
) -> str:
    """The HTML of labelled places among a sample of the positions `around` them. Without `tiles` it asks no server."""
    sheet, others = Sheet(tiles=tiles), Sample(_MOST_DOTS)
    y, x = onto_tiles(sheet.page, np.asarray(lat, dtype=float), np.asarray(lon, dtype=float))
    if around is not None:
        others.add(*onto_tiles(sheet.page, *around), 0)
    data = {
        "label": "Places",
        "title": "Places that a zone could hide",
        "bounds": frame(y, x, 3 * radius_m, strays=True),
        "reports": np.column_stack([y, x, np.full(len(y), radius_m)]).tolist(),
        "truth": np.column_stack([y, x]).tolist(),
        "labels": list(labels),
        "around": others.rows[:, :2].round(5).tolist(),
        "overlap": 1,
        "meaning": "The size of a zone. The real one will lie off-centre, at random.",
        "warnings": ["This page holds true places. Do not share it, and delete it when you are done."],
    }
    return str(sheet.add("reports", data).get_root().render())
