"""The true places that zones are drawn around: one that is typed or pasted, and those that a log shows.

The choice of a place is a decision on true positions, and lies outside the proof in docs/routes.md.
"""

import math
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

import numpy as np
from numpy.typing import NDArray

from geodp.columns import DAY, Floats, Hints, read_clock, read_pair, read_table
from geodp.columns.angles import split_angle
from geodp.crs import to_wgs84
from geodp.errors import DataError, UsageError
from geodp.formats import folders, listing
from geodp.formats.model import ReadOptions, Source
from geodp.formats.tracks import WAYPOINT
from geodp.noise import geodesy
from geodp.noise.arrays import factorize
from geodp.noise.pseudonyms import canonical_id, folded_id
from geodp.noise.zones import Zone, draw_zone

_SAME_PLACE = 100.0  # metres by which the fixes at one door may differ
_SAME_HOME = 50.0  # and by which two estimates of one home may: a housemate's, or next year's
_SEVERAL = 3  # recordings or nights that make a place; in a short log, half of them do
_HOUR = 3_600  # without a row ends a recording
_LABELS = ("home", "work")
_ROW = np.dtype([(name, float) for name in ("lat", "lon", "time", "local", "user", "line", "label")])

_LAT, _LON = (rf"(?P<{name}>-?\d+(?:\.\d+)?)" for name in ("lat", "lon"))
_DATUMS = {"google": None, "apple": None, "openstreetmap": "WGS84", "osm": "WGS84", "amap": "gcj02", "baidu": "bd09"}
_BAIDU_METRES = "+proj=merc +ellps=clrk66"  # of BD-09's degrees
_IN_LINKS = (  # pins first, and then the middle of a view that is close enough to show one street
    rf".*!3d{_LAT}!4d{_LON}",
    rf"(?=.*[?&]mlat={_LAT}).*[?&]mlon={_LON}",
    rf".*[?&](?:(?:q|query|coordinate|location|latlng)=(?:loc:)?|p=\w+,){_LAT}, *{_LON}",
    rf".*[?&]position={_LON},{_LAT}",
    r".*/(?:place|search)/(?P<typed>-?\d+[.°][-\d.,°'\" NSEW]+)(?:[/?]|$)",
    rf"(?=.*[?&]lat={_LAT}).*[?&](?:lon|lng)={_LON}",
    rf".*(?:geo:(?!0,0\b)|[?&](?:ll|center)=|#map=(?:1[4-9]|2\d)/){_LAT}[,/]{_LON}",
    rf"(?!.*/dir/).*/@{_LAT},{_LON},(?:(?:1[4-9]|2\d)[\d.]*z|\d{{1,4}}m)",
)


def read_place(text: str, crs: str | None = None) -> tuple[float, float, str | None]:
    """The latitude, longitude and CRS of two angles, a geo: URI or the link to a map. Nothing is fetched.

    >>> read_place("11°30'E, 48°07.5'N"), read_place("https://uri.amap.com/marker?position=116.4,39.9")
    ((48.125, 11.5, None), (39.9, 116.4, 'gcj02'))
    """
    if not re.search(r"geo:|[a-z]\.[a-z]+[/?#]", text):
        return *_two_angles(text), crs
    link, host = unquote_plus(text), re.search(rf"(?:geo:|\b({'|'.join(_DATUMS)})\.[a-z.]+[/?#])", text)
    found = next(filter(None, (re.match(pattern, link) for pattern in _IN_LINKS)), None)
    if not host or not found:
        raise UsageError(
            "this link holds no pin and no close view that geodp can read, and geodp never fetches one. Open it in a "
            "browser, click the place, and paste the long address, or the coordinates that the map shows."
        )
    lat, lon = _two_angles(found["typed"]) if found.lastgroup == "typed" else map(float, found.group("lat", "lon"))
    if host[1] == "baidu" and "/@" in found[0]:
        lat, lon = map(float, to_wgs84(lat, lon, _BAIDU_METRES))
    stated = re.search(r"\b(?:coord_type|coordinate|crs)=(wgs84|gcj02|bd09)", link)
    datum = crs or (stated[1].upper() if stated else _DATUMS.get(host[1], "WGS84"))
    from geodp.maps.base_map import in_china

    if datum is None and in_china(lat, lon):
        raise UsageError("in China, this map's links may be shifted. Pass --crs gcj02, or for a satellite view, 4326.")
    return lat, lon, datum


def _two_angles(text: str) -> tuple[float, float]:
    """A latitude and a longitude, if there is just one way to cut the text into them."""
    text, ways = text.strip("\ufeff()[] \t\r\n")[:200], set()
    text = text if "." in text else re.sub(r"(?<=\d),(?=\d)", ".", text)  # "48,137" is half of a place
    for gap in re.finditer(r"[,;/，\s]+|(?<=[NS])(?=\d)|(?<=\d)(?=[EW] ?\d)", text):
        if (first := split_angle(text[: gap.start()])) and (second := split_angle(text[gap.end() :])):
            if first[1] + second[1] in ("", "NE", "NW", "SE", "SW"):
                ways.add((first[0], second[0]))
            elif second[1] + first[1] in ("NE", "NW", "SE", "SW"):
                ways.add((second[0], first[0]))
    if len(ways) != 1:
        raise UsageError("give the place as LAT,LON in degrees, as degrees and minutes, or as the link to a map.")
    return ways.pop()


class Place(NamedTuple):
    """A true place in a log, and why it looks private."""

    lat: float
    lon: float
    users: tuple[str, ...]  # a canonical id, or none for a log without users
    recordings: int  # that start or end here
    nights: int
    labels: tuple[str, ...]


def find_places(
    inputs: Sequence[Path], hints: Hints, options: ReadOptions, user_from: str | None = None, *, one_user: bool = False
) -> tuple[list[Place], tuple[Floats, Floats]]:
    """Each user's places with the most telling first, and the positions around them, a few to a minute."""
    is_many = len(inputs) > 1 or folders.is_folder(inputs[0])
    entries = listing.list_files(inputs, user_from)[0] if is_many else [folders.named_file(inputs[0], user_from)]
    parts, ids = [np.empty(0, _ROW)], dict[str, tuple[int, str]]()
    for number, entry in enumerate(entries):
        try:
            with folders.open_entry(entry, options) as source:
                parts += _read(source, hints, number, None if one_user else ids)
        except DataError as error:
            if not (is_many and listing.is_stray(entry, error)):
                raise
    rows = np.concatenate(parts)
    if not len(rows):
        raise DataError("no position was found in the input. Check the path.")
    rows = rows[np.lexsort((rows["time"], rows["user"]))]
    users = np.split(rows, np.flatnonzero(np.diff(rows["user"])) + 1)
    names = dict(ids.values())
    places = [place for own in users for place in _places_of(own, names.get(own["user"][0], ""))]
    return places, (rows["lat"], rows["lon"])


def _read(source: Source, hints: Hints, file: int, ids: dict[str, tuple[int, str]] | None) -> Iterator[NDArray[Any]]:
    """The first and last row of each minute. `line` numbers the tracks, or the rows of a table of trips."""
    columns, geometry = read_table(source, hints).columns, source.geometry
    is_timeline = source.is_track and "place" in source.schema.names
    for chunk in source.chunks:
        cells, rows = chunk.rows, np.zeros(len(chunk.rows), _ROW)
        rows["time"], rows["line"], per_degree = np.nan, file * 2**32, np.full(len(rows), np.nan)
        if (clock := columns.time) and clock.dated:
            rows["time"], offsets = read_clock(cells, clock)
            per_degree[:] = np.where(np.isnan(offsets), 0, DAY / 360) if clock.timed else np.nan  # no zone: local
        if columns.user and ids is not None:
            codes, spellings = factorize(cells[columns.user])
            known = (ids.setdefault(folded_id(name), (len(ids) + 1, name)) for name in map(canonical_id, spellings))
            rows["user"] = np.array([number for number, _ in known])[codes]
        if is_timeline:  # whose trips end at every shop
            rows["line"], rows["label"] = np.nan, [(None, *_LABELS).index(at) for at in cells["place"].to_pylist()]
        elif len(columns.pairs) > 1:
            rows["line"] += np.asarray(chunk.places)
        elif geometry and geometry.track:
            is_point = np.asarray(cells[geometry.kind]) == WAYPOINT if geometry.kind else False
            rows["line"] += np.where(is_point, np.nan, np.asarray(cells[geometry.track]))
        for pair in columns.pairs:
            rows["lat"], rows["lon"], *_ = read_pair(cells, pair)
            rows["local"] = rows["time"] + rows["lon"] * per_degree
            kept = rows[~np.isnan(rows["lat"])]
            kept = kept[np.lexsort((kept["time"], kept["user"]))]
            new = (np.diff(kept["time"] // 60) != 0) | (np.diff(kept["user"]) != 0) | (np.diff(kept["line"]) != 0)
            yield kept[np.r_[True, new] | np.r_[new, True]] if len(kept) else kept


def _ends(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """The first and the last row of each recording of one user, and its number."""
    rows = rows[np.argsort(rows["line"], kind="stable")][: np.isfinite(rows["line"]).sum()]
    first = (np.diff(rows["line"], prepend=-1) != 0) | (np.diff(rows["time"], prepend=0) > _HOUR)
    chosen = first != np.roll(first, -1)  # a row that stands alone is no recording
    return rows[chosen], np.cumsum(first)[chosen]


def _nights(rows: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any]]:
    """For each night of one user, a row from about 3:00 by the sun or from a stay that spans it, and its date."""
    rows = rows[np.isfinite(rows["local"])]
    days = (rows["local"] - 3 * _HOUR) / DAY
    stays = np.zeros(len(rows), bool)
    before = np.flatnonzero((np.diff(np.floor(days)) == 1) & (np.diff(days) < 1))
    stays[before] = np.linalg.norm(_in_space(rows[before]) - _in_space(rows[before + 1]), axis=1) < 2 * _SAME_PLACE
    chosen = np.flatnonzero(stays | (abs(days - days.round()) < 2 * _HOUR / DAY))
    dates, first = np.unique(np.where(stays, np.ceil(days), days.round())[chosen], return_index=True)
    return rows[chosen[first]], dates


def _in_space(rows: NDArray[Any]) -> Floats:
    return np.column_stack(geodesy.to_ecef(rows["lat"], rows["lon"]))


def _places_of(rows: NDArray[Any], user: str) -> Iterator[Place]:
    from scipy.spatial import KDTree

    (ends, recordings), (nights, dates), labelled = _ends(rows), _nights(rows), rows[rows["label"] > 0]
    marks = np.concatenate([ends, nights, labelled])
    kinds = np.repeat([0, 1, 2], [len(ends), len(nights), len(labelled)])
    values = np.concatenate([recordings, dates, labelled["label"]])
    least = np.clip(len(ends) / 4, 2, _SEVERAL), np.clip(len(nights) / 2, 1, _SEVERAL), 1
    tree, free = KDTree(points := _in_space(marks)), np.ones(len(marks), bool)
    for seed in np.argsort(-tree.query_ball_point(points, _SAME_PLACE, return_length=True), kind="stable"):
        if not free[seed]:
            continue
        near = np.array(tree.query_ball_point(points[seed], _SAME_PLACE))
        near = near[free[near]]
        found = [np.unique(values[near][kinds[near] == kind]) for kind in range(3)]
        if any(len(each) >= count for each, count in zip(found, least, strict=True)):
            free[near] = False
            lat, lon = map(float, geodesy.from_ecef(*np.median(points[near], axis=0)))
            labels = tuple(_LABELS[int(number) - 1] for number in found[2])
            yield Place(lat, lon, (user,) if user else (), len(found[0]), len(found[1]), labels)


def hide_places(zones: list[Zone], places: Sequence[Place], radius: float) -> list[int]:
    """Add to a list of zones until it hides the places, and give each one's number in it from 1.

    No place gets a second draw. One that an earlier run's zone may be for gets that zone, as does a housemate's.
    """
    earlier, numbers = len(zones), []
    spots: list[Zone | Place] = [*zones, *places]
    centres = np.array([geodesy.to_ecef(spot.lat, spot.lon) for spot in spots])
    points, reach = centres[earlier:].copy(), np.array([zone.noise_radius for zone in zones] + [radius] * len(places))
    drawn_for: dict[int, Floats] = {}  # the place of each new zone
    for place, point in zip(places, points, strict=True):
        apart = np.linalg.norm(centres[: len(zones)] - point, axis=1)
        near = sorted(np.flatnonzero(apart <= reach[: len(zones)] + _SAME_HOME).tolist(), key=apart.__getitem__)
        same = [at for at in near if at < earlier or math.dist(drawn_for[at], point) <= _SAME_HOME]
        covering = (at for at in near if at in same or apart[at] <= reach[at])
        number = [*(at for at in covering if zones[at].shared_with(place.users) == zones[at]), *same, len(zones)][0]
        if number == len(zones):
            zones.append(draw_zone(place.lat, place.lon, radius, place.users))
            centres[number], drawn_for[number] = geodesy.to_ecef(zones[-1].lat, zones[-1].lon), point
        zones[number] = zones[number].shared_with(place.users)
        numbers.append(number + 1)
    return numbers
