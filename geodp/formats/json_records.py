"""JSON records and GeoJSON features: one to a line, in an array, or in an array anywhere inside a document."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, BinaryIO

import pyarrow as pa

from geodp.errors import NoPositionsError
from geodp.formats import geojson, records
from geodp.formats.header import COMMENTS
from geodp.formats.json_search import RecordSearch, holds_position
from geodp.formats.jsonwalk import InvalidJsonError, Item, JsonWalk
from geodp.formats.model import Source, Target, unique_name
from geodp.formats.objects import json_dumps
from geodp.formats.records import Keys, Record
from geodp.formats.sniff import head_text, is_one_object
from geodp.formats.streams import Text, peek
from geodp.formats.tracks import TRACK

_FEATURE = re.compile(r'\{\s*"(type"\s*:\s*"(Feature|GeometryCollection)"|geometry"\s*:\s*\{)')  # not a wrapper
_CONTAINERS = frozenset({dict, list})


def read(stream: BinaryIO, source: Source) -> None:
    """Read records or features. A file is read twice, so that a key or a type that first appears late is known."""
    head, search = head_text(peek(stream)), RecordSearch(source, source.options.layer)
    is_lines = not re.match(r"\[|\{[ \t]*[\r\n]", head)
    is_document = is_one_object(head) and not ((is_lines and source.format == "jsonl") or _FEATURE.match(head))

    def start() -> Iterator[Item]:
        if stream.seekable():
            stream.seek(0)
            search.restart()
        walk = JsonWalk(Text(stream, source.name, source.options.encoding))
        return _in_document(walk, search) if is_document else _unwrapped(_sequence(walk, source, is_lines), search)

    line, first = next(items := start(), (0, {}))
    items = chain([(line, first)], items)
    if type(first) is not dict and search.path is None and head[:1] == "[":
        raise NoPositionsError(f"{source.name} is a list of values, not of JSON objects. Save records with their keys.")
    if geojson.is_geojson(first):
        geojson.read_items(items, start if stream.seekable() else None, search)
        return
    paths: dict[Keys, str] = {}
    track = unique_name(TRACK, first if search.trips else ())
    rest = _records(items, search, paths, track)
    ahead = [] if stream.seekable() else records.take_group(rest)
    source.schema = pa.schema(records.find_fields(source.name, ahead or rest, paths))
    if not source.schema.names:
        raise NoPositionsError(f"{source.name} holds no records. Check that it was saved in full.")
    source.format = "json" if head[:1] == "[" or (is_document and search.path is not None) else "jsonl"
    source.with_position = (track,) if search.trips else ()
    rest = chain(ahead, rest) if ahead else _records(start(), search, paths, track)
    source.chunks = records.record_chunks(source, rest)


def _in_document(walk: JsonWalk, search: RecordSearch) -> Iterator[Item]:
    """Search one object of any size. Where no array is seen to hold positions, take itself, or its only array."""
    walk.holds = True
    while walk.peek():
        for item in search.within(walk, 1):
            walk.holds = False
            yield item
    if search.path is None and walk.holds and not (search.asked and search.passed):
        walk.rewind()
        values = list(_sequence(walk, search.source, False))
        if holds_position(values[0][1]) or not (search.passed or search.asked):
            yield from values
            return
        search.asked = search.layer = search.passed.popitem()[0] if len(search.passed) == 1 else None
        yield from search.within(values[0][1], values[0][0]) if search.layer else ()
    search.check()


def _sequence(walk: JsonWalk, source: Source, is_lines: bool) -> Iterator[Item]:
    """The values at the top, and the items of arrays there. In JSON Lines, a line may be a remark, or be dropped."""
    while first := walk.peek():
        if not is_lines:
            yield from walk.items() if first == "[" else [(walk.line, walk.value())]
        elif first in "#/`":
            source.skipped[COMMENTS] += 1
            walk.skip_line()
        elif first == ",":
            walk.take(",")
        else:
            line, cause = walk.line, ""
            try:
                yield line, walk.value()
            except InvalidJsonError as error:
                cause = error.cause
            if cause:
                source.reject(line, f"{cause}. Repair the line", "not valid JSON")
                walk.skip_line()


def _unwrapped(items: Iterator[Item], search: RecordSearch) -> Iterator[Item]:
    """Give the items themselves, unless the first only wraps an array of records, as a trip does its points."""
    for line, first in islice(items, 1):
        items = chain([(line, first)], items)
        trial = RecordSearch(Source(search.source.name, "json"), search.asked)
        if (search.asked or not holds_position(first)) and any(trial.within(first, line)):
            for line, item in items:
                yield from search.within(item, line, (), {})
            search.check()
    yield from items


def _records(items: Iterable[Item], search: RecordSearch, paths: dict[Keys, str], track: str) -> Iterator[Record]:
    for line, value in items:
        if type(value) is not dict:
            search.source.reject(line, "a record must be a JSON object. Remove it", "not a JSON object")
            continue
        if not _CONTAINERS.isdisjoint(map(type, value.values())):
            value = {_column(path, value, paths): records.packed(item) for path, item in records.leaves(value)}
        yield line, search.ids | value | {track: search.trips} if search.trips else value


def _column(path: Keys, record: dict[str, Any], paths: dict[Keys, str]) -> str:
    if len(path) == 1:
        return path[0]
    if path not in paths:
        paths[path] = unique_name(".".join(path), [*record, *paths.values()])
    return paths[path]


def _objects(target: Target, batches: Iterable[pa.RecordBatch]) -> Iterator[str]:
    """Each row as a JSON object."""
    tree = records.tree(target.schema)
    for batch in batches:
        yield from _nested(tree, [records.json_text(batch[f.name], f, target.fixed.get(f.name)) for f in target.schema])


def _nested(tree: records.Tree, columns: list[list[str]]) -> Iterator[str]:
    template = ",".join(f"{json_dumps(key).replace('%', '%%')}:%s" for key in tree)
    members = (columns[branch] if isinstance(branch, int) else _nested(branch, columns) for branch in tree.values())
    return map(f"{{{template}}}".__mod__, zip(*members, strict=True))


def write(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    stream.writelines(f"{text}\n".encode() for text in _objects(target, batches))


def write_array(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> None:
    records.write_array(stream, _objects(target, batches))
