"""The ways to turn positions into reports. A new one is a file in this folder and a line in `POLICIES`."""

from collections.abc import Mapping
from dataclasses import fields
from functools import lru_cache
from numbers import Integral
from typing import Any

from geodp.errors import UsageError
from geodp.noise.policies.exact import Exact
from geodp.noise.policies.independent import Independent
from geodp.noise.policies.protocol import LARGEST_RADIUS, Exposure, Knots, Policy, TrueRows
from geodp.noise.policies.sticky import Sticky
from geodp.noise.policies.trace import EPSILON_TIMES_RADIUS, Trace
from geodp.noise.privacy import Privacy, check_privacy
from geodp.units import parse_period

__all__ = [
    "LARGEST_RADIUS",
    "POLICIES",
    "Exposure",
    "Knots",
    "Policy",
    "Trace",
    "TrueRows",
    "make_policy",
    "stored_policy",
]

POLICIES: dict[str, Any] = {  # frozen dataclasses, whose fields are the options that they take
    "independent": Independent,
    "sticky": Sticky,
    "trace": Trace,
    "exact": Exact,
}


def make_policy(
    privacy: Privacy | str | None,
    name: str = "independent",
    decimals: int | None = None,
    step: float | str | None = None,
) -> Policy:
    """The policy of this name. An unknown name is an error, never a default."""
    if not isinstance(name, str) or name not in POLICIES:
        raise UsageError(f"the policy must be one of {', '.join(POLICIES)}, not {name!r}.")
    if decimals is None:
        decimals = POLICIES[name].default_decimals
    if not isinstance(decimals, (int, Integral)) or not 0 <= int(decimals) <= 7:  # `int` is far quicker to test
        raise UsageError(f"decimals must be a whole number from 0 to 7, not {decimals!r}.")
    if POLICIES[name].adds_noise:
        privacy = check_privacy(privacy)
    elif privacy is not None:
        raise UsageError(f"--policy {name} adds no noise, so it takes no radius or other privacy. Leave that out.")
    seconds = None if step is None else parse_period(step, "--step")
    return _cached(name, privacy, int(decimals), seconds, Trace.suits(privacy))  # equal privacies may differ in that


def stored_policy(name: str, bounds: Mapping[str, Any], decimals: int | None, step: int | None) -> Policy:
    """The policy of a receipt, from its "privacy" object."""
    if name == Trace.name:
        privacy = Privacy.from_radius(bounds.get("asked_radius_m") or EPSILON_TIMES_RADIUS / bounds["epsilon"])
        trace = make_policy(privacy, name, decimals, step or bounds.get("step_s"))
        if "sigma_m" not in bounds:
            return trace
        from geodp.noise.policies.gaussian import GaussianTrace

        return GaussianTrace(privacy, trace.decimals, dict(bounds), trace.step or 0)
    noise = None if bounds["epsilon"] is None else Privacy(bounds["epsilon"], bounds["limit_m"])
    return make_policy(noise, name, decimals, step)


@lru_cache(maxsize=64)  # a policy works its law out on first use, which takes milliseconds
def _cached(name: str, privacy: Privacy | None, decimals: int, step: float | None, _is_radius: bool) -> Policy:
    options = {"privacy": privacy, "decimals": decimals, "step": step}
    if step and "step" not in (field.name for field in fields(POLICIES[name])):
        raise UsageError("--step goes with --policy trace. Add that, or leave the step out.")
    policy: Policy = POLICIES[name](**{option: value for option, value in options.items() if value is not None})
    return policy
