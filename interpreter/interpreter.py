"""`Interpreter`: LiteRT's Python API, and a little more."""

import copy
import operator
import os
from collections.abc import Callable, Iterable, Sequence
from threading import get_ident
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ..backends import Array
from ..ops import Limits, Registration, Site
from ..schema import Model, load, validate
from .collector import collector_paused
from .compatibility import NO_DELEGATES, OpResolverType
from .details import Details, operator_details
from .guard import NOT_RUN, Guard
from .recording.recorder import Recorder
from .runner import Runner
from .session import Session
from .settings import Hook, Settings
from .signatures import SignatureRunner, tensors_by_name
from .timing import Timing


class Interpreter:
    """Runs a .tflite model. The positional arguments are LiteRT's; its other experiments change nothing here.

    `operators` add to the registry or replace its entries, for this interpreter alone.
    `hook(site, inputs, outputs)` is called after each operator.
    `expected_runs` lets the `auto` back end skip a compilation that so few runs would not repay.
    """

    def __init__(
        self,
        model_path: str | bytes | os.PathLike[str] | None = None,
        model_content: bytes | Model | None = None,
        experimental_delegates: Sequence[object] | None = None,
        num_threads: int | None = None,
        experimental_op_resolver_type: object = OpResolverType.AUTO,
        experimental_preserve_all_tensors: bool = False,
        experimental_disable_delegate_clustering: bool = False,
        experimental_default_delegate_latest_features: bool = False,
        experimental_compress_quantization_zero_points: bool = False,
        experimental_disable_delegate_node_fusion: bool = False,
        experimental_force_delegate_node_profiling: bool = False,
        *,
        backend: str = "auto",
        limits: Limits | None = None,
        operators: Iterable[Registration] = (),
        hook: Hook | None = None,
        expected_runs: int | None = None,
    ) -> None:
        if getattr(experimental_op_resolver_type, "name", None) not in OpResolverType.__members__:
            raise ValueError(f"Unrecognized op resolver type: {experimental_op_resolver_type!r}")
        if num_threads is not None and not (isinstance(num_threads, int) and num_threads >= 1):
            raise ValueError(f"num_threads should be an int >= 1, not {num_threads!r}")
        if experimental_delegates:
            raise ValueError(f"Cannot use a delegate: {NO_DELEGATES}")
        settings = Settings(
            backend,
            num_threads or 1,
            limits or Limits(),
            tuple(operators),
            hook,
            experimental_preserve_all_tensors,
            expected_runs,
        )
        with collector_paused():
            model = _load(model_path, model_content)
            self._open(Recorder(model, settings._replace(is_on_disk=_is_on_disk(model_path))))

    @property
    def backend(self) -> str:
        """ "native" or "numpy": what runs the model at its present shapes. It needs allocate_tensors()."""
        return self._main.backend()

    def allocate_tensors(self) -> None:
        """Size every tensor, plan the memory and compile. Does nothing if no input was resized."""
        with self._guard.held():
            self._main.allocate()

    def resize_tensor_input(self, input_index: int, tensor_size: ArrayLike, strict: bool = False) -> None:
        """Give an input a new shape. With `strict`, only dimensions that the model leaves open may change."""
        input_index, sizes = operator.index(input_index), np.array(tensor_size, np.int64)
        if sizes.ndim != 1:
            raise ValueError(f"A shape is a list of sizes, not {tensor_size!r}")
        with self._guard.held():
            self._main.resize(input_index, tuple(sizes.tolist()), strict)
            self._guard.claim_inputs(input_index)
            self._guard.unread = NOT_RUN

    # On a tiny model the next three methods are all the time there is, so each has its usual case inline.

    def set_tensor(self, tensor_index: int, value: Any) -> None:
        """Copy a value of the right type and shape into an input or a variable."""
        guard, thread = self._guard, get_ident()
        while guard.user is not None:
            guard.check_idle()
        guard.user = thread
        try:
            try:
                is_written = self._writers[tensor_index](value)
            except (KeyError, TypeError):  # its first value, or an index that is a 0-d array
                tensor_index, is_written = operator.index(tensor_index), False
            if not is_written:
                self._main.write(tensor_index, value)
            if guard.setters.get(tensor_index) != thread:
                guard.claim_inputs(tensor_index)
            guard.unread = NOT_RUN
        finally:
            guard.user = None

    def invoke(self) -> None:
        """Run the model. The inputs keep their values."""
        guard, thread = self._guard, get_ident()
        while guard.user is not None:
            guard.check_idle()
        guard.user = thread
        try:
            if guard.is_contested:
                guard.check_inputs()
            try:
                run = self._main.run  # CPython is slower to call an attribute as if it were a method
                run()
            except BaseException:
                self._main.invalidate()
                raise
            guard.unread = self._output_count
        finally:
            guard.user = None

    def get_tensor(self, tensor_index: int, subgraph_index: int = 0) -> Any:
        """A copy of a tensor's value."""
        try:
            reader = self._readers[tensor_index] if subgraph_index == 0 else None
        except (KeyError, TypeError):  # its first reading, or an index that is a 0-d array
            reader = None
        if reader is None:
            value = self._runner(subgraph_index).read(operator.index(tensor_index))
        else:
            value = reader()
        guard = self._guard
        # A hook may look at tensors during its own thread's run.
        if guard.user is not None and guard.user != get_ident():
            guard.check_idle()
        if guard.is_contested:
            guard.check_inputs()
        guard.unread -= 1
        return value

    def tensor(self, tensor_index: int) -> Callable[[], Array]:
        """A function that gives a tensor's elements in place. Old arrays stay safe to touch, but go stale."""
        return lambda: self._main.array(tensor_index).view()

    def __call__(self, *inputs: Any) -> Any:
        """Resize and allocate as needed, run, and give the output, or a tuple if there are several."""
        if len(inputs) != len(self._inputs):
            raise ValueError(f"The model takes {len(self._inputs)} inputs, but got {len(inputs)}")
        outputs = self._main.call(self._inputs, inputs, self._outputs, True)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def timings(self) -> list[Timing]:
        """Invoke, and give the seconds spent in each step, with the operators that it works for."""
        with self._guard.held():
            return self._main.timings()

    def python_operators(self) -> list[Site]:
        """The operators for which native code returns to Python, at the present shapes."""
        return self._main.python_operators()

    def reset_all_variables(self) -> None:
        """Reset the layers' state, such as an LSTM's. As in LiteRT, resource variables keep their values."""
        with self._guard.held():
            self._recorder.reset_variables(range(self.num_subgraphs()))

    def reset_state(self) -> None:
        """Forget every earlier run: reset resource variables and tables too, and run CALL_ONCE again."""
        with self._guard.held():
            for state in self._recorder.resources.values():
                state.reset()

    def get_input_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._inputs]

    def get_output_details(self) -> list[Details]:
        return [self._main.details(index) for index in self._outputs]

    def get_tensor_details(self, subgraph_index: int = 0) -> list[Details]:
        runner = self._runner(subgraph_index)
        return [runner.details(index) for index in range(len(runner.graph.spec.tensors))]

    def num_subgraphs(self) -> int:
        return len(self.model.subgraphs)

    def get_signature_list(self) -> dict[str, dict[str, list[str]]]:
        """For each signature, the names of its inputs and outputs."""
        signatures = self._get_full_signature_list().items()
        return {key: {role: list(names) for role, names in roles.items()} for key, roles in signatures}

    def get_signature_runner(self, signature_key: str | None = None) -> SignatureRunner:
        """A function that runs a signature. The key may be left out if there is only one."""
        if signature_key is None:
            keys = list(self._get_full_signature_list())
            if len(keys) != 1:
                raise ValueError(f"signature_key is None, but the model has {len(keys)} signatures: {keys}")
            signature_key = keys[0]
        return SignatureRunner(self, signature_key)

    # Private in LiteRT too, but much used.

    def _get_full_signature_list(self) -> dict[str, dict[str, dict[str, int]]]:
        return {found.signature_key: tensors_by_name(found) for found in self.model.signature_defs}

    def _get_tensor_details(self, tensor_index: int, subgraph_index: int = 0) -> Details:
        return self._runner(subgraph_index).details(tensor_index)

    def _get_op_details(self, op_index: int) -> Details:
        op_index = operator.index(op_index)
        if not 0 <= op_index < (count := len(self._main.graph.sites)):
            raise ValueError(f"Invalid node index {op_index}: there are {count} operators")
        return operator_details(self.model, op_index)

    def _get_ops_details(self) -> list[Details]:
        return [self._get_op_details(position) for position in range(len(self._main.graph.sites))]

    def _open(self, recorder: Recorder) -> None:
        self.model, self._recorder = recorder.model, recorder
        self._session, self._guard = Session(recorder), Guard()
        self._main = Runner(self._session, self._guard, 0)
        self._runners = {0: self._main}
        self._writers, self._readers = self._main.writers, self._main.readers
        self._inputs, self._outputs = self._main.graph.spec.inputs, self._main.graph.spec.outputs
        self._output_count = len(self._outputs)

    def _runner(self, subgraph: int) -> Runner:
        subgraph = operator.index(subgraph)
        if subgraph not in self._runners:
            if not 0 <= subgraph < self.num_subgraphs():
                raise ValueError(
                    f"subgraph_index {subgraph} is out of range: there are {self.num_subgraphs()}"
                )
            self._runners[subgraph] = Runner(self._session, self._guard, subgraph)
        return self._runners[subgraph]

    def __getstate__(self) -> tuple[Any, ...]:
        runners = {subgraph: runner.save() for subgraph, runner in self._runners.items()}
        changing = copy.deepcopy((self._recorder.resources, self._session.policy))
        return self.model, self._recorder.settings, changing, runners

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        model, settings, changing, runners = state
        resources, policy = copy.deepcopy(changing)  # a pickle may only lend its arrays
        self._open(Recorder(model, settings, resources))
        self._session.policy = policy  # so that the copy gives each shape to the same back end
        for subgraph, saved in runners.items():
            self._runner(subgraph).restore(*saved)

    def __del__(self) -> None:
        """Operators refer back to their recorder. Cutting those cycles frees the memory now."""
        if hasattr(self, "_runners"):
            for owner in (self._session, self._recorder, *self._runners.values()):
                vars(owner).clear()


class InterpreterWithCustomOps(Interpreter):
    """LiteRT's way in for kernels in C, which minirt cannot load."""

    def __init__(self, custom_op_registerers: Sequence[object] | None = None, **keywords: Any) -> None:
        if custom_op_registerers:
            raise ValueError(
                "minirt cannot load LiteRT's kernels; pass operators=[minirt.custom_operator(...)]"
            )
        super().__init__(**keywords)


def _is_on_disk(path: Any) -> bool:
    """A pipe or a file in memory has a path too, but that leads to no file."""
    return _is_path(path) and os.path.isfile(os.path.realpath(path))  # noqa: PTH113 - it never raises


def _is_path(source: object) -> bool:
    """Bytes may be a model or a path. A model always holds a zero byte, and a path never."""
    return bool(source) and (
        b"\0" not in source if isinstance(source, bytes) else isinstance(source, str | os.PathLike)
    )


def _load(path: str | bytes | os.PathLike[str] | None, content: bytes | Model | None) -> Model:
    if isinstance(path, bytes) and _is_path(path):
        path = os.fsdecode(path)
    if path and content:
        raise ValueError("Can't both provide `model_path` and `model_content`")
    if not (source := path or content):
        raise ValueError("`model_path` or `model_content` must be specified")
    model = source if isinstance(source, Model) else load(source)
    validate(model)
    return model
