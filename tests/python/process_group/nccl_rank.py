"""One rank of test_nccl.py. Rank 0 prints what `symmctl groups` lists."""

import os
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from test_training import train

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count())
TOTAL = SIZE * (SIZE + 1) // 2


def own(count=1024):
    return torch.full((count,), RANK + 1.0, device=DEVICE)


def check_training(how):
    losses, reference = train(SimpleNamespace(rank=RANK, size=SIZE, device=DEVICE), how)
    mean = torch.tensor(losses, device=DEVICE)
    dist.all_reduce(mean, dist.ReduceOp.AVG)
    torch.testing.assert_close(mean.cpu(), torch.tensor(reference), rtol=1e-4, atol=0)


def check_collectives():
    for factor in (RANK + 1.0, own(1)):
        dist.all_reduce(x := own(), dist._make_nccl_premul_sum(factor))
        assert (x == sum(rank**2 for rank in range(1, SIZE + 1))).all()
    dist.all_to_all_single(x := own(SIZE), own(SIZE))
    assert x.tolist() == list(range(1, SIZE + 1))
    ring = [
        dist.P2POp(dist.isend, own(), (RANK + 1) % SIZE),
        dist.P2POp(dist.irecv, x := own(), (RANK - 1) % SIZE),
    ]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert (x == (RANK - 1) % SIZE + 1).all()
    pair = dist.new_group([0, 1])
    if RANK < 2:
        dist.all_reduce(x := own(), group=pair)
        assert (x == 3).all()

    x, graph = own(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
        dist.all_reduce(x)
    graph.replay()
    dist.all_reduce(x)
    assert (x == TOTAL * SIZE**2).all()


def check_windows():
    backend = dist.group.WORLD._get_backend(DEVICE)
    pool = torch.cuda.MemPool()  # torch offers NCCL's own allocator only with multicast.
    with torch.cuda.use_mem_pool(pool):
        x = own(1 << 20)
    backend.register_mem_pool(pool, symm=True)
    dist.all_reduce(x)
    assert (x == TOTAL).all()
    backend.deregister_mem_pool(pool)

    symm_mem.set_backend("NCCL")
    with pytest.raises(RuntimeError, match="device API"):
        symm_mem.rendezvous(symm_mem.empty(1024, device=DEVICE), dist.group.WORLD)
    torch.cuda.synchronize()


torch.cuda.set_device(DEVICE)
dist.init_process_group(
    "nccl", f"file://{sys.argv[1]}", rank=RANK, world_size=SIZE, device_id=DEVICE
)
check_training("ddp")
check_training("fsdp2")
check_collectives()
if RANK == 0:
    subprocess.run([sys.argv[2], "groups", "--json"], check=True)
check_windows()
dist.destroy_process_group()
