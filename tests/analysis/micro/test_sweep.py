"""The verdict against the tflite-micro package, on random models of every operator."""

import os
from contextlib import suppress

import numpy as np
import pytest

from micro_cases import RECIPES, TYPES, USUAL_TYPES, Case
from micro_process import run_isolated
from minirt.analysis import check_micro
from minirt.analysis.micro.kernels import KERNELS, UNMODELLED
from minirt.schema import ModelError
from oracles import assert_same, minirt_runner

pytest.importorskip("tflite_micro")
SEEDS = int(os.environ.get("MINIRT_SWEEP_SEEDS", "6"))  # for each operator and usual type


def draw():
    for name in RECIPES:
        for number, kind in enumerate(TYPES):
            for seed in range(SEEDS if kind in USUAL_TYPES else 1 + SEEDS // 10):
                with suppress(ModelError):
                    yield f"{name}, {kind}, seed {seed}", Case(name, kind, [*name.encode(), number, seed])


def is_same(case, theirs):
    run = minirt_runner(case.b, "numpy")
    try:
        for inputs, expected in zip(case.runs, theirs, strict=True):
            for ours, other in zip(run(inputs), expected, strict=True):
                assert_same(ours, other)
    except (AssertionError, ValueError):
        return False
    return True


def test_every_kernel_has_a_recipe():
    """The filter bank's operators need tables that fit together: tests/ops/signal runs them on Micro."""
    filter_bank = {"SignalFilterBank", "SignalFilterBankSpectralSubtraction", "SignalFilterBankSquareRoot"}
    assert KERNELS.keys() - RECIPES.keys() == {*UNMODELLED, *filter_bank, "SignalPCAN"}


def test_the_verdict_is_true():
    cases = dict(draw())
    results = run_isolated([(c.b.to_bytes(), c.runs, len(c.b.graph.outputs)) for c in cases.values()])
    untrue, false_alarms, cleared = [], [], 0
    for (label, case), theirs in zip(cases.items(), results, strict=True):
        report = check_micro(case.b.build())
        warnings = " ".join(each.message for each in report.warnings if each.kernels == "reference")
        if isinstance(theirs, str):
            if report.runs and "aborts if" not in warnings:  # it then depends on the values
                untrue.append(f"{label} fails: {theirs}")
            continue
        with np.errstate(all="ignore"):
            same = is_same(case, theirs)
        if report.runs and not warnings:
            cleared += 1
            untrue += [] if same else [f"{label} answers differently"]
        elif same and not report.runs:
            false_alarms.append(label)
    assert not untrue
    assert cleared > len(cases) / 3
    # TFLite Micro is sometimes right by luck, as when it reads the low half of a lone INT64 index.
    assert len(false_alarms) < len(cases) / 50, false_alarms
