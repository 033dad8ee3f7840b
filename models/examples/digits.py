"""Train a digit classifier, and write digits_float.bin, digits_int8.bin, digit.npy and digits.npz.

Run it as `python -m minirt.models.examples.digits FOLDER`, with scikit-learn installed. The images are
scikit-learn's copy of "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak, from the UCI
Machine Learning Repository (CC BY 4.0), with pixels scaled to run from 0 to 1.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ...interpreter import Interpreter
from ...ops.numerics.window import Window
from ..builder import Builder

HELD_OUT = 360
EPOCHS = 30
BATCH = 32
LEARNING_RATE = 0.03
MOMENTUM = 0.9


@dataclass
class Layer:
    """A convolution as a matrix product. A dense layer is one whose only window is the whole image."""

    name: str
    stride: int
    cells: np.ndarray  # [window, tap, input cell]: 1 where that tap reads that cell
    weights: np.ndarray  # [output channel, tap, input channel]
    bias: np.ndarray

    def patches(self, x: np.ndarray) -> np.ndarray:
        """[image, cell, channel] as [image, window, tap, channel]."""
        return np.asarray(self.cells @ x[:, None])


def make_layer(
    rng: np.random.Generator, name: str, side: int, window: Window, channels: tuple[int, int]
) -> Layer:
    span = window.spans((side, side))[0]
    reads = span.start + np.arange(span.windows)[:, None] * span.stride + np.arange(span.taps)
    along_axis = (reads[..., None] == np.arange(side)).astype(float)
    cells = np.einsum("aty,bux->abtuyx", along_axis, along_axis).reshape(-1, span.taps**2, side**2)
    spread = np.sqrt(2 / (span.taps**2 * channels[0]))
    weights = rng.normal(0, spread, (channels[1], span.taps**2, channels[0]))
    return Layer(name, span.stride, cells, weights, np.zeros(channels[1]))


def forward(layers: list[Layer], images: np.ndarray) -> list[np.ndarray]:
    """The input and every layer's output, each as [image, cell, channel]."""
    values = [images.reshape(len(images), -1, 1)]
    for layer in layers:
        y = np.tensordot(layer.patches(values[-1]), layer.weights, ([2, 3], [1, 2])) + layer.bias
        values.append(y if layer is layers[-1] else np.maximum(y, 0))
    return values


def gradients(layers: list[Layer], images: np.ndarray, labels: np.ndarray) -> list[np.ndarray]:
    """Of the mean cross-entropy, for each layer's weights and bias in turn."""
    *inputs, logits = forward(layers, images)
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    error = (odds / odds.sum(-1, keepdims=True) - np.eye(10)[labels, None]) / len(labels)
    result: list[np.ndarray] = []
    for layer, x in zip(reversed(layers), reversed(inputs), strict=True):
        result[:0] = np.tensordot(error, layer.patches(x), ([0, 1], [0, 1])), error.sum((0, 1))
        by_tap = np.tensordot(error, layer.weights, 1)
        error = np.tensordot(by_tap, layer.cells, ([1, 2], [0, 1])).swapaxes(1, 2) * (x > 0)
    return result


def train(images: np.ndarray, labels: np.ndarray) -> list[Layer]:
    rng = np.random.default_rng(0)
    layers = [
        make_layer(rng, "conv1", 8, Window((3, 3), padding="SAME"), (1, 8)),
        make_layer(rng, "conv2", 8, Window((3, 3), (2, 2), padding="SAME"), (8, 16)),
        make_layer(rng, "logits", 4, Window((4, 4)), (16, 10)),
    ]
    parameters = [array for layer in layers for array in (layer.weights, layer.bias)]
    velocities = [np.zeros_like(array) for array in parameters]
    for _ in range(EPOCHS):
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            slopes = gradients(layers, images[batch], labels[batch])
            for parameter, velocity, slope in zip(parameters, velocities, slopes, strict=True):
                velocity[...] = MOMENTUM * velocity - LEARNING_RATE * slope
                parameter += velocity
    return layers


def covering(values: np.ndarray) -> tuple[float, int]:
    """The int8 scale and zero point whose range just covers these values."""
    low, high = min(values.min(), 0), max(values.max(), 0)
    scale = (high - low) / 255
    return scale, round(-128 - low / scale)


def build(layers: list[Layer], calibration: np.ndarray | None = None) -> Builder:
    """The float model, or the int8 one if there are images to calibrate it on."""
    ranges = [None] * 4 if calibration is None else [covering(x) for x in forward(layers, calibration)]
    b = Builder()
    x = b.input((1, 8, 8, 1), np.int8 if ranges[0] else np.float32, "image", ranges[0])
    for layer, quantization in zip(layers, ranges[1:], strict=True):
        weights, bias = layer.weights.astype(np.float32), layer.bias.astype(np.float32)
        weight_range = bias_range = None
        if x.quantization:
            scales = np.abs(weights).max((1, 2)) / 127
            weights, weight_range = np.round(weights / scales[:, None, None]).astype(np.int8), (scales, 0)
            bias_range = (scales * x.quantization[0], 0)
            bias = np.round(bias / bias_range[0]).astype(np.int32)
        shape = (10, -1) if layer is layers[-1] else (len(weights), 3, 3, -1)
        parameters = (
            b.constant(weights.reshape(shape), name=f"{layer.name}/weights", quantization=weight_range),
            b.constant(bias, name=f"{layer.name}/bias", quantization=bias_range),
        )
        described = {"name": layer.name, "quantization": quantization}
        if layer is layers[-1]:
            x = b.fully_connected(b.reshape(x, [-1, 256], name="flat"), *parameters, **described)
        else:
            x = b.conv_2d(x, *parameters, stride=layer.stride, activation="RELU", **described)
    b.output(b.softmax(x), name="probabilities")
    b.signature()
    return b


def accuracy(path: Path, images: np.ndarray, labels: np.ndarray) -> float:
    interpreter = Interpreter(str(path))
    scale, zero_point = interpreter.get_input_details()[0]["quantization"]
    if scale:
        images = (np.round(images / scale) + zero_point).astype(np.int8)
    return float(np.mean([interpreter(image[None]).argmax() for image in images] == labels))


def main(folder: Path) -> None:
    from sklearn.datasets import load_digits

    pixels, labels = load_digits(return_X_y=True)
    images = (pixels / 16).astype(np.float32).reshape(-1, 8, 8, 1)
    test, training = np.split(np.random.default_rng(0).permutation(len(images)), [HELD_OUT])
    layers = train(images[training], labels[training])
    for name, calibration in (("digits_float.bin", None), ("digits_int8.bin", images[training])):
        build(layers, calibration).save(folder / name)
        print(f"{name}: {accuracy(folder / name, images[test], labels[test]):.1%} of the held-out images")
    np.savez_compressed(folder / "digits.npz", x=images[test], y=labels[test])
    np.save(folder / "digit.npy", images[test[labels[test] == 7][:1]])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
