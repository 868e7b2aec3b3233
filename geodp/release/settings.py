"""The settings of a release. Each is written here once, and from here feeds the flags, the functions and a job file."""

import inspect
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from geodp.columns import Hints, Names, as_names, zone_of
from geodp.errors import UsageError, flag
from geodp.formats.folders import USER_SOURCES
from geodp.formats.model import ReadOptions
from geodp.noise.keys import Key, check_key
from geodp.noise.policies import POLICIES, Policy, make_policy
from geodp.noise.privacy import Privacy, warn_if_small
from geodp.units import parse_period

AnyPath = str | os.PathLike[str]
Documented = TypeVar("Documented")

NAMES = "COL..."  # what a setting takes, as its flag shows it: any number of columns,
FILE = "FILE"  # a path or, in Python, what was read from one,
NUMBER = "N"  # or a whole number. A setting whose default is true or false is a switch.


def _setting(takes: str | Sequence[str] | None, about: str, default: Any = None, *, free: bool = False) -> Any:
    """`takes` is a word for the value, its choices, or None for no flag. A `free` one may differ from a saved job."""
    return field(default=default, metadata={"takes": takes, "about": about, "free": free})


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The fields of a `geodp.Job`, as they were typed. All that can be checked without an input is checked here."""

    privacy: Privacy | str | None = _setting(None, 'A Privacy, or a radius with its unit, such as "500m".')
    keep: Names = _setting(NAMES, "Release this column too, as it is.", ())
    pseudonymize: Names = _setting(NAMES, "Release this column too, with pseudonyms for its values.", ())
    drop: Names = _setting(NAMES, "Leave this column out, such as the time or the user.", ())
    only: Names = _setting(NAMES, "Release the position and these columns, if they look safe, and no others.", ())
    strict: bool = _setting("", "Release only what is named; or else also all that looks harmless, on trust.", True)
    keep_order: bool = _setting("", "Never shuffle, even if the order of the rows tells where they are.", False)
    lat: Names = _setting(NAMES, "The latitude (or y) column, where names do not tell. Several give several pairs.", ())
    lon: Names = _setting(NAMES, "The longitude (or x) column, one for each latitude.", ())
    crs: Any = _setting("CRS", "The coordinates' system, such as EPSG:25832, gcj02 or bd09. The default is WGS 84.")
    user: str | None = _setting("COL", "The column that says whose position it is.")
    user_from: str | None = _setting(USER_SOURCES, "Take the user from each file's name, or from its first folder.")
    one_user: bool = _setting("", "All rows are one person's.", False)
    time: str | None = _setting("COL", "The time column.")
    policy: str | None = _setting(
        POLICIES,
        "The kind of noise. The default is trace for a log with times, sticky for other rows that may share a person "
        "or a place, and independent for unrelated rows. exact adds none, and needs zones.",
    )
    step: float | str | None = _setting("PERIOD", "Between the knots of trace. The default is 1min for each 250 m.")
    decimals: int | None = _setting(NUMBER, "Decimal places of the reports, 0 to 7. The default is 5, or 7 if exact.")
    every: float | str | None = _setting("PERIOD", "Keep each user's earliest position in each period, such as 1h.")
    round_time: float | str | None = _setting("PERIOD", "Round every released time down to this, such as 15min.")
    timezone: str | None = _setting("ZONE", "The clock for rounding and counting times, such as Asia/Tokyo.")
    zones: Any = _setting(FILE, "Leave out the rows in these zones, and all that would tell of them.")
    allow_unused_zones: bool = _setting("", "Go on if zones hide nothing, or their user has no row.", False, free=True)
    crowd: int | None = _setting(NUMBER, "Give only reports that this many residents of the population would give.")
    spread: bool = _setting("", "Draw each report of a crowd from where people live in its cell.", False)
    population: Any = _setting(FILE, "A public layer of where people live.")
    population_crs: Any = _setting("CRS", "The layer's coordinate system.")
    population_cell: float | str | None = _setting("D", "The side of the layer's squares, such as 200m.")
    inside: Any = _setting(FILE, "Public polygons, into which reports that fall outside them are moved.")
    inside_crs: Any = _setting("CRS", "The coordinate system of those polygons.")
    key: Key | None = _setting(
        None,
        "Makes reports and pseudonyms repeatable. Without a key, pseudonyms and independent noise are fresh in each "
        "run, and sticky and trace use a key that is kept in the state folder.",
    )
    key_file: AnyPath | None = _setting(FILE, "The file of a key, which makes reports and pseudonyms repeatable.")
    new_key: bool = _setting("", "Use a key that is then forgotten, in place of the one in the state folder.", False)
    row_id: str | None = _setting("COL", "With a key: the column by which a row keeps its independent report.")
    on_invalid: str = _setting(
        ("error", "drop"), "Stop at a row that cannot be read, or drop and count such rows.", "error", free=True
    )
    format: str | None = _setting("NAME", "The input's format, if its name and content do not tell.", free=True)
    encoding: str | None = _setting("NAME", "The input's encoding, such as gbk or cp1252.", free=True)
    separator: str | None = _setting("CHAR", "The input's column separator.", free=True)
    layer: str | None = _setting("NAME", "A sheet, a GeoPackage layer, or a JSON array like data.stops.", free=True)
    to: str | None = _setting("FORMAT", "The output's format, for a folder or for standard output.", free=True)
    _columns: tuple[str, ...] | None = field(default=None, repr=False)  # all that a saved job releases
    _record: Path | None = field(default=None, repr=False)  # where a saved job notes its releases
    _is_batch: bool = field(default=False, repr=False)  # the input is one part of a larger table

    def __post_init__(self) -> None:
        for name, setting in self.__dataclass_fields__.items():
            takes, value = setting.metadata.get("takes"), getattr(self, name)
            if takes == NAMES:
                object.__setattr__(self, name, as_names(value))
            elif takes == "" and value not in (True, False):
                raise UsageError(f"{name} must be True or False, not {value!r}.")
            elif isinstance(takes, tuple) and value not in (*takes, setting.default):
                raise UsageError(f"{name} must be one of {', '.join(takes)}, not {value!r}.")
        noise = make_policy(self.privacy, self.policy or ("trace" if self.step else "sticky"), self.decimals, self.step)
        if noise.adds_noise:
            object.__setattr__(self, "privacy", noise.privacy)
            warn_if_small(noise.privacy)
        elif self.zones is None:
            raise UsageError(f"--policy {self.policy} without --zones would hide nothing. `geodp zone add` makes one.")
        self._refuse_conflicts()
        if self.timezone is not None:
            zone_of(self.timezone)
        _ = self._hints, self._every, self._rounding, self._key

    def _refuse_conflicts(self) -> None:
        for names in (("user", "user_from", "one_user"), ("key", "key_file", "new_key")):
            if len(given := [name for name in names if getattr(self, name) not in (None, False)]) > 1:
                raise UsageError(f"{flag(given[0])} and {flag(given[1])} contradict each other. Give one of them.")
        if self.row_id is not None and self.key is None and self.key_file is None:
            raise UsageError("--row-id repeats a row's report only under the same key. Pass --key-file too.")

    @cached_property
    def _key(self) -> Key | None:
        """The key that was given."""
        if self.key_file is not None:
            return Key.load(self.key_file)
        return None if self.key is None else check_key(self.key)

    @cached_property
    def _hints(self) -> Hints:
        hints = Hints.of(lat=self.lat, lon=self.lon, user=self.user, time=self.time, crs=self.crs)
        return replace(hints, is_route=self.zones is not None or self.policy == "trace")

    @cached_property
    def _every(self) -> float | None:
        return None if self.every is None else parse_period(self.every, "--every")

    @cached_property
    def _rounding(self) -> float | None:
        return None if self.round_time is None else parse_period(self.round_time, "--round-time")

    @cached_property
    def _asked(self) -> Policy | None:
        """The policy, unless the choice is left to the data."""
        name = self.policy or ("trace" if self.step else None)
        return None if name is None else make_policy(self.privacy, name, self.decimals, self.step)

    @property
    def _reading(self) -> ReadOptions:
        asked = {name: getattr(self, name) for name in ("format", "encoding", "separator", "layer")}
        return ReadOptions(**asked, drop_invalid=self.on_invalid == "drop", elevation=self.privacy is None)

    @property
    def _ground(self) -> dict[str, Any]:
        """The options of the steps on reports that were given."""
        names = ("crowd", "population", "population_crs", "population_cell", "inside", "inside_crs")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return given | ({"spread": True} if self.spread else {})


DEFAULTS = {one.name: one.default for one in fields(Settings) if one.metadata}
FLAGS = {one.name: one for one in fields(Settings) if one.metadata.get("takes") is not None}  # a job file has these too


def described(thing: Documented) -> Documented:
    """Let `help` and the reference list the settings where a docstring says ``**settings``."""
    about = (textwrap.fill(Settings.__dataclass_fields__[name].metadata["about"], 110) for name in DEFAULTS)
    entries = (f"{name}\n{textwrap.indent(text, '    ')}" for name, text in zip(DEFAULTS, about, strict=True))
    thing.__doc__ = inspect.cleandoc(thing.__doc__ or "").replace("**settings", "\n".join(entries))
    return thing
