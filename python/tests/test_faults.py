import re
from pathlib import Path

import pytest

LONG = pytest.mark.long
WAIT = r"operation 2 \(AllReduce\): waits for"
FIRST_CALL = r"rank \d waits in all_reduce at faults.py:\d+, .* for rank \d"
# Each mistake, the ranks that survive it, and what they must all be told.
MISTAKES = [
    ("skip", [0, 2], f"rank 1 closed the communicator without calling.*{WAIT}"),
    ("skip_to_barrier", [0, 1, 2], f"deadlock: .*{WAIT}.*in another communicator"),
    ("dtype", [0, 1, 2], r"operation 2 \(AllReduce\): i32 on rank 1, but f32 on ranks 0, 2"),
    ("order", [0, 1, 2], f"deadlock: .*rank 1 main[^,]*, {WAIT}"),
    ("order_with_waits", [0, 1, 2], f"deadlock: .* did not call .*rank 1 main[^,]*, {WAIT}"),
    ("kill", [0, 2], r"rank 1 went away.*\(AllReduce\)"),
    ("skip_receive", [0, 1, 2], f"waits in send .* rank 1 did not make|rank 0 closed .*{WAIT}"),
    ("skip first", [0, 2], f"{FIRST_CALL}.*rank 1 has left the group"),
    ("order first", [0, 1, 2], f"{FIRST_CALL}.*use their groups in different orders"),
    ("kill first", [0, 2], f"{FIRST_CALL}.*the process of rank 1 has ended"),
]


@pytest.mark.parametrize(
    "mistake, survivors, pattern",
    [
        pytest.param(*row, id=row[0], marks=[] if row[0] in ("order", "kill") else LONG)
        for row in MISTAKES
    ],
)
def test_a_mistake_is_an_exception_on_every_rank(run, mistake, survivors, pattern):
    ran = run("faults.py", *mistake.split(), ranks=3, flags="--devices 3")
    errors = {caught["rank"]: caught["error"] for caught in ran.objects()}
    assert sorted(errors) == survivors, ran.errors
    for error in errors.values():
        assert re.search(pattern, error, re.DOTALL), error
    assert (ran.status == 0) == ("kill" not in mistake), ran.errors


def test_the_checker_finds_each_missing_wait_and_nothing_else(run):
    [report] = run("races.py", flags="--devices 1 --check --json").objects()
    assert report["status"] == 0
    lines = (Path(__file__).parent / "jobs/races.py").read_text().splitlines()
    marked = [f"races.py:{number}," for number, line in enumerate(lines, 1) if "# races" in line]
    findings = [finding["message"] for finding in report["findings"]]
    assert len(findings) == len(marked) > 0, findings
    for line, finding in zip(marked, findings, strict=True):
        assert finding.startswith("race: ") and line in finding
