"""What a release promises, in the words that the summary, the statement and every page use."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from geodp.noise.policies.law import Wording
from geodp.release.facts import Facts
from geodp.units import format_distance, listed, plural, round_up

REVISITED = "many rows share a place or a path, and may be one person's"  # a reason for the default policy
SHUFFLED = "The rows were shuffled, since their order told where they are."

_POINTS_HOME = "the neighbourhood shows, and many routes in and out reveal the place."
_EDGE = (
    "the bounds of the noise compare only logs that lose the same rows to the zones: whether a position is inside a "
    "zone, and so the time of crossing its edge, shows exactly."
)
_FEW = 3  # names in a list of the short summary

Show = Callable[[Iterable[str]], str]  # lists texts from the receipt, such as the names of columns


def _some(names: Iterable[str]) -> str:
    return listed(names, _FEW)


def claims(receipt: Facts, show: Show = _some) -> Wording:
    """The policy's own words, with all that zones, a crowd, the columns and the key add to them or take away."""
    own = receipt._policy.wording(receipt._worst)
    risks = (*broken_promises(receipt, show), *own.risks, *_zone_risks(receipt), *_other_risks(receipt, show))
    return Wording(own.method, _promise(receipt, own.promise), {**own.proven, **_proven(receipt, show)}, risks)


def _promise(receipt: Facts, promise: str) -> str:
    if receipt.crowd:
        promise += f" Each report, seen alone, could be any of {receipt.crowd['crowd']:,} residents'."
    if not receipt.zones:
        return promise
    radius = format_distance(receipt.zones["radius_m"])
    gone = f"all positions in an off-centre circle of radius {radius} are gone."
    if receipt.zones.get("by_user"):
        gone = f"each zone (radius {radius}, off-centre at random) hides its own users, and nobody else."
    return f"{gone} Clear of it, {promise}" if promise else gone


def _proven(receipt: Facts, show: Show) -> dict[str, str]:
    proven = {}
    if zones := receipt.zones:
        proven["a place inside a zone"] = (
            f"The zone shifts the odds between two places {format_distance(zones['within_m'])} apart by a factor of at "
            f"most {round_up(zones['odds']):g}, except with a chance of δ = {round_up(zones['delta']):g}, however many "
            "releases use it. This holds only where the kept rows would be the same for both places."
        )
    if crowd := receipt.crowd:
        proven["one resident, from one report"] = (
            f"An observer who knows every home gives nobody a chance above 1 in {crowd['crowd']:,} of being the one. "
            f"This holds only if: {'; '.join(show([condition]) for condition in crowd['conditions'])}."
        )
    return proven


def broken_promises(receipt: Facts, show: Show = _some) -> list[str]:
    """What this very release holds that its bounds assume away, the worst first."""
    risks = [
        f"the column {show([name])} was released on request, although it {show([why])}. No bound covers that."
        for name, why in receipt.overruled.items()
    ]
    if receipt.order_leaks:
        risks.append("the order of the rows was kept on request, and neighbours average the noise away.")
    if receipt.releases > 1 and not receipt.series and receipt._policy.adds_noise and not receipt._policy.follows_rows:
        risks.append("these releases may have different keys, and then each bound holds only for one release alone.")
    return [*risks, *crowd_risks(receipt, show)]


def crowd_risks(receipt: Facts, show: Show = _some) -> list[str]:
    """The conditions of the crowd's bound that the release itself may break."""
    if not receipt.crowd:
        return []
    risks, worst = [], receipt._worst
    if worst.per_row > 1 or ((worst.reports or 0) > 1 and (worst.is_named or receipt._policy.for_tracks)):
        risks.append(
            "the crowd's bound is for one report, and someone has several, which together can single them out."
        )
    if receipt.zones:
        risks.append("the crowd includes residents whom a zone removes, so near a zone it may be far smaller.")
    if others := [name for name in (*receipt.kept, *receipt.rounded, *receipt.pseudonymized) if name != receipt.user]:
        risks.append(f"the crowd is of all residents, and {show(others)} can narrow it.")
    return risks


def _zone_risks(receipt: Facts) -> Iterator[str]:
    if not receipt.zones:
        return
    if receipt.zones.get("by_user"):
        yield "other people's positions in a zone remain, and a housemate's or a visitor's show its place."
    yield f"for each zone, {_POINTS_HOME}"
    yield "a release of the same trips without the zone, a housemate's too, undoes it."
    if receipt._policy.adds_noise:
        yield _EDGE


def _other_risks(receipt: Facts, show: Show) -> Iterator[str]:
    """What is not protected under any policy, the worst first."""
    if receipt.user_kind != "person" and not receipt.one_user:
        kind = show([receipt.user_kind])
        yield f"a user here is a {kind}, not a person: someone who uses several is not protected as one."
    if as_they_were := [*["the files' names"] * receipt.file_names_kept, *receipt.kept]:
        yield f"what went out unchanged ({show(as_they_were)}) may identify someone."
    if receipt.pairs and not receipt.key_kept and receipt._policy.adds_noise:
        yield "a second release of the same data spends the privacy again, since this one's key is forgotten."
    elif receipt.key_kept and receipt._policy.follows_rows and receipt.row_id is None:
        moves = "moves in the file, as after a change of zones," if receipt.zones else "moves in the file"
        yield f"a row that {moves} gets a second report in the next release, unless it has a row id."
    if receipt.crowd:
        size = f"{receipt.crowd['crowd']:,}"
        yield f"a crowd of {size} is not a spatial k of {size}: far fewer homes may lie nearer than the true one."
    yield "the release is not anonymous: a neighbourhood, and a few known places and times, can single someone out."


def sentence(text: str) -> str:
    """The same, starting with a capital."""
    return text[:1].upper() + text[1:]


class Calls(NamedTuple):
    """What the reader of a summary can type. The defaults are for Python."""

    audit: str = "geodp.audit"
    statement: str = "receipt.statement()"
    find: str = ""  # finds homes; given only where many recordings start at one spot
    keep: str = "keep="
    independent: str = 'policy="independent"'


def summarise(receipt: Facts, calls: Calls) -> Iterator[str]:
    """About 80 words: the result, what was left out, the promise, the main risk and the next step."""
    yield " ".join(filter(None, (_result(receipt), skipped_rows(receipt, _FEW), SHUFFLED * receipt.shuffled)))
    if gone := [*receipt.dropped, *receipt.omitted]:
        yield f"Left out: {_some(gone)}." + f" To release a column, use {calls.keep}." * bool(receipt.dropped)
    if receipt.widened:
        yield f"Widened to cover the noise: {_some(receipt.widened)}."
    if receipt.free_text:
        yield f"Free text released unread: {_some(receipt.free_text)}."
    if receipt.policy_reason == REVISITED:
        yield f"Many rows share a place or a path. If they are unrelated, {calls.independent} gives better counts."
    yield f"Promise: {claims(receipt).promise}"
    yield f"Main risk: {main_risk(receipt)}"
    if calls.find:
        yield f"Next: many recordings start at one spot. Hide it with `{calls.find}`, and fuzz again with those zones."
    else:
        claim = f" `{calls.statement}` says what to claim." if calls.statement and not receipt.zones else ""
        yield f"Next: check it with `{calls.audit}`.{claim}"


def _result(receipt: Facts) -> str:
    parts = plural(receipt.releases, "release") if receipt.releases > 1 else plural(receipt.files, "file")
    count = plural(receipt.reports, "position") if receipt.pairs else "positions"  # a provider's receipt counts none
    count += f" in {parts}" * (receipt.files > 1)
    if not receipt._policy.adds_noise:
        return f"Released {count} with no noise."
    if receipt.crowd:
        return f"Fuzzed {count} ({receipt.policy} noise), each with its own {receipt.radius_column or 'radius'}."
    # Reports between knots, and those moved into an area, can err more.
    size = "radius" if receipt.step or receipt.inside else "95% within"
    return f"Fuzzed {count} ({receipt.policy} noise, {size} {format_distance(receipt.radius)})."


def skipped_rows(receipt: Facts, most: int) -> str:
    was_emptied = any(step and step["left_empty"] for step in (receipt.crowd, receipt.inside))
    lack = "got no report" if was_emptied else "had no position"
    missing = f"{plural(receipt.missing, 'row')} {lack}." if receipt.missing else ""
    skipped = listed((f"{why} ({count:,})" for why, count in receipt.skipped.items()), most)
    return " ".join(filter(None, (missing, skipped and f"Skipped: {skipped}.")))


def main_risk(receipt: Facts) -> str:
    """The one that the summary and the pages lead with."""
    own = receipt._policy.wording(receipt._worst).risks[:1]
    if broken := broken_promises(receipt):
        return broken[0] if receipt._policy.adds_noise else f"{own[0]} {sentence(broken[0])}"
    if not receipt.zones:
        return claims(receipt).risks[0]
    # A zone answers the risk that a route gives a home away, and no other.
    own = ("times and rough routes show.",) if receipt.step else own
    return f"{own[0]} {sentence(_POINTS_HOME)}" if own else _POINTS_HOME
