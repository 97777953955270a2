"""torch's own backends, which carry a process group's calls between nodes, for the shim."""

from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, Store


def make(
    device: torch.device, store: Store, rank: int, size: int, timeout: timedelta, name: str
) -> Any:
    cuda = device.type == "cuda"
    kind = "NCCL" if cuda else "Gloo"
    backend = getattr(dist, f"ProcessGroup{kind}", None)
    if backend is None:
        raise dist.DistBackendError(f"symm: the group spans nodes, and this torch has no {kind}")
    store = PrefixStore(kind, store)
    if not cuda:
        return backend(store, rank, size, timeout=timeout)
    options = backend.Options()
    options._timeout = timeout
    options.group_name = name
    # The newer one binds a GPU at once, and would take `rank` for its ordinal.
    binds = backend is vars(dist.distributed_c10d).get("ProcessGroupNCCL2")
    return backend(store, rank, size, options, *([device] if binds else []))
