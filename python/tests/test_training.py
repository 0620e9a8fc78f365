import pytest

TRAIN = "../../examples/train.py"


@pytest.mark.parametrize(
    "method", ["ddp", *(pytest.param(own, marks=pytest.mark.long) for own in ("fsdp", "fsdp1"))]
)
def test_the_losses_are_those_of_gloo(run, method):
    without_us = {"flags": None, "TORCH_DEVICE_BACKEND_AUTOLOAD": "0"}
    [gloo] = run(TRAIN, method, "--backend", "gloo", ranks=4, **without_us).objects()
    [hccl] = run(TRAIN, method, ranks=4, flags="--devices 4 --check").succeeded().objects()
    assert len(gloo["losses"]) == 20 and gloo["losses"][-1] < gloo["losses"][0] / 10
    assert hccl["losses"] == pytest.approx(gloo["losses"], rel=1e-3)
