"""How a command's result leaves the process: terminal or JSON, and an HTML page."""

import json
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import click

from dasklimits.files import atomic_write
from dasklimits.views import terminal
from dasklimits.views.document import Document


def emit(document: Document, fields: Mapping[str, Any], as_json: bool, html: Path | None) -> None:
    if html:
        from dasklimits.views.page import document_page

        write_page(html, document_page(document))
    if as_json:
        click.echo(json.dumps(_strict(fields), indent=2, allow_nan=False))
    else:
        terminal.show(document)


def write_page(path: Path, page: str) -> None:
    with atomic_write(path) as scratch:
        scratch.write_text(page, encoding="utf-8")
    terminal.say(f"Report: {path}")


def _strict(value: Any) -> Any:
    """JSON has no infinity: an unbounded value is null."""
    if isinstance(value, Mapping):
        return {key: _strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_strict(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
