"""The engine's side of engines.py: what it is asked to decode, and the loop that answers."""

import contextlib
import fcntl
import os
import random
import re
import sys
import time
from collections.abc import Callable, Iterator
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

VOCABULARY = 32000
PROMPT_TOKENS = 32
BATCHES = (1, 32)
COLLECTIVE = re.compile("nccl|symm|cross_device|multimem|shot|all_?reduce", re.IGNORECASE)


def prompts(count: int) -> list[list[int]]:
    source = random.Random(0)
    return [source.choices(range(VOCABULARY), k=PROMPT_TOKENS) for _ in range(count)]


def milliseconds_a_token(generate: Callable[[int, int], Any], batch: int, tokens: int) -> float:
    began = time.perf_counter()
    generate(batch, 1)
    first = time.perf_counter()
    generate(batch, tokens)
    return 1e3 * (time.perf_counter() - first - (first - began)) / (tokens - 1)


@contextlib.contextmanager
def turn_on_the_gpu() -> Iterator[None]:
    """Under MPS, ranks of several engines that wait for their peers could fill the GPU for good."""
    if "CUDA_MPS_PIPE_DIRECTORY" not in os.environ:
        yield
        return
    with Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"], "engines.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def serve(start: Callable[..., Any]) -> None:
    """The first request has the arguments of `start`. Each other names a method of its result."""
    requests = Connection(int(sys.argv[1]))
    engine = start(**requests.recv())
    requests.send(None)
    while (request := requests.recv()) is not None:
        name, *arguments = request
        requests.send(getattr(engine, name)(*arguments))
