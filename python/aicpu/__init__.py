"""Calls Rust operators from PyTorch, and runs `torch_npu` jobs without Ascend cards.

A job needs no import of this package to run under `aicpu launch`.
"""

import os
from collections.abc import Callable, Iterable

__all__ = ["load_operator"]


def load_operator(
    library: str | os.PathLike[str], name: str, *, mutates_args: Iterable[str] | None = None
) -> Callable[..., None]:
    """Makes a PyTorch operator of a function that a library exports with `aicpu::export!`.

    The result takes the function's arguments, with a contiguous `npu` tensor for each buffer, and
    then `group`, which is the default process group if it is None. It queues the function's work
    on the current stream. For `libshift.so`, the operator itself is `torch.ops.shift.NAME`, and
    takes the group's name.

    `mutates_args` names the buffers that the function writes. By default that is all of them.
    """
    # Python imports this package when it starts, so PyTorch is imported only here.
    from ._operators import load

    return load(library, name, mutates_args)
