"""The fuzz targets on their seeds and on random changes to them, which needs no atheris."""

import os
import random

import pytest

from fuzz import costs
from fuzz.targets import TARGETS, fuzz_tokens

RUNS = int(os.environ.get("FUZZ_RUNS", 200))  # `make test-asan` asks for more.


def mutated(data, seeds):
    for _ in range(random.randint(1, 6)):
        at, other = random.randint(0, len(data)), random.choice(seeds)
        start = random.randrange(len(other))
        inserted = random.choice([b"", random.randbytes(1), other[start : start + random.randint(1, 40)]])
        data = data[:at] + inserted + data[at + random.choice([0, 0, 1, 1, 1, 20, 20, len(data)]) :]
    return data


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    target, seeds = TARGETS[name]
    for data in seeds:
        target(data)


@pytest.mark.parametrize("name", TARGETS)
def test_changed_seeds(name):
    random.seed(0)
    target, seeds = TARGETS[name]
    for _ in range(RUNS):
        target(mutated(random.choice(seeds), seeds))


@pytest.mark.parametrize("place", costs.PLACES)
def test_repeated_syntax(place):
    random.seed(0)
    for _ in range(RUNS // 20):
        fuzz_tokens(costs.message_of(costs.random_shape(place), random.choice([300, 3000, 10_000])))
