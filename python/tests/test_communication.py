import json

import pytest

LONG = pytest.mark.long


@pytest.mark.parametrize(
    "ranks, flags, variables",
    [
        (4, "--soc a3 --devices 4", {}),
        pytest.param(4, "--soc a2 --devices 4", {}, marks=LONG),
        pytest.param(4, "--soc a5 --devices 4", {}, marks=LONG),
        pytest.param(3, "--devices 3 --seed 7", {}, marks=LONG),
        pytest.param(4, "--soc a5 --topology 2x2", {}, marks=LONG),
        pytest.param(4, "--devices 4", {"TASK_QUEUE_ENABLE": "1"}, marks=LONG),
        pytest.param(2, "--devices 2", {"TASK_QUEUE_ENABLE": "2"}, marks=LONG),
    ],
)
def test_every_call_is_right_and_free_of_races(run, ranks, flags, variables):
    ran = run("collectives.py", ranks=ranks, flags=f"{flags} --check", **variables).succeeded()
    assert ran.output.count("is right") == ranks
    assert "aicpu:" not in ran.errors


@LONG
def test_the_trace_shows_transfers_and_compute(run, tmp_path):
    trace = tmp_path / "trace.json"
    run("collectives.py", ranks=2, flags=f"--devices 2 --trace {trace}").succeeded()
    tasks = [event for event in json.loads(trace.read_text())["traceEvents"] if event["ph"] == "X"]
    assert {task["pid"] for task in tasks if task["args"]["link"]} == {0, 1}
    operators = {task["args"]["operator"] for task in tasks if task["name"] == "compute"}
    assert any(name.startswith("collectives.py:") and "aten::cumsum" in name for name in operators)


@pytest.mark.parametrize("flags", ["--devices 2", pytest.param("--topology 2x2", marks=LONG)])
def test_dispatch_and_combine_return_each_experts_rows(run, flags):
    ranks = 4 if "2x2" in flags else 2
    ran = run("experts.py", ranks=ranks, flags=f"{flags} --check").succeeded()
    assert ran.output.count("is right") == ranks
    assert "aicpu:" not in ran.errors
