"""What a kernel is passed, to reach a window."""

from typing import Any, NamedTuple

import torch

import symm
from symm._core import kernel_group


class Tables(NamedTuple):
    """Tensors of int64 on the window's device. They are valid as long as the window is."""

    group: torch.Tensor
    peers: torch.Tensor  # Translates pointers into the buffer, and no others.
    pads: torch.Tensor  # The same for its signal pad.


def tables(window: symm.Window | Any) -> Tables:
    """From a `symm.Window`, or from the handle that `symm_mem.rendezvous` returns."""
    if isinstance(window, symm.Window):
        device, words = window.group.device, kernel_group(window)
        peers, pads, sizes = window.peers, window.pads, (window.nbytes, window.pad_nbytes)
    elif hasattr(window, "buffer_ptrs"):
        from symm.torch._native import shim

        group, device = shim.group_of(window)
        words = group.kernel_view()[0]
        peers, pads = window.buffer_ptrs, window.signal_pad_ptrs
        sizes = (window.buffer_size, window.signal_pad_size)
    else:
        raise TypeError(
            f"pass a symm.Window, or a tensor's handle from rendezvous, not {type(window)}"
        )
    rank = words[0]
    rows = ([*words, sizes[0], peers[rank], sizes[1], pads[rank]], peers, pads)
    return Tables(*(torch.tensor(row, dtype=torch.int64, device=device) for row in rows))
