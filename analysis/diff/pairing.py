"""Finding the layer of a reference model that each layer of its twin stands for.

Converters rename tensors, reorder branches, fuse activations and add conversions. So the twin is walked from
its inputs, and each layer is looked for just downstream of where its own inputs were found.
"""

import numpy as np

from .layers import Layers
from .record import VERSION_MARK

MOST_SEARCHED = 64  # layers downstream; beyond them, only a name can pair two layers


def pair_inputs(a: Layers, b: Layers) -> list[int]:
    """For each input of `b`, the position of that of `a`: by shape, then by name, then in order."""
    if len(a.inputs) != len(b.inputs):
        raise ValueError(f"the models are not twins: they take {len(a.inputs)} and {len(b.inputs)} inputs")
    free, order = dict(enumerate(a.inputs)), []
    for port in b.inputs:
        fits = {at: (x.size != port.size, not x.aliases & port.aliases) for at, x in free.items()}
        order.append(min(fits, key=fits.__getitem__))
        if (found := free.pop(order[-1])).size != port.size and -1 not in found.open_shape + port.open_shape:
            raise ValueError(f"the models are not twins: one takes {found}, and the other {port}")
    return order


def pair_layers(a: Layers, b: Layers) -> dict[int, int]:
    """The tensors of `b` that have a partner, each with that tensor of `a`."""
    partners = {port.index: a.inputs[at].index for port, at in zip(b.inputs, pair_inputs(a, b), strict=True)}
    if b.record.exists and (kept := _pair_by_name(a, b)):
        return kept | partners
    taken = set(partners.values())
    anchors = {index: {partner} for index, partner in partners.items()}  # the nearest partners upstream
    by_name = {(_kind(a, index), a.layers[index].name): index for index in a.writer if a.layers[index].name}
    for index, node in b.writer.items():
        if index not in partners:
            upstream = set().union(*(anchors.get(read, ()) for read in node.reads))
            converts = node.registration.role == "conversion"
            candidates = _nearest(a, upstream, taken, _kind(b, index), converts)
            named = by_name.get((_kind(b, index), b.layers[index].name))
            if converts and not candidates:
                if node.has(0) and node.reads[0] in partners:
                    partners[index] = partners[node.reads[0]]
            elif candidates := candidates or [x for x in [named] if x is not None and x not in taken]:
                found = _likeliest(a, candidates, b, index, upstream)
                ours, theirs = _activation(b, index), _activation(a, found)
                if (ours is None) == (theirs is None):
                    ours = theirs = None  # otherwise one model has fused it, and only its results compare
                partners[ours or index] = theirs or found
                taken |= {found, theirs or found}
            anchors[index] = set(sorted(upstream)[-MOST_SEARCHED:])
        if index in partners:
            anchors[index] = {partners[index]}
    if len(a.graph.outputs) == len(b.graph.outputs) == 1 and a.graph.outputs[0] in a.layers:
        partners.setdefault(b.graph.outputs[0], a.graph.outputs[0])
    return partners


def _pair_by_name(a: Layers, b: Layers) -> dict[int, int]:
    """`minirt quantize` merges and replaces operators, but keeps the name of each tensor that it keeps."""
    known = {layer.name: index for index, layer in a.layers.items()}
    names = {
        y: x.name if x.name in known else x.name.rpartition(VERSION_MARK)[0] for y, x in b.layers.items()
    }
    is_reliable = (
        len(known) == len(a.layers)
        and "" not in known
        and all(names.get(y) in known for y in b.graph.outputs)
    )
    return {y: known[name] for y, name in names.items() if name in known} if is_reliable else {}


def weight_distance(a: Layers, a_tensor: int, b: Layers, b_tensor: int) -> float:
    """How far apart two constants are: 0 if equal, about 0.7 if unrelated, 1 if they do not compare."""
    x, y = _real_weights(a, a_tensor), _real_weights(b, b_tensor)
    if x is None or y is None or x.shape != y.shape:
        return 1
    return float(np.linalg.norm(x - y) / (np.linalg.norm(x) + np.linalg.norm(y) or 1))


def _real_weights(side: Layers, index: int) -> np.ndarray | None:
    if index not in side.weights:
        return None
    port = side.ports[side.weights[index]]
    stored = side.model.constant(port.tensor)
    if stored is None or stored.dtype.kind not in "iuf" or port.tensor.sparsity:
        return None
    return np.asarray(np.nan_to_num(port.decode(stored).ravel(), posinf=0, neginf=0), float)


def _kind(side: Layers, index: int) -> tuple[object, ...]:
    """What partners share: the operator, which of its results this is, and the shape but for axes of 1."""
    node = side.writer[index]
    return node.name, node.writes.index(index), *(size for size in side.shapes[index] if size != 1)


def _nearest(a: Layers, upstream: set[int], taken: set[int], kind: object, adjacent: bool) -> list[int]:
    """The free layers of this kind that are the fewest free layers away."""
    front, seen = sorted(upstream), set(upstream)
    while front and len(seen) <= len(upstream) + MOST_SEARCHED:
        front = [*dict.fromkeys(x for y in front for x in a.readers[y] if x not in taken and x not in seen)]
        if (found := [index for index in front if _kind(a, index) == kind]) or adjacent:
            return found
        seen.update(front)
    return []


def _likeliest(a: Layers, candidates: list[int], b: Layers, index: int, upstream: set[int]) -> int:
    """Tell parallel branches apart by their inputs, their weights, their options, and last by name."""
    node = b.writer[index]

    def unlikeness(candidate: int) -> tuple[float, ...]:
        other = a.writer[candidate]
        pairs = zip(other.reads, node.reads, strict=False)
        return (
            len(upstream ^ {read for read in other.reads if read in a.layers}),
            sum(weight_distance(a, x, b, y) for x, y in pairs if y in b.weights),
            other.operator.options != node.operator.options,
            a.layers[candidate].name != b.layers[index].name,
        )

    return min(candidates[:MOST_SEARCHED], key=unlikeness) if candidates[1:] else candidates[0]


def _activation(side: Layers, index: int) -> int | None:
    """The result of the activation that alone reads this tensor, if there is one."""
    readers = side.readers[index]
    is_activation = len(readers) == 1 and side.writer[readers[0]].registration.role == "activation"
    return readers[0] if is_activation else None
