import pytest

LONG = pytest.mark.long


@pytest.mark.parametrize(
    "soc, variables",
    [
        ("a3", {}),
        pytest.param("a2", {"TASK_QUEUE_ENABLE": "1"}, marks=LONG),
        pytest.param("a5", {}, marks=LONG),
        pytest.param("a3", {"AICPU_TRANSPORT": "native"}, marks=LONG),
    ],
)
def test_an_operator_shares_a_group_and_refuses_wrong_tensors(run, library, soc, variables):
    flags = f"--soc {soc} --devices 3 --check"
    ran = run("rust_operator.py", library, ranks=3, flags=flags, **variables).succeeded()
    assert ran.output.count("is right") == 3
    assert "aicpu:" not in ran.errors
