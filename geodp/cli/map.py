"""geodp map"""

import sys
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

import click

from geodp import atomic_write
from geodp.cli import options, talk
from geodp.cli.areas import Counting, counting_options
from geodp.cli.reading import column_options, law_of, read_options
from geodp.columns import Hints
from geodp.errors import UsageError, shown_path
from geodp.formats.model import ReadOptions
from geodp.noise.privacy import Privacy
from geodp.units import format_distance, plural

if TYPE_CHECKING:
    from geodp.maps.page import Sheet


@click.command("map")
@click.argument("fuzzed")
@click.option("-o", "--output", required=True, metavar="OUT.html", help="The page to write.")
@click.option("--regions", "regions_file", metavar="FILE", help="Polygons to shade by their estimated counts.")
@click.option("--name", metavar="COL", help="The regions' column of names.")
@click.option("--regions-crs", metavar="CRS", help="The regions' CRS, such as gcj02, where their file does not say.")
@counting_options
@click.option("--fuzzed", "is_fuzzed", is_flag=True, help="Vouch that a file with no receipt holds no true position.")
@click.option("--title", metavar="TEXT", help="The page's title. By default the file's name, its size and its noise.")
@click.option("--tiles", metavar="URL", help="Base map: a name (OpenStreetMap) or https://.../{z}/{x}/{y}.png.")
@click.option("--attribution", metavar="TEXT", help="The credit to show for the base map.")
@click.option("--offline", is_flag=True, help="No base map: one file that makes no request.")
@options.privacy_options(required=False)
@options.policy_option
@column_options
@read_options
@options.force_option
def command(
    fuzzed: str,
    output: str,
    regions_file: str | None,
    name: str | None,
    regions_crs: str | None,
    counting: Counting,
    is_fuzzed: bool,
    title: str | None,
    tiles: str | None,
    attribution: str | None,
    offline: bool,
    privacy: Privacy | None,
    policy: str | None,
    hints: Hints,
    reading: ReadOptions,
    force: bool,
) -> None:
    """Draw a fuzzed file or folder on a web page: counts and flows by region, tracks, density, and reports.

    This adds no noise, so FUZZED needs its receipt: beside it, or as --receipt. The page says what that promises.
    Unless you pass --offline, the base map's server learns which area is viewed.

    \b
    Examples:
      geodp map safe.csv -o map.html --regions districts.geojson --per-user
      geodp map trips -o hours.html --regions districts.geojson --flows --by hour --timezone Europe/Paris
      geodp map safe-runs -o runs.html
    """
    from geodp.counts.reading import read_positions
    from geodp.maps.base_map import TILES, is_gcj02
    from geodp.maps.counts import NOTHING_NEAR, is_nothing_near
    from geodp.maps.overview import Overview
    from geodp.maps.page import NOT_PROTECTED, Sheet
    from geodp.regions import Regions

    if offline and tiles is not None:
        raise UsageError("--tiles and --offline exclude each other, since tiles are requests. Leave one out.")
    by_region = {"--name": name, "--regions-crs": regions_crs, **{f"--{n}": counting.flags[n] for n in ("flows", "by")}}
    if regions_file is None and (flag := next(filter(by_region.get, by_region), None)):
        raise UsageError(f"{flag} goes with --regions. Add --regions districts.geojson, or leave it out.")
    if output != "-":
        check_page(Path(output), force, [fuzzed, regions_file, *counting.files])
    if (receipt := counting.receipt(fuzzed)) is None and not is_fuzzed:
        raise UsageError(
            f"{shown_path(fuzzed)} has no receipt, so it may hold true positions, and a map adds no noise. Run geodp "
            "fuzz first. If it is fuzzed already, pass --receipt FILE, or --fuzzed with its --radius."
        )
    law = law_of(receipt, privacy, policy)
    tiles = None if offline else TILES if tiles is None else tiles
    regions = None if regions_file is None else Regions.of(regions_file, name, crs=regions_crs)
    sheet = Sheet(receipt or law, regions, on_trust=receipt is None, tiles=tiles, attribution=attribution)
    overview = Overview(sheet, **{n: v for n, v in counting.flags.items() if n.startswith(("population", "inside"))})
    if receipt and receipt.crowd and regions is None and counting.flags["population"] is None:
        found = None  # a density would need the population layer
        for chunk in read_positions(fuzzed, receipt, hints=hints, options=reading):
            overview.add(chunk)
    else:
        found = counting.run(fuzzed, regions, hints, reading, privacy, policy, watch=overview.add)
    amount = plural(overview.sample.seen, "report" if law.adds_noise else "true position")
    sheet.page.title = title or _title(fuzzed, amount, sheet)
    text = overview.draw(found).get_root().render()
    if output == "-":
        sys.stdout.buffer.write(text.encode())
    else:
        atomic_write.write_text(Path(output), text, force=force)

    if not law.adds_noise:
        talk.warn(NOT_PROTECTED)
    if found and found.counts is not None and is_nothing_near(found.table):
        talk.warn(NOTHING_NEAR)
    missing = overview.rows - overview.sample.seen
    left_out = f", leaving out {plural(missing, 'row')} with no position" if missing else ""
    talk.say(f"Drew {amount} in {output}{left_out}.")
    if is_gcj02(sheet.page):
        talk.say("The layers were moved onto this base map's GCJ-02. Regions that are in it need --regions-crs gcj02.")
    if not offline:
        talk.say("Opening it tells the base map's server which area is viewed. Pass --offline to make no request.")


def _title(fuzzed: str, amount: str, sheet: "Sheet") -> str:
    policy, crowd = sheet.policy, sheet.receipt and sheet.receipt.crowd
    size = f"crowds of {crowd['crowd']:,}" if crowd else f"radius {format_distance(policy.radius)}"
    noise = f"{policy.name} noise, {size}" if policy.adds_noise else "no noise"
    name = "" if fuzzed == "-" else f"{shown_path(Path(fuzzed).resolve().name)}: "
    return f"{name}{amount}, " + (f"said to be fuzzed, {size} (no receipt)" if sheet.on_trust else noise)


def check_page(output: Path, force: bool, inputs: Iterable[str | Path | None]) -> None:
    """Refuse a page that would replace an input, or that a browser would not open."""
    atomic_write.check_output(output, force=force, inputs=[Path(path) for path in inputs if path is not None])
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"{shown_path(output)}: the output is a web page. End its name with .html.")
