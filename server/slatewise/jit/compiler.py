"""Numba's compiler with one round of optimisation in place of three, for a shorter cold start."""

from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites


class _Library(JITCodeLibrary):  # type: ignore[misc]
    def _optimize_functions(self, module: Any) -> None:
        """Not one by one: the whole module is optimised when it is complete."""
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Without the first round, which serves to prune reference counts. Kernels have none."""
        passes, builder = self._codegen._module_pass_manager()
        passes.run(self._final_module, builder)


class QuickCompiler(Compiler):  # type: ignore[misc]
    """For Numba's `pipeline_class`, so that it affects no other code in the process."""

    def define_pipelines(self) -> list[Any]:
        """Without the search for array expressions, which spans cannot be part of."""
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] is not NopythonRewrites]
        pipeline.finalize()
        return [pipeline]

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _Library(self.state.targetctx.codegen(), function.__qualname__)
        self.state.library.enable_object_caching()
        return super().compile_extra(function)
