"""Refusing threads that use one interpreter at the same time, and would get each other's answers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from threading import get_ident

ADVICE = "give each thread its own interpreter, or hold a lock from set_tensor() to get_tensor()"
NOT_RUN = 1 << 29


class Guard:
    """One thread may hand an interpreter on to another, at any point between two calls.

    The commonest calls test and set these fields themselves, since on a tiny model a method call costs as
    much as the arithmetic. Python switches threads only at calls and loops, so never between the two.
    """

    def __init__(self) -> None:
        self.user: int | None = None  # the thread that is inside a call
        self.setters: dict[int, int] = {}  # by tensor, the thread that set it last
        self.unread = 0  # outputs of the last run that nobody has read; NOT_RUN after an input was set
        # Pairs of a thread and a tensor that it set, which another replaced before it had its answer.
        self.replaced_inputs: set[tuple[int, int]] = set()
        self.is_contested = False  # whether there has ever been such a pair; a flag is quicker to test

    @contextmanager
    def held(self) -> Iterator[None]:
        thread = get_ident()
        while self.user is not None:
            self.check_idle()
        self.user = thread
        try:
            yield
        finally:
            self.user = None

    def check_idle(self) -> None:
        if (user := self.user) in sys._current_frames():
            raise RuntimeError(f"This interpreter is running already: {ADVICE}")
        if self.user == user:  # that thread was left behind by a fork
            self.user = None

    def check_inputs(self) -> None:
        """Before a run and after a read, the inputs must still be those that this thread set."""
        thread = get_ident()
        if replaced := {pair for pair in list(self.replaced_inputs) if pair[0] == thread}:
            self.replaced_inputs -= replaced
            raise RuntimeError(f"Another thread has replaced the inputs that this one set: {ADVICE}")

    def claim_inputs(self, *indices: int) -> None:
        """The user is about to change some tensors."""
        if self.unread <= 0:  # whoever set them before has had their answer
            self.setters.clear()
        thread = get_ident()
        for index in indices:
            if index in self.setters:
                self.replaced_inputs.add((self.setters[index], index))
                self.is_contested = True
            self.setters[index] = thread
            self.replaced_inputs.discard((thread, index))
