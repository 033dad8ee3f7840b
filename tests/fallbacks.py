"""What the native back end is expected to leave to Python. Any other such step fails its test."""

import pytest

from minirt.backends.steps import PythonStep

PYTHON_OPERATORS = """
    ATAN2 AudioSpectrogram BUCKETIZE COMPLEX_ABS COS CUMSUM FLOOR_MOD HASHTABLE_LOOKUP HASHTABLE_SIZE
    LOCAL_RESPONSE_NORMALIZATION MULTINOMIAL Mfcc NON_MAX_SUPPRESSION_V4 NON_MAX_SUPPRESSION_V5 POW
    RANDOM_STANDARD_NORMAL SCATTER_ND SEGMENT_SUM SIN SPARSE_TO_DENSE SignalIrfft SignalRfft
    TFLite_Detection_PostProcess TOPK_V2 UNSORTED_SEGMENT_MAX UNSORTED_SEGMENT_MIN UNSORTED_SEGMENT_PROD
    UNSORTED_SEGMENT_SUM
"""
NOT_COMPILED = "float16", "complex64", "complex128", "object", "void16"


def is_expected(step):
    is_hook = isinstance(step, PythonStep) and not step.outputs
    is_listed = getattr(step.origins[0], "name", None) in PYTHON_OPERATORS.split()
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
