"""Receipts of earlier runs: reading any version, finding those in a folder, and adding several up."""

import json
import os
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, TypeVar

from geodp.errors import DataError, UsageError, shown_path
from geodp.noise.policies import Policy, make_policy
from geodp.noise.policies.gaussian import GaussianTrace
from geodp.noise.policies.trace import EPSILON_TIMES_RADIUS
from geodp.noise.privacy import Privacy
from geodp.release.facts import PLAIN, VERSION, Facts
from geodp.release.statement import write_statement

AnyFacts = TypeVar("AnyFacts", bound=Facts)

_TALLIES = ("moved", "left_empty")  # of a step on reports
_SUMMED = ("releases", "files", "rows", "reports", "missing", "most_reports", "worst_reports", "worst_reports_per_day")
_LISTED = ("pairs", "times", "kept", "pseudonymized", "rounded", "widened", "free_text", "omitted")
_SHARED = ("series", "user", "user_from", "row_id", "every", "round_time", "timezone", "zones")  # true only if of all


def read(cls: type[AnyFacts], receipt: object) -> AnyFacts:
    """From a path, or from the JSON that its file holds."""
    if not isinstance(receipt, Mapping | str | os.PathLike):
        raise UsageError("receipt must be a geodp.Receipt, the path of one, or the JSON that it holds.")
    place = "" if isinstance(receipt, Mapping) else f"{shown_path(receipt)}: "
    try:
        stored = receipt if isinstance(receipt, Mapping) else json.loads(Path(receipt).read_bytes())
        if stored["version"] <= VERSION:
            found = _from_dict(cls, stored)
            (
                found.to_json(),
                write_statement(found, None),
                str(found),
            )  # so that damage fails here, and not later
            return found
    except OSError as error:
        raise DataError(f"{place}the receipt cannot be read ({error.strerror}). Check the path.") from None
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        raise DataError(f"{place}the receipt is damaged. Restore it, or remove it and give the privacy.") from None
    raise DataError(f"{place}the receipt is from a newer geodp. Upgrade geodp to read it.")


def _from_dict(cls: type[AnyFacts], stored: Mapping[str, Any]) -> AnyFacts:
    """Any version. A field that an earlier one lacks has its default."""
    plain = {name: _frozen(stored[name]) for name in PLAIN if name in stored}
    worst = stored.get("worst_user", {})
    law = stored_policy(stored["policy"], stored["privacy"], stored.get("decimals"), stored.get("step"))
    plain = {"decimals": law.decimals, "step": law.step} | plain
    facts = cls(
        privacy=law.privacy if law.adds_noise else None,
        _stored_law=law,
        worst_reports=worst.get("reports", worst.get("distinct_reports", 0)),
        worst_reports_per_day=worst.get("reports_per_day"),
        worst_is_exact=worst.get("exact", True),
        **plain,
    )
    for item in fields(cls):
        kind, value = type(item.default), getattr(facts, item.name)
        if kind in (bool, int, str, tuple) and (type(value) is not kind or (kind is int and value < 0)):
            raise ValueError(item.name)
    if not facts.user_kind.isalpha():  # it stands in sentences as it is
        raise ValueError("user_kind")
    if stored["version"] < 3:  # until then, a folder's outputs were named after its inputs
        mirrored = (facts.files > 1 or facts.is_folder) and not (facts.strict or facts.zones)
        facts = replace(facts, file_names_kept=mirrored)
    return facts


def stored_policy(name: str, bounds: Mapping[str, Any], decimals: int | None, step: int | None) -> Policy:
    """The policy of a receipt, from its "privacy" object."""
    if name != "trace":
        noise = None if bounds["epsilon"] is None else Privacy(bounds["epsilon"], bounds["limit_m"])
        return make_policy(noise, name, decimals, step)
    privacy = Privacy.from_radius(bounds.get("asked_radius_m") or EPSILON_TIMES_RADIUS / bounds["epsilon"])
    trace = make_policy(privacy, name, decimals, step or bounds.get("step_s"))
    return GaussianTrace(privacy, trace.decimals, dict(bounds), trace.step or 0) if "sigma_m" in bounds else trace


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _noise(receipt: Facts) -> tuple[Any, ...]:
    """All that must be the same for reports to be counted together."""
    steps = [step and step | dict.fromkeys(_TALLIES) for step in (receipt.crowd, receipt.inside)]
    return receipt.policy, receipt._policy.bounds(), receipt.decimals, receipt.crs, steps


def merge(receipts: Sequence[AnyFacts]) -> AnyFacts:
    if not receipts or any(_noise(receipt) != _noise(receipts[0]) for receipt in receipts):
        raise DataError(
            "these releases were not made with the same noise, so they cannot be added up. Take each alone."
        )
    first = receipts[0]
    if len(receipts) == 1:
        return first

    def each(name: str) -> list[Any]:
        return [getattr(receipt, name) for receipt in receipts]

    def total(name: str) -> Any:
        return None if None in each(name) else sum(each(name))

    merged: dict[str, Any] = {name: total(name) for name in _SUMMED}
    merged |= {name: tuple(dict.fromkeys(item for items in each(name) for item in items)) for name in _LISTED}
    merged |= {name: {k: v for one in each(name) for k, v in one.items()} for name in ("dropped", "overruled")}
    merged |= {name: any(each(name)) for name in ("shuffled", "order_leaks", "file_names_kept")}
    merged |= {name: all(each(name)) for name in ("strict", "key_kept")}
    merged |= {name: each(name)[0] if each(name).count(each(name)[0]) == len(receipts) else None for name in _SHARED}
    for name in ("crowd", "inside"):
        merged[name] = each(name)[0] and each(name)[0] | {n: sum(step[n] for step in each(name)) for n in _TALLIES}
    merged["period"] = None
    if None not in (periods := each("period")):
        periods.sort()
        merged["period"] = periods[0][0], max(end for _, end in periods)
        days_apart = all(before[1][:10] < after[0][:10] for before, after in pairwise(periods))
        if days_apart and merged["worst_reports_per_day"]:
            merged["worst_reports_per_day"] = max(each("worst_reports_per_day"))
    skipped = dict(sum(map(Counter, each("skipped")), Counter[str]()))
    made = max(filter(None, each("made")), default=None)
    return replace(first, **merged, skipped=skipped, made=made, is_folder=True, worst_is_exact=False)


def within(folder: Path, receipt_of: Callable[[Path], Path | None]) -> list[Path]:
    """The receipts of the releases that lie in a folder. Any other table in it is refused, as it may be true data."""
    from geodp import formats

    if not folder.is_dir():
        return []
    found: dict[Path, Path | None] = {}
    for path in sorted(folder.rglob("*")):
        is_hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if is_hidden or any(found.get(parent) for parent in path.parents):
            continue
        own = receipt_of(path)
        if own or (path.is_file() and formats.is_readable(path)):
            found[path] = own
    receipts = list(filter(None, found.values()))
    if receipts and (strays := [path for path, own in found.items() if own is None]):
        raise DataError(
            f"{shown_path(strays[0])} has no receipt, unlike the releases beside it. Move it out of the folder."
        )
    return receipts
