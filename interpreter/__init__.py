"""Running a model: the interpreter, its stages, and their arenas."""

from .compatibility import Delegate, OpResolverType, load_delegate
from .interpreter import Interpreter, InterpreterWithCustomOps
from .signatures import SignatureRunner
from .timing import Timing

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "Timing",
    "load_delegate",
]
