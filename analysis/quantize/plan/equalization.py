"""Giving each channel of an activation the whole range of codes, where that costs nothing at run time.

A layer can multiply each of its output channels by a gain, and add an offset, by a change of its weights
and bias. The layers that read the result can undo both in the same way. The operators in between must not
care, and whether one does is found by trying it on random values.
"""

from collections.abc import Container, Iterator, Mapping

import numpy as np

from .... import ops
from ....ops import Site
from ....schema import Model
from ...diff.record import Stretch
from ...graph.nodes import is_constant
from ...graph.prepared import PreparedNode
from ..calibrate.calibration import is_replayable
from ..calibrate.extremes import Extremes
from ..graphs import Place, activations, run_operator
from ..layers import pads_with_zeros, weight_matrices
from .groups import Partition

MOST_GAIN = 16  # a channel that calibration found dead, or nearly, may come alive on other data
STRENGTH = 0.8  # a power of each gain: the full one would cost the next layer's weights more than it saves
TRIAL_VALUES = 512  # an operator is tried on enough runs to give this many
TRIAL_PERIOD = 4099  # a prime, after which its random inputs repeat
FIXED, ZEROS = 0, -1  # the class of the channels that must stay as they are, and of those that are padding

Bounds = tuple[np.ndarray, np.ndarray]
"""The low and the high end of each channel."""
Labels = dict[Place, np.ndarray]
"""A number for each channel of some tensors."""


class ChannelClasses:
    """Sorts channels into classes that must have one gain and offset, as the two terms of a sum must."""

    def __init__(
        self,
        model: Model,
        operators: Mapping[Site, PreparedNode],
        quantized: Container[Site],
        layers: Container[Site],
        extremes: Mapping[Place, Extremes],
    ) -> None:
        """`layers` are the operators that can scale each channel that they read or write."""
        self.model, self.extremes = model, extremes
        self.classes: dict[Place, np.ndarray] = {}  # of each channel; a tensor that is not here is all FIXED
        self.count = FIXED + 1
        self.partition = Partition[int]()
        self.unshiftable: set[int] = set()  # the classes that may have a gain, but no offset
        self.random = np.random.default_rng(0)
        for site, node in operators.items():
            reads = [Place(site.subgraph, x) for x in activations(model, node.graph, node.reads)]
            if site in layers:
                self._add_layer(site, node)
            elif any(place in self.classes for place in reads):
                is_followed = site in quantized and self._follow(site, node, reads)
                self._fix(*[] if is_followed else reads)
        for number, graph in enumerate(model.subgraphs):
            self._fix(*(Place(number, index) for index in graph.outputs))
        self._resolve()

    def stretches(
        self, bounds: Mapping[Place, Bounds], most_gains: Mapping[Place, np.ndarray]
    ) -> dict[Place, Stretch]:
        """The stretches that best fill the codes of the tensors with `bounds`, and that do anything."""
        centres = self._centres(bounds)
        reaches = {
            x: np.maximum([centres[self.classes[x]] - low, high - centres[self.classes[x]]], 0)
            for x, (low, high) in bounds.items()
        }
        limits, shares, tensors = (
            np.full(self.count, float(MOST_GAIN)),
            np.zeros(self.count),
            np.zeros(self.count),
        )
        for place, most in most_gains.items():
            np.minimum.at(limits, self.classes[place], most)
        # A class that runs through several tensors first gets the gain that suits them on average.
        for place, reach in reaches.items():
            width = reach.sum(axis=0)
            np.add.at(shares, self.classes[place], width / (width.max() or 1))
            np.add.at(tensors, self.classes[place], 1)
        limits[FIXED] = limits[tensors == 0] = 1
        gains = np.where(tensors > 1, np.minimum(_ratio(tensors, shares), limits), 1)
        # Then each class takes whatever room is left in all its tensors, at both ends.
        room = limits / gains
        for place, reach in reaches.items():
            stretched = reach * gains[self.classes[place]]
            np.minimum.at(
                room, self.classes[place], _ratio(stretched.max(axis=1)[:, None], stretched).min(axis=0)
            )
        gains = (gains * room) ** STRENGTH
        found = {place: Stretch(gains[x], -gains[x] * centres[x]) for place, x in self.classes.items()}
        return {place: x for place, x in found.items() if (x.gain != 1).any() or x.offset.any()}

    def _centres(self, bounds: Mapping[Place, Bounds]) -> np.ndarray:
        """The value of each class that is to become 0."""
        lowest, highest = np.full(self.count, np.inf), np.full(self.count, -np.inf)
        for place, (low, high) in bounds.items():
            np.minimum.at(lowest, self.classes[place], low)
            np.maximum.at(highest, self.classes[place], high)
        shifts = np.isfinite(lowest)
        shifts[[FIXED, *self.unshiftable]] = False
        return np.asarray(np.add(lowest, highest, out=np.zeros(self.count), where=shifts) / 2)

    def _channels(self, place: Place) -> int:
        """The length of the tensor's last axis; 0 if that varies."""
        seen = self.extremes.get(place)
        return seen.channels if seen and not any(seen.masked) else 0

    def _of(self, place: Place) -> np.ndarray:
        return self.classes.get(place, np.full(self._channels(place), FIXED))

    def _fix(self, *places: Place) -> None:
        for place in (place for place in places if place in self.classes):
            self.partition.join([FIXED, *set(self.classes[place].tolist()) - {ZEROS}])

    def _add_layer(self, site: Site, node: PreparedNode) -> None:
        source, result = Place(site.subgraph, node.data), Place(site.subgraph, node.writes[0])
        if source in self.classes:
            groups, _, depth = weight_matrices(self.model, node, self._channels(source)).shape
            if groups * depth % self._channels(source):  # a dense layer whose rows cut through the channels
                self._fix(source)
            if pads_with_zeros(node):
                self.unshiftable.update(self.classes[source].tolist())
        activation = node.option("fused_activation_function", "NONE")
        if channels := self._channels(result):
            self.classes[result] = np.arange(self.count, self.count + channels)
            self.count += channels
            if activation != "NONE":
                self.unshiftable.update(self.classes[result].tolist())

    def _follow(self, site: Site, node: PreparedNode, reads: list[Place]) -> bool:
        """Give the outputs the classes of the inputs, if the operator hands the gains on."""
        writes = [Place(site.subgraph, index) for index in node.writes]
        if not (
            node.prepared and is_replayable(self.model, node) and all(map(self._channels, reads + writes))
        ):
            return False
        if any(x.dtype.kind in "iu" for x in self._variable_operands(node)):
            return False  # indices that only a run tells may pick other channels each time
        for inputs, outputs in self._proposals(node, reads, writes):
            if not self._commutes(node, inputs, outputs, shift=False):
                continue
            self._fix(*(place for place in reads if place not in inputs))
            has_padding = any(ZEROS in self._of(place) for place in inputs)
            if has_padding or not self._commutes(node, inputs, outputs, shift=True):
                self.unshiftable.update(x for place in inputs for x in self._of(place).tolist())
            if node.is_elementwise:
                merged = np.stack([self._of(place) for place in inputs])
                for column in merged.T.tolist():
                    self.partition.join(x for x in column if x != ZEROS)
                outputs = {writes[0]: merged.max(axis=0)}
            self.classes |= outputs
            return True
        return False

    def _proposals(
        self, node: PreparedNode, reads: list[Place], writes: list[Place]
    ) -> Iterator[tuple[Labels, Labels]]:
        """Guesses at which output channels follow which input channels: those with the same label do."""
        if node.is_elementwise:
            labels = np.arange(1, self._channels(writes[0]) + 1)
            alike = [place for place in reads if self._channels(place) == len(labels)]
            # All the terms of a sum carry the gain, but only one factor of a product.
            for carriers in [alike] * (len(alike) > 1) + [[x] for x in alike if x in self.classes]:
                yield dict.fromkeys(carriers, labels), {writes[0]: labels}
            return
        # Fill each channel with its class, counted from 1 so that padding shows, and see where that lands.
        inputs = {place: self._of(place) for place in reads}
        results = self._run(node, {place.index: labels[None] + 1 for place, labels in inputs.items()})
        found = [np.rint(x.reshape(-1, x.shape[-1]).max(axis=0)) - 1 for x in results]
        if all(((labels >= ZEROS) & (labels < self.count)).all() for labels in found):
            yield inputs, {place: labels.astype(int) for place, labels in zip(writes, found, strict=True)}

    def _commutes(self, node: PreparedNode, inputs: Labels, outputs: Labels, shift: bool) -> bool:
        """Whether stretching the inputs only stretches the outputs."""
        assert node.prepared
        size = max(np.abs(self.extremes[place].seen()).max() for place in inputs) or 1
        count = 2 + max(int(labels.max()) for labels in (*inputs.values(), *outputs.values()))
        gains, offsets = self.random.uniform(1.5, 3, count), self.random.uniform(0.5, 1, count) * size * shift
        gains[FIXED], offsets[[FIXED, ZEROS]] = 1, 0
        runs = -(-TRIAL_VALUES // max(node.prepared.output.size, 1))
        plain = {}
        for x in self._variable_operands(node):
            # Values of several sizes find both a curve near zero and a clamp far from it.
            values = self.random.normal(size=TRIAL_PERIOD) * 10 ** self.random.uniform(-1, 1.5, TRIAL_PERIOD)
            values = np.resize(values, (runs, *x.shape))
            plain[x.index] = values > 0 if x.dtype == bool else values * size
        stretched = plain | {x.index: plain[x.index] * gains[at] + offsets[at] for x, at in inputs.items()}
        results = zip(outputs.values(), self._run(node, plain), self._run(node, stretched), strict=True)
        return all(
            np.isfinite(z).all() and np.allclose(y * gains[at] + offsets[at], z, 1e-3, 1e-5 * np.abs(z).max())
            for at, y, z in results
        )

    def _variable_operands(self, node: PreparedNode) -> list[ops.Tensor]:
        """The inputs that vary from run to run. Sizes that follow from shapes do not."""
        assert node.prepared
        return [x for x in node.prepared.operands if x and (not x.is_constant or self._is_activation(x))]

    def _is_activation(self, x: ops.Tensor) -> bool:
        return x.dtype == np.float32 and not is_constant(self.model, x.spec)

    def _run(self, node: PreparedNode, given: Mapping[int, np.ndarray]) -> list[np.ndarray]:
        """The operator's outputs for these inputs, all with a first axis of runs."""
        assert node.prepared
        runs, values = max(map(len, given.values())), {}
        for x in (x for x in node.prepared.operands if x and not is_constant(self.model, x.spec)):
            array = given.get(x.index, x.view.array() if x.is_constant else 0)
            values[x.index] = [np.array(run, x.dtype) for run in np.broadcast_to(array, (runs, *x.shape))]
        return [np.array(output) for output in run_operator(self.model, node.graph, node.operator, values)]

    def _resolve(self) -> None:
        """Name each class by one number, and forget the tensors that must stay as they are."""
        fixed = self.partition.find(FIXED)
        names = np.array([*map(self.partition.find, range(self.count)), fixed])  # the last is for ZEROS
        names[names == fixed] = FIXED
        self.unshiftable = set(names[list(self.unshiftable)].tolist())
        self.classes = {place: names[x] for place, x in self.classes.items() if names[x].any()}


def room_within(bounds: Bounds, clamp: tuple[float, float]) -> np.ndarray:
    """The most gain that keeps each channel within its writer's clamp, which does not stretch with it."""
    return np.asarray(np.minimum(_ratio(-clamp[0], -bounds[0]), _ratio(clamp[1], bounds[1])))


def _ratio(numerator: np.ndarray | float, denominator: np.ndarray) -> np.ndarray:
    """Infinite where the denominator is not positive."""
    infinite = np.full(denominator.shape, np.inf)
    return np.asarray(np.divide(numerator, denominator, out=infinite, where=denominator > 0))
