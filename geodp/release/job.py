"""`Job`, and `fuzz_file` and `fuzz_table`, which are a job that is used once."""

import inspect
import os
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, Self, TypeVar

from geodp.errors import DataError, UsageError
from geodp.formats.folders import is_folder
from geodp.keywords import shows
from geodp.release.files import FileRelease
from geodp.release.receipt import Receipt
from geodp.release.settings import AnyPath, Settings
from geodp.release.totals import Totals
from geodp.release.workers import Progress

AnyTable = TypeVar("AnyTable")


@dataclass(frozen=True, kw_only=True)
class Job(Settings):
    """The settings of a release: build it once, and call it often. It takes the keywords of `fuzz_table`.

    With a key, every call gives a user the same pseudonym. A job that was saved also keeps its columns and its policy,
    and records its releases.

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
        safe, receipt, totals = self._release_table(table)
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
        if self._columns is None:
            raise UsageError("batches need a job whose columns, policy and key are fixed. Use job.save(path, sample).")
        if (self.policy == "trace" or self.every) and not whole_users:
            raise UsageError(
                "a user's rows are fuzzed together, and a batch may cut them apart. Group the rows so that each batch "
                "holds all rows of its users, and pass whole_users=True."
            )
        if self.policy == "independent" and self.row_id is None:
            raise UsageError(
                "under independent noise, a row that comes again in another batch would get a second report. Save the "
                "job with row_id=, a column that is unique."
            )
        # One batch says nothing of whether the zones fit the table. That was checked on the sample.
        safe, receipt, _ = replace(self, allow_unused_zones=True, _is_batch=True)._release_table(batch)
        if receipt.shuffled:
            raise DataError(
                "the rows are sorted by place, which no single batch can undo. Order them by user and time, or by a "
                "hash of the row id; or, if they never leave in this order, save the job with keep_order=True."
            )
        return safe, receipt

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

    def _release_table(self, table: Any) -> tuple[Any, Receipt, Totals]:
        from geodp.formats.dataframes import packages_of

        if self.user_from:
            raise UsageError("user_from needs files, and a table has no name. Use fuzz_file, or pass user=.")
        if "dask" in packages_of(table):
            from geodp.release.dask_frames import release_partitions

            return release_partitions(self, table)
        from geodp.release.dataframes import release_table

        return release_table(self, table)

    def _note(self, receipt: Receipt, totals: Totals) -> None:
        if self._record:
            from geodp.release.record import note_release

            note_release(self._record, receipt, totals.prints)


def _paths(source: AnyPath | Sequence[AnyPath]) -> list[Path]:
    return [Path(source)] if isinstance(source, str | os.PathLike) else [Path(path) for path in source]


def fuzz_file(
    source: AnyPath | Sequence[AnyPath],
    output: AnyPath,
    *,
    force: bool = False,
    dry_run: bool = False,
    scheduler: str | None = None,
    **settings: Any,
) -> Receipt:
    """Write GPS files anew with reports in place of positions, and a receipt, ``OUTPUT.geodp.json``.

    Only the positions, their times, the user's pseudonym and the columns that you name are released. The input is
    streamed, and the output appears whole or not at all. docs/guarantee.md and docs/routes.md have the proofs.

    Parameters
    ----------
    source : path or list of paths
        A file, or "-" for standard input; or several files, folders or zips, for which `output` is a folder.
    output : path
        Its suffix picks the format. "-" is standard output, which gets no receipt file.
    force : bool
        Replace an existing output.
    dry_run : bool
        Write nothing. The receipt tells the policy and the adviser's view of each column, with all counts 0.
    scheduler : str, optional
        The address of a Dask cluster that shares these paths. Its workers see the key and the true data.
    **settings

    Returns
    -------
    Receipt

    Examples
    --------
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "log.csv").write_text("user,lat,lon\\nann,48.137,11.576\\n")
    ...     receipt = fuzz_file(Path(folder, "log.csv"), Path(folder, "safe.gpx"), privacy="500m")
    >>> receipt.policy, receipt.reports
    ('sticky', 1)
    """
    return Job(**settings).fuzz_file(source, output, force=force, dry_run=dry_run, scheduler=scheduler)


def fuzz_table(table: AnyTable, **settings: Any) -> tuple[AnyTable, Receipt]:
    """Give a new table with reports in place of positions, and its receipt.

    Only the positions, their times, the user's pseudonym and the columns that you name are released. Rows whose order
    tells where they are come back shuffled. docs/guarantee.md and docs/routes.md have the proofs.

    Parameters
    ----------
    table : pandas, GeoPandas, Polars, Arrow or Dask table
        It is not changed. An index counts as a column. Any other table that speaks the Arrow stream interface, such as
        DuckDB's, comes back as an Arrow table.
    **settings

    Returns
    -------
    table, Receipt

    Examples
    --------
    >>> import pyarrow as pa
    >>> trips = pa.table({"lat": [48.137], "lon": [11.576], "street": ["Marienplatz 8"], "fare": [7.5]})
    >>> safe, receipt = fuzz_table(trips, privacy="500m", keep="fare")
    >>> safe.column_names, receipt.policy
    (['lat', 'lon', 'fare'], 'independent')
    """
    return Job(**settings).fuzz_table(table)


def _describe_settings() -> None:
    """Let `help` and the reference show each setting as an argument."""
    settings = [setting for setting in fields(Settings) if setting.metadata]
    entries = "\n".join(
        f"{one.name}\n{textwrap.indent(textwrap.fill(one.metadata['about'], 110), '    ')}" for one in settings
    )
    for function in (fuzz_file, fuzz_table):
        shows(**{one.name: one.default for one in settings})(function)
        function.__doc__ = inspect.cleandoc(function.__doc__ or "").replace("**settings", entries)
    Job.__doc__ = inspect.cleandoc(Job.__doc__ or "").replace(
        "Examples\n", f"Parameters\n----------\n{entries}\n\nExamples\n"
    )


_describe_settings()
