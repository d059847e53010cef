import json

import pytest
from click.testing import CliRunner

from dasklimits.cli import main


class Command:
    """One command, run in this process on a file with the given content."""

    def __init__(self, name, path):
        self.name, self.path = name, path

    def run(self, content=None, *args):
        if content is not None:
            self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
            args = (self.path, *args)
        return CliRunner().invoke(main, [self.name, *map(str, args)], catch_exceptions=False)

    def json(self, content=None, *args):
        done = self.run(content, *args, "--json")
        assert done.exit_code == 0, done.stderr
        return json.loads(done.stdout, parse_constant=pytest.fail)

    def text(self, content=None, *args):
        """The output with every run of spaces and line breaks as one space."""
        done = self.run(content, *args)
        assert done.exit_code == 0, done.stderr
        return " ".join(done.stdout.split())

    def refusal(self, content=None, *args):
        done = self.run(content, *args)
        assert done.exit_code != 0
        assert done.stdout == ""
        return done.stderr

    def answers_or_refuses(self, content, *args):
        done = self.run(content, *args, "--json")
        if done.exit_code == 0:
            return json.loads(done.stdout, parse_constant=pytest.fail)
        assert done.stdout == ""
        assert done.stderr.startswith("Error: ")
        assert done.stderr.count("\n") == 1
        return None


@pytest.fixture(scope="session")
def fit(tmp_path_factory):
    return Command("fit", tmp_path_factory.mktemp("fit") / "timings.csv")


@pytest.fixture(scope="session")
def model(tmp_path_factory):
    return Command("model", tmp_path_factory.mktemp("model") / "steps.toml")
