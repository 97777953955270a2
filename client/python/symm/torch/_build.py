"""Builds the shim against the installed torch, once, and loads it."""

import contextlib
import ctypes
import fcntl
import hashlib
import importlib.util
import os
import re
import shlex
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

import torch

import symm

OLDEST_TORCH = (2, 11)
_PACKAGE = Path(symm.__file__).parent
_GEMM = _PACKAGE / "lib/libsymm_gemm.so.0"
_TORCH = Path(torch.__file__).parent


def _say(message: str) -> None:
    print(f"symm: {message}", file=sys.stderr, flush=True)


def check_torch() -> None:
    version = tuple(int(part) for part in re.findall(r"\d+", torch.__version__)[:2])
    if version < OLDEST_TORCH:
        raise ImportError(f"symm.torch needs torch 2.11 or later: upgrade from {torch.__version__}")
    if getattr(torch.version, "hip", None) or not torch.distributed.is_available():
        raise ImportError("symm.torch needs a CUDA or CPU build of torch, with torch.distributed")


def _files(folder: Path) -> list[Path]:
    walk = os.walk(folder, followlinks=True)
    return sorted(Path(parent, name) for parent, _, names in walk for name in names)


def sources() -> list[Path]:
    return [file for file in _files(_PACKAGE / "src") if file.suffix == ".cc"]


def cuda_include_flags() -> list[str]:
    """The header of torch's allocator needs CUDA's, which only Triton's wheel has in full."""
    triton = importlib.util.find_spec("triton")
    folders = [Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "include")]
    if triton is not None and triton.origin is not None:
        folders.insert(0, Path(triton.origin).parent / "backends/nvidia/include")
    whole = [folder for folder in folders if (folder / "crt/host_defines.h").exists()]
    return ["-isystem", str(whole[0])] if whole else []


def compile_flags() -> list[str]:
    return [
        "-std=c++20",
        "-O2",
        "-DNDEBUG",
        f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}",
        *("-I", str(_PACKAGE / "src")),
        *("-I", str(_PACKAGE / "include")),
        *("-isystem", str(_TORCH / "include")),
        *("-isystem", sysconfig.get_path("include")),
        *cuda_include_flags(),
    ]


def _cached_path() -> Path:
    """No path goes into the name, so a cache serves any installation of the same versions."""
    digest = hashlib.sha256(f"{torch.__version__} {torch.version.git_version}".encode())
    digest.update(bytes([bool(cuda_include_flags())]))
    for file in _files(_PACKAGE / "src") + _files(_PACKAGE / "include"):
        digest.update(file.read_bytes())
    caches = Path(os.environ.get("XDG_CACHE_HOME") or Path("~/.cache").expanduser())
    folder = Path(os.environ.get("SYMM_CACHE_DIR") or caches / "symm").absolute()
    return folder / f"shim-{digest.hexdigest()[:20]}{sysconfig.get_config_var('EXT_SUFFIX')}"


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """The kernel drops the lock with its holder, so a killed build blocks nobody."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock = path.with_suffix(".lock").open("a")
    except OSError as error:
        raise ImportError(
            f"symm cannot build its torch shim ({error}): set SYMM_CACHE_DIR to a writable folder"
        ) from error
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            _say("waiting for another process to build the torch shim")
            fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def _compile(path: Path) -> None:
    if not Path(sysconfig.get_path("include"), "Python.h").exists():
        raise ImportError("symm needs Python.h to build its torch shim: install python3-dev")
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    _say(f"building the shim for torch {torch.__version__} in {path.parent}; this is done once")
    started = time.monotonic()
    partial = path.with_suffix(f".{os.getpid()}.part")
    # One translation unit, since reading torch's headers is most of the work.
    unit = "".join(f'#include "{file.relative_to(_PACKAGE / "src")}"\n' for file in sources())
    # Every library is loaded before the shim is, so it needs no search path.
    command = [
        *compiler,
        *compile_flags(),
        *("-shared", "-fPIC", "-fvisibility=hidden", "-o", str(partial)),
        *("-x", "c++", "-", "-x", "none", str(_PACKAGE / "lib/libsymm.so.0"), str(_GEMM)),
        *("-L", str(_TORCH / "lib"), "-lc10", "-ltorch_cpu", "-ltorch_python"),
    ]
    try:
        result = subprocess.run(command, input=unit.encode(), capture_output=True, check=False)
        if result.returncode != 0:
            said = result.stderr.decode(errors="replace").splitlines()
            errors = "\n".join(([line for line in said if "error" in line] or said)[:20])
            raise ImportError(
                f"symm could not build its shim for torch {torch.__version__}. Set CXX to g++ 12 "
                f"or later, or use a torch that symm's documentation lists.\n{errors}"
            )
        partial.replace(path)
    except OSError as error:
        raise ImportError(
            f"symm cannot build its torch shim ({error}): install g++ 12 or later, or set CXX"
        ) from error
    finally:
        partial.unlink(missing_ok=True)
    _say(f"built the shim in {time.monotonic() - started:.0f} s")


def load() -> ModuleType:
    check_torch()
    path = _cached_path()
    if not path.exists():
        with _locked(path):
            if not path.exists():
                _compile(path)
    ctypes.CDLL(str(_GEMM))
    spec = importlib.util.spec_from_file_location("symm.torch._shim", path)
    if spec is None or spec.loader is None:
        raise ImportError(f"Python cannot load {path}")
    try:
        module = importlib.util.module_from_spec(spec)
    except ImportError as error:
        raise ImportError(f"{error}; remove {path}, and symm will build it again") from error
    spec.loader.exec_module(module)
    return module
