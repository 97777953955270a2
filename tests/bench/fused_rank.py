"""One rank of one pass of fused_compare.py."""

import ctypes
import json
import os
import statistics
import sys
import time
from functools import partial
from pathlib import Path
from random import Random

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from contenders import Nccl, NcclId, Torch
from rank import CALLS_A_GRAPH, REPLAYS, meet, slowest, time_on_gpu

import symm.torch  # noqa: F401

PLAN = json.loads(sys.argv[1])
RANK, RANKS = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
OURS = PLAN["backend"] == "SYMM"
HIDDEN, MLP = 8192, 28672
TURNS = 50
ops = torch.ops.symm
records = []


def record(kind, tokens, who, **figures):
    records.append({"kind": kind, "tokens": tokens, "who": who, **figures})


def random(*shape):
    return torch.randn(*shape, device="cuda", dtype=torch.bfloat16)


def shared(*shape):
    tensor = symm_mem.empty(*shape, device="cuda", dtype=torch.bfloat16)
    symm_mem.rendezvous(tensor, "0")
    return tensor


def check_alike(results):
    first, *others = (each.float() for each in results)
    if not all((each - first).norm() <= 0.01 * first.norm() for each in others):
        raise RuntimeError("the contenders' results differ")


def time_in_a_graph(call):
    meet()
    graph = torch.cuda.CUDAGraph()
    graph.capture_begin()
    for _ in range(CALLS_A_GRAPH):
        call()
    graph.capture_end()
    times = [(meet(), time_on_gpu(graph.replay))[1] for _ in range(REPLAYS)]
    return statistics.median(slowest(times)) / CALLS_A_GRAPH


def time_in_turns(ways):
    """Each round has another order, so that none always gets the coolest GPU."""
    times = [[] for _ in ways]
    orders = Random(0)
    for _ in range(TURNS):
        for i in orders.sample(range(len(ways)), len(ways)):
            meet()
            times[i].append(time_on_gpu(lambda call=ways[i][1]: [call() for _ in range(4)]) / 4)
    return [statistics.median(slowest(each)) for each in times]


def overlap_of(call):
    """How much of rank 0's copying, in percent, runs during one of its own products."""
    tracing = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
    if RANK == 0:
        tracing.start()
    meet()
    for _ in range(5):
        call()
    meet()
    if RANK != 0:
        return None
    tracing.stop()
    spans = {True: [], False: []}
    for event in tracing.events():
        if event.device_type == torch.autograd.DeviceType.CUDA and "symm_" not in event.name:
            spans["Memcpy" in event.name].append((event.time_range.start, event.time_range.end))
    covered, reached = 0, 0
    for start, end in sorted(spans[False]):
        start, reached = max(start, reached), max(end, reached)
        covered += sum(max(min(end, b) - max(start, a), 0) for a, b in spans[True])
    return 100 * covered / sum(b - a for a, b in spans[True])


def product_ways(gathers, tokens, nccl, rooms):
    """Weights lie as nn.Linear has them. NCCL's operands are already in its memory."""
    a = random(tokens // RANKS, HIDDEN) if gathers else random(tokens, MLP // RANKS)
    b = (random(MLP // RANKS, HIDDEN) if gathers else random(HIDDEN, MLP // RANKS)).t() / 64

    def fused(op):
        if gathers:
            return lambda **options: op(a, [b], 0, "0", **options)[1][0]
        return partial(op, a, b, "sum", 0, "0")

    def unfused(whole, part):
        whole = whole[: tokens * HIDDEN].view(tokens, HIDDEN)
        part = part[: tokens * HIDDEN // RANKS].view(-1, HIDDEN)
        if gathers:
            gather = nccl.ways("all_gather", part.copy_(a), whole)["auto"]
            return lambda: (gather(), whole @ b)[1]
        scatter = nccl.ways("reduce_scatter", whole, part)["auto"]
        return lambda: (torch.mm(a, b, out=whole), scatter(), part)[2]

    ways = [("symm", fused(ops.all_gather_matmul if gathers else ops.matmul_reduce_scatter))]
    if not OURS:
        theirs = torch.ops.symm_mem
        op = theirs.fused_all_gather_matmul if gathers else theirs.fused_matmul_reduce_scatter
        ways.append(("torch", fused(op)))
    ways += [("nccl", unfused(*room)) for room in rooms]
    check_alike([call() for _, call in ways])
    return [*ways, ("products", partial(torch.mm, a.repeat(RANKS if gathers else 1, 1), b))]


def time_products(nccl, rooms):
    for kind, gathers in (("All-gather and matmul", True), ("Matmul and reduce-scatter", False)):
        for tokens in (2048, 8192):
            ways = product_ways(gathers, tokens, nccl, rooms)
            for (who, _), took in zip(ways, time_in_turns(ways), strict=True):
                record(kind, tokens, who, us=took)
            if OURS:
                yield kind, tokens, partial(ways[0][1], schedule="pipelined")


def add_and_norm(x, residual, weight):
    residual = x + residual
    return torch.nn.functional.rms_norm(residual, (HIDDEN,), weight, 1e-5), residual


def time_norms(nccl, rooms):
    torch._dynamo.config.recompile_limit = 16
    compiled = torch.compile(add_and_norm, dynamic=False, fullgraph=True)
    peers = [("NCCL", nccl, room) for room in rooms]
    if not OURS:
        peers.append(("torch", Torch(), [shared(512 * HIDDEN) for _ in range(2)]))
    window = shared(512, HIDDEN) if OURS else None
    for tokens in (1 << power for power in range(10)):
        # Sums in place grow, so they start small.
        x, residual, weight = (
            random(tokens, HIDDEN) * 2**-60,
            random(tokens, HIDDEN),
            random(HIDDEN),
        )

        def measure(who, call, source, tokens=tokens, x=x):
            source.copy_(x)
            result = call()[0].clone()
            record("All-reduce and RMSNorm", tokens, who, us=time_in_a_graph(call))
            return result

        results = []
        for who, source in (("symm", window[:tokens]), ("symm, plain", x)) if OURS else ():
            call = partial(ops.all_reduce_rms_norm, source, residual, weight, 1e-5, "0")
            results.append(measure(who, call, source))
        for who, contender, room in peers:
            source, apart = (each[: tokens * HIDDEN].view(tokens, HIDDEN) for each in room)
            for total in (apart, source):
                for reduce in contender.ways("all_reduce", source, total).values():
                    norm = partial(compiled, total, residual, weight)
                    results.append(measure(who, lambda r=reduce, n=norm: (r(), n())[1], source))
        if results:
            check_alike(results)


def permute_and_exchange(group, x, ids, weights, experts):
    """As Megatron and torchtitan do it, with one wait for the counts."""
    flat = ids.flatten()
    order = flat.argsort(stable=True)
    counts = flat.new_zeros(2, experts)
    counts[0].scatter_add_(0, flat, torch.ones_like(flat))
    dist.all_to_all_single(counts[1], counts[0], group=group)
    sends, receives = counts.view(2, RANKS, -1).sum(2).tolist()
    arrived = x.new_empty(sum(receives), x.shape[1])
    dist.all_to_all_single(arrived, x[order // ids.shape[1]], receives, sends, group=group)
    own = torch.arange(experts, device="cuda") % (experts // RANKS)
    by_expert = own.repeat_interleave(counts[1], output_size=len(arrived)).argsort(stable=True)
    grouped = arrived[by_expert]

    arrived[by_expert] = grouped
    returned = x.new_empty(len(flat), x.shape[1])
    dist.all_to_all_single(returned, arrived, sends, receives, group=group)
    rows = torch.empty_like(returned).index_copy_(0, order, returned)
    return (weights.bfloat16()[:, None] @ rows.view(*ids.shape, -1))[:, 0]


def time_eagerly(call):
    def sample():
        meet()
        start = time.perf_counter()
        for _ in range(20):
            call()
        torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e6 / 20

    return statistics.median(slowest([sample() for _ in range(REPLAYS)]))


def time_moe():
    tokens, hidden, experts = 128, 7168, 256
    x = random(tokens, hidden)
    weights, ids = torch.rand(tokens, experts, device="cuda").topk(8)
    ways = {}
    if OURS:
        room = shared(tokens * 8 * 2, hidden)

        def ours():
            places = ops.moe_dispatch(x, ids, experts, "0", room)[1]
            return ops.moe_combine(room, places, weights, "0")

        ways["symm"] = ours
    if PLAN["nccl"]:
        group = dist.new_group(backend="nccl")
        ways["NCCL"] = partial(permute_and_exchange, group, x, ids, weights, experts)
    check_alike([x * weights.sum(1, keepdim=True), *(call() for call in ways.values())])
    for who, call in ways.items():
        record("Dispatch and combine", tokens, who, us=time_eagerly(call))
    if OURS:
        record("Dispatch and combine", tokens, "symm, in a graph", us=time_in_a_graph(ours))


def measure():
    nccl, rooms, traced = None, [], []
    if PLAN["nccl"]:
        library = ctypes.CDLL(PLAN["nccl"])
        nccl = Nccl(library, NcclId.agree(library), PLAN["timeout"] - 10)
        windows = [nccl.allocate(8192 * HIDDEN * 2) for _ in range(2)]
        rooms = [windows, [torch.empty_like(each) for each in windows]]
    if "norm" in PLAN["parts"]:
        time_norms(nccl, rooms)
    if "moe" in PLAN["parts"]:
        time_moe()
    if "matmul" in PLAN["parts"] and RANKS <= Torch.MOST_RANKS_A_GPU:
        traced = list(time_products(nccl, rooms))
    meet()
    if nccl:
        nccl.close()
    # Last, since a profiler slows every launch after it.
    for kind, tokens, call in traced:
        record(kind, tokens, "trace", overlap=overlap_of(call))


def main():
    torch.set_num_threads(1)
    torch.manual_seed(RANK)
    if OURS:
        symm_mem.set_backend("SYMM")
    dist.init_process_group("gloo", f"file://{PLAN['folder']}/store", rank=RANK, world_size=RANKS)
    with torch.cuda.stream(torch.cuda.Stream()):
        measure()
    if RANK == 0:
        Path(PLAN["folder"], "times").write_text(json.dumps(records))
    dist.destroy_process_group()


main()
