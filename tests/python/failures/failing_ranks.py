"""Jobs in which rank 1 goes wrong after three steps.

Usage: failing_ranks.py core|symm|nccl|triton cpu|cuda|simulated FOLDER BATCH...

A batch is jobs joined by "+", which run at once. A job is FAULT-MODE-ROLE, as in
tests/failures/scenario.h. Its ranks are forked, so that torch is imported once, and write to
FOLDER/JOB.RANK.{out,err,end}.
"""

import os
import signal
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
import torch.distributed as dist

API, DEVICE, FOLDER = sys.argv[1], sys.argv[2], Path(sys.argv[3])
GPU = DEVICE == "cuda"
if API != "nccl":
    import symm
if API == "symm":
    import symm.torch
if API == "triton":
    os.environ["TRITON_INTERPRET"] = str(int(not GPU))
    import triton_kernels

    import symm.triton
if DEVICE == "simulated":
    import simulated_cuda


def capture(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph


class Core:
    def __init__(self, job, rank, size):
        self.group = symm.Client().join(job, rank, size, "cpu" if DEVICE == "cpu" else "cuda:0")

    def reduce(self, x):
        self.group.all_reduce(x)

    def reduce_asynchronously(self, x):
        if GPU:
            side = torch.cuda.Stream()
            side.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(side):
                self.reduce(x)
            torch.cuda.current_stream().wait_stream(side)
        else:
            stream = symm.Stream()
            self.group.all_reduce(x, stream=stream)
            stream.synchronize()

    def disagree(self, x):
        self.reduce(x[1:])

    def set_timeout(self, seconds):
        self.group.set_timeout(seconds)

    def check(self):
        self.group.synchronize()

    def regroup(self):
        self.group.set_timeout(60)
        self.group = self.group.shrink([1])


class SimulatedCore(Core):
    def __init__(self, job, rank, size):
        super().__init__(job, rank, size)
        self.side = symm.Stream("cuda:0")

    def reduce_asynchronously(self, x):
        self.group.all_reduce(x, stream=self.side)
        simulated_cuda.wait_on_default_stream(self.side)

    def capture(self, x):
        with (graph := simulated_cuda.Graph()).capture(self.side):
            self.group.all_reduce(x, stream=self.side)
        return graph


class Triton(Core):
    def __init__(self, job, rank, size):
        super().__init__(job, rank, size)
        self.tables = symm.triton.tables(window := self.group.allocate(8))
        self.window = window

    def reduce(self, x, channel=0):
        triton_kernels.count_ranks[(1,)](self.tables.group, x, channel)

    def disagree(self, x):
        self.reduce(x, 1 << 20)

    def regroup(self):
        super().regroup()
        self.tables = symm.triton.tables(window := self.group.allocate(8))
        self.window = window


class ProcessGroup:
    def __init__(self, job, rank, size):
        self.job, self.rank = job, rank
        dist.init_process_group(
            API, f"file://{FOLDER}/{job}.{size}.store", rank=rank, world_size=size
        )

    def reduce(self, x):
        dist.all_reduce(x)

    def reduce_asynchronously(self, x):
        dist.all_reduce(x, async_op=True).wait()

    def disagree(self, x):
        self.reduce(x[1:])

    def set_timeout(self, seconds):
        if API == "symm":
            dist.distributed_c10d._set_pg_timeout(timedelta(seconds=seconds))

    def check(self):
        symm.torch.synchronize()

    def regroup(self):
        dist.destroy_process_group()
        self.__init__(self.job, self.rank // 2, 2)


def meet(job, what, rank, ranks):
    (FOLDER / f"{job}.{rank}.{what}").touch()
    while not all((FOLDER / f"{job}.{other}.{what}").exists() for other in ranks):
        time.sleep(0.005)


def play(job, rank, size):
    fault, mode, role = job.split("-")
    kind = {"core": Core, "triton": Triton}.get(API, ProcessGroup)
    if DEVICE == "simulated":
        os.environ["CUDA_VISIBLE_DEVICES"] = str(rank)
        kind, x = SimulatedCore, simulated_cuda.Vector.allocate(1024).fill_(1)
    else:
        x = torch.ones(1024, device=DEVICE)
    if API == "nccl" and fault == "late":
        os.environ["SYMM_TIMEOUT"] = "8s"
    meet(job, "started", rank, range(size))
    api = kind(job, rank, size)
    api.reduce(x)
    step = api.reduce_asynchronously if mode == "async" else api.reduce
    if mode == "graph":
        graph = api.capture(x) if DEVICE == "simulated" else capture(lambda: api.reduce(x))
        step = lambda _: graph.replay()  # noqa: E731
    for number in range(200):
        if number == 3:
            meet(job, "ready", rank, range(size))
            if fault == "late":
                # Those that check have a third rank, which must not be late too.
                api.set_timeout(4 if role == "checks" else 0.5)
        if number == 3 and rank == 1:
            print("fault at", time.monotonic(), flush=True)
            if fault == "dies":
                os.kill(os.getpid(), signal.SIGKILL)
            if fault == "late":
                time.sleep(600)
            api.disagree(x)
            time.sleep(600)
        try:
            try:
                step(x.fill_(1))
            finally:  # Triton's interpreter runs a kernel on this thread, and so raises first.
                if role == "checks":
                    api.check()
        except RuntimeError as error:
            if role != "checks":
                raise
            print("heard at", time.monotonic(), flush=True)
            print(error, file=sys.stderr)
            meet(job, "heard", rank, [0, 2])
            api.regroup()
            api.reduce(x.fill_(1))
            print("regrouped", int(x[0].item()))
            return
        print("sum", int(x[0].item()), flush=True)


def fork(job, rank, size):
    if pid := os.fork():
        return pid
    for number, name in ((1, "out"), (2, "err")):
        os.dup2(os.open(FOLDER / f"{job}.{rank}.{name}", os.O_WRONLY | os.O_CREAT), number)
    signal.alarm(200)
    play(job, rank, size)
    sys.exit()


torch.set_num_threads(1)
for batch in sys.argv[4:]:
    ranks = {}
    for job in batch.split("+"):
        size = 3 if job.endswith("checks") else 2
        ranks |= {fork(job, rank, size): (job, rank) for rank in range(size)}
    while any(rank != 1 for _, rank in ranks.values()):
        pid, status = os.wait()
        job, rank = ranks.pop(pid)
        ending = f"{os.waitstatus_to_exitcode(status)} {time.monotonic()}"
        (FOLDER / f"{job}.{rank}.end").write_text(ending)
    for pid in ranks:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)
