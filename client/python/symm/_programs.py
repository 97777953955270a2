"""The commands `symmd` and `symmctl`, which the package bundles."""

import os
import signal
import sys
from pathlib import Path
from typing import NoReturn


def _become(name: str) -> NoReturn:
    # Python ignores these, and the program would inherit that.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    program = str(Path(__file__).parent / "bin" / name)
    os.execv(program, [program, *sys.argv[1:]])


def symmd() -> NoReturn:
    _become("symmd")


def symmctl() -> NoReturn:
    _become("symmctl")
