"""What the comparisons with vLLM and SGLang share: engines as processes, and their checks."""

import argparse
import contextlib
import multiprocessing
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from engine_requests import BATCHES, VOCABULARY
from jobs import HERE, SECONDS_TO_STOP, SHARING, add_job_arguments, existing_file

ENVIRONMENT = {
    **SHARING,
    "SYMM_TIMEOUT": "120s",
    "NCCL_MAX_CTAS": "64",
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "VLLM_HOST_IP": "127.0.0.1",
    "VLLM_USE_FLASHINFER_SAMPLER": "0",
    # The scheduler then has every request before its first step, so batches are repeatable.
    "VLLM_ENABLE_V1_MULTIPROCESSING": "0",
    "SGLANG_SKIP_P2P_CHECK": "1",
    "SGLANG_ENABLE_TP_MEMORY_INBALANCE_CHECK": "0",
}
failed_checks: list[str] = []


def check(passed: bool, text: str) -> None:
    print("ok    " if passed else "FAILED", text, flush=True)
    if not passed:
        failed_checks.append(text)


class Engine:
    """A process of `options.module`, under `symmctl run` with `flag` unless that is None."""

    def __init__(
        self, options: argparse.Namespace, name: str, flag: str | None, **settings: Any
    ) -> None:
        self.name, self._timeout, self._started = name, options.timeout, False
        self._log = options.logs / f"{name.replace(' ', '-')}.log"
        self._requests, theirs = multiprocessing.Pipe()
        launcher = [options.prefix / "bin/symmctl", "run", flag, "--"] if flag else []
        path = os.pathsep.join(filter(None, [str(HERE), os.environ.get("PYTHONPATH")]))
        environment = {**os.environ, **ENVIRONMENT, "PYTHONPATH": path}
        if options.nccl and flag != "--nccl":
            names = ("LD_PRELOAD", "VLLM_NCCL_SO_PATH", "SGLANG_NCCL_SO_PATH")
            environment |= dict.fromkeys(names, str(options.nccl))
        with self._log.open("w") as log, theirs:
            self._process = subprocess.Popen(
                [*launcher, sys.executable, "-u", "-m", options.module, str(theirs.fileno())],
                env=environment,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                process_group=0,
            )
        options.engines.callback(self.stop)
        self._requests.send({"model": options.model, **settings})

    def await_start(self) -> None:
        if not self._started:
            self._started = self._reply() is None

    def __call__(self, *request: Any) -> Any:
        self.await_start()
        self._requests.send(request)
        return self._reply()

    def run_until_exit(self, *request: Any) -> None:
        """For a request that ends the engine."""
        self._requests.send(request)
        self._process.wait(self._timeout)

    def _reply(self) -> Any:
        deadline = time.monotonic() + self._timeout
        while self._process.poll() is None and time.monotonic() < deadline:
            if self._requests.poll(0.2):
                with contextlib.suppress(EOFError):
                    return self._requests.recv()
        sys.exit(f"{self.name} does not reply; {self._log} ends:\n{self._log.read_text()[-3000:]}")

    def logged(self, pattern: str) -> list[Any]:
        return re.findall(pattern, self._log.read_text(errors="replace"))

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.send(None)

    def stop(self) -> None:
        self.ask_to_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(SECONDS_TO_STOP)
        if self._process.returncode is None:
            os.killpg(self._process.pid, signal.SIGKILL)
            self._process.wait()


def save_random_model(folder: str, kind: str, layers: int) -> None:
    """With layers of the shape of Llama-3-8B's."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(0)
    config = AutoConfig.for_model(
        kind,
        vocab_size=VOCABULARY,
        hidden_size=4096,
        intermediate_size=14336,
        num_hidden_layers=layers,
        num_attention_heads=32,
        num_key_value_heads=8,
    )
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)


def compare_tokens(stock: Engine, ours: Engine) -> None:
    for batch in BATCHES:
        same = stock("generate", batch, 64) == ours("generate", batch, 64)
        check(same, f"{ours.name}, batch {batch}: the tokens of {stock.name}")


def distance(one: Engine, other: Engine) -> float:
    pairs = zip(one("log_probabilities"), other("log_probabilities"), strict=True)
    return max(abs(first - second) for first, second in pairs)


def show_kernels(engine: Engine, wanted: str) -> None:
    for batch in BATCHES:
        kernels = engine("kernels", batch)
        found = any(re.search(wanted, kernel, re.IGNORECASE) for kernel in kernels)
        check(found, "\n         ".join([f"{engine.name}, batch {batch}: kernels", *kernels]))


def main(
    description: str, module: str, actions: dict[str, Callable[[argparse.Namespace], None]]
) -> int:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.set_defaults(module=module)
    parser.add_argument("action", choices=actions)
    parser.add_argument("model", help="the model's folder")
    parser.add_argument("--nccl", type=existing_file, help="an NCCL that lets ranks share a GPU")
    if "speed" in actions:
        parser.add_argument("--compile", action=argparse.BooleanOptionalAction, default=True)
        parser.add_argument("--tokens", type=int, default=192, help="for each timed run")
        parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--logs", type=Path, default=Path(), help="a folder for the engines' logs")
    add_job_arguments(parser, timeout=300)
    options = parser.parse_args()
    if options.action == "speed" and (options.tokens < 2 or options.runs < 1):
        parser.error("--tokens must be 2 or more, and --runs 1 or more")
    if options.action == "failures" and "CUDA_MPS_PIPE_DIRECTORY" in os.environ:
        parser.error("killing a busy client can harm the MPS server: run it without MPS")
    options.logs.mkdir(parents=True, exist_ok=True)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("terminated"))
    with contextlib.ExitStack() as options.engines:
        actions[options.action](options)
    return 1 if failed_checks else 0
