"""Deciding the type of each operator and the coding of each activation, from what calibration saw."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable

import numpy as np

from ...ops import Site
from ...ops.numerics.quantization import ACTIVATION_BOUNDS
from ...schema import Model
from ..diff.stretches import Stretch
from ..graph.nodes import is_constant
from ..graph.prepared import PreparedNode, prepare_nodes
from ..micro.kernels import KERNELS
from .calibration import Calibration
from .codings import FLOAT, STEPS, Coding, constant_range
from .equalization import Bounds, ChannelClasses
from .extremes import Range
from .graphs import Place, floats, run_operator, walk
from .groups import Group, find_groups, passes_values_on
from .layers import is_layer, weights_of
from .support import obstacle

UNSTRETCHED = Stretch(np.ones(1), np.zeros(1))
PROBES = 4096  # the points at which a function is tried, to find where it is flat


class Network:
    """A calibrated float model, with all that is known of it before any type is chosen."""

    def __init__(self, model: Model, entry: int, calibration: Calibration) -> None:
        self.model, self.entry, self.calibration = model, entry, calibration
        prepared = prepare_nodes(model)
        self.operators = operators = {
            site: prepared[site.subgraph][site.position] for site, _ in walk(model, entry)
        }
        graph = model.subgraphs[entry]
        self.ports = {Place(entry, index) for index in graph.inputs + graph.outputs}
        self.quantized = {
            site: node
            for site, node in operators.items()
            if floats(node.graph, node.reads + node.writes) and not obstacle(model, node)
        }
        self.writers = {
            Place(site.subgraph, x): node for site, node in operators.items() for x in node.writes
        }
        self.readers: defaultdict[Place, list[PreparedNode]] = defaultdict(list)
        for site, node in operators.items():
            for index in node.reads:
                self.readers[Place(site.subgraph, index)].append(node)
        self.groups = find_groups(model, entry, operators)
        weights = {
            site: Place(site.subgraph, node.operator.inputs[weights_of(node).input])
            for site, node in self.quantized.items()
            if is_layer(node)
        }
        uses = Counter(weights.values())
        # The other layers share their weights, as the steps of an unrolled GRU do, so none may change them.
        self.adjustable = {site for site, place in weights.items() if uses[place] == 1}
        self.channels = ChannelClasses(
            model, operators, self.quantized, self.adjustable, calibration.extremes
        )


class Scheme:
    """One choice of types. Activations have the base `type`, except the `wide` groups, which are int16."""

    def __init__(self, network: Network, type: str, io: str, wide: Collection[Group] = ()) -> None:
        self.network, self.model, self.type, self.io = network, network.model, type, io
        self.wide = {place for group in wide for place in group}
        self.bounds = {place: self._channel_bounds(place) for place in network.channels.classes}
        self.stretches = network.channels.stretches(self.bounds)
        groups = dict.fromkeys(network.groups.values())
        self.ranges = {group[0]: _hull(self._ranges(group)) for group in groups}
        self.fixed = {group[0]: self._fixed_range(group) for group in groups}

    def operator_type(self, site: Site) -> str:
        """The type that an operator computes in."""
        if (node := self.network.quantized.get(site)) is None:
            return FLOAT.type
        if "INT16" not in node.registration.type_versions:
            return "INT8"
        is_wide = any(Place(site.subgraph, index) in self.wide for index in node.reads + node.writes)
        # Widening a few layers must not cost the model its place on a microcontroller.
        kernel = KERNELS.get(node.name)
        stops_micro = kernel and "INT8" in kernel.types and "INT16" not in kernel.types
        return "INT16" if is_wide and not stops_micro else self.type

    def own_type(self, place: Place) -> str:
        return "INT16" if place in self.wide else self.type

    def coding(self, place: Place, type: str | None = None) -> Coding:
        """The coding of an activation's group in a type, or else in its own."""
        type, leader = type or self.own_type(place), self.network.groups[place][0]
        if type == FLOAT.type:
            return FLOAT
        if type == "UINT8":
            signed = self.coding(place, "INT8")
            return Coding(type, signed.scale, signed.zero_point + 128)
        fixed = self.fixed[leader]
        if fixed and (type != "INT16" or max(map(abs, fixed)) <= 1):
            return Coding.fixed(fixed, type)
        return Coding.covering(self.ranges[leader], type)

    def stretch(self, place: Place) -> Stretch:
        return self.stretches.get(place, UNSTRETCHED)

    def _fixed_range(self, group: Group) -> tuple[float, float] | None:
        """The range that the format fixes, if all the group's values come from operators with that one."""
        origins = set()
        for place in group:
            node = self.network.writers.get(place)
            if node is None or passes_values_on(node):
                return None
            has_constants = any(
                is_constant(self.model, node.graph.tensors[x]) for x in floats(node.graph, node.reads)
            )
            if node.registration.scales != "kept" or has_constants:
                origins.add(node.registration.output_range)
        return origins.pop() if len(origins) == 1 else None

    def _ranges(self, group: Group) -> Iterable[Range]:
        """All the ranges that the group's coding must cover."""
        for place in group:
            if place in self.stretches:
                gain, offset = self.stretches[place]
                low, high = (gain * end + offset for end in self.bounds[place])
                yield Range(low.min(), high.max())
            elif seen := self.network.calibration.extremes.get(place):
                fitted = Range(*np.clip(seen.fitted(STEPS[self.own_type(place)]), *self._limits(place)))
                # Users see an input or an output clipped as a fault, even where that lowers the error.
                yield (
                    _hull([fitted, seen.seen()])
                    if place in self.network.ports
                    else self._trimmed(place, fitted)
                )
            elif (values := self.model.constant(place.tensor(self.model))) is not None:
                yield constant_range(values)
            node = self.network.writers.get(place)
            if node and node.registration.scales == "kept":  # other data may pick other rows of a table
                tables = (self.model.constant(node.graph.tensors[x]) for x in floats(node.graph, node.reads))
                yield from (constant_range(x) for x in tables if x is not None and x.size > 1)

    def _channel_bounds(self, place: Place) -> Bounds:
        ends = self.network.calibration.extremes[place].fitted_channels(STEPS[self.own_type(place)])
        low, high = np.clip(ends, *self._limits(place))
        return low, high

    def _limits(self, place: Place) -> tuple[float, float]:
        """The range that the tensor's writer cannot leave."""
        if (node := self.network.writers.get(place)) is None:
            return ACTIVATION_BOUNDS["NONE"]
        facts = node.registration
        activation = node.name if facts.role == "activation" else node.option("fused_activation_function")
        if facts.gates:
            return -1.0, 1.0
        return facts.output_range or ACTIVATION_BOUNDS.get(activation, ACTIVATION_BOUNDS["NONE"])

    def _trimmed(self, place: Place, span: Range) -> Range:
        """The range without the ends over which all its readers are flat, as a sigmoid is."""
        readers = self.network.readers[place]
        is_result = place.index in self.model.subgraphs[place.subgraph].outputs
        if is_result or not readers or not all(x.is_elementwise and len(x.reads) == 1 for x in readers):
            return span
        points, needed = np.linspace(*span, PROBES, dtype=np.float32), []
        for node in readers:
            ((values,),) = run_operator(self.model, node.graph, node.operator, {place.index: [points]})
            if values.dtype != np.float32 or not np.isfinite(values).all():
                return span
            # Half a step of the result is too little to notice, and a quarter leaves a margin.
            tolerance = np.ptp(values) / STEPS[self.own_type(place)] / 4
            first, last = (int(np.argmax(np.abs(x - x[0]) > tolerance)) for x in (values, values[::-1]))
            needed.append(Range(points[max(first - 1, 0)], points[-max(last, 1)]))
        return _hull(needed)


def _hull(ranges: Iterable[Range]) -> Range:
    """The least range that holds all these, and 0."""
    lows, highs = zip(Range(0, 0), *ranges, strict=True)
    return Range(float(min(lows)), float(max(highs)))
