"""One vLLM engine, which does what vllm_compare.py asks over a socket."""

import contextlib
import ctypes
import fcntl
import os
import signal
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import engine_requests
import torch
from engine_requests import BATCHES, COLLECTIVE, PROMPT_TOKENS, serve

# The workers import this module too.
if ONE_GPU := torch.cuda.device_count() == 1:
    # vLLM would turn its own all-reduce off, because CUDA says that a device is not its own peer.
    torch.cuda.can_device_access_peer = lambda device, peer_device: True
    # FlashInfer's other kernels need multicast, and it does not check for that.
    os.environ["VLLM_FLASHINFER_ALLREDUCE_BACKEND"] = "trtllm"
    if library := os.environ.get("FLASHINFER_SHARE_LIBRARY"):
        ctypes.CDLL(library, ctypes.RTLD_GLOBAL)


def prompts(count: int) -> list[dict[str, list[int]]]:
    return [{"prompt_token_ids": each} for each in engine_requests.prompts(count)]


def greedy(tokens: int, **options: Any) -> Any:
    from vllm import SamplingParams

    return SamplingParams(temperature=0, max_tokens=tokens, ignore_eos=True, **options)


@contextlib.contextmanager
def turn_on_the_gpu() -> Iterator[None]:
    """Under MPS, ranks of several engines that wait for their peers could fill the GPU for good."""
    if "CUDA_MPS_PIPE_DIRECTORY" not in os.environ:
        yield
        return
    with Path(os.environ["CUDA_MPS_PIPE_DIRECTORY"], "engines.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


class Probe:
    """Methods that vLLM adds to each worker."""

    def probe_pid(self) -> int:
        return os.getpid()

    def probe_start(self) -> None:
        from torch.profiler import ProfilerActivity, profile

        self.probe = profile(activities=[ProfilerActivity.CUDA])
        self.probe.start()

    def probe_stop(self) -> list[str]:
        self.probe.stop()
        kernels = [each for each in self.probe.key_averages() if COLLECTIVE.search(each.key)]
        return [f"{each.count} x {each.device_time:.1f} us {each.key[:110]}" for each in kernels]


class Engine:
    def __init__(self, model: str, compiled: bool = False, **options: Any) -> None:
        from vllm import LLM, EngineArgs
        from vllm.v1.engine.core import EngineCore

        defaults = {
            "tensor_parallel_size": 2,
            "gpu_memory_utilization": 0.05,
            "kv_cache_memory_bytes": 512 << 20,
        }
        options = defaults | options
        passes = {}
        if ONE_GPU:
            # Prompts are not timed, so FlashInfer needs to take only the sizes of decoding.
            passes["fi_allreduce_fusion_max_size_mb"] = max(BATCHES) * 8192 / 2**20
            EngineArgs._resolve_device_ids = lambda self: [0] * options["tensor_parallel_size"]
            EngineCore._initialize_kv_caches = turn_on_the_gpu()(EngineCore._initialize_kv_caches)
        self._llm = LLM(
            model,
            distributed_executor_backend="mp",
            worker_extension_cls="vllm_engine.Probe",
            skip_tokenizer_init=True,
            attention_backend="TRITON_ATTN",
            enable_prefix_caching=False,
            max_model_len=512,
            max_num_seqs=max(BATCHES),
            max_num_batched_tokens=max(BATCHES) * PROMPT_TOKENS,
            compilation_config={
                "mode": 3 if compiled else 0,
                "cudagraph_mode": "FULL_DECODE_ONLY",
                "cudagraph_capture_sizes": list(BATCHES),
                "pass_config": passes,
            },
            **options,
        )

    def kv_cache_blocks(self) -> int:
        return self._llm.llm_engine.vllm_config.cache_config.num_gpu_blocks

    def generate(self, batch: int, tokens: int) -> list[list[int]]:
        results = self._llm.generate(prompts(batch), greedy(tokens), use_tqdm=False)
        return [list(each.outputs[0].token_ids) for each in results]

    def milliseconds_a_token(self, batch: int, tokens: int) -> float:
        began = time.perf_counter()
        self.generate(batch, 1)
        first = time.perf_counter()
        self.generate(batch, tokens)
        return 1e3 * (time.perf_counter() - first - (first - began)) / (tokens - 1)

    def log_probabilities(self) -> list[float]:
        """Of each token of some prompts, so that one changed choice does not change the rest."""
        results = self._llm.generate(prompts(4), greedy(1, prompt_logprobs=0), use_tqdm=False)
        return [
            found[token].logprob
            for each in results
            for token, found in zip(
                each.prompt_token_ids[1:], each.prompt_logprobs[1:], strict=True
            )
        ]

    def kernels(self, batch: int) -> list[str]:
        self._llm.collective_rpc("probe_start")
        self.generate(batch, 16)
        return self._llm.collective_rpc("probe_stop")[0]

    def sleep_and_wake(self) -> None:
        self._llm.sleep()
        self._llm.wake_up()

    def kill(self, rank: int, tokens: int) -> dict[str, Any]:
        """A quarter of the way through. Gives every token that came, and how the engine ended."""
        victim = self._llm.collective_rpc("probe_pid")[rank]
        engine, killed_at, emitted, ending = self._llm.llm_engine, None, [], "no error"
        engine.add_request("doomed", prompts(1)[0], greedy(tokens))
        try:
            while engine.has_unfinished_requests():
                for result in engine.step():
                    emitted = list(result.outputs[0].token_ids)
                if killed_at is None and len(emitted) >= tokens // 4:
                    killed_at = time.perf_counter()
                    os.kill(victim, signal.SIGKILL)
        except Exception as error:
            if killed_at is None:
                raise
            ending = repr(error)[:300]
        return {"seconds": time.perf_counter() - killed_at, "emitted": emitted, "ending": ending}


if __name__ == "__main__":
    serve(Engine)
