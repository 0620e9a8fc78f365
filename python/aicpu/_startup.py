"""Sets PyTorch up for the virtual NPU as soon as a program has imported `torch_npu`.

`aicpu.pth` imports this module when Python starts under `aicpu launch`. PyTorch's own hook for back
ends would not do, because `torch_npu` turns it off if it is imported before `torch`.
"""

import importlib.util
import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

# Both make a failure an exception in the call that meets it. Otherwise `torch_npu` makes its calls
# from a second thread, and its watchdog aborts the process.
DEFAULTS = {"TASK_QUEUE_ENABLE": "0", "HCCL_ASYNC_ERROR_HANDLING": "0"}


class Finder:
    """Finds `torch_npu` as usual, and adds our set-up to its loading."""

    is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch_npu" or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return None
        load = spec.loader.exec_module

        def load_and_set_up(module: ModuleType) -> None:
            for variable, value in DEFAULTS.items():
                os.environ.setdefault(variable, value)
            load(module)
            from aicpu import _virtual

            _virtual.install()

        spec.loader.exec_module = load_and_set_up  # type: ignore[method-assign]
        return spec


sys.meta_path.insert(0, Finder())
