"""Every command keeps a model's names plain, leaves its inputs alone, and unpickles nothing."""

import re
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from minirt import schema
from minirt.schema.writer import write_model
from workbench import EXAMPLES, command, refusal, saved

pytestmark = pytest.mark.usefixtures("in_scratch_folder")

NAME = '\x1b[2J\x1b]0;x\x07\x9b\r\u202e[/bold][link=x]$\\frac{$<script>*/"??/\n#error\\'
CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]|^#error", re.MULTILINE)

# Each ends with the option that names its output.
WRITING = {
    "run model.tflite digit.npy -o": ".npz",
    "export model.tflite digit.npy -o": ".cc",
    "fix model.tflite --shape 2,8,8,1 -o": ".tflite",
    "shrink model.tflite -o": ".tflite",
    "profile model.tflite --runs 1 --trace": ".json",
    "memory model.tflite --plot": ".svg",
    "diff float.tflite model.tflite digit.npy --plot": ".svg",
    "eval model.tflite digits.npz --plot": ".svg",
}


@pytest.fixture(autouse=True)
def files(in_scratch_folder):
    for kind, path in (("int8", "model.tflite"), ("float", "float.tflite")):
        model = schema.load(EXAMPLES / f"digits_{kind}.bin")
        (graph,) = model.subgraphs
        model.description = graph.name = NAME
        model.metadata.append(schema.Metadata(NAME, 0))
        for tensor in graph.tensors:
            tensor.name = NAME + tensor.name
        ends = ([schema.TensorMap(NAME, indices[0])] for indices in (graph.inputs, graph.outputs))
        model.signature_defs = [schema.SignatureDef(*ends, NAME)]
        saved(model, path)
    np.save("digit.npy", digit := np.load(EXAMPLES / "digit.npy"))
    np.savez("digits.npz", x=np.stack([digit, digit]), y=[0, 1])


@pytest.mark.parametrize("line", [*WRITING, "inspect model.tflite", "inspect model.tflite --micro --tensors"])
def test_names_stay_plain(line):
    suffix = WRITING.get(line)
    if suffix == ".svg":
        pytest.importorskip("matplotlib")
    result = command(*line.split(), *([f"out{suffix}"] if suffix else []))
    assert result.exit_code == 0, result.stderr
    assert not CONTROL.search(result.output)
    if suffix in (".cc", ".json", ".svg"):
        text = Path(f"out{suffix}").read_text()
        assert not CONTROL.search(text)
    if suffix == ".svg":
        assert not any("script" in element.tag for element in ElementTree.fromstring(text).iter())


@pytest.mark.parametrize("name", ["run", "inspect", "profile", "memory"])
def test_an_unknown_operator_stays_plain(name):
    model = schema.load("model.tflite")
    model.operator_codes[0] = schema.OperatorCode("CUSTOM", NAME)
    output = command(name, saved(model)).output
    assert "[2J" in output
    assert not CONTROL.search(output)


@pytest.mark.parametrize("line", WRITING)
def test_no_input_is_overwritten_under_any_name(line):
    alias = Path(f"alias{WRITING[line]}")
    for source in (Path(word) for word in line.split() if "." in word):
        before = source.read_bytes()
        alias.symlink_to(source)
        assert "is an input of this command" in refusal(*line.split(), alias)
        assert source.read_bytes() == before
        alias.unlink()


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


@pytest.mark.parametrize("name", ["run", "eval"])
def test_nothing_is_unpickled(name):
    np.savez("trap.npz", x=np.array([Trap()]), y=[0])
    assert "pickled" in refusal(name, "model.tflite", "trap.npz")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize("name", ["run", "inspect --micro", "memory", "shrink -o out.tflite"])
@pytest.mark.parametrize(("field", "value"), [("shape", (1, -8, 8, 1)), ("type", "BFLOAT16"), ("buffer", 99)])
def test_a_damaged_model_gives_no_traceback(name, field, value):
    model = schema.load("float.tflite")
    setattr(model.subgraphs[0].tensors[model.subgraphs[0].inputs[0]], field, value)
    Path("model.tflite").write_bytes(write_model(model))
    assert command(*name.split(), "model.tflite").exit_code in ((2,) if name == "run" else (0, 1, 2))
