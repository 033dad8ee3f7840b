"""Imports run one way, and the library needs only its core dependencies."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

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
