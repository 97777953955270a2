#!/usr/bin/env python3
"""Compares results and times of the same programs on symm's libnccl and on NCCL, under MPS.

Needs a GPU, and NCCL 2.30.3 or later. docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from compare import GRID
from jobs import HERE, SHARING
from report import best, cell, human, ratio, summary, table

OPS = ("all_reduce", "all_gather", "reduce_scatter")
LARGE_COUNT = 300_007


def run(options, ranks, program, arguments, nccl_settings=None):
    """The lines that it prints: on NCCL if there are settings for it, and otherwise on symm."""
    command = [options.build / "bin/symmctl", "run", "-n", str(ranks), "--mps"]
    env = {**os.environ, **SHARING}
    if nccl_settings is None:
        command.append("--nccl")
    else:
        env |= {**nccl_settings, "LD_PRELOAD": str(options.nccl.resolve())}
    with tempfile.TemporaryDirectory() as folder:
        command += ["--", options.build / "test" / program, f"{folder}/id", *map(str, arguments)]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as job:
            try:
                output, _ = job.communicate(timeout=options.timeout)
            except subprocess.TimeoutExpired:
                job.terminate()
    if job.returncode != 0:
        library = "symm" if nccl_settings is None else "NCCL"
        sys.exit(f"{program} failed on {library} with {ranks} ranks")
    return output.splitlines()


def compare_results(options, ranks):
    ours = run(options, ranks, "nccl_results", [LARGE_COUNT])
    theirs = run(options, ranks, "nccl_results", [LARGE_COUNT], {"NCCL_MAX_CTAS": "16"})
    if ours != theirs:
        sys.exit("\n".join(["the results differ:", *sorted(set(ours) ^ set(theirs))]))
    print(f"{ranks} ranks: all {len(ours)} results have the same bits\n", flush=True)


def measure(options, ranks):
    most = str(128 // ranks)
    exactly = [{"NCCL_MIN_CTAS": n, "NCCL_MAX_CTAS": n} for n in sorted({most, "16"})]
    for settings in (None, {"NCCL_MAX_CTAS": most}, *exactly):
        for line in run(options, ranks, "nccl_time", GRID, settings):
            yield {"ranks": ranks, "ours": settings is None, **json.loads(line)}


def show(records, ranks_run):
    for how, title in (("graph", "In a graph"), ("eager", "Eager")):
        rows, ratios = [], {op: [] for op in OPS}
        for ranks, nbytes in ((ranks, nbytes) for ranks in ranks_run for nbytes in GRID):
            rows.append([str(ranks), human(nbytes)])
            for op in OPS:
                here = {"ranks": ranks, "bytes": nbytes, "op": op}
                times = [best(records, how, ours=ours, **here) for ours in (True, False)]
                ratios[op].append(ratio(*times))
                rows[-1] += [*map(cell, times), cell(ratios[op][-1], 2, "x")]
        headings = [heading for op in OPS for heading in (op, "NCCL", "ratio")]
        print(f"### {title} (us)\n", *table(["ranks", "size", *headings], rows), sep="\n")
        print(*(summary(op, ratios[op]) for op in OPS), "", sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", type=Path, required=True)
    parser.add_argument("--build", type=Path, default=HERE.parents[1] / "build")
    parser.add_argument("--ranks", type=int, nargs="+", choices=(2, 4, 8), default=[2, 4, 8])
    parser.add_argument(
        "--parts", nargs="+", choices=("results", "time"), default=["results", "time"]
    )
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each job")
    options = parser.parse_args()
    # With more ranks, sums of 8-bit floats would depend on their order.
    for ranks in options.ranks:
        if "results" in options.parts and ranks <= 4:
            compare_results(options, ranks)
    if "time" in options.parts:
        show([each for ranks in options.ranks for each in measure(options, ranks)], options.ranks)


if __name__ == "__main__":
    main()
