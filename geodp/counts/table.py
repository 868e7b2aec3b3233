"""Estimated counts by region, by region and group, and between regions; and the forms in which they are shown."""

import io
import itertools
import json
import math
import os
import re
import sys
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import shapely
from numpy.typing import ArrayLike, NDArray

from geodp.atomic_write import staged
from geodp.errors import UsageError, import_extra
from geodp.regions import OUTSIDE, Regions
from geodp.regions.geometry import feature_collection
from geodp.tables import html_table, printable, text_table
from geodp.units import parse_count

if TYPE_CHECKING:
    from geodp.release.receipt import Receipt

TOO_SMALL = "* too small for the noise: the estimate rests largely on the surroundings."
_MOST_SHOWN = 60  # rows in a notebook
_WIDEST_ARROW = 6.0  # points
_MOST_TICKS = 12


class Row(NamedTuple):
    """One region's counts. `reported` and `true` are None where they are not known."""

    region: str
    reported: float | None
    estimate: float
    low: float
    high: float
    too_small: bool
    true: float | None


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """What counts and flows, with groups or without, have in common. Each array has an axis for each of `_axes`."""

    regions: Regions
    reported: NDArray[Any] | None
    estimate: NDArray[np.float64]
    low: NDArray[np.float64]
    high: NDArray[np.float64]
    too_small: NDArray[np.bool_] | None = None
    true: NDArray[Any] | None = None
    notes: tuple[str, ...] = ()
    measure: str = "positions"
    receipt: "Receipt | None" = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        shape = tuple(map(len, self._axes().values()))
        kinds = {"reported": None, "estimate": float, "low": float, "high": float, "too_small": bool, "true": None}
        for name, kind in kinds.items():
            if getattr(self, name) is not None:
                values = np.array(getattr(self, name), dtype=kind)
                if values.shape != shape:
                    size = " by ".join(f"{side:,}" for side in shape)
                    raise UsageError(f"{name} needs {size} values: one for each region, then one for outside.")
                is_whole = kind is None and np.allclose(values, values.round(), 1e-12, 0) and values.max() < 2**53
                object.__setattr__(self, name, values.round().astype(np.int64) if is_whole else values)
        object.__setattr__(self, "notes", tuple(self.notes))

    def _axes(self) -> dict[str, Sequence[Any]]:
        """The columns that say which row is which, each with its distinct values."""
        return {"region": self.region}

    def _geometry(self) -> NDArray[np.object_]:
        """Each row's shape, or None."""
        return np.append(self.regions.shapes, [None]).repeat(len(self) // len(self.region))

    @property
    def region(self) -> tuple[str, ...]:
        """The regions' names, and then "(outside)"."""
        return (*self.regions.names, OUTSIDE)

    def __len__(self) -> int:
        return self.estimate.size

    def with_truth(self, true: ArrayLike) -> Self:
        """A copy that holds the true counts too. It carries no privacy.

        Parameters
        ----------
        true : array_like
            In the shape of `estimate`. For `Counts`, ``regions.tally(lat, lon)`` gives them.
        """
        return replace(self, true=np.asarray(true))

    @property
    def error(self) -> float | None:
        """The misplaced share: half the sum of the estimates' errors, over the true total. None without truth."""
        return self._misplaced(self.estimate)

    @property
    def reported_error(self) -> float | None:
        """The same share for the plain counts of reports."""
        return self._misplaced(self.reported)

    def _misplaced(self, counts: NDArray[Any] | None) -> float | None:
        if counts is None or self.true is None or not self.true.sum():
            return None
        return float(np.abs(counts - self.true.astype(float)).sum() / 2 / self.true.sum())

    @cached_property
    def decimals(self) -> int:
        """The decimals to show: 0, or enough for three digits where weights make all of them small."""
        largest = float(np.abs(self.estimate[np.isfinite(self.estimate)]).max(initial=0))
        return max(0, 2 - math.floor(math.log10(largest))) if 0 < largest < 20 else 0

    def _columns(self) -> dict[str, list[Any]]:
        """A value for each row: those of the axes, and then the numbers. `reported` may hold only None."""
        axes = self._axes()
        labels = dict(zip(axes, map(list, zip(*itertools.product(*axes.values()), strict=True)), strict=True))
        reported = np.full(len(self), None) if self.reported is None else self.reported
        numbers = {"reported": reported, "estimate": self.estimate, "low": self.low, "high": self.high}
        if self.true is not None:
            numbers |= {"true": self.true, "error": self.estimate - self.true}
        return labels | {name: values.ravel().tolist() for name, values in numbers.items()}

    def _flags(self) -> NDArray[np.bool_]:
        return np.zeros(len(self), bool) if self.too_small is None else self.too_small.ravel()

    def _shown(self) -> Sequence[int]:
        """The rows for people to read. Of a long table with several axes: the largest, each with all its groups."""
        if self.estimate.ndim == 1 or len(self) <= _MOST_SHOWN:
            return range(len(self))
        rows = np.arange(len(self)).reshape(-1, len(self._axes().get("group", [None])))
        largest = np.argsort(-self.estimate.reshape(rows.shape).sum(axis=1), kind="stable")
        return list(rows[largest[: np.clip(_MOST_SHOWN // rows.shape[1], 1, _MOST_SHOWN // 3)]].ravel())

    def _table(self) -> tuple[list[str], list[list[str]]]:
        """Headers and cells for people to read. Names are safe for a terminal, and not yet for HTML."""
        columns = {name: values for name, values in self._columns().items() if values[0] is not None}
        rows, flags, names = [], self._flags(), len(self._axes())
        for at in self._shown():
            cells = [values[at] for values in columns.values()]
            first, *others = (printable(str(cell)) for cell in cells[:names])
            counts = (f"{cell:z,.{self.decimals}f}" for cell in cells[names:])
            rows.append([first + (" *" if flags[at] else ""), *others, *counts])
        return list(columns), rows

    def _footnotes(self) -> list[str]:
        lines = [TOO_SMALL] if self._flags().any() else []
        if self.error is not None:
            plain = "" if self.reported_error is None else f", {self.reported_error:.1%} by plain counting"
            lines.append(f"Misplaced: {self.error:.1%} by the estimates{plain}.")
        return [*lines, *map(printable, self.notes)]

    def _text(self) -> str:
        headers, rows = self._table()
        rest = f"\nOnly the largest are shown: {len(rows):,} of {len(self):,} rows. Save the table for all."
        return text_table(headers, rows, len(self._axes())) + rest * (len(rows) < len(self))

    def __repr__(self) -> str:
        return "\n".join([self._text(), *self._footnotes()])

    def _repr_html_(self) -> str:
        headers, rows = self._table()
        if len(rows) > _MOST_SHOWN:
            rows[_MOST_SHOWN - 2 : -1] = [[f"... {len(rows) - _MOST_SHOWN + 1:,} more"]]
        elif len(rows) < len(self):
            rows.append([f"... {len(self) - len(rows):,} smaller"])
        return html_table(headers, rows, self._footnotes(), len(self._axes()))

    def to_pandas(self) -> Any:
        """A DataFrame with the rows and columns of the CSV, then ``too_small`` where it is known."""
        import pandas as pd

        flags = {} if self.too_small is None else {"too_small": self._flags()}
        return pd.DataFrame(self._columns() | flags)

    def to_geopandas(self) -> Any:
        """A GeoDataFrame in WGS 84 of the rows that have a shape, so without ``(outside)``.

        It has the columns of `to_pandas`, then the regions' own. Where a name is taken, theirs gets `region_` in front.
        A flow's shape is a line from its origin to its destination.
        """
        geopandas = import_extra("geopandas", "plot", "to_geopandas")
        shapes = self._geometry()
        has_shape = ~shapely.is_missing(shapes)
        frame = self.to_pandas()[has_shape].reset_index(drop=True)
        for name, values in self.regions.attributes.items() if "region" in frame else ():
            label = name
            while label in (*frame, "geometry"):
                label = f"region_{label}"
            if name != "region" or tuple(values) != self.regions.names:
                frame[label] = [value for value in values for _ in range(len(frame) // len(values))]
        return geopandas.GeoDataFrame(frame, geometry=shapes[has_shape], crs=4326)

    def write(self, path: str | os.PathLike[str], *, force: bool = True) -> None:
        """Save the table, whole or not at all.

        In CSV, a name that a spreadsheet would run as a formula gets an apostrophe in front. The other formats add
        each row's shape, of which ``(outside)`` has none.

        Parameters
        ----------
        path : str or os.PathLike
            Ending in .csv, .geojson, .parquet (GeoParquet) or .gpkg (with the ``gis`` extra). "-" writes CSV to
            standard output.
        force : bool
            Replace a file that is there.
        """
        if str(path) == "-":
            sys.stdout.write(_csv(self).decode())
            return
        check_suffix(Path(path))
        content = _WRITERS[Path(path).suffix.lower()](self)  # made in memory, so that a full disk is a plain OSError
        with staged(Path(path), force=force) as partial:
            partial.write_bytes(content)


@dataclass(frozen=True, eq=False, repr=False)
class Counts(Table):
    """How many are in each region. Every array has one entry for each region, and then one for ``(outside)``.

    Iterating gives rows, and ``counts["Harlem"]`` gives one. Saved, the columns are
    ``region,reported,estimate,low,high``, and ``true,error`` after `with_truth`.

    Parameters
    ----------
    regions : Regions
    reported : array_like or None
        The plain count of reports, where there is such a thing.
    estimate, low, high : array_like
        The estimate of the true count, and its 95% interval.
    too_small : array_like of bool, optional
        Whether the region is too small for the noise.
    true : array_like, optional
        The true counts, as `with_truth` adds them. They carry no privacy.
    notes : tuple of str
        What a reader should know about these figures.
    measure : str
        What is counted, for a legend: "positions", "people" or "total fare".
    receipt : Receipt, optional
        That of the release which was counted.
    is_mean : bool
        Whether the figures are means, which cannot be added up or divided by area.

    Examples
    --------
    >>> park = Regions.circle(lat=40.78, lon=-73.97, radius="2km")
    >>> counts = Counts(park, reported=[70, 30], estimate=[88, 12], low=[80, 4], high=[96, 20]).with_truth([90, 10])
    >>> counts["within 2 km"].estimate, counts.error, counts.reported_error
    (88.0, 0.02, 0.2)
    """

    is_mean: bool = False

    @cached_property
    def _rows(self) -> dict[str, Row]:
        arrays = (self.reported, self.estimate, self.low, self.high, self._flags(), self.true)
        columns = ([None] * len(self) if values is None else values.tolist() for values in arrays)
        return {row[0]: Row(*row) for row in zip(self.region, *columns, strict=True)}

    def __iter__(self) -> Iterator[Row]:
        return iter(self._rows.values())

    def __contains__(self, name: object) -> bool:
        return name in self._rows

    def __getitem__(self, name: str) -> Row:
        return self._rows[name]

    def plot(self, ax: Any = None, *, per_km2: bool = False, cmap: Any = "viridis") -> Any:
        """Draw the regions, shaded by their estimates, with Matplotlib. Those too small for the noise are hatched.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        per_km2 : bool
            Divide each estimate by its region's area in square kilometres.
        cmap : str or matplotlib.colors.Colormap

        Returns
        -------
        matplotlib.axes.Axes
            Save it with ``ax.figure.savefig("counts.pdf")``.
        """
        if per_km2 and self.is_mean:
            raise UsageError("a mean cannot be divided by area. Leave per_km2 out.")
        ax, shapes = _or_new(ax), _side_by_side(self.regions.shapes)
        values = self.estimate[:-1] / (self.regions.areas / 1e6 if per_km2 else 1)
        shaded = _draw(ax, shapes, array=values, cmap=cmap, edgecolor="white", linewidth=0.4)
        shaded.set_clim(None if self.is_mean else 0, None)
        label = _literal(f"estimated {self.measure}{' per km²' if per_km2 else ''}")
        ax.figure.colorbar(shaded, ax=ax, shrink=0.7, label=label, format="{x:,.10g}")
        if (is_small := self._flags()[:-1]).any():
            _draw(ax, shapes[is_small], facecolor="none", edgecolor="white", linewidth=0, hatch="///")
            ax.text(0, -0.02, "Hatched: too small for the noise.", transform=ax.transAxes, va="top", size="small")
        return ax


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Grouped(Table):
    """A table whose last axis is the group."""

    groups: tuple[Any, ...]
    by: str = "group"

    def _axes(self) -> dict[str, Sequence[Any]]:
        return {**super()._axes(), "group": self.groups}

    def _one(self, group: Any) -> dict[str, Any]:
        """The fields of one group's table."""
        if group not in self.groups:
            raise KeyError(group)
        own = {each.name: getattr(self, each.name) for each in fields(Table)}
        at = self.groups.index(group)
        return {name: value[..., at] if isinstance(value, np.ndarray) else value for name, value in own.items()}


@dataclass(frozen=True, eq=False, repr=False)
class GroupCounts(_Grouped):
    """How many of each group are in each region. ``geodp.count(..., by=)`` makes one.

    The arrays are those of `Counts`, indexed [region, group], and a region's groups sum to its own estimate.
    ``counts[8]`` gives the `Counts` of one group. Saved, the columns are ``region,group,reported,estimate,low,high``.

    Parameters
    ----------
    regions, reported, estimate, low, high, too_small, true, notes, measure, receipt
        As for `Counts`.
    groups : tuple
        Hours from 0 to 23, weekdays from "Monday", days as "2024-05-01", months as "2024-05", or a column's values.
    by : str
        What the groups are, for a legend.
    """

    def __getitem__(self, group: Any) -> Counts:
        return Counts(**self._one(group))

    def plot(self, ax: Any = None, *, regions: Sequence[str] | None = None) -> Any:
        """Draw some regions' estimates from group to group, each with its interval, with Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        regions : sequence of str, optional
            Their names. By default, the four largest.

        Returns
        -------
        matplotlib.axes.Axes
        """
        names = [regions] if isinstance(regions, str) else regions
        if unknown := [name for name in names or () if name not in self.region]:
            raise UsageError(f'there is no region "{printable(str(unknown[0]))}". Their names are in .region.')
        largest = np.argsort(-self.estimate[:-1].sum(axis=1))[:4].tolist()
        chosen = largest if names is None else [self.region.index(name) for name in names]
        ax, places, lines = _or_new(ax), np.arange(len(self.groups)), []
        for region in chosen:
            lines += ax.plot(places, self.estimate[region], marker="." if len(places) < 100 else None)
            ax.fill_between(places, self.low[region], self.high[region], color=lines[-1].get_color(), alpha=0.2, lw=0)
        ticks = places[:: math.ceil(len(places) / _MOST_TICKS)]
        labels = [_literal(self.groups[at]) for at in ticks]
        ax.set_xticks(ticks, labels, **({"rotation": 30, "ha": "right"} if max(map(len, labels)) > 4 else {}))
        ax.set(xlabel=_literal(self.by), ylabel=_literal(f"estimated {self.measure}, with 95% intervals"))
        ax.set_ylim(bottom=0)
        ax.legend(lines, [_literal(self.region[region]) for region in chosen], frameon=False)
        return ax


@dataclass(frozen=True, eq=False, repr=False)
class Flows(Table):
    """How many rows go from each region to each other. ``geodp.count(..., flows=True)`` makes one.

    The arrays are those of `Counts`, indexed [origin, destination], with ``(outside)`` last on both axes. Saved, the
    columns are ``origin,destination,reported,estimate,low,high``.

    Parameters
    ----------
    regions, reported, estimate, low, high, too_small, true, notes, measure, receipt
        As for `Counts`.
    """

    measure: str = "trips"

    def _axes(self) -> dict[str, Sequence[Any]]:
        return {"origin": self.region, "destination": self.region}

    def _geometry(self) -> NDArray[np.object_]:
        middles = shapely.get_coordinates(shapely.point_on_surface(self.regions.shapes))
        lines = np.full(self.estimate.shape[:2], None)
        lines[:-1, :-1] = shapely.linestrings(np.stack(np.broadcast_arrays(middles[:, None], middles), axis=2))
        return lines.repeat(len(self) // lines.size)

    def plot(self, ax: Any = None, *, most: int = 30) -> Any:
        """Draw the largest flows between different regions as arrows, with Matplotlib.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. By default, in a new figure.
        most : int
            How many arrows to draw.

        Returns
        -------
        matplotlib.axes.Axes
        """
        ax, shapes = _or_new(ax), _side_by_side(self.regions.shapes)
        _draw(ax, shapes, facecolor="0.92", edgecolor="white", linewidth=0.6)
        middles = shapely.get_coordinates(shapely.point_on_surface(shapes))
        between = np.where(
            np.eye(len(shapes)), 0, self.estimate[:-1, :-1].reshape(len(shapes), len(shapes), -1).sum(axis=2)
        )
        largest = np.argsort(-between, axis=None)[: min(parse_count(most, "most"), np.count_nonzero(between))]
        for origin, destination in zip(*np.unravel_index(largest[::-1], between.shape), strict=True):
            width = _WIDEST_ARROW * between[origin, destination] / between.max()
            shape = f"simple,tail_width={width:.3f},head_width={width + 4:.3f},head_length={width + 4:.3f}"
            style = {
                "arrowstyle": shape,
                "mutation_scale": 1,
                "connectionstyle": "arc3,rad=0.2",
                "lw": 0,
                "alpha": 0.75,
            }
            ax.annotate("", middles[destination], middles[origin], arrowprops=style)
        caption = _literal(f"Widest arrow: {between.max():,.{self.decimals}f} estimated {self.measure}.")
        ax.text(0, -0.02, caption, transform=ax.transAxes, va="top", size="small")
        return ax


@dataclass(frozen=True, eq=False, repr=False)
class GroupFlows(_Grouped, Flows):
    """How many rows of each group go from each region to each other. ``geodp.count(..., flows=True, by=)`` makes one.

    The arrays are indexed [origin, destination, group], and a flow's groups sum to its own estimate. ``flows[8]`` gives
    the `Flows` of one group. Saved, the columns are ``origin,destination,group,reported,estimate,low,high``.

    Parameters
    ----------
    regions, reported, estimate, low, high, too_small, true, notes, measure, receipt, groups, by
        As for `GroupCounts`.
    """

    def __getitem__(self, group: Any) -> Flows:
        return Flows(**self._one(group))


def check_suffix(path: Path) -> None:
    """Refuse a name that tells no format for counts, or one whose extra is not installed."""
    if path.suffix.lower() not in _WRITERS:
        raise UsageError(
            f"{path}: counts are saved as CSV or GeoJSON, Parquet or GeoPackage. End the name with .csv or .geojson, "
            "or with .parquet or .gpkg."
        )
    if _WRITERS[path.suffix.lower()] is _geopackage:
        _pyogrio()


def _saved(table: Table) -> dict[str, list[Any]]:
    """The columns, with two more decimals than are shown. Whole numbers are integers, and unknown ones None."""

    def rounded(value: Any) -> Any:
        if not isinstance(value, float):
            return value
        value = round(value, table.decimals + 2)
        return int(value) if value.is_integer() else value if math.isfinite(value) else None

    return {name: list(map(rounded, values)) for name, values in table._columns().items()}


def _csv(table: Table) -> bytes:
    columns, cell = _saved(table), lru_cache(maxsize=1 << 16)(_csv_cell)  # names repeat from row to row
    return "".join(",".join(map(cell, row)) + "\n" for row in (columns, *zip(*columns.values(), strict=True))).encode()


def _csv_cell(value: Any) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value)
    name = printable(value)
    if unicodedata.normalize("NFKC", name).lstrip()[:1] in tuple("=+-@") and not re.fullmatch(r"-\d+(\.\d+)?", name):
        name = "'" + name
    # Semicolons are quoted too: in much of the world a spreadsheet would start a new cell there.
    return '"' + name.replace('"', '""') + '"' if re.search(r'[",;]', name) else name


def _geojson(table: Table) -> bytes:
    collection = feature_collection(table._geometry(), _saved(table) | {"too_small": table._flags().tolist()})
    return (json.dumps(collection, ensure_ascii=False) + "\n").encode()


def _arrow(table: Table) -> Any:
    import pyarrow as pa

    columns = table._columns()
    if not all(isinstance(group, int) for group in columns.get("group", ())):
        columns["group"] = list(map(str, columns["group"]))
    if table.reported is None:
        columns["reported"] = pa.nulls(len(table), pa.float64())
    shapes = pa.array(shapely.to_wkb(table._geometry()), pa.binary())
    return pa.table({**columns, "too_small": table._flags(), "geometry": shapes})


def _parquet(table: Table) -> bytes:
    from pyarrow import parquet

    column = {"encoding": "WKB", "geometry_types": []}  # with no CRS, which means longitude and latitude on WGS 84
    geo = {"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": column}}
    parquet.write_table(_arrow(table).replace_schema_metadata({"geo": json.dumps(geo)}), file := io.BytesIO())
    return file.getvalue()


def _pyogrio() -> Any:
    return import_extra("pyogrio", "gis", "Writing a GeoPackage")


def _geopackage(table: Table) -> bytes:
    options = {"driver": "GPKG", "layer": "counts", "geometry_name": "geometry", "geometry_type": "Unknown"}
    _pyogrio().write_arrow(_arrow(table), file := io.BytesIO(), crs="EPSG:4326", **options)
    return file.getvalue()


_WRITERS: dict[str, Callable[[Table], bytes]] = {
    **dict.fromkeys(("", ".csv", ".txt"), _csv),
    **dict.fromkeys((".geojson", ".json"), _geojson),
    **dict.fromkeys((".parquet", ".geoparquet"), _parquet),
    ".gpkg": _geopackage,
}


def _or_new(ax: Any) -> Any:
    return import_extra("matplotlib.pyplot", "plot", "A figure").subplots(layout="constrained")[1] if ax is None else ax


def _literal(text: object) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return printable(str(text)).replace("$", r"\$")


def _side_by_side(shapes: Any) -> Any:
    """The shapes, with western longitudes moved past 180 where that brings them closer together."""
    lon = shapely.get_coordinates(shapes)[:, 0]
    if np.ptp(lon % 360) > np.ptp(lon) - 180:
        return shapes
    return shapely.transform(shapes, lambda points: np.column_stack([points[:, 0] % 360, points[:, 1]]))


def _draw(ax: Any, shapes: Any, **style: Any) -> Any:
    """Add polygons to bare axes on which a metre north is as long as a metre east."""
    from matplotlib.collections import PatchCollection
    from shapely.plotting import patch_from_polygon

    drawn = ax.add_collection(PatchCollection(map(patch_from_polygon, shapely.orient_polygons(shapes)), **style))
    ax.autoscale_view()
    ax.set_aspect(1 / max(math.cos(math.radians(np.mean(ax.dataLim.intervaly))), 0.05))
    ax.set_axis_off()
    return drawn
