"""Fuzzy location for apps: permissions, sticky reports, limits on updates, and a ledger."""

import math
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from geodp import state
from geodp.errors import DataError, RefusedError, UsageError, shown_path
from geodp.noise.arrays import check_positions
from geodp.noise.privacy import Privacy
from geodp.noise.zones import Zones, check_zones
from geodp.provider import ledger, reports
from geodp.provider.grants import DECIMALS, Grant, Permission, load_cells, make_grant
from geodp.provider.records import DAY, LARGEST_CAP, Limits, Records, check_name, opened
from geodp.units import format_period, parse_count, parse_period

if TYPE_CHECKING:
    from geodp.release.receipt import Receipt

__all__ = ["Fix", "Provider"]


@dataclass(frozen=True, kw_only=True)
class Fix:
    """What an app is told.

    Attributes
    ----------
    lat, lon : float
        The centre, in degrees with at most 4 decimals. A precise app gets the position as it was given, or in a
        zone that zone's centre.
    radius : float
        Metres. 95% of reports are this close to where the user was at `time`. It is 0 for a true position. With a
        crowd, 95% of the residents who give this report live within it.
    time : datetime.datetime
        When the report was made, in UTC.
    stale : bool
        True if no update was allowed, so that this is the last report again. It says nothing of whether the user moved.
    """

    lat: float
    lon: float
    radius: float
    time: datetime
    stale: bool


class Entry(NamedTuple):
    """One request.

    `outcome` is "fresh" or "stale", with the report. Without one it is "precise", "denied", "refused" (no update was
    left), "outside" (of a crowd's layer) or "charged".
    """

    time: datetime
    user: str | None
    app: str
    outcome: str
    lat: float | None
    lon: float | None
    radius: float | None


class Provider:
    """Stands between a true position and the apps that ask for it.

    Any number of threads and processes on one machine may share a folder. A provider survives a fork and a pickle.

    Parameters
    ----------
    folder : path, optional
        Holds the key and the ledger, and is created if need be. It is as sensitive as a coarse location history.
        By default ``$GEODP_STATE``, or else the user's state folder, which the command line uses too.
    interval : float or str, optional
        The least time between a user's updates at one setting: seconds, or text such as "10min". From 0 to a day.
    daily_cap : int, optional
        The most updates for a user in any 24 hours, over all apps and settings.
    retention : float or str, optional
        How long history is kept: seconds, or text such as "30d".
    zones : Zones or path, optional
        Within a user's zone, its centre stands in for the position, for every app. A folder that already uses another
        file is an error: see `set_zones`.

    Notes
    -----
    The limits and the path of the zones are stored in the folder, and hold for all who use it. The limits start at
    10 minutes, 48 and 90 days.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     provider = Provider(folder)
    ...     provider.set_permission("weather", "1km")
    ...     first = provider.locate(app="weather", lat=39.9042, lon=116.4074)
    ...     again = provider.locate(app="weather", lat=39.9042, lon=116.4074)
    >>> first.stale, again.stale, again.lat == first.lat
    (False, True, True)
    """

    def __init__(
        self,
        folder: str | os.PathLike[str] | None = None,
        *,
        interval: float | str | None = None,
        daily_cap: int | None = None,
        retention: float | str | None = None,
        zones: Zones | str | os.PathLike[str] | None = None,
    ) -> None:
        if folder == "":
            raise UsageError("the state folder's name is empty. Name a folder.")
        seconds = interval if interval is None or interval == 0 else parse_period(interval, "interval")
        if seconds and float(seconds) > DAY:
            raise UsageError("the interval must be a day or less.")
        cap = None if daily_cap is None else min(parse_count(daily_cap, "daily_cap"), LARGEST_CAP)
        kept = None if retention is None else parse_period(retention, "retention")
        zones_file = None if zones is None else check_zones(zones)._path
        self.folder = (state.folder() if folder is None else Path(folder)).expanduser().absolute()
        ledger.set_up(self.folder)
        # The limits come first, so that a longer retention saves what the old one would erase.
        with ledger.transaction(self.folder) as (db, key):
            records = Records(db, key)
            if zones_file and not records.zones:
                records.set_zones(zones_file)
            elif zones_file and records.zones and records.zones.resolve() != zones_file.resolve():
                raise UsageError(  # or the places of that file would go unprotected without a word
                    f"this folder already uses the zones in {shown_path(records.zones)}. Add to that file, or change "
                    "over with `geodp apps zones FILE` or Provider.set_zones."
                )
            db.execute(
                "UPDATE folder SET interval = coalesce(?, interval), daily_cap = coalesce(?, daily_cap), "
                "retention = coalesce(?, retention)",
                (seconds, cap, kept),
            )
            records.finish_erasure()
            records.expire()

    def __repr__(self) -> str:
        return f"Provider({str(self.folder)!r})"

    def close(self) -> None:
        """Does nothing: a provider holds no file open between calls."""

    @property
    def limits(self) -> Limits:
        """The folder's `interval`, `daily_cap` and `retention`."""
        with opened(self.folder) as records:
            return records.limits

    @property
    def zones(self) -> Path | None:
        """The file of the folder's zones, if it has any."""
        with opened(self.folder) as records:
            return records.zones

    def set_zones(self, zones: Zones | str | os.PathLike[str] | None) -> None:
        """Use these zones in place of the folder's present ones, for all who use the folder.

        Parameters
        ----------
        zones : Zones, path or None
            None stops hiding any place. Later changes to the file take effect at once. If it is lost or damaged, no
            app gets a position.
        """
        path = None if zones is None else check_zones(zones)._path
        with opened(self.folder) as records:
            records.set_zones(path)

    def set_permission(
        self,
        app: str,
        permission: Privacy | str,
        *,
        user: object = None,
        decimals: int | None = None,
        crowd: int | None = None,
        population: Any = None,
        population_crs: Any = None,
        population_cell: float | str | None = None,
    ) -> None:
        """Say what an app may know. This replaces its earlier permission, with all the options.

        Parameters
        ----------
        app : str
            The app's name.
        permission : Privacy or str
            "precise", "denied", a `Privacy`, or a radius with its unit such as "2km".
        user : id, optional
            For this user alone. By default it holds for every user without a permission of their own for the app.
        decimals : int, optional
            Number of decimal places to which reports are rounded, from 0 to 4 (the default). With 2, which is about
            a kilometre, neighbours share reports. A `Privacy` with a limit needs all 4.
        crowd : int, optional
            Give only reports that this many residents of `population` would give.
        population : path or Population, optional
            The file of a public layer. It must stay where and as it is, or the app gets nothing.
        population_crs, population_cell : optional
            The layer's CRS, and the side of its squares in metres: see `Population`.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     provider = Provider(folder)
        ...     provider.set_permission("weather", "2km", decimals=2)
        ...     fix = provider.locate(app="weather", lat=39.9042, lon=116.4074)
        >>> fix.lat == round(fix.lat, 2), round(fix.radius, -2)
        (True, 2300.0)
        """
        app = check_name(app, "app")
        grant = make_grant(permission, decimals, crowd, population, population_crs, population_cell)
        with opened(self.folder, user, claim=True) as records:
            records.set_grant(app, grant)

    def revoke(self, app: str, *, user: object = None) -> None:
        """Deny an app.

        Parameters
        ----------
        app : str
            The app's name.
        user : id, optional
            For this user alone. By default for all, whatever each had allowed it.
        """
        app = check_name(app, "app")
        with opened(self.folder, user, claim=True) as records:
            if user is None:
                records.db.execute("DELETE FROM permissions WHERE app = ?", (app,))
            records.set_grant(app, Grant("denied"))

    def permission(self, app: str, *, user: object = None) -> Permission:
        """What holds for an app: "precise", "denied" or a `Privacy`. An unknown app has the district preset.

        Parameters
        ----------
        app : str
            The app's name.
        user : id, optional
            By default, what holds for users without a permission of their own.
        """
        with opened(self.folder, user) as records:
            return records.grant(check_name(app, "app")).permission

    def permissions(self) -> dict[tuple[str, str | None], Permission]:
        """Every permission that was set, by app and user. The user is None where it holds for everyone."""
        return {names: grant.permission for names, grant in self.grants().items()}

    def grants(self) -> dict[tuple[str, str | None], Grant]:
        """Like `permissions`, with the options: each has `permission`, `decimals` and `crowd`.

        A crowd is None, or has its `size` and the path of its `population`.
        """
        with opened(self.folder) as records:
            return records.grants()

    def locate(self, *, app: str, lat: float, lon: float, user: object = None) -> Fix:
        """Give an app what it may know of a true position, after recording that in the ledger.

        Parameters
        ----------
        app : str
            The name of the app that asks.
        lat, lon : float
            The true position, in degrees on WGS 84. It is not stored.
        user : id, optional
            Whose position it is: a name or a number. Each user has their own reports and limits.

        Returns
        -------
        Fix

        Raises
        ------
        RefusedError
            If the app is denied, no update is allowed and there is no last report at its setting, the report fell
            outside its crowd's layer, or the user's id is taken by another spelling (like "7" and "007").
        DataError
            If the position is not valid, or the key, the ledger, the zones or the layer is lost or damaged.

        Notes
        -----
        A report has the sticky policy's guarantee, which docs/guarantee.md proves.
        """
        app, (lats, lons) = check_name(app, "app"), check_positions(lat, lon)
        if lats.ndim or math.isnan(lats + lons):
            raise DataError("lat and lon must each be one number of degrees. Ask only when there is a position.")
        # A crowd's cells can take seconds, so the answer is worked out before the lock is taken. If the terms have
        # changed by then, the request starts again.
        while True:
            with opened(self.folder, user, writes=False) as records:
                terms = records.terms(app)
            outcome, drawn, shown = reports.answer(terms, float(lats), float(lons))
            with opened(self.folder, user, claim=True) as records:
                if records.terms(app) != terms:
                    continue
                if drawn:
                    records.update(terms.grant.setting, drawn)
                records.record(app, outcome, None if outcome == "precise" else shown)
                refusal = None if shown else _refusal(records, app, outcome)
            if shown is None:
                raise RefusedError(refusal)  # only now that it is in the history
            made = datetime.fromtimestamp(terms.last[0] if terms.last else records.now, UTC)
            return Fix(lat=shown.lat, lon=shown.lon, radius=shown.radius, time=made, stale=terms.is_waiting)

    def receipt(self, app: str, *, user: object = None) -> "Receipt":
        """Describe the noise in an app's fixes, so that `geodp.count` and the maps can read a log of them.

        It is for the present permission, so keep a log of each setting. Fixes from within a zone do not follow it.

        Parameters
        ----------
        app : str
            An app that is neither precise nor denied.
        user : id, optional
            By default, it is for the users without a permission of their own.

        Examples
        --------
        >>> import tempfile
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     receipt = Provider(folder).receipt("an app with no permission yet")
        >>> receipt.policy, receipt.decimals, round(receipt.radius, -2)
        ('sticky', 4, 3200.0)
        """
        from geodp.release.receipt import Receipt

        with opened(self.folder, user) as records:
            privacy, decimals, crowd = records.grant(check_name(app, "app"))
        if not isinstance(privacy, Privacy):
            raise UsageError(f'"{app}" is {privacy}, so it has no fuzzed reports and no receipt. Give it a radius.')
        if crowd and decimals < DECIMALS:
            raise UsageError(
                f'"{app}" gets a crowd\'s cells on a coarse grid, which cannot be counted. Use one of the two.'
            )
        cells = crowd and load_cells(app, privacy, crowd).facts() | {"moved": 0, "left_empty": 0}
        return Receipt(privacy=privacy, policy="sticky", decimals=decimals, crowd=cells, key_kept=True)

    def charge(self, purpose: str, *, per_day: int = 1, user: object = None) -> None:
        """Count one report for `geodp.aggregate` against a purpose's cap. Call it before making the report.

        Parameters
        ----------
        purpose : str
            A name for what is being counted. `revoke` denies it like an app.
        per_day : int
            The most reports for this purpose and user in any 24 hours.
        user : id, optional
            Whose report it is.

        Raises
        ------
        RefusedError
            If the user has had `per_day` reports for this purpose in the last 24 hours, or the purpose is denied.
        """
        purpose, most = check_name(purpose, "purpose"), parse_count(per_day, "per_day")
        with opened(self.folder, user, claim=True) as records:
            if records.grant(purpose).permission == "denied":
                outcome, refusal = "denied", _refusal(records, purpose, "denied")
            elif wait := records.wait("purpose", purpose, most):
                outcome, refusal = "refused", f'"{purpose}" has reached its cap of {most:,} a day. {_retry(wait)}'
            else:
                outcome, refusal = "charged", None
                records.spend("purpose", purpose)
            records.record(purpose, outcome)
        if refusal:
            raise RefusedError(refusal)

    def history(self, app: str | None = None, *, user: object = None) -> list[Entry]:
        """Which app got which report when, oldest first.

        Parameters
        ----------
        app : str, optional
            Only this app's requests.
        user : id, optional
            Only this user's.

        Returns
        -------
        list
            Each entry has `time`, `user`, `app`, `outcome`, `lat`, `lon` and `radius` (in metres).
        """
        app = None if app is None else check_name(app, "app")
        with opened(self.folder, user) as records:
            whose = "user = :user AND" if records.user else ""
            rows = records.db.execute(
                f"SELECT * FROM history WHERE {whose} app = coalesce(:app, app) ORDER BY rowid",
                {"app": app, "user": records.user},
            ).fetchall()
            names = {who: records.spelling(who) for who in {row[1] for row in rows}}
        return [Entry(datetime.fromtimestamp(seconds, UTC), names[who], *rest) for seconds, who, *rest in rows]

    def erase_history(self, *, user: object = None) -> None:
        """Erase every stored report and request. Permissions and the day's spending stay.

        Parameters
        ----------
        user : id, optional
            Only this user's.
        """
        with opened(self.folder, user) as records:
            records.erase("user = coalesce(?, user)", records.user or None)


def _refusal(records: Records, app: str, outcome: str) -> str:
    if outcome == "denied":
        return f'"{app}" is denied access to the location. The owner can change that with `geodp apps set`.'
    if outcome == "outside":
        return f'"{app}" gets only reports that a crowd shares, and this one fell outside its population layer.'
    (interval, daily_cap, _), wait = records.limits, records.wait_for_update(records.grant(app).setting)
    pace = f"one every {format_period(interval)}, " if interval else ""
    return (
        f'"{app}" has no earlier report at its setting, and updates are used up ({pace}{daily_cap:,} a day). '
        + _retry(wait)
    )


def _retry(wait: float) -> str:
    unit = 3600 if wait > 7200 else 60
    return f"Try again in {format_period(math.ceil(wait / unit) * unit)}."
