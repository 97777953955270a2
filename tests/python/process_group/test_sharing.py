"""Collectives on the tensors of torch's caching allocator, which the peers map."""

import json
import subprocess
import time
from pathlib import Path

import pytest
import torch
import torch.distributed as dist

import symm

MIB = 1 << 20


@pytest.fixture
def start(new_job, device):
    if device != "cuda":
        pytest.skip("only GPU memory is shared")
    return new_job


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def shared(me):
    """The sizes of this rank's allocations that every peer has mapped, in MiB."""
    command = [Path(symm.__file__).parent / "bin/symmctl", "allocations", "--json"]
    exports = json.loads(subprocess.check_output(command))["exports"]
    return [e["bytes"] // MIB for e in exports if e["rank"] == me.rank and e["state"] == "shared"]


def floats(me, mebibytes):
    return torch.empty(mebibytes * MIB // 4, device=me.device)


def check_sum(me, tensor, run=None):
    terms = torch.arange(tensor.numel(), device=me.device) % 1009
    tensor.copy_(terms + me.rank)
    run() if run else dist.all_reduce(tensor)
    assert torch.equal(tensor, (terms * me.size + sum(range(me.size))).float())


def share(me, tensor):
    check_sum(me, tensor)
    eventually(lambda: shared(me) == [tensor.untyped_storage().nbytes() // MIB])
    dist.barrier(me.gloo)
    check_sum(me, tensor)


def free_and_resize(me):
    # The first is older than the group on the GPU.
    for mebibytes in (32, 32, 64):
        tensor = floats(me, mebibytes)
        share(me, tensor)
        del tensor
        torch.cuda.empty_cache()
        eventually(lambda: not shared(me))
    tensor = floats(me, 32)
    share(me, tensor)
    if me.rank == 0:
        del tensor
        torch.cuda.empty_cache()
        tensor = floats(me, 48)[-32 * MIB // 4 :]
    share(me, tensor)


def test_tensors_are_shared_and_may_be_freed_or_resized(start):
    start(3).run(free_and_resize)


def replay(me):
    dist.all_reduce(torch.ones(1, device=me.device))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor = floats(me, 32)
        dist.all_reduce(tensor)
    check_sum(me, tensor, graph.replay)
    eventually(lambda: 32 in shared(me))
    dist.barrier(me.gloo)
    check_sum(me, tensor, graph.replay)
    del graph, tensor
    torch.cuda.empty_cache()
    eventually(lambda: 32 not in shared(me))


def test_a_graphs_pool_is_shared_until_it_is_freed(start):
    start(2).run(replay)


def empty_the_cache_under_a_waiting_peer(me):
    small, large = torch.ones(8, device=me.device), floats(me, 1024)
    share(me, large[: 4 * MIB])
    torch.cuda.empty_cache()
    dist.barrier(me.gloo)
    before = torch.cuda.mem_get_info()[0]
    if me.rank == 1:
        dist.all_reduce(small)
    dist.barrier(me.gloo)
    if me.rank == 0:
        del large
        torch.cuda.empty_cache()
        dist.all_reduce(small)
        eventually(lambda: torch.cuda.mem_get_info()[0] > before + 900 * MIB)
    assert small.tolist() == [2] * 8


def test_the_cache_can_be_emptied_while_a_peer_waits_in_a_collective(start):
    start(2).run(empty_the_cache_under_a_waiting_peer)


def sum_repeatedly(me):
    tensor = floats(me, 32)
    for _ in range(20):
        check_sum(me, tensor)
    assert not shared(me)


@pytest.mark.parametrize("setting", ["expandable_segments:True", "backend:cudaMallocAsync"])
def test_ranks_may_use_different_allocators(start, setting):
    start(2, environments={1: {"PYTORCH_CUDA_ALLOC_CONF": setting}}).run(sum_repeatedly)
