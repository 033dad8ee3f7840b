"""The type of each operator, and the coding of each activation."""

from collections.abc import Collection

import numpy as np

from ...ops import Site
from ..diff.record import Stretch
from ..micro.kernels import KERNELS
from .codings import FLOAT, Coding
from .graphs import Place
from .groups import Group, passes_values_on
from .network import Network
from .ranges import Ranges

UNSTRETCHED = Stretch(np.ones(1), np.zeros(1))


class Scheme:
    """One choice of types. Activations have the base `type`, except the `wide` groups, which are int16."""

    def __init__(self, network: Network, type: str, io: str, wide: Collection[Group] = ()) -> None:
        self.network, self.model, self.type, self.io = network, network.model, type, io
        self.wide = {place for group in wide for place in group}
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
        return "INT16" if place in self.wide else self.type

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
