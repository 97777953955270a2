"""Reads what nccl-tests' programs print, and compares two libraries' times."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator

from report import Record, cell, human, ratio, select, summary, table

COLUMNS = ["program", "op", "mode", "ranks", "bytes", "in_place", "symm", "nccl"]
PROGRAMS = ("all_reduce", "all_gather", "reduce_scatter", "broadcast", "alltoall")
MODES = ("eager", "graph")


def ops_of(program: str) -> tuple[str, ...]:
    return ("sum", "avg") if "reduce" in program else ("sum",)


def parse(lines: Iterable[str], **job: object) -> Iterator[Record]:
    """`job` has the library, program, op, mode and ranks."""
    for line in lines:
        fields = line.split()
        if len(fields) != 13 or not fields[0].isdigit():
            continue
        # A size that the ranks do not divide has been rounded down.
        nbytes = 1 << round(math.log2(int(fields[0])))
        for in_place, (us, _, _, wrong) in enumerate((fields[5:9], fields[9:13])):
            if wrong != "N/A":  # All-to-all in place is undefined, and so is not checked.
                figures = {"us": float(us), "wrong": float(wrong) != 0}
                yield {**job, "bytes": nbytes, "in_place": bool(in_place), **figures}


def pair_up(records: list[Record]) -> list[Record]:
    """One record for each cell, with each library's median. A wrong result has no time."""
    times = defaultdict(lambda: {"symm": [], "nccl": []})
    for each in select(records, wrong=False):
        times[tuple(each[column] for column in COLUMNS[:6])][each["library"]].append(each["us"])
    return [
        dict(zip(COLUMNS, key, strict=False))
        | {library: statistics.median(us) if us else None for library, us in found.items()}
        for key, found in times.items()
    ]


def speedup(pair: Record) -> float | None:
    return ratio(pair["symm"], pair["nccl"])


def name_of(program: str, op: str) -> str:
    return program + " avg" * (op == "avg")


def describe(pair: Record) -> str:
    place = "in place" if pair["in_place"] else "out of place"
    return f"{pair['ranks']} ranks, {human(pair['bytes'])}, {pair['mode']}, {place}"


def columns_of(pairs: list[Record]) -> list[tuple[str, str]]:
    every = [(program, op) for program in PROGRAMS for op in ops_of(program)]
    return [(program, op) for program, op in every if select(pairs, program=program, op=op)]


def mode_table(pairs: list[Record], mode: str) -> Iterator[str]:
    rows, columns = [], columns_of(pairs)
    for ranks, nbytes in sorted({(each["ranks"], each["bytes"]) for each in pairs}):
        here = select(pairs, ranks=ranks, bytes=nbytes)
        rows.append([str(ranks), human(nbytes)])
        for program, op in columns:
            places = sorted(select(here, program=program, op=op), key=lambda each: each["in_place"])
            rows[-1].append(" ".join(cell(speedup(each), 2) for each in places) or "-")
    yield f"### NCCL's time over symm's, {mode}: out of place, then in place\n"
    yield from table(["ranks", "size", *(name_of(*column) for column in columns)], rows)


def over_nccl(pairs: list[Record]) -> Iterator[str]:
    for program, op in columns_of(pairs):
        known = [each for each in select(pairs, program=program, op=op) if speedup(each)]
        line = summary(name_of(program, op), [speedup(each) for each in known])
        if slower := [each for each in known if speedup(each) < 1]:
            line += f"; {len(slower)} SLOWER, most at {describe(min(slower, key=speedup))}"
        yield line


def averages_over_sums(pairs: list[Record]) -> Iterator[str]:
    for program in PROGRAMS:
        found = []
        for average in select(pairs, program=program, op="avg"):
            same = {column: average[column] for column in COLUMNS[:6]} | {"op": "sum"}
            found += [
                (average["symm"] / total["symm"], describe(average))
                for total in select(pairs, **same)
                if average["symm"] and total["symm"]
            ]
        if found:
            mean = statistics.geometric_mean(times for times, _ in found)
            highest, where = max(found)
            yield (
                f"- symm's {program}, an average's time over a sum's: geometric mean {mean:.2f}x, "
                f"highest {highest:.2f}x at {where}"
            )


def render(records: list[Record]) -> Iterator[str]:
    pairs = pair_up(records)
    for mode in MODES:
        if timed := select(pairs, mode=mode):
            yield from mode_table(timed, mode)
    yield from over_nccl(pairs)
    yield from averages_over_sums(pairs)
    for each in select(records, wrong=True):
        name = name_of(each["program"], each["op"])
        yield f"WRONG on {each['library']}: {name}, {describe(each)}"
