#!/usr/bin/env python3
"""Draws the plots of docs/benchmarks.md from the tables in docs/data. Needs matplotlib."""

import csv
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from report import OPS, Record, human, select

DATA = Path(__file__).resolve().parents[2] / "docs/data"
# Each peer is shown at its best, in any memory.
SERVING_LINES = {
    "symm, windows": ({"who": "symm", "memory": "window"}, "C0", "-"),
    "symm, ordinary tensors": ({"who": "symm", "memory": "ordinary"}, "C9", "--"),
    "symm, unshared memory": ({"who": "symm", "memory": "private"}, "C0", ":"),
    "SGLang": ({"who": "sglang"}, "C1", "-"),
    "FlashInfer": ({"who": "flashinfer"}, "C2", "-"),
    "vLLM": ({"who": "vllm"}, "C4", "-"),
}
COLLECTIVE_LINES = {
    "symm, windows": ({"library": "symm", "memory": "window"}, "C0", "-"),
    "symm, ordinary tensors": ({"library": "symm", "memory": "plain"}, "C9", "--"),
    "NCCL": ({"library": "nccl"}, "C3", "-"),
    "PyTorch": ({"library": "torch"}, "C1", "-"),
}


def read(name: str) -> list[Record]:
    with (DATA / f"{name}.csv").open(newline="") as table:
        return list(csv.DictReader(table))


def draw(axes: Axes, records: list[Record], x: str, y: str, **style: str) -> list[int]:
    """The least y at each x. Gives those x."""
    places = sorted({int(each[x]) for each in records})
    times = [min(float(each[y]) for each in select(records, **{x: str(at)})) for at in places]
    axes.loglog(places, times, marker=".", **style)
    axes.minorticks_off()
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(alpha=0.3)
    return places


def save(figure: plt.Figure, name: str) -> None:
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=6)
    figure.supylabel("time of a call (us)")
    figure.savefig(DATA / f"{name}.png", dpi=90)


def serving() -> None:
    records = read("serving")
    figure, grid = plt.subplots(2, 3, figsize=(11, 6), layout="constrained", sharey=True)
    for row, (op, title) in zip(
        grid, (("all_reduce", "all-reduce"), ("norm", "norm")), strict=True
    ):
        for axes, ranks in zip(row, "248", strict=True):
            for label, (who, color, line) in SERVING_LINES.items():
                chosen = select(records, op=op, ranks=ranks, **who)
                tokens = draw(axes, chosen, "tokens", "us", label=label, color=color, ls=line)
            axes.set_xticks(tokens, map(str, tokens))
            axes.set_yticks([2, 5, 10, 20, 50, 100, 200])
            axes.set_title(f"{title}, {ranks} ranks")
    figure.supxlabel("tokens of 16 KiB")
    save(figure, "serving")


def collectives() -> None:
    records = select(read("collectives"), in_place="False")
    figure, grid = plt.subplots(3, len(OPS), figsize=(13, 8), layout="constrained", sharey=True)
    for row, ranks in zip(grid, "248", strict=True):
        for axes, op in zip(row, OPS, strict=True):
            for label, (who, color, line) in COLLECTIVE_LINES.items():
                if chosen := select(records, kind=op, ranks=ranks, **who):
                    sizes = draw(axes, chosen, "bytes", "us", label=label, color=color, ls=line)
            axes.set_xticks(sizes[1::2], map(human, sizes[1::2]))
            axes.set_title(f"{op}, {ranks} ranks")
    save(figure, "collectives")


def nccl_tests() -> None:
    records = select(read("nccl_tests"), op="sum", mode="graph", in_place="False")
    programs = list(dict.fromkeys(each["program"] for each in records))
    figure, row = plt.subplots(1, len(programs), figsize=(13, 4), layout="constrained", sharey=True)
    for axes, program in zip(row, programs, strict=True):
        for ranks, line in (("4", "-"), ("8", "--")):
            chosen = select(records, program=program, ranks=ranks)
            for name, color in (("symm", "C0"), ("NCCL", "C3")):
                style = {"label": f"{name}, {ranks} ranks", "color": color, "ls": line}
                sizes = draw(axes, chosen, "bytes", name.lower(), **style)
        axes.set_xticks(sizes[::4], map(human, sizes[::4]))
        axes.set_title(program)
    save(figure, "nccl_tests")


if __name__ == "__main__":
    serving()
    collectives()
    nccl_tests()
