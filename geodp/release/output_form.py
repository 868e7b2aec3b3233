"""How reports and times are written in a format with a geometry. This is decided from names and types alone."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from geodp.columns import Clock, Floats, Pair, check_clock
from geodp.crs import own_name
from geodp.formats import Format
from geodp.formats.model import Geometry, Source, unique_name
from geodp.release.plan import Plan
from geodp.release.run import Run


@dataclass(frozen=True)
class OutputForm:
    """How the rows of one input are written."""

    pairs: tuple[Pair, ...]  # the gate's pairs, each in the notation in which it is written
    geometry: Geometry
    clock: Clock | None  # written as one column of timestamps
    track: str | None  # a column to add, which makes all rows one line
    cannot_hold_missing: str | None  # the name of a format that has no room for a row without a position

    def finish(self, out: dict[str, pa.Array], seconds: Floats | None) -> dict[str, pa.Array]:
        """Columns that have passed the gate, in this form. `seconds` are their published times."""
        if self.clock and seconds is not None and not pa.types.is_timestamp(out[self.clock.columns[0]].type):
            kind = pa.timestamp("ms", "UTC" if self.clock.zoned else None)
            milliseconds = np.rint(np.nan_to_num(seconds) * 1000).astype(np.int64)
            out = {name: cells for name, cells in out.items() if name not in self.clock.columns[1:]}
            out[self.clock.columns[0]] = pa.array(milliseconds, kind, mask=np.isnan(seconds))
        if self.track:
            out[self.track] = pa.array(np.ones(len(out[self.pairs[0].lat]), np.int8))
        return out


def make_form(run: Run, plan: Plan, source: Source, format: Format) -> OutputForm | None:
    """Make the first pair a format's geometry where it needs one, and the time its own where it has a place for it."""
    pairs, user, time = plan.gate.pairs, plan.columns.user, plan.columns.time
    first, names = pairs[0], [*plan.gate.columns, *(name for pair in pairs for name in (pair.lat, pair.lon))]
    own = source.geometry if source.geometry and first.lat in (source.geometry.lat, source.geometry.lon) else None
    if not (format.needs_geometry or (own and format.holds_crs and not source.is_track)):
        return None
    lat, lon = (unique_name("lat", names), unique_name("lon", names)) if first.form else (first.lat, first.lon)
    keeps_crs = format.holds_crs and not own_name(first.crs)
    pair = Pair(lat, lon, first.crs, first.projected) if keeps_crs else Pair(lat, lon)
    roles = {role: getattr(own, role) for role in ("kind", "track", "segment", "elevation") if own}
    geometry = Geometry(lat, lon, crs=pair.crs, **{role: name for role, name in roles.items() if name in names})

    clock = time if format.holds_time and time in plan.gate.clocks else None
    if clock:
        check_clock(source.schema.names, clock, None, source.name)
    track = None
    users_apart = plan.user is None or user in names or user == source.named_user  # else a line would join several
    is_line = plan.is_log and plan.in_runs and users_apart and run.policy.for_tracks and not run.order_key
    if clock and is_line and not own:
        track = None if user in names else unique_name("track", names)
        geometry = replace(geometry, track=track or user)
    return OutputForm((pair, *pairs[1:]), geometry, clock, track, None if format.holds_missing else format.name)
