import pytest

from dasklimits import tables
from dasklimits.errors import LimitsError

CLEAN = "workers,seconds\n1,1200\n2,660\n4,390.5\n"


def measured(found):
    return [(point["units"], round(point["value"], 6)) for point in found["points"]]


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeffWorkers;SECONDS\r\n1;1200\r\n\r\n2;660\r\n;\r\n4;390,5\r\n",
        "workers\tseconds\r1\t1.200,0\r2\t660\r4\t390,5",
        'workers,seconds\n1,"1,200"\n2,660\n4,390.5',
        'workers,seconds\n1,"1 200"\n2,660\n4,"390,5"',
        'Timings of "the job;;\nMarch;;\n;;\nNodes;Time (s);Note\n1;1200;cold\n2;660;\n4;390,5;',
        "Run time, by workers\n\nworkers,seconds\n1,1200\n2,660\n4,390.5",
        "sep=;\nworkers;seconds\n1;1200\n2;660\n4;390.5",
        ",n_workers,threads,wall_s\n0,1,2,1200\n1,2,2,660\n2,4,2,390.5",
        "Elapsed (ms) , Number of cores\n 390500 , 4\n 660000 , 2\n 1.2e6 , 1",
        'workers,"time\n(s)"\n1,1200\n2,660\n4,390.5',
        "numWorkers,time\n1,20 min\n2,0:11:00\n4,390.5s",
        "workers,cpu %,time\n1,99,20m0.000s\n2,180,11m 0s\n4,300,6:30.5",
        "| workers | seconds |\n|---|--:|\n| 1 | 1200 |\n| 2 | 660 |\n| 4 | 390.5 |",
        "Speedup by workers\nworkers  wall time\n      1  1200\n      2  660\n      4  390.5",
        "workers,time 1,time 2\n1,1190,1210\n2,660,\n4,390,391",
        "workers,seconds,speedup,time std\n1,1200,1,3\n2,660,1.8,3\n4,390.5,3.1,3",
        "Größe\nworkers,seconds\n1,1200\n2,660\n4,390.5".encode("latin-1"),
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(fit, saved):
    found = fit.json(saved)
    assert measured(found) == [(1, 1200), (2, 660), (4, 390.5)]
    assert found["warnings"] == []


def test_rows_that_are_left_out_are_named(fit):
    found = fit.json(CLEAN + "8,n/a\nTotal,2250.5\nworkers,seconds\nSource: our logs\n")
    assert measured(found) == measured(fit.json(CLEAN))
    assert "line 5, 6, 7, 8" in found["warnings"][0]


def test_columns_of_any_name(fit):
    timings = CLEAN.replace("workers,seconds", "Knoten,Dauer")
    assert "name it with --y" in fit.refusal(timings)
    assert "--measure" in fit.refusal(timings, "--x", "knoten", "--y", "dauer")
    found = fit.json(timings, "--x", "knoten", "--y", "dauer", "--measure", "seconds")
    assert measured(found) == measured(fit.json(CLEAN))


def test_an_ambiguous_number_is_refused_until_the_mark_is_named(fit):
    timings = "workers;seconds\n1;1.200\n2;660"
    assert 'line 2: "1.200" could be 1.2 or 1200' in fit.refusal(timings)
    assert measured(fit.json(timings, "--decimal", "comma")) == [(1, 1200), (2, 660)]


def test_three_decimals_throughout(fit):
    assert measured(fit.json("workers;seconds\n1;9,500\n2;5,250")) == [(1, 9.5), (2, 5.25)]
    found = fit.json("workers;seconds\n1;9.500\n1.024;5.250")
    assert measured(found) == [(1, 9.5), (1024, 5.25)]
    assert "--decimal comma" in found["warnings"][0]


@pytest.mark.parametrize(
    ("timings", "cause"),
    [
        ("", "no header"),
        ("1,100\n2,55", "no header"),
        ("workers,seconds\n", "no timings"),
        ("size,seconds\n1,2", "name it with --x"),
        (CLEAN + "8,fast", 'line 5: "fast" is not a number'),
        (CLEAN + "eight,200", 'line 5: "eight" is not a number'),
        (CLEAN + "8,-3", "must be above 0"),
        (CLEAN + "8,inf", "not a number"),
        (CLEAN + "8,1e999", "must be from"),
        (CLEAN + "0,3", "not from 1 to"),
        (CLEAN + "8,250,5", "more numbers than the header"),
        (CLEAN + '8,"250\n16,200\n', "leaves a quote open"),
        (CLEAN + "\nworkers,speedup\n1,1", "second table"),
        ("workers,threads,seconds\n1,1,9\n2,2,5", "Several sizes vary"),
        ("workers,cpu time,wall time\n1,9,9\n2,9,5", "Pick one with --y"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN + "9" * 5000, "limit of 4,000 characters"),
        (CLEAN + "1,1\n" * 100_000, "limit of 100,000 timings"),
        (CLEAN + " " * 2**23, "limit of 8.0 MiB"),
    ],
    ids=lambda value: repr(value[-20:]),
)
def test_a_bad_table_is_refused_with_its_cause(fit, timings, cause):
    assert cause in fit.refusal(timings)


def test_layout_counts_the_lines_above_the_header():
    layout = tables.find_layout("Sales, m3\n\n Region ;M3\nnorth;1,5\n", ["region", "m3"])
    assert layout == tables.Layout(";", ("Region ", "M3"), title_lines=2, header_lines=1)


def test_an_exact_name_wins_and_a_doubtful_one_is_refused():
    assert tables.find_column("m3", ["M3", "m3"], "a.csv") == 1
    with pytest.raises(LimitsError, match="2 columns"):
        tables.find_column("m3", ["M3", " m3"], "a.csv")
    with pytest.raises(LimitsError, match='Its columns are "a", "b"'):
        tables.find_column("m3", ["a", "b"], "a.csv")
