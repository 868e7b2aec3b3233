"""Stream JSON: step through the outer arrays and objects, and let the json module build one record at a time."""

import codecs
import json
import re
from collections import deque
from collections.abc import Iterator
from typing import Any

from geodp.errors import DataError
from geodp.formats import limits
from geodp.formats.streams import Text

Item = tuple[int, Any]  # the line on which a value starts, and the value

_BLOCK = limits.MIB
_SPACE = re.compile("[ \t\r\n\x1e\x1a\0\ufeff]*")  # \x1e starts each text of a JSON sequence
_LINE_END = re.compile("[\r\n]")
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_LONGEST_WORD = len("-Infinity") + 3  # a fault this near the end of a block may be a word or an escape that goes on
_INVALID = object()
_decode = json.JSONDecoder(strict=False, parse_constant=lambda word: None if word == "NaN" else float(word)).raw_decode


class InvalidJsonError(DataError):
    """The text breaks the syntax, and not a limit."""

    cause = ""


class JsonWalk:
    """A cursor in JSON text. Take each value with `value`, `items`, `members` or `skip`."""

    def __init__(self, source: Text) -> None:
        self.source, self.name = source, source.name
        self.holds = False  # keep the text that has been passed, as far as the limit on a record, for `rewind`
        self._decoder = codecs.getincrementaldecoder("utf-8")("surrogateescape")
        self._text, self._at, self._depth = "", 0, 0
        self._line, self._counted = 1, 0  # a line number, and the place in the text that has it

    @property
    def line(self) -> int:
        self._line += self._text.count("\n", self._counted, self._at)
        self._counted = self._at
        return self._line

    def rewind(self) -> None:
        """Go back to the start, which is possible while `holds` is true."""
        self._at, self._depth, self._line, self._counted = 0, 0, 1, 0

    def _read(self) -> None:
        """Add a block, or as many as double a long record."""
        self.holds &= len(self._text) <= limits.MAX_RECORD
        if not self.holds:
            self._line, self._text, self._at, self._counted = self.line, self._text[self._at :], 0, 0
        blocks, waiting = [self._text], self._text[self._at :]
        size = goal = _size(waiting)
        if size > limits.MAX_RECORD:
            raise limits.too_long(f"{self.name}, line {self.line:,}", "a record", limits.MAX_RECORD)
        while size <= min(2 * goal, limits.MAX_RECORD) and not self.source.ended:
            blocks.append(self._decoder.decode(self.source.read(_BLOCK), self.source.ended))
            size += _size(blocks[-1])
        self._text = "".join(blocks)

    def peek(self) -> str:
        """Move to the next character that is not a space, and give it. At the end, give ""."""
        while (at := _SPACE.match(self._text, self._at).end()) == len(self._text) and not self.source.ended:  # type: ignore[union-attr]
            self._at = at
            self._read()
        self._at = at
        return self._text[at : at + 1]

    def take(self, character: str) -> bool:
        """Pass over a character if it comes next."""
        found = self.peek() == character
        self._at += found
        return found

    def skip_line(self) -> None:
        while not (end := _LINE_END.search(self._text, self._at)) and not self.source.ended:
            self._read()
        self._at = end.end() if end else len(self._text)

    def value(self) -> Any:
        """Build the next value whole. After an error, the cursor is still at its start."""
        self.peek()
        value, end = self._attempt()
        while end + _LONGEST_WORD >= len(self._text) and not self.source.ended:
            value = None  # a long record is not held twice
            self._read()
            value, end = self._attempt()
        if value is _INVALID:
            raise self._invalid(end)
        if end - self._at > 2 * (room := limits.MAX_DEPTH - self._depth) and self._is_deep(value, end, room):
            raise limits.too_deep(f"{self.name}, line {self.line:,}")
        self._at = end
        return value

    def _attempt(self) -> tuple[Any, int]:
        """The next value and its end, or else where it fails. The parser's own error holds the text."""
        try:
            return _decode(self._text, self._at)
        except RecursionError:
            raise limits.too_deep(f"{self.name}, line {self.line:,}") from None
        except ValueError as error:  # without a position for an integer of thousands of digits
            is_open = str(error).startswith("Unterminated")
            return _INVALID, len(self._text) if is_open else getattr(error, "pos", self._at)

    def _is_deep(self, value: Any, end: int, room: int) -> bool:
        level = [value] if self._text.count("[", self._at, end) + self._text.count("{", self._at, end) > room else []
        while room >= 0 and (level := [item for item in level if type(item) in (dict, list)]):
            level = [inner for item in level for inner in (item.values() if type(item) is dict else item)]
            room -= 1
        return room < 0

    def items(self) -> Iterator[Item]:
        """Build an array one item at a time, each with the line on which it starts."""
        return ((self.line, self.value()) for _ in self._steps("]"))

    def members(self) -> Iterator[str]:
        """Step through an object, giving each key. The caller takes its value."""
        for _ in self._steps("}"):
            if self.peek() != '"' or (key := self.value()) is None or not self.take(":"):
                raise self._invalid(self._at)
            yield key

    def skip(self) -> None:
        """Pass over the next value, which may be of any size."""
        if self.peek() not in ("[", "{"):
            self.value()
        elif self.peek() == "[":
            deque(self.items(), 0)
        else:
            for _ in self.members():
                self.skip()

    def _steps(self, closing: str) -> Iterator[None]:
        self.peek()
        self._at, self._depth = self._at + 1, self._depth + 1
        if self._depth > limits.MAX_DEPTH:
            raise limits.too_deep(f"{self.name}, line {self.line:,}")
        more = self.peek() != closing
        while more:
            yield
            more = self.take(",") and self.peek() != ""
        if not self.take(closing):
            raise self._invalid(self._at)
        self._depth -= 1

    def _invalid(self, at: int) -> DataError:
        cause, before = "this is not valid JSON", len(self._text[:at].rstrip()) - 1
        if self.source.ended and re.fullmatch(r"[-+.\w\\]{0,9}\s*", self._text[at:]):
            cause = "the file ends in the middle, so it looks cut short"
        elif comma := _TRAILING_COMMA.match(self._text, before) or _TRAILING_COMMA.match(self._text, at):
            cause, at = "JSON allows no comma before a closing bracket", comma.start()
        line = self.line + self._text.count("\n", self._at, at) - self._text.count("\n", at, self._at)
        error = InvalidJsonError(f"{self.name}, line {line:,}: {cause}. Repair the line, or export the file again.")
        error.cause = cause
        return error


def _size(text: str) -> int:
    """What text counts for against the limit on a record: even a short value takes much memory."""
    return max(len(text), 8 * text.count(","), 12 * text.count('"') + 24 * (text.count("[") + text.count("{")))
