import subprocess
from pathlib import Path

JOB = Path(__file__).with_name("job.py")


def test_each_rank_gets_the_previous_ranks_tensor(library):
    launch = "aicpu launch --devices 3 --check --"
    torchrun = "torchrun --nproc-per-node 3 --master-addr 127.0.0.1 --local-addr 127.0.0.1"
    command = [*launch.split(), *torchrun.split(), JOB, library]
    output = subprocess.check_output(command, text=True, timeout=300)
    assert sorted(output.splitlines()) == ["rank 0 got 2.0", "rank 1 got 0.0", "rank 2 got 1.0"]
