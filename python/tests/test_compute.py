import re

import pytest


def test_operators_on_one_device(run):
    ran = run("compute.py", flags="--devices 2 --check")
    assert ran.status == 0, ran.output + ran.errors


@pytest.mark.long
@pytest.mark.parametrize("arguments", [[], ["backlog"]])
def test_pytorchs_own_samples(run, arguments):
    [report] = run("operator_database.py", *arguments, flags="--devices 1").succeeded().objects()
    assert report["wrong"] == {}
    assert report["compared"] > 650
    # A device has no sparse tensors and no other memory format, and takes these indices on the CPU.
    as_on_a_device = r"(?i)sparse|contiguous is supported|contiguous memory format|to be on cpu"
    for name, error in report["refused"].items():
        assert re.search(as_on_a_device, f"{name}: {error}"), (name, error)
