"""Makes ranks wait for each other, and finds out when they would wait for ever.

The ranks tell each other through the job's store where they have arrived, and where they wait.
"""

import itertools
import json
import os
import time
from pathlib import Path
from typing import Any, NamedTuple

from torch._C._distributed_c10d import PrefixStore, Store

from . import runtime

POLL_SECONDS = 0.01
POLLS_PER_DIAGNOSIS = 50


class Meeting(NamedTuple):
    """The set-up of one communicator. Ranks are numbered as in the default group."""

    # Tells the process group from all others, and the meeting from the group's others.
    group: str
    key: str
    ranks: list[int]
    # The waiting rank's own call, in words.
    call: str


class Board:
    """One rank's access to what all ranks have posted."""

    def __init__(self, store: Store, rank: int) -> None:
        restarts = os.environ.get("TORCHELASTIC_RESTART_COUNT", "0")
        self._store, self._rank = PrefixStore(f"aicpu/{restarts}", store), rank
        self._post("process", os.getpid())

    def _post(self, subject: str, value: Any = True) -> None:
        self._store.set(f"{subject}/{self._rank}", json.dumps(value))

    def _read(self, subject: str, rank: int) -> Any:
        key = f"{subject}/{rank}"
        return json.loads(self._store.get(key)) if self._store.check([key]) else None

    def _missing(self, meeting: Meeting) -> list[int]:
        subject = f"{meeting.group}/{meeting.key}"
        return [rank for rank in meeting.ranks if not self._store.check([f"{subject}/{rank}"])]

    def leave(self, group: str) -> None:
        self._post(f"{group}/left")

    def attend(self, meeting: Meeting, seconds_for_root: float, seconds_for_others: float) -> None:
        """Returns once all ranks have come. The second limit runs from when the root has."""
        self._post(f"{meeting.group}/{meeting.key}")
        start = without_root = time.monotonic()
        for polls in itertools.count(1):
            if not (missing := self._missing(meeting)):
                return
            now, causes = time.monotonic(), []
            if meeting.ranks[0] in missing:
                without_root = now
            if now - start > seconds_for_root or now - without_root > seconds_for_others:
                causes = [f"the wait ran out after {now - start:.0f} s"]
            elif polls % POLLS_PER_DIAGNOSIS == 0:
                self._post("waiting", meeting)
                causes = self._why_stuck(meeting, [])
            if causes:
                raise RuntimeError("\n  ".join([self._describe(self._rank, meeting), *causes]))
            time.sleep(POLL_SECONDS)

    def _describe(self, rank: int, meeting: Meeting) -> str:
        missing = ", ".join(f"rank {absent}" for absent in self._missing(meeting))
        return (
            f"rank {rank} waits in {meeting.call}, the first call among ranks {meeting.ranks} "
            f"of its group, for {missing}"
        )

    def _why_stuck(self, meeting: Meeting, chain: list[int]) -> list[str]:
        """Follows the waits to a rank that cannot come, if any. It has passed those in `chain`."""
        for absent in self._missing(meeting):
            if absent == self._rank:
                return ["deadlock: these ranks use their groups in different orders"]
            if absent in chain:
                continue
            process = self._read("process", absent)
            if self._read(f"{meeting.group}/left", absent):
                causes = [f"rank {absent} has left the group without making the matching call"]
            elif process and _has_ended(process):
                causes = [f"the process of rank {absent} has ended"]
            elif process and (operation := runtime.held_up(process)):
                causes = [
                    f"deadlock: rank {absent} did not make the matching call, and waits in "
                    f"{operation} of another communicator for rank {self._rank}"
                ]
            elif posted := self._read("waiting", absent):
                theirs = Meeting(*posted)
                further = self._why_stuck(theirs, [*chain, absent])
                causes = [self._describe(absent, theirs), *further] if further else []
            else:
                continue
            # It may have come just before it got stuck.
            if causes and absent in self._missing(meeting):
                return causes
        return []


def _has_ended(process: int) -> bool:
    """All ranks of a virtual NPU are on this machine."""
    try:
        return ") Z " in Path(f"/proc/{process}/stat").read_text()
    except OSError:
        return True
