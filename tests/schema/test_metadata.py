import contextlib

import numpy as np

from minirt.schema import Buffer, ModelError
from minirt.schema.metadata import TensorMetadata, tensor_metadata
from workbench import describe, echo


def both_ends(model):
    graph = model.subgraphs[0]
    return [tensor_metadata(model, 0, index) for index in (*graph.inputs, *graph.outputs)]


def test_each_tensor_gets_its_own_metadata():
    assert both_ends(echo([4])) == [TensorMetadata()] * 2
    assert both_ends(describe(echo([4]), [1, 2], [4], 16000, 2)) == [
        TensorMetadata((1, 2), (4,), 16000, 2),
        TensorMetadata(label_file="names.txt"),
    ]


def test_damaged_metadata_is_read_or_refused():
    model, rng = describe(echo([4]), [1], [2], 8000), np.random.default_rng(0)
    sound, read = np.frombuffer(model.buffers[-1].data, np.uint8), 0
    for _ in range(300):
        data = sound.copy()
        data[rng.integers(len(data), size=3)] = rng.integers(256, size=3)
        model.buffers[-1] = Buffer(data.tobytes())
        with contextlib.suppress(ModelError):
            read += bool(both_ends(model))
    assert 0 < read < 300
