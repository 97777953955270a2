#!/usr/bin/env python3
"""Times a DDP step and an FSDP2 step of a Llama on the "symm" backend and on NCCL, under MPS.

Needs a GPU, the symm package, and NCCL 2.30.3 or later. docs/benchmarks.md has the method.
"""

import argparse
import math
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from jobs import add_job_arguments, existing_file, read_records, run_ranks, variables, write_csv
from report import Record, best, cell, ratio, select, table

KINDS = ("ddp", "fsdp2")
# Sums are done in different orders, and attention's gradients in no fixed one.
TOLERANCE = 0.01


def symm_contender(text: str = "") -> Record:
    settings = variables(text) if text else {}
    blocks = int(settings.pop("blocks", 0))
    name = f"symm {text}".strip()
    return {"name": name, "backend": "symm", "blocks": blocks, "settings": settings}


def contenders(options: argparse.Namespace, ranks: int) -> list[Record]:
    # Any more, and the ranks' blocks would not fit on one GPU together.
    counts = [blocks for blocks in options.nccl_blocks if blocks * ranks <= 128]
    nccl = [{"name": f"NCCL {n}", "backend": "nccl", "blocks": n, "settings": {}} for n in counts]
    return [symm_contender(), *options.symm, *nccl]


def difference(record: Record, reference: Record) -> float:
    """The largest relative one, over each rank's first gradient norm and its losses."""
    found = [
        abs(value - expected) / abs(expected)
        for ours, theirs in zip(record["checked"], reference["checked"], strict=True)
        for value, expected in zip(ours, theirs, strict=True)
    ]
    return max(found) if all(map(math.isfinite, found)) else math.inf


def compare(records: list[Record]) -> Iterator[Record]:
    for ranks, kind in sorted({(each["ranks"], each["kind"]) for each in records}):
        here = select(records, ranks=ranks, kind=kind)
        for each in here:
            times = ratio(each["ms"], best(here, "ms", backend="nccl"))
            yield each | {"ratio": times, "difference": difference(each, here[-1])}


def render(records: list[Record]) -> Iterator[str]:
    rows = [
        [
            str(each["ranks"]),
            each["kind"],
            each["name"],
            cell(each["ms"]),
            cell(each["ratio"], 3, "x"),
            f"{each['checked'][0][1]:.3f} to {each['checked'][0][-1]:.3f}",
            f"{each['difference']:.1e}" + " WRONG" * (each["difference"] > TOLERANCE),
        ]
        for each in records
    ]
    yield "### A training step. The ratio is NCCL's best time over this one\n"
    yield from table(["ranks", "step", "backend", "ms", "ratio", "loss", "difference"], rows)


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", type=existing_file, required=True, help="its libnccl.so.2")
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4])
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS))
    parser.add_argument("--nccl-blocks", type=int, nargs="*", default=[8, 16, 32, 64])
    parser.add_argument(
        "--symm",
        type=symm_contender,
        nargs="+",
        default=[],
        metavar="NAME=VALUE,...",
        help="also time symm with these variables set; blocks=N is its max_blocks option",
    )
    parser.add_argument("--steps", type=int, default=7, help="how many are timed")
    add_job_arguments(parser, timeout=90)
    return parser.parse_args()


def measure(options: argparse.Namespace, output: Path) -> bool:
    for ranks in options.ranks:
        plan = {"contenders": contenders(options, ranks), "kinds": options.kinds}
        plan |= {"steps": options.steps, "output": str(output), "store": f"{output}.{ranks}"}
        # torch's own copy of NCCL refuses ranks that share a GPU.
        if not run_ranks(options, ranks, "training_rank", plan, {"LD_PRELOAD": str(options.nccl)}):
            print(f"FAILED at {ranks} ranks", file=sys.stderr)
            return False
    return True


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        complete = measure(options, Path(folder, "records"))
        records = list(compare(read_records(Path(folder, "records"))))
    if options.csv:
        columns = ["ranks", "kind", "name", "ms", "least", "most", "difference"]
        write_csv(options.csv, columns, records)
    print("", *render(records), sep="\n")
    return 0 if complete and all(each["difference"] <= TOLERANCE for each in records) else 1


if __name__ == "__main__":
    sys.exit(main())
