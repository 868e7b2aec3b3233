"""The ways to turn positions into reports. Each is a frozen dataclass whose fields are the options that it takes."""

from dataclasses import fields
from functools import cache, lru_cache
from importlib import import_module
from numbers import Integral
from typing import Any

from geodp.errors import UsageError
from geodp.noise.policies.law import LARGEST_RADIUS, Exposure, Knots, Policy, TrueRows
from geodp.noise.privacy import Privacy, check_privacy
from geodp.units import parse_period

__all__ = ["LARGEST_RADIUS", "POLICIES", "Exposure", "Knots", "Policy", "TrueRows", "make_policy", "policy_class"]

POLICIES = ("independent", "sticky", "trace", "exact")  # each names a module in this folder, and the class in it


def policy_class(name: str) -> Any:
    """An unknown name is an error, never a default."""
    if name not in POLICIES:
        raise UsageError(f"the policy must be one of {', '.join(POLICIES)}, not {name!r}.")
    return _loaded(name)


@cache
def _loaded(name: str) -> Any:
    return getattr(import_module(f"{__name__}.{name}"), name.capitalize())


def make_policy(
    privacy: Privacy | str | None,
    name: str = "independent",
    decimals: int | None = None,
    step: float | str | None = None,
) -> Policy:
    """The policy of this name."""
    kind = policy_class(name)
    decimals = kind.default_decimals if decimals is None else decimals
    if not isinstance(decimals, (int, Integral)) or not 0 <= int(decimals) <= 7:  # `int` is far quicker to test
        raise UsageError(f"decimals must be a whole number from 0 to 7, not {decimals!r}.")
    if kind.adds_noise:
        privacy = check_privacy(privacy)
    elif privacy is not None:
        raise UsageError(f"--policy {name} adds no noise, so it takes no radius or other privacy. Leave that out.")
    seconds = None if step is None else parse_period(step, "--step")
    return _cached(kind, privacy, int(decimals), seconds, privacy and privacy._is_radius)  # equal ones differ in that


@lru_cache(maxsize=64)  # a policy works its law out on first use, which takes milliseconds
def _cached(kind: Any, privacy: Privacy | None, decimals: int, step: float | None, _is_radius: object) -> Policy:
    options = {"privacy": privacy, "decimals": decimals, "step": step}
    if step and "step" not in (field.name for field in fields(kind)):
        raise UsageError("--step goes with --policy trace. Add that, or leave the step out.")
    policy: Policy = kind(**{option: value for option, value in options.items() if value is not None})
    return policy
