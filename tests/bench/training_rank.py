"""One rank of training.py. Rank 0 appends what it measures to a file, as JSON lines."""

import faulthandler
import gc
import json
import os
import statistics
import sys
import time
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from jobs import append_record, environment
from llama import Llama
from rank import meet, slowest
from report import Record
from torch import nn
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor

import symm.torch

DEVICE = "cuda"
BATCH, LENGTH = 2, 1024
# DDP rebuilds its buckets in the second step, and symm then shares them.
WARM_UP_STEPS = 3
# A rank that takes longer over one contender ends itself.
PATIENCE = timedelta(seconds=30)


def make_group(contender: Record) -> dist.ProcessGroup:
    if contender["backend"] == "symm":
        options = symm.torch.Options(max_blocks=contender["blocks"])
    else:
        options = dist.ProcessGroupNCCL.Options()
        options.config.min_ctas = options.config.max_ctas = contender["blocks"]
        options._timeout = PATIENCE  # torch warns if this is not the group's.
    return dist.new_group(timeout=PATIENCE, backend=contender["backend"], pg_options=options)


def parallelize(model: Llama, kind: str, group: dist.ProcessGroup) -> nn.Module:
    if kind == "ddp":
        return nn.parallel.DistributedDataParallel(model, process_group=group)
    mesh = DeviceMesh.from_group(group, DEVICE)
    policy = MixedPrecisionPolicy(param_dtype=torch.bfloat16, reduce_dtype=torch.float32)
    for part in (*model.layers, model):
        fully_shard(part, mesh=mesh, mp_policy=policy)
    return model


def gradient_norm(model: nn.Module) -> float:
    """Of this rank's part. Adam would hide a gradient of the wrong scale from the losses."""
    gradients = [parameter.grad for parameter in model.parameters()]
    local = [each.to_local() if isinstance(each, DTensor) else each for each in gradients]
    return torch.stack([each.norm() for each in local]).norm().item()


def train(kind: str, group: dist.ProcessGroup, steps: int) -> Record:
    """Every contender starts from the same weights, and a rank always gets the same batch."""
    torch.manual_seed(0)
    with torch.device(DEVICE):
        model = Llama()
        torch.manual_seed(1 + dist.get_rank())
        tokens = torch.randint(model.head.out_features, (BATCH, LENGTH + 1))
    meet()
    model = parallelize(model, kind, group)
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-5, fused=True)

    losses, times = [], []
    for step in range(WARM_UP_STEPS + steps):
        if step == WARM_UP_STEPS:
            meet()
        start = time.perf_counter()
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=kind == "ddp"):
            loss = model(tokens)
        loss.backward()
        optimizer.step()
        losses.append(loss.item())  # Also waits for the step.
        times.append((time.perf_counter() - start) * 1e3)
        if step == 0:
            norm = gradient_norm(model)

    times = slowest(times[WARM_UP_STEPS:])
    checked = [None] * dist.get_world_size()
    dist.all_gather_object(checked, [norm, *losses])
    return {
        "ms": round(statistics.median(times), 2),
        "least": round(min(times), 2),
        "most": round(max(times), 2),
        "checked": checked,
    }


def measure(plan: dict[str, Any], contender: Record) -> None:
    group = make_group(contender)
    for kind in plan["kinds"]:
        faulthandler.dump_traceback_later(PATIENCE.total_seconds(), exit=True)
        record = {"kind": kind, "ranks": dist.get_world_size(), **contender}
        record |= train(kind, group, plan["steps"])
        if dist.get_rank() == 0:
            append_record(Path(plan["output"]), record)
            print("{kind} {ranks} ranks, {name}: {ms} ms ({least} to {most})".format(**record))
        # The next model has streams of its own, and so could not reuse what is cached.
        gc.collect()
        torch.cuda.empty_cache()
    meet()
    dist.destroy_process_group(group)


def main() -> None:
    faulthandler.dump_traceback_later(PATIENCE.total_seconds(), exit=True)
    plan = json.loads(sys.argv[1])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    torch.backends.cuda.enable_cudnn_sdp(False)  # Its first call takes seconds.
    dist.init_process_group("gloo", f"file://{plan['store']}", PATIENCE, rank=rank, world_size=size)
    gc.freeze()  # Keeps torch's own objects from slowing each collection.
    for contender in plan["contenders"]:
        with environment(contender["settings"]):
            measure(plan, contender)
    dist.destroy_process_group()
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
