"""The routine that runs a program: its calls, jumps and checks, with every address worked out."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ...steps import Check, Jump, Label, Step
from ...view import Buffer, View
from ..ir.statements import BYTE, INT, POINTER, Operand, Routine, Writer, literal
from ..passes.grouping import NestGroup
from ..schedule.band_order import SLIDE_ALIGNMENT, SLIDE_BYTES
from .module import Module
from .tiles import TiledNest
from .walk import WORD, Argument


class _Slide(NamedTuple):
    """A window moves on through its buffer, and the bytes that are still live are copied to its start."""

    buffer: Buffer
    distance: int
    blocks: int  # of SLIDE_BYTES


class Driver:
    """It returns 0, or one more than the place in `checks` of the one that failed."""

    def __init__(
        self, module: Module, scratch: Mapping[Buffer, int] | None, state: Mapping[Buffer, int]
    ) -> None:
        self.checks: list[Check] = []
        self._module, self._writer = module, Writer()
        homes = {"scratch": scratch, "state": state}.items()
        self._homes = [
            (self._writer.parameter(name), offsets) for name, offsets in homes if offsets is not None
        ]

    def write(self, steps: Sequence[Step], checked: bool = True) -> Routine:
        writer = self._writer
        self._module.find_shared(
            tiled.routine for step in steps if isinstance(step, NestGroup) for tiled in step.nests
        )
        labels = {step: f"label{n}" for n, step in enumerate(s for s in steps if isinstance(s, Label))}
        for step in steps:
            if isinstance(step, Label):
                writer.do("label", detail=labels[step])
                continue
            with writer.nested("block"):
                if isinstance(step, NestGroup):
                    self._chain(step) if step.events[1:] else self._call(step.nests[0], literal(0), {})
                elif isinstance(step, Jump) and not step.inputs:
                    writer.do("goto", detail=labels[step.target])
                else:
                    with writer.nested("when", self._is_false(step.inputs[0])):
                        if isinstance(step, Jump):
                            writer.do("goto", detail=labels[step.target])
                        else:
                            assert isinstance(step, Check)
                            self.checks.append(step)
                            writer.do("return", literal(len(self.checks)))
        if checked:
            writer.do("return", literal(0))
        return writer.routine(INT if checked else None)

    def _is_false(self, flag: View) -> Operand:
        byte = self._writer.emit("load", BYTE, self._pointer(flag.buffer, flag.offset), detail=(0, 1))
        return self._writer.emit("equal", np.bool_, byte, literal(0, BYTE))

    def _pointer(self, buffer: Buffer, offset: int) -> Operand:
        for start, offsets in self._homes:
            if buffer in offsets:
                return self._writer.moved(start, offsets[buffer] + offset)
        assert buffer.constant and buffer.storage is not None
        return self._writer.moved(self._symbol(buffer.storage.tobytes()), offset)

    def _symbol(self, data: bytes) -> Operand:
        return self._writer.emit("symbol", POINTER, detail=self._module.constant(data))

    def _call(self, tiled: TiledNest, band: Operand, slid: Mapping[Buffer, Operand]) -> None:
        writer = self._writer

        def pointer(argument: Argument) -> Operand:
            found = self._pointer(argument.buffer, argument.offset)
            if argument.stride and not band.literal:
                found = writer.emit(
                    "offset", POINTER, found, writer.emit("multiply", INT, band, literal(argument.stride))
                )
            return (
                writer.emit("offset", POINTER, found, slid[argument.buffer])
                if argument.buffer in slid
                else found
            )

        name, numbers = self._module.routine(tiled.routine, tiled.nest.origins)
        writer.do("call", *map(pointer, tiled.arguments()), *numbers, detail=name)

    def _chain(self, group: NestGroup) -> None:
        """A loop over a table that has two bytes for each event: what to do, and for which band."""
        writer, (events, slides) = self._writer, _with_slides(group)
        # How far each window has moved through its buffer, as a negative number of bytes.
        slid = {
            buffer: writer.variable("slid", literal(0)) for buffer in dict.fromkeys(s.buffer for s in slides)
        }
        event = writer.variable("event", self._symbol(bytes(byte for pair in events for byte in pair)))
        with writer.nested("repeat", literal(len(events))):
            action, band = (
                writer.emit("cast", INT, writer.emit("load", BYTE, event, detail=(n, 1))) for n in (0, 1)
            )
            writer.move(event, 2)
            with writer.nested("switch", action):
                for number, tiled in enumerate(group.nests):
                    with writer.nested("case", detail=number):
                        self._call(tiled, band, slid)
                for number, slide in enumerate(slides, len(group.nests)):
                    with writer.nested("case", detail=number):
                        self._slide(slide, slid[slide.buffer], group)

    def _slide(self, slide: _Slide, slid: Operand, group: NestGroup) -> None:
        buffer, distance, blocks = slide
        self._writer.assign(slid, "subtract", slid, literal(distance))
        if blocks:  # a profile charges the copy to the window's first reader
            readers = [t.nest for t in group.nests if any(view.buffer is buffer for view in t.nest.inputs)]
            name, _ = self._module.routine(_slide_routine(), readers[0].origins[:1] if readers else ())
            ends = self._pointer(buffer, 0), self._pointer(buffer, distance)
            self._writer.do("call", *ends, literal(blocks), detail=name)


def _with_slides(group: NestGroup) -> tuple[list[tuple[int, int]], list[_Slide]]:
    """The events, with a slide wherever the next would pass a window's end; and the distinct slides."""
    before: list[list[_Slide]] = [[] for _ in group.events]
    for buffer, size in group.windows.items():
        (low, high), start = (part.tolist() for part in group.touched_bytes[buffer].live()), 0
        for at in range(len(high)):
            if high[at] > start + size:
                distance = low[at] - low[at] % SLIDE_ALIGNMENT - start
                start += distance
                live = max(high[at - 1] - start, 0) if at else 0
                before[at].append(_Slide(buffer, distance, -(-live // SLIDE_BYTES)))
    slides = list(dict.fromkeys(slide for some in before for slide in some))
    numbers = {slide: number for number, slide in enumerate(slides, len(group.nests))}
    events = []
    for some, event in zip(before, group.events, strict=True):
        events += [*((numbers[slide], 0) for slide in some), event]
    return events, slides


def _slide_routine() -> Routine:
    writer = Writer()
    target, source, blocks = (
        writer.parameter("output"),
        writer.parameter("input"),
        writer.parameter("blocks", INT),
    )
    with writer.nested("repeat", blocks):
        words = {
            at: writer.emit("load", INT, source, detail=(at, WORD)) for at in range(0, SLIDE_BYTES, WORD)
        }
        for at, word in words.items():
            writer.do("store", target, word, detail=(at, WORD))
        writer.move(source, SLIDE_BYTES)
        writer.move(target, SLIDE_BYTES)
    return writer.routine()
