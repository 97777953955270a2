"""torch.ops.symm: eagerly, compiled and in CUDA graphs."""

from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from ranks import on_ranks
from torch.testing import assert_close

ops = torch.ops.symm


def inputs(me, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (
        torch.randint(0, 9, (me.size, me.size, me.size * 5), generator=generator)
        .float()
        .to(me.device)
    )


def every_op(x, a, b, c, d):
    ops.all_reduce_out(x, "max", "0", a)
    ops.all_gather_out(x[0], "0", b)
    ops.reduce_scatter_out(x, "sum", "0", c)
    ops.all_to_all_out(x, "0", d)
    summed, sent = x + 1, x * 2
    ops.all_reduce_(summed, "sum", "0")
    ops.broadcast_(sent, 1, "0")
    return [
        summed,
        sent,
        ops.all_reduce(x.t(), "min", "0"),
        ops.all_gather(x, "0"),
        ops.reduce_scatter(x, "sum", "0", True),
        ops.all_to_all(x, "0"),
    ]


def check_every_op(me, everyone, results, outputs):
    exchanged = everyone[:, me.rank]
    wanted = [
        (everyone + 1).sum(0),
        everyone[1] * 2,
        everyone.amin(0).t(),
        everyone.flatten(0, 1),
        everyone.sum(0).chunk(me.size, 1)[me.rank],
        exchanged,
    ]
    assert_close(results, wanted)
    assert_close(outputs, [everyone.amax(0), everyone[:, 0], exchanged.sum(0), exchanged])


def room(x, make=torch.empty):
    return [make(*shape, device=x.device) for shape in (x.shape, x.shape, x.shape[1:], x.shape)]


@pytest.mark.parametrize("symmetric", [False, True])
@on_ranks
def test_eagerly(me, symmetric):
    everyone = inputs(me)
    make = symm_mem.empty if symmetric else torch.empty
    x = make(*everyone.shape[1:], device=me.device).copy_(everyone[me.rank])
    outputs = room(x, make)
    for tensor in (x, *outputs):
        symm_mem.rendezvous(tensor, "0")
    check_every_op(me, everyone, every_op(x, *outputs), outputs)


@on_ranks
def test_schemas_and_fakes(me):
    x = inputs(me)[me.rank].clone()
    a, b, c, d = room(x)
    for op, arguments in {
        ops.all_reduce: (x, "sum", "0"),
        ops.all_reduce_: (x, "sum", "0"),
        ops.all_reduce_out: (x, "sum", "0", a),
        ops.broadcast_: (x, 0, "0"),
        ops.all_gather: (x, "0"),
        ops.all_gather_out: (x[0], "0", b),
        ops.reduce_scatter: (x, "sum", "0", True),
        ops.reduce_scatter_out: (x, "sum", "0", c),
        ops.all_to_all: (x, "0"),
        ops.all_to_all_out: (x, "0", d),
    }.items():
        torch.library.opcheck(op.default, arguments, test_utils=("test_schema", "test_faketensor"))


@on_ranks
def test_compiled(me):
    compiled = torch.compile(every_op, fullgraph=True)
    for seed in range(2):
        everyone = inputs(me, seed)
        outputs = room(everyone[0])
        check_every_op(me, everyone, compiled(everyone[me.rank].clone(), *outputs), outputs)


@on_ranks
def test_a_compiled_call_is_made_even_if_this_rank_drops_its_result(me):
    import symm.torch

    def model(x):
        functional, sent = torch.ops._c10d_functional, x * 2
        logged = ops.all_reduce(x * 100, "sum", "0")
        lowered = functional.wait_tensor(functional.all_reduce(x * 7, "sum", "0"))
        ops.broadcast_(sent, 1, "0")
        wanted = ops.all_reduce(x + 1, "sum", "0")
        return [wanted, *([logged, lowered + 0, sent] if me.rank == 0 else [])]

    options = {"post_grad_custom_post_pass": symm.torch.all_reduce_pass()}
    x = torch.ones(2, device=me.device)
    with torch.inference_mode(me.rank == 2):
        results = torch.compile(model, fullgraph=True, options=options)(x)
    assert [each[0].item() for each in results] == ([6, 300, 21, 2] if me.rank == 0 else [6])


@on_ranks
def test_the_deadline_is_the_process_groups(me):
    import symm.torch

    group, x = dist.new_group(timeout=timedelta(seconds=3)), torch.ones(1, device=me.device)
    ops.all_reduce(x, "sum", group.group_name).item()
    # The late ranks must hear of it too, or it would fail their exit.
    if me.rank != 0:
        dist.barrier()
    with pytest.raises(dist.DistBackendError, match="gave up after 3"):
        ops.all_reduce(x, "sum", group.group_name)
        symm.torch.synchronize(group)
    if me.rank == 0:
        dist.barrier()


def in_a_graph(me):
    x = symm_mem.empty(me.size, me.size * 5, device=me.device)
    symm_mem.rendezvous(x, "0")
    outputs, total = room(x), torch.zeros_like(x)
    dist.all_reduce(total)
    every_op(x, *outputs)
    garbage = symm_mem.empty(1, device=me.device)
    symm_mem.rendezvous(garbage, "0")
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        del garbage
        results = every_op(x, *outputs)
        symm_mem.rendezvous(x, "0").barrier()
        dist.all_reduce(total.copy_(x), async_op=True).wait()
        dist.all_reduce(total)
    for seed in range(3):
        everyone = inputs(me, seed)
        x.copy_(everyone[me.rank])
        graph.replay()
        check_every_op(me, everyone, results, outputs)
        assert_close(total, me.size * everyone.sum(0))


def test_in_a_cuda_graph(job, device):
    if device == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    job.run(in_a_graph)


@on_ranks
def test_the_compile_pass_takes_only_small_intermediates(me):
    from torch._inductor.utils import run_and_get_code

    import symm.torch

    def summed(x):
        functional = torch.ops._c10d_functional
        return functional.wait_tensor(functional.all_reduce(x, "sum", "0"))

    def model(x):
        returned = x * 3
        lowered = [summed(x + 1), summed((x + 2)[2:]), summed(x @ x)]
        kept = [summed(x), summed(x[1:]), summed(returned), summed(x.repeat(9, 1))]
        return [*lowered, *kept, returned]

    options = {"post_grad_custom_post_pass": symm.torch.all_reduce_pass(max_bytes=256)}
    compiled = torch.compile(model, fullgraph=True, options=options)
    first, second = (torch.arange(16.0, device=me.device).view(4, 4) + i + me.rank for i in (0, 1))
    results, (code,) = run_and_get_code(compiled, first)
    later = compiled(second)
    assert_close([results, later], [model(first), model(second)])
    assert code.count("= torch.ops.symm._all_reduce_intermediate.default(") == 3
    if me.device.type == "cuda":
        assert "= empty_strided_p2p(" in code

    # Another graph's buffers, of another size, must not be taken for these.
    other = torch.compile(lambda x: summed(x + 1), fullgraph=True, options=options)
    assert_close(other(first[:3]), summed(first[:3] + 1))


@on_ranks
def test_bad_input(me):
    import symm.torch

    x = torch.ones(me.size, 4, device=me.device)
    calls = {
        "reduce_op must be sum, avg": lambda: ops.all_reduce(x, "mean", "0"),
        "the input must be contiguous": lambda: ops.all_reduce_(x.t(), "sum", "0"),
        "the output has 4 elements": lambda: ops.all_gather_out(x, "0", x[0].clone()),
        "has dtype Double: it must have Float": lambda: ops.all_to_all_out(x, "0", x.double()),
        "last dimension, 4, must be divisible": lambda: ops.reduce_scatter(x, "sum", "0", True),
        "root -1 is out of range": lambda: ops.broadcast_(x, -1, "0"),
        "overlap": lambda: ops.all_to_all_out(x, "0", x),
        "no process group is named": lambda: ops.all_reduce(x, "sum", "none"),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    with pytest.raises(RuntimeError, match="nonesuch"):
        symm.torch.check("nonesuch")
    if me.device.type == "cuda":
        with pytest.raises(ValueError, match="the output is on cpu: move it to cuda"):
            ops.all_to_all_out(x, "0", x.cpu())
    version = x._version
    ops.all_reduce_(x, "sum", "0")
    assert x._version > version
    with pytest.raises(RuntimeError, match="derivative for symm::all_reduce is not implemented"):
        ops.all_reduce(x.requires_grad_(), "sum", "0").sum().backward()
