"""The shim, which exists only once it has been built."""

import atexit
import sys
from typing import Any

import torch

from symm.torch import _build

shim: Any = _build.load()


class _CloseLast:
    """atexit drops its arguments once every handler has run, and the user's may need the groups."""

    def __del__(self) -> None:
        shim.close_at_exit(hasattr(sys, "last_value"))  # Set by an uncaught exception.


atexit.register(id, _CloseLast())
torch.cuda._lazy_call(shim.note_cuda_in_use)
