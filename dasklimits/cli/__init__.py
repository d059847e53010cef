"""The ``dasklimits`` command, which is also ``dask limits``.

Every ``dask`` command imports this module, so it imports click alone. Each command lives in the
module of its own name, and imports what it needs when it runs.
"""

from importlib import import_module
from typing import Any

import click

from dasklimits.errors import LimitsError

COMMANDS = ("chain", "run", "report", "predict", "sweep", "fit", "model")


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in COMMANDS:
            return None
        return getattr(import_module(f"{__name__}.{name}"), name)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except LimitsError as error:
            from dasklimits.views.terminal import printable

            raise click.ClickException(printable(str(error))) from None


@click.group("limits", cls=_Commands)
@click.version_option(package_name="dasklimits")
def main() -> None:
    """Learn how fast a Dask job can get, on how many workers, and what is in the way."""
