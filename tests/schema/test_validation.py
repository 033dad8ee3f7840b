"""Each contradiction is refused by name; oddities that real files have are not."""

import numpy as np
import pytest

import minirt
from minirt import ModelError, schema


@pytest.fixture
def model():
    """Tensors: 0 x, 1 w, 2 sum = x + w, 3 shape, 4 flat = reshape(sum), 5 y = flat + flat."""
    b = minirt.Builder()
    x = b.input((2, 8), np.int8, "x", (0.5, 0))
    total = b.add(x, b.constant(np.ones((2, 8), np.int8), name="w", quantization=(0.5, 0)), name="sum")
    flat = b.reshape(total, [16], name="flat")
    b.output(b.add(flat, flat), name="y")
    return b.build()


def quantization(scales, zero_points, axis=0):
    return schema.Quantization(np.array(scales, np.float32), np.array(zero_points, np.int64), axis)


def store_plan(model, offsets):
    model.buffers.append(schema.Buffer(np.array([1, 0, len(offsets), *offsets], np.int32).tobytes()))
    model.metadata.append(schema.Metadata(schema.PLAN_METADATA, len(model.buffers) - 1))


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("shape", (2, 9), "16 bytes of data, but INT8 .* takes 18"),
        ("shape", (-2, -8), "negative dimension"),
        ("shape", (2**31 - 1,) * 3, "overflows"),
        ("shape", (1,) * 40, "40 dimensions"),
        ("shape_signature", (-2, 8), "negative dimension"),
        ("type", "UNKNOWN_99", "unknown type"),
        ("type", "STRING", "strings"),
        ("buffer", 9, "refers to buffer 9"),
        ("external_buffer", 1, "another file"),
        ("quantization", quantization([0], [0]), "scale 0.0"),
        ("quantization", quantization([1, np.nan], [0, 0]), "scale nan"),
        ("quantization", quantization([np.inf], [0]), "scale inf"),
        ("quantization", quantization([1, 1], [0]), "2 scales but 1 zero points"),
        ("quantization", quantization([1, 1], [0, 0], 1), "2 scales for axis 1"),
        ("quantization", quantization([1, 1], [0, 0], 2), "2 scales for axis 2"),
        ("quantization", quantization([1], [128]), "zero point 128"),
    ],
)
def test_contradictory_tensors(model, field, value, message):
    setattr(model.subgraphs[0].tensors[1], field, value)
    with pytest.raises(ModelError, match=f"tensor 1 'w' .*{message}"):
        schema.validate(model)


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("inputs", (4, 6), "refers to tensor 6"),
        ("inputs", (4, -2), "refers to tensor -2"),
        ("outputs", (-1,), "refers to tensor -1"),
        ("opcode_index", 2, "refers to operator code 2"),
        ("inputs", (4, 5), "reads tensor 5 'y' before anything writes it"),
        ("outputs", (2,), "'sum', which is already written by operator 0"),
        ("outputs", (1,), "'w', which is a constant"),
        ("outputs", (0,), "'x', which is an input"),
        ("options", schema.Options("AddOptions", fused_activation_function="UNKNOWN_9"), "UNKNOWN_9"),
        ("options", schema.Options("UNKNOWN_250"), "unknown kind of options"),
        ("options", schema.Options("WhileOptions", body_subgraph_index=1), "calls subgraph 1"),
    ],
)
def test_contradictory_operators(model, field, value, message):
    setattr(model.subgraphs[0].operators[2], field, value)
    with pytest.raises(ModelError, match=f"operator 2 .*{message}"):
        schema.validate(model)


def test_an_option_from_a_newer_schema(model):
    model.unread["AddOptions"] = "field 2 of AddOptions"
    with pytest.raises(ModelError, match=r"operator 0 .* field 2 of AddOptions"):
        schema.validate(model)


def test_an_output_that_nothing_writes(model):
    model.subgraphs[0].operators.pop()
    with pytest.raises(ModelError, match="'y' is an output, but nothing writes it"):
        schema.validate(model)


def test_subgraphs_that_call_each_other(model):
    for callee in (2, 1):
        call = schema.Operator(options=schema.Options("CallOnceOptions", init_subgraph_index=callee))
        model.subgraphs.append(schema.SubGraph(operators=[call]))
    with pytest.raises(ModelError, match="calls itself"):
        schema.validate(model)


def test_a_bias_may_have_the_axis_of_its_weights():
    b = minirt.Builder()
    b.output(b.constant(np.array([2, 4], np.int32), quantization=([0.5, 0.25], 0, 3)))
    assert minirt.Interpreter(model_content=b.to_bytes())().tolist() == [2, 4]


@pytest.mark.parametrize("offsets", [[0, -1, 16, -1, 0, 16], [0, -1, 16, -1, 16, 0], [-1] * 6])
def test_sound_plans(model, offsets):
    store_plan(model, offsets)
    schema.validate(model)
    assert schema.stored_plan(model) == [offsets]


@pytest.mark.parametrize(
    ("offsets", "message"),
    [
        ([0, -1, 15, -1, 32, 0], "overlaps tensors 0 'x' and 2 'sum'"),
        ([0, -1, 16, -1, 16, 16], "overlaps tensors 2 'sum' and 5 'y'"),
        ([0, -1, 16], "each of the 6 tensors"),
    ],
)
def test_unsound_plans(model, offsets, message):
    store_plan(model, offsets)
    with pytest.raises(ModelError, match=message):
        schema.validate(model)
