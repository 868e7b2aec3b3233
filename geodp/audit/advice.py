"""The findings of an audit, worst first, each with the flags that would mend it.

Where it is cheap, a remedy is tried: the true positions are fuzzed again in memory, with simulated noise, and attacked.
Each remedy builds on those before it, so that their flags can be used together.
"""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import bdtrc

from geodp.audit import homes, linkage, tracks, zones
from geodp.audit.attacks import Case
from geodp.audit.geometry import FEW, FOUND_WITHIN, Array, MatchedRows
from geodp.audit.inputs import Options
from geodp.audit.linkage import Linker
from geodp.audit.report import Advice, Report, least, metres, noise_section, results, some_of, undoes_noise
from geodp.noise.keys import simulation_rng
from geodp.noise.policies import LARGEST_RADIUS, Policy, make_policy
from geodp.noise.privacy import Privacy
from geodp.points import fuzz
from geodp.units import format_share, listed, plural

_SINGLED_OUT = 0.05  # the share of the users from which it is a finding
_JOINABLE = 0.5  # the share of the rows with a value of their own
_MOST_LUCK = 0.1  # noise that puts more of its reports than this on a home is too small to hide one
_BY_LUCK, _TRIAL_BY_LUCK = 0.01, 0.2  # homes count as found if luck finds so many less often than this
_TO_SPARE = 0.6  # a remedy must get this far under a threshold, so that it holds under another key too
_THIN_ODDS = 20  # one in so many, for the median row of the sparsest 5%
_WIDER = (1, 2, 4, 10, 20)  # times the radius
_WIDER_ZONES = (500, 1300)  # metres more
# So many exact trips into a zone this wide let a street map find most homes (benchmarks/attacks.py). The number of
# trips is taken to grow with the zone's area.
_MAP_TRIPS, _MAP_RADIUS = 30, 700.0
_TRIAL_ROWS, _TRIAL_TRACK_ROWS = 150_000, 15_000
_PERIODS = {3600.0: "1h", 86400.0: "1d", 30 * 86400.0: "30d"}

_LEAKS = {
    "report": "The report is the row's true position, or keeps one of its coordinates, in {rows}",
    "other_row": "The report is a true position from the original in {rows}",
    "column": "Another column holds the row's true position in {rows}",
    "text": "A true position is written outside the coordinate columns in {places}",
    "zone": "The release has {rows} from inside a zone",
}
_AGAIN = "Make the release again from the original with geodp fuzz"
_NEVER_REDRAW = "Never draw a zone again: each new centre tells more."
_COUNTS = "To publish what many people do, publish counts with geodp release, and no rows."
_FIND_ZONES = "geodp zone find ORIGINAL zones.json, and fuzz with --zones zones.json"
_EMPTY_ZONE = (
    "If the data does go to that place, look in geodp zone list for a wrong user, or for a latitude and longitude "
    "that were swapped. Add the right zone, and fuzz again."
)
_ZONES = ("--zones", "FILE")

_Setting = tuple[Policy, float]  # and the period to which times are rounded, which is infinite if they are dropped
_Remedy = tuple[str, tuple[str, ...], bool, bool]  # the sentence, the flags, whether they were tried, and if any help


def advise(report: Report, options: Options, case: Case | None) -> Iterator[Advice]:
    """Every finding, worst first. `case` is None for a release whose rows could not be matched."""
    adviser = _Adviser(report, case) if case else None
    for leak in report.leaks:
        what = _LEAKS[leak.kind].format(rows=plural(leak.count, "row"), places=plural(leak.count, "place"))
        finding, detail = "true positions are left in it", f"{what} ({'first at ' * (leak.count > 1)}{leak.place})."
        if leak.kind == "zone":
            yield Advice("leak", "rows from inside a zone are in it", detail, f"{_AGAIN} --zones FILE.", _ZONES)
        elif leak.kind == "column" and adviser:
            column = [name for name in adviser.arguments if leak.place.endswith(f", {name}")]
            yield Advice("leak", finding, detail, *adviser.fuzz_with((), column))
        else:
            strict = ", without --no-strict" if options.receipt and not options.receipt.strict else ""
            yield Advice("leak", finding, detail, f"{_AGAIN}{strict}, and add nothing to its output.")
    for move in report.displacement:
        if move.problems:
            flags = ("--radius", _typed(report.radius_m or max(move.radius_m, 500)))
            remedy = f"{_AGAIN} {shlex.join(flags)}. If geodp made it, check first that this is the very original."
            yield Advice("noise", "its noise is not what it should be", noise_section(move).words, remedy, flags)
    if order := report.order:
        detail = (
            f"Rows that stand together lie close together. A moving mean down the rows places one to a median "
            f"{metres(order.error_m)} {order.axis}, against {metres(order.shuffled_m)} if they were shuffled."
        )
        remedy = "Shuffle the rows, and drop any index. geodp fuzz does so unless it is given --keep-order."
        yield Advice("order", "the order of its rows takes noise off", detail, remedy)
    if report.kept_names:
        detail = f"The path of {plural(report.kept_names, 'file')} holds a name of the original's files or folders."
        detail += " Such a name may tell an address, a person or an account."
        remedy = "Rename them. geodp fuzz names the files of a folder from what they publish."
        yield Advice("names", "its files keep their true names", detail, remedy)
    if adviser:
        yield from adviser.findings()


class _Adviser:
    """Holds how the release would be made with the remedies so far: its `policy`, and the `period` of its times."""

    def __init__(self, report: Report, case: Case) -> None:
        self.report, self.case, self.done = report, case, case.done
        self.said = {kind: section.words for kind, section in results(report).items()}
        measured = np.clip(report.displacement[0].radius_m, 50, LARGEST_RADIUS) if report.displacement else 500
        self.policy = case.promise.policy or make_policy(Privacy.from_radius(float(f"{measured:.2g}")))
        self.period: float = self.done.round_time or 0
        self.crowd = int(self.done.crowd["crowd"]) if self.done.crowd else 0
        self.arguments = {label: case.original.argument(name) for name, label in case.release.labels.items()}
        # No remedy is tried on a release that has to be made again anyway.
        self.tries = report.verdict not in ("leak", "weak") and bool(report.displacement)
        self.tracks_undone = bool(report.tracks) and undoes_noise(report, least(report.tracks))

    def findings(self) -> Iterator[Advice]:
        for check in (self._columns, self._zones, self._places, self._routes, self._people, self._joins):
            yield from check()

    @property
    def needs_times(self) -> bool:
        """Whether the release is a route, whose times cannot be rounded far."""
        return bool(self.policy.step) or not self.policy.adds_noise

    def flags(self, policy: Policy | None, period: float = 0) -> tuple[str, ...]:
        """The flags for a policy and a rounding of times, as far as the release was not made with them."""
        made, clock, flags = self.case.promise.policy, self.case.clock, list[str]()
        if policy and not (made and policy.name == made.name):
            flags += ["--policy", policy.name, *["--one-user"] * bool(policy.step and not self.case.has_users)]
        if policy and not (made and made.adds_noise and _typed(policy.privacy.radius) == _typed(made.privacy.radius)):
            flags += ["--radius", _typed(policy.privacy.radius)]
        if clock and period > (self.done.round_time or 0):
            flags += ["--drop", self.arguments[clock]] if math.isinf(period) else ["--round-time", _PERIODS[period]]
        return tuple(flags)

    def fuzz_with(self, flags: Sequence[str], dropped: Sequence[str] = (), tried: str = "") -> _Remedy:
        """The remedy of some flags and of dropping some columns. One that left because it was named needs no flag."""
        named = set(self.done.kept) - {self.done.time, self.done.user} if self.done.strict else set()
        names = [self.arguments[label] for label in dropped]
        added = [*flags, *(word for name in names if name not in named for word in ("--drop", name))]
        without = [word for name in names if name in named for word in ("--keep", name)]
        parts = (f"{how} {shlex.join(some)}" for how, some in (("with", added), ("without", without)) if some)
        remedy = f"Fuzz again {', and '.join(parts)}." + f" Tried on this data, {tried}." * bool(tried)
        return remedy, (*flags, *(word for name in names for word in ("--drop", name))), bool(tried), True

    def _wider(self, name: str, periods: Sequence[float]) -> list[_Setting]:
        """A policy from the radius so far upwards, but not as the release has it already."""
        radii = (float(f"{self.policy.privacy.radius:.3g}") * factor for factor in _WIDER)
        policies = (make_policy(Privacy.from_radius(radius), name) for radius in radii if radius <= LARGEST_RADIUS)
        return [(policy, period) for policy in policies for period in periods if self.flags(policy, period)]

    def _take_on(self, setting: _Setting, outcome: str) -> _Remedy:
        """A setting that was tried and defeats an attack. Later remedies build on it."""
        self.policy, self.period = setting
        return self.fuzz_with(self.flags(*setting), tried=outcome)

    def _columns(self) -> Iterator[Advice]:
        report = self.report
        if gains := {name: column.gain for name, column in report.narrowing.items() if column.narrows}:
            names = [name for name in gains if name in self.arguments]
            odds = f"the odds of picking a row's true position are {max(gains.values()):.1f} times as high"
            detail = f"With {', '.join(names) or 'all the columns together'}, {odds} as with the report alone."
            names = names or sorted(set(report.narrowing) - set(gains), key=lambda n: -report.narrowing[n].gain)[:3]
            finding = "its other columns place a row better than its report does"
            yield Advice("narrowing", finding, detail, *self.fuzz_with((), names))
        if names := [name for name in report.suspect_columns if name not in gains]:
            detail = "The column " + " ".join(f"{n} looks unsafe: it {report.suspect_columns[n]}." for n in names)
            yield Advice("suspect", "it has columns that look unsafe", detail, *self.fuzz_with((), names))
        if report.zones and (names := list(report.zones.counters)):
            detail = f"The numbers in {', '.join(names)} count from a start inside a zone, and tell how far in it lies."
            yield Advice("counter", "it measures the part of a trip inside a zone", detail, *self.fuzz_with((), names))

    def _zones(self) -> Iterator[Advice]:
        report = self.report
        if report.empty_zones:
            finding = f"no row lies in zone {listed([str(number) for number in report.empty_zones])}"
            detail = f"In the original, {finding}, so nothing was hidden there."
            yield Advice("empty_zone", finding, detail, _EMPTY_ZONE, _ZONES)
        if not (attack := report.zones):
            return
        detail, trips = self.said["zone"], max(attack.error_m)
        needed = 100 * math.ceil(_MAP_RADIUS * math.sqrt(trips / _MAP_TRIPS) / 100)
        if attack.found:
            share = f"{attack.found} of {attack.zones} zones" if attack.zones > 1 else "the zone"
            yield Advice("zone", f"the routes into {share} give the hidden place away", detail, *self._widen(attack))
        elif not report.displacement and needed > attack.radius_m:
            finding = f"{plural(trips, 'exact trip')} into a zone may lead someone with a street map to its place"
            detail += f" In simulated towns, a street map found most homes from {_MAP_TRIPS} trips"
            detail += f" into a zone of {metres(_MAP_RADIUS)}."
            wider = _typed(max(needed, attack.radius_m + _WIDER_ZONES[0]))
            remedy = f"Share fewer trips, or widen the zone (geodp zone widen FILE --to {wider}) and fuzz again."
            yield Advice("trips", finding, detail, f"{remedy} {_NEVER_REDRAW}", _ZONES)

    def _widen(self, attack: zones.ZoneAttack) -> _Remedy:
        for radius in (attack.radius_m + wider for wider in _WIDER_ZONES):
            if (tried := zones.attack(self.case.sides.zones, self.case.routes, radius)) and not tried.found:
                remedy = f"Use a wider zone: geodp zone widen FILE --to {_typed(radius)}, and fuzz again."
                remedy += f" Tried on this data, the trips then point {metres(tried.error_m[max(tried.error_m)])} away."
                return f"{remedy} {_NEVER_REDRAW}", _ZONES, True, True
        blur = self.flags(
            make_policy(Privacy.from_radius(min(2 * (self.report.radius_m or 500), LARGEST_RADIUS)), "trace")
        )
        remedy = (
            f"Even a wider zone of {metres(radius)} fails. Blur the routes with {shlex.join(blur)}, or share fewer."
        )
        return f"{remedy} {_NEVER_REDRAW}", (*blur, *_ZONES), False, True

    def _places(self) -> Iterator[Advice]:
        report, share = self.report, self.report.homes_found.release if self.report.homes_found else 0
        is_found = _beats_luck(share, report.home_users, self.policy, _BY_LUCK)
        if is_found or (report.homes and undoes_noise(report, least(report.homes))):
            place = "main stop{} outside the zones" if report.has_zones else "home{}"
            one, many = place.format(""), place.format("s")
            if report.home_users == 1:
                finding = f"the {one} is found to {metres(least(report.homes))}"
            elif is_found:
                finding = f"{some_of(share, report.home_users, many)} are found within {metres(FOUND_WITHIN)}"
            else:
                finding = f"averaging takes most of the noise off the {many}"
            yield Advice("homes", finding, self.said["homes"], *self._hide_homes())
        if self.tracks_undone:
            finding = "smoothing takes most of the noise off the tracks"
            yield Advice("tracks", finding, self.said["tracks"], *self._hide_tracks())

    def _for_logs(self) -> list[_Setting]:
        """A trace needs its times. Where they will have to be rounded, it is advised only to save the tracks."""
        report, timed = self.report, np.isfinite(self.case.rows.true_time).mean() > 0.5
        times = report.columns.get(self.case.clock or "")
        to_round = times and times.release > _JOINABLE and not self.tracks_undone
        suits = timed and self.period <= 60 and not self.crowd and not to_round
        return self._wider("trace" if self.policy.step or suits else "sticky", [self.period])

    def _hide_homes(self) -> _Remedy:
        draw = f"zones around {'these places too' if self.report.has_zones else 'the homes'} with {_FIND_ZONES}"
        rows = self.case.rows.some_users(_TRIAL_ROWS)
        places, at_home = homes.find_homes(rows.user, rows.truth, rows.stops)
        for policy, period in (
            self._for_logs() if self.tries and self.report.home_users >= FEW and at_home.any() else ()
        ):
            best = min(homes.home_errors(_fuzzed_again(rows, policy, period), places, at_home).values(), key=np.median)
            if not _beats_luck(float(np.mean(best <= FOUND_WITHIN)), len(best), policy, _TRIAL_BY_LUCK):
                outcome = f"averaging then lands a median {metres(float(np.median(best)))} off"
                remedy = self._take_on((policy, period), outcome)
                return f"{remedy[0]} Or draw {draw}.", *remedy[1:]
        return f"Draw {draw}. Noise alone hides such a place poorly.", ("--zones", "zones.json"), False, True

    def _hide_tracks(self) -> _Remedy:
        settings = self._for_logs() or [(self.policy, self.period)]
        for setting in settings[:2] if self.tries else ():
            fits = tracks.attack_tracks(_fuzzed_again(self.case.rows.some_users(_TRIAL_TRACK_ROWS), *setting))[1]
            if not undoes_noise(self.report, error := min((fit.error for fit in fits.values()), default=0)):
                return self._take_on(setting, f"the best smoothing was {metres(error)} off")
        return self.fuzz_with(self.flags(*settings[-1 if self.tries else 0]))

    def _routes(self) -> Iterator[Advice]:
        """What a release of routes shows on purpose."""
        if not self.policy.adds_noise:
            detail = (
                "Outside the zones, every position and time is exact. That includes other places where a user stays."
            )
            flags = ("--policy", "trace", "--radius", "500m")
            remedy = f"Nothing, if you mean to show the routes. To blur them, use {shlex.join(flags)}."
            yield Advice("exact", "the routes outside the zones are exact", detail, remedy, flags)
        elif self.report.users == 1 and self.report.tracks:
            detail = "The rows look like one person's. Whoever knows whose they are sees rough routes, stays and times."
            remedy = "Nothing, if you mean to show that."
            if not self.report.has_zones:
                remedy += f" Many recordings from one door point to it: draw a zone with {_FIND_ZONES}."
            yield Advice("one_user", "it shows roughly where one person goes", detail, remedy)

    def _people(self) -> Iterator[Advice]:
        report = self.report
        if self.case.sides.ids_kept:
            detail = "The release keeps the original's user ids, so nobody needs an attack to tell whose a row is."
            remedy = "Fuzz again without --keep for that column: geodp replaces each id with a pseudonym."
            yield Advice("ids", "it keeps the users' own ids", detail, remedy)
        if report.linkage and (share := report.linkage[max(report.linkage)].release) >= _SINGLED_OUT:
            remedy, flags, checked, mendable = self._hide_users()
            if self.crowd:
                remedy += " The crowd protects only against someone who does not know who is in the data."
            elif report.users == report.matched_rows and self.policy.has_epsilon:
                remedy += " If nobody can know who is in the data, --crowd 100 --population FILE hides each row."
            count, nouns = report.matched_rows if report.linkage_of == "row" else report.users, f"{report.linkage_of}s"
            who = some_of(share, count, nouns) if count >= FEW else f"its {nouns}"
            yield Advice("linkage", f"{who} can be singled out", self.said["linkage"], remedy, flags, checked, mendable)
        if report.population and (odds := report.population["sparsest"].median_odds) < _THIN_ODDS:
            detail = f"In the sparsest 5% of the rows, a report leaves median odds of 1 in {odds:.2g} on its resident."
            size = max(100, 2 * self.crowd)
            flags = ("--crowd", str(size), *(() if self.crowd else ("--population", "FILE")))
            remedy = (
                f"Fuzz again with {shlex.join(flags)}, so that every report is one that {size} residents would give."
            )
            yield Advice("population", "where few people live, a report points to its resident", detail, remedy, flags)

    def _hide_users(self) -> _Remedy:
        if not self.tries:
            return f"Noise seldom hides who is who. {_COUNTS}", (), False, False
        day, periods = np.nan_to_num(self.case.linked.time) // 86400, [self.period]
        rows = self.case.linked.take(day <= np.sort(day)[:_TRIAL_ROWS][-1])  # whole days keep a row among as many
        if self.case.clock and not self.needs_times:
            periods += [86400.0] * _coarsens(rows.time, 86400) + [math.inf] * rows.has_one_row_each
        *milder, last = self._wider(self.policy.name, periods) or [(self.policy, self.period)]

        def left(setting: _Setting) -> float:
            seeds = range(3 if rows.user.max() < 200 else 1)  # with few users, one draw may be a lucky one
            return max(Linker(_fuzzed_again(rows, *setting, seed)).singled_out_share() for seed in seeds)

        if (at_last := left(last)) >= _SINGLED_OUT:
            tried = f"even {shlex.join(self.flags(*last))} left {format_share(at_last)}"
            return f"No flag helps: {tried}. {_COUNTS}", (), False, False
        for setting in milder:
            if (share := left(setting)) < _TO_SPARE * _SINGLED_OUT:
                return self._take_on(setting, f"that left {format_share(share)}")
        return self._take_on(last, f"that left {format_share(at_last)}")

    def _joins(self) -> Iterator[Advice]:
        if keys := [name for name, score in self.report.columns.items() if score.release > _JOINABLE]:
            alone = [name for name in keys if name in self.case.kept]
            on = ", ".join(alone) or f"{', '.join(self.case.kept)} together"
            on += ", with the position" * (keys == [linkage.WITH_POSITION])
            detail = f"Other data about the same people can be joined on {on}: most rows have a value of their own."
            finding = f"it can be joined to other data on {on}"
            if self.needs_times and alone == [self.case.clock]:
                finding = "its times can tell whose routes these are"
            yield Advice("columns", finding, detail, *self._unjoin())

    def _unjoin(self) -> _Remedy:
        """Coarsen the times, and drop the most telling columns one by one, until most rows are no longer unique."""
        values, time, scores = dict(self.case.kept), self.case.clock, self.report.columns
        times = values.pop(time) if time else np.zeros(1)
        periods = [one for one in (*_PERIODS, math.inf) if one > self.period and _coarsens(times, one)]
        period, dropped, is_placed = self.period, list[str](), self.tries and linkage.WITH_POSITION in scores
        again = _fuzzed_again(self.case.linked, self.policy, period) if is_placed else None
        while True:
            now = values | ({time: times // (period or 1e-3)} if time and not self.needs_times else {})
            unique = linkage.unique_share(*now.values()) if now else 0
            placed = Linker(again, *now.values()).singled_out_share() if again and values else 0
            name = max(now, key=lambda name: len(np.unique(now[name])) * (name != time or bool(periods)), default=None)
            is_enough = unique <= _JOINABLE and placed <= _TO_SPARE * _JOINABLE
            if is_enough or name is None or (name == time and not periods):
                break
            if name == time:
                period = periods.pop(0)
            else:
                dropped.append(name)
                del values[name]
        flags = self.flags(self.policy if again else None, period)
        if (flags or dropped) and not (time and self.needs_times and scores[time].release > _JOINABLE):
            return self.fuzz_with(flags, dropped, f"{format_share(max(unique, placed))} of the rows stay unique")
        remedy, flags, *_ = self.fuzz_with(flags, dropped)
        route = "A route keeps its times, and whoever knows when it was made can tell whose it is."
        return f"{route} {remedy}" if flags else route, flags, False, self.report.policy not in ("trace", "exact")


def _beats_luck(share: float, users: int, policy: Policy, alarm: float) -> bool:
    """Whether more homes are found than one report each would hit, which the attacker could not tell from misses."""
    found, luck = round(share * users), float(policy.cdf(FOUND_WITHIN))
    return found > 0 and (luck > _MOST_LUCK or bool(bdtrc(found - 1, users, luck) < alarm))


def _coarsens(time: Array, period: float) -> bool:
    return len(np.unique(time // period)) < len(np.unique(time))


def _typed(distance: float) -> str:
    return metres(distance).replace(" ", "").replace(",", "")


def _fuzzed_again(rows: MatchedRows, law: Policy, period: float, seed: int = 0) -> MatchedRows:
    lat, lon = rows.degrees[0]
    user, time = None if law.follows_rows else rows.user, rows.true_time if law.step else None
    privacy = Privacy.from_radius(law.privacy.radius) if law.step else law.privacy
    reports = fuzz(lat=lat, lon=lon, privacy=privacy, policy=law.name, user=user, time=time, rng=simulation_rng(seed))
    degrees = np.array([[lat, lon], [reports.lat, reports.lon]])
    return replace(rows, degrees=degrees, noise=law, time=rows.time if time is None else time, period=period)
