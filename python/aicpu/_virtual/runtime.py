"""The stand-in runtime's calls for compute tasks. `capi/src/api/compute.rs` defines them."""

import ctypes
from collections.abc import Sequence
from ctypes import POINTER, c_bool, c_char_p, c_int32, c_size_t, c_uint32, c_uint64
from typing import Any, NamedTuple

# The start and the end of a range of device memory.
Range = tuple[int, int]

_library = ctypes.CDLL("libaicpu_capi.so")
_library.aclGetRecentErrMsg.restype = _library.aicpuComputeHeldUp.restype = c_char_p


def _raise_on_failure(status: Any, *_: Any) -> Any:
    if status != 0:
        raise RuntimeError(_library.aclGetRecentErrMsg().decode())
    return status


def _bind(name: str, *arguments: Any) -> Any:
    """Binds a call whose first arguments are a device and a stream."""
    function = _library[name]
    function.argtypes = [c_uint32, c_uint64, *arguments]
    function.errcheck = _raise_on_failure
    return function


_is_observed = _bind("aicpuComputeIsObserved", POINTER(c_bool))
_await_idle = _bind("aicpuComputeAwaitIdle", c_int32, POINTER(c_bool))
_queue = _bind("aicpuComputeQueue", c_uint64, c_char_p, POINTER(c_uint64), c_size_t, c_size_t)
_await_turn = _bind("aicpuComputeAwaitTurn", c_uint64, POINTER(c_bool))
_finish = _bind("aicpuComputeFinish", c_uint64, c_char_p)

enable = _library.aicpuComputeEnable
delay_termination = _library.aicpuComputeDelayTermination

# Where this process sees some bytes of device memory, or 0. It never blocks, so it keeps the GIL.
host_address = ctypes.PYFUNCTYPE(c_uint64, c_uint64, c_uint64)(("aicpuComputeAddress", _library))


def held_up(process: int) -> str | None:
    """Names the operation that another process is blocked on, if this one has yet to call it."""
    name: bytes | None = _library.aicpuComputeHeldUp(process)
    return name.decode() if name else None


class Stream(NamedTuple):
    device: int
    handle: int

    def is_observed(self) -> bool:
        """Whether a checker or a trace needs to know of every task."""
        _is_observed(*self, answer := c_bool())
        return answer.value

    def await_idle(self, milliseconds: int = -1) -> bool:
        """Waits for the stream's work. The checker does not order the host after that work."""
        _await_idle(*self, milliseconds, answer := c_bool())
        return answer.value

    def queue(
        self, name: str, reads: Sequence[Range], writes: Sequence[Range], ticket: int = 0
    ) -> None:
        """Adds a task that has run already, or one that holds the stream until it is finished."""
        bounds = [bound for ranges in (reads, writes) for pair in ranges for bound in pair]
        array = (c_uint64 * len(bounds))(*bounds)
        _queue(*self, ticket, name.encode(errors="replace"), array, len(reads), len(writes))

    def await_turn(self, ticket: int) -> bool:
        """Waits until the stream reaches a task. It returns False if the task was discarded."""
        _await_turn(*self, ticket, answer := c_bool())
        return answer.value

    def finish(self, ticket: int, failure: str | None) -> None:
        _finish(*self, ticket, failure and failure.encode(errors="replace"))
