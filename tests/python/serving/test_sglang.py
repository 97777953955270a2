"""The SGLang plug-in, under stand-ins for SGLang."""

import os
import signal
import sys

import engines
import pytest
import torch
import torch.distributed as dist
from ranks import meet_on_store, on_ranks, store_of_job
from torch.testing import assert_close

import symm


def coordinator_of(me, name):
    from symm.serving import sglang

    sglang.register()
    engines.state.tp = engines.GroupCoordinator(me.gloo, me.device, name)
    return engines.state.tp


@on_ranks
def test_the_collectives_and_the_norm(me):
    everyone = torch.arange(me.size * 6 * 8.0, device=me.device).view(me.size, 6, 8)
    mine, total = everyone[me.rank], everyone.sum(0)
    coordinator = coordinator_of(me, "tp:0")
    assert coordinator._resolve_outplace_all_reduce_method(input_=mine) == "symm"
    assert torch.equal(coordinator._all_reduce_out_place(mine, "auto"), total)
    coordinator._all_gather_into_tensor(gathered := torch.empty_like(everyone), mine)
    assert torch.equal(gathered, everyone)
    part = coordinator._reduce_scatter_tensor(mine.new_empty(2, 8), mine)
    assert torch.equal(part, total.chunk(me.size)[me.rank])

    # SGLang gathers and scatters in place, and with flat outputs.
    whole = mine.clone()
    part = coordinator._reduce_scatter_tensor(whole.chunk(me.size)[me.rank], whole)
    coordinator._all_gather_into_tensor(whole.view(-1), part)
    assert torch.equal(whole, total)

    fusion = sys.modules["sglang.srt.layers.flashinfer_comm_fusion"]
    norm, weight = fusion.flashinfer_allreduce_residual_rmsnorm, everyone[0, 1]
    assert_close(
        norm(input_tensor=mine, residual=total, weight=weight, eps=1e-3, max_token_num=8),
        engines.fused_add_rms_norm(total, total, weight, 1e-3),
    )

    low, added = mine.bfloat16(), total.bfloat16()
    assert_close(
        norm(low, added, weight, 1e-3),
        engines.fused_add_rms_norm(added, added, weight, 1e-3),
        rtol=0.02,
        atol=0,
    )

    assert_close(norm(mine, total, weight.double(), 1e-3), norm(mine, total, weight, 1e-3))
    fusion.pre_initialize_workspaces(workspaces := [])
    assert workspaces == []
    assert engines.MultimemAllGatherer()._build(mine) is None

    assert coordinator._all_reduce_out_place(mine.bool(), "auto") == engines.THEIRS
    coordinator._all_gather_into_tensor(gathered.mT, mine)
    assert (gathered == -1).all()
    coordinator.destroy()


@on_ranks
def test_other_groups_are_left_to_sglang(me):
    coordinator = coordinator_of(me, "attention_tp:0")
    tensor = torch.ones(3, device=me.device)
    assert coordinator._resolve_outplace_all_reduce_method(tensor) == engines.THEIRS
    assert coordinator._reduce_scatter_tensor(tensor[:1], tensor).item() == -1
    fusion = sys.modules["sglang.srt.layers.flashinfer_comm_fusion"]
    assert fusion.flashinfer_allreduce_residual_rmsnorm(tensor, tensor, tensor, 1) == engines.THEIRS
    fusion.pre_initialize_workspaces(workspaces := [])
    assert workspaces == [engines.THEIRS]
    assert engines.MultimemAllGatherer()._build(tensor) == engines.THEIRS


@on_ranks
def test_no_output_is_sent_after_a_failure(me):
    coordinator = coordinator_of(me, "tp:1")
    streamer, sent = engines.SchedulerOutputStreamer(), []
    streamer._stream_output_generation(sent)
    dist.barrier(me.gloo)
    symm.torch.abort(coordinator.symm_group.name)
    for stream in (streamer._stream_output_generation, streamer._stream_output_embedding):
        with pytest.raises(dist.DistBackendError, match="abort"):
            stream(sent)
    assert sent == ["tokens"]
    coordinator.destroy()


@on_ranks
def test_a_scheduler_keeps_an_error_that_no_death_has_caused(me):
    def fail():
        raise RuntimeError("gloo has timed out" if me.rank == 0 else "out of memory")

    coordinator = coordinator_of(me, "tp:2")
    dist.barrier(me.gloo)
    # Rank 0 ends the group, so it goes last.
    for turn in (me.rank != 0, me.rank == 0):
        if turn:
            with pytest.raises(RuntimeError, match=r"^gloo has|^out of memory"):
                engines.Scheduler(fail).run_event_loop()
        dist.barrier(me.gloo)
    coordinator.destroy()


def lose_a_rank_between_steps(me):
    from symm.serving import group

    group._SECONDS_TO_HEAR_OF_A_DEATH = 100  # However loaded the machine is.
    coordinator_of(me, "tp:0")
    meet_on_store(store_of_job(), "served", range(me.size), me)
    if me.rank == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    with pytest.raises(dist.DistBackendError, match="rank 1 died"):
        engines.Scheduler(lambda: dist.recv(torch.ones(1), 1, me.gloo)).run_event_loop()


def test_a_death_that_gloo_sees_first_is_an_error_that_names_the_rank(new_job):
    new_job(2).run(lose_a_rank_between_steps, dying=[1])
