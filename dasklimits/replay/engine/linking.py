"""Have numba compile the engine's rules as one program.

Left alone, it links, optimises and assembles each rule with all that it calls, which is slow.
"""

from types import SimpleNamespace
from typing import Any

import numba
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.extending import register_jitable

# _Unassembled rests on numba's internals, so a later release gets numba's own, slower way.
_LAST_KNOWN_NUMBA = (0, 68)
_NEEDLESS = ("inline_closure_likes", "inline_overloads")  # passes: the rules have neither


class _Unassembled(JITCodeLibrary):
    """Code that is linked into its callers, and never runs by itself."""

    @property
    def codegen(self) -> Any:
        return SimpleNamespace(set_env=lambda name, env: None)

    def _optimize_functions(self, ll_module: Any) -> None:
        ll_module.data_layout = self._codegen._data_layout

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Only the outermost rule is asked. It takes in each rule, and then numba's helpers."""
        libraries = [self]
        for library in libraries:
            if isinstance(library, _Unassembled):
                libraries += dict.fromkeys(
                    x for x in library._linking_libraries if x not in libraries
                )
        for library in libraries[1:]:
            if isinstance(library, _Unassembled):
                self._final_module.link_in(library._final_module, preserve=True)
        for library in libraries:
            if not isinstance(library, _Unassembled):
                self._final_module.link_in(library._get_module_for_linking(), preserve=True)
        return super()._get_module_for_linking()


class _RuleCompiler(Compiler):
    def __init__(self, typing: Any, target: Any, library: Any, *args: Any) -> None:
        super().__init__(typing, target, _Unassembled(target.codegen(), "rule"), *args)

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [step for step in pipeline.passes if step[0].name() not in _NEEDLESS]
        pipeline.finalize()
        return [pipeline]


register_rule = register_jitable(
    _nrt=False,  # the rules allocate nothing, so they need no reference counts
    error_model="numpy",
    no_cfunc_wrapper=True,
    no_rewrites=True,
    pipeline_class=_RuleCompiler if numba.version_info.short <= _LAST_KNOWN_NUMBA else Compiler,
)
