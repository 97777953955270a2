"""One rank of serving_compare.py. Rank 0 appends what it measures to a file, as JSON lines."""

import faulthandler
import json
import os
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from jobs import append_record, environment
from rank import CALLS_A_GRAPH, REPLAYS, SCALE, meet, slowest, time_on_gpu
from report import Record
from serving.peers import ROW_BYTES, Library, Peers, RefusedError, Window
from serving.plan import HIDDEN, MOST_TOKENS, WAYS, Way
from serving.report import progress

import symm.torch

EPSILON = 1e-5
# The peers' kernels have no deadline, so a rank that takes longer than this ends itself.
SETUP_SECONDS = 40
TRIAL_SECONDS = 10
# Sharing a tensor for the first time gets this many pauses.
FIRST_PAUSES = 5

Tensors = list[torch.Tensor]


@dataclass
class Trial:
    who: str
    memory: str
    way: str
    source: torch.Tensor
    call: Callable[[], Tensors]  # Gives the sum, or the normed rows and the new residual.
    in_place: bool
    settings: dict[str, str] = field(default_factory=dict)


def random(seed: int, *shape: int) -> torch.Tensor:
    generator = torch.Generator("cuda").manual_seed(seed)
    return torch.randn(*shape, device="cuda", generator=generator).bfloat16()


class Case:
    """This rank's input, and what each operation should make of all the ranks'."""

    def __init__(self, seed: int, residual: torch.Tensor, weight: torch.Tensor) -> None:
        parts = [random(seed + rank, *residual.shape) for rank in range(dist.get_world_size())]
        total = sum(part.float() for part in parts).bfloat16()
        added = (total + residual).float()
        normed = added * (added.square().mean(1, keepdim=True) + EPSILON).rsqrt() * weight.float()
        self.input = parts[dist.get_rank()]
        self.expected = {"all_reduce": [total.float()], "norm": [normed, added]}

    def agrees(self, op: str, results: Tensors, rtol: float = 0.02) -> bool:
        return all(
            torch.allclose(result.float(), expected[: len(result)], rtol=rtol, atol=0.07)
            for result, expected in zip(results, self.expected[op], strict=True)
        )


class Bench:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.group = plan, dist.group.WORLD.group_name
        self.residual, self.weight = random(1, MOST_TOKENS, HIDDEN), random(2, HIDDEN)
        self.eager, self.replayed = (Case(seed, self.residual, self.weight) for seed in (100, 200))
        self.tiny = self.eager.input * SCALE
        self.residual_out = torch.empty_like(self.residual)

        library = Library(plan["library"])
        self.windows = [Window(MOST_TOKENS * HIDDEN, torch.bfloat16) for _ in range(2)]
        pairs = {
            "window": [window.tensor for window in self.windows],
            "ordinary": [torch.empty_like(self.residual) for _ in range(2)],
            "private": [library.private_tensor(MOST_TOKENS * ROW_BYTES) for _ in range(2)],
        }
        self.buffers = {
            memory: [each.zero_().view(MOST_TOKENS, HIDDEN) for each in pair]
            for memory, pair in pairs.items()
        }
        self.peers = Peers(library, self.windows[0], self.residual, self.weight)
        self.room = library.room()
        self._sum(*self.buffers["ordinary"])
        self._pause(FIRST_PAUSES)

    def _pause(self, count: int = 1) -> None:
        """symm shares ordinary memory in the background, once a call has shown it."""
        meet()
        time.sleep(count * self.plan["pause"])

    def _sum(self, source: torch.Tensor, out: torch.Tensor) -> Tensors:
        if out is source:
            torch.ops.symm.all_reduce_(source, "sum", self.group)
        else:
            torch.ops.symm.all_reduce_out(source, "sum", self.group, out)
        return [out]

    def _norm(self, source: torch.Tensor, residual: torch.Tensor) -> Tensors:
        fused = torch.ops.symm.all_reduce_rms_norm
        return list(fused(source, residual, self.weight, EPSILON, self.group))

    def symm_trials(self, op: str, tokens: int) -> Iterator[Trial]:
        for settings in ({}, *self.plan["symm"]):
            who = " ".join(["symm", *map("=".join, settings.items())])
            for memory, pair in self.buffers.items():
                source, out = (each[:tokens] for each in pair)
                if op == "norm":
                    calls = {"out of place": partial(self._norm, source, self.residual[:tokens])}
                else:
                    calls = {
                        "out of place": partial(self._sum, source, out),
                        "in place": partial(self._sum, source, source),
                    }
                for way, call in calls.items():
                    yield Trial(who, memory, way, source, call, way == "in place", settings)

    def peer_ways(self, op: str, tokens: int) -> Iterator[Way]:
        for peer in self.plan["peers"]:
            yield from WAYS[peer](op == "norm", tokens, dist.get_world_size(), self.room)

    def peer_trial(self, op: str, tokens: int, way: Way) -> Trial:
        source = self.buffers["window" if way.pulled else "ordinary"][0][:tokens]
        out = source if way.in_place else self.buffers["ordinary"][1][:tokens]
        results = [out, self.residual_out[:tokens]] if op == "norm" else [out]
        launch = self.peers.prepare(way, source, out, self.residual_out)

        def call() -> Tensors:
            launch()
            return results

        memory = "pulled" if way.pulled else "pushed"
        return Trial(way.peer, memory, str(way), source, call, way.in_place)

    def _load(self, source: torch.Tensor, values: torch.Tensor, spoil: Tensors) -> None:
        meet()
        for result in spoil:
            result.fill_(float("nan"))
        source.copy_(values[: len(source)])
        meet()

    def _replay_agrees(self, op: str, trial: Trial, results: Tensors) -> bool:
        if not trial.in_place:
            return self.replayed.agrees(op, results)
        if op == "norm":  # Each call took the one before's rows, and the first call was checked.
            return all(result.isfinite().all() for result in results)
        # Each call after the first multiplies the sum by the ranks, and may round it.
        growth = float(dist.get_world_size()) ** (CALLS_A_GRAPH - 1)
        return self.replayed.agrees(op, [results[0].float() / growth], rtol=0.06)

    def measure(self, op: str, trial: Trial) -> Record:
        source = trial.source
        outputs = [self.residual_out, *(out for _, out in self.buffers.values())]
        self._load(source, self.eager.input, [out[: len(source)] for out in outputs])
        right = self.eager.agrees(op, trial.call())
        if trial.memory == "ordinary":
            self._pause()

        meet()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        for _ in range(CALLS_A_GRAPH - 1):
            trial.call()
        results = trial.call()
        graph.capture_end()
        if trial.memory == "ordinary":
            graph.replay()
            self._pause()

        times = []
        for _ in range(REPLAYS):
            if trial.in_place:  # Sums in place grow, so they start small.
                self._load(source, self.tiny, [])
            else:
                meet()
            times.append(time_on_gpu(graph.replay) / CALLS_A_GRAPH)

        self._load(source, self.replayed.input, results)
        graph.replay()
        right &= self._replay_agrees(op, trial, results)
        wrong, *times = slowest([float(not right), *times])
        return {"us": round(statistics.median(times), 3), "wrong": bool(wrong)}


class Run:
    def __init__(self, plan: dict[str, Any]) -> None:
        self.plan, self.bench = plan, Bench(plan)
        self.say(f"{torch.cuda.get_device_name()}; a rank's clusters by size: {self.bench.room}")

    def say(self, line: str) -> None:
        if dist.get_rank() == 0:
            print(line)

    def trials(self, op: str, tokens: int) -> Iterator[Trial]:
        yield from self.bench.symm_trials(op, tokens)
        for way in self.bench.peer_ways(op, tokens):
            try:
                yield self.bench.peer_trial(op, tokens, way)
            except RefusedError as error:
                self.say(f"left out: {way.peer} {way}: {error}")

    def measure_cell(self, op: str, tokens: int) -> None:
        records = []
        for trial in self.trials(op, tokens):
            record = {"op": op, "ranks": dist.get_world_size(), "tokens": tokens}
            record |= {"who": trial.who, "memory": trial.memory, "way": trial.way}
            if dist.get_rank() == 0:
                Path(self.plan["folder"], "doing").write_text(str(record))
            faulthandler.dump_traceback_later(TRIAL_SECONDS, exit=True)
            try:
                with environment(trial.settings):
                    records.append(record | self.bench.measure(op, trial))
            except RefusedError as error:
                self.say(f"left out: {trial.who} {trial.way}: {error}")
                continue
            symm.torch.check()
            if dist.get_rank() == 0:
                append_record(Path(self.plan["output"]), records[-1])
        self.say(progress(records))


def main() -> None:
    faulthandler.dump_traceback_later(SETUP_SECONDS, exit=True)
    plan = json.loads(sys.argv[1])
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    symm_mem.set_backend("SYMM")
    store, timeout = f"file://{plan['folder']}/store{size}", timedelta(seconds=SETUP_SECONDS)
    dist.init_process_group("gloo", store, timeout, rank=rank, world_size=size)
    with torch.cuda.stream(torch.cuda.Stream()):
        run = Run(plan)
        for tokens in plan["tokens"]:
            for op in plan["ops"]:
                run.measure_cell(op, tokens)
        meet()
    dist.destroy_process_group()
    faulthandler.cancel_dump_traceback_later()


if __name__ == "__main__":
    main()
