#!/usr/bin/env python3
"""Times all-reduce and the fused norm beside the kernels of SGLang, FlashInfer and vLLM.

Needs an sm_90 GPU, the symm package, and the library that serving/build.sh makes.
docs/benchmarks.md has the method.
"""

import argparse
import sys
import tempfile
from pathlib import Path

from jobs import add_job_arguments, existing_file, read_records, run_ranks, variables, write_csv
from serving.plan import MOST_TOKENS, OPS, PEERS
from serving.report import COLUMNS, fastest, render


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--library", type=existing_file, required=True, help="libpeers.so")
    parser.add_argument("--ranks", type=int, nargs="+", choices=(2, 4, 6, 8), default=[2, 4, 8])
    parser.add_argument("--tokens", type=int, nargs="+", default=[1, 8, 32, 128, 512])
    parser.add_argument("--ops", nargs="+", choices=OPS, default=list(OPS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument(
        "--symm",
        type=variables,
        nargs="+",
        default=[],
        metavar="NAME=VALUE,...",
        help="also time symm with these variables set during its calls",
    )
    parser.add_argument(
        "--pause", type=float, default=0.04, help="seconds that symm gets to share a tensor"
    )
    parser.add_argument("--json", type=Path, help="where to save every measurement, a line each")
    add_job_arguments(parser, timeout=60)
    options = parser.parse_args()
    if not all(1 <= tokens <= MOST_TOKENS for tokens in options.tokens):
        parser.error(f"--tokens must be from 1 to {MOST_TOKENS}")
    if 6 in options.ranks and "sglang" in options.peers and max(options.tokens) > 3:
        parser.error("at 6 ranks SGLang's push may never end: give --tokens up to 3")
    return options


def measure(options: argparse.Namespace, output: Path, folder: Path) -> bool:
    plan = {name: getattr(options, name) for name in ("tokens", "ops", "peers", "symm", "pause")}
    plan |= {"library": str(options.library), "output": str(output), "folder": str(folder)}
    for ranks in options.ranks:
        (folder / "doing").write_text("starting")
        # After a failure a kernel may still be running, so nothing more is started.
        if not run_ranks(options, ranks, "serving.rank", plan, {}):
            print(f"FAILED at {ranks} ranks: {(folder / 'doing').read_text()}", file=sys.stderr)
            return False
    return True


def main() -> int:
    options = parse_options()
    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        output = (options.json or Path(folder, "records.jsonl")).resolve()
        output.write_text("")
        complete = measure(options, output, Path(folder))
        records = read_records(output)
    if options.csv:
        write_csv(options.csv, COLUMNS, fastest(records))
    print("", *render(records), sep="\n")
    return 0 if complete and not any(each["wrong"] for each in records) else 1


if __name__ == "__main__":
    sys.exit(main())
