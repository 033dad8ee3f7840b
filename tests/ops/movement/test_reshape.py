import numpy as np
import pytest

import minirt
from oracles import run_litert
from samples import ALL_TYPES, Samples, assert_refused, iota, zeros


def test_every_type(backend):
    samples = Samples()
    for dtype in ALL_TYPES:
        x = samples.array((2, 1, 3), dtype)
        samples.add(x.reshape(3, 2), "RESHAPE", x, [-1, 2])
        samples.add(x[:, 0], "SQUEEZE", x)
        samples.add(x[..., None], "EXPAND_DIMS", x, -1)
    samples.check(backend)


def test_agrees_with_litert(backend):
    samples, x = Samples(), iota(1, 2, 1, 3)
    samples.add(iota(3, 2), "RESHAPE", x, new_shape=[3, -1])
    samples.add(np.array(0, np.int32), "RESHAPE", iota(1), new_shape=[0])
    samples.add(zeros(0, 3), "RESHAPE", zeros(6, 0), [-1, 3])
    samples.add(zeros(0, 6), "RESHAPE", zeros(2, 0, 3), [0, -1])
    samples.add(x[:, :, 0], "SQUEEZE", x, squeeze_dims=[-2, 2])
    samples.add(x[:, None], "EXPAND_DIMS", x, [1])
    samples.add(np.int64([1, 2, 1, 3]), "SHAPE", x, out_type="INT64")
    samples.add(np.array(4, np.int32), "RANK", x)
    samples.add(x.view(np.float32), "BITCAST", x, dtype=np.float32)
    samples.add(x[..., None].view(np.uint8), "BITCAST", x, dtype=np.uint8)
    samples.add(iota(3, 2).view(np.int64)[:, 0], "BITCAST", iota(3, 2), dtype=np.int64)
    samples.add(iota(6, 1), "RESHAPE", x, samples.feed([6, -1], np.int32))
    samples.check(backend, run_litert)


def test_a_shape_worked_out_from_shapes_follows_a_resize(backend):
    b = minirt.Builder()
    x = b.input([None, 2, 3], np.int32)
    batch = b.strided_slice(b.shape(x), [0], [1], [1], shrink_axis_mask=1)
    b.output(b.reshape(x, b.pack(batch, 6)))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    interpreter.resize_tensor_input(x.index, [5, 2, 3])
    interpreter.allocate_tensors()
    assert interpreter.get_output_details()[0]["shape"].tolist() == [5, 6]
    np.testing.assert_array_equal(interpreter(iota(5, 2, 3)), iota(5, 6))


def test_a_resize_ahead_of_a_constant_shape_names_the_constant(backend):
    b = minirt.Builder()
    x = b.input([1, 44, 10])
    b.output(b.reshape(x, b.constant([1, 440], name="flat")))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    interpreter.resize_tensor_input(x.index, [2, 44, 10])
    with pytest.raises(minirt.ModelError, match=r"RESHAPE .*\[2, 44, 10\].*\[1, 440\] from tensor 1 'flat'"):
        interpreter.allocate_tensors()


@pytest.mark.parametrize(
    ("operator", "operands", "options", "message"),
    [
        ("RESHAPE", [[-1, -1]], {}, "does not fit"),
        ("RESHAPE", [[-1, 4]], {}, "does not fit"),
        ("RESHAPE", [[-2, -3]], {}, "does not fit"),
        ("RESHAPE", [[0, -1]], {}, "does not fit"),
        ("SQUEEZE", [], {"squeeze_dims": [1]}, "must have size 1"),
        ("EXPAND_DIMS", [3], {}, "axis 3 is out of range"),
        ("BITCAST", [], {"dtype": np.int64}, "must have size 2"),
    ],
)
def test_refuses(backend, operator, operands, options, message):
    assert_refused(message, backend, operator, zeros(2, 3), *operands, **options)
