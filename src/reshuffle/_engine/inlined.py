"""A quicker way to compile the helpers of kernels, which only ever run inlined.

Numba would turn each helper into machine code, and do so again for each function that calls it.
Here a helper is only optimised and kept to be linked, which changes no kernel. To leave out that
optimisation too, or to lower its level, would make some kernels a tenth slower, so it is left out
only for a `stage`. A kernel that is made of stages and writes out its own vectors also runs as fast
after a lighter optimisation.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkOnly(JITCodeLibrary):  # type: ignore[misc]
    _final_module: Any

    def _finalize_final_module(self) -> None:
        """The engine gets only the variables that modules share, which Numba will look up."""
        whole = self._final_module
        self._finalize_dynamic_globals()
        shared = [str(v) for v in whole.global_variables if v.linkage == binding.Linkage.common]
        self._final_module = binding.parse_assembly("\n".join(shared))
        super()._finalize_final_module()
        self._in_engine, self._final_module = self._final_module, whole


class _Unoptimised(_LinkOnly):
    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        pass


class _LightlyOptimised(JITCodeLibrary):  # type: ignore[misc]
    _optimize_functions = _Unoptimised._optimize_functions

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=1)
        options.loop_vectorization = True
        options.loop_unrolling = options.loop_interleaving = False
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class HelperCompiler(Compiler):  # type: ignore[misc]
    """This is Numba's own pipeline, up to the point where machine code would be written."""

    library: type = _LinkOnly

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)


class StageCompiler(HelperCompiler):
    """This one stops before the optimiser, which meets the code only within its kernel."""

    library = _Unoptimised


class LightCompiler(Compiler):  # type: ignore[misc]
    """This one writes a kernel's machine code, after an optimisation of half the usual length."""

    def compile_extra(self, function: Any) -> Any:
        library = _LightlyOptimised(self.state.targetctx.codegen(), function.__qualname__)
        library.enable_object_caching()
        self.state.library = library
        return super().compile_extra(function)
