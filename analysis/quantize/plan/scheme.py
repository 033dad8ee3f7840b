"""The type of each operator, and the coding of each activation."""

from collections.abc import Collection

import numpy as np

from ....ops import Site
from ....schema import called_subgraphs
from ...diff.record import Stretch
from ...micro.kernels import KERNELS
from ..graphs import Place
from .codings import FLOAT, Coding
from .groups import Group, passes_values_on
from .network import Network
from .ranges import Ranges

UNSTRETCHED = Stretch(np.ones(1), np.zeros(1))


class Scheme:
    """One choice of types. Activations have the base `type`, except the `wide` groups, which are int16."""

    def __init__(self, network: Network, type: str, io: str, wide: Collection[Group] = ()) -> None:
        self.network, self.model, self.type, self.io = network, network.model, type, io
        self.wide = dict.fromkeys(place for group in wide for place in group)  # in their order
        self.ranges = Ranges(network, self.own_type)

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
        member = self.network.groups.get(place, [place])[0]  # a variable's handle is not in its own group
        return "INT16" if member in self.wide else self.type

    def coding(self, place: Place, type: str | None = None) -> Coding:
        """The coding of an activation's group in a type, or else in its own."""
        type = type or self.own_type(place)
        if type == FLOAT.type:
            return FLOAT
        if type == "UINT8":
            signed = self.coding(place, "INT8")
            return Coding(type, signed.scale, signed.zero_point + 128)
        fixed = self._fixed_range(self.network.groups[place])
        if fixed and (type != "INT16" or max(map(abs, fixed)) <= 1):
            return Coding.fixed(fixed, type)
        return Coding.covering(self.ranges[place], type)

    def port_coding(self, place: Place) -> Coding:
        """The coding of a subgraph's input or output. FLOAT also stands for a tensor that is not a float."""
        if place.tensor(self.model).type != FLOAT.type:
            return FLOAT
        return self.coding(place, self.io if place.subgraph == self.network.entry else None)

    def output_coding(self, site: Site, index: int) -> Coding:
        """The coding in which an operator writes a tensor."""
        node, type = self.network.operators[site], self.operator_type(site)
        if type == FLOAT.type or node.graph.tensors[index].type != FLOAT.type:
            return FLOAT
        if node.registration.output_range:
            return Coding.fixed(node.registration.output_range, type)
        return self.coding(Place(site.subgraph, index), None if passes_values_on(node) else type)

    def input_coding(self, site: Site, position: int) -> Coding:
        """The coding in which an operator takes one of its inputs."""
        node, type = self.network.operators[site], self.operator_type(site)
        place = Place(site.subgraph, node.operator.inputs[position])
        if type == FLOAT.type or node.input(position).type != FLOAT.type:
            return FLOAT
        if passes_values_on(node):
            return self._passed_coding(site, position)
        values = self.model.constant(node.input(position))
        # Zeros are exact in any coding, and that of the result cannot overflow the kernel's multiplier.
        is_zero = values is not None and not values.any() and node.output.type == FLOAT.type
        if node.registration.scales == "kept" or is_zero:
            return self.coding(Place(site.subgraph, node.writes[0]), type)
        if values is not None:
            return Coding.of_constant(values, type)
        writer = self.network.writer_sites.get(place)
        written = self.port_coding(place) if writer is None else self.output_coding(writer, place.index)
        return written if written.type == type else self.coding(place, type)

    def _passed_coding(self, site: Site, position: int) -> Coding:
        """That of the subgraph's input or of the variable, to which a constant is not tied."""
        node = self.network.operators[site]
        own, handle = (Place(site.subgraph, node.operator.inputs[at]) for at in (position, 0))
        from_end, graphs = position - len(node.operator.inputs), self.model.subgraphs
        inner = [Place(number, graphs[number].inputs[from_end]) for number in called_subgraphs(node.operator)]
        for place in (own, *inner, handle):
            if place in self.network.groups:
                return self.coding(place)
        return Coding.of_constant(np.asarray(self.model.constant(node.input(position))), self.type)

    def stretch(self, place: Place) -> Stretch:
        return self.ranges.stretches.get(place, UNSTRETCHED)

    def _fixed_range(self, group: Group) -> tuple[float, float] | None:
        """The range that the format fixes, if all the group's values come from operators with that one."""
        origins = set()
        for place in group:
            node = self.network.writers.get(place)
            if node is None or passes_values_on(node):
                return None
            if node.registration.scales != "kept" or self.network.constants_read(node):
                origins.add(node.registration.output_range)
        return origins.pop() if len(origins) == 1 else None
