"""A model as one static program, or the reasons why a microcontroller cannot run it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from ...backends import Shape, Step, View
from ...backends.compiler.device_pipeline import NeedsPythonError
from ...backends.compiler.targets.cores import CORES
from ...backends.compiler.targets.microcontroller import Core
from ...backends.device.firmware import Firmware, build_firmware
from ...backends.device.object_file import ObjectFile, object_file
from ...backends.steps import PythonStep
from ...interpreter.recording.recorder import Recorder
from ...interpreter.support import record_checked
from ...models import drop_constant_channels
from ...ops import NeedsValue, UnsupportedError
from ...schema import Model, ModelError, escape_controls, validate
from ..data.ports import Port, Shapes, assign_shapes, find_ports, unsized_inputs
from ..graph.entry import entered_at, signature_subgraph, with_shapes
from ..graph.prepared import prepare_nodes

DYNAMIC = "only a run can tell its output's size; give the model static shapes, or cut it before this"
IN_PYTHON = "minirt runs it in Python; cut the model there with minirt.cut, and do that part in the firmware"


class Build(NamedTuple):
    firmware: Firmware
    object: ObjectFile

    @property
    def ram_bytes(self) -> int:
        return self.firmware.arena_bytes + self.object.stack_bytes


class StaticProgram(NamedTuple):
    steps: list[Step]
    inputs: list[View]
    outputs: list[View]

    def build(self, name: str, core: Core, ram_bytes: int | None, shares_code: bool = True) -> Build:
        """The fastest code or, if that passes `ram_bytes`, whichever takes least memory."""

        def attempt(tight: bool) -> Build:
            try:
                firmware = build_firmware(name, core, *self, tight=tight, shares_code=shares_code)
            except NeedsPythonError as error:
                raise _refusal(map(_why_in_python, error.steps)) from None
            return Build(firmware, object_file(firmware))

        fastest = attempt(tight=False)
        if ram_bytes is None or fastest.ram_bytes <= ram_bytes:
            return fastest
        return min(fastest, attempt(tight=True), key=lambda build: build.ram_bytes)


def find_core(target: str, fpu: bool = True) -> Core:
    if target not in CORES:
        raise ValueError(f"there is no target '{target}': choose one of {', '.join(CORES)}")
    if not fpu and not CORES[target].float_registers:
        raise ValueError(f"--no-fpu would have no effect: the code for {target} assumes no FPU")
    return CORES[target] if fpu else CORES[target].without_fpu()


def program_for(
    model: Model, core: Core, signature: str | None, shapes: Shapes
) -> tuple[StaticProgram, Model]:
    """Also gives the model with these input shapes stored, so that samples are made to fit them."""
    ports = find_ports(model, signature)[0]
    sizes = _input_shapes(ports, shapes)
    validate(entered := entered_at(model, signature))
    if sizes == [port.shape for port in ports]:  # channels are proved constant for the stored shapes
        entered = drop_constant_channels(
            entered, multiple=4 if core.vector_bytes else 2 if core.has_pair_dot else 1
        )
    by_index = {port.index: size for port, size in assign_shapes(shapes, ports).items()}
    sized = with_shapes(model, signature_subgraph(model, signature), by_index)
    try:
        return _static_program(entered, sizes), sized
    except ModelError as error:
        for line in unsized_inputs(sized, signature):
            error.add_note(f"{line}: give its size with --shape")
        if sizes != [port.shape for port in ports] and not isinstance(error, UnsupportedError):
            error.add_note("`minirt fix --shape` can also change the sizes that the converter stored")
        raise


def size_warnings(sized: Model, signature: str | None) -> list[str]:
    """A size of 1 that only stands in for an open one is seldom what the user wants."""
    return [
        f"warning: {line}, and is compiled with 1 for each -1: see --shape"
        for line in unsized_inputs(sized, signature)
    ]


def _input_shapes(ports: Sequence[Port], shapes: Shapes) -> list[Shape]:
    given = assign_shapes(shapes, ports)
    if given and len(given) < len(ports) and not isinstance(shapes, Mapping):
        raise ValueError(
            f"the model has {len(ports)} inputs, but {len(given)} shapes were given: "
            "give one for each, or name the input, as in --shape NAME=1,96,96,3"
        )
    return [given.get(port, port.shape) for port in ports]


def _static_program(model: Model, shapes: Sequence[Shape]) -> StaticProgram:
    """Of the main subgraph, with inputs of these shapes."""
    recorder = Recorder(model)
    graph = recorder.graphs[0]
    given = dict(zip(graph.spec.inputs, shapes, strict=True))
    steps, _, tensors, end, dynamic = record_checked(
        recorder, 0, given, lambda: recorder.record(graph, graph.starting_tensors(given), outermost=True)
    )
    problems = [_why_in_python(step) for step in steps if isinstance(step, PythonStep)]
    if dynamic is not None:
        cause = f"it needs the values of {dynamic.tensor}, so " if isinstance(dynamic, NeedsValue) else ""
        later = [
            graph.sites[at] for at, node in enumerate(prepare_nodes(model)[0]) if at > end and node.is_dynamic
        ]
        raise _refusal(
            [*problems, f"{graph.sites[end]}: {cause}{DYNAMIC}", *(f"{site}: {DYNAMIC}" for site in later)]
        )
    inputs, outputs = (
        [graph.tensor(index, tensors) for index in side] for side in (graph.spec.inputs, graph.spec.outputs)
    )
    if strings := [tensor for tensor in inputs + outputs if tensor.dtype.hasobject]:
        raise _refusal(
            [
                *problems,
                *(f"{x} is {x.spec.type}; cut the model so that it takes and gives numbers" for x in strings),
            ]
        )
    return StaticProgram(steps, [x.view for x in inputs], [x.view for x in outputs])


def _why_in_python(step: Step) -> str:
    odd = {
        view.dtype for view in step.views() if view.dtype.kind not in "biuf" or view.dtype.name == "float16"
    }
    if isinstance(step, PythonStep) or not odd:
        return f"{step.origins[0]}: {IN_PYTHON}"
    names = " and ".join(sorted("strings" if dtype.hasobject else dtype.name for dtype in odd))
    return f"{step.origins[0]}: it computes on {names}; convert the model to integers or float32"


def _refusal(problems: Iterable[str]) -> ModelError:
    lines = map(escape_controls, dict.fromkeys(problems))
    return UnsupportedError("\n  ".join(["minirt cannot compile this model for a microcontroller:", *lines]))
