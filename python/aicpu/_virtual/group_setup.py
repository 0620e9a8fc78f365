"""Diagnoses the hangs that happen before a process group has a communicator.

`torch_npu` creates the communicator in the group's first call: one rank puts HCCL's root info into
the group's store, the others wait for it there, and all then block until all have come. The runtime
cannot see a rank that waits in a store, so the store that we give `torch_npu` holds a meeting first.
"""

import collections
import contextlib
import os
from typing import Any

import torch.distributed as dist
from torch._C._distributed_c10d import Store

from .._shutdown import before_shutdown
from . import caller, runtime
from .meetings import Board, Meeting

# The C++ side does not keep the Python half of a store alive.
_stores: list[Store] = []
# A job that destroys its default group uses the same names again.
_creations: collections.Counter[str] = collections.Counter()


class MeetingStore(Store):
    """Forwards the calls that `torch_npu` makes to a group's own store."""

    def __init__(self, options: Any) -> None:
        super().__init__()
        self.store, self.seconds = options.store, options.timeout.total_seconds()
        self.ranks = options.global_ranks_in_group or list(range(options.group_size))
        name = f"{options.group_id}/{self.ranks}"
        _creations[name] += 1
        self.group = f"{name}/{_creations[name]}"
        self.board = Board(self.store._underlying_non_prefix_store, self.ranks[options.group_rank])
        before_shutdown(options.group_id, self.leave)

    def leave(self) -> None:
        # The rank that serves the store may have ended.
        with contextlib.suppress(dist.DistError):
            self.board.leave(self.group)

    def meet(self, key: str) -> None:
        """The key of root info is a counter, or `LOW:HIGH` for the messages of two ranks."""
        numbers = key.split(":")
        if all(number.isdigit() for number in numbers):
            ranks = self.ranks if len(numbers) == 1 else [self.ranks[int(n)] for n in numbers]
            call = " at ".join(caller.users_call() or ["a backward pass"])
            connect_timeout = float(os.environ.get("HCCL_CONNECT_TIMEOUT") or 120)
            self.board.attend(Meeting(self.group, key, ranks, call), self.seconds, connect_timeout)

    def set(self, key: str, value: Any) -> None:
        self.meet(key)
        self.store.set(key, value)

    def get(self, key: str) -> Any:
        self.meet(key)
        return self.store.get(key)

    def add(self, key: str, value: int) -> Any:
        return self.store.add(key, value)

    def check(self, keys: list[str]) -> Any:
        return self.store.check(keys)

    def delete_key(self, key: str) -> Any:
        return self.store.delete_key(key)


def install() -> None:
    backend = dist.Backend._plugins["HCCL"]

    def create_with_meetings(options: Any, hccl_options: Any) -> Any:
        # This rank should get its exception before a launcher ends it for the death of another.
        runtime.delay_termination()
        _stores.append(MeetingStore(options))
        options.store = _stores[-1]
        return backend.creator_fn(options, hccl_options)

    dist.Backend._plugins["HCCL"] = backend._replace(creator_fn=create_with_meetings)
