"""Ids of users and rows: one spelling for each, and the secret tags and pseudonyms that a key gives them."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable
from decimal import Decimal

import numpy as np

from geodp.noise.keys import Key, Words

_NUMBER = re.compile(r"([-+]?)0*([0-9]+)(?:\.([0-9]*?)0*)?")

MERGED_USERS = (
    "some user ids differ only in spelling (like 7, 7.0 and 007) and count as one user. "
    "If they are different users, give them different ids."
)
SPLIT_USERS = (
    "some user ids differ only in case or in how their accents are stored (like José and josé) and count as different "
    "users. If they are one user, each spelling gets its own report of a place: spell the id one way."
)


def canonical_id(value: object) -> str:
    """One text for all that a data frame library may turn an id into. A missing id is the empty text.

    >>> {canonical_id(value) for value in (7, 7.0, "007", "7.0", b"7")}
    {'7'}
    """
    if isinstance(value, bytes):
        value = value.decode("utf-8", "surrogateescape")
    if isinstance(value, str):
        text = value.strip()
    elif value is None or str(value) in ("nan", "NaN", "<NA>", "NaT"):
        return ""
    elif isinstance(value, float | np.floating | Decimal):
        text = f"{Decimal(str(value)):f}"
    else:
        text = str(value)
    if not (match := _NUMBER.fullmatch(text)):
        return text
    digits = f"{match[2]}.{match[3]}" if match[3] else match[2]
    return f"-{digits}" if match[1] == "-" and digits != "0" else digits


def folded_id(name: str) -> str:
    """One text for canonical ids that a person would read as the same. It shapes no noise."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _digests(key: Key, purpose: str, ids: Iterable[str], size: int) -> list[bytes]:
    start = hashlib.blake2b(key=key._derive(purpose), digest_size=size)
    digests = []
    for text in ids:
        state = start.copy()
        state.update(text.encode("utf-8", "surrogatepass"))
        digests.append(state.digest())
    return digests


def tags(key: Key, purpose: str, ids: Iterable[str]) -> Words:
    """128 secret bits for each canonical id."""
    return np.frombuffer(b"".join(_digests(key, f"{purpose} tag", ids, 16)), "<i8").reshape(-1, 2)


def pseudonyms(key: Key, ids: list[str], purpose: str = "user") -> list[str]:
    """A name for each canonical id that only the key's holder can connect to it. A missing id stays missing."""
    # The letter keeps a spreadsheet from reading the digits as a number.
    digests = _digests(key, f"{purpose} pseudonym", ids, 10)
    return [f"{purpose[0]}{digest.hex()}" if text else "" for text, digest in zip(ids, digests, strict=True)]
