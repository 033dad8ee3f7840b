import numpy as np

from arenas import Network, chain
from minirt import Builder
from minirt.analysis import memory_report


def test_the_peak_is_the_largest_set_alive_and_inputs_die():
    report = memory_report(chain([432, 288, 288, 576, 144]))
    assert report.arena_bytes == report.lower_bound_bytes == 288 + 576 < report.micro_head_bytes
    assert (report.peak.operator, report.peak.name) == (2, "FULLY_CONNECTED")
    assert [tensor.bytes for tensor in report.peak.tensors] == [576, 288]
    assert report.dynamic_tensors == report.notes == []


def test_a_size_known_only_at_run_time_is_named_dynamic():
    builder = Builder()
    padded = builder.pad(builder.input((2, 3)), builder.input((2, 2), np.int32), name="padded")
    builder.output(builder.relu(padded, name="result"))
    report = memory_report(builder.to_bytes())
    assert report.dynamic_tensors == ["padded", "result"]
    assert all(tensor.bytes > 0 for tensor in report.tensors)
    assert "dynamic shapes" in report.notes[0]


def test_an_open_batch_is_not_dynamic_but_an_open_height_is():
    for shape, is_dynamic in [((None, 8, 8, 3), False), ((1, None, 8, 3), True)]:
        net = Network(np.float32, shape)
        assert bool(memory_report(net.finish(net.conv(net.image, 4))).dynamic_tensors) == is_dynamic


def test_scratch_that_is_not_modelled_is_said_so():
    builder = Builder()
    builder.output(builder.op("ethos-u", builder.input((4,)), shape=(4,)))
    assert memory_report(builder.build()).notes[-1:] == [
        "The scratch memory of ethos-u is not modelled: allow more."
    ]
