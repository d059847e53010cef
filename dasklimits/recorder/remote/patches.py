"""Wrappers around Dask's own functions, which come off again."""

import functools
from collections.abc import Callable
from typing import Any

_INHERITED = object()


class Patches:
    """A wrapper that something else has wrapped since stays on, so each must be harmless alone."""

    def __init__(self) -> None:
        self._applied: list[tuple[Any, Any, Any, Any]] = []

    def wrap(self, owner: Any, name: Any, wrapper: Callable[[Any], Any]) -> None:
        """Replace an attribute, or an item of a dict, with ``wrapper(original)``."""
        original = owner[name] if isinstance(owner, dict) else getattr(owner, name)
        makers = getattr(original, "made_by", ())
        if wrapper in makers:  # it had to stay on last time
            return
        wrapped = wrapper(original)
        if not isinstance(wrapped, property):
            functools.update_wrapper(wrapped, original).made_by = (*makers, wrapper)  # type: ignore[attr-defined]
        self._applied.append((owner, name, _own(owner).get(name, _INHERITED), wrapped))
        _assign(owner, name, wrapped)

    def undo(self) -> None:
        while self._applied:
            owner, name, original, wrapped = self._applied.pop()
            if _own(owner).get(name) is not wrapped:
                continue
            if original is _INHERITED:
                delattr(owner, name)
            else:
                _assign(owner, name, original)


def _own(owner: Any) -> Any:
    return owner if isinstance(owner, dict) else vars(owner)


def _assign(owner: Any, name: Any, value: Any) -> None:
    if isinstance(owner, dict):
        owner[name] = value
    else:
        setattr(owner, name, value)
