"""Builds the most promising rewrites, measures each, and keeps the best."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from ...models import drop_constant_channels
from ...models.edit import drop_unused, without_plan
from ...schema import PLAN_METADATA, Model, dump, load
from ..data.c_arrays import ModelSource, model_bytes, open_model
from ..data.ports import unsized_inputs
from ..fix import verified_repair
from ..graph.entry import with_main
from ..graph.prepared import prepare_nodes, total_multiply_accumulates, with_computed_shapes
from ..graph.verify import verify
from ..memory import caveats, dynamic_tensors
from ..micro.arena import MicroArena, micro_arena, with_plan
from ..micro.check import check_micro, operator_names, resolver_lines
from .reorder import reorder
from .rewrite import striped
from .search import Choice, stripe_choices

FINALISTS = 6  # the estimates are accurate, so only this many of the best are built and measured
TAIL_ERROR = 64  # bytes by which a striped run's estimated tail may be wrong, so it must save more


@dataclass
class Footprint:
    """What a model costs under TFLite Micro. The tail, and so the total, is an estimate."""

    micro_head_bytes: int
    micro_tail_bytes: int
    micro_total_bytes: int
    micro_recommended_bytes: int
    flash_bytes: int
    multiply_accumulates: int


@dataclass
class Shrunk:
    """The new file's `data`, which is the old file's if there are no `changes`."""

    data: bytes = field(repr=False)
    before: Footprint
    after: Footprint
    fits: bool  # TFLite Micro will run it, and within the budget if there is one
    changes: list[str]
    new_operators: list[str]
    resolver: list[str]
    notes: list[str]


class _Candidate(NamedTuple):
    model: Model
    arena: MicroArena
    work: int
    choice: Choice


def shrink_model(
    source: ModelSource,
    budget: int | None = None,
    max_extra_work: float = 0.25,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> Shrunk:
    """The rewrite with the smallest arena; or, given a `budget` in bytes, the least work that fits it.

    It starts with the repairs of `fix_model`, and drops constant channels.
    `max_extra_work` limits the added multiply-accumulates, as a share of the model's own.
    """
    original, data = open_model(source), model_bytes(source)
    before = _footprint(original, data)
    model, changes = (original, []) if unsized_inputs(original) else verified_repair(original)
    model, dropped = _without_dead_channels(model)
    changes += dropped
    notes = caveats(model)
    if dynamic_tensors(model, prepare_nodes(model)) and not check_micro(model).runs:
        notes.append("The model has dynamic tensors, whose sizes are not known until it runs.")
    else:
        tidy = drop_unused(without_plan(model))
        base = reorder(tidy)
        most_work = before.multiply_accumulates * (1 + max_extra_work)
        best = _best_candidate(model, base, budget, most_work, progress)
        if best.model is not model:
            _verify(model, base, best.choice, load(dump(best.model)))
            changes += _describe(model, tidy, base, best)
            model = best.model
    result = load(data := dump(model)) if changes else original
    after = _footprint(result, data)
    return Shrunk(
        data=data,
        before=before,
        after=after,
        fits=check_micro(result).runs and (budget is None or after.micro_recommended_bytes <= budget),
        changes=changes,
        new_operators=sorted({*operator_names(result)} - {*operator_names(original)}),
        resolver=resolver_lines(result),
        notes=notes,
    )


def _without_dead_channels(model: Model) -> tuple[Model, list[str]]:
    """A narrower layer may use another CMSIS-NN kernel, so channels go only if that brings no new fault."""
    if (narrow := drop_constant_channels(model)) is model:
        return model, []
    before, after = prepare_nodes(model), prepare_nodes(narrow)
    if check_micro(narrow, after).fault_count > check_micro(model, before).fault_count:
        return model, []
    verify(model, narrow)
    share = total_multiply_accumulates(narrow, after) / max(total_multiply_accumulates(model, before), 1)
    return narrow, [f"dropped constant and unread channels, which leaves {share:.1%} of the products"]


def _best_candidate(
    original: Model, base: Model, budget: int | None, most_work: float, progress: Callable[[int, int], None]
) -> _Candidate:
    work = total_multiply_accumulates(original)

    def build(choice: Choice) -> _Candidate:
        model = with_plan(drop_unused(striped(base, choice.runs)))
        return _Candidate(model, micro_arena(model), total_multiply_accumulates(model), choice)

    def rank(candidate: _Candidate) -> tuple[int, ...]:
        if budget is not None and candidate.arena.recommended <= budget:
            return 0, max(candidate.work, work), bool(candidate.choice.runs), candidate.arena.total
        return 1, candidate.arena.total + TAIL_ERROR * len(candidate.choice.runs), candidate.work

    unchanged, unstriped = _Candidate(original, micro_arena(original), work, Choice(0)), build(Choice(0))
    best = min(unchanged, unstriped, key=rank)
    if budget is not None and best.arena.recommended <= budget:
        return best
    choices = [choice for choice in stripe_choices(base, max(most_work - work, 0)) if choice.runs]
    finalists = sorted(choices, key=lambda choice: choice.peak + choice.tail)[:FINALISTS]
    if budget is not None:
        room = budget - (unstriped.arena.recommended - unstriped.arena.head)
        fitting = [choice for choice in choices if choice.peak + choice.tail <= room]
        finalists += sorted(fitting, key=lambda choice: (choice.work, choice.tail))[:FINALISTS]
    for done, candidate in enumerate(map(build, finalists), 1):
        is_no_larger = candidate.arena.recommended <= unchanged.arena.recommended
        if is_no_larger and candidate.work <= max(most_work, work):
            best = min(best, candidate, key=rank)
        progress(done, len(finalists))
    return best


def _verify(original: Model, base: Model, choice: Choice, result: Model) -> None:
    verify(original, result)
    # Later layers could hide a wrong row, so each striped result is compared too.
    if results := [index for run, _ in choice.runs for index in run.outputs]:
        whole, cut = (with_main(x, x.subgraphs[0], results) for x in (base, striped(base, choice.runs)))
        verify(whole, cut)


def _describe(original: Model, tidy: Model, base: Model, best: _Candidate) -> list[str]:
    graphs = zip(original.subgraphs, tidy.subgraphs, strict=True)
    unused = sum(len(old.tensors) - len(new.tensors) for old, new in graphs)
    changes = [f"dropped {unused} unused tensors"] if unused else []
    if base is not tidy:
        changes.append("reordered independent operators")
    changes += [
        f"computed operators {run.start} to {run.stop - 1} in {n} stripes" for run, n in best.choice.runs
    ]
    has_plan = best.model.metadata_bytes(PLAN_METADATA) is not None
    if has_plan or not changes:
        changes.append("stored a memory plan" if has_plan else "dropped a wasteful memory plan")
    return changes


def _footprint(model: Model, data: bytes) -> Footprint:
    prepared = prepare_nodes(model)
    arena = micro_arena(with_computed_shapes(model, prepared))
    work = total_multiply_accumulates(model, prepared)
    return Footprint(arena.head, arena.tail, arena.total, arena.recommended, len(data), work)
