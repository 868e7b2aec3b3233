"""The flags that say in which regions to count, and what counts as one."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from geodp.cli import options, talk
from geodp.cli.reading import law_of
from geodp.columns import Hints
from geodp.errors import UsageError, shown_path
from geodp.formats.model import ReadOptions
from geodp.noise.privacy import Privacy
from geodp.release.receipt import Receipt
from geodp.units import parse_distance

if TYPE_CHECKING:
    from geodp.counts.tally import Answer, Grid
    from geodp.regions import Regions


@dataclass(frozen=True)
class Areas:
    """The region flags, as they were typed."""

    file: str | None
    name: str | None
    crs: str | None
    circle: str | None
    squares: str | None
    h3: int | None

    def __post_init__(self) -> None:
        for flag, value in (("--name", self.name), ("--regions-crs", self.crs)):
            if value is not None and self.file is None:
                raise UsageError(f"{flag} goes with --regions. Add --regions districts.geojson, or leave it out.")
        if self.file is not None and self.circle is not None:
            raise UsageError("--regions and --circle exclude each other. Leave one out.")
        if all(flag is None for flag in (self.file, self.circle, self.squares, self.h3)):
            raise UsageError("the regions are missing. Give --regions FILE, --circle LAT,LON,2km or --squares 1km.")

    @property
    def files(self) -> list[Path]:
        return [] if self.file is None else [Path(self.file)]

    def build(self) -> "Regions | Grid":
        """Give the regions, or a grid whose occupied cells are to be the regions."""
        from geodp.counts.tally import choose_areas
        from geodp.regions import Regions

        outline = _circle(self.circle) if self.file is None else Regions.of(self.file, self.name, self.crs)
        return choose_areas(outline, self.squares, self.h3)


@dataclass(frozen=True)
class Counting:
    """The flags that say what to count, by their names in Python."""

    flags: dict[str, Any]

    @property
    def files(self) -> list[Path]:
        """The public layers and the receipt that are read."""
        return [Path(path) for name in ("prior", "population", "inside", "receipt") if (path := self.flags[name])]

    def receipt(self, fuzzed: str) -> Receipt | None:
        from geodp.counts.reading import receipt_of

        if fuzzed != "-" and not Path(fuzzed).exists():
            raise UsageError(f"{shown_path(fuzzed)} does not exist. Check the name.")
        return receipt_of(fuzzed, self.flags["receipt"])

    def run(
        self,
        fuzzed: str,
        areas: "Regions | Grid | None",
        hints: Hints,
        reading: ReadOptions,
        privacy: Privacy | None,
        policy: str | None,
        **more: Any,
    ) -> "Answer":
        """Count a file, a folder or "-", showing progress. `more` goes to `answer`."""
        from geodp.counts.reading import Reading
        from geodp.counts.tally import answer

        layers = {name: value for name, value in self.flags.items() if name != "receipt"}
        asked = {name: layers.pop(name) for name in ("by", "timezone", "flows", "weight", "per_user")}
        how = Reading(hints, reading, self.receipt(fuzzed), **asked)
        noise = law_of(how.receipt, privacy, policy)
        may_be_log = how.receipt is None and policy is None
        with talk.progress("Counting") as advance:
            found = answer(fuzzed, how, noise, areas, may_be_log=may_be_log, progress=advance, **layers, **more)
        if may_be_log:
            talk.say(
                f"With no receipt, these rows were counted as {found.policy.name} noise. If it is not, pass --policy."
            )
        return found


def _circle(text: str | None) -> "Regions | None":
    from geodp.regions import Regions

    if text is None:
        return None
    number = r"\s*([-+]?[0-9]+(?:\.[0-9]*)?)\s*"
    if not (match := re.fullmatch(f"{number},{number},([^,]+)", text)):
        raise UsageError("--circle takes a latitude, a longitude and a radius, as in --circle 48.85,2.35,2km.")
    return Regions.circle(lat=float(match[1]), lon=float(match[2]), radius=parse_distance(match[3].strip(), "--circle"))


area_options = options.bundle(
    "areas",
    lambda given: Areas(*map(given.pop, ("regions", "name", "regions_crs", "circle", "squares", "h3"))),
    [
        click.option("--regions", metavar="FILE", help="Polygons: GeoJSON, GeoParquet, GeoPackage or Shapefile."),
        click.option("--name", metavar="COL", help="The regions' column of names."),
        click.option("--regions-crs", metavar="CRS", help="Their coordinate system, such as EPSG:25832 or gcj02."),
        click.option("--circle", metavar="LAT,LON,D", help="One region, such as 48.85,2.35,2km."),
        click.option("--squares", metavar="D", help="Square cells: over --regions or --circle, or those occupied."),
        click.option("--h3", type=click.IntRange(0, 15), metavar="RES", help="H3 cells, laid out as --squares are."),
    ],
)
weight_option = click.option("--weight", metavar="COL", help="How much each row counts.")
per_user_option = click.option("--per-user", is_flag=True, help="Weigh each user as one: count people, not fixes.")

_COUNTING_FLAGS = {
    "receipt": click.option("--receipt", metavar="FILE", help="The receipt, if it is not beside FUZZED."),
    "by": click.option("--by", metavar="COL", help="Split each count by a column, or by hour, weekday, day or month."),
    "timezone": click.option("--timezone", metavar="ZONE", help="For --by, as America/Chicago. Bare times are UTC."),
    "weight": weight_option,
    "per_user": per_user_option,
    "flows": click.option("--flows", is_flag=True, help="Count from the first pair's region to the second pair's."),
    "prior": click.option("--prior", metavar="FILE", help="A public layer of where such positions usually are."),
    "prior_crs": click.option("--prior-crs", metavar="CRS", help="The prior's coordinate system."),
    "prior_cell": click.option("--prior-cell", metavar="D", help="The side of the prior's squares, such as 200m."),
    "population": click.option("--population", metavar="FILE", help="For a --crowd release: the same layer."),
    "population_crs": click.option("--population-crs", metavar="CRS", help="[default: the receipt's]"),
    "population_cell": click.option("--population-cell", metavar="D", help="[default: the receipt's]"),
    "inside": click.option("--inside", metavar="AREA", help="For a --crowd release made --inside an area: the same."),
    "inside_crs": click.option("--inside-crs", metavar="CRS", help="That area's coordinate system."),
}
counting_options = options.bundle(
    "counting",
    lambda given: Counting({name: given.pop(name) for name in _COUNTING_FLAGS}),
    list(_COUNTING_FLAGS.values()),
)
