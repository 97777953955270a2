#!/usr/bin/env python3
"""Kills one of three ranks in mid all-reduce, and times the survivors' errors.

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


def trial(prefix: Path, device: int, nbytes: int, folder: str) -> tuple[float, float]:
    """The slower survivor's milliseconds from the kill, and from the process's end."""
    command = [str(prefix / "test/rank_program"), str(device), "spin", str(nbytes)]
    env = {**os.environ, "SYMM_RUNTIME_DIR": folder, "SYMM_GROUP": "kill", "WORLD_SIZE": "3"}
    env |= {"SYMM_TIMEOUT": "20s", "CUDA_MPS_PIPE_DIRECTORY": folder}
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
    ended = time.monotonic_ns()

    told = []
    for survivor in survivors:
        output = survivor.communicate()[0]
        found = re.search(r"failed at (\d+) ns: .* rank 1 died.*\nran another kernel", output)
        if found is None:
            raise RuntimeError(f"a survivor printed {output!r}")
        told.append(int(found[1]))
    return (max(told) - killed) / 1e6, (max(told) - ended) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--prefix", type=Path, default=Path(__file__).resolve().parents[2] / "build"
    )
    parser.add_argument("--device", choices=("cuda", "host"), default="cuda")
    parser.add_argument("--trials", type=int, default=5)
    options = parser.parse_args()
    device = 0 if options.device == "cuda" else -1

    with tempfile.TemporaryDirectory(prefix="symm-bench-") as folder:
        daemon = [str(options.prefix / "bin/symmd"), "--runtime-dir", folder, "--log-level", "warn"]
        with subprocess.Popen(daemon) as process:
            try:
                while not Path(folder, "handles.sock").exists() and process.poll() is None:
                    time.sleep(0.01)
                for nbytes in (1 << 10, 2 << 20):
                    trials = [
                        trial(options.prefix, device, nbytes, folder) for _ in range(options.trials)
                    ]
                    columns = zip(("kill", "process's end"), zip(*trials, strict=True), strict=True)
                    for since, times in columns:
                        spread = f"median {statistics.median(times):.1f}, worst {max(times):.1f}"
                        print(f"{nbytes} bytes, from the {since}: {spread} ms")
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
