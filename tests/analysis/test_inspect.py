import pytest

from minirt.analysis import inspect_model
from twins import residual
from workbench import EXAMPLES

WEIGHTS, BIASES = 4 * 3 * 3 * (2 + 4 + 4), 3 * 4


@pytest.mark.parametrize(("kind", "width"), [("float", 4), ("float16", 2), ("hybrid", 1), ("int8", 1)])
def test_weights_count_once_however_they_are_stored(kind, width):
    result = inspect_model(residual(kind))
    assert [each.parameters for each in result.operators if each.parameters] == [76, 148, 148]
    assert (result.parameters, result.parameter_bytes) == (WEIGHTS + BIASES, width * WEIGHTS + 4 * BIASES)
    assert result.multiply_accumulates == 6 * 6 * WEIGHTS


def test_ports_and_signatures_are_those_that_litert_reports():
    path = str(EXAMPLES / "digits_int8.bin")
    litert = pytest.importorskip("ai_edge_litert.interpreter").Interpreter(path)
    result = inspect_model(path)
    details = litert.get_input_details() + litert.get_output_details()
    assert [(x.name, list(x.shape), (*x.scales, *x.zero_points)) for x in result.inputs + result.outputs] == [
        (x["name"], x["shape"].tolist(), x["quantization"]) for x in details
    ]
    signatures = {x.key: {"inputs": [*x.inputs], "outputs": [*x.outputs]} for x in result.signatures}
    assert signatures == litert.get_signature_list()
