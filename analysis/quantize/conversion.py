"""Writing the quantized model, an operator at a time.

The float operators and the quantized ones are both run as they are passed, on the runs that calibration
kept. So each layer is fitted to the very codes that the layers before it give. Where a run cannot be
repeated an operator at a time, after a loop or a variable, the codes start again from the float values.
"""

from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from ...models.edit import drop_unused, operator_code
from ...ops import Site
from ...schema import Buffer, Metadata, Model, Operator, Tensor, TensorMap, called_subgraphs
from ..diff.record import METADATA, VERSION_MARK, Stretch, encode_record
from ..graph.nodes import StoredNode
from .calibration import is_replayable
from .codings import FLOAT, Coding
from .graphs import (
    Place,
    Runs,
    add_tensor,
    editable,
    floats,
    holding,
    make_operator,
    reachable,
    run_operator,
    with_options,
)
from .groups import passes_values_on
from .layers import is_layer, weights_of
from .scheme import Scheme
from .weights import Activation, fit_gates, fit_layer

# These ask for kernels that take power-of-two scales, or float inputs.
CLEARED_OPTIONS = {"pot_scale_int16": False, "asymmetric_quantize_inputs": False}


def convert(scheme: Scheme, advance: Callable[[], None]) -> Model:
    """The quantized model. `advance` is called after each operator."""
    model = editable(scheme.model)
    writers = [_GraphWriter(scheme, model, number) for number in reachable(model, [scheme.network.entry])]
    for writer in writers:
        writer.write(advance)
    model.buffers.append(Buffer(encode_record(writers[0].stretches, writers[0].trimmed)))
    model.metadata = [*model.metadata, Metadata(METADATA, len(model.buffers) - 1)]
    return drop_unused(model)


class _GraphWriter:
    """Rewrites one subgraph. A float tensor gets a new one, a version, for each coding that it is used in."""

    def __init__(self, scheme: Scheme, model: Model, number: int) -> None:
        self.scheme, self.model, self.number = scheme, model, number
        self.old, self.graph = scheme.model.subgraphs[number], model.subgraphs[number]
        self.versions: defaultdict[int, dict[Coding, int]] = defaultdict(dict)  # its writer's comes first
        self.shared: dict[int, int] = {}  # the quantized form of weights that several layers read
        self.stretches: dict[str, Stretch] = {}  # by name, for the record
        self.trimmed: list[str] = []
        self.names = Counter(tensor.name for tensor in self.old.tensors)
        self.real: dict[int, Runs] = {}  # by the float model's tensor
        self.codes: dict[int, Runs] = {}  # by the quantized model's
        self.is_running = True  # until no layer is left to fit

    def write(self, advance: Callable[[], None]) -> None:
        operators = {
            site: node for site, node in self.scheme.network.operators.items() if site.subgraph == self.number
        }
        last_fitted = max((site.position for site, node in operators.items() if _is_fitted(node)), default=-1)
        last_reads = {index: site.position for site, node in operators.items() for index in node.reads}
        self.graph.operators = []
        self.graph.inputs = tuple(self._define(index, self._port_coding(index)) for index in self.old.inputs)
        for site, node in operators.items():
            self.is_running = site.position <= last_fitted
            self._write_operator(site, node)
            for index in node.reads + node.writes:
                if last_reads.get(index, 0) <= site.position:
                    self._forget(index)
            advance()
        self.is_running = False
        self.graph.outputs = tuple(self._output(index) for index in self.old.outputs)
        self._update_signatures()

    def _write_operator(self, site: Site, node: StoredNode) -> None:
        type, facts = self.scheme.operator_type(site), node.registration
        is_repeated = self.is_running and is_replayable(self.scheme.model, node)
        if is_repeated:
            results = run_operator(self.scheme.model, self.old, node.operator, self.real)
            self.real |= zip(node.writes, results, strict=True)
        is_fitted = type != FLOAT.type and _is_fitted(node)
        wanted = {at: self._input_coding(node, at, type) for at in range(len(node.operator.inputs))}
        inputs = {
            at: self._operand(index, wanted[at])
            for at, index in enumerate(node.operator.inputs)
            if not (is_fitted and index != node.data and floats(self.old, [index] * node.has(at)))
        }
        written = [self._output_coding(node, index, type) for index in node.writes]
        outputs = [self._define(*pair) for pair in zip(node.writes, written, strict=True)]
        operator = node.operator
        if is_fitted:
            at = node.operator.inputs.index(node.data)
            x = self._activation(node.data, wanted[at], inputs[at])
            y = self._activation(node.writes[0], written[0], outputs[0])
            inputs |= self._gates(node, x, y) if facts.gates else self._layer(site, node, x, y)
            operator = replace(operator, intermediates=self._intermediates(node, y.coding))
        if type != FLOAT.type:
            stored = self.model.operator_codes[operator.opcode_index].version
            # The float operator's version already counts the options that it uses.
            versioned = replace(facts, type_versions={type: max(stored, facts.type_versions[type])})
            operator = replace(
                with_options(operator, **CLEARED_OPTIONS),
                opcode_index=operator_code(self.model, versioned, type),
            )
        operator = replace(
            operator, inputs=tuple(inputs[at] for at in sorted(inputs)), outputs=tuple(outputs)
        )
        self._append(operator, run=is_repeated)

    def _layer(self, site: Site, node: StoredNode, x: Activation, y: Activation) -> dict[int, int]:
        facts = weights_of(node)
        weights, bias = fit_layer(
            self.model, node, x, y, is_shared=site not in self.scheme.network.adjustable
        )
        original = node.operator.inputs[facts.input]
        if original not in self.shared:
            self.shared[original] = add_tensor(self.graph, weights)
        return {facts.input: self.shared[original], facts.bias: add_tensor(self.graph, bias)}

    def _gates(self, node: StoredNode, x: Activation, y: Activation) -> dict[int, int]:
        gates = node.registration.gates
        assert gates
        tensors = fit_gates(self.model, node, x, y)
        for position, coding in ((gates.hidden, y.coding), (gates.cell, Coding("INT16", gates.cell_scale))):
            tensors[position] = _coded(node.input(position), coding)
        return {position: add_tensor(self.graph, tensor) for position, tensor in tensors.items()}

    def _intermediates(self, node: StoredNode, output: Coding) -> tuple[int, ...]:
        """Empty tensors, of which kernels read only the last one's scale."""
        count = node.registration.gates.intermediates if node.registration.gates else 0
        empty = [Tensor((0,), name=f"{node.output.name}/intermediate_{at}") for at in range(count)]
        return tuple(add_tensor(self.graph, _coded(tensor, output)) for tensor in empty)

    def _input_coding(self, node: StoredNode, position: int, type: str) -> Coding:
        """The coding in which an operator takes one of its float inputs."""
        index, facts = node.operator.inputs[position], node.registration
        if type == FLOAT.type or not (node.has(position) and floats(self.old, [index])):
            return FLOAT
        if passes_values_on(node):
            return self._passed_coding(node, position)
        if facts.scales == "kept":
            return self._coding(node.writes[0], type)
        if (values := self.model.constant(self.old.tensors[index])) is not None:
            is_zero = (
                not values.any() and node.output.type == "FLOAT32"
            )  # so its scale only has to be harmless
            return self._coding(node.writes[0], type) if is_zero else Coding.of_constant(values, type)
        written = next(iter(self.versions[index]), FLOAT)
        return written if written.type == type else self._coding(index, type)

    def _passed_coding(self, node: StoredNode, position: int) -> Coding:
        """That of the subgraph's input or of the variable. Only for a constant does that take a search."""
        groups, index = self.scheme.network.groups, node.operator.inputs[position]
        if (place := Place(self.number, index)) in groups:
            return self.scheme.coding(place)
        for number in called_subgraphs(node.operator):
            inner = self.scheme.model.subgraphs[number].inputs[position - len(node.operator.inputs)]
            return self.scheme.coding(Place(number, inner))
        if (handle := Place(self.number, node.reads[0])) in groups:
            return self.scheme.coding(handle)
        return Coding.of_constant(np.asarray(self.model.constant(node.input(position))), self.scheme.type)

    def _output_coding(self, node: StoredNode, index: int, type: str) -> Coding:
        if type == FLOAT.type or not floats(self.old, [index]):
            return FLOAT
        if node.registration.output_range:
            return Coding.fixed(node.registration.output_range, type)
        return self._coding(index, None if passes_values_on(node) else type)

    def _port_coding(self, index: int) -> Coding:
        """The coding of one of the subgraph's inputs or outputs."""
        if not floats(self.old, [index]):
            return FLOAT
        return self._coding(index, self.scheme.io if self.number == self.scheme.network.entry else None)

    def _coding(self, index: int, type: str | None) -> Coding:
        return self.scheme.coding(Place(self.number, index), type)

    def _define(self, index: int, coding: Coding) -> int:
        """The tensor that an operator writes, or a caller gives, for one of the float model's."""
        new = self._add_version(index, coding) if floats(self.old, [index]) else index
        if self.is_running and (
            runs := self.scheme.network.calibration.sources.get(Place(self.number, index))
        ):
            self.real[index], self.codes[new] = runs, [coding.encode(values) for values in runs]
        return new

    def _operand(self, index: int, coding: Coding) -> int:
        """The tensor to read for one of the float model's, converted to this coding if it is in another."""
        if index < 0 or not floats(self.old, [index]):
            return index
        tensor, versions = self.old.tensors[index], self.versions[index]
        if coding in versions:
            return versions[coding]
        if not versions and coding == FLOAT:  # a constant or a state of an operator that stays float
            return index
        if (values := self.model.constant(tensor)) is not None:
            stored = _coded(holding(self.model, tensor, coding.encode(values)), coding)
            return versions.setdefault(coding, add_tensor(self.graph, stored))
        written, source = next(iter(versions.items()))
        if {written.type, coding.type} in (
            {"UINT8", "INT16"},
            {"UINT8", FLOAT.type},
        ):  # no kernel does this in one step
            written = self._coding(index, "INT8")
            source = self._operand(index, written)
        result = self._add_version(index, coding)
        if coding == FLOAT:
            self._append(make_operator("DEQUANTIZE", self.model, [source], result, written.type))
        else:
            self._append(make_operator("QUANTIZE", self.model, [source], result, coding.type))
        return result

    def _output(self, index: int) -> int:
        """The version that leaves the subgraph, which takes over the tensor's name."""
        result = self._operand(index, self._port_coding(index))
        first, tensors = next(iter(self.versions[index].values()), result), self.graph.tensors
        if (
            first != result
            and index not in self.old.inputs
            and tensors[result].name != self.old.tensors[index].name
        ):
            tensors[first].name, tensors[result].name = tensors[result].name, tensors[first].name
        return result

    def _add_version(self, index: int, coding: Coding) -> int:
        tensor, versions = _coded(self.old.tensors[index], coding), self.versions[index]
        place, ranges = Place(self.number, index), self.scheme.ranges
        is_recorded = place in ranges.stretches or place in ranges.trimmed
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
            self.codes |= zip(
                operator.outputs, run_operator(self.model, self.graph, operator, self.codes), strict=True
            )

    def _activation(self, index: int, coding: Coding, version: int) -> Activation:
        stretch = self.scheme.stretch(Place(self.number, index))
        return Activation(coding, stretch, self.real[index], self.codes.get(version, []))

    def _forget(self, index: int) -> None:
        self.real.pop(index, None)
        for version in (index, *self.versions[index].values()):
            self.codes.pop(version, None)

    def _update_signatures(self) -> None:
        inputs = dict(zip(self.old.inputs, self.graph.inputs, strict=True))
        outputs = dict(zip(self.old.outputs, self.graph.outputs, strict=True))

        def moved(entries: list[TensorMap], indices: dict[int, int]) -> list[TensorMap]:
            return [TensorMap(x.name, indices.get(x.tensor_index, x.tensor_index)) for x in entries]

        self.model.signature_defs = [
            replace(x, inputs=moved(x.inputs, inputs), outputs=moved(x.outputs, outputs))
            if x.subgraph_index == self.number
            else x
            for x in self.model.signature_defs
        ]


def _is_fitted(node: StoredNode) -> bool:
    return is_layer(node) or bool(node.registration.gates)


def _coded(tensor: Tensor, coding: Coding) -> Tensor:
    return replace(tensor, type=coding.type, quantization=coding.quantization())
