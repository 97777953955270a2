#!/usr/bin/env python3
"""Times recovery: from a kill to the survivors' errors, from those to a correct all-reduce in the
shrunken group, and a restarted worker's claim of its retained buffer.

Runs without MPS, under which killing a busy client is undefined.
"""

import argparse
import os
import re
import statistics
import subprocess
import tempfile
import time
from pathlib import Path


def kill_one_of_three(command: list[str], env: dict[str, str]) -> dict[str, float]:
    """Milliseconds, for the slower survivor."""
    victim, *survivors = (
        subprocess.Popen(command, env={**env, "RANK": rank}, stdout=subprocess.PIPE, text=True)
        for rank in "102"
    )
    for process in (victim, *survivors):
        if process.stdout is None or process.stdout.readline() != "spinning\n":
            raise RuntimeError("a rank did not start")
    killed = time.monotonic_ns()
    victim.kill()
    victim.wait()

    told, summed = [], []
    for survivor in survivors:
        output = survivor.communicate()[0]
        found = re.search(r"failed at (\d+) ns: .* rank 1 died.*\nsummed .* at (\d+) ns", output)
        if found is None:
            raise RuntimeError(f"a survivor printed {output!r}")
        told.append(int(found[1]))
        summed.append(int(found[2]))
    return {
        "kill to error": (max(told) - killed) / 1e6,
        "first error to a correct all-reduce": (max(summed) - min(told)) / 1e6,
    }


def claim_and_crash(command: list[str], env: dict[str, str]) -> str:
    with subprocess.Popen(
        command, env={**env, "RANK": "0"}, stdout=subprocess.PIPE, text=True
    ) as worker:
        line = worker.stdout.readline() if worker.stdout else ""
        worker.kill()
    return line


def report(what: str, times: list[float]) -> None:
    print(f"{what}: median {statistics.median(times):.1f}, worst {max(times):.1f} ms", flush=True)


def measure(options: argparse.Namespace, folder: str) -> None:
    device = "0" if options.device == "cuda" else "-1"
    env = {**os.environ, "SYMM_RUNTIME_DIR": folder, "SYMM_GROUP": "kill", "WORLD_SIZE": "3"}
    env |= {"SYMM_TIMEOUT": "20s", "CUDA_MPS_PIPE_DIRECTORY": folder}
    for nbytes in (1 << 10, 2 << 20):
        command = [str(options.prefix / "test/rank_program"), device, "spin", str(nbytes)]
        trials = [kill_one_of_three(command, env) for _ in range(options.trials)]
        for what in trials[0]:
            report(f"{nbytes} bytes, {what}", [trial[what] for trial in trials])

    step = f"time-retain={options.retained_gib << 10}"
    command = [str(options.prefix / "test/member_program"), device, step, "hold"]
    claim_and_crash(command, env)
    times = []
    for _ in range(options.trials):
        line = claim_and_crash(command, env)
        found = re.search(r"restored, was 1, in ([\d.]+) ms", line)
        if found is None:
            raise RuntimeError(f"a restarted worker printed {line!r}")
        times.append(float(found[1]))
    report(f"{options.retained_gib} GiB retained, context to contents", times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--prefix", type=Path, default=Path(__file__).resolve().parents[2] / "build"
    )
    parser.add_argument("--device", choices=("cuda", "host"), default="cuda")
    parser.add_argument("--trials", type=int, default=5)
    parser.add_argument("--retained-gib", type=int, default=16)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        daemon = [str(options.prefix / "bin/symmd"), "--runtime-dir", folder, "--log-level", "warn"]
        with subprocess.Popen(daemon) as process:
            try:
                while not Path(folder, "handles.sock").exists() and process.poll() is None:
                    time.sleep(0.01)
                measure(options, folder)
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
