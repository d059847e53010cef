"""Parquet files that break other tools, each with its right value."""

from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

ROW = st.tuples(
    st.sampled_from([None, "", "a", "b", "007", "é", "a long key that takes several words"]),
    st.sampled_from([None, -1, 0, 3, 10**12]),
    st.none() | st.integers(-1000, 1000).map(lambda n: n / 4),
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    rows=st.lists(ROW, min_size=1, max_size=60),
    by=st.sampled_from([["k"], ["n"], ["k", "n"]]),
    bound=st.none() | st.integers(-100, 100),
    partitions=st.none() | st.integers(1, 20),
    rows_per_group=st.integers(1, 40),
    as_csv=st.booleans(),
)
def test_the_table_equals_pandas_for_any_partition_count(
    folder, rows, by, bound, partitions, rows_per_group, as_csv
):
    frame = pd.DataFrame(rows, columns=["k", "n", "v"], dtype=object)
    frame = frame.astype({"k": "string", "n": "Int64", "v": "float64"})
    if as_csv:
        frame["k"] = frame["k"].replace("", pd.NA)
        source = folder.text("a.csv", frame.to_csv())
    else:
        source = folder.parquet("a.parquet", rows_per_group, **frame)
    kept = frame if bound is None else frame[frame.v > bound]
    expected = kept.groupby(by, dropna=False).v.agg(["count", "sum", "mean", "min", "max"])
    expected = expected.reset_index().astype(object)

    where = None if bound is None else f"v > {bound}"
    found = folder.rows(source, by=by, where=where, partitions=partitions)
    assert found == list(expected.where(expected.notna(), None).itertuples(index=False, name=None))


@pytest.mark.parametrize("spell", [int, lambda n: n * 10**9 + 7, "meter-{:012}".format])
def test_many_keys_through_a_tree_of_merges_equal_pandas(folder, spell):
    random = np.random.default_rng(1)
    keys = [spell(n) for n in random.integers(20_000, size=60_000).tolist()]
    frame = pd.DataFrame({"k": keys, "v": random.integers(-99, 99, 60_000)})
    folder.parquet("a.parquet", 700, **frame)
    expected = frame.groupby("k").v.agg(["count", "sum", "mean", "min", "max"]).reset_index()
    pd.testing.assert_frame_equal(folder.table(partitions=70).to_pandas(), expected)


def test_null_keys_form_a_group_and_null_values_are_not_counted(folder):
    folder.parquet("a.parquet", k=["a", None, None, "b", "a"], v=[1, 2, 4, None, float("nan")])
    assert folder.table().column_names == ["k", "count", "sum", "mean", "min", "max"]
    assert folder.rows() == [
        ("a", 1, 1, 1, 1, 1),
        ("b", 0, 0, None, None, None),
        (None, 2, 6, 3, 2, 4),
    ]


@pytest.mark.parametrize("partitions", [1, 3])
class TestFilesThatDiffer:
    def test_dictionaries(self, folder, partitions):
        first = pa.DictionaryArray.from_arrays(pa.array([0, 1] * 9, pa.int8()), ["x", "y", "idle"])
        second = pa.DictionaryArray.from_arrays([0, 1, None], ["z", "x"])
        folder.parquet("a.parquet", k=first, v=[1, 2] * 9)
        folder.parquet("b.parquet", k=second, v=[100, 200, 300])
        folder.parquet("c.parquet", k=pa.array(["y"], pa.large_string()), v=[1000])
        assert folder.sums(partitions=partitions) == {"x": 209, "y": 1018, "z": 100, None: 300}

    def test_a_column_that_is_all_null_in_one(self, folder, partitions):
        folder.parquet("a.parquet", k=[2**60 + 1], v=[2**60 + 1])
        folder.parquet("b.parquet", k=pa.nulls(1), v=[5])
        folder.parquet("c.parquet", k=[2**60 + 1], v=pa.nulls(1))
        folder.parquet("d.parquet", k=pa.nulls(1, pa.float64()), v=pa.nulls(1, pa.float64()))
        assert folder.sums(partitions=partitions) == {2**60 + 1: 2**60 + 1, None: 5}
        assert folder.sums(partitions=partitions, where="v < 9") == {None: 5}

    def test_integers_then_floats(self, folder, partitions):
        folder.parquet("a.parquet", k=[1, 0], v=[1, 2])
        folder.parquet("b.parquet", k=[1.0, -0.0, 1.5, float("nan")], v=[0.5, 0.25, 7.0, 9.0])
        assert folder.sums(partitions=partitions) == {0: 2.25, 1: 1.5, 1.5: 7, None: 9}

    def test_column_order_and_empty_files(self, folder, partitions):
        folder.parquet("a.parquet", nested=[{"x": 1, "y": 2}], k=["a"], v=[1])
        folder.parquet("b.parquet", V=[2], K=["a"])
        folder.parquet("c.parquet", k=pa.array([], pa.date32()), v=pa.array([], pa.float64()))
        folder.parquet("d.parquet")
        folder.text("e.parquet", "")
        assert folder.rows(partitions=partitions, where="v >= 1") == [("a", 2, 3, 1.5, 1, 2)]

    def test_parquet_beside_csv(self, folder, partitions):
        folder.parquet("a.parquet", k=[1, 2], v=[Decimal("0.10"), Decimal("1.00")])
        folder.text("b.csv", "k,v\n1,0.2\n")
        assert folder.sums(partitions=partitions) == {1: 0.3, 2: 1}

    def test_integer_sums_past_64_bits(self, folder, partitions):
        folder.parquet("a.parquet", 2, k=["a", "a", "a", "b"], v=[2**63 - 1] * 3 + [-(2**63)])
        folder.parquet("b.parquet", k=["a"], v=pa.array([2**64 - 1], pa.uint64()))
        a, b = folder.rows(partitions=partitions)
        assert (a[2], a[4], a[5]) == (5 * 2**63 - 4, 2**63 - 1, 2**64 - 1)
        assert a[3] == pytest.approx(5 * 2**61)
        assert b[2] == -(2**63)

    def test_decimal_sums(self, folder, partitions):
        nines = Decimal("9" * 36 + ".99")
        folder.parquet("a.parquet", k=["a"] * 4, v=[Decimal("0.1")] * 3 + [None])
        folder.parquet("b.parquet", k=["a", "b"], v=[Decimal("-0.001"), None])
        assert folder.sums(partitions=partitions) == {"a": Decimal("0.299"), "b": 0}
        folder.parquet("c.parquet", k=["b", "b"], v=[nines, nines])
        assert folder.sums(partitions=partitions)["b"] == Decimal("1" + "9" * 36 + ".98")


def test_a_sum_that_overflows_only_when_partitions_merge(folder):
    folder.parquet("a.parquet", 1, k=["a"] * 4, v=[2**62] * 4)
    assert folder.sums(partitions=4) == {"a": 2**64}


@pytest.mark.parametrize(
    "keys",
    [
        pa.array([False, True]),
        pa.array([date(2024, 1, 1), date(2024, 2, 1)]),
        pa.array([1, 2], pa.timestamp("ns", "Europe/Paris")),
        pa.array([Decimal("1.10"), Decimal("2.00")]),
        pa.array([b"\x00", b"\xff"]),
        pa.array([b"ab", b"cd"], pa.binary(2)),
        pa.array([-128, 127], pa.int8()),
        pa.array([2**64 - 2, 2**64 - 1], pa.uint64()),
        pa.array([0.1, 0.2], pa.float32()),
        pa.array(["007", "NA"]),
        pa.array([" 1", "1.0"]),
    ],
    ids=lambda keys: str(keys.type),
)
def test_keys_keep_their_type_and_spelling(folder, keys):
    folder.parquet("a.parquet", 2, k=keys.take([1, 0, 0, 1, None]), v=[1, 2, 4, 8, 16])
    table = folder.table(partitions=3)
    assert table["k"].combine_chunks() == keys.take([0, 1, None])
    assert table["sum"].to_pylist() == [6, 9, 16]


@pytest.mark.parametrize("where", ["v > 9", "v == 2"])
def test_a_filter_that_keeps_nothing_gives_the_columns_and_no_rows(folder, where):
    folder.parquet("a.parquet", k=["a", "b"], n=[1, 2], v=[1, 3])
    table = folder.table(by=["k", "n"], where=where)
    assert table.shape == (0, 7)
    assert table.schema.types[:2] == [pa.string(), pa.int64()]


WHERE = {
    "v > 2": 12,
    "v>=2 AND v<>4": 10,
    "v < 2.5": 3,
    "v >= 2.5": 12,
    "v = 2.5": 0,
    "v != 2.5": 15,
    "v < 1e30 and v > -1e30": 15,
    "f == 0.1": 1,
    "f != 0.1": 10,
    "f is null": 4,
    "price >= 0.105": 12,
    "day >= 2024-03-01": 12,
    "at < '2024-01-02'": 1,
    "at >= 2024-01-02T01:00+01:00": 14,
    "flag = true": 5,
    "my name == 'it''s'": 2,
    "`my name` > b and `my name` is not null": 10,
    "code == 007": 1,
    "code > 8": 12,
}


def test_conditions(folder):
    folder.parquet(
        "a.parquet",
        1,
        k=["a"] * 4,
        v=[1, 2, 4, 8],
        f=pa.array([0.1, 0.2, float("nan"), 0.4], pa.float32()),
        price=[Decimal("0.09"), Decimal("0.10"), Decimal("0.11"), Decimal("0.12")],
        day=[date(2024, month, 1) for month in (1, 2, 3, 4)],
        at=[datetime(2024, 1, day, tzinfo=UTC) for day in (1, 2, 3, 4)],
        flag=[True, False, True, None],
        code=["007", "7", "10", "9"],
        **{"my name": ["a", "it's", None, "x"]},
    )
    assert {where: folder.sums(where=where).get("a", 0) for where in WHERE} == WHERE


@pytest.mark.parametrize(
    "options", [{"write_statistics": False}, {"store_decimal_as_integer": True}]
)
def test_no_row_group_is_skipped_on_statistics_that_are_absent_or_unscaled(folder, options):
    table = pa.table({"k": ["a", "a"], "v": [Decimal("1.50"), Decimal("7.00")]})
    pq.write_table(table, folder.path("a.parquet"), row_group_size=1, **options)
    assert folder.sums(where="v != 0.001 and v < 2 and k == a") == {"a": Decimal("1.50")}


def test_row_groups_are_skipped_and_other_columns_are_not_read(folder):
    noise = np.random.default_rng(0).random(10_000)
    path = folder.parquet("a.parquet", 1000, k=["a"] * 10_000, v=range(10_000), noise=noise)
    assert folder.sums(where="v >= 8999") == {"a": sum(range(8999, 10_000))}
    facts = folder.result.facts
    assert (facts["rows"], facts["skipped_rows"]) == (2000, 8000)
    assert facts["flow"][2]["bytes_in"] < path.stat().st_size / 5 / 2


def test_one_row_group_still_gives_the_partitions_asked_for(folder):
    folder.parquet("a.parquet", k=[n % 5 for n in range(3199)], v=[1] * 3199)
    assert sum(folder.sums(partitions=8).values()) == 3199
    assert folder.result.facts["shuffled_records"] == 40


def test_numbers_stored_as_text_are_read_or_refused_by_row(folder):
    folder.parquet("a.parquet", 2, k=["a", "a", "b", "a", "a"], v=["1", "2", "3", "0.5", "x"])
    assert 'a.parquet, row 5, column "v": "x" is not a number' in folder.refusal(partitions=5)
    assert folder.sums(missing=("x",)) == {"a": 3.5, "b": 3}


def test_columns_that_cannot_serve_are_named(folder):
    folder.parquet("a.parquet", k=[date(2024, 1, 1)], v=[1], items=[[1]], n=[2**60 + 1])
    assert 'no column "m3". Its columns are "k", "v"' in folder.refusal(value="m3")
    assert "not numbers" in folder.refusal(by=["v"], value="k")
    assert "not single values" in folder.refusal(by=["items"])
    assert 'holds numbers, with "abc"' in folder.refusal(where="v > abc")
    assert "a date such as" in folder.refusal(where="k > 5")
    folder.parquet("b.parquet", k=[True], v=[1], n=[0.5])
    assert "Give it one type" in folder.refusal()
    assert "without loss" in folder.refusal(by=["n"])
    assert 'b.parquet has no column "items"' in folder.refusal(
        folder.path("b.parquet"), by=["items"]
    )


def test_a_damaged_file_is_named(folder):
    whole = folder.parquet("a.parquet", k=["a"], v=[1]).read_bytes()
    folder.text("b.parquet", whole[:-20])
    assert "Cannot read" in (message := folder.refusal()) and "b.parquet" in message
