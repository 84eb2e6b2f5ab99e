"""These pipelines give a whole kernel one optimisation, which makes a first fit quicker.

Numba would optimise each helper and turn it into machine code, then do both again for every
function that calls it. But a helper only ever runs inlined, so here it is just kept to be linked.
"""

from typing import Any

from llvmlite import binding
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=3)
        passes = binding.create_pass_builder(self._codegen._tm, options)
        passes.getModulePassManager().run(self._final_module, passes)


class _HelperLibrary(_KernelLibrary):
    def finalize(self) -> None:
        """The engine gets only the variables that modules share, which Numba will look up."""
        code = self._final_module
        self._finalize_dynamic_globals()
        shared = (str(v) for v in code.global_variables if v.linkage == binding.Linkage.common)
        self._final_module = binding.parse_assembly("\n".join(shared))
        self._finalize_final_module()
        self._in_engine, self._final_module = self._final_module, code

    def _get_module_for_linking(self) -> Any:
        """Return this helper's code with that of all the functions that it leads to."""
        libraries = [self]
        for library in libraries:
            if isinstance(library, _HelperLibrary):
                callees = dict.fromkeys(library._linking_libraries)
                libraries += [callee for callee in callees if callee not in libraries]
        whole, *others = map(JITCodeLibrary._get_module_for_linking, libraries)
        whole = whole.clone()
        for module in others:
            whole.link_in(module, preserve=True)
        return whole


class KernelCompiler(Compiler):  # type: ignore[misc]
    """This pipeline writes machine code. It prunes no counted references, so there must be none."""

    library: type = _KernelLibrary

    def compile_extra(self, function: Any) -> Any:
        self.state.library = self.library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)


class HelperCompiler(KernelCompiler):
    """This one stops before the optimiser, which meets the code only within its kernel."""

    library = _HelperLibrary
