import numpy as np

from minirt import Builder
from oracles import assert_streams_match, litert_runner, minirt_runner


def test_seeded_sequences_are_litert_s(backend):
    b = Builder()
    logits = b.input([3, 5])
    for seeds, shape in [({"seed": 7}, [3, 7]), ({"seed": -(2**40) - 5, "seed2": 2**35 + 1}, [8])]:
        b.output(b.random_uniform(shape, **seeds))
        b.output(b.random_standard_normal(shape, **seeds))
        b.output(b.multinomial(logits, np.int32(shape[-1]), **seeds))
    runs = np.random.default_rng(0).standard_normal((3, 1, 3, 5), np.float32)
    runs[..., 1, 2] = -np.inf
    assert_streams_match(b, runs, backend, litert_runner)


def test_without_a_seed_every_draw_is_new(backend):
    b = Builder()
    b.output(b.random_uniform([16]))
    runners = [minirt_runner(b.to_bytes(), backend) for _ in range(2)]
    assert len({run([])[0].tobytes() for run in runners * 2}) == 4
