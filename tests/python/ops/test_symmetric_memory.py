"""The backend "SYMM", the routed ops, and symm.iris."""

import ctypes
import gc
import json
import os
import subprocess
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from ranks import on_ranks
from torch._C._distributed_c10d import _SymmetricMemory
from torch.testing import assert_close

import symm


def shared(me, *shape, group=None, dtype=torch.float32):
    tensor = symm_mem.empty(*shape, dtype=dtype, device=me.device)
    return tensor, symm_mem.rendezvous(tensor, group or dist.group.WORLD)


@on_ranks
def test_a_handle_reaches_every_peer_and_outlives_its_tensor(me):
    tensor, handle = shared(me, 5, 7, group=me.gloo)
    assert symm_mem.get_backend(me.device) == "SYMM"
    assert symm_mem.rendezvous(tensor[2:], me.gloo).buffer_ptrs == handle.buffer_ptrs
    assert (handle.rank, handle.world_size, handle.buffer_size) == (me.rank, me.size, 140)
    assert handle.buffer_ptrs[me.rank] == tensor.data_ptr()
    assert not tensor.any() and not handle.get_signal_pad(me.rank, dtype=torch.int32).any()
    dist.barrier()
    tensor.fill_(me.rank)
    del tensor
    gc.collect()
    symm_mem.empty(5, 7, device=me.device).fill_(-1)
    handle.barrier(channel=1)
    for rank in range(me.size):
        assert handle.get_buffer(rank, (34,), torch.float32, 1).eq(rank).all()
    handle.put_signal((me.rank + 1) % me.size, channel=2)
    handle.wait_signal((me.rank - 1) % me.size, channel=2)
    with pytest.raises(ValueError, match="channel 768 is out of range"):
        handle.barrier(channel=768)


@on_ranks
def test_odd_allocations(me):
    assert symm_mem.rendezvous(torch.ones(1, device=me.device), dist.group.WORLD) is None
    assert shared(me, 0)[1].buffer_size == 0
    for _ in range(50):
        recycled = symm_mem.empty(100, device=me.device)
        assert not recycled.any()
        recycled.fill_(1)

    def persistent():
        return _SymmetricMemory.empty_strided_p2p((8,), (1,), torch.int32, me.device, "0", 41)

    first = persistent()
    address, peers = first.data_ptr(), _SymmetricMemory.rendezvous(first).buffer_ptrs
    del first
    assert persistent().data_ptr() == address
    assert _SymmetricMemory.rendezvous(persistent()).buffer_ptrs == peers

    with pytest.raises(dist.DistBackendError, match="every rank must pass the same size"):
        shared(me, 1 + me.rank)
    with pytest.raises(ValueError, match='no process group is named "nobody"'):
        symm_mem.rendezvous(recycled, "nobody")
    usual = symm_mem.get_signal_pad_size()
    symm_mem.set_signal_pad_size(1 << 16)
    shared(me, 1)[1].barrier(channel=5000)
    symm_mem.set_signal_pad_size(usual)


@on_ranks
def test_one_tensor_in_two_groups(me):
    ends = dist.new_group([0, 2])
    tensor, everyone = shared(me, 4)
    tensor.fill_(me.rank)
    everyone.barrier()
    if me.rank != 1:
        pair = symm_mem.rendezvous(tensor, ends)
        assert (pair.rank, pair.world_size) == (me.rank // 2, 2)
        assert pair.get_buffer(1 - pair.rank, (4,), torch.float32).eq(2 - me.rank).all()
    everyone.barrier()


EXTENSION = """
#include <torch/csrc/distributed/c10d/symm_mem/SymmetricMemory.hpp>

extern "C" int* global_ranks(c10::TensorImpl* tensor, const char* group, int* ranks) {
  using Owner = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  const at::Tensor shared(Owner::reclaim_copy(tensor));
  const auto handle = c10d::symmetric_memory::rendezvous(shared, group);
  std::ranges::copy(handle->get_rank_to_global_rank(), ranks);
  return handle->get_rank_to_global_rank_dev();
}
"""


def asked_from_cpp(me, library):
    ask = ctypes.CDLL(library).global_ranks
    ask.restype = ctypes.c_void_p
    for members in ([0, 1, 2], [0, 2], [1, 2]):
        group = dist.new_group(members)
        if me.rank not in members:
            continue
        tensor, _handle = shared(me, 1, group=group)
        on_host = (ctypes.c_int * len(members))()
        address = ask(ctypes.c_void_p(tensor._cdata), group.group_name.encode(), on_host)
        storage = torch._C._construct_storage_from_data_pointer(
            address, me.device, 4 * len(members)
        )
        on_device = torch.empty(0, dtype=torch.int32, device=me.device).set_(storage)
        assert list(on_host) == on_device.tolist() == members


def test_an_extension_reads_a_handles_global_ranks(job, tmp_path):
    """Python has no way to ask for them."""
    from symm.torch._build import compile_flags

    library, torch_lib = str(tmp_path / "extension.so"), Path(torch.__file__).parent / "lib"
    command = ["c++", *compile_flags(), "-O0", "-shared", "-fPIC", "-o", library, "-x", "c++", "-"]
    subprocess.run(
        [*command, "-L", torch_lib, "-lc10", "-ltorch_cpu"], input=EXTENSION.encode(), check=True
    )
    job.run(asked_from_cpp, library=library)


@on_ranks
def test_the_memory_pool(me):
    if me.device.type == "cpu":
        assert not hasattr(torch.cpu, "MemPool"), "torch has a pool for the CPU now: test it"
        return
    pool = torch.cuda.MemPool(symm_mem.get_mempool_allocator(me.device))
    with torch.cuda.use_mem_pool(pool):
        tensors = [torch.full((256,), 10.0 * i + me.rank, device=me.device) for i in range(2)]
    assert 0 < tensors[1].data_ptr() - tensors[0].data_ptr() < 1 << 20
    for i, tensor in enumerate(tensors):
        handle = symm_mem.rendezvous(tensor, dist.group.WORLD)
        handle.barrier()
        assert handle.get_remote_tensor(1, (256,), torch.float32).eq(10 * i + 1).all()
        total = torch.ops.symm_mem.one_shot_all_reduce(tensor, "sum", "0")
        assert total.eq(10 * i * me.size + 3).all()
    dist.barrier()


def routed(me):
    import symm.torch

    symm.torch.route_ops()
    ops, n = torch.ops.symm_mem, me.size
    inputs = torch.arange(n * 8 * 16.0, device=me.device).view(n, 8, 16)
    total, out = inputs.sum(0), torch.empty(8, 16, device=me.device)
    tensor = symm_mem.empty(8, 16, device=me.device)

    def mine():
        out.zero_()
        return tensor.copy_(inputs[me.rank])

    for op in (ops.one_shot_all_reduce, ops.multimem_one_shot_all_reduce):
        assert_close(op(mine(), "sum", "0"), total)
    for op in (
        ops.one_shot_all_reduce_out,
        ops.two_shot_all_reduce_out,
        ops.multimem_one_shot_all_reduce_out,
    ):
        assert op(mine(), "sum", "0", out) is out
        assert_close(out, total)
    for op in (ops.two_shot_all_reduce_, ops.multimem_all_reduce_):
        op(mine(), "sum", "0")
        assert_close(tensor, total)
    for op, rest in ((ops.one_shot_all_reduce_copy, ()), (ops.one_shot_all_reduce_copy_out, [out])):
        assert_close(op(mine().zero_(), inputs[me.rank], "sum", "0", *rest), total)
        assert_close(tensor, inputs[me.rank])
    ops.multimem_one_shot_reduce_out(mine(), "sum", 1, "0", out)
    assert_close(out, total * (me.rank == 1))
    ops.multimem_all_gather_out(inputs[me.rank, :4], "0", tensor)
    assert_close(tensor, inputs[:, :4].flatten(0, 1))
    for last, dim in ((False, 0), (True, 1)):
        wanted = total.chunk(n, dim)[me.rank].contiguous()
        assert_close(ops.reduce_scatter_out(mine(), "0", last, torch.empty_like(wanted)), wanted)
    wait = torch.ops._c10d_functional.wait_tensor
    for source in (mine(), inputs[me.rank]):
        assert_close(wait(ops._low_contention_all_gather(source, "0")), inputs.flatten(0, 1))
        assert_close(
            wait(ops._low_contention_reduce_scatter(source, "avg", "0")),
            (total / n).chunk(n)[me.rank],
        )

    # On a GPU these are torch's own messages.
    with pytest.raises((ValueError, RuntimeError), match="divisible"):
        ops.reduce_scatter_out(tensor.view(-1)[:12], "0", False, out.view(-1)[:6])
    with pytest.raises((ValueError, RuntimeError), match=r"not symmetric|empty_strided_p2p"):
        ops.one_shot_all_reduce(out, "sum", "0")
    # torch's kernels would not notice this.
    with pytest.raises(dist.DistBackendError, match="ranks disagree"):
        ops.one_shot_all_reduce(tensor[me.rank :], "sum", "0")
        dist.barrier()


def aliased(me):
    import symm.torch

    with pytest.raises(ValueError, match="can answer to"):
        symm.torch.answer_to("MPI")
    shared(me, 1)
    symm.torch.answer_to("NVSHMEM")
    symm_mem.set_backend("NVSHMEM")
    import torch.distributed._symmetric_memory._nvshmem_triton as nvshmem

    assert symm_mem.is_nvshmem_available() and nvshmem.__name__ == "symm.triton.nvshmem"
    assert symm.torch.is_symmetric(symm_mem.empty(1, device=me.device))


def test_an_alias_and_routed_ops(new_job):
    job = new_job(2)
    job.run(aliased)
    job.run(routed)


@on_ranks
def test_iris_tensors_have_tables_of_their_own(me):
    from symm.iris import Provider

    provider = Provider(device=me.device)
    assert (provider.get_rank(), provider.get_num_ranks()) == (me.rank, me.size)
    for size, dtype in (((3, 4), torch.bfloat16), (((0, 2),), torch.int64), ((), None)):
        tensor, bases = provider.allocate_symmetric(*(size or [()]), dtype=dtype)
        assert tensor.dtype == (dtype or torch.float32) and tensor.device == me.device
        assert (bases.dtype, bases.device, len(bases)) == (torch.int64, me.device, me.size)
        assert bases[me.rank] == tensor.untyped_storage().data_ptr()
        provider.barrier()
        provider.free(tensor)
        with pytest.raises(ValueError, match="not from this provider"):
            provider.free(tensor)


@on_ranks
def test_the_core_takes_torch_tensors_and_streams(me):
    from symm.iris import Provider

    group = Provider(device=me.device).group
    stream = torch.cuda.Stream() if me.device.type == "cuda" else None
    for dtype in (torch.bfloat16, torch.float8_e4m3fn):
        array = group.allocate(64).array(dtype, (2, 4))
        group.all_reduce(torch.ones(2, 4, device=me.device).to(dtype), array, stream=stream)
        group.synchronize(stream)
        assert torch.from_dlpack(array).float().eq(me.size).all()
    with pytest.raises(ValueError, match="and the group on" if stream else "contiguous"):
        group.all_reduce(torch.ones(4)[::2])


def groups_listed(me):
    shared(me, 4)
    command = [Path(symm.__file__).parent / "bin/symmctl", "groups", "--json"]
    groups = json.loads(subprocess.check_output(command))["groups"]
    # Other tests' jobs share the daemon.
    ours = [each for each in groups if os.getpid() in (rank["pid"] for rank in each["members"])]
    assert ours
    dist.barrier()
    return json.dumps(ours)


def test_multicast_can_be_turned_off(new_job, monkeypatch):
    reason = "SYMM_GROUP_NO_MULTICAST is set"
    assert reason not in new_job(2).run(groups_listed)[0]
    monkeypatch.setenv("TORCH_SYMM_MEM_DISABLE_MULTICAST", "1")
    assert reason in new_job(2).run(groups_listed)[0]
