import itertools
import random

import pytest

from minirt.backends.planner import Block, aligned, extent, loads, plan, tight_plan


def random_blocks(rng):
    firsts = [rng.randrange(-1, 20) for _ in range(rng.randrange(25))]
    return [Block(rng.choice([0, 1, 16, rng.randrange(500)]), at, at + rng.randrange(8)) for at in firsts]


def assert_apart(blocks, offsets):
    for (a, at_a), (b, at_b) in itertools.combinations(zip(blocks, offsets, strict=True), 2):
        if a.size and b.size and a.first <= b.last and b.first <= a.last:
            assert at_a + a.size <= at_b or at_b + b.size <= at_a


@pytest.mark.parametrize("alignment", [1, 16, 64])
def test_blocks_alive_together_never_overlap(alignment):
    rng = random.Random(alignment)
    for _ in range(100):
        blocks = aligned(unaligned := random_blocks(rng), alignment)
        quick, tight = plan(unaligned, alignment), tight_plan(unaligned, alignment, effort=200)
        for offsets in (quick, tight, plan(unaligned, alignment, most_ranges=2)):
            assert_apart(blocks, offsets)
            assert all(offset >= 0 and offset % alignment == 0 for offset in offsets)
        assert max(loads(blocks).values(), default=0) <= extent(blocks, tight) <= extent(blocks, quick)


def test_the_search_reaches_the_bound_where_largest_first_does_not():
    blocks = [Block(size, step, step + 1) for step, size in enumerate([27, 18, 18, 36, 9])]
    assert max(loads(blocks).values()) == 54
    assert extent(blocks, plan(blocks, 1)) == 72
    assert extent(blocks, tight_plan(blocks, 1)) == 54


def test_fixed_blocks_stay_and_others_fill_the_gaps():
    blocks = [Block(16, 0, 1), Block(32, 0, 1), Block(48, 1, 1)]
    assert plan(blocks, fixed={0: 32}) == [32, 0, 48]


def test_a_long_chain_reuses_two_places():
    blocks = [Block(64, step, step + 1) for step in range(10_000)]
    assert set(tight_plan(blocks)) == {0, 64}
