"""Measuring each layer's noise.

Noise that arises in one layer spreads through all that follow. To tell the two apart, the reference runs
twice: as it is, and with each layer fed what the twin's layer was fed. Here `x` numbers a tensor of the
reference `a`, and `y` one of the twin `b`.
"""

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, replace

import numpy as np

from ...schema import SubGraph
from ..data.ports import Port
from .layers import Layer, Layers, Probe, Values, difference
from .pairing import pair_layers
from .samples import Arrays, translate

RESIDUE_POWER = 1e-10  # as a share of the input's; float32 rounds at about 1e-14


@dataclass(frozen=True)
class LayerDiff(Layer):
    """A layer of the twin against its partner, in real values. Equal values have an infinite ratio."""

    partner: Layer
    snr_db: float
    own_snr_db: float  # counting only the noise that this layer adds
    max_error: float
    saturated: float | None  # the share of its codes that were clipped; None if it holds no codes
    is_output: bool
    is_residue: bool  # whether the reference's values are 0 but for rounding, so that no ratio means much
    unscored: int  # values that are NaN or infinite in either model, or that have no counterpart in a run


@dataclass
class _Sums:
    signal: float = 0
    noise: float = 0
    own_noise: float = 0
    max_error: float = 0
    clipped: int = 0
    count: int = 0
    unscored: int = 0

    def add(self, expected: np.ndarray, ideal: np.ndarray, codes: np.ndarray, port: Port) -> None:
        actual = port.decode(codes)
        errors, own_errors = difference(expected, actual), difference(ideal, actual)
        self.signal += float(np.square(abs(expected[np.isfinite(expected)]), dtype=float).sum())
        self.noise += float(errors @ errors)
        self.own_noise += float(own_errors @ own_errors)
        self.max_error = max(self.max_error, float(errors.max(initial=0)))
        self.count += codes.size
        self.unscored += int(np.count_nonzero(~(np.isfinite(expected).ravel() & np.isfinite(actual).ravel())))
        if port.quantization:
            # A ReLU's zeros and a ReLU6's sixes lie at the ends of the range too, but nothing was lost there.
            (scale, zero_point), limits = port.quantization, np.iinfo(port.dtype)
            at_an_end = ((codes == limits.min) | (codes == limits.max)) & (codes != zero_point)
            self.clipped += int(np.count_nonzero(at_an_end & (errors.reshape(codes.shape) > 1.5 * scale)))

    @property
    def power(self) -> float:
        return self.signal / max(self.count, 1)

    def decibels(self, noise: float) -> float:
        ratio = self.signal / noise if noise else math.inf
        return 10 * math.log10(ratio) if ratio > 0 else -math.inf


class Comparison:
    """Sums over the invocations of two models, whose layers are paired once the first has sized them."""

    def __init__(self, a: Layers, b: Layers, backend: str, runs: int) -> None:
        self.a, self.b, self.backend, self.runs = a, b, backend, runs
        self.probes = [Probe(side.model, side.graph, side.numeric, backend, runs) for side in (a, b)]
        self.partners: dict[int, int] = {}
        self.sums: defaultdict[int, _Sums] = defaultdict(_Sums)
        self.mismatched: Counter[int] = Counter()  # values from runs in which the partners' sizes differ

    def add(self, a_arrays: Arrays, b_arrays: Arrays) -> None:
        """Run both models once."""
        a, b = self.a, self.b
        expected, actual = self.probes[0](a_arrays), self.probes[1](b_arrays)
        if not self.partners:
            self._pair(expected, actual)
        fed = [
            translate(actual[y], b.ports[y], a.ports[x]).reshape(expected[x].shape)
            if expected[x].size == actual[y].size
            else expected[x]
            for x, y in self.feeds
        ]
        alone = self.probes[2]([*a_arrays, *fed])
        for y, x in self.partners.items():
            if expected[x].size == actual[y].size == alone[x].size:
                ideal = a.ports[x].decode(alone[x])
                converts = y in b.writer and b.writer[y].registration.role == "conversion"
                if converts and (source := b.writer[y].reads[0]) in actual:
                    is_in_both = self.partners.get(source) != x
                    ideal = ideal if is_in_both else b.ports[source].decode(actual[source])
                real = a.ports[x].decode(expected[x])
                if y in b.record.trimmed:
                    real, ideal = (np.clip(values, *b.ports[y].real_range) for values in (real, ideal))
                self.sums[y].add(real, ideal, actual[y], b.ports[y])
            else:
                self.mismatched[y] += max(expected[x].size, actual[y].size)

    def reset(self) -> None:
        """Forget the models' state, between samples."""
        for probe in self.probes:
            probe.caller.reset()

    def layers(self) -> list[LayerDiff]:
        """The twin's paired layers, in order."""
        residues = self._residues()
        return [
            LayerDiff(
                **vars(self._with_computing_operator(layer)),
                partner=self.a.layers[self.partners[y]],
                snr_db=sums.decibels(sums.noise),
                own_snr_db=sums.decibels(sums.own_noise),
                max_error=sums.max_error,
                saturated=sums.clipped / max(sums.count, 1) if self.b.ports[y].quantization else None,
                is_output=y in self.b.graph.outputs,
                is_residue=y in residues,
                unscored=sums.unscored + self.mismatched[y],
            )
            for y, layer in self.b.layers.items()
            if (sums := self.sums.get(y))
        ]

    def _with_computing_operator(self, layer: Layer) -> Layer:
        """A reshape adds no noise. If the operator before it has no partner, the figures are that one's."""
        source = layer
        while (node := self.b.writer.get(source.tensor)) and node.registration.role == "reshape":
            if node.data in self.partners or node.data not in self.b.layers:
                break
            source = self.b.layers[node.data]
        return replace(layer, index=source.index, operator=source.operator)

    def _residues(self) -> set[int]:
        """The tensors whose values cancel out, as in a mean of centred data, and what follows from them."""
        found: set[int] = set()
        for y, node in self.b.writer.items():
            if y in self.sums and y not in self.b.graph.outputs and (reads := self.sums.keys() & node.reads):
                sums, least = self.sums[y], min(self.sums[x].power for x in reads)
                is_cancelled = sums.power < RESIDUE_POWER * least and sums.signal > 0
                if is_cancelled or (reads <= found and sums.power < RESIDUE_POWER):
                    found.add(y)
        return found

    def _pair(self, expected: Values, actual: Values) -> None:
        a, b = self.a, self.b
        a.measure(expected)
        b.measure(actual)
        numeric = {index for index, values in expected.items() if values.dtype.kind in "biufc"}
        self.partners = {y: x for y, x in pair_layers(a, b).items() if x in numeric and y in actual}
        if not any(y in b.writer for y in self.partners):
            raise ValueError("the models are not twins: they have no numeric layer in common")
        graph, self.feeds = _isolate(a, b, self.partners)
        self.probes.append(Probe(a.model, graph, a.numeric, self.backend, self.runs))


def _isolate(a: Layers, b: Layers, partners: dict[int, int]) -> tuple[SubGraph, list[tuple[int, int]]]:
    """The reference with a new input for each tensor that a layer reads, and the pair behind each input."""
    real = {y: x for y, x in partners.items() if a.ports[x].is_real and b.ports[y].is_real}
    twins = {x: y for y, x in reversed(partners.items())}
    tensors, operators, feeds = list(a.graph.tensors), [], {}
    for operator in a.graph.operators:
        # The twin may hold one tensor at several scales: take the one that this layer's partner reads.
        node = next((b.writer.get(twins[x]) for x in operator.outputs if x in twins), None)
        read = {real[y]: y for y in (node.reads if node else ()) if y in real}
        inputs = []
        for x in operator.inputs:
            if (y := read.get(x, twins.get(x, -1))) in real and (x, y) not in feeds:
                feeds[x, y] = len(tensors)
                tensors.append(replace(tensors[x], buffer=0))
            inputs.append(feeds.get((x, y), x))
        operators.append(replace(operator, inputs=tuple(inputs)))
    graph = replace(a.graph, tensors=tensors, operators=operators, inputs=(*a.graph.inputs, *feeds.values()))
    return graph, list(feeds)
