"""`Population`: a public layer that says how many live where. It is points, the squares of a grid, or polygons."""

import gzip
import hashlib
import os
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from geodp.columns import SAMPLE_ROWS
from geodp.crs import is_custom, to_wgs84
from geodp.errors import UsageError, shown_path
from geodp.noise import geodesy
from geodp.regions.geometry import Floats
from geodp.regions.layer_files import WEIGHT, first_positions, read_layer
from geodp.tables import printable
from geodp.units import format_distance, parse_distance, plural

_NEARLY_ALL = 0.9  # of a layer's residents and an input's rows, which make the two the same list
_SAME_PLACE_M = 10.0  # covers a copy that was rounded to four decimals


class Population:
    """A public layer of residents, read once to be used many times. A plain path serves wherever one is taken.

    It must be public: reports are placed by it, so a layer made from private rows would publish them.

    Parameters
    ----------
    source : path or table
        Points in any format that geodp reads, each weighing its ``population`` or else one. Or polygons with a
        ``population`` column. Or a GeoTIFF of residents per pixel, with the ``raster`` extra.
    crs : optional
        Anything that pyproj takes, or "gcj02" or "bd09". By default the source's own, or else WGS 84.
    cell : float or str, optional
        For points that stand for squares: their side, in metres or as text such as "200m". Points that plainly form a
        grid in their own CRS are taken as squares without it. They are the centres, unless the columns are named as
        corners are (``X_LLC``, ``y_sw``) or a European grid code says so.

    Attributes
    ----------
    total : float
        The number of residents.
    kind : {"points", "squares", "polygons"}
    cell : float or None
        The side of its squares in ground metres, to three digits.
    sha256 : str
        Of the file, or of a table's numbers.

    Examples
    --------
    >>> import pyarrow as pa
    >>> squares = pa.table({"x": [500_100, 500_300], "y": [5_000_100, 5_000_100], "population": [80, 45]})
    >>> Population(squares, crs=32632, cell="200m")
    <Population: 125 residents in 2 squares of 200 m>
    """

    def __init__(self, source: Any, *, crs: Any = None, cell: float | str | None = None, _option: str = WEIGHT) -> None:
        side = None if cell is None else parse_distance(cell, f"--{_option}-cell")
        given = {"crs": None if crs is None or is_custom(crs) else str(crs), "cell": side}
        self._options = {name: value for name, value in given.items() if value is not None}  # for a receipt
        self._option, is_path = _option, isinstance(source, str | os.PathLike)
        self._path = _existing(source, _option) if is_path else None
        self._table = None if is_path else source
        self.name = printable(shown_path(source)) if is_path else f"the {_option} layer"
        self._residents = residents = read_layer(source, self.name, crs, side, _option)
        self.total, self.kind = residents.total, residents.kind
        self.cell = float(f"{residents.sides().max():.3g}") if self.kind == "squares" else None
        self.sha256 = residents.digest
        if self._path:
            with self._path.open("rb") as stream:
                self.sha256 = hashlib.file_digest(stream, "sha256").hexdigest()
        self._identity = residents.digest, self.sha256, *self._options.items()  # all that cells and a receipt rest on

    @classmethod
    def _of(
        cls, source: Any, crs: Any = None, cell: float | str | None = None, *, option: str = WEIGHT
    ) -> "Population":
        """Like the constructor, but a Population is given back as it is, and a file is read again only if it changed.

        `option` is what messages call the layer, such as "prior".
        """
        if isinstance(source, Population):
            if crs is not None or cell is not None:
                raise UsageError(
                    f"a Population has its own CRS and cell. Leave out --{option}-crs and --{option}-cell."
                )
            return source
        if isinstance(source, str | os.PathLike):
            return _read_once(os.fspath(source), file_version(_existing(source, option)), crs, cell, option)
        return cls(source, crs=crs, cell=cell, _option=option)

    def _points(self, spacing: float, bounds: Sequence[float] | None = None) -> tuple[Floats, Floats, Floats]:
        """Latitudes, longitudes and weights: points as they are, and squares and polygons spread evenly.

        The points of one square or polygon are at most `spacing` metres apart. What does not reach into `bounds`
        (west, south, east and north, in degrees) is left out.
        """
        layer, units = self._residents, None
        if bounds is not None:
            (west, south, east, north), (lat, lon) = bounds, layer.centres
            reach = layer.sides().sum(axis=0) / 2 / geodesy.LONGEST_DEGREE * 1.02  # degrees from a unit's centre
            half = (east - west) % 360 / 2 or (east - west) / 2
            near = abs(geodesy.wrap(lon - west - half)) <= half + reach / np.cos(np.radians(lat))
            units = np.flatnonzero(near & (lat >= south - reach) & (lat <= north + reach))
        blocks = (np.stack(samples[:3]) for samples in layer.spread(spacing / layer.metres_per_unit, units))
        x, y, weight = np.concatenate([np.empty((3, 0)), *blocks], axis=1)
        lat, lon = to_wgs84(x, y, layer.crs)
        return lat, geodesy.wrap(lon), weight

    def _refuse_inputs(self, inputs: Iterable[Any]) -> None:
        """Raise `UsageError` if the layer is one of the private inputs, a copy of one, or the list of its positions.

        An input is a file, a folder, a table or a pair of arrays. A prior may list the same positions, since last
        year's events can be at this year's addresses.
        """
        for given in inputs:
            if isinstance(given, str | os.PathLike):
                files = Path(given).rglob("*") if Path(given).is_dir() else [Path(given)]
                same = self._path is not None and any(_same_content(self._path, file) for file in files)
            else:
                is_alike = type(given) is type(self._table) and hasattr(given, "equals")
                same = given is self._table or (is_alike and given.equals(self._table) is True)
            if same or (self._option == WEIGHT and self._lists_positions_of(given)):
                raise UsageError(
                    f"{self.name} is the input, a copy of it, or a list of its positions. Reports are placed by the "
                    f"layer, so one made from the private rows would publish them. Give --{self._option} a public "
                    "layer, such as a census grid, and keep it outside the input's folder."
                )

    def _lists_positions_of(self, given: Any) -> bool:
        """Whether the residents are the rows of a small input, in whatever format, order and CRS."""
        if self.total * _NEARLY_ALL > SAMPLE_ROWS:
            return False
        lat, lon = given if isinstance(given, tuple) else first_positions(given)
        present = np.isfinite(lat + lon)
        if not self.total * _NEARLY_ALL <= present.sum() <= self.total / _NEARLY_ALL:
            return False
        from scipy.spatial import KDTree

        rows = KDTree(np.column_stack(geodesy.to_ecef(lat[present], lon[present])))
        gaps = rows.query(np.column_stack(geodesy.to_ecef(*self._residents.centres)))[0]
        return bool(self._residents.weights[gaps <= _SAME_PLACE_M].sum() >= self.total * _NEARLY_ALL)

    def __len__(self) -> int:
        return len(self._residents)

    def __repr__(self) -> str:
        side = f" of {format_distance(self.cell)}" if self.cell else ""
        return f"<Population: {self.total:,.0f} residents in {plural(len(self), self.kind[:-1])}{side}>"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Population) and self._identity == other._identity

    def __hash__(self) -> int:
        return hash(self._identity)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_table": None}


def file_version(path: Path) -> tuple[object, ...]:
    """What changes when a file does, or one of the parts of a Shapefile."""
    parts = [path, *(path.with_suffix(suffix) for suffix in (".dbf", ".prj") if path.suffix.lower() == ".shp")]
    found = [part.stat() for part in parts if part.exists()]
    return tuple((about.st_dev, about.st_ino, about.st_size, about.st_mtime_ns, about.st_ctime_ns) for about in found)


@lru_cache(maxsize=8)
def _read_once(path: str, version: object, crs: Any, cell: Any, option: str) -> Population:
    return Population(path, crs=crs, cell=cell, _option=option)


def _existing(source: Any, option: str) -> Path:
    if not os.path.isfile(source):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        raise UsageError(f"{printable(shown_path(source))} is not a file. Give --{option} the path of a public layer.")
    return Path(source).resolve()


def _same_content(first: Path, second: Path) -> bool:
    """Whether two files hold the same bytes, once unzipped. It stops at the first difference, and reads no pipe."""
    with suppress(OSError, EOFError), ExitStack() as stack:
        if second.is_file():
            a, b = (stack.enter_context((gzip.open if p.suffix == ".gz" else open)(p, "rb")) for p in (first, second))
            while (block := a.read(1 << 16)) == b.read(1 << 16):
                if not block:
                    return True
    return False
