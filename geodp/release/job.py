"""`Job`: settings that release files, tables and batches."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from geodp.errors import UsageError
from geodp.formats.folders import is_folder
from geodp.release.files import FileRelease
from geodp.release.receipt import Receipt
from geodp.release.settings import AnyPath, Settings, described
from geodp.release.totals import Totals
from geodp.release.workers import Progress

AnyTable = TypeVar("AnyTable")


@described
@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """The settings of a release: build it once, and call it often. It takes the keywords of `fuzz_table`.

    With a key, every call gives a user the same pseudonym. A job that was saved also keeps its columns and its policy,
    and records its releases.

    Parameters
    ----------
    **settings

    Examples
    --------
    >>> import pyarrow as pa, geodp
    >>> job = Job(privacy="500m", key=geodp.Key.generate())
    >>> homes = pa.table({"user": ["ann"], "lat": [48.137], "lon": [11.576]})
    >>> job.fuzz_table(homes)[0] == job.fuzz_table(homes)[0]
    True
    """

    def fuzz_file(
        self,
        source: AnyPath | Sequence[AnyPath],
        output: AnyPath,
        *,
        force: bool = False,
        dry_run: bool = False,
        scheduler: str | None = None,
        _progress: Progress | None = None,
    ) -> Receipt:
        """Release files.

        Parameters
        ----------
        source, output, force, dry_run, scheduler
            As for `geodp.fuzz_file`.
        """
        paths, kind = _paths(source), FileRelease
        if len(paths) != 1 or is_folder(paths[0]):
            from geodp.release.folder_release import FolderRelease

            kind = FolderRelease
        release = kind(self, paths, Path(output), force, scheduler, _progress)
        return release.run(dry_run=dry_run, check=self._note)

    def fuzz_table(self, table: AnyTable) -> tuple[AnyTable, Receipt]:
        """Release a whole table.

        Parameters
        ----------
        table
            As for `geodp.fuzz_table`.
        """
        safe, receipt, totals = _release_of(table)(self, table)
        self._note(receipt, totals)
        return safe, receipt

    def fuzz_batch(self, batch: AnyTable, *, whole_users: bool = False) -> tuple[AnyTable, Receipt]:
        """Release one batch of a larger table, as a database or Spark hands them out.

        The job must have been saved. All batches then get one schema, a row's report does not depend on its batch, and
        `Receipt.merge` adds their receipts up. What a batch alone cannot do rightly is refused.

        Parameters
        ----------
        batch
            As for `geodp.fuzz_table`.
        whole_users : bool
            Says that each user's rows are all in one batch, as "trace" and `every` need.
        """
        from geodp.release.dataframes import release_batch

        return release_batch(self, batch, whole_users, _release_of(batch))

    def save(self, path: AnyPath, sample: Any, *, force: bool = False) -> Self:
        """Fix the columns and the policy, and write the settings as TOML. Give the job as it was saved.

        The file names a key file, which is made beside it if need be, and never holds the key.

        Parameters
        ----------
        path : path
            Such as "job.toml". The job's releases are recorded beside it.
        sample : path, list of paths or table
            The first input. Nothing of it is released.
        force : bool
            Replace a file that holds other settings.
        """
        from geodp.release import job_file
        from geodp.release.dataframes import release_table

        if isinstance(sample, str | os.PathLike | list | tuple):
            if "-" in map(str, _paths(sample)):
                raise UsageError("a job is saved from a file, since standard input can be read only once. Name one.")
            plan = self.fuzz_file(sample, "-", dry_run=True)
        else:
            plan = release_table(self, sample, dry_run=True)[1]
        job_file.write(Path(path), self, plan, force=force)
        return self.load(path)

    @classmethod
    def load(cls, path: AnyPath) -> Self:
        """Read a job that `save` or ``geodp fuzz --save-job`` wrote.

        Parameters
        ----------
        path : path
        """
        from geodp.release import job_file

        return cls(**job_file.read(Path(path)))

    def _note(self, receipt: Receipt, totals: Totals) -> None:
        if self._record:
            from geodp.release.job_file import note_release

            note_release(self._record, receipt, totals.prints)


def _release_of(table: Any) -> Callable[[Settings, Any], tuple[Any, Receipt, Totals]]:
    from geodp.formats.dataframes import packages_of

    if "dask" in packages_of(table):
        from geodp.release.dask_frames import release_partitions

        return release_partitions
    from geodp.release.dataframes import release_table

    return release_table


def _paths(source: AnyPath | Sequence[AnyPath]) -> list[Path]:
    return [Path(source)] if isinstance(source, str | os.PathLike) else [Path(path) for path in source]
