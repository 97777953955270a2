"""A tensor-parallel transformer block and an expert-parallel MoE layer, on the fused operations.

    torchrun --nproc-per-node 4 examples/parallel_layers.py

Each rank checks them against the same layers computed on one device.
"""

import os

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from torch import Tensor
from torch.nn.functional import rms_norm, scaled_dot_product_attention, silu

import symm.torch

ops = torch.ops.symm
HIDDEN, HEAD, TOP_K, EPS = 64, 16, 2, 1e-5


def attend(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    heads = (each.unflatten(1, (-1, HEAD)).transpose(0, 1) for each in (query, key, value))
    return scaled_dot_product_attention(*heads, is_causal=True).transpose(0, 1).flatten(1)


def block_on_one_device(x: Tensor, w: dict[str, Tensor]) -> Tensor:
    normed = rms_norm(x, (HIDDEN,), w["norm1"], EPS)
    x = x + attend(*(normed @ w[name] for name in "qkv")) @ w["o"]
    normed = rms_norm(x, (HIDDEN,), w["norm2"], EPS)
    return x + (silu(normed @ w["gate"]) * (normed @ w["up"])) @ w["down"]


def block_in_parallel(x: Tensor, w: dict[str, Tensor], group: str) -> Tensor:
    """For long inputs. A rank has a share of the tokens, of the heads and of the MLP."""
    normed = rms_norm(x, (HIDDEN,), w["norm1"], EPS)
    _, heads = ops.all_gather_matmul(normed, [w[name] for name in "qkv"], 0, group, return_A=False)
    x = x + ops.matmul_reduce_scatter(attend(*heads), w["o"], "sum", 0, group)
    normed = rms_norm(x, (HIDDEN,), w["norm2"], EPS)
    _, (gate, up) = ops.all_gather_matmul(normed, [w["gate"], w["up"]], 0, group, return_A=False)
    return x + ops.matmul_reduce_scatter(silu(gate) * up, w["down"], "sum", 0, group)


def block_for_decoding(x: Tensor, w: dict[str, Tensor], group: str) -> Tensor:
    """For a few tokens, which every rank has. The second norm would be the next block's first."""
    normed = rms_norm(x, (HIDDEN,), w["norm1"], EPS)
    partial = attend(*(normed @ w[name] for name in "qkv")) @ w["o"]
    normed, x = ops.all_reduce_rms_norm(partial, x, w["norm2"], EPS, group)
    partial = (silu(normed @ w["gate"]) * (normed @ w["up"])) @ w["down"]
    normed, x = ops.all_reduce_rms_norm(partial, x, w["norm1"], EPS, group)
    return x


def moe_on_one_device(x: Tensor, router: Tensor, experts: Tensor) -> Tensor:
    weights, ids = (x @ router).softmax(1).topk(TOP_K)
    return (silu(torch.einsum("th,tkhi->tki", x, experts[ids])) * weights[..., None]).sum(1)


def moe_in_parallel(x: Tensor, router: Tensor, experts: Tensor, room: Tensor, group: str) -> Tensor:
    """A rank has a share of the tokens and of the experts. Nothing here waits for the device."""
    weights, ids = (x @ router).softmax(1).topk(TOP_K)
    counts, places = ops.moe_dispatch(x, ids, router.shape[1], group, room)
    # A real layer would hand `counts` to a grouped product.
    owners = torch.searchsorted(
        counts.cumsum(0), torch.arange(len(room), device=x.device), right=True
    )
    room.copy_(silu(torch.einsum("rh,rhi->ri", room, experts[owners.clamp(max=len(counts) - 1)])))
    return ops.moe_combine(room, places, weights, group)


def compare(device: torch.device) -> dict[str, float]:
    """Each parallel layer's relative error."""
    rank, size, group = dist.get_rank(), dist.get_world_size(), dist.group.WORLD.group_name
    generator = torch.Generator().manual_seed(0)

    def random(*shape: int) -> Tensor:
        return (torch.randn(shape, generator=generator) / 8).to(device)

    def share(tensor: Tensor, dim: int = 0) -> Tensor:
        return tensor.chunk(size, dim)[rank]

    inner = 2 * HEAD * size
    columns = {name: random(HIDDEN, inner) for name in ("q", "k", "v", "gate", "up")}
    rows = {name: random(inner, HIDDEN) for name in ("o", "down")}
    norms = {name: 1 + random(HIDDEN) for name in ("norm1", "norm2")}
    own = norms | {name: share(w, 1) for name, w in columns.items()}
    own |= {name: share(w) for name, w in rows.items()}
    x, router, experts = (
        random(256 * size, HIDDEN),
        random(HIDDEN, 4 * size),
        random(4 * size, HIDDEN, HIDDEN),
    )
    # Enough for every token to choose this rank's experts.
    room = symm_mem.empty(len(x) * TOP_K, HIDDEN, device=device)

    whole = block_on_one_device(x, columns | rows | norms)
    pairs = {
        "block": (block_in_parallel(share(x), own, group), share(whole)),
        "decoding": (block_for_decoding(x[:4], own, group), whole[:4]),
        "MoE": (
            moe_in_parallel(share(x), router, share(experts), room, group),
            moe_on_one_device(share(x), router, experts),
        ),
    }
    errors = {name: float((a - b).norm() / b.norm()) for name, (a, b) in pairs.items()}
    symm.torch.check(group)
    return errors


def main() -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        torch.cuda.set_device(device)
    symm_mem.set_backend("SYMM")
    dist.init_process_group("symm")
    errors = compare(device)
    print(f"rank {dist.get_rank()}:", ", ".join(f"{name} {e:.1e}" for name, e in errors.items()))
    dist.destroy_process_group()
    if not all(error < 1e-4 for error in errors.values()):
        raise SystemExit("a layer differs from its single-device form")


if __name__ == "__main__":
    main()
