"""Ids of users and rows: one spelling for each, and the secret tags and pseudonyms that a key gives them."""

import hashlib
import re
import sys
import unicodedata
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np
from numpy.typing import NDArray

from geodp.errors import UsageError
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


def spelling_warnings(spellings: Iterable[object]) -> list[str]:
    """What to say of distinct user ids that count as one user, or that look like one and do not."""
    names = [name for name in map(canonical_id, spellings) if name]
    distinct = set(names)
    merged, split = len(distinct) < len(names), len(set(map(folded_id, distinct))) < len(distinct)
    return [MERGED_USERS] * merged + [SPLIT_USERS] * split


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


def factorize(ids: Any) -> tuple[NDArray[np.intp], list[Any]]:
    """The distinct values of `ids` as they are spelt, and each element's index among them, flat."""
    arrow = sys.modules.get("pyarrow")
    if arrow and isinstance(ids, arrow.Array | arrow.ChunkedArray):
        return _factorize_arrow(ids)
    if hasattr(ids, "factorize"):  # pandas
        codes, distinct = ids.factorize(use_na_sentinel=False)
        return codes, list(distinct)
    values = np.asarray(ids, dtype=object if isinstance(ids, list | tuple) else None).ravel()
    if values.dtype.kind in "iuUS" and values.size > 10_000 and values.itemsize:
        return _factorize_bytes(values)
    if values.dtype.kind != "O":
        distinct, codes = np.unique(values, return_inverse=True)
        return codes, list(distinct)
    items = values.tolist()
    try:
        index = {value: code for code, value in enumerate(dict.fromkeys(items))}
    except TypeError:
        raise UsageError("an id must be a number or a text, not a list or another container.") from None
    return np.fromiter(map(index.__getitem__, items), np.intp, len(items)), list(index)


def _factorize_bytes(values: NDArray[Any]) -> tuple[NDArray[np.intp], list[Any]]:
    """Hash NumPy's integers and fixed-width text with Arrow, which is ten times faster than sorting them."""
    import pyarrow as pa

    kind = pa.int64() if values.itemsize == 8 else pa.binary(values.itemsize)
    encoded = pa.Array.from_buffers(kind, values.size, [None, pa.py_buffer(values.view(np.uint8))]).dictionary_encode()
    distinct = np.frombuffer(encoded.dictionary.buffers()[1], values.dtype, len(encoded.dictionary))
    return np.from_dlpack(encoded.indices).astype(np.intp), distinct.tolist()


def _factorize_arrow(ids: Any) -> tuple[NDArray[np.intp], list[Any]]:
    import pyarrow as pa

    if isinstance(ids, pa.ChunkedArray):
        ids = ids.combine_chunks()
    if pa.types.is_dictionary(ids.type):
        ids = ids.dictionary_decode()
    if not len(ids) or pa.types.is_null(ids.type):
        return np.zeros(len(ids), np.intp), [None] * min(len(ids), 1)
    if pa.types.is_nested(ids.type):
        raise UsageError("an id must be a number or a text, not a list or another container.")
    encoded = ids.dictionary_encode(null_encoding="encode")
    return np.from_dlpack(encoded.indices).astype(np.intp), encoded.dictionary.to_pylist()
