import json
import os
import subprocess

import pytest


def doctor(**variables):
    output = subprocess.check_output(["aicpu", "doctor", "--json"], env=os.environ | variables)
    return {need["name"]: need for need in json.loads(output)["machine"]}


def test_the_tested_versions_are_found():
    machine = doctor()
    for name in "python-package", "torch", "torch_npu":
        assert machine[name]["present"] and not machine[name]["untested"], machine[name]


@pytest.mark.parametrize(
    "torch, torch_npu, name, present, detail",
    [
        ("'2.9.1+cpu'", "'2.9.1'", "torch", True, "2.9.1+cpu, but only 2.10.0 is tested"),
        ("'2.10.0'", "'2.10.0.post2'", "torch_npu", True, "post2, but only 2.10.0 is tested"),
        ("'2.10.0'", "'2.9.1'", "torch_npu", False, "2.9.1 does not match torch 2.10.0"),
        ("'2.10.0+cu128'; cuda = '12.8'", "'2.10.0'", "torch", False, "built for GPUs"),
        ("'2.10.0'", "None", "torch_npu", False, "not installed"),
    ],
)
def test_other_versions_are_named(tmp_path, torch, torch_npu, name, present, detail):
    for package, version in ("torch", torch), ("torch_npu", torch_npu):
        (tmp_path / package).mkdir()
        (tmp_path / package / "__init__.py").write_text("raise ImportError")
        (tmp_path / package / "version.py").write_text(f"__version__ = {version}")
    need = doctor(PYTHONPATH=str(tmp_path))[name]
    assert (need["present"], need["untested"]) == (present, present)
    assert detail in need["detail"]
