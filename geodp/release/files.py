"""A release of files: its paths are checked, its inputs planned and written, and it appears with one receipt."""

import os
import shutil
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from itertools import count, repeat
from pathlib import Path

from geodp import atomic_write, formats, state
from geodp.errors import DataError, NoPositionsError, UsageError, masking_paths, shown_path
from geodp.formats import folders
from geodp.release.accounting import make_receipt
from geodp.release.fuzzer import prepare
from geodp.release.inputs import Input, Room
from geodp.release.plan import Plan, Planned
from geodp.release.receipt import Receipt, receipt_path
from geodp.release.run import Run, make_run, zones_of
from geodp.release.second_look import reconsider
from geodp.release.settings import FILE, FLAGS, Settings
from geodp.release.totals import Totals
from geodp.release.workers import Progress, Runner, runner
from geodp.release.writing import Writer, Written

_OF_EACH_INPUT = ("first_report", "period", "wall_period", "strayed", "checked")
_ROOM = 200 << 20  # bytes of rows that stay in memory between passes


@dataclass
class FileRelease:
    """One run of a job over one file. `FolderRelease` does several."""

    is_folder = False

    job: Settings
    inputs: list[Path]
    output: Path
    force: bool = False
    scheduler: str | None = None
    progress: Progress | None = None

    @masking_paths()
    def run(self, *, dry_run: bool = False, check: Callable[[Receipt, Totals], None] | None = None) -> Receipt:
        """`check` may refuse the finished release before it appears."""
        self._check_paths(dry_run)
        self._partitions = {part.partition("=")[0] for part in self.output.parts if "=" in part}
        with ExitStack() as stack:
            self._run_on: Runner = stack.enter_context(runner(self.scheduler))
            self._zones, self._parts, self._skipped = zones_of(self.job), list[Input](), Counter[str]()
            self._room = Room(0 if self.scheduler else _ROOM)
            run, plans = make_run(self._plan(stack, dry_run), self.job, self.inputs, is_dry=dry_run)
            if dry_run:
                return make_receipt(run, plans, Totals(), self._zones, self.is_folder)
            self._get_ready(run)
            with self._staged() as root:
                with tempfile.TemporaryDirectory(dir=root.parent) as scratch:
                    run, plans, totals, written = self._write(run, plans, Path(scratch))
                    files = self._put_in_place(run, plans, totals, written, root)
                receipt = replace(make_receipt(run, plans, totals, self._zones, self.is_folder), files=files)
                if check:
                    check(receipt, totals)
                root.with_name(root.name + atomic_write.RECEIPT).write_text(receipt.to_json(), "utf-8", "replace")
        return receipt if str(self.output) == "-" else replace(receipt, _release=self.output.absolute())

    def _check_paths(self, dry_run: bool) -> None:
        output, is_piped = self.output, str(self.output) == "-"
        if self.scheduler and "-" in map(str, (*self.inputs, output)):
            raise UsageError("a cluster cannot use standard input or output. Name files that all workers can reach.")
        if not dry_run:
            self._check_kind()
        if dry_run or is_piped:
            return
        whole = output.resolve()
        for path in (path.resolve() for path in self.inputs if str(path) != "-"):
            if path != whole and (path.is_relative_to(whole) or whole.is_relative_to(path)):
                raise UsageError(
                    f"{shown_path(output)} and an input lie one within the other. Choose an output apart from them."
                )
        if any(path.resolve().is_relative_to(whole) for path in self._own_files()):
            raise UsageError("the output would replace a key, zones, a layer or a job that is in use. Choose another.")
        if receipt_path(output).parent != output.parent:  # a new partition of a lake
            for folder in (output.parent, receipt_path(output).parent):
                folder.mkdir(parents=True, exist_ok=True)
        atomic_write.check_output(output, force=self.force, inputs=self.inputs)
        if output.is_dir() and any(output.iterdir()) and not receipt_path(output).is_file():
            raise UsageError(
                f"{shown_path(output)} is a folder that geodp did not write, so it is not replaced. Choose another."
            )

    def _check_kind(self) -> None:
        if self.output.is_dir():
            raise UsageError(f"{shown_path(self.output)} is a folder. Name a file as the output of a file.")

    def _own_files(self) -> list[Path]:
        """The files that the settings name, which an output must never replace."""
        job = self.job
        named = (getattr(job, name) for name, setting in FLAGS.items() if setting.metadata["takes"] == FILE)
        paths = (getattr(value, "_path", value) for value in (*named, job._record, state.folder() / state.KEPT_KEY))
        return [Path(path) for path in paths if isinstance(path, str | Path) and os.path.exists(path)]  # noqa: PTH110

    def _input(self, entry: folders.Entry) -> Input:
        entry = replace(entry, path=entry.path.absolute()) if self.scheduler else entry
        return Input(self.job, self._zones, entry, room=self._room)

    def _plan(self, stack: ExitStack, advise: bool) -> Iterator[Planned]:
        part = self._input(folders.named_file(self.inputs[0], self.job.user_from))
        if not (part.can_reopen and (self._zones or self.scheduler)):
            part.hold(stack)
        if self._zones:
            part.store()
            self._zones.check_use(lambda mistyped: [part.zone_use(mistyped)])
        self._parts.append(part)
        yield part.plan(advise=advise)

    def _get_ready(self, run: Run) -> None:
        if run.has_first_pass and not self._parts[0].can_reopen:
            self._parts[0].store()

    @contextmanager
    def _staged(self) -> Iterator[Path]:
        """Where the output waits until the run has succeeded. Standard output, too, cannot be taken back."""
        if str(self.output) != "-":
            home, guarded = receipt_path(self.output).parent.absolute(), [*self.inputs, *self._own_files()]
            with atomic_write.staged(self.output.absolute(), force=self.force, inputs=guarded, home=home) as root:
                yield root
            return
        with tempfile.TemporaryDirectory() as folder:
            yield (root := Path(folder, "out"))
            with root.open("rb") as file:
                shutil.copyfileobj(file, sys.stdout.buffer)
        sys.stdout.buffer.flush()

    def _outputs(self, plans: list[Plan]) -> list[tuple[str, formats.Format]]:
        """For each input, the name and the format in which it is written first."""
        name = "out" if str(self.output) == "-" else self.output.name
        return [(name, formats.output_format(self.output, plans[0].format, self.job.to))]

    def _write(self, run: Run, plans: list[Plan], scratch: Path) -> tuple[Run, list[Plan], Totals, list[Written]]:
        """Write every input to `scratch`. If the first rows misled, throw that away, and try a better run."""
        parts, is_far = self._parts, bool(self.scheduler)
        prepared = prepare(run, plans, self._run_on(Input.survey, zip(parts, repeat(run), plans, count())), is_far)
        writer = Writer(run, None if is_far else self.progress, is_far, None if self.is_folder else self._partitions)
        names, kinds = zip(*self._outputs(plans), strict=True)
        totals, written, paths = Totals(skipped=+self._skipped), [], map(scratch.joinpath, names)
        for done in self._run_on(writer.write, zip(parts, plans, prepared, paths, kinds, strict=True)):
            totals.merge(own := done.totals)
            written.append(done._replace(totals=Totals(**{name: getattr(own, name) for name in _OF_EACH_INPUT})))
            if is_far and self.progress:
                self.progress(own.rows)
        if not (totals.reports or totals.by_steps.total()):
            raise NoPositionsError("no row has a valid position, so there is nothing to fuzz. Check the columns.")
        if not (better := reconsider(run, plans, [done.totals for done in written], totals)):
            return run, plans, totals, written
        if not all(part.rewind() for part in parts):
            raise DataError(
                "the later rows are sorted by place or come back to one, which shows too late in a pipe. "
                "Nothing was written. Fuzz from a file."
            )
        del prepared  # its knots may be large
        shutil.rmtree(scratch)
        scratch.mkdir(0o700)
        return self._write(*better, scratch)

    def _put_in_place(self, run: Run, plans: list[Plan], totals: Totals, written: list[Written], root: Path) -> int:
        """Make the output at `root` of what was written, and give the number of its files."""
        if run.order_key:
            from geodp.release.shuffling import write_merged

            totals.unwritten |= write_merged(written, plans[0].geometry, root)
        else:
            for path in list(written[0].path.parent.iterdir()):  # a Shapefile has several parts
                path.rename(root.with_name(path.name))
        return 1
