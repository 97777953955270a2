"""One rank of torch_compare.py."""

import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
import triton
import triton.language as tl

import symm.torch  # noqa: F401
import symm.triton as st
from symm.triton import nvshmem

PLAN = json.loads(sys.argv[1])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
ON_GPU = PLAN["device"] == "cuda"
SAMPLES = 7


def timed(call, count):
    """Microseconds a call: the median of the slowest rank's, each until its last has finished."""
    finish = torch.cuda.synchronize if ON_GPU else lambda: None
    samples = []
    for _ in range(SAMPLES + 1):
        finish()
        dist.barrier()
        start = time.perf_counter()
        for _ in range(count):
            call()
        finish()
        samples.append((time.perf_counter() - start) * 1e6 / count)
    slowest = torch.tensor(samples[1:])
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    return statistics.median(slowest.tolist())


def time_all_reduce(group):
    times = []
    for nbytes in PLAN["sizes"]:
        dtype = torch.bfloat16 if ON_GPU else torch.float32
        data = torch.full((nbytes // dtype.itemsize,), RANK + 1, dtype=dtype, device=PLAN["device"])
        dist.all_reduce(data, group=group)
        if not data.eq(RANKS * (RANKS + 1) // 2).all():
            raise RuntimeError(f"{dist.get_backend(group)} gave a wrong sum")
        count = 200 if nbytes <= 1 << 20 else 30 if ON_GPU else 4
        times.append(timed(partial(dist.all_reduce, data.zero_(), group=group), count))
    return times


def nccl_groups():
    """With up to as many blocks as fit on one GPU, and with exactly that many."""
    for least in (1, 128 // RANKS):
        options = dist.ProcessGroupNCCL.Options()
        options.config.min_ctas, options.config.max_ctas = least, 128 // RANKS
        yield dist.new_group(backend="nccl", pg_options=options)


@triton.jit
def native_put(group, peers, to, source, chunk: tl.constexpr):
    at = tl.program_id(0) * chunk
    st.put(group, peers, to + at, source + at, chunk, 1)


@nvshmem.requires_nvshmem
@triton.jit
def nvshmem_put(to, source, chunk: tl.constexpr):
    at = tl.program_id(0) * chunk
    nvshmem.put(to + at, source + at, chunk, 1)


def time_puts():
    """From rank 0, each replayed from a graph so that no launch is in the way."""
    count, chunk = 16 << 20, 16 << 10
    to, source = symm_mem.empty(count, device="cuda"), torch.rand(count, device="cuda")
    handle = symm_mem.rendezvous(to, dist.group.WORLD)
    tables, theirs = st.tables(handle), handle.get_buffer(1, (count,), to.dtype)
    grid = (count // chunk,)
    ways = {
        "cudaMemcpyAsync": lambda: theirs.copy_(source),
        "symm.triton.put": lambda: native_put[grid](tables.group, tables.peers, to, source, chunk),
        "nvshmem.put": lambda: nvshmem_put[grid](to, source, chunk),
    }
    times = {}
    for name, way in ways.items():
        graph = torch.cuda.CUDAGraph()
        if RANK == 0:
            theirs.zero_()
            way()
            if not torch.equal(theirs, source):
                raise RuntimeError(f"{name} gave wrong data")
            with torch.cuda.graph(graph):
                for _ in range(20):
                    way()
        times[name] = timed(graph.replay if RANK == 0 else lambda: None, 5) / 20
    return times


def main():
    torch.set_num_threads(1)
    symm_mem.set_backend("SYMM")
    dist.init_process_group("symm", f"file://{PLAN['folder']}/store", rank=RANK, world_size=RANKS)
    peers = nccl_groups() if ON_GPU else [dist.new_group(backend="gloo")]
    times = {"symm": time_all_reduce(None), "peers": [time_all_reduce(group) for group in peers]}
    if ON_GPU and RANKS == 2:
        times["puts"] = time_puts()
    if RANK == 0:
        Path(PLAN["folder"], "times").write_text(json.dumps(times))
    dist.destroy_process_group()


main()
