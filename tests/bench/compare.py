#!/usr/bin/env python3
"""Times collectives and set-up in symm, NCCL and PyTorch's symmetric memory, and prints ratios.

Needs a GPU, PyTorch's CUDA build, and NCCL 2.30.3 or later (`pip install nvidia-nccl-cu13`).
docs/benchmarks.md has the method.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import uuid
from pathlib import Path
from typing import Any

from jobs import HERE, SHARING, write_csv
from report import EQUAL_BLOCKS, GRID_COLUMNS, OPS, best_times, render

GRID = [1 << 10, 16 << 10, 256 << 10, 1 << 20, 8 << 20, 64 << 20]


def passes(ranks: int, ops: list[str]) -> list[tuple[dict[str, int], list[dict[str, Any]]]]:
    """NCCL reads its settings once a process, so each takes a pass. The report takes its best."""
    most = 128 // ranks  # Any more, and the ranks' blocks would not fit on one GPU together.

    def nccl(blocks: int, setting: str) -> dict[str, Any]:
        return {
            "library": "nccl",
            "cap": blocks,
            "setting": f"{setting} {blocks} blocks",
            "ops": ops,
        }

    only_all_reduce = [op for op in ops if op == "all_reduce"]
    first = [
        {"library": "symm", "cap": 0, "ops": ops},
        {"library": "symm", "cap": EQUAL_BLOCKS, "ops": only_all_reduce, "plain": False},
        nccl(most, "up to"),
        {"library": "torch", "ops": ops, "plain": False},
    ]
    found = [({"NCCL_MAX_CTAS": most}, first)]
    for blocks in sorted({most, min(most, EQUAL_BLOCKS)}):
        forced = dict.fromkeys(("NCCL_MIN_CTAS", "NCCL_MAX_CTAS", "NCCL_SYM_CTAS"), blocks)
        found.append((forced, [nccl(blocks, "exactly")]))
    if copied := [op for op in ops if op in ("all_gather", "all_to_all")]:
        engines = nccl(most, "copy engines, up to") | {"ops": copied, "plain": False}
        found.append(({"NCCL_MAX_CTAS": most, "NCCL_CTA_POLICY": 2}, [engines]))
    return found


def run_pass(options: argparse.Namespace, ranks: int, plan: object, env: dict[str, str]) -> bool:
    command = [str(options.prefix / "bin/symmctl"), "run", "--mps", "-n", str(ranks), "--"]
    command += [sys.executable, str(HERE / "rank.py"), json.dumps(plan)]
    with subprocess.Popen(command, env=env, stdout=sys.stderr) as process:
        try:
            return process.wait(options.timeout) == 0
        except subprocess.TimeoutExpired:
            process.terminate()
            return False


def is_kept(record: dict[str, Any], options: argparse.Namespace) -> bool:
    """Whether it is a peer's, and of a cell that this run times."""
    if record.get("library", "symm") == "symm" or record["ranks"] not in options.ranks:
        return False
    return "bytes" not in record or (
        record["kind"] in options.ops and record["bytes"] in options.sizes
    )


def measure(options: argparse.Namespace, folder: Path) -> tuple[list[dict[str, Any]], int]:
    """The records, and how many passes failed."""
    output = (options.json or folder / "records.jsonl").resolve()
    earlier = options.peers_from.read_text().splitlines(True) if options.peers_from else []
    output.write_text("".join(line for line in earlier if is_kept(json.loads(line), options)))
    failures = 0
    common = {
        "symm": str(options.prefix / "lib/libsymm.so"),
        "nccl": str(options.nccl.resolve()),
        "sizes": options.sizes,
        "output": str(output),
        "patience": options.timeout / 2,
    }
    for ranks in options.ranks:
        for settings, entries in passes(ranks, options.ops):
            if options.peers_from:
                entries = [entry for entry in entries if entry["library"] == "symm"]
            if not entries:
                continue
            print(f"{ranks} ranks: {settings}", file=sys.stderr)
            env = {**os.environ, **SHARING, "SYMM_RUNTIME_DIR": str(folder)}
            env |= {name: str(value) for name, value in settings.items()}
            plan = {**common, "entries": entries, "store": str(folder / uuid.uuid4().hex)}
            failures += not run_pass(options, ranks, plan, env)
    return [json.loads(line) for line in output.read_text().splitlines()], failures


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nccl", type=Path, required=True, help="the libnccl.so.2 to time")
    parser.add_argument(
        "--prefix", type=Path, default=HERE.parents[1] / "build", help="symm's build or install"
    )
    parser.add_argument("--ranks", type=int, nargs="+", choices=(2, 4, 8), default=[2, 4, 8])
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--sizes", type=int, nargs="+", default=GRID, metavar="BYTES")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for each pass")
    parser.add_argument("--json", type=Path, help="where to save every measurement, a line each")
    parser.add_argument("--csv", type=Path, help="where to save each library's best times")
    parser.add_argument(
        "--peers-from", type=Path, help="time only symm, beside the peers in an earlier --json"
    )
    options = parser.parse_args()
    options.prefix = options.prefix.resolve()
    for needed in (options.nccl, options.prefix / "bin/symmd"):
        if not needed.is_file():
            parser.error(f"{needed} does not exist")
    if any(size <= 0 or size % 1024 for size in options.sizes):
        parser.error("--sizes must be positive multiples of 1024")

    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        daemon = [str(options.prefix / "bin/symmd"), "--runtime-dir", folder, "--log-level", "warn"]
        with subprocess.Popen(daemon) as process:
            try:
                records, failures = measure(options, Path(folder))
            finally:
                process.terminate()
    if options.csv:
        write_csv(options.csv, GRID_COLUMNS, best_times(records))
    if any(each["kind"] in OPS and each["library"] == "symm" for each in records):
        print(render(records))
    if failures:
        print(f"{failures} passes failed, so the comparison is incomplete", file=sys.stderr)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
