"""Drawing the random operands of a case in quantized_cases.py, and holding the answers that it expects."""

import numpy as np

import minirt

BOUNDS = {"NONE": (-np.inf, np.inf), "RELU": (0, np.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1)}


class Draw:
    """A model under construction. An `extreme` one has scales far from those that calibration gives."""

    def __init__(self, operator, dtype, seed, extreme):
        self.operator, self.dtype, self.extreme = operator, np.dtype(dtype), extreme
        self.rng, self.builder = np.random.default_rng(seed), minirt.Builder()
        self.limits, self.inputs, self.answers = np.iinfo(dtype), [], []
        self.symmetric = dtype == "int16" and not extreme
        self.shared = self.quantization() if self.rng.random() < 0.25 else None

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def zero_point(self, dtype):
        limits = np.iinfo(dtype)
        anywhere = int(self.rng.integers(limits.min, limits.max))
        return 0 if self.symmetric else self.pick(0, limits.min, anywhere, anywhere)

    def quantization(self, dtype=None):
        dtype = np.dtype(dtype or self.dtype)
        width = 10 ** self.rng.uniform(*((-4, 5) if self.extreme else (0, 1.3)))
        return float(np.float32(width / 256**dtype.itemsize)), self.zero_point(dtype)

    def codes(self, shape, dtype, zero_point, least=-np.inf):
        """Some from the whole range, and some near the zero point, which fine scales do not saturate."""
        limits = np.iinfo(dtype)
        anywhere = self.rng.integers(limits.min, limits.max, shape, endpoint=True)
        near = zero_point + self.rng.integers(-3, 4, shape)
        codes = np.where(self.rng.random(shape) < self.pick(0, 0.5, 1), near, anywhere)
        return np.clip(np.maximum(codes, zero_point + least), limits.min, limits.max).astype(dtype)

    def feed(self, array, quantization=None):
        self.inputs.append(array)
        return self.builder.input(array.shape, array.dtype, quantization=quantization)

    def tensor(self, *shape, least=-np.inf, quantization=None):
        """An input of the model, and its real values."""
        scale, zero_point = quantization or self.shared or self.quantization()
        codes = self.codes(shape, self.dtype, zero_point, least)
        return self.feed(codes, (scale, zero_point)), (codes.astype(float) - zero_point) * scale

    def weights(self, *shape, axis=None, symmetric=False):
        """A constant, its real values and its scales. With an `axis`, it may have a scale per channel."""
        dtype = np.uint8 if self.dtype == np.uint8 else np.int8
        count = shape[axis] if axis is not None and self.pick(True, False) else 1
        scales, zero_points = np.array([self.quantization(dtype) for _ in range(count)]).T
        scales, zero_points = scales / 8, zero_points.astype(int) * (not symmetric)
        along = [count if position == axis else 1 for position in range(len(shape))]
        codes = self.codes(shape, dtype, zero_points.reshape(along))
        constant = self.builder.constant(codes, quantization=(scales, zero_points, axis or 0))
        return constant, (codes - zero_points.reshape(along)) * scales.reshape(along), scales

    def bias(self, count, scales, dtype=None):
        """A constant and its real values. It may fill its type, or have another scale than the format's."""
        dtype = dtype or (self.pick(np.int32, np.int64) if self.dtype == np.int16 else np.int32)
        top = self.pick(5000, 2**31 - 1 if dtype is np.int32 else 2**50) if self.extreme else 5000
        codes = self.rng.choice([-1, 1], count) * (top - self.rng.integers(5000, size=count))
        scales = np.float32(scales * self.pick(1, 1, 0.3, 7))
        return self.builder.constant(codes, dtype, quantization=(scales, [0] * scales.size)), codes * scales

    def calibrate(self, real):
        """A quantization for an output."""
        zero_point, finite = self.zero_point(self.dtype), np.abs(real[np.isfinite(real)])
        scale = max(finite.max(initial=0), 1e-12) / self.limits.max * self.rng.uniform(0.5, 2)
        scale *= 10 ** self.pick(0, -1, -2, -4, -7, -11, 2) if self.extreme else 1
        return float(np.float32(min(scale, 1e20))), zero_point

    def expect(self, real, *operands, slack=0.0, quantization=None, **options):
        """Add the operator. `real` is its first output, before any fused activation."""
        if "activation" in options:
            real = np.clip(real, *BOUNDS[options["activation"]])
        if real.dtype == np.float64:
            quantization = quantization or self.shared or self.calibrate(real)
            options.setdefault("dtype", self.dtype)
        if isinstance(options.get("dtype"), list):
            quantization = [quantization] + [None] * (len(options["dtype"]) - 1)
        outputs = self.builder.op(self.operator, *operands, quantization=quantization, **options)
        self.builder.output(output := outputs[0] if isinstance(outputs, tuple) else outputs)
        self.answers.append((real, output.quantization, slack))

    def activation(self):
        return self.pick("NONE", *BOUNDS)
