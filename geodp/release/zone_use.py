"""Zones fail closed: a run stops if they do not fit its data, as after a slip in a place or a user's id."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import NamedTuple

from geodp.errors import DataError, warn
from geodp.formats.model import Source
from geodp.noise.pseudonyms import folded_id
from geodp.release.outside_zones import ZoneFilter
from geodp.units import listed, plural


class ZoneUse(NamedTuple):
    """The users who have a row, and the numbers of the zones that hide one. It only decides whether the run stops."""

    users: set[str]
    hiding: set[int]


class CheckedZones(ZoneFilter):
    def use_in(self, source: Source, mistyped: bool) -> ZoneUse:
        """What the zones find in a source; or what they would, if `mistyped` by a sign or a swap of the two numbers."""
        own, found, wanted = self.for_all_like(source), ZoneUse(set(), set()), self._users()
        for chunk in source.chunks:
            positions, codes, names = own._read(chunk.rows)
            found.users.update(wanted if self.job.one_user else wanted.intersection(map(folded_id, names)))
            for lat, lon, *_ in positions:
                slips = [(-lat, lon), (lat, -lon), (-lat, -lon), (lon.clip(-90, 90), lat)]
                for north, east in slips if mistyped else [(lat, lon)]:
                    found.hiding.update(self.zones._hiding(north, east, codes, names)[1])
            if found.users == wanted and len(found.hiding) == len(self.zones):
                break
        return found

    def _users(self) -> set[str]:
        return {folded_id(user) for zone in self.zones for user in zone.users}

    def _whole_use(self, uses: Iterable[object]) -> ZoneUse:
        """`uses` is read only until the zones have found all."""
        found, wanted = ZoneUse(set(), set()), len(self._users())
        for use in (use for use in uses if isinstance(use, ZoneUse)):
            found.users.update(use.users)
            found.hiding.update(use.hiding)
            if len(found.users) == wanted and len(found.hiding) == len(self.zones):
                break
        return found

    def check_use(self, scan: Callable[[bool], Iterable[object]]) -> None:
        """Stop unless every zone's user is in the data, and has a zone that hides a row."""
        if self.job.allow_unused_zones:
            return
        found, unless = self._whole_use(scan(False)), "If that is expected, pass --allow-unused-zones."
        if absent := len(self._users() - found.users):
            raise DataError(
                f"the zones name {plural(absent, 'user')} with no row in the data, whom they would not hide. Compare "
                f"`geodp zone list` with the ids in the data, or pass --user, --user-from or --one-user. {unless}"
            )
        owned = defaultdict[frozenset[str], set[int]](set)
        for number, zone in enumerate(self.zones, 1):
            owned[frozenset(zone.users)].add(number)
        if not (idle := {*range(1, len(self.zones) + 1)} - found.hiding):
            return
        wrong = {number for numbers in owned.values() if numbers <= idle for number in numbers}
        wrong = wrong or idle & self._whole_use(scan(True)).hiding
        problem = (
            f"no row lies in zone {listed(map(str, sorted(wrong or idle)))}. If the data goes to that place, it is NOT "
            "hidden: check the signs and the order of the latitude and longitude in `geodp zone list`."
        )
        if wrong:
            raise DataError(f"{problem} {unless}")
        warn(problem)
