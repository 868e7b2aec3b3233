"""`audit_files` and `audit_tables`: read both sides, search the release for true positions, match rows, and attack."""

import os
from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any

from geodp.audit import inputs, layout
from geodp.audit.advice import advise
from geodp.audit.attacks import Case, Promise, is_found_again, search_unmatched
from geodp.audit.inputs import Options
from geodp.audit.matching import Sides
from geodp.audit.report import Report
from geodp.columns import Hints
from geodp.errors import DataError, UsageError, shown_path
from geodp.keywords import shows
from geodp.noise.policies import make_policy
from geodp.noise.privacy import check_privacy
from geodp.release.claims import claims
from geodp.release.receipt import Receipt

_Path = str | os.PathLike[str]


_takes_options = shows(
    **dict.fromkeys(("privacy", "policy", "step", "key", "lat", "lon", "user", "time", "crs", "zones")),
    **dict.fromkeys(("population", "population_crs", "population_cell", "inside", "inside_crs")),
)


@_takes_options
def audit_files(original: _Path | Sequence[_Path], fuzzed: _Path, **options: Any) -> Report:
    """Attack a release as an outsider would, and score the attacks against the original.

    Parameters
    ----------
    original : path, or a list of them
        The files, folders or zips that the release was made from.
    fuzzed : path
        The release, which may be another tool's. Its receipt is read from beside it.
    privacy, policy, step : optional
        What was promised, if no receipt tells. Without a privacy, the noise is measured but not tested. The policy is
        by default "sticky" if reports repeat, and else "independent".
    key : Key, optional
        The release's key. It matches rows that were shuffled, or lie behind pseudonyms; no attack sees it.
    lat, lon, user, time, crs : optional
        The original's columns and coordinate system, as for `fuzz_file`.
    zones : Zones or path, optional
        The zones that the release was made with. They are checked, and attacked through the routes that cross them.
    population, population_crs, population_cell : optional
        A public layer of where people live, as for `fuzz_file`, to count the residents among whom each report hides.
    inside, inside_crs : optional
        The area, for a release that was made with both a crowd and an area.

    Raises
    ------
    DataError
        If the rows cannot be matched, and no true position was found either.

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = (trips := Path(folder, "trips.csv")).write_text("lat,lon\\n48.137154,11.576124\\n")
    ...     audit_files(trips, trips).verdict
    'leak'
    """
    return audit(original, Path(fuzzed), _options(Receipt.beside(fuzzed), options))


@_takes_options
def audit_tables(original: Any, fuzzed: Any, *, receipt: Receipt | None = None, **options: Any) -> Report:
    """As `audit_files`, for tables in memory.

    Parameters
    ----------
    original, fuzzed : table
        pandas, GeoPandas, Polars or Arrow tables.
    receipt : Receipt, optional
        The one that `fuzz_table` returned with `fuzzed`.
    privacy, policy, step, key, lat, lon, user, time, crs, zones
        As for `audit_files`.
    population, population_crs, population_cell, inside, inside_crs
        As for `audit_files`.

    Examples
    --------
    >>> import pyarrow
    >>> trips = pyarrow.table({"lat": [48.137154, 48.150211], "lon": [11.576124, 11.590456]})
    >>> report = audit_tables(trips, trips)
    >>> report.verdict, report.advice[0].finding
    ('leak', 'true positions are left in it')
    """
    if inputs.paths_of([original, fuzzed]):
        raise UsageError("audit_tables takes tables in memory. For files, call audit_files.")
    if not isinstance(receipt, Receipt | None):
        raise UsageError("receipt must be the geodp.Receipt that fuzz_table returned.")
    return audit(original, fuzzed, _options(receipt, options))


def _options(receipt: Receipt | None, given: dict[str, Any]) -> Options:
    columns = {name: given.pop(name, None) for name in ("lat", "lon", "user", "time", "crs")}
    return Options(receipt=receipt, hints=Hints.of(**columns), **given)


def audit(original: Any, fuzzed: Any, options: Options) -> Report:
    """A true position that is found stands even if the release cannot be read or matched; no other verdict does."""
    _check_promise(options)
    case = failure = None
    try:
        release = inputs.read_fuzzed(fuzzed, options)
    except DataError as error:
        release, failure = inputs.Dataset([]), error
    sides, promise = Sides(original, release, options), Promise(options, release)
    found = search_unmatched(fuzzed, sides, promise)
    try:
        case = None if failure else Case(sides, promise)
    except DataError as error:
        failure = error
    why = f"No attack was run, because the release cannot be {'matched row by row' if release.parts else 'read'}."
    results: dict[str, Any] = case.measurements() if case else {"leaks": [], "notes": (why,)}
    results["leaks"] = (*results["leaks"], *(leak for leak in found if not is_found_again(leak, results["leaks"])))
    if failure and not results["leaks"]:
        raise failure
    report = Report(
        release=shown_path(fuzzed.absolute().name) if isinstance(fuzzed, Path) else None,
        date=str(date.today()),
        promise=claims(options.receipt).promise if options.receipt else None,
        original_rows=len(sides.original),
        released_rows=len(release),
        kept_names=layout.kept_names(sides.original, release),
        **results,
    )
    return replace(report, advice=tuple(advise(report, options, case)))


def _check_promise(options: Options) -> None:
    receipt, name = options.receipt, options.policy
    privacy = None if options.privacy is None else check_privacy(options.privacy)
    if receipt is None:
        if privacy is None and name and not options.is_exact:
            raise UsageError("--policy describes a promise, so it needs the privacy too, as in --radius 500m.")
        if options.is_exact and options.zones is None:
            raise UsageError(f"--policy {name} protects only what is inside zones. Give them with --zones.")
        if privacy or name or options.step:
            make_policy(privacy, name or "independent", step=options.step)
        return
    stated = receipt.privacy
    differs = privacy and not (
        stated and abs(privacy.epsilon / stated.epsilon - 1) <= 0.01 and privacy.limit == stated.limit
    )
    other_step = options.step and make_policy(stated, receipt.policy, step=options.step).step != receipt._policy.step
    if differs or other_step or name not in (None, receipt.policy):
        raise UsageError("the privacy or policy disagrees with the receipt. Leave it out, or remove the receipt.")
