"""An engine's tensor-parallel group, on symm's kernels."""

import atexit
import logging
import threading
from typing import Any

import torch
import torch.distributed as dist

import symm.torch

_c10d: Any = dist.distributed_c10d
_all_reduce = torch.ops.symm.all_reduce.default
_all_gather = torch.ops.symm.all_gather.default
_all_gather_out = torch.ops.symm.all_gather_out.default
_reduce_scatter = torch.ops.symm.reduce_scatter.default
_reduce_scatter_out = torch.ops.symm.reduce_scatter_out.default

_SUMMED_TYPES = {torch.bfloat16, torch.float16, torch.float32, torch.int32, torch.int64}
_SECONDS_BETWEEN_CHECKS = 0.05
_SECONDS_TO_HEAR_OF_A_DEATH = 1


class ServedGroup:
    """Collectives out of place, so that in a graph the peers read the caller's tensors directly.

    Every rank of `process_group`, which may have any backend, creates one together. `name` is then
    a group name for `torch.ops.symm`. Unlike the process group's own, which is a counter, it means
    the same group in every run, so compiled code that contains it can be cached.
    """

    def __init__(self, name: str, process_group: dist.ProcessGroup, device: torch.device) -> None:
        self.name = name
        self.device = device
        self.size = process_group.size()
        self._process_group = process_group  # torch's registry does not keep it alive.
        self._watchdog: threading.Thread | None = None
        self._closed = threading.Event()
        _c10d._register_process_group(name, process_group)
        # The first call joins, which a graph capture would not allow.
        self.all_reduce(torch.zeros(1, device=device))
        symm.torch.synchronize(name)

    def can_move(self, tensor: torch.Tensor) -> bool:
        return tensor.device == self.device

    def can_sum(self, tensor: torch.Tensor) -> bool:
        return tensor.dtype in _SUMMED_TYPES and tensor.device == self.device

    def all_reduce(self, tensor: torch.Tensor) -> torch.Tensor:
        """The result has the strides of `empty_like`, which compiled callers rely on."""
        summed: torch.Tensor = _all_reduce(tensor, "sum", self.name)
        return summed if tensor.is_contiguous() else torch.empty_like(tensor).copy_(summed)

    def all_gather(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        dim %= tensor.dim()
        gathered: torch.Tensor = _all_gather(tensor, self.name)
        if dim == 0:
            return gathered
        return gathered.view(self.size, *tensor.shape).movedim(0, dim).flatten(dim, dim + 1)

    def reduce_scatter(self, tensor: torch.Tensor, dim: int) -> torch.Tensor:
        part: torch.Tensor = _reduce_scatter(tensor.movedim(dim, 0), "sum", self.name)
        return part.movedim(0, dim).contiguous()

    def all_gather_into(self, output: torch.Tensor, tensor: torch.Tensor) -> None:
        _all_gather_out(tensor, self.name, output)

    def reduce_scatter_into(self, output: torch.Tensor, tensor: torch.Tensor) -> None:
        _reduce_scatter_out(tensor, "sum", self.name, output)

    def suspend(self) -> None:
        symm.torch.suspend(self.name)

    def resume(self) -> None:
        symm.torch.resume(self.name)

    def check(self) -> None:
        """Raises the group's failure.

        Raising it releases the failed call's stream, and the work behind that call then runs on
        undefined data. So an output is good only if this passes after the output has reached the
        host, whichever thread or call was the first to hear of the failure.
        """
        if self._closed.is_set():
            raise dist.DistBackendError(f"symm: group {self.name} has been destroyed")
        symm.torch.check(self.name)

    def raise_if_a_rank_has_died(self) -> None:
        """For an engine that has lost touch with a rank, and is stopping. It may end the group."""
        timer = threading.Timer(_SECONDS_TO_HEAR_OF_A_DEATH, symm.torch.abort, [self.name])
        timer.start()
        try:
            # Only a call finds a death. No engine makes this one, so it pairs with no other.
            _all_reduce(torch.zeros(1, dtype=torch.uint8, device=self.device), "max", self.name)
            symm.torch.synchronize(self.name)
        except dist.DistBackendError as error:
            if error.lost_ranks:  # type: ignore[attr-defined]
                raise
        finally:
            timer.cancel()

    def start_watchdog(self, logger: logging.Logger) -> None:
        """Ends the waits of threads that are blocked in CUDA behind a failed call.

        The caller must pass every output through `check`.
        """

        def watch() -> None:
            try:
                while not self._closed.wait(_SECONDS_BETWEEN_CHECKS):
                    symm.torch.check(self.name)
            except dist.DistBackendError as error:
                logger.error("%s", error)

        if self._watchdog is None:
            self._watchdog = threading.Thread(target=watch, name="symm-watchdog", daemon=True)
            self._watchdog.start()
            atexit.register(self._stop_watchdog)

    def close(self) -> None:
        if not self._closed.is_set():
            self._stop_watchdog()
            _c10d._unregister_process_group(self.name)

    def _stop_watchdog(self) -> None:
        self._closed.set()
        atexit.unregister(self._stop_watchdog)
        if self._watchdog is not None:
            self._watchdog.join()
