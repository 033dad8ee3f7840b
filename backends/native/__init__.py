"""The native back end. A program's steps pass through these files in turn:

lowering (with tracer, recipes and contraction) -> fusion -> kernel (with schedule) -> loops (with
arithmetic and vectors) -> machine -> compiled, which links the calls for the dispatcher.
"""

from .compiled import Compiled

__all__ = ["Compiled"]
