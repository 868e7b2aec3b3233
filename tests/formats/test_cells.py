import datetime
import json
from decimal import Decimal

import pyarrow as pa
from hypothesis import given, settings, strategies as st

from geodp.formats.cells import cell_text, fixed_text
from geodp.formats.records import json_text


@settings(max_examples=300)
@given(st.lists(st.none() | st.integers(-(10**13), 10**13) | st.integers(-999, 999), max_size=8), st.integers(0, 10))
def test_fixed_text_prints_every_point_of_the_grid_exactly(steps, decimals):
    values = pa.array([0.0, *(None if step is None else step / 10**decimals for step in steps)], pa.float64())[1:]
    expected = [None if step is None else f"{Decimal(step).scaleb(-decimals):.{decimals}f}" for step in steps]
    assert fixed_text(values, decimals).to_pylist() == expected


def test_fixed_text_at_the_edges():
    assert fixed_text(pa.array([-1e-9, float("nan"), float("inf")]), 5).to_pylist() == ["0.00000", None, None]
    assert fixed_text(pa.array([1e16, -1e-9]), 2, ",").to_pylist() == ["10000000000000000,00", "0,00"]


def test_typed_columns_as_text_and_json():
    noon = datetime.datetime(2024, 5, 1, 12, tzinfo=datetime.UTC)
    cases = [
        (pa.array([noon], pa.timestamp("ns", "Asia/Tokyo")), "2024-05-01T12:00:00Z", "2024-05-01T12:00:00Z"),
        (pa.array([1500], pa.timestamp("ms")), "1970-01-01T00:00:01.500", "1970-01-01T00:00:01.500"),
        (pa.array([0.1], pa.float32()), "0.1", 0.1),
        (pa.array([2**63 - 1]), str(2**63 - 1), 2**63 - 1),
        (pa.array([True]), "true", True),
        (pa.array(['é"']).dictionary_encode(), 'é"', 'é"'),
        (pa.array([{"a": [1.5, float("nan")]}]), '{"a":[1.5,null]}', {"a": [1.5, None]}),
        (pa.array([b"\xff"]), "ff", "ff"),
        (
            pa.array([[{"t": 1001}]], pa.list_(pa.struct([("t", pa.duration("ns"))]))),
            '[{"t":"0:00:00.000001"}]',
            [{"t": "0:00:00.000001"}],
        ),
        (pa.array([1001], pa.time64("ns")), "00:00:00.000001", "00:00:00.000001"),
        (pa.nulls(1), None, None),
    ]
    for array, text, value in cases:
        assert cell_text(array).to_pylist() == [text]
        assert json.loads(json_text(array, pa.field("a", array.type))[0]) == value
