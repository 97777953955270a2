"""What the comparisons share in starting a job under MPS, and in reading what it recorded."""

import argparse
import csv
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from report import Record

HERE = Path(__file__).resolve().parent
# What the peers need in order to run with several ranks on one GPU and no network.
SHARING = {
    "TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES": "1",
    "NCCL_MULTI_RANK_GPU_ENABLE": "1",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    "NCCL_RAS_ENABLE": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "SYMM_TIMEOUT": "20s",
}

# How long symmctl gets to stop its ranks and MPS.
SECONDS_TO_STOP = 10


def add_job_arguments(parser: argparse.ArgumentParser, timeout: float) -> None:
    parser.add_argument(
        "--prefix", type=Path, default=HERE.parents[1] / "build", help="symm's build or install"
    )
    parser.add_argument("--timeout", type=float, default=timeout, help="seconds for each job")
    parser.add_argument("--csv", type=Path, help="where to save the figures")


def existing_file(name: str) -> Path:
    if not Path(name).is_file():
        raise argparse.ArgumentTypeError(f"{name} does not exist")
    return Path(name).resolve()


def variables(text: str) -> dict[str, str]:
    """From NAME=VALUE,NAME=VALUE."""
    return dict(pair.split("=", 1) for pair in text.split(","))


@contextmanager
def environment(settings: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)


def run_job(
    options: argparse.Namespace, arguments: list[Any], settings: dict[str, str], **streams: Any
) -> bool:
    """Whether `symmctl run` with those arguments succeeded in time."""
    command = [options.prefix.resolve() / "bin/symmctl", "run", *map(str, arguments)]
    with subprocess.Popen(command, env={**os.environ, **SHARING, **settings}, **streams) as job:
        try:
            return job.wait(options.timeout) == 0
        except subprocess.TimeoutExpired:
            print(f"the job took over {options.timeout:g} s", file=sys.stderr)
            job.terminate()
        try:
            job.wait(SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            job.kill()
        return False


def run_ranks(
    options: argparse.Namespace, ranks: int, module: str, plan: object, settings: dict[str, str]
) -> bool:
    """Runs a module of this folder on each rank, with the plan as its argument."""
    path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
    command = ["--mps", "-n", ranks, "--", sys.executable, "-u", "-m", module, json.dumps(plan)]
    return run_job(options, command, {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", **settings})


def append_record(path: Path, record: Record) -> None:
    with path.open("a") as output:
        print(json.dumps(record), file=output)


def read_records(path: Path) -> list[Record]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def write_csv(path: Path, columns: list[str], records: list[Record]) -> None:
    with path.open("w") as output:
        writer = csv.DictWriter(output, columns, extrasaction="ignore", lineterminator="\n")
        writer.writeheader()
        writer.writerows(records)
