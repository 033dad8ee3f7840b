"""Runs each page's `python` blocks and `$ minirt` lines, in order, as from the root of a clone."""

import re
import shlex
import shutil
import sys
from pathlib import Path
from types import ModuleType

import pytest

from workbench import command

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
OPTIONAL = {"--plot": "matplotlib", "--against litert": "ai_edge_litert", "--against micro": "tflite_micro"}
BLOCK = re.compile(r"^ *```(\w*)\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^\$ minirt (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@pytest.mark.python_steps  # the pages show operators written in Python
@each_page
def test_the_examples_run(page, in_scratch_folder, monkeypatch):
    shutil.copytree(ROOT / "models", "models", ignore=shutil.ignore_patterns("*.py", "__*"))
    text, module = page.read_text(encoding="utf-8"), ModuleType("example")
    monkeypatch.setitem(sys.modules, module.__name__, module)  # pickle looks for an example's functions there
    for block in BLOCK.finditer(text):
        if block[1] == "python":
            source = "\n" * text.count("\n", 0, block.start(2)) + block[2]  # errors give the page's line
            exec(compile(source, str(page), "exec"), vars(module))
        elif block[1] == "console":
            for line, shown in COMMAND.findall(block[2].replace("\\\n", "")):
                check(line, shown)


def check(line, shown):
    """The command prints what the page shows, if it shows anything. A line of `...` stands for any lines."""
    for option, package in OPTIONAL.items():
        if option in line:
            pytest.importorskip(package)
    result = command(*shlex.split(line, comments=True))
    assert result.exit_code == 0, f"minirt {line}\n{result.output}"
    if shown and not line.startswith("profile"):  # times differ
        pattern = ".*".join(map(re.escape, re.split(r"^\.\.\.\n", shown, flags=re.MULTILINE)))
        assert re.fullmatch(pattern, result.output, re.DOTALL), f"minirt {line}\n{result.output}"


@each_page
def test_the_links_lead_somewhere(page):
    prose = re.sub(r"`[^`]*`", "", BLOCK.sub("", page.read_text(encoding="utf-8")))
    targets = re.findall(r"\]\(([^)#:]+)(?:#[^)]*)?\)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
