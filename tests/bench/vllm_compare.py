#!/usr/bin/env python3
"""Compares vLLM with and without symm's plug-in, at tensor parallelism 2.

  make      saves a random Llama of 8.4 GB: 18 layers of the shape of Llama-3-8B's
  speed     decoding in interleaved runs, the tokens, the logits and the profiler's kernels
  failures  a killed rank, a restart from the weight cache, and sleep mode
  memory    a restart of one rank that fills an otherwise idle GPU

Needs vLLM and the symm package. With one GPU, run `speed` under MPS and `failures` without it.
docs/benchmarks.md has the method.
"""

import argparse
import os
import statistics
import sys
from typing import Any

from engine_requests import BATCHES
from engines import (
    Engine,
    check,
    compare_tokens,
    distance,
    main,
    save_random_model,
    show_kernels,
)
from jobs import write_csv

WANTED_SPEED_UP = 1.08


def make(options: argparse.Namespace) -> None:
    save_random_model(options.model, "llama", layers=18)


def warm_up(engines: list[Engine]) -> None:
    """None runs until all have started, so that only one uses the GPU at a time."""
    for engine in engines:
        engine.await_start()
    for engine in engines:
        engine("generate", 1, 2)


def compare_speed(options: argparse.Namespace, stock: Engine, ours: Engine) -> list[dict[str, Any]]:
    records = []
    for batch in BATCHES:
        times: dict[Engine, list[float]] = {stock: [], ours: []}
        for run in range(options.runs + 1):
            for engine in (stock, ours)[:: 1 if run % 2 else -1]:
                times[engine].append(engine("milliseconds_a_token", batch, options.tokens))
        theirs, mine = (each[1:] for each in times.values())  # The first run warms up.
        ratios = [one / other for one, other in zip(theirs, mine, strict=True)]
        ratio, theirs, mine = (statistics.median(each) for each in (ratios, theirs, mine))
        check(
            ratio >= WANTED_SPEED_UP,
            f"{ours.name}, batch {batch}: {mine:.3f} ms a token against {theirs:.3f}, "
            f"{ratio:.3f}x ({min(ratios):.3f}x to {max(ratios):.3f}x)",
        )
        records.append({"engine": ours.name, "batch": batch, "stock_ms": theirs, "symm_ms": mine})
    return records


def speed(options: argparse.Namespace) -> None:
    """The engines start together, and then take turns."""
    stock, ours = Engine(options, "stock", None), Engine(options, "symm", "--vllm")
    engines = [stock, ours]
    if options.compile:
        library = options.prefix.resolve() / "test/libflashinfer_share.so"
        os.environ["FLASHINFER_SHARE_LIBRARY"] = str(library)
        stock_compiled = Engine(options, "stock compiled", None, compiled=True)
        fused = Engine(options, "symm compiled", "--vllm", compiled=True)
        engines += [stock_compiled, fused]
    warm_up(engines)
    records = compare_speed(options, stock, ours)
    compare_tokens(stock, ours)
    if options.compile:
        records += compare_speed(options, stock_compiled, fused)
        rounding, ours_off = distance(stock, stock_compiled), distance(fused, stock_compiled)
        check(
            ours_off <= 2 * rounding,
            f"the fused norm moves a log-probability by at most {ours_off:.4f}, and torch.compile "
            f"alone by {rounding:.4f}",
        )
    if options.csv:
        write_csv(options.csv, list(records[0]), records)
    # Last, since a process that has been profiled launches more slowly.
    # With any other kernels of stock vLLM's, the comparison is not with its defaults.
    show_kernels(stock, "cross_device|multimem|shot|flashinfer")
    show_kernels(ours, "symm::kernels")
    if options.compile:
        show_kernels(stock_compiled, "flashinfer")
        show_kernels(fused, "symm::kernels.*norm")
    for engine in engines:
        engine.ask_to_stop()


def kill(engine: Engine, rank: int, expected: list[int], limit: float, names: bool) -> None:
    result = engine("kill", rank, len(expected))
    emitted, ending, seconds = result["emitted"], result["ending"], result["seconds"]
    check(emitted == expected[: len(emitted)], f"{engine.name}: {len(emitted)} right tokens")
    check(
        len(emitted) < len(expected)
        and seconds <= limit
        and (f"rank {rank}" in ending or not names),
        f"{engine.name}: {seconds:.2f} s after killing rank {rank}, {ending}",
    )
    engine.stop()


def failures(options: argparse.Namespace) -> None:
    def tokens_of(engine: Engine) -> list[int]:
        return engine("generate", 1, 24)[0]

    first = Engine(options, "first start", "--vllm", load_format="symm")
    libnccl = Engine(options, "libnccl", "--nccl", disable_custom_all_reduce=True)
    sleeper = Engine(options, "sleep mode", "--vllm", enable_sleep_mode=True)
    expected = tokens_of(first)
    kill(first, 1, expected, limit=1, names=True)
    restarts = [Engine(options, f"restart {n}", "--vllm", load_format="symm") for n in (1, 2)]
    kill(libnccl, 1, tokens_of(libnccl), limit=10, names=False)

    published = sorted(first.logged(r"symm has published .* as (\S+) in"))
    for engine in restarts:
        check(tokens_of(engine) == expected, f"{engine.name}: the same tokens")
        attached = engine.logged(r"symm has attached (\S+) GiB of weights as (\S+) in (\S+) s")
        check(
            len(attached) == 2
            and sorted(name for _, name, _ in attached) == published
            and all(float(seconds) < 1 for _, _, seconds in attached),
            f"{engine.name}: has the first start's copy, as (GiB, buffer, seconds) {attached}; "
            f"vLLM says {engine.logged('Model loading took .*')}",
        )

    # Only now, since vLLM asserts that the GPU has no less free memory after sleeping.
    check(tokens_of(sleeper) == expected, "the weight cache gives the tokens of vLLM's loader")
    sleeper("sleep_and_wake")
    check(tokens_of(sleeper) == expected, "the same tokens after sleeping")
    sleeper.ask_to_stop()

    restarts[1].ask_to_stop()
    kill(restarts[0], 0, expected, limit=1, names=True)


def memory(options: argparse.Namespace) -> None:
    """With vLLM's own sizing of the KV cache, which two ranks on one GPU would upset."""
    settings = {
        "load_format": "symm",
        "tensor_parallel_size": 1,
        "gpu_memory_utilization": 0.92,
        "kv_cache_memory_bytes": None,
    }
    blocks = []
    for name in ("full GPU", "full GPU restart"):
        engine = Engine(options, name, "--vllm", **settings)
        blocks.append(engine("kv_cache_blocks"))
        engine.stop()
    check(bool(engine.logged("symm has attached")), "the restart has attached the weights")
    check(abs(blocks[1] / blocks[0] - 1) < 0.02, f"the KV caches have {blocks} blocks")


if __name__ == "__main__":
    actions = {"make": make, "speed": speed, "failures": failures, "memory": memory}
    sys.exit(main(__doc__, "vllm_engine", actions))
