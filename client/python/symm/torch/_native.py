"""The shim, which exists only once it has been built."""

import atexit
from typing import Any

import torch

from symm.torch import _build

shim: Any = _build.load()

atexit.register(shim.close_all)
torch.cuda._lazy_call(shim.note_cuda_in_use)
