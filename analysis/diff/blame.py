"""Naming the layer where accuracy is lost."""

import math

import numpy as np

from ...schema import Tensor
from ..graph.nodes import StoredNode
from .layers import Layers
from .noise import LayerDiff
from .pairing import weight_distance

RUINOUS_DB = 10  # after a layer this noisy, later ones see inputs that they were never calibrated for
SAME_WEIGHTS = 0.02  # rounding to 8 bits moves weights by less
SCALE_TOLERANCE = 0.05
MARGIN_DB = 15  # a contradicted scale that costs this much less than the worst layer is harmless


def blame(a: Layers, b: Layers, layers: list[LayerDiff]) -> tuple[LayerDiff | None, str]:
    """The first very noisy layer, or else the noisiest, unless a wrong scale elsewhere explains its noise."""
    noisy = [layer for layer in layers if layer.own_snr_db < math.inf and not layer.is_residue]
    if not noisy:
        return None, ""
    worst = min(noisy, key=lambda layer: max(layer.own_snr_db, RUINOUS_DB))
    by_tensor = {layer.tensor: layer for layer in layers}
    for layer in reversed(noisy):  # a wrong scale adds noise in two layers, and the later one shows why
        node = b.writer.get(layer.tensor)
        if not node or abs((factor := _scale_factor(node)) - 1) < SCALE_TOLERANCE:
            continue
        source = by_tensor.get(node.data, layer)
        if min(layer.own_snr_db, source.own_snr_db) > max(worst.own_snr_db + MARGIN_DB, RUINOUS_DB):
            continue
        if _has_other_weights(a, b, layer):
            return layer, f"its weights' scale is {factor:.3g} times what its bias expects"
        return source, f"its scale is {factor:.3g} times what {layer} expects"
    reason = f"its own noise alone gives {worst.own_snr_db:.1f} dB"
    if worst.saturated and worst.saturated >= 0.001:
        reason += f", with {worst.saturated:.1%} saturated"
    return worst, reason + ", and its weights are far from the reference's" * _has_other_weights(a, b, worst)


def _has_other_weights(a: Layers, b: Layers, layer: LayerDiff) -> bool:
    if b.record.exists:
        return False  # `minirt quantize` moves weights on purpose
    ours, theirs = b.writer.get(layer.tensor), a.writer.get(layer.partner.tensor)
    if not (ours and theirs and ours.name == theirs.name and (weights := ours.registration.weights)):
        return False
    x, y = (node.operator.inputs[weights.input] for node in (theirs, ours))
    return SAME_WEIGHTS < weight_distance(a, x, b, y) < 1


def _scale_factor(node: StoredNode) -> float:
    """The ratio of the scales that an operator is given to those that its kernel assumes."""

    def scale(x: Tensor) -> float:
        return float(np.median(x.quantization.scale)) if x.quantization and x.quantization.scale.size else 0

    given, assumed = scale(node.graph.tensors[node.data]) if node.data >= 0 else 0, 0.0
    if weights := node.registration.weights:
        given, assumed = given * scale(node.input(weights.input)), scale(node.input(weights.bias))
    elif node.registration.scales == "kept":
        assumed = scale(node.output)
    return given / assumed if given and assumed else 1
