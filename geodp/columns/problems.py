"""Say what is wrong with a position, and how to mend it. No message holds a coordinate."""

import numpy as np

from geodp.columns.model import Pair
from geodp.columns.names import argument, label
from geodp.columns.values import Numbers
from geodp.crs import system_of

FAR_FROM_DEGREES = 1000  # a number this large is metres or scaled, and no typing error


def row_problem(names: list[str], pair: Pair, y: Numbers, x: Numbers, row: int) -> str:
    """Give the rule that an invalid row breaks and the fix, without a full stop. `y` and `x` are of all rows."""
    lat, lon = label(names, pair.lat), label(names, pair.lon)
    if pair.form:
        if y.unreadable[row]:
            return f"{lat} does not hold a point like those in the other rows. Correct it"
        lat, lon = f"the latitude in {lat}", f"the longitude in {lon}"
    for half, name, side, what in ((y, lat, pair.lat_side, "latitude"), (x, lon, pair.lon_side, "longitude")):
        if half.unreadable[row]:
            name += f" with {label(names, side)}" if side else ""
            return f"{name} cannot be read as a {'number' if pair.projected else what}. Write it as in 12.345"
    north, east = abs(y.values[row]), abs(x.values[row])
    if np.isnan(north) or np.isnan(east):
        empty, other = (lat, lon) if np.isnan(north) else (lon, lat)
        return f"{empty} is empty, while {other} is not. Fill in or empty both"
    if pair.projected or system_of(pair.crs).degrees != 1 or (north <= 90 and east <= 180):
        return "the position lies outside the area that its CRS can map. Check --crs"
    rule = f"{lat} is outside -90 to 90" if north > 90 else f"{lon} is outside -180 to 180"
    if north <= 180 and east <= 90 and not pair.form:
        if np.sum(np.abs(x.values) > 90) >= np.sum(np.abs(y.values) > 90):  # the others are the right way round
            return f"{rule}, while {lon} would fit. Swap the two in this row"
        flags = f"--lat {argument(names, pair.lon)} --lon {argument(names, pair.lat)}"
        return f"{rule}, while {lon} would fit. If the columns are swapped, pass {flags}. If not, correct the row"
    if min(north, east) > FAR_FROM_DEGREES:
        return f"{rule}. For projected x and y pass --crs with their EPSG code, and for degrees × 10⁷ pass --crs E7"
    if north <= 90 and 180 < x.values[row] <= 360:
        return f"{rule}. If longitudes run from 0 to 360, subtract 360 from those above 180"
    return f"{rule}. Correct it"
