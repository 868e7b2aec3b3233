"""Find the array of records in a JSON document, such as {"data": {"stations": [...]}}, in one pass.

An array's name is the keys that lead to it, joined by dots. Arrays of one name, as in [{"points": [...]}, ...], are
read as one. Of the rest of the document, only the ids of such trips are given out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import chain, repeat
from typing import Any

from geodp.errors import NoPositionsError, UsageError, shown_path
from geodp.formats.jsonwalk import Item, JsonWalk
from geodp.formats.model import Source
from geodp.formats.records import Keys
from geodp.formats.tracks import NO_POSITION

AROUND = "the members around the records"

_MAX_HELD = 1000  # records without a position that wait for one to show that their array is the right one
_MAX_NAMES = 1000  # arrays that are remembered
_MAX_LISTED = 20  # arrays in a message
_KEYS = {
    "lat": re.compile(r"(?i)lat|breite|northing|широта|纬度|緯度|위도|(?:^|[\W_])y$"),
    "lon": re.compile(r"(?i)lon|lng|l(?:ä|ae)nge|easting|долгота|经度|經度|経度|경도|(?:^|[\W_])x$"),
    "pair": re.compile(r"(?i)coord|loc|pos|geo|point|gps|latl|lo?ng?_?lat"),
}
_ID = re.compile(r"(?i)id$|name$|user|owner|device|vehicle")
_TIME = re.compile(r"(?i)time|date|^ts?t?$|_at$")
_NUMBER = re.compile(r"\s*[NSEW]?\s*[-+]?\d+(?:[.,°]|\s*$)")
_PAIR = re.compile(r"\D{0,12}\d+\.\d+\D{1,6}\d+\.\d")


@lru_cache(maxsize=4096)
def _roles(key: str) -> frozenset[str]:
    return frozenset(role for role, pattern in _KEYS.items() if pattern.search(key))


def holds_position(record: Any) -> bool:
    """Whether an object has a position of its own, rather than in an array of other objects.

    This only picks the array. The columns that hold the position are found later, as for any table.

    >>> holds_position({"at": {"lat": 1.5, "lng": 2.5}}), holds_position({"location": "Rome", "stops": [{"lat": 1}]})
    (True, False)
    """
    if type(record) is not dict:
        return False
    if record.get("type") == "Feature":
        return True
    halves: set[str] = set()
    for key, value in record.items():
        roles = _roles(key)
        if holds_position(value) or ("pair" in roles and _is_pair(value)):
            return True
        if roles and (value is None or type(value) in (int, float) or (type(value) is str and _NUMBER.match(value))):
            halves |= roles
    return halves >= {"lat", "lon"}


def _is_pair(value: Any) -> bool:
    while type(value) is list and value and type(value[0]) is list:  # a line's first vertex
        value = value[0]
    if type(value) is list:
        return len(value) in (2, 3, 4) and all(type(number) in (int, float) for number in value)
    return type(value) is str and _PAIR.match(value) is not None


class RecordSearch:
    """Gives the items of the array named `layer`, or else of the only array whose items hold positions."""

    def __init__(self, source: Source, layer: str | None) -> None:
        self.source, self.asked, self.layer = source, layer, layer
        self.passed: Counter[str] = Counter()  # the objects that were not given, by their array's name
        self.rivals: dict[str, None] = {}  # the other arrays with positions
        self.path: Keys | None = None  # of the array, once it is found
        self.trips = 0  # so far: arrays of timed records that each lie inside an item of their own
        self.ids: dict[str, Any] = {}  # of the items around the array that is being read
        self._keys: set[str] = set()  # met on the way
        self._crs_members: dict[Keys, Any] = {}

    def restart(self) -> None:
        """Get ready for the same document again."""
        self.source.skipped.clear()
        self.passed.clear()
        self.path, self.layer, self.trips = None, self.asked, 0

    def crs(self) -> Any:
        """The "crs" member beside the array, where GeoJSON has it, as far as the document has been read."""
        return self._crs_members.get((self.path or ())[:-1])

    def within(self, node: Any, line: int, path: Keys = (), ids: dict[str, Any] | None = None) -> Iterator[Item]:
        """Search a value, or the one that a `JsonWalk` stands before. `ids` is None outside all items."""
        walk = node if type(node) is JsonWalk else None
        opening = walk.peek() if walk else "[" if type(node) is list else "{" if type(node) is dict else ""
        if opening == "[":
            yield from self._in_array(walk.items() if walk else zip(repeat(line), node), path, ids)
        elif opening == "{":
            if ids is not None and not walk:
                ids = ids | {key: value for key, value in node.items() if type(value) in (str, int) and _ID.search(key)}
            for key in walk.members() if walk else node:
                if len(self._keys) < _MAX_NAMES:
                    self._keys.add(key)
                if key == "crs":
                    self._crs_members[path] = walk.value() if walk else node[key]
                else:
                    yield from self.within(walk or node[key], line, (*path, key), ids)
        elif (walk.value() if walk else node) == "FeatureCollection" and path == ("type",) and not self.layer:
            self.asked = self.layer = "features"

    def check(self) -> None:
        """Once the whole document is searched, refuse it unless exactly one array was meant."""
        name = self.source.name
        if self.rivals:
            names = _listed([self.layer or "", *self.rivals])
            raise UsageError(f"{name} has several arrays with positions: {names}. Choose one with --layer.")
        if self.path is not None:
            self.source.omitted.update(
                "bounds" if key == "bbox" else AROUND for key in self._keys - {*self.path, "type", "crs"}
            )
            return
        arrays = f"Its arrays of objects are {_listed(self.passed)}" if self.passed else "It has no array of objects"
        if self.source.options.layer:
            raise UsageError(f'{name} has no array "{shown_path(self.asked)}". {arrays}.')
        raise NoPositionsError(
            f"{name}: no records with a position were found. {arrays}. If one has them, name it with --layer."
        )

    def _in_array(self, items: Iterator[Item], path: Keys, ids: dict[str, Any] | None) -> Iterator[Item]:
        name = ".".join(path)
        held: list[Item] = []
        for line, item in items:
            if name in self.rivals:
                continue
            if type(item) is not list and (name == self.layer or (self.asked is None and holds_position(item))):
                if self.layer not in (None, name):
                    self.rivals[name] = None
                    if len(self.rivals) > _MAX_LISTED:
                        self.check()
                    continue
                if lost := self.passed.pop(name, 0) - len(held):
                    self.source.skipped[NO_POSITION] += lost
                is_trip = (bool(ids) or (ids is not None and len(path) > 1)) and _is_timed(item)
                self.trips += is_trip if self.path is None else self.trips > 0
                self.layer, self.path, self.ids = name, path, ids or {}
                yield from chain(held, [(line, item)], items)
                return
            if type(item) is dict and (name in self.passed or len(self.passed) < _MAX_NAMES):
                self.passed[name] += 1
                if self.layer is None and len(held) < _MAX_HELD:
                    held.append((line, item))
            yield from self.within(item, line, path, ids or {})


def _is_timed(record: Any) -> bool:
    return type(record) is dict and any(_TIME.search(key) or _is_timed(value) for key, value in record.items())


def _listed(names: Iterable[str]) -> str:
    shown = [f'"{shown_path(name[:80])}"' for name in names]
    return ", ".join(shown[:_MAX_LISTED]) + (" and more" if len(shown) > _MAX_LISTED else "")
