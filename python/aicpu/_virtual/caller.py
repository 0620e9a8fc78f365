"""Finds the user's line that has led to a call."""

import os
import sys
from types import FrameType

_LIBRARIES = ("aicpu", "torch", "torch_npu")


def users_call() -> tuple[str, str] | None:
    """Returns the function that the user's code has called, and the file and line of that call.

    The threads of a backward pass run no code of the user's.
    """
    frame: FrameType | None = sys._getframe()
    called = ""
    while frame is not None:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _LIBRARIES:
            return called, f"{os.path.basename(frame.f_code.co_filename)}:{frame.f_lineno}"
        # PyTorch decorates its collectives.
        if frame.f_code.co_name != "wrapper":
            called = frame.f_code.co_name
        frame = frame.f_back
    return None
