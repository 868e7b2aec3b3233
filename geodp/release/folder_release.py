"""A release of several files into a folder. Its names are made only of what the files publish anyway."""

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import quote

from geodp import formats
from geodp.errors import DataError, GeodpWarning, UsageError, shown_path, warn
from geodp.formats import folders, listing
from geodp.formats.folders import Entry
from geodp.release.files import FileRelease
from geodp.release.inputs import Input
from geodp.release.plan import Plan, Planned
from geodp.release.run import Run
from geodp.release.shuffling import write_merged
from geodp.release.totals import Period, Totals, utc
from geodp.release.writing import Written
from geodp.units import listed, plural


class FolderRelease(FileRelease):
    is_folder = True

    def _check_kind(self) -> None:
        output = self.output
        is_dataset = any(path.is_dir() and path.suffix == output.suffix for path in self.inputs)  # named like a file
        if str(output) == "-" or (formats.is_readable(output) and not is_dataset):
            raise UsageError("several inputs are written to a folder. Name one with -o, and its format with --to.")

    def _plan(self, stack: ExitStack, advise: bool) -> Iterator[Planned]:
        entries, others = listing.list_files(self.inputs, self.job.user_from)
        parts, seen = list(map(self._input, entries)), Counter[str]()
        self._first_rows: list[tuple[float, float, float]] = []
        for part, entry in zip(parts, entries, strict=True):
            part.scope = _counted(str(entry.inside), seen)  # one name may stand in several folders
        if self._zones:
            self._zones.check_use(lambda typo: self._run_on(_unless_stray, ((p, Input.zone_use, typo) for p in parts)))
        like: list[Any] = [None]  # the columns of the last file, which the next one probably has too
        reasons = []
        verdicts = self._run_on(_unless_stray, ((part, Input.plan, like[0], advise) for part in parts))
        for part, entry, verdict in zip(parts, entries, verdicts, strict=True):
            if isinstance(verdict, str):
                others.append(entry.path)
                reasons.append(verdict)
                continue
            like[0] = verdict.plan.columns
            self._parts.append(part)
            self._first_rows.append(verdict.first_row)
            yield verdict
        if not self._parts:
            first = f" The first: {reasons[0]}" if reasons else ""
            raise DataError(f"no input file holds positions in a format that geodp reads.{first}")
        if others:
            names = [shown_path(path) for path in sorted(others)]
            lacking = "outside the zones" if self._zones else "that geodp reads"
            message = f"passed over {plural(len(names), 'file')} with no positions {lacking}: {listed(names, 5)}."
            warn(message, GeodpWarning)
            self._skipped["files without positions"] = 0 if self._zones else len(names)  # one may lie inside a zone

    def _get_ready(self, run: Run) -> None:
        """Under zones nothing may depend on a file's name, which can tell when its hidden part began."""
        seen = Counter[str]()
        for part, row in zip(self._parts, self._first_rows, strict=True) if self._zones else ():
            part.scope = _counted(run.key._derive("first kept row", *(f"{value:.7f}" for value in row)).hex(), seen)

    def _outputs(self, plans: list[Plan]) -> list[tuple[str, formats.Format]]:
        kinds = [formats.output_format("-", plan.format, self.job.to) for plan in plans]
        suffixes = map(_suffix, (part.entry for part in self._parts if part.entry), plans, kinds)
        return [(f"part{at}{suffix}", kinds[at]) for at, suffix in enumerate(suffixes)]

    def _put_in_place(self, run: Run, plans: list[Plan], totals: Totals, written: list[Written], root: Path) -> int:
        entries = [part.entry for part in self._parts if part.entry]
        dates = _date_partitions(entries, [done.totals for done in written])
        groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
        for at, (entry, done) in enumerate(zip(entries, written, strict=True)):
            folder = _folder_of(entry, {*dates, *done.partitions} - self._partitions, done.user, done.partitions)
            # Which rows share a file is a part of their order. A format's lines have numbers of their own, and stay.
            alike = frozenset(done.target.schema) if run.order_key and not plans[at].has_lines else at
            groups[folder, done.path.name.partition(".")[2], alike].append(at)
        for folder in {folder for folder, _, _ in groups}:
            (root / folder).mkdir(parents=True, exist_ok=True)
        taken = Counter[str]()
        for (folder, _, _), (lead, *others) in groups.items():
            whole, first = written[lead].totals, written[lead].path
            if run.order_key:
                for at in others:
                    whole.merge(written[at].totals)
                whole.first_report = whole.first_report if plans[lead].has_lines else ()  # it shows the first row
                totals.unwritten |= write_merged([written[at] for at in (lead, *others)], plans[lead].geometry, first)
            stem = _counted(str(folder / _file_stem(whole)), taken, "-")
            for path in first.parent.glob(f"part{lead}.*") if written[lead].format.writes_by_path else [first]:
                path.rename(root / (stem + path.name.removeprefix(f"part{lead}")))
        totals.filled |= dates
        return len(groups)


def _suffix(entry: Entry, plan: Plan, format: formats.Format) -> str:
    """That of the input where it is one of its format's, since any other may be a part of its name."""
    own = folders.split_name(entry.path.name)[1].lower()
    is_usual = own.removesuffix(".gz") in (*format.suffixes, *format.kept_under) and formats.is_readable(f"x{own}")
    return own if format.name == plan.format and is_usual else format.suffix


def _counted(name: str, seen: Counter[str], joint: str = "//") -> str:
    """The name, with a number from its second use on."""
    seen[name] += 1
    return name if seen[name] == 1 else f"{name}{joint}{seen[name]}"


def _unless_stray(part: Input, method: Callable[..., Any], *arguments: Any) -> Any:
    """What a method of a file in a folder gives, or else, as text, why the file is not one to fuzz."""
    try:
        return method(part, *arguments)
    except DataError as error:
        if part.entry and listing.is_stray(part.entry, error):
            return error.args[0]
        raise


def _file_stem(totals: Totals) -> str:
    """The first time and a digest of the first report, so that a name lasts when other files are added."""
    digest = hashlib.sha256(repr(totals.first_report).encode()).hexdigest()[:8]
    return f"{utc(totals.period.first):%Y-%m-%d_%H%M%S}_{digest}" if totals.period else digest


def _date_partitions(entries: Sequence[Entry], totals: Sequence[Totals]) -> set[str]:
    """The keys of the partitions that, in every file, only repeat the date of its published times."""
    keys, telling = set[str](), set[str]()
    for entry, done in zip(entries, totals, strict=True):
        own = {key for key, _ in entry.partitions}
        repeating = max(_repeating(entry, done.period), _repeating(entry, done.wall_period), key=len)
        keys, telling = keys | own, telling | (own - repeating)
    return keys - telling


def _repeating(entry: Entry, period: Period) -> set[str]:
    """The keys whose values, one after the other, spell the year, month, day and hour of all of a period."""
    keys, digits = set[str](), ""
    ends = [f"{utc(time):%Y%m%d%H}" for time in (period.first, period.last)] if period else []
    for key, value in entry.partitions:
        longer = digits + "".join(number.zfill(2) for number in re.findall("[0-9]+", value or ""))
        is_date = re.fullmatch("[0-9][-0-9_T ]*", value or "") and len(longer) >= 4
        if is_date and ends and all(end.startswith(longer) for end in ends):
            keys, digits = keys | {key}, longer
    return keys


def _folder_of(entry: Entry, keys: set[str], user: object, released: Mapping[str, object]) -> PurePosixPath:
    """A folder for the `user` that a path named, and for the partitions `keys`, with their `released` values."""
    values = {key: released.get(key, value) for key, value in entry.partitions if key in keys}
    parts = (f"{_safe(key)}={folders.NO_VALUE if value is None else _safe(value)}" for key, value in values.items())
    return PurePosixPath(*([] if user is None else [_safe(user).replace(".", "%2E")]), *parts)


def _safe(text: object) -> str:
    return quote(str(text), safe=" ", errors="replace")
