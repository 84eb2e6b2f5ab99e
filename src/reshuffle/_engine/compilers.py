"""These pipelines give a whole kernel one optimisation, which makes a first fit quicker.

Numba would optimise each helper and turn it into machine code, then do both again for every
function that calls it. But a helper only ever runs inlined, so here it is just kept to be linked.
"""

from typing import Any

from llvmlite import binding
from numba import typeof, types
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes
from numba.extending import models, register_model


class _PartType(types.NamedTuple):  # type: ignore[misc]
    """This is the type of a named tuple that is passed whole, not as all the numbers within it."""


@register_model(_PartType)
class _PartModel(models.TupleModel):  # type: ignore[misc]
    get_argument_type = models.TupleModel.get_value_type
    as_argument = from_argument = models.PrimitiveModel.as_argument


def type_of(value: Any) -> Any:
    """Return the Numba type of a kernel's argument. Users' own tuples keep the usual one."""
    if hasattr(value, "_fields") and type(value).__module__.startswith("reshuffle."):
        return _PartType(list(map(type_of, value)), type(value))
    return typeof(value)


class _KernelLibrary(JITCodeLibrary):  # type: ignore[misc]
    _final_module: Any
    is_light: bool

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        options = binding.create_pipeline_tuning_options(speed_level=2 if self.is_light else 3)
        options.loop_unrolling = options.loop_interleaving = not self.is_light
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
        self.state.library.is_light = getattr(function, "is_light", False)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)

    def define_pipelines(self) -> Any:
        """Our own code defines no inner functions, and has no expressions of whole arrays."""
        (pipeline,) = super().define_pipelines()
        if self.state.func_id.modname.startswith("reshuffle."):
            idle = InlineClosureLikes, NopythonRewrites
            pipeline.passes[:] = [step for step in pipeline.passes if step[0] not in idle]
        return [pipeline]


class HelperCompiler(KernelCompiler):
    """This one stops before the optimiser, which meets the code only within its kernel."""

    library = _HelperLibrary
