import os

import pytest
from hypothesis import settings

from installation import Installation
from servers.postgresql import PostgreSQL
from servers.process import scratch_folder
from servers.sink import Sink

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=100)
settings.load_profile("seeded")
os.environ.pop("SPAMICITY_CONFIG", None)


@pytest.fixture
def site():
    """An untrained installation."""
    with scratch_folder() as folder:
        yield Installation(folder)


@pytest.fixture
def trained(site):
    return site.train_on_fixtures()


@pytest.fixture
def sink():
    with Sink() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["sqlite", "postgresql"])
def stored(request, site):
    """An untrained installation on each engine in turn."""
    if request.param == "postgresql":
        site.configure(database=request.getfixturevalue("postgresql").create_database())
    return site
