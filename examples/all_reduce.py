"""torchrun --nproc-per-node 4 examples/all_reduce.py"""

import os

import torch
import torch.distributed as dist

dist.init_process_group("symm")  # Where "nccl" or "gloo" was.
gpus = torch.cuda.device_count()
device = f"cuda:{int(os.environ['LOCAL_RANK']) % gpus}" if gpus else "cpu"

data = torch.full((4,), dist.get_rank() + 1.0, device=device)
dist.all_reduce(data)
print(f"rank {dist.get_rank()} has {data.tolist()}\n", end="")
dist.destroy_process_group()
