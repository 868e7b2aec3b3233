"""`fuzz_file` and `fuzz_table`, which are a job that is used once."""

from collections.abc import Sequence
from typing import Any

from geodp.keywords import shows
from geodp.release.job import AnyTable, Job
from geodp.release.receipt import Receipt
from geodp.release.settings import DEFAULTS, AnyPath, described


@shows(**DEFAULTS)
@described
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
    >>> from pathlib import Path
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     _ = Path(folder, "log.csv").write_text("user,lat,lon\\nann,48.137,11.576\\n")
    ...     receipt = fuzz_file(Path(folder, "log.csv"), Path(folder, "safe.gpx"), privacy="500m")
    >>> receipt.policy, receipt.reports
    ('sticky', 1)
    """
    return Job(**settings).fuzz_file(source, output, force=force, dry_run=dry_run, scheduler=scheduler)


@shows(**DEFAULTS)
@described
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
