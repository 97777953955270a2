#!/usr/bin/env python3
"""Times eager dist.all_reduce beside NCCL and gloo, and a Triton put beside cudaMemcpyAsync.

Needs the symm package. docs/benchmarks.md has the method.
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
from report import cell, human, ratio, summary, table

import symm


def run(ranks, plan, env, script="torch_rank.py"):
    """What rank 0 reports."""
    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        command = [Path(symm.__file__).parent / "bin/symmctl", "run", "-n", str(ranks)]
        command += ["--mps"] if plan["device"] == "cuda" else []
        command += [
            "--",
            sys.executable,
            HERE / script,
            json.dumps({**plan, "folder": folder}),
        ]
        with subprocess.Popen(
            command, env={**os.environ, **SHARING, **env}, stdout=sys.stderr
        ) as job:
            try:
                job.wait(plan["timeout"])
            except subprocess.TimeoutExpired:
                job.terminate()
        if job.returncode != 0:
            sys.exit(f"the job of {ranks} ranks failed")
        return json.loads(Path(folder, "times").read_text())


def show(title, peer, times_by_ranks):
    rows, ratios = [], []
    for ranks, times in times_by_ranks.items():
        for nbytes, ours, *theirs in zip(GRID, times["symm"], *times["peers"], strict=True):
            ratios.append(ratio(ours, *theirs))
            rows.append(
                [str(ranks), human(nbytes), cell(ours), cell(min(theirs)), cell(ratios[-1], 2, "x")]
            )
    print(f"### {title} (us)\n", *table(["ranks", "size", "symm", peer, "ratio"], rows), sep="\n")
    print(summary(f"Over {peer}", ratios), end="\n\n", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", type=Path, help="NCCL 2.30.3 or later; without it, the CPU only")
    parser.add_argument("--ranks", type=int, nargs="+", choices=(2, 4, 8), default=[2, 4, 8])
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each job")
    options = parser.parse_args()
    plan = {"sizes": GRID, "timeout": options.timeout}

    show("Eager all-reduce on the CPU", "gloo", {2: run(2, {**plan, "device": "cpu"}, {})})
    if options.nccl is None:
        return
    # torch's own copy of NCCL refuses ranks that share a GPU.
    env = {"LD_PRELOAD": str(options.nccl.resolve())}
    times = {ranks: run(ranks, {**plan, "device": "cuda"}, env) for ranks in options.ranks}
    show("Eager all-reduce on the GPU", "NCCL", times)
    if puts := times.get(2, {}).get("puts"):
        copy = puts["cudaMemcpyAsync"]
        rows = [[name, cell(time), cell(time / copy, 2, "x")] for name, time in puts.items()]
        print("### 64 MiB to a peer\n", *table(["by", "us", "over the copy"], rows), sep="\n")


if __name__ == "__main__":
    main()
