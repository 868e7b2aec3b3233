"""Text that is not plain ASCII: its encoding, and the way from that to UTF-8."""

import codecs
import re
from collections.abc import Callable
from contextlib import suppress

from geodp.errors import DataError, UsageError
from geodp.formats.model import Dialect

_WIDE = ("utf-32-le", "utf-32-be", "utf-16-le", "utf-16-be")
_SAMPLE = 65_536  # bytes that the detector is given
# The detector names encodings as browsers do, and means their larger forms.
_PYTHON_NAMES = {"Shift_JIS": "cp932", "EUC-KR": "cp949", "Big5": "cp950", "windows-874": "cp874"}
# A header may be all the text there is, which is too little to go by. Its word for latitude gives the country.
_COUNTRIES = {b"\xce\xb3\xb6\xc8": b"cn", b"\x88\xdc\x93x": b"jp"}  # 纬度 in GBK, and 緯度 in Shift JIS


def wide_encoding(head: bytes) -> str | None:
    """UTF-16 or UTF-32, by the byte order mark or by a start that is mostly ASCII in it."""
    for name in _WIDE if b"\0" in head or head[:1] > b"\xfd" else ():
        start = head[:2000].decode(name, "replace")
        if start[0] == "\ufeff" or 2 * len(re.findall("[\t-~]", start)) > len(start):
            return name
    return None


def detect(data: bytes) -> str:
    """The encoding of some lines that are not all ASCII."""
    first = data.decode("ascii", "replace").index("\ufffd")
    data = data[max(first - 100, 0) :]
    sample = b"\n".join(line for line in data[:_SAMPLE].splitlines() if not line.isascii())
    sample = sample.rstrip(bytes(range(0x30, 0x100))) if len(data) > _SAMPLE else sample  # it may end inside a letter
    text = sample.decode(errors="replace")
    if 10 * text.count("\ufffd") <= len(text) - len(text.encode("ascii", "ignore")):  # a few bytes may be damaged
        return "utf-8"
    if re.sub(rb"[\d (][\xb0\xba]", b"", sample).isascii():  # degree signs alone, which the detector takes for kana
        return "cp1252"
    try:
        import chardetng_py
    except ImportError:  # it is not built for every platform
        return "utf-8"
    country = next((country for word, country in _COUNTRIES.items() if word in sample), None)
    name = chardetng_py.detect(sample + b"\n", tld=country)
    name = codecs.lookup(_PYTHON_NAMES.get(name, name)).name
    return "big5hkscs" if name == "cp950" and "\ufffd" in sample.decode(name, "replace") else name


def declared(head: bytes, asked: str | None) -> str | None:
    """The encoding that a file's first bytes show beyond doubt, or else the one asked for."""
    try:
        "<".encode(asked or "utf-8")
    except (LookupError, UnicodeError):
        raise UsageError(f'"{asked}" is not a known encoding. Try utf-8, utf-16, cp1252, gbk or big5.') from None
    name = "utf-8" if head.startswith(codecs.BOM_UTF8) else wide_encoding(head) or (asked and codecs.lookup(asked).name)
    return {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}.get(name or "", name)


def recoder(encoding: str, name: str, dialect: Dialect) -> Callable[[bytes], bytes]:
    """Settle a file's encoding. Give what turns each of its blocks into UTF-8; an empty one ends them."""
    dialect.encoding = encoding
    decoder = codecs.getincrementaldecoder(encoding)("surrogateescape")

    def recode(data: bytes) -> bytes:
        with suppress(UnicodeError):
            return data if encoding == "utf-8" else decoder.decode(data, final=not data).encode(errors="surrogatepass")
        raise DataError(f"{name} is cut short, or is not {encoding} text. Copy it again, or pass --encoding.")

    return recode
