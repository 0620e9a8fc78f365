import re

import pytest


def test_operators_on_one_device(run):
    # Many scripts ask for this, and `torch_npu` must find that it has to do without.
    allocator = {"PYTORCH_NPU_ALLOC_CONF": "expandable_segments:True"}
    ran = run("compute.py", flags="--devices 2 --check", **allocator)
    assert ran.status == 0, ran.output + ran.errors


def test_without_our_package_an_operator_is_refused_by_name(run):
    ran = run("unaided.py", flags="--devices 1")
    assert ran.status == 1
    assert re.search("the operator Add needs AI cores.*Python package aicpu", ran.errors)


def test_compute_is_refused_without_data(run):
    ran = run("races.py", flags="--devices 1 --symbolic")
    assert ran.status == 1 and "`--symbolic` moves no data" in ran.errors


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
