"""The manual: its links resolve, and the tutorial's listings and sessions are real."""

import os
import re
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import pytest
from ranks import PATIENCE, finish, running_daemon

import symm

ROOT = Path(__file__).parents[3]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]
TUTORIAL = (ROOT / "docs/tutorial.md").read_text()
BUILD = (Path(symm.__file__).parent / "bin").resolve().parent
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(text, language):
    return [code for kind, code in BLOCK.findall(text) if kind == language]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", BLOCK.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_table_of_group_options_has_every_flag_and_keyword():
    table = (ROOT / "docs/api.md").read_text().split("## Group options")[1].split("\n## ")[0]
    flags = (ROOT / "client/include/symm/core.h").read_text()
    rows = (ROOT / "client/include/symm/group_flags.hpp").read_text()
    names = re.findall(r"^  SYMM_GROUP_(\w+) =", flags, re.MULTILINE)
    assert sorted(names) == sorted(re.findall(r"bit = SYMM_GROUP_(\w+)", rows))
    assert sorted(names) == sorted(re.findall(r"^\| `([A-Z_]+)` \|", table, re.MULTILINE))
    keywords = re.findall(r"(\w+): bool = (\w+)", symm.Client.join.__doc__)
    assert len(keywords) == rows.count(".keyword =")
    for keyword, default in keywords:
        assert f"`{keyword}={default == 'False'}`" in table


def test_every_link_leads_to_a_file_and_a_heading():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\((?!https?:)(.+?)\)", BLOCK.sub("", page.read_text()))
    ]
    broken = []
    for page, link in links:
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(f"{page.name}: {link}")
    assert links
    assert not broken


def test_each_listing_of_the_tutorial_is_in_the_example_last_linked():
    listings = [each for each in BLOCK.finditer(TUTORIAL) if each[1] in ("cpp", "cuda")]
    assert listings
    for listing in listings:
        name = re.findall(r"\]\(\.\./(examples/.+?)\)", TUTORIAL[: listing.start()])[-1]
        forms = [textwrap.indent(listing[2], " " * depth) for depth in (0, 2)]
        assert any(form in (ROOT / name).read_text() for form in forms), f"{name}:\n{listing[2]}"


def shows(output, shown):
    """Whether it has those lines, in any order. A line that ends in "..." is cut short."""
    got, wanted = sorted(output.splitlines()), sorted(shown.splitlines())
    return len(got) == len(wanted) and all(
        line.startswith(start[:-3]) if start.endswith("...") else line == start
        for line, start in zip(got, wanted, strict=True)
    )


def without_figures(listing):
    """Leaves out a listing's times, pids and devices, and the padding that depends on them."""
    varying = r"[\d.]+ m?s\b|\d+ +first_all_reduce +\S+"
    return re.sub(r" +", " ", re.sub(varying, "N", listing))


class Shell:
    """Runs the tutorial's commands on this build."""

    def __init__(self, environment):
        self.environment = {**os.environ, **environment}
        self.started = []
        self.background = []

    def start(self, command):
        process = subprocess.Popen(
            ["bash", "-c", command.replace("build/", "./")],
            cwd=BUILD,
            env=self.environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )
        self.started.append(process)
        return process

    def expect(self, command, shown):
        if command.endswith("&"):
            self.background.append(self.start(command.removesuffix("&")))
        elif "symmctl groups" in command:
            self.await_listing(command, without_figures(shown))
        else:
            output, errors = finish(self.start(command))
            while self.background and command.endswith("wait"):
                output += finish(self.background.pop())[0]
            assert shows(output, shown), f"$ {command}\n{output}{errors}"

    def await_listing(self, command, shown):
        """A reader gives a rank in the background time to start, and so does this."""
        deadline = time.monotonic() + PATIENCE
        while without_figures(output := self.start(command).communicate()[0]) != shown:
            assert time.monotonic() < deadline, f"$ {command}\n{output}"
            time.sleep(0.1)

    def close(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.communicate()


@pytest.mark.skipif(not (BUILD / "examples").is_dir(), reason="a wheel has no examples")
def test_the_commands_of_the_tutorial_print_what_it_shows(device):
    sessions = "".join(blocks(TUTORIAL, "console"))
    if device == "cuda":
        sessions = sessions.replace("on the CPU", "on the GPU")
    steps = re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", sessions, re.MULTILINE)
    assert steps
    with running_daemon() as folder:
        hidden = {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
        shell = Shell({"SYMM_RUNTIME_DIR": folder, **hidden})
        try:
            for command, shown in steps:
                shell.expect(command, shown)
        finally:
            shell.close()


def test_the_python_example_prints_the_sum():
    (example,) = blocks((ROOT / "docs/python.md").read_text(), "python")
    command = [BUILD / "bin/symmctl", "run", "-n", "4", "--", sys.executable, "-c", example]
    output = subprocess.check_output(command, text=True, timeout=PATIENCE)
    assert output.count("6.0") == 4
