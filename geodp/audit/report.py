"""The audit's result, and how it is put in words. None of it holds a coordinate or an id."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from html import escape
from typing import Any

from geodp.audit import page
from geodp.audit.columns import Narrowing
from geodp.audit.displacement import Displacement
from geodp.audit.geometry import FEW, FOUND_WITHIN, Score
from geodp.audit.layout import Order
from geodp.audit.leaks import Leak
from geodp.audit.page import Plot, Section
from geodp.audit.population import AmongResidents
from geodp.audit.zones import ZoneAttack
from geodp.units import format_distance, format_share, plural

VERSION = 1
PRIVATE = "Keep to yourself:"  # starts a note that the page leaves out
_RECOVERED = 0.25  # an attack that leaves less than this share of the median displacement has undone the noise
_TERMS = (
    "A position is where someone truly was, and its report is what the release says instead. The radius is the circle "
    "that should hold 95% of the reports. Unfuzzed is the same attack on the true positions, with the ids replaced. "
    "These are the attacks that geodp knows: a better one may do better."
)
_BARS = "In a table, a longer bar means that the release gives more away."
_FOR_READERS = (
    "Whoever has the release may read this page too: it holds only figures over many people. "
    "Whether the release itself should be shared is said at the top."
)
_RED, _AMBER, _GREEN = "#b3261e", "#b26a00", "#2e7d32"

_CHANGE, _ANONYMOUS, _CARE = "Change this before you share it", "Do not share this as anonymous", "Share this with care"
_DECISIONS = {  # by the kind of the worst finding
    "leak": "Do not release this",
    "noise": "Do not rely on this release",
    **dict.fromkeys(("ids", "linkage", "population", "columns"), _ANONYMOUS),
    **dict.fromkeys(("trips", "exact", "one_user"), _CARE),
}

_PROBLEMS = {
    "weaker": "is weaker than promised",
    "lopsided": "is not the same in every direction",
    "wider": "is wider than promised",
    "constant": "is one fixed shift, which a single known position undoes",
    "past_limit": "goes past the promised limit",
    "off_cells": "leaves reports that are not the point of any crowd cell",
}
_ATTACKS = {
    "search": "busiest spot of the reports",
    "mean": "mean of the reports from there",
    "distinct_mean": "mean of the distinct ones",
    "distinct_median": "median of the distinct ones",
    "nightly_mean": "mean over the nights",
    "track_mean": "mean of the recovered track there",
    "reports": "the reports as they are",
    "moving_average": "moving average",
    "graph_smoothing": "smoothing over the graph of reports",
    "lattice": "decoding the lattice",
}


@dataclass(frozen=True)
class Advice:
    """One finding, and what would mend it."""

    kind: str
    finding: str  # a clause that can follow "Do not share this:"
    detail: str
    remedy: str
    flags: tuple[str, ...] = ()  # to add to `geodp fuzz`
    checked: bool = False  # the flags were tried on this data, and mended the finding
    mendable: bool = True  # otherwise no setting of geodp helps


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    """What an outsider can still learn from a release. It holds no coordinate and no id.

    ``print(report)`` says it in words, and a notebook shows it with plots. Each score is a pair ``(release,
    unfuzzed)``; a mapping is empty where its attack does not apply.

    Attributes
    ----------
    release, date, promise : str
        The name of the file or folder, the day of the audit, and what the receipt promises.
    advice : tuple
        The findings, worst first, each with a `remedy`, the `flags` to add, and whether it is `mendable` at all.
    leaks : tuple
        The true positions that are left in the release: their `kind`, `count` and first `place`.
    suspect_columns, narrowing, columns : mapping
        By column: what the adviser has against it, how much it helps to place a row, and the share it singles out.
    order, kept_names
        What the order of the rows gives away, if anything; how many files bear a name of the original's.
    displacement : tuple
        For each pair of coordinates, how far the reports lie from their positions in metres, and any `problems`.
    homes, nights, tracks : mapping
        Median errors in metres, by attack or by the number of nights.
    homes_found : pair, optional
        The share of the homes that the best attack finds within 50 m.
    zones : optional
        How close the routes into the zones point to the hidden places, in metres, by the number of trips.
    linkage, linkage_of, anonymity
        The share that is singled out, by the number of known positions, of each "user" or "row"; those around a report.
    population : mapping
        Spatial k-anonymity and the odds on a report's resident, for "all" rows and the "sparsest" 5%.
    policy, radius_m : optional
        What was promised, with the radius in metres.
    has_zones : bool
        Whether the release was made with zones. Then `homes` is about the places that lie outside them.
    empty_zones : tuple of int
        The numbers of the zones that hold no row of the original, and so hide nothing.
    original_rows, released_rows, matched_rows, users, home_users, track_rows, linkage_trials : int
        How much the figures rest on.
    notes : tuple of str
        What was assumed, or left out.

    Examples
    --------
    >>> import geodp, pyarrow
    >>> homes = pyarrow.table({"lat": [48.137154, 48.150211], "lon": [11.576124, 11.590456]})
    >>> geodp.audit.audit_tables(homes, homes).leaks
    (Leak(kind='report', count=2, place='row 1'),)
    """

    release: str | None = None
    date: str = ""
    promise: str | None = None
    original_rows: int
    released_rows: int
    matched_rows: int = 0
    users: int = 0
    policy: str | None = None
    radius_m: float | None = None
    has_zones: bool = False
    empty_zones: tuple[int, ...] = ()
    advice: tuple[Advice, ...] = ()
    leaks: tuple[Leak, ...] = ()
    order: Order | None = None
    kept_names: int = 0
    suspect_columns: Mapping[str, str] = field(default_factory=dict)
    narrowing: Mapping[str, Narrowing] = field(default_factory=dict)
    displacement: tuple[Displacement, ...] = ()
    homes: Mapping[str, Score] = field(default_factory=dict)
    homes_found: Score | None = None
    home_users: int = 0
    nights: Mapping[int, Score] = field(default_factory=dict)
    tracks: Mapping[str, Score] = field(default_factory=dict)
    track_rows: int = 0
    zones: ZoneAttack | None = None
    linkage: Mapping[int, Score] = field(default_factory=dict)
    linkage_of: str = "user"
    linkage_trials: int = 0
    anonymity: Mapping[str, Score] = field(default_factory=dict)
    population: Mapping[str, AmongResidents] = field(default_factory=dict)
    columns: Mapping[str, Score] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    @property
    def verdict(self) -> str:
        """The worst that applies of "leak", "weak" (not the promised noise), "recoverable" and "pass"."""
        if self.leaks:
            return "leak"
        if any(move.problems for move in self.displacement):
            return "weak"
        narrowed = any(column.narrows for column in self.narrowing.values())
        undone = any(undoes_noise(self, least(errors)) for errors in (self.homes, self.tracks) if errors)
        unzoned = self.zones and (self.zones.found or self.zones.counters)
        return "recoverable" if narrowed or undone or unzoned or self.order else "pass"

    @property
    def page_is_safe(self) -> bool:
        """Whether the page may go to whoever has the release: it points to no leak, and to no one's whereabouts."""
        samples = [self.users, self.home_users or FEW, self.zones.zones if self.zones else FEW]
        samples += [move.units for move in self.displacement] + [group.rows for group in self.population.values()]
        return self.verdict in ("pass", "recoverable") and min(samples) >= FEW and not self.empty_zones

    def to_dict(self) -> dict[str, Any]:
        """All of it as plain values, as ``geodp audit --json`` prints it."""
        summary = [_headline(self), _subject(self), *(f"{advice.detail} {advice.remedy}" for advice in self.advice)]
        others = [*_remarks(self), *(section.words for section in results(self).values())]
        summary += [words for words in others if not any(words in advice.detail for advice in self.advice)]
        head = {"version": VERSION, "verdict": self.verdict, "summary": summary}
        return {**head, "page_is_safe": self.page_is_safe, **_plain(asdict(self))}

    def to_html(self) -> str:
        """One page with plots, which makes no request."""
        return page.document(f"Audit of {self.release or 'a table'}", self._repr_html_())

    def _repr_html_(self) -> str:
        is_broken = self.verdict in ("leak", "weak")
        colour = _RED if is_broken else _AMBER if self.advice else _GREEN
        why = f"some figures rest on fewer than {FEW} people, and with the release they tell where those people were"
        why = "it shows where the release gives true positions away" if is_broken else why
        remarks = [remark for remark in _remarks(self) if not remark.startswith(PRIVATE)]
        parts = [
            f'<h1 style="border-color:{colour}">{escape(_headline(self))}</h1><p>{escape(_subject(self))}</p>',
            "" if self.page_is_safe else f'<p class="private"><b>Do not pass this page on:</b> {why}.</p>',
            *(section.html() for section in _sections(self, remarks, f"{_TERMS} {_BARS}")),
            Section("Who may see this page", _FOR_READERS).html() if self.page_is_safe else "",
        ]
        return page.fragment(parts)

    def __repr__(self) -> str:
        return f"Report(verdict={self.verdict!r}, matched_rows={self.matched_rows})"

    def __str__(self) -> str:
        top = f"{_headline(self)}\n{textwrap.fill(_subject(self), 100)}"
        sections = (section.text() for section in _sections(self, list(_remarks(self)), _TERMS))
        return "\n\n".join([top, *sections, _headline(self)])  # the top has scrolled away by now


def _plain(value: Any) -> Any:
    if isinstance(value, Score):
        return value._asdict()
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, tuple) else value


def least(errors: Mapping[str, Score]) -> float:
    """The error of the best of some attacks."""
    return min(score.release for score in errors.values())


def undoes_noise(report: Report, error: float) -> bool:
    """Whether an attack with this error takes most of the noise off."""
    return error < _RECOVERED * report.displacement[0].median_m


def metres(value: float) -> str:
    return format_distance(round(value, 0 if value >= 10 else 1))


def some_of(share: float, count: int, nouns: str) -> str:
    """A share of things, as a count where they are few."""
    return f"{round(share * count)} of the {count} {nouns}" if count < 100 else f"{format_share(share)} of the {nouns}"


def _headline(report: Report) -> str:
    """The decision and the worst finding. One that no flag mends comes first, so that no change seems to be enough."""
    if not report.advice:
        return "These attacks found nothing against sharing this release."
    worst, stuck = report.advice[0], [advice for advice in report.advice if not advice.mendable]
    decision = _DECISIONS.get(worst.kind, _CHANGE)
    if stuck and decision in (_CHANGE, _CARE) and report.users > 1:
        return f"{_ANONYMOUS}: {stuck[0].finding}, and no flag mends that. Also, {worst.finding}."
    return f"{decision}: {worst.finding}."


def _subject(report: Report) -> str:
    """What was audited and when, and whether that is enough for the figures to mean much."""
    policy = f"Policy {report.policy}" if report.policy else "No policy was stated"
    policy += f", radius {metres(report.radius_m)}" if report.radius_m else ""
    users = f" of {plural(report.users, 'user')}" if 0 < report.users < report.matched_rows else ""
    matched = f"{plural(report.matched_rows, 'row')}{users} matched, of {report.original_rows:,} in the original"
    few = ""
    if report.users == 1:
        few = " With one user, each figure is a single case, and luck counts."
    elif 0 < (fewest := min(report.users, report.home_users or FEW)) < FEW:
        few = f" A figure over {plural(fewest, 'user')} means little: so few are easily told apart, and luck counts."
    return f"Audit of {report.release or 'a table'} on {report.date}. {policy}. {matched}.{few}"


def _sections(report: Report, remarks: Sequence[str], terms: str) -> Iterator[Section]:
    for number, advice in enumerate(report.advice, 1):
        title = f"{number}. {advice.finding[0].upper()}{advice.finding[1:]}"
        yield Section(title, f"{advice.detail}\n{'Fix: ' * advice.mendable}{advice.remedy}")
    if remarks:
        yield Section("Other results", "\n".join(remarks))
    yield Section("How to read the figures", terms)
    yield from results(report).values()


def _remarks(report: Report) -> Iterator[str]:
    """What was promised, what was looked for in vain, and what was assumed."""
    found = {advice.kind for advice in report.advice}
    if report.promise:
        broken = ", which this release does not keep" * bool(found & {"leak", "noise", "order", "narrowing"})
        yield f"The receipt's promise{broken}: {report.promise}"
    if not report.leaks and (report.displacement or report.zones):
        is_close = any(note.startswith(PRIVATE) for note in report.notes)
        secret = "true position" if report.displacement else "position from inside a zone"
        yield f"No {secret} was found in the release{', but for what chance can explain' * is_close}."
    if report.narrowing and "narrowing" not in found:
        yield "No other column places a row much better than its report does."
    yield from report.notes


def results(report: Report) -> dict[str, Section]:
    """The result of each attack that was made. A row's bar is how much the release gives away."""
    said = {f"noise {number}": noise_section(move) for number, move in enumerate(report.displacement)}
    moved = report.displacement[0].median_m if report.displacement else 0
    if report.homes_found:
        users, error = report.home_users, metres(least(report.homes))
        place = "main stop outside the zones" if report.has_zones else "home (the place where they stop most)"
        near = f"within {metres(FOUND_WITHIN)} for {some_of(report.homes_found.release, users, 'users')}"
        words = (
            f"a median {error} from a user's {place}, and {near}" if users > 1 else f"{error} from the user's {place}"
        )
        nights = {f"mean of the first {plural(count, 'night')}": score for count, score in report.nights.items()}
        title = f"Finding the {'main stop' if report.has_zones else 'home'} ({plural(users, 'user')})"
        said["homes"] = _errors(title, f"Averaging lands {words}.", {**report.homes, **nights}, moved)
    if report.tracks:
        words = f"The best smoothing puts a row a median {metres(least(report.tracks))} from where it really was."
        said["tracks"] = _errors(
            f"Recovering the track ({plural(report.track_rows, 'row')})", words, report.tracks, moved
        )
    if zones := report.zones:
        centre, (trips, last) = zones.error_m[0], max(zones.error_m.items())
        words = f"A zone's centre lies {'a median ' * (zones.zones > 1)}{metres(centre)} from the place that it hides."
        if trips:
            words += f" Without a street map, the headings of {plural(trips, 'trip')} point to {metres(last)} from it."
        errors = {plural(count, "trip") if count else "the centre alone": [m] for count, m in zones.error_m.items()}
        said["zone"] = _errors(f"Routes into a zone ({plural(zones.zones, 'zone')})", words, errors, centre)
    if report.linkage:
        count, (share, unfuzzed) = max(report.linkage.items())
        known = f"{plural(count, 'place')} where a user was, and when, picks out their rows"
        if report.linkage_of == "row":
            known = "that a person is in the data, their position, and any time that is shown, picks out their row"
        words = f"Someone who knows {known} in {format_share(share)} of the tries ({format_share(unfuzzed)} unfuzzed)."
        shares = {plural(count, "known position"): score for count, score in report.linkage.items()}
        said["linkage"] = _shares(f"Singled out ({report.linkage_trials:,} tries)", words, shares)
    if k := report.anonymity:
        words = f"Here k is the number of {report.linkage_of}s with a report within one radius, in the same hour."
        words += " Its median is {:,g} ({:,g} unfuzzed).".format(*k["median_k"])
        said["k"] = _shares("Others around a report", words, {"alone (k = 1)": k["alone"], "k under 5": k["under_5"]})
    if groups := list(report.population.values()):
        rows = [
            ("median spatial k", *(f"{group.median_k:,.0f}" for group in groups)),
            ("spatial k under 5", *(format_share(group.k_under_5) for group in groups)),
            ("median odds", *(f"1 in {group.median_odds:,.0f}" for group in groups)),
            ("worst odds", *(f"1 in {group.worst_odds:,.0f}" for group in groups)),
            ("odds shorter than 1 in 100", *(format_share(group.odds_under_100) for group in groups)),
        ]
        words = (
            "Spatial k counts the residents who are nearer to the true position than the report is. The odds are those "
            "of naming a report's resident, for one who knows every home. Sparsest is the 5% with fewest neighbours."
        )
        said["population"] = Section("Hiding among residents", words, ("all rows", "sparsest"), rows)
    if report.columns:
        words = "A column singles out the rows whose value no other row has."
        said["columns"] = _shares("Rows singled out by a column", words, report.columns)
    return said


def _errors(title: str, words: str, errors: Mapping[str, Sequence[float]], untouched: float) -> Section:
    rows = [(_ATTACKS.get(name, name), *map(metres, score)) for name, score in errors.items()]
    bars = [1 - score[0] / max(untouched, 1) for score in errors.values()]
    return Section(title, words, Score._fields[: len(rows[0]) - 1], rows, bars)


def _shares(title: str, words: str, shares: Mapping[str, Score]) -> Section:
    rows = [(name, *map(format_share, score)) for name, score in shares.items()]
    return Section(title, words, Score._fields, rows, [score.release for score in shares.values()])


def noise_section(move: Displacement) -> Section:
    finding, caption = (
        " and ".join(_PROBLEMS[problem] for problem in move.problems),
        "Reports within each distance, in %.",
    )
    if not finding and move.false_alarm:
        finding = "fits the promise" + ", as far as so few reports can tell" * (move.units < 100)
    words = f"The noise in {move.columns} {finding or 'was not tested, for want of a stated law'}: half of the rows"
    words += f" moved more than {metres(move.median_m)}, and 95% of the reports lie within {metres(move.radius_m)}"
    if move.promised_radius_m and move.false_alarm:
        words += f" (this policy promises {metres(move.promised_radius_m)})"
        caption += f" The promised noise leaves the band less than once in {1 / move.false_alarm:,.0f} runs."
    lines = ([100 * share for share in line] for line in (move.curve.observed, move.curve.low, move.curve.high))
    return Section("The noise", f"{words}.", plot=Plot(caption, list(map(metres, move.curve.radii)), (), *lines))
