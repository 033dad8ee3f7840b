"""Writes stripes into a model as ordinary operators. Weights are shared, not copied."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ...models.edit import operator_code
from ...ops import REGISTRY
from ...schema import Buffer, Model, Operator, Options, Tensor
from ..micro.reference import MAX_CONCATENATION_INPUTS
from .stripes import Piece, Run, StripeOperator, stripe_steps


def striped(model: Model, runs: Iterable[tuple[Run, int]]) -> Model:
    """The model with each run computed in so many stripes. Every tensor keeps its index."""
    writer, done = _StripeWriter(model), 0
    operators = model.subgraphs[0].operators
    for run, count in runs:
        writer.graph.operators += operators[done : run.start]
        writer.write_run(run, count)
        done = run.stop
    writer.graph.operators += operators[done:]
    return writer.model


class _StripeWriter:
    """Appends to a copy of a model, whose main graph starts with no operators."""

    def __init__(self, model: Model) -> None:
        self.graph = replace(model.subgraphs[0], tensors=[*model.subgraphs[0].tensors], operators=[])
        self.model = replace(
            model,
            subgraphs=[self.graph, *model.subgraphs[1:]],
            buffers=[*model.buffers],
            operator_codes=[*model.operator_codes],
        )
        self.pieces: dict[Piece, int] = {}
        self.constants: dict[object, int] = {}  # shared, since each tensor costs RAM

    def write_run(self, run: Run, count: int) -> None:
        shares = []
        for number in range(count):
            stripe = stripe_steps(run, number, count)
            assert stripe
            for step in stripe[0]:
                self.write_step(step)
            shares.append(stripe[1])
        for output, pieces in zip(run.outputs, zip(*shares, strict=True), strict=True):
            self.concatenate(list(pieces), Piece(output, 0, self.graph.tensors[output].shape, is_whole=True))

    def write_step(self, step: StripeOperator) -> None:
        sources = {piece.tensor: self.index(piece) for piece in step.sources}
        arguments = [
            self.constant(np.array(values, "<i4"), Tensor(type="INT32")) for values in step.arguments
        ]
        if step.node is None:
            arguments += [self.constant(fill, self.graph.tensors[step.result.tensor]) for fill in step.fill]
            self.add(step.name, [*sources.values(), *arguments], step.result)
            return
        inputs = [sources.get(index, index) for index in step.node.operator.inputs]
        inputs[1 : 1 + len(arguments)] = arguments
        options = step.node.operator.options
        if options and "padding" in options.fields:
            options = Options(options.table, **options.fields | {"padding": "VALID"})
        outputs = (self.index(step.result),)
        self.graph.operators.append(
            replace(step.node.operator, inputs=tuple(inputs), outputs=outputs, options=options)
        )

    def concatenate(self, pieces: list[Piece], whole: Piece) -> None:
        while len(pieces) > MAX_CONCATENATION_INPUTS:
            group, pieces = pieces[:MAX_CONCATENATION_INPUTS], pieces[MAX_CONCATENATION_INPUTS:]
            batch, _, *rest = whole.shape
            pieces.insert(0, Piece(whole.tensor, 0, (batch, sum(each.shape[1] for each in group), *rest)))
            self.concatenate(group, pieces[0])
        self.add("CONCATENATION", [self.index(piece) for piece in pieces], whole, axis=1)

    def add(self, name: str, inputs: Sequence[int], result: Piece, **fields: Any) -> None:
        operator = REGISTRY[name]
        opcode = operator_code(self.model, operator, self.graph.tensors[result.tensor].type)
        options = Options(operator.options, **fields) if operator.options else None
        self.graph.operators.append(Operator(opcode, tuple(inputs), (self.index(result),), options))

    def index(self, piece: Piece) -> int:
        if piece.is_whole:
            return piece.tensor
        if piece not in self.pieces:
            whole = self.graph.tensors[piece.tensor]
            # Names can be hundreds of characters, and a copy for every stripe would cost flash.
            self.pieces[piece] = self.append(
                whole,
                name=f"{piece.tensor}[{piece.start}:{piece.start + piece.shape[1]}]#{len(self.pieces)}",
                shape=piece.shape,
                shape_signature=(-1, *piece.shape[1:]) if -1 in whole.shape_signature else (),
                buffer=self.buffer(b""),
            )
        return self.pieces[piece]

    def constant(self, values: np.ndarray, like: Tensor) -> int:
        key = (values.tobytes(), values.shape, like.type, like.quantization)
        if key not in self.constants:
            name, buffer = f"stripe_constant#{len(self.constants)}", self.buffer(values.tobytes())
            self.constants[key] = self.append(
                like, name=name, shape=values.shape, shape_signature=(), buffer=buffer
            )
        return self.constants[key]

    def buffer(self, data: bytes) -> int:
        if not data and not len(self.model.buffers[0].data):
            return 0
        self.model.buffers.append(Buffer(data))
        return len(self.model.buffers) - 1

    def append(self, like: Tensor, **changes: Any) -> int:
        self.graph.tensors.append(replace(like, **changes))
        return len(self.graph.tensors) - 1
