"""Asking an operator's Prepare for the shapes and types of its outputs, without running anything."""

from ..backends import Program
from ..ops import Dynamic, Node, Registration
from .recording.prepare import emit


def infer_outputs(registration: Registration, node: Node) -> bool:
    """Size the node's outputs, and type those that are `inferred`; False if only a run can size them.

    Outputs that follow from constants become constants, which later operators' Prepare can read.
    """
    try:
        emit(registration, node, Program())
    except Dynamic:
        return False
    return True
