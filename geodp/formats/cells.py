"""Arrow columns as NumPy arrays and as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

_TIME_DECIMALS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_DIGITS = 15  # that a float64 holds exactly
_EXACT = 10.0**_DIGITS


def to_floats(array: pa.Array) -> NDArray[np.float64]:
    """Numbers as float64, NaN where null."""
    return np.asarray(array.cast(pa.float64(), safe=False))


def to_flags(array: pa.Array) -> NDArray[np.bool_]:
    """Booleans, false where null."""
    return np.asarray(array.fill_null(False) if array.null_count else array)


def matches(cells: pa.Array, pattern: str) -> NDArray[np.bool_]:
    return to_flags(pc.match_substring_regex(cells, pattern))


def text_bytes(cells: pa.Array) -> NDArray[np.uint8]:
    """The text of all cells, end to end. A search of that is many times faster than one of each cell."""
    _, offsets, data = cells.buffers()
    start, end = np.frombuffer(offsets, np.int32)[[cells.offset, cells.offset + len(cells)]]
    return np.frombuffer(data or b"", np.uint8)[start:end]


def fixed_text(array: pa.Array, decimals: int, mark: str = ".") -> pa.Array:
    """Print numbers with exactly `decimals` decimals: no exponent, no "-0", and null where there is no number.

    >>> fixed_text(pa.array([1e-05, -122.5, None]), 5, ",").to_pylist()
    ['0,00001', '-122,50000', None]
    """
    values = to_floats(array)
    missing = None if (finite := np.isfinite(values)).all() else ~finite
    lowest, highest = np.min(values, initial=np.inf, where=finite), np.max(values, initial=-np.inf, where=finite)
    if max(highest, -lowest) * 10.0**decimals >= _EXACT or not 0 <= decimals <= _DIGITS:
        printed = [f"{round(value, decimals) + 0.0:.{max(decimals, 0)}f}" for value in values.tolist()]
        return pc.replace_substring(pa.array(printed, pa.string(), mask=missing), ".", mark)
    # Arrow prints small decimals with an exponent, so it prints whole steps, and the mark is put in afterwards.
    steps = values * 10.0**decimals
    text = pa.array(np.rint(steps, out=steps), mask=missing).cast(pa.int64(), safe=False).cast(pa.string())
    if lowest < 1 and highest > -1:  # some may lack the 0 before the mark
        digits = pc.ascii_lpad(pc.ascii_ltrim(text, "-"), decimals + 1, "0")
        text = pc.if_else(steps < 0, pc.binary_replace_slice(digits, 0, 0, "-"), digits)
    return pc.binary_replace_slice(text, -decimals, -decimals, mark) if decimals else text


def plain(array: pa.Array) -> pa.Array:
    """The values behind a dictionary or an extension type."""
    if isinstance(array, pa.ExtensionArray):
        return plain(array.storage)
    return plain(array.dictionary_decode()) if pa.types.is_dictionary(array.type) else array


def is_text(kind: pa.DataType) -> bool:
    return kind in (pa.string(), pa.large_string(), pa.string_view())


def time_text(array: pa.Array) -> pa.Array:
    """Timestamps in ISO 8601, with a fraction only where there is one; in UTC with a Z if they have a zone."""
    text = array.cast(pa.timestamp(array.type.unit)).cast(pa.string())
    text = pc.replace_substring(text, " ", "T")
    if decimals := _TIME_DECIMALS[array.type.unit]:
        text = pc.replace_substring(text, "." + "0" * decimals, "")
    return pc.binary_join_element_wise(text, "Z", "") if array.type.tz else text


def cell_text(array: pa.Array, mark: str = ".") -> pa.Array:
    """Any column as strings, null where it is null."""
    array = plain(array)
    kind = array.type
    if kind == pa.string():
        return array
    if pa.types.is_timestamp(kind):
        return time_text(array)
    if pa.types.is_floating(kind) or pa.types.is_decimal(kind):
        text = array.cast(pa.string())
        return text if mark == "." else pc.replace_substring(text, ".", mark)
    if is_text(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind) or pa.types.is_date(kind):
        return array.cast(pa.string())
    from geodp.formats.objects import as_texts

    return as_texts(array)
