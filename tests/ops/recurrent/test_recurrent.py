"""LSTM, RNN and SVDF, over several invocations so that their state counts."""

import numpy as np
import pytest

import minirt
from minirt import Builder, ModelError
from oracles import assert_streams_match, litert_runner, micro_runner, random_array

STEPS, FEATURES, CELLS = 4, 7, 8


class Layers(Builder):
    """Builds layers with random weights, in the scheme "float", "hybrid", "int8" or "int16"."""

    def __init__(self, scheme, seed=0):
        super().__init__()
        self.scheme, self.rng, self.is_integer = scheme, np.random.default_rng(seed), "int" in scheme
        self.dtype = np.dtype(scheme if self.is_integer else np.float32)

    def coding(self, reach):
        if not self.is_integer:
            return None
        scale = reach * self.rng.uniform(0.8, 1.2) / np.iinfo(self.dtype).max
        return scale, int(self.rng.integers(-9, 9)) if self.scheme == "int8" else 0

    def source(self, *shape):
        return self.input(shape, self.dtype, quantization=self.coding(2))

    def weights(self, *shape, dtype=np.int8):
        if self.scheme == "float":
            return self.constant(random_array(self.rng, shape, np.float32) / 3)
        top = np.iinfo(dtype).max
        codes = self.rng.integers(-top, top, shape, dtype)
        return self.constant(codes, quantization=(self.rng.uniform(0.3, 0.7) / top, 0))

    def bias(self, size, scale=None):
        if not self.is_integer:
            return self.constant(random_array(self.rng, [size], np.float32))
        codes = self.rng.integers(-5000, 5000, size, np.int32 if self.scheme == "int8" else np.int64)
        return self.constant(codes, quantization=scale and (scale, 0))

    def gates(self, features, batch, extras, exponent=-11):
        """An LSTM's 17 weights and biases, its 2 states, and its 4 normalizations."""
        # LiteRT's integer peepholes cover only as many cells as there are outputs.
        width = 5 if "projection" in extras and not (self.is_integer and "peephole" in extras) else CELLS
        small = np.int16 if self.is_integer else np.int8

        def each(make, count=4, wanted=True):
            return [make() if wanted and (gate or "cifg" not in extras) else None for gate in range(count)]

        recurrent = (CELLS,) if "diagonal" in extras else (CELLS, width)
        weights = [
            *each(lambda: self.weights(CELLS, features)),
            *each(lambda: self.weights(*recurrent)),
            *each(lambda: self.weights(CELLS, dtype=small), 3, "peephole" in extras),
            *each(lambda: self.bias(CELLS)),
            *([self.weights(width, CELLS), self.bias(width)] if "projection" in extras else [None, None]),
        ]
        cell = (np.int16, "", (2.0**exponent, 0)) if self.is_integer else ()
        states = [
            self.variable([batch, width], self.dtype, "", self.coding(1)),
            self.variable([batch, CELLS], *cell),
        ]
        norm = (lambda: self.weights(CELLS, dtype=small)) if self.is_integer else (lambda: self.bias(CELLS))
        return weights, states, each(norm, 4, "norm" in extras)

    def add_lstm(self, name, x, batch, extras=(), exponent=-11, **options):
        weights, states, norms = self.gates(x.shape[-1], batch, extras, exponent)
        if self.is_integer:
            inner = [self.intermediate(np.int16, (self.rng.uniform(2e-4, 4e-4), 0)) for _ in range(4)]
            hidden = self.coding(1) if "projection" in extras else states[0].quantization
            options["intermediates"] = [*inner, self.intermediate(np.int8, hidden)]
            options["quantization"] = states[0].quantization
        options.setdefault("fused_activation_function", "TANH")
        self.output(self.op(name, x, *weights, *states, *norms, **options))

    def check(self, backend, oracle, runs=3):
        inputs = [self.graph.tensors[index] for index in self.graph.inputs]
        data = [[random_array(self.rng, x.shape, x.dtype) for x in inputs] for _ in range(runs)]
        assert_streams_match(self, data, backend, oracle)


EXTRAS = [(), ("cifg", "peephole"), ("peephole", "projection", "norm"), ("cifg", "norm", "projection")]


@pytest.mark.parametrize("extras", EXTRAS, ids="-".join)
@pytest.mark.parametrize("scheme", ["float", "hybrid"])
def test_real_lstm(scheme, extras, backend):
    b, time_major = Layers(scheme), "cifg" in extras
    x = b.source(*((STEPS, 3) if time_major else (3, STEPS)), FEATURES)
    options = (
        {"cell_clip": 0.8, "proj_clip": 0.5, "asymmetric_quantize_inputs": True}
        if "peephole" in extras
        else {}
    )
    b.add_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", x, 3, extras, time_major=time_major, **options)
    b.check(backend, litert_runner)


def test_single_step_and_diagonal_lstm(backend):
    b = Layers("float")
    b.add_lstm("LSTM", b.source(2, FEATURES), 2, fused_activation_function="RELU")
    x = b.source(2, STEPS, FEATURES)
    b.add_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", x, 2, ["diagonal"], diagonal_recurrent_tensors=True)
    b.check(backend, litert_runner)


@pytest.mark.parametrize("scheme", ["int8", "int16"])
@pytest.mark.parametrize(("exponent", "clip"), [(-10, 0.0), (-12, 0.7), (-15, 10.0), (-18, 10.0)])
def test_plain_integer_lstm_is_micros(scheme, exponent, clip, backend):
    b = Layers(scheme)
    x = b.source(STEPS, STEPS, FEATURES)
    b.add_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", x, STEPS, (), exponent, cell_clip=clip, time_major=not clip)
    b.check(backend, micro_runner)


@pytest.mark.parametrize("extras", EXTRAS, ids="-".join)
def test_other_integer_lstms_are_literts(extras, backend):
    b = Layers("int8")
    if extras:
        x, options = b.source(2, STEPS, FEATURES), {"cell_clip": 0.9, "proj_clip": 0.4}
        b.add_lstm("UNIDIRECTIONAL_SEQUENCE_LSTM", x, 2, extras, -9 - 2 * len(extras), **options)
    else:
        b.add_lstm("LSTM", b.source(2, FEATURES), 2, exponent=-9)
    b.check(backend, litert_runner)


@pytest.mark.parametrize("auxiliary", ["none", "backward", "weighted"])
@pytest.mark.parametrize("cell", ["LSTM", "RNN"])
def test_bidirectional(cell, auxiliary, backend):
    """Batch-major, LiteRT garbles an LSTM's merged output and ignores an RNN's backward input."""
    b, weighted = Layers("float"), auxiliary == "weighted"
    x = b.source(STEPS, STEPS, FEATURES)
    extra = None if auxiliary == "none" else b.source(STEPS, STEPS, FEATURES)
    if cell == "LSTM":
        forward, backward = (b.gates(FEATURES, STEPS, extras) for extras in (["peephole"], ["cifg"]))
        operands = [*forward[0], *backward[0], *forward[1], *backward[1]]
    else:
        operands = [*rnn_operands(b, STEPS), *rnn_operands(b, STEPS)]
    operands += [
        extra,
        *(b.weights(CELLS, FEATURES) if weighted else None for _ in range(8 if cell == "LSTM" else 2)),
    ]
    options = {
        "merge_outputs": weighted,
        "time_major": extra is not None,
        "fused_activation_function": "TANH",
    }
    b.output(b.op(f"BIDIRECTIONAL_SEQUENCE_{cell}", x, *operands, outputs=2 - weighted, **options))
    b.check(backend, litert_runner)


def rnn_operands(b, batch):
    return b.weights(CELLS, FEATURES), b.weights(CELLS, CELLS), b.bias(CELLS), b.variable([batch, CELLS])


@pytest.mark.parametrize("scheme", ["float", "hybrid"])
def test_rnn(scheme, backend):
    b = Layers(scheme)
    b.output(b.op("RNN", b.source(2, FEATURES), *rnn_operands(b, 2), fused_activation_function="RELU"))
    x = b.source(3, STEPS, FEATURES)
    b.output(b.op("UNIDIRECTIONAL_SEQUENCE_RNN", x, *rnn_operands(b, 3), fused_activation_function="TANH"))
    b.check(backend, litert_runner)


def add_svdf(b, state_type, rank=2, memory=5):
    x, filters = b.source(3, FEATURES), rank * CELLS
    time_weights = b.weights(filters, memory, dtype=state_type if b.is_integer else np.int8)
    coding = (8 / np.iinfo(state_type).max, 0) if b.is_integer else None
    state = b.variable([3, filters * memory], state_type, quantization=coding)
    bias = (
        b.bias(CELLS, coding[0] * float(time_weights.spec.quantization.scale[0])) if coding else b.bias(CELLS)
    )
    # The oracles leave an integer SVDF's RELU to its output's range, which the converter starts at 0.
    output = (4 / 127, -128) if b.is_integer else None
    options = {"rank": rank, "fused_activation_function": "RELU", "quantization": output}
    b.output(b.op("SVDF", x, b.weights(filters, FEATURES), time_weights, bias, state, **options))


@pytest.mark.parametrize(
    ("scheme", "state_type"),
    [("float", np.float32), ("hybrid", np.float32), ("int8", np.int16), ("int8", np.int8)],
)
def test_svdf(scheme, state_type, backend):
    b = Layers(scheme)
    add_svdf(b, state_type)
    b.check(backend, micro_runner if b.is_integer else litert_runner, runs=7)


def test_rnn_by_hand(backend):
    b = Builder()
    half, state = np.float32([[0.5]]), b.variable([1, 1])
    b.output(b.op("UNIDIRECTIONAL_SEQUENCE_RNN", b.input([1, 3, 1]), 2 * half, half, np.float32([0]), state))
    interpreter = minirt.Interpreter(model_content=b.to_bytes(), backend=backend)
    assert interpreter(np.float32([[[8], [0], [0]]])).ravel().tolist() == [8, 4, 2]
    assert interpreter(np.zeros((1, 3, 1), np.float32)).ravel().tolist() == [1, 0.5, 0.25]


def test_state_must_be_a_variable_of_the_batch():
    b = Layers("float")
    x, (*weights, state) = b.source(2, FEATURES), rnn_operands(b, 3)
    with pytest.raises(ModelError, match="the state needs"):
        b.op("RNN", x, *weights, state)
    with pytest.raises(ModelError, match="must be a variable"):
        b.op("RNN", x, *weights, b.source(2, CELLS))
