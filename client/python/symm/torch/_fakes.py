"""What torch.ops.symm returns, for the compiler."""

import torch
from torch.distributed.distributed_c10d import GroupName, _get_group_size_by_name


def _like_input(input: torch.Tensor, *_arguments: object) -> torch.Tensor:
    return input.new_empty(input.shape)


def _nothing(*_arguments: object) -> None:
    return None


def _gathered(input: torch.Tensor, group_name: GroupName) -> torch.Tensor:
    rows, *rest = input.shape or (1,)
    return input.new_empty((rows * _get_group_size_by_name(group_name), *rest))


def _scattered(
    input: torch.Tensor, _reduce_op: str, group_name: GroupName, split_last_dim: bool = False
) -> torch.Tensor:
    shape, size = list(input.shape), _get_group_size_by_name(group_name)
    dim = -1 if split_last_dim else 0
    torch._check(
        len(shape) > 0 and shape[dim] % size == 0,
        lambda: f"symm: the dimension that is split must be divisible by the group's size, {size}",
    )
    shape[dim] //= size
    return input.new_empty(shape)


def register() -> None:
    for name in ("all_reduce", "_all_reduce_intermediate", "all_to_all"):
        torch.library.register_fake(f"symm::{name}", _like_input)
    for name in ("all_reduce", "all_gather", "reduce_scatter", "all_to_all"):
        torch.library.register_fake(f"symm::{name}_out", _nothing)
    for name in ("all_reduce_", "broadcast_"):
        torch.library.register_fake(f"symm::{name}", _nothing)
    torch.library.register_fake("symm::all_gather", _gathered)
    torch.library.register_fake("symm::reduce_scatter", _scattered)
