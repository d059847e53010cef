import subprocess
import sys

import pytest

STEPS = """
rows = 1000
[[step]]
name = "load"
touches = 100
divisible = false
[[step]]
name = "work"
divisible = true
per_row = 0.9
"""


def column(rows, name, places):
    return [round(row[name], places) for row in rows]


def test_the_reference_chain(model):
    found = model.json()
    assert [tuple(step.values()) for step in found["steps"]] == [
        ("schema", 150, False),
        ("plan", 100, False),
        ("filter", 3199, True),
        ("local-reduce", 3199, True),
        ("shuffle", 40, True),
        ("final-reduce", 5, True),
        ("write", 60, False),
    ]
    assert found["serial_touches"] == 310
    assert found["serial_touches"] + found["divisible_touches"] == 6753
    assert round(found["serial_fraction"], 4) == 0.0459
    assert round(found["ceiling"], 2) == 21.78
    assert round(found["reduction"], 2) == 79.97
    assert found["units_for_90"] == 256


def test_the_reference_speedups(model):
    rows = model.json()["speedups"]
    assert column(rows, "units", 0) == [2, 4, 8, 16, 64, 256, 1024, 4096]
    assert column(rows, "speedup", 2) == [1.91, 3.52, 6.05, 9.48, 16.44, 20.15, 21.35, 21.67]
    assert column(rows, "rise", 3) == [0.912, 1.604, 2.539, 3.421, 6.968, 3.704, 1.202, 0.323]
    gains = [0.91222, 0.80180, 0.63466, 0.42762, 0.14517, 0.01929, 0.00157, 0.00011]
    assert column(rows, "per_added_unit", 5) == gains
    assert column(rows, "below_ceiling", 2) == [19.87, 18.27, 15.73, 12.31, 5.34, 1.64, 0.43, 0.11]


@pytest.mark.parametrize(
    ("fraction", "speedups", "ceiling", "enough"),
    [
        ("0.02", [1.96, 3.77, 7.02, 12.31, 28.32, 41.97, 47.72, 49.41], 50.00, 512),
        ("10%", [1.82, 3.08, 4.71, 6.40, 8.77, 9.66, 9.91, 9.98], 10.00, 128),
        ("0,30", [1.54, 2.11, 2.58, 2.91, 3.22, 3.30, 3.33, 3.33], 3.33, 32),
    ],
)
def test_a_serial_fraction_alone(model, fraction, speedups, ceiling, enough):
    found = model.json(None, "--serial-fraction", fraction)
    assert column(found["speedups"], "speedup", 2) == speedups
    assert (round(found["ceiling"], 2), found["units_for_90"]) == (ceiling, enough)
    assert found["growth"] == []


def test_the_reference_growth(model):
    rows = model.json()["growth"]
    assert column(rows, "rows", 0) == [3_199, 31_990, 319_900, 3_199_000, 31_990_000]
    assert column(rows, "fixed_ceiling", 1) == [21.8, 207.5, 2_065.0, 20_639.9, 206_388.2]
    assert column(rows, "growing_serial", 0) == [310, 1_660, 15_157, 150_115, 1_500_556]
    assert column(rows, "growing_ceiling", 2) == [21.78, 39.57, 43.21, 43.62, 43.64]
    assert column(rows, "growing_units_for_90", 0) == [256, 512, 512, 512, 512]


def test_the_reference_thresholds(model):
    found = model.json()["thresholds"]
    assert round(found["rows_per_item"], 1) == 61.5
    assert found["coordination_pays_at_rows"] == 520_000
    assert found["leaves_machine_at_rows"] == pytest.approx(22_525_682, rel=1e-4)
    assert found["verdict"] == "do not distribute"


@pytest.mark.parametrize(
    ("rows", "verdict"),
    [(519_999, "do not distribute"), (520_000, "use one machine's cores"), (3e7, "distribute")],
)
def test_each_threshold_changes_the_verdict(model, rows, verdict):
    steps = "coordination_items = 52\nrow_bytes = 286" + STEPS.replace("1000", str(rows))
    assert model.json(steps)["thresholds"]["verdict"] == verdict


def test_gustafsons_scaled_speedups(model):
    for fraction, scaled in (("0.4%", 1020), ("0.8%", 1016)):
        found = model.json(None, "--serial-fraction", fraction, "--units", 1024)
        assert column(found["speedups"], "scaled_speedup", 0) == [scaled]


def test_a_relay_is_wholly_serial_and_the_same_work_spread_takes_a_quarter(model):
    for divisible, seconds in (("false", 20), ("true", 5)):
        found = model.json(f"[[step]]\ntouches = 5\ndivisible = {divisible}\n" * 4, "--units", 4)
        assert 20 / found["speedups"][0]["speedup"] == seconds


def test_the_terminal_shows_every_table(model):
    text = model.text()
    for row in (
        "Total 6,753",
        "79.97 times fewer",
        "64 16.44 6.968 0.14517 5.34",
        "64 28.32 16.44 8.77 3.22",
        "Units for 90% 512 256 128 32",
        "31,990,000 206,388.2 1,500,556 43.64 512",
        "At 3,199 rows: do not distribute",
    ):
        assert row in text


def test_the_example_is_the_reference_chain(model):
    assert model.json(model.run(None, "--example").stdout) == model.json()


def test_own_steps_at_chosen_sizes(model):
    found = model.json(STEPS, "--rows", "10000")
    assert found["serial_fraction"] == pytest.approx(0.1)
    assert found["growth"][0]["fixed_ceiling"] == pytest.approx(91)


def test_keys_in_another_case_and_a_byte_order_mark(model):
    typed = "\ufeff" + STEPS.replace("step", "Steps").replace("per_row", "Per-Row")
    assert model.json(typed.replace("\n", "\r\n")) == model.json(STEPS)


def test_a_name_stays_text_on_the_page(model, tmp_path):
    model.text(STEPS.replace("load", "<img src=x>"), "--html", tmp_path / "model.html")
    page = (tmp_path / "model.html").read_text(encoding="utf-8")
    assert "&lt;img src=x&gt;" in page
    assert "<img src=x>" not in page


def test_nothing_serial_is_unbounded(model):
    steps = STEPS.replace("false", "true")
    assert model.json(steps)["ceiling"] is None
    assert "no ceiling" in model.text(steps)


@pytest.mark.parametrize(
    ("steps", "cause"),
    [
        ("", "no [[step]]"),
        ("rows = ", "not valid TOML"),
        (STEPS.replace("touches", "tuoches"), "Did you mean touches?"),
        (STEPS.replace("100\n", "-1\n"), "touches must be a number"),
        (STEPS.replace("100\n", "nan\n"), "touches must be a number"),
        (STEPS.replace("0.9", '"__import__(1)"'), "per_row must be a number"),
        (STEPS.replace("false", '"no"'), "true or false"),
        (STEPS.replace("divisible = false", ""), "step 1 does not say if it divides"),
        (STEPS.replace("rows = 1000", ""), "Put today's rows"),
        (STEPS + "touches = 5", "already come to 900"),
        (STEPS + "partitions = 5", "Move it above the first step"),
        (STEPS + "per_row_group = 1", "rows_per_group"),
        ("[[step]]\ntouches = 0\ndivisible = true", "0 touches"),
        ("step = [1]", "not a table"),
        ("a = " + "[" * 100_000, "nests too deeply"),
        ("a." * 100_000 + "a = 1", "limit of 64 dots"),
        ("rows = " + "9" * 10_000, "not valid TOML"),
        ("[[step]]\n" * 1001, "limit of 1,000 steps"),
        ("#" * 300_000, "limit of 256.0 KiB"),
        (STEPS.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_a_bad_step_list_is_refused_with_its_cause(model, steps, cause):
    assert cause in model.refusal(steps)


def test_options_that_cannot_be_met_are_refused(model):
    for fraction in ("1.5", "-0.1", "nan", "much"):
        assert "not a fraction" in model.refusal(None, "--serial-fraction", fraction)
    assert "its own serial fraction" in model.refusal(STEPS, "--serial-fraction", "0.1")
    assert "--rows needs" in model.refusal(None, "--serial-fraction", "0.1", "--rows", 5)
    assert "Cannot read" in model.refusal(None, model.path.with_name("absent.toml"))
    assert "would replace" in model.refusal(STEPS, "--html", model.path)


def test_model_imports_nothing_heavy():
    script = (
        "import sys; from dasklimits.cli import main; main(['model'], standalone_mode=False); "
        "sys.exit(' '.join({'numpy', 'dask', 'scipy', 'bokeh'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
