import numpy as np
import pytest

from minirt import ModelError, schema

OPTIONS = {
    "mode": "REFLECT",
    "sizes": [1, -2],
    "rate": 0.5,
    "on": True,
    "raw": b"\0\1",
    "inner": {"a": [1, "b"]},
}


def test_round_trip():
    assert schema.read_flexbuffer(schema.write_flexbuffer(OPTIONS)) == OPTIONS
    assert schema.read_flexbuffer(schema.write_flexbuffer({"sizes": np.arange(2)})) == {"sizes": [0, 1]}
    assert schema.read_flexbuffer(b"") == {}


def test_damage_gives_a_map_or_a_model_error():
    data = schema.write_flexbuffer(OPTIONS)
    refusals = 0
    for at in range(len(data)):
        for byte in (0, 7, 36, 40, 255):
            try:
                assert isinstance(schema.read_flexbuffer(data[:at] + bytes([byte]) + data[at + 1 :]), dict)
            except ModelError:
                refusals += 1
    assert refusals


def test_a_vector_that_holds_itself_is_refused():
    with pytest.raises(ModelError, match="not a FlexBuffers map"):
        schema.read_flexbuffer(bytes([1, 0, 40, 2, 40, 1]))
