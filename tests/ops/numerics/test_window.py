import itertools

import pytest

from minirt.ops.numerics.window import Span, Window
from minirt.schema import ModelError


@pytest.mark.parametrize(
    ("window", "paddings", "shape", "builtin"),
    [
        (Window([3], [2]), [(0, 0)], (3,), "VALID"),
        (Window([3], [2], padding="SAME"), [(0, 1)], (4,), "SAME"),
        (Window([3], [1], [2], "SAME"), [(2, 2)], (8,), "SAME"),
        (Window([3], padding="EXPLICIT", explicit=[(1, 1)]), [(1, 1)], (8,), "SAME"),
        (Window([3], [2], padding="EXPLICIT", explicit=[(1, 1)]), [(1, 1)], (4,), None),
    ],
)
def test_geometry_on_eight_cells(window, paddings, shape, builtin):
    assert window.paddings((8,)) == paddings
    assert window.output_shape((8,)) == shape
    assert window.builtin_padding((8,)) == builtin


def test_spans_agree_with_counting():
    for length, windows, taps, stride, dilation, before in itertools.product([1, 2, 5], repeat=6):
        span = Span(length, windows, taps, stride, dilation, -before)
        inside = [
            [0 <= i * stride + t * dilation - before < length for t in range(taps)] for i in range(windows)
        ]
        trimmed, kept = span.trim()
        counts = [sum(row) for row in inside]
        assert span.cells_inside().tolist() == trimmed.cells_inside().tolist() == counts
        assert [sum(row[kept]) for row in inside] == counts
        assert max(trimmed.padding) <= (windows - 1) * stride


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"strides": [1]}, "strides must be 2 positive"),
        ({"dilations": [1, 0]}, "dilations must be 2 positive"),
        ({"padding": "FULL"}, "one of VALID, SAME, EXPLICIT"),
        ({"padding": "EXPLICIT"}, "needs 2 pairs"),
        ({"padding": "EXPLICIT", "explicit": [(0, 1), (-1, 0)]}, "needs 2 pairs"),
        ({"padding": "SAME", "explicit": [(0, 1), (1, 0)]}, "must be EXPLICIT"),
    ],
)
def test_bad_windows_are_refused(arguments, message):
    with pytest.raises(ModelError, match=message):
        Window([3, 3], **arguments)
