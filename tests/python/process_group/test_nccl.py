"""Stock PyTorch on symm's libnccl. The ranks import nothing of symm's."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import symm

SYMMCTL = Path(symm.__file__).parent / "bin/symmctl"
LIBRARY = Path(symm.__file__).parent / "lib/nccl/libnccl.so.2"


def run(*command):
    done = subprocess.run(
        [SYMMCTL, "run", "--nccl", *command],
        capture_output=True,
        text=True,
        timeout=240,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def symbols(library, which):
    listed = subprocess.check_output(["nm", "-D", which, library], text=True)
    return {name for name in listed.split() if name.startswith(("nccl", "pnccl"))}


def test_it_has_every_symbol_of_torchs_nccl():
    theirs = Path(torch.__file__).parents[1] / "nvidia/nccl/lib/libnccl.so.2"
    assert symbols(theirs, "--defined-only") - symbols(LIBRARY, "--defined-only") == set()


def test_torch_loads_it_and_nothing_more_until_a_call():
    code = """if True:
        import ctypes, os, torch.cuda.nccl
        print(open("/proc/self/maps").read())
        ctypes.CDLL(os.environ["VLLM_NCCL_SO_PATH"])
        print("==", torch.cuda.nccl.unique_id()[:8])"""
    before, after = run("--", sys.executable, "-c", code).split("==")
    assert "libsymm" not in before
    assert "b'symm-id1'" in after


@pytest.mark.parametrize(
    "given, recorded, wait",
    [
        ({}, 0, 500),
        ({"TORCH_FR_BUFFER_SIZE": "9", "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": "7"}, 1, 7),
        ({"TORCH_NCCL_TRACE_BUFFER_SIZE": "9"}, 1, 500),
    ],
)
def test_torchs_watchdog_is_hurried_unless_the_user_chose(given, recorded, wait, monkeypatch):
    for name, value in given.items():
        monkeypatch.setenv(name, value)
    code = """if True:
        import json, os, torch, torch.distributed as dist
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        dist.all_reduce(torch.ones(1))
        trace = json.loads(torch._C._distributed_c10d._dump_fr_trace_json())
        print(len(trace.get("entries", [])), os.environ["TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC"])
        print(os.environ.get("TORCH_NCCL_DUMP_ON_TIMEOUT", 1))
        dist.destroy_process_group()"""
    assert run("--", sys.executable, "-c", code).endswith(f"{recorded} {wait}\n{recorded}\n")


def test_training_and_collectives(device, tmp_path):
    if device == "cpu":
        pytest.skip("NCCL is for GPUs")
    script = Path(__file__).with_name("nccl_rank.py")
    output = run("-n", "3", "--", sys.executable, script, tmp_path / "store", SYMMCTL)
    names = [group["name"] for group in json.loads(output)["groups"]]
    assert any(name.startswith("nccl-") for name in names)
