"""Turns the records of serving_compare.py into tables and geometric means."""

from collections.abc import Iterator

from report import Record, best, cell, ratio, select, summary, table
from serving.plan import PEERS

COLUMNS = ["op", "ranks", "tokens", "who", "memory", "us", "way"]
TITLES = {"all_reduce": "All-reduce", "norm": "Fused norm"}
# By symm's memory. Where it cannot be shared, the peers cannot pull either.
CONTESTS = {
    "window": "on windows, over the best peer",
    "ordinary": "on ordinary tensors in a graph, over the best peer",
    "private": "on memory that cannot be shared, over the best pushed kernel",
}


def fastest(records: list[Record]) -> list[Record]:
    """Each contender's best right result, for each cell and kind of memory."""
    found = {}
    for each in sorted(select(records, wrong=False), key=lambda each: each["us"]):
        found.setdefault(tuple(each[column] for column in COLUMNS[:5]), each)
    return [found[key] for key in sorted(found)]


def of_peers(records: list[Record]) -> list[Record]:
    return [each for each in records if each["who"] in PEERS]


def contest(records: list[Record], who: str, memory: str) -> tuple[float | None, float | None]:
    """In one cell: symm's time, and how many times faster that is than its rivals' best."""
    ours = best(records, "us", who=who, memory=memory)
    wanted = {"memory": "pushed"} if memory == "private" else {}
    return ours, ratio(ours, best(of_peers(records), "us", **wanted))


def variants(records: list[Record]) -> list[str]:
    return sorted({each["who"] for each in records} - set(PEERS))


def progress(records: list[Record]) -> str:
    """A line for one cell."""
    right = select(records, wrong=False)
    parts = ["{op} {ranks} ranks {tokens} tokens".format(**records[0])]
    for who in variants(records):
        times = (cell(best(right, "us", who=who, memory=memory), 2) for memory in CONTESTS)
        parts.append(f"{who} {' / '.join(times)}")
    peers = (cell(best(right, "us", memory=memory), 2) for memory in ("pulled", "pushed"))
    parts.append(f"peers {' / '.join(peers)}")
    parts += ["WRONG {who} {memory} {way}".format(**each) for each in select(records, wrong=True)]
    return "; ".join(parts)


def op_table(records: list[Record], title: str, who: str) -> Iterator[str]:
    rows = []
    ratios: dict[str, list[float | None]] = {memory: [] for memory in CONTESTS}
    for ranks, tokens in sorted({(each["ranks"], each["tokens"]) for each in records}):
        here = select(records, ranks=ranks, tokens=tokens)
        row = [str(ranks), str(tokens), *(cell(best(here, "us", who=peer), 2) for peer in PEERS)]
        row.append(cell(best(here, "us", memory="pushed"), 2))
        for memory, found in ratios.items():
            ours, times = contest(here, who, memory)
            found.append(times)
            row += [cell(ours, 2), cell(times, 2, "x")]
        rows.append(row)
    yield f"### {title}, {who} (us)\n"
    ours = [heading for memory in CONTESTS for heading in (memory, "ratio")]
    yield from table(["ranks", "tokens", *PEERS, "pushed", *ours], rows)
    yield from (summary(f"{title} {CONTESTS[memory]}", ratios[memory]) for memory in CONTESTS)
    yield ""


def render(records: list[Record]) -> Iterator[str]:
    right = select(records, wrong=False)
    for who in variants(right):
        for op, title in TITLES.items():
            if timed := select(right, op=op):
                yield from op_table(timed, title, who)
    for each in select(records, wrong=True):
        yield f"WRONG, and left out: {each}"
