"""Subroutines that become machine code only as part of a kernel.

Numba optimises and assembles every function together with all that it calls, so one that lies five
calls deep is compiled five times. That was most of a first run.
"""

from collections.abc import Callable
from typing import Any

from numba._dynfunc import make_function
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _Fragment(JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class FragmentCompiler(Compiler):
    """A `pipeline_class` for functions that Python never calls."""

    def compile_extra(self, func: Callable[..., Any]) -> CompileResult:
        state = self.state
        state.flags.no_compile = True
        state.library = _Fragment(state.targetctx.codegen(), func.__qualname__)
        result = super().compile_extra(func)
        # Callers find the code by this name. As for any function without a wrapper, it is null.
        about = result.fndesc.lookup_module(), func.__name__, "", 0, result.environment, ()
        entry_point = make_function(*about)
        state.targetctx.insert_user_function(entry_point, result.fndesc, [state.library])
        return result._replace(entry_point=entry_point)
