#!/usr/bin/env python3
"""Compares SGLang with and without symm's plug-in, at tensor parallelism 2.

  make      saves a random Qwen3, whose norms SGLang can fuse: 8 layers of the shape of Llama-3-8B's
  speed     decoding in interleaved runs, the tokens, the logits and the profiler's kernels
  failures  a killed rank

Needs SGLang and the symm package. With one GPU, run `speed` under MPS and `failures` without it.
docs/serving.md has the method.
"""

import argparse
import json
import sys
import time

from engines import (
    Engine,
    check,
    compare_speed,
    compare_tokens,
    distance,
    main,
    save_random_model,
    show_kernels,
)
from jobs import write_csv

# About two steps of bfloat16 at the size of this model's largest logits.
ROUNDING = 0.125


def make(options: argparse.Namespace) -> None:
    save_random_model(options.model, "qwen3", layers=8)


def speed(options: argparse.Namespace) -> None:
    stock, ours = Engine(options, "stock", None), Engine(options, "symm", "--sglang")
    fused = Engine(options, "symm fused", "--sglang", flashinfer_allreduce_fusion_backend="auto")
    for engine in (stock, ours, fused):
        engine("generate", 1, 2)
    records = compare_speed(options, stock, ours, wanted=0.97)
    records += compare_speed(options, stock, fused, wanted=0.97)
    compare_tokens(stock, ours)
    off = distance(fused, stock)
    check(off <= ROUNDING, f"the fused norm moves a log-probability by at most {off:.4f}")
    if options.csv:
        write_csv(options.csv, list(records[0]), records)
    show_kernels(stock, "cross_device|all_reduce|shot")
    show_kernels(ours, "symm::kernels")
    show_kernels(fused, "symm::kernels.*norm")
    for engine in (stock, ours, fused):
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
    errors = engine.logged(r"symm.*rank 1.*")
    check(bool(errors), f"the engine has ended {seconds:.2f} s after killing rank 1: {errors[:1]}")


if __name__ == "__main__":
    sys.exit(main(__doc__, "sglang_engine", {"make": make, "speed": speed, "failures": failures}))
