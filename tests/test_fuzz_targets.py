"""The fuzz targets on their seeds, and on each input that once broke one."""

import pytest

from fuzz.targets import TARGETS

FINDINGS = {}


@pytest.mark.parametrize("name", TARGETS)
def test_seeds_and_findings(name):
    target, seeds = TARGETS[name]
    for data in [*seeds, *FINDINGS.get(name, [])]:
        target(data)
