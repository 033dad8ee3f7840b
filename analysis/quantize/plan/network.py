"""A calibrated float model, with all that is known of it before any type is chosen."""

from collections import Counter, defaultdict

import numpy as np

from ....ops.numerics.quantization import ACTIVATION_BOUNDS
from ....schema import Model
from ...graph.prepared import PreparedNode, prepare_nodes
from ..calibrate.calibration import Calibration
from ..graphs import Place, floats, walk
from ..layers import is_layer, weights_of
from ..support import obstacle
from .equalization import ChannelClasses
from .groups import Group, find_groups


class Network:
    """The operators that the `entry` subgraph reaches, and how their tensors are linked."""

    def __init__(self, model: Model, entry: int, calibration: Calibration, fed_back: list[Group]) -> None:
        self.model, self.entry, self.calibration = model, entry, calibration
        prepared = prepare_nodes(model)
        operators = {site: prepared[site.subgraph][site.position] for site, _ in walk(model, entry)}
        self.operators = operators
        graph = model.subgraphs[entry]
        self.ports = {Place(entry, index) for index in graph.inputs + graph.outputs}
        self.quantized = {
            site: node
            for site, node in operators.items()
            if floats(node.graph, node.reads + node.writes) and not obstacle(model, node)
        }
        self.writer_sites = {
            Place(site.subgraph, x): site for site in operators for x in operators[site].writes
        }
        self.writers = {place: operators[site] for place, site in self.writer_sites.items()}
        self.readers: defaultdict[Place, list[PreparedNode]] = defaultdict(list)
        for site, node in operators.items():
            for index in node.reads:
                self.readers[Place(site.subgraph, index)].append(node)
        self.groups = find_groups(model, entry, operators, fed_back)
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

    def limits(self, place: Place) -> tuple[float, float]:
        """The range that the tensor's writer cannot leave."""
        if (node := self.writers.get(place)) is None:
            return ACTIVATION_BOUNDS["NONE"]
        facts = node.registration
        activation = node.name if facts.role == "activation" else node.option("fused_activation_function")
        if facts.gates:
            return -1.0, 1.0
        return facts.output_range or ACTIVATION_BOUNDS.get(activation, ACTIVATION_BOUNDS["NONE"])

    def constants_read(self, node: PreparedNode) -> list[np.ndarray]:
        """The operator's float inputs that are constants."""
        stored = (self.model.constant(node.graph.tensors[x]) for x in floats(node.graph, node.reads))
        return [values for values in stored if values is not None]
