"""Runs one class of a PyTorch test file on symm, with the tests' bodies unchanged.

The ranks that the class spawns import this file too, which is how they get the same changes.
"""

import faulthandler
import importlib
import json
import os
import signal
import sys
import traceback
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
NAME_TORCHS_KERNELS = (
    "AsyncTPTest.test_fused_all_gather_matmul_native",
    "AsyncTPTest.test_multimem_all_gather_matmul",
)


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
    # Importing these helpers would spend over a minute trying out a C++ compiler that no case uses.
    importlib.import_module("torch._inductor.config").cpp.cxx = ("none",)
    inductor_utils = importlib.import_module("torch.testing._internal.inductor_utils")
    inductor_utils.IS_H100, inductor_utils.requires_triton = True, no_condition
    handle = symm_mem._SymmetricMemory
    get_pad = handle.get_signal_pad
    handle.get_signal_pad = lambda *a, **k: get_pad(*a, **k).as_subclass(MeetsAfterFill)


def order_the_native_matmul():
    """torch zeroes that kernel's signals after forking the stream that sets them.

    Behind a slow barrier, as on a shared GPU, the zeros can land last, and the kernel never ends.
    """
    write = symm_mem._SymmetricMemory.stream_write_value32

    def write_and_fork(*arguments, **options):
        write(*arguments, **options)
        symm_mem._get_backend_stream(priority=-1).wait_stream(torch.cuda.current_stream())

    symm_mem._SymmetricMemory.stream_write_value32 = staticmethod(write_and_fork)


def load():
    if PLAN["suite"] == "nccl":
        symm.torch.answer_to()
        # The file has an older spelling.
        common_distributed.MultiProcContinousTest = common_distributed.MultiProcContinuousTest
    else:
        symm_mem.set_backend("SYMM")
        use_the_symm_backend()
    common_distributed.skip_if_lt_x_gpu = common_utils.requires_cuda_p2p_access = no_condition
    if PLAN["suite"] == "triton":
        prepare_triton()
    if PLAN["suite"] == "torch-kernels":
        order_the_native_matmul()
    if PLAN["suite"] == "symm-kernels":
        symm.torch.route_ops()
        common_distributed.requires_multicast_support = no_condition

    sys.dont_write_bytecode = True
    sys.path.insert(0, str(Path(PLAN["file"]).parent))
    module = importlib.import_module(Path(PLAN["file"]).stem)
    # A class of tests for each kind of device is replaced by one for each.
    tests = getattr(module, PLAN["class"] + "CUDA", None) or getattr(module, PLAN["class"])
    tests.world_size = RANKS
    if ON_GPU:
        tests.device = property(
            lambda self: torch.device("cuda", self.rank % torch.cuda.device_count())
        )
    else:
        tests.device = torch.device("cpu")
        module.device_module = SimpleNamespace(set_device=lambda _: None)
    return tests


def name_of(test_id):
    return test_id.split(".", 1)[-1]


def note(test_id, outcome):
    """Writes at once, so that a hang loses nothing."""
    with Path(PLAN["report"]).open("a") as report:
        report.write(json.dumps([name_of(test_id), outcome]) + "\n")


def report_from_ranks(tests):
    """The parent hears the ranks in order, so one that waits for a failed peer hides the cause."""
    run = getattr(tests, "_run_test_given_id", None)

    def run_and_report(test_id, **options):
        try:
            run(test_id, **options)
        except unittest.SkipTest:
            raise
        except Exception:
            note(test_id, f"failed: rank {tests.rank}: {traceback.format_exc()[-3000:]}")
            raise

    if run is not None:
        tests._run_test_given_id = staticmethod(run_and_report)


class Report(unittest.TestResult):
    def startTest(self, test):
        note(test.id(), "running")

    def addSuccess(self, test):
        note(test.id(), "passed")

    def addSkip(self, test, reason):
        note(test.id(), f"skipped: {reason}")

    def addError(self, test, error):
        note(test.id(), f"failed: {str(error[1])[-2000:]}")

    addFailure = addError


def main():
    cases = list(unittest.defaultTestLoader.loadTestsFromTestCase(TESTS))
    suite = unittest.TestSuite()
    for case in cases[PLAN["shard"] :: PLAN["shards"]]:
        name = name_of(case.id())
        if PLAN["suite"] == "symm-kernels" and name.startswith(NAME_TORCHS_KERNELS):
            note(case.id(), "skipped: it looks for one of torch's kernels by name")
        elif name not in PLAN["done"]:
            suite.addTest(case)
    suite.run(Report())


faulthandler.register(signal.SIGUSR1, all_threads=False)
TESTS = load()
report_from_ranks(TESTS)
if __name__ == "__main__":
    main()
