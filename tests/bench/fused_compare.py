#!/usr/bin/env python3
"""Times the fused operations beside NCCL, cuBLAS and PyTorch's own, under MPS.

Needs the symm package, a GPU, and NCCL 2.30.3 or later. docs/benchmarks.md has the method.
"""

import argparse
import json
from pathlib import Path

from report import best, cell, ratio, select, summary, table
from torch_compare import run

PARTS = ("matmul", "norm", "moe")


def measure(options, ranks):
    """A process has one symmetric-memory backend, and NCCL reads its settings once."""
    most = str(128 // ranks)
    exactly = dict.fromkeys(("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_SYM_CTAS"), most)
    plan = {"device": "cuda", "timeout": options.timeout, "parts": options.parts}
    plan["nccl"] = options.nccl and str(options.nccl.resolve())
    passes = [("SYMM", exactly), ("CUDA", {"NCCL_MAX_CTAS": most})]
    for backend, env in passes if options.nccl else passes[:1]:
        preload = {"LD_PRELOAD": plan["nccl"]} if options.nccl else {}
        for record in run(ranks, {**plan, "backend": backend}, env | preload, "fused_rank.py"):
            yield {"ranks": ranks, "backend": backend, **record}


def cells(records, kind):
    chosen = select(records, kind=kind)
    for ranks, tokens in sorted({(each["ranks"], each["tokens"]) for each in chosen}):
        yield [str(ranks), str(tokens)], select(chosen, ranks=ranks, tokens=tokens)


def show(title, headings, rows, ratios):
    if rows:
        print(f"### {title} (us)\n", *table(["ranks", "tokens", *headings], rows), sep="\n")
        print(summary("Over the best peer", ratios), end="\n\n")


def show_products(records, kind):
    """The GPU's clock drifts, so a ratio is of times taken in turns: the lower of two passes."""
    rows, ratios = [], []
    for label, found in cells(records, kind):
        by_pass = [
            [best(found, "us", who=who, backend=backend) for who in ("symm", "torch", "nccl")]
            for backend in ("SYMM", "CUDA")
        ]
        ratios.append(min(filter(None, (ratio(*times) for times in by_pass)), default=None))
        times = [best(found, "us", who=who) for who in ("symm", "torch", "nccl", "products")]
        overlap = best(found, "overlap", who="trace")
        rows.append(
            [
                *label,
                *(cell(each, 0) for each in times),
                cell(ratios[-1], 2, "x"),
                cell(overlap, 0, "%"),
            ]
        )
    show(kind, ["symm", "torch", "NCCL", "products alone", "ratio", "overlap"], rows, ratios)


def show_beside(records, kind, ours, peers):
    rows, ratios = [], []
    for label, found in cells(records, kind):
        times = [best(found, "us", who=who) for who in (*ours, *peers)]
        ratios.append(ratio(times[0], *times[len(ours) :]))
        rows.append([*label, *map(cell, times), cell(ratios[-1], 2, "x")])
    show(kind, [*ours, *peers, "ratio"], rows, ratios)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", type=Path, help="without it, symm alone is timed")
    parser.add_argument("--ranks", type=int, nargs="+", choices=(2, 4, 8), default=[2, 4, 8])
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each job")
    parser.add_argument("--json", type=Path, help="also write every measurement here")
    options = parser.parse_args()
    records = []
    try:
        for ranks in options.ranks:
            records.extend(measure(options, ranks))
    finally:
        if options.json:
            options.json.write_text(json.dumps(records))
        show_products(records, "All-gather and matmul")
        show_products(records, "Matmul and reduce-scatter")
        show_beside(records, "All-reduce and RMSNorm", ["symm", "symm, plain"], ["torch", "NCCL"])
        show_beside(records, "Dispatch and combine", ["symm", "symm, in a graph"], ["NCCL"])


if __name__ == "__main__":
    main()
