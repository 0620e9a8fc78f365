import subprocess

import pytest


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Makes the Rust project, and builds it for the virtual NPU."""
    folder = tmp_path_factory.mktemp("rust")
    subprocess.run(["aicpu", "new", "shift", "--library"], cwd=folder, check=True)
    target = subprocess.check_output(["rustc", "--print", "host-tuple"], text=True).strip()
    package = f"aicpu package --kernel kernel --library . --target {target} --out package"
    subprocess.run(package.split(), cwd=folder / "shift", check=True)
    return folder / "shift/package/lib64/libshift.so"
