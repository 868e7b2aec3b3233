"""Flags that say how to read a file, and which noise it has, for the commands other than `fuzz`."""

from typing import Any

from geodp.cli.options import HOW, OF_A_FILE, OF_COLUMNS, Command, bundle, flags_of
from geodp.columns import Hints
from geodp.errors import UsageError
from geodp.formats.model import ReadOptions
from geodp.noise.policies import Policy, make_policy
from geodp.noise.privacy import Privacy
from geodp.release.receipt import Receipt


def read_options(command: Command) -> Command:
    """The flags for reading a file, which the command gets as `reading`."""

    def take(options: dict[str, Any]) -> ReadOptions:
        asked = {name: options.pop(name) for name in OF_A_FILE}
        return ReadOptions(drop_invalid=asked.pop("on_invalid") == "drop", **asked)

    return bundle("reading", take, flags_of(*OF_A_FILE))(command)


def column_options(command: Command) -> Command:
    """The flags that name columns, which the command gets as `hints`."""

    def take(options: dict[str, Any]) -> Hints:
        return Hints.of(**{name: options.pop(name) for name in OF_COLUMNS})

    return bundle("hints", take, flags_of(*OF_COLUMNS))(command)


def law_of(receipt: Receipt | None, privacy: Privacy | None, policy: str | None = None) -> Policy:
    """The noise in a fuzzed file: as its receipt says, or else as the flags do. The two must not disagree."""
    if receipt is None:
        if privacy is None:
            raise UsageError(f"no receipt (FILE.geodp.json) lies beside the file, so its noise is not known. {HOW}")
        return make_policy(privacy, policy or "independent")
    stated = receipt.privacy
    if privacy and (not stated or abs(privacy.epsilon / stated.epsilon - 1) > 0.01 or privacy.limit != stated.limit):
        raise UsageError("the privacy flags disagree with the file's receipt. Leave them out, or remove the receipt.")
    if policy and policy != receipt.policy:
        raise UsageError(f"the file's receipt says {receipt.policy}. Leave --policy out, or remove the receipt.")
    return receipt._policy
