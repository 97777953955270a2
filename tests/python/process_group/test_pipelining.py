"""torch.distributed.pipelining over four ranks, against the same model in one process."""

from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from ranks import Job
from torch import nn
from torch.nn.functional import mse_loss

import symm

RANKS, WIDTH, BATCH, MICROBATCHES, STEPS = 4, 512, 64, 8, 3


@pytest.fixture(scope="module", params=["symm", "nccl"])
def stages(request, daemon, shim, device):
    if (request.param, device) == ("nccl", "cpu"):
        pytest.skip("NCCL is for GPUs")
    with pytest.MonkeyPatch.context() as patch:
        if request.param == "nccl":
            patch.setenv("LD_PRELOAD", str(Path(symm.__file__).parent / "lib/nccl/libnccl.so.2"))
        job = Job(RANKS, device, backend=request.param)
    yield job
    job.close()


def layers(count, device):
    torch.manual_seed(0)
    return [
        nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.LayerNorm(WIDTH)).to(device) for _ in range(count)
    ]


def train(me, schedule, stages_a_rank):
    from torch.distributed import pipelining

    count = RANKS * stages_a_rank
    own = list(range(me.rank, count, RANKS))
    if schedule == "ZBVZeroBubble":
        own = [me.rank, count - 1 - me.rank]
    parts, whole = layers(count, me.device), nn.Sequential(*layers(count, me.device))
    inputs, targets = torch.randn(2, BATCH, WIDTH).to(me.device)
    group = dist.new_group()
    stages = [pipelining.PipelineStage(parts[i], i, count, me.device, group=group) for i in own]
    pipeline = getattr(pipelining, f"Schedule{schedule}")(
        stages if stages_a_rank > 1 else stages[0], MICROBATCHES, loss_fn=mse_loss
    )
    trained = [parameter for i in own for parameter in parts[i].parameters()]
    optimizer = torch.optim.SGD([*trained, *whole.parameters()], lr=1.0)
    for _ in range(STEPS):
        optimizer.zero_grad()
        losses, last = [], count - 1 in own
        pipeline.step(
            *([inputs] if 0 in own else []), target=targets if last else None, losses=losses
        )
        (loss := mse_loss(whole(inputs), targets)).backward()
        if last:
            torch.testing.assert_close(torch.stack(losses).mean(), loss)
        wanted = [parameter.grad for i in own for parameter in whole[i].parameters()]
        assert all(gradient.abs().max() > 1e-4 for gradient in wanted), "or any gradient would do"
        torch.testing.assert_close([each.grad for each in trained], wanted, rtol=1e-3, atol=1e-6)
        optimizer.step()
    dist.barrier(me.gloo)
    dist.destroy_process_group(group)


@pytest.mark.parametrize(
    ("schedule", "stages_a_rank"),
    [("1F1B", 1), ("Interleaved1F1B", 2), ("InterleavedZeroBubble", 2), ("ZBVZeroBubble", 2)],
)
def test_a_schedule_trains_as_one_process_does(stages, schedule, stages_a_rank):
    stages.run(train, schedule=schedule, stages_a_rank=stages_a_rank)
