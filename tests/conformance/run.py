#!/usr/bin/env python3
"""Runs PyTorch's own tests of symmetric memory and NCCL on symm, and counts the outcomes.

FOLDER has test_symmetric_memory.py, test_nvshmem_triton.py and test_nccl.py, from PyTorch's
test/distributed. They need `expecttest`. Some of them trap, so do not run them under MPS.
"""

import argparse
import ast
import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import symm

# The file, and how many of its cases must pass on GPUs without multicast.
SUITES = {
    "triton": ("test_nvshmem_triton.py", 37),
    "torch-kernels": ("test_symmetric_memory.py", 48),
    "symm-kernels": ("test_symmetric_memory.py", 83),
    "nccl": ("test_nccl.py", 3),
}


def watch(process, report, timeout):
    """The outcomes so far, once the process has ended, or a case has failed or stalled."""
    outcomes, latest = {}, time.monotonic()
    while True:
        ended = process.poll() is not None
        for line in report.readlines():
            case, outcome = json.loads(line)
            outcomes[case], latest = outcome, time.monotonic()
            if outcome.startswith("failed"):
                return outcomes
        if ended:
            return outcomes
        if time.monotonic() - latest > timeout:
            os.killpg(process.pid, signal.SIGUSR1)  # Each rank logs its stack.
            time.sleep(1)
            return outcomes
        time.sleep(0.1)


def attempt(options, plan):
    """Runs the cases that are not done, up to the first that fails."""
    with tempfile.NamedTemporaryFile("r") as report, tempfile.TemporaryFile("w+") as log:
        command = [sys.executable, Path(__file__).with_name("wrapper.py")]
        if plan["suite"] == "nccl":
            command[:0] = [Path(symm.__file__).parent / "bin/symmctl", "run", "--nccl", "--"]
        process = subprocess.Popen(
            command,
            env={
                **os.environ,
                **({"TORCH_SYMMMEM": "NCCL"} if plan["suite"] == "nccl" else {}),
                "SYMM_CONFORMANCE": json.dumps({**plan, "report": report.name}),
            },
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            outcomes = watch(process, report, options.timeout)
            code = process.poll()
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        if code != 0 and not any(outcome.startswith("failed") for outcome in outcomes.values()):
            log.seek(0)
            case = next((case for case in outcomes if outcomes[case] == "running"), plan["class"])
            ending = "out of time" if code is None else f"exit code {code}"
            outcomes[case] = f"failed: {ending}\n{log.read()[-8000:]}"
        return outcomes


def run_class(options, suite, name, shard):
    """Each case's outcome. A failure spoils its ranks, so the cases after it get new ones."""
    plan = {"suite": suite, "file": str(options.folder.resolve() / SUITES[suite][0])}
    plan |= {"class": name, "device": options.device, "shard": shard, "shards": options.shards}
    outcomes = {}
    while True:
        more = attempt(options, {**plan, "done": list(outcomes)})
        outcomes |= more
        failures = {case: text for case, text in more.items() if text.startswith("failed")}
        for case, text in failures.items():
            print(f"{suite} {case} {text}", file=sys.stderr, flush=True)
        if not failures or name in failures:
            break
    counts = Counter(outcome.split(":")[0] for outcome in outcomes.values())
    print(f"{suite} {name}: {dict(counts)}", file=sys.stderr, flush=True)
    return outcomes


def classes_in(path):
    return [
        node.name for node in ast.parse(path.read_text()).body if isinstance(node, ast.ClassDef)
    ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=list(SUITES))
    parser.add_argument(
        "--device", choices=("cuda", "cpu"), default="cuda", help="cpu: triton only"
    )
    parser.add_argument("--shards", type=int, default=1, help="parts to cut each class into")
    parser.add_argument("--jobs", type=int, default=1, help="classes or parts to run at once")
    parser.add_argument("--timeout", type=float, default=180, help="seconds for each case")
    options = parser.parse_args()
    if min(options.shards, options.jobs) < 1:
        parser.error("--shards and --jobs must be 1 or more")
    suites = ["triton"] if options.device == "cpu" else options.suites
    for suite in suites:
        if not (options.folder / SUITES[suite][0]).is_file():
            parser.error(f"{options.folder} has no {SUITES[suite][0]}")

    with ThreadPoolExecutor(options.jobs) as pool:
        started = {
            suite: [
                pool.submit(run_class, options, suite, name, shard)
                for name in classes_in(options.folder / SUITES[suite][0])
                for shard in range(options.shards)
            ]
            for suite in suites
        }
    sound = True
    for suite, parts in started.items():
        outcomes = {case: outcome for part in parts for case, outcome in part.result().items()}
        counts = Counter(outcome.split(":")[0] for outcome in outcomes.values())
        print(f"\n{suite}: {counts['passed']} of {len(outcomes)} passed")
        others = {}
        for case, outcome in outcomes.items():
            if outcome != "passed":
                others.setdefault(outcome, []).append(case)
        for outcome, cases in others.items():
            print(f"  {len(cases)} from {cases[0]}: {outcome}")
        sound &= counts["passed"] >= SUITES[suite][1] and counts["failed"] == 0
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
