"""Inputs that every rank can work out for every rank, and checks against float64."""

import torch
import torch.distributed._symmetric_memory as symm_mem

# Of a result's norm, for a few roundings.
ERRORS = {
    torch.float32: 1e-5,
    torch.float16: 2e-3,
    torch.bfloat16: 1e-2,
    torch.float8_e4m3fn: 0.06,
    torch.float8_e5m2: 0.12,
}


def normal(me, seed, *shape, dtype=torch.float32):
    generator = torch.Generator(me.device).manual_seed(seed)
    return torch.randn(*shape, generator=generator, device=me.device).to(dtype)


def symmetric(me, tensor):
    copy = symm_mem.empty(*tensor.shape, dtype=tensor.dtype, device=me.device)
    symm_mem.rendezvous(copy, me.name)
    return copy.copy_(tensor)


def assert_near(actual, wanted, error=None):
    """Row by row, so that one wrong row cannot hide among many."""
    assert actual.shape == wanted.shape
    error = error or ERRORS[actual.dtype]
    rows = wanted.norm(dim=-1)
    allowed = 3 * error * rows + error * rows.square().mean().sqrt()
    assert ((actual.double() - wanted).norm(dim=-1) <= allowed).all()
    assert (actual.double() - wanted).norm() <= error * wanted.norm()
