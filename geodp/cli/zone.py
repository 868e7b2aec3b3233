"""``geodp zone``. No message of it repeats what was typed as a position."""

import re
import sys
import tempfile
import webbrowser
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import click

from geodp import atomic_write
from geodp.cli import options, talk
from geodp.cli.reading import column_options, read_options
from geodp.columns import Hints
from geodp.errors import UsageError, shown_path
from geodp.formats.folders import USER_SOURCES
from geodp.formats.model import ReadOptions
from geodp.noise.zones import MARGIN, Zones, check_zones
from geodp.places import Place, find_places, hide_places, read_place
from geodp.tables import text_table
from geodp.units import format_distance, listed, parse_distance, plural

_KEEP = (
    "The neighbourhood shows, and routes in and out can reveal a place over many trips.\nKeep the file, and pass it "
    "as --zones to every release: a zone that is drawn again gives the place away twice."
)

_file = click.argument("file", type=click.Path(path_type=Path))
_radius = click.option(
    "--radius", default="500m", show_default=True, metavar="D", help="How far off a centre may fall."
)


@click.group("zone")
def command() -> None:
    """Hide a home: keep circles in FILE, and pass it to `geodp fuzz --zones`.

    \b
    Example:
      geodp zone find runs zones.json
      geodp fuzz runs -o safe --zones zones.json --radius 500m
    """


@command.command("add", context_settings={"ignore_unknown_options": True})
@_file
@click.argument("place", nargs=-1)
@click.option("--lat", metavar="N", help="Its latitude (or y), instead of PLACE.")
@click.option("--lon", metavar="N", help="Its longitude (or x).")
@click.option("--crs", metavar="CRS", help="The place's system, such as gcj02, bd09 or EPSG:25832.  [default: WGS 84]")
@_radius
@click.option("--user", multiple=True, metavar="ID", help="Whose rows to hide; may be repeated.  [default: everyone's]")
@click.option("--share", is_flag=True, help="If the place has a zone, give it to these users too.")
@click.option("--separate", is_flag=True, help="This is another place, near one that has a zone.")
def add(file: Path, place: tuple[str, ...], lat: str | None, lon: str | None, crs: str | None, **more: Any) -> None:
    """Draw a zone around a place, once. The circle is 200 m wider than --radius, and off-centre at random.

    PLACE is LAT,LON, degrees and minutes, or a map's link in quotes. It is not stored. To keep it out of the shell's
    history too, leave it out, and give it on standard input.
    """
    halves = [half for half in (lat, lon) if half not in (None, "-")]
    if str(file).startswith("-") or any(word.startswith("--") for word in place) or (place and halves):
        raise UsageError("there is an argument that `geodp zone add` does not take. See its --help.")
    zones, text = Zones(file), " ".join(place) or "; ".join(map(str, halves))
    if text in ("", "-"):
        ask = "Paste the place or its link, which will not show"
        text = click.prompt(ask, hide_input=True, err=True) if sys.stdin.isatty() else sys.stdin.readline(10_000)
    north, east, crs = read_place(text, crs)
    zone = zones.add(lat=north, lon=east, crs=crs, **more)
    whose = "its users'" if zone.users else "all"
    talk.say(
        f"Zone {list(zones).index(zone) + 1} in {shown_path(file)} hides {whose} positions in a circle of radius "
        f"{format_distance(zone.radius)}, off-centre at random. {_KEEP}"
    )


@command.command("find")
@click.argument("inputs", nargs=-1, type=click.Path(path_type=Path), metavar="IN...")
@_file
@click.option("--yes", "-y", is_flag=True, help="Hide all the places without asking.")
@_radius
@click.option("-o", "--output", type=click.Path(path_type=Path), metavar="PAGE", help="Keep the map of true places.")
@click.option("--streets", is_flag=True, help="Draw the map on streets, whose server then sees where you look.")
@options.force_option
@click.option("--user-from", type=click.Choice(USER_SOURCES), help="Take the user from a file's or its folder's name.")
@click.option("--one-user", is_flag=True, help="All rows are one person's, whatever ids they bear.")
@column_options
@read_options
def find(inputs: tuple[Path, ...], file: Path, hints: Hints, reading: ReadOptions, **flags: Any) -> None:
    """Propose the private places in files, folders or a zip, and draw a zone around those that you choose.

    They are where several recordings start or end, where nights are spent, and what a Timeline calls home or work.
    Each user gets their own, and a household shares one. A place that has a zone keeps it. FILE holds the zones.
    """
    if not inputs:
        raise UsageError("name the input, and then a file to keep the zones in: geodp zone find export.zip zones.json")
    zones, radius, output = Zones(file), parse_distance(flags["radius"], "--radius"), flags["output"]
    atomic_write.check_output(file, force=True)
    if output and output.resolve() == file.resolve():
        raise UsageError("the map and the zones cannot be one file. Give -o a name such as places.html.")
    if output:
        atomic_write.check_output(output, force=flags["force"], inputs=inputs)
    reading = replace(reading, places=True)
    places, around = find_places(inputs, hints, reading, flags["user_from"], one_user=flags["one_user"])
    if not places:
        talk.say("No place stands out, so no zone was drawn. Name one yourself with `geodp zone add`.")
        return
    labels = [f"{number}. {_why(place)}" for number, place in enumerate(places, 1)]
    talk.show("\n".join(labels))
    with ExitStack() as stack:
        if output or not flags["yes"]:
            from geodp.maps.base_map import TILES
            from geodp.maps.reports import places_page

            lat, lon, *_ = zip(*places, strict=True)
            page = output or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="geodp-")), "places.html")
            with atomic_write.staged(page, force=flags["force"]) as partial:
                partial.touch(0o600)
                html = places_page(lat, lon, labels, radius + MARGIN, around, TILES if flags["streets"] else None)
                partial.write_text(html, encoding="utf-8")
            fate = "Do not share it" if output else "It is removed when you have answered"
            talk.say(f"The map {shown_path(page)} holds true places, and only you can read it. {fate}.")
        if not flags["yes"] and not (places := _choose(places, page)):
            talk.say("No zone was drawn.")
            return
    with zones._changing() as stored:
        before, numbers = len(stored), set(hide_places(stored, places, radius))
    new = sum(number > before for number in numbers)
    talk.say(
        f"{shown_path(file)} hides {plural(len(places), 'place')}: {plural(new, 'zone')} drawn, and "
        f"{len(numbers) - new:,} kept from before. The choice of a place is made from true positions, and lies outside "
        f"the proof. {_KEEP}"
    )


def _why(place: Place) -> str:
    reasons = [f"labelled {label}" for label in place.labels]
    reasons += [f"the start or end of {plural(place.recordings, 'recording')}"] * (place.recordings > 1)
    reasons += [f"{plural(place.nights, 'night')} spent"] * (place.nights > 0)
    return "".join(f"{shown_path(user)}: " for user in place.users) + ", ".join(reasons)


def _choose(places: Sequence[Place], page: Path) -> list[Place]:
    if sys.stdin.isatty():
        webbrowser.open(page.absolute().as_uri())
    talk.say('Hide which? Type their numbers, "none", or just Enter for all.')
    while line := sys.stdin.readline(100_000):
        words = set(re.split(r"[,\s]+", line.strip().lower()))
        if words <= {"", "a", "all", "y", "yes"}:
            return list(places)
        chosen = [place for number, place in enumerate(places, 1) if str(number) in words]
        if len(chosen) == len(words) or words <= {"n", "no", "none"}:
            return chosen
        talk.say(f"Type numbers from 1 to {len(places)}, with spaces between them.")
    raise UsageError("no answer came. Pass --yes to hide all the places, or give their numbers on standard input.")


@command.command("list")
@_file
@options.json_option
def list_zones(file: Path, as_json: bool) -> None:
    """Show the zones. Their centres are fuzzed, and are not the places."""
    zones = check_zones(file)
    if as_json:
        talk.print_json({"zones": [asdict(zone) for zone in zones]})
        return
    rows = (
        (number, f"{zone.lat:.5f}, {zone.lon:.5f}", format_distance(zone.radius), listed(zone.users) or "everyone")
        for number, zone in enumerate(zones, 1)
    )
    talk.show(text_table(("zone", "fuzzed centre", "hidden radius", "users"), rows))


@command.command("widen")
@_file
@click.option("--to", "radius", required=True, metavar="D", help="The new radius of the hidden circle, such as 1200m.")
@click.option("--zone", "number", type=int, metavar="N", help="Its number in `geodp zone list`.  [default: all]")
def widen(file: Path, radius: str, number: int | None) -> None:
    """Hide a wider circle around the same centre. Unlike a new zone, it tells nothing more of the place."""
    check_zones(file).widen(radius, number)
    talk.say(
        "Widened. What was published with the narrower circle stays known, and fuzzing the same rows again gives "
        "them second reports, even under the same key. Use it for what is not yet published."
    )
