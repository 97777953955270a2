"""Runs one class of a PyTorch test file on symm, with the tests' bodies unchanged.

The ranks that the class spawns import this file too, which is how they get the same changes.
"""

import importlib
import json
import os
import sys
import unittest
from pathlib import Path
from types import SimpleNamespace

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from torch.testing._internal import common_distributed, common_utils

import symm.torch

PLAN = json.loads(os.environ["SYMM_CONFORMANCE"])
RANKS = 4
ON_GPU = PLAN["device"] == "cuda"


def no_condition(*_arguments, **_options):
    return lambda test: test


def use_the_symm_backend():
    initialize = dist.init_process_group
    dist.init_process_group = lambda backend=None, **options: initialize("symm", **options)


class MeetsAfterFill(torch.Tensor):
    """Three cases zero a flag with no barrier, so a quick peer's signal can be erased."""

    def fill_(self, value):
        plain = self.as_subclass(torch.Tensor).fill_(value)
        dist.barrier()
        return plain


def prepare_triton():
    os.environ["TRITON_INTERPRET"] = "0" if ON_GPU else "1"
    symm.torch.answer_to("NVSHMEM")
    inductor_utils = importlib.import_module("torch.testing._internal.inductor_utils")
    inductor_utils.IS_H100, inductor_utils.requires_triton = True, no_condition
    handle = symm_mem._SymmetricMemory
    get_pad = handle.get_signal_pad
    handle.get_signal_pad = lambda *a, **k: get_pad(*a, **k).as_subclass(MeetsAfterFill)


def load():
    symm_mem.set_backend("SYMM")
    use_the_symm_backend()
    common_distributed.skip_if_lt_x_gpu = common_utils.requires_cuda_p2p_access = no_condition
    if PLAN["suite"] == "triton":
        prepare_triton()
    if PLAN["suite"] == "symm-kernels" and PLAN["class"] != "AsyncTPTest":
        symm.torch.route_ops()
        common_distributed.requires_multicast_support = no_condition

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(PLAN["file"]).parent))
    module = importlib.import_module(Path(PLAN["file"]).stem)
    tests = getattr(module, PLAN["class"])
    tests.world_size = RANKS
    if ON_GPU:
        tests.device = property(
            lambda self: torch.device("cuda", self.rank % torch.cuda.device_count())
        )
    else:
        tests.device = torch.device("cpu")
        module.device_module = SimpleNamespace(set_device=lambda _: None)
    return tests


class Report(unittest.TestResult):
    """Writes each outcome at once, so that a hang loses no earlier one."""

    def note(self, test, outcome):
        with Path(PLAN["report"]).open("a") as report:
            print(json.dumps([test.id().split(".", 1)[-1], outcome]), file=report)

    def addSuccess(self, test):
        self.note(test, "passed")

    def addSkip(self, test, reason):
        self.note(test, f"skipped: {reason.split(', skipping')[0]}")

    def addError(self, test, error):
        self.note(test, f"failed: {str(error[1])[-2000:]}")

    addFailure = addError


TESTS = load()
if __name__ == "__main__":
    unittest.defaultTestLoader.loadTestsFromTestCase(TESTS).run(Report())
