"""Limits on what a reader accepts. Each is far above what real files need, and stops a hostile file early."""

from geodp.errors import DataError

MIB = 1 << 20

CHUNK_ROWS = 65_536  # rows in a chunk, about
CHUNK_BYTES = 8 * MIB  # text behind one chunk, about, so that wide rows make short chunks
CHUNK_CELLS = 1_000_000  # cells in a chunk that is built from Python objects
MAX_LINE = 16 * MIB  # bytes in one line, or in one row with multi-line cells
MAX_RECORD = 32 * MIB  # characters in one XML text or JSON record, such as a line of a million points
MAX_DEPTH = 64  # levels of nesting in JSON and XML
MAX_COLUMNS = 16_384
MAX_CELLS = 30_000_000  # in the rectangle that a sheet spans
MAX_SPARSENESS = 50  # cells of a table for each that its file holds ...
FREE_CELLS = 5_000_000  # ... beyond this many
IDLE_PER_ROW = 10  # blank lines, comments and the like for each row of a text table ...
MAX_IDLE_LINES = 1_100_000  # ... beyond this many. A spreadsheet may save all its 1,048,576 rows.
MAX_IN_MEMORY = 1024 * MIB  # bytes of a file that cannot be streamed: a workbook, or Parquet from a pipe
MAX_RATIO = 400  # unpacked bytes for each packed byte ...
FREE_UNPACKED = 64 * MIB  # ... beyond this many
DBF_NAME = 10  # bytes that a Shapefile keeps of a column's name


def check_line(name: str, line: int, size: int) -> None:
    if size > MAX_LINE:
        raise DataError(
            f"{name}, line {line:,}: the line is longer than {MAX_LINE // MIB} MiB. "
            "Check that the file is what its name says, or pass --format."
        )


def too_long(place: str, what: str, limit: int) -> DataError:
    return DataError(f"{place}: {what} is longer than {limit // MIB} MiB. Split it, or export the file again.")


def too_deep(place: str) -> DataError:
    return DataError(f"{place}: the data is nested more than {MAX_DEPTH} levels deep. Flatten it, or export it again.")


def check_width(name: str, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise DataError(f"{name} has more than {MAX_COLUMNS:,} columns. Export only the columns that you need.")
