"""Imports run one way, and the library needs only its core dependencies."""

import ast
import graphlib
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

import minirt

ROOT = Path(__file__).parents[1]
LAYERS = ["cli", "analysis", "models", "interpreter", "ops", "backends", "schema"]


def imported_layers(source):
    package = source.relative_to(ROOT).parent.parts
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            assert all(alias.name.split(".")[0] != "minirt" for alias in node.names), source
        elif isinstance(node, ast.ImportFrom):
            assert node.level or node.module.split(".")[0] != "minirt", source
            if node.level > len(package):
                yield from (
                    [node.module.split(".")[0]] if node.module else [alias.name for alias in node.names]
                )


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_run_down(layer):
    allowed = {*LAYERS[LAYERS.index(layer) :], "__version__"}
    for source in (ROOT / layer).rglob("*.py"):
        assert set(imported_layers(source)) <= allowed, source


def imported_files(source):
    """The files that it names in any import, even one inside a function or for typing."""
    for node in ast.walk(ast.parse(source.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.level:
            base = source.parents[node.level - 1].joinpath(*(node.module or "").split("."))
            for alias in node.names:
                places = [base / alias.name, base]
                files = [
                    file for place in places for file in (place.with_suffix(".py"), place / "__init__.py")
                ]
                yield next(file for file in files if file.exists())


def test_no_files_import_each_other_in_a_circle():
    sources = [source for layer in LAYERS for source in (ROOT / layer).rglob("*.py")]
    order = graphlib.TopologicalSorter({source: set(imported_files(source)) for source in sources})
    assert set(order.static_order()) >= set(sources)


def test_no_folder_is_crowded():
    files = [file for top in (*LAYERS, "tests", "docs") for file in (ROOT / top).rglob("*") if file.is_file()]
    counts = Counter(file.parent for file in files if file.suffix in (".py", ".md"))
    assert [folder for folder, count in counts.items() if count > 20] == []


def test_dir_lists_the_public_names():
    assert set(dir(minirt)) == {*minirt.__all__, "__version__"}


def test_numpy_and_flatbuffers_are_enough():
    script = """
import sys
sys.modules.update(dict.fromkeys("llvmlite click rich PIL soundfile soxr charset_normalizer".split()))
import minirt
b = minirt.Builder()
b.output(b.mirror_pad(b.input([3]), [[1, 1]], mode="REFLECT"))
print(minirt.Interpreter(model_content=b.to_bytes())([1, 2, 3]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert done.stdout == "[2. 1. 2. 3. 2.]\n", done.stderr
