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


def test_training_and_collectives(device, tmp_path):
    if device == "cpu":
        pytest.skip("NCCL is for GPUs")
    script = Path(__file__).with_name("nccl_rank.py")
    output = run("-n", "3", "--", sys.executable, script, tmp_path / "store", SYMMCTL)
    names = [group["name"] for group in json.loads(output)["groups"]]
    assert any(name.startswith("nccl-") for name in names)
