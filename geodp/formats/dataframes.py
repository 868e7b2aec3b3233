"""Tables in memory (pandas, GeoPandas, Polars, Arrow) as Arrow batches, and back to the kind that they were."""

from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from geodp.errors import DataError, UsageError
from geodp.formats.limits import CHUNK_ROWS
from geodp.formats.model import Chunk, Geometry, Source, told_apart, unique_name

Numbers = NDArray[np.int64]

# An object from one of these packages holds no more than its text shows. Any other may carry a position unseen.
_PLAIN_PACKAGES = {"builtins", "datetime", "decimal", "fractions", "numpy", "pandas", "pathlib", "shapely", "uuid"}


class TableInMemory:
    """A table as Arrow rows. Of the `unreadable` columns, the rows hold only the text that their objects print as."""

    def __init__(
        self,
        rows: pa.Table,
        convert: Callable[[pa.Table], Any] = lambda rows: rows,
        geometry: Geometry | None = None,
        unreadable: tuple[str, ...] = (),
    ) -> None:
        names = told_apart(rows.column_names)
        self._rows = rows if names == rows.column_names else rows.rename_columns(names)
        self._convert, self.geometry, self.unreadable = convert, geometry, unreadable

    def source(self, name: str = "the table") -> Source:
        return Source(name, "table", self._rows.schema, self._chunks(), "row", self.geometry)

    def _chunks(self) -> Iterator[Chunk]:
        for start in range(0, max(len(self._rows), 1), CHUNK_ROWS):
            columns = [column.combine_chunks() for column in self._rows.slice(start, CHUNK_ROWS).columns]
            rows = pa.RecordBatch.from_arrays(columns, schema=self._rows.schema)
            yield Chunk(rows, np.arange(len(rows)) + start + 1)  # type: ignore[arg-type]

    def rebuild(self, rows: pa.Table, numbers: Numbers, unchanged: Collection[str], keep_numbers: bool) -> Any:
        """New `rows` as the kind of table that this was.

        `numbers` are their places in this table, from 0, and the `unchanged` columns hold what they did. With
        `keep_numbers`, an index of row numbers stays.
        """
        return self._convert(rows)


def open_table(table: Any, numbered: bool | None = None) -> TableInMemory:
    """Any table in memory. `numbered` says whether a pandas index is row numbers, where that is already decided."""
    packages = packages_of(table)
    if "pandas" in packages and hasattr(table, "columns"):
        return _PandasTable(table, numbered)
    if "polars" in packages and hasattr(table, "lazy"):
        return TableInMemory(table.lazy().collect().to_arrow(), lambda rows: _to_polars(rows, table))
    if isinstance(table, pa.RecordBatch):
        return TableInMemory(
            pa.table(table), lambda rows: pa.record_batch({n: rows[n].combine_chunks() for n in rows.column_names})
        )
    if hasattr(table, "__arrow_c_stream__"):
        with suppress(pa.ArrowInvalid):  # a single column speaks it too
            return TableInMemory(
                table if isinstance(table, pa.Table) else pa.RecordBatchReader.from_stream(table).read_all()
            )
    raise UsageError(
        "table must be a pandas, GeoPandas, Polars, Arrow or Dask table, or speak the Arrow stream interface. "
        "For a path, use fuzz_file."
    )


def packages_of(table: Any) -> set[str]:
    """The packages that a table's class comes from, told without importing any."""
    return {kind.__module__.partition(".")[0] for kind in type(table).__mro__}


def _to_polars(rows: pa.Table, original: Any) -> Any:
    import polars

    enums = {name: kind for name, kind in original.collect_schema().items() if isinstance(kind, polars.Enum)}
    kept = [name for name in enums if name in rows.column_names and pa.types.is_dictionary(rows[name].type)]
    frame = polars.from_arrow(rows).cast({name: enums[name] for name in kept})
    return frame.lazy() if isinstance(original, polars.LazyFrame) else frame


class _PandasTable(TableInMemory):
    """Every column and index level as an Arrow column; the active geometry as two.

    Columns that come through unchanged are taken from the frame itself, so they keep their dtype exactly.
    `numbered` says whether the index is row numbers, where that was decided for all partitions at once.
    """

    def __init__(self, frame: Any, numbered: bool | None = None) -> None:
        import pandas as pd

        names = told_apart(list(map(str, frame.columns)))
        self._labels = {name: own if name == str(own) else name for name, own in zip(names, frame.columns, strict=True)}
        if names != list(map(str, frame.columns)):
            frame = frame.set_axis(list(self._labels.values()), axis="columns")
        self._frame = frame
        self._active = getattr(frame, "active_geometry_name", None)
        self._series = {name: frame[label] for name, label in self._labels.items() if label != self._active}
        # Plain row numbers say nothing of a place. Any other index is judged like a column.
        self._levels: dict[str, Any] = {}
        if not (counts_rows(frame.index) if numbered is None else numbered):
            for number, label in enumerate(frame.index.names):
                name = unique_name("index" if label is None else str(label), [*self._labels, *self._levels])
                self._levels[name] = label
                self._series[name] = pd.Series(frame.index.get_level_values(number))
        arrays = {name: _to_arrow(series) for name, series in self._series.items()}
        unreadable = tuple(name for name, series in self._series.items() if _is_opaque(series))
        geometry = None
        if self._active is not None:
            lat, lon = (unique_name(f"{self._active}.{axis}", list(arrays)) for axis in "yx")
            geometry = Geometry(lat, lon, crs=frame.crs and frame.crs.to_string(), crs_unknown=frame.crs is None)
            arrays[lon], arrays[lat] = map(pa.array, _coordinates(frame.geometry))
        super().__init__(pa.table(arrays), geometry=geometry, unreadable=unreadable)

    def rebuild(self, rows: pa.Table, numbers: Numbers, unchanged: Collection[str], keep_numbers: bool) -> Any:
        import pandas as pd

        def column(name: str) -> Any:
            if name not in unchanged:
                return rows[name].to_pandas()
            series = self._series[name].take(numbers).reset_index(drop=True)
            is_category = isinstance(series.dtype, pd.CategoricalDtype)
            return series.cat.remove_unused_categories() if is_category else series

        kept = set(rows.column_names)
        columns = {
            label: self._points(rows) if label == self._active else column(name)
            for name, label in self._labels.items()
            if name in kept or (label == self._active and self.geometry and self.geometry.lat in kept)
        }
        added = [name for name in rows.column_names if name not in self._rows.column_names]
        columns |= {name: rows[name].to_pandas() for name in added}
        safe = pd.DataFrame(columns, index=pd.RangeIndex(len(numbers)))
        safe.attrs = {}
        if levels := [name for name in self._levels if name in kept]:
            index = pd.MultiIndex.from_arrays(
                [column(name) for name in levels], names=[self._levels[n] for n in levels]
            )
            safe.index = index if len(levels) > 1 else index.get_level_values(0)
        elif keep_numbers and not self._levels and not self._index_repeats(self._series.keys() - unchanged):
            safe.index = self._frame.index if len(numbers) == len(self._frame) else self._frame.index[numbers]
        if self._active is None or self._active not in columns:
            return safe
        import geopandas

        return geopandas.GeoDataFrame(safe, geometry=self._active, crs=self._frame.crs)

    def _index_repeats(self, hidden: set[str]) -> bool:
        """Whether the row numbers are really a copy of a column that is not released as it is."""
        numeric = (self._series[name] for name in hidden if self._series[name].dtype.kind in "iuf")
        return any(np.array_equal(series.to_numpy(float, na_value=np.nan), self._frame.index) for series in numeric)

    def _points(self, rows: pa.Table) -> Any:
        import shapely

        assert self.geometry
        x, y = (rows[name].to_numpy() for name in (self.geometry.lon, self.geometry.lat))
        return np.where(np.isnan(x), np.array(None), shapely.points(x, y))


def counts_rows(index: Any) -> bool:
    """Whether an index is row numbers, as filtering or sorting leaves them: too small for cell ids or coordinates."""
    if index.name is not None or index.dtype.kind not in "iu":
        return False
    return not len(index) or bool(index.min() >= 0 and index.max() < max(2**20, 10 * len(index)))


def _is_opaque(series: Any) -> bool:
    """Whether a column holds Python objects of which the adviser would see only a part."""
    values = series.cat.categories if series.dtype == "category" else series
    return bool(values.dtype == object and _holds_foreign(values.to_numpy()))


def _holds_foreign(cells: Collection[Any]) -> bool:
    kinds = set(map(type, cells))
    if any(kind.__module__.partition(".")[0] not in _PLAIN_PACKAGES or "__call__" in vars(kind) for kind in kinds):
        return True
    if not (nested := kinds & {list, tuple, set, frozenset, dict, np.ndarray}):
        return False
    containers = (cell for cell in cells if type(cell) in nested)
    flat = ([*c, *c.values()] if type(c) is dict else c.flat if type(c) is np.ndarray else c for c in containers)
    return _holds_foreign([item for items in flat for item in items])


def _to_arrow(series: Any) -> pa.Array:
    if str(series.dtype) != "geometry":
        try:
            return pa.array(series, from_pandas=True)
        except (pa.ArrowException, TypeError, ValueError, OverflowError):
            pass  # mixed or foreign objects: they are read as their text
    missing = series.isna().tolist()
    return pa.array([None if gap else str(cell) for cell, gap in zip(series, missing, strict=True)], pa.string())


def _coordinates(points: Any) -> tuple[Any, Any]:
    import shapely

    shapes = np.asarray(points)
    if (shapely.get_type_id(shapes) > shapely.GeometryType.POINT).any():
        raise DataError(
            "the table: its geometry must be points. A polygon's shape gives its place away, so use centroids; "
            "for lines, use one row to a vertex (get_coordinates), or fuzz_file."
        )
    present = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
    xy = np.full((2, len(shapes)), np.nan)
    xy[:, present] = shapely.get_coordinates(shapes[present]).T
    return xy[0], xy[1]
