"""Symmetric tensors for Iris's kernels, and for any others that take a table of peers' bases."""

import math
import os
import secrets
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch.utils.dlpack import from_dlpack

import symm

__all__ = ["Provider"]


def _join(group: dist.ProcessGroup | None, device: torch.device) -> symm.Group:
    if dist.is_initialized():
        name = [f"iris-{secrets.token_hex(4)}"]
        dist.broadcast_object_list(name, group=group, group_src=0)
        return symm.Client().join(name[0], dist.get_rank(group), dist.get_world_size(group), device)
    try:
        base, rank, size = (os.environ[key] for key in ("SYMM_GROUP", "RANK", "WORLD_SIZE"))
    except KeyError:
        raise symm.InvalidArgumentError(
            "Provider needs to know its ranks: call init_process_group first, pass a symm.Group, "
            "or start the program with `symmctl run`"
        ) from None
    return symm.Client().join(f"{base}/iris", int(rank), int(size), device)


class Provider:
    """Every rank makes one, and then the same allocations in the same order.

    `group` defaults to the default process group. `device` defaults to the current GPU, if there is
    one; a `symm.Group` brings its own.
    """

    def __init__(
        self,
        group: symm.Group | dist.ProcessGroup | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        if not isinstance(group, symm.Group):
            place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
            if place.type == "cuda" and place.index is None:
                place = torch.device("cuda", torch.cuda.current_device())
            group = _join(group, place)
        self.group = group
        self.device = torch.device(group.device)
        self._windows: dict[int, symm.Window] = {}

    def allocate_symmetric(
        self, *size: int | Sequence[int], dtype: torch.dtype | None = None
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """An uninitialised tensor, and its address on each rank as a tensor of int64.

        Each tensor has its own table: the distances between peers differ from one to the next.
        """
        model = torch.empty(*size, dtype=dtype, device="meta")  # type: ignore[arg-type]
        window = self.group.allocate(max(math.prod(model.shape) * model.itemsize, 1), name="iris")
        storage = from_dlpack(window.array()).untyped_storage()
        tensor = torch.empty(0, dtype=model.dtype, device=self.device)
        self._windows[storage.data_ptr()] = window
        return tensor.set_(storage, 0, model.shape, model.stride()), from_dlpack(window.peer_table)

    def free(self, tensor: torch.Tensor) -> None:
        """The memory goes when every rank has freed it, and dropped the tensor and its table."""
        window = self._windows.pop(tensor.untyped_storage().data_ptr(), None)
        if window is None:
            raise symm.InvalidArgumentError("that tensor is not from this provider, or is freed")
        # Its last reference may go on any stream.
        if self.device.type == "cuda":
            torch.cuda.current_stream(self.device).synchronize()
        window.release()

    def barrier(self) -> None:
        """Returns when every rank's device has finished its work so far."""
        if self.device.type == "cuda":
            torch.cuda.synchronize(self.device)
        self.group.barrier()
        self.group.synchronize()

    def get_rank(self) -> int:
        return self.group.rank

    def get_num_ranks(self) -> int:
        return self.group.size
