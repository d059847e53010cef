import json
import shlex
import subprocess
import sys
from dataclasses import replace

import pytest
from click.testing import CliRunner
from pytest import approx

from benchmarks.synthetic import made_trace
from dasklimits.cli import main
from dasklimits.trace import save
from dasklimits.trace.model import Settings
from dasklimits.views.result import Result
from tests.analysis.made import layers, on, one_read


@pytest.fixture
def cli(tmp_path, monkeypatch):
    """Run a command line in a folder that holds job.trace."""
    monkeypatch.chdir(tmp_path)
    save(one_read(), "job.trace")

    def run(line, trace=None, ok=True):
        if trace:
            save(trace, "job.trace")
        done = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert (done.exit_code == 0) == ok, done.output
        if not ok:
            assert not done.stdout
            return done.stderr
        if "--json" in line:
            return json.loads(done.stdout, parse_constant=pytest.fail)
        return done.stdout

    return run


def walls(found):
    return [row["wall_s"] for row in found["predictions"]]


def test_report_gives_the_fields_that_programs_read(cli):
    found = cli("report job.trace --json")
    assert (found["complete"], found["tasks"]) == (True, 66)
    assert [found[name] for name in ("work_s", "serial_s", "parallel_s")] == approx(
        [4.21, 1.01, 3.2]
    )
    assert found["ceiling"] == approx(1 / found["serial_fraction"])
    assert [step["kind"] for step in found["steps"]] == ["streaming", "streaming", "blocking"]
    assert (found["limits"][0]["cause"], found["limits"][0]["step"]) == ("serial-step", "read")
    assert found == Result(one_read()).to_dict()


def test_the_answer_comes_first_on_one_screen_and_the_next_commands_run(cli):
    lines = cli("report job.trace", on(one_read(), 1)).splitlines()
    assert lines[0].startswith("This job took")
    assert len(lines) <= 35
    commands = [line.removeprefix("Next: dasklimits ") for line in lines if "Next: " in line]
    assert "with the changes" in cli(commands[0])
    assert "Per added thread" in cli(commands[1])


def test_many_steps_still_fit_the_screen(cli):
    text = cli("report job.trace", layers(*((f"step{i}", [0.1] * 8) for i in range(30))))
    assert "24 other steps" in text


def test_the_own_error_is_shown_and_never_scaled_away(cli):
    trace = on(layers(("work", [0.1] * 32)), 2)  # made as one thread would have run it
    found = cli("report job.trace --json", trace)
    assert found["replay"]["error"] == approx(-0.5, abs=0.02)
    assert cli("report job.trace").startswith("The replay of the recorded pool is off by")


@pytest.mark.parametrize("command", ["report job.trace", "predict job.trace --workers 4"])
def test_an_incomplete_trace_never_passes_for_a_sound_one(cli, command, tmp_path):
    trace = replace(layers(("work", [0.1] * 32)), problems=("The job raised KeyError.",))
    text = cli(f"{command} --html page.html", trace)
    assert text.startswith("Incomplete recording")
    assert "scales well" not in text
    assert "The job raised KeyError." in (tmp_path / "page.html").read_text()
    assert cli(f"{command} --json")["complete"] is False


def test_what_the_model_does_not_cover_is_named(cli):
    trace = replace(one_read(), notes=("Actor calls are not recorded.",))
    assert "Not covered: Actor calls" in cli("report job.trace", trace)


def test_a_trace_without_tasks_says_so(cli):
    assert "ran no task" in cli("report job.trace --html page.html", made_trace([]))
    assert "no task" in cli("predict job.trace", ok=False)


def test_a_step_name_stays_text(cli):
    name = "a=b [red] $(x) \x1b[2J"
    text = cli("report job.trace", layers((name, [1.0])))
    assert "\x1b" not in text
    assert "[red]" in text
    found = cli(f"predict job.trace --workers 1 --json --faster {shlex.quote(name + '=2')}")
    assert walls(found) == approx([0.5], abs=0.02)


def test_predictions_come_in_the_order_asked_and_account_for_their_time(cli):
    found = cli("predict job.trace --workers 8,1,2 --json")
    assert [row["workers"] for row in found["predictions"]] == [8, 1, 2]
    assert walls(found) == approx([1.41, 4.21, 2.61], rel=0.03)
    for row in found["predictions"]:
        assert row["bound_s"] <= row["wall_s"]
        assert row["low_s"] <= row["wall_s"] <= row["high_s"]
        assert row["useful_s"] + sum(x["lost_s"] for x in row["losses"]) == approx(row["wall_s"])


@pytest.mark.parametrize(
    ("options", "wall_s"),
    [
        ("--faster Read=4x", 1.06),
        ("--split read=4", 1.06),
        ("--users 2", 2.65),
        ("--threads 2", 1.41),
    ],
)
def test_what_if(cli, options, wall_s):
    assert walls(cli(f"predict job.trace --workers 4 --json {options}")) == approx(
        [wall_s], rel=0.05
    )


def test_settings_take_dask_s_names(cli):
    trace = on(layers(("seed", [0.01]), ("fit", [0.5] * 8)), 4)
    line = "predict job.trace --workers 4 --json"
    [stuck] = walls(cli(line, replace(trace, settings=Settings(stealing=False))))
    stealing = "--set distributed.scheduler.work-stealing=True --set work_stealing_interval=50ms"
    [spread] = walls(cli(f"{line} {stealing} --set worker-saturation=inf"))
    assert stuck == approx(4, rel=0.05)
    assert spread < 1.7


@pytest.mark.parametrize("command", ["report", "predict"])
def test_a_deadline_and_a_price(cli, command):
    met_by = cli(f"{command} job.trace --deadline 2s --price 36 --json")["sizing"]["deadline"][
        "met_by"
    ]
    assert (met_by["workers"], met_by["threads"]) == (4, 1)
    assert met_by["cost"] == approx(4 * met_by["wall_s"] / 100)
    assert "No pool meets 500 ms" in cli(f"{command} job.trace --deadline 0.5")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("report missing.trace", "missing.trace"),
        ("report job.trace --html job.trace", "would replace"),
        ("report job.trace --html nowhere/page.html", "Cannot write"),
        ("report job.trace --deadline soon", "not a duration"),
        ("report job.trace --price nan", "above 0"),
        ("predict job.trace --faster reed=2", '"read", "parse", "total"'),
        ("predict job.trace --faster read", "STEP=X"),
        ("predict job.trace --faster read=0", "above 0"),
        ("predict job.trace --split read=1.5", "integer"),
        ("predict job.trace --set colour=red", "work-stealing-interval"),
        ("predict job.trace --set work-stealing=perhaps", "boolean"),
        ("predict job.trace --workers 2,1000000", "smaller pool"),
        ("predict job.trace --users 100000000", "fewer users"),
    ],
)
def test_bad_input_names_its_cause(cli, line, message):
    assert message in cli(line, ok=False)


def test_a_small_report_imports_no_heavy_library(cli):
    code = (
        "import sys; from dasklimits.cli import main;"
        "main(['report', 'job.trace'], standalone_mode=False);"
        "print({'pandas', 'dask', 'distributed', 'scipy', 'bokeh', 'numba'} & set(sys.modules))"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_the_result_prints_and_gives_tables():
    result = Result(one_read())
    assert result.verdict[1] in " ".join(str(result).split())
    assert (result.complete, result.serial_s) == (True, approx(1.01))
    assert result.steps.set_index("name").tasks.to_dict() == {"read": 1, "parse": 64, "total": 1}
    assert result.limits.cause[0] == "serial-step"
    assert set(result.losses.workers) == {2, 4}
    assert Result(layers(("work", [0.1] * 32))).limits.lost_s.empty
    assert "read" in result._repr_html_()
    with pytest.raises(AttributeError, match="to_dict"):
        _ = result.celing
