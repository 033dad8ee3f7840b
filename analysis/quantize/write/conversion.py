"""Writing the quantized model, an operator at a time.

The float operators and the quantized ones are both run as they are passed, on the runs that calibration
kept. So each layer is fitted to the very codes that the layers before it give. Where a run cannot be
repeated an operator at a time, after a loop or a variable, the codes start again from the float values.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ....models.edit import drop_unused, operator_code
from ....ops import Site
from ....schema import Buffer, Metadata, Model, Operator, Tensor, TensorMap
from ...diff.record import METADATA, VERSION_MARK, Stretch, encode_record
from ...graph.nodes import StoredNode
from ..calibrate.calibration import is_replayable
from ..graphs import (
    Place,
    Runs,
    add_tensor,
    editable,
    holding,
    make_operator,
    reachable,
    run_operator,
    with_options,
)
from ..layers import is_layer, weights_of
from ..plan.codings import FLOAT, Coding
from ..plan.scheme import Scheme
from .weights import Activation, fit_gates, fit_layer

# These ask for kernels that take power-of-two scales, or float inputs.
CLEARED_OPTIONS = {"pot_scale_int16": False, "asymmetric_quantize_inputs": False}


def convert(scheme: Scheme, advance: Callable[[], None]) -> Model:
    """The quantized model. `advance` is called after each operator."""
    model = editable(scheme.model)
    writers = [_GraphWriter(scheme, model, at) for at in reachable(model, [scheme.network.entry])]
    for writer in writers:
        writer.write(advance)
    model.buffers.append(Buffer(encode_record(writers[0].stretches, writers[0].trimmed)))
    model.metadata = [*model.metadata, Metadata(METADATA, len(model.buffers) - 1)]
    return drop_unused(model)


class _GraphWriter:
    """Rewrites one subgraph. A float tensor gets a new one, a version, for each coding that it is used in."""

    def __init__(self, scheme: Scheme, model: Model, number: int) -> None:
        self.scheme, self.network, self.model, self.number = scheme, scheme.network, model, number
        self.old, self.graph = scheme.model.subgraphs[number], model.subgraphs[number]
        self.versions: defaultdict[int, dict[Coding, int]] = defaultdict(dict)  # its writer's comes first
        self.weights: dict[int, int] = {}  # the quantized ones, so that layers which shared them still do
        self.stretches: dict[str, Stretch] = {}  # by name, for the record
        self.trimmed: list[str] = []  # likewise
        self.names = Counter(tensor.name for tensor in self.old.tensors)
        self.real: dict[int, Runs] = {}  # by the float model's tensor
        self.codes: dict[int, Runs] = {}  # by the quantized model's
        self.is_running = True  # until no layer is left to fit

    def write(self, advance: Callable[[], None]) -> None:
        nodes = {site: node for site, node in self.network.operators.items() if site.subgraph == self.number}
        last_fitted = max((site.position for site, node in nodes.items() if _is_fitted(node)), default=-1)
        last_reads = {index: site.position for site, node in nodes.items() for index in node.reads}
        self.graph.operators = []
        self.graph.inputs = tuple(self._define(index, self._port_coding(index)) for index in self.old.inputs)
        for site, node in nodes.items():
            self.is_running = site.position <= last_fitted
            self._write_operator(site, node)
            for index in node.reads + node.writes:
                if last_reads.get(index, 0) <= site.position:
                    self._forget(index)
            advance()
        self.is_running = False
        self.graph.outputs = tuple(map(self._output, self.old.outputs))
        self._update_signatures()

    def _write_operator(self, site: Site, node: StoredNode) -> None:
        type, is_replayed = self.scheme.operator_type(site), is_replayable(self.scheme.model, node)
        if self.is_running and is_replayed:
            results = run_operator(self.scheme.model, self.old, node.operator, self.real)
            self.real |= zip(node.writes, results, strict=True)
        if type != FLOAT.type and _is_fitted(node):
            operator = self._fitted(site, node)
        else:
            inputs = [self._input(site, node, at) for at in range(len(node.operator.inputs))]
            outputs = [self._define(x, self.scheme.output_coding(site, x)) for x in node.writes]
            operator = replace(node.operator, inputs=tuple(inputs), outputs=tuple(outputs))
        if type != FLOAT.type:
            operator = with_options(operator, **CLEARED_OPTIONS)
            operator = replace(operator, opcode_index=self._operator_code(node, type))
        self._append(operator, run=is_replayed)

    def _operator_code(self, node: StoredNode, type: str) -> int:
        """The version is at least the float operator's, which already counts the options that it uses."""
        stored = self.model.operator_codes[node.operator.opcode_index].version
        version = max(stored, node.registration.type_versions[type])
        return operator_code(self.model, replace(node.registration, type_versions={type: version}), type)

    def _fitted(self, site: Site, node: StoredNode) -> Operator:
        """A layer, with weights that are chosen for the codes that it reads."""
        inputs, (result,) = dict(enumerate(node.operator.inputs)), node.writes
        position = node.operator.inputs.index(node.data)
        inputs[position] = self._input(site, node, position)
        x = self._activation(node.data, self.scheme.input_coding(site, position))
        output = self._define(result, coding := self.scheme.output_coding(site, result))
        y, intermediates = self._activation(result, coding), []
        if gates := node.registration.gates:
            tensors = fit_gates(self.model, node, x, y)
            tensors[gates.hidden] = _coded(node.input(gates.hidden), coding)
            tensors[gates.cell] = _coded(node.input(gates.cell), Coding("INT16", gates.cell_scale))
            inputs |= {at: add_tensor(self.graph, tensor) for at, tensor in tensors.items()}
            names = (f"{node.output.name}/intermediate_{at}" for at in range(gates.intermediates))
            intermediates = [add_tensor(self.graph, _coded(Tensor((0,), name=x), coding)) for x in names]
        else:
            facts, is_shared = weights_of(node), site not in self.network.adjustable
            weights, bias = (add_tensor(self.graph, t) for t in fit_layer(self.model, node, x, y, is_shared))
            inputs |= {facts.input: self.weights.setdefault(inputs[facts.input], weights), facts.bias: bias}
        operator = replace(node.operator, inputs=tuple(inputs.values()), outputs=(output,))
        return replace(operator, intermediates=tuple(intermediates))

    def _activation(self, index: int, coding: Coding) -> Activation:
        codes = self.codes.get(self.versions[index][coding], [])
        return Activation(coding, self.scheme.stretch(Place(self.number, index)), self.real[index], codes)

    def _port_coding(self, index: int) -> Coding:
        return self.scheme.port_coding(Place(self.number, index))

    def _define(self, index: int, coding: Coding) -> int:
        """The tensor that an operator writes, or a caller gives, for one of the float model's."""
        new = self._add_version(index, coding) if self.old.tensors[index].type == FLOAT.type else index
        runs = self.network.calibration.sources.get(Place(self.number, index))
        if runs and self.is_running:
            self.real[index], self.codes[new] = runs, [coding.encode(values) for values in runs]
        return new

    def _input(self, site: Site, node: StoredNode, position: int) -> int:
        index = node.operator.inputs[position]
        return index if index < 0 else self._version(index, self.scheme.input_coding(site, position))

    def _output(self, index: int) -> int:
        """The version that leaves the subgraph, which takes over the tensor's name."""
        result, tensors = self._version(index, self._port_coding(index)), self.graph.tensors
        first = next(iter(self.versions[index].values()), result)
        if tensors[result].name != self.old.tensors[index].name and index not in self.old.inputs:
            tensors[first].name, tensors[result].name = tensors[result].name, tensors[first].name
        return result

    def _version(self, index: int, coding: Coding) -> int:
        """One of the float model's tensors in this coding, converted if it is not in that yet."""
        tensor, versions = self.old.tensors[index], self.versions[index]
        if coding in versions:
            return versions[coding]
        if coding == FLOAT and not versions:  # not a float, or a constant or a state that stays one
            return index
        is_empty = 0 in tensor.shape and not versions  # a file holds no values for an empty constant
        values = np.zeros(tensor.shape, np.float32) if is_empty else self.model.constant(tensor)
        if values is not None:
            stored = _coded(holding(self.model, tensor, coding.encode(values)), coding)
            return versions.setdefault(coding, add_tensor(self.graph, stored))
        written, source = next(iter(versions.items()))
        types = {written.type, coding.type}
        if "UINT8" in types and "INT8" not in types:  # TFLite Micro converts uint8 only to and from int8
            written = self.scheme.coding(Place(self.number, index), "INT8")
            source = self._version(index, written)
        result = self._add_version(index, coding)
        if coding == FLOAT:
            self._append(make_operator("DEQUANTIZE", self.model, [source], result, written.type))
        else:
            self._append(make_operator("QUANTIZE", self.model, [source], result, coding.type))
        return result

    def _add_version(self, index: int, coding: Coding) -> int:
        tensor, versions = _coded(self.old.tensors[index], coding), self.versions[index]
        place, ranges = Place(self.number, index), self.scheme.ranges
        is_recorded = place in ranges.stretches or place in ranges.trimmed  # so it needs a name of its own
        if versions or (is_recorded and (self.names[tensor.name] > 1 or not tensor.name)):
            tensor.name += f"{VERSION_MARK}{len(self.graph.tensors)}"
        if place in ranges.stretches:
            self.stretches[tensor.name] = ranges.stretches[place]
        elif is_recorded:
            self.trimmed.append(tensor.name)
        return versions.setdefault(coding, add_tensor(self.graph, tensor))

    def _append(self, operator: Operator, run: bool = True) -> None:
        self.graph.operators.append(operator)
        if run and self.is_running:
            results = run_operator(self.model, self.graph, operator, self.codes)
            self.codes |= zip(operator.outputs, results, strict=True)

    def _forget(self, index: int) -> None:
        self.real.pop(index, None)
        for version in (index, *self.versions[index].values()):
            self.codes.pop(version, None)

    def _update_signatures(self) -> None:
        def moved(entries: list[TensorMap], old: tuple[int, ...], new: tuple[int, ...]) -> list[TensorMap]:
            indices = dict(zip(old, new, strict=True))
            return [TensorMap(x.name, indices.get(x.tensor_index, x.tensor_index)) for x in entries]

        signatures = self.model.signature_defs = list(self.model.signature_defs)
        for at, signature in enumerate(signatures):
            if signature.subgraph_index == self.number:
                inputs = moved(signature.inputs, self.old.inputs, self.graph.inputs)
                outputs = moved(signature.outputs, self.old.outputs, self.graph.outputs)
                signatures[at] = replace(signature, inputs=inputs, outputs=outputs)


def _is_fitted(node: StoredNode) -> bool:
    return is_layer(node) or bool(node.registration.gates)


def _coded(tensor: Tensor, coding: Coding) -> Tensor:
    return replace(tensor, type=coding.type, quantization=coding.quantization())
