"""Checks that each header compiles by itself, which a build in units would not show."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

from project import ROOT, check_all, files, run, units

# Most of the time would go into these. A header is given the first that it includes, precompiled.
PRECOMPILED = [
    "client/python/shim/bootstrap/options.h",
    "client/python/shim/runtime/work.h",
    "client/python/shim/failure/failure_domain.h",
    "client/python/shim/runtime/process.h",
    "client/src/session/connection/connection.h",
    "proto/rules.h",
    "tests/support/matchers.h",
    "client/include/symm/symm.hpp",
    "platform/status.h",
]


def precompile(compiler: list[str], folder: Path, name: str) -> str:
    stub = folder / name
    stub.parent.mkdir(parents=True, exist_ok=True)
    stub.write_text(f'#include "{ROOT / name}"\n')
    return run(*compiler, "-x", "c++-header", stub)


def check(compiler: list[str], folder: Path, header: Path) -> str:
    source = ["-include", str(header), "-x", "c++", "/dev/null"]
    rule = subprocess.run([*compiler, "-MM", *source], capture_output=True, text=True).stdout
    included = {Path(word).resolve() for word in rule.split()}
    bases = [f"-include{folder / name}" for name in PRECOMPILED if ROOT / name in included]
    return run(*compiler, "-fsyntax-only", *bases[:1], *source)


if __name__ == "__main__":
    flags = {flag: None for unit in units() for flag in unit.flags if flag[:2] in ("-I", "-i")}
    compiler = ["c++", "-std=c++20", *flags]
    headers = files("*.h", "*.hpp", "*.cuh", ":!kernels/cuda/*.cuh")  # Those two need nvcc.
    with tempfile.TemporaryDirectory() as folder:
        check_all(partial(precompile, compiler, Path(folder)), PRECOMPILED)
        check_all(partial(check, compiler, Path(folder)), headers)
