"""The fuzz targets on their seeds, which needs no atheris."""

import pytest

from fuzz.targets import TARGETS


@pytest.mark.parametrize("name", TARGETS)
def test_seeds(name):
    target, seeds = TARGETS[name]
    for data in seeds:
        target(data)
