"""HASHTABLE and its IMPORT, FIND and SIZE: a map that is filled once. HASHTABLE_LOOKUP is given its own."""

import numpy as np

from ...backends import Array, Program
from ..core.node import Node
from ..core.registry import register
from ..core.tensor import Tensor
from ..numerics.common_scale import register_same_scale
from ..numerics.layout import zero
from ..numerics.positions import count_before
from .variables import eval_handle, resource

KEY_TYPES = (np.int64, np.int32, np.object_)


def prepare_table(node: Node) -> bytes:
    node.define((1,), np.object_)
    options = node.options
    return f"table {options.table_id} {options.key_dtype} {options.value_dtype}".encode()


register("HASHTABLE", prepare_table, inputs=0, output_types=("RESOURCE",))(eval_handle)


def _table(node: Node, *typed: Tensor) -> Array:
    """An object array whose one element becomes the table's dict. `typed` are its keys and values."""
    name = resource(node)
    words = name.split() if isinstance(name, bytes) else []
    node.require(words[:1] == [b"table"], f"{node.input(0)} is not a hash table")
    for tensor, declared in zip(typed, words[2:], strict=False):
        wanted = declared.decode(errors="replace")
        node.require(
            tensor.spec.type == wanted, f"{tensor} is {tensor.spec.type}, but the table has {wanted}"
        )
    return node.context.state(name, (1,), np.object_, None).array()


def prepare_import(node: Node) -> Array:
    _, keys, values = node.inputs
    node.expect(keys, *KEY_TYPES)
    node.require(keys.shape == values.shape, f"{keys} and {values} must have the same shape")
    return _table(node, keys, values)


@register("HASHTABLE_IMPORT", prepare_import, inputs=3, outputs=0, stateful=True)
def eval_import(node: Node, program: Program, table: Array) -> None:
    def fill(keys: Array, values: Array) -> None:
        if table[0] is None:  # the first import wins, as does the first of equal keys
            table[0] = dict(zip(keys.ravel().tolist()[::-1], values.ravel().tolist()[::-1], strict=True))

    program.host(fill, [node.input(1).view, node.input(2).view], [])


def prepare_find(node: Node) -> Array:
    _, keys, default = node.inputs
    node.expect(keys, *KEY_TYPES)
    node.require(default.size, f"{default} is empty, but must hold the value for missing keys")
    node.define(keys.shape, default.dtype)
    return _table(node, keys, default)


@register("HASHTABLE_FIND", prepare_find, inputs=3, stateful=True, data=(2,))
def eval_find(node: Node, program: Program, table: Array) -> None:
    def find(keys: Array, default: Array) -> Array:
        node.require(table[0] is not None, "the table is searched before anything is imported into it")
        get, missing = table[0].get, default.flat[0]
        values = [get(key, missing) for key in keys.ravel().tolist()]
        return np.array(values, default.dtype).reshape(keys.shape)

    program.host(find, [node.input(1).view, node.input(2).view], [node.output.view])


def prepare_size(node: Node) -> Array:
    node.define((1,), np.int64)
    return _table(node)


@register("HASHTABLE_SIZE", prepare_size, inputs=1, stateful=True)
def eval_size(node: Node, program: Program, table: Array) -> None:
    program.host(lambda: np.array([len(table[0] or ())]), [], [node.output.view])


def prepare_lookup(node: Node) -> None:
    wanted, keys, rows = node.inputs
    for tensor in (wanted, keys):
        node.expect(tensor, np.int32, rank=1)
    node.require(keys.size and rows.shape[:1] == keys.shape, f"{rows} needs a row for each key in {keys}")
    node.define((wanted.size, *rows.shape[1:]), rows.dtype)
    node.define(wanted.shape, np.uint8, output=1)


@register_same_scale("HASHTABLE_LOOKUP", prepare_lookup, inputs=3, outputs=2, data=(2,), results=slice(1))
def eval_lookup(node: Node, program: Program, _: None) -> None:
    """The keys are in rising order. A missing one gives a row of zeros, and a 0 in the second output."""
    wanted, keys, rows = (tensor.view for tensor in node.inputs)
    found, hits = (output.view for output in node.outputs)
    places, shape = count_before(program, keys, wanted, np.less), (-1, *[1] * (rows.ndim - 1))
    program.map(np.equal, program.take(keys, 0, places), wanted, out=hits)
    picked = program.take(rows, 0, places.reshape(*shape))
    program.map(lambda *choice: np.where(*choice), hits.reshape(*shape), picked, zero(node.output), out=found)
