"""These tests need the installed package, with `torch` and `torch_npu`. `.ci/tools` sets that up."""

import json
import os
import subprocess
from pathlib import Path
from typing import NamedTuple

import pytest

JOBS = Path(__file__).with_name("jobs")
TORCHRUN = "torchrun --master-addr 127.0.0.1 --local-addr 127.0.0.1 --nproc-per-node"


class Run(NamedTuple):
    status: int
    output: str
    errors: str

    def succeeded(self):
        assert self.status == 0, self.errors
        return self

    def objects(self):
        """The lines of the output that are JSON objects."""
        return [json.loads(line) for line in self.output.splitlines() if line.startswith("{")]


@pytest.fixture
def run():
    def run(job, *arguments, ranks=None, flags="", **variables):
        """Runs a script under `aicpu launch` with these flags, or without it if they are None."""
        launch = "" if flags is None else f"aicpu launch {flags} --"
        python = f"{TORCHRUN} {ranks}" if ranks else "python"
        command = [*launch.split(), *python.split(), JOBS / job, *arguments]
        variables = os.environ | {"GLOO_SOCKET_IFNAME": "lo"} | variables
        ended = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=600)
        return Run(ended.returncode, ended.stdout, ended.stderr)

    return run
