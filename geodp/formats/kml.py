"""KML 2.2, and KMZ, which is KML in a zip archive: points, lines and tracks, with or without the gx: prefix."""

import math
import re
import zipfile
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, cycle, islice, repeat
from typing import IO, Any, BinaryIO

import pyarrow as pa

from geodp.errors import DataError
from geodp.formats.cells import cell_text, fixed_text
from geodp.formats.features import MAX_FEATURE_POINTS, Feature, Vertex, features, property_names, xml_text
from geodp.formats.model import Source, Target
from geodp.formats.tracks import ELEVATION, NUMBERS, POLYGON, RADIUS, TRACK, WAYPOINT, Row, TrackLog, reading
from geodp.formats.xmlwalk import Element, numbers_in, walk_xml
from geodp.formats.zips import open_zip, read_member

# A track lists its times before its positions and its sensors after them, so a placemark waits until it closes.
MAX_PLACEMARK_VALUES = 10_000_000

_TUPLE = re.compile(r"\S++(?:(?:(?<=,)|(?=\s++,))\s++\S++)*+")  # spaces part tuples, except beside a comma
_MAX_STEP = 1  # degrees from one vertex to the next, where a list of numbers is taken for pairs
_NUMBER_NAMES = {
    **{name.replace("_", ""): name for name in NUMBERS},
    "hr": "heart_rate",
    "cad": "cadence",
    "watts": "power",
    "temp": "temperature",
    "atemp": "temperature",
}
_NO_FIX_LATITUDES = (100, 200)  # how My Tracks and OpenTracks mark a pause, or a marker without a place

_HEAD = """<?xml version="1.0" encoding="UTF-8"?>
<kml xmlns="http://www.opengis.net/kml/2.2" xmlns:gx="http://www.google.com/kml/ext/2.2">
<Document>
"""
_TIME = -1  # a vertex's cells are its columns, then its time
_lists: Any = partial(defaultdict, partial(array, "d"))  # a geometry's values by name: compact, with NaN for none


def read(stream: BinaryIO, source: Source) -> None:
    """Read each point as a waypoint, and the lines or tracks of a placemark as the segments of one track."""
    documents = _unzipped(stream, source) if source.format == "kmz" else iter([stream])
    if (first := next(documents, None)) is None:
        raise DataError(f"{source.name} holds no KML file. Export it again, or unpack it and give a file from it.")
    log = TrackLog(source, numbers_in(first))
    log.fill(row for document in chain([first], documents) for row in _document_rows(document, log))


def _unzipped(stream: BinaryIO, source: Source) -> Iterator[BinaryIO]:
    """Every document of a KMZ, since the first often only links to the others."""
    archive = open_zip(stream, source.name)
    for file in archive.infolist():
        if file.filename.lower().endswith(".kml") and "__MACOSX/" not in file.filename:
            yield read_member(archive, file, source.name)
        elif not file.filename.endswith("/"):
            source.omitted.add("pictures and other packed files")


def _document_rows(stream: BinaryIO, log: TrackLog) -> Iterator[Row | None]:
    seen: set[str] = set()
    placemark = _Placemark(log)
    for element in walk_xml(stream, log.source, "kml"):
        tag, parents = element[:2]
        seen.add(tag)
        if tag == "Placemark":
            yield from placemark.rows()
            placemark = _Placemark(log)
        elif "Placemark" in parents:
            placemark.take(element)
        elif tag == "TimeStamp" and parents[-1] in ("Folder", "Document"):
            log.source.omitted.add("times of folders")
        elif tag in ("Point", "LineString", "Track"):
            log.source.skipped["geometries outside a placemark"] += 1
    log.note(seen)


class _Placemark:
    def __init__(self, log: TrackLog) -> None:
        self.log, self.source = log, log.source
        self.parts: list[tuple[str, int, dict[str, array[float]]]] = []  # each geometry's kind, line and vertices
        self.lists = _lists()  # of the geometry that is open
        self.time: int | None = None
        self.radii: list[str] = []  # one, or one for each vertex
        self.is_above_ground = False  # its heights are not elevations
        self.size = 0

    def take(self, element: Element) -> None:
        tag, parents, attributes, _, line, text, _ = element
        parent = parents[-1]
        if tag == "coord":
            self._add_vertex(text.replace(",", " ").split(), line)
        elif tag == "when" and parent == "Track":
            time = self.log.time(text)
            self._add("time", math.nan if time is None else time, line)
        elif tag == "value" and parent == "SimpleArrayData":
            self._add("values", reading(text), line)
        elif tag == "SimpleArrayData":
            values, name = self.lists.pop("values", array("d")), attributes.get("name", "")
            if (number := _NUMBER_NAMES.get(re.sub("[^a-z]", "", name.lower()))) in self.log.numbers:
                self.lists[number] = values
            else:
                self.source.omitted.add("extended data")
        elif tag == "Track":
            self._end_part(TRACK, line)
        elif tag == "coordinates" and parent in ("Point", "LineString"):
            for position in _TUPLE.finditer(text):
                for numbers in _positions(position[0]):
                    self._add_vertex(numbers, line)
            self._end_part(WAYPOINT if parent == "Point" else TRACK, line)
        elif tag == "Polygon" or (tag == "LinearRing" and "Polygon" not in parents):
            self.source.reject(line, POLYGON, "polygons")
            self.size += 1
        elif tag == "Location":
            self.source.skipped["3D models"] += 1
            self.size += 1
        elif tag in ("when", "begin") and parents[-2] == "Placemark":
            self.time = self.log.time(text)
        elif tag == "SimpleData" and attributes.get("name") == RADIUS and RADIUS in self.log.numbers:
            self.radii = text.split(maxsplit=MAX_FEATURE_POINTS)
        elif tag in ("Data", "SimpleData"):
            self.source.omitted.add("extended data")
        elif tag == "altitudeMode" and parent not in ("LookAt", "Camera"):
            self.is_above_ground |= text.strip().startswith("relative")

    def rows(self) -> Iterator[Row | None]:
        if not self.size:
            yield self.log.point(0, WAYPOINT, None, None, None)
        count = sum(len(lists["lat"]) for _, _, lists in self.parts)
        radii = cycle(self.radii) if len(self.radii) in (1, count) else repeat(None)
        for kind, line, lists in self.parts:
            if self.is_above_ground and ELEVATION in lists:
                del lists[ELEVATION]
                self.source.omitted.add("heights above the ground")
            if self.time is not None and kind == TRACK and "time" not in lists:
                self.source.omitted.add("times of whole lines")
            times = [None if math.isnan(time) else int(time) for time in lists.get("time", ())]
            stamp = repeat(self.time if kind == WAYPOINT else None)
            numbers = [lists.get(n) or (radii if n == RADIUS else repeat(None)) for n in (ELEVATION, *self.log.numbers)]
            for values in zip(lists["lat"], lists["lon"], times or stamp, *numbers, strict=False):
                yield self.log.point(line, kind, *values)
            self.log.end_segment()
        self.log.end_track()

    def _add_vertex(self, numbers: list[str], line: int) -> None:
        if len(numbers) in (2, 3):
            lon, lat = reading(numbers[0]), reading(numbers[1])
        else:  # missing; or with decimal commas, say, and then rejected with the other invalid positions
            lon = lat = math.inf if numbers else math.nan
        if self.log.keeps_heights:
            self.lists[ELEVATION].append(reading(numbers[2]) if len(numbers) > 2 else math.nan)
        elif len(numbers) > 2 and ELEVATION not in self.source.omitted and reading(numbers[2]):
            self.source.omitted.add(ELEVATION)
        self.lists["lon"].append(lon)
        self._add("lat", math.nan if lat in _NO_FIX_LATITUDES and lon in (0, 180) else lat, line)

    def _add(self, name: str, value: float, line: int) -> None:
        self.lists[name].append(value)
        self.size += 1
        if self.size > MAX_PLACEMARK_VALUES:
            raise DataError(
                f"{self.source.at(line)}: a placemark holds over {MAX_PLACEMARK_VALUES:,} positions, times "
                "and readings. Split it, or export it as GPX."
            )

    def _end_part(self, kind: str, line: int) -> None:
        """Keep only the lists that are as long as the positions: nothing says how the others line up."""
        lists, size, self.lists = self.lists, len(self.lists["lat"]), _lists()
        for name in [name for name, values in lists.items() if len(values) != size]:
            self.source.omitted.add(f"{'times' if name == 'time' else 'readings'} that do not match their track")
            del lists[name]
        self.parts.append((kind, line, lists))


def _positions(text: str) -> Iterable[list[str]]:
    """Split a tuple into its numbers, or several that some programs join with commas instead of spaces.

    >>> list(_positions("2.1,48.1,0,2.2,48.2,0")), list(_positions("2.1,48.1,2.2,48.2,2.3,48.3"))[-1]
    ([['2.1', '48.1', '0'], ['2.2', '48.2', '0']], ['2.3', '48.3'])
    """
    numbers = text.split(",")
    while len(numbers) > 3 and not numbers[-1].strip():
        numbers.pop()
    if len(numbers) <= 3 or not all("." in number for number in numbers[:2]):  # else they may be decimal commas
        return [numbers]
    steps = (abs(reading(a) - reading(b)) for a, b in zip(numbers, islice(numbers, 2, None), strict=False))
    width = 2 if len(numbers) % 2 == 0 and all(step < _MAX_STEP for step in steps) else 3
    return [numbers] if len(numbers) % width else (numbers[at : at + width] for at in range(0, len(numbers), width))


def write(stream: IO[bytes], target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    """Write the rows, and return the columns that vary along a line without times, where KML cannot hold them.

    A line with a time at every point is a gx:Track. Any other is a LineString.
    """
    names = [name for name in property_names(target) if name != target.time]
    labels = [xml_text(name) or "" for name in names]

    def cells(rows: pa.RecordBatch) -> list[list[str | None]]:
        time = cell_text(rows[target.time]) if target.time else pa.nulls(len(rows))
        texts = [fixed_text(rows[n], target.fixed[n]) if n in target.fixed else cell_text(rows[n]) for n in names]
        return [*(list(map(xml_text, text.to_pylist())) for text in texts), time.to_pylist()]

    lost: set[int] = set()
    stream.write((_HEAD + _schema(labels)).encode())
    for feature in features(target, batches, cells):
        stream.write(_placemark(feature, labels, lost).encode())
    stream.write(b"</Document>\n</kml>\n")
    return {[*names, target.time or ""][index] for index in lost}


def _schema(labels: list[str]) -> str:
    tags = ("SimpleField", "gx:SimpleArrayField")  # any column may be constant in one placemark and vary in the next
    fields = "".join(f'<{tag} name="{label}" type="string"/>' for tag in tags for label in labels)
    return f'<Schema name="columns" id="columns">{fields}</Schema>\n' if labels else ""


def _placemark(feature: Feature, labels: list[str], lost: set[int]) -> str:
    cells = list(feature.first.cells)
    is_single = not feature.is_line and len(feature.parts) < 2
    varying = [] if is_single else [index for index in range(len(labels)) if len(set(feature.column(index))) > 1]
    times = set(feature.column(_TIME))
    if feature.is_line and None not in times:
        arrays = {index: labels[index] for index in varying}
        stamp, geometry = "", _together("gx:MultiTrack", [_track(part, arrays) for part in feature.parts])
    else:
        if RADIUS in labels and (index := labels.index(RADIUS)) in varying:  # listed in one value
            varying.remove(index)
            cells[index] = " ".join(radius or "NaN" for radius in feature.column(index))
        lost.update(varying, [_TIME] if len(times) > 1 else [])
        stamp = f"<TimeStamp><when>{cells[_TIME]}</when></TimeStamp>" if len(times) == 1 and cells[_TIME] else ""
        geometry = _shapes(feature)
    data = "".join(
        f'<SimpleData name="{label}">{cells[index]}</SimpleData>'
        for index, label in enumerate(labels)
        if cells[index] and index not in varying
    )
    return f"<Placemark>{stamp}{_extended(data)}{geometry}</Placemark>\n"


def _shapes(feature: Feature) -> str:
    tag = "LineString" if feature.is_line else "Point"
    shapes = [
        f"<{tag}>{_altitude_mode(part)}<coordinates>{' '.join(map(Vertex.position, part))}</coordinates></{tag}>"
        for part in feature.parts
    ]
    return _together("MultiGeometry", shapes)


def _altitude_mode(part: list[Vertex]) -> str:
    """Without this element a viewer lays the shape on the ground, which is right where heights are missing or 0."""
    heights = {vertex.z for vertex in part}
    return "" if None in heights or heights == {"0"} else "<altitudeMode>absolute</altitudeMode>"


def _track(part: list[Vertex], arrays: dict[int, str]) -> str:
    has_heights = any(vertex.z for vertex in part)
    lines = [f"<when>{vertex.cells[_TIME]}</when>" for vertex in part]
    lines += [f"<gx:coord>{vertex.position(' ')}{'' if has_heights else ' 0'}</gx:coord>" for vertex in part]
    data = ""
    for index, label in arrays.items():
        values = "".join([f"<gx:value>{vertex.cells[index] or ''}</gx:value>" for vertex in part])
        data += f'<gx:SimpleArrayData name="{label}">{values}</gx:SimpleArrayData>'
    return "\n".join([f"<gx:Track>{_altitude_mode(part)}", *lines, f"{_extended(data)}</gx:Track>"])


def _extended(data: str) -> str:
    return data and f'<ExtendedData><SchemaData schemaUrl="#columns">{data}</SchemaData></ExtendedData>'


def _together(tag: str, texts: Sequence[str]) -> str:
    return f"<{tag}>{''.join(texts)}</{tag}>" if len(texts) > 1 else "".join(texts)


def write_kmz(stream: BinaryIO, target: Target, batches: Iterable[pa.RecordBatch]) -> set[str]:
    """Write an archive that holds doc.kml alone, without a date."""
    member = zipfile.ZipInfo("doc.kml")
    member.compress_type = zipfile.ZIP_DEFLATED
    with zipfile.ZipFile(stream, "w") as archive:
        try:
            with archive.open(member, "w") as document:
                return write(document, target, batches)
        except RuntimeError:
            if member.file_size <= zipfile.ZIP64_LIMIT:
                raise
            # ZIP64 has to be chosen before the size is known, and KMZ readers do not take it.
            raise DataError("The output is over the 2 GiB that a KMZ holds. Write .kml.gz instead.") from None
