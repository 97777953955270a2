"""Stand-ins for the parts of vLLM and SGLang that the plug-ins use, installed on import."""

import logging
import sys
from pathlib import Path
from types import ModuleType, SimpleNamespace

import torch
import torch.distributed as dist

THEIRS = "the engine's own"
state = SimpleNamespace(config=None, tp=None, on_one_node=True, used_memory=lambda: 0)
TOTAL_MEMORY = 1 << 20


def module(name, **contents):
    if name not in sys.modules or not hasattr(sys.modules[name], "is_stand_in"):
        sys.modules[name] = ModuleType(name)
        parent, _, child = name.rpartition(".")
        if parent:
            module(parent, **{child: sys.modules[name]})
    vars(sys.modules[name]).update(contents, is_stand_in=True)


def theirs(*_arguments, **_options):
    return THEIRS


def vllm_config(fuse=None, level=2, mode=3, ranks=3):
    return SimpleNamespace(
        additional_config={},
        optimization_level=level,
        compilation_config=SimpleNamespace(
            mode=mode, backend="inductor", pass_config=SimpleNamespace(fuse_allreduce_rms=fuse)
        ),
        parallel_config=SimpleNamespace(
            tensor_parallel_size=ranks,
            pipeline_parallel_size=1,
            data_parallel_size=1,
            data_parallel_rank=0,
            prefill_context_parallel_size=1,
            decode_context_parallel_size=1,
            enable_expert_parallel=False,
            expert_placement_strategy="linear",
            enable_eplb=False,
            use_ubatching=False,
            worker_cls="auto",
        ),
        load_config=SimpleNamespace(load_format="auto"),
        kv_transfer_config=None,
        ec_transfer_config=None,
        weight_transfer_config=None,
    )


class CudaPlatform:
    @classmethod
    def apply_config_platform_defaults(cls, config):
        pass

    check_and_update_config = apply_config_platform_defaults


class CudaCommunicator:
    all_reduce = all_gather = reduce_scatter = destroy = theirs

    def __init__(self, cpu_group, device, unique_name):
        self.cpu_group, self.device, self.unique_name = cpu_group, device, unique_name
        self.rank_in_group, self.world_size = cpu_group.rank(), cpu_group.size()


class PostGradPassManager:
    def configure(self, _config):
        self.passes = [type(name, (), {})() for name in ("NoOpEliminationPass", "Theirs")]


class AsyncModelRunnerOutput:
    def __init__(self, get_output):
        self.get_output = get_output


class MemorySnapshot:
    def __init__(self, device=None):
        self.cuda_memory = self.non_torch_memory = state.used_memory()
        self.free_memory = TOTAL_MEMORY - self.cuda_memory


def request_memory(snapshot, cache_config):
    if snapshot.free_memory < cache_config.wanted:
        raise ValueError("too little free memory")
    return cache_config.wanted


class Worker:
    sleep = wake_up = reload_weights = reset_weights = theirs

    def __init__(self, config, **steps):
        self.vllm_config = config
        self.model_runner = SimpleNamespace(**{"load_model": theirs, **steps})

    def init_device(self):
        self.init_snapshot = MemorySnapshot()
        request = sys.modules["vllm.v1.worker.gpu_worker"].request_memory
        self.requested_memory = request(self.init_snapshot, self.cache_config)

    def load_model(self):
        self.model_runner.load_model()


class DefaultModelLoader:
    """A checkpoint is a folder whose file `weights` has one number."""

    def __init__(self, load_config):
        assert (load_config.load_format, load_config.model_loader_extra_config) == ("auto", {})
        self.load_config, self.has_read = load_config, False

    def Source(self, model_or_path, revision, **more):
        return SimpleNamespace(
            model_or_path=model_or_path, revision=revision, subfolder=None, **more
        )

    def _prepare_weights(self, folder, *_arguments):
        return folder, [], True

    def load_model(self, _vllm_config, model_config, _prefix):
        model = model_config.build()
        for weight in model.parameters():
            weight.data.to("meta")
        self.bytes_after_building = sum(w.untyped_storage().nbytes() for w in model.parameters())
        self.load_weights(model, model_config)
        for layer in model.modules():
            if hasattr(layer, "quant_method"):
                layer.quant_method.process_weights_after_loading(layer)
        for layer in model.modules():
            if hasattr(layer, "process_weights_after_loading"):
                layer.process_weights_after_loading()
        return model

    def load_weights(self, model, model_config):
        self.has_read = True
        model.load_weights(float(Path(model_config.model, "weights").read_text()))


class FutureWrapper(SimpleNamespace):
    pass


class MultiprocExecutor:
    start_worker_monitor = theirs

    def __init__(self, workers):
        self.workers, self.is_failed = workers, False

    def collective_rpc(self, rank):
        if self.is_failed:
            raise RuntimeError("Executor failed.")
        return FutureWrapper(get_response=self.workers[rank].worker_response_mq.dequeue)

    def shutdown(self):
        for worker in self.workers:
            worker.proc.kill()
            worker.proc.join()


@torch.library.custom_op("vllm::all_reduce", mutates_args=())
def all_reduce(tensor: torch.Tensor, group_name: str) -> torch.Tensor:
    return state.tp.device_communicator.all_reduce(tensor)


@torch.library.custom_op("vllm_ir::fused_add_rms_norm", mutates_args=())
def fused_add_rms_norm(
    x: torch.Tensor,
    x_residual: torch.Tensor,
    weight: torch.Tensor | None,
    epsilon: float,
    variance_size: int | None = None,
) -> tuple[torch.Tensor, torch.Tensor]:
    added = x.float() + x_residual.float()
    normed = added * (added[..., :variance_size].square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return (normed if weight is None else normed * weight).to(x.dtype), added.to(x.dtype)


all_reduce.register_fake(lambda tensor, group_name: torch.empty_like(tensor))
fused_add_rms_norm.register_fake(lambda x, *_: (torch.empty_like(x), torch.empty_like(x)))


class GroupCoordinator:
    _resolve_outplace_all_reduce_method = _all_reduce_out_place = destroy = theirs

    def __init__(self, cpu_group, device, unique_name):
        CudaCommunicator.__init__(self, cpu_group, device, unique_name)

    def _all_gather_into_tensor(self, output, _input):
        output.fill_(-1)

    _reduce_scatter_tensor = _all_gather_into_tensor


class MultimemAllGatherer:
    _build = theirs


class Scheduler:
    def __init__(self, loop):
        self._loop = loop

    def run_event_loop(self):
        self._loop()


class SchedulerOutputStreamer:
    server_args = SimpleNamespace(pp_size=2)

    def _stream_output_generation(self, sent):
        sent.append("tokens")

    _stream_output_embedding = _stream_output_generation


_groups = {
    "get_tp_group": lambda: state.tp,
    "in_the_same_node_as": lambda group, source_rank: (
        [state.on_one_node] * dist.get_world_size(group)
    ),
}
module("vllm", __version__="0.26.0")
module("vllm.envs", VLLM_BATCH_INVARIANT=False)
module("vllm.logger", init_logger=logging.getLogger)
module(
    "vllm.config",
    CompilationMode=SimpleNamespace(VLLM_COMPILE=3),
    get_current_vllm_config=lambda: state.config,
    get_current_vllm_config_or_none=lambda: state.config,
)
module("vllm.platforms.cuda", CudaPlatform=CudaPlatform)
module("vllm.distributed.parallel_state", **_groups)
module("vllm.distributed.device_communicators.cuda_communicator", CudaCommunicator=CudaCommunicator)
module("vllm.compilation.passes.inductor_pass", InductorPass=object)
module("vllm.compilation.passes.pass_manager", PostGradPassManager=PostGradPassManager)
module("vllm.model_executor.model_loader.default_loader", DefaultModelLoader=DefaultModelLoader)
module("vllm.model_executor.offloader", NoopOffloader=object, get_offloader=object)
module("vllm.v1.outputs", AsyncModelRunnerOutput=AsyncModelRunnerOutput)
module("vllm.utils.mem_utils", MemorySnapshot=MemorySnapshot)
module("vllm.v1.worker.gpu_worker", Worker=Worker, request_memory=request_memory)
module(
    "vllm.v1.executor.multiproc_executor",
    FutureWrapper=FutureWrapper,
    MultiprocExecutor=MultiprocExecutor,
)

module("sglang", __version__="0.5.17")
module(
    "sglang.srt.environ",
    envs=SimpleNamespace(SGLANG_ENABLE_DETERMINISTIC_INFERENCE=SimpleNamespace(get=lambda: False)),
)
module(
    "sglang.srt.distributed.parallel_state",
    GroupCoordinator=GroupCoordinator,
    get_attn_tp_group=lambda: state.tp,
    get_moe_ep_group=lambda: state.tp,
    **_groups,
)
module(
    "sglang.srt.distributed.device_communicators.triton_symm_mem_ag",
    MultimemAllGatherer=MultimemAllGatherer,
)
module(
    "sglang.srt.layers.flashinfer_comm_fusion",
    flashinfer_allreduce_residual_rmsnorm=theirs,
    pre_initialize_workspaces=lambda made: made.append(THEIRS),
)
module("sglang.srt.managers.scheduler", Scheduler=Scheduler)
module(
    "sglang.srt.managers.scheduler_components.output_streamer",
    SchedulerOutputStreamer=SchedulerOutputStreamer,
)
