"""The stream that `stream=None` means on a GPU."""

import sys

from symm.errors import InvalidArgumentError


def current_stream(device: int) -> int:
    """That of PyTorch or CuPy, whichever has left the default stream. Neither gets imported."""
    streams = set()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        # Unlike torch.cuda.current_stream, it takes much less time than a launch.
        streams.add(torch._C._cuda_getCurrentRawStream(device))
    if cupy := sys.modules.get("cupy"):
        streams.add(cupy.cuda.get_current_stream(device).ptr)
    streams.discard(0)
    if len(streams) > 1:
        raise InvalidArgumentError("PyTorch and CuPy have different current streams: pass stream=")
    return streams.pop() if streams else 0
