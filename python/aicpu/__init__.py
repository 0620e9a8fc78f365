"""Calls our operators and yours from PyTorch, and runs `torch_npu` jobs without Ascend cards.

A job needs no import of this package to run under `aicpu launch`.
"""

import os
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

# Python imports this package when it starts, so PyTorch is imported only inside the functions.
if TYPE_CHECKING:
    from torch import Tensor
    from torch.distributed import ProcessGroup

__all__ = ["combine", "dispatch", "load_operator"]


def dispatch(
    tokens: "Tensor",
    routing: "Tensor",
    experts: int,
    max_rows: int,
    group: "ProcessGroup | None" = None,
) -> tuple["Tensor", "Tensor"]:
    """Sends each token's row to the ranks of its experts, on the current stream.

    `tokens` is `[tokens, hidden]`, and `routing` is `[tokens, top_k]` of `int32`, in which -1 sends
    nothing. The `experts` are divided evenly among the ranks of `group`, in order.

    It returns `rows`, which is `[max_rows, hidden]`, and `counts`, the number of rows of each of this
    rank's experts. The rows are packed in the order of expert, source rank, token and place in the
    routing. Those past the sum of `counts` are not written. The host waits for nothing.
    """
    from . import _experts

    return _experts.dispatch(tokens, routing, experts, max_rows, group)


def combine(
    rows: "Tensor", routing: "Tensor", experts: int, group: "ProcessGroup | None" = None
) -> "Tensor":
    """Returns the experts' `rows` to their tokens: the reverse of `dispatch` with this `routing`.

    The result is `[tokens, top_k, hidden]`, with zeros for a -1.
    """
    from . import _experts

    return _experts.combine(rows, routing, experts, group)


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
    from ._operators import load

    return load(library, name, mutates_args)
