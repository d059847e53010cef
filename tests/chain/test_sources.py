"""Files, folders, globs, hive partitions and URLs."""

import os
import zipfile

import pytest

from dasklimits.chain import sources
from dasklimits.chain.query import Query, parse_where
from dasklimits.errors import LimitsError


@pytest.fixture
def files(folder):
    folder.parquet("a.parquet", k=["a"], v=[1])
    folder.parquet("deep [1]/000000_0", k=["a"], v=[2])
    folder.text("deep [1]/b.csv", "k,v\na,4\n")
    folder.parquet("_temporary/c.parquet", k=["a"], v=[8])
    folder.text("_SUCCESS", "")
    folder.text("README.md", "About the readings")
    return folder


def test_a_folder_is_read_whole_and_says_what_it_left_out(files):
    (files.data / "loop").symlink_to(files.data)
    assert files.sums() == {"a": 7}
    assert "README.md" in files.result.notes[0]


def test_files_and_globs_count_each_file_once(files, monkeypatch):
    monkeypatch.chdir(files.data)
    assert files.sums("a.parquet", "deep [1]/b.csv", "*.parquet") == {"a": 5}
    assert files.sums("**/*.parquet") == {"a": 1}
    assert files.sums("*") == {"a": 7}
    monkeypatch.chdir("deep [1]")
    assert files.sums("*.csv") == {"a": 4}


def test_urls(files):
    with zipfile.ZipFile(files.path("both.zip"), "w") as archive:
        archive.write(files.path("a.parquet"), "a.parquet")
        archive.write(files.path("deep [1]/b.csv"), "b.csv")
    assert files.sums(files.path("a.parquet").as_uri()) == {"a": 1}
    assert files.sums(f"zip://*::file://{files.path('both.zip')}") == {"a": 5}
    assert "secret" not in files.refusal("nowhere://user:secret@store/a.csv?token=secret")


def test_hive_folders_are_columns_as_written(folder):
    folder.parquet("month=01/city=San%20Jos%C3%A9/a.parquet", v=[1, 2])
    folder.text("month=10/city=__HIVE_DEFAULT_PARTITION__/a.csv", "v\n4\n")
    folder.parquet("month=1/city=NA/a.parquet", v=[8])
    assert [row[:4] for row in folder.rows(by=["month", "city"], partitions=1)] == [
        ("01", "San José", 2, 3),
        ("1", "NA", 1, 8),
        ("10", None, 1, 4),
    ]
    assert folder.sums(by=["month"], where="month == 01") == {"01": 3}
    assert folder.sums(by=["city"], where="month > 5") == {None: 4}
    assert folder.result.facts["skipped_rows"] == 3
    assert folder.sums(by=["city"], value="month") == {"NA": 1, "San José": 2, None: 10}


def test_a_source_that_is_not_there(folder):
    assert "Found no Parquet or CSV file at" in folder.refusal()
    assert "typo.csv. Check the path" in folder.refusal(folder.path("typo.csv"))


def test_a_path_that_only_the_client_can_see(folder):
    """/dev/fd is a different folder in each process."""
    with folder.text("a.csv", "k,v\na,1\n").open() as opened:
        number = os.dup2(opened.fileno(), 900)
        try:
            assert "The workers cannot see" in folder.refusal(f"/dev/fd/{number}")
        finally:
            os.close(number)


def test_the_table_never_replaces_an_input(folder):
    source = folder.parquet("a.parquet", k=["a"], v=[1])
    before = source.read_bytes()
    folder.out.symlink_to(source)
    with pytest.raises(LimitsError, match="would replace"):
        folder.table()
    assert source.read_bytes() == before


def test_limits(folder, monkeypatch):
    for name in "ab":
        folder.text(f"{name}.csv", "k,v\n")
    assert "1 to 10,000" in folder.refusal(partitions=10_001)
    assert "1 to 32 columns" in folder.refusal(by=map(str, range(33)))
    assert "longer than 2,000" in folder.refusal(where="v > 1 and " * 300)
    monkeypatch.setattr(sources, "MAX_FILES", 1)
    with pytest.raises(LimitsError, match="over 1 files"):
        sources.find_files([str(folder.data)])


@pytest.mark.parametrize(
    "where",
    ["", "v", "v >", "> 5", "v >> 5", "v > 5 and", "v > 5 or v < 1", "v > 5; drop", "v > f(1)"],
)
def test_a_bad_where_is_refused_with_an_example(where):
    with pytest.raises(LimitsError, match=r"Cannot read --where.*such as"):
        parse_where(where)


def test_a_bad_encoding_is_refused():
    with pytest.raises(LimitsError, match="not a text encoding"):
        Query(encoding="zip")
