"""Tells our other modules when a process group is about to be destroyed."""

import atexit
from collections.abc import Callable

from torch.distributed import ProcessGroup

# What to call first, by the group's name.
_callbacks: dict[str, list[Callable[[], object]]] = {}
_shutdown = ProcessGroup.shutdown


def before_shutdown(group_name: str, callback: Callable[[], object]) -> None:
    """Calls `callback` once, before the group is destroyed or Python exits."""
    _callbacks.setdefault(group_name, []).append(callback)


def _notify(group_name: str) -> None:
    for callback in _callbacks.pop(group_name, []):
        callback()


def _notify_and_shut_down(group: ProcessGroup) -> None:
    _notify(group.group_name)
    _shutdown(group)


def _notify_all() -> None:
    for group_name in list(_callbacks):
        _notify(group_name)


ProcessGroup.shutdown = _notify_and_shut_down  # type: ignore[method-assign, assignment]
# `torch_npu` destroys the remaining groups in an earlier handler, which therefore runs later.
atexit.register(_notify_all)
