"""Damaged models, and the promise that each must keep: an answer or a ModelError."""

import contextlib
import dataclasses
import struct

import numpy as np

from minirt import Interpreter, Limits, ModelError, schema
from minirt.ops import REGISTRY
from safety.guards import SIDES, guard_pages

LIMITS = Limits(memory_bytes=32 << 20, operations=10**8, loop_iterations=100, repeated_operators=300)
INTEGERS = [0, 0, 1, 1, -1, -1, 2, 3, -2, 4, 5, 7, 8, 16, 31, 32, 33, 64, 127, -128, 255, 1000]
INTEGERS += [2**15, 2**16, 2**24, 2**30, 2**31 - 1, -(2**31)]
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 300.0, 1e-9, 1e9, 1e-45, 1e-30, 3e38, -3e38, np.inf, -np.inf, np.nan]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def answer(data, backend, seed=0):
    """Open a file and run it twice. Gives the outputs, or None if it was refused."""
    with contextlib.suppress(ModelError):
        model = schema.load(data)
        interpreter = Interpreter(model_content=model, backend=backend, limits=LIMITS)
        interpreter.get_tensor_details()
        interpreter.allocate_tensors()
        rng = np.random.default_rng(seed)
        for hostile in (True, False):
            for detail in interpreter.get_input_details():
                _fill(rng, interpreter.tensor(detail["index"])(), hostile)
            with contextlib.suppress(*[ModelError] * hostile):
                interpreter.invoke()
        return [interpreter.get_tensor(detail["index"]) for detail in interpreter.get_output_details()]
    return None


def check(data, backend, seed=0):
    """Whether a file is answered. Native code runs between guard pages, and must give NumPy's integers."""
    expected = answer(data, "numpy", seed)
    if backend == "native":
        with guard_pages(SIDES[seed % 2]):
            actual = answer(data, backend, seed)
        graphs = () if actual is expected is None else schema.load(data).subgraphs
        if graphs and not any(tensor.dtype.kind in "fc" for graph in graphs for tensor in graph.tensors):
            np.testing.assert_equal(actual, expected)
    return expected is not None


def mutate(rng, data):
    """The file with a few of its fields changed or, one time in five, of its bytes."""
    if rng.random() < 0.2:
        return _mutate_bytes(rng, data)
    model = schema.load(data)
    for _ in range(pick(rng, [1, 1, 1, 2, 2, 4])):
        graph = pick(rng, model.subgraphs)
        if graph.operators and graph.tensors:
            pick(rng, _MUTATIONS)(rng, model, graph)
    try:
        return schema.dump(model)
    except (ModelError, TypeError, OverflowError, struct.error):  # no file can hold that value
        return mutate(rng, data)


def _fill(rng, array, hostile):
    if not array.dtype.hasobject:
        choices = [0, 1, 1, 2] if not hostile else FLOATS if array.dtype.kind == "f" else INTEGERS
        with np.errstate(all="ignore"):
            array.flat = rng.choice(choices, 61).astype(array.dtype)


def _mutate_bytes(rng, data):
    damaged = bytearray(data)
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(data) - 4)
        if rng.random() < 0.5:
            damaged[at] = rng.integers(256)
        else:
            struct.pack_into("<i", damaged, at & ~3, pick(rng, INTEGERS))
    return bytes(damaged[: rng.integers(len(data))] if rng.random() < 0.05 else damaged)


def _changed(rng, value):
    """Another value of the same kind."""
    match value:
        case bool():
            return not value
        case int():
            return pick(rng, [value + 1, value - 1, *rng.choice(INTEGERS, 3).tolist()])
        case float():
            return pick(rng, FLOATS)
        case str():
            return pick(rng, next((list(names) for names in schema.ENUMS.values() if value in names), ["?"]))
        case np.ndarray():
            if value.dtype.kind == "f" and rng.random() < 0.3:
                return np.full_like(value, pick(rng, FLOATS))
            return np.array(_changed(rng, tuple(value.tolist()))).astype(value.dtype)
        case tuple():
            at = rng.integers(max(len(value), 1))
            old = value[at : at + 1]
            new = (_changed(rng, old[0]),) if old else (1,)
            return value[:at] + pick(rng, [new, new, new, (), old + old, (1, *old)]) + value[at + 1 :]
        case list() if value:
            _change_field(rng, pick(rng, value))
        case _ if dataclasses.is_dataclass(value) or isinstance(value, schema.Options):
            _change_field(rng, value)
    return value


def _change_field(rng, table):
    if names := [name for name in vars(table) if name != "table"]:
        name = pick(rng, names)
        setattr(table, name, _changed(rng, getattr(table, name)))


def _any_field(rng, model, graph):
    tensor = pick(rng, graph.tensors)
    _change_field(rng, pick(rng, [graph, tensor, tensor.sparsity or tensor, pick(rng, graph.operators)]))


def _options(rng, model, graph):
    operator = pick(rng, graph.operators)
    with contextlib.suppress(ModelError):
        if operator.custom_options and (fields := schema.read_flexbuffer(operator.custom_options)):
            name = pick(rng, list(fields))
            fields[name] = _changed(rng, pick(rng, [fields[name]] * 5 + [1, 1.0, "?"]))
            operator.custom_options = schema.write_flexbuffer(fields)
    _changed(rng, operator.options)


def _quantization(rng, model, graph):
    if quantization := pick(rng, graph.tensors).quantization:
        name = pick(rng, ["scale", "scale", "zero_point", "quantized_dimension"])
        setattr(quantization, name, _changed(rng, getattr(quantization, name)))


def _shape_or_type(rng, model, graph):
    """A constant's data follows suit, so that the change gets as far as Prepare."""
    tensor = pick(rng, graph.tensors)
    name = pick(rng, ["shape", "shape", "type"])
    setattr(tensor, name, _changed(rng, getattr(tensor, name)))
    with contextlib.suppress(ModelError, IndexError):
        buffer, size = model.buffers[tensor.buffer], schema.stored_size(tensor.type, tensor.shape)
        if len(buffer.data) and 0 <= size < 1 << 20:
            buffer.data = np.resize(np.frombuffer(buffer.data, np.uint8), size).tobytes()


def _every_size_or_type(rng, model, graph):
    """Tensors that agreed still agree."""
    like, size, kind = pick(rng, graph.tensors), pick(rng, INTEGERS), pick(rng, list(schema.DTYPES))
    old_size, old_kind, resize = pick(rng, like.shape or [1]), like.type, rng.random() < 0.5
    for tensor in graph.tensors:
        if tensor.buffer not in range(len(model.buffers)) or len(model.buffers[tensor.buffer].data):
            continue
        if resize:
            tensor.shape = tuple(size if old == old_size else old for old in tensor.shape)
        elif tensor.type == old_kind:
            tensor.type = kind


def _constant(rng, model, graph):
    """Change a value in a constant, or leave all of them to the run."""
    index = int(rng.integers(len(graph.tensors)))
    tensor = graph.tensors[index]
    with contextlib.suppress(ModelError, IndexError):
        if (values := model.constant(tensor)) is None or values.dtype.kind not in "iuf":
            return
        if rng.random() < 0.3:
            tensor.buffer, graph.inputs = 0, (*graph.inputs, index)
        elif values.size:
            values, new = values.copy(), pick(rng, FLOATS if values.dtype.kind == "f" else INTEGERS)
            values.flat[rng.integers(values.size)] = np.array(new * pick(rng, [1, 1, 2**32])).astype(
                values.dtype
            )
            model.buffers[tensor.buffer].data = values.tobytes()


def _wiring(rng, model, graph):
    operator = pick(rng, graph.operators)
    inputs = list(operator.inputs or [0])
    inputs[rng.integers(len(inputs))] = int(rng.integers(-1, len(graph.tensors)))
    operator.inputs = tuple(inputs)


def _folding(rng, model, graph):
    """Make the inputs constant, so that operators run at allocation."""
    for index in set(graph.inputs) & set(range(len(graph.tensors))):
        tensor = graph.tensors[index]
        if 0 <= (size := schema.stored_size(tensor.type, tensor.shape)) < 1 << 16:
            tensor.buffer = len(model.buffers)
            model.buffers.append(schema.Buffer(rng.bytes(size) if rng.random() < 0.5 else bytes(size)))
    graph.inputs = ()


def _operator(rng, model, graph):
    operator = pick(rng, graph.operators)
    kernel = REGISTRY[pick(rng, sorted(REGISTRY))]
    names = (kernel.name, "") if kernel.name in schema.BUILTIN_CODES else ("CUSTOM", kernel.name)
    operator.opcode_index = len(model.operator_codes)
    model.operator_codes.append(schema.OperatorCode(*names))


_MUTATIONS = [_any_field, _every_size_or_type, _wiring, _operator, _folding]
_MUTATIONS += 2 * [_options, _quantization, _shape_or_type, _constant]
_MUTATIONS = [np.errstate(all="ignore")(mutation) for mutation in _MUTATIONS]
