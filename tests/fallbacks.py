"""What the native back end is expected to leave to Python. Any other such step fails its test."""

import pytest

from minirt.backends.steps import PythonStep

PYTHON_OPERATORS = """
    HASHTABLE_SIZE MULTINOMIAL NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 RANDOM_STANDARD_NORMAL
"""
IN_PYTHON_FOR_64_BITS = "ATAN2 COMPLEX_ABS COS FLOOR_MOD POW SIN TOPK_V2"
NOT_COMPILED = "float16", "complex64", "complex128", "object", "void16"


def is_expected(step):
    is_hook = isinstance(step, PythonStep) and not step.outputs
    name, is_wide = getattr(step.origins[0], "name", None), any(x.dtype.itemsize == 8 for x in step.inputs)
    is_listed = name in PYTHON_OPERATORS.split() or (is_wide and name in IN_PYTHON_FOR_64_BITS.split())
    return is_hook or is_listed or any(view.dtype.name in NOT_COMPILED for view in step.views())


def watch(patch):
    from minirt.backends.host.executable import Compiled

    usual = Compiled.__init__

    def checked(self, *args):
        usual(self, *args)
        if found := [step for step in self.python_steps if not is_expected(step)]:
            names = {f"{type(step).__name__} of {step.origins[0]}" for step in found}
            pytest.fail(f"ran in Python: {sorted(names)}; if that is meant, mark the test python_steps")

    patch(Compiled, "__init__", checked)
