"""The manual's examples run, its commands parse, and its links lead somewhere."""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import click
import pytest

from dasklimits.cli import main

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    words = [shlex.split(line, comments=True) for line in lines if "dasklimits " in line]
    return [line[line.index("dasklimits") + 1 :] for line in words if "dasklimits" in line]


def python(folder, *args):
    done = subprocess.run([sys.executable, *args], cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    """The folder in which a new user has followed "Getting started", and what they saw."""
    folder, page = tmp_path_factory.mktemp("started"), ROOT / "docs" / "getting-started.md"
    (folder / "job.py").write_text(blocks(page, "python")[0])
    return folder, [python(folder, "-m", "dasklimits", *args) for args in commands(page)]


def test_getting_started_shows_what_it_says(started):
    folder, (run, *others) = started
    assert run.startswith("496\n")
    assert '"read"' in run
    assert len(others) == 4
    assert all(others)
    assert (folder / "job.html").exists()


def test_the_examples_on_a_saved_trace_run(started):
    for args in commands(ROOT / "docs" / "reading-a-report.md"):
        assert python(started[0], "-m", "dasklimits", *args)


@pytest.mark.parametrize("name", ["reading-a-report", "commands", "recording"])
def test_the_python_examples_run(started, name, tmp_path):
    (tmp_path / "job.trace").write_bytes((started[0] / "job.trace").read_bytes())
    (example,) = blocks(ROOT / "docs" / f"{name}.md", "python")
    (tmp_path / "example.py").write_text(example)
    assert bool(python(tmp_path, "example.py")) == ("print(" in example)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_commands_parse_and_links_lead_somewhere(page, started, monkeypatch):
    monkeypatch.chdir(started[0])
    for name, *args in commands(page):
        command = main.get_command(click.Context(main), name)
        assert command or name == "--help", name
        if command:
            command.make_context(name, args)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w-]", "", t.lower().replace(" ", "-")) for t in titles]
