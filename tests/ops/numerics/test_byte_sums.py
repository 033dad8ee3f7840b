"""A fitted sum must equal TFLite's three rescalings on every pair of codes."""

import numpy as np
import pytest

from minirt import Builder, Interpreter
from minirt.ops.elementwise import arithmetic

PAIRS = np.indices((256, 256))


def random_sum(seed):
    rng, b = np.random.default_rng(seed), Builder()
    dtype, spread = (np.int8, np.uint8)[seed % 2], (0.3, 1, 6)[seed % 3]
    scales = 2.0 ** rng.uniform(-spread, spread, 3) if seed % 5 else 2.0 ** rng.integers(-1, 2, 3)
    first, second, out = zip(scales, rng.integers(256, size=3).astype(dtype).tolist(), strict=True)
    inputs = [b.input((256, 256), dtype, quantization=each) for each in (first, second)]
    activation = str(rng.choice(["NONE", "RELU"]))
    b.output((b.add, b.sub)[rng.integers(2)](*inputs, quantization=out, fused_activation_function=activation))
    return b.to_bytes(), PAIRS.astype(dtype)


@pytest.mark.parametrize("seed", range(60))
def test_every_pair_keeps_its_answer(seed, monkeypatch):
    model, inputs = random_sum(seed)
    fitted = Interpreter(model_content=model, backend="numpy")(*inputs)
    monkeypatch.setattr(arithmetic, "fitted_sum", lambda exact, *_: exact)
    np.testing.assert_array_equal(fitted, Interpreter(model_content=model, backend="numpy")(*inputs))
