"""The peers' kernels in libpeers.so, and the memory that they work in."""

import ctypes
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symm_mem
from contenders import tensor_at
from rank import meet, slowest
from serving.plan import HIDDEN, MOST_TOKENS, ONE_SHOT_ROWS, ROW_VECTORS, Room, Way, ceil_div

ROW_BYTES = 2 * HIDDEN
NEGATIVE_ZERO = -0x8000


class Launch(ctypes.Structure):
    """As in launch.h."""

    _fields_ = (
        ("kernel", ctypes.c_char_p),
        *((name, ctypes.c_int32) for name in ("ranks", "rank", "tokens", "grid", "block")),
        *((name, ctypes.c_int32) for name in ("cluster", "dependent", "slot_bytes")),
        *((name, ctypes.c_void_p) for name in ("source", "out", "residual", "residual_out")),
        *((name, ctypes.c_void_p) for name in ("weight", "table", "counter", "partials", "stream")),
        ("scratch", ctypes.c_void_p * 8),
        ("max_block", ctypes.POINTER(ctypes.c_int32)),
    )


class RefusedError(Exception):
    """CUDA does not take this launch, on any rank."""


class Window:
    """The peers' shared memory is symm's, as FlashInfer's own set-up takes torch's."""

    def __init__(self, count: int, dtype: torch.dtype = torch.uint8, fill: int = 0) -> None:
        self.tensor = symm_mem.empty(count, device="cuda", dtype=dtype).fill_(fill)
        self.handle = symm_mem.rendezvous(self.tensor, dist.group.WORLD.group_name)
        ranks = range(dist.get_world_size())
        self.addresses = [self.handle.get_buffer(r, (count,), dtype).data_ptr() for r in ranks]


def words(values: list[int]) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.int64, device="cuda")


class Library:
    def __init__(self, path: str) -> None:
        self.functions = ctypes.CDLL(path)
        if self.functions.launch_bytes() != ctypes.sizeof(Launch):
            raise RuntimeError(f"{path} is from other sources: run build.sh again")

    def private_tensor(self, nbytes: int) -> torch.Tensor:
        """Memory that no other process can map."""
        address, stream = ctypes.c_void_p(), torch.cuda.current_stream()
        arguments = (ctypes.c_size_t(nbytes), ctypes.c_void_p(stream.cuda_stream))
        if error := self.functions.allocate_private(*arguments, ctypes.byref(address)):
            raise RuntimeError(f"cudaMallocAsync gave error {error}")
        stream.synchronize()
        return tensor_at(address.value, nbytes)

    def room(self) -> Room:
        multiprocessors = torch.cuda.get_device_properties(0).multi_processor_count
        counts = {1: multiprocessors}
        for size in (2, 4, 8):
            count = ctypes.c_int()
            if error := self.functions.count_clusters(size, ctypes.byref(count)):
                print(f"no clusters of {size} are tried: counting them gave CUDA error {error}")
            counts[size] = min(count.value, multiprocessors // size)
        least = [-int(count) for count in slowest([-count for count in counts.values()])]
        return {size: n // dist.get_world_size() for size, n in zip(counts, least, strict=True)}

    def start(self, name: str, launch: Launch) -> None:
        if error := getattr(self.functions, f"start_{name}")(ctypes.byref(launch)):
            raise RefusedError(f"CUDA error {error}")

    def load(self, name: str, launch: Launch) -> None:
        """Loading a kernel at its first launch could wait for one that waits for this rank."""
        most, query = ctypes.c_int32(), Launch.from_buffer_copy(launch)
        query.max_block = ctypes.pointer(most)
        self.start(name, query)
        if launch.block > most.value:
            raise RefusedError(f"its blocks have up to {most.value} threads")


class Peers:
    """`inputs` is where the kernels that pull find every rank's input."""

    def __init__(
        self, library: Library, inputs: Window, residual: torch.Tensor, weight: torch.Tensor
    ) -> None:
        ranks = dist.get_world_size()
        self.library, self.residual, self.weight = library, residual, weight
        self.inputs = words(inputs.addresses + [0] * (16 - ranks))

        # FlashInfer's two-shot holds the input and the sum. Its one-shot has three rounds.
        round_bytes = ONE_SHOT_ROWS * ROW_BYTES
        self.flashinfer_windows = [
            Window(2 * MOST_TOKENS * ROW_BYTES),
            Window(ranks * 256, torch.int32),
            Window(3 * round_bytes // 2, torch.int16, NEGATIVE_ZERO),
        ]
        self.flashinfer_state = torch.tensor([0, 0, 0, round_bytes, 0], device="cuda").int()
        addresses = [address for each in self.flashinfer_windows for address in each.addresses]
        self.flashinfer_table = words([*addresses, self.flashinfer_state.data_ptr()])

        self.vllm_scratch = Window((1 << 20) + MOST_TOKENS * ROW_BYTES)  # Flags, then sums.

        # SGLang's pushes have a slot for each sender, in two rounds.
        self.slot_bytes = 2 * ceil_div(MOST_TOKENS, ranks) * ROW_BYTES
        self.sglang_slots = Window(2 * ranks * self.slot_bytes)
        self.sglang_semaphores = Window(256 * 128)
        self.counter = words([0])
        self.partials = words([0] * (MOST_TOKENS * ROW_VECTORS // 32))
        meet()

    def _scratch(self, way: Way) -> list[int]:
        if way.peer == "sglang":
            return (self.sglang_semaphores if way.pulled else self.sglang_slots).addresses
        return self.vllm_scratch.addresses if way.peer == "vllm" else []

    def prepare(
        self, way: Way, source: torch.Tensor, out: torch.Tensor, residual_out: torch.Tensor
    ) -> Callable[[], None]:
        """A call of it on the current stream."""
        launch = Launch(
            kernel=way.kernel.encode(),
            ranks=dist.get_world_size(),
            rank=dist.get_rank(),
            tokens=len(source),
            grid=way.grid,
            block=way.block,
            cluster=way.cluster,
            dependent=way.dependent,
            slot_bytes=self.slot_bytes,
            source=source.data_ptr(),
            out=out.data_ptr(),
            residual=self.residual.data_ptr(),
            residual_out=residual_out.data_ptr(),
            weight=self.weight.data_ptr(),
            table=(self.inputs if way.pulled else self.flashinfer_table).data_ptr(),
            counter=self.counter.data_ptr(),
            partials=self.partials.data_ptr(),
            stream=torch.cuda.current_stream().cuda_stream,
            scratch=(ctypes.c_void_p * 8)(*self._scratch(way)),
        )
        steps = [(way.peer, launch)]
        if way.then_norm:
            norm = Launch.from_buffer_copy(launch)
            norm.grid, norm.block, norm.cluster = len(source), ROW_VECTORS, 0
            steps.append(("norm", norm))
        for step in steps:
            self.library.load(*step)

        def call() -> None:
            for step in steps:
                self.library.start(*step)

        return call
