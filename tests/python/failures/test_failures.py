"""Each fault, in each way of issuing a call, for a program that only reads and for one that checks.

On a GPU these end contexts, so they must not run under MPS. `pytest -s` shows the times.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from ranks import running_daemon

import symm

CAUSES = {"dies": "rank 1 died", "late": "rank 1 is late", "disagrees": "ranks disagree"}


def jobs_of(api, device, role):
    modes = ["eager", "async", "graph"]
    if device == "cpu":
        modes = modes[: 1 if api == "triton" else 2]
    return [f"{fault}-{mode}-{role}" for fault in CAUSES for mode in modes]


def cause_of(api, job):
    fault = job.split("-")[0]
    return "a kernel on rank 1" if (api, fault) == ("triton", "disagrees") else CAUSES[fault]


@pytest.mark.parametrize("api", ["core", "symm", "nccl", "triton"])
def test_no_program_sees_a_failed_calls_output(api, device, shim, tmp_path):
    if (api, device) == ("nccl", "cpu"):
        pytest.skip("NCCL is for GPUs")
    play_and_check(api, device, tmp_path)


def test_nor_does_one_on_the_simulated_driver(tmp_path, monkeypatch):
    driver = (Path(symm.__file__).parent / "bin").resolve().parent / "test/libsimulated_driver.so"
    if not driver.exists():
        pytest.skip("only a build tree has the simulated driver")
    monkeypatch.setenv("SYMM_CUDA_DRIVER", str(driver))
    monkeypatch.setenv("SYMM_NVML", str(driver))
    monkeypatch.setenv("SYMM_SIMULATED_NODE", str(tmp_path / "node"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0,1,2")
    with running_daemon() as folder:
        monkeypatch.setenv("SYMM_RUNTIME_DIR", folder)
        play_and_check("core", "simulated", tmp_path)


def play_and_check(api, device, tmp_path):
    readers = jobs_of(api, device, "reads")
    # PyTorch has no blocking check for NCCL. tests/failures has NCCL's own.
    checkers = [] if api == "nccl" else jobs_of(api, device, "checks")
    deaths = [job for job in checkers if job.startswith("dies")]
    batches = ["+".join(readers), *deaths, "+".join(checkers[len(deaths) :])]
    script = Path(__file__).with_name("failing_ranks.py")
    command = [sys.executable, script, api, device, tmp_path, *filter(None, batches)]
    if api == "nccl":
        command[:0] = [Path(symm.__file__).parent / "bin/symmctl", "run", "--nccl", "--"]
    path = os.pathsep.join([str(script.parents[1] / "kernels"), os.environ.get("PYTHONPATH", "")])
    subprocess.run(command, check=True, timeout=600, env={**os.environ, "PYTHONPATH": path})

    def read(job, rank, kind):
        return (tmp_path / f"{job}.{rank}.{kind}").read_text()

    def since_the_fault(job, text):
        return float(text) - float(re.search("fault at (.*)", read(job, 1, "out"))[1])

    for job in readers:
        status, ended = read(job, 0, "end").split()
        assert read(job, 0, "out") == "sum 2\n" * 3, job + read(job, 0, "err")
        assert cause_of(api, job) in read(job, 0, "err"), job
        assert status != "0", job
        print(f"{api} {job}: status {status} after {since_the_fault(job, ended):.2f} s")
    for job in checkers:
        for rank in (0, 2):
            output, errors = read(job, rank, "out"), read(job, rank, "err")
            heard = re.fullmatch("(?:sum 3\n){3}heard at (.*)\nregrouped 2\n", output)
            assert heard and read(job, rank, "end").startswith("0 "), job + output + errors
            assert cause_of(api, job) in errors, job
        print(f"{api} {job}: heard after {since_the_fault(job, heard[1]):.3f} s")
