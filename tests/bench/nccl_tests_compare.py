#!/usr/bin/env python3
"""Runs nccl-tests' programs on symm's libnccl and on NCCL under MPS, and prints each size's ratio.

Needs a GPU, nccl-tests built with MPI=1, and NCCL 2.30.3 or later. docs/benchmarks.md has the
method.
"""

import argparse
import itertools
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from jobs import add_job_arguments, existing_file, run_job, write_csv
from nccl_tests_report import COLUMNS, MODES, PROGRAMS, ops_of, pair_up, parse, render
from report import Record


def measure(options: argparse.Namespace, job: Record) -> tuple[list[Record], bool]:
    """What one run of a program recorded, and whether it succeeded."""
    settings = {"NCCL_TESTS_DEVICE": "0"}
    if job["library"] == "symm":
        command = ["--nccl"]
    else:
        command = ["-n", 1]
        # Any more, and the ranks' blocks would not fit on one GPU together.
        settings |= {"LD_PRELOAD": str(options.nccl), "NCCL_MAX_CTAS": str(128 // job["ranks"])}
    command += ["--mps", "--", *options.mpirun, "-n", job["ranks"]]
    command += [options.folder / f"{job['program']}_perf", "-o", job["op"], "-n", options.calls]
    command += ["-b", options.least, "-e", options.most, "-f", options.factor]
    command += ["-G", 2 if job["mode"] == "graph" else 0, "-T", 20, "-N", options.runs]
    command += ["-a", 3]  # The slowest rank's time.
    with tempfile.TemporaryFile("w+") as output:
        succeeded = run_job(options, command, settings, stdin=subprocess.DEVNULL, stdout=output)
        output.seek(0)
        lines = output.readlines()
    if not succeeded:
        sys.stderr.writelines(lines[-20:])
    return list(parse(lines, **job)), succeeded


def jobs_of(options: argparse.Namespace) -> list[Record]:
    return [
        {"ranks": ranks, "program": program, "op": op, "mode": mode, "library": library}
        for ranks, program, mode in itertools.product(
            options.ranks, options.programs, options.modes
        )
        for op in ops_of(program)
        for library in ("symm", "nccl")
    ]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="where all_reduce_perf and the others are")
    parser.add_argument("--nccl", type=existing_file, required=True, help="its libnccl.so.2")
    parser.add_argument("--ranks", type=int, nargs="+", default=[4, 6, 8])
    parser.add_argument("--programs", nargs="+", choices=PROGRAMS, default=list(PROGRAMS))
    parser.add_argument("--modes", nargs="+", choices=MODES, default=list(MODES))
    parser.add_argument("--least", default="4K", help="a power of two")
    parser.add_argument("--most", default="1G")
    parser.add_argument("--factor", type=int, choices=(2, 4, 8), default=4)
    parser.add_argument("--calls", type=int, default=20, help="how many are timed at each size")
    parser.add_argument("--runs", type=int, default=1, help="a cell is the median of so many")
    parser.add_argument(
        "--mpirun", type=shlex.split, default="mpirun --oversubscribe --bind-to none"
    )
    add_job_arguments(parser, timeout=60)
    options = parser.parse_args()
    options.folder = options.folder.resolve()
    for program in options.programs:
        if not (path := options.folder / f"{program}_perf").is_file():
            parser.error(f"{path} does not exist")
    return options


def main() -> int:
    options, records = parse_options(), []
    for job in jobs_of(options):
        found, succeeded = measure(options, job)
        records += found
        times = " ".join(f"{each['us']:g}" for each in found if not each["in_place"])
        print("{program} {op}, {ranks} ranks, {mode}, {library}:".format(**job), times, flush=True)
        # After a failure a kernel may still be running, so nothing more is started.
        if not (succeeded := succeeded and bool(found)):
            print("FAILED", file=sys.stderr)
            break
    if options.csv:
        write_csv(options.csv, COLUMNS, pair_up(records))
    print("", *render(records), sep="\n")
    return 0 if succeeded else 1


if __name__ == "__main__":
    sys.exit(main())
