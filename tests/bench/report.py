"""Turns the records of a comparison into Markdown tables."""

import statistics
from collections.abc import Iterator
from typing import Any

Record = dict[str, Any]
EQUAL_BLOCKS = 16
GRID_COLUMNS = ["kind", "in_place", "ranks", "bytes", "library", "memory", "us"]
OPS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "all_to_all")


def human(nbytes: int) -> str:
    unit, shift = ("MiB", 20) if nbytes >= 1 << 20 else ("KiB", 10)
    return f"{nbytes / (1 << shift):g} {unit}"


def select(records: list[Record], **wanted: object) -> list[Record]:
    return [each for each in records if all(each.get(key) == wanted[key] for key in wanted)]


def best(records: list[Record], field: str, **wanted: object) -> float | None:
    return min((each[field] for each in select(records, **wanted)), default=None)


def ratio(ours: float | None, *theirs: float | None) -> float | None:
    """How many times faster we are than the best of them."""
    known = [each for each in theirs if each is not None]
    return min(known) / ours if ours and known else None


def cell(value: float | None, digits: int = 1, unit: str = "") -> str:
    return "-" if value is None else f"{value:.{digits}f}{unit}"


def table(headings: list[str], rows: list[list[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]
    for row in (headings, ["-" * (width - 1) + ":" for width in widths], *rows):
        yield "| " + " | ".join(map(str.rjust, row, widths)) + " |"
    yield ""


def summary(title: str, ratios: list[float | None]) -> str:
    known = [each for each in ratios if each is not None]
    if not known:
        return f"- {title}: not measured"
    mean = statistics.geometric_mean(known)
    return f"- {title}: geometric mean {mean:.2f}x, lowest {min(known):.2f}x, {len(known)} cells"


def collective_table(records: list[Record], op: str, in_place: bool = False) -> Iterator[str]:
    timed = select(records, kind=op, in_place=in_place)
    if not timed:
        return
    columns = {
        "On windows": ["symm", "NCCL", "PyTorch"],
        f"With {EQUAL_BLOCKS} blocks a rank": [f"symm {EQUAL_BLOCKS}", f"NCCL {EQUAL_BLOCKS}"],
        "On ordinary pointers": ["symm plain", "NCCL plain"],
    }
    shown = (0, 1, 2) if op == "all_reduce" else (0, 2)
    titles = [list(columns)[index] for index in shown]
    rows = []
    ratios: list[list[float | None]] = [[] for _ in shown]
    for ranks, nbytes in sorted({(each["ranks"], each["bytes"]) for each in timed}):
        here = select(timed, ranks=ranks, bytes=nbytes)
        ours = best(here, "us", library="symm", memory="window", cap=0)
        nccl, torch = (best(here, "us", library=peer) for peer in ("nccl", "torch"))
        capped = best(here, "us", library="symm", memory="window", cap=EQUAL_BLOCKS)
        nccl_capped = best(here, "us", library="nccl", cap=EQUAL_BLOCKS)
        plain = best(here, "us", library="symm", memory="plain", cap=0)
        nccl_plain = best(here, "us", library="nccl", memory="plain")
        row = [str(ranks), human(nbytes)]
        contests = [(ours, nccl, torch), (capped, nccl_capped), (plain, nccl_plain)]
        for times, found in zip((contests[index] for index in shown), ratios, strict=True):
            found.append(ratio(*times))
            row += [*map(cell, times), cell(found[-1], 2, "x")]
        rows.append(row)

    placement = (" in place" if in_place else " out of place") if op == "all_reduce" else ""
    yield f"### {op.capitalize().replace('_', '-')}{placement} (us)\n"
    headings = [heading for title in titles for heading in (*columns[title], "ratio")]
    yield from table(["ranks", "size", *headings], rows)
    yield from map(summary, titles, ratios)
    yield ""


def best_times(records: list[Record]) -> list[Record]:
    """Each library's best in each cell and memory, for a table with GRID_COLUMNS."""
    times: dict[tuple[Any, ...], float] = {}
    for each in records:
        if each["kind"] in OPS and (each["library"], each.get("cap")) != ("symm", EQUAL_BLOCKS):
            key = tuple(each[column] for column in GRID_COLUMNS[:-1])
            times[key] = min(times.get(key, each["us"]), each["us"])
    rows = sorted((*key, round(us, 2)) for key, us in times.items())
    return [dict(zip(GRID_COLUMNS, row, strict=True)) for row in rows]


def floor_table(records: list[Record]) -> Iterator[str]:
    gbps = max(each["gbps"] for each in select(records, kind="copy"))
    ours = select(records, kind="all_reduce", library="symm", memory="window", cap=0)
    if not ours:
        return
    nbytes = max(each["bytes"] for each in ours)
    rows = []
    for ranks in sorted({each["ranks"] for each in ours}):
        floor = 2 * ranks * nbytes / gbps / 1e3
        row = [str(ranks), cell(floor)]
        for in_place in (False, True):
            took = best(ours, "us", ranks=ranks, bytes=nbytes, in_place=in_place)
            row.append(cell(ratio(floor, took), 2, "x"))
        rows.append(row)
    yield f"### {human(nbytes)} against the memory floor (a copy moves {gbps:.0f} GB/s)\n"
    yield from table(["ranks", "floor (us)", "out of place", "in place"], rows)


def setup_table(records: list[Record]) -> Iterator[str]:
    rows = []
    for ranks in sorted({each["ranks"] for each in records}):
        here = select(records, ranks=ranks)
        row = [str(ranks)]
        # symm's uncapped group is its process's first, and so pays for loading the kernels.
        for kind, peers in (("create", ["nccl"]), ("allocate", ["nccl", "torch"])):
            times = [best(here, "ms", kind=kind, library="symm", cap=0)]
            times += [best(here, "ms", kind=kind, library=peer) for peer in peers]
            row += [*map(cell, times), cell(ratio(*times), 1, "x")]
        rows.append(row)
    yield "### Set-up (ms): creating a group, then allocating and sharing 64 MiB\n"
    yield from table(["ranks", "symm", "NCCL", "ratio", "symm", "NCCL", "PyTorch", "ratio"], rows)


def render(records: list[Record]) -> str:
    lines = [f"{select(records, kind='copy')[0]['gpu']}, bfloat16 sum, slowest rank\n"]
    for op in OPS:
        lines += [*collective_table(records, op), *collective_table(records, op, in_place=True)]
    return "\n".join([*lines, *floor_table(records), *setup_table(records)])
