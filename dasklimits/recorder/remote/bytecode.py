"""What a function's bytecode tells of the objects that it locks and calls.

No variable of a running task is read, as that would keep its value alive.
"""

import dis
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType
from typing import Any, NamedTuple

# A path is one of these roots, then names: MODULES, "models", "LOCK".
GLOBALS, MODULES, SELF, WORKER = "globals", "modules", "self", "worker"
Path = tuple[str, ...]

_GLUE = ("COPY", "EXTENDED_ARG", "PRECALL", "PUSH_NULL")
_ATTRIBUTE = ("LOAD_ATTR", "LOAD_METHOD")
_OPENED_BY = {"release": "acquire", "put": "get", "result": "submit"}


class Guard(NamedTuple):
    """The offsets at which a function holds an object, or waits to."""

    path: Path
    offsets: tuple[range, ...]


@lru_cache(1024)
def guards(code: CodeType) -> tuple[Guard, ...]:
    """Of ``with x``, and from a call that takes something of ``x`` to one that gives it back."""
    entries = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
    found: list[Guard] = []
    opened: dict[tuple[str, Path], tuple[Path, int]] = {}
    closing: list[tuple[Path, int]] = []
    for step, path in _paths(code):
        name = step.argval if step.opname in _ATTRIBUTE else ""
        if path and step.opname in ("BEFORE_WITH", "LOAD_SPECIAL"):
            found.append(Guard(path, _with_block(entries, step.offset)))
        elif path and name in _OPENED_BY.values():
            opened[name, () if name == "submit" else path] = (path, step.offset)
        elif name in _OPENED_BY and (_OPENED_BY[name], path) in opened:
            closing.append(opened.pop((_OPENED_BY[name], path)))
        elif closing and not step.opname.startswith(("CALL", "LOAD", "KW_NAMES", *_GLUE)):
            found += [Guard(held, (range(begin, step.offset),)) for held, begin in closing]
            closing = []
    return tuple(found)


@lru_cache(1024)
def receivers(code: CodeType, method: str) -> frozenset[Path]:
    """The objects whose method of this name the function looks up."""
    return frozenset(
        path for step, path in _paths(code) if step.opname in _ATTRIBUTE and step.argval == method
    )


def _paths(code: CodeType) -> Iterator[tuple[dis.Instruction, Path]]:
    """Each instruction, and the path to the value that it works on, if that has one."""
    variables: dict[str, Path] = {code.co_varnames[0]: (SELF,)} if code.co_argcount else {}
    path: Path = ()
    module: Path = ()
    for step in dis.get_instructions(code):
        yield step, path
        op, names = step.opname, step.argval if type(step.argval) is tuple else (step.argval,)
        if op.startswith(("STORE_FAST", "STORE_DEREF")):
            variables |= dict.fromkeys(names if op.count("STORE") > 1 else (), ())
            variables[names[0]] = path
        if "LOAD_FAST" in op or op == "LOAD_DEREF":
            path = variables.get(names[-1], ())
        elif op == "LOAD_GLOBAL":
            path = (GLOBALS, *names)
        elif op == "IMPORT_NAME":
            path = module = (MODULES, *names)
        elif op == "IMPORT_FROM":
            path = (*module, *names)
        elif op in _ATTRIBUTE:
            path = path and (*path, *names)
        elif op == "CALL" and path[-1:] == ("get_worker",):
            path = (WORKER,)
        elif op not in _GLUE:
            path = ()


def _with_block(entries: list[Any], entering: int) -> tuple[range, ...]:
    """All code from which an exception reaches the block's handler, directly or through others."""
    first = next(entry for entry in entries if entry.start > entering)

    def inside(entry: Any) -> bool:
        outer = (other for other in entries if other.start <= entry.target < other.end)
        return entry.target == first.target or any(map(inside, outer))

    return range(entering, first.start), *(range(e.start, e.end) for e in entries if inside(e))
