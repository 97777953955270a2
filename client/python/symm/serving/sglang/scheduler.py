"""Keeps the output of a failed collective from leaving a scheduler, and names a dead rank."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from sglang.srt.distributed.parallel_state import get_tp_group
from sglang.srt.managers.scheduler import Scheduler
from sglang.srt.managers.scheduler_components.output_streamer import SchedulerOutputStreamer

from symm.serving.support import wrap

logger = logging.getLogger("sglang.symm")


def _passes_unchecked_data_on(arguments: Any) -> bool:
    """Whether a step's results can leave the scheduler before the plug-in has checked them."""
    return bool(
        arguments.pp_size > 1
        or arguments.disaggregation_mode != "null"
        or arguments.hicache_storage_backend is not None
        or arguments.enable_lmcache
        or arguments.enable_flexkv
    )


def _stream(original: Callable[..., None], streamer: Any, *given: Any, **named: Any) -> None:
    if (group := get_tp_group().symm_group) is not None:
        group.check()
        if not _passes_unchecked_data_on(streamer.server_args):
            group.start_watchdog(logger)
    original(streamer, *given, **named)


def _run(original: Callable[..., None], scheduler: Any) -> None:
    """The ranks meet over gloo at each step, which sees a death first and names only an address."""
    try:
        original(scheduler)
    except Exception as error:
        if (group := get_tp_group().symm_group) is not None:
            group.check()
            if "gloo" in str(error):
                group.raise_if_a_rank_has_died()
        raise


@functools.cache
def install() -> None:
    wrap(Scheduler, "run_event_loop", _run)
    wrap(SchedulerOutputStreamer, "_stream_output_generation", _stream)
    wrap(SchedulerOutputStreamer, "_stream_output_embedding", _stream)
