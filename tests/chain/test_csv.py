"""CSV files as people save them: the same table as a clean file, or a message."""

import csv
import gzip
import io
import re
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dasklimits.chain import records
from dasklimits.chain.records import Dialect

CLEAN = "k,note,v\nnorth,x,1234.5\nsüd,y,-2\nnorth,z,0.25\n"
SAVED = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": 'k,v\nnorth,"1234,5"\nsüd,-2\nnorth,"0,25"\n',
    "thousands": 'k,v\nnorth,"1,234.5"\nsüd,\u22122\nnorth,2.5e-1\n',
    "thousands points": "k;v\nnorth;1.234,5\nsüd;-2\nnorth;0,25\n",
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "title": 'sep=,\n"Readings, by k",,\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n"),
    "rows of separators": CLEAN.replace("\n", "\n,,\n"),
    "header case and spaces": CLEAN.replace("k,note,v", " K ,Note, V "),
    "spaces": 'k, note, v\n north , "x, y", 1234.5\nsu\u0308d, y, -2\nnorth, z, 0.25\n',
    "trailing separators": CLEAN.replace("\n", ",\n").replace("v,", "v"),
    "all quoted": '"' + CLEAN.replace(",", '","').replace("\n", '"\n"')[:-1],
    "stray quote": CLEAN.replace("x", '5" pipe'),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_file_as_people_save_it(folder, form):
    folder.text("a.csv", SAVED[form])
    assert folder.rows(partitions=3) == [
        ("north", 2, 1234.75, 617.375, 0.25, 1234.5),
        ("süd", 1, -2, -2, -2, -2),
    ]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_asked_for_by_name(folder, encoding):
    folder.text("a.csv", CLEAN.encode(encoding))
    assert "--encoding" in folder.refusal()
    assert folder.sums(encoding=encoding) == {"north": 1234.75, "süd": -2}


def test_gzip_is_one_task_and_says_so(folder):
    packed = gzip.compress(CLEAN.encode())
    folder.text("a.CSV.GZ", packed)
    assert folder.sums(partitions=4) == {"north": 1234.75, "süd": -2}
    assert folder.result.facts["partitions"] == 1
    assert "cannot be split" in folder.result.notes[0]
    folder.text("a.CSV.GZ", packed[:-12])
    assert "Cannot read" in folder.refusal()


def test_keys_stay_as_written(folder):
    folder.text("a.csv", "k,v\n007,1\n7,2\nNA,4\n,8\n1.0,16\n1,32\nnull,64\n")
    assert folder.sums() == {"007": 1, "7": 2, "NA": 4, None: 8, "1.0": 16, "1": 32, "null": 64}


def test_keys_that_are_all_numbers_sort_as_numbers_and_1_is_1_point_0(folder):
    folder.text("a.csv", "k,v\n10,1\n1,2\n9,4\n")
    folder.text("b.csv", "v,k\n8,1.0\n")
    assert list(folder.sums().items()) == [(1, 10), (9, 4), (10, 1)]
    folder.text("c.csv", "k,v\n1.10,16\n1.1,32\n")
    assert list(folder.sums()) == ["1", "1.1", "1.10", "9", "10"]


def test_a_row_with_neither_key_nor_value_is_not_an_empty_row(folder):
    folder.text("a.csv", "k,note,v\n,seen,\n,,\na,,1\n")
    assert folder.rows() == [("a", 1, 1, 1, 1, 1), (None, 0, 0, None, None, None)]


def test_empty_files(folder):
    folder.text("a.csv", "")
    assert "is empty" in folder.refusal()
    folder.text("b.csv", "k,v")
    assert folder.rows() == []
    folder.text("c.csv", "k,v\na,1\n")
    folder.text("d.csv", "\r\n")
    assert folder.sums() == {"a": 1}


@pytest.mark.parametrize(
    ("cells", "total"),
    [
        (["0.1"] * 3, 0.3),
        ([str(2**63 - 1)] * 2 + ["3"], 2**64 + 1),
        (["9007199254740993", "0"], 9007199254740993),
        (["12345678901234567.01", "+0.02"], Decimal("12345678901234567.03")),
        (["999999999999999", "0.01"], Decimal("999999999999999.01")),
        (["0.30000000000000004", "1e30"], 1e30),
    ],
)
def test_sums_are_exact(folder, cells, total):
    folder.text("a.csv", "k,v\n" + "".join(f"a,{cell}\n" for cell in cells))
    assert folder.sums(partitions=1) == folder.sums(partitions=3) == {"a": total}


def test_a_float_or_a_bad_cell_after_a_million_integers(folder):
    million = "k;v\n" + "abcd;1\n" * 1_000_000
    folder.text("a.csv", million + "abcd;0,5\n")
    assert folder.sums() == {"abcd": 1_000_000.5}
    assert folder.result.facts["partitions"] >= 4
    folder.text("a.csv", million + "\nabcd;oops\n")
    assert 'a.csv, row 1000003, column "v": "oops" is not a number' in folder.refusal()


@pytest.mark.parametrize(
    ("name", "ending", "partitions"),
    [("a.csv", "end", 7), ("a.csv", "", 1), ("a.csv.gz", "end", 1)],
)
def test_quoted_line_breaks_at_every_edge(folder, name, ending, partitions):
    """Nearly every line break is inside a cell, and what follows it looks like a row.

    With no ending, the file also reads well with its quotes inside out, so no cut is safe.
    """
    text = "k,v,note\n" + ('a,1,"' + "b,100,x\n" * 99 + ending + '"\n') * 12_000
    folder.text(name, gzip.compress(text.encode(), 1) if name.endswith("gz") else text)
    assert folder.sums(partitions=7) == {"a": 12_000}
    assert folder.result.facts["partitions"] == partitions


@settings(max_examples=200)
@given(
    rows=st.lists(st.lists(st.text('a,"\n\r', max_size=4), min_size=1, max_size=3), max_size=8),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_a_cut_from_any_byte_is_the_start_of_a_record(rows, quoting):
    out, starts = io.StringIO(newline=""), {None}
    for row in rows:
        csv.writer(out, quoting=quoting).writerow(row)
        starts.add(out.tell())
    data = out.getvalue().encode()
    for position in range(len(data)):
        cut = Dialect(",").safe_cut(data, position, len(data))
        assert cut in starts


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\nk,v\n\na,1\na,n/a\n", 'row 5, column "v": "n/a" is not a number'),
        ('k,v\n"a\nb",1\na,0x10\n', 'row 3, column "v": "0x10" is not a number'),
        ("k,v\na,1\na,inf\n", 'row 3, column "v": "inf" is not a number'),
        ("k,v\na,NaN\n", 'row 2, column "v": "NaN" is not a number'),
        ('k,v\na,5\na,"1,234"\n', 'row 3, column "v": "1,234" could be 1.234 or 1234'),
        ("k;v\na;5\na;1.234\n", 'row 3, column "v": "1.234" could be 1.234 or 1234'),
        ("k;v\na;1.5\na;2,5\na;1,000\n", 'row 4, column "v": "1,000" could be 1 or 1000'),
        ("k;v\n" + "a;1,5\n" * 300 + "a;2.5\n", 'row 302, column "v": "2.5" does not fit'),
        ("k,v\na,1\na,1,5\n", "row 3, has 3 cells where the header has 2"),
        ("k,v,note\na,1,x\na,1\n", "row 3, has 2 cells where the header has 3"),
        ('k,v,note\na,1,x\na,2,"open\na,3,x\n', "row 3, opens a quote that is not closed"),
        ("k,v,V ,v\na,1,2,3\n", '2 columns named "v"'),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_named(folder, text, message):
    folder.text("a.csv", text)
    refusal = folder.refusal(partitions=2)
    assert "a.csv" in refusal and message in refusal


def test_a_cell_past_the_row_limit_is_never_misread(folder):
    folder.text("a.csv", 'k,v,note\na,1,"' + "b,100,x\n" * (records.MAX_ROW * 6 // 8) + '"\n')
    assert re.search("quote that is (not|never) closed", folder.refusal(partitions=2))


def test_the_user_settles_what_the_cells_leave_open(folder):
    folder.text("a.csv", "k;v\na;1.234\na;NA\n")
    assert folder.sums(decimal=",", missing=("NA",)) == {"a": 1234}
    assert folder.sums(decimal=".", missing=("NA",)) == {"a": 1.234}


def test_keys_that_look_alike_are_pointed_out(folder):
    folder.text("a.csv", "k,v\nNorth,1\nsouth,2\nNORTH.,4\n")
    assert folder.sums() == {"NORTH.": 4, "North": 1, "south": 2}
    assert 'both "NORTH." and "North"' in folder.result.notes[0]


def test_a_total_row_is_pointed_out(folder):
    folder.text("a.csv", "k,v\na,1\nb,2\nTotal,3\n")
    assert folder.sums() == {"Total": 3, "a": 1, "b": 2}
    assert 'labelled "Total"' in folder.result.notes[0]


def test_conditions_on_text_columns(folder):
    folder.text("a.csv", "k;n;day;v\na;9;2024-01-31;1\na;10,5;2024-02-01T00:00:00;2,5\nb;;;4\n")
    assert folder.sums(where="n > 9.5") == {"a": 2.5}
    assert folder.sums(where="v >= 2.5 and k != b") == {"a": 2.5}
    assert folder.sums(where="day <= 2024-02-01") == {"a": 3.5}
    assert "a number such as 2.5" in folder.refusal(where="n > 9,5")
    folder.text("b.csv", "k;day;v\na;01/02/2024;1\n")
    assert 'row 2, column "day": "01/02/2024" is not a date' in folder.refusal(
        where="day < 2024-02-01"
    )


def test_csv_output_keeps_formulas_as_text_and_parquet_keeps_them_exact(folder):
    keys = ["\t=1", "+A1", "-2+3", "-5", "=cmd()", "@x", "plain"]
    name = '="; drop table t; --'
    folder.parquet("a.parquet", **{name: keys, "v": [-1] * 7})
    assert list(folder.sums(by=[name])) == keys
    folder.out = folder.out.with_suffix(".csv")
    header, *rows = csv.reader(io.StringIO(folder.table(by=[name])))
    assert header == ["'" + name, "count", "sum", "mean", "min", "max"]
    assert [row[0] for row in rows] == ["'\t=1", "'+A1", "'-2+3", "-5", "'=cmd()", "'@x", "plain"]
    assert rows[0][2] == "-1"
