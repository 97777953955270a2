"""A small transformer under torch's parallelisms, against the same model in one process."""

import os
import signal
import time

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.functional import cross_entropy, gelu, scaled_dot_product_attention

WORDS, WIDTH, HEAD, BATCH, LENGTH, STEPS = 50, 48, 8, 6, 12, 6


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)
        self.first, self.second = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)

    def forward(self, x):
        normed = self.first(x)
        heads = [
            f(normed).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        ]
        x = x + self.o(
            scaled_dot_product_attention(*heads, is_causal=True).transpose(1, 2).flatten(2)
        )
        return x + self.down(gelu(self.up(self.second(x))))


def transformer(device):
    torch.manual_seed(0)
    return nn.Sequential(nn.Embedding(WORDS, WIDTH), Layer(), Layer(), nn.Linear(WIDTH, WORDS)).to(
        device
    )


def steps(model, device, rows=slice(None), count=STEPS, batch=BATCH, check=lambda: None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.3, momentum=0.5, foreach=False)
    text = torch.randint(WORDS, (batch, LENGTH + 1), generator=torch.Generator().manual_seed(1))
    text = text[rows].to(device)
    for _ in range(count):
        loss = cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        check()
        yield loss.item()


def parallel(me, how):
    model, mesh = transformer(me.device), init_device_mesh(me.device.type, (me.size,))
    if how == "ddp":
        return nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.05)
    if how == "fsdp2":
        for part in (model[1], model[2], model):
            fully_shard(part, mesh=mesh)
        return model
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    for layer in model[1:3]:
        parallelize_module(layer, mesh, {**plan, "o": RowwiseParallel(), "down": RowwiseParallel()})
    return model


def train(me, how, batch=BATCH):
    rows = slice(None) if how == "tp" else slice(me.rank, None, me.size)
    losses = list(steps(parallel(me, how), me.device, rows, batch=batch))
    return losses, list(steps(transformer(me.device), me.device, batch=batch))


@pytest.mark.parametrize("how", ["ddp", "fsdp2", "tp"])
def test_losses_match_one_process(job, how):
    losses, references = torch.tensor(job.run(train, how=how)).unbind(1)
    assert references[0, -1] < references[0, 0] - 1, (
        "the model must learn, or any gradient would do"
    )
    torch.testing.assert_close(losses.mean(0), references[0], rtol=1e-4, atol=0)


def train_until_killed(me, note):
    from symm.torch import synchronize

    with pytest.raises(RuntimeError, match="rank 1 died"):
        for step, _ in enumerate(
            steps(parallel(me, "ddp"), me.device, count=10_000, check=synchronize)
        ):
            if me.rank == 1 and step == 3:
                note.write_text(str(time.monotonic()))
                os.kill(os.getpid(), signal.SIGKILL)
    raised = time.monotonic()
    assert torch.ones(2, device=me.device).sum().item() == 2
    return raised - float(note.read_text())


def test_a_killed_rank_is_named(new_job, tmp_path):
    delays = new_job(3).run(train_until_killed, dying=[1], note=tmp_path / "killed")
    print(f"the survivors raised after {max(delays[0], delays[2]) * 1000:.0f} ms")


class Rows(torch.utils.data.Dataset):
    def __init__(self, tensor):
        self.tensor = tensor

    def __len__(self):
        return len(self.tensor)

    def __getitem__(self, index):
        with pytest.raises(RuntimeError, match="forked from one that uses symm"):
            dist.barrier()
        return self.tensor[index].item()


def load_in_forks(me):
    import gc

    import torch.distributed._symmetric_memory as symm_mem

    tensor = symm_mem.empty(4, device="cpu").copy_(torch.arange(4))
    gc.disable()
    cycle = [symm_mem.rendezvous(tensor, "0"), symm_mem.empty(1, device=me.device)]
    cycle += [cycle, dist.all_reduce(torch.ones(1, device=me.device), async_op=True)]
    cycle[-1].wait()
    del cycle
    loader = torch.utils.data.DataLoader(
        Rows(tensor),
        num_workers=2,
        multiprocessing_context="fork",
        worker_init_fn=lambda _: gc.collect(),
    )
    assert [row.item() for row in loader] == [0, 1, 2, 3]
    gc.enable()
    dist.barrier()


@pytest.mark.filterwarnings("ignore")
def test_a_data_loader_may_fork(job):
    job.run(load_in_forks)
