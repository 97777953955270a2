#!/usr/bin/env python3
"""Compares SGLang with and without symm's plug-in, at tensor parallelism 2.

  make      saves a random Qwen3, whose norms SGLang can fuse: 8 layers of the shape of Llama-3-8B's
  results   the tokens, the logits and the profiler's kernels
  failures  a killed rank

Needs SGLang and the symm package. With one GPU, run it without MPS.
"""

import argparse
import json
import os
import sys
import time

from engines import Engine, check, compare_tokens, distance, main, save_random_model, show_kernels


def make(options: argparse.Namespace) -> None:
    save_random_model(options.model, "qwen3", layers=8)


def results(options: argparse.Namespace) -> None:
    if "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        sys.exit("SGLang's all-reduce waits on every multiprocessor: run it without MPS")
    fusion = {"flashinfer_allreduce_fusion_backend": "trtllm"}
    engines = stock, ours, stock_fused, fused = [
        Engine(options, "stock", None),
        Engine(options, "symm", "--sglang"),
        Engine(options, "stock fused", None, **fusion),
        Engine(options, "symm fused", "--sglang", **fusion),
    ]
    compare_tokens(stock, ours)
    rounding, ours_off = distance(stock_fused, stock), distance(fused, stock)
    check(
        0 < ours_off <= 2 * rounding,
        f"the fused norm moves a log-probability by at most {ours_off:.4f}, and FlashInfer's by "
        f"{rounding:.4f}",
    )
    show_kernels(stock, "cross_device|all_reduce|shot")
    show_kernels(stock_fused, "flashinfer")
    show_kernels(ours, "symm::kernels")
    show_kernels(fused, "symm::kernels.*norm")
    for engine in engines:
        engine.ask_to_stop()


def failures(options: argparse.Namespace) -> None:
    engine = Engine(options, "killed", "--sglang")
    expected = engine("generate", 1, 24)[0]
    engine.run_until_exit("kill", 1, len(expected))
    seconds = time.time() - float(engine.logged(r"killing at (\S+)")[0])
    emitted = json.loads(engine.logged(r"emitted (\[.*\])")[-1])
    check(
        len(emitted) < len(expected) and emitted == expected[: len(emitted)],
        f"{len(emitted)} right tokens",
    )
    errors = engine.logged(r"DistBackendError: symm.*rank 1 died.*")
    check(bool(errors), f"the engine has ended {seconds:.2f} s after killing rank 1: {errors[:1]}")


if __name__ == "__main__":
    sys.exit(
        main(__doc__, "sglang_engine", {"make": make, "results": results, "failures": failures})
    )
