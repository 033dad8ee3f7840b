from importlib.resources import files

import numpy as np
import pytest

import minirt
from minirt import Builder, ModelError, schema
from oracles import random_array, run_litert, run_micro

IMAGES = random_array(np.random.default_rng(0), (3, 8, 8, 1), np.int8)


@pytest.fixture
def digits():
    """The example classifier, with a memory plan and other metadata."""
    model = minirt.load(files("minirt.models") / "digits_int8.bin")
    count = len(model.subgraphs[0].tensors)
    plan = np.array([1, 0, count, *[-1] * count], np.int32).tobytes()
    for name, data in ((schema.PLAN_METADATA, plan), ("TFLITE_METADATA", b"ports"), ("note", b"keep me")):
        model.metadata.append(schema.Metadata(name, len(model.buffers)))
        model.buffers.append(schema.Buffer(data))
    before = schema.dump(model)
    yield model
    assert schema.dump(model) == before


def run(model, *inputs, oracle=run_micro):
    schema.validate(model)
    return oracle(schema.dump(model), list(inputs))


def signature_names(model):
    (signature,), graph = model.signature_defs, model.subgraphs[0]
    entries = signature.inputs + signature.outputs
    assert tuple(entry.tensor_index for entry in entries) == graph.inputs + graph.outputs
    return [entry.name for entry in entries]


def test_the_parts_of_a_cut_make_the_whole(digits):
    head, tail = minirt.cut(digits, outputs="conv2"), minirt.cut(digits, inputs="conv2")
    np.testing.assert_array_equal(run(tail, *run(head, IMAGES[:1])), run(digits, IMAGES[:1]))
    assert (signature_names(head), signature_names(tail)) == (["image", "conv2"], ["conv2", "probabilities"])
    assert [code.builtin_code for code in head.operator_codes] == ["CONV_2D"]
    assert [entry.name for entry in head.metadata] == ["note"]
    assert head.metadata_bytes("note") == b"keep me"
    assert len(schema.dump(head)) < len(schema.dump(digits)) - 2560  # the dense layer's weights


def test_expose(digits):
    model = minirt.expose(digits, "conv1", "probabilities")
    probabilities, conv1 = run(model, IMAGES[:1])
    np.testing.assert_array_equal([probabilities], run(digits, IMAGES[:1]))
    np.testing.assert_array_equal([conv1], run(minirt.cut(digits, outputs="conv1"), IMAGES[:1]))
    assert signature_names(model) == ["image", "probabilities", "conv1"]
    assert schema.stored_plan(model) is None


def test_cuts_that_cannot_be_made():
    b = Builder()
    x = b.input((1,), name="x")
    b.output(b.add(x, b.neg(x, name="branch")))
    with pytest.raises(ModelError, match="also depend on 'x'"):
        minirt.cut(b.build(), inputs="branch")
    with pytest.raises(ModelError, match="no tensor 'missing'"):
        minirt.cut(b.build(), outputs="missing")


def test_cut_at_one_output_of_an_operator_that_stays():
    b = Builder()
    x = b.input((2,))
    first, second = b.split(0, x, outputs=2)
    b.output(b.sub(first, second))
    model = minirt.cut(b.build(), inputs=[x.index, first.index])
    assert run(model, np.array([1, 2], "f"), np.array([10], "f")) == [8]


def test_cut_keeps_what_writes_a_variable():
    b = Builder()
    start = b.subgraph()
    start.assign_variable(start.var_handle(shared_name="v"), [5.0])
    b.call_once(init_subgraph_index=start)
    first, second = (b.var_handle(shared_name="v") for _ in range(2))
    b.assign_variable(first, b.add(b.read_variable(first, dtype="f", shape=(1,)), b.input((1,))))
    b.output(b.neg(b.read_variable(second, dtype="f", shape=(1,), name="total")))
    assert run(minirt.cut(b.build(), outputs="total"), np.ones(1, "f"), oracle=run_litert) == [6]


def test_drop_unused_keeps_block_scales_and_a_plan_that_still_holds(digits):
    assert schema.dump(minirt.drop_unused(digits)) == schema.dump(digits)
    b = Builder()
    b.constant([1, 2, 3])
    scales = b.constant([0.5], np.float16, "scales")
    details = schema.Options("BlockwiseQuantization", scales=scales.index, zero_points=-1, block_size=2)
    b.output(b.constant([[1, 2]], "INT4", quantization=schema.Quantization(details=details)))
    model = minirt.drop_unused(b.build())
    first, weights = model.subgraphs[0].tensors
    assert (first.name, weights.quantization.details.scales, len(model.buffers)) == ("scales", 0, 3)


def test_batch_size(digits):
    model = minirt.with_batch_size(digits, 3)
    expected = np.concatenate([run(digits, image[None])[0] for image in IMAGES])
    np.testing.assert_array_equal(run(model, IMAGES)[0], expected)
    np.testing.assert_array_equal(run(minirt.with_batch_size(model, 1), IMAGES[:1])[0], expected[:1])
    assert [entry.name for entry in model.metadata] == ["TFLITE_METADATA", "note"]


def test_batch_size_rewrites_constants_and_state():
    b = Builder()
    x = b.slice(b.reshape(b.input((1, 2, 2)), [1, 4]), [0, 1], [1, 2])
    weights = np.eye(2, dtype="f")
    b.output(b.rnn(x, weights, weights, [0.0, 0.0], b.variable((1, 2))))
    values = np.arange(8, dtype="f").reshape(2, 2, 2)
    assert run(minirt.with_batch_size(b.build(), 2), values, oracle=run_litert)[0].tolist() == [
        [1, 2],
        [5, 6],
    ]


@pytest.mark.parametrize(
    ("mix", "message"),
    [
        (lambda b, x: b.sum(x, [0]), "would not grow with the batch"),
        (lambda b, x: b.unpack(x), "cannot change the batch size, as axis 0"),
        (lambda b, x: b.reshape(x, [4]), "run the samples together"),
        (lambda b, x: b.reshape(b.transpose(x, [1, 0]), [1, 4]), "not the first axis"),
    ],
)
def test_batch_size_refuses_to_mix_samples(mix, message):
    b = Builder()
    b.output(mix(b, b.input((1, 4))))
    with pytest.raises(ModelError, match=message):
        minirt.with_batch_size(b.build(), 2)
