from dataclasses import replace

import numpy as np
import pytest

import minirt
from arenas import Network, bottleneck, chain, measure, random_inputs
from minirt import schema
from minirt.analysis import shrink_model
from minirt.analysis.shrink import choose
from oracles import assert_same, run_litert, run_micro


@pytest.mark.parametrize("dtype", [np.float32, np.int8, np.int16])
def test_micro_needs_far_less_arena_for_the_same_answers(dtype, capfd):
    data = schema.dump(model := bottleneck(dtype))
    shrunk, inputs = shrink_model(data), random_inputs(model)
    measured = measure(shrunk.data, capfd, shrunk.after.micro_recommended_bytes)
    assert measured["head"] == shrunk.after.micro_head_bytes
    assert measured["total"] < measure(data, capfd)["total"] / 1.8
    assert shrunk.after.multiply_accumulates <= 1.25 * shrunk.before.multiply_accumulates
    assert shrunk.new_operators == ["CONCATENATION", "PAD", "SLICE"]
    np.testing.assert_array_equal(run_micro(shrunk.data, inputs), run_micro(data, inputs))
    assert_same(run_litert(shrunk.data, inputs)[0], run_litert(data, inputs)[0])


def test_a_budget_gets_the_least_work_that_fits():
    model = bottleneck()
    smallest = shrink_model(model)
    least, most = smallest.after.micro_recommended_bytes, smallest.before.micro_recommended_bytes
    between = shrink_model(model, budget=(least + most) // 2)
    assert between.fits
    assert between.after.multiply_accumulates < smallest.after.multiply_accumulates
    assert shrink_model(model, budget=most).new_operators == []
    assert shrink_model(model, budget=least).fits
    too_small = shrink_model(model, budget=least // 2)
    assert (too_small.fits, too_small.data) == (False, smallest.data)


def test_no_extra_work_is_added_if_none_is_allowed():
    shrunk = shrink_model(bottleneck(), max_extra_work=0)
    assert shrunk.after.multiply_accumulates <= shrunk.before.multiply_accumulates


def test_branches_are_finished_one_at_a_time():
    net = Network(np.float32, (1, 4))
    wide = [net.dense(net.image, 400) for _ in range(4)]
    shrunk = shrink_model(net.finish(*[net.dense(x, 4) for x in wide]))
    assert shrunk.changes[0] == "reordered independent operators"
    assert shrunk.after.micro_head_bytes == 1600 + 4 * 16


def test_a_model_that_cannot_shrink_comes_back_as_it_was():
    for data in (schema.dump(chain([8, 16, 4])), shrink_model(chain([432, 288, 288, 576, 144])).data):
        shrunk = shrink_model(data)
        assert (shrunk.data, shrunk.changes, shrunk.after) == (data, [], shrunk.before)


def test_signatures_and_metadata_are_kept_and_an_edit_drops_the_plan():
    model = chain([432, 288, 288, 576, 144])
    model.metadata.append(schema.Metadata("author", len(model.buffers)))
    model.buffers.append(schema.Buffer(b"someone"))
    shrunk = schema.load(shrink_model(model).data)
    assert shrunk.metadata_bytes("author") == b"someone"
    assert [entry.name for entry in shrunk.signature_defs[0].inputs] == ["image"]
    assert schema.stored_plan(shrunk)
    assert schema.stored_plan(minirt.expose(shrunk, shrunk.subgraphs[0].operators[0].outputs[0])) is None


def test_a_rewrite_that_changes_the_answers_is_refused(monkeypatch):
    def with_stripes_reversed(*arguments, striped=choose.striped):
        model = striped(*arguments)
        model.subgraphs[0].operators = [
            replace(each, inputs=each.inputs[::-1]) if model.operator_name(each) == "CONCATENATION" else each
            for each in model.subgraphs[0].operators
        ]
        return model

    monkeypatch.setattr(choose, "striped", with_stripes_reversed)
    with pytest.raises(minirt.ModelError, match="answers differently"):
        shrink_model(bottleneck())
