"""One SGLang engine, which does what sglang_compare.py asks over a socket."""

import gzip
import json
import os
import signal
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import sglang.srt.entrypoints.engine as sglang_engine
import torch
from engine_requests import BATCHES, COLLECTIVE, prompts, serve
from sglang.srt.layers import flashinfer_comm_fusion


def greedy(tokens: int) -> dict[str, Any]:
    return {"temperature": 0, "max_new_tokens": tokens, "ignore_eos": True}


def run_scheduler(arguments: Any, ports: Any, gpu: int, *others: Any) -> None:
    if torch.cuda.device_count() == 1:
        # SGLang gives each rank its own GPU, and would turn its own all-reduce off because CUDA
        # says that a device is not its own peer.
        gpu, torch.cuda.can_device_access_peer = 0, lambda device, peer_device: True
        # This asks for multicast, which FlashInfer's trtllm kernels do not use.
        flashinfer_comm_fusion._preflight_check_workspace_memory = lambda **sizes: True
    sglang_engine.run_scheduler_process(arguments, ports, gpu, *others)


class Engine:
    def __init__(self, model: str, **options: Any) -> None:
        sglang_engine.Engine.run_scheduler_process_func = staticmethod(run_scheduler)
        self._engine = sglang_engine.Engine(
            model_path=model,
            tp_size=2,
            log_level="info",
            skip_tokenizer_init=True,
            attention_backend="triton",
            sampling_backend="pytorch",
            grammar_backend="none",
            disable_radix_cache=True,
            context_length=512,
            max_running_requests=max(BATCHES),
            max_total_tokens=512 * max(BATCHES),
            mem_fraction_static=0.9,
            # Each prompt is then prefilled alone, however they arrive, so tokens are repeatable.
            prefill_max_requests=1,
            cuda_graph_bs_decode=list(BATCHES),
            disable_prefill_cuda_graph=True,
            disable_flashinfer_autotune=True,
            **options,
        )

    def generate(self, batch: int, tokens: int) -> list[list[int]]:
        results = self._engine.generate(input_ids=prompts(batch), sampling_params=greedy(tokens))
        return [each["output_ids"] for each in results]

    def log_probabilities(self) -> list[float]:
        """Of each token of some prompts, so that one changed choice does not change the rest."""
        results = self._engine.generate(
            input_ids=prompts(4),
            sampling_params=greedy(1),
            return_logprob=True,
            logprob_start_len=0,
        )
        return [
            found[0] for each in results for found in each["meta_info"]["input_token_logprobs"][1:]
        ]

    def kernels(self, batch: int) -> list[str]:
        with tempfile.TemporaryDirectory() as folder:
            self._engine.start_profile(output_dir=folder, activities=["GPU"])
            self.generate(batch, 16)
            self._engine.stop_profile()
            trace = json.loads(gzip.decompress(min(Path(folder).glob("*.gz")).read_bytes()))
        times = defaultdict(list)
        for event in trace["traceEvents"]:
            if event.get("cat") == "kernel" and COLLECTIVE.search(event["name"]):
                times[event["name"]].append(event["dur"])
        return [
            f"{len(each)} x {statistics.mean(each):.1f} us {name[:110]}"
            for name, each in times.items()
        ]

    def kill(self, rank: int, tokens: int) -> None:
        """A quarter of the way through. SGLang then kills this process, so the log has the rest."""
        victim = self._engine.get_all_child_pids()[rank]
        stream = self._engine.generate(
            input_ids=prompts(1)[0], sampling_params=greedy(tokens), stream=True
        )
        for result in stream:
            print("emitted", result["output_ids"])
            if victim and len(result["output_ids"]) >= tokens // 4:
                print("killing at", time.time())
                os.kill(victim, signal.SIGKILL)
                victim = None


if __name__ == "__main__":
    serve(Engine)
