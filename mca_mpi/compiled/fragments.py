"""How kernels and their subroutines are optimised, so that a first run compiles quickly.

Numba optimises and assembles every function together with all that it calls, so one that lies five
calls deep is compiled five times. Here a subroutine becomes machine code only as part of a kernel.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba._dynfunc import make_function
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler, CompileResult


class _Library(JITCodeLibrary):
    def _builder(self) -> binding.PassBuilder:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        options.loop_vectorization, options.slp_vectorization = True, False
        options.loop_unrolling = options.loop_interleaving = False
        return binding.create_pass_builder(self._codegen._tm, options)

    def _optimize_functions(self, module: binding.ModuleRef) -> None:
        """Only so that they are small enough to link quickly."""
        module.data_layout = self._codegen._data_layout
        passes = binding.create_new_module_pass_manager()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        passes.run(module, self._builder())


class _Fragment(_Library):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True


class _LongKernel(_Library):
    def add_ir_module(self, module: ir.Module) -> None:
        for function in module.functions:
            if function.name.startswith("_ZN7cpython") and not function.is_declaration:
                function.attributes.add("noinline")  # it only unpacks the arguments
                function.attributes.add("optnone")
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        builder = self._builder()
        builder.getModulePassManager().run(self._final_module, builder)


class LongKernelCompiler(Compiler):
    """A `pipeline_class` that vectorises loops, but unrolls none."""

    def compile_extra(self, func: Callable[..., Any]) -> CompileResult:
        self.state.library = _LongKernel(self.state.targetctx.codegen(), func.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(func)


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
