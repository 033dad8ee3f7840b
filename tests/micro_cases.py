"""Random models of one operator, over its types, ranks, options, scales and zero points."""

import numpy as np

from micro_draw import ACTIVATIONS, Draw
from oracles import random_array

USUAL_TYPES = ["float32", "int8 codes", "int16 codes"]
TYPES = [*USUAL_TYPES, "uint8 codes", "int8", "int16", "int32", "int64", "uint8", "uint32", "bool", "float16"]
RECIPES = {}


def recipe(names):
    """Register a function that adds one of these operators to a case, and returns its outputs."""

    def register(function):
        RECIPES.update(dict.fromkeys(names.split(), function))
        return function

    return register


class Case(Draw):
    """A model and the inputs of two runs. It raises a ModelError if minirt refuses what was drawn."""

    def __init__(self, name, kind, seed):
        super().__init__(name, kind, seed)
        self.b.output(RECIPES[name](self))
        self.runs = [[make() for make in self.makers] for _ in range(2)]


@recipe("""ABS CEIL COS ELU EXP FLOOR HARD_SWISH LOG LOGICAL_NOT LOGISTIC LOG_SOFTMAX NEG RELU RELU6 ROUND
    RSQRT SIN SQRT SQUARE SQUEEZE TANH ZEROS_LIKE L2_NORMALIZATION""")
def unary(c):
    return c.op(c.data())


@recipe("LEAKY_RELU")
def leaky_relu(c):
    return c.op(c.data(), alpha=c.pick([0.2, 0.0, 1.5, -0.5]))


@recipe("SOFTMAX")
def softmax(c):
    wide = {"dtype": np.int16, "quantization": (2**-16, -32768)} if c.is_quantized and c.chance(0.2) else {}
    return c.op(c.data(c.pick([c.shape, c.shape, [2, 700]])), beta=c.pick([1.0, 1.0, 0.3]), **wide)


@recipe("CAST QUANTIZE DEQUANTIZE SHAPE")
def convert(c):
    usual = {"DEQUANTIZE": ["float32"], "SHAPE": ["int32", "int64"], "QUANTIZE": [*TYPES[1:4], "int32 codes"]}
    dtype, *codes = c.pick(usual.get(c.name, TYPES)).split()
    return c.op(c.data(), dtype=dtype, quantization=c.new_coding(dtype) if codes else None)


@recipe("FLOOR_DIV FLOOR_MOD LOGICAL_AND LOGICAL_OR MAXIMUM MINIMUM PRELU SQUARED_DIFFERENCE")
def binary(c):
    return c.op(*[c.data(), c.data(c.broadcast(), 0.3)][:: c.pick([1, 1, -1])])


@recipe("EQUAL GREATER GREATER_EQUAL LESS LESS_EQUAL NOT_EQUAL")
def compare(c):
    return c.op(c.data(), c.data(c.broadcast(), 0.3), quantization=None)


@recipe("ADD DIV MUL SUB")
def arithmetic(c):
    return c.op(c.data(), c.data(c.broadcast(), 0.3), activation=c.pick(ACTIVATIONS))


@recipe("SELECT_V2")
def select(c):
    x, shape = c.data(), c.broadcast()
    return c.op(c.feed(lambda: c.rng.random(shape) < 0.5), x, c.data(c.broadcast()))


@recipe("ADD_N CONCATENATION PACK")
def join(c):
    options = {} if c.name == "ADD_N" else {"axis": c.axis(c.name == "PACK")}
    options |= {"activation": "RELU"} if c.name == "CONCATENATION" and c.chance(0.1) else {}
    x = c.data()
    return c.op(x, *(c.pick([x, c.data()]) for _ in range(c.pick([0, 1, 1, 1, 2, 10]))), **options)


@recipe("MEAN REDUCE_ALL REDUCE_MAX REDUCE_MIN SUM")
def reduce(c):
    axes = c.pick([c.axis(), [c.axis() for _ in range(c.pick([0, 1, 2, 2, 5]))], [1, 2]])
    return c.op(c.data(), c.integers(axes), keep_dims=c.chance())


@recipe("ARG_MAX ARG_MIN")
def arg_max(c):
    return c.op(c.data(), c.integers(c.axis()), dtype=c.pick("int32 int32 int64"), quantization=None)


@recipe("CUMSUM")
def cumsum(c):
    return c.op(c.data(), c.integers(c.axis()), exclusive=c.chance(), reverse=c.chance())


@recipe("EXPAND_DIMS")
def expand_dims(c):
    return c.op(c.data(), c.integers(c.axis(1)))


@recipe("REVERSE_V2")
def reverse(c):
    return c.op(c.data(), c.integers([c.axis() for _ in range(c.pick([1, 1, 2]))]))


@recipe("RESHAPE")
def reshape(c):
    return c.op(c.data(), c.integers(c.pick([[-1], c.shape[::-1]])))


@recipe("TRANSPOSE")
def transpose(c):
    order = c.rng.permutation(len(c.shape)) - c.pick([0, 0, 0, len(c.shape)])
    return c.op(c.data(), c.integers(order))


@recipe("BROADCAST_TO")
def broadcast_to(c):
    return c.op(c.data(c.broadcast()), c.integers(c.shape))


@recipe("BROADCAST_ARGS")
def broadcast_args(c):
    shapes = c.shape, c.broadcast()
    return c.op(*(c.feed(lambda shape=shape: np.array(shape, c.dtype)) for shape in shapes))


@recipe("FILL")
def fill(c):
    value = c.data([])
    return c.op(c.integers(c.shape), value)


@recipe("MIRROR_PAD PAD PADV2")
def pad(c):
    amounts = np.reshape([c.sizes(2, 0, size - 1) for size in c.shape], (-1, 2))
    options = {"mode": c.pick("REFLECT SYMMETRIC")} if c.name == "MIRROR_PAD" else {}
    return c.op(c.data(), c.integers(amounts), *([c.data([], 0.5)] if c.name == "PADV2" else []), **options)


@recipe("SLICE")
def slice_(c):
    begin = [c.sizes(1, 0, size - 1)[0] for size in c.shape]
    return c.op(c.data(), c.integers(begin, 0.7), c.integers([c.pick([1, -1]) for _ in begin]))


@recipe("STRIDED_SLICE")
def strided_slice(c):
    count = max(len(c.shape) - c.pick([0, 0, 0, 1]), 0)
    steps = np.array([c.pick([1, 1, 2, -1]) for _ in range(count)])
    begin, end = np.where(steps > 0, c.pick([0, 0, 1]), -1), np.where(steps > 0, c.pick([3, 9]), -9)
    masks = [f"{name}_mask" for name in ("begin", "end", "shrink_axis", "ellipsis", "new_axis")]
    options = {mask: c.pick([1, 2]) for mask in masks if c.chance(0.2)}
    return c.op(c.data(), *map(c.integers, (begin, end, steps)), offset=c.chance(0.2), **options)


@recipe("DYNAMIC_UPDATE_SLICE")
def update(c):
    part = [c.sizes(1, 1, size)[0] for size in c.shape]
    return c.op(c.data(), c.data(part), c.integers(c.sizes(len(part), -1, 3), 0.5))


@recipe("SPLIT SPLIT_V UNPACK")
def split(c):
    x, axis = c.data(), c.axis()
    if c.name == "UNPACK":
        return c.op(x, axis=axis)
    operands = [c.integers(axis), x] if c.name == "SPLIT" else [x, c.integers([1, -1]), c.integers(axis)]
    return c.op(*operands, outputs=2)


@recipe("GATHER")
def gather(c):
    axis, batches = c.axis(), c.pick([0, 0, 1])
    shape = c.shape[:batches] + c.sizes(c.pick([0, 1, 2]))
    indices = c.rng.integers(0, c.shape[axis] if c.shape else 1, shape)
    return c.op(c.data(), c.integers(indices, 0.5), axis=axis, batch_dims=batches)


@recipe("GATHER_ND")
def gather_nd(c):
    limits = c.shape[: c.pick([1, 2, 7])]
    return c.op(c.data(), c.integers(c.rng.integers(0, limits, [3, len(limits)]), 0.5))


@recipe("EMBEDDING_LOOKUP")
def embedding_lookup(c):
    table, options = c.data(), {"dtype": np.float32, "quantization": None} if c.chance() else {}
    return c.op(c.integers(c.rng.integers(0, c.shape[:1] or 1, 3), 0), table, **options)


@recipe("DEPTH_TO_SPACE SPACE_TO_DEPTH")
def depth_to_space(c):
    return c.op(c.data([c.pick([1, 2]), 2, 4, 8]), block_size=c.pick([1, 2]))


@recipe("BATCH_TO_SPACE_ND SPACE_TO_BATCH_ND")
def space_to_batch(c):
    count = c.pick([1, 2, 2, 3])
    edges = [c.pick([[0, 0], [0, 0], [1, 1], [0, 2]]) for _ in range(count)]
    return c.op(
        c.data([8, *[4] * count, *c.pick([[], [3], [3]])]), c.integers([2] * count), c.integers(edges)
    )


@recipe("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR")
def resize(c):
    options = {"align_corners": c.chance(0.3), "half_pixel_centers": c.chance()}
    return c.op(c.image(), c.integers(c.sizes(2, 1, 11)), **options)


@recipe("AVERAGE_POOL_2D L2_POOL_2D MAX_POOL_2D")
def pool(c):
    return c.op(c.image(), filter=c.sizes(2, 1, 3), **c.window())


@recipe("CONV_2D DEPTHWISE_CONV_2D")
def convolve(c):
    x, taps = c.image(4), c.sizes(2, 1, 3)
    shape, axis = (
        ([6, *taps, c.pick([4, 4, 2])], 0) if c.name == "CONV_2D" else ([1, *taps, c.pick([4, 8])], 3)
    )
    return c.op(x, *c.weights(shape, axis), dilation=c.pick([1, 1, (1, 2)]), **c.window())


@recipe("TRANSPOSE_CONV")
def transpose_conv(c):
    x, taps, window = c.image(3), c.sizes(2), c.window()
    cells = np.multiply(x.shape[1:3], window["stride"])
    cells += np.subtract(taps, window["stride"]) if window["padding"] == "VALID" else -c.pick([0, 0, 1])
    weights, bias = c.weights([2, *taps, 3], 0)
    return c.op(c.integers([x.shape[0], *cells, 2]), weights, x, *[bias] * (bias is not None), **window)


@recipe("FULLY_CONNECTED")
def fully_connected(c):
    options = {"keep_num_dims": c.chance(), "activation": c.pick(ACTIVATIONS)}
    if c.is_quantized and c.chance(0.15):
        dtype = c.pick("int8 int16")
        options |= {"dtype": dtype, "quantization": c.new_coding(dtype)}
    return c.op(c.data([*c.shape[1:], 8]), *c.weights([5, 8], 0), **options)


@recipe("BATCH_MATMUL")
def batch_matmul(c):
    x, options = c.data([*c.shape[2:], 4, 4]), {"adj_x": c.chance(), "adj_y": c.chance()}
    if c.is_quantized and c.chance(0.15):
        dtype = c.pick("int8 int16 int32")
        options |= {"dtype": dtype, "quantization": c.new_coding(dtype)}
    return c.op(x, c.pick([c.data([*c.broadcast()[2:], 4, 4], 0.5), c.weights([4, 4], 0)[0]]), **options)


@recipe("SVDF")
def svdf(c):
    x, rng, activation = c.data([2, 5]), c.rng, c.pick(ACTIVATIONS + " TANH")
    if c.is_quantized:
        kind = c.pick("int8 int16")
        scale = 8 / np.iinfo(kind).max
        feature = c.b.constant(rng.integers(-127, 127, [6, 5]), "int8", quantization=(0.002, 0))
        time = c.b.constant(rng.integers(-127, 127, [6, 4]), kind, quantization=(0.004, 0))
        bias = c.b.constant(rng.integers(-99, 99, 3), "int32", quantization=(0.004 * scale, 0))
        state = c.b.variable([2, 24], kind, quantization=(scale, c.pick([0, 0, 5])))
    else:
        feature, time, bias = (np.float32(rng.normal(0, 1, shape)) for shape in ([6, 5], [6, 4], [3]))
        state = c.b.variable([2, 24])
    return c.op(x, feature, time, c.pick([bias, bias, None]), state, rank=2, activation=activation)


@recipe("UNIDIRECTIONAL_SEQUENCE_LSTM")
def lstm(c):
    x, rng, b = c.data([2, 2, 3]), c.rng, c.b
    is_coded = c.is_quantized or c.chance(0.2)

    def matrix(*shape):
        if is_coded:
            return b.constant(rng.integers(-127, 127, shape), "int8", quantization=(0.004, 0))
        return np.float32(rng.normal(0, 0.5, shape))

    def bias():
        if c.is_quantized:
            dtype = "int64" if c.dtype == np.int16 else "int32"
            return b.constant(rng.integers(-99, 99, 4), dtype, quantization=(0.004 * c.coding[0], 0))
        return np.float32(rng.normal(0, 0.5, 4))

    hidden = (2 / np.iinfo(c.dtype).max, c.pick([0, 0, 5])) if c.is_quantized else None
    cell = {"dtype": np.int16, "quantization": (2.0 ** -c.pick([9, 11, 12, 15]), 0)} if hidden else {}
    operands = [x, *(matrix(4, depth) for depth in [3] * 4 + [4] * 4), *[None] * 3, *(bias() for _ in "ifco")]
    operands += [None, None, b.variable([2, 4], c.dtype, quantization=hidden), b.variable([2, 4], **cell)]
    operands += [None] * c.pick([4, 4, 4, 0])
    if c.chance(0.1):
        operands[1] = operands[5] = operands[12] = None
    between = [b.intermediate(np.int16, (2**-12, 0)) for _ in "ifco"] + [b.intermediate(c.dtype, hidden)]
    options = {"time_major": c.chance(), "cell_clip": c.pick([0.0, 0.5, 10.0]), "quantization": hidden}
    activation = c.pick("TANH TANH TANH TANH RELU NONE")
    return c.op(*operands, intermediates=between if hidden else (), activation=activation, **options)


@recipe("TFLite_Detection_PostProcess")
def detection(c):
    boxes, anchors = c.data([1, 12, 4]), np.float32(c.rng.uniform(0.1, 1, [12, 4]))
    options = {f"{name}_scale": 5.0 for name in "xyhw"} | {
        "nms_iou_threshold": 0.9,
        "nms_score_threshold": -9.0,
    }
    options |= {"max_classes_per_detection": c.pick([1, 1, 2]), "use_regular_nms": c.chance()}
    options |= {"num_classes": 3, "max_detections": 3, "detections_per_class": 3}
    return c.op(boxes, c.data([1, 12, 4]), anchors, dtype=np.float32, quantization=None, **options)


@recipe("CIRCULAR_BUFFER")
def circular_buffer(c):
    return c.op(c.data([1, 1, 1, 4]), shape=(1, 3, 1, 4), cycles_max=1)


@recipe("IF WHILE")
def branch(c):
    x, first, second = c.data(), c.b.subgraph(), c.b.subgraph()
    a, b = (graph.input(x.shape, x.dtype, quantization=c.coding) for graph in (first, second))
    second.output(second.reshape(b, np.int32(c.shape)))
    if c.name == "WHILE":
        first.output(first.logical_not(np.array([True])))
        return c.b.op("WHILE", x, cond_subgraph_index=first, body_subgraph_index=second)
    first.output(first.reshape(a, np.int32(c.shape)))
    condition = c.feed(lambda: np.array([c.chance()]))
    return c.b.op("IF", condition, x, then_subgraph_index=first, else_subgraph_index=second)


@recipe("ASSIGN_VARIABLE CALL_ONCE READ_VARIABLE VAR_HANDLE")
def variable(c):
    x, start = c.data(), c.b.subgraph()
    first, handle = (graph.var_handle(shared_name="v", dtype="RESOURCE") for graph in (start, c.b))
    start.assign_variable(first, start.constant(np.ones(c.shape, c.dtype), quantization=c.coding))
    c.b.call_once(init_subgraph_index=start)
    old = c.b.read_variable(handle, dtype=c.dtype, shape=c.shape, quantization=c.coding)
    c.b.assign_variable(handle, x)
    return old


SIGNAL_OPTIONS = {
    "SignalDelay": {"delay_length": 3},
    "SignalEnergy": {"start_index": 0, "end_index": 3},
    "SignalFftAutoScale": {},
    "SignalFilterBankLog": {"input_correction_bits": 3, "output_scale": 1600},
    "SignalFramer": {"frame_size": 8, "frame_step": 3, "prefill": True},
    "SignalIrfft": {"fft_length": 4},
    "SignalOverlapAdd": {"frame_step": 3},
    "SignalRfft": {"fft_length": 8},
    "SignalStacker": {
        "num_channels": 6,
        "stacker_left_context": 2,
        "stacker_right_context": 0,
        "stacker_step": 1,
    },
    "SignalWindow": {"shift": 12},
}


@recipe(" ".join(SIGNAL_OPTIONS))
def signal(c):
    x = c.data([*c.shape[: c.pick([0, 0, 1, 2])], 6])
    weights = [random_array(c.rng, [6], np.int16)] if c.name == "SignalWindow" else []
    options = dict(SIGNAL_OPTIONS[c.name])
    if c.name in ("SignalIrfft", "SignalOverlapAdd", "SignalRfft") or c.chance(0.1):
        options["T"] = {"float32": 0, "int32": 2, "int16": 7}.get(c.dtype.name, 9)
    return c.b.op(c.name, x, *weights, **options)
