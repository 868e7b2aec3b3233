"""Stream XML through expat. It is never given a reference to an entity, so nothing is expanded and nothing fetched."""

import re
from collections.abc import Collection, Iterator
from typing import BinaryIO
from xml.parsers import expat

from geodp.errors import DataError
from geodp.formats import limits
from geodp.formats.model import Source
from geodp.formats.streams import Text, peek
from geodp.formats.tracks import NUMBERS, RADIUS, SENSORS, cut_short

MAX_NAMES = 10_000  # the parser remembers every distinct element and attribute name
MAX_TAG = 4 * limits.MIB  # bytes in a tag with its attributes, or in a comment
_BLOCK = 1 << 15  # bytes parsed at a time: their elements still fit in the processor's cache

# Only numbers, times and known words are read. So the encoding does not matter, and neither do the ampersands and
# control characters that devices leave in names.
_PLAIN = bytes(
    ord("x") if byte == ord("&") or byte > 127 else byte if byte in b"\t\r\n" else max(byte, 32) for byte in range(256)
)
_REFERENCE = re.compile(rb"&#(?:x0{0,2}([0-9a-fA-F]{1,2})|0?(\d{1,2}));")
_DECLARATION = re.compile(rb"\A(\s*)<\?xml\s")  # it may stand after blank lines, and name any encoding


# An element that has closed: its tag, its parents' tags, its attributes, those of the nearest parent that has any, its
# line, its text, and for a record the text of each tag inside it.
Element = tuple[str, tuple[str, ...], dict[str, str], dict[str, str], int, str, dict[str, str]]


class _LocalNames(dict[str, str]):
    """Tags without their prefix: devices use undeclared ones, and a dozen spellings of each namespace."""

    def __missing__(self, name: str) -> str:
        self[name] = name.rpartition(":")[2]
        return self[name]


def walk_xml(stream: BinaryIO, source: Source, root: str, records: Collection[str] = ()) -> Iterator[Element]:
    """Give every element once it has closed, but those inside one of `records` only as its text by tag.

    One that has a "lat" attribute is given as well, so that no position goes uncounted.
    """
    local, names = _LocalNames(), dict[str, str]()
    parser = expat.ParserCreate(intern=names)
    tags: list[str] = []
    opened: list[tuple[dict[str, str], dict[str, str], int]] = []  # attributes, outer attributes and line
    texts: list[str] = []
    closed: list[Element] = []
    fields: dict[str, str] = {}
    room = left = 0  # levels that elements inside the open record may have, and those of them that are not in use

    def place() -> str:
        return source.at(parser.CurrentLineNumber)

    def start(tag: str, attributes: dict[str, str]) -> None:
        nonlocal room, left
        if not tags and local[tag].lower() != root.lower():
            raise DataError(f"{place()}: the document is not a <{root}>. If it is another format, pass --format.")
        tags.append(tag := local[tag])
        texts.clear()
        opened.append((attributes, opened[-1][0] or opened[-1][1] if opened else {}, parser.CurrentLineNumber))
        if (room := (left := limits.MAX_DEPTH - len(tags))) < 0:
            raise limits.too_deep(place())
        if tag in records:
            parser.StartElementHandler, parser.EndElementHandler = start_field, end_field

    def end(_: str) -> None:
        nonlocal fields
        closed.append((tags.pop(), tuple(tags), *opened.pop(), "".join(texts), fields))
        fields = {}
        texts.clear()

    def start_field(_: str, attributes: dict[str, str]) -> None:
        nonlocal left
        texts.clear()
        if (left := left - 1) < 0:
            raise limits.too_deep(place())
        if "lat" in attributes:
            closed.append(("", (), attributes, {}, parser.CurrentLineNumber, "", {}))

    def end_field(tag: str) -> None:
        nonlocal left
        if (left := left + 1) <= room:
            fields[local[tag]] = "".join(texts)
        else:
            parser.StartElementHandler, parser.EndElementHandler = start, end
            end(tag)

    def doctype(_: str, system: str | None, public: str | None, declares: bool) -> None:
        if system or public or declares:
            raise DataError(f"{place()}: the DOCTYPE can define entities, which geodp never expands. Remove it.")

    parser.StartElementHandler, parser.EndElementHandler, parser.StartDoctypeDeclHandler = start, end, doctype
    parser.CharacterDataHandler, parser.buffer_text = texts.append, True
    text, rest, size = Text(stream, source.name, source.options.encoding or "utf-8"), b"", 0
    while not text.ended:
        block = rest + text.read(_BLOCK) if size else _DECLARATION.sub(rb"\1<?x ", text.read(_BLOCK))
        cut = -1 if text.ended else block.rfind(b"&", -8)  # a reference may go on in the next block
        block, rest = (block, b"") if cut < 0 else (block[:cut], block[cut:])
        size += len(block := _REFERENCE.sub(_character, block).translate(_PLAIN))
        try:
            parser.Parse(block, text.ended)
        except expat.ExpatError as error:
            if text.ended and re.match("no element|unclosed", expat.ErrorString(error.code)):
                raise cut_short(source) from None
            problem = f"this is not valid XML ({expat.ErrorString(error.code)})"
            raise DataError(f"{place()}: {problem}. Repair the line, or export the file again.") from None
        if len(names) > MAX_NAMES:
            raise DataError(f"{place()}: there are over {MAX_NAMES:,} different XML names. Check it for damage.")
        if not text.ended and (size - parser.CurrentByteIndex) % 2**32 > MAX_TAG:  # the index may have 32 bits
            raise limits.too_long(place(), "a tag or comment", MAX_TAG)
        if sum(map(len, texts)) + sum(map(len, fields.values())) > limits.MAX_RECORD:
            raise limits.too_long(place(), "an element", limits.MAX_RECORD)
        yield from closed
        closed.clear()


def _character(reference: re.Match[bytes]) -> bytes:
    """What a numeric reference stands for, unless that is markup."""
    character = bytes([int(reference[1], 16) if reference[1] else int(reference[2])])
    return b" " if character in b"<>\"'\r\n" else character


def numbers_in(stream: BinaryIO) -> Collection[str]:
    """The numbers to read from a GPX or KML file. geodp's own files name the radius at their start."""
    return NUMBERS if RADIUS.encode() in peek(stream) else SENSORS
