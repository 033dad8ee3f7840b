"""`Interpreter`: LiteRT's Python API."""

import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..backends import Array
from ..ops import Limits
from ..schema import Model, load, validate
from .session import Session
from .stage import Stage


class Interpreter:
    def __init__(
        self,
        model_path: str | os.PathLike[str] | None = None,
        model_content: bytes | Model | None = None,
        num_threads: int | None = None,
        experimental_preserve_all_tensors: bool = False,
        backend: str = "auto",
        limits: Limits | None = None,
    ) -> None:
        source = model_content if model_path is None else model_path
        assert source is not None
        self.model = source if isinstance(source, Model) else load(source)
        validate(self.model)
        self._session = Session(
            self.model,
            backend,
            num_threads or 1,
            limits,
            preserve_all_tensors=experimental_preserve_all_tensors,
        )
        self._graph = self._session.graphs[0]
        self._shapes = {index: self._graph.spec.tensors[index].shape for index in self._graph.spec.inputs}
        self._first: Stage | None = None
        self._last: Stage | None = None

    def allocate_tensors(self) -> None:
        self._session.check_support()
        self._first = self._last = self._session.enter(0, [self._shapes[i] for i in self._graph.spec.inputs])

    def resize_tensor_input(self, input_index: int, tensor_size: Sequence[int]) -> None:
        self._shapes[input_index] = tuple(map(int, tensor_size))

    def set_tensor(self, tensor_index: int, value: Array) -> None:
        assert self._first
        self._first.feed([tensor_index], [value])

    def invoke(self) -> None:
        assert self._first
        self._session.has_run = True
        self._last = self._first.finish()

    def get_tensor(self, tensor_index: int) -> Array:
        assert self._last and self._last.holds(tensor_index)
        return self._last.tensors[tensor_index].view.array().copy()

    def __call__(self, *inputs: Array) -> Any:
        self._session.check_support()
        outputs = self._session.call(0, inputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def get_input_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._graph.spec.inputs]

    def get_output_details(self) -> list[dict[str, Any]]:
        return [self._details(index) for index in self._graph.spec.outputs]

    def _details(self, index: int) -> dict[str, Any]:
        tensor = (self._last and self._last.tensors.get(index)) or self._graph.declared(index)
        return {
            "name": tensor.spec.name,
            "index": index,
            "shape": np.array(self._shapes.get(index, tensor.shape), np.int32),
            "shape_signature": np.array(tensor.spec.shape_signature or tensor.shape, np.int32),
            "dtype": tensor.dtype.type,
            "quantization": (tensor.scale, tensor.zero_point)
            if tensor.is_quantized and tensor.scales.size == 1
            else (0.0, 0),
        }
