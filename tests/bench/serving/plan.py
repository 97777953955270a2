"""Which launches of the peers' kernels are tried.

Each gets at most its rank's share of the multiprocessors, so that all ranks' blocks fit together
even if each takes a whole one. With dependent launch a rank still has only one grid that waits,
since these kernels admit the next after their last poll.
"""

from collections.abc import Iterator
from typing import NamedTuple

OPS = ("all_reduce", "norm")
PEERS = ("sglang", "flashinfer", "vllm")
HIDDEN = 8192
ROW_VECTORS = HIDDEN // 8
MOST_TOKENS = 512
# The scratch of a one-shot holds every rank's message.
ONE_SHOT_ROWS = 1024

# By a cluster's size, how many of them a rank may have.
Room = dict[int, int]


class Way(NamedTuple):
    peer: str
    kernel: str
    grid: int
    block: int
    cluster: int = 0
    pulled: bool = False  # Whether the ranks read each other's inputs, which must then be shared.
    dependent: bool = True
    then_norm: bool = False
    in_place: bool = False

    def __str__(self) -> str:
        name = f"{self.kernel}{' + norm' * self.then_norm} {self.grid}x{self.block}"
        return name + f" by {self.cluster}" * (self.cluster > 0) + " in place" * self.in_place


def ceil_div(count: int, parts: int) -> int:
    return -(-count // parts)


def placements(way: Way, norm: bool) -> list[Way]:
    """For a kernel that is also right in place. symm's all-reduce gets its best of both too."""
    return [way] if norm else [way, way._replace(in_place=True)]


def flashinfer(norm: bool, tokens: int, ranks: int, room: Room) -> Iterator[Way]:
    if ranks == 6:  # FlashInfer serves only powers of two.
        return
    rows_by_kernel = {}
    if tokens * ranks <= ONE_SHOT_ROWS:
        rows_by_kernel["one-shot"] = tokens
    if tokens > ranks:
        rows_by_kernel["two-shot"] = ceil_div(tokens, ranks)
    for kernel, rows in rows_by_kernel.items():
        for size in (8, 4, 2, 1):
            clusters = min(rows, room[size])
            if clusters and (size <= 2 or rows <= 2 * clusters):
                name, block = "fused " * norm + kernel, ROW_VECTORS // size
                yield from placements(Way("flashinfer", name, clusters * size, block, size), norm)


def vllm(norm: bool, tokens: int, ranks: int, room: Room) -> Iterator[Way]:
    grid = min(36, room[1], tokens * 2)  # Its flags serve 36 blocks.
    way = Way("vllm", "two-shot", grid, 512, pulled=True, dependent=False, then_norm=norm)
    yield from placements(way, norm)
    if tokens * ranks <= ONE_SHOT_ROWS:
        yield way._replace(kernel="one-shot")


def sglang_block(vectors: int, grid: int) -> int:
    return next((block for block in (128, 256, 512) if ceil_div(vectors, block) <= grid), 1024)


def sglang(norm: bool, tokens: int, ranks: int, room: Room) -> Iterator[Way]:
    vectors, small, share = tokens * ROW_VECTORS, tokens * ranks <= ONE_SHOT_ROWS, room[1]
    # On a shared GPU, the early successor of a pushed two-shot takes the other ranks' room.
    two_shot_dependent = ranks == 2

    for grid in sorted({share, min(share, tokens * 8)}):
        push = Way("sglang", "push one-shot", grid, sglang_block(vectors, grid), then_norm=norm)
        if small:
            yield from placements(push, norm)
        two_shot = push._replace(kernel="push two-shot", dependent=two_shot_dependent)
        yield from placements(two_shot, norm)

    grid = min(64, share)
    block = sglang_block(vectors, grid)
    pull = Way("sglang", "pull one-shot", grid, block, pulled=True, then_norm=norm)
    if small:
        yield pull
    block = sglang_block(ceil_div(vectors, ranks), grid)
    yield pull._replace(kernel="pull two-shot", block=block, in_place=True)
    if not norm:
        return

    if small:
        yield Way("sglang", "fused one-shot", share, sglang_block(vectors, share))
    for block in (256, 1024):
        yield Way("sglang", "fused two-shot", share, block, dependent=two_shot_dependent)
    for size in (8, 4, 2, 1):
        if tokens <= room[size]:  # A cluster for each row, all at once.
            for kernel in ("cluster one-shot", "cluster two-shot"):
                yield Way("sglang", kernel, tokens * size, ROW_VECTORS // size, size)


WAYS = {"sglang": sglang, "flashinfer": flashinfer, "vllm": vllm}
