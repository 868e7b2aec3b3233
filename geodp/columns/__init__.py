"""What a table's columns are, and how to read and write them. What every release needs is imported from here.

`read_table` judges the first rows and gives `Columns`. Each `Pair` in it is then read from any rows with `read_pair`
and replaced with `write_pair`. Each `Clock` is read with `read_times` and published with `release_times`.
"""

from geodp.columns.coordinates import fixed_columns, read_halves, read_pair, write_pair
from geodp.columns.model import OR_DROP, Clock, Pair, Positions
from geodp.columns.names import holds_coordinate, label, names_person, resolve_name, user_rank, vocabulary, words
from geodp.columns.reading import Columns, Found, Hints, Names, as_names, find_columns, read_table
from geodp.columns.sample import SAMPLE_ROWS, take_sample
from geodp.columns.times import check_clock, read_clock, read_times, release_times, zone_of
from geodp.columns.values import DAY, Floats, Mask, has_value, is_number, plain, read_numbers

__all__ = [
    "DAY", "OR_DROP", "SAMPLE_ROWS", "Clock", "Columns", "Floats", "Found", "Hints", "Mask", "Names", "Pair",
    "Positions", "as_names", "check_clock", "find_columns", "fixed_columns", "has_value",
    "holds_coordinate", "is_number", "label", "names_person", "plain", "read_clock", "read_halves",
    "read_numbers", "read_pair", "read_table", "read_times", "release_times", "resolve_name",
    "take_sample", "user_rank", "vocabulary", "words", "write_pair", "zone_of",
]  # fmt: skip
