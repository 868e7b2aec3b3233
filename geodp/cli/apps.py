"""`geodp apps`: the owner's view of the provider."""

from collections import defaultdict
from typing import Any

import click

from geodp.cli import talk
from geodp.cli.locate import format_time, state_option
from geodp.cli.options import flags_of, json_option, privacy_options, with_flags
from geodp.errors import UsageError, shown_path
from geodp.noise.policies import Exposure
from geodp.noise.privacy import Privacy, telling_distance
from geodp.provider import Provider
from geodp.provider.grants import DECIMALS, DEFAULT, Grant, law_for
from geodp.tables import text_table
from geodp.units import format_distance, format_period, plural

user_option = click.option("--user", metavar="ID", help="For this user alone.  [default: everyone]")


@click.group("apps")
def command() -> None:
    """List and change what each app may see.

    \b
    Example:
      geodp apps set weather --radius 2km
    """


def _describe(grant: Grant, reports: int) -> dict[str, Any]:
    """`delta` is for one report, and `total_delta` for `reports` distinct ones."""
    permission, decimals, crowd = grant
    if not isinstance(permission, Privacy):
        return {"access": permission}
    law = law_for(permission, decimals)
    return {
        "access": "fuzzy",
        **law.bounds(),
        "radius_m": None if crowd else law.radius,
        "decimals": decimals,
        "crowd": crowd and crowd.size,
        "population": crowd and crowd.population,
        "lasting": law.lasting(),
        "total_delta": law.delta_at(telling_distance(permission), reports) if reports else 0.0,
    }


def _apps(provider: Provider) -> list[dict[str, Any]]:
    """Each permission that was set and each app that has asked, with the distinct reports of its worst-off user."""
    stored = provider.grants()
    seen: dict[tuple[str, str | None], dict[str | None, set[Any]]] = defaultdict(lambda: defaultdict(set))
    for entry in provider.history():
        if entry.outcome != "charged":
            reports = seen[entry.app, entry.user if (entry.app, entry.user) in stored else None][entry.user]
            reports.update([(entry.lat, entry.lon, entry.radius)] if entry.radius else [])
    apps = []
    for app, user in sorted(stored.keys() | seen.keys(), key=lambda names: (names[0], names[1] or "")):
        count = max(map(len, seen[app, user].values()), default=0)
        row = {"app": app, "user": user, "default": (app, user) not in stored, "distinct_reports": count}
        row |= _describe(stored.get((app, user), DEFAULT), count)
        if any(report[2] != row.get("radius_m") for reports in seen[app, user].values() for report in reports):
            row["total_delta"] = None  # some may be from another setting, whose δ the history does not hold
        apps.append(row)
    return apps


def _cells(app: dict[str, Any]) -> list[object]:
    access = app["access"] + (" (default)" if app["default"] else "")
    radius, limit = (format_distance(app[name]) if app.get(name) else "" for name in ("radius_m", "limit_m"))
    total = app.get("total_delta", 0)
    delta = "unknown" if total is None else f"{total:.3g} at {format_distance(app['within_m'])}" if limit else ""
    radius = f"crowd of {app['crowd']:,}" if app.get("crowd") else radius
    user, decimals = app["user"] or "everyone", app.get("decimals", "")
    return [app["app"], user, access, radius, decimals, limit, app["distinct_reports"], delta]


@command.command("list")
@state_option
@json_option
def list_apps(state: str | None, as_json: bool) -> None:
    """Show each app's permission and its distinct reports."""
    provider = Provider(state)
    apps, limits, zones = _apps(provider), provider.limits, provider.zones
    if as_json:
        periods = {"interval_s": limits.interval, "retention_s": limits.retention}
        talk.print_json({"apps": apps, "daily_cap": limits.daily_cap, **periods, "zones": zones and str(zones)})
        return
    if apps:
        headers = ["app", "user", "access", "radius", "decimals", "limit", "reports", "total δ"]
        talk.show(text_table(headers, map(_cells, apps)))
    pace = f", one every {format_period(limits.interval)} for each setting" if limits.interval else ""
    talk.say(f"An unknown app is fuzzy, with a radius of {format_distance(law_for(DEFAULT.permission).radius)}.")
    talk.say(f"Each user has {plural(limits.daily_cap, 'update')} a day{pace}.")
    talk.say(f"History is kept for {format_period(limits.retention)} in {provider.folder}.")
    if zones:
        talk.say(f"The zones in {shown_path(zones)} hold for every app.")


@command.command("set")
@click.argument("app")
@click.argument("access", required=False, type=click.Choice(["precise", "denied"]))
@click.option("--decimals", type=int, metavar="N", help=f"Round reports; 2 is about 1 km.  [default: {DECIMALS}]")
@(lambda command: with_flags(command, flags_of("crowd", "population", "population_crs", "population_cell")))
@user_option
@state_option
@privacy_options(required=False)
def set_app(
    app: str, access: Any, user: str | None, state: str | None, privacy: Privacy | None, **options: Any
) -> None:
    """Make an app precise, denied, or fuzzy with the privacy given. The layer of a crowd must stay as it is.

    \b
    Examples:
      geodp apps set weather --radius 2km --decimals 2
      geodp apps set survey --radius 300m --crowd 100 --population census.csv
      geodp apps set navigation precise
    """
    if (access is None) == (privacy is None):
        raise UsageError("give one of precise, denied, or a privacy such as --radius 2km.")
    provider = Provider(state)
    provider.set_permission(app, privacy or access, user=user, **options)
    if privacy:
        _say_promise(app, provider.grants()[app, user], privacy)
    elif access == "denied":
        talk.say(f'"{app}" is denied.')
    else:
        talk.say(f'"{app}" gets the true position{" outside the zones" if provider.zones else ""}, with no protection.')
    if privacy and provider.zones:
        talk.say("In a zone, its centre stands in for the position, and the zone's promise holds in place of these.")
    if user is None and (own := sum(name == app and who is not None for name, who in provider.permissions())):
        talk.warn(f"this does not change the permission that {plural(own, 'user')} set for it. See geodp apps list.")


def _say_promise(app: str, grant: Grant, privacy: Privacy) -> None:
    law, within = law_for(privacy, grant.decimals), telling_distance(privacy)
    wording = law.wording(Exposure(draws=0, reports=None, per_day=None, is_exact=True, is_named=True, per_row=1))
    if grant.crowd:
        talk.say(
            f'"{app}" is fuzzy: each report is one that {grant.crowd.size:,} or more residents would give, and has its '
            "own radius. That hides a resident only from someone who sees one report, and cannot tell whose it is."
        )
    else:
        talk.say(f'"{app}" is fuzzy: 95% of its reports land within {format_distance(law.radius)}.')
    talk.say(f"Promise: {wording.promise}\nMain risk: {wording.risks[0]}")
    if privacy.limit:
        talk.say(f"The limit breaks a report's ε with a chance of δ = {law.delta_at(within):.3g}, which adds up.")


@command.command("receipt")
@click.argument("app")
@user_option
@state_option
def receipt(app: str, user: str | None, state: str | None) -> None:
    """Print the receipt for a log of an app's reports, for `geodp count --receipt`."""
    talk.print_json(Provider(state).receipt(app, user=user).to_dict())


@command.command("revoke")
@click.argument("app")
@user_option
@state_option
def revoke(app: str, user: str | None, state: str | None) -> None:
    """Deny an app from now on, whatever it was allowed before."""
    provider = Provider(state)
    is_known = any(name == app for name, _ in provider.permissions()) or provider.history(app)
    provider.revoke(app, user=user)
    talk.say(f'"{app}" is denied.')
    if not is_known:
        talk.warn(f"no app of this name was known in {provider.folder}. Check the spelling with geodp apps list.")


@command.command("zones")
@click.argument("file", required=False)
@click.option("--off", is_flag=True, help="Stop hiding any place.")
@state_option
def set_zones(file: str | None, off: bool, state: str | None) -> None:
    """Hide the places in a zones file from every app; see `geodp zone`.

    \b
    Example:
      geodp apps zones zones.json
    """
    if (file is None) != off:
        raise UsageError("give either a zones file or --off.")
    Provider(state).set_zones(file)
    if off:
        talk.say("No zone holds any more. A report from a place that was hidden undoes its zone.")
        return
    talk.say("In a zone, its centre stands in for the position, for every app. Keep the file where it is.")
    talk.say("Not protected: the neighbourhood, the routes in and out, and the reports that apps already have.")


@command.command("history")
@click.argument("app", required=False)
@click.option("--erase", is_flag=True, help="Erase the history instead. The day's updates stay spent.")
@user_option
@state_option
@json_option
def history(app: str | None, erase: bool, user: str | None, state: str | None, as_json: bool) -> None:
    """Show which app got which report when."""
    if erase:
        if app is not None:
            raise UsageError("apps share reports, so history is erased for all of them at once. Leave the app out.")
        Provider(state).erase_history(user=user)
        talk.say("The history is erased.")
        return
    entries = [(format_time(time), *rest) for time, *rest in Provider(state).history(app, user=user)]
    headers = ["time", "user", "app", "outcome", "lat", "lon", "radius_m"]
    if as_json:
        talk.print_json({"history": [dict(zip(headers, entry, strict=True)) for entry in entries]})
    elif entries:
        talk.show(text_table(headers, (["" if cell is None else cell for cell in entry] for entry in entries)))
    else:
        talk.say("There is no history.")
