"""Say what is wrong with a position, and how to mend it. No message holds a coordinate."""

import numpy as np

from geodp.columns.model import OR_DROP, Pair
from geodp.columns.names import argument, label
from geodp.columns.values import Numbers
from geodp.crs import system_of


def row_problem(names: list[str], pair: Pair, y: Numbers, x: Numbers, row: int) -> str:
    """Give the rule that an invalid row breaks, and the fix. `y` and `x` are the halves of all rows."""
    lat, lon = label(names, pair.lat), label(names, pair.lon)
    if pair.form:
        if y.unreadable[row]:
            return f"{lat} does not hold a point like those in the other rows. Correct it, {OR_DROP}"
        lat, lon = f"the latitude in {lat}", f"the longitude in {lon}"
    for half, name, side, what in ((y, lat, pair.lat_side, "latitude"), (x, lon, pair.lon_side, "longitude")):
        if half.unreadable[row]:
            name += f" with {label(names, side)}" if side else ""
            return f"{name} cannot be read as a {'number' if pair.projected else what}. Correct it, {OR_DROP}"
    north, east = abs(y.values[row]), abs(x.values[row])
    if np.isnan(north) or np.isnan(east):
        empty, other = (lat, lon) if np.isnan(north) else (lon, lat)
        return f"{empty} is empty, while {other} is not. Fill in or empty both, {OR_DROP}"
    if pair.projected or system_of(pair.crs).degrees != 1 or (north <= 90 and east <= 180):
        return f"the position lies outside the area that its CRS can map. Check --crs, {OR_DROP}"
    if 90 < north <= 180 and east <= 90 and not pair.form:
        rule = f"{lat} is outside -90 to 90, while {lon} would fit."
        if (np.abs(x.values) > 90).any():  # other rows are the right way round
            return f"{rule} Swap the two in this row, {OR_DROP}"
        flags = f"--lat {argument(names, pair.lon)} --lon {argument(names, pair.lat)}"
        return f"{rule} If all rows are swapped, pass {flags}. If not, correct this one, {OR_DROP}"
    rule = f"{lat} is outside -90 to 90" if north > 90 else f"{lon} is outside -180 to 180"
    if min(north, east) > 1000:
        return f"{rule}. For projected x and y pass --crs with their EPSG code, and for degrees × 10⁷ pass --crs E7."
    if north <= 90 and 180 < x.values[row] <= 360:
        return f"{rule}. If longitudes run from 0 to 360, subtract 360 from those above 180; {OR_DROP}"
    return f"{rule}. Correct it, {OR_DROP}"
