"""What the C++ checks know of the project: its files, and how the build compiles them."""

import json
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from importlib.metadata import distribution
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
CLANG = "clang++-19"

Item = TypeVar("Item")


@dataclass(frozen=True)
class Unit:
    """Sources that are compiled together."""

    sources: list[Path]
    flags: list[str]


def files(*patterns: str) -> list[Path]:
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", *patterns]
    listed = subprocess.check_output(command, cwd=ROOT, text=True)
    return [ROOT / name for name in listed.split("\0") if (ROOT / name).is_file()]


def shim_flags() -> list[str]:
    torch = str(distribution("torch").locate_file("torch/include"))
    includes = [f"-I{ROOT}", f"-I{BUILD}/python/symm/include"]
    cuda = str(distribution("triton").locate_file("triton/backends/nvidia/include"))
    system = [f"-isystem{folder}" for folder in (torch, sysconfig.get_path("include"))]
    # Last, so that a check which also has the toolkit's headers does not mix the two releases.
    return ["-std=c++20", *includes, *system, f"-idirafter{cuda}"]


def units() -> list[Unit]:
    """Those of the build, and the torch shim, which is built when it is first imported."""
    ours = set(files("*.c", "*.cc"))
    found = {"shim": Unit(files("client/python/shim/*.cc"), shim_flags())}
    for entry in json.loads((BUILD / "compile_commands.json").read_text()):
        sources = [Path(entry["file"])]
        name = entry["command"]
        if sources[0].parent.name == "Unity":
            name = str(sources[0].parent)  # All of one target's units make one here.
            sources = [Path(path) for path in re.findall(r'"(.+)"', sources[0].read_text())]
        words = shlex.split(entry["command"].replace("-isystem ", "-isystem"))
        flags = [word for word in words if word.startswith(("-D", "-I", "-isystem", "-std"))]
        if sources[0] in ours:
            found.setdefault(name, Unit([], flags)).sources.extend(sources)
    if unbuilt := ours.difference(*(unit.sources for unit in found.values())):
        sys.exit(f"no target builds {', '.join(map(str, unbuilt))}")
    return sorted(found.values(), key=lambda unit: -len(unit.sources))


def run(*command: str | Path) -> str:
    """What it printed if it failed, and otherwise nothing."""
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    return (result.stdout or f"{command[0]} failed\n") if result.returncode != 0 else ""


def check_all(check: Callable[[Item], str], items: Iterable[Item]) -> None:
    """Prints the complaints, and exits if there are any."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        complaints = "".join(pool.map(check, items))
    if complaints:
        sys.exit(complaints)
