"""What the check for TFLite Micro reports."""

from dataclasses import dataclass, replace
from typing import Literal

Kind = Literal[
    "invalid",  # minirt itself refuses the model
    "unchecked",  # minirt lacks the operator or its type, and TFLite Micro may have it
    "operator",  # there is no kernel
    "type",
    "hybrid",  # integer weights on float data
    "indices",  # their type
    "dynamic",  # a shape is known only at run time
    "stale_shape",  # the file stores another shape than the operator gives
    "shape",
    "rank",
    "inputs",  # their number
    "bias",
    "activation",
    "option",
    "quantization",  # a scale or a zero point
    "sparse",
    "state",
    "signature",
    "arithmetic",  # the kernel's formula is wrong
]
Kernels = Literal["reference", "CMSIS-NN"]
Reason = tuple[Kind, str]
"""A kind and a message. A kernel's rule gives the rest of a sentence that starts "TFLite Micro"."""


@dataclass
class Finding:
    """One sentence about one kind of operator, and where it holds: (subgraph, operator index) pairs.

    A finding about the whole file has no operator and no places.
    """

    operator: str
    kind: Kind
    message: str
    places: list[tuple[int, int]]
    kernels: Kernels = "reference"

    def __str__(self) -> str:
        if not self.places:
            return self.message
        subgraph, index = self.places[0]
        where = f"operator {index}" + (f" of subgraph {subgraph}" if subgraph else "")
        others = f" and {len(self.places) - 1} more" if self.places[1:] else ""
        return f"{self.operator} ({where}{others}): {self.message}"


def merged(findings: list[Finding]) -> list[Finding]:
    """One finding for each sentence about each kind of operator, with all its places."""
    groups: dict[tuple[str, str], Finding] = {}
    for each in findings:
        groups.setdefault((each.operator, each.message), replace(each, places=[])).places += each.places
    return list(groups.values())
