"""`geodp locate`: one fix for one app. It starts fast, and no message of it repeats what was typed as a position."""

import re
import sys
from datetime import datetime

import click

from geodp.cli import talk
from geodp.cli.options import json_option
from geodp.errors import DataError, RefusedError, UsageError
from geodp.noise.pseudonyms import canonical_id, folded_id
from geodp.noise.zones import Zones
from geodp.provider import Fix, Provider
from geodp.units import format_distance

state_option = click.option(
    "--state", metavar="FOLDER", help="The key and the ledger.  [default: $GEODP_STATE, or the user's state folder]"
)

_HOW = "Run it as: geodp locate --app NAME --lat N --lon N"


class _Discreet(click.Command):
    """Click quotes a stray argument, which here is likely to be a coordinate."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.MissingParameter:
            raise
        except click.UsageError:
            pass
        raise UsageError(f"an option is unknown or has no value, or a value has no option. {_HOW}")


def format_time(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def _degrees(text: str, name: str) -> float:
    try:
        return float(text.replace("−", "-"))
    except ValueError:
        pass  # its message quotes the text
    raise DataError(f"{name} is not a number. Give decimal degrees with a point, and a minus sign for south or west.")


def _position(source: str | None, lat: str | None, lon: str | None) -> tuple[float, float]:
    if source and lat is None and lon is None:
        parts = sys.stdin.buffer.readline(200).decode("utf-8-sig", "replace").replace(",", " ").split()
        if len(parts) != 2:
            raise DataError("standard input must hold one line: the latitude, a space or comma, and the longitude.")
        lat, lon = parts
    elif source or lat is None or lon is None:
        raise UsageError(f"give both --lat and --lon, or else - to read them from standard input. {_HOW}")
    return _degrees(lat, "lat"), _degrees(lon, "lon")


def _check_spelling(user: str, zones: Zones) -> None:
    """Stop where a slip in the id, here or in the zones file, would leave a home unhidden. No position has a say."""

    def near(name: str) -> set[str]:  # two ids share one of these if a letter was added, lost, changed or moved
        shorter = {name[:at] + name[at + 1 :] for at in range(len(name))}
        return {name, *shorter} if len(name) > 2 else {name}  # one letter in common is no sign of a slip

    named = {folded_id(name) for zone in zones for name in zone.users}
    if not named or (user := folded_id(canonical_id(user))) in named:
        return
    advice = "`geodp zone list` shows whose they are. For a user who has no zone, pass --no-zone."
    # Numbered users, like user-1 and user-2, are always a slip apart.
    if any(near(name) & near(user) and re.split(r"\d+", name) != re.split(r"\d+", user) for name in named):
        raise RefusedError(f"none of the zones is this user's, but one is for nearly the same id. Correct it: {advice}")
    talk.warn(f"none of the zones is this user's own. {advice}")


def _print(fix: Fix) -> None:
    if not fix.radius:
        talk.show(f"{fix.lat} {fix.lon} 0")
        talk.say("This app is precise: that is the true position.")
        return
    decimals = 4 if (fix.lat, fix.lon) == (round(fix.lat, 4), round(fix.lon, 4)) else 5  # a zone's own centre has 5
    talk.show(f"{fix.lat:.{decimals}f} {fix.lon:.{decimals}f} {fix.radius:.15g}")
    age = (
        f"Stale: no update is allowed yet, so this is the report of {format_time(fix.time)}." if fix.stale else "Fresh."
    )
    talk.say(f"{age} Its 95% accuracy circle has a radius of {format_distance(fix.radius)}.")


@click.command("locate", cls=_Discreet)
@click.argument("source", metavar="[-]", required=False, type=click.Choice(["-"]))
@click.option("--app", required=True, metavar="NAME", help="The app that asks.")
@click.option("--lat", metavar="N", help="The true latitude, in degrees.")
@click.option("--lon", metavar="N", help="The true longitude, in degrees.")
@click.option("--user", metavar="ID", help="Whose position it is, in a household or on a server.")
@click.option("--zones", metavar="FILE", help="Hide the places in these zones. The state folder goes on using them.")
@click.option("--no-zone", is_flag=True, help="Confirm that the zones file has none for this user.")
@state_option
@json_option
def command(app: str, user: str | None, no_zone: bool, as_json: bool, **given: str | None) -> None:
    """Give an app a fuzzy position: prints the latitude, the longitude and the radius in metres.

    Arguments show in the shell's history and in the list of processes. To keep the true position out of both, pass -
    and write "LAT LON" to standard input.

    \b
    Example:
      geodp locate --app weather --lat 40.7128 --lon -74.0060
    """
    lat, lon = _position(given["source"], given["lat"], given["lon"])
    provider = Provider(given["state"], zones=given["zones"])
    if user and not no_zone and (zones := provider.zones):
        _check_spelling(user, Zones(zones))
    fix = provider.locate(app=app, lat=lat, lon=lon, user=user)
    if as_json:
        fields = {"lat": fix.lat, "lon": fix.lon, "radius_m": fix.radius}
        talk.print_json(fields | {"time": format_time(fix.time), "stale": fix.stale})
    else:
        _print(fix)
