"""Running a model: the interpreter, its stages, and the arena with its planner."""

from .interpreter import Interpreter

__all__ = ["Interpreter"]
