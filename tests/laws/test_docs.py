import re
from pathlib import Path

import pytest

MANUAL = (Path(__file__).parents[2] / "docs" / "laws.md").read_text(encoding="utf-8")


def examples(language):
    return re.findall(rf"```{language}\n(.*?)```", MANUAL, re.DOTALL)


def test_the_manuals_tables_give_what_it_says(fit):
    workers, users = examples("csv")
    assert fit.json(workers)["amdahl"]["ceiling"] == pytest.approx(10)
    assert round(fit.json(users, "--nodes", 4)["multi_user"]["parallel_s"], 3) == 1.067


def test_the_manuals_step_list_gives_what_it_says(model):
    (steps,) = examples("toml")
    assert model.json(steps)["ceiling"] == pytest.approx(20)
