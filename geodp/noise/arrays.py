"""Positions and ids as callers pass them in arrays: checked, numbered, and given a default policy."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from geodp.errors import DataError, UsageError
from geodp.noise.privacy import Privacy, check_privacy
from geodp.noise.pseudonyms import MERGED_USERS, SPLIT_USERS, canonical_id, folded_id


def _degrees(values: Any, name: str) -> NDArray[np.float64]:
    try:
        if np.asarray(values).dtype.kind not in "bcmM":
            if hasattr(values, "mask") and hasattr(values, "filled"):
                values = values.astype(float).filled(np.nan)
            return np.asarray(values, dtype=float)
    except (TypeError, ValueError, OverflowError):
        pass  # NumPy's message quotes the value, so it must not be chained to ours
    raise DataError(f"{name} must hold numbers of degrees, with NaN for a missing position.")


def _beyond(values: NDArray[np.float64], bound: float) -> bool:
    return bool(values.size and (np.fmax.reduce(values, None) > bound or np.fmin.reduce(values, None) < -bound))


def check_positions(lat: ArrayLike, lon: ArrayLike) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Both as float arrays of one shape, in range or NaN."""
    lats, lons = _degrees(lat, "lat"), _degrees(lon, "lon")
    if lats.shape != lons.shape:
        raise DataError(f"lat and lon must have the same shape, not {lats.shape} and {lons.shape}.")
    for name, values, bound in (("lat", lats, 90), ("lon", lons, 180)):
        if _beyond(values, bound):
            place = f" at index {np.flatnonzero(abs(values) > bound)[0]:,}" if values.ndim else ""
            swapped = not _beyond(lons, 90) and not _beyond(lats, 180)
            advice = (
                ", while lon would fit. If the two are swapped, swap them back"
                if swapped
                else ". Pass degrees on WGS 84, with NaN for a missing position"
            )
            raise DataError(f"{name}{place} is outside -{bound} to {bound}{advice}.")
    return lats, lons


def spelling_warnings(spellings: Iterable[object]) -> list[str]:
    """What to say of distinct user ids that count as one user, or that look like one and do not."""
    names = [name for name in map(canonical_id, spellings) if name]
    distinct = set(names)
    merged, split = len(distinct) < len(names), len(set(map(folded_id, distinct))) < len(distinct)
    return [MERGED_USERS] * merged + [SPLIT_USERS] * split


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


def usual_policy(privacy: Privacy | str, user: Any, time: Any, *, may_trace: bool = True) -> str:
    """The default for arrays, which is judged by what comes with them."""
    if time is not None and may_trace and check_privacy(privacy)._is_plain_radius:
        return "trace"
    return "independent" if user is None and time is None else "sticky"
