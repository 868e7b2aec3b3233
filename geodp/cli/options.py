"""Options that several commands share."""

import functools
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from geodp.errors import PrivacyWarning, UsageError, flag
from geodp.noise.policies import POLICIES, policy_class
from geodp.noise.privacy import Privacy, small_noise_problem

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead.")
force_option = click.option("--force", is_flag=True, help="Replace the output if it exists.")
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Run on this Dask cluster, a file to a task.")
policy_option = click.option("--policy", type=click.Choice(POLICIES), help="The kind of noise.")
step_option = click.option(
    "--step", metavar="PERIOD", help="For trace: the time between knots.  [default: 1min per 250m]"
)

OF_COLUMNS = ("lat", "lon", "crs", "user", "time")
OF_A_FILE = ("format", "encoding", "separator", "layer", "on_invalid")

HOW = "Give --radius 500m, or --odds 4 --within 200m, or --epsilon 0.007 (per metre)."

PRIVACY_FLAGS: list[Decorator] = [
    click.option("--radius", metavar="D", help="Accuracy circle: 500m, 2km, block, neighbourhood, district or city."),
    click.option("--confidence", type=float, metavar="P", help="Share of reports within --radius.  [default: 0.95]"),
    click.option("--odds", type=float, metavar="X", help="Most that a report may shift the odds; with --within."),
    click.option("--within", metavar="D", help="Distance between the places that the odds are about."),
    click.option("--epsilon", type=float, metavar="E", help="Epsilon, per metre."),
    click.option("--limit", metavar="D", help="Never move a position farther than this. Weakens the guarantee."),
    click.option("--allow-small-noise", is_flag=True, help="Confirm noise with a mean under 10 m."),
]


def with_flags(command: Command, flags: Sequence[Decorator]) -> Command:
    return functools.reduce(lambda decorated, flag: flag(decorated), reversed(flags), command)


def confirmed(build: Callable[[], Privacy], allow_small_noise: bool) -> Privacy:
    """Build a `Privacy`, and refuse noise that is too small to have been meant."""
    with warnings.catch_warnings(action="ignore", category=PrivacyWarning):
        privacy = build()
    if (problem := small_noise_problem(privacy)) and not allow_small_noise:
        raise UsageError(f"{problem} If you mean it, pass --allow-small-noise.")
    return privacy


def _take_privacy(options: dict[str, Any], required: bool) -> Privacy | None:
    names = ("radius", "confidence", "odds", "within", "epsilon", "limit", "allow_small_noise")
    radius, confidence, odds, within, epsilon, limit, allow_small_noise = (options.pop(name) for name in names)
    given = sum(value is not None for value in (radius, odds, epsilon))
    if given > 1:
        raise UsageError(f"the privacy is given twice. {HOW}")
    if (odds is None) != (within is None):
        raise UsageError("--odds and --within go together, as in --odds 4 --within 200m.")
    if confidence is not None and radius is None:
        raise UsageError("--confidence goes with --radius, as in --radius 500m --confidence 0.9.")
    policy = policy_class(options.get("policy") or "sticky")
    if policy.adds_noise and not policy.has_epsilon and (odds, epsilon, confidence) != (None,) * 3:
        raise UsageError(
            f"--policy {policy.name} promises no epsilon or odds. Give its 95% circle with --radius alone."
        )
    if not given:
        if (required and policy.adds_noise) or limit is not None:
            raise UsageError(f"the privacy is missing. {HOW}")
        return None

    def build() -> Privacy:
        if radius is not None:
            return Privacy.from_radius(radius, 0.95 if confidence is None else confidence, limit)
        return Privacy(epsilon, limit) if odds is None else Privacy.from_odds(odds, within, limit)

    return confirmed(build, allow_small_noise)


def bundle(name: str, take: Callable[[dict[str, Any]], object], flags: Sequence[Decorator]) -> Decorator:
    """Add `flags` to a command, which then gets what `take` makes of them as its one argument `name`."""

    def decorate(command: Command) -> Command:
        @functools.wraps(command)
        def run(*arguments: Any, **options: Any) -> Any:
            value = take(options)
            return command(*arguments, **options, **{name: value})

        return with_flags(run, flags)

    return decorate


def privacy_options(required: bool = True) -> Decorator:
    return bundle("privacy", lambda options: _take_privacy(options, required), PRIVACY_FLAGS)


def flags_of(*names: str) -> list[Decorator]:
    """The flags of these settings of a job."""
    from geodp.release.settings import FILE, FLAGS, NAMES, NUMBER

    flags: list[Decorator] = []
    for name in names:
        takes, spelling, default = FLAGS[name].metadata["takes"], flag(name), FLAGS[name].default
        kind: dict[str, Any] = {"metavar": takes, "type": {FILE: click.Path(path_type=Path), NUMBER: int}.get(takes)}
        if takes == NAMES:
            kind = {"metavar": "COL", "multiple": True}
        elif isinstance(takes, tuple):
            kind = {"type": click.Choice(takes)}
        elif not takes:
            kind = {"is_flag": True, "default": default}
            spelling += f"/--no-{name}" if default else ""
        flags.append(click.option(spelling, name, help=FLAGS[name].metadata["about"], **kind))
    return flags
