"""Imports point one way, and the layers that only calculate stay clear of Dask and the page."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "dasklimits"
BASE = {"config", "errors", "files", "tables", "units"}
MAY_IMPORT = {
    "trace": set(),
    "replay": {"trace"},
    "analysis": {"trace", "replay"},
    "readers": {"analysis"},
    "chain": {"analysis"},
    "views": {"trace", "replay", "analysis", "chain", "recorder"},
    "recorder": {"trace", "views", "pools"},
    "pools": {"trace", "analysis", "views", "recorder"},
    "cli": {"trace", "replay", "analysis", "readers", "chain", "views", "recorder", "pools"},
}


def imports(folder):
    for path in (PACKAGE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.Import):
                yield from (alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module


def test_every_package_has_a_layer():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    used = {name.split(".")[1] for name in imports(layer) if name.startswith("dasklimits.")}
    assert used - BASE - {layer} <= MAY_IMPORT[layer]


@pytest.mark.parametrize("layer", ["trace", "replay", "analysis"])
def test_the_core_needs_neither_a_pool_nor_a_page(layer):
    libraries = {name.split(".")[0] for name in imports(layer)}
    assert libraries.isdisjoint({"distributed", "bokeh", "click", "rich", "jinja2"})


def test_what_travels_to_a_pool_needs_only_dask():
    libraries = {name.split(".")[0] for name in imports("recorder/remote")}
    assert libraries - sys.stdlib_module_names <= {"dask", "distributed", "msgpack", "tornado"}


def test_help_loads_no_heavy_library():
    code = """
import sys
from dasklimits.cli import main
main(["--help"], standalone_mode=False)
sys.exit(str({"dask", "numpy", "pandas", "bokeh", "numba"} & set(sys.modules) or ""))
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "predict" in done.stdout
    assert done.stderr.strip() == ""
