"""The engine's side of engines.py: what it is asked to decode, and the loop that answers."""

import random
import re
import sys
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

VOCABULARY = 32000
PROMPT_TOKENS = 32
BATCHES = (1, 32)
COLLECTIVE = re.compile("nccl|symm|cross_device|multimem|shot|all_?reduce", re.IGNORECASE)


def prompts(count: int) -> list[list[int]]:
    source = random.Random(0)
    return [source.choices(range(VOCABULARY), k=PROMPT_TOKENS) for _ in range(count)]


def serve(start: Callable[..., Any]) -> None:
    """The first request has the arguments of `start`. Each other names a method of its result."""
    requests = Connection(int(sys.argv[1]))
    engine = start(**requests.recv())
    requests.send(None)
    while (request := requests.recv()) is not None:
        name, *arguments = request
        requests.send(getattr(engine, name)(*arguments))
