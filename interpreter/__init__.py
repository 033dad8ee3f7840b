"""Running a model: the interpreter, its stages, and the arena with its planner."""

from .compatibility import Delegate, OpResolverType, load_delegate
from .interpreter import Interpreter, InterpreterWithCustomOps
from .runner import Timing
from .signatures import SignatureRunner

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "Timing",
    "load_delegate",
]
