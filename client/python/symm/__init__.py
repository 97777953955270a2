"""Symmetric memory, collectives and signals for the processes of a GPU job.

This module needs no framework, and takes any array that supports DLPack. `symm.torch`,
`symm.triton` and `symm.iris` are the adapters.
"""

from symm._core import Array, Buffer, Client, Group, Heap, Stream, Window, gpu_count, version
from symm.errors import (
    AbortedError,
    Error,
    InvalidArgumentError,
    LateError,
    MismatchError,
    OutOfMemoryError,
    PeerGoneError,
    PermissionDeniedError,
    RankTakenError,
    UnavailableError,
    UnsupportedError,
)

__version__: str = version()

__all__ = [
    "AbortedError",
    "Array",
    "Buffer",
    "Client",
    "Error",
    "Group",
    "Heap",
    "InvalidArgumentError",
    "LateError",
    "MismatchError",
    "OutOfMemoryError",
    "PeerGoneError",
    "PermissionDeniedError",
    "RankTakenError",
    "Stream",
    "UnavailableError",
    "UnsupportedError",
    "Window",
    "gpu_count",
]
