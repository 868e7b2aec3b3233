"""Read a population layer whole: points, the squares of a grid, polygons or a GeoTIFF."""

import os
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import shapely

from geodp import formats
from geodp.columns import Found, Hints, read_halves, read_numbers, read_pair, read_table, words
from geodp.columns.notation import number_mark
from geodp.crs import system_of
from geodp.errors import DataError, GeodpError, GeodpWarning, UsageError, import_extra, warn
from geodp.formats.dataframes import open_table
from geodp.formats.model import Dialect, Source
from geodp.formats.tracks import POLYGON
from geodp.regions.geometry import Floats, clean
from geodp.regions.polygons import Regions
from geodp.regions.residents import Residents
from geodp.regions.sources import POLYGON_SUFFIXES, Features, read_features, suffix_of
from geodp.tables import printable
from geodp.units import format_distance, plural

WEIGHT = "population"
CLIP = "Clip it to a public boundary around the area that you need, as with `rio clip` or `ogr2ogr -spat`."

_WHOLE = "Save polygons whole, as GeoPackage or GeoJSON: their centres would overstate every crowd."
_FOREIGN = "has a mask or an overview that is no TIFF of its own. Remove that, or export the layer anew."
_MOST_POINTS = 20_000_000
_MOST_TIFF_PIXELS = 200_000_000
_TIFF_BLOCK = 1 << 22  # pixels read at once
_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_DENSITY = re.compile(r"(?i)densit|(?<![a-z])(pd|dens)(?![a-z])|(/|per)[ _]?(sq|k?m(\^?2|²)|ha\b|hectare)|km ?\^?[-⁻]")
_MOST_RESIDENTS = 1e11  # more than are alive, and few enough to sum exactly
_FEWEST_FOR_A_GRID = 20  # fewer points can lie on a lattice by chance
_FINEST_GRID_M = 20.0  # a finer lattice is the rounding of addresses
_MOST_PER_ADDRESS = 20  # residents on average; points that weigh more probably stand for areas
_SAME_SIDE = 0.25  # a stated side within this share of the grid's own spacing means that spacing
_CENTRE = "cent(?:er|re|roid)|mid|mp"
_WEST, _EAST = "llc?|ulc?|sw|nw|left|min", "lrc?|urc?|se|ne|right|max"  # words in the name of x, for a square's side
_SOUTH, _NORTH = "llc?|lrc?|sw|se|bottom|lower|min", "ulc?|urc?|nw|ne|top|upper|max"
_INSPIRE_CODE = re.compile(r"N\d{3,}E\d{3,}|E\d{3,}N\d{3,}")  # names a European square by its lower left corner


def read_layer(source: Any, name: str, crs: Any, side: float | None, option: str) -> Residents:
    """The inhabited units of a path or a table. `side` is that of its squares, and `option` what flags call it."""
    is_tiff = isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in (".tif", ".tiff")
    features = None if is_tiff else _polygon_features(source)
    if side is not None and (is_tiff or features):
        raise UsageError(f"--{option}-cell is for points, and {name} has shapes of its own. Leave it out.")
    if is_tiff:
        found = _read_tiff(Path(source).resolve(), name, crs, option)
    elif features:
        found = _read_polygons(features, name, crs)
    else:
        found = _as_squares(*_read_points(source, name, crs, option), side, option)
    residents = _continuous(_inhabited(found))
    if option == WEIGHT and not is_tiff and (repeated := _repeated(residents)):
        raise DataError(
            f"{name} lists the same ground more than once, in {plural(repeated, 'row')}, and their sum would overstate "
            "every crowd. Keep one year and no totals. If the rows are groups of residents, such as ages, add them up."
        )
    if not (abs(residents.centres[0]) <= 90).all():
        raise DataError(f"{name} does not lie on the Earth in its CRS. Give the right --{option}-crs.")
    return residents


def _weight_column(names: Any) -> str | None:
    """The column that says how many live at each row, in any case and as a Shapefile or a GIS program spells it."""
    spelt = {str(name).strip().lower(): name for name in names}
    return next((spelt[name] for name in (WEIGHT, "pop") if name in spelt), None)


def _read_weights(cells: pa.ChunkedArray, dialect: Dialect | None, name: str) -> Floats:
    """Numbers of residents: NaN where blank, and infinite where not a number."""
    numbers = read_numbers(cells, mark=number_mark(cells, dialect, f'{name}: "{WEIGHT}"', whole=True))
    return np.where(numbers.unreadable, np.inf, numbers.values)


def _read_points(source: Any, name: str, crs: Any, option: str) -> tuple[Residents, Found]:
    """The rows that have a position, in their own CRS."""
    with _opened(source) as opened:
        try:
            found = read_table(opened, Hints(crs=crs))
        except DataError as error:
            if "--" not in error.args[0]:  # otherwise it advises flags that are about the input, not this file
                raise
            raise DataError(
                f"{name}: no usable coordinates were found. It needs the columns lat and lon, in degrees and in that "
                f"sense, or x and y with --{option}-crs. {_WHOLE}"
            ) from None
        pair, weight = found.columns.pairs[0], _weight_column(opened.schema.names)
        parts, cells, count = [np.empty((2, 0))], [], 0
        for chunk in opened.chunks:
            if (count := count + chunk.rows.num_rows) > _MOST_POINTS:
                raise DataError(f"{name} has more than {_MOST_POINTS:,} rows. {CLIP}")
            y, x, invalid, _ = read_pair(chunk.rows, pair)
            if invalid.any():
                place = f"{name}, {opened.unit} {chunk.places[int(invalid.argmax())]:,}"
                raise DataError(f"{place}: this is not a place on the Earth. Repair or remove the row.")
            present = ~np.isnan(y)
            if pair.crs is not None:
                y, x = (half.values for half in read_halves(chunk.rows, pair))
            parts.append(np.stack([x, y])[:, present])
            cells += [chunk.rows[weight].filter(present)] if weight else []
    x, y = np.concatenate(parts, axis=1)
    if not len(x):
        raise DataError(f"{name} holds no residents. Check that it is the right file.")
    weights = _read_weights(pa.chunked_array(cells), opened.dialect, name) if cells else np.ones(len(x))
    return Residents(name, x, y, np.zeros((2, len(x))), weights, pair.crs), found


def _as_squares(points: Residents, found: Found, side: float | None, option: str) -> Residents:
    """Points as squares, if a `side` is given or they plainly form a grid, and otherwise as they are."""
    name, pair, columns = points.name, found.columns.pairs[0], found.sample.column_names
    spacing = _lattice_spacing(points.x, points.y)
    ground = 0.0 if spacing is None else float((spacing * points.metres_per_unit).max())
    is_grid = spacing is not None and ground >= _FINEST_GRID_M and _is_filled(points.x, points.y, spacing)
    inwards = [_is(pair.lon, _WEST) - _is(pair.lon, _EAST), _is(pair.lat, _SOUTH) - _is(pair.lat, _NORTH)]
    if side is None and not is_grid:
        if any(inwards):
            raise UsageError(f"{name} lists the corners of squares. Give their side with --{option}-cell.")
        if option == WEIGHT and np.nansum(points.weights) > _MOST_PER_ADDRESS * len(points):
            warn(
                f"{name} is taken as if each point's residents lived at that very spot. If the points are the centres "
                "of squares or districts, that overstates every crowd: give --population-cell, or the polygons.",
                GeodpWarning,
            )
        return points
    if not _weight_column(columns) and (others := [column for column in columns if column not in pair.columns]):
        warn(
            f'{name} has no column "{WEIGHT}", so each square counts as one resident. If one of its columns holds the '
            f"residents, rename it: {printable(', '.join(others[:12]))}.",
            GeodpWarning,
        )
    if side is not None and abs(ground / side - 1) > _SAME_SIDE:
        if is_grid and side < ground:
            grids = f"{format_distance(ground)}, not of {format_distance(side)}"
            raise UsageError(f"{name} is a grid of {grids}. Correct --{option}-cell, or leave it out.")
        spacing = side / points.metres_per_unit
    assert spacing is not None
    # The lines of an official grid run along round numbers, so points on those are seldom its centres.
    places = np.stack([points.x, points.y])
    is_round = pair.projected and not (places % float(f"{spacing[0]:.2g}")).any()
    if is_round and not any(inwards) and not _is(pair.lon, _CENTRE):
        doubt = (
            f"the points of {name} lie on round numbers, as the corners of squares do, and as centres they would "
            "misplace every crowd. Name the columns x_llc and y_llc (lower left corner), or x_centre and y_centre."
        )
        if _INSPIRE_CODE.search(str(found.sample.slice(0, 1).to_pylist())):
            inwards = [1, 1]
        elif option == WEIGHT and side is None:
            raise DataError(doubt)
        elif option == WEIGHT:
            warn(f"{doubt} They are taken as centres.", GeodpWarning)
    x, y = places + (spacing * inwards / 2)[:, None]
    return replace(points, x=x, y=y, size=np.repeat(spacing[:, None], len(x), axis=1))


def _polygon_features(source: Any) -> Features | None:
    """The features of a source of polygons, or None for what may be points."""
    if isinstance(source, str | os.PathLike):
        with suppress(DataError):  # the reader of points then says what is wrong
            features = read_features(source) if suffix_of(Path(source)) in POLYGON_SUFFIXES else Features([])
            return features if (shapely.area(np.array(features.shapes, dtype=object)) > 0).any() else None
        return None
    if isinstance(source, Regions):
        return Features(list(source.shapes), source.attributes)
    has_polygons = {"Polygon", "MultiPolygon"} & set(getattr(source, "geom_type", ()))
    return read_features(source) if has_polygons or (isinstance(source, dict) and "features" in source) else None


def _read_polygons(features: Features, name: str, crs: Any) -> Residents:
    """Polygons in WGS 84 or, if they are equal upright boxes in their own CRS, the squares of a grid."""
    if (column := _weight_column(features.columns)) is None:
        have = printable(", ".join(list(features.columns)[:12])) or "none"
        raise DataError(f'{name}: polygons need a column "{WEIGHT}". Rename one of these: {have}.')
    crs, given = features.crs if crs is None else crs, np.array(features.shapes, dtype=object)
    cells = list(features.columns[column])
    if any(not isinstance(cell, int | float | None) for cell in cells):
        cells = [None if cell is None else str(cell) for cell in cells]
    shapes, weights = clean(given, crs, name), _read_weights(pa.chunked_array([cells]), None, name)
    weights[(shapely.area(shapes) == 0) & (weights > 0)] = np.nan
    boxes = Residents.in_polygons(name, given, weights, crs)
    are_boxes = np.allclose(shapely.area(given), boxes.size.prod(axis=0), rtol=1e-6, atol=0)
    if are_boxes and np.allclose(boxes.size, boxes.size[:, :1], rtol=1e-6, atol=0):
        return replace(boxes, shapes=None)
    return Residents.in_polygons(name, shapes, weights)


def _read_tiff(path: Path, name: str, crs: Any, option: str) -> Residents:
    rasterio = import_extra("rasterio", "raster", "Reading a GeoTIFF")
    if _has_foreign_sidecar(path):
        raise DataError(f"{name} {_FOREIGN}")
    try:
        with warnings.catch_warnings(action="ignore"), rasterio.open(path, driver="GTiff") as image:
            if "overview_file" in map(str.lower, image.tags(ns="OVERVIEWS")):
                raise DataError(f"{name} {_FOREIGN}")
            step = image.transform
            if image.count != 1 or step.b or step.d or step.is_identity:
                raise DataError(f"{name} must have one band, and lie north up on a map. Export it so.")
            if image.crs is None and crs is None:
                raise UsageError(f"{name} does not state its CRS. Give it with --{option}-crs.")
            units = [text for key, text in (image.tags() | image.tags(1)).items() if re.search("(?i)unit|name", key)]
            if _DENSITY.search(" ".join(map(str, [path.name, *image.units, *image.descriptions, *units]))):
                raise DataError(
                    f"{name} is a density by its name or its band's unit, and would misstate every crowd. "
                    "Use the version that counts the residents of each pixel."
                )
            crs = image.crs.to_wkt() if crs is None else crs
            parts, count = [], 0
            too_large = DataError(f"{name} has too many pixels to read. {CLIP}")
            if image.width * image.height > _MOST_TIFF_PIXELS:
                raise too_large
            height = max(1, _TIFF_BLOCK // image.width)
            for top in range(0, image.height, height):
                window = ((top, min(top + height, image.height)), (0, image.width))
                stored = image.read(1, window=window, masked=True)
                if stored.dtype.kind in "iu" and (stored == np.iinfo(stored.dtype).max).any():
                    raise DataError(f"{name} holds its type's largest number. Declare that as its nodata value.")
                values = np.ma.filled(stored.astype(float) * image.scales[0] + image.offsets[0], 0)
                row, column = np.nonzero(abs(values) > 1e-6 * abs(image.offsets[0]))  # an offset's rounding is nobody
                parts.append([column + 0.5, row + top + 0.5, values[row, column]])
                if (count := count + len(row)) > _MOST_POINTS:
                    raise too_large
    except rasterio.errors.RasterioError:
        raise DataError(f"{name} cannot be read as a GeoTIFF. Download or export it again.") from None
    column, row, weights = np.concatenate(parts, axis=1)
    size = np.broadcast_to([[abs(step.a)], [abs(step.e)]], (2, len(weights)))
    return Residents(name, step.c + column * step.a, step.f + row * step.e, size, weights, crs)


def _has_foreign_sidecar(tiff: Path) -> bool:
    """GDAL opens the mask and the overviews beside a TIFF in any format, and some formats name further sources."""
    for path in tiff.parent.iterdir():
        if re.fullmatch(rf"(?i){re.escape(tiff.name)}(\.msk|\.ovr)+", path.name):
            with path.open("rb") as file:
                if file.read(4) not in _TIFF_STARTS:
                    return True
    return False


def _inhabited(residents: Residents) -> Residents:
    """The units where someone lives, once all the weights are found sound."""
    name, weights = residents.name, residents.weights
    if negative := int((weights < 0).sum()):
        raise DataError(
            f"{name} has a negative population in {plural(negative, 'place')}. If that marks missing data, "
            "remove those rows, or declare it as the GeoTIFF's nodata value."
        )
    if not np.nansum(weights) < _MOST_RESIDENTS:
        raise DataError(f"{name}: a population is not a plain number of residents. Write it like 1250 or 7.5.")
    if not (weights > 0).any():
        raise DataError(f"{name} holds no residents. Check that it was exported with its rows.")
    if blank := int(np.isnan(weights).sum()):
        warn(f"{name}: left out {plural(blank, 'row')} without a population or without an area.", GeodpWarning)
    return residents.subset(weights > 0)


def _repeated(layer: Residents) -> int:
    """How many squares or polygons stand for the ground of another. Addresses, and single residents, may share one."""
    if layer.kind == "points" or (layer.weights == 1).all():
        return 0
    if layer.shapes is None:
        return len(layer) - len(np.unique(layer.x + 1j * layer.y))
    middles = shapely.point_on_surface(layer.shapes)
    if copies := len(layer) - len(np.unique(shapely.get_coordinates(middles) @ [1, 1j])):
        return copies
    # Borders are redrawn from year to year, so two polygons are the same ground if each holds the other's middle.
    holder, held = shapely.STRtree(middles).query(layer.shapes, "contains")
    return len(np.unique(held[(holder < held) & shapely.contains(layer.shapes[held], middles[holder])]))


def _continuous(residents: Residents) -> Residents:
    """Let the longitudes of a layer that spans the antimeridian run on past 180 degrees."""
    system, x = system_of(residents.crs), residents.x
    if system.projected or system.degrees != 1 or np.ptp(x) + residents.size[0].max() <= 180:
        return residents
    if residents.shapes is None:
        return replace(residents, x=x % 360) if np.ptp(x % 360) < np.ptp(x) else residents
    if np.ptp(shapely.get_coordinates(residents.shapes)[:, 0] % 360) >= 180:
        return residents
    turned = shapely.transform(residents.shapes, lambda lon, lat: (lon % 360, lat), interleaved=False)
    joined = shapely.make_valid(turned, method="structure", keep_collapsed=False)
    return Residents.in_polygons(residents.name, joined, residents.weights)


def first_positions(source: Any) -> tuple[Floats, Floats]:
    """Latitudes and longitudes of a file's or a table's sample. There are none for a pipe, or if they need hints."""
    if not isinstance(source, str | os.PathLike) or (str(source) != "-" and Path(source).is_file()):
        with suppress(GeodpError), warnings.catch_warnings(action="ignore"), _opened(source) as opened:
            _, sample, columns = read_table(opened, Hints())
            return read_pair(sample, columns.pairs[0])[:2]
    return np.empty(0), np.empty(0)


@contextmanager
def _opened(source: Any) -> Iterator[Source]:
    is_path = isinstance(source, str | os.PathLike)
    try:
        with formats.open_source(os.fspath(source)) if is_path else nullcontext(open_table(source).source()) as opened:
            yield opened
    except DataError as error:
        if POLYGON not in error.args[0]:
            raise
        raise DataError(f"{error.args[0].partition(POLYGON)[0]}these polygons cannot be read. {_WHOLE}") from None


def _is(name: str, choices: str) -> int:
    """1 if a word of a column's name is among the choices, alone or as in "xmin" and "yllcorner"."""
    return int(any(re.fullmatch(rf"[xy]?(?:{choices})(?:(?<=c)orner|[xy])?", word) for word in words(name)))


def _lattice_spacing(x: Floats, y: Floats) -> Floats | None:
    """The steps in x and y of the lattice that all points lie on, if they do, to within the rounding of a file."""
    steps = []
    for values in (x, y):
        gaps = np.diff(np.unique(values))
        if not len(gaps):
            return None
        multiples = np.rint(gaps / gaps[gaps < 1.5 * gaps.min()].mean())
        steps.append(float(f"{gaps.sum() / multiples.sum():.12g}"))
        if abs(np.cumsum(gaps / steps[-1] - multiples)).max() > 0.05:
            return None
    return np.array(steps)


def _is_filled(x: Floats, y: Floats, spacing: Floats) -> bool:
    """Whether many of the points have a next neighbour on the lattice, as squares do and rounded addresses do not."""
    nodes = np.unique(np.rint((x - x.min()) / spacing[0]) + 1j * np.rint((y - y.min()) / spacing[1]))
    return len(nodes) >= _FEWEST_FOR_A_GRID and bool(np.isin(nodes + 1, nodes).mean() >= 0.25)
