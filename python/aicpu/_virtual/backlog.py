"""Runs the compute tasks whose streams were still busy when they were queued.

Each such task holds its place in the stream. A thread for the stream runs it when its turn comes.
"""

import atexit
import itertools
import queue
import threading
from collections.abc import Callable, Sequence

import torch_npu

from .runtime import Range, Stream

# `torch_npu` holds the GIL while it waits for room in a stream, so ours must never fill one.
MAX_TASKS = 256

# Keeps a backlog in the same order as its stream.
_adding = threading.Lock()
_tickets = itertools.count(1)
_backlogs: dict[Stream, queue.Queue[tuple[int, str, Callable[[], None]]]] = {}


def length(stream: Stream) -> int:
    """How many of a stream's tasks have yet to finish."""
    return _backlogs[stream].unfinished_tasks if stream in _backlogs else 0


def add(
    stream: Stream,
    name: str,
    reads: Sequence[Range],
    writes: Sequence[Range],
    body: Callable[[], None],
) -> None:
    """Queues a task. If `body` raises an exception, the next wait for the stream fails."""
    with _adding:
        if stream not in _backlogs:
            _backlogs[stream] = queue.Queue()
            threading.Thread(
                target=_serve, args=[stream], name="aicpu-compute", daemon=True
            ).start()
        ticket = next(_tickets)
        stream.queue(name, reads, writes, ticket)
        _backlogs[stream].put((ticket, name, body))


def _serve(stream: Stream) -> None:
    while True:
        ticket, name, body = _backlogs[stream].get()
        try:
            if stream.await_turn(ticket):
                stream.finish(ticket, _failure_of(name, body))
        finally:
            _backlogs[stream].task_done()


def _failure_of(name: str, body: Callable[[], None]) -> str | None:
    try:
        body()
    except Exception as error:
        return f"{name} failed: {error}"
    return None


def _drain() -> None:
    for backlog in list(_backlogs.values()):
        backlog.join()


def install() -> None:
    """Finishes the backlog before the calls that wait for the device without releasing the GIL."""
    empty_cache = torch_npu._C._npu_emptyCache

    def drain_and_empty_cache() -> None:
        _drain()
        empty_cache()

    torch_npu._C._npu_emptyCache = drain_and_empty_cache
    atexit.register(_drain)
