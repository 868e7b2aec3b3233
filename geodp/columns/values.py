"""The cells of a column: which are empty, and which number the others spell."""

import math
import re
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from geodp.formats import cells
from geodp.formats.cells import to_flags, to_floats

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Table = pa.RecordBatch | pa.Table

DAY = 86_400
NUMBER = r"[-+]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
MINUSES, INVISIBLE = "−–—‐‑‒", "\u200b\u200e\u200f\u202a\u202c\ufeff\0"
_FEW = 200  # Arrow compiles a pattern anew for each call, in which time Python matches about this many cells
_BLANK = "[\0\t\n\f\r \u00a0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000]*"
_NO_VALUE = re.compile(
    rf"(?i)^{_BLANK}(n[./]?a\.?|[-+]?na[nt]|<na>|#n/a|#nv|\(?null\)?|none|nil|\\n|undefined|unknown|missing|"
    rf"no ?(fix|data)|not available|point( z| m| zm)? empty|\[\]|\{{\}}|[-–—?.]+|无|空|未知){_BLANK}$|^{_BLANK}$"
)


class Numbers(NamedTuple):
    """A column as numbers: NaN where a cell has no value or is `unreadable`."""

    values: Floats
    unreadable: Mask


def plain(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Give one array without dictionary or extension, and with any kind of text as ``string``."""
    if isinstance(array, pa.ChunkedArray):
        array = array.chunk(0) if array.num_chunks == 1 else pa.concat_arrays(array.chunks or [pa.nulls(0, array.type)])
    if pa.types.is_string(array.type):
        return array
    array = cells.plain(array)
    return array.cast(pa.string()) if cells.is_text(array.type) or pa.types.is_null(array.type) else array


def is_number(kind: pa.DataType) -> bool:
    """Tell whether a type is an integer, a float or a decimal."""
    return bool(pa.types.is_integer(kind) or pa.types.is_floating(kind) or pa.types.is_decimal(kind))


def where(array: pa.Array, mask: Mask) -> pa.Array:
    """Give the array with null wherever the mask is False."""
    return array if mask.all() else pc.if_else(mask, array, pa.scalar(None, array.type))


def lengths(text: pa.Array) -> NDArray[np.int32]:
    """Give the bytes in each cell, 0 where it is null."""
    counts = pc.binary_length(text)
    return np.asarray(counts.fill_null(0) if counts.null_count else counts)


def distinct(array: pa.Array | pa.ChunkedArray) -> tuple[list[Any], NDArray[np.int32]]:
    """Give the distinct values as Python objects, None among them, and each cell's index into them."""
    encoded = plain(array).dictionary_encode(null_encoding="encode")
    return encoded.dictionary.to_pylist(), np.asarray(encoded.indices)


def has_value(array: pa.Array) -> Mask:
    """Tell which cells of a plain array hold something other than a usual spelling of "no value"."""
    if not pa.types.is_string(array.type):
        return ~to_flags(array.is_null(nan_is_null=True))
    if len(array) <= _FEW:
        return np.array([not _NO_VALUE.match(cell or "") for cell in array.to_pylist()], np.bool_)
    return to_flags(pc.invert(pc.match_substring_regex(array, _NO_VALUE.pattern)))


def examples(array: pa.Array | pa.ChunkedArray, count: int = _FEW) -> pa.Array:
    """Give up to `count` cells that hold a value, spread evenly over a column."""
    array = plain(array)

    def spread(present: Mask) -> pa.Array:
        rows = np.flatnonzero(present)
        return array if len(rows) == len(array) <= count else array.take(rows[:: math.ceil(len(rows) / count) or 1])

    if len(array) > count:  # most columns have no "NA", and then need not be searched for it
        chosen = spread(lengths(array) > 0 if pa.types.is_string(array.type) else to_flags(array.is_valid()))
        if has_value(chosen).all():
            return chosen
    return spread(has_value(array))


def read_numbers(array: pa.Array | pa.ChunkedArray, *, mark: str | None = None) -> Numbers:
    """Read a column of numbers, typed or text. Every cell of another type is unreadable.

    `mark` is the decimal mark, from `notation.number_mark`, and the other one may then group thousands. Without it
    either one is a decimal mark, as is right for degrees.

    Examples
    --------
    >>> values, unreadable = read_numbers(pa.array(["2,300", "−1.5", "NA", "many"]), mark=".")
    >>> values.tolist(), unreadable.tolist()
    ([2300.0, -1.5, nan, nan], [False, False, False, True])
    """
    array = plain(array)
    if is_number(array.type):
        return Numbers(to_floats(array), np.zeros(len(array), np.bool_))
    if not pa.types.is_string(array.type):
        return Numbers(np.full(len(array), np.nan), to_flags(array.is_valid()))
    numbers = None if mark == "," else try_cast(array, pa.float64())
    if numbers is None:
        array = where(array, lengths(array) > 0)
        text = _with_points(pc.utf8_trim_whitespace(array), mark)
        numbers = try_cast(text, pa.float64())
    if numbers is not None:
        return Numbers(to_floats(numbers), np.zeros(len(array), np.bool_))
    values = _plain_numbers(text)
    if (rest := np.isnan(values)).any():
        odd = pc.replace_substring_regex(text.filter(rest), f"^'|[{INVISIBLE}]", "")  # a spreadsheet marks text with '
        odd = pc.replace_substring_regex(pc.utf8_normalize(odd, "NFKC"), f"[{MINUSES}]", "-")
        values[rest] = _plain_numbers(pc.utf8_trim_whitespace(odd))
        rest[rest] = np.isnan(values[rest]) & has_value(array.filter(rest))
    return Numbers(values, rest)


def _plain_numbers(text: pa.Array) -> Floats:
    is_plain = to_flags(pc.match_substring_regex(text, rf"^({NUMBER}|[-+]?(?i:inf(inity)?))$"))
    return to_floats(where(text, is_plain)).copy()


def _with_points(text: pa.Array, mark: str | None) -> pa.Array:
    if mark is not None:
        group = "[" + ("," if mark == "." else ".") + r"'’\p{Z}]"
        shape = rf"^[-+−]?[1-9][0-9]{{0,2}}(,[0-9][0-9])*({group}[0-9]{{3}})+([{mark}][0-9]*)?$"  # or India's 1,23,456
        text = pc.if_else(pc.match_substring_regex(text, shape), pc.replace_substring_regex(text, group, ""), text)
    return pc.replace_substring(text, ",", ".")


def try_cast(text: pa.Array, kind: pa.DataType) -> pa.Array | None:
    """Parse text with Arrow, or give None if any cell is not of that type."""
    try:
        if len(text) > _FEW:
            text[:8].cast(kind)  # a cast that fails in every cell is slow
        return text.cast(kind)
    except pa.ArrowInvalid:
        return None
