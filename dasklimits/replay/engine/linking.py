"""Have numba compile the engine's rules as one program.

Left alone, it optimises and assembles each rule with all that it calls, which doubles the wait.
"""

from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

# _Unassembled rests on numba's internals, so a later release gets numba's own, slower way.
_LAST_KNOWN_NUMBA = (0, 68)


class _Unassembled(JITCodeLibrary):
    """Code that is linked into its callers, and never runs by itself."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, env: None)

    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalized = True


class _RuleCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
        super().__init__(typing, target, _Unassembled(target.codegen(), "rule"), *args)


register_rule = register_jitable(
    _nrt=False,  # the rules allocate nothing, so they need no reference counts
    error_model="numpy",
    no_cfunc_wrapper=True,
    pipeline_class=_RuleCompiler if numba.version_info.short <= _LAST_KNOWN_NUMBA else Compiler,
)
