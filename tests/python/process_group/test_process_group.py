"""The backend "symm". What gloo gives for the same call on the CPU is the reference."""

import threading
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as funcol
import torch.distributed._symmetric_memory as symm_mem
from ranks import on_ranks
from torch.distributed import ReduceOp
from torch.testing import assert_close

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

REAL = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
WHOLE = [torch.int8, torch.uint8, torch.int32, torch.int64]


def values(rank, *shape, dtype=torch.float32):
    """Small whole numbers, so that no order of summing rounds."""
    generator = torch.Generator().manual_seed(rank)
    real, imaginary = torch.randint(
        0, 2 if dtype == torch.bool else 6, (2, *shape), generator=generator
    )
    return (real + 1j * imaginary if dtype.is_complex else real).to(dtype)


def same_as_gloo(me, calls, **options):
    """`calls(make, do)` returns the tensors to compare."""

    def run(device, group, **chosen):
        def make(*shape, dtype=torch.float32):
            return values(me.rank, *shape, dtype=dtype).to(device)

        def finished(work):
            if work is not None:
                work.wait()

        return [
            each.cpu()
            for each in calls(
                make, lambda call, *a, **k: finished(call(*a, group=group, **chosen, **k))
            )
        ]

    assert_close(run(me.device, None, **options), run("cpu", me.gloo), rtol=0, atol=0)


@pytest.mark.parametrize("async_op", [False, True])
@on_ranks
def test_every_collective(me, async_op):
    def calls(make, do, dtype):
        def new(*shape):
            return make(*shape, dtype=dtype)

        n, root = me.size, me.rank == 1
        summed, reduced, sent, scattered = new(33, 3), new(70), new(5, 5), new(9)
        gathered, split, exchanged = new(n * 7), new(4), new(n * 2, 3)
        listed, rooted, coalesced = (
            [new(6) for _ in range(n)],
            [new(2) for _ in range(n)],
            [new(3), new(1, 8)],
        )
        do(dist.all_reduce, summed)
        do(dist.broadcast, sent, src=2)
        do(dist.all_gather_into_tensor, gathered, new(7))
        do(dist.all_gather, listed, new(6))
        do(dist.all_to_all_single, exchanged, new(n * 2, 3))
        do(dist.all_reduce_coalesced, coalesced)
        results = [summed, sent, gathered, exchanged, *listed, *coalesced]
        if dtype.is_complex:  # gloo refuses the rest.
            return results
        do(dist.reduce, reduced, dst=1)
        do(dist.reduce_scatter_tensor, split, new(n * 4))
        do(dist.gather, new(2), rooted if root else None, dst=1)
        do(dist.scatter, scattered, list(new(n, 9)) if root else None, src=1)
        return [*results, split, scattered, *rooted, *([reduced] if root else [])]

    for dtype in [*REAL, *WHOLE, torch.complex64, torch.complex128]:
        same_as_gloo(me, lambda make, do, dtype=dtype: calls(make, do, dtype), async_op=async_op)


@on_ranks
def test_reductions(me):
    def calls(make, do):
        results = []
        for op in (ReduceOp.PRODUCT, ReduceOp.MIN, ReduceOp.MAX):
            results += [make(40), make(40, dtype=torch.int64)]
            do(dist.all_reduce, results[-2], op)
            do(dist.all_reduce, results[-1], op)
        for op in (ReduceOp.BAND, ReduceOp.BOR, ReduceOp.BXOR):
            results.append(make(40, dtype=torch.int32))
            do(dist.all_reduce, results[-1], op)
        return results

    same_as_gloo(me, calls)


@on_ranks
def test_what_only_nccl_takes(me):
    def everyone(*shape, dtype=torch.float32):
        return torch.stack([values(rank, *shape, dtype=dtype) for rank in range(me.size)]).to(
            me.device
        )

    inputs, part = everyone(me.size, 5), torch.empty(5, device=me.device)
    dist.reduce_scatter_tensor(part, inputs[me.rank], ReduceOp.AVG)
    assert_close(part, inputs.mean(0)[me.rank])
    factors = torch.arange(1.0, me.size + 1, device=me.device)
    for factor in (me.rank + 1.0, factors[me.rank : me.rank + 1]):
        dist.reduce_scatter_tensor(part, inputs[me.rank], dist._make_nccl_premul_sum(factor))
        assert_close(part, (inputs * factors[:, None, None]).sum(0)[me.rank])
    assert_close(inputs, everyone(me.size, 5))

    flags = everyone(64, dtype=torch.bool)
    for op, wanted in ((ReduceOp.SUM, flags.any(0)), (ReduceOp.PRODUCT, flags.all(0))):
        mine = flags[me.rank].clone()
        dist.all_reduce(mine, op)
        assert_close(mine.view(torch.uint8), wanted.view(torch.uint8))
    for dtype in (
        torch.int16,
        torch.uint16,
        torch.uint32,
        torch.float8_e4m3fn,
        torch.float8_e4m3fnuz,
    ):
        mine, whole = (
            everyone(9)[me.rank].to(dtype),
            torch.empty(me.size, 9, dtype=dtype, device=me.device),
        )
        dist.all_gather_into_tensor(whole, mine)
        assert_close(whole.float(), everyone(9))
        dist.all_reduce(mine)
        assert_close(mine.float(), everyone(9).sum(0))
    # Only some of these have the bit that would be the sign of an int16.
    for op, wanted in ((ReduceOp.MAX, 40_000), (ReduceOp.SUM, 60_000)):
        mine = torch.tensor([20_000 * me.rank], device=me.device).to(torch.uint16)
        dist.all_reduce(mine, op)
        assert mine.item() == wanted


@on_ranks
def test_uneven_lists_and_splits(me):
    def part(sender, receiver):
        return values(10 * sender + receiver, (sender + 2 * receiver) % 4, 2).to(me.device)

    ranks = range(me.size)
    sends, wanted = [part(me.rank, to) for to in ranks], [part(sender, me.rank) for sender in ranks]
    got = [torch.empty_like(each) for each in wanted]
    dist.all_to_all(got, sends)
    assert_close(got, wanted)
    flat = torch.empty_like(torch.cat(wanted))
    dist.all_to_all_single(flat, torch.cat(sends), list(map(len, wanted)), list(map(len, sends)))
    assert_close(flat, torch.cat(wanted))

    wanted = [part(sender, 0) for sender in ranks]
    got = [torch.empty_like(each) for each in wanted]
    dist.all_gather(got, wanted[me.rank])
    assert_close(got, wanted)
    dist.reduce_scatter(got[me.rank], wanted)
    assert_close(got[me.rank], me.size * wanted[me.rank])


@on_ranks
def test_odd_tensors(me):
    def total(*shape, dtype=torch.float32):
        return sum(values(rank, *shape, dtype=dtype) for rank in range(me.size)).to(me.device)

    base = values(me.rank, 6, 8).to(me.device)
    dist.all_reduce(base[:, ::2].t())
    assert_close(base[:, ::2], total(6, 8)[:, ::2])
    assert_close(base[:, 1::2].cpu(), values(me.rank, 6, 8)[:, 1::2])
    dist.all_reduce(torch.empty(0, device=me.device))
    scalar = torch.tensor(2.0, device=me.device, requires_grad=True)
    dist.all_reduce(scalar, async_op=True).wait()
    assert scalar.item() == 2 * me.size
    with torch.inference_mode():
        strided = torch.ones(8, device=me.device)[::2]
        dist.all_reduce(strided, async_op=True).wait()
    assert strided.tolist() == [me.size] * 4

    whole = values(me.rank, me.size, 4).to(me.device)
    dist.reduce_scatter_tensor(whole[me.rank], whole)
    dist.all_gather_into_tensor(whole, whole[me.rank])
    assert_close(whole, total(me.size, 4))
    dist.all_to_all_single(whole, whole)
    assert_close(whole, total(me.size, 4)[me.rank].expand(me.size, 4))

    sparse = values(me.rank, 6, 8).to(me.device).to_sparse(1)
    dist.all_reduce(sparse)
    assert_close(sparse.to_dense(), total(6, 8))
    indices = torch.tensor([[0, me.rank + 1][: me.rank + 1]])
    vast = torch.sparse_coo_tensor(indices, torch.zeros(indices.shape[1], 2), (10**13, 2)).to(
        me.device
    )
    dist.all_reduce(vast)
    assert vast.indices().tolist() == [[0, *range(2, me.size + 1)]]
    objects = [None] * me.size
    dist.all_gather_object(objects, "x" * me.rank)
    assert objects == ["x" * rank for rank in range(me.size)]


@on_ranks
def test_an_input_may_overlap_the_output_anywhere(me):
    ranks = torch.arange(me.size, device=me.device)
    whole = ranks + 10 * me.rank
    dist.all_gather_into_tensor(whole, whole[-1:])
    assert_close(whole, 10 * ranks + me.size - 1)
    dist.reduce_scatter_tensor(whole[:1], whole)
    assert whole[0] == me.size * (10 * me.rank + me.size - 1)
    whole = ranks + 10 * me.rank
    dist.all_to_all_single(whole, whole, [1] * me.size, [1] * me.size)
    assert_close(whole, 10 * ranks + me.rank)


@on_ranks
def test_futures_coalescing_and_functional_collectives(me):
    def ones(count):
        return torch.ones(count, device=me.device)

    def again(future):
        dist.all_reduce(future.value()[0])
        return future.value()[0] + 1

    result = dist.all_reduce(ones(3), async_op=True).get_future().then(again).wait()
    assert result.tolist() == [me.size**2 + 1] * 3

    # As PowerSGD's hook does.
    def nested(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()[0]

    time.sleep(0.1 * me.rank)
    work = dist.all_reduce(ones(1), async_op=True)
    future = work.get_future()
    result = future.then(nested)
    assert work.wait() and future.done() and result.wait().item() == me.size**2

    outputs = [ones(me.size), ones(2 * me.size)]
    with dist._coalescing_manager(device=me.device, async_ops=True) as works:
        for output in outputs:
            dist.all_gather_into_tensor(output, me.rank * ones(len(output) // me.size))
    works.works[0].get_future().wait()
    works.wait()
    assert outputs[1].tolist() == [rank for rank in range(me.size) for _ in range(2)]

    world = dist.group.WORLD
    assert funcol.all_reduce(ones(2), "avg", world).tolist() == [1, 1]
    parts = funcol.reduce_scatter_tensor_coalesced([ones(me.size)] * 2, "sum", [0, 0], world)
    assert [part.tolist() for part in parts] == [[me.size]] * 2


@pytest.mark.parametrize("symmetric", [False, True])
@on_ranks
def test_the_input_of_work_that_nobody_waits_for_stays_whole(me, symmetric):
    def full(value):
        if symmetric:
            return symm_mem._SymmetricMemory.empty_strided_p2p(
                (1 << 16,), (1,), torch.float32, me.device
            ).fill_(value)
        return torch.full((1 << 16,), float(value), device=me.device)

    time.sleep(0.1 * me.rank)
    outputs = [torch.empty(me.size, 1 << 16, device=me.device) for _ in range(8)]
    for i, output in enumerate(outputs):
        dist.all_gather_into_tensor(output, full(i), async_op=True)
        full(-1)
    dist.barrier()
    assert [output.unique().tolist() for output in outputs] == [[i] for i in range(8)]


@on_ranks
def test_a_batch_in_which_every_rank_sends_first(me):
    others = [rank for rank in range(me.size) if rank != me.rank]
    mine = values(me.rank, 3 << 20).to(me.device)
    got = [torch.empty(3 << 20, 2, device=me.device)[:, 0] for _ in others]
    batch = [dist.P2POp(dist.isend, mine, rank) for rank in others]
    batch += [dist.P2POp(dist.irecv, room, rank) for room, rank in zip(got, others, strict=True)]
    for work in dist.batch_isend_irecv(batch):
        work.wait()
    assert_close([each.cpu() for each in got], [values(rank, 3 << 20) for rank in others])


@on_ranks
def test_two_ranks_of_a_new_group_can_talk_without_the_third(me):
    group, data = dist.new_group(), values(me.rank, 1000, dtype=torch.complex64).to(me.device)
    if me.rank == 2:
        dist.send(data, 0, group)
    elif me.rank == 0:
        dist.recv(data, 2, group)
        assert_close(data.cpu(), values(2, 1000, dtype=torch.complex64))
    dist.barrier(group)
    dist.destroy_process_group(group)


@on_ranks
def test_cpu_messages_match_by_tag_and_wait_for_nothing_else(me):
    after, before = (me.rank + 1) % me.size, (me.rank - 1) % me.size
    sizes = {5: 1 << 20, 6: 0, 7: 3}
    sends = [dist.isend(values(tag + me.rank, size), after, tag=tag) for tag, size in sizes.items()]
    dist.barrier()
    for tag, size in reversed(sizes.items()):
        got = torch.empty(size)
        assert dist.recv(got, None if tag == 7 else before, tag=tag) == before
        assert_close(got, values(tag + before, size))
    for send in sends:
        send.wait()

    send = dist.isend(torch.ones(2), after)
    with pytest.raises(
        dist.DistBackendError, match=r"sent 8 bytes with tag 0, and rank . expected 12"
    ):
        dist.recv(torch.ones(3), before)
    send.wait()


@on_ranks
def test_a_batch_of_any_length_may_receive_twice_into_one_tensor(me):
    after, before = (me.rank + 1) % me.size, (me.rank - 1) % me.size
    sent = values(me.rank, 500, 3).to(me.device)
    got, twice = torch.zeros_like(sent), torch.zeros(3, device=me.device)
    batch = [dist.P2POp(dist.isend, row, after) for row in [*sent, sent[0], sent[0]]]
    batch += [dist.P2POp(dist.irecv, row, before) for row in [*got, twice, twice]]
    works = dist.batch_isend_irecv(batch)
    assert len(works) == (len(batch) if me.device.type == "cpu" else 1)
    for work in works:
        work.wait()
    assert_close([got.cpu(), twice], [values(before, 500, 3), got[0]])


@pytest.mark.parametrize("named", [False, True])
@on_ranks
def test_after_a_barrier_some_ranks_may_batch_without_the_others(me, named):
    group, data = dist.new_group(), torch.full((2,), float(me.rank), device=me.device)
    on_gpu = me.device.type == "cuda"
    dist.barrier(group, device_ids=[me.device.index] if named and on_gpu else None)
    if me.rank < 2:
        peer = 1 - me.rank
        batch = [
            dist.P2POp(f, x, peer, group)
            for f, x in zip((dist.isend, dist.irecv), data, strict=True)
        ]
        for work in dist.batch_isend_irecv(batch):
            work.wait()
        assert data.tolist() == [me.rank, peer]
    dist.barrier(me.gloo)
    dist.destroy_process_group(group)


@on_ranks
def test_ranks_may_move_the_same_bytes_as_different_types(me):
    dtype = (torch.float32, torch.uint8, torch.int64)[me.rank]
    parts = torch.arange(me.size * 8, dtype=torch.uint8, device=me.device).view(me.size, 8)
    mine, whole = parts[me.rank].clone(), torch.zeros_like(parts)
    dist.all_gather_into_tensor(whole.view(dtype).view(-1), mine.view(dtype))
    dist.broadcast(mine.view(dtype), 1)
    assert_close([whole, mine], [parts, parts[1]])
    dist.all_to_all_single(whole.view(dtype), parts.view(dtype))
    if me.rank < 2:
        (dist.recv if me.rank else dist.send)(whole.view(dtype), 1 - me.rank)
    assert_close(whole, parts[me.rank // 2 * 2].expand_as(parts))


@on_ranks
def test_a_barrier_keeps_no_order_with_another_threads_collectives(me):
    group, total = dist.new_group(), torch.ones(1)
    if me.rank == 0:
        dist.barrier(group)
    (thread := threading.Thread(target=dist.all_reduce, args=[total, ReduceOp.SUM, group])).start()
    if me.rank != 0:
        time.sleep(0.1)
        dist.barrier(group)
    thread.join()
    assert total.item() == me.size
    dist.barrier(me.gloo)
    with pytest.raises(dist.DistBackendError, match=r"called barrier, and rank 0 a collective"):
        dist.barrier(group) if me.rank else dist.all_reduce(total, group=group)
    dist.destroy_process_group(group)


def save_beside_barriers(me, folder):
    import torch.distributed.checkpoint as dcp

    state = {"weights": values(0, 100).to(me.device)}
    saved = dcp.async_save(state, checkpoint_id=folder)
    for _ in range(50):
        dist.barrier()
    saved.result()
    dcp.load(loaded := {"weights": torch.zeros(100, device=me.device)}, checkpoint_id=folder)
    assert_close(loaded, state)


def test_a_checkpoint_may_be_saved_beside_barriers(job, tmp_path):
    job.run(save_beside_barriers, folder=tmp_path)


def replay_beside_an_asynchronous_call(me):
    eager, replayed = torch.ones(2, 256, device=me.device)
    dist.all_reduce(eager, async_op=True).wait()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        dist.all_reduce(replayed)
    eager.fill_(1), replayed.fill_(100)
    dist.barrier()
    time.sleep(0.3 * (me.rank == 1))
    work = dist.all_reduce(eager, async_op=True)
    graph.replay()
    work.wait()
    assert [eager.unique().item(), replayed.unique().item()] == [me.size, 100 * me.size]


def test_a_replay_takes_its_turn_beside_an_asynchronous_call(job, device):
    if device == "cpu":
        pytest.skip("CUDA graphs need a GPU")
    job.run(replay_beside_an_asynchronous_call)


def group_of_nccl(me):
    group = dist.new_group([0], backend="nccl")
    if me.rank == 0:
        dist.all_reduce(data := torch.ones(1, device=me.device), group=group)
        assert data.item() == 1
    dist.destroy_process_group()


def test_a_job_with_a_device_may_have_a_group_of_nccl(new_job, device):
    if device == "cpu":
        pytest.skip("NCCL is for GPUs")
    new_job(2, bind=True).run(group_of_nccl)


def subgroups(me):
    from torch.distributed.device_mesh import init_device_mesh

    from symm.torch import Options

    def ranks_in(group):
        mask = torch.tensor([1 << me.rank], device=me.device)
        dist.all_reduce(mask, group=group)
        return mask.item()

    # torch 2.11 names a split by how many groups each rank is in, so the mesh must come first.
    mesh = init_device_mesh(me.device.type, (2, 2))
    ends = dist.new_group([0, 3], pg_options=Options(max_blocks=2))
    found = [ranks_in(mesh.get_group(dim)) for dim in (0, 1)]
    half = dist.group.WORLD.split_group(
        [0, 1] if me.rank < 2 else [2, 3], group_name=f"half{me.rank // 2}"
    )
    return [*found, ranks_in(ends) if me.rank in (0, 3) else None, half.rank(), half.size()]


def test_subgroups_meshes_and_splits(new_job):
    wanted = [[5, 3, 9, 0, 2], [10, 3, None, 1, 2], [5, 12, None, 0, 2], [10, 12, 9, 1, 2]]
    assert new_job(4, bind=True).run(subgroups) == wanted


@on_ranks
def test_bad_input_is_refused_before_any_peer_is_told(me):
    def ones(*shape, **options):
        return torch.ones(*shape, device=me.device, **options)

    calls = {
        "must have 4 for each of the 3 ranks": lambda: dist.all_gather_into_tensor(
            ones(8), ones(4)
        ),
        "has dtype Double: it must have Float": lambda: dist.reduce_scatter_tensor(
            ones(1), ones(3).double()
        ),
        "takes integers, not float32": lambda: dist.all_reduce(ones(1), ReduceOp.BOR),
        "numbers, not bool": lambda: dist.all_reduce(ones(1, dtype=torch.bool), ReduceOp.AVG),
        "add up to its first dimension": lambda: dist.all_to_all_single(
            ones(3), ones(3), [1, 1, 2], [1, 1, 1]
        ),
        "must divide among 3 ranks": lambda: dist.all_to_all_single(ones(4), ones(4)),
        "pass one for each of the 3 ranks": lambda: dist.all_gather([ones(1)], ones(1)),
        "the root, 3, is out of range": lambda: dist.broadcast(ones(1), group_src=3),
    }
    for message, call in calls.items():
        with pytest.raises((ValueError, TypeError), match=message):
            call()
    data = ones(1)
    dist.all_reduce(data)
    assert data.item() == me.size


@on_ranks
def test_a_failure_on_the_cpu_fails_the_next_call_on_any_device(me):
    group = dist.new_group()
    dist.all_reduce(torch.ones(1, device=me.device), group=group)
    dist.barrier(group)
    dist.barrier()
    for tensor in (torch.ones(1 + me.rank), torch.ones(1, device=me.device)):
        with pytest.raises(dist.DistBackendError, match="ranks disagree"):
            dist.all_reduce(tensor, group=group)
    dist.barrier()
    dist.destroy_process_group(group)


@on_ranks
def test_a_late_rank_a_mismatch_and_an_abort_are_named(me):
    def fails(group, count, message):
        with pytest.raises(dist.DistBackendError, match=message):
            dist.all_reduce(torch.ones(count, device=me.device), group=group, async_op=True).wait()
            dist.barrier(group)
        with pytest.raises(dist.DistBackendError, match=message):
            dist.all_reduce(torch.ones(1, device=me.device), group=group)

    late, mismatched, aborted = groups = [dist.new_group() for _ in range(3)]
    for group in groups:
        dist.all_reduce(torch.ones(1, device=me.device), group=group)
        dist.barrier(group)
    dist.distributed_c10d._set_pg_timeout(timedelta(milliseconds=200), late)
    if me.rank != 2:
        fails(late, 1, "2 (is|are) late for all_reduce")
    fails(mismatched, 1 + me.rank // 2, r"ranks disagree.*all_reduce\(2 x float32")
    if me.rank == 0:
        dist.distributed_c10d._abort_process_group(groups.pop())
    else:
        fails(aborted, 1, "rank 0 aborted")
    dist.barrier()
    for group in groups:
        dist.destroy_process_group(group)
