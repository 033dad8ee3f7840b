"""Where a quantized model loses accuracy against the model that it was made from.

Noise that arises in one layer spreads through all that follow. To tell the two apart, the reference runs
twice: as it is, and with each layer fed what the twin's layer was fed.
"""

import math
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ...schema import SubGraph
from ..c_arrays import ModelSource, open_model
from ..inputs import Sources
from ..nodes import Node
from ..preparation import Preparation
from .layers import Layer, Layers, Probe, Progress, Values, difference, split_samples
from .pairing import CONVERSIONS, pair_layers, weight_distance
from .samples import prepare_twins, translate

RUINOUS_DB = 10  # after a layer this noisy, later ones see inputs that they were never calibrated for
SAME_WEIGHTS = 0.02  # rounding to 8 bits moves weights by less
SCALE_TOLERANCE = 0.05
WEIGHTED = {"CONV_2D", "DEPTHWISE_CONV_2D", "FULLY_CONNECTED"}
KEEP_SCALE = {"AVERAGE_POOL_2D", "MAX_POOL_2D", "PAD", "RESHAPE", "SQUEEZE", "TRANSPOSE"}


@dataclass(frozen=True)
class LayerDiff(Layer):
    """A layer of the twin against its partner, in real values. Equal values have an infinite ratio."""

    partner: Layer
    snr_db: float
    own_snr_db: float  # counting only the noise that this layer adds
    max_error: float
    saturated: float | None  # the share of its codes that were clipped; None if it holds no codes
    is_output: bool


@dataclass(frozen=True)
class ModelDiff:
    """Two models compared. `worst` is where accuracy is lost, and None if they agree everywhere."""

    layers: list[LayerDiff]
    worst: LayerDiff | None
    reason: str
    unpaired: list[Layer]  # of the twin
    unpaired_reference: list[Layer]
    samples: int
    notes: list[str]


@dataclass
class _Sums:
    signal: float = 0
    noise: float = 0
    own_noise: float = 0
    max_error: float = 0
    clipped: int = 0
    count: int = 0


def diff_models(
    reference: ModelSource,
    twin: ModelSource,
    inputs: Sources = (),
    preparation: Preparation | None = None,
    *,
    backend: str = "auto",
    progress: Progress = None,
) -> ModelDiff:
    """Run two versions of a model on the same real inputs. More inputs than they take are more samples."""
    preparation, notes = preparation or Preparation(), []
    a, b = (Layers(open_model(model), preparation.signature) for model in (reference, twin))
    if _is_quantized(a) and not _is_quantized(b):
        a, b = b, a
        notes.append("the second model is the float one, so it is the reference")
    partners = {
        y: x
        for y, x in pair_layers(a, b).items()
        if not (a.ports[x].dtype.hasobject or b.ports[y].dtype.hasobject)
    }
    if not any(index in b.writer for index in partners):
        raise ValueError("the models are not twins: no layer of one has a partner in the other")
    samples = split_samples(inputs, len(a.inputs))
    isolated, feeds = _isolate(a, b, partners)
    wanted = dict.fromkeys(partners.values())
    probes = [
        Probe(side.model, graph, tensors, backend, len(samples))
        for side, graph, tensors in ((a, a.graph, wanted), (b, b.graph, b.numeric), (a, isolated, wanted))
    ]
    sums: defaultdict[int, _Sums] = defaultdict(_Sums)
    for done, sample in enumerate(samples, 1):
        for a_arrays, b_arrays in prepare_twins(a, b, sample, preparation, notes):
            expected, actual = probes[0](a_arrays), probes[1](b_arrays)
            fed = [_feed(a, expected, x, b, actual, y) for x, y in feeds]
            alone = probes[2]([*a_arrays, *fed])
            for y, x in partners.items():
                if expected[x].size == actual[y].size == alone[x].size:
                    is_extra = b.layers[y].operator in CONVERSIONS - {a.layers[x].operator}
                    source = b.writer[y].reads[0] if is_extra else -1
                    ideal = (
                        b.ports[source].decode(actual[source])
                        if source in actual
                        else a.ports[x].decode(alone[x])
                    )
                    _add(sums[y], a.ports[x].decode(expected[x]), ideal, b, y, actual[y])
        for probe in probes:
            probe.runner.reset()
        if progress:
            progress(done, len(samples))

    layers = [_layer(a.layers[partners[y]], b, y, sums[y]) for y in b.layers if y in sums]
    found = {layer.partner.tensor for layer in layers}
    return ModelDiff(
        layers,
        *_blame(a, b, layers),
        unpaired=[b.layers[y] for y in b.numeric if y not in sums],
        unpaired_reference=[a.layers[x] for x in a.numeric if x not in found],
        samples=len(samples),
        notes=notes,
    )


def _is_quantized(side: Layers) -> bool:
    return any(port.quantization or port.dtype == np.float16 for port in side.ports)


def _isolate(a: Layers, b: Layers, partners: dict[int, int]) -> tuple[SubGraph, list[tuple[int, int]]]:
    """The reference with its layers cut apart, and the pair of tensors behind each new input."""
    real = {y: x for y, x in partners.items() if a.is_real(x) and b.is_real(y)}
    twins = {x: y for y, x in reversed(partners.items())}
    tensors, operators, feeds = list(a.graph.tensors), [], {}
    for operator in a.graph.operators:
        # The twin may hold one tensor at several scales: take the one that this layer's partner reads.
        node = next((b.writer.get(twins[x]) for x in operator.outputs if x in twins), None)
        read = {real[y]: y for y in (node.reads if node else ()) if y in real}
        inputs = []
        for x in operator.inputs:
            if (y := read.get(x, twins.get(x))) in real and (x, y) not in feeds:
                feeds[x, y] = len(tensors)
                tensors.append(replace(tensors[x], buffer=0))
            inputs.append(feeds.get((x, y), x))
        operators.append(replace(operator, inputs=tuple(inputs)))
    graph = replace(a.graph, tensors=tensors, operators=operators, inputs=(*a.graph.inputs, *feeds.values()))
    return graph, list(feeds)


def _feed(a: Layers, expected: Values, x: int, b: Layers, actual: Values, y: int) -> np.ndarray:
    if expected[x].size != actual[y].size:
        return expected[x]
    return translate(actual[y], b.ports[y], a.ports[x]).reshape(expected[x].shape)


def _add(sums: _Sums, expected: np.ndarray, ideal: np.ndarray, b: Layers, y: int, codes: np.ndarray) -> None:
    port = b.ports[y]
    actual = port.decode(codes)
    errors, own_errors = difference(expected, actual), difference(ideal, actual)
    sums.signal += float(np.square(abs(expected[np.isfinite(expected)]), dtype=float).sum())
    sums.noise += float(errors @ errors)
    sums.own_noise += float(own_errors @ own_errors)
    sums.max_error = max(sums.max_error, float(errors.max(initial=0)))
    sums.count += codes.size
    if port.quantization:
        # A ReLU's zeros and a ReLU6's sixes lie at the ends of the range too, but nothing was lost there.
        (scale, zero_point), limits = port.quantization, np.iinfo(port.dtype)
        at_an_end = ((codes == limits.min) | (codes == limits.max)) & (codes != zero_point)
        sums.clipped += int(np.count_nonzero(at_an_end & (errors.reshape(codes.shape) > 1.5 * scale)))


def _layer(partner: Layer, b: Layers, y: int, sums: _Sums) -> LayerDiff:
    def decibels(noise: float) -> float:
        ratio = sums.signal / noise if noise else math.inf
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf

    return LayerDiff(
        **vars(b.layers[y]),
        partner=partner,
        snr_db=decibels(sums.noise),
        own_snr_db=decibels(sums.own_noise),
        max_error=sums.max_error,
        saturated=sums.clipped / max(sums.count, 1) if b.ports[y].quantization else None,
        is_output=y in b.graph.outputs,
    )


def _blame(a: Layers, b: Layers, layers: list[LayerDiff]) -> tuple[LayerDiff | None, str]:
    """A layer whose scale its reader contradicts; else the first ruinous layer; else the noisiest."""
    noisy = [layer for layer in layers if layer.own_snr_db < math.inf]
    by_tensor = {layer.tensor: layer for layer in layers}
    for layer in reversed(noisy):  # a wrong scale upsets its writer and its reader, and the reader tells
        node, partner = b.writer.get(layer.tensor), a.writer.get(layer.partner.tensor)
        if node and partner and abs((factor := _scale_factor(node)) - 1) > SCALE_TOLERANCE:
            has_weights = node.name in WEIGHTED and partner.has(1)
            if has_weights and weight_distance(a, partner.reads[1], b, node.reads[1]) > SAME_WEIGHTS:
                return layer, f"its weights' scale is {factor:.3g} times what its bias expects"
            if source := by_tensor.get(node.reads[0]):
                return source, f"its scale is {factor:.3g} times what {layer} expects"
    if not noisy:
        return None, ""
    worst = min(noisy, key=lambda layer: max(layer.own_snr_db, RUINOUS_DB))
    clipped = f", with {worst.saturated:.1%} saturated" if (worst.saturated or 0) >= 0.001 else ""
    return worst, f"its own noise alone gives {worst.own_snr_db:.1f} dB{clipped}"


def _scale_factor(node: Node) -> float:
    """The ratio of the scales that an operator is given to those that its kernel takes for granted."""
    tensors = (node.input(0), node.input(1), node.input(2), node.output)
    data, weights, bias, result = (
        float(np.median(x.quantization.scale)) if x.quantization and x.quantization.scale.size else 0
        for x in tensors
    )
    if node.name in WEIGHTED and data and weights and bias:
        return data * weights / bias
    return data / result if node.name in KEEP_SCALE and data and result else 1
