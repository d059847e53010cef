"""What ``recording.analysis`` gives: it prints well, shows in a notebook, and has DataFrames."""

from typing import TYPE_CHECKING, Any

from dasklimits.analysis.analyse import analyse
from dasklimits.trace.model import Trace
from dasklimits.views import terminal
from dasklimits.views.analysis import analysis_document
from dasklimits.views.fields import analysis_fields

if TYPE_CHECKING:
    import pandas as pd

_TABLES = ("steps", "stages", "edges", "limits", "changes", "predictions", "speedups")
_COLUMNS = {
    "steps": ["name", "tasks", "kind", "serial_s", "parallel_s"],
    "limits": ["cause", "step", "lost_s"],
    "changes": ["cause", "step", "action", "wall_s"],
}


class Result:
    """The analysis of a trace.

    ``steps``, ``stages``, ``edges``, ``limits``, ``changes``, ``predictions``, ``speedups`` and
    ``losses`` are DataFrames. Every other figure is an attribute under its name in the JSON:
    ``wall_s``, ``serial_fraction``, ``ceiling``, ``complete`` and so on.
    """

    def __init__(
        self, trace: Trace, deadline_s: float | None = None, price: float | None = None
    ) -> None:
        self.details = analyse(trace, deadline_s, price)

    def to_dict(self) -> dict[str, Any]:
        """The object that ``--json`` prints."""
        return analysis_fields(self.details)

    def to_html(self) -> str:
        """The page that ``--html`` writes."""
        from dasklimits.views.page import analysis_page

        return analysis_page(self.details, [])

    @property
    def losses(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.json_normalize(self.to_dict()["accounts"], "losses", ["workers", "threads"])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "details":
            raise AttributeError(name)
        if name in _TABLES:
            import pandas as pd

            rows = self.to_dict()[name]
            return pd.DataFrame(rows, columns=None if rows else _COLUMNS.get(name))
        for holder in (self.details.tally, self.details):
            if hasattr(holder, name):
                return getattr(holder, name)
        if name in (fields := self.to_dict()):
            return fields[name]
        raise AttributeError(f"An analysis has no {name!r}. Its to_dict() shows what it has.")

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *self.to_dict()})

    def __repr__(self) -> str:
        return terminal.as_text(analysis_document(self.details))

    def _repr_html_(self) -> str:
        from dasklimits.views.page import notebook_html

        return notebook_html(self.details)
