import numpy as np
import pytest

import minirt
from minirt import Builder, ModelError, replace_operators, schema

X = np.float32([-1, 2])


@pytest.fixture
def model():
    b = Builder()
    x = b.input([2], name="x")
    doubled = b.mul(x, 2.0, name="doubled")
    b.output(b.add(b.relu(doubled), doubled), name="y")
    b.signature()
    return b.build()


def answer(model):
    return minirt.Interpreter(model_content=model, backend="numpy").get_signature_runner()(x=X)["y"].tolist()


def test_one_operator_from_a_path_keeps_the_names(model, tmp_path):
    minirt.save(model, path := tmp_path / "model.tflite")
    edited = replace_operators(
        path, {0: lambda b, x, two: b.add(b.mul(x, two), x), 2: lambda b, x, y: b.sub(x, y)}
    )
    assert answer(edited) == [3, 0]
    assert minirt.cut(edited, outputs="doubled").subgraphs[0].operators[1:]


@pytest.mark.parametrize(
    ("replacements", "expected"),
    [
        ({(1, 2): lambda b, x, _: b.abs(x)}, [2, 4]),
        ({1: lambda b, x: x}, [-4, 8]),
        ({1: lambda b, x: b.constant([5.0, 6.0])}, [3, 10]),
    ],
    ids=["several", "by its input", "by a constant"],
)
def test_replacing(model, replacements, expected):
    before = schema.dump(model)
    assert answer(replace_operators(model, replacements)) == expected
    assert schema.dump(model) == before


def test_none_leaves_the_operator_alone(model):
    assert replace_operators(model, {1: lambda b, x: None}) is model


@pytest.mark.parametrize(
    ("replacements", "words"),
    [
        ({3: lambda b, x: x}, "from 0 to 2"),
        ({1: lambda b, x: b.cast(x, dtype=np.int32)}, r"gives int32 \[2\], but must give float32 \[2\]"),
        ({1: lambda b, x: (x, x)}, "must return 1"),
        ({(0, 2): lambda b, *inputs: inputs[0]}, "replace it too"),
    ],
)
def test_a_replacement_that_does_not_fit_is_refused(model, replacements, words):
    with pytest.raises(ModelError, match=words):
        replace_operators(model, replacements)
