import json

import numpy as np
import pytest

from minirt import Builder
from minirt.analysis import profile_model
from minirt.analysis.profile import apportion
from minirt.interpreter import Timing
from minirt.ops import Site
from workbench import EXAMPLES

CONV, ADD, NEXT = Site(0, 0, "CONV_2D"), Site(0, 1, "ADD"), Site(0, 2, "CONV_2D")


def test_every_operator_appears_once_and_the_rows_add_up(backend):
    result = profile_model(EXAMPLES / "digits_int8.bin", runs=3, backend=backend)
    assert [place.index for row in result.rows for place in row.operators] == [0, 1, 3, 4]
    assert [place.name for place in result.free] == ["RESHAPE"]
    assert sum(row.seconds for row in result.rows) == pytest.approx(result.median_seconds)
    assert [row.multiply_accumulates for row in result.rows] == [4608, 18432, 2560, 0]
    whole, *events = json.loads(result.trace())["traceEvents"]
    assert [event["name"] for event in events] == [row.name for row in result.rows]
    assert events[-1]["ts"] + events[-1]["dur"] == pytest.approx(whole["dur"])


def test_fused_operators_share_a_row_without_the_overhead_of_timing():
    steps = {(CONV,): 1 + 1, (CONV, ADD, NEXT): 7 + 1, (NEXT,): 2 + 1}
    runs = [[Timing(sites, slowness * time) for sites, time in steps.items()] for slowness in (1, 50, 1)]
    assert apportion(runs, whole=10) == pytest.approx({(CONV, ADD): 8, (NEXT,): 2})


def test_work_is_counted_at_the_size_that_ran():
    b = Builder()
    b.output(b.fully_connected(b.input((-1, 4), np.float32), np.ones((3, 4), np.float32)))
    (row,) = profile_model(b.build(), [np.ones((5, 4))], runs=1, backend="numpy").rows
    assert row.multiply_accumulates == 5 * 4 * 3
