"""A process group over two nodes with no fabric. Each node is a daemon of its own."""

import os
import signal
import socket
import struct
import time
from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from ranks import Job, running_daemon
from test_training import train

Op = dist.ReduceOp


@pytest.fixture(scope="module")
def environments(daemon):
    """Ranks 0 and 1 are on one node, and 2 and 3 on the other."""
    with running_daemon() as other:
        # NCCL takes no two ranks on one GPU of one host, so to NCCL each rank is a host.
        yield {
            rank: {
                "SYMM_RUNTIME_DIR": daemon if rank < 2 else other,
                "GLOO_SOCKET_IFNAME": "lo",
                "NCCL_SOCKET_IFNAME": "lo",
                "NCCL_HOSTID": f"rank-{rank}",
            }
            for rank in range(4)
        }


@pytest.fixture(scope="module")
def shared(environments, shim, device):
    jobs = []
    yield jobs
    for job in jobs:
        job.close()


@pytest.fixture
def nodes(shared, environments, device):
    if not shared or shared[0].broken:
        shared[:] = [Job(4, device, environments=environments)]
    return shared[0]


def values(rank, count, dtype):
    made = torch.randint(1, 4, (count,), generator=torch.Generator().manual_seed(rank))
    if dtype.is_complex:
        return torch.complex(made.float(), made.flip(0).float())
    return (made - 1 if dtype == torch.bool else made).to(dtype)


def reduced(parts, op):
    dtype = parts[0].dtype
    exact = torch.stack([part if dtype.is_complex else part.double() for part in parts])
    if op in (Op.BAND, Op.BXOR):
        combine, result = torch.bitwise_and if op == Op.BAND else torch.bitwise_xor, parts[0]
        for part in parts[1:]:
            result = combine(result, part)
        return result
    how = {Op.SUM: "sum", Op.AVG: "mean", Op.PRODUCT: "prod", Op.MIN: "amin", Op.MAX: "amax"}
    return getattr(exact, how[op])(0).to(dtype)


def assert_same(got, wanted):
    assert got.dtype == wanted.dtype
    assert got.cpu().contiguous().view(torch.uint8).equal(wanted.view(torch.uint8)), (got, wanted)


def check_staged(me, group, count, dtype, op, wait):
    rank, size = dist.get_rank(group), dist.get_world_size(group)

    def call(function, *arguments):
        work = function(*arguments, group=group, async_op=wait)
        if wait:
            work.wait()

    wholes = [values(each, count * size, dtype) for each in range(size)]
    parts = [whole[:count].clone() for whole in wholes]
    tensor = parts[rank].to(me.device, copy=True)
    call(dist.all_reduce, tensor, op)
    assert_same(tensor, reduced(parts, op))

    whole = wholes[rank].to(me.device, copy=True)
    call(dist.reduce_scatter_tensor, tensor, whole, op)
    assert_same(tensor, reduced(wholes, op).chunk(size)[rank])
    assert_same(whole, wholes[rank])
    call(dist.all_gather_into_tensor, whole, parts[rank].to(me.device))
    assert_same(whole, torch.cat(parts))


def staged_collectives(me):
    for count in (1, 2, 7, 64, 100_001):
        check_staged(me, None, count, torch.float32, Op.SUM, wait=count % 2 == 1)
    for dtype in (torch.bfloat16, torch.float64, torch.int8, torch.int16, torch.uint32):
        for op in (Op.SUM, Op.AVG, Op.PRODUCT, Op.MIN, Op.MAX):
            check_staged(me, None, 33, dtype, op, wait=False)
    for dtype in (torch.bool, torch.complex64, torch.float8_e4m3fn, torch.uint16, torch.uint64):
        check_staged(me, None, 33, dtype, Op.SUM, wait=False)
    check_staged(me, None, 33, torch.bool, Op.BAND, wait=False)
    if me.device.type == "cpu":
        check_staged(me, None, 33, torch.int32, Op.BXOR, wait=False)

    strided = torch.full((3, 4), me.rank + 1.0, device=me.device)
    dist.all_reduce(strided[:, 1])
    assert strided[0].tolist() == [me.rank + 1, 10, me.rank + 1, me.rank + 1]
    scalar = torch.tensor(me.rank + 1.0, device=me.device)
    parts = [torch.empty_like(scalar) for _ in range(4)]
    dist.all_gather(parts, scalar)
    dist.reduce_scatter(scalar, parts)
    assert scalar.item() == 4 * (me.rank + 1)
    dist.all_reduce(torch.empty(0, device=me.device))
    with pytest.raises(ValueError, match="across nodes, uint64 has no minimum"):
        dist.all_reduce(torch.ones(2, dtype=torch.uint64, device=me.device), Op.MIN)
    dist.barrier()


def test_the_three_collectives_go_in_stages(nodes):
    nodes.run(staged_collectives)


def subgroups(me):
    # The last has its nodes' ranks in turns.
    layouts = [[0, 1], [2, 3], [1, 3], [0, 1, 2], [0, 2, 1, 3]]
    for ranks in layouts:
        if ranks == sorted(ranks):
            group = dist.new_group(ranks)
        elif "sort_ranks" in dist.new_group.__code__.co_varnames:
            group = dist.new_group(ranks, sort_ranks=False)
        else:
            continue
        if me.rank not in ranks:
            continue
        before = sent_bytes()
        check_staged(me, group, 100_000, torch.float32, Op.SUM, wait=True)
        if ranks in layouts[:2]:
            assert sent_bytes() - before < 10_000
            tensor = symm_mem.empty(4, device=me.device)
            assert symm_mem.rendezvous(tensor, group).world_size == 2
    with pytest.raises(RuntimeError, match=r"spans nodes.*use a subgroup within a node"):
        symm_mem.rendezvous(symm_mem.empty(4, device=me.device), dist.group.WORLD)


def test_subgroups_of_any_layout_work_and_those_within_a_node_use_no_network(nodes):
    nodes.run(subgroups)


def other_operations(me):
    def full(value, count=4):
        return torch.full((count,), float(value), device=me.device)

    tensor = full(me.rank)
    dist.broadcast(tensor, 2)
    assert tensor.equal(full(2))
    dist.reduce(tensor, 1)
    assert me.rank != 1 or tensor.equal(full(8))
    dist.all_to_all_single(tensor, torch.arange(4.0, device=me.device) + 10 * me.rank)
    assert tensor.tolist() == [me.rank + 10 * each for each in range(4)]
    parts = [full(-1) for _ in range(4)] if me.rank == 3 else None
    dist.gather(full(me.rank), parts, 3)
    dist.scatter(tensor, parts and parts[::-1], 3)
    assert tensor.equal(full(3 - me.rank))

    after, before = (me.rank + 1) % 4, (me.rank - 1) % 4
    ring = [dist.P2POp(dist.isend, full(me.rank), after), dist.P2POp(dist.irecv, tensor, before)]
    for work in dist.batch_isend_irecv(ring):
        work.wait()
    assert tensor.equal(full(before))
    if me.rank == 0:
        dist.send(full(7), 3)
    if me.rank == 3:
        dist.recv(tensor, 0)
        assert tensor.equal(full(7))
    objects = [None] * 4
    dist.all_gather_object(objects, "x" * me.rank)
    assert objects == ["", "x", "xx", "xxx"]
    sparse = torch.eye(4)[me.rank].to_sparse()
    dist.all_reduce(sparse)
    assert sparse.to_dense().tolist() == [1] * 4


def test_the_other_operations_go_to_the_network(nodes):
    nodes.run(other_operations)


def test_nccl_is_given_the_gpu_of_the_call(shim, monkeypatch):
    from symm.torch import _networks

    class BindsAtOnce:
        Options = SimpleNamespace

        def __init__(self, store, rank, size, options, device_id=None):
            self.device = device_id or torch.device("cuda", rank)

    monkeypatch.setattr(dist, "ProcessGroupNCCL", BindsAtOnce, raising=False)
    monkeypatch.setattr(dist.distributed_c10d, "ProcessGroupNCCL2", BindsAtOnce, raising=False)
    gpu = torch.device("cuda", 5)
    assert _networks.make(gpu, dist.HashStore(), 1, 2, timedelta(1), "rail").device == gpu


def sent_bytes():
    """What the peers of this process's TCP sockets have acknowledged, by the kernel's count."""
    total = 0
    for entry in Path("/proc/self/fd").iterdir():
        if not entry.is_socket():
            continue
        with socket.socket(fileno=os.dup(int(entry.name))) as copy:
            if copy.family != socket.AF_UNIX and copy.type == socket.SOCK_STREAM:
                info = copy.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 128)
                total += struct.unpack_from("Q", info, 120)[0]
    return total


def traffic(me):
    whole = torch.ones(4 << 20, device=me.device)
    part = torch.ones(1 << 20, device=me.device)

    def share_sent(call):
        dist.barrier()
        before = sent_bytes()
        call()
        dist.barrier()
        return (sent_bytes() - before) / whole.nbytes

    return (
        share_sent(lambda: dist.all_reduce(whole)),
        share_sent(lambda: dist.all_gather_into_tensor(whole, part)),
        share_sent(lambda: dist.all_reduce(whole.cpu(), group=me.gloo)),
    )


def test_a_rank_sends_only_its_share_across(nodes):
    shares = nodes.run(traffic)
    if not any(gloo for *_, gloo in shares):
        pytest.skip("this kernel does not count a socket's bytes")
    assert shares == [pytest.approx((0.5, 0.25, 1.5), abs=0.03)] * 4


@pytest.mark.parametrize("how", ["ddp", "fsdp2"])
def test_losses_match_one_node(nodes, one_node, how):
    losses, references = torch.tensor(nodes.run(train, how=how, batch=8)).unbind(1)
    assert references[0, -1] < references[0, 0] - 1
    torch.testing.assert_close(losses.mean(0), references[0], rtol=1e-4, atol=0)
    torch.testing.assert_close(losses, one_node[how], rtol=1e-4, atol=0)


@pytest.fixture(scope="module")
def one_node(daemon, shim, device):
    job = Job(4, device)
    runs = {how: job.run(train, how=how, batch=8) for how in ("ddp", "fsdp2")}
    job.close()
    return {how: torch.tensor(run)[:, 0] for how, run in runs.items()}


def sum_until_killed(me):
    with pytest.raises(RuntimeError, match=r"died|aborted the group|between the nodes") as raised:
        for step in range(10_000):
            if me.rank == 3 and step == 5:
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGKILL)
            dist.all_reduce(torch.ones(1000))
    return str(raised.value)


def start_on_a_used_store(me):
    import symm.torch

    store = dist.PrefixStore("used", dist.distributed_c10d._get_default_store())

    def start(ranks):
        if me.rank not in ranks:
            return
        # The keys that are there have this rank in another place, on another node.
        time.sleep(0.2 * ranks.index(me.rank))
        request = SimpleNamespace(
            store=store,
            group_rank=ranks.index(me.rank),
            group_size=len(ranks),
            timeout=timedelta(seconds=60),
            group_id="used",
        )
        backend, tensor = symm.torch._create_backend(request, None), torch.ones(4)
        backend.allreduce([tensor]).wait()
        assert tensor.tolist() == [len(ranks)] * 4
        backend.shutdown()

    for ranks in ([0, 1], [0, 2], [3, 0, 2, 1]):
        start(ranks)
        dist.barrier()


def test_a_job_may_start_again_on_its_store_with_other_nodes(nodes):
    nodes.run(start_on_a_used_store)


def test_a_death_on_one_node_ends_the_waits_on_both(nodes):
    errors = nodes.run(sum_until_killed, dying=[3])
    assert "ranks-2,3" in errors[2] and "rank 1 died" in errors[2]
    assert any("failed between the nodes" in error for error in errors[:2]), errors
