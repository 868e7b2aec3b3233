"""Find the columns that hold positions, and choose the pairs to fuzz among them, or say what is wrong."""

import re
from collections import defaultdict

import numpy as np

from geodp.columns import notation
from geodp.columns.model import Pair
from geodp.columns.names import argument, axis_of, label, listing, resolve_name, vocabulary, words
from geodp.columns.notation import CHINESE_DATUMS, DATUMS, Frame, datum_of, frame_of, looks_like_degrees, two_columns
from geodp.columns.problems import FAR_FROM_DEGREES, row_problem
from geodp.columns.repeats import repeats
from geodp.columns.sample import SAMPLE_ROWS, Column, Sample, peek
from geodp.columns.values import Floats, Mask, is_number
from geodp.crs import system_of
from geodp.errors import DataError, NoPositionsError, UsageError, warn

_REPEATS = "repeats the position"
_UNFUZZED = "holds coordinates that were not fuzzed"
_SHAPE = re.compile(r"\s*(SRID=\d+;)?\s*(MULTI|LINESTRING|POLYGON|GEOMETRYCOLLECTION)[A-Z ]*\(", re.I)
_AROUND = re.compile(r"\b(min|max|b?box|bounds|ne|sw|round(ed)?|bin(ned)?|grid|cell|tile)\b|(min|max)lat|lat(min|max)")
_LENGTHS = vocabulary("mm cm m km meter meters metre metres ft feet foot px pixel pixels 米")
_FEWEST_RADIANS = 3  # distinct positions
_SEA_RADIANS = 0.08  # this near to (0, 0) is sea in radians too, so neither unit is the likelier

Hinted = tuple[tuple[str, str], ...]
Doubts = dict[tuple[str, ...], str]  # columns that hold coordinates and make no pair -> the error if no others do


def find_positions(sample: Sample, hinted: Hinted, crs: str | None) -> tuple[list[Pair], dict[str, str]]:
    """Give the pairs to fuzz, and why each other column that holds coordinates must go.

    A pair that the user did not name, and that cannot be read, is left out. It stops the run only if there is no other.
    """
    geometry, frame = sample.source.geometry, frame_of(crs)
    given = _given(sample, hinted, frame)
    frame = Frame() if geometry else frame
    rest = sample.table.drop_columns([name for pair in given for name in pair.columns])
    found, doubts = _candidates(Sample(sample.source, rest) if given else sample, frame)
    flaws = {pair: _flaw(sample, pair, frame) for pair in found}
    doubts = {pair.columns: flaw for pair, flaw in flaws.items() if flaw} | doubts
    found = [pair for pair in found if not flaws[pair]]
    pairs: list[Pair] = []
    copies = {name: _UNFUZZED for names in doubts for name in names}
    # A line's attributes repeat at each vertex, and the mean of that many reports of its start would be the start.
    takes_more = not (hinted or (geometry and geometry.track))
    for pair in [*given, *found] or _last_resort(sample, frame, doubts):
        if any(pair.lat in other.columns for other in pairs):  # the minutes or seconds of another
            continue
        if pairs and repeats(sample, pair, pairs):
            copies |= dict.fromkeys(pair.columns, _REPEATS)
        elif pair in given or not pairs or (takes_more and not _is_around(pair)):
            if flaw := _swap(sample, pair) or (pair not in found and _flaw(sample, pair, frame)):
                raise DataError(flaw)
            pairs.append(pair)
        else:
            copies |= dict.fromkeys(pair.columns, _UNFUZZED)
    _warn_of_crs(sample, pairs, crs)
    return pairs, {name: why for name, why in copies.items() if not any(name in pair.columns for pair in pairs)}


def _given(sample: Sample, hinted: Hinted, frame: Frame) -> list[Pair]:
    """Give the source's own geometry, then the pairs that the user named."""
    given = [_hinted(sample, lat, lon, frame) for lat, lon in hinted]
    used = [name for pair in given for name in pair.columns]
    if len(set(used)) < len(used):
        raise UsageError("--lat and --lon name one column in two pairs. Give each pair once.")
    if not (geometry := sample.source.geometry):
        return given
    try:
        own = frame_of(geometry.crs) if geometry.crs else Frame() if sample.source.is_track else frame
    except UsageError as error:
        raise DataError(f"{sample.source.name}: {error.args[0]}") from None
    if frame.crs in CHINESE_DATUMS and own.crs is None and not sample.source.is_track:
        own = frame  # no file can state these datums, so their users call them WGS 84
    names = (geometry.lon, geometry.lat) if (geometry.lon, geometry.lat) in hinted else (geometry.lat, geometry.lon)
    return [Pair(*names, own.crs, own.projected), *(pair for pair in given if not set(names) & set(pair.columns))]


def _hinted(sample: Sample, lat: str, lon: str, frame: Frame) -> Pair:
    lat, lon = resolve_name(sample.table.schema, lat, "--lat"), resolve_name(sample.table.schema, lon, "--lon")
    if lat != lon:
        return two_columns(sample, lat, lon, frame)
    if not sample[lat].cells:
        return Pair(lat, lat, frame.crs, frame.projected, form="{lat}, {lon}")
    if found := notation.one_column(sample[lat], frame, named=True):
        return found
    name = label(sample.names, lat)
    raise UsageError(f"--lat and --lon both name {name}, which does not hold whole positions. Name two columns.")


def _candidates(sample: Sample, frame: Frame) -> tuple[list[Pair], Doubts]:
    """Give the pairs that names or content make plain, the likeliest first, and the columns in doubt."""
    found = [two_columns(sample, y, x, frame) for y, x in _named_planes(sample)] if frame.projected else []
    doubts: Doubts = {}
    for lats, lons in _named_halves(sample, ("lat", "lon")):
        if len(lats) != len(lons) or (len(lats) > 1 and not _alternate(sample, lats, lons)):
            doubts[*lats, *lons] = f"{sample.source.name}: {_unpaired(sample.names, lats, lons)}"
            continue
        for lat, lon in zip(lats, lons, strict=True):
            is_plain = _is_certain(lat) or _is_certain(lon) or "lat" in lat.lower()  # "Breite" may be a parcel's width
            if is_plain or all(looks_like_degrees(sample[name]) for name in (lat, lon)):
                found.append(two_columns(sample, lat, lon, frame))
    used = {name for pair in found for name in pair.columns}
    for name in (name for name in sample.names if name not in used):
        try:
            found += filter(None, [notation.one_column(sample[name], frame)])
        except UsageError as error:
            doubts[name,] = f"{sample.source.name}: {label(sample.names, name)} cannot be read: {error.args[0]}"
    if frame.crs in CHINESE_DATUMS:  # of one position in several datums, take the one that --crs describes
        found.sort(key=lambda pair: {frame.crs: 0, None: 1}.get(datum_of(pair.lat), 2))
    return sorted(found, key=_is_around), doubts


def _named_halves(sample: Sample, axes: tuple[str, str]) -> list[tuple[list[str], list[str]]]:
    """Group the columns whose names make them halves of one position. A group may lack a half, or have it twice."""
    named = {name: axis for name in sample.names if (axis := axis_of(name)) and axis.axis in axes}
    groups: dict[str, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for name, axis in named.items():
        if (axis.certain and not axis.stem) or _could_hold_numbers(sample[name]):
            groups[axis.stem][axes.index(axis.axis)].append(name)
    for half in (half for group in groups.values() for half in group if any(map(_is_certain, half))):
        half[:] = [name for name in half if _is_certain(name) or looks_like_degrees(sample[name])]  # "lon" and "long"
    # Halves that have no other of their stem may belong together, as "gps_lat" and "Long" do.
    lone: tuple[list[str], list[str]] = [], []
    for name in (name for group in groups.values() if not all(group) for half in group for name in half):
        signs = named[name].certain + (not named[name].stem) + looks_like_degrees(sample[name])
        if signs >= 2 and "lat" in axes:
            lone[axes.index(named[name].axis)].append(name)
    return [*filter(all, groups.values()), *filter(any, [lone])]


def _named_planes(sample: Sample) -> list[tuple[str, str]]:
    return [(ys[0], xs[0]) for ys, xs in _named_halves(sample, ("y", "x")) if len(ys) == len(xs) == 1]


def _is_certain(name: str) -> bool:
    axis = axis_of(name)
    return bool(axis and axis.certain)


def _could_hold_numbers(column: Column) -> bool:
    fits = is_number(column.type) or column.is_text
    return not len(column.examples) or (fits and any(re.search(r"\d", str(cell)) for cell in column.cells))


def _alternate(sample: Sample, lats: list[str], lons: list[str]) -> bool:
    """Tell whether several latitudes each stand beside their own longitude."""
    return all(abs(sample[lat].index - sample[lon].index) == 1 for lat, lon in zip(lats, lons, strict=True))


def _unpaired(names: list[str], lats: list[str], lons: list[str]) -> str:
    north, east = (" or ".join(label(names, name) for name in half[:4]) for half in (lats, lons))
    if lats and lons:
        flags = f"--lat {argument(names, lats[0])} --lon {argument(names, lons[0])}"
        return f"the latitude could be {north}, and the longitude {east}. Choose, for example with {flags}."
    has, lacks = ("latitude", "longitude") if lats else ("longitude", "latitude")
    return f"{north or east} is a {has}, but no {lacks} was found. Name both with --lat and --lon. {listing(names)}"


def _last_resort(sample: Sample, frame: Frame, doubts: Doubts) -> list[Pair]:
    """Take X and Y that are degrees, or the two columns of a headerless file that are; or say what is lacking."""
    source, names, planes = sample.source, sample.names, _named_planes(sample)
    on_trust = (frame != Frame() or not sample.table.num_rows) and not doubts
    if found := [
        two_columns(sample, *plane, frame)
        for plane in planes
        if on_trust or all(looks_like_degrees(sample[name]) and _LENGTHS.isdisjoint(words(name)) for name in plane)
    ]:
        return found
    if doubts:
        raise DataError(next(iter(doubts.values())))
    if planes:
        y, x = planes[0]
        raise DataError(
            f"{source.name}: {label(names, x)} and {label(names, y)} do not look like degrees. Pass --crs with their "
            f"EPSG code or, if they are degrees, --lat {argument(names, y)} --lon {argument(names, x)}."
        )
    if source.dialect and not source.dialect.header:
        return [two_columns(sample, *_unnamed_halves(sample), frame)]
    for name in names:
        if any(isinstance(cell, str) and _SHAPE.match(cell) for cell in sample[name].spread(5)):
            raise DataError(
                f"{source.name}: {label(names, name)} holds lines or polygons, which noise on each corner does not "
                "hide. Give one point to a row, such as the centroid."
            )
    raise NoPositionsError(
        f"{source.name}: no coordinates were found. Name them with --lat and --lon. {listing(names)}"
    )


def _unnamed_halves(sample: Sample) -> tuple[str, str]:
    """Give the latitude and the longitude of a file without a header, if their order is certain."""
    found = [name for name in sample.names if looks_like_degrees(sample[name])]
    lacks = f"{sample.source.name} has no header"
    if len(found) != 2:
        raise DataError(f"{lacks}. Give the coordinates' column numbers with --lat and --lon.")
    a, b = found
    if (east := notation.looks_like_longitudes(sample, a)) == notation.looks_like_longitudes(sample, b):
        flags = f"--lat {a} --lon {b}, or --lat {b} --lon {a}"
        raise DataError(f"{lacks}, and either of columns {a} and {b} could be the latitude. Pass {flags}.")
    return (b, a) if east else (a, b)


def _sizes(sample: Sample, pair: Pair) -> tuple[Floats, Floats]:
    """Give the size of both numbers of each row, NaN unless it has both and they are not (0, 0)."""
    lat, lon = (np.abs(half.values) for half in sample.halves(pair))
    return np.where(lat + lon > 0, lat, np.nan), np.where(lat + lon > 0, lon, np.nan)


def _is_around(pair: Pair) -> bool:
    """Tell whether a pair is named for a box or a cell around the position."""
    return bool(_AROUND.search(" ".join(words(pair.lat))))


def _flaw(sample: Sample, pair: Pair, frame: Frame) -> str | None:
    """Say what is wrong with whole columns, which dropping the invalid rows would only hide."""
    is_whole_file = sample.table.num_rows < SAMPLE_ROWS  # in a longer file, the numbers may yet come
    for values, unreadable in sample.halves(pair):
        if unreadable.sum() > 1 and (unreadable | (np.isnan(values) & is_whole_file)).all():
            return _of_first(sample, pair, unreadable)
    lat, lon = _sizes(sample, pair)
    present, larger, geometry = np.isfinite(lat).sum(), np.maximum(lat, lon), sample.source.geometry
    name = f"{sample.source.name}: {label(sample.names, pair.lat)}"
    if pair.projected:
        are_degrees = np.sum(larger <= 180) > 0.9 * present and not (geometry and geometry.crs)
        return f"{name} looks like degrees. Leave out the projected --crs." if are_degrees else None
    is_stated = pair.crs or frame != Frame() or (geometry and pair.lat in (geometry.lat, geometry.lon))
    if not is_stated and _look_like_radians(lat[lat >= 0], lon[lat >= 0]):
        return (
            f"{name} looks like radians: as degrees, every position would be in the sea off West Africa. "
            "Pass --crs radians, or --crs EPSG:4326 for degrees."
        )
    large = larger > FAR_FROM_DEGREES
    return _of_first(sample, pair, large) if 2 * large.sum() > present else None


def _look_like_radians(lat: Floats, lon: Floats) -> bool:
    """Tell whether precise positions all lie within ±π/2 and ±π, which in degrees is open sea."""
    if np.sum((lat <= np.pi / 2) & (lon <= np.pi)) < 0.99 * len(lat) or len(np.unique(lat)) < _FEWEST_RADIANS:
        return False
    return bool(np.median(np.hypot(lat, lon)) > _SEA_RADIANS and np.mean(np.abs(lat - lat.round(5)) > 1e-9) > 0.5)


def _swap(sample: Sample, pair: Pair) -> str | None:
    """Say so if two columns of degrees are each other's."""
    if pair.form or pair.projected or system_of(pair.crs).degrees != 1:
        return None
    lat, lon = _sizes(sample, pair)
    present, swapped = np.isfinite(lat).sum(), (lat > 90) & (lat <= 180) & (lon <= 90)
    are_many = 2 * swapped.sum() > present or (swapped.sum() >= max(10, present / 10) and not np.any(lon > 90))
    return _of_first(sample, pair, swapped) if are_many else None


def _of_first(sample: Sample, pair: Pair, invalid: Mask) -> str:
    """Say where the first of many invalid rows stands, and what is wrong with it."""
    row = int(invalid.argmax())
    places = [place for chunk in peek(sample.source, row + 1) for place in chunk.places[: len(chunk.rows)]]
    problem = row_problem(sample.names, pair, *sample.halves(pair), row)
    where = sample.source.at(places[row]) if row < len(places) else sample.source.name
    return f"{where}: {problem}. Many rows are like it. To read other columns, pass --lat and --lon."


def _warn_of_crs(sample: Sample, pairs: list[Pair], crs: str | None) -> None:
    source, asked = sample.source, frame_of(crs).crs
    if crs is None and source.geometry and source.geometry.crs_unknown:
        warn(
            f"{source.name} does not say which coordinate system it is in, so it is read as WGS 84 degrees. If it is "
            "not, distances in metres are wrong, those of the noise too: pass --crs."
        )
    if asked in CHINESE_DATUMS and pairs[0].crs != asked:
        warn(f"--crs {asked} is not applied to {source.name}, whose format states its own coordinate system.")
    for pair in pairs:
        named, used = datum_of(pair.lat) or datum_of(pair.lon), pair.crs or (None if crs else "wgs84")
        if named and used and used in DATUMS and named != used:
            warn(
                f"{label(sample.names, pair.lat)} is named like {DATUMS[named]}, but is read as {DATUMS[used]}. If the "
                f"name is right, places are hundreds of metres off, and distances by up to 2.4%: pass --crs {named}."
            )
