"""``geodp calc``."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import click

from geodp.cli import talk
from geodp.cli.options import PRIVACY_FLAGS, confirmed, json_option, policy_option, step_option, with_flags
from geodp.errors import UsageError, flag
from geodp.noise.policies import LARGEST_RADIUS, Exposure, make_policy, policy_class
from geodp.noise.privacy import (
    USELESS_ODDS,
    Privacy,
    accuracy_sentence,
    circles_sentence,
    protection_sentences,
    telling_distance,
)
from geodp.units import at_least_share, format_distance, format_odds, format_share, parse_distance, round_up

_WAYS: dict[str, tuple[Callable[..., Privacy], list[str]]] = {  # to set the noise, with the other flags that each takes
    "radius": (Privacy.from_radius, ["confidence"]),
    "epsilon": (Privacy, []),
    "mean_error": (Privacy.from_mean_error, []),
    "search": (Privacy.from_search_radius, ["interest", "confidence"]),
    "guess_error": (Privacy.from_guess_error, ["within"]),
    "total_odds": (Privacy.from_odds, ["within", "reports"]),
    "odds": (Privacy.from_odds, ["within"]),
}


def _build(given: dict[str, Any]) -> Privacy:
    ways = [way for way in _WAYS if given[way] is not None]
    if ways[1:] == ["odds"] and given["within"] is None:
        ways.pop()  # then it is a question: within what distance do these odds hold?
    if len(ways) != 1:
        raise UsageError(f"give just one of {', '.join(map(flag, _WAYS))}. For example: geodp calc --radius 500m")
    build, takes = _WAYS[way := ways[0]]
    if missing := [flag(name) for name in takes if given[name] is None]:
        raise UsageError(f"{flag(way)} needs {missing[0]}, as in {missing[0]} 200m.")
    more = {name: given[name] for name in (*takes, "limit")}
    return confirmed(lambda: build(given[way], **more), given["allow_small_noise"])


def _answers(privacy: Privacy, given: dict[str, Any]) -> dict[str, Any]:
    confidence, reports = given["confidence"], given["reports"]
    if given["within"] is not None:
        within = parse_distance(given["within"], "--within")
    else:
        within = telling_distance(privacy) if given["odds"] is None else privacy.within_at(given["odds"])
    answers: dict[str, Any] = {
        "epsilon": privacy.epsilon,
        "radius_m": privacy.radius_at(confidence),
        "confidence": confidence,
        "mean_error_m": privacy.mean_error,
        "limit_m": privacy.limit,
        "within_m": within,
        "odds": privacy.odds_at(within),
        "delta": privacy.delta_at(within),
        "guess_error": privacy.guess_error_at(within),
        "reports": reports,
        "total_epsilon": reports * privacy.epsilon,
        "total_odds": privacy.odds_at(within, reports),
        "total_delta": privacy.delta_at(within, reports),
    }
    if given["interest"] is not None:
        answers["interest_m"] = parse_distance(given["interest"], "--interest", zero=True)
        answers["search_m"] = privacy.search_radius(given["interest"], confidence)
    if given["share_within"] is not None:
        answers["share_within_m"] = parse_distance(given["share_within"], "--share-within")
        answers["share"] = privacy.confidence_at(given["share_within"])
    if privacy._is_plain_radius and privacy.radius <= LARGEST_RADIUS:
        trace = make_policy(privacy, "trace")
        answers["trace"] = {**trace.bounds(within), "lasting": trace.lasting(within)}
    return answers


def _sentences(privacy: Privacy, answers: dict[str, Any]) -> Iterator[str]:
    within, reports = answers["within_m"], answers["reports"]
    yield accuracy_sentence(privacy)
    if answers["confidence"] != 0.95:
        yield f"{format_share(answers['confidence'])} of reports land within {format_distance(answers['radius_m'])}."
    if "share" in answers:
        yield f"{format_share(answers['share'])} of reports land within {format_distance(answers['share_within_m'])}."
    if "search_m" in answers:
        yield (
            f"Search {format_distance(answers['search_m'])} around the report to cover everything within "
            f"{format_distance(answers['interest_m'])} of the true position, "
            f"{format_share(answers['confidence'])} of the time."
        )
    yield from protection_sentences(privacy, within)
    if privacy.limit:
        with suppress(UsageError):  # noise that the calculator takes and the mechanism does not
            sticky = make_policy(privacy, "sticky").delta_at(within)
            yield f"Sticky noise, the default for apps and logs, spends part of the limit: its δ is up to {sticky:.3g}."
    if reports > 1:
        useless = " That is no protection: send fewer reports, or use sticky noise." * (
            answers["total_odds"] > USELESS_ODDS
        )
        failure = f", δ = {answers['total_delta']:.3g}" if privacy.limit else ""
        yield (
            f"After {reports:,} independent reports, the factor for places {format_distance(within)} apart is "
            f"{format_odds(answers['total_odds'])} (total ε = {answers['total_epsilon']:.4g} per metre{failure})."
            f"{useless}"
        )
    yield circles_sentence(privacy)
    if trace := answers.get("trace"):
        fails = trace["lasting"]["guess_error"]
        bound = f"fails at least {at_least_share(fails)} of the time, for any number of nights"
        yield (
            f"A log with times gets the trace policy instead. There the factor for a lone fix is "
            f"{format_odds(round_up(trace['odds']))}, and for a stay a guess between places {format_distance(within)} "
            f"apart {bound if fails else 'has no bound'}. Add --policy trace for more."
        )


def _explain_policy(given: dict[str, Any], as_json: bool) -> None:
    """What another policy proves at a radius, in the words of its receipt."""
    name = given["policy"] or "independent"
    taken = {"policy", "step", "radius", "limit", "allow_small_noise", "within"}
    asked = [option for option, value in given.items() if value is not None and (option, value) != ("reports", 1)]
    if others := [option for option in asked if option not in taken]:
        raise UsageError(f"with --policy {name}, give the noise as --radius, and leave {flag(others[0])} out.")
    privacy = _build(given | {"confidence": 0.95}) if policy_class(name).adds_noise else None
    policy = make_policy(privacy, name, step=given["step"])
    within = parse_distance(given["within"], "--within") if given["within"] else None
    if as_json:
        talk.print_json({"policy": name, **policy.bounds(within), "lasting": policy.lasting(within)})
        return
    wording = policy.wording(Exposure(0, None, None, is_exact=True, is_named=True, per_row=1), within)
    claims = (f"For {unit}: {text}" for unit, text in wording.proven.items())
    talk.show("\n".join([wording.method, *claims, *(f"Not protected: {text}" for text in wording.risks)]))


@click.command("calc")
@(lambda command: with_flags(command, PRIVACY_FLAGS))
@click.option("--mean-error", metavar="D", help="Instead of --radius: the mean distance moved.")
@click.option("--guess-error", type=float, metavar="P", help="Instead of --odds: the least share of wrong guesses.")
@click.option("--total-odds", type=float, metavar="X", help="Instead of --odds: the odds after all --reports.")
@click.option("--search", metavar="D", help="Instead of --radius: the search radius you can afford; with --interest.")
@click.option("--interest", metavar="D", help="Ask how far to search to cover this circle around the true position.")
@click.option("--share-within", metavar="D", help="Ask what share of the reports lands within this distance.")
@click.option("--reports", type=click.IntRange(1), default=1, metavar="N", help="Ask for the total after N reports.")
@policy_option
@step_option
@json_option
def command(as_json: bool, **given: Any) -> None:
    """Turn a radius into a guarantee, or a guarantee into a radius.

    Beside another way to set the noise, --within asks for the odds at a distance, and --odds for the distance.

    \b
    Examples:
      geodp calc --radius 500m --within 200m --reports 24
      geodp calc --odds 4 --within 200m
      geodp calc --radius 500m --policy trace
    """
    if given["policy"] not in (None, "independent") or given["step"]:
        _explain_policy(given, as_json)
        return
    if given["confidence"] is None:
        given["confidence"] = 0.95
    privacy = _build(given)
    answers = _answers(privacy, given)
    if as_json:
        talk.print_json(answers)
    else:
        talk.show("\n".join(_sentences(privacy, answers)))
