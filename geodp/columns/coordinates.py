"""Read a pair of columns as positions, and write reports back in its place.

`crs`, `angles`, `points` and `problems` are imported where a pair needs them, since valid degrees do not.
"""

import numpy as np
import pyarrow as pa

from geodp.columns.model import NO_FIX, OR_DROP, Pair, Positions
from geodp.columns.values import Floats, Numbers, Table, plain, read_numbers
from geodp.formats.cells import fixed_text

_NO_POSITION = (-999, -9999, -99999, NO_FIX, 5e-324)  # in both halves; the last is Baidu's, the least positive float
_NO_DEGREES = (-180, -999.9, -999.99, -9999.9, -9999.99, 999.9, 999.99, 9999, 99999, NO_FIX / 1e7)  # -180 is iOS's


def read_halves(rows: Table, pair: Pair) -> tuple[Numbers, Numbers]:
    """Read the two numbers of each row as they stand: unchecked, in the pair's own CRS, and NaN for a placeholder."""
    if pair.form:
        from geodp.columns.points import read_points

        lat, lon, unreadable = read_points(rows.column(pair.lat), pair.form)
        y, x = Numbers(lat, unreadable), Numbers(lon, unreadable)
    else:
        y, x = _read_half(rows, pair, "NS"), _read_half(rows, pair, "EW")
    if (absent := y.values == x.values).any():
        absent &= np.isin(y.values, _NO_POSITION + (() if pair.projected else _NO_DEGREES))
    if not pair.projected:
        absent |= (y.values == 91) & (x.values == 181)  # AIS's "not available"
    if absent.any():
        y, x = (half._replace(values=np.where(absent, np.nan, half.values)) for half in (y, x))
    return y, x


def _read_half(rows: Table, pair: Pair, sides: str) -> Numbers:
    array = plain(rows.column(pair.lat if sides == "NS" else pair.lon))
    numbers = read_numbers(array, mark=pair.mark)
    if pair.projected or (pair == Pair(pair.lat, pair.lon, pair.crs) and not numbers.unreadable.any()):
        return numbers
    from geodp.columns.angles import to_degrees, with_angles

    return to_degrees(with_angles(numbers, array, sides), rows, pair, sides)


def read_pair(rows: Table, pair: Pair) -> Positions:
    """Read the positions of some rows.

    (0, 0) and the usual placeholders are missing positions. Half a position is invalid: it is the mark of a shifted
    row, whose other half may sit in an innocent column.
    """
    y, x = read_halves(rows, pair)
    lat, lon, unreadable = y.values, x.values, y.unreadable | x.unreadable
    in_range = np.abs(lat).max(initial=0) <= 90 and np.abs(lon).max(initial=0) <= 180  # NaN is not
    if pair.crs is None and in_range and lat.all() and not unreadable.any():
        return Positions(lat.copy(), lon.copy(), unreadable, None)
    missing = ~((np.abs(lat) > 0) | (np.abs(lon) > 0))
    usable = np.isfinite(lat) & np.isfinite(lon) & ~(missing | unreadable)
    if pair.crs is None:
        usable &= (np.abs(lat) <= 90) & (np.abs(lon) <= 180)
    else:
        from geodp.crs import system_of, to_wgs84

        if not pair.projected:
            usable &= np.maximum(2 * np.abs(lat), np.abs(lon)) <= 180 / system_of(pair.crs).degrees
        lat, lon = np.full((2, len(usable)), np.nan)
        lat[usable], lon[usable] = to_wgs84(x.values[usable], y.values[usable], pair.crs)
        usable &= (np.abs(lat) <= 90) & np.isfinite(lon)
    invalid, problem = unreadable | ~(usable | missing), None
    if invalid.any():
        from geodp.columns.problems import row_problem

        problem = f"{row_problem(rows.schema.names, pair, y, x, int(invalid.argmax()))}, {OR_DROP}"
    return Positions(np.where(usable, lat, np.nan), np.where(usable, lon, np.nan), invalid, problem)


def write_pair(lat: Floats, lon: Floats, pair: Pair, decimals: int) -> dict[str, pa.Array]:
    """Give the columns that hold reports in place of a pair, null where NaN. Its other columns are left out."""
    present = ~(np.isnan(lat) | np.isnan(lon))
    if pair.crs is not None:
        from geodp.crs import from_wgs84

        x, y = np.full((2, len(present)), np.nan)
        x[present], y[present] = from_wgs84(lat[present], lon[present], pair.crs, decimals)
        lat, lon = y, x
    absent = None if present.all() else ~present
    if pair.integers:
        steps = np.rint(np.where(present, [lat, lon], 0) * pair.scale).astype(np.int64)
        return {pair.lat: pa.array(steps[0], mask=absent), pair.lon: pa.array(steps[1], mask=absent)}
    first, second = pa.array(lat, mask=absent), pa.array(lon, mask=absent)
    if not pair.form:
        return {pair.lat: first, pair.lon: second}
    from geodp.columns.points import write_points

    places = _places(pair, decimals)
    return {pair.lat: write_points(fixed_text(first, places), fixed_text(second, places), pair.form, present)}


def fixed_columns(pair: Pair, decimals: int) -> dict[str, int]:
    """Give the float columns that `write_pair` makes, and the decimals to print for each."""
    return {} if pair.form or pair.integers else dict.fromkeys((pair.lat, pair.lon), _places(pair, decimals))


def _places(pair: Pair, decimals: int) -> int:
    if pair.crs is None:
        return decimals
    from geodp.crs import crs_decimals

    return crs_decimals(pair.crs, decimals)
