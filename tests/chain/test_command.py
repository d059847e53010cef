"""``dasklimits chain`` and the workflow, as users run them."""

import json
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest
from click.testing import CliRunner

from dasklimits.chain.growth import Growth, Size
from dasklimits.cli import main
from dasklimits.views.chain import growth_document


@pytest.fixture
def chain(pool, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args):
        words = ["chain", "--scheduler", pool.scheduler_address, *args]
        return CliRunner().invoke(main, words, catch_exceptions=False)

    return run


def test_sample_data_gives_the_fields_and_replaces_nothing(chain, tmp_path):
    Path("report.parquet").write_text("mine")
    fields = json.loads(chain("--rows", "3199", "--partitions", "8", "--json").stdout)
    assert fields["complete"] and fields["shuffled_records"] == 40
    assert [step["name"] for step in fields["steps"]] == [step["step"] for step in fields["flow"]]
    assert Path("report.parquet").read_text() == "mine"
    assert pd.read_parquet(fields["table"])["count"].sum() == 3199
    assert {p.name for p in tmp_path.iterdir()} == {
        "report.parquet",
        fields["table"],
        "chain.trace",
    }


def test_a_users_file_by_a_relative_path(chain):
    Path("bills.csv").write_text("Town;Year;Cost\nUlm;2024;1,5\nUlm;2024;NA\nUlm;2023;9\n")
    options = ["--by", "town", "--by", "year", "--value", "cost", "--missing", "NA"]
    done = chain("bills.csv", *options, "--where", "year > 2023", "--out", "out.csv")
    assert "3 read" in done.stdout and "Table: out.csv" in done.stdout
    assert pd.read_csv("out.csv").to_numpy().tolist() == [["Ulm", 2024, 1, 1.5, 1.5, 1.5, 1.5]]


@pytest.mark.parametrize(
    ("args", "message"),
    [
        ("absent.parquet", "Found no Parquet or CSV file"),
        ("in.csv --by town", 'no column "town"'),
        ("in.csv --where m3>>1", "Cannot read --where"),
        ("in.csv --where m3>x", "holds numbers"),
        ("in.csv --out in.csv", "would replace"),
        (". --trace in.csv", "would replace"),
        ("in.csv --out out.xlsx", ".parquet or .csv"),
        ("in.csv --out absent/out.csv", "Cannot write"),
        ("in.csv --rows 5", "sizes the sample data"),
        ("--rows 99999999999", "Ask for fewer"),
    ],
)
def test_bad_input_gets_a_message_and_leaves_nothing(chain, tmp_path, args, message):
    Path("in.csv").write_text("region,m3\nnorth,1\n")
    done = chain(*args.split())
    assert done.exit_code == 1 and message in done.stderr and not done.stdout
    assert [path.read_text() for path in tmp_path.iterdir()] == ["region,m3\nnorth,1\n"]


def test_several_row_counts_are_each_measured(chain):
    fields = json.loads(chain("--rows", "30000,3000", "--json").stdout)
    assert [size["rows"] for size in fields["sizes"]] == [3000, 30000]
    assert all(size["serial_s"] > 0 and size["parts"]["write"] > 0 for size in fields["sizes"])
    assert pd.read_parquet("report.parquet")["count"].sum() == 30000


@pytest.mark.parametrize(
    ("rows", "write_s", "verdict"),
    [
        (100_000, 1.2, "Serial time stays fixed"),
        (100_000, 9, "more slowly than the rows"),
        (100_000, 190, "in step with the rows: 100 times the rows took 95.50 times"),
        (1_500, 9, "too close"),
    ],
)
def test_the_verdict_on_growth(rows, write_s, verdict):
    small = Size(1000, 3, 2, 1, {"client": 1, "write": 1})
    large = Size(rows, 300, 1 + write_s, 100, {"client": 1, "write": write_s})
    growth = Growth((small, large))
    assert verdict in growth_document(growth, Path("a.trace")).blocks[0].text
    assert growth.grows_most == "write"


def test_the_workflow_checks_its_table(pool, tmp_path):
    script = Path(__file__).parents[2] / "workflows" / "report_chain.py"
    words = [sys.executable, script, pool.scheduler_address, "--rows", "5000"]
    printed = subprocess.check_output(words, cwd=tmp_path, text=True)
    assert "Checked: report.parquet equals" in printed and "local-reduce" in printed
