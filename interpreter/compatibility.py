"""Names that LiteRT scripts import, for choices that minirt does not have."""

import enum
from collections.abc import Mapping
from typing import Any

NO_DELEGATES = "minirt runs on the CPU with its own kernels; leave the delegate out"


class OpResolverType(enum.Enum):
    """Accepted and ignored: there is one set of kernels."""

    AUTO = 0
    BUILTIN = 1
    BUILTIN_REF = 2
    BUILTIN_WITHOUT_DEFAULT_DELEGATES = 3


class DelegateError(ValueError, OSError):
    """Scripts catch either type: LiteRT raises OSError for an absent library, else ValueError."""


class Delegate:
    """Never loads, so that a script falls back to the CPU."""

    def __init__(self, library: str, options: Mapping[str, Any] | None = None) -> None:
        raise DelegateError(f"Failed to load delegate from {library}: {NO_DELEGATES}")


load_delegate = Delegate
