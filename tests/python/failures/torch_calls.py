"""Groups, calls and faults that the tests of failures in PyTorch share."""

import contextlib
import signal
from datetime import timedelta
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from ranks import start_python

SOON = timedelta(milliseconds=200)
LARGE = 1 << 20  # More floats than a CPU send can leave with its receiver.


def ones(me, count=1):
    return torch.ones(count, device=me.device)


def meet(me):
    dist.barrier(me.gloo)


@contextlib.contextmanager
def own_group(me, **options):
    """It has made a call of each kind. Destroying it must find nothing left to raise."""
    import symm.torch

    group = dist.new_group(pg_options=symm.torch.Options(**options))
    dist.all_reduce(ones(me), group=group)
    torch.ops.symm.all_reduce(ones(me), "sum", group.group_name)
    symm.torch.synchronize(group)
    meet(me)
    yield group
    meet(me)
    dist.destroy_process_group(group)
    assert ones(me, 2).sum().item() == 2


def caller(me, how, group, tensor):
    """A function that sums the tensor."""

    def call():
        if how == "op":
            return torch.ops.symm.all_reduce_(tensor, "sum", group.group_name)
        return dist.all_reduce(tensor, group=group, async_op=how == "async")

    if how != "graph":
        return call
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        call()
    return graph.replay


def ways(me):
    return ["eager", "async", "op", *(["graph"] if me.device.type == "cuda" else [])]


def start_pair(tmp_path, device, code):
    """Two ranks, for which `start()` makes the default process group."""
    prologue = f"""
        import os, sys, time, torch, torch.distributed as dist, symm.torch
        from torch.distributed import destroy_process_group
        rank, device = int(os.environ["RANK"]), torch.device("{device}")
        store = dist.FileStore("{tmp_path}/store", -1)
        def start():
            dist.init_process_group("symm", store=store, rank=rank, world_size=2)
            dist.all_reduce(torch.ones(1, device=device))
    """
    return [start_python(prologue.rstrip() + code, RANK=str(rank)) for rank in range(2)]


@contextlib.contextmanager
def interrupted(ready=lambda: True, raises=KeyboardInterrupt):
    """Ctrl-C, once a signal has found this thread three times in one call of native code."""
    places = []

    def handler(_number, frame):
        places.append((frame, frame.f_lasti))
        if places[-3:] == places[-1:] * 3 and ready():
            signal.setitimer(signal.ITIMER_REAL, 0)
            raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, handler)
    signal.setitimer(signal.ITIMER_REAL, 0.03, 0.03)
    try:
        with pytest.raises(raises) as raised:
            yield raised
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)


def drop_a_group_with_a_failed_call(me, name, device, ended=False):
    """The garbage collector ends it, so nothing can raise."""
    import symm.torch

    store = dist.PrefixStore(name, dist.distributed_c10d._get_default_store())
    request = SimpleNamespace(
        store=store,
        group_rank=me.rank,
        group_size=me.size,
        timeout=timedelta(minutes=2),
        group_id=name,
    )
    backend = symm.torch._create_backend(request, None)
    tensor = torch.ones(2 if me.rank == 0 else 1, device=device)
    backend.allreduce([tensor[:1]]).wait()
    # Rank 0 disagrees, and goes last: a peer that was still behind would raise the failure.
    if me.rank == 0:
        meet(me)
    if tensor.is_cuda:  # Or the call could fail before it returns, and raise.
        torch.cuda._sleep(10**9)
        slept = torch.cuda.current_stream().record_event()
    work = backend.allreduce([tensor])
    if tensor.is_cuda:
        work.wait()  # It only puts the current stream behind the call.
    if me.rank != 0:
        meet(me)
    # Dropping the group waits only so long for a call, and on a busy GPU the sleeps take longer.
    if ended and tensor.is_cuda:
        slept.synchronize()
        meet(me)
    elif ended:
        work.get_future_result().wait()
    del backend, work
    # The drop waits for this rank's call to fail, unless a peer has already told of the failure.
    if ended and tensor.is_cuda:
        meet(me)
