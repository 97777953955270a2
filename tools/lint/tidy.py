"""Usage: tools/lint/tidy.py [PATH...]

Runs clang-tidy on each unit of the build, or on those with a source under one of the paths.
"""

import json
import re
import sys
import tempfile
from pathlib import Path

from project import Unit, check_all, run, units


def tidy(unit: Unit) -> str:
    # Some checks skip included files, so the sources are joined and not included.
    lines = [
        (f"{source}:{number}", text)
        for source in unit.sources
        for number, text in enumerate(source.read_text().splitlines(), 1)
    ]
    # It stands in the first source's place, where that folder's .clang-tidy applies.
    first = str(unit.sources[0])
    with tempfile.TemporaryDirectory() as folder:
        joined, overlay = Path(folder, "joined"), Path(folder, "overlay.json")
        joined.write_text("".join(f"{text}\n" for _, text in lines))
        entry = {"type": "file", "name": first, "external-contents": str(joined)}
        overlay.write_text(
            json.dumps({"version": 0, "use-external-names": False, "roots": [entry]})
        )
        said = run("clang-tidy", "--quiet", f"--vfsoverlay={overlay}", first, "--", *unit.flags)
    return re.sub(rf"{re.escape(first)}:(\d+)", lambda place: lines[int(place[1]) - 1][0], said)


if __name__ == "__main__":
    paths = [Path(name).resolve() for name in sys.argv[1:] or "/"]
    chosen = [
        unit
        for unit in units()
        if any(source.is_relative_to(path) for source in unit.sources for path in paths)
    ]
    check_all(tidy, chosen)
