"""One core's arithmetic peak, taken as the speed of a long matrix product that stays in cache."""

import timeit

import numpy as np

import minirt
from synthetic import Network

ROWS, DEPTH, COLUMNS = 96, 512, 64


def peak_rates():
    """Multiply-accumulates a second, in int8 and in float32."""
    rates = []
    for dtype in (np.int8, np.float32):
        b = Network(dtype)
        b.output(b.dense(b.feed(ROWS, DEPTH), COLUMNS))
        interpreter = minirt.Interpreter(model_content=b.build())
        interpreter.allocate_tensors()
        rates.append(ROWS * DEPTH * COLUMNS / min(timeit.repeat(interpreter.invoke, number=1, repeat=2000)))
    return rates
